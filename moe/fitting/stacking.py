"""The best constant weights for given experts, and the recalibration of their probabilities."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from moe.data.encoded import Dataset
from moe.fitting.calibration import compute_errors

_MOST_ROWS, _MOST_CELLS = 100_000, 4 * 10**6

# An expert whose predictions are wild needs a weight of e⁻⁶⁰ to do no harm.
_LEAST_LOG_WEIGHT = -60.0

_LEAST_FLOOR = 1e-12

# A further parameter must raise the logarithm of the likelihood by this much.
_WORTH_A_PARAMETER = 2.0


def sample_for_stacking(rows: Dataset, n_outputs: int) -> Dataset:
    """Enough rows to settle a few weights, where each row has this many predictions."""
    return rows.sample(min(_MOST_ROWS, _MOST_CELLS // n_outputs))


def fit_log_weights(outputs: NDArray, y: NDArray, weights: NDArray, classify: bool) -> NDArray:
    """The logarithms of the weights under which the experts' average has the least error.

    Args:
        outputs: (rows, experts, units), and NaN where an expert abstains. The others then share
            its weight.
        weights: of the rows.
    """
    answers, shares = ~np.isnan(outputs[..., 0]), weights / weights.sum(dtype=float)
    if classify:
        outputs = np.take_along_axis(outputs, y.astype(int)[:, None], axis=2) + _LEAST_FLOOR
    outputs = np.nan_to_num(outputs if classify else outputs - y[:, None])

    def measure(logits: NDArray) -> tuple[float, NDArray]:
        gate = softmax(np.where(answers, logits, -np.inf), axis=1)
        mean = np.einsum("rk,rku->ru", gate, outputs)
        if classify:
            cost, slopes = -shares @ np.log(mean[:, 0]), -1 / mean
        else:
            error = shares @ (mean**2).sum(axis=1) + 1e-30
            cost, slopes = np.log(error), 2 * mean / error
        return cost, shares @ (gate * np.einsum("rku,ru->rk", outputs - mean[:, None], slopes))

    start = np.zeros(outputs.shape[1])
    if not classify:
        errors = (shares @ (outputs**2).sum(axis=2) + 1e-30) / (shares @ answers + 1e-30)
        start = np.log(errors.min() / errors).clip(_LEAST_LOG_WEIGHT)
    bounds = [(_LEAST_LOG_WEIGHT, 0)] * len(start)
    return log_softmax(minimize(measure, start, method="L-BFGS-B", jac=True, bounds=bounds).x)


def combine_constantly(outputs: NDArray, log_weights: NDArray) -> NDArray:
    """The experts' average under these weights, over those that answer each row."""
    gate = softmax(np.where(np.isnan(outputs[..., 0]), -np.inf, log_weights), axis=1)
    return np.einsum("rk,rku->ru", gate, np.nan_to_num(outputs))


class Recalibration(NamedTuple):
    """Turns class probabilities p into (p + floor)^power × e^bias, normalised.

    The power undoes overconfidence, the floor a probability of zero for what does happen, and the
    bias a training on other shares of the classes.
    """

    floor: float
    power: float
    bias: NDArray

    @classmethod
    def fit(cls, probabilities: NDArray, y: NDArray, weights: NDArray) -> "Recalibration":
        """The simplest one that the rows call for, which may be none at all."""
        answered, n_classes = ~np.isnan(probabilities[:, 0]), probabilities.shape[1]
        none = cls(_LEAST_FLOOR, 1.0, np.zeros(n_classes))
        if not answered.any():
            return none
        rows = probabilities[answered].clip(0), y[answered], weights[answered]
        tried = {0: none, 2: cls._fit(*rows, False), 1 + n_classes: cls._fit(*rows, True)}
        costs = [measure_cost(one(rows[0]), *rows[1:], count) for count, one in tried.items()]
        return list(tried.values())[np.argmin(costs)]

    @classmethod
    def _fit(cls, p: NDArray, y: NDArray, weights: NDArray, biased: bool) -> "Recalibration":
        shares, truth = weights / weights.sum(), np.eye(p.shape[1])[y[:, 0].astype(int)]
        start = np.r_[-6.0, 0.0, np.zeros(p.shape[1])]
        # Each parameter is drawn towards its start by the weight of a few rows.
        prior = (shares @ shares) * np.r_[0.02, 2.0, np.full(p.shape[1], 2.0)]

        def measure(values: NDArray) -> tuple[float, NDArray]:
            floor, power = np.exp(values[:2])
            logs = np.log(p + floor)
            log_q = log_softmax(power * logs + values[2:], axis=1)
            slopes = shares[:, None] * (np.exp(log_q) - truth)
            gradient = power * np.array(
                [(slopes * floor / (p + floor)).sum(), np.vdot(slopes, logs)]
            )
            gradient = np.append(gradient, biased * slopes.sum(axis=0))
            cost = prior @ (values - start) ** 2 - shares @ (truth * log_q).sum(axis=1)
            return cost, gradient + 2 * prior * (values - start)

        bounds = [(-20, 2), (-5, 3), *[(None, None)] * p.shape[1]]
        found = minimize(measure, start, method="L-BFGS-B", jac=True, bounds=bounds).x
        return cls(np.exp(found[0]), np.exp(found[1]), found[2:])

    def __call__(self, probabilities: NDArray) -> NDArray:
        return softmax(self.power * np.log(probabilities.clip(0) + self.floor) + self.bias, axis=1)


def measure_cost(probabilities: NDArray, y: NDArray, weights: NDArray, n_parameters: int) -> float:
    """The log loss, plus a price for the parameters that were fitted on these same rows."""
    shares = weights / weights.sum()
    price = _WORTH_A_PARAMETER * n_parameters * (shares @ shares)
    return float(shares @ compute_errors(probabilities, y, True) + price)
