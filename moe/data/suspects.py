"""Columns that would mislead a model: identifiers, copies of the target, and steep targets."""

import re

import numpy as np
import pandas as pd

from moe import limits
from moe.errors import argument

_IDENTIFIER = re.compile(
    r"(?i)^(unnamed: \d+|__index_level_\d+__|#|evt|event|entry|idx)$|(^|[\W_])(id|uid|uuid)$"
    r"|(?-i:[a-z]I[Dd]$)|^(event|evt|row|run)[\W_]?(id|index|no|nr|num|number)$"
)
# Quantities have these names too: NO, eV and air_quality_index.
_PERHAPS_IDENTIFIER = re.compile(r"(?i)^(no\.?|nr\.?|ev|row|index)$|(?P<ending>[\W_]index$)")
_LEAST_ROWS = 10
_FEW_VALUES = 30
_SAMPLE_ROWS = 20_000
# A target spans decades if its ends differ by the first factor, and its top percentile exceeds its
# median by the second.
_WIDE_SPAN, _LONG_TAIL = 50, 8


def names_rows(column: pd.Series) -> str | None:
    """ "surely" or "perhaps" for a column that seems to identify rows, else None."""
    if len(column) < _LEAST_ROWS:
        return None
    named = bool(_IDENTIFIER.search(str(column.name)))
    perhaps = _PERHAPS_IDENTIFIER.search(str(column.name))
    if column.dtype.kind == "O":
        named |= bool(perhaps)
        distinct = column.nunique()
        return (
            "surely"
            if distinct > max(30, 0.9 * column.count()) or (named and distinct == len(column))
            else None
        )
    if column.dtype.kind not in "iuf" or (column.dropna().head(_SAMPLE_ROWS) % 1 != 0).any():
        return None
    if named:
        # In a short table, a few particle_id codes are a large share of the rows.
        many = column.nunique() >= min(len(column), max(30, 0.3 * len(column)))
        return "surely" if many else "perhaps"
    if perhaps and column.is_unique:
        consecutive = column.max() - column.min() == len(column) - 1
        return "surely" if consecutive or not perhaps["ending"] else "perhaps"
    if column.is_monotonic_increasing and column.is_unique:
        # A sample of the rows has their numbers as its index.
        counts_rows = any(
            (column == numbers + first).all()
            for numbers in (np.arange(len(column)), column.index)
            for first in (0, 1)
        )
        return "surely" if counts_rows else "perhaps"
    return None


def may_hold_codes(column: pd.Series) -> bool:
    """Whether numbers repeat as classes do: a few values of any kind, or more whole ones."""
    for values in (column.head(1_000).dropna(), column.dropna()):
        most = limits.CLASSES if (values % 1 == 0).all() else _FEW_VALUES
        if values.nunique() > min(most, len(column) / 3):
            return False
    return True


def recommend_logarithm(y: pd.Series | pd.DataFrame, task: str | None) -> str | None:
    """A line of advice, if a regression's target is positive and spans decades."""
    if task != "regression" or y.ndim > 1 or not 0 < (lowest := y.min()) <= y.max() < np.inf:
        return None
    middle, top = np.quantile(y.to_numpy(float), (0.5, 0.99))
    if y.max() < _WIDE_SPAN * lowest or top < _LONG_TAIL * middle:
        return None
    return (
        f'"{y.name}" spans {np.log10(y.max() / lowest):.1f} decades. If its errors are relative, '
        f"as an energy's are, train on its logarithm with {argument('log_target', True)}."
    )


def copies_target(column: pd.Series, target: pd.Series) -> bool:
    """Whether the column is the target over again, in other units or under other labels."""
    step = max(1, len(column) // _SAMPLE_ROWS)
    pair = pd.DataFrame({"column": column.iloc[::step], "target": target.iloc[::step]}).dropna()
    distinct = pair.nunique()
    if len(pair) < _LEAST_ROWS or distinct.min() < 2:
        return False
    if distinct.max() <= len(pair) / 4 and len(pair.drop_duplicates()) == distinct.min():
        return True
    if any(dtype.kind not in "iuf" for dtype in pair.dtypes):
        return False
    return bool(np.abs(pair.rank().corr().iloc[0, 1]) > 0.9999)
