"""Sampling weights from their posterior, as a Keras optimizer."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import NDArray

from moe import checks
from moe.backend import Tensor
from moe.errors import InputError
from moe.layers.flat import flatten, unflatten
from moe.training.optimizer import JointOptimizer

STEP_SIZE = 0.02

_LARGEST_STEP = 2.0
_PERSISTENCE = 0.9
_MOST_DENSE = 128
_LARGEST_KICK = 3.0
_ADAM_RATE = 0.05


@keras.saving.register_keras_serializable("moe")
class Langevin(JointOptimizer):
    """A Keras optimizer that samples the weights from their posterior distribution.

    It runs preconditioned Langevin dynamics with momentum (the BAOAB scheme) on mini-batches. The
    model's loss must be the mean negative log-likelihood of a row. Train for `steps` steps, and
    then average the predictions over `each_sample`.

    A chain has three stages. Adam finds the posterior, the burn-in learns a preconditioner, and
    then samples are kept. The preconditioner whitens the change of the gradient from step to step,
    which holds both the curvature and the mini-batches' noise, so one step size suits any scale and
    batch size. It is a full matrix for up to 128 weights, and diagonal beyond.

    Args:
        n_rows: The number of training rows.
        prior_mean: The mean of the Gaussian prior on every weight, or a list with a number for each
            trainable variable.
        prior_sigma: The standard deviation of that prior, as a number or as such a list.
        step_size: The step, in whitened units. If it is too large, the mini-batches' noise widens
            the samples.
        warm_up: The number of Adam's steps.
        burn_in: The number of steps in which the preconditioner is learned.
        thin: The number of steps between samples.
        n_samples: How many of the latest samples are kept.
        seed: The seed of the noise. A saved chain resumes its sequence of random numbers.
        name: The optimizer's name in Keras.
    """

    def __init__(
        self,
        n_rows: float,
        *,
        prior_mean: float | Sequence[float] = 0.0,
        prior_sigma: float | Sequence[float] = 1.0,
        step_size: float = STEP_SIZE,
        warm_up: int = 2_000,
        burn_in: int = 3_000,
        thin: int = 100,
        n_samples: int = 200,
        seed: int | None = None,
        name: str = "langevin",
    ) -> None:
        super().__init__(learning_rate=check_step_size(step_size), name=name)
        sigmas = [checks.positive("prior_sigma", s) for s in np.atleast_1d(prior_sigma).tolist()]
        self.settings: dict[str, Any] = {
            "n_rows": checks.positive("n_rows", n_rows),
            "prior_mean": np.atleast_1d(prior_mean).astype(float).tolist(),
            "prior_sigma": sigmas,
            "step_size": float(step_size),
            "warm_up": checks.count("warm_up", warm_up, 0),
            "burn_in": checks.count("burn_in", burn_in),
            "thin": checks.count("thin", thin),
            "n_samples": checks.count("n_samples", n_samples),
            "seed": int(np.random.randint(2**31) if seed is None else seed) % 2**31,
        }

    @property
    def steps(self) -> int:
        """How many steps it takes to fill `n_samples`."""
        own = self.settings
        return own["warm_up"] + own["burn_in"] + own["thin"] * own["n_samples"]

    def samples(self) -> NDArray:
        """The samples, oldest first, as an array of shape (samples, weights).

        Each row holds the trainable variables, flattened in order.
        """
        own = self.settings
        taken = (int(self.iterations.numpy()) - own["warm_up"] - own["burn_in"]) // own["thin"]
        if taken < 1:
            raise InputError(
                f"There is no sample yet. Train for {self.steps:,} steps, or lower warm_up, "
                "burn_in and thin."
            )
        slots = np.arange(max(0, taken - own["n_samples"]), taken) % (own["n_samples"] + 1)
        found = self.kept.numpy()[slots]
        # No weight of a sound chain strays a thousand spreads from its prior.
        if not ((found - self.mean.numpy()) ** 2 * self.precision.numpy() < 1e6).all():
            raise FloatingPointError(self.advice)
        return found

    def each_sample(self) -> Iterator[NDArray]:
        """Put each sample into the model in turn, and at the end the chain's own weights."""
        current = flatten([variable.numpy() for variable in self.targets])
        try:
            for sample in self.samples():
                self._load(sample)
                yield sample
        finally:
            self._load(current)

    @property
    def advice(self) -> str:
        """What to tell the user if the chain diverges."""
        return (
            f"The Langevin chain diverged at step_size={self.settings['step_size']}. Lower "
            "step_size, or check the data and prior_sigma."
        )

    def build(self, variables: list[keras.Variable]) -> None:
        super().build(variables)
        own, sizes = self.settings, [math.prod(variable.shape) for variable in variables]
        prior = (own["prior_mean"], own["prior_sigma"])
        if not set(map(len, prior)) <= {1, len(sizes)}:
            raise InputError(
                f"prior_mean and prior_sigma each need one number, or {len(sizes)}: one for each "
                "trainable variable."
            )
        mean, sigma = (np.repeat(np.broadcast_to(each, len(sizes)), sizes) for each in prior)
        self.size, self.dense = len(sigma), len(sigma) <= _MOST_DENSE

        state = partial(self.add_state, dtype=variables[0].dtype)
        self.n_rows = state("n_rows", own["n_rows"])
        self.mean, self.precision = state("mean", mean), state("precision", sigma**-2)
        counts = [own[name] for name in ("warm_up", "burn_in", "thin")]
        # "int" has 64 bits on TensorFlow, which keeps int32 variables out of a GPU's reach.
        self.counts = state("counts", counts, dtype="int")
        self.velocity, self.previous, self.square = (
            state(name, 0 * sigma) for name in ("velocity", "previous", "square")
        )
        root = 0.1 * sigma / math.sqrt(own["n_rows"])
        self.root = state("root", np.diag(root) if self.dense else root)
        self.kept = state("kept", np.zeros((own["n_samples"] + 1, len(sigma))))
        self.noise = keras.random.SeedGenerator(own["seed"])
        # Keras saves an optimizer's variables, but no generator's state.
        self.noise.state = state("noise", [own["seed"], 0], dtype=self.noise.state.dtype)

    def get_config(self) -> dict[str, Any]:
        return {**self.settings, "name": self.name}

    def update(self, gradients: list[Tensor]) -> list[Tensor]:
        warm_up, burn_in, thin = ops.unstack(ops.cast(self.counts, "int32"))
        step = ops.cast(self.iterations, "int32")
        weights = flatten(self.targets, ops)
        gradient = self.n_rows * flatten(gradients, ops) + self.precision * (weights - self.mean)
        sampling, since_burn_in = step >= warm_up, step - warm_up - burn_in
        self._adapt(gradient - self.previous, (step > warm_up) & (since_burn_in < 0))
        self.previous.assign(gradient)

        # A diagonal leaves correlations, whose curvature grows with the number of weights.
        rate = ops.cast(self.learning_rate, weights.dtype)
        h = ops.sqrt(rate * (1 if self.dense else 1 / self.size))
        kick = ops.clip(h * self._whiten(gradient), -_LARGEST_KICK, _LARGEST_KICK)
        kicked = self.velocity - kick
        velocity = _PERSISTENCE * kicked + math.sqrt(1 - _PERSISTENCE**2) * self._draw_signs()
        move = h / 2 * (kicked + velocity)
        move = ops.matmul(self.root, move) if self.dense else self.root * move

        self.square.assign(0.95 * self.square + 0.05 * ops.square(gradient))
        descent = 0.9 * self.velocity - 0.1 * gradient * ops.rsqrt(self.square + 1e-16)
        left = 1 - ops.cast(step, weights.dtype) / ops.cast(warm_up + 1, weights.dtype)
        self.velocity.assign(ops.where(sampling, velocity, descent))
        weights += ops.where(sampling, move, _ADAM_RATE * left * descent)
        # A slot is overwritten until its stretch of steps ends.
        slot = ops.maximum(since_burn_in, 0) // thin % self.kept.shape[0]
        self.kept.assign(ops.slice_update(self.kept.value, ops.stack([slot, 0]), weights[None]))
        return unflatten(weights, self.targets, ops)

    def _draw_signs(self) -> Tensor:
        """Noise of ±1, which the velocity sums to a Gaussian. Drawing Gaussians would take six
        times as long as the rest of a step."""
        words = keras.random.randint((-(-self.size // 16),), 0, 2**16, seed=self.noise)
        bits = ops.bitwise_and(words[None], 2 ** np.arange(16, dtype="int32")[:, None])
        signs = ops.where(ops.reshape(bits, (-1,))[: self.size] > 0, 1.0, -1.0)
        return ops.cast(signs, self.velocity.dtype)

    def _whiten(self, gradient: Tensor) -> Tensor:
        return ops.matmul(gradient, self.root) if self.dense else gradient * self.root

    def _adapt(self, change: Tensor, burning_in: Tensor) -> None:
        """Keep root rootᵀ the inverse of a running covariance, by its exact rank-one update."""
        window = max(200, 10 * self.size) if self.dense else 100
        share = ops.cast(burning_in, change.dtype) / window
        white = ops.sqrt(share / 2) * self._whiten(change)
        if self.dense:
            norm = ops.sqrt(1 + ops.sum(ops.square(white)))
            root = self.root - ops.outer(ops.matmul(self.root, white), white) / (norm * (1 + norm))
        else:
            root = self.root * ops.rsqrt(1 + ops.square(white))
        self.root.assign(root * ops.sqrt(1 + share))

    def _load(self, weights: NDArray) -> None:
        for variable, piece in zip(self.targets, unflatten(weights, self.targets), strict=True):
            variable.assign(piece)


def check_step_size(step_size: float) -> float:
    if checks.positive("step_size", step_size) > _LARGEST_STEP:
        raise InputError(
            f"A chain diverges at step_size={step_size}. Keep it below {_LARGEST_STEP:g}; the "
            f"default is {STEP_SIZE}."
        )
    return float(step_size)
