"""Independent fits side by side, with a prompt stop."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral
from typing import TypeVar

import joblib
from threadpoolctl import ThreadpoolController, threadpool_limits

from moe.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

# It is read once, as OpenMP reads it: a local Dask cluster sets it later, for its workers' sake.
_SHARE = os.environ.get("OMP_NUM_THREADS", "")

_n_jobs: ContextVar[int | None] = ContextVar("n_jobs", default=None)
# It is set in each thread that runs one of several jobs.
_cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)


def count_cores() -> int:
    """How many cores this process may use.

    A container's quota and the affinity mask limit them. So does OMP_NUM_THREADS, by which joblib
    and batch systems give each of their workers its share.
    """
    cores = joblib.cpu_count()
    return min(cores, int(_SHARE) or cores) if _SHARE.isdecimal() else cores


def count_jobs() -> int:
    """How many jobs to run at once: `n_jobs` where it is set, and else one for each core."""
    n_jobs = _n_jobs.get() or joblib.parallel.get_active_backend()[1] or -1
    return n_jobs if n_jobs > 0 else max(1, count_cores() + 1 + n_jobs)


@contextmanager
def using_jobs(n_jobs: int | None) -> Iterator[None]:
    """Set the number of jobs while the block runs: -1 is every core, and -2 all but one."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}.")
    token = _n_jobs.set(_n_jobs.get() if n_jobs is None else int(n_jobs))
    try:
        yield
    finally:
        _n_jobs.reset(token)


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map` in threads, one a core: compiled programs release the interpreter while they run.

    An error or Ctrl-C stops the other calls at their next `stop_if_cancelled`, and waits for
    them. joblib's threads would run on, and crash the backend when Python exits under them.
    """
    items = list(items)
    if len(items) < 2 or is_nested():
        return [function(item) for item in items]
    cancelled = threading.Event()
    pool = ThreadPoolExecutor(count_jobs(), initializer=lambda: _cancelled.set(cancelled))
    try:
        with serial_algebra:
            futures = [pool.submit(function, item) for item in items]
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        return [future.result() for future in futures]
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)


def is_nested() -> bool:
    """Whether this thread already runs one of several jobs."""
    return _cancelled.get() is not None


@contextmanager
def as_only_thread() -> Iterator[None]:
    """Count this thread as running one of several jobs, so that it starts no others."""
    token = _cancelled.set(threading.Event())
    try:
        with serial_algebra:
            yield
    finally:
        _cancelled.reset(token)


def limit_openmp() -> threadpool_limits:
    """Give OpenMP the cores, or one if other jobs share them. Its threads spin while they wait."""
    return threadpool_limits(1 if is_nested() else count_jobs(), user_api="openmp")


def stop_if_cancelled() -> None:
    if (cancelled := _cancelled.get()) and cancelled.is_set():
        raise CancelledError


class _SerialAlgebra:
    """Keeps NumPy's linear algebra on one thread for as long as any fit is running.

    Its idle threads spin, and would take the cores from the compiled programs.
    """

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._controller: ThreadpoolController | None = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._controller = self._controller or ThreadpoolController()
                self._limits = self._controller.limit(limits=1, user_api="blas")
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limits.restore_original_limits()


serial_algebra = _SerialAlgebra()
