"""What is assumed of nature: that the logarithm of each class's spectrum bends only gradually.

That logarithm is a curve that all classes share, plus a curve for each. A curve is a level, a slope
and many small changes of slope, so a power law costs nothing. Each kind of term has a Gaussian
prior whose width the events choose.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import label, maximum_position

from moe.nature.grid import Grid

_SHARED_BENDS, _CLASS_BENDS = 120, 12

# For each kind of term: its width before any event is seen, and how many terms that guess is worth.
# A slope is the change in the logarithm across the simulation.
_GUESSES = {
    "shared line": (30.0, 1e6),
    "shared bends": (5.0, 1.0),
    "class levels": (1.0, 1.0),
    "class slopes": (2.0, 1.5),
    "class bends": (4.0, 1.5),
    "steps": (2.0, 1.0),
}
_STEPS = len(_GUESSES) - 1

# Each step has a width of its own, so that one can be large and its neighbours nothing.
_STEP, _STEP_WORTH = 0.3, 0.05
# A step is tried where the slope is this far from the usual one, among the bins that hold this
# share of the fullest one's events.
_STEEP, _LEAST_AT_A_STEP = 20.0, 0.003

# The freedom for a distribution that need not be like a spectrum of cosmic rays.
WIDE = 5.0

_GUESSED_WIDTHS, _GUESS_WORTH = np.transpose(list(_GUESSES.values()))


@dataclass(frozen=True)
class Prior:
    """The logarithms of the counts are `offset + basis @ terms`.

    Attributes:
        kinds: of each term, by its place in `_GUESSES`.
        freedom: multiplies the guesses.
    """

    offset: NDArray
    basis: NDArray
    kinds: NDArray
    freedom: float

    @classmethod
    def of(cls, grid: Grid, totals: NDArray, rough: NDArray, freedom: float) -> "Prior":
        """The prior on this grid.

        Args:
            totals, rough: the simulated counts, and a first estimate of nature's.
        """
        shares = rough.reshape(grid.n_classes, -1).sum(axis=0) / rough.sum()
        base = np.tile(np.diff(grid.edges), grid.n_classes) if grid.absolute else totals
        offset = np.log(np.maximum(base * (totals > 0) / base.sum(), 1e-30) * rough.sum())
        line = np.column_stack([np.ones(grid.n_bins), grid.positions - shares @ grid.positions])
        shared = [line, _make_bends(grid.positions, _SHARED_BENDS, line, shares)]
        own = [line[:, :1], line[:, 1:], _make_bends(grid.positions, _CLASS_BENDS, line, shares)]
        blocks = [np.tile(block, (grid.n_classes, 1)) for block in shared]
        if grid.n_classes > 1:
            blocks += [np.kron(np.eye(grid.n_classes), block) for block in own]
        kinds = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
        return cls(offset, np.hstack(blocks), kinds, freedom)

    @property
    def first_widths(self) -> NDArray:
        """From narrow ones the fit would not see that wider ones are called for."""
        return WIDE * self.freedom * _GUESSED_WIDTHS[self.kinds]

    def compute_counts(self, terms: NDArray) -> NDArray:
        return np.exp(np.minimum(self.offset + self.basis @ terms, 100))

    def choose_widths(self, terms: NDArray, determined: NDArray) -> NDArray:
        """MacKay's (1992) step towards the widths under which the counts are likeliest.

        Args:
            determined: for each term, how far the counts and not the prior decide it, from 0 to 1.
        """
        squares, number = (
            np.bincount(self.kinds, w, len(_GUESSES)) for w in (terms**2, determined)
        )
        guessed = (self.freedom * _GUESSED_WIDTHS) ** 2
        variances = (squares + _GUESS_WORTH * guessed) / (number + _GUESS_WORTH)
        own = (terms**2 + _STEP_WORTH * _STEP**2) / (determined + _STEP_WORTH)
        return np.sqrt(np.where(self.kinds == _STEPS, own, variances[self.kinds]))

    def add_steps(self, grid: Grid, counts: NDArray) -> "Prior | None":
        """With a step wherever these counts change more steeply than a smooth curve can follow.

        A sample that begins or ends within the simulation has such an edge.
        """
        total = counts.reshape(grid.n_classes, -1).sum(axis=0)
        base = np.exp(self.offset).reshape(grid.n_classes, -1).sum(axis=0)
        slopes = np.diff(np.log(total / base)) / np.diff(grid.positions)
        is_full = np.maximum(total[1:], total[:-1]) > _LEAST_AT_A_STEP * total.max()
        usual = np.median(slopes[is_full]) if is_full.any() else 0
        runs, n_runs = label((np.abs(slopes - usual) > _STEEP) & is_full)
        if not n_runs:
            return None
        # The edge lies where most events are gained or lost, and may cut a bin in two.
        middles = maximum_position(np.abs(np.diff(total / base)), runs, 1 + np.arange(n_runs))
        places = np.unique((np.array(middles) + np.array([-1, 0, 1])).clip(0, len(slopes) - 1))
        shares = total / total.sum()
        steps = np.arange(grid.n_bins)[:, None] > places
        steps = np.tile(steps != (shares @ steps > 0.5), (grid.n_classes, 1))
        kinds = np.append(self.kinds, [_STEPS] * len(places))
        return replace(self, basis=np.hstack([self.basis, steps]), kinds=kinds)


def _make_bends(positions: NDArray, most: int, line: NDArray, shares: NDArray) -> NDArray:
    """Changes of slope at even steps, which leave level and slope as they are among the events."""
    n_bends = min(most, max(len(positions) - 2, 0))
    knots = positions[np.linspace(0, len(positions) - 1, n_bends + 2).round().astype(int)[1:-1]]
    bends = np.maximum(positions[:, None] - knots, 0) / np.sqrt(max(n_bends, 1))
    root = np.sqrt(shares)[:, None]
    return bends - line @ np.linalg.lstsq(root * line, root * bends)[0]
