"""Networks that are each trained without one fold, so that every labelled row has a fair answer."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from moe.data.arguments import gather_rows
from moe.data.keys import draw_positions, row_keys
from moe.data.preparation import Preparation, prepare
from moe.data.repeats import repeats_are_copies
from moe.data.sample import Sample
from moe.data.schema import Schema
from moe.errors import InputError
from moe.fitting.components import Forward
from moe.fitting.design import Design
from moe.fitting.jobs import plan_job
from moe.fitting.recipes import BACKBONE, RECIPES
from moe.fitting.settings import Settings, make_ensemble
from moe.fitting.training import train_to_best_epoch
from moe.layers import Ensemble
from moe.parallel import in_parallel, serial_algebra

_LEAST_GROUPS = 40
_BLOCK_ROWS = 4_096


@dataclass(frozen=True)
class Folding:
    """Gives a row its fold, in whichever chunk it comes.

    Attributes:
        by_value, by_group: whether equal rows share a fold, and whether a group does.
    """

    n_folds: int
    by_value: bool
    by_group: bool
    seed: int

    @classmethod
    def of(cls, rows: Sample, classes: pd.Series | NDArray, n_folds: int, seed: int) -> "Folding":
        # A class that comes in a few long runs must still be in every fold.
        by_group = rows.groups is not None and (
            rows.groups.groupby(classes, observed=True).nunique().median() >= _LEAST_GROUPS
        )
        return cls(n_folds, repeats_are_copies(rows.x, rows.y), by_group, seed)

    def make_keys(self, rows: Sample) -> NDArray:
        return row_keys(rows if self.by_group else replace(rows, groups=None), self.by_value)

    def assign(self, rows: Sample) -> NDArray:
        positions = draw_positions(self.make_keys(rows), self.seed)
        return (self.n_folds * positions).astype(int) % self.n_folds


def train_fold_networks(
    schema: Schema, rows: Sample, y: pd.Series, folding: Folding, recipe: str, effort: float
) -> Ensemble:
    """Networks that learn y from these rows. Network k has seen no row of fold k."""
    fold, classify = folding.assign(rows), schema.classify
    present = np.unique(fold)
    if len(present) < 2:
        raise InputError("This needs more labelled rows than these. Simulate more.")
    settings = Settings(Design.of(schema, 4, BACKBONE, ()), "auto", recipe, effort, folding.seed)
    # The folds travel through the encoding as the rows' sources.
    gathered = gather_rows(rows.x, y, rows.weight, fold, folding.make_keys(rows), classify)
    _, encoded = prepare(gathered, Preparation(classify, keep_outliers=True), folding.seed, schema)
    jobs = []
    for k in range(folding.n_folds):
        [(fit_rows, held)] = encoded[present[encoded.source] != k].make_folds(1, 0.1)
        jobs.append(plan_job(settings, RECIPES[recipe], fit_rows, k, held))
    with serial_algebra:
        return make_ensemble(train_to_best_epoch(settings, jobs))


def predict_each(
    networks: Ensemble, schema: Schema, x: pd.DataFrame, chosen: slice = slice(None)
) -> NDArray:
    """What each of the chosen networks predicts: (rows, networks, units)."""
    forward, stack = Forward(networks.network), np.asarray(networks.get_stack())[chosen]

    def predict(start: int) -> NDArray:
        encoded = schema.features.encode(x[start : start + _BLOCK_ROWS])
        return forward(stack, encoded).predictions.astype("float32")

    return np.concatenate(in_parallel(predict, range(0, len(x), _BLOCK_ROWS)))


def predict_own(networks: Ensemble, schema: Schema, x: pd.DataFrame, fold: NDArray) -> NDArray:
    """Each row's prediction by the network of its fold: (rows, units)."""
    found = np.empty((len(x), schema.target.units), "float32")
    for k in np.unique(fold):
        found[fold == k] = predict_each(networks, schema, x[fold == k], slice(k, k + 1))[:, 0]
    return found
