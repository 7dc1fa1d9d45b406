"""Many weights as one vector, and back. `xp` is NumPy or `keras.ops`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from moe.backend import Tensor


def flatten(weights: Sequence[Tensor], xp: Any = np) -> Tensor:
    return xp.concatenate([xp.reshape(weight, (-1,)) for weight in weights])


def unflatten(vector: Tensor, like: Sequence[Tensor], xp: Any = np) -> list[Tensor]:
    """The pieces of the vector, in the shapes of `like`."""
    ends = np.cumsum([math.prod(weight.shape) for weight in like])[:-1].tolist()
    # On TensorFlow, Keras cannot split at no place.
    pieces = zip(xp.split(vector, ends or 1), like, strict=True)
    return [xp.reshape(piece, tuple(weight.shape)) for piece, weight in pieces]
