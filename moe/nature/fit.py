"""The smooth spectra that, folded with the response, give the measured counts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve, cholesky, solve_triangular, svd

from moe.nature.prior import Prior
from moe.nature.response import Response, divide
from moe.randomness import create_rng

_ROUNDS, _STEPS = 40, 60

# A sum of counts is fitted if the prior lets it move by this many standard errors.
_LEAST_SIGNAL = 1.0

# A class that is rare so far keeps the sums that would show it at this share of the mean class.
_RESERVE = 0.1

# In χ².
_SETTLED = 0.02


@dataclass(frozen=True)
class NatureFit:
    """A fit, and the least-squares problem that stands for it near its result.

    Attributes:
        terms, widths: see `Prior`.
        covariance: of the counts less their prediction.
        summary: turns the counts into the few independent sums, of variance 1, that are fitted.
        design, residuals: the response, and the counts less their prediction, as those sums.
    """

    response: Response
    prior: Prior
    terms: NDArray
    widths: NDArray
    covariance: NDArray
    summary: NDArray
    design: NDArray
    residuals: NDArray

    @classmethod
    def of(cls, response: Response, freedom: float = 1.0) -> "NatureFit":
        """Fit smooth spectra, and fit again with steps if those show an edge."""
        rough = iterate_bayes(response, response.totals, 10) + 0.01 * response.unit_weights.min()
        fit = cls._fit(response, Prior.of(response.grid, response.totals, rough, freedom), rough)
        stepped = fit.prior.add_steps(response.grid, fit.counts)
        return cls._fit(response, stepped, fit.counts + 1e-30) if stepped else fit

    @classmethod
    def _fit(cls, response: Response, prior: Prior, rough: NDArray) -> "NatureFit":
        """The covariance, the terms and the prior's widths each need the others, and take turns."""
        weights = np.minimum(rough * response.efficiency / response.unit_weights.mean(), 100)
        weighted, widths = prior.basis.T * weights, prior.first_widths
        terms = np.linalg.solve(
            weighted @ prior.basis + np.diag(widths**-2), weighted @ (np.log(rough) - prior.offset)
        )
        fit = cls._linearise(response, prior, terms, widths)
        for _ in range(_ROUNDS):
            terms = fit._solve(fit.residuals, np.zeros(len(terms)), 3)
            widths = prior.choose_widths(terms, fit.determined)
            step, change = terms - fit.terms, np.abs(np.log(widths / fit.widths)).max()
            is_settled = step @ fit.curvature @ step < _SETTLED and change < 0.02
            fit = cls._linearise(response, prior, terms, widths)
            if is_settled:
                break
        terms = fit._solve(fit.residuals, np.zeros(len(terms)), _STEPS)
        change = prior.compute_counts(terms) - fit.counts
        return replace(fit, terms=terms, residuals=fit.residuals - fit.design @ change)

    @classmethod
    def _linearise(
        cls, response: Response, prior: Prior, terms: NDArray, widths: NDArray
    ) -> "NatureFit":
        """The least-squares problem near these terms.

        In a fit to every cell, the noise of the simulation would pass for differences between
        classes that look alike. So only those sums are fitted in which the networks see any.
        """
        nature = prior.compute_counts(terms)
        by_class = nature.reshape(response.grid.n_classes, -1)
        guess = (by_class + _RESERVE * by_class.mean(axis=0)).ravel()
        root = cholesky(response.compute_covariance(response.soft_matrix, guess), lower=True)
        changes = response.soft_matrix @ (guess[:, None] * prior.basis * widths)
        directions, signals, _ = svd(solve_triangular(root, changes, lower=True), False)
        directions = directions[:, (signals > _LEAST_SIGNAL) | (signals == signals[0])]
        summary = solve_triangular(root, directions, lower=True, trans="T").T
        covariance = response.compute_covariance(response.matrix, nature)
        summary = np.linalg.solve(cholesky(summary @ covariance @ summary.T, lower=True), summary)
        design = summary @ response.matrix
        residuals = summary @ response.counts - design @ nature
        return cls(response, prior, terms, widths, covariance, summary, design, residuals)

    @cached_property
    def counts(self) -> NDArray:
        """Nature's events in each true bin, before the cuts."""
        return self.prior.compute_counts(self.terms)

    @cached_property
    def slopes(self) -> NDArray:
        """Of the counts, by each term."""
        return self.counts[:, None] * self.prior.basis

    @cached_property
    def curvature(self) -> NDArray:
        """The inverse of the terms' covariance."""
        slopes = self.design @ self.slopes
        return slopes.T @ slopes + np.diag(self.widths**-2)

    @property
    def determined(self) -> NDArray:
        return 1 - np.diag(np.linalg.inv(self.curvature)) / self.widths**2

    def compute_prior_shares(self, sums: NDArray) -> NDArray:
        """For each of these sums of the counts, how much of its variance the events leave open."""
        slopes = sums @ self.slopes
        follow = np.linalg.solve(self.curvature, slopes.T).T
        return divide(follow**2 @ self.widths**-2, np.sum(follow * slopes, axis=1))

    def draw_replicas(self, n_pairs: int, seed: int) -> Iterator[tuple[NDArray, NDArray]]:
        """The measured counts with noise added, and nature's as fitted to those.

        The noise is that of both samples. The prior's centre is drawn afresh too, so that the
        replicas also differ in whatever the events leave open. They come in opposite pairs.
        """
        rng, root = create_rng("spectrum refits", seed), cholesky(self.covariance, lower=True)
        for _ in range(n_pairs):
            noise = root @ rng.standard_normal(len(root))
            centre = rng.normal(0, self.widths)
            for sign in (1, -1):
                residuals = self.residuals + sign * self.summary @ noise
                terms = self._solve(residuals, sign * centre, _STEPS)
                yield self.response.counts + sign * noise, self.prior.compute_counts(terms)

    def _solve(self, residuals: NDArray, centre: NDArray, n_steps: int) -> NDArray:
        """The terms of least χ² plus penalty, by Gauss and Newton's method."""
        prior, precision = self.prior, self.widths**-2
        wanted = residuals + self.design @ self.counts

        def measure(terms: NDArray) -> float:
            misfit = wanted - self.design @ prior.compute_counts(terms)
            return misfit @ misfit + precision @ (terms - centre) ** 2

        terms, cost = self.terms, measure(self.terms)
        for _ in range(n_steps):
            parts = self.design * prior.compute_counts(terms)
            slopes = parts @ prior.basis
            factor = cho_factor(slopes.T @ slopes + np.diag(precision), check_finite=False)
            gradient = (wanted - parts.sum(axis=1)) @ slopes - precision * (terms - centre)
            step = cho_solve(factor, gradient, check_finite=False)
            # The counts fix some sums tightly, so a long step must curve to keep those.
            bend = cho_solve(factor, parts @ (prior.basis @ step) ** 2 / 2 @ slopes)
            tried = (terms + size * step - size**2 * bend for size in 0.5 ** np.arange(12))
            better = next((one for one in tried if measure(one) < cost), terms)
            terms, before, cost = better, cost, measure(better)
            if before - cost < _SETTLED:
                break
        return terms


def iterate_bayes(response: Response, nature: NDArray, n_iterations: int) -> NDArray:
    """D'Agostini's (1995) unfolding, from this first guess."""
    for _ in range(n_iterations):
        ratios = divide(response.counts, response.matrix @ nature)
        nature = nature * divide(ratios @ response.matrix, response.efficiency)
    return nature
