"""From a user's columns to the numbers that a network reads."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from moe import checks, limits
from moe.backend import Tensor
from moe.data.columns import (
    as_labels,
    as_numbers,
    classify_time,
    describe_infinite,
    holds_labels,
    take_rows,
)
from moe.data.expert_columns import REST, ExpertColumns
from moe.errors import InputError
from moe.io.tables import dates
from moe.io.tables.cells import NOT_A_LABEL
from moe.io.tables.names import column_named
from moe.parallel import in_parallel
from moe.randomness import create_rng

_MOST_CATEGORIES = 1_000
# A manager over given experts has no use for rare labels, which are too few rows for a region.
_MOST_MANAGER_CATEGORIES = 50
_MOST_INDICATOR_CELLS = 10**8
_SAMPLE_ROWS = 100_000
_BLOCK_CELLS = 2**20
_FLOATS = {np.dtype("float32"), np.dtype("float64")}


class Cells(NamedTuple):
    """Rows of features: the numbers as a matrix, and the labels by name."""

    numbers: NDArray
    labels: dict[str, pd.Series]


@dataclass
class Features:
    """The encoding of the features, as fitted on training rows.

    The encoded columns are the scaled numbers, then a flag for each number that was ever missing,
    then an indicator for each category.

    Attributes:
        names: of all features, in the order of training.
        categories: the labels kept for each categorical feature.
        knee: where positive, the number is taken as asinh(x / knee), a logarithm that allows
            zero and negative values.
        centre, scale: standardise each number. A constant has an infinite scale.
        flagged: which numbers had missing values.
        compress: whether far values are pulled in, which a linear model must not do.
        times: the numbers that were dates or durations: "date", "duration", or for dates that
            were written like 31/01/2020, "day first" or "month first".
        experts: the columns that hold other models' predictions. They are encoded linearly, and
            may always be missing.
    """

    names: list[str]
    categories: dict[str, list[str]]
    knee: list[float]
    centre: list[float]
    scale: list[float]
    flagged: list[int]
    compress: bool
    times: dict[str, str] = field(default_factory=dict)
    experts: ExpertColumns = field(default_factory=dict)

    @classmethod
    def fit(
        cls, x: pd.DataFrame, compress: bool, experts: ExpertColumns | None = None
    ) -> "Features":
        limits.check("Features", x.shape[1], limits.FEATURES, "Choose fewer.")
        labelled = [name for name in x if holds_labels(x[name])]
        most = max(16, min(_MOST_CATEGORIES, _MOST_INDICATOR_CELLS // (len(x) * len(labelled) + 1)))
        most = min(most, _MOST_MANAGER_CATEGORIES) if experts else most
        categories = {name: _find_commonest(name, as_labels(x[name]), most) for name in labelled}
        features = cls(list(x.columns), categories, [], [], [], [], compress, {}, experts or {})
        sample: NDArray | slice = slice(None)
        if len(x) > _SAMPLE_ROWS:
            sample = create_rng("scaling sample").choice(len(x), _SAMPLE_ROWS, replace=False)
        predictions = features.predictions
        for k, name in enumerate(features.numeric):
            if kind := classify_time(x[name], x.attrs.get("date_orders", {}).get(name)):
                features.times[name] = kind
            values = as_numbers(x[name], features.date_order(name))
            if name in predictions or np.isnan(values).any():
                features.flagged.append(k)
            # A rare value may be absent from the sample, and then the whole column is needed.
            rows = sample if len(np.unique(values[sample][:1_000])) > 2 else slice(None)
            knee, centre, scale = _fit_scaling(values[rows], compress and name not in predictions)
            if name in predictions and np.isinf(scale):
                scale = abs(centre) or 1.0
            features.knee.append(knee)
            features.centre.append(centre)
            features.scale.append(scale)
        return features

    @property
    def numeric(self) -> list[str]:
        return [name for name in self.names if name not in self.categories]

    @property
    def predictions(self) -> set[str]:
        """The names of all the experts' columns."""
        return {name for columns in self.experts.values() for name in columns} - {REST}

    @cached_property
    def expert_members(self) -> NDArray:
        """(numbers, experts): whether a number is one of an expert's columns."""
        members = [[name in own for own in self.experts.values()] for name in self.numeric]
        return np.reshape(members, (len(members), len(self.experts))).astype(bool)

    def find_abstentions(self, encoded: NDArray) -> NDArray:
        """(rows, experts): whether an expert's columns have a blank."""
        flags = encoded[:, len(self.knee) : len(self.knee) + len(self.flagged)]
        return flags @ self.expert_members[self.flagged] > 0

    def find_unanswerable(self, numbers: NDArray) -> NDArray:
        """The rows that lack a number which no training row lacked, or every expert's."""
        lacking = np.asarray(self.find_unexpected_blanks(numbers).any(axis=1))
        if self.experts:
            lacking |= (np.isnan(numbers) @ self.expert_members).all(axis=1)
        return lacking

    @property
    def bounds(self) -> NDArray:
        """How far each number may lie from its centre before it overflows a network's floats."""
        return 1e30 * np.minimum(self.scale, 1e270)

    def date_order(self, name: str) -> str | None:
        """Whether the day or the month came first in the training rows, if they showed it."""
        kind = self.times.get(name)
        return kind if kind in (dates.DAY_FIRST, dates.MONTH_FIRST) else None

    def aliases(self, name: str) -> dict[str, str]:
        """Other spellings of a feature's labels: 1.0 for 1, and NA for a blank."""
        kept = self.categories[name]
        aliases = dict.fromkeys(NOT_A_LABEL, "")
        for label in kept:
            if whole := re.fullmatch(r"(-?\d+)(\.0)?", label):
                aliases[whole[1] if whole[2] else f"{label}.0"] = label
        return {alias: aliases[alias] for alias in sorted(aliases.keys() - {"", *kept})}

    @property
    def encoded_names(self) -> list[str]:
        numeric = self.numeric
        flags = [f"{numeric[k]} is missing" for k in self.flagged]
        labels = [f"{name} = {c}" for name, kept in self.categories.items() for c in kept]
        return [*numeric, *flags, *labels]

    @cached_property
    def indicator_slices(self) -> dict[str, slice]:
        """The encoded columns of each categorical feature."""
        counts = [len(self.knee) + len(self.flagged), *map(len, self.categories.values())]
        edges = pairwise(accumulate(counts))
        return {name: slice(*ends) for name, ends in zip(self.categories, edges, strict=True)}

    def find_columns(
        self, argument: str, chosen: Iterable[str | int] | None
    ) -> tuple[int, ...] | None:
        """The encoded columns of the features that are chosen by name or by position."""
        if chosen is None:
            return None
        if isinstance(chosen, Iterator):
            raise InputError(f"{argument} is read more than once, so pass a list, not an iterator.")
        chosen = [chosen] if isinstance(chosen, str) else list(chosen)
        positions = [
            c
            if not isinstance(c, str)
            else self.names.index(column_named(c, self.names, f"For {argument}, X"))
            for c in chosen
        ]
        if (last := max(checks.columns(argument, positions) or ())) >= len(self.names):
            raise InputError(f"{argument} names column {last}, but X has {len(self.names)}.")
        numeric, names = self.numeric, {self.names[k] for k in positions}
        labels = [name for name, kept in self.categories.items() for _ in kept]
        owners = [*numeric, *(numeric[k] for k in self.flagged), *labels]
        return tuple(k for k, owner in enumerate(owners) if owner in names)

    def to_frame(self, x: pd.DataFrame | NDArray) -> pd.DataFrame:
        """The features alone, in the order of training, as floats and labels."""
        numbers, labels = self.parse(x)
        frame = pd.DataFrame(numbers, columns=self.numeric)
        return frame.assign(**{name: column.array for name, column in labels.items()})[self.names]

    def parse(self, x: pd.DataFrame | NDArray) -> Cells:
        if isinstance(x, pd.DataFrame) and list(x) == self.numeric == self.names:
            # Taking a wide table column by column would cost more than encoding it.
            x = x.to_numpy() if set(x.dtypes) <= _FLOATS else x
        if isinstance(x, np.ndarray):
            if x.dtype.kind in "fiub" and not self.categories:
                if np.isinf(x).any():
                    raise describe_infinite(self.names[np.isinf(x).any(axis=0).argmax()])
                return Cells(x.astype(float, copy=False), {})
            x = pd.DataFrame(x, columns=self.names)
        columns = list(x.columns)
        numbers = np.empty((len(x), len(self.knee)), order="F")
        for k, name in enumerate(self.numeric):
            numbers[:, k] = as_numbers(x[column_named(name, columns, "X")], self.date_order(name))
        labels = {
            name: as_labels(x[column_named(name, columns, "X")], self.aliases(name))
            for name in self.categories
        }
        return Cells(numbers, labels)

    def encode(self, x: pd.DataFrame | NDArray, order: NDArray | None = None) -> NDArray:
        """`encode_cells` for any number of rows, in blocks.

        Args:
            order: a permutation of the rows, in which they are returned.
        """
        width = len(self.encoded_names)
        encoded = np.empty((len(x), width), "float32")
        step = max(1, _BLOCK_CELLS // max(1, width))

        places = np.arange(len(x)) if order is None else np.argsort(order)

        def fill(start: int) -> None:
            block = slice(start, start + step)
            encoded[places[block]] = self.encode_cells(self.parse(take_rows(x, block)))

        in_parallel(fill, range(0, len(x), step))
        return encoded

    def encode_cells(self, cells: Cells) -> NDArray:
        at = len(self.knee) + len(self.flagged)
        width = at + sum(map(len, self.categories.values()))
        encoded = np.zeros((len(cells.numbers), width), "float32")
        encoded[:, :at] = self.scale_numbers(cells.numbers)
        for name, kept in self.categories.items():
            codes = pd.Index(kept).get_indexer(cells.labels[name])
            rows = np.flatnonzero(codes >= 0)
            encoded[rows, self.indicator_slices[name].start + codes[rows]] = 1
        return encoded

    def straighten(self, encoded: NDArray) -> NDArray:
        """Encoded rows whose numbers are linear in the user's own again."""
        n, has_knee = len(self.knee), np.array(self.knee) > 0
        values = encoded[:, :n].astype(float)
        if self.compress:
            values = 3 * np.sinh(values.clip(-30, 30) / 3)
        logs = values[:, has_knee] * np.compress(has_knee, self.scale)
        values[:, has_knee] = np.sinh((logs + np.compress(has_knee, self.centre)).clip(-30, 30))
        return np.hstack([values, encoded[:, n:]], dtype="float32")

    def find_unexpected_blanks(self, numbers: NDArray) -> NDArray:
        """Which numbers are missing from a column that had no blanks in training."""
        blank = np.isnan(numbers)
        blank[:, self.flagged] = False
        return blank

    def scale_numbers(self, numbers: Tensor, xp: Any = np) -> Tensor:
        """The encoded numbers and their flags. `xp` is NumPy, or its stand-in for an export."""
        missing = xp.isnan(numbers)
        knee = np.array(self.knee)
        if knee.any():
            numbers = xp.where(knee > 0, xp.arcsinh(numbers / np.where(knee > 0, knee, 1)), numbers)
        values = xp.where(missing, 0.0, (numbers - np.array(self.centre)) / np.array(self.scale))
        if self.compress:
            compressed, is_linear = 3 * xp.arcsinh(values / 3), self.expert_members.any(axis=1)
            values = xp.where(is_linear, values, compressed) if self.experts else compressed
        if not self.flagged:
            return values
        flags = xp.where(missing, 1.0, 0.0)
        return xp.concatenate([values, xp.take(flags, np.array(self.flagged), axis=1)], axis=1)


def _find_commonest(name: str, labels: pd.Series, most: int) -> list[str]:
    totals = labels.value_counts().sort_index()
    limits.check(
        f'Different labels in column "{name}"',
        len(totals),
        limits.CATEGORIES,
        "Leave the column out if it names rows.",
    )
    if len(totals) > 50:
        # A label seen once teaches nothing, and leaving it out trains the case "unseen label".
        totals = totals[totals > 1]
    return sorted(totals.nlargest(most).index)


def _fit_scaling(values: NDArray, compress: bool) -> tuple[float, float, float]:
    """A number's knee, centre and scale, none of them moved much by outliers."""
    values = values[~np.isnan(values)]
    if not len(values) or values.min() == values.max():
        return 0.0, float(values[0]) if len(values) else 0.0, np.inf

    def find_quantiles(of: NDArray, *levels: float) -> NDArray:
        return np.quantile(of, levels, method="inverted_cdf")

    knee = 0.0
    if compress:
        low, middle, high = find_quantiles(np.abs(values[values != 0]), 0.05, 0.5, 0.95)
        if low < middle < high:
            lopsided = np.log((high - middle) / (middle - low))
            lopsided_in_logs = abs(np.log(np.log(high / middle) / np.log(middle / low)))
            if lopsided > (lopsided_in_logs + 0.3 if values.min() >= 0 else 3):
                knee = float(low / 2)
                values = np.arcsinh(values / knee)
    low, lower, upper, high = find_quantiles(values, 0.01, 0.1, 0.9, 0.99)
    if upper > lower:
        low, high = max(low, 2 * lower - upper), min(high, 2 * upper - lower)
    if high > low:
        values = np.clip(values, low, high)
    return knee, float(values.mean()), float(values.std())
