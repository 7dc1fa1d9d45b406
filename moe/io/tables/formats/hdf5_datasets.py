"""Reading HDF5 datasets exactly as they are stored, and adding columns beside or within them."""

from collections.abc import Iterator
from dataclasses import replace

import h5py
import numpy as np
from numpy.typing import NDArray

from moe.errors import InputError
from moe.io.tables.arrays import Array, list_fields
from moe.io.tables.spool import NewColumns

_BLOCK_BYTES = 2**23


def read_rows(dataset: h5py.Dataset, start: int, stop: int) -> NDArray:
    """Like `dataset[start:stop]`, which cannot convert the bit fields of PyTables' booleans."""
    kind = dataset.id.get_type()
    if not kind.detect_class(h5py.h5t.BITFIELD) or dataset.dtype.hasobject:
        return dataset[start:stop]
    shape = (min(stop, len(dataset)) - start, *dataset.shape[1:])
    rows = np.empty(shape, dataset.dtype)
    dataset.id.read(*_select_rows(dataset, start, shape), rows, mtype=kind)
    return rows


def list_arrays(dataset: h5py.Dataset, name: str) -> Iterator[Array]:
    """The dataset under this name, or its fields."""
    whole, stored = Array(name, dataset.shape or (), dataset.name), dataset.id.get_type()
    kinds, fields = {name: stored}, stored.dtype
    if fields.names and not name:
        kinds = {n: stored.get_member_type(k) for k, n in enumerate(fields.names)}
    for array in list_fields(whole, fields):
        kind = kinds.get(array.name, h5py.h5t.STD_I8LE)
        kind = kind.get_super() if kind.get_class() == h5py.h5t.ARRAY else kind
        if kind.get_class() == h5py.h5t.BITFIELD and kind.get_size() == 1:
            array = array.select(array.name, array.shape, lambda bits: bits.astype(bool))
        elif kind.get_class() in (h5py.h5t.VLEN, h5py.h5t.REFERENCE):
            array = replace(array, fault="(lists or references)")
        yield array


def check_name(name: str) -> str:
    if "/" in name or name == ".":
        raise InputError(f'HDF5 cannot name a column "{name}". Write .parquet instead.')
    return name


def add_datasets(
    group: h5py.Group, names: list[str], shape: tuple[int, ...], new: NewColumns
) -> None:
    """Give each new column a dataset. They can grow, as pyfact and the like expect."""
    datasets = [
        group.create_dataset(check_name(name), shape, kind, maxshape=(None, *shape[1:]))
        for name, kind in zip(names, list_types(new).values(), strict=True)
    ]
    size = _BLOCK_BYTES // (8 * len(names))
    for start in range(0, shape[0], size):
        columns = new.take_fixed_width(min(size, shape[0] - start)).values()
        for dataset, values in zip(datasets, columns, strict=True):
            values = values.view(dataset.dtype).reshape(-1, *shape[1:])
            dataset[start : start + len(values)] = values


def list_types(new: NewColumns) -> dict[str, np.dtype]:
    """Labels have a fixed width, since PyTables reads no other text."""
    return {
        name: h5py.string_dtype(length=kind.itemsize) if kind.kind == "S" else kind
        for name, kind in new.fixed_width_types.items()
    }


def add_fields(old: h5py.Dataset, file: h5py.File, new: NewColumns) -> h5py.Dataset:
    """Replace a compound dataset, in a copy of its file, with one that has the new columns too."""
    stored, added = old.id.get_type(), np.dtype(list(list_types(new).items()))
    is_pytables = "FIELD_0_NAME" in old.attrs
    kind = h5py.h5t.create(h5py.h5t.COMPOUND, stored.get_size() + added.itemsize)
    for offset, part in ((0, stored), (stored.get_size(), h5py.h5t.py_create(added, logical=True))):
        for k in range(part.get_nmembers()):
            place = offset + part.get_member_offset(k)
            member = part.get_member_type(k)
            if offset and is_pytables and member.dtype == bool:
                member = h5py.h5t.STD_B8LE
            kind.insert(part.get_member_name(k), place, member)
    # HDF5 gives the room of what was deleted to what is written next.
    del file[old.name]
    space, storage = old.id.get_space(), _copy_storage(old)
    dataset = h5py.Dataset(h5py.h5d.create(file.id, old.name.encode(), kind, space, storage))
    _copy_attributes(old, dataset)
    size = max(1, _BLOCK_BYTES // kind.get_size())
    for start in range(0, len(old), size):
        own = read_rows(old, start, start + size)
        rows = np.zeros(len(own), dataset.dtype)
        rows[list(own.dtype.names or ())] = own
        for name, values in new.take_fixed_width(len(own)).items():
            rows[name] = values
        as_stored = None if rows.dtype.hasobject else kind
        dataset.id.write(*_select_rows(dataset, start, rows.shape), rows, mtype=as_stored)
    if is_pytables:
        for k, name in enumerate(added.names or (), len(old.dtype)):
            # PyTables expects these of every column.
            set_text(dataset, f"FIELD_{k}_NAME", name)
            if "FIELD_0_FILL" in old.attrs:
                dataset.attrs[f"FIELD_{k}_FILL"] = np.zeros((), added[name])
    return dataset


def set_text(node: h5py.HLObject, name: str, text: str) -> None:
    """Write an attribute in the form that PyTables reads as a string."""
    node.attrs.create(name, text.encode(), dtype=h5py.string_dtype(length=len(text.encode())))


def _select_rows(
    dataset: h5py.Dataset, start: int, shape: tuple[int, ...]
) -> tuple[h5py.h5s.SpaceID, h5py.h5s.SpaceID]:
    """The place of some rows in memory, and in the file."""
    space = dataset.id.get_space()
    space.select_hyperslab((start, *[0] * (len(shape) - 1)), shape)
    return h5py.h5s.create_simple(shape), space


def _copy_storage(old: h5py.Dataset) -> h5py.h5p.PropDCID:
    """The dataset's chunks and compression, without a fill value that only its own type fits."""
    stored, storage = old.id.get_create_plist(), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    storage.set_attr_creation_order(stored.get_attr_creation_order())
    if chunks := old.chunks or (old.shape != old.maxshape and (1_024,)):
        storage.set_chunk(chunks)
    for k in range(stored.get_nfilters()):
        storage.set_filter(*stored.get_filter(k)[:3])
    return storage


def _copy_attributes(old: h5py.Dataset, new: h5py.Dataset) -> None:
    """Copy each attribute in its stored type, which `attrs` would change or fail to read."""
    for name in old.attrs:
        stored = old.attrs.get_id(name)
        copy = h5py.h5a.create(new.id, stored.name, stored.get_type(), stored.get_space())
        if stored.shape is not None:
            as_stored = None if stored.dtype.hasobject else stored.get_type()
            value = np.empty(stored.shape, stored.dtype)
            stored.read(value, as_stored)
            copy.write(value, as_stored)
