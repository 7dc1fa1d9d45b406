"""Predictions for labels that no training row had.

No network has trained on such a row's encoding, so the prediction is averaged over known labels,
the substitutes, and their spread is added to the error bar.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from moe.backend import Tensor
from moe.data.encoded import Dataset
from moe.data.features import Features
from moe.fitting.components import Forward
from moe.fitting.pooling import Pooled
from moe.fitting.settings import Fitted
from moe.randomness import create_rng

# It divides evenly among 2, 3, 5, 6, 10 or 15 labels.
SUBSTITUTE_COUNT = 30

# Where this many rows, and this share, have rare labels that are encoded like an unseen one, the
# networks have learned that case. Tuned on tables of 300 to 20,000 labels with Gaussian effects.
_MIN_RARE_ROW_COUNT, _MIN_RARE_SHARE = 1_000, 0.2

_PROBE_ROW_COUNT = 4


def choose_substitutes(features: Features, fitted: Fitted, rows: Dataset) -> dict[str, list[int]]:
    """Choose for each categorical feature the label indices at even quantiles of their effect."""
    substitutes, probes = {}, rows.sample(_PROBE_ROW_COUNT).x
    for name, columns in features.indicator_slices.items():
        label_count = columns.stop - columns.start
        rare_count = np.sum(~rows.columns.x[:, columns].any(axis=1))
        if rare_count >= max(_MIN_RARE_ROW_COUNT, _MIN_RARE_SHARE * len(rows)) or not label_count:
            continue
        order = np.arange(label_count)
        if label_count > SUBSTITUTE_COUNT:
            order = _sort_by_effect(fitted, probes, columns)
        levels = (np.arange(SUBSTITUTE_COUNT) + 0.5) / SUBSTITUTE_COUNT
        chosen = order[(levels * label_count).astype(int)]
        # Each feature has its own order, so that two unseen labels vary independently.
        substitutes[name] = create_rng(f"substitutes of {name}").permutation(chosen).tolist()
    return substitutes


def _sort_by_effect(fitted: Fitted, probes: NDArray, columns: slice) -> NDArray:
    """The label indices along the first principal component of their predictions on `probes`."""
    forward = Forward(fitted.ensemble.network, every_expert=False)
    stack, label_count = np.asarray(fitted.ensemble.get_stack()), columns.stop - columns.start
    predictions = []
    for probe in probes:
        x = np.tile(probe, (label_count, 1))
        x[:, columns] = np.eye(label_count)
        predictions.append(forward(stack[:1], x).predictions[:, 0])
    effects = np.hstack(predictions)
    return np.argsort(np.linalg.svd(effects - effects.mean(axis=0), full_matrices=False)[0][:, 0])


@dataclass(frozen=True)
class LabelMarginalizer:
    """Averages predictions over substitutes. `xp` is NumPy, or its stand-in for an export."""

    features: Features
    substitutes: dict[str, list[int]]

    def find_unseen(self, encoded: Tensor, xp: Any = np) -> Tensor:
        """1 where a label is unseen and else 0, of shape (rows, features with substitutes)."""
        slices = (self.features.indicator_slices[name] for name in self.substitutes)
        return 1 - xp.concatenate([xp.sum(encoded[:, s], axis=1, keepdims=True) for s in slices], 1)

    def substitute(self, encoded: Tensor, unseen: Tensor, xp: Any = np) -> Tensor:
        """Each row `SUBSTITUTE_COUNT` times in succession, with its unseen labels replaced."""
        membership, indicators = self._encodings
        copies = encoded[:, None] + (unseen @ membership)[:, None] * indicators
        return xp.reshape(copies, (-1, indicators.shape[1]))

    def average(self, copies: Pooled, unseen: Tensor, xp: Any = np) -> Pooled:
        """Merge the predictions for the copies of each row, keeping each component's moments."""

        def unfold(part: Tensor) -> Tensor:
            return xp.reshape(part, (-1, SUBSTITUTE_COUNT, *part.shape[1:]))

        def average_copies(part: Tensor) -> Tensor:
            return xp.sum(part, axis=1) / SUBSTITUTE_COUNT

        def average_weighted(part: Tensor, weights: Tensor) -> Tensor:
            weights = weights[..., None] + 1e-300
            return xp.sum(weights * part, axis=1) / xp.sum(weights, axis=1)

        weights, gates, means = unfold(copies.weights), unfold(copies.gate), unfold(copies.outputs)
        prediction = average_copies(unfold(copies.prediction))
        outputs, sigmas = average_weighted(means, weights), None
        if copies.sigmas is not None:
            deviations = xp.square(means - outputs[:, None])
            variances = average_weighted(xp.square(unfold(copies.sigmas)) + deviations, weights)
            spread = average_copies(xp.square(unfold(copies.prediction) - prediction[:, None]))
            inflation = xp.max(unseen * self._inflations, axis=1)
            sigmas = xp.sqrt(variances + (inflation[:, None] * spread)[:, None, None])
        experts = average_weighted(unfold(copies.experts), gates)
        weights, gate = average_copies(weights), average_copies(gates)
        return Pooled(weights, outputs, sigmas, gate, experts, prediction)

    @cached_property
    def _encodings(self) -> tuple[NDArray, NDArray]:
        """Each feature's mask of the encoded columns, and the indicators of each substitute."""
        width = len(self.features.encoded_names)
        membership = np.zeros((len(self.substitutes), width), "float32")
        indicators = np.zeros((SUBSTITUTE_COUNT, width), "float32")
        for index, (name, labels) in enumerate(self.substitutes.items()):
            columns = self.features.indicator_slices[name]
            membership[index, columns] = 1
            indicators[np.arange(SUBSTITUTE_COUNT), np.add(columns.start, labels)] = 1
        return membership, indicators

    @cached_property
    def _inflations(self) -> NDArray:
        """For each feature, the variance to add, as a multiple of the substitutes' own.

        A few labels underestimate the spread of new ones. This widens a Gaussian's 90% interval
        to Student's prediction interval.
        """
        counts = np.array([max(2, len(set(labels))) for labels in self.substitutes.values()])
        return (counts + 1) / (counts - 1) * (stdtrit(counts, 0.95) / ndtri(0.95)) ** 2 - 1
