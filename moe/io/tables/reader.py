"""The one reader: files of any format, seen as one table."""

import glob
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from moe import checks
from moe.docstrings import with_shared_text
from moe.errors import InputError
from moe.files import PathLike
from moe.io.tables import cells, codes
from moe.io.tables.formats import Source
from moe.io.tables.formulas import Formulas
from moe.io.tables.kinds import ColumnKind, Piece, Uses
from moe.io.tables.names import column_named, find_column
from moe.io.tables.options import ReadOptions
from moe.io.tables.parts import FILE, Part
from moe.io.tables.stored import StoredTable
from moe.parallel import in_parallel


@with_shared_text
def read_table(
    paths: PathLike | Iterable[PathLike],
    columns: Sequence[str] | None = None,
    options: ReadOptions | None = None,
) -> pd.DataFrame:
    """Read one or more files as one data frame, with numbers as numbers and labels as text.

    It reads text, Parquet, HDF5, ROOT, FITS, NumPy and Excel files, among others.

    Args:
        {paths}
        {columns}
        {options}

    Returns:
        A data frame with the rows of all the files, one file after another.

    Examples:
        >>> import moe
        >>> moe.tables.write_table(moe.datasets.eas(10), "showers.csv")
        >>> moe.tables.read_table("showers.csv", ["lgNe", "primary"]).shape
        (10, 2)
    """
    table = Table(paths, options)
    for remark in () if columns else table.remarks:
        warnings.warn(remark, stacklevel=2)
    return table.read(columns)


def open_like(paths: PathLike | Iterable[PathLike], options: ReadOptions) -> "Table":
    """Files of another kind, such as measured ones, with the new names and joins that fit them."""
    plain = replace(narrow_joins(paths, options), rename={})
    return Table(paths, plain).rename_where_present(options.rename)


def narrow_joins(paths: PathLike | Iterable[PathLike], options: ReadOptions) -> ReadOptions:
    """The options without the joined tables that these files lack, such as the truth."""
    path, found = _expand_globs(paths)[0], []
    for pattern in options.join:
        with suppress(InputError):
            found += [pattern] * bool(StoredTable.open_all(path, pattern, options)[0].source.key)
    return replace(options, join=tuple(found))


@with_shared_text
class Table:
    """Files with the same columns, seen as one table. Opening it reads only their headers.

    Use `read` for the whole table, or `chunks` for one that does not fit in memory.

    Args:
        {paths, options}

    Attributes:
        columns: The first file's column names. The other files are matched to them by name.
        stored_names: The columns that are not derived, and the columns of lists. Each maps to the
            name that it had before any renaming.
        remarks: A line for each file that holds arrays which are not columns.
    """

    def __init__(
        self, paths: PathLike | Iterable[PathLike], options: ReadOptions | None = None
    ) -> None:
        self.options = options or ReadOptions()
        self.paths = _expand_globs(paths)
        self.formulas = Formulas(self.options.derive)
        self.parts = [
            part for path in self.paths for part in Part.open_all(path, self.options, self.formulas)
        ]
        self.columns, self.stored_names = self.parts[0].columns, self.parts[0].stored_names
        self.name, self.joins = str(self.paths[0]), self.parts[0].joins
        unfit = {(*p.stored.source.left_out, *p.stored.source.lists): p for p in self.parts[::-1]}
        self.remarks = [remark for part in unfit.values() if (remark := part.stored.remark)]
        for old, new in self.options.rename.items():
            if new not in self.stored_names:
                column_named(old, list(self.stored_names.values()), self.name)

    @property
    def sources(self) -> list[Source]:
        """The stored tables that are read, one or more for each file."""
        return [part.stored.source for part in self.parts]

    def column(self, name: str) -> str:
        """Find the table's own spelling of a column's name.

        Args:
            name: The name as the user wrote it.
        """
        return self.parts[0].column(name)

    def with_formulas(self, derive: Mapping[str, str]) -> "Table":
        """Return the table with further derived columns. Its own formulas take precedence.

        Args:
            derive: The formulas, by the names of the new columns.
        """
        own = self.options.derive
        more = {name: text for name, text in derive.items() if name not in own}
        return Table(self.paths, replace(self.options, derive=own | more)) if more else self

    def read_units(self) -> dict[str, str]:
        """The physical units that the first file states, by column."""
        return self.parts[0].read_units()

    def check_units(self, expected: Mapping[str, str], owner: str) -> None:
        """Raise an error if a file states other physical units than those expected.

        Args:
            expected: The units, by column.
            owner: What has those units, such as a model's file, for the message.
        """
        for part in self.parts if expected else ():
            for name, unit in part.read_units().items():
                if (wanted := expected.get(name, unit)).split() != unit.split():
                    raise InputError(
                        f'"{name}" is in {unit} in {part.stored.name}, but in {wanted} in {owner}. '
                        "Convert it, since numbers are taken as they are."
                    )

    def list_extras(self) -> list[str]:
        """What the first file holds beside these columns, in words."""
        sources = [source for source in self.sources if source.path == self.paths[0]]
        read = [source.key for source in sources]
        arrays = checks.listing(f'"{name}"' for name in sources[0].left_out)
        return [f"the arrays {arrays}"] * bool(arrays) + sources[0].list_extras(read)

    def rename_where_present(self, rename: dict[str, str]) -> "Table":
        """Return the table with those columns renamed that it has, unless the new name is taken.

        Args:
            rename: New names for columns, by their old names.
        """
        stored = list(self.stored_names.values())
        present = {old: new for old, new in rename.items() if find_column(old, stored)}
        # Two columns may swap their names.
        others = [name for name in stored if not find_column(name, list(present))]
        applicable = {old: new for old, new in present.items() if not find_column(new, others)}
        return Table(self.paths, replace(self.options, rename=applicable)) if applicable else self

    def place(self, row: int) -> str:
        """Say where a row is stored, as in "data.csv, line 2002".

        Args:
            row: The row's number in the frames of `read` and `chunks`, counted from 0.
        """
        for part in self.parts:
            if part is self.parts[-1] or row < part.stored.count_rows():
                break
            row -= part.stored.count_rows()
        return part.stored.place(row)

    def read(self, columns: Sequence[str] | None = None, uses: Uses | None = None) -> pd.DataFrame:
        """Read the whole table.

        Args:
            {columns, uses}

        Returns:
            A data frame. Its `attrs` hold "date_orders", and "remarks" on the columns in `uses`.
        """
        pieces: list[Piece] = []
        kinds = self._kinds(columns, uses, lambda _: (p for p in pieces if len(p.rows)))
        numeric = [n for n, kind in kinds.items() if not (kind.categorical or kind.names_things)]
        pieces += (
            part.piece(part.batches(list(kinds), numeric, whole=True)) for part in self.parts
        )
        return self._frame(pieces, kinds, 0)

    def chunks(
        self, columns: Sequence[str] | None = None, uses: Uses | None = None
    ) -> Iterator[pd.DataFrame]:
        """Read the table in consecutive data frames of about 2 million cells each.

        Args:
            {columns, uses}
        """
        kinds = self._kinds(
            columns, uses, lambda name: (p for part in self.parts for p in part.pieces([name]))
        )
        total = 0
        for part in self.parts:
            for piece in part.pieces(list(kinds)):
                yield self._frame([piece], kinds, total)
                total += len(piece.rows)
        # Arrow would keep its buffers, some 300 MB, for reading that is now over.
        pa.default_memory_pool().release_unused()
        if not total:
            raise self._no_rows_error()

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Read consecutive Arrow tables of the rows as stored. A text file's cells stay text.

        Args:
            {columns}
        """
        for part in self.parts:
            yield from part.batches(list(columns or self.stored_names))

    def check_alike(self) -> None:
        """Refuse files whose columns would be lost in a copy of the whole table."""
        for part in self.parts:
            if len(part.stored_names) != len(self.stored_names):
                raise InputError(
                    f"{part.stored.name} has {len(part.stored_names)} columns and {self.name} has "
                    f"{len(self.stored_names)}. Files read together need the same columns."
                )

    def lossless_types(self) -> Callable[[pa.Table], pa.Table]:
        """What turns the text of `batches` into numbers, in the columns that lose nothing by it.

        Finding those takes a pass over the text files.
        """
        possible: dict[str, list[pa.DataType]] = {
            name: [] for name in self.columns if find_column(name, self.options.categorical)
        }
        for part in self.parts:
            for batch in () if part.stored.source.typed else part.batches(list(self.stored_names)):
                for name in filter(lambda name: cells.is_text(batch[name]), self.stored_names):
                    kinds = possible.get(name, [pa.int64(), pa.uint64(), pa.float64()])
                    allowed = codes.lossless_types(batch[name]) if kinds else set()
                    possible[name] = [kind for kind in kinds if kind in allowed]

        def convert(column: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
            if not possible.get(name) or not cells.is_text(column):
                return column
            return cells.as_numbers(column, ())[0].cast(possible[name][0])

        return lambda batch: pa.table({n: convert(batch[n], n) for n in batch.column_names})

    def _kinds(
        self,
        columns: Sequence[str] | None,
        uses: Uses | None,
        whole: Callable[[str], Iterable[Piece]],
    ) -> dict[str, ColumnKind]:
        options = self.options
        if FILE not in self.columns:
            options = replace(options, categorical=(*options.categorical, FILE))
        kinds = {}
        for name in map(self.column, columns or self.columns):
            # `missing` describes stored cells. A formula's result of -1 is a number.
            is_derived = name in self.parts[0].formulas
            column_options = replace(options, missing=()) if is_derived else options
            kinds[name] = ColumnKind(
                name, self.name, column_options, uses or Uses(), partial(whole, name)
            )
        return kinds

    def _frame(self, pieces: list[Piece], kinds: dict[str, ColumnKind], start: int) -> pd.DataFrame:
        """Pieces as a frame whose rows count from `start`."""
        filled = [piece for piece in pieces if len(piece.rows)]
        if not filled:
            raise self._no_rows_error()
        columns: dict[str, Any] = {name: kind.keep_plain(filled) for name, kind in kinds.items()}
        others = [name for name, column in columns.items() if column is None]
        columns |= zip(others, in_parallel(lambda n: kinds[n].convert(filled), others), strict=True)
        frame = pa.table(columns).to_pandas()
        for name, column in columns.items():
            if column.null_count and codes.exceeds_floats(column):
                exact = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
                frame[name] = column.to_pandas(types_mapper=exact.get)
        frame.index += start
        frame.attrs["date_orders"] = {n: k.date_order for n, k in kinds.items() if k.date_order}
        frame.attrs["remarks"] = [kind.remark for kind in kinds.values() if kind.remark]
        return frame

    def _no_rows_error(self) -> InputError:
        return InputError(f"{self.name} has a header but no rows. Check the file.")


def _expand_globs(patterns: PathLike | Iterable[PathLike]) -> list[Path]:
    paths: dict[Path, Path] = {}
    for pattern in map(Path, [patterns] if isinstance(patterns, str | os.PathLike) else patterns):
        found = [pattern]
        if not pattern.exists():
            found = sorted(map(Path, glob.glob(str(pattern), recursive=True)))
            found = [path for path in found if not ("**" in pattern.parts and path.is_dir())]
        if not found:
            near = [path.name for path in pattern.parent.glob("*")]
            hint = checks.suggestion(pattern.name, near) or " Check the path."
            raise InputError(f"There is no file {pattern}.{hint}")
        for path in found:
            # A glob easily catches the config file that a command wrote beside its output.
            if not path.name.endswith(".run.toml"):
                paths.setdefault(path.resolve(), path)
    if not paths:
        raise InputError("Name at least one table file.")
    return list(paths.values())
