"""What every format offers: the tables of a file, their columns in batches, and two writers."""

import importlib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, Self

import pyarrow as pa

from moe import checks
from moe.errors import InputError, argument
from moe.io.tables.arrays import Array, split_columns
from moe.io.tables.options import ReadOptions
from moe.io.tables.spool import NewColumns

_BATCH_CELLS = 2**20
USUAL_TABLE = "events"


class CannotCopy(InputError):
    """Why a file cannot be copied with new columns, as a clause."""


class Source:
    """One table of one file.

    Attributes:
        key: the table's name in its file. It is empty where a format has only one.
        names: of the columns, as they are stored.
        lists: those of them that hold several values a row. They are copied, but never used.
        left_out: the arrays that are no columns, each with its shape or its kind.
    """

    endings: ClassVar[tuple[str, ...]]
    read_only_endings: ClassVar[tuple[str, ...]] = ()
    # Damage can make a format's library raise an error of any kind.
    faults: ClassVar[tuple[type[Exception], ...]] = (Exception,)
    # Whether columns have types, so that text was meant as text.
    typed: ClassVar[bool] = True
    # Whether integers and truth values can be blank.
    nullable: ClassVar[bool] = False

    def __init__(self, path: Path, key: str, options: ReadOptions) -> None:
        self.path, self.key = path, key
        self.names: list[str] = []
        self.lists: set[str] = set()
        self.left_out: dict[str, str] = {}

    @classmethod
    def find_tables(cls, path: Path, pattern: str | None) -> list[str]:
        """The keys of the tables that a name or a glob means, or of the file's obvious table."""
        return [""]

    def batches(
        self, wanted: list[int], numeric: Collection[int] = (), whole: bool = False
    ) -> Iterator[list[pa.ChunkedArray]]:
        """Consecutive rows of the wanted columns.

        Args:
            numeric: columns of text that may come as numbers already.
            whole: whether all the rows will be held in memory, so that batches may be long.
        """
        raise NotImplementedError

    def place(self, row: int) -> str:
        return f"row {row + 1}"

    def read_units(self) -> dict[str, str]:
        """The physical units of the columns that state any, by their stored names."""
        return {}

    def list_extras(self, read: Collection[str]) -> list[str]:
        """What the file holds beside the columns of the tables that are `read`, in words."""
        return []

    @classmethod
    def write(cls, batches: Iterator[pa.Table], path: Path) -> None:
        """Write a new file that holds one table."""
        raise NotImplementedError

    @classmethod
    def can_extend(cls, sources: Sequence[Self]) -> bool:
        return True

    @classmethod
    def extend(cls, sources: Sequence[Self], new: NewColumns, path: Path) -> list[str]:
        """Write a copy of the sources' file, with new columns in their tables.

        Returns:
            What the user should know of the copy.

        Raises:
            CannotCopy: if this file's layout rules it out.
        """
        raise NotImplementedError


class ArraySource(Source):
    """A table that is stored as typed arrays. A matrix `x` gives x_0, x_1 and so on."""

    n_rows: int
    # Then a batch is turned into columns fastest while it fits the processor's cache.
    is_stored_by_row = False

    def batches(
        self, wanted: list[int], numeric: Collection[int] = (), whole: bool = False
    ) -> Iterator[list[pa.ChunkedArray]]:
        columns = [self._columns[k] for k in wanted]
        keys = list(dict.fromkeys(column.key for column in columns))
        # A stored array is read whole, however few of its columns are wanted.
        size = max(1_024, _BATCH_CELLS // sum(self._widths[key] for key in keys))
        size = max(size, self.n_rows) if whole and not self.is_stored_by_row else size
        for arrays in self._read(keys, size):
            stored = dict(zip(keys, arrays, strict=True))
            yield [column.take(stored[column.key]) for column in columns]

    def _set_columns(self, arrays: Iterable[Array], numbered: bool = False) -> None:
        self._columns, left_out, self.n_rows = split_columns(arrays, numbered)
        self._widths = Counter(column.key for column in self._columns)
        self.names = [column.name for column in self._columns]
        self.lists = {column.name for column in self._columns if column.is_list}
        self.left_out |= left_out

    def _read(self, keys: list[Any], size: int) -> Iterator[list[Any]]:
        """The stored arrays of these keys, some `size` rows at a time."""
        raise NotImplementedError


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"This format needs {module.partition('.')[0]}, which comes with the {extra} extra: "
            f'pip install "gated-experts[{extra}]"'
        ) from None


def choose_tables(path: Path, tables: list[str], pattern: str | None) -> list[str]:
    """The tables that a name or a glob means. Without one: the only table, or else "events"."""
    if not tables:
        raise InputError(f"{path} holds no table.")
    if pattern is None and len(tables) == 1:
        return tables
    wanted = USUAL_TABLE if pattern is None else pattern.strip("/")
    if wanted in tables:
        return [wanted]
    if found := [name for name in tables if fnmatchcase(name.casefold(), wanted.casefold())]:
        return found
    choose = f"Choose with {argument('table')}." if pattern is None else f'None is "{pattern}".'
    raise InputError(f"{path} holds the tables {list_tables(tables, 30)}. {choose}")


def list_tables(tables: Iterable[str], most: int = 12) -> str:
    """The names, with a glob for each numbered family such as tel_001, tel_002 and so on."""
    globs = {name: re.sub(r"\d+$", "*", name) for name in tables}
    sizes = Counter(globs.values())
    shown = (glob if sizes[glob] > 2 else name for name, glob in globs.items())
    return checks.listing(dict.fromkeys(shown), most)
