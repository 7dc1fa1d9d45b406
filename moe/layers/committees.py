"""Committees: mixtures whose gate is a fixed rule."""

from typing import Any

import keras
from keras import ops

from moe.backend import Tensor


class Committee(keras.layers.Layer):
    """Combines members' outputs, (rows, members, units) or a list of (rows, units), by a rule."""

    def contributions(self, outputs: Tensor) -> Tensor:
        """Compute the weight that the rule gives each member.

        Args:
            outputs: The members' predictions, of shape (rows, members, units).

        Returns:
            Weights of the same shape, which sum to 1 over the members.
        """
        raise NotImplementedError

    def call(self, outputs: Tensor) -> Tensor:
        if isinstance(outputs, list | tuple):
            outputs = ops.stack(outputs, axis=1)
        weights = self.contributions(outputs)
        # A member that has no weight must not count even when it is infinite.
        return ops.sum(weights * ops.where(weights > 0, outputs, 0), axis=1)

    def compute_output_shape(self, input_shape: Any) -> tuple[Any, ...]:
        if isinstance(input_shape[0], list | tuple):
            return tuple(input_shape[0])
        return (input_shape[0], *input_shape[2:])


@keras.saving.register_keras_serializable("moe")
class MeanCommittee(Committee):
    """A layer that takes the mean of the members' outputs.

    It maps (rows, members, units), or a list of (rows, units), to (rows, units). Give it as the
    `manager` of a `MixtureOfExperts` to make a committee.
    """

    def contributions(self, outputs: Tensor) -> Tensor:
        return ops.ones_like(outputs) / outputs.shape[1]


@keras.saving.register_keras_serializable("moe")
class MedianCommittee(Committee):
    """A layer that takes the median of the members' outputs, for each unit.

    It maps (rows, members, units), or a list of (rows, units), to (rows, units). Give it as the
    `manager` of a `MixtureOfExperts` to make a committee.
    """

    def contributions(self, outputs: Tensor) -> Tensor:
        members = outputs.shape[1]
        ranks = ops.argsort(ops.argsort(ops.stop_gradient(outputs), axis=1), axis=1)
        lower, upper = (ops.equal(ranks, rank) for rank in ((members - 1) // 2, members // 2))
        return (ops.cast(lower, outputs.dtype) + ops.cast(upper, outputs.dtype)) / 2
