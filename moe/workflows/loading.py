"""What a workflow works on: files or a built-in data set, and a saved model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

import moe
from moe import checks
from moe.backend.startup import start_keras
from moe.data.features import Features
from moe.data.loading import LoadedRows, Selection, drop_shared_groups, read_rows
from moe.data.roles import Frame, Readable, list_origins
from moe.data.weights import find_class_factors, weigh_classes
from moe.datasets import BUILT_IN
from moe.files import Say
from moe.io import model_file
from moe.io.tables.names import find_column
from moe.io.tables.options import FALLBACK_FIELDS, ReadOptions
from moe.io.tables.reader import Table
from moe.physics.reweighting import reweight_rows

if TYPE_CHECKING:
    from moe.estimators.base import Estimator


def load_model(path: Path, backend: str | None = None) -> "Estimator":
    """Start Keras, and load a saved estimator."""
    start_keras(backend)
    return moe.load(path)


def inherit_read_options(reading: ReadOptions, model: Path, say: Say) -> ReadOptions:
    """Add to `reading` what the model's training flags said about the meaning of cells.

    A file that is no model is refused here, before Keras is started.
    """
    state = model_file.read_state(model)
    if inherited := [word for word in state["missing"] if word not in reading.missing]:
        say(f"As in training, these values mean missing: {checks.listing(inherited)}")
    flags = state["row_flags"]
    fallbacks = {name: flags[name] for name in FALLBACK_FIELDS if name in flags}
    return replace(reading, missing=(*reading.missing, *inherited), fallbacks=fallbacks)


def inherit_renames(table: Table, model: "Estimator", say: Say) -> Table:
    """Rename the table's columns as in training, unless the user has renamed any."""
    if table.options.rename:
        return table
    table = table.rename_where_present(model.row_flags_.get("rename", {}))
    if pairs := [f"{old}={new}" for old, new in table.options.rename.items()]:
        say(f"As in training, these columns are renamed: {checks.listing(pairs)}")
    return table


def read_measured(loaded: LoadedRows, where: str | None, say: Say) -> pd.DataFrame | None:
    """A sample of the measured rows' features, under what applies to them of the training cut."""
    from moe.estimators.measured_rows import MeasuredRows
    from moe.estimators.table_rows import join_cuts, narrow_cut
    from moe.nature.agreement import MOST_EVENTS

    if (table := loaded.measured) is None:
        return None
    rows = loaded.train.preview
    columns = [name for name in table.columns if not find_column(name, [str(rows.y.name)])]
    cut = join_cuts(narrow_cut(where, columns, table.name, say))
    features = Features.fit(rows.x, compress=False)
    return MeasuredRows(table, cut, None, say).sample(features, MOST_EVENTS)


def open_data(data: Sequence[str], reading: ReadOptions, kind: str, seed: int = 0) -> Readable:
    """Files and globs, or the "train" or "control" rows of the built-in data set of that name."""
    if len(data) > 1 or data[0] not in BUILT_IN:
        return Table(data, reading)
    built_in = BUILT_IN[data[0]]
    rows = built_in.generate(built_in.rows[kind], kind=kind, seed=seed)
    return Frame(rows, data[0], options=reading, units=built_in.units)


def load_rows(
    table: Readable,
    selection: Selection,
    say: Say,
    *,
    control: Readable | None = None,
    spill: Path | None = None,
) -> LoadedRows:
    """`read_rows`, with the roles of a built-in data set and the weights of spectra and classes."""
    if isinstance(table, Frame):
        truth = BUILT_IN[table.name].truth
        selection = replace(
            selection,
            target=selection.target or truth[0],
            source=selection.source or "source",
            exclude=(
                *selection.exclude,
                *(name for name in table.columns if list_origins(table, name) & {*truth}),
            ),
        )
    loaded = read_rows(table, selection, say, control=control, spill=spill)
    if selection.reweight:
        weighting = selection.reweight, selection.energy, selection.units
        train = reweight_rows(loaded.train, *weighting, say)
        held = loaded.control and reweight_rows(loaded.control, *weighting, say)
        gate = loaded.gate_data and reweight_rows(loaded.gate_data, *weighting, say)
        loaded = replace(loaded, train=train, control=held, gate_data=gate)
    if selection.class_weight:
        factors = find_class_factors(loaded.train, selection.class_weight)
        say(
            f"Class weights: {checks.listing(f'{k} {factor:.3g}' for k, factor in factors.items())}"
        )
        held, gate = (
            rows and weigh_classes(rows, factors) for rows in (loaded.control, loaded.gate_data)
        )
        loaded = replace(
            loaded, train=weigh_classes(loaded.train, factors), control=held, gate_data=gate
        )
    if (weights := loaded.train.preview.weights).min() < 0:
        say(
            f"Negative weights: {(weights < 0).mean():.1%} of the rows. Scores take them as they "
            "are. For training they are cancelled against the weights of like rows."
        )
    if loaded.control is None:
        return loaded
    return replace(loaded, train=drop_shared_groups(loaded.train, loaded.control, say))
