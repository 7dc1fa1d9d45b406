"""How much each feature matters to the prediction, by shuffling it."""

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from moe.docstrings import with_shared_text
from moe.inspection.view import GateView
from moe.randomness import create_rng

_SHUFFLED_ROWS, _MOST_ROWS, _MOST_SHUFFLES = 60_000, 2_000, 300
_BLOCK_CELLS = 2**21

# A change of this share of the prediction's variance is the rounding of single precision.
_ROUNDING = 1e-10


@with_shared_text
def importance(view: GateView) -> pd.DataFrame:
    """Measure each feature's permutation importance for the predictions.

    One feature at a time is shuffled among the rows. Its importance is its share in the mean
    squared changes of the prediction that this causes.

    Args:
        {view}

    Returns:
        A data frame with a row for each feature, the most important first. The column "all" is for
        the prediction on all rows. If the gate varies, each expert also has a column for its own
        prediction in its own region.
    """
    columns = {"all": _Shuffler(view, None).measure_features()}
    if not view.is_constant:
        columns |= {
            name: _Shuffler(view, k).measure_features() for k, name in enumerate(view.names)
        }
    table = pd.DataFrame(columns, _get_inputs(view).columns)
    return (table / table.sum()).sort_values("all", ascending=False, kind="stable")


def _get_inputs(view: GateView) -> pd.DataFrame:
    return view.features if view.inputs is None else view.inputs


class _Shuffler:
    """Measures the mean squared change of the prediction, or of one expert in its region."""

    def __init__(self, view: GateView, expert: int | None) -> None:
        self.view, self.expert, self.rng = view, expert, create_rng("importance")
        self.shares = view.row_shares * (expert is None or view.choice == expert)
        self.inputs = _get_inputs(view)
        self.columns = [column.array for _, column in self.inputs.items()]
        n_rows = min(_MOST_ROWS, _SHUFFLED_ROWS // min(len(self.columns), _MOST_SHUFFLES))
        self.n_rows = n_rows if expert is None else n_rows // 2

    def measure_features(self) -> NDArray:
        """Very many features are first shuffled in groups, and only the leading groups singly."""
        n_features = len(self.columns)
        changes = np.zeros(n_features)
        if not self.shares.any():
            return changes
        groups = np.array_split(np.arange(n_features), min(n_features, _MOST_SHUFFLES))
        together = self._measure_groups(groups)
        for group, change in zip(groups, together, strict=True):
            changes[group] = change / len(group)
        leading = [groups[k] for k in np.argsort(-together) if len(groups[k]) > 1]
        if leading := leading[: math.ceil(_MOST_SHUFFLES / len(groups[0]))]:
            singles = np.concatenate(leading)
            changes[singles] = self._measure_groups(list(singles[:, None]))
        return np.where(changes > _ROUNDING, changes, 0.0)

    def _measure_groups(self, groups: list[NDArray]) -> NDArray:
        step = max(1, _BLOCK_CELLS // (self.n_rows * len(self.columns)))
        blocks = (groups[start : start + step] for start in range(0, len(groups), step))
        return np.concatenate([self._measure_block(block) for block in blocks])

    def _measure_block(self, groups: list[NDArray]) -> NDArray:
        """Each group's features are taken from other rows, the donors."""
        view = self.view
        assert view.ask is not None and view.experts is not None
        rows, donors, weights = map(np.array, zip(*map(self._draw_pairs, groups), strict=True))
        is_shuffled = np.zeros((len(self.columns), len(groups), 1), bool)
        for k, group in enumerate(groups):
            is_shuffled[group, k] = True
        cells = zip(self.inputs, self.columns, is_shuffled, strict=True)
        table = {name: column[np.where(own, donors, rows).ravel()] for name, column, own in cells}
        rows = rows.ravel()
        before = self._select(view.gate[rows], view.experts[rows])
        after = self._select(*view.ask(pd.DataFrame(table)))
        # Where the shuffle makes an expert abstain, there is no answer to compare.
        change = np.nan_to_num(after - before)
        # Several targets count alike, whatever their units.
        scale = np.where(view.varies, 1.0 if view.classes else view.prediction.std(axis=0), np.inf)
        squares = ((change / scale) ** 2).mean(axis=1).reshape(weights.shape)
        return np.average(squares, axis=1, weights=weights)

    def _select(self, gate: NDArray, experts: NDArray) -> NDArray:
        if self.expert is None:
            return np.einsum("rk,rku->ru", gate, np.nan_to_num(experts))
        return experts[:, self.expert]

    def _draw_pairs(self, group: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Rows, donors and the pairs' weights. Rare values are drawn more often, and weigh less."""
        rarity = np.mean([self._measure_rarity(k) for k in group], axis=0)
        odds = self.shares * (1 + rarity)
        pairs = self.rng.choice(len(odds), (2, self.n_rows), p=odds / odds.sum())
        return pairs[0], pairs[1], 1 / (1 + rarity[pairs]).prod(axis=0)

    def _measure_rarity(self, k: int) -> NDArray:
        """How unusual each row's value of a feature is, with a mean of 1 if it varies."""
        column, shares = self.inputs.iloc[:, k], self.shares / self.shares.sum()
        if column.dtype.kind not in "fiub":
            codes = pd.factorize(column, use_na_sentinel=False)[0]
            rarity = 1 / np.bincount(codes, shares)[codes].clip(1e-9)
        else:
            values = column.astype(float).fillna(column.median()).fillna(0).to_numpy()
            rarity = np.abs(values - shares @ values)
        return rarity / (shares @ rarity or 1)
