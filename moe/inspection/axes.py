"""Which features, or which combination of them, the gate depends on."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.linalg import eigh
from sklearn.tree import DecisionTreeRegressor

from moe.docstrings import with_shared_text
from moe.inspection.view import GateView
from moe.randomness import create_rng

_MOST_LABELS = 20
_MOST_TERMS = 6
_MOST_ROWS = 6_000

# A feature counts if its splits explain other rows' gates by this many standard errors.
_STANDARD_ERRORS = 3.0


@dataclass(frozen=True)
class Axis:
    """A number for each row that is worth plotting against.

    Attributes:
        label: the feature's name, or a formula in several.
        feature: the column that it comes from; None for a combination.
        category: the label that it indicates, for a categorical feature.
    """

    label: str
    values: NDArray
    feature: str | None = None
    category: str | None = None
    is_date: bool = False

    def format(self, value: float) -> str:
        if self.is_date:
            return str(pd.Timestamp(round(value), unit="s")).removesuffix(" 00:00:00")
        return f"{value:.15g}"


@dataclass(frozen=True)
class Dependence:
    """What the gate depends on.

    Attributes:
        axes: an axis for each number and common label, the most important first.
        importance: each feature's share of the gate's explained variance, or of the direction
            where there is one; largest first. It is 0 unless it stands above the noise.
        direction: a combination of features, where it explains the gate clearly better than any
            single one does.
        is_constant: whether the gate is nearly the same on all rows, and so depends on nothing.
    """

    axes: list[Axis]
    importance: pd.Series
    direction: Axis | None
    is_constant: bool = False

    def __str__(self) -> str:
        if self.is_constant:
            return "The gate depends on no feature."
        if not (listed := list_shares(self.importance)):
            return "The gate depends clearly on no single feature."
        along = f" Its regions lie along {self.direction.label}." if self.direction else ""
        return f"The gate depends on {listed}.{along}"

    @property
    def leading(self) -> list[Axis]:
        return [self.direction, *self.axes] if self.direction else self.axes


@lru_cache(maxsize=4)
@with_shared_text
def dependence(view: GateView) -> Dependence:
    """Find the features that the gate depends on.

    Args:
        {view}

    Returns:
        An object that prints as a sentence. Its `importance` holds each feature's share in the
        explained variance of the gate. Its `direction` is a linear combination of features that
        explains the gate clearly better than any single one, or None.
    """
    axes = make_axes(view)
    shares = np.zeros(len(axes)) if view.is_constant else _measure_shares(axes, view)
    importance = pd.Series(shares).groupby([axis.feature for axis in axes], sort=False).sum()
    axes = [axes[k] for k in np.argsort(-shares, kind="stable")]
    if not shares.any():
        return Dependence(axes, importance, None, view.is_constant)
    numbers = [axis for axis in axes if axis.category is None][:30]
    direction, terms = _find_direction(numbers, view)
    if (
        direction is None
        or explained_variance(direction, view) < explained_variance(axes[0], view) + 0.1
    ):
        direction = None
    else:
        # A tree credits whichever of several like features it happens to split on first.
        importance = terms / terms.sum()
    return Dependence(axes, importance.sort_values(ascending=False, kind="stable"), direction)


def _measure_shares(axes: list[Axis], view: GateView) -> NDArray:
    """Each axis's share in what a tree explains of the gate, on rows that it was not fitted to."""
    rows = create_rng("axis sample").permutation(view.sample_rows(_MOST_ROWS))
    rows = rows[view.row_shares[rows] > 0]
    matrix = ranks(np.column_stack([axis.values[rows] for axis in axes]))
    gate, weights, gains = view.gate[rows], view.row_shares[rows], np.zeros(matrix.shape)
    is_odd = np.arange(len(rows)) % 2 == 1
    for is_held in (is_odd, ~is_odd) if len(rows) > 1 else ():
        tree = DecisionTreeRegressor(max_leaf_nodes=32, min_samples_leaf=0.005, random_state=0)
        tree.fit(matrix[~is_held], gate[~is_held], weights[~is_held])
        # Each row's nodes come in order from the root, which is node 0.
        places, nodes = tree.decision_path(matrix[is_held]).nonzero()
        held, is_child = np.flatnonzero(is_held)[places], nodes[1:] > 0
        errors = ((gate[held] - tree.tree_.value[nodes, :, 0]) ** 2).sum(axis=1)
        cells = held[1:][is_child], tree.tree_.feature[nodes[:-1]][is_child]
        np.add.at(gains, cells, -np.diff(errors)[is_child])
    weights = weights / weights.sum()
    mean = weights @ gains
    real = np.where(mean > _STANDARD_ERRORS * np.sqrt(weights**2 @ (gains - mean) ** 2), mean, 0)
    return real / (real.sum() or 1)


def list_shares(shares: pd.Series) -> str:
    """The features that have a notable share, in words."""
    notable = shares[shares >= 0.03].nlargest(6)
    return ", ".join(f"{name} ({share:.0%})" for name, share in notable.items())


def ranks(matrix: NDArray) -> NDArray:
    """Each value's place among its column's distinct values. Trees work in 32 bits, in which
    timestamps and very small numbers would all look alike."""
    return np.column_stack([np.unique(column, return_inverse=True)[1] for column in matrix.T])


def bins_of(values: NDArray, most: int) -> tuple[NDArray, NDArray]:
    """Each row's bin, of about equal counts, and the bins' centres."""
    distinct = np.unique(values)
    if len(distinct) <= most:
        return np.searchsorted(distinct, values), distinct
    edges = np.unique(np.quantile(values, np.linspace(0, 1, most + 1)[1:-1]))
    index = np.unique(np.searchsorted(edges, values), return_inverse=True)[1]
    return index, np.bincount(index, values) / np.bincount(index)


def binned_means(index: NDArray, values: NDArray, weights: NDArray) -> NDArray:
    """The weighted mean of each column of `values` in each bin."""
    sums = np.column_stack([np.bincount(index, weights * column) for column in values.T])
    return sums / np.maximum(np.bincount(index, weights), 1e-300)[:, None]


def explained_variance(axis: Axis, view: GateView) -> float:
    """The share of the gate's variance that this axis alone accounts for."""
    index, _ = bins_of(axis.values, 16)
    fitted = binned_means(index, view.gate, view.row_shares)[index]
    total, left = (
        view.row_shares @ ((view.gate - g) ** 2).sum(axis=1) for g in (view.usage, fitted)
    )
    return float(1 - left / total) if total > 1e-12 else 0.0


def make_axes(view: GateView) -> list[Axis]:
    axes = []
    for name, column in view.features.items():
        if name not in view.text_columns:
            values = column.to_numpy(float)
            known = np.isfinite(values)
            filled = np.where(known, values, np.median(values[known]) if known.any() else 0.0)
            axes.append(Axis(name, filled, name, is_date=name in view.dates))
            if not known.all():
                axes.append(Axis(f"{name} is missing", 1.0 - known, name, "missing"))
        else:
            for label in column.value_counts().index[:_MOST_LABELS]:
                axes.append(make_label_axis(column, (column == label).to_numpy(bool)))
    return axes


def make_label_axis(column: pd.Series, rows: NDArray) -> Axis:
    """The indicator of these rows, which are all that have their labels."""
    labels = sorted(str(label) or "missing" for label in column[rows].unique())
    shown = labels[0] if len(labels) == 1 else f"one of {{{', '.join(labels)}}}"
    return Axis(f"{column.name} is {shown}", rows.astype(float), str(column.name), shown)


def group_labels(view: GateView) -> list[Axis]:
    """For each text column and expert, the set of labels that the expert gets more often."""
    axes, is_chosen = {}, view.choice[:, None] == np.arange(view.n_experts)
    for name in view.text_columns:
        codes = pd.factorize(view.features[name], use_na_sentinel=False)[0]
        rates = binned_means(codes, is_chosen, view.row_shares)
        for is_in in (rates > view.row_shares @ is_chosen).T:
            # The shorter list says the same.
            is_in = is_in if 2 * is_in.sum() <= len(is_in) else ~is_in
            if 1 < is_in.sum() <= _MOST_LABELS:
                axis = make_label_axis(view.features[name], is_in[codes])
                axes[axis.label] = axis
    return list(axes.values())


def _find_direction(axes: list[Axis], view: GateView) -> tuple[Axis | None, pd.Series]:
    """The combination along which the experts' rows lie furthest apart, as in Fisher's LDA,
    and the size of each feature's term in it."""
    axes = [axis for axis in axes if axis.values.std() > 0]
    if len(axes) < 2 or len(view.gate) < 10 * len(axes):
        return None, pd.Series()
    matrix = np.column_stack([axis.values for axis in axes])
    scale = matrix.std(axis=0)
    standard = (matrix - matrix.mean(axis=0)) / scale
    means = (view.gate - view.gate.mean(axis=0)).T @ standard / len(matrix)
    between = means.T @ (means / np.maximum(view.gate.mean(axis=0), 1e-3)[:, None])
    weights = eigh(between, np.cov(standard.T) + 1e-3 * np.eye(len(axes)))[1][:, -1]
    sizes = np.abs(weights)
    kept = sorted(k for k in np.argsort(-sizes)[:_MOST_TERMS] if sizes[k] > 0.15 * sizes.max())
    if len(kept) < 2:
        return None, pd.Series()
    kept.sort(key=lambda k: view.features.columns.get_loc(axes[k].feature))
    coefficients = weights[kept] / scale[kept]
    # With sizes that sum to 1, a mean of like features reads in their own units.
    coefficients /= np.abs(coefficients).sum() * np.sign(coefficients[sizes[kept].argmax()])
    coefficients = np.array([float(f"{c:.2g}") for c in coefficients])
    terms = (
        f"{'−' if c < 0 else '+'} {abs(c):g} {axes[k].label}"
        for c, k in zip(coefficients, kept, strict=True)
    )
    axis = Axis(" ".join(terms).removeprefix("+ "), matrix[:, kept] @ coefficients)
    return axis, pd.Series(sizes[kept], [axes[k].feature for k in kept])
