"""Nature's counts in the bins that a user asks for, with their intervals and covariance."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaincinv, ndtr

from moe.nature.events import Measured, Simulated
from moe.nature.fit import NatureFit
from moe.nature.grid import Grid
from moe.nature.response import Response, divide
from moe.randomness import create_rng

_PAIRS = 200
_ONE_SIGMA = ndtr([-1, 1])

OUTSIDE = "outside the simulation"
UNSIMULATED = "too few simulated events"
UNSEEN = "not seen after the cuts"
EMPTY = "empty"
FEW = "few events"
UNRESOLVED = "not resolved from the next bins"
UNSEPARATED = "not separated from the other groups"

# A bin may reach past the last simulated event by as far as this many more would have.
_GAP_EVENTS = 20
_LEAST_SIMULATED, _LEAST_EFFICIENCY, _FEW_EVENTS = 10, 0.02, 10
# A count is no measurement if the half width of its interval is this share of it.
_WIDE = 0.5
# Nor is a group's if the prior gives this much of its variance, unless the interval is this narrow.
_ASSUMED, _NOT_NARROW = 0.75, 0.15


@dataclass(frozen=True)
class Unfolded:
    """Each array is (1 + classes, bins), with all classes together first.

    Attributes:
        notes: why a count is missing or is no measurement, and else "".
        covariance: of the flattened counts.
        extrapolated: `low` and `high`, also where they rest on the smooth fit and not on events.
    """

    count: NDArray
    low: NDArray
    high: NDArray
    notes: NDArray
    covariance: NDArray
    extrapolated: NDArray


def unfold_counts(simulated: Simulated, measured: Measured, edges: NDArray, seed: int) -> Unfolded:
    """One step of Bayes's theorem from the smooth fit, so that a bin follows its own events."""
    grid = Grid.for_spectrum(simulated, edges)
    response = Response.measure(simulated, measured, grid)
    fit, merger = NatureFit.of(response), make_merger(grid, edges)

    def share_out(counts: NDArray, nature: NDArray) -> tuple[NDArray, NDArray]:
        """The measured events that belong to each class and bin, and the efficiency there."""
        ratios = divide(counts, response.matrix @ nature)
        parts = np.array([ratios @ response.matrix, response.efficiency, np.ones(grid.size)])
        events, passing, total = (parts * nature) @ merger.T
        return events, divide(passing, total)

    def add_sum(counts: NDArray) -> NDArray:
        counts = counts.reshape(*counts.shape[:-1], grid.n_classes, -1)
        return np.concatenate([counts.sum(axis=-2, keepdims=True), counts], axis=-2)

    replicas = add_sum(
        np.array([divide(*share_out(*one)) for one in fit.draw_replicas(_PAIRS, seed)])
    )
    count = replicas.mean(axis=0).clip(0)
    replicas += divide(count, count[0]) * _draw_unseen_fluctuations(fit, merger, seed)[:, None]
    low, high = np.quantile(replicas, _ONE_SIGMA, axis=0).clip(0)

    unit = np.median(response.unit_weights)
    events = add_sum(share_out(response.counts, fit.counts)[0]) / unit
    efficiency = divide(*(add_sum(merger @ (fit.counts * e)) for e in (response.efficiency, 1)))
    # Gaussian noise cannot stand for that of a few events, so there the interval holds Poisson's.
    is_few, is_empty = events < _FEW_EVENTS, events < 0.5
    limits = gammaincinv([events + 1e-9, events + 1], _ONE_SIGMA[:, None, None])
    limits = divide(unit * limits, efficiency)
    low = np.where(is_few, np.minimum(low, limits[0]), low).clip(None, count) * ~is_empty
    high = np.where(is_few, np.maximum(high, limits[1]), high).clip(count)

    n_simulated = add_sum(merger @ np.bincount(response.true, minlength=grid.size))
    is_wide = high - low > 2 * _WIDE * count
    is_assumed = add_sum(fit.compute_prior_shares(merger)) > _ASSUMED
    is_assumed &= high - low > 2 * _NOT_NARROW * count
    is_assumed[0] = False
    reasons = {
        OUTSIDE: ~_find_simulated_bins(simulated.value, edges),
        UNSIMULATED: n_simulated < _LEAST_SIMULATED,
        UNSEEN: efficiency < _LEAST_EFFICIENCY,
        EMPTY: is_empty[0],
        FEW: is_few[0],
        UNRESOLVED: is_wide[0],
        UNSEPARATED: is_wide | is_assumed,
    }
    notes = np.select(np.broadcast_arrays(*reasons.values()), list(reasons), "")
    known = np.where(np.isin(notes, (OUTSIDE, UNSIMULATED, UNSEEN)), np.nan, 1.0)
    extrapolated = np.where(np.isin(notes, (OUTSIDE, UNSIMULATED)), np.nan, [low, high])
    covariance = np.cov((known * replicas).reshape(len(replicas), -1), rowvar=False)
    return Unfolded(known * count, known * low, known * high, notes, covariance, extrapolated)


def _draw_unseen_fluctuations(fit: NatureFit, merger: NDArray, seed: int) -> NDArray:
    """Noise for each replica and bin, so that an interval holds the number that did occur too.

    A bin that is narrower than the resolution follows the smooth fit, and not its own events.
    """
    response = fit.response
    whole = merger.reshape(response.grid.n_classes, -1, response.grid.size).sum(axis=0)
    joint = (response.matrix * fit.counts) @ whole.T
    purity = divide(
        np.sum(joint * divide(joint.T, response.matrix @ fit.counts).T, 0), joint.sum(0)
    )
    variances = np.median(response.unit_weights) * (whole @ fit.counts) * (1 - 2 * purity).clip(0)
    draws = create_rng("spectrum noise", seed).normal(0, np.sqrt(variances), (_PAIRS, len(whole)))
    return np.hstack([draws, -draws]).reshape(2 * _PAIRS, -1)


def make_merger(grid: Grid, edges: NDArray) -> NDArray:
    """The matrix that sums each class's fine bins into the wanted ones."""
    wanted = np.searchsorted(edges, np.convolve(grid.edges, [0.5, 0.5], "valid")) - 1
    return np.kron(np.eye(grid.n_classes), wanted == np.arange(len(edges) - 1)[:, None])


def _find_simulated_bins(values: NDArray, edges: NDArray) -> NDArray:
    values = np.sort(values)
    reach = min(_GAP_EVENTS, len(values) - 1)
    low, high = 2 * values[0] - values[reach], 2 * values[-1] - values[-1 - reach]
    return (edges[:-1] >= low) & (edges[1:] <= high)
