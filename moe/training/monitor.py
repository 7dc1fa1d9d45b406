"""Tracking of the epoch with the best value of a monitored metric."""

import math
import re
from collections.abc import Mapping
from typing import Any

import keras
from numpy.typing import NDArray

from moe import checks
from moe.backend.private import get_direction
from moe.errors import InputError
from moe.training.divergence import copy_training_state, count_non_finite

MODES = ("auto", "min", "max")


class BestEpochTracker:
    """Records the index of the best epoch and, with `save_weights`, its weights.

    Attributes:
        epoch: The index of the best epoch so far.
        weights: That epoch's weights, or None.
    """

    def __init__(
        self, model: keras.Model, monitor: str, mode: str, initial_epoch: int, save_weights: bool
    ) -> None:
        self._model, self._monitor, self._mode, self._save_weights = (
            model,
            monitor,
            mode,
            save_weights,
        )
        self._best_cost, self.epoch = math.inf, initial_epoch
        self.weights: list[NDArray] | None = None
        self._initial_state = copy_training_state(model)
        # A model may hold infinite values by design, as in an additive attention mask.
        self._initial_non_finite_count = count_non_finite(self._initial_state)

    def has_diverged(self, state: list[NDArray]) -> bool:
        """Whether `state` has more non-finite values than the model had before training."""
        return count_non_finite(state) > self._initial_non_finite_count

    def record_epoch(self, epoch: int, logs: Mapping[str, Any]) -> None:
        """Record the model's current weights if `logs` has the best value so far."""
        value = logs[checks.one_of("monitor", self._monitor, list(logs))]
        if not isinstance(value, float):
            raise InputError(f"monitor={self._monitor!r} must be a scalar. Received {value}.")
        if self._mode == "auto":
            self._mode = infer_mode(self._model, self._monitor)
        if (cost := value if self._mode == "min" else -value) < self._best_cost:
            weights = self._model.get_weights() if self._save_weights else None
            if weights is None or not self.has_diverged(weights):
                self._best_cost, self.epoch, self.weights = cost, epoch, weights

    def reset_optimizer(self) -> None:
        """Assign the values that the optimizer's variables had before training."""
        values = self._initial_state[len(self._model.weights) :]
        for variable, value in zip(self._model.optimizer.variables, values, strict=True):
            variable.assign(value)


def infer_mode(model: keras.Model, monitor: str) -> str:
    """Either "min" or "max", as the metric that logs under this name declares."""
    metrics = [inner for outer in model.metrics for inner in getattr(outer, "metrics", [outer])]
    # Keras puts "val", an output's name or "weighted" before a name, and a count after a repeat.
    named = [m for m in metrics if re.search(rf"(^|_){re.escape(m.name)}(_\d+)?$", monitor)]
    metric = max(named, key=lambda metric: len(metric.name), default=None)
    if direction := get_direction(metric):
        return "max" if direction == "up" else "min"
    if monitor == "loss" or monitor.endswith("_loss"):
        return "min"
    raise InputError(
        f'The metric "{monitor}" does not say whether higher or lower is better. Pass mode="max" '
        'or mode="min".'
    )
