"""Support for a mixture's σ head, which only the likelihood trains."""

from dataclasses import dataclass

import keras

from moe.backend import Tensor


class ZeroPenalty(keras.regularizers.Regularizer):
    """Gives a weight a zero gradient, so that Keras does not warn if the loss ignores it."""

    def __call__(self, weight: Tensor) -> Tensor:
        # Keras adds penalties to the loss, which is in `floatx`, without casting them.
        return keras.ops.cast(keras.ops.sum(0.0 * weight), keras.config.floatx())


@dataclass
class SigmaTracker:
    """Records which losses the most recent training pass computed.

    Attributes:
        loss_names: The `Parts.loss_names` of that pass. It is empty if the loss is unknown, as in
            an enclosing model with a Keras loss, and None for a model that is newly initialized.
    """

    loss_names: set[str] | None = None

    def is_sigma_valid(self, sigma_kernel: keras.Variable) -> bool:
        """Whether σ was trained with the other weights, or none of them was trained yet."""
        if self.loss_names is None:
            return True
        if self.loss_names:
            return "likelihood" in self.loss_names
        # The kernel is initialized to zero, and only the likelihood gives it a gradient.
        return bool(sigma_kernel.numpy().any())
