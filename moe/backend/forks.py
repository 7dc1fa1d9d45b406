"""Refusing to run the backend in a forked process, where it waits for threads that are gone."""

import multiprocessing
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from moe.backend.private import has_runtime_started


def check_not_forked() -> None:
    if _forked:
        _refuse()


def guard_unpickling(model: Any, rebuild: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """The result of `__reduce__` for a model that a forked worker must not try to rebuild.

    A pool's worker that raises while it unpickles its task leaves the pool waiting for ever. It
    therefore gets a stand-in, which raises when it is used.
    """
    return _unpickle, (type(model), rebuild, arguments)


def _unpickle(kind: type, rebuild: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    return _StandIn(kind) if _forked else rebuild(*arguments)


class _StandIn:
    def __init__(self, kind: type) -> None:
        self._kind = kind

    def __getattr__(self, name: str) -> Any:
        # A method is looked up while the task is unpickled, as in pool.map(model.predict, ...).
        return _refuse if callable(getattr(self._kind, name, None)) else _refuse()

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        _refuse()


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise RuntimeError(
        "TensorFlow and JAX cannot run in a process that was forked after they had started. Make "
        'the workers with multiprocessing.get_context("spawn"), or with joblib.'
    )


def _has_lost_threads() -> bool:
    """Whether Linux lists this process's threads, and none of XLA's is among them."""
    names = []
    for path in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):
            names.append(path.read_bytes())
    return bool(names) and not any(name.startswith(b"tf_") for name in names)


def _note_fork() -> None:
    global _forked
    _forked = has_runtime_started()


# A worker that imports this module only after its fork has missed the hook below.
_forked = (
    multiprocessing.parent_process() is not None and has_runtime_started() and _has_lost_threads()
)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
