"""A user's columns as numbers, times or labels."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array

from moe import checks
from moe.errors import InputError
from moe.io.tables import codes, dates
from moe.io.tables.arrays import list_named_arrays, split_columns
from moe.io.tables.cells import tidy_label

# An array, a list of rows, a data frame, a structured array, or a table that has `to_pandas`.
TableLike: TypeAlias = Any


def as_table(x: TableLike) -> pd.DataFrame | NDArray:
    """A data frame with names as text, or a matrix."""
    if hasattr(x, "colnames") or _has_fields(x):
        x = _take_apart(x)
    elif hasattr(x, "to_pandas"):
        x = x.to_pandas()
    elif np.ma.isMaskedArray(x):
        x = as_native_array(x)
    if not isinstance(x, pd.DataFrame):
        if not (isinstance(x, np.ndarray) and x.dtype.kind == "f" and x.ndim == 2 and x.size):
            x = check_array(x, dtype=None, ensure_all_finite=False, input_name="X")
        return as_native_array(x)
    if not x.size:
        raise InputError(f"X needs at least one row and one column, but has shape {x.shape}.")
    x = x.set_axis([str(name) for name in x.columns], axis=1)
    if x.columns.has_duplicates:
        twice = checks.listing(x.columns[x.columns.duplicated()])
        raise InputError(f"X has more than one column named {twice}. Rename them.")
    return x


def take_rows(table: pd.DataFrame | NDArray, rows: slice | NDArray) -> pd.DataFrame | NDArray:
    """Select rows by position. pandas 2 would slice a float index by label."""
    return table.iloc[rows] if isinstance(table, pd.DataFrame) else table[rows]


def has_names(x: TableLike) -> bool:
    """Whether the rows bring names for their columns."""
    return isinstance(x, pd.DataFrame) or hasattr(x, "to_pandas") or _has_fields(x)


def read_units(x: TableLike) -> dict[str, str]:
    """Read the physical units of the columns of an astropy table. Other tables have none."""
    units = {name: getattr(x[name], "unit", None) for name in getattr(x, "colnames", ())}
    return {name: str(unit) for name, unit in units.items() if unit is not None and str(unit)}


def check_table_units(x: TableLike, expected: Mapping[str, str]) -> None:
    """Refuse an astropy table whose columns have other units than `expected`."""
    for name, unit in read_units(x).items():
        if name in expected and x[name].unit != expected[name]:
            raise InputError(
                f'"{name}" is in {unit} in X, but in {expected[name]} in the training rows. '
                "Convert it, since numbers are taken as they are."
            )


def as_native_array(values: ArrayLike) -> NDArray:
    """An array as pandas needs it. FITS and HDF5 files give big-endian numbers, bytes and masks."""
    array = np.asarray(values)
    if array.dtype.kind == "S":
        array = np.char.decode(array)
    if np.ma.is_masked(values):
        array = array.astype(float if array.dtype.kind in "fiu" else object)
        array[np.ma.asarray(values).mask] = np.nan
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _has_fields(x: TableLike) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.names is not None


def _take_apart(x: Any) -> pd.DataFrame:
    """A structured array or an astropy table, with the columns that its file would give."""
    names = getattr(x, "colnames", None) or x.dtype.names
    arrays, values = list_named_arrays({name: x[name] for name in names})
    columns, left_out, _ = split_columns(arrays)
    for name, kind in left_out.items():
        raise InputError(f'X holds "{name}" {kind}, which cannot be a column. Leave it out.')
    return pd.DataFrame({one.name: one.take(values[one.key]).to_pandas() for one in columns})


def as_numbers(column: pd.Series, date_order: str | None = None) -> NDArray:
    """Floats, with NaN where a value is missing; times count in seconds."""
    if _holds_times(column):
        column = _as_times(column, date_order)
    if column.dtype.kind == "M":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp("1970-01-01", tz="UTC")
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    if column.dtype.kind == "c":
        raise InputError(f'Complex data not supported: column "{column.name}".')
    if column.dtype.kind not in "fiub":
        column = column.astype(object)
        numbers = pd.to_numeric(column, errors="coerce")
        stray = column[numbers.isna() & column.notna()]
        if len(
            stray := stray[stray.astype(str).str.strip().str.lower().isin(("", "nan")).eq(False)]
        ):
            raise InputError(
                f'Column "{column.name}" holds numbers, but also {stray.iloc[0]!r}. Replace it '
                'with NaN, or train with the column as dtype "category" if it holds labels.'
            )
        column = numbers
    values = column.to_numpy(float, na_value=np.nan)
    if np.isinf(values).any():
        raise describe_infinite(column.name)
    return values


def as_labels(column: pd.Series, aliases: dict[str, str] | None = None) -> pd.Series:
    """Text, spelled alike whether a label came as 1 or 1.0; a missing label is the empty text."""
    found, labels = pd.factorize(column if column.dtype != object else column.map(_make_hashable))
    texts = [
        str(int(v)) if isinstance(v, float) and v.is_integer() else tidy_label(str(v))
        for v in labels
    ]
    texts = [aliases.get(text, text) for text in texts] if aliases else texts
    return pd.Series(pd.Index([*texts, ""]).take(found), name=column.name)


def mask_values(column: pd.Series, words: Sequence[str]) -> pd.Series:
    """Replace with NaN the cells that equal one of `words`, as text or as a number."""
    if column.dtype.kind not in "iuf":
        return column.mask(as_labels(column).isin(words).to_numpy())
    values = column.to_numpy(float, na_value=np.nan)
    precision = np.dtype(f"f{column.dtype.itemsize}" if column.dtype.kind == "f" else float)
    return column.mask(np.isin(values, parse_numbers(words).astype(precision)))


def parse_numbers(words: Sequence[str]) -> NDArray:
    """Convert those of `words` that spell a number."""
    texts = pd.Series([word.replace("−", "-") for word in words], dtype=object)
    return pd.to_numeric(texts, errors="coerce").dropna().to_numpy(float)


def _as_text(column: pd.Series) -> pa.ChunkedArray:
    """Cells of any type as trimmed text, in which dates and times have the ISO spelling."""
    return pa.chunked_array([pa.array(as_labels(column).to_numpy(object), pa.string())])


def _holds_times(column: pd.Series) -> bool:
    """Whether a column holds dates or times as text or as objects, and not as its dtype."""
    if column.dtype.kind in "fiubcMm":
        return False
    first = column.dropna().head(1_000)
    known = pd.api.types.infer_dtype(first) in ("timedelta", "period")
    return known or dates.holds_times(_as_text(first))


def _as_times(column: pd.Series, order: str | None) -> pd.Series:
    kind = pd.api.types.infer_dtype(column.dropna())
    if kind == "timedelta":
        return pd.to_timedelta(column)
    if kind == "period":
        return column.infer_objects().dt.to_timestamp()
    texts = dates.without_blanks(_as_text(column))
    times = dates.as_times(texts, _find_date_order(column, order))
    stray = texts.filter(times.is_null()).drop_null()
    if len(stray):
        raise InputError(
            f'Column "{column.name}" holds dates or times, but also {stray[0].as_py()!r}. Replace '
            'it with NaN, or train with the column as dtype "category" if it holds labels.'
        )
    return times.to_pandas().rename(column.name)


def _find_date_order(column: pd.Series, usual: str | None) -> str | None:
    try:
        return dates.find_order([_as_text(column)], usual)
    except dates.UnclearDate as error:
        raise InputError(
            f'In column "{column.name}", {error}, or convert them with pandas.to_datetime.'
        ) from None


def classify_time(column: pd.Series, order: str | None) -> str | None:
    """The column's entry in `Features.times`. `order` is the one that a file's reader found."""
    if _holds_times(column):
        order = _find_date_order(column, None)
        column = _as_times(column.dropna().head(1_000), order)
    return {"M": order or "date", "m": "duration"}.get(column.dtype.kind)


def _make_hashable(cell: object) -> object:
    return str(cell) if isinstance(cell, dict | list | set | np.ndarray) else cell


def describe_infinite(name: object) -> InputError:
    return InputError(
        f'Column "{name}" holds infinite values. Replace them with NaN, or drop those rows.'
    )


def holds_labels(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    if column.dtype.kind in "fiubcMm":
        return False
    cells = column.dropna().head(10_000).astype(object)
    if cells.map(lambda cell: isinstance(cell, dict | list | set)).any():
        raise TypeError(f'Column "{column.name}": each argument must be a string or a number.')
    if _holds_times(column):
        return False
    if pd.to_numeric(cells, errors="coerce").isna().mean() > 0.5:
        return True
    # As numbers, the codes 7 and 007 would be one, and so would 1.1 and 1.10.
    texts = _as_text(column)
    is_text = pd.api.types.infer_dtype(cells) == "string"
    return is_text and (codes.find_padding([texts]).uneven or bool(codes.find_twins(texts)))
