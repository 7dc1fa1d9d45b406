"""The arithmetic and logic of cuts, which do not depend on the type that a file stores.

A fault is a TypeError that gives the remedy.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from moe.io.tables import cells, dates

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_NUMERIC = ("number", "truth")
_TEMPORAL_RESULTS = {
    ("time", operator.sub, "time"): "duration",
    ("time", operator.add, "duration"): "time",
    ("time", operator.sub, "duration"): "time",
    ("duration", operator.add, "time"): "time",
    ("duration", operator.add, "duration"): "duration",
    ("duration", operator.sub, "duration"): "duration",
    ("duration", operator.truediv, "duration"): "number",
    ("duration", operator.mul, "number"): "duration",
    ("number", operator.mul, "duration"): "duration",
    ("duration", operator.truediv, "number"): "duration",
}
# Beyond this, integers go on as floats, so that 9**9**9 ends at once.
_LARGEST_EXACT = 1e40


@dataclass(frozen=True)
class Operand:
    """A value for each row, or one for all.

    Attributes:
        kind: "number", "truth" (0 or 1), "label", "time" or "duration" (both in nanoseconds).
        values: floats, integers (Python's, where 64 bits are too few) or an array of text.
        known: false where a cell is blank or a result undefined.
        zone: the time zone of a column of times.
    """

    kind: str
    values: Any
    known: NDArray
    zone: str | None = None


_UNKNOWN = Operand("truth", np.zeros(1, int), np.zeros(1, bool))


def from_column(column: pd.Series) -> Operand:
    stored = pa.array(column, from_pandas=True)
    stored = stored if isinstance(stored, pa.ChunkedArray) else pa.chunked_array([stored])
    stored, known = cells.decode(stored), column.notna().to_numpy()
    if cells.is_text(stored):
        if not column[known].isin(["True", "False"]).all():
            return Operand("label", pd.arrays.ArrowExtensionArray(stored.fill_null("")), known)
        stored = stored.cast(pa.bool_())
    stored = cells.as_numbers(stored, ())[0]
    if pa.types.is_temporal(stored.type):
        kind = "time" if pa.types.is_timestamp(stored.type) else "duration"
        ticks = Operand("number", stored.cast(pa.int64()).fill_null(0).to_numpy(), known)
        ticks = calculate(operator.mul, ticks, from_constant(_NANOSECONDS[stored.type.unit]))
        return replace(ticks, kind=kind, zone=getattr(stored.type, "tz", None))
    if pa.types.is_floating(stored.type):
        return Operand("number", cells.convert(stored, pa.float64()).to_numpy(), known)
    if pa.types.is_boolean(stored.type):
        return Operand("truth", stored.fill_null(False).to_numpy().astype(int), known)
    whole = stored.fill_null(0).to_numpy()
    return Operand("number", whole.astype(int if whole.max(initial=0) < 2**63 else object), known)


def from_constant(value: object) -> Operand:
    if isinstance(value, str) and value.strip():
        return Operand("label", np.array([cells.tidy_label(value)], object), np.ones(1, bool))
    if not isinstance(value, int | float):
        raise TypeError(f"{value!r} is no value. Find blanks with missing(column)")
    kind = float if isinstance(value, float) else int if abs(value) < 2**63 else object
    return Operand("number", np.array([value], kind), np.ones(1, bool))


def apply(function: str, operand: Operand) -> Operand:
    if function == "missing":
        return Operand("truth", (~operand.known).astype(int), np.ones(1, bool))
    operand = _as_number(operand)
    if function == "abs" and operand.kind != "time":
        # The lowest integer has no opposite of its own type.
        signs = Operand("number", np.where(operand.values < 0, -1, 1), operand.known)
        return calculate(operator.mul, signs, operand)
    if operand.kind not in _NUMERIC:
        raise TypeError(f"{function} takes a number, not a {operand.kind}")
    values = getattr(np, function)(operand.values.astype(float))
    return Operand("number", values, operand.known & ~np.isnan(values))


def calculate(operation: Callable[[Any, Any], Any], left: Operand, right: Operand) -> Operand:
    """Arithmetic in which integers neither wrap nor round."""
    known = left.known & right.known
    if not known.any():
        return replace(_UNKNOWN, known=known)
    left, right = _as_number(left), _as_number(right)
    kinds = ["number" if side.kind == "truth" else side.kind for side in (left, right)]
    kind = _TEMPORAL_RESULTS.get((kinds[0], operation, kinds[1]), "")
    if not kind and kinds != ["number", "number"]:
        raise TypeError(f"it does arithmetic on a {kinds[0]} and a {kinds[1]}")
    a, b = left.values, right.values
    values = operation(a.astype(float), b.astype(float))
    known = known & ~np.isnan(values)
    whole = "f" not in (a.dtype.kind, b.dtype.kind) and operation is not operator.truediv
    if operation in (operator.floordiv, operator.mod):
        known, b = known & (b != 0), np.where(b == 0, 1, b)
    size = np.abs(values[known]).max(initial=0)
    if whole and size < _LARGEST_EXACT and not (operation is operator.pow and (b < 0).any()):
        a, b = np.where(known, a, 1), np.where(known, b, 1)
        values = operation(a, b) if size < 2**62 else operation(a.astype(object), b.astype(object))
    return Operand(kind or "number", values, known, left.zone or right.zone)


def compare(relation: Callable[[Any, Any], Any], left: Operand, right: Operand) -> Operand:
    known = left.known & right.known
    if not known.any():
        return replace(_UNKNOWN, known=known)
    if left.kind == right.kind == "label" and relation not in (operator.eq, operator.ne):
        left, right = _as_dates(left), _as_dates(right)
    left, right = _as_kind_of(left, right), _as_kind_of(right, left)
    if left.kind != right.kind and not (left.kind in _NUMERIC and right.kind in _NUMERIC):
        raise TypeError(
            f"it compares a {left.kind} with a {right.kind}. Quote dates and durations, as in "
            "'2020-01-31' and '90 s'"
        )
    a, b = left.values, right.values
    if left.kind == "label":
        a, b = (side[0] if len(side) == 1 else side for side in (a, b))
    elif {a.dtype.kind, b.dtype.kind} == {"i", "f"}:
        whole = a if a.dtype.kind == "i" else b
        if np.abs(whole.astype(float)).max() >= cells.EXACT_IN_FLOATS:
            a, b = a.astype(object), b.astype(object)
    return Operand("truth", np.atleast_1d(relation(a, b)).astype(int), known)


def as_truth(operand: Operand, only_0_and_1: bool) -> Operand:
    """A number is true unless it is zero."""
    if not operand.known.any():
        return replace(_UNKNOWN, known=operand.known)
    if operand.kind not in _NUMERIC:
        raise TypeError(f"a {operand.kind} is neither true nor false. Compare it with a value")
    if only_0_and_1 and ((operand.values != 0) & (operand.values != 1) & operand.known).any():
        raise TypeError("&, | and ~ join conditions, not bits. Compare each number, as in n != 0")
    return Operand("truth", (operand.values != 0).astype(int), operand.known)


def negate(truth: Operand) -> Operand:
    return replace(truth, values=1 - truth.values)


def both(left: Operand, right: Operand) -> Operand:
    """False if either is false, even where the other is unknown."""
    false = (left.known & (left.values == 0)) | (right.known & (right.values == 0))
    return Operand("truth", (~false).astype(int), false | (left.known & right.known))


def _as_number(operand: Operand) -> Operand:
    """Labels that are all numbers, such as run 007, as those numbers."""
    if operand.kind != "label":
        return operand
    numbers, stray = cells.as_numbers(pa.chunked_array([list(operand.values)], pa.string()), ())
    if stray is not None:
        word = operand.values[stray.to_numpy().argmax()]
        raise TypeError(
            f"{word!r} is no number. Compare numbers with numbers, and labels with quoted text"
        )
    return from_column(numbers.to_pandas(types_mapper=pd.ArrowDtype))


def _as_dates(operand: Operand) -> Operand:
    """Labels that are dates, such as the nights that group rows, in the calendar's order."""
    labels = pa.chunked_array([list(operand.values)], pa.string())
    if not dates.holds_times(labels):
        return operand
    return from_column(dates.as_times(labels, dates.find_order([labels])).to_pandas())


def _as_kind_of(operand: Operand, other: Operand) -> Operand:
    """Text as the number, truth value, time or duration that it is compared with."""
    if operand.kind != "label" or other.kind == "label":
        return operand
    if other.kind in _NUMERIC:
        if len(operand.values) == 1 and operand.values[0] in ("True", "False"):
            return from_constant(operand.values[0] == "True")
        return _as_number(operand)
    if len(operand.values) > 1:
        raise TypeError(f"it compares a column of labels with a {other.kind}")
    text = operand.values[0]
    try:
        if other.kind == "duration":
            value = pd.Timedelta(f"{text}:00" if text.count(":") == 1 else text)
        else:
            value = _moment(text, other.zone)
    except ValueError:
        example = "2020-01-31 12:00" if other.kind == "time" else "12:30:00 or 90 s"
        raise TypeError(f"{text!r} is no clear {other.kind}. Write one like {example}") from None
    return replace(from_column(pd.Series([value])), known=operand.known)


def _moment(text: str, zone: str | None) -> pd.Timestamp:
    """A date with no zone of its own is in that of the column."""
    label = pa.chunked_array([[text]])
    moment = dates.as_times(label, dates.find_order([label])).to_pandas()[0]
    if not isinstance(moment, pd.Timestamp):
        moment = pd.to_datetime(text, format="ISO8601")
    return moment if moment.tz else moment.tz_localize(zone)
