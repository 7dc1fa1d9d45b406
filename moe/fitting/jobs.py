"""Networks to be trained, and where they train: on a GPU together, and elsewhere side by side."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import keras

from moe.backend import load_adapter
from moe.cluster import active_client, spread
from moe.data.encoded import Dataset
from moe.fitting.recipes import Recipe
from moe.fitting.settings import Settings
from moe.layers import Network
from moe.parallel import Result
from moe.randomness import create_rng
from moe.training.batches import Batches, place_on_gpu
from moe.training.steps import Runner, State

# More networks than this would no longer share the time of a step, but would take more memory.
_MOST_BATCHED = 64

Part = Literal["all", "manager", "sigma"]


@dataclass(frozen=True)
class Job:
    """The training of one network.

    Attributes:
        recipe: with its schedule set.
        held_out: rows on which every epoch is scored, and that stop the training early.
        network: to train further. By default a new one is built.
        part: the weights that may change. Where only σ's do, the likelihood scores the epochs.
        n_epochs: where to leave the schedule, if not at its end.
        watched: whether TensorBoard may follow it, which keeps it in this process.
    """

    recipe: Recipe
    rows: Dataset
    loss: str
    seed: int
    held_out: Dataset | None = None
    network: Network | None = None
    part: Part = "all"
    n_epochs: int | None = None
    watched: bool = False

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.recipe.steps / self.recipe.epochs)


def plan_job(
    settings: Settings,
    recipe: Recipe,
    rows: Dataset,
    number: int,
    held_out: Dataset | None = None,
    watched: bool = False,
) -> Job:
    """The job for a new network, with a schedule that suits these rows."""
    if recipe.linear and settings.design.classify:
        # Such a network learns only the spread around its linear model, and classes have none.
        recipe = replace(recipe, length=0)
    recipe = recipe.schedule(rows.total, settings.effort)
    return Job(recipe, rows, settings.loss, settings.derive_seed(number), held_out, watched=watched)


def run_jobs(
    settings: Settings,
    run_group: Callable[[Settings, list[Job]], list[Result]],
    jobs: Sequence[Job],
) -> list[Result]:
    """The results of jobs on one architecture. A watched job must be the first."""
    groups = _group_jobs(jobs)
    if len(groups) < 2 or any(job.rows.file for job in jobs):
        n_local = len(groups)
    else:
        n_local = int(jobs[0].watched and settings.watch is not None)
    found = spread(
        lambda group: run_group(settings, [jobs[k] for k in group]),
        groups,
        keep=n_local,
        done=settings.on_done,
    )
    results = dict(zip(itertools.chain(*groups), itertools.chain(*found), strict=True))
    return [results[k] for k in range(len(jobs))]


def _group_jobs(jobs: Sequence[Job]) -> list[list[int]]:
    """The jobs that train as one batched program, by number. A CPU gains nothing from that."""
    most = _MOST_BATCHED if load_adapter().has_gpu() and active_client() is None else 1
    by_batch_size = defaultdict(list)
    for k, job in enumerate(jobs):
        by_batch_size[job.recipe.batch_size].append(k)
    alike = by_batch_size.values()
    return sorted(each[k : k + most] for each in alike for k in range(0, len(each), most))


def make_batches(jobs: Sequence[Job]) -> list[Batches]:
    """Each job's batches, with weights of mean 1. Jobs on one data set share its copy on a GPU."""
    placed, each = {}, []
    for job in jobs:
        rows, rng = job.rows, create_rng("batch shuffle", job.seed)
        sizes = (job.recipe.batch_size, job.steps_per_epoch)
        if rows.on_disk:
            each.append(Batches(rows.on_disk, *sizes, rng))
            continue
        columns = rows.columns
        if id(columns) not in placed:
            placed[id(columns)] = place_on_gpu((columns.x, columns.y))
        weight = place_on_gpu(columns.weight / rows.weight.mean())
        each.append(Batches((*placed[id(columns)], weight), *sizes, rng, rows.index))
    return each


def start_training(network: Network, optimizer: keras.optimizers.Optimizer, loss: str) -> State:
    """Compile the network, and give the state from which it starts."""
    network.compile(optimizer, None, auto_scale_loss=False)
    optimizer.build(network.trainable_variables)
    network.use_loss(loss)
    return State(load_adapter().make_stateless_step(network).variables)


def make_runner(network: Network) -> Runner:
    """The runner for all compiled networks with this one's architecture and kind of optimizer."""
    key = f"{type(network.optimizer).__name__} {network.describe_architecture()}"
    return Runner(load_adapter().make_stateless_step(network), key)


def take_mean_loss(network: Network, state: State) -> float:
    """The mean loss of the steps since the last call."""
    tracker = network.metrics[0]
    loss = float(state[tracker.total] / state[tracker.count])
    state[tracker.total] = state[tracker.count] = 0
    return loss
