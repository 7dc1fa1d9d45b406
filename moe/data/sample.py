"""Labelled rows, with each column in its role."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from moe.data.repeats import join_copies, number_observations
from moe.errors import InputError
from moe.randomness import create_rng

Rows = TypeVar("Rows", pd.DataFrame, pd.Series)


def concat_rows(parts: list[Rows]) -> Rows:
    """Frames or series with the same columns, one below the other.

    Where a column's types differ, pandas 2 ignores the parts that are empty or blank, and warns of
    it. Series that have rows are joined alike by all versions.
    """
    first, *others = parts = [part for part in parts if len(part)] or parts[:1]
    if first.ndim == 1 or all(part.dtypes.equals(first.dtypes) for part in others):
        return pd.concat(parts)
    return pd.concat([pd.concat([part[name] for part in parts]) for name in first], axis=1)


@dataclass(frozen=True)
class Sample:
    """Labelled rows in memory: the features, a target, and what else is known of each row.

    All fields have the same rows. `sample[mask]` selects some of them by position.

    Attributes:
        x: The features, with a column for each.
        y: The target.
        weight: The weight of each row.
        sources: The source of each row, such as the simulation that made it.
        groups: A label that related rows share, so that no split separates them.
        notes: Further columns that are never features, such as the truth of a simulation.
    """

    x: pd.DataFrame
    y: pd.Series
    weight: pd.Series | None = None
    sources: pd.Series | None = None
    groups: pd.Series | None = None
    notes: pd.DataFrame | None = None

    @classmethod
    def numbered(cls, start: int, x: Any, y: Any, *others: Any) -> "Sample":
        """From arrays or frames in the order of the fields, with row numbers from `start`.

        Args:
            start: the number of the first row.
            x, y: the features and the target.
            others: the weights, sources and groups, in that order.
        """
        if not isinstance(x, pd.DataFrame):
            x = pd.DataFrame(x).add_prefix("x")
        if not isinstance(y, pd.DataFrame | pd.Series):
            y = pd.DataFrame(y).add_prefix("y") if np.ndim(y) == 2 else pd.Series(y)
        columns = [x, y, *(None if other is None else pd.Series(other) for other in others)]
        if len(lengths := {len(column) for column in columns if column is not None}) > 1:
            raise InputError(f"The arrays of a chunk must be equally long, not {sorted(lengths)}.")
        return cls(*columns).renumber(start)

    @classmethod
    def joined(cls, parts: list["Sample"]) -> "Sample":
        """Consecutive samples as one. A feature that is labels in any of them stays so.

        Args:
            parts: samples with the same features.
        """
        if any(set(part.x) != set(parts[0].x) for part in parts):
            raise InputError("Every chunk must have the columns of the first.")
        columns = {
            name: concat_rows([getattr(part, name) for part in parts]).infer_objects()
            for name in (field.name for field in fields(cls))
            if getattr(parts[0], name) is not None
        }
        labels = {name for part in parts for name in part.x.select_dtypes("category")}
        return cls(**{**columns, "x": columns["x"].astype(dict.fromkeys(labels, "category"))})

    @property
    def preview(self) -> "Sample":
        """As `Stream.preview`: here it is all the rows."""
        return self

    def chunks(self) -> Iterator["Sample"]:
        """As `Stream.chunks`: here there is one."""
        yield self

    def mapped(self, change: Callable[["Sample"], "Sample"]) -> "Sample":
        """As `Stream.mapped`.

        Args:
            change: makes a new sample from this one.
        """
        return change(self)

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: NDArray | slice) -> "Sample":
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return Sample(**{name: c if c is None else c.iloc[rows] for name, c in columns.items()})

    def renumber(self, start: int = 0) -> "Sample":
        """Replace the index of every field with consecutive row numbers.

        Args:
            start: The number of the first row.
        """
        index = pd.RangeIndex(start, start + len(self))
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return Sample(**{n: c if c is None else c.set_axis(index) for n, c in columns.items()})

    @property
    def weights(self) -> NDArray:
        """Each row's weight, which is 1 where the sample has none."""
        return np.ones(len(self)) if self.weight is None else self.weight.to_numpy(float)

    @cached_property
    def observations(self) -> NDArray:
        """A number for each row, shared only with its copies. See `number_observations`."""
        return number_observations(self.x, self.y)

    @cached_property
    def units(self) -> NDArray:
        """A number from 0 for each independent unit: a group, or a row with its copies."""
        return pd.factorize(join_copies(self.observations, self.groups))[0]

    def find_copies_in(self, other: "Sample") -> NDArray:
        """Which of these rows have a copy among the other's.

        Args:
            other: a sample with the same features.
        """
        observations = number_observations(
            concat_rows([self.x, other.x]), concat_rows([self.y, other.y])
        )
        return np.isin(observations[: len(self)], observations[len(self) :])

    def sample(self, most: int) -> "Sample":
        """Up to `most` rows, in random order.

        Args:
            most: the largest number of rows to return.
        """
        return self[create_rng("row sample").choice(len(self), min(most, len(self)), replace=False)]
