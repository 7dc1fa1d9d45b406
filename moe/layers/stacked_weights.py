"""`Dense`'s initializers, regularizers and constraints, applied to each expert of a stack.

A stacked weight has the experts on its first axis. Each expert's slice is given to the wrapped
object in the shape that `Dense` uses, so that fans, axes and ranks keep their meaning.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
from keras import ops

from moe.backend import Tensor
from moe.layers.seeds import offset

Shape = tuple[int, ...]


@dataclass(eq=False)
class StackedInitializer(keras.initializers.Initializer):
    initializer: Callable[..., Tensor]
    expert_shape: Shape
    weight_index: int
    seed: int | None

    def __call__(self, shape: Shape, dtype: str | None = None) -> Tensor:
        slices = [self._reseed(index)(self.expert_shape, dtype=dtype) for index in range(shape[0])]
        return ops.reshape(ops.stack([ops.convert_to_tensor(one, dtype) for one in slices]), shape)

    def _reseed(self, expert_index: int) -> Any:
        """A Keras initializer repeats its values on each call, which would make experts equal."""
        config: dict[str, Any] = getattr(self.initializer, "get_config", dict)()
        if "seed" not in config:
            return self.initializer
        seed = self.seed if config["seed"] is None else config["seed"]
        if isinstance(seed, dict):  # A serialized `SeedGenerator`, which advances by itself.
            return self.initializer
        initializer_class: Any = type(self.initializer)
        seed = offset(offset(seed, self.weight_index), expert_index)
        return initializer_class.from_config({**config, "seed": seed})


@dataclass(eq=False)
class StackedRegularizer(keras.regularizers.Regularizer):
    regularizer: Callable[[Tensor], Tensor]
    expert_shape: Shape

    def __call__(self, stack: Tensor) -> Tensor:
        return sum(map(self.regularizer, _unstack(stack, self.expert_shape)))


@dataclass(eq=False)
class StackedConstraint(keras.constraints.Constraint):
    constraint: Callable[[Tensor], Tensor]
    expert_shape: Shape

    def __call__(self, stack: Tensor) -> Tensor:
        slices = list(map(self.constraint, _unstack(stack, self.expert_shape)))
        return ops.reshape(ops.stack(slices), tuple(stack.shape))


def _unstack(stack: Tensor, expert_shape: Shape) -> list[Tensor]:
    return ops.unstack(ops.reshape(stack, (stack.shape[0], *expert_shape)))
