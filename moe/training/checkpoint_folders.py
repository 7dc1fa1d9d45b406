"""A folder of checkpoints for each run, among those of other runs that write the same model."""

import itertools
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from moe.files import lock_folder, writable_folder


def find_checkpoints(parent: Path, key: str) -> list[Path]:
    """The folders in which runs of this key have left checkpoints, the fullest first."""
    sizes: dict[Path, int] = {}
    # A run that is still going replaces and removes its files.
    with suppress(FileNotFoundError):
        for file in parent.glob(f"{key}-*/[!.]*.npz"):
            sizes[file.parent] = sizes.get(file.parent, 0) + file.stat().st_size
    return sorted(sizes, key=lambda folder: -sizes[folder])


@contextmanager
def claim_checkpoint_folder(parent: Path, key: str, resume: bool) -> Iterator[Path]:
    """A folder that no other run is using. It is removed if the block ends without an error.

    Args:
        key: equal for runs that train the same model.
        resume: take over the folder of such a run that has stopped, if there is one.
    """
    stopped = find_checkpoints(parent, key) if resume else []
    new = (parent / f"{key}-{number}" for number in itertools.count(1))
    folder = parent
    try:
        for folder in itertools.chain(stopped, (path for path in new if not path.exists())):
            with lock_folder(writable_folder(folder)) as locked:
                if locked:
                    yield folder
                    shutil.rmtree(folder, ignore_errors=True)
                    return
    finally:
        # Only empty folders go, such as that of a run which failed before its first checkpoint.
        for path in (folder, parent):
            with suppress(OSError):
                path.rmdir()
