"""Fitting the fraction of each class in a table, and saving the result."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from moe import files
from moe.errors import InputError, argument
from moe.inspection.style import check_picture_name
from moe.io.tables.names import find_column
from moe.io.tables.options import ReadOptions
from moe.io.tables.reader import Table, narrow_joins
from moe.io.tables.writer import find_output_format, write_table
from moe.physics.composition.events import EventSelection
from moe.workflows.loading import inherit_read_options, inherit_renames, load_model


def fit_composition(
    model: Path,
    data: Sequence[str],
    reading: ReadOptions,
    selection: EventSelection,
    *,
    reference: Path | None,
    bins: list[float] | None,
    out: Path,
    plot: Path | None,
    say: files.Say,
    save_flags: Callable[[Path], None],
) -> pd.DataFrame:
    """Write the table of `moe.evaluation.composition` to `out`, and return it."""
    if (
        selection.by or selection.where or selection.reweight or selection.source
    ) and not reference:
        raise InputError(
            f"Bins, cuts, sources and {argument('reweight')} act on the simulation too. Name the "
            f"labelled simulation with {argument('reference')}."
        )
    reading = inherit_read_options(reading, model, say)
    table = Table(data, narrow_joins(data, reading) if reference else reading)
    simulation = Table(reference, replace(reading, rename={})) if reference else None
    if selection.weight and not (simulation and find_column(selection.weight, simulation.columns)):
        table.column(selection.weight)
    find_output_format(out)
    if plot:
        check_picture_name(plot)
    for output in filter(None, (out, plot)):
        files.check_output(output, [model, *table.paths, *(simulation.paths if simulation else ())])
    estimator = load_model(model)
    from moe.estimators.tasks import Classifier
    from moe.evaluation import composition, plot_composition
    from moe.physics.composition.reading import EventReader

    if not isinstance(estimator, Classifier):
        raise InputError(f"{model} is a regressor. Train one on the class column.")
    reader = EventReader(estimator, str(model), selection, say)
    measured, simulated = reader.read(
        inherit_renames(table, estimator, say), simulation, out.parent
    )
    result = composition(measured, list(estimator.classes_), simulated, bins)
    write_table(result, out)
    save_flags(files.flags_file(out))
    if plot:
        with files.replacing(plot) as scratch:
            plot_composition(result, selection.by or "").savefig(scratch)
    return result
