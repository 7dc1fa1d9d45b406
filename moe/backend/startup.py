"""Starting Keras in a process that exists to run this package: a command, or a worker."""

import atexit
import gc
import logging
import os
import sys
import threading
from importlib import import_module
from importlib.util import find_spec

from moe.backend import disk_cache, load_adapter
from moe.errors import InputError
from moe.parallel import count_cores, count_jobs

_starting = threading.Lock()


def start_keras(backend: str | None = None) -> None:
    """Import Keras quietly and as fast as it goes, unless it has been imported.

    Args:
        backend: by default JAX if KERAS_BACKEND asks for it, and otherwise TensorFlow.
    """
    with _starting:
        if "keras" not in sys.modules:
            _start(backend or get_backend_name())


def get_backend_name() -> str:
    """The backend that Keras runs on, or else the one that `start_keras` would choose."""
    if "keras" in sys.modules:
        return import_module("keras").backend.backend()
    return "jax" if os.environ.get("KERAS_BACKEND") == "jax" else "tensorflow"


def _start(backend: str) -> None:
    if find_spec(backend) is None:
        raise InputError(f"Keras's {backend} backend is not installed: pip install {backend}")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["KERAS_BACKEND"] = backend
    if count_jobs() < count_cores():
        for threads in ("TF_NUM_INTRAOP_THREADS", "PJRT_NPROC"):
            os.environ.setdefault(threads, str(count_jobs()))
    disk_cache.enable(backend)
    # A thread that draws a figure would hold up each of another's short calls for 5 ms.
    sys.setswitchinterval(0.0005)
    # Importing and tracing make millions of lasting objects, which need no rescanning, least of
    # all at exit.
    gc.set_threshold(200_000, 50, 100)
    atexit.register(gc.freeze)
    # TensorFlow imports JAX where it is installed, for a converter that is not used here.
    hide_jax = backend == "tensorflow" and "jax" not in sys.modules
    if hide_jax:
        sys.modules["jax"] = None  # type: ignore[assignment]
    # On some processors it announces itself on standard error, before it reads any setting.
    stderr = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        import_module("keras")
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
        if hide_jax:
            del sys.modules["jax"]
    logging.getLogger("tensorflow").setLevel(logging.ERROR)
    load_adapter()
