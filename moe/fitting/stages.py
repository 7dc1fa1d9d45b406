"""The stages that the fitting procedures share."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from moe.data.encoded import MOST_HELD_OUT, Dataset
from moe.fitting import recipes
from moe.fitting.calibration import calibrate
from moe.fitting.components import run_networks
from moe.fitting.early_stopping import is_real_gain, score_rows
from moe.fitting.jobs import Job, plan_job
from moe.fitting.recipes import RECIPES, Recipe
from moe.fitting.settings import Fitted, Settings
from moe.fitting.training import train_networks, train_to_best_epoch
from moe.layers import Ensemble, Network

_SIGMA_STEPS = 200


def choose_recipe(settings: Settings, rows: Dataset, held_out: Dataset) -> str:
    names = settings.recipe_names
    if len(names) == 1:
        return names[0]
    jobs = [plan_job(settings, RECIPES[name], rows, k, held_out) for k, name in enumerate(names)]
    errors = np.array([min(run.history.errors) for run in train_networks(settings, jobs)])
    # The recipes run from smooth to rough, and a rougher one must be clearly better.
    return names[np.flatnonzero(errors <= 1.01 * errors.min())[0]]


def train_linear(settings: Settings, parts: Sequence[Dataset], watched: bool) -> list[Network]:
    """Linear experts on each set of rows. They have too few weights to need early stopping."""
    jobs = []
    for k, rows in enumerate(parts):
        recipe = recipes.LINEAR.schedule(max(rows.total, 600), settings.effort)
        if settings.design.classify:
            recipe = replace(recipe, decay=min(4.0, 1_000 / rows.total))
        seed = settings.derive_seed(k)
        jobs.append(Job(recipe, rows, settings.loss, seed, watched=watched and k == 0))
    return fit_sigma(settings, [run.network for run in train_networks(settings, jobs)], parts)


def fit_sigma(
    settings: Settings, networks: list[Network], parts: Sequence[Dataset]
) -> list[Network]:
    """Fit each network's σ on its own rows, where the loss ignored it, to give error bars."""
    if settings.design.classify or settings.loss in ("auto", "likelihood"):
        return networks
    loss = "centred likelihood" if settings.loss == "cooperative" else "likelihood"
    steps, jobs = math.ceil(_SIGMA_STEPS * min(1, settings.effort)), []
    for network, rows in zip(networks, parts, strict=True):
        sample = rows.sample(1_024)
        found = run_networks([network], sample.x)
        pulls = (found.predictions - sample.y[:, None])[:, :, None] / found.sigma
        network.sigma_bias.assign_add(0.5 * np.log((pulls**2).mean(axis=0).ravel() + 1e-12))
        recipe = replace(recipes.SIGMA.schedule(rows.total, settings.effort), steps=steps, epochs=2)
        jobs.append(Job(recipe, rows, loss, settings.seed, network=network, part="sigma"))
    return [run.network for run in train_networks(settings, jobs)]


def fine_tune(
    settings: Settings,
    rows: Dataset,
    network: Network,
    recipe: Recipe,
    part: Literal["all", "manager"] = "all",
) -> Fitted:
    """Train the network further on `rows`, some of which say when to stop.

    It is left as it was unless those show a gain of more than its standard error.
    """
    [(fit_rows, held)] = rows.make_folds(1, 0.15)
    start = network.get_vector()
    before = score_rows(run_networks([network], held.x), held, settings.loss)
    job = plan_job(replace(settings, effort=settings.effort / 2), recipe, fit_rows, 0, held, True)
    [network] = train_to_best_epoch(settings, [replace(job, network=network, part=part)], 0.003)
    after = score_rows(run_networks([network], held.x), held, settings.loss)
    if not is_real_gain(before, after, held.weight):
        network.set_vector(start)
    [network] = fit_sigma(settings, [network], [fit_rows])
    return calibrate_network(settings, network, held)


def calibrate_network(
    settings: Settings, network: Network, held_out: Dataset, median: bool = False
) -> Fitted:
    """One network as a whole model, calibrated on the held-out rows."""
    pooling = replace(settings.make_pooling([1.0], network), median=median)
    rows = held_out[:MOST_HELD_OUT]
    # These rows also chose when to stop, and will choose the width.
    pooling = calibrate(pooling, run_networks([network], rows.x), rows, n_choices=2)
    return Fitted(Ensemble.of(network), pooling)
