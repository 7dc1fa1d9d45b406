"""A mixture of experts at each position of its input, in the place of a `Dense` layer."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from moe import checks
from moe.backend import Tensor
from moe.errors import InputError
from moe.layers.experts import DENSE_DEFAULTS, Experts
from moe.layers.inputs import expand_mask
from moe.layers.manager import Manager
from moe.layers.routing import TopK, make_top_k
from moe.layers.seeds import offset
from moe.losses import combine


@keras.saving.register_keras_serializable("moe")
class MixtureDense(keras.layers.Layer):
    """Gated experts on the last axis: (batch, ..., features) to (batch, ..., units).

    Every position, such as a token or a pixel, has a gate of its own. A mask is passed on, and
    masked positions do not count in the balance loss.

    Args:
        units: the outputs at each position.
        n_experts: how many experts there are.
        hidden: the widths of each expert's hidden layers. With `()` each is one `Dense` layer, and
            with `(4 * units,)` a transformer's feed-forward block.
        top_k: compute only this many experts at each position; or a `TopK` layer with your own
            noise and balance loss.
        n_gates: above 1, several gates share the experts (Ma et al., 2018), and the layer returns
            a list with an output for each.
        activation: of each expert's output, as in `Dense`.
        hidden_activation: of the hidden layers.
        manager_hidden: the widths of each manager's hidden layers.
        dropout: the share of the experts' hidden units that is dropped in training.
        use_bias: Whether the experts' layers have biases.
        kernel_initializer, bias_initializer: As in `Dense`, for each layer of each expert. A random
            initializer draws different values for each.
        kernel_regularizer, bias_regularizer: As in `Dense`. The penalty is summed over the experts.
        kernel_constraint, bias_constraint: As in `Dense`, for each layer of each expert.
        seed: for the starting weights, the dropout and the noise of `top_k`.

    Example:
        >>> layer = MixtureDense(8, n_experts=16, hidden=(32,), top_k=2)
        >>> tuple(layer(keras.ops.ones((4, 7, 8))).shape)
        (4, 7, 8)
    """

    def __init__(
        self,
        units: int,
        n_experts: int = 4,
        hidden: Sequence[int] = (),
        top_k: Any = None,
        n_gates: int = 1,
        *,
        activation: Any = None,
        hidden_activation: Any = "relu",
        manager_hidden: Sequence[int] = (),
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
        self.supports_masking = True
        self.activation, self.seed = keras.activations.get(activation), seed
        shared = {
            "activation": hidden_activation,
            "dtype": self.dtype_policy,
            "trainable": self.trainable,
        }
        self.experts = Experts(
            n_experts,
            hidden,
            units,
            dropout=dropout,
            use_bias=use_bias,
            kernel_initializer=kernel_initializer,
            bias_initializer=bias_initializer,
            kernel_regularizer=kernel_regularizer,
            bias_regularizer=bias_regularizer,
            kernel_constraint=kernel_constraint,
            bias_constraint=bias_constraint,
            seed=offset(seed, 0),
            name="experts",
            **shared,
        )
        self.units, self.n_experts = self.experts.units, self.experts.n_experts
        for name in DENSE_DEFAULTS:
            setattr(self, name, getattr(self.experts, name))
        self.n_gates = checks.count("n_gates", n_gates)
        manager_hidden = checks.widths("manager_hidden", manager_hidden)
        self.managers = [
            Manager(n_experts, manager_hidden, seed=offset(seed, 2 + k), name=f"gate_{k}", **shared)
            for k in range(self.n_gates)
        ]
        self.top_k: TopK | None = make_top_k(top_k, self.n_experts, offset(seed, 1))

    def build(self, input_shape: Any) -> None:
        self._width = self._check_shape(input_shape)
        self.experts.build((None, self._width))
        for manager in self.managers:
            manager.build((None, self._width))

    def call(self, inputs: Tensor, training: bool = False, mask: Tensor = None) -> Any:
        rows = self._list_positions(inputs)
        counted = None
        if mask is not None and self.top_k is not None:
            counted = ops.reshape(expand_mask(mask, inputs), (-1,))
        choices, gates = zip(*self._route(rows, training, counted), strict=True)
        if self.top_k is None or self.n_gates * choices[0].shape[1] >= self.n_experts:
            outputs = [self.activation(self.experts(rows, training=training))] * self.n_gates
        else:
            choice = ops.concatenate(choices, axis=1)
            chosen = self.experts(rows, training=training, choice=choice, only_chosen=True)
            outputs = ops.split(self.activation(chosen), self.n_gates, axis=1)
            gates = tuple(map(self._take_chosen, gates, choices))
        mixed = [combine(y, ops.cast(p, y.dtype)) for y, p in zip(outputs, gates, strict=True)]
        return self._restore_positions(mixed, inputs)

    def compute_gate(self, inputs: Tensor) -> Any:
        """Each expert's weight at each position.

        Args:
            inputs: what the layer is called on, (batch, ..., features).

        Returns:
            The gate, (batch, ..., n_experts). With several gates, a list of these.
        """
        inputs = ops.convert_to_tensor(inputs)
        if not self.built:
            self.build(tuple(inputs.shape))
        routes = self._route(self._list_positions(inputs), False, None)
        return self._restore_positions([gate for _, gate in routes], inputs)

    def compute_output_shape(self, input_shape: Any) -> Any:
        self._check_shape(input_shape)
        return self._for_each_gate([(*input_shape[:-1], self.units)] * self.n_gates)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor = None) -> Any:
        return self._for_each_gate([previous_mask] * self.n_gates)

    def get_config(self) -> dict[str, Any]:
        experts = self.experts.get_config()
        return {
            **super().get_config(),
            **{name: experts[name] for name in ("units", "n_experts", "hidden", "dropout")},
            "top_k": keras.saving.serialize_keras_object(self.top_k),
            "n_gates": self.n_gates,
            "activation": keras.activations.serialize(self.activation),
            "hidden_activation": experts["activation"],
            "manager_hidden": self.managers[0].hidden,
            "seed": self.seed,
            **self.experts.get_dense_config(),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "MixtureDense":
        return cls(**{**config, "top_k": keras.saving.deserialize_keras_object(config["top_k"])})

    def _route(self, rows: Tensor, training: bool, counted: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each manager's chosen experts, which are None without `top_k`, and its gate."""
        if self.top_k is None:
            return [(None, manager(rows)) for manager in self.managers]
        log_gates = (manager(rows, log=True) for manager in self.managers)
        return [self.top_k(one, training=training, counted=counted)[:2] for one in log_gates]

    def _take_chosen(self, gate: Tensor, choice: Tensor) -> Tensor:
        return ops.sum(ops.one_hot(choice, self.n_experts, dtype=gate.dtype) * gate[:, None], -1)

    def _list_positions(self, inputs: Tensor) -> Tensor:
        """A row for each position."""
        shape = keras.tree.map_structure(lambda tensor: tuple(tensor.shape), inputs)
        if self._check_shape(shape) != self._width:
            raise InputError(
                f"The inputs of {self.name} must have {self._width} features on their last axis, "
                f"as when it was built, not the shape {shape}."
            )
        return ops.reshape(inputs, (-1, self._width))

    def _restore_positions(self, each: list[Tensor], inputs: Tensor) -> Any:
        positions = ops.shape(inputs)[:-1]
        return self._for_each_gate([ops.reshape(one, (*positions, one.shape[-1])) for one in each])

    def _for_each_gate(self, each: list[Any]) -> Any:
        return each if self.n_gates > 1 else each[0]

    def _check_shape(self, shape: Any) -> int:
        """The number of features."""
        if isinstance(shape, dict) or len(shape) < 2 or not isinstance(shape[-1], int):
            raise InputError(
                f"The inputs of {self.name} must be one tensor, (batch, ..., features), with a "
                f"known number of features, not of shape {shape}."
            )
        return shape[-1]
