"""Fractions by a template fit, which is right for any classifier."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize, nnls
from scipy.special import logsumexp
from scipy.stats import qmc

from moe.physics.composition.events import LEAST_PROBABILITY, Events, rescale

_PSEUDO_EXPERIMENTS = 128

# A few measured rows cannot show their own scatter. The simulation's counts as this many more.
_PRIOR_ROWS = 100


class TemplateFit:
    """Matches the measured rows' mean probabilities by a mixture of each simulated class's means.

    χ² has the covariance of both samples. The fit is as precise as the likelihood if the
    probabilities are those under the measured fractions, so a first pass moves them there.

    Args:
        simulated: rows of every class, on which the classifier did not train.
    """

    def __init__(self, events: Events, simulated: Events) -> None:
        assert simulated.true is not None
        true, class_shares = simulated.true, np.bincount(simulated.true, simulated.shares)
        priors = _find_effective_priors(simulated, class_shares)
        shares, shares_in_class = events.shares, simulated.shares / class_shares[true]
        n_classes, n_rows = len(class_shares), events.effective_rows
        sampler = qmc.MultivariateNormalQMC(np.zeros(n_classes - 1), seed=0)
        self._noise = sampler.random(_PSEUDO_EXPERIMENTS)[..., None]

        guess = np.full(n_classes, 1 / n_classes)
        for _ in range(2):
            factors = (guess + 0.1 / n_classes) / priors
            measured, known = (rescale(e.probabilities, factors) for e in (events, simulated))
            mean = shares @ measured
            templates = np.array([np.bincount(true, shares_in_class * p) for p in known.T])
            misfits = templates - mean[:, None]
            mixed_shares = guess[true] * shares_in_class
            observed = events.covariance(shares[:, None] * (measured - mean))
            expected = np.cov(known.T, aweights=mixed_shares, ddof=0) / n_rows
            covariance = (n_rows * observed + _PRIOR_ROWS * expected) / (n_rows + _PRIOR_ROWS)
            covariance += simulated.covariance(mixed_shares[:, None] * (known - templates.T[true]))
            # One more row of each class, so that a class that was not seen still has an error.
            covariance += misfits @ misfits.T / n_rows**2
            # Probabilities add up to 1, so the first eigenvalue is 0.
            values, vectors = np.linalg.eigh(covariance)
            self._pulls = (vectors[:, 1:] / np.sqrt(np.maximum(values[1:], 1e-18))).T @ misfits
            guess = self._smooth_fractions(self._pulls)
        (self.fractions,), (self._least,) = _mix_best(self._pulls[None])

    def rise(self, k: int, fraction: float) -> float:
        """How far χ² rises when class k is held at this fraction."""
        return float(_mix_best(_hold(self._pulls[None], k, fraction))[1][0] - self._least)

    def critical_rise(self, k: int, fraction: float, level: float) -> float:
        """The rise that this share of experiments stay under, if the fraction is the true one.

        No fraction can be negative, so near 0 it is less than in a table of χ². It comes from
        pseudo-experiments, as in Feldman and Cousins's construction.
        """
        held = _hold(self._pulls[None], k, fraction)
        misfit = held[0] @ self._smooth_fractions(held[0])
        experiments = self._pulls - misfit[:, None] + self._noise
        rises = _mix_best(_hold(experiments, k, fraction))[1] - _mix_best(experiments)[1]
        return float(np.quantile(rises, level))

    def _smooth_fractions(self, pulls: NDArray) -> NDArray:
        """The mean of many noisy fits. One fit is more uneven than the truth, and often holds 0."""
        return _mix_best(pulls + self._noise)[0].mean(axis=0)


def _hold(pulls: NDArray, k: int, fraction: float) -> NDArray:
    """The pulls of each other class when it is mixed with this fraction of class k."""
    return (1 - fraction) * np.delete(pulls, k, axis=2) + fraction * pulls[..., [k]]


def _mix_best(pulls: NDArray) -> tuple[NDArray, NDArray]:
    """For each experiment in (experiments, pulls, classes), the fractions of least χ², and it."""
    # A last row ties down the sum. Any weight on it gives the same fractions, up to their scale.
    ties = np.full_like(pulls[:, :1], 1 + np.abs(pulls).mean())
    matrices = np.concatenate([pulls, ties], axis=1)
    target = np.eye(matrices.shape[1])[-1]
    fractions = np.array([nnls(m, target, maxiter=100 * len(m))[0] for m in matrices])
    fractions /= fractions.sum(axis=1, keepdims=True)
    return fractions, np.sum((pulls @ fractions[..., None]) ** 2, axis=(1, 2))


def _find_effective_priors(simulated: Events, class_shares: NDArray) -> NDArray:
    """The π under which the likelihood of these rows peaks at their true class shares."""
    logits = np.log(simulated.probabilities.astype(float) + LEAST_PROBABILITY)
    shares = simulated.shares

    def cost(offsets: NDArray) -> tuple[float, NDArray]:
        totals = logsumexp(logits + offsets, axis=1)
        means = shares @ np.exp(logits + offsets - totals[:, None])
        return shares @ totals - class_shares @ offsets, means - class_shares

    return class_shares * np.exp(-minimize(cost, np.zeros(len(class_shares)), jac=True).x)
