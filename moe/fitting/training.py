"""Training networks by their recipes, with early stopping and checkpoints."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import moe
from moe.fitting import early_stopping
from moe.fitting.components import Components, Forward
from moe.fitting.early_stopping import History, find_best_epoch
from moe.fitting.jobs import (
    Job,
    make_batches,
    make_runner,
    run_jobs,
    start_training,
    take_mean_loss,
)
from moe.fitting.settings import Settings
from moe.fitting.starts import start_network
from moe.layers import Network
from moe.training.batches import Batches, Block
from moe.training.checkpoints import Checkpoint
from moe.training.divergence import describe_divergence
from moe.training.rotated_adam import RotatedAdam


@dataclass(frozen=True)
class Trained:
    """A network with its last averaged weights. Its history is empty if no rows were held out."""

    network: Network
    history: History

    def restore(self, epoch: int) -> Network:
        """The network as it was after this epoch, or when it stopped."""
        self.network.set_vector(self.history.weights[: epoch + 1][-1])
        return self.network


def train_networks(settings: Settings, jobs: Sequence[Job]) -> list[Trained]:
    return run_jobs(settings, _train_group, jobs)


def train_to_best_epoch(
    settings: Settings, jobs: Sequence[Job], tolerance: float = 0.0
) -> list[Network]:
    """Each job's network as it was when it did best on its held-out rows."""
    return run_jobs(settings, partial(_train_group_to_best, tolerance), jobs)


def _train_group_to_best(tolerance: float, settings: Settings, jobs: list[Job]) -> list[Network]:
    """The histories end with their group, so that many members need no more memory than a few."""
    runs = _train_group(settings, jobs)
    return [run.restore(find_best_epoch([run.history], tolerance)) for run in runs]


def _train_group(settings: Settings, jobs: list[Job]) -> list[Trained]:
    runs = [_Run(settings, *pair) for pair in zip(jobs, make_batches(jobs), strict=True)]
    runner = make_runner(runs[0].network)
    while active := [run for run in runs if run.epoch < run.n_epochs]:
        # Those that have ended stay in the batch, whose program would otherwise change.
        blocks = [run.begin_epoch() if run in active else () for run in runs]
        runner.run([run.state for run in runs], blocks, runs[0].plan_pauses())
        for run in active:
            run.end_epoch()
    return [run.finish() for run in runs]


class _Run:
    """One job in progress."""

    def __init__(self, settings: Settings, job: Job, batches: Batches) -> None:
        self.job, self.history = job, History()
        self.held_out = job.held_out and job.held_out[: early_stopping.MOST_ROWS]
        self.network = _build_network(settings, job) if job.network is None else job.network
        self.optimizer = _make_optimizer(self.network, job)
        self.state = start_training(self.network, self.optimizer, job.loss)
        self.epoch, self.n_epochs = 0, job.n_epochs or job.recipe.epochs
        self._first_weights = self.network.get_vector()
        self._is_trainable = self.network.find_places(self.network.trainable_variables)
        watch = settings.watch if job.watched else None
        is_followed = watch and watch.follow(self.network, job.rows, self.held_out)
        self.watch = watch if is_followed else None
        if self.watch:
            self.watch.keep(0, self._first_weights)
        self.checkpoint = self._resume(settings.checkpoint_dir) if settings.checkpoint_dir else None
        batches.skip(self.epoch)
        self._epochs = batches.epochs(self.n_epochs - self.epoch)

    def begin_epoch(self) -> Iterator[Block]:
        if self.epoch:
            self.optimizer.rotate(self.state)
        return next(self._epochs)

    def plan_pauses(self) -> dict[int, Callable[[], None]]:
        """A gate changes most in the first epoch, so the watch gets some looks within it."""
        if self.epoch or not (watch := self.watch):
            return {}
        steps = {*np.geomspace(1, self.job.steps_per_epoch, 7).round().astype(int).tolist()}
        steps.discard(self.job.steps_per_epoch)
        return {n: lambda n=n: watch.keep(n, self._average_weights()) for n in steps}  # type: ignore[misc]

    def end_epoch(self) -> None:
        loss = take_mean_loss(self.network, self.state)
        if not math.isfinite(loss):
            raise describe_divergence(self.network, loss, self.epoch)
        self.epoch += 1
        if self.held_out:
            found = self._predict(self.held_out.x)
            record = History.record_density if self.job.part == "sigma" else History.record
            record(self.history, self._average_weights(), found, self.held_out, self.job.loss)
            if self.history.has_stalled(self.job.recipe.epochs):
                self.n_epochs = self.epoch
        if self.watch:
            when = self.epoch, self.epoch * self.job.steps_per_epoch, self.epoch == self.n_epochs
            self.watch.log_epoch(*when, loss, self._average_weights(), self._predict)
        if self.checkpoint and (self.checkpoint.is_due or self.epoch == self.n_epochs):
            self.checkpoint.save(self._gather_arrays())

    def finish(self) -> Trained:
        self.network.forget_training()
        self.network.set_vector(self._average_weights())
        return Trained(self.network, self.history)

    @cached_property
    def _forward(self) -> Forward:
        return Forward(self.network)

    def _predict(self, x: NDArray) -> Components:
        return self._forward(self._average_weights()[None], x)

    def _average_weights(self) -> NDArray:
        weights = self._first_weights.copy()
        weights[self._is_trainable] = self.state[self.optimizer.average]
        return weights

    def _gather_arrays(self) -> dict[str, NDArray]:
        arrays = {f"variable_{k}": self.state[v] for k, v in enumerate(self.state.variables)}
        arrays |= {name: np.array(records) for name, records in vars(self.history).items()}
        return arrays | {"epochs": np.array([self.epoch, self.n_epochs])}

    def _resume(self, folder: Path) -> Checkpoint:
        """Take up this job's checkpoint, if there is one."""
        job, start = self.job, self._gather_arrays()
        # The variables hold the loss, frozen members and the state of dropout's generator too.
        identity = [moe.__version__, self.network.describe_architecture(), job.recipe, job.seed]
        identity += [*start.values(), job.loss, job.rows.on_disk and job.rows.on_disk.checksum]
        for rows in filter(None, (job.rows, self.held_out)):
            identity += [rows.x, rows.y, rows.weight]
        checkpoint = Checkpoint(folder, identity)
        if saved := checkpoint.load(start):
            for k, variable in enumerate(self.state.variables):
                self.state[variable] = saved[f"variable_{k}"]
            self.history = History(**{name: list(saved[name]) for name in vars(self.history)})
            self.epoch, self.n_epochs = saved["epochs"].tolist()
        return checkpoint


def _build_network(settings: Settings, job: Job) -> Network:
    network = start_network(settings.design, job.recipe, job.rows, job.seed)
    if settings.design.linear and job.held_out is None:
        network.start_apart(job.rows.x, job.rows.y, job.rows.weight)
    return network


def _make_optimizer(network: Network, job: Job) -> RotatedAdam:
    recipe, variables = job.recipe, network.trainable_variables
    changing = variables
    if job.part == "manager":
        changing = network.manager.weights
    elif job.part == "sigma":
        changing = [variable for variable in variables if "sigma" in variable.path]
    is_fixed = {"relevance": recipe.selective, "correction": recipe.linear}
    changing = [v for v in changing if not is_fixed.get(v.name)]
    rates = [recipe.rate * any(v is other for other in changing) for v in variables]
    shares = {"relevance": recipe.sparsity, "blend": 1.0}
    decay = recipe.decay / (recipe.rate * recipe.steps)
    decays = [decay * shares.get(v.name, "kernel" in v.name) for v in variables]
    return RotatedAdam(job.steps_per_epoch * recipe.epochs, rates, decays, recipe.rotated)
