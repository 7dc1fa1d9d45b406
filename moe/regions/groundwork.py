"""What every search of some rows starts from."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from moe.regions.experts import LEAST_ERROR, Problem
from moe.regions.linear import SLOPE_WIDTHS, pose_linear
from moe.regions.rows import Inputs, Rows, keep_allowed
from moe.regions.screening import find_common_columns, rank_columns
from moe.regions.terms import Terms

_MOST_NUMBERS, _MOST_INDICATORS, _MOST_TEXT_COLUMNS = 12, 6, 6
_SCREENED_ROWS = 4_000

# A squared error of this many times the mean halves a row's weight.
_OUTLYING = 9.0


class Groundwork:
    """A linear trend in the user's own units, and the columns that bear on what it leaves.

    Regions must explain that remainder, so a linear target has none.

    Attributes:
        numbers, labels: the columns that a boundary may read, as `find_cut` takes them.
    """

    def __init__(self, inputs: Inputs, rows: Rows) -> None:
        self.inputs, self.rows, rows = inputs, rows, rows[:_SCREENED_ROWS]
        linear = pose_linear(self._straighten(rows), inputs.expert_columns)
        linear, self._trend = linear.fit_with_widths(linear.everywhere)
        [errors], [residuals] = linear.compare(self._trend)
        self._trend_terms = linear.terms
        self._outlying = _OUTLYING * (float(errors @ linear.shares) + LEAST_ERROR)
        self._ranked = rank_columns(rows.x, residuals * self._reweigh(rows, errors).weights)

        ranked = keep_allowed(self._ranked, inputs.manager_columns)
        self.numbers = ranked[ranked < inputs.first_label][:_MOST_NUMBERS]
        common = find_common_columns(rows.x)
        labels = [np.intersect1d(columns, common) for columns in inputs.list_label_columns()]
        labels = [columns for columns in labels if np.isin(ranked, columns).any()]
        labels.sort(key=lambda columns: np.isin(ranked, columns).argmax())
        self.labels = labels[:_MOST_TEXT_COLUMNS]

    def pose(self, most_rows: int, n_bends: int) -> Problem:
        """The problem of simple experts on the first rows, of which outliers count less."""
        rows, ranked = self.rows[:most_rows], keep_allowed(self._ranked, self.inputs.expert_columns)
        is_number = ranked < len(self.inputs.features.knee)
        numbers = ranked[is_number][:_MOST_NUMBERS]
        indicators = ranked[:_MOST_NUMBERS][~is_number[:_MOST_NUMBERS]][:_MOST_INDICATORS]
        bent = np.array([k for k in numbers if len(np.unique(rows.x[:1_000, k])) > 5], int)
        columns, width = np.concatenate([numbers, indicators]), SLOPE_WIDTHS[rows.classify]
        directions = (bent[:n_bends, None] == np.arange(rows.x.shape[1])).astype("float32")
        trend = self.predict_trend(rows)
        rows = self._reweigh(rows, ((rows.target - trend) ** 2).sum(axis=0))
        return Problem(rows, Terms.fit(rows.x, columns, width).add_bends(rows.x, directions), trend)

    def predict_trend(self, rows: Rows) -> NDArray:
        """Its outputs or logits: (units, rows)."""
        return Problem(self._straighten(rows), self._trend_terms).predict(self._trend)[0]

    def damp(self, errors: NDArray) -> NDArray:
        """The errors, with those of a regression's outliers growing as their logarithm."""
        return errors if self.rows.classify else self._outlying * np.log1p(errors / self._outlying)

    def _reweigh(self, rows: Rows, errors: NDArray) -> Rows:
        weights = rows.weights if rows.classify else rows.weights / (1 + errors / self._outlying)
        return replace(rows, weights=weights / weights.mean())

    def _straighten(self, rows: Rows) -> Rows:
        return replace(rows, x=self.inputs.features.straighten(rows.x))
