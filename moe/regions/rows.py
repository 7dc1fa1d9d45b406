"""Rows as the search reads them, and what it knows about their columns."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from moe.data.encoded import Dataset
from moe.data.features import Features


@dataclass(frozen=True)
class Rows:
    """Encoded rows in single precision.

    Attributes:
        x: (rows, columns).
        target: (units, rows); one-hot for classes, of which two need only the second's
            row. Sums over a short first axis are the fastest.
        weights: with a mean of 1.
    """

    x: NDArray
    target: NDArray
    weights: NDArray
    classify: bool

    @classmethod
    def of(cls, rows: Dataset, n_classes: int | None) -> "Rows":
        target = rows.y.T if n_classes is None else np.arange(n_classes)[:, None] == rows.y.T
        target = target[1:] if n_classes == 2 else target
        weights = (rows.weight / rows.weight.mean()).astype("float32")
        return cls(rows.x, np.ascontiguousarray(target, "float32"), weights, n_classes is not None)

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: NDArray | slice) -> "Rows":
        weights, target = self.weights[index], np.ascontiguousarray(self.target[:, index])
        return Rows(self.x[index], target, weights / weights.mean(), self.classify)

    def reduce_target(self, most: int) -> "Rows":
        """With the rarest classes as one, or with the targets' leading principal components."""
        if len(self.target) <= most:
            return self
        if self.classify:
            common = self.target[np.argsort(-self.target @ self.weights)[: most - 1]]
            return replace(self, target=np.vstack([common, 1 - common.sum(axis=0)]))
        components = np.linalg.eigh(self.target @ self.target.T)[1][:, ::-1][:, :most]
        scale = np.sqrt(most / len(self.target), dtype="float32")
        return replace(self, target=scale * components.T @ self.target)


@dataclass(frozen=True)
class Inputs:
    """The encoding of the columns, and those that the manager and the experts may read."""

    features: Features
    manager_columns: tuple[int, ...] | None = None
    expert_columns: tuple[int, ...] | None = None

    @property
    def first_label(self) -> int:
        """The columns before this one are numbers, or flags for missing numbers."""
        return len(self.features.knee) + len(self.features.flagged)

    def list_label_columns(self) -> list[NDArray]:
        """The indicators of each text column."""
        counts = [len(kept) for kept in self.features.categories.values()]
        edges = self.first_label + np.cumsum([0, *counts])
        return np.split(np.arange(edges[-1]), edges)[1:-1]


def keep_allowed(columns: NDArray, allowed: tuple[int, ...] | None) -> NDArray:
    return columns if allowed is None else columns[np.isin(columns, allowed)]
