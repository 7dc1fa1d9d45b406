"""Networks that estimate an event's target and class, for the fit of nature's distribution.

The fit measures how they respond, so it is right however well they do. Better networks only make
its intervals narrower.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from moe.data.arguments import gather_rows
from moe.data.features import Features
from moe.data.keys import row_keys
from moe.data.preparation import Preparation, prepare
from moe.data.sample import Sample
from moe.data.schema import Schema
from moe.data.targets import Classes
from moe.errors import InputError
from moe.fitting.fold_networks import Folding, predict_own, train_fold_networks
from moe.layers import Ensemble
from moe.nature.events import Measured, Simulated
from moe.randomness import create_rng

_FOLDS, _EFFORT, _RECIPE = 2, 0.5, "smooth"
_TRAINING_ROWS, _STRATA = 100_000, 20


@dataclass(frozen=True)
class Reconstruction:
    """Two networks for the target, and two for the class, each trained on half the rows.

    Attributes:
        estimator, classifier: a schema and its networks, or None where there is nothing to learn.
    """

    features: Features
    folding: Folding
    estimator: tuple[Schema, Ensemble] | None
    classifier: tuple[Schema, Ensemble] | None

    @classmethod
    def fit(cls, rows: Sample, kind: NDArray, effort: float, seed: int) -> "Reconstruction":
        """Train the networks.

        Args:
            rows: with a numeric target, which is constant if there are only classes.
            kind: each row's class, by number. Every class has a row.
        """
        folding = Folding.of(rows, kind, _FOLDS, seed)
        chosen = _choose_training_rows(rows.y.to_numpy(float), kind)
        rows, kind = replace(rows[chosen], weight=None, sources=None), kind[chosen]
        gathered = gather_rows(rows.x, rows.y, None, None, None, classify=False)
        schema, _ = prepare(gathered, Preparation(classify=False, keep_outliers=True), seed)

        def train(schema: Schema, y: pd.Series) -> tuple[Schema, Ensemble]:
            return schema, train_fold_networks(schema, rows, y, folding, _RECIPE, _EFFORT * effort)

        estimator = train(schema, rows.y) if np.ptp(rows.y) else None
        classifier, classes = None, pd.Series(kind, rows.y.index)
        if kind.any():
            target = Classes.fit(classes, [replace(rows, y=classes)])
            classifier = train(replace(schema, target=target), classes)
        return cls(schema.features, folding, estimator, classifier)

    def read_simulated(self, rows: Sample, kind: NDArray) -> Simulated:
        """The rows that `fit` was given, each answered by networks that did not train on it."""
        answers = self._answer(rows.x, self.folding.assign(rows))
        truth = rows.y.to_numpy(float), kind, row_keys(rows, self.folding.by_value)
        x, passed = self.features.to_frame(rows.x), np.ones(len(rows), bool)
        return Simulated(*answers, rows.weights, x, *truth, passed)

    def read_measured(self, x: pd.DataFrame, weight: NDArray | None = None) -> Measured:
        """Each network answers for an equal share of the rows, as it does in the simulation."""
        if len(x) == 0:
            raise InputError("No measured row has all the features that the labelled rows have.")
        answers = self._answer(x, np.arange(len(x)) % _FOLDS)
        weight = np.ones(len(x), "float32") if weight is None else weight
        return Measured(*answers, weight, self.features.to_frame(x))

    def _answer(self, x: pd.DataFrame, fold: NDArray) -> tuple[NDArray, NDArray]:
        estimate, probabilities = np.zeros(len(x), "float32"), np.ones((len(x), 1), "float32")
        if self.estimator:
            estimate = predict_own(self.estimator[1], self.estimator[0], x, fold)[:, 0]
        if self.classifier:
            probabilities = predict_own(self.classifier[1], self.classifier[0], x, fold)
        return estimate, probabilities


def _choose_training_rows(value: NDArray, kind: NDArray) -> NDArray:
    """Where there are rows to spare, the rare targets and classes keep theirs."""
    stratum = kind * (_STRATA + 1) + (_STRATA * (value - value.min()) // (np.ptp(value) or 1))
    shuffled = pd.Series(stratum).sample(frac=1, random_state=create_rng("training events"))
    turn = shuffled.groupby(shuffled).cumcount()
    return np.sort(turn.sort_values(kind="stable").index[:_TRAINING_ROWS])
