"""Freezing of containers that were created with `trainable=False`, without modifying them.

Assigning `layer.trainable` propagates to sublayers, but the constructor argument of `Sequential`
or of a subclass does not. Keras then trains those sublayers as part of any enclosing model.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import keras
from keras import ops

from moe.backend import Tensor, Tree
from moe.backend.private import list_layers


class FreezingModel(keras.Model):
    """A model that lists the weights of its frozen containers as non-trainable."""

    @property
    def trainable_variables(self) -> list[keras.Variable]:
        frozen_ids = find_frozen_weight_ids(self)
        return [v for v in super().trainable_variables if id(v) not in frozen_ids]

    @property
    def non_trainable_variables(self) -> list[keras.Variable]:
        trainable_ids = set(map(id, self.trainable_variables))
        return [variable for variable in self.variables if id(variable) not in trainable_ids]

    @property
    def trainable_weights(self) -> list[keras.Variable]:
        frozen_ids = find_frozen_weight_ids(self)
        return [weight for weight in super().trainable_weights if id(weight) not in frozen_ids]

    @property
    def non_trainable_weights(self) -> list[keras.Variable]:
        trainable_ids = set(map(id, self.trainable_weights))
        return [weight for weight in self.weights if id(weight) not in trainable_ids]


def call_sublayer(layer: keras.Layer, inputs: Tree, training: bool, **kwargs: Tensor) -> Tensor:
    # `BatchNormalization` checks only its own `trainable`, which a frozen container leaves True.
    return layer(inputs, training=training and not is_frozen_container(layer), **kwargs)


def is_frozen_container(layer: keras.Layer) -> bool:
    """Whether `layer.trainable` is False and was not propagated to any sublayer."""
    if layer.trainable:
        return False
    sublayers = list_layers(layer)
    return bool(sublayers) and all(sublayer.trainable for sublayer in sublayers)


def find_frozen_weight_ids(model: keras.Layer) -> set[int]:
    """Return the `id` of each weight of the frozen containers in `model`."""
    containers = filter(is_frozen_container, (model, *list_layers(model)))
    return {id(weight) for container in containers for weight in container.weights}


@contextmanager
def stop_frozen_updates(model: keras.Layer) -> Iterator[None]:
    """Stop gradients and assignments to the frozen containers' weights in a forward pass.

    An enclosing model reads `Variable.trainable`, and so passes these weights to its optimizer.
    """
    if not (frozen_ids := find_frozen_weight_ids(model)):
        yield
        return
    # Metrics are only written back, since on JAX `fit` clears their values during a forward pass.
    weights = [*model.trainable_variables, *model.non_trainable_variables]
    variables = [*weights, *model.metrics_variables]
    values = [ops.cast(weight.value, weight.dtype) for weight in weights]
    mapping = [
        (variable, ops.stop_gradient(value) if id(variable) in frozen_ids else value)
        for variable, value in zip(weights, values, strict=True)
    ]
    scope = keras.StatelessScope(mapping, collect_losses=True)
    initial_values = [scope.get_current_value(variable) for variable in variables]
    with scope:
        yield
    for variable, initial_value in zip(variables, initial_values, strict=True):
        value = scope.get_current_value(variable)
        if value is not initial_value and id(variable) not in frozen_ids:
            variable.assign(value)
    for loss in scope.losses:
        model.add_loss(loss)
