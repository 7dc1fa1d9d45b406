"""Compiled programs, shared by all networks that compute the same from their weights."""

import ctypes
import platform
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import keras

from moe.backend import Tree, load_adapter
from moe.backend.forks import check_not_forked

# Enough for every method of a comparison. Those that were used longest ago are dropped.
_MOST_SHARED = 24


@dataclass
class _Slot:
    """A place for one program. A thread that finds another compiling it waits."""

    compiled: Callable[..., Tree] | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


_shared: OrderedDict[str, _Slot] = OrderedDict()
_sharing = threading.Lock()


class Program:
    """A function that is compiled when it first meets each shape of arguments.

    Args:
        key: equal for functions that compute the same, which then share their compiled code and
            must read no variable. Without one, the function may call a model's own step.
        any_rows: one graph serves any length of the last argument, and XLA is not used.
    """

    def __init__(
        self, function: Callable[..., Tree], key: str | None = None, any_rows: bool = False
    ) -> None:
        self._function, self._key, self._any_rows = function, key, any_rows
        self._by_shapes: dict[Hashable, Callable[..., Tree]] = {}

    def __call__(self, *arguments: Tree) -> Tree:
        check_not_forked()
        shapes = [(array.dtype.name, *array.shape) for array in keras.tree.flatten(arguments)]
        if self._any_rows:
            shapes[-1] = (shapes[-1][0], None, *shapes[-1][2:])
        signature = tuple(shapes)
        if signature not in self._by_shapes:
            self._by_shapes[signature] = self._compile(signature, arguments)
        return self._by_shapes[signature](*arguments)

    def _compile(self, signature: Hashable, arguments: Tree) -> Callable[..., Tree]:
        adapter = load_adapter()
        if self._key is None:
            return adapter.compile_step(self._function, arguments)
        name = f"{self._key} {signature}"
        slot = _find_slot(name)
        with slot.lock:
            if slot.compiled is None:
                slot.compiled = adapter.compile_stateless(
                    self._function, arguments, self._any_rows, name
                )
                _release_free_memory()
            return slot.compiled


def _release_free_memory() -> None:
    """Compiling uses hundreds of megabytes in small pieces, which glibc would not give back."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _find_slot(key: str) -> _Slot:
    with _sharing:
        slot = _shared.setdefault(key, _Slot())
        _shared.move_to_end(key)
        if len(_shared) > _MOST_SHARED:
            _shared.popitem(last=False)
        return slot
