"""A model's answers for files of any size, batch by batch."""

import itertools
from collections.abc import Collection, Container, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from moe.cluster import active_client, on_workers
from moe.data.features import Features
from moe.errors import InputError
from moe.estimators.base import Estimator
from moe.files import replacing
from moe.io.tables import cells, dates
from moe.io.tables.formulas import read_cells
from moe.io.tables.names import column_named
from moe.io.tables.quantities import read_quantities
from moe.io.tables.reader import Table
from moe.temporary_files import create_temporary_directory

_ANSWER_CELLS = 2**21


@dataclass
class Tally:
    """How many rows were read, how many could not be predicted, and how many lay out of range."""

    rows: int = 0
    unpredicted: int = 0
    out_of_range: int = 0

    def __str__(self) -> str:
        text = f"{self.out_of_range:,} of {self.rows:,} rows lie outside the training range"
        if not self.unpredicted:
            return f"{text} (in_range is false)."
        return (
            f"{text}, and {self.unpredicted:,} more have a missing or unreadable feature and no "
            "prediction (in_range is false for both)."
        )


class Answers:
    """A model's answers for every row of a table.

    Args:
        prefix: begins the name of each new column, in place of the target's name.
        folder: where Dask's workers, if there are any, leave the answers for each file.

    Attributes:
        inputs: the table's columns that the model reads.
        names: of the new columns.
    """

    def __init__(self, model: Estimator, table: Table, prefix: str | None, folder: Path) -> None:
        self._model, self._table, self._folder, self.tally = model, table, folder, Tally()
        self.inputs = _list_inputs(model, table)
        check_units(model, table, self.inputs)
        blank = pa.table({name: pa.nulls(1, pa.string()) for name in self.inputs})
        self._own_names = _answer_batch(model, blank, ())[0].column_names
        self.names = _add_prefix(self._own_names, prefix, model.target_.names)
        labels = getattr(model.target_, "labels", [""])
        self.longest_label = max(len(str(label).encode()) for label in labels)

    def batches(self, columns: list[str]) -> Iterator[tuple[pa.Table, pa.Table]]:
        """Consecutive rows of these columns of the table, and the answers for them."""
        job, self.tally = (self._model, self._table, columns), (tally := Tally())
        on_cluster = active_client() is not None
        for batch in _answer_on_workers(*job, self._folder) if on_cluster else _answer_table(*job):
            *found, usable = batch.columns[len(columns) :]
            usable, inside = usable.to_numpy(), found[self._own_names.index("in_range")].to_numpy()
            tally.rows += len(batch)
            tally.unpredicted += int((~usable).sum())
            tally.out_of_range += int((usable & ~inside).sum())
            yield batch.select(range(len(columns))), pa.table(found, self.names)
        if not tally.rows:
            raise InputError(f"{self._table.name} has a header but no rows. Check the file.")


def check_units(model: Estimator, table: Table, columns: Collection[str]) -> None:
    """Refuse a table that has any of these columns in other units than the training files had."""
    trained = model.row_flags_.get("column_units", {})
    table.check_units({n: unit for n, unit in trained.items() if n in columns}, "the training rows")


def _add_prefix(names: list[str], prefix: str | None, targets: list[str]) -> list[str]:
    if not prefix:
        return names
    parts = ("pred", "std", "low", "high", "spread") if len(targets) == 1 else ()
    short = {f"{targets[0]}_{part}": part for part in parts}
    return [f"{prefix.removesuffix('_')}_{short.get(name, name)}" for name in names]


def _list_inputs(model: Estimator, table: Table) -> list[str]:
    formulas = model.predictor_.schema.formulas.select_for(table.columns)
    return list(dict.fromkeys(map(table.column, formulas.expand(model.features_.names))))


def readable_features(
    features: Features, batch: pa.Table, missing: tuple[str, ...], derived: Container[str]
) -> tuple[pd.DataFrame, NDArray]:
    """The model's features from cells as they are stored, and which rows can be predicted.

    A row cannot if a number is unreadable, or is missing where no training row's was: the model
    would fill in a typical value and answer with confidence. Nor can it if every expert abstains.

    Args:
        derived: the computed columns, to which `missing` does not apply.
    """
    bounds = features.bounds
    columns: dict[str, NDArray | pd.Series] = {}
    usable, empty = np.ones(len(batch), bool), np.ones(len(batch), bool)
    for k, name in enumerate(features.numeric):
        values = read_quantities(
            batch[name], () if name in derived else missing, features.date_order(name)
        )
        wild = np.abs(values - features.centre[k]) > bounds[k]
        blank = np.isnan(values)
        usable &= ~wild
        empty &= blank
        columns[name] = np.where(wild, np.nan, values)
    numbers = np.reshape(list(columns.values()), (len(columns), len(batch))).T
    usable &= ~features.find_unanswerable(numbers)
    for name, kept in features.categories.items():
        labels = cells.as_labels(batch[name], missing, kept)
        empty &= pc.is_null(labels).to_numpy()
        columns[name] = labels.to_pandas()
    return pd.DataFrame(columns), usable & ~empty


def _answer_table(model: Estimator, table: Table, columns: list[str]) -> Iterator[pa.Table]:
    """Batches of the table's columns, then the answers, then whether each row has any."""
    features = _list_inputs(model, table)
    # Files may spell their columns in different ways, and each is read once.
    spelled = [column_named(name, list(table.stored_names), table.name) for name in columns]
    start = 0
    # A classifier adds a column for each class, so long batches would grow many times over.
    most = _ANSWER_CELLS // (model.target_.units + model.n_experts_)
    pieces = (
        batch.slice(first, most)
        for batch in table.batches(list(dict.fromkeys([*spelled, *features])))
        for first in range(0, len(batch), most)
    )
    for batch in pieces:
        try:
            found, usable = _answer_batch(model, batch.select(features), table.options.missing)
        except dates.UnclearDate as error:
            rows = {n: error.row_in(batch[n]) for n in features if cells.is_text(batch[n])}
            name = max(rows, key=lambda name: rows[name] >= 0)
            place = table.place(start + max(0, rows[name]))
            raise InputError(f'{place}: in column "{name}", {error}.') from None
        start += len(batch)
        names = [*columns, *found.column_names, "usable"]
        yield pa.table([*batch.select(spelled).columns, *found.columns, pa.array(usable)], names)


def _answer_on_workers(
    model: Estimator, table: Table, columns: list[str], folder: Path
) -> Iterator[pa.Table]:
    """`_answer_table`, with a job for each file. A job that runs twice replaces its own part."""
    options = table.options
    with create_temporary_directory(folder.resolve()) as parts:

        def part(job: tuple[int, Path]) -> Path | None:
            number, path = job
            if not (path.exists() and Path(parts).is_dir()):
                raise InputError(
                    f"A worker cannot see {path} or the output's folder. Put both on a file "
                    "system that the workers share."
                )
            batches, out = (
                _answer_table(model, Table(path, options), columns),
                Path(parts, f"{number}"),
            )
            if (first := next(batches, None)) is None:
                return None
            with replacing(out) as scratch, pa.ipc.new_stream(scratch, first.schema) as writer:
                for batch in itertools.chain([first], batches):
                    writer.write_table(batch)
            return out

        with on_workers(part, enumerate(path.resolve() for path in table.paths)) as written:
            for path in filter(None, written):
                with pa.input_stream(path) as stream:
                    for batch in pa.ipc.open_stream(stream):
                        yield pa.Table.from_batches([batch])
                path.unlink()


def _answer_batch(
    model: Estimator, batch: pa.Table, missing: tuple[str, ...]
) -> tuple[pa.Table, NDArray]:
    """The answers for a batch of the columns that the model reads, and which rows have any."""
    names, stored = model.features_.names, batch.column_names
    formulas = model.predictor_.schema.formulas.select_for(stored)
    derived = formulas.compute(names, read_cells(batch, missing))
    features = [derived[n] if n in derived else batch[column_named(n, stored, "")] for n in names]
    x, usable = readable_features(model.features_, pa.table(features, names), missing, derived)
    blocks = model.predictor_.map_blocks(lambda block: model.predictor_.answer(block)[0], x)
    columns = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
    arrays = {name: pc.if_else(usable, pa.array(values), None) for name, values in columns.items()}
    return pa.table(arrays | {"in_range": pa.array(columns["in_range"] & usable)}), usable
