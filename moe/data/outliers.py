"""Isolated targets that cannot belong with the rest, such as a typing error or a row of totals.

At most two rows on each side of the median are left out. More rows than that may be a mode of the
distribution, so they are kept, however far they lie.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from moe import checks
from moe.data.sample import Sample
from moe.data.stream import Stream
from moe.errors import argument

Labelled = TypeVar("Labelled", bound=Sample | Stream)

_MAX_DROPPED_PER_SIDE, _MAX_REPORTED_COUNT, _MIN_ROW_COUNT = 2, 10, 10

# Outliers are this many times as far from the median as any other row.
_MIN_DISTANCE_RATIO = 5

# The probability of such a gap under a power law that is fitted to this many values below it.
_SIGNIFICANCE_LEVEL, _TAIL_VALUE_COUNT = 0.001, 20

# How many of a stream's most distant targets are collected.
_STREAM_TAIL_ROW_COUNT = 2_000


@dataclass(frozen=True)
class OutlierSplit(Generic[Labelled]):
    """The result of `split_outliers`.

    Attributes:
        rows: The rows without their outliers.
        dropped: The targets of the rows that were left out, indexed as in the input.
        kept: The targets of a few equally distant rows that were too many to leave out.
    """

    rows: Labelled
    dropped: pd.DataFrame
    kept: pd.DataFrame

    def describe(
        self, locate_row: Callable[[int], str] = "row {}".format, has_flag: bool = True
    ) -> list[str]:
        """List a line for the dropped rows and one for the kept rows, where there are any.

        Args:
            has_flag: Whether the caller takes `keep_outliers`.
        """
        lines = []
        if len(self.dropped):
            remedy = f" {argument('keep_outliers', True)} keeps them." if has_flag else ""
            lines.append(f"Left out {_describe_targets(self.dropped, locate_row)}.{remedy}")
        if len(self.kept):
            remedy = "Remove them if they are errors, since they dominate the mean."
            lines.append(f"Kept {_describe_targets(self.kept, locate_row)}. {remedy}")
        return lines


def split_outliers(rows: Labelled, reference: Sample | None = None) -> OutlierSplit[Labelled]:
    """Separate the outliers from the rows.

    Args:
        reference: Training rows of the same population, without their outliers. A rare mode that
            they contain is then no outlier in a small control set.
    """
    targets = _get_distinct_targets(rows.preview)
    known = targets[:0] if reference is None else _get_distinct_targets(reference)
    dropped_values, kept_values = [], []
    for index in range(targets.shape[1]):
        y = np.append(targets[:, index], known[:, index])
        median = np.median(y)
        dropped, kept = _find_outlying_values(y, median)
        if isinstance(rows, Stream) and len(rows) > len(rows.preview) and len(dropped) + len(kept):
            # The preview holds each column's extremes, but not how often they occur.
            tail = _collect_tail(rows, index, median)
            dropped, kept = _find_outlying_values(tail, median)
        dropped_values.append(dropped)
        # A repeated value is reported as a possible placeholder.
        kept_values.append(kept if len(np.unique(kept)) > len(kept) / 2 else kept[:0])
    dropped_rows, kept_rows = (_select_targets(rows, v) for v in (dropped_values, kept_values))
    if len(dropped_rows):
        remaining = rows.mapped(lambda chunk: chunk[~_match_targets(chunk, dropped_values)])
        rows = cast(Labelled, remaining)
    return OutlierSplit(rows, dropped_rows, kept_rows)


def is_all_nines(value: float) -> bool:
    """Whether the value is spelled like -99, 9999 or 999.9, as placeholders usually are."""
    return re.fullmatch(r"-?99+(\.9+)?", f"{value:.15g}") is not None


def _find_outlying_values(y: NDArray, median: float) -> tuple[NDArray, NDArray]:
    """The values to leave out, and those that are as distant but too many to leave out."""
    y = y[np.argsort(-np.abs(y - median), kind="stable")]
    distances = np.abs(y - median)
    counts = [
        count
        for count in range(1, _MAX_REPORTED_COUNT + 1)
        if len(y) - count >= _MIN_ROW_COUNT - 1
        and distances[count - 1] > _MIN_DISTANCE_RATIO * distances[count] > 0
        and _is_implausible(y, distances, count)
    ]
    side_counts = {n: max(np.sum(y[:n] > median), np.sum(y[:n] < median)) for n in counts}
    dropped_count = max((n for n in counts if side_counts[n] <= _MAX_DROPPED_PER_SIDE), default=0)
    return y[:dropped_count], y[dropped_count : max(counts, default=0)]


def _is_implausible(y: NDArray, distances: NDArray, count: int) -> bool:
    """Whether the first `count` values of y, which lie beyond a gap, cannot be its tail."""
    is_total = count == 1 and math.isclose(2 * y[0], y.sum(), rel_tol=1e-3)
    others = np.unique(distances[count:][distances[count:] > 0])[::-1]
    if (is_total and len(others) >= _MIN_ROW_COUNT / 2) or all(map(is_all_nines, y[:count])):
        return True
    tail_length = min(_TAIL_VALUE_COUNT, len(others) // 2)
    if not tail_length:
        return False
    # Under a power law, rank times the gap between successive logarithms is exponential.
    gap = count * math.log(distances[count - 1] / others[0])
    tail_sum = np.log(others[:tail_length] / others[tail_length]).sum()
    return bool((1 + gap / tail_sum) ** -tail_length < _SIGNIFICANCE_LEVEL)


def _get_targets(rows: Sample) -> NDArray:
    return np.asarray(rows.y, float).reshape(len(rows), -1)


def _get_distinct_targets(rows: Sample) -> NDArray:
    """The targets of the rows that have weight, with the copies of a row counted once."""
    distinct = np.unique(rows.observations, return_index=True)[1]
    return _get_targets(rows)[distinct[rows.weights[distinct] != 0]]


def _collect_tail(stream: Stream, target_index: int, median: float) -> NDArray:
    tail = np.empty(0)
    for chunk in stream.chunks():
        tail = np.append(tail, _get_targets(chunk)[chunk.weights != 0, target_index])
        tail = tail[np.argsort(-np.abs(tail - median))[:_STREAM_TAIL_ROW_COUNT]]
    return tail


def _match_targets(rows: Sample, values: list[NDArray]) -> NDArray:
    """Which rows have, in any target, one of that target's `values`."""
    return np.any(list(map(np.isin, _get_targets(rows).T, values)), axis=0)


def _select_targets(rows: Sample | Stream, values: list[NDArray]) -> pd.DataFrame:
    if not any(map(len, values)):
        return pd.DataFrame(rows.preview.y).iloc[:0]
    return pd.concat([pd.DataFrame(c.y)[_match_targets(c, values)] for c in rows.chunks()])


def _describe_targets(targets: pd.DataFrame, locate_row: Callable[[int], str]) -> str:
    examples = [
        f"{checks.listing(f'{value:g}' for value in values)} in {locate_row(index)}"
        for index, values in zip(targets.index[:4], targets.to_numpy(float), strict=False)
    ]
    if omitted_count := len(targets) - len(examples):
        examples.append(f"and {omitted_count:,} more")
    return (
        f"{len(targets):,} {'row' if len(targets) == 1 else 'rows'} whose "
        f"{' or '.join(map(str, targets.columns))} lies far beyond all others: "
        + "; ".join(examples)
    )
