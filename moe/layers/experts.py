"""Experts of one shape, linear or MLP, with their weights stacked."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import keras
from keras import ops

from moe import checks
from moe.backend import Tensor
from moe.backend.private import runs_op_by_op_on_cpu
from moe.layers.routing import blocks_for, group_rows
from moe.layers.seeds import glorot, offset
from moe.layers.stacked_weights import StackedConstraint, StackedInitializer, StackedRegularizer

_WIDE = 128

# The arguments that are shared with `keras.layers.Dense`, and their defaults.
DENSE_DEFAULTS = {
    "use_bias": True,
    "kernel_initializer": "glorot_uniform",
    "bias_initializer": "zeros",
    "kernel_regularizer": None,
    "bias_regularizer": None,
    "kernel_constraint": None,
    "bias_constraint": None,
}


@keras.saving.register_keras_serializable("moe")
class Experts(keras.layers.Layer):
    """Several independent networks of one shape, which all read the same input.

    It maps (rows, features) to (rows, n_experts, units). It may be called with `choice`, the
    numbers of k experts for each row, of shape (rows, k). Experts with hidden layers are then
    computed only on the rows that chose them, and give 0 on the others. With `only_chosen=True`
    too, the result has shape (rows, k, units).

    Args:
        n_experts: The number of networks.
        hidden: The widths of each network's hidden layers. With `()` they are linear.
        units: The number of outputs of each network.
        activation: The activation function of the hidden layers.
        dropout: The share of hidden units that are dropped in training.
        use_bias: Whether the experts' layers have biases.
        kernel_initializer, bias_initializer: As in `Dense`, for each layer of each expert. A random
            initializer draws different values for each.
        kernel_regularizer, bias_regularizer: As in `Dense`. The penalty is summed over the experts.
        kernel_constraint, bias_constraint: As in `Dense`, for each layer of each expert.
        seed: The seed of the initial weights and of the dropout.

    Examples:
        >>> import numpy as np
        >>> from moe.layers import Experts
        >>> tuple(Experts(3, hidden=(16,), units=2)(np.ones((8, 5))).shape)
        (8, 3, 2)
    """

    def __init__(
        self,
        n_experts: int,
        hidden: Sequence[int] = (),
        units: int = 1,
        *,
        activation: Any = "relu",
        dropout: float = 0.0,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.n_experts = checks.count("n_experts", n_experts)
        self.hidden = checks.widths("hidden", hidden)
        self.units = checks.count("units", units)
        self.activation = keras.activations.get(activation)
        self.dropout = checks.fraction("dropout", dropout)
        self.use_bias = use_bias
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.bias_initializer = keras.initializers.get(bias_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.bias_regularizer = keras.regularizers.get(bias_regularizer)
        self.kernel_constraint = keras.constraints.get(kernel_constraint)
        self.bias_constraint = keras.constraints.get(bias_constraint)
        initializers = {
            "kernel_initializer": kernel_initializer,
            "bias_initializer": bias_initializer,
        }
        self._default_initializers = frozenset(
            name for name, value in initializers.items() if value == DENSE_DEFAULTS[name]
        )
        self.seed = seed
        self.input_spec = keras.InputSpec(ndim=2)
        if self.dropout:
            self.seed_generator = keras.random.SeedGenerator(seed)

    def build(self, input_shape: tuple[Any, ...]) -> None:
        self.input_spec = keras.InputSpec(ndim=2, axes={-1: input_shape[-1]})
        self.kernels, self.biases = [], []
        for depth, (fan_in, width) in enumerate(
            pairwise((input_shape[-1], *self.hidden, self.units))
        ):
            default = glorot(fan_in, width, offset(self.seed, depth))
            self.kernels.append(self._add_stack("kernel", depth, (fan_in, width), default))
            if self.use_bias:
                self.biases.append(self._add_stack("bias", depth, (width,), "zeros"))

    def _add_stack(
        self, kind: str, depth: int, expert_shape: tuple[int, ...], default_initializer: Any
    ) -> keras.Variable:
        """Add all experts' "kernel" or "bias", of shape (experts, fan_in or 1, width)."""
        initializer, regularizer, constraint = (
            getattr(self, f"{kind}_{role}") for role in ("initializer", "regularizer", "constraint")
        )
        if f"{kind}_initializer" in self._default_initializers:
            initializer = default_initializer
        else:
            weight_index = 2 * depth + (kind == "bias")
            initializer = StackedInitializer(initializer, expert_shape, weight_index, self.seed)
        return self.add_weight(
            (self.n_experts, *(1, *expert_shape)[-2:]),
            initializer,
            regularizer=regularizer and StackedRegularizer(regularizer, expert_shape),
            constraint=constraint and StackedConstraint(constraint, expert_shape),
            name=f"{kind}_{depth}",
        )

    def _get_biases(self) -> list[Tensor]:
        if self.use_bias:
            return self.biases
        widths = (*self.hidden, self.units)
        return [ops.zeros((self.n_experts, 1, width), self.compute_dtype) for width in widths]

    def call(
        self,
        inputs: Tensor,
        training: bool = False,
        choice: Tensor = None,
        only_chosen: bool = False,
    ) -> Tensor:
        if only_chosen:
            return self._call_chosen(inputs, choice, training)
        if not self.hidden:
            outputs = ops.einsum("bi,kio->bko", inputs, self.kernels[0])
            return outputs + ops.squeeze(self._get_biases()[0], 1)
        if choice is not None:
            values = self._call_chosen(inputs, choice, training)
            columns = ops.one_hot(choice, self.n_experts, dtype=values.dtype)
            return ops.sum(columns[..., None] * values[:, :, None], axis=1)
        if self.is_wide and runs_op_by_op_on_cpu():
            return ops.stack(self._call_each([inputs] * self.n_experts, training), axis=1)
        # Rows run along the last axis, (experts, units, rows): it is the long one, which XLA
        # vectorises.
        biases = [ops.transpose(bias, (0, 2, 1)) for bias in self._get_biases()]
        values = ops.einsum("kio,bi->kob", self.kernels[0], inputs) + biases[0]
        for kernel, bias in zip(self.kernels[1:], biases[1:], strict=True):
            values = self._activate(values, training)
            if kernel.shape[-1] == 1 and kernel.shape[-2] > 32:
                # A sum fuses with the activation, which pays on all but narrow layers.
                values = ops.sum(kernel * values, axis=1, keepdims=True) + bias
            else:
                values = ops.einsum("kio,kib->kob", kernel, values) + bias
        return ops.transpose(values, (2, 0, 1))

    @property
    def is_wide(self) -> bool:
        """Whether one expert's products take longer than launching them does."""
        return max(self.hidden, default=0) >= _WIDE

    def _call_each(self, inputs: list[Tensor], training: bool) -> list[Tensor]:
        """One expert after another on its inputs, so that activations stay in a CPU's cache."""
        kernels = [ops.unstack(kernel) for kernel in self.kernels]
        biases = [ops.unstack(ops.squeeze(bias, 1)) for bias in self._get_biases()]
        layers = list(zip(kernels, biases, strict=True))
        return [
            self._apply_layers(values, [(kernel[k], bias[k]) for kernel, bias in layers], training)
            for k, values in enumerate(inputs)
        ]

    def _call_chosen(self, inputs: Tensor, choice: Tensor, training: bool) -> Tensor:
        if self.is_wide and runs_op_by_op_on_cpu():
            # Without XLA, shapes may depend on the choices, so nothing is padded or copied.
            rows, places = group_rows(choice, self.n_experts)
            # The gradients of these gathers are joined before they are made dense.
            inputs = ops.reshape(inputs, (-1, inputs.shape[1]))
            outputs = self._call_each([ops.take(inputs, own, axis=0) for own in rows], training)
            return _pick(ops.concatenate(outputs), places)
        blocks = blocks_for(choice, self.n_experts)
        # Only the extra blocks need copies of the weights, which take as long as their products.
        layers = list(zip(self.kernels, self._get_biases(), strict=True))
        copies = [[_pick(stack, blocks.extra_experts) for stack in layer] for layer in layers]
        own = self._apply_layers(_pick(inputs, blocks.rows[: self.n_experts]), layers, training)
        extra = self._apply_layers(_pick(inputs, blocks.rows[self.n_experts :]), copies, training)
        return _pick(ops.reshape(ops.concatenate([own, extra]), (-1, self.units)), blocks.places)

    def _apply_layers(
        self, values: Tensor, layers: Sequence[Sequence[Tensor]], training: bool
    ) -> Tensor:
        """Pass rows through pairs of a kernel and a bias: one expert's, or one for each block."""
        for depth, (kernel, bias) in enumerate(layers):
            values = self._activate(values, training) if depth else values
            # TensorFlow fuses `ops.add`, unlike +, with the product and the activation.
            values = ops.add(ops.matmul(values, kernel), bias)
        return values

    def _activate(self, values: Tensor, training: bool) -> Tensor:
        values = self.activation(values)
        if training and self.dropout:
            return keras.random.dropout(values, self.dropout, seed=self.seed_generator)
        return values

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (input_shape[0], self.n_experts, self.units)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "n_experts": self.n_experts,
            "hidden": self.hidden,
            "units": self.units,
            "activation": keras.activations.serialize(self.activation),
            "dropout": self.dropout,
            "seed": self.seed,
            **self.get_dense_config(),
        }

    def get_dense_config(self) -> dict[str, Any]:
        """Serialize those of the arguments shared with `Dense` that differ from their defaults."""
        return {
            name: keras.saving.serialize_keras_object(getattr(self, name))
            for name, default in DENSE_DEFAULTS.items()
            if name not in self._default_initializers and getattr(self, name) != default
        }


def _pick(stack: Tensor, index: Tensor) -> Tensor:
    """`stack[index]`. The reshape makes the gradient dense, as every optimizer can take it."""
    return ops.take(ops.reshape(stack, (-1, *stack.shape[1:])), index, axis=0)
