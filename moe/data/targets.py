"""From a user's targets to what a network learns, and back."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from moe import limits
from moe.backend import Tensor
from moe.data.columns import as_native_array
from moe.data.sample import Sample
from moe.errors import InputError, argument


@dataclass
class Quantities:
    """Regression targets, standardised.

    Attributes:
        flat: whether y came as (rows,), as predictions then do.
        floor: the least σ, in standard deviations. It follows the spacing of the target's values,
            so that the likelihood cannot spike on integers or a cap.
        log: whether the units of training are those of the targets' common logarithms.
    """

    names: list[str]
    centre: list[float]
    scale: list[float]
    flat: bool
    floor: float
    log: bool = False

    @staticmethod
    def convert(y: ArrayLike) -> NDArray:
        y = as_native_array(y)
        if y.dtype.kind == "c":
            raise InputError("Complex data not supported in y.")
        try:
            y = y.astype(float)
        except (TypeError, ValueError):
            raise InputError("y must hold numbers. Use a classifier for labels.") from None
        if y.ndim not in (1, 2):
            raise InputError(f"y must be (rows,) or (rows, targets), not {y.shape}.")
        return y

    @classmethod
    def fit(cls, y: pd.Series | pd.DataFrame, weights: NDArray, log: bool) -> "Quantities":
        names, columns = list(pd.DataFrame(y)), y.to_numpy().reshape(len(y), -1)
        columns = take_logarithm(columns) if log else columns
        centre = np.average(columns, axis=0, weights=weights)
        scale = np.sqrt(np.average((columns - centre) ** 2, axis=0, weights=weights))
        constant = np.ptp(columns, axis=0) == 0
        scale = np.where(constant, 1e-12 * np.maximum(np.abs(centre), 1e-12), scale)
        floors = []
        for column in columns.T / scale[:, None]:
            values = np.unique(column)
            spread = np.subtract(*np.quantile(values, (0.75, 0.25))) or 1.0
            repeats = len(values) > 1 and len(values) < len(column) / 2
            spacing = np.median(np.diff(values)) if repeats else 0.0
            floors.append(max(2e-3 * min(1.0, spread), min(0.3 * spacing, 0.1), 1e-6))
        # Two digits are enough, and let fits on like data share a compiled program.
        floor = float(2.0 ** np.round(np.log2(min(floors))))
        return cls(names, centre.tolist(), scale.tolist(), y.ndim == 1, floor, log)

    @property
    def units(self) -> int:
        return len(self.names)

    def encode(self, y: ArrayLike) -> NDArray:
        if isinstance(y, pd.DataFrame) and sorted(map(str, y)) == sorted(self.names):
            y = y.rename(columns=str)[self.names]
        y = self.convert(y)
        if not np.isfinite(y).all():
            raise InputError("y holds NaN or infinite values. Drop those rows.")
        y = take_logarithm(y) if self.log else y
        return ((y.reshape(len(y), -1) - self.centre) / self.scale).astype("float32")

    def decode(self, values: Tensor) -> Tensor:
        """From a network's outputs to the units of training."""
        return values * np.array(self.scale) + np.array(self.centre)

    def to_user_units(self, values: Tensor) -> Tensor:
        """From the units of training."""
        return 10.0**values if self.log else values

    @property
    def training_names(self) -> list[str]:
        return [f"log10({name})" for name in self.names] if self.log else self.names


def take_logarithm(y: NDArray) -> NDArray:
    if (y <= 0).any():
        raise InputError(
            f"The target is {np.nanmin(y):g} in some rows, which has no logarithm. Leave them out, "
            f"or train without {argument('log_target')}."
        )
    return np.log10(y)


@dataclass
class Classes:
    """Class labels, numbered in sorted order.

    Attributes:
        shares: each class's weighted share of the training rows.
    """

    names: list[str]
    labels: list[Any]
    dtype: str
    shares: list[float]

    @staticmethod
    def convert(y: ArrayLike) -> NDArray:
        labels = column_or_1d(as_native_array(y), warn=True)
        if labels.dtype == object and not pd.isna(labels).any():
            return np.asarray(pd.Series(labels).infer_objects())
        return labels

    @classmethod
    def fit(cls, y: pd.Series, chunks: Iterable[Sample]) -> "Classes":
        """The classes in y, with their shares of all the rows, of which y may be a sample."""
        values = y.to_numpy(y.attrs.get("dtype"))
        try:
            check_classification_targets(values)
        except ValueError as error:
            raise InputError(str(error)) from None
        labels = pd.factorize(values, sort=True)[1]
        if len(labels) < 2:
            raise InputError(
                f"y holds only one class, {labels[0]}. A classifier needs two or more."
            )
        limits.check("Classes in y", len(labels), limits.CLASSES, "Is this a regression?")
        target = cls([str(y.name)], labels.tolist(), values.dtype.str, [])
        totals = np.zeros(len(labels))
        for chunk in chunks:
            counted = chunk.weights > 0
            codes = target.encode(chunk.y[counted])[:, 0].astype(int)
            totals += np.bincount(codes, chunk.weights[counted], len(totals))
        target.shares = (totals / totals.sum()).tolist()
        return target

    @property
    def units(self) -> int:
        return len(self.labels)

    @property
    def classes(self) -> NDArray:
        return np.array(self.labels, self.dtype)

    def encode(self, y: ArrayLike) -> NDArray:
        y = self.convert(y)
        codes = pd.Index(self.classes).get_indexer(y)
        if (codes < 0).any():
            raise InputError(f'y holds the class "{y[codes < 0][0]}", which no training row has.')
        return codes.astype("float32")[:, None]

    def decode(self, probabilities: Tensor) -> Tensor:
        """Probabilities have no units."""
        return probabilities
