"""Experts and manager trained together, in several networks that are then averaged."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from moe.data.encoded import Dataset, Fold
from moe.fitting import early_stopping, recipes
from moe.fitting.bias import correct_output_bias, fit_tilt
from moe.fitting.calibration import calibrate, compute_errors, fit_shares
from moe.fitting.components import run_networks, run_out_of_fold
from moe.fitting.early_stopping import find_best_epoch, is_real_gain
from moe.fitting.jobs import plan_job
from moe.fitting.recipes import RECIPES
from moe.fitting.settings import Fitted, Settings, make_ensemble
from moe.fitting.stages import fit_sigma, train_linear
from moe.fitting.training import Trained, train_networks
from moe.layers import Ensemble

_HELD_OUT_SHARE = 0.1
_LEAST_SHARE = 0.06

# Linear experts are refitted on as many of these folds as it takes to hold out this many rows.
_LINEAR_FOLDS, _CALIBRATION_ROWS = 5, 1_000

# Networks trained after the trials, by the number of folds.
_FURTHER_NETWORKS = {1: 3, 2: 2}

# An average of networks gains from each fitting a little longer than is best for it alone.
_OVERFIT_TOLERANCE = 0.01

# A gain over a constant counts if it is this share of its error, or this many standard errors.
# Without one, training makes at most this many passes over the rows. All three were tuned on the
# tables of experiments/target_shapes.py with 500 rows, under other seeds than the published ones.
_LARGE_GAIN, _SIGNIFICANT_GAIN, _MAX_WEAK_PASSES = 0.5, 2.5, 16


@dataclass
class _Trial:
    """One recipe's run on each fold, the epoch at which to stop, and its share of the average."""

    recipe: str
    runs: list[Trained]
    epoch: int
    share: float = 1.0

    @property
    def is_linear(self) -> bool:
        return RECIPES[self.recipe].linear

    @property
    def predictions(self) -> NDArray:
        return np.concatenate([r.history.predictions[: self.epoch + 1][-1] for r in self.runs])


def fit_jointly(settings: Settings, rows: Dataset, n_networks: int | None) -> Fitted:
    """Try each recipe on the same held-out rows, then add networks by those that did best."""
    if settings.design.linear:
        return _fit_linear(settings, rows)
    n_folds = 2 if len(rows) < recipes.FEW_ROWS and n_networks != 1 else 1
    folds = rows.make_folds(n_folds, _HELD_OUT_SHARE)
    trials = _try_recipes(settings, folds, 0 if n_networks == 1 else _OVERFIT_TOLERANCE)
    trials = trials[: n_networks and max(1, n_networks // n_folds)]
    networks = [run.restore(trial.epoch) for trial in trials for run in trial.runs]
    n_tried = len(networks)
    owners = _assign_networks(trials, n_networks or n_tried + _FURTHER_NETWORKS[n_folds])

    # With rows to spare, further networks leave out half of the held-out ones, so that the
    # calibration sees the whole average. Otherwise they train on every row.
    late_rows, spared = rows, folds[0][1]
    if n_folds == 1 and len(owners) > n_tried:
        late_rows, spared = rows.split(0, rows.limit_share(_HELD_OUT_SHARE) / 2)
    jobs = []
    for k in range(n_tried, len(owners)):
        trial, number = trials[owners[k]], len(settings.recipe_names) * n_folds + k
        job = plan_job(settings, RECIPES[trial.recipe], folds[0][0], number)
        jobs.append(replace(job, rows=late_rows, n_epochs=trial.epoch + 1))
    networks += [run.network for run in train_networks(settings, jobs)]
    trained_on = [fit_rows for _ in trials for fit_rows, _ in folds] + [late_rows] * len(jobs)
    networks = fit_sigma(settings, networks, trained_on)

    pooling = settings.make_pooling(
        [trials[k].share / owners.count(k) for k in owners], networks[0]
    )
    found = run_networks(networks, spared.x)
    if n_folds == 1:
        pooling = calibrate(pooling, found, spared, n_choices=2)
    else:
        by_fold = [networks[k:n_tried:n_folds] for k in range(n_folds)]
        shares = [trial.share for trial in trials]
        # These rows also chose each recipe's stopping point and its share.
        pooling = calibrate(
            pooling, *run_out_of_fold(by_fold, folds), shares=shares, n_choices=2 * len(trials)
        )
    return fit_tilt(Fitted(make_ensemble(networks), pooling.align(found), trials[0].recipe), rows)


def _fit_linear(settings: Settings, rows: Dataset) -> Fitted:
    """Linear experts on all the rows, calibrated by cross-validation."""
    share = rows.limit_share(1 / _LINEAR_FOLDS)
    n_folds = min(_LINEAR_FOLDS, math.ceil(_CALIBRATION_ROWS / (share * len(rows))))
    folds = rows.make_folds(n_folds, share)
    parts = [rows, *(fit_rows for fit_rows, _ in folds)]
    network, *refits = train_linear(settings, parts, watched=True)
    correct_output_bias(network, rows)
    found, held = run_out_of_fold([[refit] for refit in refits], folds)
    return Fitted(
        Ensemble.of(network), calibrate(settings.make_pooling([1.0], network), found, held)
    )


def _try_recipes(settings: Settings, folds: list[Fold], tolerance: float) -> list[_Trial]:
    """The recipes that earn a share, the largest first."""
    pairs = [(RECIPES[name], fold) for name in settings.recipe_names for fold in folds]
    jobs = [
        plan_job(settings, recipe, fit_rows, k, held, watched=k == 0)
        for k, (recipe, (fit_rows, held)) in enumerate(pairs)
    ]
    runs, trials = train_networks(settings, jobs), []
    for k, name in enumerate(settings.recipe_names):
        own = runs[k * len(folds) : (k + 1) * len(folds)]
        trials.append(_Trial(name, own, find_best_epoch([run.history for run in own], tolerance)))
    held = Dataset.concatenate([held[: early_stopping.MOST_ROWS] for _, held in folds])
    if not settings.design.classify:
        trials = _restrict_weak_trials(trials, held, folds[0][0], settings.effort)
    predictions, is_linear = [t.predictions for t in trials], [t.is_linear for t in trials]
    shares = fit_shares(predictions, is_linear, held, settings.design.classify)
    for trial, share in zip(trials, shares, strict=True):
        trial.share = float(share)
    return sorted((t for t in trials if t.share >= _LEAST_SHARE), key=lambda t: -t.share)


def _restrict_weak_trials(
    trials: list[_Trial], held: Dataset, fit_rows: Dataset, effort: float
) -> list[_Trial]:
    """Keep only smooth recipes, stopped early, among those that hardly improve on a constant.

    Such a trial's best epoch was chosen by noise, and may have memorized a few large targets
    without any held-out row showing it.
    """
    kept = []
    for trial in trials:
        recipe = RECIPES[trial.recipe]
        if _improves_on_constant(trial.predictions, held):
            kept.append(trial)
        elif recipe.residual or len(trials) == 1:
            schedule = recipe.schedule(fit_rows.total, effort)
            passes = schedule.steps * schedule.batch_size / fit_rows.total
            epoch_count = max(1, int(schedule.epochs * _MAX_WEAK_PASSES / passes))
            kept.append(replace(trial, epoch=min(trial.epoch, epoch_count - 1)))
    return kept


def _improves_on_constant(predictions: NDArray, held: Dataset) -> bool:
    """Whether the held-out rows show a large or a significant gain, without the luckiest row."""

    def compute_baseline(rows: Dataset) -> NDArray:
        return compute_errors(np.average(rows.y, 0, rows.weight), rows.y, False)

    errors = compute_errors(predictions, held.y, False)
    if len(held) > 2:
        others = np.arange(len(held)) != np.argmax(held.weight * (compute_baseline(held) - errors))
        errors, held = errors[others], held[others]
    baseline = compute_baseline(held)
    is_large = held.weight @ errors < (1 - _LARGE_GAIN) * (held.weight @ baseline)
    return bool(is_large or is_real_gain(baseline, errors, held.weight, _SIGNIFICANT_GAIN))


def _assign_networks(trials: list[_Trial], n_networks: int) -> list[int]:
    """The trial that each network follows: the trials' own runs, then more by their shares."""
    owners = [k for k, trial in enumerate(trials) for _ in trial.runs]
    # A second linear model of the same rows would add nothing.
    shares = [0 if trial.is_linear else trial.share for trial in trials]
    while len(owners) < n_networks:
        claims = [share / (owners.count(k) + 0.5) for k, share in enumerate(shares)]
        owners.append(int(np.argmax(claims)))
    return owners
