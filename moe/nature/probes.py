"""Ways to divide events into a few regions, in which data and simulation are then compared."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from moe.data.features import Features
from moe.nature.grid import thin_edges
from moe.randomness import create_rng

# The region of an event that a probe does not use.
UNUSED = -1

BY_PROBABILITIES, BY_TREE = "the class probabilities", "several features"

_QUANTILES = (0.003, 0.02, 0.08, 0.2, 0.35, 0.5, 0.65, 0.8, 0.92, 0.98, 0.997)
_LEAST_EVENTS, _MOST_LABELS, _LEAVES, _TREE_EVENTS = 25, 12, 8, 40_000


@dataclass(frozen=True)
class Probe:
    """One division of the events.

    Attributes:
        regions: in words.
        members: each event's region.
        middles: the median of each region, if they are ranges of one number.
    """

    name: str
    regions: list[str]
    members: NDArray
    middles: NDArray | None = None


@dataclass(frozen=True)
class Pool:
    """Measured events and simulated ones together, these weighted to the fitted distribution."""

    x: pd.DataFrame | None
    probabilities: NDArray
    weight: NDArray
    is_measured: NDArray

    def make_probes(self) -> Iterator[Probe]:
        if self.probabilities.shape[1] > 1:
            yield self._divide_by_probabilities()
        if self.x is None:
            return
        numbers = self.x.select_dtypes("number")
        for name, column in self.x.items():
            yield (self._divide_number if name in numbers else self._divide_labels)(name, column)
        numbers = numbers.loc[:, numbers.nunique() > 2]
        if numbers.shape[1] > 1:
            for name, residuals in zip(numbers, self._compute_residuals(numbers).T, strict=True):
                label = f"{name} given the others (in σ)"
                yield self._divide_number(label, pd.Series(residuals))
            yield self._divide_by_tree(numbers)

    def _divide_number(self, name: str, column: pd.Series) -> Probe:
        values, blank = column.to_numpy(), column.isna().to_numpy()
        samples = [values[side & ~blank] for side in (self.is_measured, ~self.is_measured)]
        if not all(map(len, samples)):
            return self._divide_labels(name, column.isna().map({True: "blank", False: "a number"}))
        edges = np.unique(np.quantile(samples[0], _QUANTILES, method="higher"))
        # A region where the simulation has no events at all is a finding, and keeps its edge.
        apart = (edges <= samples[1].min()) | (edges > samples[1].max())
        edges = np.union1d(
            thin_edges(edges, samples[1], _LEAST_EVENTS),
            edges[apart][[0, -1]] if apart.any() else [],
        )
        edges = thin_edges(edges, samples[0], _LEAST_EVENTS)
        members = np.where(blank, len(edges) + 1, np.searchsorted(edges, values, "right"))
        regions = list(map(_describe_range, [-np.inf, *edges], [*edges, np.inf]))
        middles = column[self.is_measured].groupby(members[self.is_measured]).median()
        regions += ["blank"] if blank.any() else []
        return Probe(name, regions, members, middles.reindex(range(len(regions))).to_numpy())

    def _divide_labels(self, name: str, column: pd.Series) -> Probe:
        counts = column.astype(object).fillna("blank").replace("", "blank")
        labels = counts.value_counts().loc[lambda n: n >= 2 * _LEAST_EVENTS].index[:_MOST_LABELS]
        members = labels.get_indexer(counts)
        return Probe(
            name, [*map(str, labels), "other"], np.where(members < 0, len(labels), members)
        )

    def _divide_by_probabilities(self) -> Probe:
        roots = np.sqrt(self.probabilities)
        sides = [roots[side][:_TREE_EVENTS] for side in (self.is_measured, ~self.is_measured)]
        fewer = min(sides, key=len)
        tree = DecisionTreeRegressor(
            max_leaf_nodes=min(3 * roots.shape[1], 30),
            min_samples_leaf=2 * _LEAST_EVENTS,
            random_state=0,
        )
        leaves, members = np.unique(tree.fit(fewer, fewer).apply(roots), return_inverse=True)
        return Probe(BY_PROBABILITIES, [""] * len(leaves), members)

    def _compute_residuals(self, numbers: pd.DataFrame) -> NDArray:
        """What a regression on the others and their squares leaves of each number, in its σ."""
        n, weight = numbers.shape[1], self.weight * ~self.is_measured
        scaled = Features.fit(numbers[~self.is_measured], compress=True).encode(numbers)[:, :n]
        terms = np.hstack([scaled, scaled**2], dtype=float)
        terms -= weight @ terms / weight.sum()
        precision = np.linalg.inv(terms.T * weight @ terms / weight.sum() + 1e-6 * np.eye(2 * n))
        # A number's own square is no predictor of it.
        own, square, shared = *np.split(np.diag(precision), 2), np.diag(precision, n)
        slopes = precision[:, :n] - precision[:, n:] * shared / square
        return terms @ slopes / np.sqrt(own - shared**2 / square)

    def _divide_by_tree(self, numbers: pd.DataFrame) -> Probe:
        """A tree looks for differences in half of the events. The other half tests them."""
        learns = create_rng("probe split").random(len(numbers)) < min(
            0.5, _TREE_EVENTS / len(numbers)
        )
        values = numbers.to_numpy().clip(-1e30, 1e30)
        least = min(0.5, max(0.01, 2 * _LEAST_EVENTS / min(np.bincount(self.is_measured))))
        tree = DecisionTreeClassifier(
            max_leaf_nodes=_LEAVES, min_weight_fraction_leaf=least, random_state=0
        )
        tree.fit(values[learns], self.is_measured[learns], self.weight[learns])
        regions = _describe_leaves(tree.tree_, list(numbers), 0, {})
        members = pd.Index(regions).get_indexer(tree.apply(values))
        return Probe(BY_TREE, list(regions.values()), np.where(learns, UNUSED, members))


def _describe_range(low: float, high: float) -> str:
    if np.isinf(low):
        return "anywhere" if np.isinf(high) else f"below {high:.4g}"
    return f"from {low:.4g} " + ("up" if np.isinf(high) else f"to {high:.4g}")


def _describe_leaves(
    tree: Any, names: list[str], node: int, ranges: dict[str, tuple[float, float]]
) -> dict[int, str]:
    """The leaves below this node, each as the range of every feature on its path."""
    if tree.children_left[node] < 0:
        return {node: " and ".join(f"{n} {_describe_range(*own)}" for n, own in ranges.items())}
    name, cut = names[tree.feature[node]], tree.threshold[node]
    low, high = ranges.get(name, (-np.inf, np.inf))
    left = _describe_leaves(tree, names, tree.children_left[node], ranges | {name: (low, cut)})
    return left | _describe_leaves(
        tree, names, tree.children_right[node], ranges | {name: (cut, high)}
    )
