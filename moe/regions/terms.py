"""The terms in which a simple expert is linear."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from moe.regions.partition import project

# A bend is a sum of cosines with this many half waves, between ± this many standard deviations.
_HALF_WAVES, _REACH = np.arange(2, 7, dtype="float32"), 2.5
_CONSTANT_WIDTH = 3.0

# It keeps the few rows of a rare label from getting a large coefficient for nothing.
_LEAST_SCALE = 0.3


@dataclass(frozen=True)
class Terms:
    """A constant, a slope for each of some columns, and a smooth bend along a few directions.

    Attributes:
        centre, scale: standardise the columns.
        bends: (bends, encoded columns + 1): planes whose distances are standardised.
        width: of the Gaussian prior on a slope.
        factors: on that width, for each term.
    """

    columns: NDArray
    centre: NDArray
    scale: NDArray
    bends: NDArray
    width: float
    factors: NDArray

    @classmethod
    def fit(cls, x: NDArray, columns: NDArray, width: float) -> "Terms":
        centre, scale = x[:, columns].mean(axis=0), x[:, columns].std(axis=0).clip(_LEAST_SCALE)
        factors = np.append(_CONSTANT_WIDTH, np.ones(len(columns)))
        return cls(columns, centre, scale, np.zeros((0, x.shape[1] + 1), "f"), width, factors)

    def add_bends(self, x: NDArray, directions: NDArray) -> "Terms":
        """With further terms, for a bend along each row of `directions`."""
        along = project(x, directions)
        planes = np.column_stack([directions, -along.mean(axis=1)]) / along.std(axis=1)[:, None]
        factors = np.append(self.factors, np.tile(1 / _HALF_WAVES, len(planes)))
        return replace(self, bends=np.vstack([self.bends, planes], dtype="f"), factors=factors)

    @property
    def n_straight(self) -> int:
        """How many terms come before the bends."""
        return 1 + len(self.columns)

    @property
    def groups(self) -> NDArray:
        """A number for each term, which the terms of one bend share."""
        bends = np.repeat(self.n_straight + np.arange(len(self.bends)), len(_HALF_WAVES))
        return np.concatenate([np.arange(self.n_straight), bends])

    def expand(self, x: NDArray) -> NDArray:
        """(terms, rows). Each term is multiplied by its width, so that all have one prior."""
        slopes = ((x[:, self.columns] - self.centre) / self.scale).T
        along = project(x, self.bends[:, :-1]) + self.bends[:, -1:]
        turns = np.pi * (along.clip(-_REACH, _REACH) + _REACH) / (2 * _REACH)
        bends = np.cos(turns[:, None] * _HALF_WAVES[:, None]).reshape(-1, len(x))
        terms = np.vstack([np.ones((1, len(x))), slopes, bends], dtype="float32")
        return np.multiply(terms, self.width * self.factors[:, None], dtype="float32", order="C")

    def widen(self, factors: NDArray) -> "Terms":
        return replace(self, factors=self.factors * factors)

    def to_planes(self, coefficients: NDArray, n_columns: int) -> NDArray:
        """Straight terms as slopes on all the encoded columns, and then an intercept."""
        scaled = coefficients * self.width * self.factors
        planes = np.zeros((*scaled.shape[:-1], n_columns + 1))
        planes[..., self.columns] = scaled[..., 1:] / self.scale
        planes[..., -1] = scaled[..., 0] - planes[..., self.columns] @ self.centre
        return planes
