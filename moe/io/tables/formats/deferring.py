"""A file through which HDF5 survives a full disk."""

import io
from pathlib import Path
from typing import Any


class DeferringFile(io.FileIO):
    """A file that holds back a failure to write, since HDF5 crashes on closing after one.

    What did not reach the disk is kept in memory, for HDF5 may read it again.
    """

    def __init__(self, path: Path, mode: str) -> None:
        super().__init__(path, mode)
        self._failure: OSError | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def write(self, data: Any) -> int:
        start, left = self.tell(), memoryview(data)
        try:
            while left and self._failure is None:
                left = left[super().write(left) :]
        except OSError as error:
            self._failure = error
        if self._failure:
            self._unwritten.append((start, bytes(data)))
            self.seek(start + len(data))
        return len(data)

    def readinto(self, buffer: Any) -> int:
        start, view = self.tell(), memoryview(buffer)
        count = super().readinto(view) or 0
        view[count:] = bytes(len(view) - count)
        for at, data in self._unwritten:
            low, high = max(start, at), min(start + len(view), at + len(data))
            if low < high:
                view[low - start : high - start] = data[low - at : high - at]
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._failure = self._failure or error
            return size or 0

    def check(self) -> None:
        if self._failure:
            raise self._failure
