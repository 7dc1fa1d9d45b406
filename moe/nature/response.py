"""The chance that an event of each true bin is counted in each cell."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from moe.nature.cells import LOST, Cells, find_window
from moe.nature.events import Measured, Simulated
from moe.nature.grid import Grid

# In simulated events for each cell, and in bins.
_MISSED, _BLUR = 0.5, 2.0

_BLOCK = 2**19


@dataclass(frozen=True)
class Response:
    """A simulation's response, and the measured events in the same cells.

    Attributes:
        matrix: (cells, true bins). A column sums to the bin's efficiency.
        soft_matrix: the same if each event were shared among the classes by its probabilities,
            and among its slice's cells as all of that class are. It is biased, but hardly noisy.
        totals: the simulated weight in each true bin, before the cuts.
        worth: how many independent, unweighted events would measure each column as well.
        counts: the measured weight in each cell.
        unit_weights: the variance of each count over its mean, which is 1 without weights.
        true, simulated_cells, squares: each simulated event's bin, its cell, and what it adds to
            the variance of a sum of weights.
    """

    grid: Grid
    cells: Cells
    matrix: NDArray
    soft_matrix: NDArray
    totals: NDArray
    worth: NDArray
    counts: NDArray
    unit_weights: NDArray
    true: NDArray
    simulated_cells: NDArray
    squares: NDArray
    measured_cells: NDArray

    @classmethod
    def measure(cls, simulated: Simulated, measured: Measured, grid: Grid) -> "Response":
        cells = Cells.fit(simulated[simulated.passed], find_window(simulated, measured))
        true = grid.locate(simulated.value, simulated.kind)
        own = np.where(simulated.passed, cells.locate(simulated), LOST).astype(int)
        totals, squares = (
            np.bincount(true, simulated.weight, grid.size),
            _compute_squares(simulated, true),
        )
        matrix = divide(tabulate(own, cells.size, true, grid.size, simulated.weight)[1:], totals)
        soft = [
            _smooth(cells, tabulate(own, cells.size, true % grid.n_bins, grid.n_bins, shared)[1:])
            for shared in (simulated.weight * share for share in simulated.probabilities.T)
        ]
        seen, counts, variances = _count(cells, measured)
        # A typical event joins each cell, since a few weights say little of the next.
        typical = counts.sum() / len(seen), variances.sum() / len(seen)
        return cls(
            grid=grid,
            cells=cells,
            matrix=matrix,
            soft_matrix=np.hstack(soft) * matrix.sum(axis=0),
            totals=totals,
            worth=divide(totals**2, np.bincount(true, squares, grid.size)),
            counts=counts[1:],
            unit_weights=(variances[1:] + typical[1]) / (counts[1:] + typical[0]),
            true=true,
            simulated_cells=own,
            squares=squares,
            measured_cells=seen,
        )

    @cached_property
    def efficiency(self) -> NDArray:
        return self.matrix.sum(axis=0)

    def compute_covariance(self, matrix: NDArray, nature: NDArray) -> NDArray:
        """That of the counts less their prediction: Poisson's, and the simulation's multinomial."""
        expected, variances = matrix @ nature, divide(nature**2, self.worth)
        # With half an event more, a stray one in a cell that expects none cannot rule the fit.
        poisson = self.unit_weights * (expected + self.unit_weights / 2)
        # Nor can a cell that the simulation has missed by chance.
        by_bin = (a.reshape(self.grid.n_classes, -1).sum(axis=0) for a in (variances, nature))
        event = divide(*(self._reach @ one for one in by_bin))
        missed = event * (_MISSED * event + np.maximum(self.counts - 2 * expected, 0))
        spread = matrix * variances
        return np.diag(poisson + missed + spread.sum(axis=1)) - spread @ matrix.T

    @cached_property
    def _reach(self) -> NDArray:
        """(cells, bins of the target): roughly where the events of each cell can come from."""
        pooled = self.matrix.reshape(len(self.matrix), self.grid.n_classes, -1).sum(axis=1)
        return gaussian_filter1d(pooled, _BLUR, axis=1)


def divide(top: NDArray, bottom: NDArray) -> NDArray:
    """The quotient, and 0 where there is nothing to divide by."""
    return top / np.where(bottom > 0, bottom, np.inf)


def tabulate(rows: NDArray, n_rows: int, columns: NDArray, n: int, weights: NDArray) -> NDArray:
    """Sums of weights, with a first row for the events whose row is −1."""
    return np.bincount((rows + 1) * n + columns, weights, (n_rows + 1) * n).reshape(-1, n)


def _count(cells: Cells, events: Measured) -> tuple[NDArray, NDArray, NDArray]:
    """Each event's cell, and the sums of the weights and of their squares, with `LOST` first."""
    found, sums = [], np.zeros((2, cells.size + 1))
    for start in range(0, len(events), _BLOCK):
        block = events[start : start + _BLOCK]
        found.append(cells.locate(block))
        sums += [np.bincount(found[-1] + 1, block.weight**k, cells.size + 1) for k in (1, 2)]
    return np.concatenate(found), sums[0], sums[1]


def _smooth(cells: Cells, sums: NDArray) -> NDArray:
    """Shares of each column, in which a slice divides alike for every column."""
    by_slice = pd.DataFrame(sums).groupby(cells.slices).transform("sum").to_numpy()
    smooth = by_slice * divide(sums.sum(axis=1), by_slice.sum(axis=1))[:, None]
    return divide(smooth, smooth.sum(axis=0))


def _compute_squares(events: Simulated, true: NDArray) -> NDArray:
    """Each weight squared, plus its product with its unit's others, as far as they are alike."""
    weight, unit = events.weight, pd.factorize(events.unit)[0]
    unit = pd.factorize(unit * (true.max() + 1) + true)[0]
    others = np.bincount(unit, weight)[unit] - weight
    own = events.probabilities[np.arange(len(events)), events.kind]
    correlation, seen = 0.0, weight * events.passed
    for answer in (events.estimate, own):
        means = divide(np.bincount(true, seen * answer), np.bincount(true, seen))
        errors = seen * (answer - means[true])
        together = np.sum(np.bincount(unit, errors) ** 2) - errors @ errors
        pairs = np.sum(np.bincount(unit, seen) ** 2) - seen @ seen
        if pairs > 1e-9 * (seen @ seen) and np.ptp(answer[events.passed]) > 0:
            correlation = max(correlation, together / pairs / (errors @ errors / (seen @ seen)))
    return weight * (weight + min(correlation, 1) * others)
