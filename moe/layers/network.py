"""The estimators' Keras models: one mixture, and the file that holds several."""

import json
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import NDArray

from moe.backend import Tensor, load_adapter
from moe.backend.forks import check_not_forked, guard_unpickling
from moe.backend.private import list_layers, without_importing_tensorflow
from moe.gaussian import mixture_variance
from moe.layers.flat import flatten, unflatten
from moe.layers.mixture import MixtureOfExperts
from moe.losses import log_mixture_density, per_row
from moe.parts import Parts, parts_of

# The weights of: the cooperative loss, that loss over the predicted variance, the specialising
# loss, the likelihood, and how far the likelihood's components are moved onto the prediction.
_OBJECTIVES = {
    "cooperative": (1, 0, 0, 0, 0),
    "specialising": (0, 0, 1, 0, 0),
    "likelihood": (0, 0, 0, 1, 0),
    "auto": (0, 1, 0, 1, 0),
    "centred likelihood": (0, 0, 0, 1, 1),
}

# No row constrains the σ of a component that has lost its weight. Under the loss "auto" a weak
# penalty therefore acts on log σ above this value, which is 20 standard deviations of the target.
_WIDE_LOG_SIGMA, _WIDTH_PENALTY = 3.0, 1e-3

# The share of the predicted standard deviation below which a component's gradient is damped. Tuned
# on sparse generated targets, and on the training rows of four everyday tables.
_NARROW_SIGMA = 0.25

# Labels, and settings that only decide where the weights start.
_NOT_ARCHITECTURE = {"name", "shared_object_id", "seed", "frequency", "amplitude"}


@keras.saving.register_keras_serializable("moe")
class Network(MixtureOfExperts):
    """The `MixtureOfExperts` that the estimators train. It takes the same arguments.

    Its choice of loss is held in a variable, so that all losses share one compiled program. It
    computes in float32, whatever Keras's global `floatx` and dtype policy are.
    """

    optimizer: keras.optimizers.Optimizer | None

    # How many consecutive columns of its `Parts` make up one expert.
    n_components = 1

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        check_not_forked()
        # The adapter's settings must be made before the first weight starts the backend.
        load_adapter()
        super().__init__(*args, **kwargs)
        for layer in (self, *list_layers(self)):
            layer.dtype_policy = "float32"

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        super().build(input_shape)
        self.add_objective()

    def _is_sigma_valid(self) -> bool:
        # The estimators calibrate σ after training, under every loss.
        return True

    def add_objective(self) -> None:
        """Create the variable that holds the choice of loss."""
        self.objective = self.add_weight((5,), "zeros", trainable=False, name="objective")

    def use_loss(self, name: str) -> None:
        """Choose the loss, without compiling again.

        Args:
            name: "auto", "cooperative", "specialising", "likelihood" or "centred likelihood".
        """
        if name == "auto" and self.n_classes is not None:
            name = "likelihood"
        self.objective.assign(ops.convert_to_tensor(_OBJECTIVES[name], "float32"))

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        parts = parts_of(y_pred)
        assert parts is not None
        sample_weight = ops.ones_like(parts.gate[:, 0]) if sample_weight is None else sample_weight
        # Given a variable, older Keras on JAX would compile its present value into the program.
        *weights, centring = ops.unstack(self.objective.value)
        cooperative, specialising = (
            ops.mean(sample_weight * per_row(name, y, parts))
            for name in ("cooperative", "specialising")
        )
        if parts.log_sigma is None:
            likelihood, scaled = per_row("likelihood", y, parts), 0.0
        else:
            sigma = ops.exp(ops.minimum(parts.log_sigma, _WIDE_LOG_SIGMA))
            variance = _compute_batch_variance(parts, sigma, sample_weight)
            # The divisor must not depend on y, or batches with large targets would count less.
            scaled = cooperative / (ops.mean(sample_weight) * ops.sum(variance) + 1e-30)
            excess = ops.relu(parts.log_sigma - _WIDE_LOG_SIGMA)
            scaled += _WIDTH_PENALTY * ops.mean(ops.sum(excess * excess, axis=1))
            centres = parts.outputs + centring * (ops.expand_dims(y_pred, 1) - parts.outputs)
            # The gradient on a component's mean grows as 1 / σ. Undamped, a narrow peak such as
            # the zeros of a sparse target would dominate the gradients of all shared layers.
            damping = weights[1] * ops.relu(1 - sigma * ops.rsqrt(variance + 1e-30) / _NARROW_SIGMA)
            centres -= ops.stop_gradient(damping) * (centres - ops.stop_gradient(centres))
            likelihood = -log_mixture_density(y, centres, parts.log_gate, parts.log_sigma)
        terms = (cooperative, scaled, specialising, ops.mean(sample_weight * likelihood))
        penalty = sum(ops.cast(loss, "float32") for loss in self.losses)
        return sum(weight * term for weight, term in zip(weights, terms, strict=True)) + penalty

    def get_vector(self) -> NDArray:
        """All the weights, end to end."""
        return flatten(self.get_weights())

    def set_vector(self, vector: NDArray) -> None:
        """Set all the weights.

        Args:
            vector: The weights end to end, as `get_vector` returns them.
        """
        self.set_weights(unflatten(vector, self.weights))

    def find_places(self, weights: Sequence[keras.Variable]) -> NDArray:
        """Mark the entries of `get_vector` that belong to some of the weights.

        Args:
            weights: The variables to mark.
        """
        chosen = set(map(id, weights))
        return flatten([np.full(weight.shape, id(weight) in chosen) for weight in self.weights])

    def call_stack(self, stack: Tensor, inputs: Tensor, every_expert: bool) -> dict[str, Tensor]:
        """Run the network once for each of several sets of weights.

        Args:
            stack: The sets of weights, of shape (networks, weights).
            inputs: A batch of shape (rows, features).
            every_expert: Under `top_k`, whether the experts with no weight are computed too.

        Returns:
            A dict of `log_gate`, `outputs` and, in regression, `sigma`. Each has the rows on its
            first axis and the networks on its second.
        """

        def call_one(vector: Tensor) -> dict[str, Tensor]:
            weights = zip(self.weights, unflatten(vector, self.weights, ops), strict=True)
            with keras.StatelessScope(list(weights)):
                parts = self.parts(inputs, every_expert)
            found = {"log_gate": parts.log_gate, "outputs": parts.outputs}
            return found if parts.log_sigma is None else found | {"sigma": ops.exp(parts.log_sigma)}

        if stack.shape[0] == 1:
            return {name: ops.expand_dims(part, 1) for name, part in call_one(stack[0]).items()}
        # A loop is traced and compiled once, however many networks there are.
        return {name: ops.swapaxes(part, 0, 1) for name, part in ops.map(call_one, stack).items()}

    def serialize(self) -> dict[str, Any]:
        """The config from which Keras rebuilds the network, without its weights."""
        with without_importing_tensorflow():
            return keras.saving.serialize_keras_object(self)

    def describe_architecture(self) -> str:
        """Text that is equal for networks that compute the same from the same weights."""
        variables = [(tuple(v.shape), v.dtype, v.trainable) for v in self.variables]
        return json.dumps([_keep_architecture(self.serialize()), variables])

    def forget_training(self) -> None:
        """Drop the optimizer, whose state is several times the size of the weights."""
        self.optimizer, self.compiled = None, False

    def get_compile_config(self) -> dict[str, Any]:
        return {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles have no optimizer."""
        values = [variable.numpy() for variable in self.variables]
        return guard_unpickling(self, _rebuild, (self.serialize(), values))


def _compute_batch_variance(parts: Parts, sigma: Tensor, sample_weight: Tensor) -> Tensor:
    """The weighted mean of the rows' predicted variances, of shape (units,), as a constant."""
    variances = mixture_variance(ops.expand_dims(parts.gate, -1), parts.outputs, sigma, 1, ops)
    total = ops.sum(ops.expand_dims(sample_weight, -1) * variances, axis=0)
    # The target is standardized, so a larger variance comes from a component that is too wide.
    return ops.stop_gradient(ops.minimum(total / (ops.sum(sample_weight) + 1e-30), 1.0))


def _rebuild(config: dict[str, Any], values: list[NDArray]) -> Network:
    network = keras.saving.deserialize_keras_object(config)
    for variable, value in zip(network.variables, values, strict=True):
        variable.assign(value)
    return network


def _keep_architecture(config: Any) -> Any:
    if isinstance(config, dict):
        kept = config.keys() - _NOT_ARCHITECTURE
        return {key: _keep_architecture(config[key]) for key in sorted(kept)}
    if isinstance(config, list | tuple):
        return [_keep_architecture(value) for value in config]
    return config


@keras.saving.register_keras_serializable("moe")
class Ensemble(keras.Model):
    """A fitted estimator's networks: one architecture, and several sets of weights for it.

    Calling it on encoded features gives what `Network.call_stack` does.

    Args:
        network: The network that gives the architecture.
        size: The number of sets of weights.
        width: The number of weights in a set. It is needed where there are several sets.
        state: All else that the estimator needs, as JSON.
    """

    def __init__(
        self, network: Network, size: int = 1, width: int = 0, state: str = "", **kwargs: Any
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.network, self.size, self.width, self.state = network, size, width, state
        if size > 1:
            self.stack = self.add_weight((size, width), "zeros", trainable=False, name="stack")
        self.built = True

    @classmethod
    def of(cls, network: Network, stack: NDArray | None = None) -> "Ensemble":
        """Make an ensemble from a network.

        Args:
            network: A built network.
            stack: The sets of weights, of shape (networks, weights). By default the ensemble has
                the network's own weights alone.
        """
        ensemble = cls(network, 1 if stack is None else len(stack), network.count_params())
        if ensemble.size > 1:
            ensemble.stack.assign(stack)
        return ensemble

    def get_stack(self) -> Tensor:
        """Each network's vector of weights, as a row."""
        return self.stack.value if self.size > 1 else flatten(self.network.weights, ops)[None]

    def call(self, inputs: Tensor, every_expert: bool = False) -> dict[str, Tensor]:
        return self.network.call_stack(self.get_stack(), inputs, every_expert)

    def __reduce__(self) -> tuple[Any, ...]:
        stack = self.stack.numpy() if self.size > 1 else None
        return guard_unpickling(self, Ensemble.of, (self.network, stack))

    def get_config(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in ("name", "size", "width", "state")}
        return {"network": self.network.serialize(), **settings}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Ensemble":
        return cls(
            **{**config, "network": keras.saving.deserialize_keras_object(config["network"])}
        )
