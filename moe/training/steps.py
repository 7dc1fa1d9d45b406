"""Many steps in one compiled call, for one model or for several of one architecture."""

import itertools
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike, NDArray

from moe.backend import Step, Tensor, load_adapter
from moe.backend.programs import Program
from moe.parallel import stop_if_cancelled
from moe.training.batches import Arrays, Block

# Python sees Ctrl-C only between compiled calls, so none should last much longer than this.
_SECONDS_A_CALL = 0.25


class State:
    """The values of a step's variables, held apart from the model while it trains."""

    def __init__(self, variables: list[keras.Variable]) -> None:
        self.variables = variables
        self.values = [variable.value for variable in variables]
        self._places = {id(variable): place for place, variable in enumerate(variables)}

    def __getitem__(self, variable: keras.Variable) -> NDArray:
        return np.asarray(self.values[self._places[id(variable)]])

    def __setitem__(self, variable: keras.Variable, value: ArrayLike) -> None:
        self.values[self._places[id(variable)]] = np.asarray(value, variable.dtype)

    def store(self) -> None:
        """Write the values into the variables."""
        for variable, value in zip(self.variables, self.values, strict=True):
            variable.assign(value)


class Runner:
    """Takes a step on each batch of an epoch.

    Args:
        key: equal for stateless steps that compute the same. See `Program`.
    """

    def __init__(self, step: Step, key: str | None = None) -> None:
        self.variables = step.variables
        self._program = Program(partial(_take_steps, step), key)
        self._steps_a_call = 1

    def run(
        self,
        states: list[State],
        epochs: Sequence[Iterable[Block]],
        pauses: Mapping[int, Callable[[], object]] | None = None,
    ) -> None:
        """Advance each state through its own blocks, all of them in one batched program.

        Args:
            pauses: what to call after certain numbers of steps.
        """
        pauses, taken = pauses or {}, 0
        for blocks in itertools.zip_longest(*epochs):
            # A model whose epoch is over idles on another's rows.
            idle = next(filter(None, blocks))._replace(n_steps=0)
            arrays, n_steps = zip(*(block or idle for block in blocks), strict=True)
            start = 0
            while start < max(n_steps):
                stop_if_cancelled()
                most = min([self._steps_a_call, *(n - taken for n in pauses if n > taken)])
                stops = np.minimum(n_steps, start + most).astype("int32")
                began, values = time.perf_counter(), [state.values for state in states]
                stop, values = self._program(values, list(arrays), np.int32(start), stops)
                # Reading the result waits for it.
                rate = (int(stop) - start) / (time.perf_counter() - began)
                taken += int(stop) - start
                self._steps_a_call, start = max(1, int(rate * _SECONDS_A_CALL)), int(stop)
                for state, own in zip(states, values, strict=True):
                    state.values = own
                if taken in pauses:
                    pauses[taken]()


def _take_steps(
    step: Step, states: list[list[Tensor]], blocks: list[Arrays], start: Tensor, stops: Tensor
) -> tuple[Tensor, list[list[Tensor]]]:
    """Each model's steps from `start` to its own stop: the last stop, and the new values."""

    def step_one(_: Tensor, values: list[Tensor], batch: Arrays) -> list[Tensor]:
        return step.function(values, batch)[0]

    def step_all(index: Tensor, values: list[Tensor], batches: Arrays) -> list[Tensor]:
        stepped = load_adapter().vectorize(
            lambda given: step.function(*given)[0], (values, batches)
        )
        return [
            ops.where(ops.reshape(index < stops, (-1,) + (1,) * (len(old.shape) - 1)), new, old)
            for new, old in zip(stepped, values, strict=True)
        ]

    if len(states) == 1:
        # A batch of one would compile to slower products.
        stop, values = _loop(step_one, states[0], blocks[0], start, stops)
        return stop, [values]
    stacked = keras.tree.map_structure(lambda *each: ops.stack(each), *states)
    block = keras.tree.map_structure(lambda *each: ops.stack(each, axis=1), *blocks)
    stop, values = _loop(step_all, stacked, block, start, stops)
    return stop, [list(own) for own in zip(*map(ops.unstack, values), strict=True)]


def _loop(
    function: Callable[[Tensor, list[Tensor], Arrays], list[Tensor]],
    values: list[Tensor],
    block: Arrays,
    start: Tensor,
    stops: Tensor,
) -> tuple[Tensor, list[Tensor]]:
    def advance(index: Tensor, values: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        batch = keras.tree.map_structure(lambda array: array[index], block)
        return index + 1, function(index, values, batch)

    stop = ops.max(stops)
    return ops.while_loop(lambda index, _: index < stop, advance, (start, values))
