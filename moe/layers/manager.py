"""The manager: a network whose softmax says how much to trust each expert."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from moe import checks
from moe.backend import Tensor
from moe.layers.seeds import offset


@keras.saving.register_keras_serializable("moe")
class Manager(keras.layers.Layer):
    """The gating network, which weights the experts on each row.

    It maps (rows, features) to the gate, of shape (rows, n_experts), whose rows sum to 1. The gate
    is float32 under mixed precision too. Called with `log=True`, the layer returns the gate's
    logarithm, which stays exact where the gate underflows.

    Args:
        n_experts: How many experts it chooses among.
        hidden: The widths of its hidden layers. With `()` the regions' boundaries are flat.
        branches: Above 1, the gate has two levels. It is a softmax over this many equal groups of
            consecutive experts, times a softmax within each group.
        activation: The activation function of the hidden layers.
        seed: The seed of the initial weights.

    Examples:
        >>> import numpy as np
        >>> from moe.layers import Manager
        >>> tuple(Manager(3)(np.ones((8, 5))).shape)
        (8, 3)
    """

    def __init__(
        self,
        n_experts: int,
        hidden: Sequence[int] = (),
        *,
        branches: int = 1,
        activation: Any = "relu",
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.n_experts = checks.count("n_experts", n_experts)
        self.hidden = checks.widths("hidden", hidden)
        self.branches = checks.branches(branches, self.n_experts)
        n_logits = self.n_experts + (self.branches if self.branches > 1 else 0)
        self.activation = keras.activations.get(activation)
        self.seed = seed
        self.dense = [
            keras.layers.Dense(
                width,
                activation=self.activation if depth < len(self.hidden) else None,
                kernel_initializer=keras.initializers.GlorotUniform(offset(seed, depth)),
                dtype=self.dtype_policy,
                trainable=self.trainable,
                name=f"dense_{depth}",
            )
            for depth, width in enumerate((*self.hidden, n_logits))
        ]

    def build(self, input_shape: tuple[Any, ...]) -> None:
        for layer in self.dense:
            layer.build(input_shape)
            input_shape = layer.compute_output_shape(input_shape)

    def call(self, inputs: Tensor, log: bool = False) -> Tensor:
        for layer in self.dense:
            inputs = layer(inputs)
        logits = ops.cast(inputs, self.variable_dtype)
        if self.branches > 1:
            within, between = ops.split(logits, [self.n_experts], axis=-1)
            within = ops.reshape(within, (-1, self.branches, self.n_experts // self.branches))
            logits = ops.log_softmax(within) + ops.reshape(between, (-1, self.branches, 1))
            logits = ops.reshape(logits, (*ops.shape(inputs)[:-1], self.n_experts))
        return ops.log_softmax(logits) if log else ops.softmax(logits)

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*input_shape[:-1], self.n_experts)

    def compute_output_spec(self, inputs: Tensor, log: bool = False) -> Tensor:
        return keras.KerasTensor(self.compute_output_shape(inputs.shape), self.variable_dtype)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "n_experts": self.n_experts,
            "hidden": self.hidden,
            "branches": self.branches,
            "activation": keras.activations.serialize(self.activation),
            "seed": self.seed,
        }
