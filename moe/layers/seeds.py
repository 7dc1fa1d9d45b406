"""Starting weights that follow from one seed."""

import math

import keras


def offset(seed: int | None, step: int) -> int | None:
    """A seed for a sublayer: Keras gives equal draws to initializers with equal seeds."""
    return None if seed is None else (int(seed) * 1_009 + step + 1) % 2**31


def glorot(fan_in: int, fan_out: int, seed: int | None) -> keras.initializers.Initializer:
    """Glorot's uniform start for each of a stack of kernels.

    Keras's own would count the stack into the fans, and shrink as experts are added.
    """
    limit = math.sqrt(6 / (fan_in + fan_out))
    return keras.initializers.RandomUniform(-limit, limit, seed=seed)
