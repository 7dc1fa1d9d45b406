"""Averaging over samples of the weights: Langevin chains, or dropout masks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import keras
import numpy as np
from numpy.typing import NDArray

from moe import checks
from moe.data.encoded import Dataset
from moe.fitting.bias import fit_tilt
from moe.fitting.calibration import calibrate
from moe.fitting.components import Components, Forward, run_networks
from moe.fitting.convergence import judge_convergence
from moe.fitting.jobs import Job, make_batches, make_runner, plan_job, run_jobs, start_training
from moe.fitting.recipes import RECIPES, Recipe
from moe.fitting.settings import Fitted, Settings
from moe.fitting.stages import choose_recipe, train_linear
from moe.fitting.training import train_to_best_epoch
from moe.gaussian import mixture_variance
from moe.layers import Ensemble, Network
from moe.randomness import create_rng
from moe.training.langevin import Langevin, check_step_size

_CHAINS = 4
_STEPS = 2_400
_PROBES, _COMPARED_ROWS = 200, 1_000

# With fewer rows, one held-out set is too small to calibrate on, so there are several. Chains
# share them in pairs where possible, since one chain alone errs much more than their average.
_FEW_ROWS, _PAIRED_HELD_OUT_SHARE = 500, 0.15


@dataclass(frozen=True)
class Sampling:
    """The estimators' arguments of the same names. `n_samples` is None for "auto"."""

    posterior: str
    n_samples: int | None
    step_size: float
    prior_scale: float

    def __post_init__(self) -> None:
        checks.one_of("posterior", self.posterior, checks.POSTERIORS)
        check_step_size(self.step_size)
        checks.positive("prior_scale", self.prior_scale)


def fit_posterior(
    settings: Settings, rows: Dataset, n_networks: int | None, how: Sampling
) -> Fitted:
    """Train a few networks, draw samples around each, and average all of their distributions."""
    linear, n_chains = settings.design.linear, n_networks or _CHAINS
    each = max(4, math.ceil((how.n_samples or (400 if linear else 48)) / n_chains))
    is_small = len(rows) < _FEW_ROWS and not linear
    is_paired = is_small and n_chains >= _CHAINS
    n_folds = 2 if is_paired else n_chains if is_small else 1
    folds = rows.make_folds(n_folds, _PAIRED_HELD_OUT_SHARE if is_paired else 0.1)
    if linear:
        recipe, parts = "", [rows] * n_chains
        networks = train_linear(settings, parts, watched=True)
    else:
        recipe = choose_recipe(settings, *folds[0])
        parts, held = map(list, zip(*(folds[k % n_folds] for k in range(n_chains)), strict=True))
        jobs = [
            plan_job(settings, RECIPES[recipe], parts[k], k, held[k], watched=k == 0)
            for k in range(n_chains)
        ]
        networks = train_to_best_epoch(settings, jobs)
    if how.posterior == "langevin":
        samples = _run_chains(settings, networks, parts, replace(how, n_samples=each))
    else:
        samples = [_draw_masks(n, each, settings.derive_seed(k)) for k, n in enumerate(networks)]

    stack, forward = np.concatenate(samples), Forward(networks[0], every_expert=False)
    pooling, findings = settings.make_pooling([1.0] * len(stack), networks[0]), {}

    def run(some: Dataset) -> Components:
        return forward(stack, some.x).map(lambda part: part.astype(float))

    probes = rows.sample(_PROBES) if linear else folds[0][1].sample(2_000)
    found = run(probes)
    if n_folds > 1:
        # Each fold's rows are answered by the samples of the chains that did not see them.
        indices = np.arange(n_chains // n_folds * n_folds * each).reshape(-1, n_folds, each)
        out_of_fold = [run(held[k])[:, indices[:, k].ravel()] for k in range(n_folds)]
        joined = Components.concatenate(out_of_fold), Dataset.concatenate(held[:n_folds])
        pooling = calibrate(pooling, *joined, shares=[1.0] * indices[:, 0].size)
    elif not linear:
        pooling = calibrate(pooling, found, probes)
    if how.posterior == "langevin":
        draws = _draw_predictions(forward, stack, rows.sample(_COMPARED_ROWS).x, n_chains)
        findings["convergence"] = judge_convergence(draws)
    fitted = Fitted(Ensemble.of(networks[0], stack), pooling.align(found), recipe, findings)
    return fitted if linear else fit_tilt(fitted, rows)


def _draw_predictions(
    forward: Forward, stack: NDArray, x: NDArray, n_chains: int
) -> Iterator[NDArray]:
    """Each sample's prediction and, in regression, its error bar, in blocks of rows."""
    for start in range(0, len(x), _PROBES):
        found = forward(stack, x[start : start + _PROBES])
        values = found.predictions
        if not found.classify:
            gate = np.exp(found.log_gate.astype(float))[..., None]
            std = np.sqrt(mixture_variance(gate, found.outputs, found.sigma, axis=2))
            values = np.concatenate([values, std], axis=-1)
        yield values.swapaxes(0, 1).reshape(n_chains, -1, len(values), values.shape[-1])


def _run_chains(
    settings: Settings, networks: list[Network], parts: list[Dataset], how: Sampling
) -> list[NDArray]:
    """The samples of a Langevin chain from each network, on its own rows."""
    assert how.n_samples
    length = _STEPS * (5 if settings.design.linear else 1) * settings.effort
    burn_in, thin = max(200, round(length / 2)), math.ceil(length / how.n_samples)
    # One size of batch for all chains, since each size is compiled anew.
    batch_size, steps = min(256, *map(len, parts)), burn_in + thin * how.n_samples
    recipe = Recipe(how.step_size, decay=0.0, steps=steps, batch_size=batch_size, epochs=1)
    jobs = [
        Job(recipe, rows, "likelihood", settings.derive_seed(k), network=network)
        for k, (network, rows) in enumerate(zip(networks, parts, strict=True))
    ]
    return run_jobs(settings, partial(_sample_group, how, burn_in, thin), jobs)


def _sample_group(
    how: Sampling, burn_in: int, thin: int, settings: Settings, jobs: list[Job]
) -> list[NDArray]:
    networks, chains, states = [], [], []
    for job in jobs:
        assert job.network is not None and how.n_samples
        weights = job.rows.weight / job.rows.weight.mean()
        means, sigmas = _choose_prior(job.network, job.rows, settings.design.linear)
        chain = Langevin(
            # Uneven weights make the rows worth fewer.
            job.rows.total / float(np.mean(weights**2)),
            prior_mean=means,
            prior_sigma=how.prior_scale * sigmas,
            step_size=how.step_size,
            warm_up=0,
            burn_in=burn_in,
            thin=thin,
            n_samples=how.n_samples,
            seed=job.seed,
        )
        networks.append(job.network)
        chains.append(chain)
        states.append(start_training(job.network, chain, job.loss))
    make_runner(networks[0]).run(states, [next(each.epochs(1)) for each in make_batches(jobs)])
    samples = []
    for network, chain, state in zip(networks, chains, states, strict=True):
        state.store()
        network.forget_training()
        samples.append(np.tile(network.get_vector(), (len(chain.samples()), 1)))
        samples[-1][:, network.find_places(network.trainable_variables)] = chain.samples()
    return samples


def _choose_prior(network: Network, rows: Dataset, linear: bool) -> NDArray:
    """The mean and the spread of each variable's prior, as two rows.

    A variable has the usual size of its kind, or is as wide as training made it. The manager's
    is wide, so that it can shut an idle expert off, and σ lies near the trained network's error.
    """
    managers, priors = set(map(id, network.manager.weights)), []
    for weight in network.trainable_variables:
        mean, size = 0.0, float(np.sqrt(np.mean(np.square(weight.numpy()))))
        usual = 1.5 / math.sqrt(weight.shape[-2]) if "kernel" in weight.name else 1.0
        if weight.name == "sigma_bias":
            sample = rows.sample(1_024)
            errors = run_networks([network], sample.x).predictions[:, 0] - sample.y
            mean = 0.5 * math.log(np.mean(errors**2) + network.min_sigma**2)
            usual, size = 0.3, float(weight.numpy().std())
        elif weight.name == "sigma_kernel":
            usual *= 0.05
        elif id(weight) in managers:
            usual *= 20
        elif linear:
            usual = 3.0
        elif weight.name == "blend":
            usual = 0.5
        elif weight is (network.backbone or network.experts).kernels[0]:
            usual *= 3
        priors.append((mean, max(usual, size)))
    return np.transpose(priors)


def _draw_masks(network: Network, n_samples: int, seed: int) -> NDArray:
    """Samples with a dropout mask folded in: dropping a unit zeroes its row of the next kernel."""
    rng = create_rng("dropout masks", seed)
    layers = [layer for layer in (network.backbone, network.experts) if layer is not None]
    keep = {id(kernel): 1 - layer.dropout for layer in layers for kernel in layer.kernels[1:]}

    def sample(weight: keras.Variable) -> NDArray:
        share = keep.get(id(weight), 1.0)
        mask = rng.random((n_samples, *weight.shape[:-1], 1)) < share
        return (weight.numpy() * mask / share).reshape(n_samples, -1)

    return np.hstack([sample(weight) for weight in network.weights])
