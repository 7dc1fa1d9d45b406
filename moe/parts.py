"""What a mixture computed on the way to its prediction, and how a loss gets at it.

Keras hands a loss nothing but the model's output. The parts therefore travel as an attribute of
that tensor, the way Keras's own masks do, so that one forward pass serves both.
"""

from dataclasses import dataclass, field

from moe.backend import Tensor
from moe.backend.private import get_tensor_attr, set_tensor_attr

# Stands for log 0. It is finite so that 0 × log 0 is 0, in values and in gradients.
LOG_ZERO = -1e30


@dataclass(frozen=True)
class Parts:
    """One forward pass of a mixture.

    Attributes:
        gate: (rows, experts); each row sums to 1.
        log_gate: its logarithm, exact where the gate underflows.
        outputs: (rows, experts, ..., units); class probabilities in a classifier.
        log_sigma: (rows, experts, units) in a regressor, else None. `MixtureOfExperts.parts` also
            gives None after training with a loss other than the likelihood.
        log_outputs: the log class probabilities in a classifier, else None.
        mask: (rows, ...), where the experts' outputs have further axes and mask some positions.
        loss_names: the losses that have been computed from this pass.
    """

    gate: Tensor
    log_gate: Tensor
    outputs: Tensor
    log_sigma: Tensor | None = None
    log_outputs: Tensor | None = None
    mask: Tensor | None = None
    loss_names: set[str] = field(default_factory=set, repr=False, compare=False)


def attach(prediction: Tensor, parts: Parts) -> Tensor:
    set_tensor_attr(prediction, "_moe_parts", parts)
    return prediction


def parts_of(prediction: Tensor) -> Parts | None:
    """The parts behind a tensor that a mixture returned; None for any other tensor."""
    return get_tensor_attr(prediction, "_moe_parts")
