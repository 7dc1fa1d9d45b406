"""The base of the package's optimizers."""

from collections.abc import Sequence
from types import SimpleNamespace

import keras
import numpy as np
from numpy.typing import ArrayLike

from moe.backend import Tensor
from moe.errors import InputError


class JointOptimizer(keras.optimizers.Optimizer):
    """Updates all the weights together, and works in a `keras.StatelessScope` on any backend.

    Every setting is held in a variable, so that one compiled program serves all settings.
    """

    def update(self, gradients: list[Tensor]) -> list[Tensor]:
        """Compute the new value of each of `targets`.

        Args:
            gradients: The gradient of the loss for each of them.
        """
        raise NotImplementedError

    @property
    def targets(self) -> list[keras.Variable]:
        """The model's trainable variables."""
        return self._model.variables

    def add_state(self, name: str, start: ArrayLike, dtype: str = "float32") -> keras.Variable:
        """Add a variable to the optimizer's state.

        Args:
            name: The variable's name.
            start: Its initial value.
            dtype: Its type.
        """
        value = np.asarray(start, keras.backend.standardize_dtype(dtype))
        return self.add_variable(value.shape, lambda *_, **__: value, dtype, name=name)

    def build(self, variables: list[keras.Variable]) -> None:
        # Keras would count variables in a plain list as the optimizer's own.
        self._model = SimpleNamespace(variables=list(variables))
        super().build(variables)

    def apply(
        self, grads: Sequence[Tensor], trainable_variables: Sequence[keras.Variable] | None = None
    ) -> None:
        if not self.built:
            self.build(list(trainable_variables or ()))
        if any(gradient is None for gradient in grads):
            raise InputError(
                f"{type(self).__name__} needs a loss that depends on every trainable weight."
            )
        # An embedding's gradient is sparse until it is converted.
        gradients = [keras.ops.convert_to_tensor(gradient, sparse=False) for gradient in grads]
        for variable, value in zip(self.targets, self.update(gradients), strict=True):
            variable.assign(variable.constraint(value) if variable.constraint else value)
        self.iterations.assign_add(1)
