"""Detection of whether a layer returns probabilities or logits."""

import math
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
from numpy.typing import NDArray

from moe.backend import Tensor, Tree
from moe.errors import InputError
from moe.layers.experts import Experts
from moe.layers.manager import Manager
from moe.randomness import create_rng

_ROW_COUNT, _TRIAL_COUNT = 8, 4

# About five times the rounding error of a softmax in bfloat16.
_SUM_TOLERANCE = 0.02

# (length of each axis that is None, minimum value, dtype), tried in order. Values in [1, 2) are
# valid unmasked token indices, and values in [0, 1) are valid probabilities.
_INPUT_CANDIDATES = ((8, 1, "float32"), (8, 0, "float32"), (8, 1, "int32"), (128, 1, "float32"))


def infer_from_type(layer: keras.Layer) -> bool | None:
    """Whether `layer` returns probabilities, or None if its type does not determine that."""
    if isinstance(layer, keras.Model) and isinstance(layer, keras.Sequential | keras.Function):
        return infer_from_type(layer.layers[-1])
    if isinstance(layer, Manager | Experts):
        return isinstance(layer, Manager)
    if type(layer) is keras.layers.Dense:
        activations = {keras.activations.softmax: True, keras.activations.linear: False}
        return activations.get(layer.activation)
    return None


def infer_from_outputs(
    function: Callable[[Tree], Tensor], inputs: Tree, variables: list[keras.Variable], name: str
) -> bool:
    """Whether `function` returns probabilities for random inputs and random weights.

    The variables are neither read nor assigned, so the result is the same before training and
    after loading.

    Args:
        function: Computes one layer's output from the mixture's inputs, in inference mode.
        inputs: Symbolic inputs, which give the shapes.
        variables: All variables that `function` reads.
        name: The layer's name, for the error message.
    """
    last_error = None
    # Keras, TensorFlow and JAX keep their tracing state per thread, so a new thread runs eagerly.
    with ThreadPoolExecutor(1) as executor:
        for candidate in _INPUT_CANDIDATES:
            try:
                return executor.submit(_run_trials, function, inputs, variables, candidate).result()
            except Exception as error:  # A layer may reject random inputs with any exception.
                last_error = error
    raise InputError(
        f"Cannot determine whether layer {name!r} returns logits or probabilities, because it "
        "fails on random inputs. Pass from_logits=True or from_logits=False."
    ) from last_error


def warn_if_normalized(logits: Tensor, name: str) -> None:
    """Warn if an eager batch of supposed logits holds probabilities, as when they are inputs."""
    values = read_eager_value(logits)
    if values is not None and len(values) > 1 and _is_normalized(values, 1e-5):
        warnings.warn(
            f"The outputs of layer {name!r} are treated as logits, but they are non-negative and "
            "sum to 1 on this batch. Pass from_logits=False if they are probabilities, or "
            "from_logits=True if not.",
            stacklevel=2,
        )


def read_eager_value(tensor: Tensor) -> NDArray | None:
    """The tensor's value, or None if it is None, symbolic or being traced."""
    if tensor is None or isinstance(tensor, keras.KerasTensor):
        return None
    try:
        return keras.ops.convert_to_numpy(tensor).astype(float)
    except (NotImplementedError, TypeError):
        return None


def _is_normalized(outputs: NDArray, tolerance: float) -> bool:
    """Whether `outputs` are non-negative and sum to 1 over the last axis."""
    return bool((outputs >= 0).all() and (abs(outputs.sum(axis=-1) - 1) <= tolerance).all())


def _run_trials(
    function: Callable[[Tree], Tensor],
    inputs: Tree,
    variables: list[keras.Variable],
    candidate: tuple[int, int, str],
) -> bool:
    rng, (length, minimum, dtype) = create_rng("probability trials"), candidate

    def sample_input(symbolic: keras.KerasTensor) -> Tensor:
        shape = (_ROW_COUNT, *(size or length for size in symbolic.shape[1:]))
        return keras.ops.convert_to_tensor((minimum + rng.random(shape)).astype(dtype))

    for _ in range(_TRIAL_COUNT):
        mapping = [(variable, _sample_value(variable, rng)) for variable in variables]
        with keras.StatelessScope(mapping):
            outputs = function(keras.tree.map_structure(sample_input, inputs))
        outputs = keras.ops.convert_to_numpy(outputs).astype(float)
        outputs = outputs[np.isfinite(outputs).all(axis=-1)]
        if not outputs.size:
            raise FloatingPointError("No row of the outputs is finite.")
        if not _is_normalized(outputs, _SUM_TOLERANCE):
            return False
    return True


def _sample_value(variable: keras.Variable, rng: np.random.Generator) -> NDArray:
    shape = tuple(variable.shape)
    if not keras.backend.is_float_dtype(variable.dtype):
        return np.zeros(shape, variable.dtype)
    if len(shape) < 2:
        # A vector may be a variance, which must be positive.
        return rng.uniform(0.1, 1, shape).astype(variable.dtype)
    # Half of LeCun's standard deviation keeps deep networks from overflowing.
    return rng.normal(0, 0.5 / math.sqrt(max(1, math.prod(shape[:-1]))), shape).astype("float32")
