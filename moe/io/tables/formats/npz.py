"""NumPy's archives: an array for each column, or structured arrays."""

import shutil
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from moe.io.tables.arrays import Array, list_fields, to_numpy
from moe.io.tables.formats.base import ArraySource
from moe.io.tables.options import ReadOptions
from moe.io.tables.spool import NewColumns


class NpzFile(ArraySource):
    endings = (".npz",)

    def __init__(self, path: Path, key: str, options: ReadOptions) -> None:
        super().__init__(path, key, options)
        self._arrays = {}
        with path.open("rb") as disk, np.lib.npyio.NpzFile(disk, allow_pickle=False) as file:
            for name in file:
                try:
                    self._arrays[name] = np.asarray(file[name])
                except ValueError as error:
                    if "allow_pickle" not in str(error):
                        raise
                    self.left_out[name] = "(pickled objects)"
        fields = (
            list_fields(Array("" if array.dtype.names else name, array.shape, name), array.dtype)
            for name, array in self._arrays.items()
        )
        self._set_columns((array for each in fields for array in each), numbered=True)

    @classmethod
    def write(cls, batches: Iterator[pa.Table], path: Path) -> None:
        _save(pa.concat_tables(batches), path, "w")

    @classmethod
    def extend(cls, sources: Sequence[Self], new: NewColumns, path: Path) -> list[str]:
        shutil.copyfile(sources[0].path, path)
        _save(new.take(sources[0].n_rows), path, "a")
        return []

    def _read(self, keys: list[Any], size: int) -> Iterator[list[Any]]:
        for start in range(0, self.n_rows, size):
            yield [self._arrays[key][start : start + size] for key in keys]


def _save(rows: pa.Table, path: Path, mode: Any) -> None:
    # np.savez would take a column named "file" or "allow_pickle" for its own argument.
    with zipfile.ZipFile(path, mode) as archive:
        for name, values in to_numpy(rows).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, values.astype(str) if values.dtype == object else values)
