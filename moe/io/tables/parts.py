"""A stored table as users see it: with joined and derived columns, and the name of its file."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from moe import checks
from moe.errors import InputError, argument
from moe.io.tables import cells, dates
from moe.io.tables.formulas import Formulas, read_cells
from moe.io.tables.joins import Join
from moe.io.tables.kinds import Piece
from moe.io.tables.names import column_named, find_column
from moe.io.tables.options import ReadOptions
from moe.io.tables.stored import StoredTable

# Unless a table has such a column, this name stands for the file that a row came from.
FILE = "file"

_CHUNK_CELLS = 2**21


class Part:
    """One of the tables that a `Table` reads one after the other.

    Attributes:
        columns: the stored, the joined and the derived ones.
        stored_names: the stored and joined ones, lists too, with their names before any renaming.
    """

    def __init__(
        self, stored: StoredTable, joins: list[Join], formulas: Formulas, options: ReadOptions
    ) -> None:
        self.stored, self.joins, self._missing = stored, joins, options.missing
        self._plain = [*stored.columns, *(name for join in joins for name in join.columns)]
        self.stored_names = dict(stored.stored_names)
        for join in joins:
            self.stored_names |= join.stored_names
        self.formulas = formulas.select_for(self._plain)
        derived = [n for n in self.formulas.texts if self.formulas.can_compute(n, self._plain)]
        self.columns = list(dict.fromkeys([*self._plain, *derived]))
        self._known = set(self.columns)

    @classmethod
    def open_all(cls, path: Path, options: ReadOptions, formulas: Formulas) -> list["Part"]:
        tables = StoredTable.open_all(path, options.table, options)
        joins, known = [], list(tables[0].columns)
        for pattern in options.join:
            joins.append(Join(path, pattern, options, known))
            known += joins[-1].columns
        return [cls(table, joins, formulas, options) for table in tables]

    def column(self, name: str) -> str:
        """The table's own spelling of a name."""
        if name in self._known:
            return name
        if find_column(name, self.columns) is None:
            if name in (FILE, *(join.row_name for join in self.joins)):
                return name
            self.stored.check_usable(name)
            for read in self.formulas.expand([name]):
                try:
                    column_named(read, self.columns, self.stored.name)
                except InputError as error:
                    # Files that nest their tables, as ctapipe's do, keep the truth in another.
                    if "/" not in self.stored.source.key or self.joins:
                        raise
                    hint = f"{argument('join')} adds the columns of another table."
                    raise InputError(f"{error} {hint}") from None
        return column_named(name, self.columns, self.stored.name)

    def read_units(self) -> dict[str, str]:
        joined = {name: unit for join in self.joins for name, unit in join.read_units().items()}
        return joined | self.stored.read_units()

    def batches(
        self, names: list[str], numeric: Collection[str] = (), whole: bool = False
    ) -> Iterator[pa.Table]:
        """Consecutive rows as they are stored. See `Source.batches` for the arguments."""
        own = {name: name if name in self.stored_names else self.column(name) for name in names}
        needed = self.formulas.expand(own.values())
        needed = [name if name in self.stored_names else self.column(name) for name in needed]
        joins = [j for j in self.joins if {*j.columns, j.row_name} & set(needed)]
        # A later table may be matched on what an earlier one adds.
        joins = self.joins[: self.joins.index(joins[-1]) + 1] if joins else []
        needed += [key for join in joins for key in join.keys]
        read = [name for name in needed if name in self.stored.stored_names]
        read = read or list(self.stored.stored_names)[:1]
        unmatched = dict.fromkeys(joins)
        for batch in self.stored.batches(read, [own[name] for name in numeric], whole):
            columns = dict(zip(batch.column_names, batch.columns, strict=True))
            if FILE in needed and FILE not in self.stored_names:
                columns[FILE] = pa.repeat(find_stem(self.stored.path), len(batch))
            for join in joins:
                rows = join.find_rows(pa.table({key: columns[key] for key in join.keys}))
                columns |= join.take([name for name in join.columns if name in needed], rows)
                if rows.null_count < len(rows):
                    unmatched.pop(join, None)
            columns |= self._derive(own.values(), columns)
            yield pa.table([columns[name] for name in own.values()], list(own))
        if unmatched and self.stored.count_rows():
            join = next(iter(unmatched))
            raise InputError(
                f"No row of {self.stored.name} matches one of {join.pattern} in "
                f"{checks.listing(join.keys)}. Check {argument('join')}."
            )

    def pieces(self, names: list[str]) -> Iterator[Piece]:
        """The table in pieces of a chunk's size."""
        batches, start = self.batches(names), 0
        while len((piece := self.piece(_take_chunk(batches), start)).rows):
            yield piece
            start += len(piece.rows)

    def piece(self, batches: Iterable[pa.Table], start: int = 0) -> Piece:
        """Batches as one piece, whose first row is row `start` of the table."""
        rows = pa.concat_tables([*batches] or [pa.table({})], promote_options="default")
        return Piece(rows, lambda row: self.stored.place(start + row), self.stored.source.typed)

    def _derive(
        self, names: Collection[str], columns: dict[str, pa.ChunkedArray]
    ) -> dict[str, pa.Array]:
        if not (names := [name for name in names if name in self.formulas]):
            return {}
        read = read_cells(pa.table(columns), self._missing)

        def read_checked(name: str, label: str | None) -> np.ndarray:
            try:
                values = read(name, label)
            except dates.UnclearDate as error:
                raise InputError(f'{self.stored.name}: in column "{name}", {error}.') from None
            if np.isinf(values).any() and cells.holds_only_words(columns[self.column(name)], ()):
                raise InputError(
                    f'{self.stored.name}: "{name}" holds labels, which a formula can only compare '
                    f"with quoted text. Check {argument('derive')}."
                )
            return values

        derived = self.formulas.compute(names, read_checked)
        return {
            name: pa.array(values == 1, mask=~np.isfinite(values))
            if self.formulas.formulas[name].is_condition
            else pa.array(values, from_pandas=True)
            for name, values in derived.items()
        }


def find_stem(path: Path) -> str:
    return path.name.removesuffix(".gz").rsplit(".", 1)[0]


def _take_chunk(batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """The next batches, up to a chunk's worth."""
    left = _CHUNK_CELLS
    while left > 0 and (batch := next(batches, None)) is not None:
        left -= len(batch) * batch.num_columns
        yield batch
