"""Which columns of a wide table are worth searching."""

import numpy as np
from numpy.typing import NDArray

_MOST_COLUMNS, _MOST_LEADERS = 200, 64
_MOST_UNITS = 4
_LEAST_SHARE = 0.003
_WEIGHT_ALONE = 0.25


def find_common_columns(x: NDArray) -> NDArray:
    """The columns that are neither constant nor the indicator of a very rare label."""
    common = np.flatnonzero(np.count_nonzero(x, axis=0) >= _LEAST_SHARE * len(x))
    return common[np.ptp(x[:, common], axis=0) > 0]


def rank_columns(x: NDArray, residuals: NDArray) -> NDArray:
    """Up to 200 of the common columns, by how clearly they bear on the residuals.

    A column may do so by its slope, by a bend, through the residuals' size, or in a product with
    one of the 64 that do so most. Each of these is scored as a squared z-value.

    Args:
        residuals: (units, rows), times the rows' weights.
    """
    varying = find_common_columns(x)
    z = _standardise(x[:, varying])
    signals = _standardise(np.vstack([residuals, np.abs(residuals).sum(axis=0)]).T).T
    alone = ((signals @ z) ** 2 + (signals @ _standardise(np.abs(z))) ** 2).sum(axis=0) / len(x)
    leaders, squares = np.argsort(-alone)[:_MOST_LEADERS], z**2
    pairs = np.zeros((len(leaders), len(varying)))
    for signal in signals[:-1][:_MOST_UNITS]:
        variance = (squares[:, leaders].T * signal**2) @ squares + 0.1 * len(x)
        pairs += ((z[:, leaders].T * signal) @ z) ** 2 / variance
    paired = pairs.max(axis=0, initial=0)
    paired[leaders] = pairs.max(axis=1, initial=0)
    return varying[np.argsort(-paired - _WEIGHT_ALONE * alone)[:_MOST_COLUMNS]]


def _standardise(values: NDArray) -> NDArray:
    return (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-6)
