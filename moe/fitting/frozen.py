"""Networks trained apart and frozen, under a committee's rule or a manager."""

import copy
from dataclasses import dataclass, replace

import keras
import numpy as np

from moe.data.encoded import Dataset
from moe.errors import InputError
from moe.fitting import recipes
from moe.fitting.bias import correct_output_bias
from moe.fitting.components import run_networks
from moe.fitting.early_stopping import MOST_ROWS, score_rows
from moe.fitting.jobs import plan_job
from moe.fitting.recipes import RECIPES
from moe.fitting.settings import Fitted, Settings
from moe.fitting.stacking import fit_log_weights, sample_for_stacking
from moe.fitting.stages import calibrate_network, choose_recipe, fine_tune
from moe.fitting.training import train_to_best_epoch
from moe.layers import Manager, MeanCommittee, MedianCommittee, Network, Trunk

# Members never train on this share of the rows, so a manager can.
_UNSEEN_SHARE = 0.2
_MEMBER_SHARE = 0.9

# Members have overfitted if their error on unseen rows is this many times that on their own.
_OVERFITTED, _ROWS_TO_SHOW_OVERFITTING = 1.06, 2_000


@dataclass(frozen=True)
class Members:
    """Trained networks, their recipe, and the checksum of the rows that they came from."""

    networks: list[Network]
    recipe: str
    checksum: int | None

    @classmethod
    def of(cls, committee: Fitted) -> "Members":
        networks = list(committee.ensemble.network.experts)
        return cls(networks, committee.recipe, committee.findings.get("checksum"))

    def check_same_rows(self, rows: Dataset) -> None:
        """Refuse other rows, whose held-out part the members may have trained on."""
        if self.checksum != rows.checksum:
            raise InputError(
                "The committee in experts= was fitted on other rows, sources or groups, or by "
                "version 0.1. Fit it on these rows, or give the manager its own as gate_data."
            )


def fit_members(settings: Settings, rows: Dataset, n_members: int, by_source: bool) -> Members:
    """One network for each source, or each from its own start and sample of the rows."""
    fit_rows, held = rows.split(0, _UNSEEN_SHARE)
    settings = replace(settings, loss="auto")
    recipe, jobs = choose_recipe(settings, fit_rows, held), []
    for k in range(n_members):
        if by_source:
            own, own_held = (part.select_source(k) for part in (fit_rows, held))
            own, own_held = own or own_held, own_held or own
        else:
            own, own_held = fit_rows.subsample(_MEMBER_SHARE, settings.derive_seed(k)), held
        jobs.append(plan_job(settings, RECIPES[recipe], own, len(RECIPES) + k, own_held))
    networks = train_to_best_epoch(settings, jobs)
    for network, job in zip(networks, jobs, strict=True):
        correct_output_bias(network, job.rows)
        if settings.design.classify and job.held_out:
            # Its temperature goes into its last layer, so that it is calibrated under any gate.
            power = calibrate_network(settings, network, job.held_out).pooling.power
            for weight in (network.experts.kernels[-1], network.experts.biases[-1]):
                weight.assign(power * weight)
    return Members(networks, recipe, rows.checksum)


def fit_committee(settings: Settings, rows: Dataset, members: Members, rule: str) -> Fitted:
    """The members of these rows under a fixed rule."""
    network = _combine(settings, members, MeanCommittee() if rule == "mean" else MedianCommittee())
    fitted = calibrate_network(settings, network, _find_unseen(rows), rule == "median")
    return replace(fitted, recipe=members.recipe, findings={"checksum": members.checksum})


def fit_constant_weights(
    settings: Settings, rows: Dataset, members: Members, gate_rows: Dataset | None
) -> Fitted:
    """The members under the weights that are best on the rows on which a manager would train."""
    manager = Manager(len(members.networks))
    network, unseen = _combine(settings, members, manager), gate_rows or _find_unseen(rows)
    sample = sample_for_stacking(unseen, len(members.networks) * settings.design.units)
    outputs, head = run_networks([network], sample.x).outputs[:, 0], manager.dense[0]
    head.kernel.assign(0 * head.kernel)
    head.bias.assign(fit_log_weights(outputs, sample.y, sample.weight, settings.design.classify))
    return replace(calibrate_network(settings, network, sample), recipe=members.recipe)


def fit_manager(
    settings: Settings,
    rows: Dataset,
    members: Members,
    gate_rows: Dataset | None,
    reweighted: bool = False,
) -> Fitted:
    """The members of these rows under a manager, trained on rows that they did not train on.

    Args:
        reweighted: whether the rows now stand for another population than the members learned.
            Weights leave the unseen rows worth less, so the manager then takes the members' rows
            too, if they have not overfitted those. It still stops by unseen ones.
    """
    design, seed = settings.design, settings.derive_seed(0)
    head = Manager(len(members.networks), branches=design.branches, seed=seed)
    layers = [head] if design.linear else [Trunk((32, 32), design.n_numeric, 0, seed=seed), head]
    network = _combine(settings, members, keras.Sequential(layers))
    # The manager starts as the mean committee, and stays so unless the rows show a gain.
    head.dense[0].kernel.assign(0 * head.dense[0].kernel)
    own = gate_rows or _find_unseen(rows)
    if reweighted and not _may_have_overfitted(network, *rows.split(0, _UNSEEN_SHARE)):
        own = rows
    return replace(fine_tune(settings, own, network, recipes.MANAGER), recipe=members.recipe)


def _may_have_overfitted(committee: Network, seen: Dataset, unseen: Dataset) -> bool:
    def measure(rows: Dataset) -> float:
        errors = score_rows(run_networks([committee], rows.x), rows, "cooperative")
        return float(np.average(errors, weights=rows.weight))

    is_few = len(unseen) < _ROWS_TO_SHOW_OVERFITTING
    return is_few or measure(unseen.sample(MOST_ROWS)) > _OVERFITTED * measure(
        seen.sample(MOST_ROWS)
    )


def _find_unseen(rows: Dataset) -> Dataset:
    return rows.split(0, _UNSEEN_SHARE)[1]


def _combine(settings: Settings, members: Members, manager: keras.Layer) -> Network:
    design = settings.design
    experts = [copy.copy(member) for member in members.networks]
    for expert in experts:
        expert.trainable = False
    network = Network(
        experts=experts,
        manager=manager,
        top_k=design.top_k,
        manager_features=design.manager_columns,
        seed=settings.derive_seed(0),
        units=design.units,
        n_classes=design.n_classes,
        min_sigma=design.min_sigma,
    )
    network.build((None, design.n_inputs))
    return network
