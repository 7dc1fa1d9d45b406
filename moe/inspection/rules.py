"""The gate in words, from a shallow tree fitted to its choices."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.tree import DecisionTreeClassifier

from moe.docstrings import with_shared_text
from moe.inspection.axes import Axis, dependence, group_labels, make_label_axis, ranks
from moe.inspection.leads import NO_EXPERT
from moe.inspection.view import GateView

# A further rule must make this share of rows more faithful.
_WORTH_A_RULE = 0.015
_MOST_ROWS = 6_000

# A rule that is less faithful than this is called weak.
FAITHFUL = 0.8


@dataclass(frozen=True)
class Condition:
    """low < axis ≤ high."""

    axis: Axis
    low: float
    high: float

    @property
    def holds(self) -> NDArray:
        return (self.low < self.axis.values) & (self.axis.values <= self.high)

    def __str__(self) -> str:
        axis = self.axis
        if axis.category is not None:
            return f"{axis.feature} is {'' if self.low > -math.inf else 'not '}{axis.category}"
        if self.low == -math.inf:
            return f"{axis.label} ≤ {axis.format(self.high)}"
        if self.high == math.inf:
            return f"{axis.label} > {axis.format(self.low)}"
        return f"{axis.format(self.low)} < {axis.label} ≤ {axis.format(self.high)}"


@dataclass(frozen=True)
class Rule:
    """Conditions on the features, and the expert that the gate prefers where they all hold.

    Attributes:
        expert: The expert's column of the gate.
        name: The expert's name.
        conditions: The conditions, each a range of a number or a set of labels.
        share: The share of all rows that meet the conditions, by weight.
        faithfulness: The share of those rows on which the gate does prefer this expert.
        error: The mixture's RMSD or log loss on those rows. It is NaN without a target.
        error_name: Which of these two measures `error` is.
    """

    expert: int
    name: str
    conditions: tuple[Condition, ...]
    share: float
    faithfulness: float
    error: float
    error_name: str

    @property
    def holds(self) -> NDArray:
        """Whether each row of the view meets the conditions, as an array of shape (rows,)."""
        return np.all([condition.holds for condition in self.conditions], axis=0)

    @property
    def region(self) -> str:
        """The conditions, as text."""
        return " and ".join(map(str, self.conditions)) or "everywhere"

    def __str__(self) -> str:
        error = "" if math.isnan(self.error) else f", {self.error_name} {self.error:.3g}"
        weak = "a weak rule: " if self.faithfulness < FAITHFUL else ""
        return (
            f"{self.name}: {self.region} "
            f"({weak}{self.share:.0%} of rows, {self.faithfulness:.0%} faithful{error})"
        )


@with_shared_text
def rules(view: GateView) -> list[Rule]:
    """Describe the gate by a few rules that say which expert it prefers where.

    The rules come from a shallow decision tree that is fitted to the gate's choices.

    Args:
        {view}

    Returns:
        The rules, in the order of the experts. A gate that is flat has none.

    Examples:
        >>> import numpy as np
        >>> import pandas as pd
        >>> from moe.inspection import GateView, rules
        >>> features = pd.DataFrame({"zenith": np.linspace(0, 60, 200)})
        >>> gate = np.column_stack([features.zenith <= 30, features.zenith > 30]).astype(float)
        >>> [rule.region for rule in rules(GateView(features, gate))]
        ['zenith ≤ 30', 'zenith > 30']
    """
    if view.is_flat:
        return []
    found = dependence(view)
    axes = [*found.axes[:30], *group_labels(view)]
    best = _fit_rules(view, axes)
    if found.direction is not None:
        combined = _fit_rules(view, [found.direction, *axes])
        if _merit(combined) > _merit(best):
            best = combined
    best = [rule for rule in best if rule.expert != NO_EXPERT]
    return sorted(best, key=lambda rule: (rule.expert, -rule.share))


def _merit(found: list[Rule]) -> float:
    return sum(rule.share * rule.faithfulness - _WORTH_A_RULE for rule in found)


def _fit_rules(view: GateView, axes: list[Axis]) -> list[Rule]:
    matrix = ranks(np.column_stack([axis.values for axis in axes]))
    fitted = view.sample_rows(_MOST_ROWS)
    tree = (
        DecisionTreeClassifier(
            max_depth=max(4, math.ceil(math.log2(view.n_experts)) + 2),
            max_leaf_nodes=2 * view.n_experts + 4,
            min_weight_fraction_leaf=0.01,
            random_state=0,
        )
        .fit(matrix[fitted], view.choice[fitted], view.row_shares[fitted])
        .tree_
    )

    def grow(node: int, rows: NDArray, bounds: dict[int, tuple[float, float]]) -> list[Rule]:
        """The rule for this node, or its branches' rules if they are worth their number."""
        conditions = _join_labels(view, [Condition(axes[k], *bounds[k]) for k in bounds])
        whole = [_make_rule(view, rows, conditions)]
        if tree.children_left[node] < 0:
            return whole
        k = tree.feature[node]
        values, below = axes[k].values, matrix[:, k] <= tree.threshold[node]
        if not ((rows & below).any() and (rows & ~below).any()):
            return whole
        cut = _round_between(values[rows & below].max(), values[rows & ~below].min(), values.std())
        low, high = bounds.get(k, (-math.inf, math.inf))
        branches = [
            *grow(tree.children_left[node], rows & (values <= cut), {**bounds, k: (low, cut)}),
            *grow(tree.children_right[node], rows & (values > cut), {**bounds, k: (cut, high)}),
        ]
        is_better = _merit(branches) > _merit(whole) and _beats_chance(view, branches, whole)
        return branches if is_better else whole

    return grow(0, np.ones(len(matrix), bool), {})


def _beats_chance(view: GateView, branches: list[Rule], whole: list[Rule]) -> bool:
    """McNemar's test that the branches name more rows' experts, allowing for the choice of cuts."""
    after, before = (
        np.any([rule.holds & (view.choice == rule.expert) for rule in found], axis=0)
        for found in (branches, whole)
    )
    gains = view.row_shares * (after.astype(float) - before)
    n_tried = 10 * view.features.shape[1] * (len(branches) - 1)
    return bool(gains.sum() > math.sqrt(2 * math.log(n_tried) * (gains @ gains)))


def _join_labels(view: GateView, conditions: list[Condition]) -> tuple[Condition, ...]:
    """With all the conditions on one text column as one, which lists the fewer labels."""
    joined = [one for one in conditions if one.axis.feature not in view.text_columns]
    for name in view.text_columns:
        if own := [one.holds for one in conditions if one.axis.feature == name]:
            column, holds = view.features[name], np.all(own, axis=0)
            if column[holds].nunique() <= column[~holds].nunique():
                joined.append(Condition(make_label_axis(column, holds), 0.5, math.inf))
            else:
                joined.append(Condition(make_label_axis(column, ~holds), -math.inf, 0.5))
    return tuple(joined)


def _make_rule(view: GateView, rows: NDArray, conditions: tuple[Condition, ...]) -> Rule:
    held = view.count_leads(rows)
    expert = NO_EXPERT if held.argmax() == view.n_experts else int(held.argmax())
    share = float(held.sum())
    error = view.error(view.prediction, rows) if view.scored else math.nan
    faithfulness = float(held[expert] / share) if share else 0.0
    return Rule(expert, view.names[expert], conditions, share, faithfulness, error, view.error_name)


def _round_between(below: float, above: float, spread: float) -> float:
    """A short number between two neighbouring values, or within 0.5% of the spread of them."""
    middle, slack = (below + above) / 2, max((above - below) / 2.001, 0.005 * spread)
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
    return next(cut for cut in (0.0, *rounded) if abs(cut - middle) <= slack)
