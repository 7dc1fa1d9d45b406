"""The three losses, as formulas per row and as a Keras loss chosen by name."""

import math
from typing import Any

import keras
from keras import ops

from moe import checks
from moe.backend import Tensor
from moe.backend.private import get_mask, in_symbolic_scope
from moe.docstrings import with_shared_text
from moe.errors import InputError
from moe.gaussian import log_normal
from moe.parts import LOG_ZERO, Parts, attach, parts_of


@with_shared_text
def cooperative(target: Tensor, outputs: Tensor, gate: Tensor) -> Tensor:
    """The squared error of the gate-weighted prediction: (t − Σᵢ pᵢ yᵢ)².

    Only the sum has to be right, so the experts may make up for each other's errors.

    Args:
        {target.loss, outputs.loss, gate.loss}

    Returns:
        The loss of each row, summed over the units, of shape (rows,).

    Examples:
        >>> from moe.losses import cooperative, specialising
        >>> target, outputs, gate = [[0.0]], [[[-1.0], [1.0]]], [[0.5, 0.5]]
        >>> float(cooperative(target, outputs, gate)[0])
        0.0
        >>> float(specialising(target, outputs, gate)[0])
        1.0
    """
    target, outputs, gate = _check_shapes(target, outputs, gate)
    return ops.sum(ops.square(target - combine(outputs, gate)), axis=-1)


@with_shared_text
def specialising(target: Tensor, outputs: Tensor, gate: Tensor) -> Tensor:
    """Each expert's own squared error, weighted by its gate: Σᵢ pᵢ (t − yᵢ)².

    Each expert has to be right on its own wherever the gate trusts it.

    Args:
        {target.loss, outputs.loss, gate.loss}

    Returns:
        The loss of each row, summed over the units, of shape (rows,).
    """
    target, outputs, gate = _check_shapes(target, outputs, gate)
    errors = ops.sum(ops.square(ops.expand_dims(target, 1) - outputs), axis=-1)
    return ops.sum(gate * errors, axis=-1)


specializing = specialising


@with_shared_text
def likelihood(target: Tensor, outputs: Tensor, gate: Tensor, sigma: Tensor = 1.0) -> Tensor:
    """The negative log-likelihood of a mixture of Gaussians: −log Σᵢ pᵢ N(t; yᵢ, σᵢ²).

    Args:
        {target.loss, outputs.loss, gate.loss}
        sigma: The experts' standard deviations σᵢ, as one number or shaped like `outputs`.

    Returns:
        The loss of each row, of shape (rows,).
    """
    target, outputs, gate = _check_shapes(target, outputs, gate)
    sigma = ops.convert_to_tensor(sigma, outputs.dtype)
    if len(sigma.shape) not in (0, 3):
        raise InputError(f"sigma must be a number or (rows, experts, units), not {sigma.shape}.")
    return -log_mixture_density(target, outputs, safe_log(gate), ops.log(sigma))


def log_mixture_density(
    target: Tensor, outputs: Tensor, log_gate: Tensor, log_sigma: Tensor
) -> Tensor:
    """log Σᵢ pᵢ N(t; yᵢ, σᵢ²), with the units independent given the expert."""
    pulls = (ops.expand_dims(target, 1) - outputs) * ops.exp(-log_sigma)
    return ops.logsumexp(log_gate + ops.sum(log_normal(pulls, log_sigma), axis=-1), axis=-1)


def combine(outputs: Tensor, gate: Tensor) -> Tensor:
    """The prediction ⟨y⟩ = Σᵢ pᵢ yᵢ."""
    for _ in outputs.shape[2:]:
        gate = ops.expand_dims(gate, -1)
    return ops.sum(gate * outputs, axis=1)


def safe_log(probabilities: Tensor) -> Tensor:
    """The logarithm, with a finite value and gradient at 0."""
    positive = probabilities > 1e-36
    return ops.where(positive, ops.log(ops.where(positive, probabilities, 1.0)), LOG_ZERO)


def per_row(name: str, target: Tensor, parts: Parts) -> Tensor:
    """One of the three losses for each row of a regressor's or a classifier's forward pass."""
    target = as_target(target, parts)
    if len(target.shape) > 2:
        target, parts = _flatten_positions(target, parts)
    if name == "cooperative":
        return cooperative(target, parts.outputs, parts.gate)
    if parts.log_outputs is None:
        if name == "specialising":
            return specialising(target, parts.outputs, parts.gate)
        if parts.log_sigma is None:
            raise InputError(
                "The likelihood needs σ, whose head was built for inputs of another shape. For a "
                "length that varies, first call build with None in its place."
            )
        return -log_mixture_density(target, parts.outputs, parts.log_gate, parts.log_sigma)
    log_q = ops.sum(ops.expand_dims(target, 1) * parts.log_outputs, axis=-1)
    if name == "specialising":
        return -ops.sum(parts.gate * log_q, axis=-1)
    return -ops.logsumexp(parts.log_gate + log_q, axis=-1)


def as_target(target: Tensor, parts: Parts) -> Tensor:
    """The target as (rows, ..., units); class numbers become one-hot rows."""
    target, (*positions, units) = ops.cast(target, parts.outputs.dtype), parts.outputs.shape[2:]
    if len(target.shape) == 1 + len(positions):
        target = ops.expand_dims(target, -1)
    if (
        parts.log_outputs is not None
        and target.shape[-1] == 1
        and len(target.shape) == 2 + len(positions)
    ):
        target = ops.cast(ops.equal(target, ops.arange(units, dtype=target.dtype)), target.dtype)
        # Dividing by the row's sum makes the loss NaN for a label that is no class, where a
        # row of zeros would be ignored in silence.
        target = target / ops.sum(target, axis=-1, keepdims=True)
    sizes = zip(target.shape[1:], (*positions, units), strict=False)
    if len(target.shape) != 2 + len(positions) or any(
        None not in s and s[0] != s[1] for s in sizes
    ):
        raise InputError(
            f"The target has shape {tuple(target.shape)}, but each row of the experts' output(s) "
            f"has shape {(*positions, units)}. Set units or n_classes to match."
        )
    return target


def _flatten_positions(target: Tensor, parts: Parts) -> tuple[Tensor, Parts]:
    """With all of a row's positions as its units. Masked ones then add nothing to any loss."""
    rows, n_experts = ops.shape(target)[0], parts.gate.shape[1]

    def flatten(values: Tensor, masked: float = 0.0) -> Tensor:
        if values is None:
            return None
        if parts.mask is not None:
            values = ops.where(ops.expand_dims(parts.mask, (1, -1)), values, masked)
        return ops.reshape(values, (rows, values.shape[1] or n_experts, -1))

    log_sigma = parts.log_sigma
    if log_sigma is not None:
        for _ in target.shape[2:]:
            log_sigma = ops.expand_dims(log_sigma, 2)
        log_sigma = log_sigma + ops.zeros_like(parts.outputs)
    # Under this σ, a Gaussian's density at its centre is 1.
    log_sigma = flatten(log_sigma, -0.5 * math.log(2 * math.pi))
    outputs, log_outputs = flatten(parts.outputs), flatten(parts.log_outputs)
    flat = Parts(parts.gate, parts.log_gate, outputs, log_sigma, log_outputs)
    return flatten(ops.expand_dims(target, 1))[:, 0], flat


@keras.saving.register_keras_serializable("moe")
class MixtureLoss(keras.losses.Loss):
    """One of the three losses as a Keras loss, for a mixture inside a larger model.

    The model's output must come straight from a `MixtureOfExperts`, since the loss needs the
    experts' own predictions.

    Args:
        kind: "cooperative", "specialising" or "likelihood".
        **kwargs: Arguments of `keras.losses.Loss`, such as `name`.
    """

    def __init__(self, kind: str, **kwargs: Any) -> None:
        self.kind = checks.one_of("loss", checks.loss_name(kind), checks.LOSSES)
        super().__init__(**{"name": self.kind, **kwargs})

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> Tensor:
        # A row has one loss, into which the mask has gone. Keras would apply it again.
        if get_mask(y_pred) is not None:
            parts, y_pred = parts_of(y_pred), ops.copy(y_pred)
            y_pred = attach(y_pred, parts) if parts else y_pred
        return super().__call__(y_true, y_pred, sample_weight)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        parts = parts_of(y_pred)
        if parts is not None:
            parts.loss_names.add(self.kind)
            return per_row(self.kind, y_true, parts)
        # Keras infers shapes on placeholders, which carry no parts.
        if in_symbolic_scope():
            return ops.sum(y_pred, axis=tuple(range(1, len(y_pred.shape))))
        raise InputError(
            f"The {self.kind} loss needs the experts' own outputs, so the model's output must "
            "come straight from a MixtureOfExperts. Move later layers into the experts."
        )

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "kind": self.kind}


def _check_shapes(target: Tensor, outputs: Tensor, gate: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The arguments as tensors of one type, refused where they would broadcast by accident."""
    outputs = ops.convert_to_tensor(outputs)
    target, gate = (ops.cast(ops.convert_to_tensor(t), outputs.dtype) for t in (target, gate))
    t, y, p = tuple(target.shape), tuple(outputs.shape), tuple(gate.shape)
    rows = {size for size in (t[:1] + y[:1] + p[:1]) if isinstance(size, int)}
    if len(y) != 3 or t[1:] != y[2:] or p[1:] != y[1:2] or len(rows) > 1:
        raise InputError(
            "Expected target (rows, units), outputs (rows, experts, units) and gate "
            f"(rows, experts), not {t}, {y} and {p}."
        )
    return target, outputs, gate
