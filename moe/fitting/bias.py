"""Removal of a regressor's mean residual on its training rows.

Gradient clipping, early stopping and the likelihood all leave a small bias on a skewed target.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from moe.data.encoded import Dataset
from moe.fitting.components import Components, Forward, run_networks
from moe.fitting.pooling import Pooling
from moe.fitting.settings import Fitted
from moe.layers import Network

_MAX_ROW_COUNT, _BLOCK_OUTPUT_COUNT = 30_000, 2**20

# The mean is nearly linear in the tilt, so one finite difference of this size gives its Jacobian.
_TILT_STEP = 0.01


def fit_tilt(fitted: Fitted, rows: Dataset) -> Fitted:
    """Set `Pooling.tilt` so that the weighted mean residual on `rows` is zero."""
    network, stack = fitted.ensemble.network, np.asarray(fitted.ensemble.get_stack())
    if network.n_classes is not None:
        return fitted
    x, y, weights = _sample_by_target(rows)
    forward, pooling = Forward(network, every_expert=False), fitted.pooling
    tilts: list[list[float]] = [[], *(_TILT_STEP * np.eye(y.shape[1])).tolist()]
    output_count = len(stack) * pooling.n_experts * pooling.n_components * y.shape[1]
    step, means = max(256, _BLOCK_OUTPUT_COUNT // output_count), np.zeros((len(tilts), y.shape[1]))
    for start in range(0, len(x), step):
        block = slice(start, start + step)
        means += _sum_predictions(pooling, tilts, forward(stack, x[block]), weights[block])
    jacobian = (means[1:] - means[0]).T / _TILT_STEP
    tilt = np.linalg.lstsq(jacobian, weights @ y - means[0])[0]
    return replace(fitted, pooling=replace(pooling, tilt=tilt.tolist()))


def correct_output_bias(network: Network, rows: Dataset) -> None:
    """Add the weighted mean residual on `rows` to the output bias of each expert.

    Unlike a tilt, this keeps a linear expert linear, and a member the same under any gate.
    """
    if network.n_classes is None:
        x, y, weights = _sample_by_target(rows)
        residual = weights @ (y - run_networks([network], x).predictions[:, 0])
        network.experts.biases[-1].assign_add(residual.astype("float32"))


def _sum_predictions(
    pooling: Pooling, tilts: list[list[float]], components: Components, weights: NDArray
) -> NDArray:
    """The weighted sum of the predictions under each tilt, of shape (tilts, targets)."""
    components = components.map(lambda part: part.astype(float, "F"))
    return np.array([weights @ replace(pooling, tilt=one)(components).prediction for one in tilts])


def _sample_by_target(rows: Dataset) -> tuple[NDArray, NDArray, NDArray]:
    """The features, targets and normalized weights of at most `_MAX_ROW_COUNT` rows.

    A larger table is sampled at even steps of the cumulative weight in the order of the target.
    Its targets are shifted to have the mean of all rows.
    """
    y, weights = rows.y.astype(float), rows.weight / rows.weight.sum(dtype=float)
    if len(rows) <= _MAX_ROW_COUNT:
        return rows.x, y, weights
    order = np.argsort(y[:, 0], kind="stable")
    levels = (np.arange(_MAX_ROW_COUNT) + 0.5) / _MAX_ROW_COUNT
    chosen = order[np.searchsorted(np.cumsum(weights[order], dtype=float), levels)]
    y = y[chosen] + (weights @ y - y[chosen].mean(axis=0))
    return rows[chosen].x, y, np.full(_MAX_ROW_COUNT, 1 / _MAX_ROW_COUNT)
