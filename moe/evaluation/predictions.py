"""What a model said of some labelled rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from moe.data.sample import Sample
from moe.data.targets import take_logarithm
from moe.evaluation.baselines import Baseline

_BLOCK_ROWS = 16_384


@dataclass(frozen=True)
class Prediction:
    """An estimate or a likeliest class for each row.

    Attributes:
        value: blank where the model abstains.
        std, cdf: a regressor's error bars, if it has any, and its predictive cdf at the truth.
        probabilities: a classifier's, with a column for each class.
        log: whether errors are those of the common logarithm, as `std` then is.
    """

    value: NDArray
    std: NDArray | None = None
    cdf: NDArray | None = None
    probabilities: pd.DataFrame | None = None
    log: bool = False

    @classmethod
    def of(cls, model: Any, rows: Sample) -> "Prediction":
        if isinstance(model, Baseline):
            values = model.compute(rows.x)
            if model.classes_ is None:
                return cls(values[:, 0], log=model.log)
            return cls.of_classes(pd.DataFrame(values, columns=model.classes_))
        if hasattr(model, "predict_proba"):
            return cls.of_classes(pd.DataFrame(model.predict_proba(rows.x), columns=model.classes_))
        blocks = []
        for start in range(0, len(rows), _BLOCK_ROWS):
            block = rows[start : start + _BLOCK_ROWS]
            found, log = model.predict_distribution(block.x), model.target_.log
            # A model may have been fitted on a target of shape (rows, 1).
            truth = block.y.to_numpy(float).reshape(-1 if model.target_.flat else (-1, 1))
            cdf, found = found.cdf(truth).ravel(), found.take_log10() if log else found
            value = model.target_.to_user_units(found.mean().ravel())
            blocks.append(cls(value, found.std().ravel(), cdf, log=log))
        return cls.joined(blocks)

    @classmethod
    def of_classes(cls, probabilities: pd.DataFrame) -> "Prediction":
        likeliest = probabilities.columns.to_numpy()[probabilities.to_numpy().argmax(axis=1)]
        if (abstains := probabilities.isna().any(axis=1)).any():
            likeliest = np.where(abstains, np.array(None), likeliest)
        return cls(likeliest, probabilities=probabilities)

    @classmethod
    def joined(
        cls, parts: list["Prediction"], order: NDArray | slice = slice(None)
    ) -> "Prediction":
        """Consecutive rows' predictions as one. A class that a part lacks has no probability."""
        if frames := [part.probabilities for part in parts if part.probabilities is not None]:
            classes = sorted(set().union(*frames))
            frame = pd.concat([one.reindex(columns=classes, fill_value=0.0) for one in frames])
            return cls.of_classes(frame.iloc[order].reset_index(drop=True))
        names = ("value",) if parts[0].std is None else ("value", "std", "cdf")
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(p, name) for p in parts])[order] for name in names
        }
        return replace(parts[0], **columns)

    def __getitem__(self, rows: NDArray) -> "Prediction":
        return Prediction.joined([self], rows)

    def to_scored_units(self, values: ArrayLike) -> NDArray:
        """Estimates or true values, as errors are measured between them."""
        values = np.asarray(values, float)
        return take_logarithm(values) if self.log else values

    @property
    def answered(self) -> NDArray:
        return ~pd.isna(self.value)

    @property
    def classes(self) -> list[Any]:
        return [] if self.probabilities is None else list(self.probabilities.columns)
