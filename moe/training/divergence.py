"""Detection and description of non-finite losses and variables."""

from collections.abc import Iterable, Mapping
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

_ADVICE = "Check the data for NaN and labels out of range, scale it, or lower the learning rate."


def describe_divergence(model: keras.Model, loss: float, epoch: int) -> FloatingPointError:
    """Create the error for a non-finite `loss` in the epoch with index `epoch`."""
    return FloatingPointError(f"The loss became {loss} in epoch {epoch + 1}. {_get_advice(model)}")


def describe_non_finite_state(model: keras.Model, epoch: int) -> FloatingPointError:
    """Create the error for non-finite variables under a finite loss."""
    return FloatingPointError(
        f"The weights or the optimizer's variables are not finite after epoch {epoch + 1}. "
        + _get_advice(model)
    )


def find_non_finite_loss(logs: Mapping[str, Any]) -> float | None:
    """Return the first non-finite loss in `logs`. A custom step may log several losses."""
    losses = (np.sum(value) for name, value in logs.items() if name.split("_")[-1] == "loss")
    return next((float(loss) for loss in losses if not np.isfinite(loss)), None)


def copy_training_state(model: keras.Model) -> list[NDArray]:
    """Copy the model's weights, followed by its optimizer's variables."""
    return [variable.numpy() for variable in (*model.weights, *model.optimizer.variables)]


def count_non_finite(arrays: Iterable[NDArray]) -> int:
    return sum(int(np.count_nonzero(~np.isfinite(array))) for array in arrays)


def _get_advice(model: keras.Model) -> str:
    return getattr(model.optimizer, "advice", _ADVICE)
