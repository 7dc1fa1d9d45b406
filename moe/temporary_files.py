"""Hidden temporary directories that a later process removes if their owner was killed.

The owner holds a lock on the file `<directory>.lock`. The kernel releases it when the process ends,
so a directory whose lock is free is stale.
"""

import platform
import shutil
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from stat import S_ISREG
from typing import IO

_HOST_PREFIX = f".moe-{zlib.crc32(platform.node().encode()):08x}-"
_LOCK_PATTERN = f".moe-{'[0-9a-f]' * 8}-{'[0-9a-f]' * 8}.lock"

# Some network file systems keep locks per host, so another host's files also need this age.
_OTHER_HOST_TIMEOUT_SECONDS = 7 * 24 * 3600


@contextmanager
def create_temporary_directory(parent: Path) -> Iterator[Path]:
    """Yield a new hidden directory with mode 0700, and remove it on exit."""
    _remove_stale_directories(parent)
    directory = parent / f"{_HOST_PREFIX}{uuid.uuid4().hex[:8]}"
    lock_path = directory.with_suffix(".lock")
    with lock_path.open("xb") as lock_file:
        try:
            _acquire_lock(lock_file, blocking=True)
            directory.mkdir(mode=0o700)
            yield directory
        finally:
            _remove_directory_and_lock(lock_path)


def _remove_stale_directories(parent: Path) -> None:
    for lock_path in parent.glob(_LOCK_PATTERN):
        with suppress(OSError):
            status = lock_path.lstat()
            is_expired = time.time() - status.st_mtime > _OTHER_HOST_TIMEOUT_SECONDS
            if S_ISREG(status.st_mode) and (is_expired or lock_path.name.startswith(_HOST_PREFIX)):
                with lock_path.open("r+b") as lock_file:
                    if _acquire_lock(lock_file, blocking=False):
                        _remove_directory_and_lock(lock_path)


def _acquire_lock(file: IO[bytes], blocking: bool) -> bool:
    """Return False if another owner holds the lock, or if the file system has no locks."""
    try:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | (0 if blocking else fcntl.LOCK_NB))
    except (ImportError, OSError):
        return False
    return True


def _remove_directory_and_lock(lock_path: Path) -> None:
    shutil.rmtree(lock_path.with_suffix(""), ignore_errors=True)
    with suppress(OSError):
        lock_path.unlink()
