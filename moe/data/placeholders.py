"""Repeated numbers that may stand for a missing value. They are reported, and never changed."""

from collections import defaultdict

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from moe import checks, errors
from moe.data.outliers import is_all_nines
from moe.data.sample import Sample

_MIN_REPEAT_COUNT = 3

# With fewer distinct values than this, a column needs a proportionally wider gap.
_CONTINUOUS_VALUE_COUNT = 20


def describe_placeholders(rows: Sample, classify: bool) -> list[str]:
    """List a line for each repeated value that is isolated at one end of a numeric column."""
    columns = [*([] if classify else pd.DataFrame(rows.y).items()), *rows.x.items()]
    occurrences = defaultdict(list)
    for name, column in columns:
        if column.dtype.kind in "iuf":
            values = column.to_numpy(float, na_value=np.nan)
            for value in _find_placeholders(values[np.isfinite(values)]):
                occurrences[f"{value:.7g}"].append(f'"{name}" ({np.mean(values == value):.1%})')
    return [
        f"The value {text} repeats far from the other values of {checks.listing(names)}. It is "
        f"kept as a number. If it means missing, {_describe_remedy(text)}."
        for text, names in occurrences.items()
    ]


def _describe_remedy(text: str) -> str:
    if errors.names_flags:
        return f"pass --missing {text}"
    return f"replace it with NaN in X and drop those rows of y, as --missing {text} does"


def _find_placeholders(values: NDArray) -> list[float]:
    if not len(values):
        return []
    ends = {float(values.min()), float(values.max())}
    repeated = [end for end in sorted(ends) if np.sum(values == end) >= _MIN_REPEAT_COUNT]
    distinct = np.unique(values) if repeated else values[:0]
    return [end for end in repeated if _is_isolated(end, distinct[distinct != end])]


def _is_isolated(value: float, others: NDArray) -> bool:
    """Whether `value` stands apart from the column's other distinct values, which are sorted."""
    if len(others) < 2:
        return False
    # A second placeholder, such as -998 beside -999, must not close the gap.
    margin = len(others) // _CONTINUOUS_VALUE_COUNT**2 + (len(others) >= _CONTINUOUS_VALUE_COUNT)
    low, high = others[margin], others[-1 - margin]
    gap = max(low - value, value - high)
    if gap > (high - low) * max(1.0, _CONTINUOUS_VALUE_COUNT / len(others)):
        return True
    is_only_negative = value < 0 <= others[0] and len(others) >= _CONTINUOUS_VALUE_COUNT
    return bool(is_only_negative or (is_all_nines(value) and gap > 0.1 * abs(value)))
