"""The `Adapter` for JAX."""

import itertools
import os
from collections.abc import Callable

import jax
import keras
from numpy.typing import NDArray

from moe.backend import Step, Tensor, Tree
from moe.parallel import count_cores

_COMPILED_BETWEEN_CLEARING = 32
_n_compiled = itertools.count(1)

# The estimators' products are small. Tuning them for a GPU would take longer than the whole fit.
_WITHOUT_TUNING = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}

# By default JAX claims most of a GPU, and starts a thread for each core of the host whatever a
# container's quota. Both are settled once it has started.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ["PJRT_NPROC"] = str(min(count_cores(), int(os.environ.get("PJRT_NPROC", 2**16))))


def has_gpu() -> bool:
    return jax.default_backend() != "cpu"


def supports_xla() -> bool:
    return True


def needs_fixed_shapes() -> bool:
    return True


def place(array: NDArray) -> Tensor:
    return jax.device_put(array)


def vectorize(function: Callable[[Tree], Tree], stacked: Tree) -> Tree:
    return jax.vmap(function)(stacked)


def make_step(model: keras.Model, training: bool) -> Step:
    groups = [model.trainable_variables, model.non_trainable_variables, model.metrics_variables]
    if training:
        groups.insert(2, model.optimizer.variables)

    def step(values: list[Tensor], batch: Tree) -> tuple[list[Tensor], dict[str, Tensor]]:
        remaining = iter(values)
        state = tuple(list(itertools.islice(remaining, len(group))) for group in groups)
        logs, state = (model.train_step if training else model.test_step)(state, batch)
        return list(itertools.chain(*state)), logs

    return Step(list(itertools.chain(*groups)), step)


def make_stateless_step(model: keras.Model) -> Step:
    return make_step(model, training=True)


def compile_step(function: Callable[..., Tree], arguments: Tree) -> Callable[..., Tree]:
    return _lower(function, arguments).compile()


def compile_stateless(
    function: Callable[..., Tree], arguments: Tree, any_rows: bool, name: str
) -> Callable[..., Tree]:
    # JAX keeps what it traced and compiled along the way, some 10 MB for each shape of network.
    if next(_n_compiled) % _COMPILED_BETWEEN_CLEARING == 0:
        jax.clear_caches()
    with jax.default_matmul_precision("float32"):
        return _lower(function, arguments).compile(_WITHOUT_TUNING)


def _lower(function: Callable[..., Tree], arguments: Tree) -> jax.stages.Lowered:
    # JAX's caches hold on to a function for as long as it lives, which this lambda does not.
    return jax.jit(lambda *given: function(*given)).lower(*arguments)
