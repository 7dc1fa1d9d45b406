"""The arguments of `fit`, checked and gathered into one set of rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from moe.data.columns import TableLike, as_native_array, as_table
from moe.data.sample import Sample
from moe.data.stream import Stream
from moe.data.targets import Classes, Quantities
from moe.errors import InputError


def gather_rows(
    x: TableLike | Stream,
    y: ArrayLike | None,
    sample_weight: ArrayLike | None,
    sources: ArrayLike | None,
    groups: ArrayLike | None,
    classify: bool,
    names: Sequence[str] | None = None,
) -> Sample | Stream:
    """The rows, numbered from 0. A stream that fits in its own preview becomes a sample.

    Args:
        names: for the columns of an array. By default x0, x1 and so on.
    """
    if not isinstance(x, Stream):
        return _gather_arrays(x, y, sample_weight, sources, groups, classify, names)
    if any(given is not None for given in (y, sample_weight, sources, groups)):
        raise InputError(
            "A Stream's chunks hold y, the weights, sources and groups. Pass it alone."
        )
    preview = check_chunk(x.preview, classify)
    find_usable(preview)
    return preview if len(preview) == len(x) else x


def check_chunk(chunk: Sample, classify: bool) -> Sample:
    """Rows of a stream, checked and converted as arrays would be. They keep their numbers."""
    rows = _gather_arrays(chunk.x, chunk.y, chunk.weight, chunk.sources, chunk.groups, classify)
    return replace(rows, y=rows.y.set_axis(chunk.y.index))


def find_usable(rows: Sample) -> NDArray:
    """Which rows have weight. Those must have a target, and a source if there are any."""
    sizes = np.abs(rows.weights)
    usable = sizes > 1e-30 * sizes.max()
    y = np.asarray(rows.y)[usable]
    if pd.isna(y).any() or (y.dtype.kind == "f" and np.isinf(y).any()):
        raise InputError("y holds NaN or infinite values. Drop those rows.")
    if rows.sources is not None and rows.sources[usable].isna().any():
        raise InputError("sources holds missing values. Name every row's source.")
    return usable


def _gather_arrays(
    x: TableLike,
    y: ArrayLike | None,
    sample_weight: ArrayLike | None,
    sources: ArrayLike | None,
    groups: ArrayLike | None,
    classify: bool,
    names: Sequence[str] | None = None,
) -> Sample:
    if y is None:
        raise InputError("fit requires y to be passed, but the target y is None.")
    table, target = as_table(x), _convert_target(y, classify)
    if not isinstance(table, pd.DataFrame):
        names = names or [f"x{k}" for k in range(table.shape[1])]
        table = pd.DataFrame(table, columns=names, copy=False)
    weight = as_native_array(1.0 if sample_weight is None else sample_weight).astype(float)
    weight = np.full(len(table), weight) if weight.ndim == 0 else weight
    sources, groups = (a if a is None else _convert_labels(a) for a in (sources, groups))
    arrays = {"y": target, "sample_weight": weight, "sources": sources, "groups": groups}
    for name, array in arrays.items():
        shape = (len(table),) if array is None else np.shape(array)
        if shape[:1] != (len(table),) or (name != "y" and len(shape) != 1):
            raise InputError(f"{name} has shape {shape}, but X has {len(table)} rows.")
    if not np.isfinite(weight).all():
        raise InputError("sample_weight holds NaN or infinite values.")
    if not weight.any():
        raise InputError("sample_weight is zero for every row; it needs a non-zero weight.")
    return Sample.numbered(0, table, target, weight, sources, groups)


def _convert_target(y: ArrayLike, classify: bool) -> pd.Series | pd.DataFrame:
    names = [str(name) for name in getattr(y, "columns", [getattr(y, "name", None) or "y"])]
    values = (Classes if classify else Quantities).convert(y)
    if values.ndim == 2:
        numbered = [f"y{k}" for k in range(values.shape[1])]
        return pd.DataFrame(values, columns=names if len(names) == len(numbered) else numbered)
    target = pd.Series(values, name=names[0])
    # pandas has no strings of fixed width, and `classes_` should have the type that y had.
    target.attrs["dtype"] = values.dtype.str
    return target


def _convert_labels(labels: ArrayLike) -> NDArray:
    """NumPy would turn long integers with a blank among them into floats, which merges them."""
    nullable = isinstance(getattr(labels, "dtype", None), pd.api.extensions.ExtensionDtype)
    return np.asarray(labels, object) if nullable else as_native_array(labels)
