"""Detection of the callbacks that must be called between batches."""

import keras

from moe.backend.private import is_profiling

TRAIN_BATCH_HOOKS = ("on_train_batch_begin", "on_train_batch_end", "on_batch_begin", "on_batch_end")
TEST_BATCH_HOOKS = ("on_test_batch_begin", "on_test_batch_end")

_CHECKPOINT_CLASSES = (
    keras.callbacks.ModelCheckpoint,
    keras.callbacks.BackupAndRestore,
    keras.callbacks.OrbaxCheckpoint,
)


def has_batch_hooks(callback: keras.callbacks.Callback, hook_names: tuple[str, ...]) -> bool:
    """Whether calling one of the methods in `hook_names` can have an effect."""
    if any(name in vars(callback) for name in hook_names):
        return True
    # Types are compared exactly, because a subclass can override what the stock hooks call.
    callback_class = type(callback)
    if callback_class is keras.callbacks.CallbackList:
        return any(has_batch_hooks(member, hook_names) for member in callback.callbacks)
    if callback_class in _CHECKPOINT_CLASSES and callback.save_freq == "epoch":
        return False
    if callback_class is keras.callbacks.TensorBoard:
        return callback.update_freq != "epoch" or is_profiling(callback)
    return any(
        getattr(callback_class, name) is not getattr(keras.callbacks.Callback, name)
        for name in hook_names
    )
