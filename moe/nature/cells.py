"""The cells in which events are counted: slices of the estimate, divided by class probability."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.stats import fisher_exact
from sklearn.tree import DecisionTreeRegressor

from moe.nature.events import Measured, Simulated
from moe.nature.grid import place_edges

# The cell of an event that is not counted.
LOST = -1

_SLICES, _MOST_CELLS = 50, 800
_LEAST_EVENTS, _TREE_EVENTS = 20, 4_000

# An end of the simulation is this share of its range. Its events have estimates beyond the first
# of these quantiles, and hardly any short of the second.
_END, _FAR, _NEAR = 0.015, 0.1, 0.99


@dataclass(frozen=True)
class Cells:
    """A cell for every event whose estimate lies in a window.

    Attributes:
        window: the estimates that are counted. See `find_window`.
        edges: between the slices.
        trees: divide each slice. They know the probabilities alone, and not the true classes.
        numbers: for each slice, the cell of each node of its tree.
    """

    window: tuple[float, float]
    edges: NDArray
    trees: list[DecisionTreeRegressor]
    numbers: list[NDArray]

    @classmethod
    def fit(cls, events: Simulated, window: tuple[float, float]) -> "Cells":
        """Cells that each hold enough of these events, all of which passed the cuts."""
        events = events[(events.estimate >= window[0]) & (events.estimate <= window[1])]
        n_classes = events.probabilities.shape[1]
        edges = place_edges(events.estimate, _SLICES, _LEAST_EVENTS * min(n_classes, 5))
        n_leaves = max(2, min(_MOST_CELLS // (len(edges) + 1), 2 * n_classes + 2))
        slices, trees, numbers, total = np.searchsorted(edges, events.estimate, "right"), [], [], 0
        for k in range(len(edges) + 1):
            own = events.probabilities[slices == k]
            own = np.sqrt(own[:: 1 + len(own) // (_TREE_EVENTS * (1 + n_leaves // 20))])
            tree = DecisionTreeRegressor(
                min_samples_leaf=_LEAST_EVENTS, max_leaf_nodes=n_leaves, random_state=0
            )
            trees.append(tree.fit(own, own))
            numbers.append(total + np.cumsum(tree.tree_.children_left < 0) - 1)
            total += tree.get_n_leaves()
        return cls(window, edges, trees, numbers)

    @property
    def size(self) -> int:
        return int(self.numbers[-1][-1]) + 1

    @property
    def slices(self) -> NDArray:
        """The slice of each cell."""
        return np.repeat(np.arange(len(self.trees)), [tree.get_n_leaves() for tree in self.trees])

    def locate(self, events: Measured) -> NDArray:
        estimate, cells = events.estimate, np.full(len(events), LOST, "int16")
        slices = np.searchsorted(self.edges, estimate, "right").astype("int16")
        slices[(estimate < self.window[0]) | (estimate > self.window[1])] = LOST
        for k, (tree, numbers) in enumerate(zip(self.trees, self.numbers, strict=True)):
            if len(rows := np.flatnonzero(slices == k)):
                cells[rows] = numbers[tree.apply(np.sqrt(events.probabilities[rows]))]
        return cells


def find_window(simulated: Simulated, measured: Measured) -> tuple[float, float]:
    """The estimates that no event from beyond the simulated targets is likely to have.

    An end is open unless the measured events show that nature goes on beyond it: more of them have
    far estimates than even the events at the simulation's very end have.
    """
    ends = []
    for sign in (1, -1):
        value, estimate, seen = (
            sign * a for a in (simulated.value, simulated.estimate, measured.estimate)
        )
        own = estimate[simulated.passed & (value < value.min() + _END * np.ptp(value))]
        end = -np.inf
        if len(own) >= _LEAST_EVENTS:
            far, near = np.quantile(own, (_FAR, _NEAR))
            table = [[np.sum(a < far), np.sum((a >= far) & (a < near))] for a in (seen, own)]
            leaves_enough = np.mean(estimate[simulated.passed] > near) > 0.5
            if leaves_enough and fisher_exact(table, "greater").pvalue < 1e-3:
                end = near
        ends.append(sign * end)
    return ends[0], ends[1]
