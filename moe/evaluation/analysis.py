"""The analyst's tables and figures for a set of predictions."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from moe.data.roles import Readable
from moe.data.sample import Sample, concat_rows
from moe.data.weights import cancel_negative_weights
from moe.errors import InputError, argument
from moe.estimators.base import Estimator
from moe.estimators.table_rows import get_weights, read_model_rows
from moe.estimators.tasks import Classifier
from moe.evaluation import plots
from moe.evaluation.predictions import Prediction
from moe.evaluation.separation import (
    EFFICIENCY,
    describe_cuts,
    tabulate_calibration,
    tabulate_curves,
    tabulate_separation,
)
from moe.files import Say
from moe.inspection import GateView
from moe.inspection.style import Picture, with_unit
from moe.io.tables.names import find_column
from moe.io.tables.parts import FILE, find_stem
from moe.io.tables.writer import write_table
from moe.physics import resolution
from moe.physics.units import guess_units

_VIEWED_ROWS, _VIEWED_CELLS = (5_000, 20_000), 10**6
_MOST_GROUPS = 50
_ENERGY_BINS = 8
_SHOWN_METHODS = ("trees", "single", "mean", "median", "joint:likelihood")


@dataclass(frozen=True)
class Analysis:
    """Tables for every method, and pictures for the main one, each by its file's name."""

    tables: dict[str, pd.DataFrame]
    pictures: dict[str, Picture]

    def describe_cuts(self, method: str) -> list[str]:
        separation = self.tables.get("separation")
        return [] if separation is None else describe_cuts(separation, method)

    def save(self, folder: Path) -> None:
        for name, table in self.tables.items():
            write_table(table, folder / f"{name}.csv")


def count_viewed_rows(n_features: int) -> int:
    """How many rows the account of a gate reads at most."""
    return int(np.clip(round(_VIEWED_CELLS / n_features, -3), *_VIEWED_ROWS))


def name_view(
    view: GateView, model: str, total: int, kind: str, units: Mapping[str, str]
) -> GateView:
    """The view with the names of its model and its rows, which are some of `total` of a kind."""
    some = f"{len(view.gate):,} of the " if len(view.gate) < total else ""
    return replace(view, model_name=model, rows_name=f"{some}{total:,} {kind}", units=units)


def view_rows(model: Estimator, rows: Sample) -> GateView:
    """The model's gate on a sample of labelled rows, less any class that it does not know."""
    rows = rows.sample(count_viewed_rows(rows.x.shape[1]))
    if isinstance(model, Classifier):
        rows = rows[rows.y.isin(model.classes_).to_numpy()]
    rows = cancel_negative_weights(rows, isinstance(model, Classifier))
    return model.view(rows.x, rows.y, rows.weight, rows.sources)


def view_table(
    model: Estimator,
    table: Readable,
    source: str | None,
    weight: str | None,
    where: str | None,
    say: Say,
) -> tuple[GateView, Sample, Prediction | None]:
    """The gate on a sample of a table, and all its usable rows with their numbers as features.

    If the table has the model's target, the predictions for those rows come third.
    """
    target, *more = model.target_.names
    table = table.with_formulas(model.predictor_.schema.formulas.texts)
    labelled = not more and find_column(target, table.columns) is not None
    if target == FILE and isinstance(model, Classifier) and not labelled:
        labelled = bool(table.paths) and {*map(find_stem, table.paths)} <= {*model.classes_}
    source = source or find_column("source", table.columns)
    extra = [target if labelled else None, source, weight]
    features, answers = pd.DataFrame(), []
    columns: list[pd.DataFrame] = []
    for x, others in read_model_rows(model, table, extra, where, say, [source]):
        # Rows are drawn by a hash of their numbers, so a draw from draws is a draw from all.
        features = concat_rows([features, x])
        features = features.iloc[pd.util.hash_array(features.index.to_numpy()).argsort()]
        features = features[: count_viewed_rows(features.shape[1])]
        columns.append(others)
        if labelled:
            if others[target].dtype.kind not in "fiub" and not isinstance(model, Classifier):
                raise InputError(
                    f'The model predicts "{target}" as a number, but in {table.name} it holds '
                    f"none. Mend the column, or set it aside with {argument('rename')}."
                )
            answers.append(Prediction.of(model, Sample(x, others[target])))
    others = pd.concat(columns)
    weights = pd.Series(get_weights(others, weight) if weight else 1.0, others.index)
    # With no features at all, the rows of one class would count as copies of each other.
    numbers = others.index.to_frame(name="row")
    rows = Sample(numbers, others[target] if labelled else weights, weights, others.get(source))
    shown = replace(rows[others.index.get_indexer(features.index)], x=features)
    if not labelled:
        return model.view(shown.x, None, shown.weight, shown.sources), rows, None
    return view_rows(model, shown), rows, Prediction.joined(answers)


def analyse(
    predictions: dict[str, Prediction],
    rows: Sample,
    main: str,
    *,
    units: str | None = None,
    edges: list[float] | None = None,
    by: str | None = None,
    energy: str | None = None,
    efficiencies: Sequence[float] = (),
    column_units: Mapping[str, str],
) -> Analysis:
    """Bias, resolution, migration, pulls and coverage; or, for classes, confusion and separation.

    Args:
        units: of the target or the energy; by default as its name and values suggest.
        edges: of the bins of the true target or the energy; by default up to ten even ones.
        energy: a column of `rows.notes`, in whose bins classes are separated too.
        efficiencies: for which to find each class's cut.
        by: a column of `rows.notes`, such as the primary, to break bias and resolution down by.
        column_units: the physical units of the columns that have any, for the axes.
    """
    name = str(rows.y.name)
    answered = {m: found.answered for m, found in predictions.items() if found.answered.any()}
    if predictions[main].probabilities is not None:
        answering = {method: predictions[method] for method in answered}
        efficiencies = efficiencies or [EFFICIENCY]
        binning = units, edges, energy, column_units
        return _analyse_classes(answering, rows, main, efficiencies, *binning)

    truth = rows.y.to_numpy(float)
    units = units or ("linear" if predictions[main].log else guess_units(name, truth))
    bins = resolution.bin_edges(truth, units) if edges is None else np.array(edges)
    labels = None if rows.notes is None or by not in rows.notes else rows.notes[by]
    if labels is not None and labels.nunique() > _MOST_GROUPS:
        labels = None
    tables: dict[str, dict[str, pd.DataFrame]] = defaultdict(dict)
    pulls = {}
    for method, own in answered.items():
        found, true, weights = predictions[method][own], truth[own], rows.weights[own]
        groups = None if labels is None else labels[own]
        tables["resolution"][method] = resolution.bias_resolution(
            true, found.value, bins, units=units, weights=weights, by=groups
        )
        tables["migration"][method] = resolution.migration_matrix(true, found.value, bins, weights)
        if found.std is not None and found.cdf is not None:
            scored, estimate = map(found.to_scored_units, (true, found.value))
            pulls[method] = resolution.pulls(scored, estimate, found.std)
            mean = np.average(pulls[method], weights=weights)
            spread = np.sqrt(np.average((pulls[method] - mean) ** 2, weights=weights))
            coverage = resolution.coverage(found.cdf, weights)
            tables["coverage"][method] = coverage.assign(pull_mean=mean, pull_spread=spread)
    stacked = {key: _concat_methods(each, index=key == "migration") for key, each in tables.items()}
    name = with_unit(name, column_units)
    overall = stacked["resolution"].query("group == 'all'")
    shown = overall[overall.method.isin([main, *_SHOWN_METHODS])]
    figures = {
        "resolution": plots.plot_bias_resolution(shown, name, units, "method"),
        "migration": plots.plot_matrix(tables["migration"][main], name, f"Migration, {main}"),
    }
    if main in pulls:
        coverage = tables["coverage"][main]
        weights = rows.weights[answered[main]]
        figures["coverage"] = plots.plot_error_bars(pulls[main], weights, coverage)
    if labels is not None:
        by_group = tables["resolution"][main]
        figures["resolution_by_group"] = plots.plot_bias_resolution(by_group, name, units)
    return Analysis(stacked, {key: Picture(figure) for key, figure in figures.items()})


def _analyse_classes(
    predictions: dict[str, Prediction],
    rows: Sample,
    main: str,
    efficiencies: Sequence[float],
    units: str | None,
    edges: Sequence[float] | None,
    energy: str | None,
    column_units: Mapping[str, str],
) -> Analysis:
    matrices = {}
    for method, found in predictions.items():
        own = found.answered
        matrices[method] = resolution.confusion_matrix(
            rows.y[own], found.value[own], rows.weights[own], found.classes
        )
    energies = None
    if energy and rows.notes is not None and (energy := find_column(energy, list(rows.notes))):
        energies = rows.notes[energy].to_numpy(float)
        known = energies[np.isfinite(energies)]
        units = units or guess_units(energy, known)
        edges = edges or resolution.bin_edges(known, units, _ENERGY_BINS).tolist()
    separation = tabulate_separation(predictions, rows, efficiencies, energies, edges or ())
    shown = {m: predictions[m] for m in predictions if m in (main, *_SHOWN_METHODS)}
    curves = tabulate_curves(shown, rows)
    figures = {"roc": plots.plot_roc(curves, separation, main)} if len(curves) else {}
    if energy and separation.dropna(subset=["bin_low", "auc"]).size:
        binned, label = separation[separation.method.isin(shown)], with_unit(energy, column_units)
        figures["separation"] = plots.plot_separation(binned, main, label, units == "linear")
    calibration = tabulate_calibration(shown, rows)
    if (calibration.method == main).any():
        figures["calibration"] = plots.plot_calibration(calibration, main)
    figures["confusion"] = plots.plot_matrix(matrices[main], str(rows.y.name), f"Confusion, {main}")
    tables = {"confusion": _concat_methods(matrices, True), "separation": separation, "roc": curves}
    tables["calibration"] = calibration
    tables = {name: table for name, table in tables.items() if len(table)}
    return Analysis(tables, {name: Picture(figure) for name, figure in figures.items()})


def _concat_methods(tables: dict[str, pd.DataFrame], index: bool) -> pd.DataFrame:
    table = pd.concat(tables, names=["method"])
    # A class may itself be called "true" or "method".
    table = table.rename(
        columns=lambda name: f"{name} (class)" if name in table.index.names else name
    )
    return table.reset_index() if index else table.reset_index("method").reset_index(drop=True)
