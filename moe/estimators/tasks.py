"""What regressors predict, and what classifiers do."""

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from moe import checks
from moe.data.columns import TableLike
from moe.data.targets import Classes
from moe.docstrings import with_shared_text
from moe.errors import InputError
from moe.estimators.base import Estimator
from moe.estimators.blocked_distribution import BlockedDistribution
from moe.estimators.distribution import MixtureDistribution


@with_shared_text
class Regressor(RegressorMixin, Estimator):
    def predict(self, X: TableLike) -> NDArray:
        """Predict the target, as the sum of the experts' predictions weighted by the gate.

        With `log_target` the sum is of their logarithms, which estimates the median.

        Args:
            {X.predict}

        Returns:
            An array of shape (rows,), or (rows, targets) if y had two axes.
        """
        blocks = self._map_rows(lambda x: self.predictor_.pool_rows(x).prediction, X)
        return self._decode(np.concatenate(blocks))

    def predict_distribution(self, X: TableLike) -> MixtureDistribution:
        """Predict the probability distribution of the target, calibrated on held-out rows.

        Args:
            {X.predict}

        Returns:
            A distribution for each row, with methods such as `std`, `interval` and `sample`.
        """
        table = self._match(X)
        return BlockedDistribution.of(self.predictor_, table, self.n_jobs)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@with_shared_text
class Classifier(ClassifierMixin, Estimator):
    @property
    def classes_(self) -> NDArray:
        """The class labels, in the order of the columns of `predict_proba`."""
        assert isinstance(self.target_, Classes)
        return self.target_.classes

    def predict_proba(self, X: TableLike) -> NDArray:
        """Predict the probability of each class, calibrated on held-out rows.

        It is the sum of the experts' probabilities, weighted by the gate.

        Args:
            {X.predict}

        Returns:
            An array of shape (rows, classes), in the order of `classes_`, whose rows sum to 1.
        """
        return np.concatenate(self._map_rows(lambda x: self.predictor_.pool_rows(x).prediction, X))

    def predict(self, X: TableLike) -> NDArray:
        """Predict the most probable class.

        Args:
            {X.predict}

        Returns:
            An array of labels from `classes_`, of shape (rows,).
        """
        probabilities = self.predict_proba(X)
        if len(unanswered := np.flatnonzero(np.isnan(probabilities[:, 0]))):
            raise InputError(
                f"Every expert abstains from the rows {checks.listing(unanswered)}, counted from "
                "0, so they have no class. predict_proba and predict_frame leave them blank."
            )
        return self.classes_[probabilities.argmax(axis=1)]
