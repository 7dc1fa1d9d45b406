"""What a user can say about a file that the file cannot say for itself."""

from dataclasses import dataclass, field

# The fields that a model saves, and supplies to later files as `fallbacks`.
FALLBACK_FIELDS = ("encoding", "decimal")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a table. The command line has a flag of the same name for most fields.

    Attributes:
        missing: Words or numbers that stand for a missing value, such as "-1".
        categorical: Columns to keep as labels even where they look like numbers.
        rename: New names for columns, by their old names.
        encoding: The encoding of a text file. By default it is detected.
        delimiter: The character between the columns of a text file. By default it is detected.
        decimal: The decimal mark of a text file. By default it is detected.
        header_line: The line of a text file that names the columns, counted from 1.
        table: The group, dataset, tree, extension or sheet to read. A glob reads several.
        join: Other tables of the same file. Their rows are matched on the columns that both have.
        derive: Formulas for new columns, by the new names.
        fallbacks: The "encoding" of text that is not Unicode, and the "decimal" mark where no
            number shows it. It has no flag: a model supplies those that it was trained with.
    """

    missing: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    rename: dict[str, str] = field(default_factory=dict)
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header_line: int | None = None
    table: str | None = None
    join: tuple[str, ...] = ()
    derive: dict[str, str] = field(default_factory=dict)
    fallbacks: dict[str, str] = field(default_factory=dict)
