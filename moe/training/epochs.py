"""One training or validation epoch, with the logs and batch hooks of `keras.Model.fit`."""

import itertools
from collections.abc import Iterator
from typing import Any

import keras

from moe.backend import load_adapter
from moe.backend.programs import Program
from moe.parallel import stop_if_cancelled
from moe.training.batches import Arrays, Block
from moe.training.hooks import TEST_BATCH_HOOKS, TRAIN_BATCH_HOOKS, has_batch_hooks
from moe.training.steps import Runner, State

Logs = dict[str, Any]


class EpochRunner:
    """Runs a model's `train_step` or `test_step` on every batch of an epoch.

    Many steps share one compiled call, unless a callback has batch hooks.
    """

    def __init__(
        self, model: keras.Model, callbacks: keras.callbacks.CallbackList, training: bool
    ) -> None:
        self._model, self._callbacks, self._training = model, callbacks, training
        self._mode = "train" if training else "test"
        self._has_batch_hooks = has_batch_hooks(
            callbacks, TRAIN_BATCH_HOOKS if training else TEST_BATCH_HOOKS
        )
        self._has_custom_logs = any(
            getattr(getattr(model, name), "__func__", None) is not getattr(keras.Model, name)
            for name in (f"{self._mode}_step", "compute_metrics")
        )
        self._create_programs()

    def run_epoch(self, blocks: Iterator[Block]) -> Logs:
        """Run the steps and return the epoch's logs. A callback may leave blocks unconsumed."""
        if self._has_batch_hooks or self._is_stop_requested():
            step_logs = self._run_with_hooks(blocks)
        elif self._has_custom_logs:
            # The compiled loop discards the steps' logs, so the last step runs outside it.
            last_batches: list[Arrays] = []
            self._run_compiled_loop(_split_last_batch(blocks, last_batches))
            step_logs = self._run_step(last_batches[0])
        else:
            self._run_compiled_loop(blocks)
            return _convert_logs(self._model.get_metrics_result())
        metric_logs = self._model.get_metrics_result()
        return _convert_logs(metric_logs if metric_logs.keys() == step_logs.keys() else step_logs)

    def _create_programs(self) -> None:
        step = load_adapter().make_step(self._model, self._training)
        self._runner, self._step_program = Runner(step), Program(step.function)
        self._train_function = self._model.train_function

    def _load_state(self) -> State:
        # A callback that changes `trainable` asks for a new trace with `make_train_function`.
        if self._model.train_function is not self._train_function:
            self._create_programs()
        return State(self._runner.variables)

    def _is_stop_requested(self) -> bool:
        return self._model.stop_training if self._training else self._model.stop_evaluating

    def _run_compiled_loop(self, blocks: Iterator[Block]) -> None:
        state = self._load_state()
        try:
            self._runner.run([state], [blocks])
        finally:
            state.store()

    def _run_step(self, batch: Arrays) -> Logs:
        stop_if_cancelled()
        state = self._load_state()
        state.values, logs = self._step_program(state.values, batch)
        state.store()
        return logs

    def _run_with_hooks(self, blocks: Iterator[Block]) -> Logs:
        on_batch_begin = getattr(self._callbacks, f"on_{self._mode}_batch_begin")
        on_batch_end = getattr(self._callbacks, f"on_{self._mode}_batch_end")
        batches = (_get_batch(block, index) for block in blocks for index in range(block.n_steps))
        group_size = self._model.steps_per_execution
        logs: Logs = {}
        for first_index in itertools.count(0, group_size):
            if not (group := list(itertools.islice(batches, group_size))):
                break
            on_batch_begin(first_index)
            for batch in group:
                logs = self._run_step(batch)
            on_batch_end(first_index + group_size - 1, logs)
            if self._is_stop_requested():
                break
        return logs


def _get_batch(block: Block, index: int) -> Arrays:
    return keras.tree.map_structure(lambda array: array[index], block.arrays)


def _split_last_batch(blocks: Iterator[Block], last_batches: list[Arrays]) -> Iterator[Block]:
    """Yield the blocks without the final batch, which is appended to `last_batches`."""
    current = next(blocks)
    for following in blocks:
        yield current
        current = following
    last_batches.append(_get_batch(current, current.n_steps - 1))
    yield current._replace(n_steps=current.n_steps - 1)


def _convert_logs(logs: Logs) -> Logs:
    """Flatten nested dicts, and convert scalars to floats and other tensors to arrays."""
    converted: Logs = {}
    for name, value in logs.items():
        if isinstance(value, dict):
            converted |= _convert_logs(value)
        else:
            array = keras.ops.convert_to_numpy(value)
            converted[name] = array if array.ndim else float(array)
    return converted
