"""Compiled programs kept on disk, so that a command compiles each shape of network only once.

The backend reads and writes a working directory that belongs to one process. It starts with hard
links to the entries of the shared store, and its new entries are linked into the store at exit. So
the store holds only complete entries, and no process deletes a file that another is using.
"""

import atexit
import hashlib
import os
import platform
import shutil
import stat
import tempfile
import zlib
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import moe
from moe.files import warn
from moe.temporary_files import create_temporary_directory

_MOST_BYTES, _ROOM_BYTES = 2**27, 2**24

# This process's working directory, or None if the cache is disabled.
folder: Path | None = None


def enable(backend: str) -> None:
    """Point the backend at the cache, before it starts. An empty MOE_CACHE_DIR turns it off."""
    global folder
    usual = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "moe")
    if not (root := os.environ.get("MOE_CACHE_DIR", usual)):
        return
    # The work goes on without a cache that cannot be written.
    with suppress(OSError), ExitStack() as cleanup:
        programs = Path(os.path.realpath(Path(os.path.expanduser(root), "compiled-programs")))
        store = programs / _identify_setup(backend)
        for directory in (*reversed(store.parents), store):
            if not directory.is_dir():
                directory.mkdir(mode=0o700, exist_ok=True)
            if not _is_trusted(directory, allow_sticky=directory not in (programs, store)):
                warn(
                    f"The cache of compiled programs is disabled: other users can modify "
                    f"{directory}. Set MOE_CACHE_DIR to a private directory, or to an empty value."
                )
                return
        _evict_if_full(programs)
        working_directory = cleanup.enter_context(create_temporary_directory(programs))
        with tempfile.TemporaryFile(dir=working_directory) as probe:
            probe.write(bytes(_ROOM_BYTES))
        _restore_entries(store, working_directory)
        cleanup.callback(_publish_entries, working_directory, store)
        atexit.register(cleanup.pop_all().close)
        folder = working_directory
        if backend == "jax":
            os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
            # XLA's own caches would put the directory's path, which varies, into each cache key.
            os.environ.setdefault("JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES", "none")
        else:
            flag = f'--tf_xla_persistent_cache_directory="{folder}"'
            os.environ["TF_XLA_FLAGS"] = f"{flag} {os.environ.get('TF_XLA_FLAGS', '')}"


def clear() -> None:
    """Delete this process's entries and their stored copies, after a full disk or a bad entry."""
    if folder:
        for entry in folder.glob("[!.]*"):
            for path in (*folder.parent.glob(f"[!.]*/*.{entry.name}"), entry):
                path.unlink(missing_ok=True)


def _is_trusted(path: Path, allow_sticky: bool = False) -> bool:
    """Whether only this user and root can modify the path.

    Args:
        allow_sticky: accept a directory like /tmp, where nobody can replace another's entry.
    """
    if not hasattr(os, "geteuid"):
        return True
    status = path.lstat()
    is_protected = not status.st_mode & 0o022 or (allow_sticky and status.st_mode & stat.S_ISVTX)
    return status.st_uid in (0, os.geteuid()) and bool(is_protected)


def _evict_if_full(programs: Path) -> None:
    """Delete every store if together they exceed the limit. Working directories are hidden."""
    # Another process may be evicting too.
    with suppress(FileNotFoundError):
        if sum(path.stat().st_size for path in programs.glob("[!.]*/*")) > _MOST_BYTES:
            for store in programs.glob("[!.]*"):
                shutil.rmtree(store, ignore_errors=True)


def _restore_entries(store: Path, working_directory: Path) -> None:
    """Link the valid entries and delete the others, which the backend would run unchecked."""
    for stored in sorted(store.glob("*")):
        name = stored.name.partition(".")[2]
        with suppress(OSError):
            if _is_trusted(stored) and stored.name == f"{_compute_checksum(stored)}.{name}":
                (working_directory / name).hardlink_to(stored)
            else:
                stored.unlink()


def _publish_entries(working_directory: Path, store: Path) -> None:
    """Link each new entry into the store, as `<checksum>.<name>`."""
    for entry in working_directory.glob("[!.]*"):
        with suppress(OSError):
            if entry.is_file() and entry.stat().st_nlink == 1:
                store.mkdir(mode=0o700, exist_ok=True)
                entry.chmod(0o600)
                (store / f"{_compute_checksum(entry)}.{entry.name}").hardlink_to(entry)


def _compute_checksum(path: Path) -> str:
    return f"{zlib.crc32(path.read_bytes()):08x}"


def _identify_setup(backend: str) -> str:
    """A digest of all that decides a program's machine code, apart from the network."""
    processor = platform.node(), np.show_config("dicts")["SIMD Extensions"]
    # A library's files are written anew whenever it is installed.
    libraries = [spec.origin for spec in map(find_spec, (backend, "keras")) if spec and spec.origin]
    installed = [(origin, os.path.getmtime(origin)) for origin in libraries]
    setup = (processor, installed, os.environ.get("XLA_FLAGS"))
    digest = hashlib.sha256(repr(setup).encode())
    for path in sorted(Path(moe.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
