"""Encoded training rows, and how they are split."""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from moe.data.keys import draw_positions
from moe.data.shuffled_file import ShuffledFile
from moe.randomness import create_rng

MOST_HELD_OUT = 4_000

# Says which rows pass, from their positions and sources.
Filter = Callable[[NDArray, NDArray], NDArray]


class Columns(NamedTuple):
    """Features, targets and weights as a network reads them, and what splits go by.

    Attributes:
        position: each row's place, from 0 to 1, in a shuffle that keeps groups together and
            spreads classes and sources evenly. Any range of it is a fair held-out set.
        source: each row's source, by number.
        table_row: where each row stands in the user's own table.
    """

    x: NDArray
    y: NDArray
    weight: NDArray
    position: NDArray
    source: NDArray
    table_row: NDArray


@dataclass(frozen=True)
class Dataset:
    """Some of the encoded rows. Every part of a split shares the arrays of the whole.

    Attributes:
        index: which rows of `columns` these are.
        table: the user's own features.
        file: where `columns` are only a sample, all the rows, keyed by position and source.
        filters: what a row of the file must pass to belong to this set.
    """

    columns: Columns
    index: NDArray
    table: pd.DataFrame | None = None
    file: ShuffledFile | None = None
    filters: tuple[Filter, ...] = ()

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: NDArray | slice) -> "Dataset":
        """These rows alone, whatever the file holds."""
        return Dataset(self.columns, self.index[rows], self.table)

    def __getstate__(self) -> dict[str, Any]:
        """A worker has no use for the user's table."""
        return {**vars(self), "table": None}

    @property
    def x(self) -> NDArray:
        return self.columns.x[self.index]

    @property
    def y(self) -> NDArray:
        return self.columns.y[self.index]

    @property
    def weight(self) -> NDArray:
        return self.columns.weight[self.index]

    @property
    def position(self) -> NDArray:
        return self.columns.position[self.index]

    @property
    def source(self) -> NDArray:
        return self.columns.source[self.index]

    @property
    def features(self) -> pd.DataFrame:
        """These rows of the user's own table."""
        assert self.table is not None
        return self.table.iloc[self.columns.table_row[self.index]]

    @property
    def total(self) -> int:
        """How many rows there are, counting those on disk."""
        return len(self.on_disk or self)

    @property
    def checksum(self) -> int:
        """Equal for the same rows in the same shuffle, whatever their weights."""
        sums = self.columns.x.sum(axis=1, dtype=float)[self.index]
        return zlib.crc32(np.column_stack([sums, self.y, self.position, self.source]).tobytes())

    @cached_property
    def on_disk(self) -> ShuffledFile | None:
        """The rows of the file that belong to this set."""

        def keep(keys: NDArray) -> NDArray:
            passed = [passes(*keys.T) for passes in self.filters]
            return np.logical_and.reduce([np.ones(len(keys), bool), *passed])

        return self.file and self.file.part(keep)

    def filter(self, passes: Filter) -> "Dataset":
        """The rows that pass, in memory and on disk."""
        index = self.index[passes(self.position, self.source)]
        return replace(self, index=index, filters=(*self.filters, passes) if self.file else ())

    def select_source(self, number: int) -> "Dataset":
        return self.filter(lambda _, source: source == number)

    def subsample(self, share: float, seed: int) -> "Dataset":
        """This share of the rows, drawn by whole groups."""
        limit = np.sort(draw_positions(self.position, seed))[math.ceil(share * len(self)) - 1]
        return self.filter(lambda position, _: draw_positions(position, seed) <= limit)

    def sample(self, most: int) -> "Dataset":
        """Up to `most` rows, in random order."""
        return self[
            create_rng("encoded row sample").choice(len(self), min(most, len(self)), replace=False)
        ]

    def split(self, start: float, stop: float) -> tuple["Dataset", "Dataset"]:
        """The rows to train on and those held out, from `start` to `stop` of the shuffle.

        Where the rows are too few to spare any, all serve as both.
        """
        low, high = np.quantile(self.position, (start, stop), method="lower")

        def is_held(position: NDArray, _: NDArray) -> NDArray:
            return (position >= low) & ((position < high) | (position == low))

        held = self.filter(is_held)
        if len(held) == len(self) or len(self) < 10:
            return self, self
        shuffled = replace(held, index=held.sample(len(held)).index)
        return self.filter(lambda *keys: ~is_held(*keys)), shuffled

    def limit_share(self, share: float) -> float:
        """The share to hold out, lowered where it would be more rows than a choice needs."""
        return min(share, MOST_HELD_OUT / len(self))

    def make_folds(self, n_folds: int, share: float) -> list[tuple["Dataset", "Dataset"]]:
        """Splits that each hold out another `limit_share(share)` of the rows."""
        share = self.limit_share(share)
        return [self.split(k * share, (k + 1) * share) for k in range(n_folds)]

    @staticmethod
    def concatenate(parts: Sequence["Dataset"]) -> "Dataset":
        """Parts of one split as one set."""
        return Dataset(parts[0].columns, np.concatenate([p.index for p in parts]), parts[0].table)


# The rows to train on, and those held out.
Fold = tuple[Dataset, Dataset]
