"""The training loop: Keras's `fit`, with the steps of an epoch compiled together."""

import warnings
from collections import deque
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from numpy.typing import ArrayLike
from tqdm.auto import tqdm

from moe import checks
from moe.backend import Tree, load_adapter
from moe.backend.forks import check_not_forked
from moe.backend.private import pop_restored_epoch
from moe.data.shuffled_file import ShuffledFile
from moe.errors import InputError
from moe.layers import MixtureOfExperts
from moe.randomness import create_rng
from moe.training.batches import Arrays, Batches, as_arrays, count_rows, place_on_gpu, take
from moe.training.datasets import DatasetBatches, is_dataset
from moe.training.divergence import (
    copy_training_state,
    describe_divergence,
    describe_non_finite_state,
    find_non_finite_loss,
)
from moe.training.epochs import EpochRunner, Logs
from moe.training.monitor import MODES, BestEpochTracker
from moe.training.validation import choose_validation_batch_size


def fit(
    model: keras.Model,
    x: Tree,
    y: Tree = None,
    *,
    sample_weight: ArrayLike | None = None,
    epochs: int = 1,
    batch_size: int = 32,
    steps_per_epoch: int | None = None,
    initial_epoch: int = 0,
    validation_data: Any = None,
    validation_split: float = 0.0,
    patience: int | None = None,
    restore_best: bool = True,
    monitor: str = "val_loss",
    mode: str = "auto",
    callbacks: Sequence[keras.callbacks.Callback] = (),
    shuffle: bool = True,
    seed: int | None = None,
    verbose: int = 1,
) -> keras.callbacks.History:
    """Train a compiled Keras model, as `model.fit` does but with less time between the steps.

    It runs the model's own `train_step`, with many steps compiled together by XLA.

    Args:
        model: Any compiled Keras model. It is trained in place.
        x: The inputs, as an array with the rows on its first axis, or a list or dict of such
            arrays. It may also be a `ShuffledFile`, or a `tf.data.Dataset` or
            `keras.utils.PyDataset` of batches (x, y) or (x, y, sample_weight). These hold y and the
            weights too.
        y: The targets, as an array or a list or dict of arrays.
        sample_weight: The weight of each row, of shape (rows,).
        epochs: The number of epochs, including the `initial_epoch` that are already trained.
        batch_size: The number of rows in each step. A dataset keeps its own batches.
        steps_per_epoch: The length of an epoch. By default an epoch uses every row once. Otherwise
            epochs are cut from one shuffled pass after another.
        initial_epoch: How many epochs have already been trained, when training is resumed.
        validation_data: Held-out rows, as (x, y), (x, y, sample_weight) or a dataset.
        validation_split: The share of rows to hold out instead, drawn at random.
        patience: Training stops after this many epochs in which `monitor` has not improved.
        restore_best: Whether to end on the weights of the best epoch, if rows are held out. These
            are the weights that were validated: the moving averages of `use_ema` only under
            `keras.callbacks.SwapEMAWeights`.
        monitor: The loss or the metric that judges an epoch, by its name in the history.
        mode: "min" if a lower `monitor` is better, and "max" if a higher one is. "auto" knows this
            for losses and for Keras's metrics, but not for a metric of your own.
        callbacks: Keras callbacks, called as by `model.fit`. If one has a batch hook, each step is
            a separate compiled call, which is slower.
        shuffle: Whether each pass takes the rows in a new random order.
        seed: The seed of the order of rows and of the validation split. By default it follows
            `keras.utils.set_random_seed`.
        verbose: 1 shows a progress bar, and 0 shows none.

    Returns:
        Keras's `History`, whose `history` holds the loss and the metrics of each epoch.

    Raises:
        FloatingPointError: If the loss or a variable becomes non-finite. If earlier weights are
            restored, or a callback stops training, this is a `RuntimeWarning` instead.
    """
    load_adapter()
    if not getattr(model, "compiled", False):
        raise InputError('Compile the model first, as in model.compile("adam", "specialising").')
    check_not_forked()
    checks.one_of("mode", mode, MODES)
    checks.count("epochs", epochs, 0)
    rng = create_rng("epoch shuffle", np.random.randint(2**31) if seed is None else seed)
    checks.count("batch_size", batch_size)
    if steps_per_epoch is not None:
        checks.count("steps_per_epoch", steps_per_epoch)
    dtype = "float64" if model.variable_dtype == "float64" else "float32"
    held_out: Arrays | DatasetBatches | None = None
    if is_dataset(validation_data):
        held_out = DatasetBatches(validation_data, "validation_data", dtype)
    elif validation_data is not None:
        held_out = as_arrays(*validation_data, dtype=dtype)
    batches: Batches | DatasetBatches
    if is_dataset(x):
        if y is not None or sample_weight is not None or validation_split:
            raise InputError(
                "A dataset holds y and the weights, and cannot be split. Pass it alone, and hold "
                "rows out with validation_data."
            )
        batches = DatasetBatches(x, "x", dtype, steps_per_epoch, rng if shuffle else None)
        if isinstance(model, MixtureOfExperts):
            model.build_for_dataset(x)
        _build(model, batches.arrays, start_apart=False)
    elif isinstance(x, ShuffledFile):
        if y is not None or sample_weight is not None or validation_split or not shuffle:
            raise InputError(
                "A ShuffledFile holds y and the weights, and is always shuffled. Pass it alone, "
                "and hold rows out with validation_data."
            )
        batches = Batches(x, batch_size, steps_per_epoch, rng)
        _build(model, batches.arrays)
    elif y is None:
        raise InputError(
            "Give y, the targets; or as x a tf.data.Dataset or a keras.utils.PyDataset that holds "
            f"them, not a {type(x).__name__}."
        )
    else:
        rows = as_arrays(x, y, sample_weight, dtype=dtype)
        if held_out is None:
            rows, held_out = _split(rows, validation_split, rng)
        _build(model, rows)
        batches = Batches(place_on_gpu(rows), batch_size, steps_per_epoch, rng if shuffle else None)
    if patience is not None and held_out is None:
        raise InputError("patience needs validation_data or validation_split.")
    hooks = callbacks
    if not isinstance(hooks, keras.callbacks.CallbackList):
        hooks = keras.callbacks.CallbackList(
            keras.tree.flatten(callbacks or []),
            add_history=True,
            model=model,
            epochs=epochs,
            steps=batches.steps,
            verbose=verbose,
        )
    validation_batches: Batches | DatasetBatches | None
    if isinstance(held_out, tuple):
        validation_batch_size = choose_validation_batch_size(model, held_out, hooks, batch_size)
        validation_batches = Batches(held_out, validation_batch_size)
    else:
        validation_batches = held_out
    if restore_best and held_out is not None:
        _warn_if_ema_is_unused(model, hooks)
    model.stop_training = False
    # An earlier `model.fit` leaves its restored epoch on the model.
    pop_restored_epoch(model)
    hooks.on_train_begin()
    restored_epoch = pop_restored_epoch(model)
    if restored_epoch and validation_split and validation_data is None and seed is None:
        warnings.warn(
            "BackupAndRestore resumed a fit with validation_split and seed=None, so the validation "
            "rows may have been trained on. Pass the same seed to both fits.",
            stacklevel=2,
        )
    initial_epoch = restored_epoch or initial_epoch
    batches.skip(initial_epoch)
    trainer, validator = (EpochRunner(model, hooks, training) for training in (True, False))
    best = BestEpochTracker(model, monitor, mode, initial_epoch, restore_best)
    logs: Logs = {}
    error, epoch = None, initial_epoch
    hide_bar = not verbose or _has_callback(hooks, keras.callbacks.ProgbarLogger)
    with tqdm(total=epochs, initial=initial_epoch, unit="epoch", disable=hide_bar) as bar:
        for epoch, blocks in enumerate(batches.epochs(epochs - initial_epoch), initial_epoch):
            model.reset_metrics()
            hooks.on_epoch_begin(epoch)
            logs = trainer.run_epoch(blocks)
            if (loss := find_non_finite_loss(logs)) is not None:
                error = describe_divergence(model, loss, epoch)
            if validation_batches is not None:
                validation_logs = _validate(model, hooks, validator, validation_batches)
                logs |= {f"val_{name}": value for name, value in validation_logs.items()}
                if error is None and (loss := find_non_finite_loss(validation_logs)) is not None:
                    message = f"The validation loss is {loss}. Check the validation data for NaN."
                    warnings.warn(message, RuntimeWarning, stacklevel=2)
                # `SwapEMAWeights` replaces the validated weights in `on_test_end`.
                if error is None and (restore_best or patience is not None):
                    best.record_epoch(epoch, logs)
                hooks.on_test_end(validation_logs)
            hooks.on_epoch_end(epoch, logs)
            bar.set_postfix(logs, refresh=False)
            bar.update()
            is_stalled = patience is not None and epoch - best.epoch >= max(patience, 1)
            if error or model.stop_training or is_stalled:
                break
            # A callback may have ended the epoch early and then cleared `stop_training`.
            deque(blocks, maxlen=0)
    if logs or restored_epoch:
        model.optimizer.finalize_variable_values(model.trainable_weights)
    if error is None and best.has_diverged(copy_training_state(model)):
        error = describe_non_finite_state(model, epoch)
    _end_training(model, hooks, logs, best, error)
    return model.history


def _validate(
    model: keras.Model,
    hooks: keras.callbacks.CallbackList,
    validator: EpochRunner,
    batches: Batches | DatasetBatches,
) -> Logs:
    """Call `on_test_begin` and run one validation epoch."""
    model.stop_evaluating = False
    hooks.on_test_begin()
    model.reset_metrics()
    blocks = next(batches.epochs(1))
    logs = validator.run_epoch(blocks)
    # After `stop_evaluating`, the next epoch must still start at the first batch.
    deque(blocks, maxlen=0)
    return logs


def _end_training(
    model: keras.Model,
    hooks: keras.callbacks.CallbackList,
    logs: Logs,
    best: BestEpochTracker,
    error: FloatingPointError | None,
) -> None:
    """Restore the best epoch, call `on_train_end`, and report a divergence."""
    if best.weights is not None:
        model.set_weights(best.weights)
        if error is not None:
            best.reset_optimizer()
    had_diverged_weights = error is not None and best.has_diverged(model.get_weights())
    hooks.on_train_end(logs)
    if error is None:
        return
    if best.weights is not None:
        outcome = f"The weights of epoch {best.epoch + 1} were restored, and the optimizer reset."
    elif had_diverged_weights and not best.has_diverged(model.get_weights()):
        outcome = "A callback restored the weights. Compile with a new optimizer to train again."
    elif model.stop_training:
        outcome = "No weights were restored."
    else:
        raise error
    warnings.warn(f"Training stopped. {error} {outcome}", RuntimeWarning, stacklevel=3)


def _has_callback(hooks: keras.callbacks.CallbackList, callback_class: type) -> bool:
    return any(isinstance(callback, callback_class) for callback in hooks.callbacks)


def _warn_if_ema_is_unused(model: keras.Model, hooks: keras.callbacks.CallbackList) -> None:
    # Under mixed_float16, a `LossScaleOptimizer` wraps the optimizer that has `use_ema`.
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    use_ema = any(member.use_ema for member in getattr(optimizer, "optimizers", [optimizer]))
    if use_ema and not _has_callback(hooks, keras.callbacks.SwapEMAWeights):
        warnings.warn(
            "restore_best=True restores the validated weights, not the moving averages of use_ema. "
            "Add keras.callbacks.SwapEMAWeights() to callbacks, or pass restore_best=False.",
            stacklevel=3,
        )


def _split(rows: Arrays, share: float, rng: np.random.Generator) -> tuple[Arrays, Arrays | None]:
    if not checks.fraction("validation_split", share):
        return rows, None
    order = rng.permutation(count_rows(rows))
    held = max(1, round(share * len(order)))
    if held == len(order):
        raise InputError(f"validation_split={share} leaves none of the {held} rows to train on.")
    return take(rows, order[held:]), take(rows, order[:held])


def _build(model: keras.Model, rows: Arrays, start_apart: bool = True) -> None:
    """Create every variable now: a compiled loop cannot."""
    is_new = isinstance(model, MixtureOfExperts) and model.has_default_weights
    if start_apart and is_new and isinstance(rows[0], np.ndarray):
        model.start_apart(*rows)
    first = keras.tree.map_structure(lambda a: keras.ops.convert_to_tensor(a[:2]), rows)
    x, y, weight = keras.utils.unpack_x_y_sample_weight(first)
    prediction = model(x)
    model.compute_loss(x, y, prediction, weight, training=False)
    model.compute_metrics(x, y, prediction, weight)
    if not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
