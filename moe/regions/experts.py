"""Simple experts, which are linear in some terms, under the specialising loss."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from moe.regions.partition import softmax
from moe.regions.rows import Rows
from moe.regions.terms import Terms

# A mean squared error below this share of the target's variance counts as none.
LEAST_ERROR = 1e-4

# Newton's method would overshoot where a classifier is sure.
_LEAST_CURVATURE = 0.02
_EVIDENCE_ROUNDS = 5


@dataclass(frozen=True)
class Problem:
    """Rows to be fitted by an expert for each region.

    A gate is (regions, rows). The experts' coefficients are (regions, units, terms), and have a
    standard normal prior. Losses are in nats for each row.

    Attributes:
        offset: (units, rows), added to every expert's outputs or logits.
    """

    rows: Rows
    terms: Terms
    offset: NDArray | float = 0.0

    @cached_property
    def values(self) -> NDArray:
        """(terms, rows)."""
        return self.terms.expand(self.rows.x)

    @cached_property
    def _values_by_row(self) -> NDArray:
        return np.ascontiguousarray(self.values.T)

    @cached_property
    def shares(self) -> NDArray:
        return self.rows.weights / len(self.rows)

    @cached_property
    def precision(self) -> float:
        """The weight of the prior beside a mean over the rows."""
        return float(self.shares @ self.shares)

    @property
    def everywhere(self) -> NDArray:
        """The gate of a single region."""
        return np.ones((1, len(self.rows)), "float32")

    def predict(self, coefficients: NDArray) -> NDArray:
        """Each expert's outputs, or its logits: (regions, units, rows)."""
        flat = coefficients.reshape(-1, len(self.values)).astype("float32") @ self.values
        return self.offset + flat.reshape(*coefficients.shape[:2], -1)

    def compare(self, coefficients: NDArray) -> tuple[NDArray, NDArray]:
        """Each expert's squared error or log loss, (regions, rows), and its residuals."""
        target, outputs = self.rows.target, self.predict(coefficients)
        if not self.rows.classify:
            residuals = target - outputs
            return (residuals**2).sum(axis=1), residuals
        if len(target) == 1:
            signs = 2 * target - 1
            odds_against = np.exp((-signs * outputs).clip(-30, 30))
            return np.log(1 + odds_against[:, 0]), signs * odds_against / (1 + odds_against)
        probabilities = softmax(outputs, axis=1)
        return -np.log((target * probabilities).sum(axis=1)), target - probabilities

    def to_nats(self, error: float) -> tuple[float, float, float]:
        """The loss at this mean error, and its slopes by a row's error and by its residuals."""
        if self.rows.classify:
            return error, 1.0, 1.0
        units, error = len(self.rows.target), error + LEAST_ERROR
        return units / 2 * math.log(error), units / 2 / error, units / error

    def penalise(self, coefficients: NDArray) -> float:
        return self.precision * float(np.sum(coefficients**2)) / 2

    def score(self, gate: NDArray, coefficients: NDArray) -> float:
        """The specialising loss, with the prior's penalty."""
        error = float(np.vdot(gate * self.shares, self.compare(coefficients)[0]))
        return self.to_nats(error)[0] + self.penalise(coefficients)

    def linearise(self, gate: NDArray, coefficients: NDArray) -> tuple[NDArray, NDArray]:
        """Each row's pull on each expert's outputs, and the curvature that resists it.

        Returns:
            (regions, units, rows), and (regions, rows) as a mean over the units.
        """
        errors, residuals = self.compare(coefficients)
        shares = gate * self.shares
        shares *= self.to_nats(float(np.vdot(shares, errors)))[2]
        if not self.rows.classify:
            return shares[:, None] * residuals, shares
        probabilities = self.rows.target - residuals
        spread = (probabilities * (1 - probabilities)).sum(axis=1) / max(1, len(residuals[0]) - 1)
        return shares[:, None] * residuals, shares * (spread + _LEAST_CURVATURE)

    def approximate(self, gate: NDArray, coefficients: NDArray) -> tuple[NDArray, NDArray]:
        """The loss near these coefficients c, without the prior, as c H c / 2 − b c.

        Returns:
            H as (regions, terms, terms), and b in the shape of the coefficients.
        """
        pulls, curvatures = self.linearise(gate, coefficients)
        hessians = np.empty((len(gate), len(self.values), len(self.values)))
        for k, (inside, curvature) in enumerate(zip(gate > 1e-3, curvatures, strict=True)):
            rooted = self._values_by_row[inside] * np.sqrt(curvature[inside, None])
            hessians[k] = rooted.T @ rooted
        # Rounding must not leave a direction of negative curvature.
        hessians *= 1 + 1e-5 * np.eye(len(self.values))
        return hessians, pulls @ self.values.T + coefficients @ hessians

    def add_prior(self, hessians: NDArray) -> NDArray:
        return hessians + self.precision * np.eye(hessians.shape[-1])

    def fit(self, gate: NDArray, start: NDArray | None = None, rounds: int = 2) -> NDArray:
        """The experts' coefficients under a fixed gate, by some rounds of Newton's method."""
        shape = (len(gate), len(self.rows.target), len(self.values))
        found = np.zeros(shape) if start is None else start
        for _ in range(rounds):
            found = self.improve(gate, found)[0]
        return found

    def improve(self, gate: NDArray, start: NDArray) -> tuple[NDArray, NDArray]:
        """One step of Newton's method.

        Returns:
            The coefficients, and for each expert the matrix that whitens changes of them.
        """
        hessians, slopes = self.approximate(gate, start)
        whiteners = np.linalg.inv(np.linalg.cholesky(self.add_prior(hessians)))
        step, score = slopes @ whiteners.mT @ whiteners - start, self.score(gate, start)
        tries = (start + length * step for length in (1, 0.4, 0.1))
        return next((tried for tried in tries if self.score(gate, tried) < score), start), whiteners

    def estimate_widths(self, gate: NDArray, coefficients: NDArray, groups: NDArray) -> NDArray:
        """The factor on each term's prior width that maximises the evidence (MacKay 1992).

        The terms of a group share their factor, and the constant keeps its width.
        """
        hessians, slopes = self.approximate(gate, coefficients)
        factors = np.ones(len(groups))
        for _ in range(_EVIDENCE_ROUNDS):
            covariances = np.linalg.inv(self.add_prior(hessians * factors * factors[:, None]))
            sizes = (((slopes * factors) @ covariances * factors) ** 2).mean(axis=1).sum(axis=0)
            determined = (1 - self.precision * np.einsum("kii->ki", covariances)).sum(axis=0)
            variances = np.bincount(groups, sizes) / np.bincount(groups, determined).clip(1e-6)
            factors = np.sqrt(variances)[groups].clip(0.03, 10)
            factors[0] = 1
        return factors

    def fit_with_widths(self, gate: NDArray) -> tuple["Problem", NDArray]:
        """Ridge regression whose strength the evidence chooses: its problem and coefficients."""
        problem, found = self, self._converge(gate, self.fit(gate, rounds=0))
        for _ in range(2):
            factors = problem.estimate_widths(gate, found, self.terms.groups.clip(max=1))
            problem = replace(problem, terms=problem.terms.widen(factors))
            found = problem._converge(gate, found / factors.clip(1))
        return problem, found

    def compute_gradient(self, shares: NDArray, residuals: NDArray, found: NDArray) -> NDArray:
        """By the coefficients, where `shares` is (regions, rows) and includes the loss's slope."""
        pulls = (residuals * shares[:, None]).reshape(-1, len(self.rows)) @ self.values.T
        return self.precision * found - pulls.reshape(found.shape)

    def _converge(self, gate: NDArray, start: NDArray) -> NDArray:
        """The best coefficients, by L-BFGS. `fit` is slow to reach them where classes are sure."""
        (start, whiteners), shares = self.improve(gate, start), gate * self.shares

        def evaluate(steps: NDArray) -> tuple[float, NDArray]:
            found = start + steps.reshape(start.shape) @ whiteners
            errors, residuals = self.compare(found)
            loss, _, slope = self.to_nats(float(np.vdot(shares, errors)))
            gradient = self.compute_gradient(slope * shares, residuals, found) @ whiteners.mT
            return loss + self.penalise(found), gradient.ravel()

        options = {"maxfun": 20, "ftol": 1e-5, "gtol": 1e-4}
        best = minimize(
            evaluate, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options
        )
        return start + best.x.reshape(start.shape) @ whiteners


def predict_gain(hessians: NDArray, slopes: NDArray) -> NDArray:
    """How far each of several losses c H c / 2 − b c can fall below 0."""
    return (slopes.mT * np.linalg.solve(hessians, slopes.mT)).sum(axis=(1, 2)) / 2
