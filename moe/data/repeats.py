"""Which repeated rows are copies, and which are what chance gives in a table of few values.

A copy on the other side of a split lets a model be scored on a row that it trained on. A row that
repeats by chance is a new observation, and fresh rows will repeat it too.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Table: TypeAlias = pd.DataFrame | pd.Series | NDArray

# A row repeats by chance if at least this many other rows are expected to equal it.
_CHANCE_REPEATS = 0.25
_FEW_BY_CHANCE = 0.05
_NEARLY_ALL, _MOST_WHOLE_COPIES = 0.95, 10
_FEW_VALUES = 50

# The target is noisy if this share of the distinct rows have their features in common with another.
_NOISY_SHARE = 0.05

# The features may make a value of the target this many times likelier than it is overall.
_TARGET_CONCENTRATION = 20


def number_observations(x: Table, y: Table) -> NDArray:
    """A number for each row, shared only with its copies.

    The numbers rise with the rows' values, so they do not depend on the order of the rows.
    """
    feature_rank = _rank_rows(_columns(x), np.zeros(len(y), int))
    rank = _rank_rows(_columns(y), feature_rank)
    if np.bincount(rank).max() == 1:
        return rank
    _, first, counts = np.unique(rank, return_index=True, return_counts=True)
    times = _count_whole_copies(counts)
    few_kinds = _holds_every_kind_of_row(pd.DataFrame(x, copy=False).iloc[first], counts / times)
    chance = _repeats_by_chance(x, y, feature_rank, rank, few_kinds)
    occurrence = pd.Series(rank).groupby(rank).cumcount().to_numpy()
    return rank + np.where(chance, occurrence // times, 0)


def repeats_are_copies(x: Table, y: Table) -> bool:
    """Whether a table of which these rows are a sample repeats few rows by chance."""
    rank = _rank_rows(chain(_columns(x), _columns(y)), np.zeros(len(y), int))
    n_by_chance = len(np.unique(number_observations(x, y))) - len(np.unique(rank))
    return n_by_chance < _FEW_BY_CHANCE * len(y)


def join_copies(observations: NDArray, groups: pd.Series | NDArray | None = None) -> NDArray:
    """A number for each row, shared with its copies and its group. Splits keep these together."""
    if groups is None:
        return observations
    group = pd.factorize(pd.Series(groups))[0]
    # A row whose group is missing is related to no other.
    group = np.where(group < 0, group.max() + 1 + observations, group)
    return pd.Series(group).groupby(observations).transform("min").to_numpy()


def rank_values(column: pd.Series) -> NDArray:
    """Each value's place among the distinct ones, from 1. A missing value has 0."""
    column = column.infer_objects()
    column = column if column.dtype.kind in "iufbMm" else column.astype("string")
    return pd.factorize(column, sort=True)[0] + 1


def _count_whole_copies(counts: NDArray) -> int:
    """How many times the whole table was given: a factor of nearly all counts, if they vary."""
    if np.bincount(counts).max() > _NEARLY_ALL * len(counts):
        return 1
    factors = range(1, _MOST_WHOLE_COPIES + 1)
    return max(times for times in factors if np.mean(counts % times == 0) > _NEARLY_ALL)


def _holds_every_kind_of_row(distinct: pd.DataFrame, counts: NDArray) -> bool:
    """Whether the rows look drawn from a short catalogue, which fresh rows would repeat too.

    Draws have counts that scatter as Poisson's do, and few of them are alone.
    """
    drawn = counts.var() > counts.mean() / 2 and np.sum(counts <= 1) < counts.sum() / 4
    if any(map(_is_continuous, _columns(distinct))):
        return bool(drawn and counts.mean() >= len(counts) / 2)
    return bool(drawn or counts.mean() >= min(_MOST_WHOLE_COPIES, len(counts) / 2))


def _is_continuous(column: pd.Series) -> bool:
    """Whether the values are many, and they are neither labels nor consecutive codes."""
    values = column.infer_objects().dropna()
    if values.dtype.kind not in "iuf" or values.nunique() <= min(_FEW_VALUES, len(column) / 2):
        return False
    return bool((values % 1 != 0).any() or np.ptp(values.to_numpy(float)) > 4 * len(column))


def _repeats_by_chance(
    x: Table, y: Table, feature_rank: NDArray, rank: NDArray, few_kinds: bool
) -> NDArray:
    """For each row, whether the other rows make it likely that it occurs more than once."""
    count = np.bincount(rank)[rank]
    n_distinct, repeated = np.count_nonzero(np.bincount(rank)), np.flatnonzero(count > 1)

    def chance_of_equal(table: Table) -> NDArray:
        chance = np.ones(len(repeated))
        for column in _columns(table):
            codes = rank_values(column)
            chance *= (np.bincount(codes)[codes[repeated]] - count[repeated]) / len(rank)
            if not chance.any():
                break
        return chance

    same_features = np.bincount(feature_rank)[feature_rank] - count
    expected = np.maximum(len(rank) * chance_of_equal(x), same_features[repeated])
    if few_kinds:
        expected = np.maximum(expected, count[repeated] - 1)
    if np.sum((same_features > 0) / count) > _NOISY_SHARE * n_distinct:
        expected *= np.minimum(1, _TARGET_CONCENTRATION * chance_of_equal(y))
    by_chance = np.zeros(len(rank), bool)
    by_chance[repeated] = expected >= _CHANCE_REPEATS
    return by_chance


def _rank_rows(columns: Iterable[pd.Series], rank: NDArray) -> NDArray:
    """Each row's count of lesser rows, after the columns in turn have broken the ties in `rank`."""
    rank = rank.copy()
    for column in columns:
        tied = np.flatnonzero(np.bincount(rank)[rank] > 1)
        if not len(tied):
            break
        keys = rank[tied] * (len(tied) + 1) + rank_values(column.iloc[tied])
        order = np.argsort(keys)
        tied, keys = tied[order], keys[order]
        rank[tied] += np.searchsorted(keys, keys) - np.searchsorted(rank[tied], rank[tied])
    return rank


def _columns(table: Table) -> Iterator[pd.Series]:
    return (column for _, column in pd.DataFrame(table, copy=False).items())
