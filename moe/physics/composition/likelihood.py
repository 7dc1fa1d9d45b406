"""Fractions by maximum likelihood, for a classifier whose probabilities are exact."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import OptimizeResult, minimize
from scipy.special import chdtri

from moe.physics.composition.events import Events, rescale


class LikelihoodFit:
    """Maximises Σ w log Σ_c f_c p(c | x) / π_c.

    A weighted likelihood has no scale of its own, so each class's profile is scaled to the
    sandwich estimate of its variance.
    """

    def __init__(self, events: Events, priors: NDArray) -> None:
        self._ratios, self._shares = rescale(events.probabilities, 1 / priors), events.shares
        best = self._split(self._ratios, 1.0, 0.0, np.ones(len(priors)))
        self._least, self.fractions = best.fun, best.x.clip(0) / best.x.clip(0).sum()

        slopes = self._ratios / (self._ratios @ self.fractions)[:, None]
        slopes -= slopes.mean(axis=1, keepdims=True)
        inverse = np.linalg.pinv(slopes.T * self._shares @ slopes, 1e-10, hermitian=True)
        variances = np.diag(inverse @ events.covariance(self._shares[:, None] * slopes) @ inverse)
        # A class that was not seen has no variance to go by, and gets Kish's count.
        seen = (self.fractions > 1e-6) & (self.fractions < 1 - 1e-6) & (variances > 0)
        self._effective_rows = np.full(len(priors), events.effective_rows)
        self._effective_rows[seen] = np.diag(inverse)[seen] / variances[seen]

    def rise(self, k: int, fraction: float) -> float:
        """How far χ² rises when class k is held at this fraction."""
        others, start = np.delete(self._ratios, k, axis=1), np.delete(self.fractions, k)
        held = self._split(others, 1 - fraction, fraction * self._ratios[:, k], start)
        return 2 * self._effective_rows[k] * (held.fun - self._least)

    def critical_rise(self, k: int, fraction: float, level: float) -> float:
        return chdtri(1, 1 - level)

    def _split(
        self, columns: NDArray, total: float, fixed: NDArray | float, start: NDArray
    ) -> OptimizeResult:
        """The likeliest split of `total` among some classes, beside a fixed contribution."""

        def cost(split: NDArray) -> tuple[float, NDArray]:
            mixed = total * (columns @ split) + fixed + 1e-9
            return -self._shares @ np.log(mixed), -total * (self._shares / mixed) @ columns

        whole = {"type": "eq", "fun": lambda f: f.sum() - 1, "jac": np.ones_like}
        start = (start + 0.01) / (start + 0.01).sum()
        settings = {"bounds": [(0, 1)] * len(start), "constraints": whole, "tol": 1e-12}
        return minimize(cost, start, jac=True, method="SLSQP", **settings)
