"""Choosing the number of experts on held-out rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from moe.data.encoded import Dataset
from moe.fitting.calibration import compute_errors, soften
from moe.fitting.components import Components, run_networks
from moe.fitting.jobs import plan_job
from moe.fitting.recipes import RECIPES
from moe.fitting.settings import Settings
from moe.fitting.stages import train_linear
from moe.fitting.training import train_to_best_epoch
from moe.layers.regimes import grow_regimes, is_affordable
from moe.losses import log_mixture_density

_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16)
_HELD_OUT_SHARE = 0.25
_STANDARD_ERRORS = 2
_PATIENCE = 2

# A spare expert always gains a little on the rows between regimes. This share of all that the
# experts gained counts as nothing.
_NEGLIGIBLE = 0.025


def choose_count(settings: Settings, rows: Dataset) -> tuple[int, dict[str, list]]:
    """The fewest experts that are not clearly worse than the best number, and the evidence.

    Numbers are tried in rising order, until two in a row change nothing.
    """
    [(fit_rows, held)] = rows.make_folds(1, _HELD_OUT_SHARE)
    shares = held.weight / held.weight.sum()
    counts, each = [], []
    for count, losses in _try_counts(settings, fit_rows, held):
        counts.append(count)
        each.append(losses)
        means = np.array(each) @ shares
        behind = np.array(each) - each[means.argmin()]
        errors = np.sqrt((behind - (behind @ shares)[:, None]) ** 2 @ shares**2)
        margins = np.maximum(_STANDARD_ERRORS * errors, _NEGLIGIBLE * (means[0] - means.min()))
        chosen = int(np.argmax(means - means.min() <= margins))
        if len(counts) - chosen > _PATIENCE:
            break
    return counts[chosen], {
        "n_experts": counts,
        "log_loss": means.tolist(),
        "behind_best": (means - means.min()).tolist(),
        "standard_error": errors.tolist(),
        "chosen": [k == chosen for k in range(len(counts))],
    }


def _try_counts(settings: Settings, rows: Dataset, held: Dataset) -> Iterator[tuple[int, NDArray]]:
    """Each number that the gate allows, with the negative log-likelihood of each held-out row."""
    design = settings.design
    least = -(-(design.top_k or 1) // design.branches)
    if design.linear and not design.classify and is_affordable(8, design.n_inputs) and least <= 4:
        columns = (design.expert_columns, design.manager_columns)
        x = np.column_stack([held.x, np.ones(len(held))])
        growing = grow_regimes(rows.x, rows.y, rows.weight, settings.derive_seed(0), *columns)
        for count, regimes in enumerate(growing, 1):
            if count % design.branches == 0 and count >= least * design.branches:
                yield count, -logsumexp(regimes.log_joint(x, held.y), axis=1)
                if not is_affordable(count + design.branches, design.n_inputs):
                    return
    recipe = RECIPES["plain" if settings.recipe == "auto" else settings.recipe]
    for count in [design.branches * n for n in _COUNTS if n >= least] or [design.branches * least]:
        trial = replace(settings, design=replace(design, n_experts=count), loss="auto")
        if design.linear:
            networks = train_linear(trial, [rows], watched=False)
        else:
            networks = train_to_best_epoch(trial, [plan_job(trial, recipe, rows, 0, held)])
        yield count, _compute_log_losses(run_networks(networks, held.x), held)


def _compute_log_losses(found: Components, rows: Dataset) -> NDArray:
    """Each row's negative log-likelihood under one network."""
    if found.sigma is None:
        return compute_errors(soften(found, rows), rows.y, True)
    parts = (found.outputs, found.log_gate, np.log(found.sigma))
    return -np.asarray(log_mixture_density(rows.y, *(p[:, 0].astype("float32") for p in parts)))
