"""Several mixtures seen as one, with one gate."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import linear_sum_assignment

from moe.backend import Tensor
from moe.fitting.components import Components
from moe.gaussian import mixture_variance


@dataclass(frozen=True)
class Pooled:
    """Weights are (rows, networks, components); outputs and sigmas have a last axis of units."""

    weights: Tensor
    outputs: Tensor
    sigmas: Tensor
    gate: Tensor
    experts: Tensor
    prediction: Tensor

    def std(self, xp: Any = np) -> Tensor:
        """A regressor's error bars: (rows, units)."""
        weights = self.weights[..., None]
        return xp.sqrt(mixture_variance(weights, self.outputs, self.sigmas, (1, 2), xp))

    def blank_out(self, abstains: NDArray) -> "Pooled":
        """With NaN for an expert where it abstains, and for the whole where all of them do."""
        if not abstains.any():
            return self
        voids = np.where(abstains.all(axis=1), np.nan, 0.0)[:, None]
        return replace(
            self,
            outputs=self.outputs + voids[..., None, None],
            gate=self.gate + voids,
            experts=np.where(abstains[..., None], np.nan, self.experts),
            prediction=self.prediction + voids,
        )


@dataclass(frozen=True)
class Pooling:
    """How the networks of an estimator are averaged and calibrated.

    Expert k of the whole is the networks' experts k, each weighted by its share of gate k. The
    gate-weighted sum of these is exactly the average of the networks' predictions.

    Attributes:
        shares: of each network.
        order: for each network, its expert that stands in each column of the gate.
        n_components: how many consecutive components of a network make up one of its experts.
        power: class probabilities are raised to it; below 1 it softens them.
        width, padding: each σ becomes √((width σ)² + padding²).
        centred: whether a network's components all sit on its prediction. Under the cooperative
            loss only that prediction is trained to be right.
        median: whether the prediction is the experts' median, unit by unit.
        tilt: for each target, about how far each expert's mean is moved, in that expert's
            standard deviations. It is empty where no mean is moved.
    """

    shares: list[float]
    order: list[list[int]]
    power: float = 1.0
    width: float = 1.0
    padding: float = 0.0
    centred: bool = False
    median: bool = False
    n_components: int = 1
    tilt: list[float] = field(default_factory=list)

    @classmethod
    def of(
        cls, shares: ArrayLike, n_experts: int, n_components: int = 1, centred: bool = False
    ) -> "Pooling":
        shares = np.asarray(shares, float)
        order = [list(range(n_experts))] * len(shares)
        return cls(
            (shares / shares.sum()).tolist(), order, centred=centred, n_components=n_components
        )

    @property
    def n_experts(self) -> int:
        return len(self.order[0])

    def align(self, found: Components) -> "Pooling":
        """With each network's experts matched to the first's, by the rows that they hold."""
        gates = np.exp(found.log_gate)
        gates = gates.reshape(*gates.shape[:2], -1, self.n_components).sum(axis=-1)
        gates = gates / np.sqrt((gates**2).sum(axis=0) + 1e-12)
        order, reference = [], gates[:, np.argmax(self.shares)]
        for gate in gates.transpose(1, 0, 2):
            order.append(linear_sum_assignment(reference.T @ gate, maximize=True)[1].tolist())
            reference = reference + gate[:, order[-1]]
        return replace(self, order=order)

    def __call__(self, found: Components, xp: Any = np) -> Pooled:
        """Pool the networks' components. `xp` is NumPy, or its stand-in for an export."""
        (networks, experts), each = np.shape(self.order), self.n_components
        firsts = each * (np.array(self.order) + experts * np.arange(networks)[:, None])
        index = (firsts[..., None] + np.arange(each)).ravel()
        in_order = (index[1:] > index[:-1]).all()

        def reorder(values: Tensor) -> Tensor:
            if in_order:
                return values
            tail = tuple(values.shape[3:])
            values = xp.take(xp.reshape(values, (-1, len(index), *tail)), index, axis=1)
            return xp.reshape(values, (-1, networks, experts * each, *tail))

        def sum_by_expert(values: Tensor) -> Tensor:
            summed = xp.sum(values, axis=1)
            if each == 1:
                return summed
            return xp.sum(xp.reshape(summed, (-1, experts, each, *summed.shape[2:])), axis=2)

        gates = xp.exp(xp.maximum(reorder(found.log_gate), -600.0))
        gates = gates / xp.sum(gates, axis=2, keepdims=True)
        outputs, sigmas = reorder(found.outputs), None
        if not found.classify:
            sigmas = reorder(found.sigma)
            if self.tilt:
                gates, outputs = self._apply_tilt(gates, outputs, sigmas, xp)
            sigmas = xp.sqrt(xp.square(self.width * sigmas) + self.padding**2)
        else:
            outputs = xp.exp(self.power * xp.log(outputs + 1e-12))
            outputs = outputs / xp.sum(outputs, axis=-1, keepdims=True)
        weights = gates * np.array(self.shares)[:, None]
        gate, sums = sum_by_expert(weights), sum_by_expert(weights[..., None] * outputs)
        prediction = xp.sum(sums, axis=1)
        pooled_experts = sums / gate[..., None]
        # A sparse gate's zeros were lifted above, so that every expert has an answer.
        gate = xp.where(gate < 1e-250, 0.0, gate)
        if self.median:
            prediction = xp.median(pooled_experts, axis=1)
            if sigmas is None:
                prediction = prediction / xp.sum(prediction, axis=-1, keepdims=True)
            else:
                outputs = 0 * outputs + prediction[:, None, None]
        elif self.centred and sigmas is not None:
            outputs = 0 * outputs + xp.sum(gates[..., None] * outputs, axis=2, keepdims=True)
        return Pooled(weights, outputs, sigmas, gate, pooled_experts, prediction)

    def _apply_tilt(
        self, gates: Tensor, means: Tensor, sigmas: Tensor, xp: Any
    ) -> tuple[Tensor, Tensor]:
        """The components' weights and means after each expert's density is tilted.

        A component's weight is multiplied by 1 + tilt (its mean − the expert's mean) / the expert's
        standard deviation, and its mean moves by tilt σ. So a narrow peak keeps its position.
        """
        networks, experts = np.shape(self.order)
        shape = (-1, networks, experts, self.n_components)
        weights = xp.reshape(gates, (*shape, 1))
        means, sigmas = (xp.reshape(part, (*shape, len(self.tilt))) for part in (means, sigmas))
        totals = xp.sum(weights, axis=3, keepdims=True)
        weights = weights / totals
        deviations = means - xp.sum(weights * means, axis=3, keepdims=True)
        variance = xp.sum(
            weights * (sigmas * sigmas + deviations * deviations), axis=3, keepdims=True
        )
        slopes = np.array(self.tilt) / xp.sqrt(variance)
        factors = 1 + xp.sum(slopes * deviations, axis=4, keepdims=True)
        weights = weights * xp.maximum(factors, 1e-3)
        weights = weights * (totals / xp.sum(weights, axis=3, keepdims=True))
        flat = (-1, networks, experts * self.n_components)
        means = xp.reshape(means + np.array(self.tilt) * sigmas, (*flat, len(self.tilt)))
        return xp.reshape(weights, flat), means
