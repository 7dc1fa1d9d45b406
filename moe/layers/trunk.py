"""The estimators' backbone for tables."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import keras
import numpy as np
from keras import ops

from moe.backend import Tensor
from moe.randomness import create_rng

_WAVES = 8


@keras.saving.register_keras_serializable("moe")
class Trunk(keras.layers.Layer):
    """Dense SiLU layers over scaled features and learned periodic functions of each.

    The periodic functions let a small network follow fine detail in a single feature, which is
    where trees usually beat networks.

    Args:
        widths: of the dense layers.
        n_numeric: how many of the first columns are numbers, rather than indicators.
        channels: periodic functions for each number.
        frequency: the highest starting frequency, in cycles per standard deviation.
        amplitude: the starting size of the periodic functions, beside features of size 1.
        seed: for the starting weights and the dropout.
        dropout: the share of units dropped in training, between the dense layers.
    """

    def __init__(
        self,
        widths: Sequence[int],
        n_numeric: int,
        channels: int,
        frequency: float = 1.0,
        amplitude: float = 1.0,
        seed: int | None = None,
        dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.widths, self.n_numeric = tuple(widths), n_numeric
        self.channels = channels if n_numeric else 0
        self.frequency, self.amplitude, self.seed = frequency, amplitude, seed
        self.dropout = dropout
        if dropout:
            self.seed_generator = keras.random.SeedGenerator(seed)

    def build(self, input_shape: tuple[Any, ...]) -> None:
        rng = create_rng("trunk weights", self.seed)

        def weight(name: str, start: Any) -> Any:
            start = start.astype(self.variable_dtype)
            return self.add_weight(start.shape, lambda *_, **__: start, name=name)

        self.relevance = weight("relevance", np.ones((input_shape[-1], 1)))
        if self.channels:
            shape = (self.n_numeric, _WAVES, 1)
            ladder = np.geomspace(min(0.15, self.frequency / 8), self.frequency, _WAVES)[:, None]
            self.frequencies = weight("frequencies", ladder * rng.lognormal(0, 0.25, shape))
            self.phases = weight("phases", rng.random(shape))
            start = rng.normal(
                0, self.amplitude / math.sqrt(_WAVES), (self.n_numeric, self.channels, _WAVES)
            )
            self.blend = weight("blend", start)
        inputs = input_shape[-1] + self.n_numeric * self.channels
        self.kernels, self.biases = [], []
        for depth, (fan_in, width) in enumerate(pairwise((inputs, *self.widths))):
            start = rng.normal(0, 1 / math.sqrt(fan_in), (fan_in, width))
            self.kernels.append(weight(f"kernel_{depth}", start))
            self.biases.append(weight(f"bias_{depth}", rng.uniform(-0.5, 0.5, (width, 1))))

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        # Rows run along the last axis, as in `Experts`.
        columns = ops.transpose(inputs)
        values = columns * self.relevance
        if self.channels:
            turns = ops.expand_dims(columns[: self.n_numeric], 1) * self.frequencies + self.phases
            blend = self.blend * ops.expand_dims(self.relevance[: self.n_numeric], 1)
            periodic = ops.matmul(blend, _wave(turns))
            periodic = ops.reshape(periodic, (self.n_numeric * self.channels, -1))
            values = ops.concatenate([values, periodic])
        for depth, (kernel, bias) in enumerate(zip(self.kernels, self.biases, strict=True)):
            if depth and training and self.dropout:
                values = keras.random.dropout(values, self.dropout, seed=self.seed_generator)
            values = silu(ops.matmul(ops.transpose(kernel), values) + bias)
        return ops.transpose(values)

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (input_shape[0], self.widths[-1])

    def get_config(self) -> dict[str, Any]:
        names = ("widths", "n_numeric", "channels", "frequency", "amplitude", "seed", "dropout")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


@keras.saving.register_keras_serializable("moe")
def silu(values: Tensor) -> Tensor:
    """TensorFlow's own registers a gradient in every trace, which keeps its graph for ever."""
    return values * ops.sigmoid(values)


def _wave(turns: Tensor) -> Tensor:
    """A polynomial close to sin 2πt, which XLA vectorises on a CPU."""
    t = 2 * (turns - ops.stop_gradient(ops.floor(turns + 0.5)))
    return t * (1 - t * t) * (3.1 - 1.55 * t * t)
