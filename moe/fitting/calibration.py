"""What held-out rows decide: the networks' shares, and the error bars or the temperature."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, logsumexp, ndtr, ndtri, softmax

from moe.data.encoded import Dataset
from moe.fitting.components import Components
from moe.fitting.pooling import Pooling
from moe.gaussian import log_normal

_LEVELS = np.array([0.6827, 0.9])
_POWERS = (1.0, 0.8, 0.6)
_MOST_ROWS = 3_000
_MERIT, _PULL, _DOUBT = 4, 4, 3
_WILD_PULL = 5.29


def compute_errors(prediction: NDArray, y: NDArray, classify: bool) -> NDArray:
    """Each row's squared error, or its log loss."""
    if classify:
        return -np.log(prediction[np.arange(len(y)), y[:, 0].astype(int)] + 1e-12)
    return ((prediction - y) ** 2).sum(axis=1)


def soften(found: Components, rows: Dataset) -> NDArray:
    """One network's prediction, with its overconfidence taken out as calibration later will."""
    prediction = found.predictions[:, 0]
    if not found.classify:
        return prediction
    tries = [softmax(power * np.log(prediction + 1e-12), axis=1) for power in _POWERS]
    return min(tries, key=lambda tried: rows.weight @ compute_errors(tried, rows.y, True))


def fit_shares(
    predictions: list[NDArray], is_linear: list[bool], rows: Dataset, classify: bool
) -> NDArray:
    """The mixture of predictions with the least error, as far as the rows are enough to tell."""
    stack, y, weights = np.array(predictions), rows.y, rows.weight / rows.weight.sum()

    def score(prediction: NDArray) -> float:
        return float(weights @ compute_errors(prediction, y, classify))

    errors = np.array([score(prediction) for prediction in stack])
    # The pull is towards each prediction's merit on its own. A linear model gets the benefit of
    # the doubt, since only the networks were stopped where they did best on these same rows.
    benefit = _DOUBT * np.sqrt(weights @ weights) * np.array(is_linear)
    merit = softmax(_MERIT * (benefit - np.log(errors + 1e-30)))
    pull = _PULL * len(stack) * (weights**2).sum()

    def cost(logits: NDArray) -> float:
        shares = softmax(logits)
        error = score(np.tensordot(shares, stack, 1))
        return float(np.log(error + 1e-30) - pull * merit @ np.log(shares))

    start = np.log(merit + 1e-3)
    return softmax(minimize(cost, start, method="L-BFGS-B", bounds=[(-8, 8)] * len(stack)).x)


def calibrate(
    pooling: Pooling,
    found: Components,
    rows: Dataset,
    *,
    shares: Sequence[float] | None = None,
    n_choices: int = 0,
) -> Pooling:
    """The pooling whose probabilities or intervals fit the held-out rows.

    Each setting is drawn towards "no change" by the weight of a few rows.

    Args:
        shares: those of the networks in `found`, where each row is answered by the networks of
            its own fold and not by all that `pooling` averages.
        n_choices: how many choices were already made on these rows.
    """
    fold = pooling
    if shares is not None:
        fold = Pooling.of(shares, pooling.n_experts, pooling.n_components, pooling.centred)
    weights = rows.weight[:_MOST_ROWS] / rows.weight[:_MOST_ROWS].sum()
    if found.classify:
        power = _fit_power(fold, found[:_MOST_ROWS], rows.y[:_MOST_ROWS], weights)
        return replace(pooling, power=power)
    prediction = fold(found).prediction
    # Akaike's factor removes the optimism of the choices.
    optimism = np.sqrt(1 + 2 * n_choices / max(len(rows), 4 * n_choices))
    factor = optimism * _estimate_shrinkage(found, rows, prediction, fold, pooling)
    y = prediction + factor * (rows.y - prediction)
    width, padding = _fit_width(fold, found[:_MOST_ROWS], y[:_MOST_ROWS], weights)
    return replace(pooling, width=width, padding=padding)


def _estimate_shrinkage(
    found: Components, rows: Dataset, prediction: NDArray, fold: Pooling, whole: Pooling
) -> NDArray | float:
    """The factor on a fold's residuals that stands in for averaging more networks.

    The whole average errs less than the fold's, and its networks disagree more, each by the same
    amount of variance.
    """
    if len(fold.shares) < 2:
        return 1.0
    shares = np.array(fold.shares)
    disagreement = rows.weight @ (shares @ (found.predictions - prediction[:, None]) ** 2)
    error = rows.weight @ (rows.y - prediction) ** 2
    few, many = shares @ shares, np.dot(whole.shares, whole.shares)
    gain = np.clip(disagreement * (few - many) / (1 - few) / (error + 1e-30), 0, 0.2)
    return np.sqrt((1 - gain) / (1 + gain))


def _fit_power(pooling: Pooling, found: Components, y: NDArray, weights: NDArray) -> float:
    prior = 3 * (weights**2).sum()

    def cost(log_power: float) -> float:
        prediction = replace(pooling, power=np.exp(log_power))(found).prediction
        return weights @ compute_errors(prediction, y, True) + prior * log_power**2

    return float(np.exp(minimize_scalar(cost, bounds=(-1.5, 0.5), options={"xatol": 0.01}).x))


def _fit_width(
    pooling: Pooling, found: Components, y: NDArray, weights: NDArray
) -> tuple[float, float]:
    """`Pooling.width` and `padding`, by the likelihood and the coverage of two intervals."""
    pooled, prior = replace(pooling, width=1.0, padding=0.0)(found), 3 * (weights**2).sum()
    shape = (len(y), -1, y.shape[1])
    shares = pooled.weights.reshape(len(y), -1, 1)
    residuals = (y[:, None] - pooled.outputs.reshape(shape)).astype("float32")
    variances, log_shares = pooled.sigmas.reshape(shape).astype("float32") ** 2, np.log(shares)
    typical = float(np.sqrt(np.median(variances.mean(axis=1))))

    def cost(logs: NDArray) -> float:
        width, padding = np.exp(logs).tolist()
        sigmas = np.sqrt(width**2 * variances + (typical * padding) ** 2)
        pulls = residuals / sigmas
        log_density = logsumexp(log_shares + log_normal(pulls, np.log(sigmas)), axis=1)
        # One wild row must not widen every interval.
        log_density = np.logaddexp(log_density, log_normal(_WILD_PULL, np.log(typical)))
        scores = np.abs(ndtri((shares * ndtr(pulls)).sum(axis=1).clip(1e-9, 1 - 1e-9)))
        inside = expit((ndtri((1 + _LEVELS) / 2) - scores[..., None]) / 0.06).mean(axis=1)
        miss = (weights @ inside - _LEVELS) ** 2 / (_LEVELS * (1 - _LEVELS))
        return float(-weights @ log_density.mean(axis=1) + 3 * miss.sum() + prior * logs[0] ** 2)

    start = [[0, -2], [0.3, -2], [0, -0.7]]
    options = {"initial_simplex": start, "maxfev": 40, "xatol": 0.02, "fatol": 1e-3}
    width, padding = np.exp(minimize(cost, start[0], method="Nelder-Mead", options=options).x)
    return float(width), float(typical * padding)
