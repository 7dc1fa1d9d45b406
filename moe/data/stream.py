"""Labelled rows that do not fit in memory."""

import copy
import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from moe import limits
from moe.data.sample import Sample
from moe.data.spool import Spool
from moe.errors import InputError
from moe.files import PathLike
from moe.randomness import create_rng

_SURVEYED_ROWS, _SURVEYED_CELLS = 200_000, 5 * 10**6
_ROWS_OF_A_LABEL = 50


@dataclass(frozen=True)
class Survey:
    """What represents a stream in memory.

    Attributes:
        rows: a uniform sample, with the rows that it must not miss: each column's extremes, a
            blank if it has any, a negative weight, and some of each class and source.
        share: weights that make them a fair sample: 1, or for one of the latter the share of
            all rows that was drawn.
        total: how many rows the stream has.
    """

    rows: Sample
    share: NDArray
    total: int


class Stream:
    """Labelled rows that do not fit in memory. Give it to an estimator's `fit` as X, alone.

    The chunks are read once, into a temporary file that is gone when this object or the process is.

    Args:
        chunks: An iterable of parts of the table. Each is a `Sample`, or a tuple (X, y) in which
            sample_weight, sources and groups may follow.
        folder: A folder on a disk with room for the rows twice over. By default it is the system's
            temporary folder.

    Examples:
        >>> import moe
        >>> parts = (moe.datasets.toy(100, seed=seed) for seed in range(3))
        >>> len(moe.tables.Stream((part[["x1", "x2"]], part["M"]) for part in parts))
        300
    """

    def __init__(self, chunks: Iterable[Any], folder: PathLike | None = None) -> None:
        self._store(_number_chunks(chunks), folder)

    @classmethod
    def from_numbered_samples(cls, chunks: Iterable[Sample], folder: PathLike) -> "Stream":
        """Create a stream that keeps its chunks' index, which holds distinct row numbers.

        Args:
            chunks, folder: As in the constructor.
        """
        stream = cls.__new__(cls)
        stream._store(chunks, folder)
        return stream

    def _store(self, chunks: Iterable[Sample], folder: PathLike | None) -> None:
        self.folder = folder
        self._spool = Spool(folder)
        self._stored: list[range] = []
        self._changes: tuple[Callable[[Sample], Sample], ...] = ()
        for chunk in chunks:
            self._stored.append(self._spool.append(pickle.dumps(chunk, pickle.HIGHEST_PROTOCOL)))

    @property
    def preview(self) -> Sample:
        """The rows that represent the stream in memory. See `Survey`."""
        return self.survey.rows

    def __iter__(self) -> Iterator[Sample]:
        return self.chunks()

    def chunks(self) -> Iterator[Sample]:
        """All the rows, in the order in which they came."""
        for offsets in self._stored:
            chunk = pickle.loads(self._spool.read(offsets))
            for change in self._changes:
                chunk = change(chunk)
            if len(chunk):
                yield chunk

    def __len__(self) -> int:
        return self.survey.total

    def mapped(self, change: Callable[[Sample], Sample]) -> "Stream":
        """The stream with each chunk changed as it is read.

        Args:
            change: makes a new sample from each chunk.
        """
        mapped = copy.copy(self)
        vars(mapped).pop("survey", None)
        mapped._changes = (*self._changes, change)
        return mapped

    @cached_property
    def survey(self) -> Survey:
        """A sample of the rows that fits in memory, from one pass over the stream."""
        # Each row draws a number, and those under a falling bar are kept.
        rng, bar, total = create_rng("stream sample"), 1.0, 0
        parts: list[Sample] = []
        draws: list[NDArray] = []
        for chunk in self:
            most = _count_surveyed(chunk)
            drawn, total = rng.random(len(chunk)), total + len(chunk)
            bar = min(bar, most / total)
            kept = (drawn < bar) | _find_essential_rows(chunk)
            parts.append(chunk[kept])
            draws.append(drawn[kept])
            if sum(map(len, draws)) > 2 * most:
                parts, draws = _thin_out(parts, draws, bar)
        if not total:
            raise InputError("The stream has no rows.")
        (rows,), _ = _thin_out(parts, draws, bar)
        return Survey(rows, np.where(_find_essential_rows(rows), bar, 1.0), total)


def _number_chunks(chunks: Iterable[Any]) -> Iterator[Sample]:
    """Convert the chunks to samples whose index counts the rows, whatever index they had."""
    start = 0
    for chunk in chunks:
        if isinstance(chunk, tuple | list) and 2 <= len(chunk) <= 5:
            sample = Sample.numbered(start, *chunk)
        elif isinstance(chunk, Sample):
            sample = chunk.renumber(start)
        else:
            raise InputError(f"Each chunk must be (X, y), not a {type(chunk).__name__}.")
        yield sample
        start += len(sample)


def _count_surveyed(rows: Sample) -> int:
    return min(_SURVEYED_ROWS, _SURVEYED_CELLS // max(1, rows.x.shape[1]))


def _thin_out(
    parts: list[Sample], draws: list[NDArray], bar: float
) -> tuple[list[Sample], list[NDArray]]:
    rows, drawn = Sample.joined(parts), np.concatenate(draws)
    kept = (drawn < bar) | _find_essential_rows(rows)
    return [rows[kept]], [drawn[kept]]


def _find_essential_rows(rows: Sample) -> NDArray:
    """Which rows a sample must not miss."""
    essential = np.zeros(len(rows), bool)
    essential[rows.weights.argmin()] = rows.weights.min() < 0
    for _, column in (*rows.x.items(), *pd.DataFrame(rows.y).items()):
        blank = column.isna().to_numpy()
        essential[blank.argmax()] = True
        if column.dtype.kind in "iufbM" and not blank.all():
            values = column if blank.any() else column.array.to_numpy()
            essential[[values.argmin(), values.argmax()]] = True
    for labels in (rows.y, rows.sources):
        if isinstance(labels, pd.Series) and labels.head(5_000).nunique() <= limits.CLASSES:
            codes = pd.Series(pd.factorize(labels)[0])
            each = min(_ROWS_OF_A_LABEL, _count_surveyed(rows) / (codes.max() + 2))
            first = codes.groupby(codes).cumcount() < each
            essential |= (first & (codes <= limits.CLASSES)).to_numpy()
    return essential
