"""Training weights under which no region of the features goes unlearned.

Weights that span decades leave a network nothing to learn from where they are small. Multiplying
them by any function of the features leaves the best prediction at each point as it was, so they
are lifted where their local mean is small, and lowered where it is large.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from moe.randomness import create_rng

# Each region's mean weight is brought within these multiples of the mean over all rows. Without
# the upper one, a few heavy rows would decide when to stop and how wide the error bars are.
_LEAST_MEAN, _GREATEST_MEAN = 0.5, 1.5

_TREES, _LEAF_ROWS, _FOREST_ROWS, _FOREST_CELLS = 16, 5, 20_000, 2 * 10**6
_BIN_ROWS, _MOST_BINS = 100, 200


@dataclass(frozen=True)
class Lift:
    """A factor on the weights that depends on the features alone.

    A row's own weight must not set its factor, so each half of the rows is answered by a forest
    that was fitted on the other half.

    Attributes:
        forests: estimate the logarithm of the weight from the encoded features.
        edges, factors: bins of that estimate, and the factor in each.
    """

    forests: tuple[BaseEstimator, BaseEstimator]
    edges: NDArray
    factors: NDArray

    @classmethod
    def fit(cls, x: NDArray, weight: NDArray, half: NDArray) -> "Lift | None":
        """The lift for weights of mean 1, or None where no row needs one.

        Args:
            x: the encoded features.
            half: a boolean for each row that splits them at random.
        """
        n_bins = min(len(weight) // _BIN_ROWS, _MOST_BINS)
        if weight.min() >= _LEAST_MEAN or n_bins < 2 or not (x.size and 0 < half.mean() < 1):
            return None
        forests = _fit_forest(x, weight, half), _fit_forest(x, weight, ~half)
        estimates = _estimate(forests, x, half)
        edges = np.unique(np.quantile(estimates, np.arange(1, n_bins) / n_bins, method="lower"))
        bins = np.searchsorted(edges, estimates)
        counts, totals = (np.bincount(bins, w, len(edges) + 1) for w in (None, weight))
        means = np.divide(totals, counts, out=np.ones(len(counts)), where=counts > 0)
        return cls(forests, edges, means.clip(_LEAST_MEAN, _GREATEST_MEAN) / means)

    def __call__(self, x: NDArray, half: NDArray) -> NDArray:
        return self.factors[np.searchsorted(self.edges, _estimate(self.forests, x, half))]


def _fit_forest(x: NDArray, weight: NDArray, chosen: NDArray) -> BaseEstimator:
    from sklearn.ensemble import ExtraTreesRegressor

    rows = create_rng("weight rescaling").permutation(np.flatnonzero(chosen))
    rows = rows[: min(_FOREST_ROWS, _FOREST_CELLS // x.shape[1])]
    forest = ExtraTreesRegressor(_TREES, min_samples_leaf=_LEAF_ROWS, random_state=0)
    return forest.fit(x[rows], np.log(weight[rows]))


def _estimate(forests: tuple[BaseEstimator, BaseEstimator], x: NDArray, half: NDArray) -> NDArray:
    estimates = np.empty(len(x))
    for forest, rows in zip(forests, (~half, half), strict=True):
        if rows.any():
            estimates[rows] = forest.predict(x[rows])
    return estimates
