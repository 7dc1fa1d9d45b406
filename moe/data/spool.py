"""A temporary file for rows that do not fit in memory."""

import tempfile
import threading
import weakref

from moe.files import PathLike


class Spool:
    """Bytes that are appended once, and then read by any thread.

    The file has no name, and is gone when this object or the process is.
    """

    def __init__(self, folder: PathLike | None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self.size = 0

    def append(self, data: bytes | memoryview) -> range:
        """Write the data, and give the offsets that they take up."""
        start = self.size
        self.size += self._file.write(data)
        return range(start, self.size)

    def read(self, offsets: range) -> bytes:
        with self._lock:
            self._file.seek(offsets.start)
            return self._file.read(len(offsets))
