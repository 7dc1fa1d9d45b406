"""Random positions by which rows are split. Related rows share theirs, in any chunk."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from moe.data.sample import Sample


def row_keys(rows: Sample, by_value: bool) -> NDArray:
    """A number for each row that its whole group shares, and `by_value` its copies too."""
    keys = hash_rows(rows) if by_value else rows.y.index.to_numpy("uint64")
    if rows.groups is None:
        return keys
    return np.where(rows.groups.isna(), keys, _hash(rows.groups))


def hash_rows(rows: Sample) -> NDArray:
    """Hash each row's features and target."""
    keys = np.zeros(len(rows), "uint64")
    for _, column in (*rows.x[sorted(rows.x)].items(), *pd.DataFrame(rows.y).items()):
        keys = keys * np.uint64(31) + _hash(column)
    return keys


def draw_positions(keys: NDArray, seed: int) -> NDArray:
    """A number from 0 to 1 for each key."""
    return pd.util.hash_array(pd.util.hash_array(keys) ^ np.uint64(seed)) / 2.0**64


def spread_positions(groups: NDArray, strata: NDArray | None, rng: np.random.Generator) -> NDArray:
    """A number from 0 to 1 for each row, shared by its group and spread evenly in its stratum.

    A stratum with one group lands in the second half. Every row has a group, as `join_copies`
    gives them.
    """
    group = pd.factorize(groups)[0]
    stratum = np.zeros(group.max() + 1, int)
    if strata is not None:
        stratum[group] = pd.factorize(np.asarray(strata))[0] + 1
    order = rng.permutation(len(stratum))
    order = order[np.argsort(stratum[order], kind="stable")]
    sizes = np.bincount(stratum)
    ranks = np.arange(len(order)) - (np.cumsum(sizes) - sizes)[stratum[order]]
    place = np.empty(len(order))
    place[order] = (ranks + 1 + 0.5 * rng.random(len(order))) / (sizes[stratum[order]] + 1)
    return place[group]


def _hash(column: pd.Series) -> NDArray:
    """The same for 1 and 1.0, since whole numbers in one chunk may be floats in the next."""
    if column.dtype.kind not in "iuf":
        return pd.util.hash_array(column.astype("string").to_numpy(object, na_value=""))
    numbers = column.to_numpy(float, na_value=np.nan)
    hashes, inexact = pd.util.hash_array(numbers), np.isfinite(numbers) & (abs(numbers) >= 2**53)
    if inexact.any():
        hashes[inexact] = _hash(column[inexact].map(lambda number: str(int(number))))
    return hashes
