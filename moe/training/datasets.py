"""The batches of a `tf.data.Dataset` or a `keras.utils.PyDataset`, in blocks."""

import itertools
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from moe.errors import InputError
from moe.training.batches import Arrays, Block, as_arrays, count_block_steps, prefetch

# What `tf.data.Dataset.cardinality` gives for a dataset that repeats for ever.
_ENDLESS = -1


def is_dataset(data: object) -> bool:
    # TensorFlow's class is told by a method, so that a program on JAX need not import it.
    return isinstance(data, keras.utils.PyDataset) or hasattr(data, "as_numpy_iterator")


class DatasetBatches:
    """Serves a dataset's own batches, as `Batches` serves those of arrays.

    Consecutive batches of one shape share a block, and each shape is compiled once.

    Args:
        name: of the argument that holds the dataset, for errors.
        steps_per_epoch: by default an epoch is one pass.
        rng: shuffles the order of a `PyDataset`'s batches.
    """

    def __init__(
        self,
        dataset: Any,
        name: str,
        dtype: str,
        steps_per_epoch: int | None = None,
        rng: np.random.Generator | None = None,
    ) -> None:
        self._dataset, self._name, self._dtype, self._rng = dataset, name, dtype, rng
        self._is_indexed = isinstance(dataset, keras.utils.PyDataset)
        if self._is_indexed:
            length = _ENDLESS if dataset.num_batches is None else dataset.num_batches
        else:
            length = int(dataset.cardinality())
        if length == _ENDLESS and not steps_per_epoch:
            remedy = "Give steps_per_epoch." if name == "x" else "Cut it short."
            raise InputError(f"The dataset in {name} has no end. {remedy}")
        self._length, self._steps_per_epoch = length, steps_per_epoch
        self.steps = steps_per_epoch or (length if length >= 0 else None)
        # The first pass begins now, since a model is built on its first batch.
        self._stream = self._read_pass()
        self.arrays = next(self._stream)
        self._stream = itertools.chain([self.arrays], self._stream)

    def skip(self, epochs: int) -> None:
        """A dataset keeps its own place, so there is nothing to skip."""

    def epochs(self, count: int) -> Iterator[Iterator[Block]]:
        """The blocks of each epoch, all of which must be taken before the next epoch's."""
        for _ in range(count):
            yield prefetch(_stack_alike(self.read_epoch()))

    def read_epoch(self) -> Iterator[Arrays]:
        left = self._steps_per_epoch
        while left is None or left > 0:
            taken = 0
            for batch in itertools.islice(self._stream, left):
                taken += 1
                yield batch
            if left is None or taken < left:
                self._stream = self._read_pass()
            left = 0 if left is None else left - taken

    def _read_pass(self) -> Iterator[Arrays]:
        batches = self._index() if self._is_indexed else self._dataset.as_numpy_iterator()
        is_empty = True
        for batch in batches:
            is_empty = False
            yield self._convert(batch)
        if is_empty:
            raise InputError(f"The dataset in {self._name} gave no batch.")

    def _index(self) -> Iterator[Any]:
        self._dataset.on_epoch_begin()
        if self._length == _ENDLESS:
            yield from map(self._dataset.__getitem__, itertools.count())
        order = (
            np.arange(self._length) if self._rng is None else self._rng.permutation(self._length)
        )
        yield from map(self._dataset.__getitem__, order.tolist())
        self._dataset.on_epoch_end()

    def _convert(self, batch: Any) -> Arrays:
        is_pair = isinstance(batch, tuple | list) and len(batch) in (2, 3)
        leaves = [leaf for leaf in keras.tree.flatten(batch) if leaf is not None]
        lengths = {np.shape(leaf)[:1] for leaf in leaves}
        if not is_pair or len(lengths) > 1 or () in lengths:
            raise InputError(
                f"The dataset in {self._name} must give batches (x, y) or (x, y, sample_weight), "
                "with the same number of rows in each array, not the shapes "
                f"{keras.tree.map_structure(np.shape, batch)}. A tf.data.Dataset needs .batch()."
            )
        return as_arrays(*batch, dtype=self._dtype)


def _stack_alike(batches: Iterator[Arrays]) -> Iterator[Block]:
    def describe(batch: Arrays) -> list[Any]:
        return [(array.shape, array.dtype) for array in keras.tree.flatten(batch)]

    for _, alike in itertools.groupby(batches, describe):
        for first in alike:
            leaves = keras.tree.flatten(first)
            size = count_block_steps(sum(array.nbytes for array in leaves))
            stacks = [np.zeros((size, *array.shape), array.dtype) for array in leaves]
            # A dataset may fill the same arrays again, so each batch is copied as it comes.
            n_steps = 0
            for batch in itertools.chain([first], itertools.islice(alike, size - 1)):  # noqa: B031
                for stack, array in zip(stacks, keras.tree.flatten(batch), strict=True):
                    stack[n_steps] = array
                n_steps += 1
            yield Block(keras.tree.pack_sequence_as(first, stacks), n_steps)
