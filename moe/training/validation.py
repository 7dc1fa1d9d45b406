"""The batch size for validation arrays."""

import re

import keras

from moe.backend.private import list_layers
from moe.training.batches import Arrays
from moe.training.hooks import TEST_BATCH_HOOKS, has_batch_hooks

_LARGE_BATCH_SIZE = 8_192

# The names of common losses that are a mean over independent rows.
_ROW_LOSS_PATTERN = re.compile(
    r"mse|mae|mean_(squared|absolute)_error|huber(_loss)?|\w+_crossentropy"
    r"|cooperative|specialising|likelihood"
)


def choose_validation_batch_size(
    model: keras.Model, rows: Arrays, callbacks: keras.callbacks.CallbackList, batch_size: int
) -> int:
    """Return a larger, faster batch size if that cannot change the logs, and else `batch_size`."""
    # Images and sequences, of token indices too, may not fit in memory in a large batch.
    is_table = all(a.ndim <= 2 and a.dtype.kind == "f" for a in keras.tree.flatten(rows[0]))
    if is_table and not has_batch_hooks(callbacks, TEST_BATCH_HOOKS) and _has_row_mean_logs(model):
        return max(batch_size, _LARGE_BATCH_SIZE)
    return batch_size


def _has_row_mean_logs(model: keras.Model) -> bool:
    """Whether all layers, losses and metrics are known to treat the rows independently."""
    metrics = [inner for outer in model.metrics for inner in getattr(outer, "metrics", [outer])]
    return (
        all(map(_is_row_layer, (model, *list_layers(model))))
        and all(map(_is_row_loss, keras.tree.flatten(model.loss)))
        and all(map(_is_row_metric, metrics))
    )


def _is_row_layer(layer: keras.Layer) -> bool:
    is_library_layer = type(layer).__module__.startswith(("keras.", "moe."))
    # A functional model may hold operations that are not layers, such as a mean over the batch.
    operations = getattr(layer, "operations", ())
    return (
        is_library_layer
        and not isinstance(layer, keras.layers.Lambda | keras.layers.Masking)
        and layer.activity_regularizer is None
        and all(isinstance(operation, keras.Layer) for operation in operations)
    )


def _is_row_loss(loss: object) -> bool:
    if isinstance(loss, str):
        return bool(_ROW_LOSS_PATTERN.fullmatch(loss))
    return (
        isinstance(loss, keras.Loss)
        and type(loss).__module__.startswith(("keras.", "moe."))
        and loss.reduction == "sum_over_batch_size"
        and _is_row_loss(loss.name)
    )


def _is_row_metric(metric: keras.Metric) -> bool:
    # `MeanMetricWrapper` holds an arbitrary function, and the correlations are computed per batch.
    name = type(metric).__name__
    is_library_metric = type(metric).__module__.startswith("keras.")
    return is_library_metric and name != "MeanMetricWrapper" and "Correlation" not in name
