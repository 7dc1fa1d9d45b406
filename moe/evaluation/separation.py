"""How well a classifier separates each class from the rest: ROC curves, their areas, and cuts."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from moe.data.sample import Sample
from moe.evaluation.predictions import Prediction
from moe.evaluation.scores import Rate, Score, auc_score, mean_score
from moe.physics.resolution import bin_numbers, weighted_quantiles

EFFICIENCY = 0.8

_CURVE = np.round(np.linspace(0.02, 0.98, 49), 2).tolist()
_MOST_CLASSES = 10
# With fewer rows on either side, an interval would not hold.
_LEAST_ROWS = 10
_ROW = (
    *("method", "class", "bin_low", "bin_high", "rows", "other_rows"),
    *("auc", "auc_low", "auc_high"),
)
# More than the efficiency is `kept` where several rows have the very score of the cut.
_POINT = (
    *("efficiency", "cut", "cut_low", "cut_high", "kept"),
    *("background", "background_low", "background_high"),
)


@dataclass(frozen=True)
class _Side:
    """The rows of the signal or of the background, with their scores."""

    scores: NDArray
    rows: Sample

    def measure_share(self, cut: float) -> float:
        return float(np.average(self.scores >= cut, weights=self.rows.weights))

    def measure_passing(self, cut: float) -> Score:
        return mean_score(self.scores >= cut, self.rows, Rate)


class Separation:
    """One class against the rest, by the probability that a model gives it."""

    def __init__(self, scores: NDArray, is_signal: NDArray, rows: Sample) -> None:
        self.everything = scores, is_signal, rows
        self.signal, self.background = (_Side(scores[m], rows[m]) for m in (is_signal, ~is_signal))
        self.is_measurable = all(
            len(side.rows) >= _LEAST_ROWS and side.rows.weights.sum() > 0
            for side in (self.signal, self.background)
        )

    def measure_area(self) -> tuple[float, float, float]:
        """The AUC and its interval."""
        scores, is_signal, rows = self.everything
        area = auc_score(scores[:, None], np.where(is_signal, 0, -1), rows)
        return area.value, *area.interval

    def find_cuts(self, efficiencies: ArrayLike) -> NDArray:
        """The highest cuts that keep these shares of the signal. A row passes at or above one."""
        return -weighted_quantiles(-self.signal.scores, self.signal.rows.weights, efficiencies)

    def measure_points(self, efficiencies: Sequence[float]) -> list[dict[str, float]]:
        """The cut for each signal efficiency, and the share of the background that passes it.

        The cut's interval is Woodruff's: the cuts at the ends of the efficiency's own interval.
        What the background changes over it adds in quadrature to the background's own interval.
        """
        if not self.is_measurable:
            return [{"efficiency": efficiency} for efficiency in efficiencies]
        cuts, points = self.find_cuts(efficiencies), []
        kept = [self.signal.measure_passing(cut) for cut in cuts]
        margins = [np.subtract(one.interval, one.value) for one in kept]
        ranges = self.find_cuts(np.array(efficiencies)[:, None] + margins)
        for k, (tight, loose) in enumerate(ranges):
            passing = self.background.measure_passing(cuts[k])
            moved = [self.background.measure_share(end) for end in (tight, loose)]
            below, above = np.hypot(*np.subtract([passing.interval, moved], passing.value))
            low, high = np.clip([passing.value - below, passing.value + above], 0, 1)
            values = efficiencies[k], cuts[k], loose, tight, kept[k].value, passing.value, low, high
            points.append(dict(zip(_POINT, values, strict=True)))
        return points


def tabulate_separation(
    predictions: Mapping[str, Prediction],
    rows: Sample,
    efficiencies: Sequence[float],
    energies: NDArray | None = None,
    edges: Sequence[float] = (),
) -> pd.DataFrame:
    """For each method and class: the AUC, and the cut for each efficiency, with 95% intervals.

    The first rows of each, whose bin is blank, are for all energies together.
    """
    everything = np.ones(len(rows), bool)
    bins = [(np.nan, np.nan, everything)]
    if energies is not None:
        numbers = bin_numbers(energies, edges)
        bins += [(edges[k], edges[k + 1], numbers == k) for k in range(len(edges) - 1)]
    table = []
    for low, high, members in bins:
        for method, label, found in _separate(predictions, rows, members):
            counts = len(found.signal.rows), len(found.background.rows)
            area = found.measure_area() if found.is_measurable else [np.nan] * 3
            row = dict(zip(_ROW, (method, label, low, high, *counts, *area), strict=True))
            table += [row | point for point in found.measure_points(efficiencies)]
    return pd.DataFrame(table, columns=[*_ROW, *_POINT])


def tabulate_curves(predictions: Mapping[str, Prediction], rows: Sample) -> pd.DataFrame:
    """Each method's ROC curve for each class, with the 95% interval of each point."""
    table = [
        {"method": method, "class": label, **point}
        for method, label, found in _separate(predictions, rows, np.ones(len(rows), bool))
        if found.is_measurable
        for point in found.measure_points(_CURVE)
    ]
    return pd.DataFrame(table, columns=["method", "class", *_POINT])


def tabulate_calibration(predictions: Mapping[str, Prediction], rows: Sample) -> pd.DataFrame:
    """In tenths of each class's probability: its mean, and the share of rows that are of it."""
    table = []
    for method, label, found in _separate(predictions, rows, np.ones(len(rows), bool)):
        scores, is_signal, own = found.everything
        tenths = bin_numbers(scores.clip(0, 1), np.linspace(0, 1, 11))
        for members in (tenths == k for k in range(10)):
            if members.sum() >= _LEAST_ROWS and own.weights[members].sum() > 0:
                mean = np.average(scores[members], weights=own.weights[members])
                share = mean_score(is_signal[members], own[members], Rate)
                table.append((method, label, members.sum(), mean, share.value, *share.interval))
    columns = ["method", "class", "rows", "probability", "share", "share_low", "share_high"]
    return pd.DataFrame(table, columns=columns)


def describe_cuts(separation: pd.DataFrame, method: str) -> list[str]:
    """A line for each cut of one method over all energies."""
    own = separation[(separation.method == method) & separation.bin_low.isna()].dropna(subset="cut")
    return [
        f"p_{label} >= {_format_cut(row.cut)} keeps {row.kept:.1%} of {label} and "
        f"{row.background:.2%} of the rest ({row.background_low:.2%} to {row.background_high:.2%})."
        for label, row in zip(own["class"], own.itertuples(), strict=True)
    ]


def _format_cut(cut: float) -> str:
    """To four figures of its distance from 0 or 1, and rounded down, so that it keeps its row."""
    decimals = 3 - math.floor(math.log10(max(min(cut, 1 - cut), 1e-12)))
    return f"{math.floor(cut * 10**decimals) / 10**decimals:.{decimals}f}"


def _separate(
    predictions: Mapping[str, Prediction], rows: Sample, members: NDArray
) -> Iterator[tuple[str, Any, Separation]]:
    """Each of the commonest classes against the rest, among those members that a method answers."""
    commonest = set(rows.y.value_counts().index[:_MOST_CLASSES])
    # Only the truth is needed, and copies are told by their features before those are dropped.
    units = pd.Series(rows.units, rows.y.index)
    rows = Sample(units.to_frame("unit"), rows.y, rows.weight, groups=units)
    for method, found in predictions.items():
        assert found.probabilities is not None
        own = members & found.answered
        for label in (label for label in found.classes if label in commonest):
            scores, is_signal = found.probabilities[label].to_numpy(), (rows.y == label).to_numpy()
            yield method, label, Separation(scores[own], is_signal[own], rows[own])
