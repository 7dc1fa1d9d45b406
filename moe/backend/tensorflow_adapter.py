"""The `Adapter` for TensorFlow."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import keras
import tensorflow as tf
from numpy.typing import NDArray

from moe.backend import Step, Tensor, Tree
from moe.backend.sessions import open_session
from moe.parallel import count_cores

_precision = threading.Lock()

# By default TensorFlow claims the whole of a GPU, and starts a thread for each core of the host
# whatever a container's quota. Both are settled once it has started.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
if not tf.config.threading.get_intra_op_parallelism_threads():
    with suppress(RuntimeError):
        n_threads = int(os.environ.get("TF_NUM_INTRAOP_THREADS", count_cores()))
        tf.config.threading.set_intra_op_parallelism_threads(n_threads)


def has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU")) and supports_xla()


def supports_xla() -> bool:
    # It cannot for a GPU that a plug-in provides, as Apple's is.
    return tf.test.is_built_with_gpu_support() or not tf.config.get_visible_devices("GPU")


def needs_fixed_shapes() -> bool:
    return has_gpu()


def place(array: NDArray) -> Tensor:
    return tf.identity(array) if has_gpu() else array


def vectorize(function: Callable[[Tree], Tree], stacked: Tree) -> Tree:
    # Random numbers are drawn in a loop, of which TensorFlow would warn.
    return tf.vectorized_map(function, stacked, warn=False)


def make_step(model: keras.Model, training: bool) -> Step:
    def step(_: list[Tensor], batch: Tree) -> tuple[list[Tensor], dict[str, Tensor]]:
        return [], (model.train_step if training else model.test_step)(batch)

    return Step([], step)


def make_stateless_step(model: keras.Model) -> Step:
    """TensorFlow's `train_step` changes its variables in place, so this one is written out."""
    variables = [*model.variables, *model.optimizer.variables, *model.metrics_variables]

    def step(values: list[Tensor], batch: Tree) -> tuple[list[Tensor], dict[str, Tensor]]:
        x, y, weight = batch
        mapping = list(zip(variables, values, strict=True))
        with keras.StatelessScope(mapping, collect_losses=True) as scope:
            weights = [scope.get_current_value(weight) for weight in model.trainable_variables]
            with tf.GradientTape() as tape:
                tape.watch(weights)
                loss = model.compute_loss(x, y, model(x, training=True), weight)
            model.optimizer.apply(tape.gradient(loss, weights))
            model.metrics[0].update_state(loss)
        return [scope.get_current_value(variable) for variable in variables], {"loss": loss}

    return Step(variables, step)


def compile_step(function: Callable[..., Tree], arguments: Tree) -> Callable[..., Tree]:
    return _trace(function, _describe(arguments), xla=supports_xla())


def compile_stateless(
    function: Callable[..., Tree], arguments: Tree, any_rows: bool, name: str
) -> Callable[..., Tree]:
    specs = _describe(arguments)
    if any_rows:
        specs[-1] = tf.TensorSpec((None, *specs[-1].shape[1:]), specs[-1].dtype)
    if not has_gpu():
        trace = partial(_trace, function, specs, xla=not any_rows)
        return open_session(trace, specs, name, arguments)
    traced = _trace(function, specs, xla=True)
    # XLA compiles in the first call.
    with _without_tensor_float():
        traced(*arguments)
    return traced


def _describe(arguments: Tree) -> list[Tree]:
    return tf.nest.map_structure(lambda a: tf.TensorSpec(a.shape, a.dtype), list(arguments))


def _trace(function: Callable[..., Tree], specs: list[Tree], xla: bool) -> Callable[..., Tree]:
    # The lambda hides the function's own signature, whose defaults TensorFlow would inspect.
    graph = tf.function(lambda *given: function(*given), jit_compile=xla, autograph=False)
    traced = graph.get_concrete_function(*specs)
    return lambda *given: traced(*tf.nest.map_structure(tf.convert_to_tensor, given))


@contextmanager
def _without_tensor_float() -> Iterator[None]:
    """Compile a GPU's products in float32. TensorFloat-32, the default, keeps three digits."""
    with _precision:
        enabled = tf.config.experimental.tensor_float_32_execution_enabled()
        tf.config.experimental.enable_tensor_float_32_execution(False)
        try:
            yield
        finally:
            tf.config.experimental.enable_tensor_float_32_execution(enabled)
