"""A classifier's answers for weighted rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

LEAST_PROBABILITY = 1e-9


@dataclass(frozen=True, kw_only=True)
class EventSelection:
    """How to bin, cut and weight events. Each field has a flag of its name."""

    by: str | None = None
    where: str | None = None
    weight: str | None = None
    reweight: str | None = None
    energy: str | None = None
    units: str | None = None
    source: str | None = None


@dataclass(frozen=True)
class Events:
    """A classifier's probabilities for some events, and what else `composition` needs of them.

    Attributes:
        probabilities: The class probabilities, of shape (rows, classes). If the simulated rows were
            shared out among several networks, measured rows have the answers of all of them, of
            shape (rows, networks, classes).
        weights: The weight of each row. This and the other fields have shape (rows,).
        true: The number of each simulated row's true class, counted from 0.
        values: The quantity that the rows are binned by.
        groups: A label that related rows share, such as those of one reused shower.
        sources: A label for the hadronic model of each simulated row.
    """

    probabilities: NDArray
    weights: NDArray | None = None
    true: NDArray | None = None
    values: NDArray | None = None
    groups: NDArray | None = None
    sources: NDArray | None = None

    def __len__(self) -> int:
        return len(self.probabilities)

    def __getitem__(self, rows: NDArray) -> "Events":
        return Events(*(None if a is None else np.asarray(a)[rows] for a in vars(self).values()))  # type: ignore[arg-type]

    @property
    def shares(self) -> NDArray:
        """The weights, scaled to a sum of 1."""
        weights = np.ones(len(self)) if self.weights is None else np.asarray(self.weights, float)
        return weights / weights.sum()

    @property
    def effective_rows(self) -> float:
        """How many unweighted rows would be as precise as these (Kish's count)."""
        return float(1 / np.sum(self.shares**2))

    def covariance(self, terms: NDArray) -> NDArray:
        """Estimate the covariance matrix of a sum over the rows, in which a group counts as one.

        Args:
            terms: Each row's terms of the sum, of shape (rows, quantities), with a mean of 0.
        """
        if self.groups is None:
            return terms.T @ terms
        sums = pd.DataFrame(terms).groupby(self.groups).sum().to_numpy()
        # A few groups cannot measure every direction, so the rows make up for them.
        return sums.T @ sums + min(1, terms.shape[1] / len(sums)) * terms.T @ terms


def rescale(probabilities: NDArray, factors: NDArray) -> NDArray:
    """The probabilities under other priors, averaged over any networks: (rows, classes)."""
    each = probabilities.reshape(len(probabilities), -1, len(factors)).swapaxes(0, 1)
    total = np.zeros(each.shape[1:])
    for one in each:
        scaled = (one.astype(float) + LEAST_PROBABILITY) * factors
        total += scaled / scaled.sum(axis=1, keepdims=True)
    return total / len(each)
