"""The callback that shows a Keras model's gates in TensorBoard."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from moe.callbacks.examples import Examples
from moe.callbacks.probe import Probe
from moe.files import PathLike, writable_folder
from moe.inspection import Account, GateView
from moe.inspection.board import GateLog, is_due, unused_folder
from moe.inspection.events import RunLog
from moe.layers import MixtureDense

_LOSSES_EACH_DOUBLING = 500


class GatingBoard(keras.callbacks.Callback):
    """Logs every gate of a model to TensorBoard, under tags that begin `answer/` and `gate/`.

    It finds every `MixtureOfExperts`, `MixtureDense` and `Manager`, however deeply nested. The tags
    go on with the layer's name, except in a model whose only gate is a `MixtureOfExperts`'s or a
    `Manager`'s. Masked positions are left out.

    Args:
        logdir: the run's folder. If it already holds logs, a new folder is made inside it.
        x_val: rows to show the gate on: an array, or a list or dict of them. A data frame's
            columns, or a dict's keys, name the axes.
        y_val: their targets, for errors and for the figures that need them.
        feature_names, target_name, class_names: for the axes and the rules.
        sources: each row's source, for usage by source.
    """

    def __init__(
        self,
        logdir: PathLike,
        x_val: Any,
        y_val: Any = None,
        *,
        feature_names: Sequence[str] | None = None,
        target_name: str | None = None,
        class_names: Sequence[str] | None = None,
        sources: Any = None,
    ) -> None:
        super().__init__()
        self.logdir = writable_folder(logdir)
        self.examples = Examples.sample(x_val, y_val, sources, feature_names)
        self.target_name = target_name or str(getattr(y_val, "name", None) or "target")
        self.class_names = None if class_names is None else list(class_names)

    def on_train_begin(self, logs: Any = None) -> None:
        self._probe = Probe(self.model, self.examples, self.target_name, self.class_names)
        first, *others = self._probe.layers.values()
        self._has_names = bool(others) or isinstance(first, MixtureDense)
        self._run = RunLog(unused_folder(self.logdir))
        self._losses, self._epoch, self._n_begun = GateLog(self._run), 0, 0
        self._logs: dict[str, GateLog] = {}
        self._scalars: dict[str, float] = {}

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        """Log the state after this many epochs, now that it is known not to be the last."""
        self._epoch, done = epoch, self._n_begun
        self._n_begun += 1
        if is_due(done, _LOSSES_EACH_DOUBLING):
            self._losses.add_scalars(epoch, self._scalars)
        for log, view in self._look() if is_due(done) else ():
            log.add_view(epoch, f"epoch {epoch:,}" if epoch else "before the first step", view)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch + 1
        self._scalars = {name: value for name, value in (logs or {}).items() if np.ndim(value) == 0}

    def on_train_end(self, logs: Any = None) -> None:
        self._losses.add_scalars(self._epoch, self._scalars)
        for log, view in self._look():
            log.finish(self._epoch, account := Account(view))
            if view.scored:
                loss = getattr(self.model.loss, "name", self.model.loss)
                settings = {"method": view.model_name, "experts": view.n_experts, "loss": loss}
                self._run.trial(settings, *account.score)

    def _look(self) -> list[tuple[GateLog, GateView]]:
        """Each gate's log and its view, whose error has been logged."""
        # On JAX, asking for the model brings its weights up to date.
        self._probe.model, found = self.model, []
        for name, view in self._probe.look().items():
            log = self._logs.setdefault(name, GateLog(self._run, layer=name * self._has_names))
            if view.scored:
                error = {"error/validation": view.error(view.prediction)}
                log.add_scalars(self._epoch, error, f"The {view.error_name} on {view.rows_name}.")
            found.append((log, view))
        return found
