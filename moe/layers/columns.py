"""A manager over experts whose predictions are among the network's inputs."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import NDArray

from moe.backend import Tensor
from moe.layers.manager import Manager
from moe.layers.network import Network
from moe.layers.seeds import offset
from moe.layers.trunk import Trunk
from moe.losses import combine
from moe.parts import LOG_ZERO, Parts, attach


@keras.saving.register_keras_serializable("moe")
class ColumnExperts(keras.layers.Layer):
    """A layer that reads other models' predictions from its input. It learns nothing.

    The gated estimators use it as their experts. It maps (rows, features) to (rows, experts,
    units). Its weights `gain` and `shift` convert each prediction to the units of the target. A
    class probability p comes out as the logarithm of (p + floor)^power × e^bias, normalised over
    the classes.

    Args:
        columns: For each expert and unit, the number of the input that holds the prediction.
        blanks: For each expert and unit, the number of the input that is 1 where that prediction is
            missing.
        classify: Whether the predictions are class probabilities.
    """

    def __init__(
        self,
        columns: Sequence[Sequence[int]],
        blanks: Sequence[Sequence[int]],
        classify: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "trainable": False})
        self.columns, self.blanks = np.array(columns, "int32"), np.array(blanks, "int32")
        self.classify, self.n_experts = classify, len(columns)
        self.gain = self.add_weight(self.columns.shape, "ones", name="gain")
        self.shift = self.add_weight(self.columns.shape, "zeros", name="shift")
        if self.classify:
            self.floor = self.add_weight((self.n_experts, 1), "zeros", name="floor")
            self.power = self.add_weight((self.n_experts, 1), "ones", name="power")
            self.bias = self.add_weight(self.columns.shape, "zeros", name="bias")
        self.built = True

    def call(self, inputs: Tensor) -> Tensor:
        values = self.gain * self._take(inputs, self.columns) + self.shift
        if not self.classify:
            return values
        return ops.log_softmax(self.power * ops.log(ops.relu(values) + self.floor) + self.bias)

    def find_abstentions(self, inputs: Tensor) -> Tensor:
        """Find where each expert has no prediction.

        Args:
            inputs: A batch of shape (rows, features).

        Returns:
            A tensor of shape (rows, experts), which is 1 where an expert abstains and otherwise 0.
        """
        return ops.max(self._take(inputs, self.blanks), axis=-1)

    def _take(self, inputs: Tensor, columns: NDArray) -> Tensor:
        return ops.reshape(ops.take(inputs, columns.ravel(), axis=1), (-1, *columns.shape))

    def get_config(self) -> dict[str, Any]:
        own = {"columns": self.columns.tolist(), "blanks": self.blanks.tolist()}
        return {**super().get_config(), **own, "classify": self.classify}


@keras.saving.register_keras_serializable("moe")
class ColumnNetwork(Network):
    """The network of the gated estimators: a manager over other models' predictions.

    The gate is a set of constant weights times the manager's output, normalised over the experts
    that answer. The manager reads the features, the prediction under the constant weights, and how
    far each expert lies from it. In regression a second trunk reads the same, and gives each
    standard deviation.

    Args:
        experts: The layer that reads the predictions from the input.
        widths: The widths of the manager's hidden layers. The trunk for the standard deviations has
            only the last of them.
        n_components: How many Gaussians are centred on each expert's prediction. Two give it heavy
            tails.
        manager_features: The numbers of the inputs that are features.
        seed: The seed of the initial weights.
    """

    def __init__(
        self,
        experts: ColumnExperts,
        widths: Sequence[int],
        n_components: int,
        *,
        manager_features: Sequence[int] | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            experts=experts,
            manager=Manager(experts.n_experts, seed=offset(seed, 1)),
            backbone=Trunk(widths, 0, 0, seed=seed),
            manager_features=manager_features or None,
            seed=seed,
            **kwargs,
        )
        self.n_components = n_components
        if self.n_classes is None:
            self.sigma_trunk = Trunk(widths[-1:], 0, 0, seed=offset(seed, 2), name="sigma_trunk")

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        n_experts, units, width = self.n_experts, self.units, self.backbone.widths[-1]
        read = (None, len(self.manager_features or ()) + units + n_experts * (units + 1))
        self.backbone.build(read)
        self.manager.build((None, width))
        self.log_weights = self.add_weight((n_experts,), "zeros", trainable=False, name="weights")
        # The distance between two experts that the manager reads as 1.
        self.yardstick = self.add_weight((units,), "ones", trainable=False, name="yardstick")
        if self.n_classes is None:
            self.sigma_trunk.build(read)
            heads = n_experts * self.n_components * (1 + units)
            self.sigma_kernel = self.add_weight((width, heads), "zeros", name="sigma_kernel")
            self.sigma_bias = self.add_weight((heads,), "zeros", name="sigma_bias")
        self.add_objective()

    def start_from(self, log_weights: NDArray, yardstick: NDArray) -> None:
        """Reset the gate to constant weights.

        Args:
            log_weights: The logarithms of those weights, of shape (experts,).
            yardstick: The typical size of an error, of shape (units,).
        """
        self.log_weights.assign(log_weights)
        self.yardstick.assign(yardstick)
        self.manager.set_weights([np.zeros(weight.shape) for weight in self.manager.weights])
        if self.n_classes is None:
            start = np.zeros((self.n_experts, self.n_components, 1 + self.units))
            start[..., 1:] = np.log(yardstick) + np.arange(self.n_components)[:, None] / 2
            self.sigma_bias.assign(start.ravel())

    def call(self, inputs: Tensor, training: bool = False, every_expert: bool = False) -> Tensor:
        given, abstains = self.experts(inputs), self.experts.find_abstentions(inputs)
        log_weights = ops.log_softmax(self.log_weights + LOG_ZERO * abstains)
        centre = combine(given, ops.exp(log_weights))
        distances = ops.expand_dims(1 - abstains, -1) * (given - ops.expand_dims(centre, 1))
        distances = ops.reshape(distances / self.yardstick, (-1, self.n_experts * self.units))
        read = [ops.arcsinh(centre), ops.arcsinh(distances), abstains]
        if self.manager_features:
            read.append(ops.take(inputs, np.array(self.manager_features, "int32"), axis=1))
        read = ops.concatenate(read, axis=1)
        log_gate = ops.log_softmax(log_weights + self.manager(self.backbone(read), log=True))
        if self.n_classes is None:
            parts = self._add_sigma(log_gate, given, read)
        else:
            parts = Parts(ops.exp(log_gate), log_gate, ops.exp(given), log_outputs=given)
        return attach(combine(parts.outputs, parts.gate), parts)

    def _add_sigma(self, log_gate: Tensor, outputs: Tensor, read: Tensor) -> Parts:
        """The parts with a column for each Gaussian of each expert."""
        head = ops.matmul(self.sigma_trunk(read), self.sigma_kernel) + self.sigma_bias
        head = ops.reshape(head, (-1, self.n_experts, self.n_components, 1 + self.units))
        shape = (-1, self.n_experts * self.n_components)
        log_gate = ops.reshape(ops.expand_dims(log_gate, -1) + ops.log_softmax(head[..., 0]), shape)
        outputs = ops.reshape(ops.stack([outputs] * self.n_components, 2), (*shape, self.units))
        log_sigma = self._bound_log_sigma(ops.reshape(head[..., 1:], (*shape, self.units)))
        return Parts(ops.exp(log_gate), log_gate, outputs, log_sigma)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        for name in ("n_experts", "manager", "backbone", "top_k", "from_logits", "expert_features"):
            del config[name]
        return config | {"widths": self.backbone.widths, "n_components": self.n_components}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "ColumnNetwork":
        return cls(
            **{**config, "experts": keras.saving.deserialize_keras_object(config["experts"])}
        )
