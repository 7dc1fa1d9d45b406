"""Another table of the same file, whose rows are matched on the columns that both have."""

import zlib
from functools import cached_property
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from moe import checks
from moe.errors import InputError, argument
from moe.io.tables import cells
from moe.io.tables.options import ReadOptions
from moe.io.tables.stored import StoredTable


class Join:
    """The table or tables that `pattern` means, looked up by `keys`. They are held in memory.

    Args:
        known: the columns of the table that they join.

    Attributes:
        columns: those that they add.
        row_name: of a hidden column, in which the rows that match one joined row share a number.
    """

    def __init__(self, path: Path, pattern: str, options: ReadOptions, known: list[str]) -> None:
        self.pattern, self.name = pattern, f"{path}:{pattern}"
        self._tables = StoredTable.open_all(path, pattern, options, named=True)
        if not self._tables[0].source.key:
            raise InputError(f"{path} holds one table, so there is none for {argument('join')}.")
        own = self._tables[0]
        self.keys = [name for name in own.columns if name in known]
        self.columns = [name for name in own.columns if name not in known]
        self.stored_names = {name: own.stored_names[name] for name in self.columns}
        if not self.keys:
            raise InputError(
                f"{self.name} shares no column with the table that it joins, so their rows cannot "
                f"be matched. Its columns: {checks.listing(own.columns)}."
            )
        self.row_name = f"row of {pattern}"
        # Rows of other files get other numbers, all of which a float holds exactly.
        self._first_number = zlib.crc32(bytes(path.resolve())) % 2**20 << 32
        self._values: dict[str, pa.ChunkedArray] = {}

    def read_units(self) -> dict[str, str]:
        return self._tables[0].read_units()

    def find_rows(self, batch: pa.Table) -> pa.Array:
        """For each row of a batch that has the keys, the joined row's number, or null."""
        rows = self._index.get_indexer(_as_index(batch.select(self.keys)))
        return pa.array(rows, mask=rows < 0)

    def take(self, names: list[str], rows: pa.Array) -> dict[str, pa.ChunkedArray]:
        """These columns for the rows that `find_rows` gave, and the hidden one."""
        if unread := [name for name in names if name not in self._values]:
            self._values |= dict(zip(unread, self._read(unread).columns, strict=True))
        columns = {name: self._values[name].take(rows) for name in names}
        return columns | {self.row_name: pc.add(rows, self._first_number)}

    def count_rows(self) -> int:
        return len(self._index)

    @cached_property
    def _index(self) -> pd.MultiIndex:
        index = _as_index(self._read(self.keys))
        if index.has_duplicates:
            values = index[index.duplicated()][0]
            shown = checks.listing(f"{k}={v}" for k, v in zip(self.keys, values, strict=True))
            raise InputError(
                f"{self.name} has several rows with {shown}, so the match is unclear. Swap "
                f"{argument('table')} and {argument('join')}, or join another table."
            )
        return index

    def _read(self, names: list[str]) -> pa.Table:
        batches = [batch for table in self._tables for batch in table.batches(names, whole=True)]
        if not batches:
            raise InputError(f"{self.name} has no rows. Check {argument('join')}.")
        return pa.concat_tables(batches, promote_options="permissive")


def _as_index(keys: pa.Table) -> pd.MultiIndex:
    """Long integers beside a blank stay exact."""
    columns = [cells.decode(column) for column in keys.columns]
    return pd.MultiIndex.from_arrays([c.to_pandas(integer_object_nulls=True) for c in columns])
