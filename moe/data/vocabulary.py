"""The labels and constants of the training rows, where a new one would be a surprise."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from moe.data.columns import as_labels
from moe.data.domain import FALSE_ALARMS
from moe.data.features import Features


@dataclass
class Vocabulary:
    """What `in_range` demands of labels and of constant numbers.

    By Good and Turing's estimate, fresh rows bring a new value as often as training rows hold one
    that occurs once. Columns in which that is common are not checked.

    Attributes:
        labels: for each column that is checked, the labels that it may hold.
        constants: whether a number that never varied must keep its value.
    """

    labels: dict[str, list[str]]
    constants: bool

    @classmethod
    def fit(cls, features: Features, table: pd.DataFrame, encoded: NDArray) -> "Vocabulary":
        counts = {name: as_labels(table[name]).value_counts() for name in features.categories}
        singles = pd.Series({name: (count == 1).sum() for name, count in counts.items()})
        # One rare value says little about a short table.
        allowed = max(1.0, FALSE_ALARMS * len(table))
        checked = singles.sort_values(kind="stable").cumsum() <= allowed
        labels = {name: sorted(counts[name].index) for name in checked.index[checked]}
        columns = encoded[:, : len(features.numeric)].T
        few_lone = len(columns) <= allowed or sum(map(_varies_in_one_row, columns)) <= allowed
        return cls(labels, bool(few_lone))

    def contains(
        self, features: Features, numbers: NDArray, labels: dict[str, pd.Series]
    ) -> NDArray:
        inside = np.ones(len(numbers), bool)
        if self.constants:
            # A constant is encoded as 0 whatever comes later, so it is compared here.
            changed = np.isinf(features.scale) & (numbers != features.centre) & ~np.isnan(numbers)
            inside &= ~changed.any(axis=1)
        for name, known in self.labels.items():
            inside &= labels[name].isin(known).to_numpy()
        return inside


def _varies_in_one_row(column: NDArray) -> bool:
    # If it does, one of the first two rows has the usual value.
    return any(np.count_nonzero(column != value) == 1 for value in column[:2])
