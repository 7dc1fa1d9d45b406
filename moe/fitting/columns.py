"""A manager over experts whose predictions are columns of the table."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from moe.data.encoded import Dataset, Fold
from moe.data.expert_columns import REST, read_predictions
from moe.data.schema import Schema
from moe.data.targets import Quantities
from moe.fitting import recipes
from moe.fitting.calibration import calibrate
from moe.fitting.components import Components, run_out_of_fold
from moe.fitting.early_stopping import find_best_epoch, is_real_gain, score_rows
from moe.fitting.jobs import Part, plan_job
from moe.fitting.pooling import Pooling
from moe.fitting.recipes import Recipe
from moe.fitting.settings import Fitted, Settings, make_ensemble
from moe.fitting.stacking import (
    Recalibration,
    combine_constantly,
    fit_log_weights,
    measure_cost,
    sample_for_stacking,
)
from moe.fitting.training import train_networks
from moe.layers import ColumnExperts, ColumnNetwork, Network

_FOLDS = 4
_COMPONENTS = 2

# A manager could not learn to trust an expert whose weight began at zero.
_LEAST_START = 0.02

# In standard errors: the gain for which the gate leaves constant weights, and that for which its
# boundaries are then sharpened.
_REAL_GAIN, _CLEAR_GAIN = 1.5, 4.0

# The rise in squared error that is accepted for a gate which chooses, in place of one that blends.
_PRICE_OF_CHOOSING = 0.01


@dataclass(frozen=True)
class _Stack:
    """The experts under their best constant weights. See `ColumnNetwork` for the attributes."""

    log_weights: NDArray
    yardstick: NDArray
    recalibrations: list[Recalibration]

    @classmethod
    def fit(cls, schema: Schema, rows: Dataset) -> "_Stack":
        experts, target = schema.features.experts.values(), schema.target
        rows = sample_for_stacking(rows, len(experts) * target.units)
        each = [read_predictions(columns, rows.features) for columns in experts]
        y, weights = rows.y.astype(float), rows.weight.astype(float)
        if isinstance(target, Quantities):
            outputs = (np.stack(each, axis=1) - target.centre) / target.scale
            log_weights = fit_log_weights(outputs, y, weights, classify=False)
            errors = np.abs(combine_constantly(outputs, log_weights) - y)
            return cls(log_weights, np.maximum(weights @ errors / weights.sum(), target.floor), [])
        recalibrations = [Recalibration.fit(own, y, weights) for own in each]
        outputs = np.stack([one(own) for one, own in zip(recalibrations, each, strict=True)], 1)
        log_weights = fit_log_weights(outputs, y, weights, classify=True)
        return cls(log_weights, np.ones(target.units), recalibrations)


def fit_over_columns(settings: Settings, rows: Dataset, schema: Schema, decisive: bool) -> Fitted:
    """Train a manager on each of several folds, and average them if that gains anything.

    The rows that each fold holds out say when to stop, whether the gate beats constant weights,
    and how wide the error bars are.

    Args:
        decisive: whether to prefer one expert to a blend that does no better. The cooperative loss
            is indifferent between an exact expert and two whose errors cancel.
    """
    stack, folds = _Stack.fit(schema, rows), rows.make_folds(_FOLDS, 1 / _FOLDS)
    seeds = map(settings.derive_seed, range(len(folds)))
    team = _Team(settings, folds, [_start_network(settings, schema, stack, s) for s in seeds])
    gate_varies = settings.design.gate == "softmax" and _train_gate(team, decisive)
    if not schema.classify:
        centred = settings.loss == "cooperative"
        team.train(
            recipes.COLUMNS_SIGMA, "sigma", "centred likelihood" if centred else "likelihood"
        )
    # With one gate and no σ, the networks are all alike.
    kept = team.networks[: 1 if schema.classify and not gate_varies else None]
    pooling = settings.make_pooling([1.0] * len(kept), kept[0])
    return Fitted(make_ensemble(kept), team.calibrate(pooling), "", {"gate_varies": gate_varies})


class _Team:
    """A network for each fold. They train for equally long, and are judged together."""

    def __init__(self, settings: Settings, folds: list[Fold], networks: list[Network]) -> None:
        self.settings, self.folds, self.networks = settings, folds, networks
        self.held_out = Dataset.concatenate([held for _, held in folds])

    def train(self, recipe: Recipe, part: Part, loss: str) -> None:
        """Go on from the present weights, to the epoch that is best over all folds."""
        jobs = []
        for k, ((rows, held), network) in enumerate(zip(self.folds, self.networks, strict=True)):
            job = plan_job(self.settings, recipe, rows, k, held, k == 0 and part != "sigma")
            jobs.append(replace(job, network=network, part=part, loss=loss))
        runs = train_networks(self.settings, jobs)
        epoch = find_best_epoch([run.history for run in runs])
        self.networks = [run.restore(epoch) for run in runs]

    def run_out_of_fold(self) -> Components:
        return run_out_of_fold([[network] for network in self.networks], self.folds)[0]

    def record(self) -> "_Record":
        errors = score_rows(self.run_out_of_fold(), self.held_out, self.settings.loss)
        return _Record([network.get_vector() for network in self.networks], errors)

    def restore(self, record: "_Record") -> None:
        for network, vector in zip(self.networks, record.vectors, strict=True):
            network.set_vector(vector)

    def calibrate(self, pooling: Pooling) -> Pooling:
        """Class probabilities stay the experts' own unless the rows call for a change."""
        found, held = self.run_out_of_fold(), self.held_out
        calibrated = calibrate(pooling, found, held, shares=[1.0], n_choices=2)
        if not found.classify:
            return calibrated
        plain = Pooling.of([1.0], pooling.n_experts)
        tried = plain(found).prediction, replace(plain, power=calibrated.power)(found).prediction
        before, after = (measure_cost(p, held.y, held.weight, n) for n, p in enumerate(tried))
        return calibrated if after < before else pooling


class _Record(NamedTuple):
    """A team's weights at one time, and the error of each held-out row under them."""

    vectors: list[NDArray]
    errors: NDArray


def _train_gate(team: _Team, decisive: bool) -> bool:
    """Train the managers, and say whether they left the constant weights."""
    constant, weights, loss = team.record(), team.held_out.weight, team.settings.loss
    _leave_constants(team, loss)
    smooth = team.record()
    if not is_real_gain(constant.errors, smooth.errors, weights, _REAL_GAIN):
        team.restore(constant)
        return False
    if not is_real_gain(constant.errors, smooth.errors, weights, _CLEAR_GAIN):
        return True
    team.train(recipes.COLUMNS_SHARP, "all", loss)
    sharp = team.record()
    best = sharp if is_real_gain(smooth.errors, sharp.errors, weights, 0) else smooth
    if decisive:
        team.restore(constant)
        _leave_constants(team, "likelihood")
        if weights @ team.record().errors < (1 + _PRICE_OF_CHOOSING) * (weights @ best.errors):
            return True
    team.restore(best)
    return True


def _leave_constants(team: _Team, loss: str) -> None:
    for network in team.networks:
        lift = np.maximum(np.log(_LEAST_START) - network.log_weights.numpy(), 0)
        network.manager.dense[0].bias.assign(lift)
    # The specialising loss has no gradient for an expert whose gate has closed, so on its own it
    # would starve one that is poor on average before finding where it is good.
    if loss == "specialising":
        team.train(recipes.COLUMNS_SMOOTH, "all", "likelihood")
    team.train(recipes.COLUMNS_SMOOTH, "all", loss)


def _start_network(settings: Settings, schema: Schema, stack: _Stack, seed: int) -> ColumnNetwork:
    design, features = settings.design, schema.features
    names = np.array(list(features.experts.values()))
    columns = np.vectorize(features.numeric.index)(np.where(names == REST, names[:, ::-1], names))
    blanks = np.add(len(features.numeric), np.searchsorted(features.flagged, columns))
    read = design.manager_columns or range(design.n_inputs)
    network = ColumnNetwork(
        ColumnExperts(columns.tolist(), blanks.tolist(), design.classify),
        design.backbone,
        # The likelihood has one Gaussian for each expert, by its formula.
        1 if design.classify or settings.loss == "likelihood" else _COMPONENTS,
        manager_features=sorted(set(read) - {*columns.flat, *blanks.flat}),
        units=design.units,
        n_classes=design.n_classes,
        min_sigma=design.min_sigma,
        seed=seed,
    )
    network.build((None, design.n_inputs))
    network.experts.set_weights(_compute_decoding(schema, stack, columns, names == REST))
    network.start_from(stack.log_weights, stack.yardstick)
    return network


def _compute_decoding(
    schema: Schema, stack: _Stack, columns: NDArray, is_rest: NDArray
) -> list[NDArray]:
    """The weights by which `ColumnExperts` turns encoded columns back into predictions."""
    features, target = schema.features, schema.target
    gain, shift = np.take(features.scale, columns), np.take(features.centre, columns)
    if isinstance(target, Quantities):
        return [gain / target.scale, (shift - target.centre) / target.scale]
    recalibrations = map(np.vstack, zip(*stack.recalibrations, strict=True))
    return [np.where(is_rest, -gain, gain), np.where(is_rest, 1 - shift, shift), *recalibrations]
