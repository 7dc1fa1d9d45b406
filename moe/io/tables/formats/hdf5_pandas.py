"""The two layouts of pandas's `to_hdf`, "fixed" and "table", read with h5py.

`pandas.read_hdf` would unpickle whatever a file holds. Here a pickle may hold only text, numbers
and lists, and a column of pickled objects is left out.
"""

import io
import pickle
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any, NoReturn

import h5py
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from moe.io.tables.arrays import Array
from moe.io.tables.formats.hdf5_datasets import (
    add_datasets,
    add_fields,
    list_arrays,
    read_rows,
    set_text,
)
from moe.io.tables.spool import NewColumns

_PICKLED = '(pickled objects; save text with format="table")'


def is_frame(node: h5py.HLObject) -> bool:
    return "pandas_type" in node.attrs and _get_text(node, "pandas_type").startswith("frame")


def list_frame_arrays(group: h5py.Group) -> list[Array]:
    """The named levels of the frame's index, and then its columns in their order."""
    if "table" in group:
        arrays, order = _list_table(group), _load(group, "non_index_axes")[0][1]
    else:
        arrays, order = _list_fixed(group), _read_names(group["axis0"])
    places = {str(name): k for k, name in enumerate(order)}
    return sorted(arrays, key=lambda array: places.get(array.name, -1))


def add_frame_columns(old: h5py.Group, file: h5py.File, n_rows: int, new: NewColumns) -> None:
    """Add the columns to the frame in a copy of its file, so that pandas reads them too."""
    group, kinds = file[old.name], new.fixed_width_types
    if "table" in old:
        table = add_fields(old["table"], file, new)
        for name, kind in kinds.items():
            _dump(table, f"{name}_kind", [name])
            described = f"bytes{8 * kind.itemsize}" if kind.kind == "S" else kind.name
            set_text(table, f"{name}_dtype", described)
        _dump(group, "non_index_axes", [(1, [*_load(old, "non_index_axes")[0][1], *kinds])])
        for listed in ("values_cols", "data_columns"):
            _dump(group, listed, [*_load(old, listed), *kinds])
        return
    first = int(old.attrs["nblocks"])
    blocks = [f"block{first + k}" for k in range(len(kinds))]
    add_datasets(group, [f"{block}_values" for block in blocks], (n_rows, 1), new)
    for block, name in zip(blocks, kinds, strict=True):
        group[f"{block}_values"].attrs["transposed"] = True
        _write_names(group, f"{block}_items", [name])
    for name in ["axis0", *(f"block{k}_items" for k in range(first))]:
        if old[name].dtype.kind != "S" or name == "axis0":
            del group[name]
            _write_names(group, name, _read_names(old[name]) + [*kinds] * (name == "axis0"))
    group.attrs["nblocks"] = first + len(kinds)


def _list_fixed(group: h5py.Group) -> Iterator[Array]:
    if "axis1" in group and (name := _get_index_name(group["axis1"])):
        for array in list_arrays(group["axis1"], name):
            yield _restore_times(array, _get_text(group["axis1"], "kind"))
    for k in range(int(group.attrs.get("axis1_nlevels", 0))):
        level = group[f"axis1_level{k}"]
        if (name := _get_index_name(level)) and not level.dtype.hasobject:
            (codes,) = list_arrays(group[f"axis1_label{k}"], name)
            array = codes.select(name, codes.shape, partial(_look_up, level[:]))
            yield _restore_times(array, _get_text(level, "kind"))
    for k in range(int(group.attrs["nblocks"])):
        values, names = group[f"block{k}_values"], _read_names(group[f"block{k}_items"])
        (block,) = list_arrays(values, "block")
        if values.dtype.hasobject:
            yield from (Array(name, (), None, fault=_PICKLED) for name in names)
        elif "shape" in values.attrs:
            # An empty block is stored as one made-up row.
            yield from (Array(name, (0,), values.name) for name in names)
        else:
            yield from _split_block(block, names, _get_text(values, "value_type"))


def _list_table(group: h5py.Group) -> Iterator[Array]:
    table = group["table"]
    for field in list_arrays(table, ""):
        if field.name == "index":
            name = "index"
            # Time zones and frequencies in this record are objects.
            with suppress(pickle.UnpicklingError):
                name = _load(group, "info").get("index", {}).get("index_name")
            if name:
                yield _restore_times(replace(field, name=name), _get_text(table, "index_kind"))
            continue
        names = map(str, _load(table, f"{field.name}_kind"))
        for array in _split_block(field, list(names), _get_text(table, f"{field.name}_dtype")):
            if (labels := group.get(f"meta/{field.name}/meta/table")) is not None:
                values = read_rows(labels, 0, len(labels))["values"]
                array = array.select(array.name, array.shape, partial(_look_up, values))
            yield array


def _split_block(block: Array, names: list[str], kind: str) -> Iterator[Array]:
    for k, name in enumerate(names):
        column = itemgetter((slice(None), k) if len(block.shape) == 2 else slice(None))
        yield _restore_times(block.select(name, block.shape[:1], column), kind)


def _restore_times(array: Array, kind: str) -> Array:
    """Times are stored as integers, in UTC, and in nanoseconds unless another unit is named."""
    if (found := re.match(r"(datetime64|timedelta64)(?:\[(\w+))?", kind)) is None:
        return array
    unit = f"{found[1]}[{found[2] or 'ns'}]"
    return array.select(array.name, array.shape, lambda ticks: np.asarray(ticks).astype(unit))


def _look_up(labels: NDArray, codes: NDArray) -> pa.Array:
    return pa.array(labels).take(pa.array(codes, mask=codes < 0))


def _read_names(dataset: h5py.Dataset) -> list[str]:
    return list(dataset.asstr("utf-8")[:]) if dataset.dtype.kind == "S" else [*map(str, dataset[:])]


def _write_names(group: h5py.Group, key: str, names: list[str]) -> None:
    group[key] = np.array([name.encode() for name in names])
    group[key].attrs["transposed"] = True
    set_text(group[key], "kind", "string")
    _dump(group[key], "name", None)
    set_text(group, f"{key}_variety", "regular")


def _get_index_name(index: h5py.Dataset) -> str | None:
    # PyTables stores None as its pickle, "N.".
    return None if (name := _get_text(index, "name")) == "N." else name


def _get_text(node: h5py.HLObject, name: str) -> str:
    value = node.attrs.get(name, "")
    return value.decode() if isinstance(value, bytes) else str(value)


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it holds a pickled {module}.{name}, which could run code")


def _load(node: h5py.HLObject, name: str) -> Any:
    return _PlainUnpickler(io.BytesIO(node.attrs[name])).load()


def _dump(node: h5py.HLObject, name: str, value: object) -> None:
    node.attrs[name] = np.bytes_(pickle.dumps(value, protocol=0))
