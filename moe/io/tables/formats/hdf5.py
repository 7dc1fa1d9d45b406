"""HDF5 tables: a compound dataset, a group with a dataset for each column, or a pandas frame."""

import json
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import h5py
import hdf5plugin  # noqa: F401 (it gives HDF5 the Blosc and Zstandard filters, which ctapipe uses)
import numpy as np
import pyarrow as pa

from moe.errors import InputError
from moe.io.tables.arrays import Array, to_numpy
from moe.io.tables.formats import hdf5_datasets as datasets
from moe.io.tables.formats import hdf5_pandas
from moe.io.tables.formats.base import (
    USUAL_TABLE,
    ArraySource,
    CannotCopy,
    choose_tables,
    list_tables,
)
from moe.io.tables.formats.deferring import DeferringFile
from moe.io.tables.options import ReadOptions
from moe.io.tables.spool import NewColumns

# astropy keeps the units of a table in a dataset that has its name and this ending.
_ASTROPY_NOTES = ".__table_column_meta__"


class Hdf5File(ArraySource):
    endings = (".h5", ".hdf5", ".hdf")

    def __init__(self, path: Path, key: str, options: ReadOptions) -> None:
        super().__init__(path, key, options)
        with h5py.File(path) as file:
            node = file[f"/{key}"]
            self.is_stored_by_row = isinstance(node, h5py.Dataset) or hdf5_pandas.is_frame(node)
            self._set_columns(_list_arrays(node))

    @classmethod
    def find_tables(cls, path: Path, pattern: str | None) -> list[str]:
        with h5py.File(path) as file:
            # Opening every dataset of a wide table takes as long as reading them.
            named = (pattern or USUAL_TABLE).strip("/")
            node = file.get(named or "/")
            if isinstance(node, h5py.Group) and any(_is_column(n, node.get(n)) for n in node):
                return [named]
            tables = dict(_walk_tables(file, "", set()))
        # Beside a table of columns, a group of matrices alone is a calibration or a histogram.
        flat = [key for key, has_columns in tables.items() if has_columns]
        return choose_tables(path, flat if flat and pattern is None else list(tables), pattern)

    def read_units(self) -> dict[str, str]:
        """From the attributes that ctapipe writes on a table, or from a column's own "unit"."""
        with h5py.File(self.path) as file:
            node = file[f"/{self.key}"]
            attrs, units = node.attrs, {}
            for key in (key for key in attrs if key.endswith("_UNIT")):
                field = key.removesuffix("_UNIT")
                name = attrs.get(f"{field}_NAME", field)
                units[_decode(name)] = _decode(attrs[key])
            for name in (n for n in self.names if isinstance(node, h5py.Group) and n in node):
                units[name] = _decode(node[name].attrs.get("unit", node[name].attrs.get("units")))
        return {name: unit for name, unit in units.items() if unit}

    def list_extras(self, read: Collection[str]) -> list[str]:
        with h5py.File(self.path) as file:
            others = [key or "/" for key, _ in _walk_tables(file, "", set()) if key not in read]
            described = len(file.attrs) or file.visititems(lambda _, node: bool(node.attrs) or None)
        extras = [f"the tables {list_tables(others)}"] if others else []
        return extras + (["its attributes, such as units"] if described else [])

    @classmethod
    def write(cls, batches: Iterator[pa.Table], path: Path) -> None:
        with _open_to_write(path, "w") as (disk, file):
            group = file.create_group(USUAL_TABLE, track_order=True)
            for batch in batches:
                for name, values in to_numpy(batch).items():
                    if values.dtype == object and "\0" in "".join(values):
                        raise InputError(
                            f'HDF5 cannot hold the null character in "{name}". Write .parquet '
                            "instead."
                        )
                    if datasets.check_name(name) not in group:
                        kind = h5py.string_dtype() if values.dtype == object else values.dtype
                        group.create_dataset(name, (0,), kind, maxshape=(None,), chunks=(2**14,))
                    dataset = group[name]
                    dataset.resize((len(dataset) + len(values),))
                    dataset[len(dataset) - len(values) :] = values
                    disk.check()

    @classmethod
    def extend(cls, sources: Sequence[Self], new: NewColumns, path: Path) -> list[str]:
        shutil.copyfile(sources[0].path, path)
        with h5py.File(sources[0].path) as original, _open_to_write(path, "r+") as (disk, file):
            for source in sources:
                old = original[f"/{source.key}"]
                if old.file != original:
                    raise CannotCopy(f"{source.key} lies in {old.file.filename}")
                if isinstance(old, h5py.Dataset):
                    _extend_astropy_notes(datasets.add_fields(old, file, new), new.schema.names)
                elif hdf5_pandas.is_frame(old):
                    hdf5_pandas.add_frame_columns(old, file, source.n_rows, new)
                else:
                    datasets.add_datasets(file[old.name], new.schema.names, (source.n_rows,), new)
                disk.check()
        return []

    def _read(self, keys: list[Any], size: int) -> Iterator[list[Any]]:
        with h5py.File(self.path) as file:
            stored = [file[key] for key in keys]
            for start in range(0, self.n_rows, size):
                yield [datasets.read_rows(dataset, start, start + size) for dataset in stored]


def _extend_astropy_notes(table: h5py.Dataset, names: list[str]) -> None:
    """astropy reads a table only if the lines of YAML beside it list every column."""
    file, key = table.file, f"{table.name}{_ASTROPY_NOTES}"
    if key in file and b"datatype:" in (lines := file[key][:].tolist()):
        kinds = {n: "string" if table.dtype[n].kind == "S" else table.dtype[n].name for n in names}
        listed = [f"- {json.dumps({'name': n, 'datatype': kinds[n]})}".encode() for n in names]
        place = lines.index(b"datatype:") + 1
        del file[key]
        file[key] = np.array([*lines[:place], *listed, *lines[place:]])


def _decode(text: object) -> str:
    """An attribute's text, or nothing if it holds none."""
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    return text if isinstance(text, str) else ""


@contextmanager
def _open_to_write(path: Path, mode: str) -> Iterator[tuple[DeferringFile, h5py.File]]:
    with DeferringFile(path, "w+" if mode == "w" else mode) as disk, h5py.File(disk, mode) as file:
        yield disk, file
    disk.check()


def _walk_tables(group: h5py.Group, key: str, seen: set[Any]) -> Iterator[tuple[str, bool]]:
    """The tables at and below a group, and whether each has more than matrices."""
    if group.id in seen:
        return
    seen.add(group.id)
    if hdf5_pandas.is_frame(group):
        yield key, True
        return
    ranks = set()
    for name, node in group.items():
        # PyTables keeps its indexes in hidden groups.
        if isinstance(node, h5py.Group) and not name.startswith("_i_"):
            yield from _walk_tables(node, f"{key}/{name}".lstrip("/"), seen)
        elif _is_column(name, node):
            ranks.add(node.ndim + node.dtype.ndim)
        elif isinstance(node, h5py.Dataset) and node.dtype.names and node.ndim == 1:
            yield f"{key}/{name}".lstrip("/"), True
    if ranks & {1, 2}:
        yield key, 1 in ranks


def _is_column(name: str, node: h5py.HLObject | None) -> bool:
    is_plain = isinstance(node, h5py.Dataset) and not node.dtype.names
    return is_plain and not name.endswith(_ASTROPY_NOTES)


def _list_arrays(node: h5py.HLObject) -> list[Array]:
    if isinstance(node, h5py.Dataset):
        return list(datasets.list_arrays(node, ""))
    if hdf5_pandas.is_frame(node):
        return hdf5_pandas.list_frame_arrays(node)
    columns = ((name, child) for name, child in node.items() if _is_column(name, child))
    return [array for name, child in columns for array in datasets.list_arrays(child, name)]
