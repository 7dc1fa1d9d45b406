"""A network's training on disk, so that it goes on after an interrupt or a kill."""

import hashlib
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from moe.files import replacing, report_stopped, warn

_SECONDS_APART = 2.0


class Checkpoint:
    """A file of arrays, named after everything that decides them.

    It is therefore only ever taken up by the very fit that wrote it. One that cannot be read or
    written never stops the fit.

    Args:
        identity: the data, settings and starting weights, as arrays or as values with a full repr.
    """

    def __init__(self, folder: Path, identity: Iterable[object]) -> None:
        digest = hashlib.sha256()
        for part in identity:
            if isinstance(part, np.ndarray):
                digest.update(repr((part.shape, part.dtype)).encode())
                digest.update(np.ascontiguousarray(part).data)
            else:
                digest.update(f"{part!r},".encode())
        self.path = folder / f"{digest.hexdigest()[:32]}.npz"
        self._saved_at, self._stopped = time.monotonic(), False

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._saved_at > _SECONDS_APART

    def load(self, names: Iterable[str]) -> dict[str, NDArray] | None:
        """The arrays of these names, if the file exists and is sound."""
        if not self.path.exists():
            return None
        try:
            with self.path.open("rb") as file, np.load(file, allow_pickle=False) as saved:
                if saved.zip.testzip() is None:
                    return {name: saved[name] for name in names}
        except Exception:  # Damage to an archive's headers raises errors of many classes.
            pass
        warn(f"The checkpoint {self.path} is damaged, so its network trains from the start.")
        return None

    def save(self, arrays: Mapping[str, ArrayLike]) -> None:
        if self._stopped:
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(self.path) as scratch:
                np.savez(scratch, **arrays)  # type: ignore[arg-type]
        except OSError as error:
            self._stopped = True
            report_stopped("Checkpointing", self.path.parent, error)
        self._saved_at = time.monotonic()
