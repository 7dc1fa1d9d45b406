"""How nature's distribution of the target differs from the simulation's."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from moe.nature.cells import LOST
from moe.nature.events import Measured, Simulated
from moe.nature.fit import NatureFit
from moe.nature.grid import Grid
from moe.nature.prior import WIDE
from moe.nature.response import Response, divide

# Weights cost precision, so they are used only if the events differ at this level.
_LEVEL = 0.01
_LEAST_GROUPS = 8
_LEAST_FACTOR = 1e-4


@dataclass(frozen=True)
class Shift:
    """Each array has an entry for every bin of the grid.

    Attributes:
        middles: the mean of the simulated targets.
        simulated, fitted: shares that sum to 1. They are equal if no difference is significant.
    """

    grid: Grid
    middles: NDArray
    simulated: NDArray
    fitted: NDArray

    @classmethod
    def fit(
        cls, simulated: Simulated, measured: Measured, grid: Grid, is_allowed: bool = True
    ) -> "Shift":
        response = Response.measure(simulated, measured, grid)
        middles = divide(
            np.bincount(response.true, simulated.weight * simulated.value), response.totals
        )
        differs = is_allowed and _test_difference(response, simulated.weight) < _LEVEL
        fitted = NatureFit.of(response, WIDE).counts if differs else response.totals
        return cls(grid, middles, response.totals / response.totals.sum(), fitted / fitted.sum())

    @property
    def is_found(self) -> bool:
        return not np.array_equal(self.fitted, self.simulated)

    def compute_factors(self, value: NDArray, kind: NDArray) -> NDArray:
        """The weights under which simulated events stand for nature's."""
        logs = np.log(np.maximum(self.fitted / self.simulated, _LEAST_FACTOR))
        return np.exp(
            logs[kind] if self.grid.n_classes > 1 else np.interp(value, self.middles, logs)
        )


def _test_difference(response: Response, weight: NDArray) -> float:
    """The p-value of a χ² test that both samples fall alike into a few groups of cells."""
    n_groups = min(response.cells.size, max(_LEAST_GROUPS, 3 * response.grid.n_classes))
    group = np.arange(response.cells.size) * n_groups // response.cells.size
    used = response.simulated_cells != LOST
    own = group[response.simulated_cells[used]]
    simulated, measured = np.bincount(own, weight[used]), np.bincount(group, response.counts)
    scale = measured.sum() / simulated.sum()
    variances = np.bincount(group, response.unit_weights * response.counts)
    variances = np.maximum(variances, scale * simulated)
    variances += scale**2 * np.bincount(own, response.squares[used])
    return float(chdtrc(n_groups - 1, np.sum((measured - scale * simulated) ** 2 / variances)))
