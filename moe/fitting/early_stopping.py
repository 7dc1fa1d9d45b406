"""Choosing when to stop."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from moe.data.encoded import Dataset
from moe.fitting.calibration import compute_errors, soften
from moe.fitting.components import Components
from moe.gaussian import log_normal

MOST_ROWS = 8_192

# The shares by which the error must fall to count as progress, and rise to count as overfitting.
_PROGRESS, _OVERFITTING = 0.002, 0.01

# One wild row must not decide when to stop.
_LEAST_LOG_DENSITY = -30.0


@dataclass
class History:
    """A network's averaged weights after each epoch, and how they did on held-out rows."""

    weights: list[NDArray] = field(default_factory=list)
    predictions: list[NDArray] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)

    def record_density(self, weights: NDArray, found: Components, rows: Dataset, loss: str) -> None:
        """Score a regressor's error bars: by one over the geometric mean of its density."""
        assert found.sigma is not None
        centres = found.predictions if loss == "centred likelihood" else found.outputs[:, 0]
        sigma, log_gate = found.sigma[:, 0], found.log_gate[:, 0]
        each = log_normal((rows.y[:, None] - centres) / sigma, np.log(sigma)).sum(axis=-1)
        log_density = np.maximum(logsumexp(log_gate + each, axis=1), _LEAST_LOG_DENSITY)
        self.weights.append(weights)
        self.errors.append(
            float(np.exp(-np.average(log_density, weights=rows.weight) / rows.y.shape[1]))
        )

    def record(self, weights: NDArray, found: Components, held_out: Dataset, loss: str) -> None:
        self.weights.append(weights)
        self.predictions.append(soften(found, held_out))
        errors = score_rows(found, held_out, loss, self.predictions[-1])
        error = np.average(errors, weights=held_out.weight)
        self.errors.append(float(np.nan_to_num(error, nan=np.inf)))

    def has_stalled(self, n_epochs: int) -> bool:
        """Whether a quarter of a schedule of this length has brought no real gain.

        A network that has begun to overfit gets less time: a third of its epochs so far.
        """
        patience = max(3, n_epochs // 4)
        if self.errors[-1] > (1 + _OVERFITTING) * min(self.errors):
            patience = min(patience, max(2, len(self.errors) // 3))
        earlier, recent = self.errors[:-patience], self.errors[-patience:]
        return (
            bool(earlier)
            and min(recent) > (1 - _PROGRESS) * min(earlier)
            and recent[-1] > (1 - _PROGRESS) * recent[0]
        )


def score_rows(
    found: Components, rows: Dataset, loss: str, prediction: NDArray | None = None
) -> NDArray:
    """Each row's validation error under one network: that of its prediction, as a rule.

    The specialising loss gives up some accuracy for clear regions, so it is its own score.
    """
    if loss != "specialising":
        prediction = soften(found, rows) if prediction is None else prediction
        return compute_errors(prediction, rows.y, found.classify)
    experts = found.outputs[:, 0].swapaxes(0, 1)
    each = [compute_errors(outputs, rows.y, found.classify) for outputs in experts]
    return (np.exp(found.log_gate[:, 0]) * np.transpose(each)).sum(axis=1)


def is_real_gain(before: NDArray, after: NDArray, weights: NDArray, sure: float = 1.0) -> bool:
    """Whether the rows' errors fell, on average, by more than `sure` standard errors."""
    gains, shares = before - after, weights / weights.sum()
    gain = shares @ gains
    return bool(gain > sure * np.sqrt(shares**2 @ (gains - gain) ** 2))


def find_best_epoch(histories: Sequence[History], tolerance: float = 0.0) -> int:
    """The last epoch whose error, summed over the runs, is within `tolerance` of the least."""
    length = max(len(one.errors) for one in histories)
    errors = sum(np.pad(one.errors, (0, length - len(one.errors)), "edge") for one in histories)
    return int(np.flatnonzero(errors <= (1 + tolerance) * np.min(errors))[-1])
