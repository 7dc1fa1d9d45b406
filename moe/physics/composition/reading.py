"""The measured and the simulated events of a composition fit, cut and weighted alike."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from moe import checks
from moe.data.columns import as_labels
from moe.data.sample import Sample
from moe.data.stream import Stream
from moe.errors import InputError, argument
from moe.estimators.base import fit_model_templates
from moe.estimators.table_rows import get_weights, join_cuts, narrow_cut, read_model_rows
from moe.estimators.tasks import Classifier
from moe.files import Say
from moe.fitting.fold_networks import predict_each
from moe.fitting.templates import Templates
from moe.io.tables.names import find_column
from moe.io.tables.reader import Table
from moe.physics.composition.events import Events, EventSelection
from moe.physics.reweighting import reweight_rows


@dataclass(frozen=True)
class EventReader:
    """Reads events as the model's training rows were read, unless `selection` says otherwise."""

    model: Classifier
    model_name: str
    selection: EventSelection
    say: Say

    def read(self, table: Table, reference: Table | None, spill: Path) -> tuple[Events, Events]:
        """The table's events, and those of the reference or else of the model's training rows."""
        values, derive = None, self.model.predictor_.schema.formulas.texts
        if reference is None:
            templates = self._get_saved_templates()
        else:
            rename = self.model.row_flags_.get("rename", {})
            rows = self._read_reference(
                reference.rename_where_present(rename).with_formulas(derive), spill
            )
            templates = fit_model_templates(self.model, rows)
            if by := self.selection.by:
                values = np.concatenate([_get_bin_values(chunk.notes, by) for chunk in rows])
        simulated = Events(
            templates.probabilities,
            templates.weights,
            templates.true,
            values,
            templates.groups,
            templates.sources,
        )
        return self._read_measured(table.with_formulas(derive), templates), simulated

    def _get_saved_templates(self) -> Templates:
        templates = self.model.templates_
        if templates is None:
            raise InputError(
                f"{self.model_name} holds no answers for simulated rows, which only moe train "
                f"saves. Name the labelled simulation with {argument('reference')}; it may be the "
                "training file."
            )
        kept, total = len(templates.true), templates.n_rows
        more = f" of its {total:,}; {argument('reference')} would use all" if kept < total else ""
        self.say(f"Simulation: the model's {kept:,} training rows{more}")
        return templates

    def _read_measured(self, table: Table, templates: Templates) -> Events:
        model, by, weight = self.model, self.selection.by, _column_in(table, self.selection.weight)
        answers, columns, outside = [], [], 0
        for x, others in read_model_rows(model, table, [by, weight], self._cut(table), self.say):
            answers.append(predict_each(templates.networks, model.predictor_.schema, x))
            columns.append(others)
            outside += (~model.in_range(x)).sum()
        self.say(f"{outside:,} of them lie outside the training range.")
        others = pd.concat(columns)
        values = _get_bin_values(others, by) if by else None
        return Events(np.concatenate(answers), get_weights(others, weight), None, values)

    def _read_reference(self, table: Table, spill: Path) -> Stream:
        weight, reweight, energy = self._choose_weighting(table)
        rows = Stream(self._read_labelled(table, weight, energy), spill)
        units = self.selection.units or self.model.row_flags_.get("units")
        return reweight_rows(rows, reweight, energy, units, self.say) if reweight else rows

    def _read_labelled(
        self, table: Table, weight: str | None, energy: str | None
    ) -> Iterator[Sample]:
        model, target = self.model, self.model.target_.names[0]
        source = self.selection.source or _column_in(table, model.row_flags_.get("source"))
        extra = [target, self.selection.by, weight, energy, source]
        group = _column_in(table, model.row_flags_.get("group"))
        for x, others in read_model_rows(
            model, table, extra, self._cut(table), self.say, [group, source]
        ):
            weights = pd.Series(get_weights(others, weight), x.index) if weight else None
            rows = Sample(x, others[target], weights, others.get(source), others.get(group), others)
            rows = rows[rows.weights > 0]
            # A text file spells the classes that the model may hold as numbers or truth values.
            numbers = pd.Index(as_labels(pd.Series(model.classes_))).get_indexer(as_labels(rows.y))
            if len(strangers := rows.y[numbers < 0].unique()):
                raise InputError(
                    f"{table.name} has classes that the model lacks: {checks.listing(strangers)}."
                )
            yield replace(rows, y=pd.Series(model.classes_[numbers], rows.y.index, name=target))

    def _choose_weighting(self, reference: Table) -> tuple[str | None, str | None, str | None]:
        """The reference's weight, reweight and energy: as in training, unless others are given."""
        given, trained = self.selection, self.model.row_flags_
        weight, reweight = trained.get("weight"), given.reweight or trained.get("reweight")
        own_weight, unweighted = _column_in(reference, given.weight), argument("reweight", "none")
        if own_weight and own_weight != weight:
            # Another column takes the place of all the weights of training.
            weight, reweight = own_weight, given.reweight
        elif trained.get("unknown_weights") and not given.reweight:
            raise InputError(
                f"{self.model_name} was trained with weights, and does not say which. Weight the "
                f"reference alike with {argument('reweight', 'FROM:TO')} "
                f"{argument('energy', 'COL')} or {argument('weight', 'COL')}, or pass {unweighted}."
            )
        if reweight == "none":
            weight, reweight = own_weight, None
        energy = (given.energy or trained.get("energy")) if reweight else None
        for name, column in {"weight": weight, "energy": energy}.items():
            if column and not _column_in(reference, column):
                raise InputError(
                    f'{reference.name} has no column "{column}" to be weighted by. Name another '
                    f"with {argument(name)}, or pass {unweighted} if it needs no weights."
                )
        if weight:
            replaced = trained.get("reweight") and not reweight
            instead = f", and not by the {argument('reweight')} of training" if replaced else ""
            self.say(f"{reference.name} is weighted by {weight}{instead}.")
        return weight, reweight, energy

    def _cut(self, table: Table) -> str | None:
        """`where`, and each term of the training cut for which the table has the columns."""
        cuts = [self.selection.where] if self.selection.where else []
        trained = self.model.row_flags_.get("where")
        return join_cuts(cuts + narrow_cut(trained, table.columns, table.name, self.say))


def _column_in(table: Table, name: str | None) -> str | None:
    return name if name and find_column(name, table.columns) else None


def _get_bin_values(columns: pd.DataFrame, by: str) -> NDArray:
    if columns[by].dtype.kind not in "iuf":
        raise InputError(
            f'"{by}" holds labels, and bins need numbers. Choose another {argument("by")}.'
        )
    return columns[by].to_numpy(float)
