"""One table of one file, with its columns under tidy names."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from moe import checks, limits
from moe.errors import InputError, argument
from moe.io.tables.formats import find_format
from moe.io.tables.names import column_named, find_column
from moe.io.tables.options import ReadOptions


class StoredTable:
    """A `Source` whose faults are errors that name the file.

    Attributes:
        stored_names: for each column's name, the one that it had before any renaming.
        columns: those that have one value a row.
    """

    def __init__(self, path: Path, key: str, options: ReadOptions, is_one_of_several: bool) -> None:
        self.path, self.name = path, f"{path}:{key}" if is_one_of_several else str(path)
        self._n_rows: int | None = None
        with _converting_errors(path):
            self.source = find_format(path)(path, key, options)
        stored = [name.strip() or f"Unnamed: {k}" for k, name in enumerate(self.source.names)]
        limits.check(f"Columns in {path}", len(stored), limits.COLUMNS, "Save fewer columns.")
        renamed = {find_column(old, stored): new for old, new in options.rename.items()}
        names = [renamed.get(name, name) for name in stored]
        if twice := [name for name, times in Counter(names).items() if times > 1]:
            raise InputError(
                f"{path} has more than one column named {checks.listing(twice)}. Rename them, or "
                f"set {argument('header_line')} if that line is not the header."
            )
        self.stored_names = dict(zip(names, stored, strict=True))
        self._places = {name: k for k, name in enumerate(names)}
        lists = self.source.lists
        self.columns = [
            n for n, raw in zip(names, self.source.names, strict=True) if raw not in lists
        ]
        if not names:
            raise InputError(f"{self.name} holds no columns. {self.remark or 'Check the file.'}")

    @classmethod
    def open_all(
        cls, path: Path, pattern: str | None, options: ReadOptions, named: bool = False
    ) -> list["StoredTable"]:
        """The file's tables that a name or a glob means."""
        with _converting_errors(path):
            keys = find_format(path).find_tables(path, pattern)
        return [cls(path, key, options, named or len(keys) > 1) for key in keys]

    @property
    def remark(self) -> str | None:
        """A line that names the arrays which are not columns."""
        unfit = self.source.left_out | dict.fromkeys(sorted(self.source.lists), "(lists)")
        arrays = checks.listing(f'"{name}" {kind}' for name, kind in unfit.items())
        return f"{self.path}: {arrays} cannot be used as columns." if unfit else None

    def read_units(self) -> dict[str, str]:
        with _converting_errors(self.path):
            units = self.source.read_units()
        return {name: units[old] for name, old in self.stored_names.items() if old in units}

    def check_usable(self, name: str) -> None:
        """Refuse the name of an array that is not a column."""
        if name in self.source.left_out or name in self.source.lists:
            raise InputError(
                f'{self.name}: "{name}" {self.source.left_out.get(name, "(lists)")} cannot be used '
                "as a column. Save an array with a value for each row."
            )

    def batches(
        self, names: list[str], numeric: Collection[str] = (), whole: bool = False
    ) -> Iterator[pa.Table]:
        places = {name: self._find_place(name) for name in names}
        numbers, n_rows = [places[name] for name in numeric if name in places], 0
        with _converting_errors(self.path):
            for columns in self.source.batches(list(places.values()), numbers, whole):
                if len(columns[0]):
                    n_rows += len(columns[0])
                    yield pa.table(columns, names=list(places))
        self._n_rows = n_rows

    def place(self, row: int) -> str:
        return f"{self.name}, {self.source.place(row)}"

    def count_rows(self) -> int:
        if self._n_rows is None:
            return sum(map(len, self.batches(list(self._places)[:1])))
        return self._n_rows

    def _find_place(self, name: str) -> int:
        if name not in self._places:
            name = column_named(name, list(self._places), self.name)
        return self._places[name]


@contextmanager
def _converting_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except find_format(path).faults as error:
        reason = " ".join(str(error).split()).rstrip(".") or "it is damaged"
        raise InputError(f"{path} cannot be read: {reason}.") from error
