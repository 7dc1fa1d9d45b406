"""Events as the fit of nature's distribution sees them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from moe.randomness import create_rng

# Where the features explain less of the truth than this, a fit magnifies any fault.
WEAK = 0.3


@dataclass(frozen=True)
class Measured:
    """Events, with what networks that did not train on them make of each.

    Attributes:
        estimate: of the target. It is constant where there are only classes.
        probabilities: (events, classes). There is one column where there is only a target.
        x: the features, which only the check of agreement reads.
    """

    estimate: NDArray
    probabilities: NDArray
    weight: NDArray
    x: pd.DataFrame | None

    @staticmethod
    def join(parts: list["Measured"]) -> "Measured":
        """Consecutive events as one set, without their features."""
        arrays = zip(*((p.estimate, p.probabilities, p.weight) for p in parts), strict=True)
        estimate, probabilities, weight = map(np.concatenate, arrays)
        return Measured(estimate, probabilities, weight, None)

    def __len__(self) -> int:
        return len(self.weight)

    def __getitem__(self, rows: NDArray | slice) -> Self:
        parts = {name: part for name, part in vars(self).items() if part is not None}
        return replace(self, **{name: getattr(p, "iloc", p)[rows] for name, p in parts.items()})

    def sample(self, most: int) -> Self:
        """Up to `most` events, in their order."""
        return self[create_rng("event sample").permutation(len(self)) < most]


@dataclass(frozen=True)
class Simulated(Measured):
    """Events whose truth is known.

    Attributes:
        value, kind: the true target, and the true class by number.
        unit: a key that related events share, such as those of one reused shower.
        passed: whether the event passed the cuts. If not, only its truth and weight count.
    """

    value: NDArray
    kind: NDArray
    unit: NDArray
    passed: NDArray

    @property
    def explained(self) -> float:
        """The share of the variance that the networks explain, of the target or else the class."""
        value, kind = self.value[self.passed], self.kind[self.passed]
        if np.ptp(value):
            estimate = self.estimate[self.passed]
            return float(np.corrcoef(value, estimate)[0, 1] ** 2) if np.ptp(estimate) else 0.0
        probabilities, shares = self.probabilities[self.passed], np.bincount(kind) / len(kind)
        errors = (
            np.sum(probabilities**2, axis=1) - 2 * probabilities[np.arange(len(kind)), kind] + 1
        )
        return max(0.0, 1 - errors.mean() / (1 - shares @ shares))
