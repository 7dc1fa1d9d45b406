"""The estimators' default network: an expert for each region of a fixed manager."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import NDArray
from scipy.special import ndtri

from moe.backend import Tensor
from moe.layers.experts import Experts
from moe.layers.network import Network
from moe.layers.trunk import silu
from moe.losses import combine
from moe.parts import Parts, attach, parts_of

# A cell's logit within a region that it does not belong to.
_OUTSIDE = -1e9

# The weight of a region's own head, beside that of the head which all regions share.
_OWN = 0.5


@keras.saving.register_keras_serializable("moe")
class RegionManager(keras.layers.Layer):
    """Maps (rows, features) to the logarithm of the gate of a `moe.regions.Partition`.

    Args:
        n_regions: the columns of the gate.
        size: the most planes, and the most cells. Managers of one size share their programs.
    """

    def __init__(self, n_regions: int, size: int, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "trainable": False})
        self.n_regions, self.size = n_regions, size

    def build(self, input_shape: tuple[Any, ...]) -> None:
        self.slopes = self.add_weight((input_shape[-1], self.size), "zeros", name="slopes")
        self.intercepts = self.add_weight((self.size,), "zeros", name="intercepts")
        self.above = self.add_weight((self.size, self.size), "zeros", name="above")
        self.cut_by = self.add_weight((self.size, self.size), "zeros", name="cut_by")
        self.members = self.add_weight((self.n_regions, self.size), "zeros", name="members")

    def set_partition(
        self, planes: NDArray, above: NDArray, cut_by: NDArray, members: NDArray
    ) -> None:
        """Take on the regions of a partition, and fill the spare places with zeros.

        Args:
            planes, above, cut_by, members: the arrays of a `moe.regions.Partition`.
        """
        given = (planes[:, :-1].T, planes[:, -1], above.T, cut_by.T, members)
        for weight, values in zip(self.weights, given, strict=True):
            spare = np.subtract(tuple(weight.shape), values.shape)
            weight.assign(np.pad(values, [(0, n) for n in spare]).astype("float32"))

    def call(self, inputs: Tensor) -> Tensor:
        distances = ops.matmul(inputs, self.slopes) + self.intercepts
        cells = ops.matmul(distances, self.above) - ops.matmul(ops.softplus(distances), self.cut_by)
        by_region = ops.expand_dims(cells, 1) + _OUTSIDE * (1 - self.members)
        return ops.log_softmax(ops.logsumexp(by_region, axis=-1))

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (input_shape[0], self.n_regions)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "n_regions": self.n_regions, "size": self.size}


@keras.saving.register_keras_serializable("moe")
class RegionalNetwork(Network):
    """Each region's expert is a fixed linear model plus a mixture that corrects it.

    Its `Parts` have a column for each component of each region, the regions in order.

    Args:
        manager: the fixed gate over the regions.
        n_components: how many Gaussians shape the distribution in each region.
        hidden: the widths of each region's own hidden layers.
        units: how many targets or classes there are.
        n_classes: makes a classifier.
        backbone: the layers that all regions share.
        dropout: the share of hidden units that is dropped in training.
        seed: for the starting weights and the dropout.
    """

    def __init__(
        self,
        manager: RegionManager,
        n_components: int,
        hidden: Sequence[int],
        units: int,
        *,
        n_classes: int | None = None,
        backbone: keras.Layer | None = None,
        dropout: float = 0.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        # A further head serves all regions, so that a small one learns from the others' rows.
        self.n_shared = int(not hidden and manager.n_regions > 1)
        each = 1 + (units if n_classes else 2 * units)
        heads = Experts(
            manager.n_regions + self.n_shared,
            hidden,
            n_components * each,
            activation=silu,
            dropout=dropout,
            seed=seed,
        )
        given = {"experts": heads, "manager": manager, "backbone": backbone, "seed": seed}
        super().__init__(units=units, n_classes=n_classes, **given, **kwargs)
        self.n_experts, self.n_components = manager.n_regions, n_components

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        inputs = keras.KerasTensor((None, *input_shape[1:]))
        self.experts(self._split_inputs(inputs, training=False)[0])
        self.manager(inputs)
        width = self.n_experts * self.units
        add_fixed = partial(self.add_weight, initializer="zeros", trainable=False)
        self.slopes = add_fixed((input_shape[-1], width), name="slopes")
        self.intercepts = add_fixed((width,), name="intercepts")
        # At 0 the mixture is centred on the linear model, and gives only the shape around it.
        self.correction = self.add_weight((1,), "ones", name="correction")
        self.add_objective()

    def set_linear_experts(self, planes: NDArray) -> None:
        """Set each region's linear model.

        Args:
            planes: (regions, units, inputs + 1), with the slopes and then the intercept.
        """
        planes = planes.reshape(-1, planes.shape[-1]).astype("float32")
        self.slopes.assign(planes[:, :-1].T)
        self.intercepts.assign(planes[:, -1])

    def spread_components(self, spread: float) -> None:
        """Start the components side by side, over residuals of this standard deviation.

        From one place they would part too slowly to find two answers before training stops.

        Args:
            spread: the standard deviation of what the linear models leave.
        """
        levels = (np.arange(self.n_components) + 0.5) / self.n_components
        start = np.zeros((self.n_components, 1 + 2 * self.units), "float32")
        start[:, 1 : 1 + self.units] = spread * ndtri(levels)[:, None]
        start[:, 1 + self.units :] = np.log(spread / 2)
        biases = np.zeros(self.experts.biases[-1].shape, "float32")
        biases[self.n_experts * self.n_shared :] = start.ravel()
        self.experts.biases[-1].assign(biases)

    def call(self, inputs: Tensor, training: bool = False, every_expert: bool = False) -> Tensor:
        n_regions, n_components, units = self.n_experts, self.n_components, self.units
        heads = self.experts(self._split_inputs(inputs, training)[0], training=training)
        if self.n_shared:
            heads = heads[:, n_regions:] + _OWN * heads[:, :n_regions]
        heads = ops.reshape(heads, (-1, n_regions, n_components, heads.shape[-1] // n_components))
        log_shares, shifts = ops.log_softmax(heads[..., :1], axis=2), heads[..., 1 : 1 + units]
        mean_shift = ops.sum(ops.exp(log_shares) * shifts, axis=2, keepdims=True)
        linear = ops.matmul(inputs, self.slopes) + self.intercepts
        outputs = ops.reshape(linear, (-1, n_regions, 1, units)) + shifts
        outputs -= (1 - self.correction) * mean_shift

        log_gate = ops.reshape(self.manager(inputs), (-1, n_regions, 1, 1)) + log_shares
        log_gate = ops.reshape(log_gate, (-1, n_regions * n_components))
        gate, shape = ops.exp(log_gate), (-1, n_regions * n_components, units)
        if self.n_classes is None:
            log_sigma = self._bound_log_sigma(ops.reshape(heads[..., 1 + units :], shape))
            parts = Parts(gate, log_gate, ops.reshape(outputs, shape), log_sigma)
        else:
            log_outputs = ops.log_softmax(ops.reshape(outputs, shape))
            parts = Parts(gate, log_gate, ops.exp(log_outputs), log_outputs=log_outputs)
        return attach(combine(parts.outputs, gate), parts)

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        """Each expert's own loss, weighted by its gate, so that it can answer alone."""
        n_regions, parts = self.n_experts, parts_of(y_pred)
        assert parts is not None

        def unfold(part: Tensor) -> Tensor:
            """With a row for each row and region."""
            if part is None:
                return None
            return ops.reshape(part, (-1, self.n_components, *part.shape[2:]))

        log_shares = ops.log_softmax(unfold(parts.log_gate))
        rest = map(unfold, (parts.outputs, parts.log_sigma, parts.log_outputs))
        own = Parts(ops.exp(log_shares), log_shares, *rest)
        gate = ops.stop_gradient(ops.sum(unfold(parts.gate), axis=1))
        weights = n_regions * gate
        if sample_weight is not None:
            weights = weights * ops.repeat(sample_weight, n_regions, axis=0)
        prediction = attach(combine(own.outputs, own.gate), own)
        return super().compute_loss(x, ops.repeat(y, n_regions, axis=0), prediction, weights)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        for name in ("n_experts", "experts", "top_k", "from_logits", "manager_features"):
            del config[name]
        heads = {"hidden": self.experts.hidden, "dropout": self.experts.dropout}
        return config | heads | {"n_components": self.n_components}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "RegionalNetwork":
        layers = {name: config[name] for name in ("manager", "backbone")}
        return cls(**{**config, **keras.saving.deserialize_keras_object(layers)})
