"""Typed arrays as columns: records are taken apart, and a matrix gives one for each of its own."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from moe import limits
from moe.io.tables.cells import decode

_ARROW_UNITS = ("s", "ms", "us", "ns")


@dataclass(frozen=True)
class Array:
    """A stored array, or a part of one.

    Attributes:
        shape: begins with the number of rows.
        key: what the format reads to get it.
        steps: lead from what is read to this part.
        is_list: whether it has a list or a record in each row.
        fault: why it cannot be a column, whatever its shape.
    """

    name: str
    shape: tuple[int, ...]
    key: Any
    steps: tuple[Callable[[Any], Any], ...] = ()
    is_list: bool = False
    fault: str | None = None

    def select(self, name: str, shape: tuple[int, ...], step: Callable[[Any], Any]) -> "Array":
        return replace(self, name=name, shape=shape, steps=(*self.steps, step))

    def take(self, stored: Any) -> pa.ChunkedArray:
        """This column, from some rows of what the format read."""
        for step in self.steps:
            stored = step(stored)
        column = _to_arrow(stored) if isinstance(stored, np.ndarray) else stored
        if pa.types.is_timestamp(column.type):
            # Arrow looks up a time zone only on use, when the file could no longer be named.
            column[:1].cast(pa.string())
        return decode(column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column]))


def list_fields(array: Array, kind: np.dtype) -> Iterator[Array]:
    """The array itself, or the fields of its records at any depth, named as in "p.x"."""
    if kind.shape:
        array, kind = replace(array, shape=array.shape + kind.shape), kind.base
    if kind.names is None:
        yield array if kind.kind not in "cV" else replace(array, fault=f"({kind.name})")
    for name in kind.names or ():
        full_name = f"{array.name}.{name}" if array.name else name
        yield from list_fields(array.select(full_name, array.shape, itemgetter(name)), kind[name])


def list_named_arrays(named: Mapping[str, Any]) -> tuple[list[Array], dict[str, NDArray]]:
    """The arrays among the columns of a table in memory, such as astropy's, and their values."""
    arrays, values = [], {}
    for name, column in named.items():
        column = getattr(column, "datetime64", column)
        if not isinstance(column, np.ndarray):
            arrays.append(Array(name, (), name, fault=f"({type(column).__name__})"))
            continue
        plain, mask = np.asarray(column), getattr(column, "mask", False)
        values[name] = np.ma.array(plain, mask=mask) if np.any(mask) else plain
        holds_lists = plain.dtype == object and any(map(np.ndim, plain[:1]))
        array = Array(name, plain.shape, name, fault="(lists)" if holds_lists else None)
        arrays += list_fields(array, plain.dtype)
    return arrays, values


def split_columns(
    arrays: Iterable[Array], numbered: bool = False
) -> tuple[list[Array], dict[str, str], int]:
    """The columns among the arrays, the others with what rules them out, and the number of rows.

    Args:
        numbered: whether a matrix of one column gives x_0, and not x.
    """
    arrays = list(arrays)
    votes = Counter(a.shape[0] for a in arrays if 1 <= len(a.shape) <= 2 and not a.fault)
    n_rows = max(votes, key=lambda length: (votes[length], length), default=0)
    columns, left_out = [], {}
    for array in arrays:
        name, shape = array.name, array.shape
        if array.fault:
            left_out[name] = array.fault
        elif shape == (n_rows,):
            columns.append(array)
        elif len(shape) == 2 and shape[0] == n_rows and 0 < shape[1] <= limits.FEATURES:
            for k in range(shape[1]):
                own = f"{name}_{k}" if numbered or shape[1] > 1 else name
                columns.append(array.select(own, shape[:1], partial(_take_column, k)))
        else:
            left_out[name] = str(shape)
    return columns, left_out, n_rows


def to_numpy(batch: pa.Table) -> dict[str, NDArray]:
    """Columns for formats that have no null: it becomes NaN or an empty label."""
    arrays = {}
    for name, column in zip(batch.column_names, batch.columns, strict=True):
        numeric = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean)
        if not any(test(column.type) for test in numeric):
            column = pc.fill_null(column.cast(pa.string()), "")
        arrays[name] = column.to_numpy()
    return arrays


def _take_column(k: int, matrix: Any) -> Any:
    return matrix[:, k] if isinstance(matrix, np.ndarray) else pc.list_element(matrix, k)


def _to_arrow(values: NDArray) -> pa.Array:
    """Arrow has no big-endian numbers, long doubles, or times in other units than its four."""
    kind = values.dtype if values.dtype.isnative else values.dtype.newbyteorder("=")
    if kind.kind == "f" and kind.itemsize > 8:
        kind = np.dtype(float)
    elif kind.kind in "Mm" and (unit := np.datetime_data(kind)[0]) not in _ARROW_UNITS:
        kind = np.dtype(f"{kind.kind}8[{'ns' if unit in ('ps', 'fs', 'as') else 's'}]")
    blanks = np.ma.getmaskarray(values) if isinstance(values, np.ma.MaskedArray) else None
    return pa.array(np.ascontiguousarray(values, kind), mask=blanks)
