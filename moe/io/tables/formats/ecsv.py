"""astropy's ECSV: text with types, units and metadata."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from moe.io.tables.arrays import list_named_arrays, to_numpy
from moe.io.tables.formats.base import (
    ArraySource,
    import_extra,
)
from moe.io.tables.options import ReadOptions
from moe.io.tables.spool import NewColumns


class EcsvFile(ArraySource):
    endings = (".ecsv",)
    read_only_endings = (".ecsv.gz",)
    nullable = True

    def __init__(self, path: Path, key: str, options: ReadOptions) -> None:
        super().__init__(path, key, options)
        self._table = import_extra("astropy.table", "fits").Table.read(path, format="ascii.ecsv")
        arrays, self._values = list_named_arrays(self._table.columns)
        self._set_columns(arrays)

    def read_units(self) -> dict[str, str]:
        columns = self._table.columns.items()
        return {name: str(unit) for name, one in columns if (unit := getattr(one, "unit", None))}

    def list_extras(self, read: Collection[str]) -> list[str]:
        columns = (column.info for column in self._table.itercols())
        described = any(getattr(info, "unit", None) or info.description for info in columns)
        return ["its units and metadata"] if described or self._table.meta else []

    @classmethod
    def write(cls, batches: Iterator[pa.Table], path: Path) -> None:
        _to_astropy(pa.concat_tables(batches)).write(path, format="ascii.ecsv")

    @classmethod
    def extend(cls, sources: Sequence[Self], new: NewColumns, path: Path) -> list[str]:
        table = sources[0]._table.copy(copy_data=False)
        table.update(_to_astropy(new.take(len(table))))
        table.write(path, format="ascii.ecsv")
        return []

    def _read(self, keys: list[Any], size: int) -> Iterator[list[Any]]:
        for start in range(0, self.n_rows, size):
            yield [self._values[key][start : start + size] for key in keys]


def _to_astropy(rows: pa.Table) -> Any:
    columns = {}
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        blanks = column.is_null().to_numpy()
        if pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
            column = column.fill_null(pa.scalar(0).cast(column.type))
        values = to_numpy(pa.table({name: column}))[name]
        values = values.astype(str) if values.dtype == object else values
        columns[name] = np.ma.array(values, mask=blanks) if blanks.any() else values
    return import_extra("astropy.table", "fits").Table(columns, copy=False)
