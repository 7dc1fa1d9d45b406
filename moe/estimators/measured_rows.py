"""The features of unlabelled rows in a file, cut as the labelled ones are."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from moe.data.features import Features
from moe.data.roles import Readable
from moe.data.sample import concat_rows
from moe.estimators.table_rows import get_weights, read_feature_rows
from moe.files import Say
from moe.randomness import create_rng


@dataclass(frozen=True)
class MeasuredRows:
    """See `read_feature_rows` for the attributes."""

    table: Readable
    where: str | None
    weight: str | None
    say: Say
    most_lacking: float = 1.0

    def read(self, features: Features) -> Iterator[tuple[pd.DataFrame, NDArray]]:
        """The features and the weights, in batches."""
        for x, others in read_feature_rows(
            features,
            self.table,
            [self.weight],
            self.where,
            self.say,
            most_lacking=self.most_lacking,
        ):
            weights = get_weights(others, self.weight)
            yield x, np.ones(len(x), "float32") if weights is None else weights

    def sample(self, features: Features, most: int) -> pd.DataFrame:
        reservoir = Reservoir(most)
        for batch in self.read(features):
            reservoir.add(*batch)
        return reservoir.take()[0]


class Reservoir:
    """A random sample of rows that come in batches: those that draw the least numbers."""

    def __init__(self, most: int) -> None:
        self._most, self._limit, self._rng = most, 1.0, create_rng("reservoir")
        self._parts: list[tuple[pd.DataFrame, NDArray, NDArray]] = []

    def add(self, x: pd.DataFrame, weights: NDArray) -> None:
        draws = self._rng.random(len(x))
        self._parts.append(_keep_below(x, weights, draws, self._limit))
        if sum(len(part[0]) for part in self._parts) > 2 * self._most:
            self.take()

    def take(self) -> tuple[pd.DataFrame, NDArray]:
        frames, *arrays = zip(*self._parts, strict=True)
        weights, draws = map(np.concatenate, arrays)
        if len(draws) > self._most:
            self._limit = np.partition(draws, self._most)[self._most]
        self._parts = [_keep_below(concat_rows(list(frames)), weights, draws, self._limit)]
        return self._parts[0][:2]


def _keep_below(
    x: pd.DataFrame, weights: NDArray, draws: NDArray, limit: float
) -> tuple[pd.DataFrame, NDArray, NDArray]:
    kept = draws < limit
    return x[kept], weights[kept], draws[kept]
