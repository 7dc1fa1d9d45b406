"""Every private name of another library that the package uses.

None has a public equivalent. Each has a test in tests/backend/test_private.py, and setup.cfg bounds
its library at the latest release with which that test has passed.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
from keras.src.backend.common.symbolic_scope import in_symbolic_scope
from keras.src.backend.common.tensor_attributes import get_tensor_attr, set_tensor_attr
from keras.src.utils.module_utils import tensorflow as lazy_tensorflow

__all__ = ["get_tensor_attr", "in_symbolic_scope", "set_tensor_attr"]

_hiding = threading.RLock()


def list_layers(layer: keras.Layer, recursive: bool = True) -> list[keras.Layer]:
    """The layers inside a layer. Only a model lists them in public, and only its own."""
    return layer._flatten_layers(include_self=False, recursive=recursive)


def get_mask(tensor: object) -> Any:
    """The mask that a tensor carries, or None. Keras hands over only an argument's."""
    return get_tensor_attr(tensor, "_keras_mask")


@contextmanager
def keeping_masks(tensors: Any) -> Iterator[None]:
    """Give tensors their masks back afterwards. `MultiHeadAttention` takes them off its inputs."""
    masks = [(tensor, get_mask(tensor)) for tensor in keras.tree.flatten(tensors)]
    yield
    for tensor, mask in masks:
        if mask is not None:
            set_tensor_attr(tensor, "_keras_mask", mask)


def get_direction(metric: keras.Metric | None) -> str | None:
    """Which way a metric improves, "up" or "down", as Keras's own callbacks read it."""
    return getattr(metric, "_direction", None)


def runs_op_by_op_on_cpu() -> bool:
    """Whether TensorFlow will run the current operations on a CPU, and not compile them by XLA."""
    if keras.backend.backend() != "tensorflow":
        return False
    tf = sys.modules["tensorflow"]
    return not (tf.__internal__.get_enclosing_xla_context() or tf.config.get_visible_devices("GPU"))


def has_runtime_started() -> bool:
    """Whether TensorFlow or JAX has started its threads. Any public call would start them."""
    eager = sys.modules.get("tensorflow.python.eager.context")
    bridge = sys.modules.get("jax._src.xla_bridge")
    return bool(
        (eager and getattr(eager.context_safe(), "_initialized", False))
        or (bridge and bridge._backends)
    )


@contextmanager
def without_importing_tensorflow() -> Iterator[None]:
    """Keep Keras from importing TensorFlow, which it does to serialise a layer on any backend."""
    with _hiding:
        available = lazy_tensorflow._available
        lazy_tensorflow._available = available if "tensorflow" in sys.modules else False
        try:
            yield
        finally:
            lazy_tensorflow._available = available


def pop_restored_epoch(model: keras.Model) -> int | None:
    """Return and clear the epoch index at which `BackupAndRestore` resumes training."""
    epoch, model._initial_epoch = model._initial_epoch, None
    return epoch


def is_profiling(callback: keras.callbacks.TensorBoard) -> bool:
    """Whether the callback was created with a non-zero `profile_batch`."""
    return callback._should_trace
