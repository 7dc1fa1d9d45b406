"""From labelled rows, in memory or on disk, to a fitted schema and an encoded data set."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from moe import limits
from moe.data.arguments import check_chunk, find_usable
from moe.data.columns import as_labels
from moe.data.domain import Domain
from moe.data.encoded import Columns, Dataset
from moe.data.expert_columns import ExpertColumns
from moe.data.features import Features
from moe.data.keys import draw_positions, row_keys, spread_positions
from moe.data.lifting import Lift
from moe.data.outliers import Labelled, split_outliers
from moe.data.placeholders import describe_placeholders
from moe.data.repeats import join_copies, rank_values, repeats_are_copies
from moe.data.sample import Sample
from moe.data.schema import Schema
from moe.data.shuffled_file import ShuffledFile
from moe.data.stream import Stream
from moe.data.targets import Classes, Quantities
from moe.data.vocabulary import Vocabulary
from moe.io.tables.formulas import Formulas
from moe.parallel import serial_algebra
from moe.randomness import create_rng


@dataclass(frozen=True)
class Preparation:
    """How rows are prepared.

    Attributes:
        compress: see `Features`.
        lift: whether to even out the weights between regions. See `Lift`.
        named: whether the user named the columns.
        experts: the columns that hold other models' predictions.
        formulas: those of the derived columns, which the rows have already.
    """

    classify: bool
    keep_outliers: bool = False
    compress: bool = True
    lift: bool = True
    named: bool = True
    experts: ExpertColumns | None = None
    log_target: bool = False
    formulas: Formulas = field(default_factory=Formulas)


def prepare(
    rows: Sample | Stream, how: Preparation, seed: int, schema: Schema | None = None
) -> tuple[Schema, Dataset]:
    """Encode the rows that `gather_rows` gave, by this schema or by one that is fitted on them.

    A stream is fitted and split by its preview, and networks then train on all of it.
    """
    rows = screen_rows(rows, how.classify, how.keep_outliers)
    if isinstance(rows, Stream):
        by_value = repeats_are_copies(rows.preview.x, rows.preview.y)
        sample = _key_chunk(rows.preview, how.classify, by_value)
        order = np.arange(len(sample))
        share = rows.survey.share[find_usable(rows.preview)]
    else:
        sample, order = _merge_copies(rows)
        share = np.ones(len(sample))

    def place(seed: int, strata: NDArray | None = None) -> NDArray:
        groups = np.asarray(sample.groups)[order]
        if isinstance(rows, Stream):
            return draw_positions(groups, seed)
        return spread_positions(groups, strata, create_rng("validation split", seed))

    features = schema.features if schema else Features.fit(sample.x, how.compress, how.experts)
    x, weight = features.encode(sample.x, order), _normalise(sample.weights)[order]
    half = place(0) < 0.5
    lift = Lift.fit(x, weight, half) if how.lift else None
    lifted = _normalise(share * weight * (lift(x, half) if lift else 1))
    if schema:
        target = schema.target
    elif how.classify:
        target = Classes.fit(sample.y, rows.chunks())
    else:
        target = Quantities.fit(sample.y.iloc[order], lifted, how.log_target)
    y, sources = target.encode(sample.y)[order], _list_sources(sample)
    source = _number_sources(sample, sources)[order]
    strata = source * limits.CLASSES + (y[:, 0].astype(int) if how.classify else 0)
    columns = Columns(x, y, lifted.astype("float32"), place(seed, strata), source, order)
    if schema is None:
        with serial_algebra:
            along = None if how.classify else y[:, 0].astype(float)
            domain = Domain.fit(x, len(features.numeric), along)
        vocabulary = Vocabulary.fit(features, sample.x, x)
        schema = Schema(features, target, domain, vocabulary, sources, how.named, how.formulas)
    file = None
    if isinstance(rows, Stream):
        chunks = _encode_chunks(rows, replace(schema, sources=sources), lift, by_value, seed)
        file = ShuffledFile(chunks, rows.folder)
    return schema, Dataset(columns, np.arange(len(x)), sample.x, file)


def screen_rows(rows: Labelled, classify: bool, keep_outliers: bool) -> Labelled:
    """Select the rows that have weight and are no outliers, and warn of doubtful values."""
    if isinstance(rows, Sample):
        rows = cast(Labelled, _select_rows(rows))
    if keep_outliers:
        return rows
    messages = []
    if not classify:
        split = split_outliers(rows)
        rows, messages = split.rows, [f"{line} Rows count from 0." for line in split.describe()]
    for message in (*messages, *describe_placeholders(rows.preview, classify)):
        warnings.warn(message, stacklevel=2)
    return rows


def _select_rows(rows: Sample) -> Sample:
    """The rows that have weight. A sample that has no others is not copied."""
    usable = find_usable(rows)
    return rows if usable.all() else rows[usable]


def _merge_copies(rows: Sample) -> tuple[Sample, NDArray]:
    """Make the copies of a row one row that has their summed weight.

    Copies from different sources stay apart, and in one group.

    Returns:
        The rows, and an order for them that follows their values and not the user's table.
    """
    keys = rows.observations
    if rows.sources is not None:
        keys = keys * (len(keys) + 1) + rank_values(rows.sources)
    _, first, copy = np.unique(keys, return_index=True, return_inverse=True)
    weight = np.zeros(len(keys))
    weight[first] = np.bincount(copy, _normalise(rows.weights))
    groups = join_copies(rows.observations, rows.groups)
    merged, kept = replace(rows, weight=pd.Series(weight), groups=pd.Series(groups)), np.sort(first)
    return merged if len(kept) == len(rows) else merged[kept], np.searchsorted(kept, first)


def _key_chunk(chunk: Sample, classify: bool, by_value: bool) -> Sample:
    """A stream's usable rows, with groups that are keys: any row's position follows from its key.

    Args:
        by_value: whether equal rows share their key.
    """
    rows = _select_rows(check_chunk(chunk, classify))
    return replace(rows, groups=pd.Series(row_keys(rows, by_value)))


def _encode_chunks(
    stream: Stream, schema: Schema, lift: Lift | None, by_value: bool, seed: int
) -> Iterator[tuple[NDArray, ...]]:
    """The whole stream as encoded features, targets, weights, and positions with sources."""
    typical_weight = stream.preview.weights.mean()
    for chunk in stream.chunks():
        if not chunk.weights.any():
            continue
        rows = _key_chunk(chunk, schema.classify, by_value)
        x, keys = schema.features.encode(rows.x), np.asarray(rows.groups)
        weight = rows.weights / typical_weight
        if lift:
            weight *= lift(x, draw_positions(keys, 0) < 0.5)
        places = [draw_positions(keys, seed), _number_sources(rows, schema.sources)]
        yield x, schema.target.encode(rows.y), weight, np.column_stack(places)


def _list_sources(rows: Sample) -> list[str]:
    if rows.sources is None:
        return []
    distinct = pd.Series(rows.sources.unique()).sort_values()
    limits.check("Sources", len(distinct), limits.SOURCES, "Is that the right column?")
    return as_labels(distinct).tolist()


def _number_sources(rows: Sample, names: list[str]) -> NDArray:
    if rows.sources is None:
        return np.zeros(len(rows), int)
    return pd.Index(names).get_indexer(as_labels(rows.sources))


def _normalise(weight: NDArray) -> NDArray:
    # Rounding makes the fit the same to the last bit, however the weights were scaled.
    weight = weight / weight.max()
    return (weight / weight.mean()).astype("float32").astype(float)
