"""How a mixture reads its inputs, which may be images, sequences, or lists or dicts of them."""

import math
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
from keras import ops

from moe import checks
from moe.backend import Tensor, Tree
from moe.backend.private import get_mask
from moe.errors import InputError

# Numbers or keys.
Selection = tuple[Any, ...] | None


def check_selection(name: str, given: Any) -> Selection:
    """The keys of a dict of inputs, or else numbers: of columns, or of a list's inputs."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        given = tuple(given)
        if given and all(isinstance(key, str) for key in given):
            return given
    return checks.columns(name, given)


def select_inputs(name: str, selection: Selection, inputs: Tree) -> Tree:
    """These columns of one matrix, or these of several inputs. A lone input comes unwrapped."""
    if selection is None:
        return inputs
    is_nested = keras.tree.is_nested(inputs)
    if not is_nested and len(inputs.shape) != 2:
        raise InputError(f"{name} needs inputs of shape (rows, columns), not {inputs.shape}.")
    known = (
        inputs if isinstance(inputs, dict) else range(len(inputs) if is_nested else inputs.shape[1])
    )
    if unknown := [key for key in selection if key not in known]:
        kind = "inputs" if is_nested else "columns"
        raise InputError(
            f"{name} names {unknown[0]!r}, but the {kind} are {checks.listing(known)}."
        )
    if not is_nested:
        return ops.take(inputs, np.array(selection, "int32"), axis=1)
    chosen = {key: inputs[key] for key in selection}
    if len(chosen) == 1:
        return chosen[selection[0]]
    return chosen if isinstance(inputs, dict) else list(chosen.values())


def take_first_rows(x: Any, row_count: int) -> Tree:
    """The first rows of numeric arrays or data frames as tensors, or None for any other input."""
    leaves = keras.tree.flatten(x) if isinstance(x, dict | list | tuple) else [x]
    if not all(hasattr(leaf, "__array__") and np.ndim(leaf) and len(leaf) for leaf in leaves):
        return None
    arrays = [np.asarray(getattr(leaf, "iloc", leaf)[:row_count]) for leaf in leaves]
    if any(array.dtype.kind not in "fiub" for array in arrays):
        return None
    return keras.tree.pack_sequence_as(x, list(map(ops.convert_to_tensor, arrays)))


def expand_mask(mask: Tensor, inputs: Tensor) -> Tensor:
    """The mask with a value for each position, which is each place along all axes but the last."""
    positions = tuple(inputs.shape[:-1])
    sizes = zip(mask.shape, positions, strict=False)
    if len(mask.shape) > len(positions) or any(None not in (m, p) and m != p for m, p in sizes):
        raise InputError(f"mask must have the shape {positions}, not {tuple(mask.shape)}.")
    for _ in positions[len(mask.shape) :]:
        mask = ops.expand_dims(mask, -1)
    return ops.broadcast_to(ops.cast(mask, "bool"), ops.shape(inputs)[:-1])


class Flattening:
    """Turns inputs into one row of numbers each.

    An axis whose length was open at the start is averaged over its unmasked places. All others are
    flattened, and several inputs are laid side by side.

    Args:
        like: symbolic inputs.
    """

    def __init__(self, like: Tree) -> None:
        self.shapes = [tuple(one.shape[1:]) for one in keras.tree.flatten(like)]
        self.width = sum(math.prod(filter(None, shape)) for shape in self.shapes)

    def fits(self, inputs: Tree) -> bool:
        shapes = [tuple(one.shape[1:]) for one in keras.tree.flatten(inputs)]
        return list(map(len, shapes)) == list(map(len, self.shapes)) and all(
            size in (None, given) or given is None
            for pair in zip(self.shapes, shapes, strict=True)
            for size, given in zip(*pair, strict=True)
        )

    def __call__(self, inputs: Tree, dtype: str) -> Tensor:
        leaves = keras.tree.flatten(inputs)
        if not self.fits(inputs):
            raise InputError(
                f"Each row of the inputs must have shape {checks.listing(self.shapes)}, as when "
                f"the model was built, not {checks.listing(tuple(a.shape[1:]) for a in leaves)}. "
                "For a length that varies, first call build with None in its place."
            )
        rows = [_flatten_one(*pair, dtype) for pair in zip(leaves, self.shapes, strict=True)]
        return rows[0] if len(rows) == 1 else ops.concatenate(rows, axis=1)


def _flatten_one(given: Tensor, shape: tuple[int | None, ...], dtype: str) -> Tensor:
    values = (
        given if keras.backend.standardize_dtype(given.dtype) == dtype else ops.cast(given, dtype)
    )
    if open_axes := tuple(axis for axis, size in enumerate(shape, 1) if size is None):
        if (mask := get_mask(given)) is None:
            values = ops.mean(values, open_axes)
        else:
            counted = ops.expand_dims(expand_mask(mask, given), -1)
            count = ops.maximum(ops.sum(ops.cast(counted, dtype), open_axes), 1)
            values = ops.sum(ops.where(counted, values, 0), open_axes) / count
    if len(values.shape) == 2:
        return values
    return ops.reshape(values, (-1, math.prod(filter(None, shape))))
