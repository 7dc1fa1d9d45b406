"""More rows than memory holds, shuffled through a temporary file."""

import copy
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from moe.data.spool import Spool
from moe.errors import InputError
from moe.files import PathLike
from moe.randomness import create_rng

_RUN_BYTES, _BUCKET_BYTES = 2**25, 2**22

# Where there are many runs, buckets grow rather than read slices thinner than this.
_SLICE_BYTES = 2**14

# A part that is smaller than this share gets a file of its own, so that no pass reads far more
# than it keeps.
_SMALL_PART = 0.25


class ShuffledFile:
    """Rows for `moe.training.fit` that do not fit in memory, served in random order from disk.

    The rows are read once, in any order. Each run of 32 MB is shuffled as it is written. They are
    served in buckets that hold one slice of every run, so each is a fair sample of all rows however
    they were sorted. The file has no name, and is gone when this object or the process is.

    Args:
        chunks: An iterable of (x, y) or (x, y, sample_weight), as arrays with the rows on their
            first axis. A fourth array holds keys by which `part` selects rows.
        folder: A folder on a disk with room for the rows. By default it is the system's temporary
            folder.
    """

    def __init__(
        self, chunks: Iterable[Sequence[ArrayLike]], folder: PathLike | None = None
    ) -> None:
        self.folder, self.checksum = folder, 0
        self._store = _Store(folder)
        self._keep: Callable[[NDArray], NDArray] | None = None
        self._scale = 1.0
        rng, waiting, shapes = create_rng("file shuffle"), [], set()
        for chunk in chunks:
            if not isinstance(chunk, tuple | list) or not 2 <= len(chunk) <= 4:
                raise InputError("Each chunk must be (x, y) or (x, y, sample_weight).")
            arrays = _convert_chunk(*chunk)
            if not len(arrays[0]):
                continue
            shapes.add(tuple(array.shape[1:] for array in arrays))
            if len(shapes) > 1:
                raise InputError("Every chunk must have the columns of the first.")
            waiting.append(arrays)
            if sum(array.nbytes for arrays in waiting for array in arrays) >= _RUN_BYTES:
                self._write(waiting, rng)
        self._write(waiting, rng)
        self._n_rows = sum(self._store.lengths)
        if not self._n_rows:
            raise InputError("There are no rows.")

    def __len__(self) -> int:
        return self._n_rows

    def part(self, keep: Callable[[NDArray], NDArray]) -> "ShuffledFile":
        """The rows whose keys `keep` picks, with their weights scaled to a mean of 1.

        Args:
            keep: maps the keys of some rows to a truth value for each.
        """
        part, count, total = copy.copy(self), 0, 0.0
        for run, length in enumerate(self._store.lengths):
            weight, keys = (self._store.read(run, column, 0, length) for column in (2, 3))
            kept = keep(keys)
            weight, part.checksum = weight[kept], zlib.crc32(kept.tobytes(), part.checksum)
            count, total = count + len(weight), total + weight.sum(dtype=float)
        part._keep, part._n_rows, part._scale = keep, count, float(count / total)
        if count < _SMALL_PART * len(self):
            return ShuffledFile(part.buckets(create_rng("file shuffle")), self.folder)
        return part

    def buckets(self, rng: np.random.Generator) -> Iterator[tuple[NDArray, NDArray, NDArray]]:
        """Every row once, as (x, y, weight). The rows of a bucket are still to be shuffled.

        Args:
            rng: decides the order of the buckets.
        """
        store = self._store
        count = -(-store.spool.size // max(_BUCKET_BYTES, _SLICE_BYTES * len(store.lengths)))
        turns = rng.integers(count, size=len(store.lengths))
        for bucket in rng.permutation(count):
            slices = (bucket + turns) % count
            starts, stops = (np.array(store.lengths) * (slices + k) // count for k in (0, 1))
            x, y, weight = (store.gather(column, starts, stops) for column in range(3))
            if self._keep is not None:
                kept = np.flatnonzero(self._keep(store.gather(3, starts, stops)))
                x, y, weight = (array.take(kept, axis=0) for array in (x, y, weight))
            if len(weight):
                yield x, y, weight * self._scale

    def _write(self, waiting: list[list[NDArray]], rng: np.random.Generator) -> None:
        if waiting:
            arrays = [np.concatenate(pieces) for pieces in zip(*waiting, strict=True)]
            waiting.clear()
            order = rng.permutation(len(arrays[0]))
            arrays = [array.take(order, axis=0) for array in arrays]
            for array in arrays:
                self.checksum = zlib.crc32(array.data, self.checksum)
            self._store.append(arrays)


def _convert_chunk(
    x: ArrayLike, y: ArrayLike, weight: ArrayLike | None = None, *keys: ArrayLike
) -> list[NDArray]:
    # Whole numbers in one chunk may be fractions in the next.
    x, y = np.asarray(x, "float32"), np.asarray(y, "float32")
    weight = np.ones(len(x), "float32") if weight is None else np.asarray(weight, "float32")
    if len(set(lengths := [len(x), len(y), weight.size])) > 1:
        raise InputError(
            f"x, y and sample_weight must have the same number of rows, not {lengths}."
        )
    return [x, y, weight.ravel(), *map(np.asarray, keys)]


class _Store:
    """Runs of equally long arrays in a spool."""

    def __init__(self, folder: PathLike | None) -> None:
        self.spool = Spool(folder)
        self.lengths: list[int] = []
        self._offsets: list[list[range]] = []
        self._kinds: list[np.dtype] = []

    def append(self, arrays: list[NDArray]) -> None:
        self._kinds = [np.dtype((array.dtype, array.shape[1:])) for array in arrays]
        self._offsets.append([self.spool.append(array.data) for array in arrays])
        self.lengths.append(len(arrays[0]))

    def gather(self, column: int, starts: NDArray, stops: NDArray) -> NDArray:
        """One array's rows from `starts` to `stops` of each run."""
        runs = enumerate(zip(starts.tolist(), stops.tolist(), strict=True))
        return np.concatenate([self.read(run, column, *rows) for run, rows in runs])

    def read(self, run: int, column: int, start: int, stop: int) -> NDArray:
        kind = self._kinds[column]
        offsets = self._offsets[run][column][start * kind.itemsize : stop * kind.itemsize]
        return np.frombuffer(self.spool.read(offsets), kind)
