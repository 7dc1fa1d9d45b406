"""Rows in, blocks of batches out."""

import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import keras
import numpy as np
from numpy.typing import ArrayLike, NDArray

from moe.backend import Tensor, Tree, load_adapter
from moe.data.shuffled_file import ShuffledFile
from moe.errors import InputError

_BLOCK_BYTES = 2**23
_BLOCK_STEPS = 256

# Larger inputs stay on the host, and leave a GPU's memory to the networks.
_MOST_PLACED_BYTES = 2**31

# x, y and, if there are any, the weights.
Arrays = tuple[Tree, ...]


class Block(NamedTuple):
    """Arrays shaped (steps, batch_size, ...), and how many of those steps are to be taken."""

    arrays: Arrays
    n_steps: int


def as_arrays(x: Tree, y: Tree, sample_weight: Tree = None, *, dtype: str = "float32") -> Arrays:
    """(x, y), or (x, y, weight), as arrays of one length. Each may be a list or dict of arrays.

    Args:
        dtype: of the weights, and of all other arrays but those of integers.
    """
    arrays = [_convert_tree(x, dtype), _convert_tree(y, dtype)]
    if sample_weight is not None:
        weights = _convert_tree(sample_weight, dtype)
        arrays.append(keras.tree.map_structure(lambda w: _convert_weights(w, dtype), weights))
    lengths = [len(array) for array in keras.tree.flatten(arrays)]
    if len(set(lengths)) > 1:
        raise InputError(
            f"x, y and sample_weight must have the same number of rows, not {lengths}."
        )
    if not lengths[0]:
        raise InputError("There are no rows.")
    return tuple(arrays)


def count_rows(arrays: Arrays) -> int:
    return len(keras.tree.flatten(arrays[1])[0])


def count_block_steps(batch_bytes: int) -> int:
    """How many batches of this size a block holds."""
    return int(np.clip(_BLOCK_BYTES // max(1, batch_bytes), 1, _BLOCK_STEPS))


def place_on_gpu(arrays: Tree) -> Tree:
    """The arrays on the GPU, if there is one with room for them, and else as they are."""
    adapter, size = load_adapter(), sum(array.nbytes for array in keras.tree.flatten(arrays))
    if adapter.has_gpu() and size <= _MOST_PLACED_BYTES:
        return keras.tree.map_structure(adapter.place, arrays)
    return arrays


def take(arrays: Tree, rows: NDArray) -> Tree:
    """These rows of each array, gathered on the device where it lies."""

    def gather(array: Tensor) -> Tensor:
        xp = np if isinstance(array, np.ndarray) else keras.ops
        return xp.take(array, rows, axis=0)

    return keras.tree.map_structure(gather, arrays)


class Batches:
    """Serves rows in shuffled order, in blocks shaped (steps, batch_size, ...).

    Every block has the same shape. With `steps_per_epoch` that shape does not depend on the number
    of rows, so one compiled program serves any amount of data. The short last batch of a pass is a
    block of its own: rows that filled it up would count in metrics and in batch statistics.

    Args:
        source: the arrays, or a file of which one bucket at a time is held.
        steps_per_epoch: by default an epoch is one pass over the rows.
        rng: shuffles the rows. Without one they come in order.
        rows: the rows of the arrays that are served. By default, all.
    """

    def __init__(
        self,
        source: Arrays | ShuffledFile,
        batch_size: int,
        steps_per_epoch: int | None = None,
        rng: np.random.Generator | None = None,
        rows: NDArray | None = None,
    ) -> None:
        self._rng = rng
        if isinstance(source, ShuffledFile):
            assert rng is not None
            self._buckets = (bucket for _ in itertools.count() for bucket in source.buckets(rng))
            self.arrays, n_rows = next(self._buckets), len(source)
            self._rows, self._queue = None, self._shuffle(len(self.arrays[2]))
        else:
            self._rows = np.arange(count_rows(source)) if rows is None else rows
            self.arrays, n_rows, self._queue = source, len(self._rows), self._rows[:0]
        self.batch_size = batch_size if steps_per_epoch else min(batch_size, n_rows)
        self.steps = steps_per_epoch or -(-n_rows // self.batch_size)
        first_row = keras.tree.flatten(take(self.arrays, np.zeros(1, int)))
        batch_bytes = self.batch_size * sum(np.asarray(array).nbytes for array in first_row)
        self._block_steps = count_block_steps(batch_bytes)
        if not steps_per_epoch:
            self._block_steps = min(self._block_steps, self.steps)
        total = steps_per_epoch * batch_size if steps_per_epoch else n_rows
        most, short = self._block_steps * self.batch_size, total % self.batch_size
        # The number of rows in each block of an epoch.
        self._counts = [min(most, total - short - start) for start in range(0, total - short, most)]
        self._counts += [short] if short else []

    def skip(self, epochs: int) -> None:
        """Move on to where the shuffle would stand after these epochs."""
        for count in self._counts * epochs:
            self._draw(count)

    def epochs(self, count: int) -> Iterator[Iterator[Block]]:
        """The blocks of each epoch, all of which must be taken before the next epoch's."""
        blocks: Iterator[Block] = (self._gather(n) for _ in range(count) for n in self._counts)
        if self.steps > self._block_steps:
            blocks = prefetch(blocks)
        for _ in range(count):
            yield itertools.islice(blocks, len(self._counts))

    def _gather(self, count: int) -> Block:
        rows = self._draw(count)
        if count < self.batch_size:
            return Block(take(self.arrays, rows[None]), 1)
        padded = np.zeros((self._block_steps, self.batch_size), int)
        padded.ravel()[:count] = rows
        return Block(take(self.arrays, padded), count // self.batch_size)

    def _draw(self, count: int) -> NDArray:
        """The next rows of `arrays`."""
        while (missing := count - len(self._queue)) > 0:
            if self._rows is None:
                self._read_bucket()
            else:
                n_passes = -(-missing // len(self._rows))
                passes = [self._rows[self._shuffle(len(self._rows))] for _ in range(n_passes)]
                self._queue = np.concatenate([self._queue, *passes])
        rows, self._queue = self._queue[:count], self._queue[count:]
        return rows

    def _read_bucket(self) -> None:
        """Replace `arrays` by the rows that are left of them, and then the file's next bucket."""
        bucket, left = next(self._buckets), len(self._queue)
        x, y, weight = map(np.concatenate, zip(take(self.arrays, self._queue), bucket, strict=True))
        self.arrays = x, y, weight
        self._queue = np.concatenate([np.arange(left), left + self._shuffle(len(bucket[2]))])

    def _shuffle(self, n_rows: int) -> NDArray:
        return np.arange(n_rows) if self._rng is None else self._rng.permutation(n_rows)


def prefetch(blocks: Iterator[Block]) -> Iterator[Block]:
    """Gather each block while the one before it trains."""
    with ThreadPoolExecutor(1) as gatherer:
        block = next(blocks, None)
        while block is not None:
            upcoming = gatherer.submit(next, blocks, None)
            yield block
            block = upcoming.result()


def map_arrays(convert: Callable[[ArrayLike], NDArray], data: Tree) -> Tree:
    """Convert each array in a list or dict of them. A list of plain rows is one array."""
    if isinstance(data, list | tuple) and not all(hasattr(item, "shape") for item in data):
        return convert(data)
    return keras.tree.map_structure(convert, data)


def _convert_tree(data: Tree, dtype: str) -> Tree:
    return map_arrays(lambda array: _convert(array, dtype), data)


def _convert_weights(weights: NDArray, dtype: str) -> NDArray:
    """Weights may have further axes, as for each position of a sequence. A column is a vector."""
    return (weights.ravel() if weights.size == len(weights) else weights).astype(dtype, copy=False)


def _convert(data: ArrayLike, dtype: str) -> NDArray:
    array = np.ascontiguousarray(data)
    if array.dtype.kind in "USMmc":
        raise InputError(
            f"x, y and sample_weight must hold real numbers. Received dtype {array.dtype}."
        )
    return array if array.dtype.kind in "iu" else array.astype(dtype, copy=False)
