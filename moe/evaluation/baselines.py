"""Rivals that are no networks: boosted trees, and fixed rules over columns of predictions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.preprocessing import OrdinalEncoder

from moe.data.arguments import gather_rows
from moe.data.encoded import Dataset
from moe.data.expert_columns import ExpertColumns, list_outputs, read_predictions
from moe.data.preparation import Preparation, prepare
from moe.data.sample import Sample
from moe.data.schema import Schema
from moe.data.targets import Classes
from moe.fitting.calibration import compute_errors
from moe.inspection.view import form_committees
from moe.parallel import limit_openmp, stop_if_cancelled

# Small trees suit weak signals and few rows, and scikit-learn's usual ones the rest.
_TREE_SHAPES = (
    {"max_leaf_nodes": 6, "min_samples_leaf": 10},
    {"max_leaf_nodes": 31, "min_samples_leaf": 20},
)
_ROUNDS = (40, 80, 160, 320, 640, 1_280)
_HELD_OUT_SHARE = 0.2
_MOST_BINS = 255


@dataclass(frozen=True)
class Baseline:
    """A rival that has no error bars and no model file.

    Attributes:
        compute: gives (rows, 1), or the probabilities of `classes_`; NaN where it abstains.
        log: see `Prediction`.
    """

    compute: Callable[[pd.DataFrame], NDArray]
    classes_: NDArray | None
    log: bool


def make_column_baselines(
    experts: ExpertColumns, train: Sample, classify: bool, log: bool
) -> dict[str, Baseline]:
    """Each expert as it stands, and the mean and median of those that answer a row.

    Args:
        log: whether those are of the logarithms, so that a prediction must be positive.
    """
    classes = list_outputs(train, classify).to_numpy() if classify else None
    computes = {
        f"expert:{name}": partial(_read, own, classify, log) for name, own in experts.items()
    }
    computes |= {
        rule: partial(_combine, experts, rule, classify, log) for rule in ("mean", "median")
    }
    return {method: Baseline(compute, classes, log) for method, compute in computes.items()}


def _read(columns: list[str], classify: bool, log: bool, x: pd.DataFrame) -> NDArray:
    values = read_predictions(columns, x)
    if not classify:
        return np.where(values > 0, values, np.nan) if log else values
    values = values.clip(1e-30)
    return values / values.sum(axis=1, keepdims=True)


def _combine(
    experts: ExpertColumns, rule: str, classify: bool, log: bool, x: pd.DataFrame
) -> NDArray:
    each = np.stack([_read(columns, classify, log, x) for columns in experts.values()], axis=1)
    combined = form_committees(np.log10(each) if log else each, classify)[rule]
    return 10**combined if log else combined


def fit_trees(
    train: Sample, classify: bool, effort: float, seed: int, log: bool = False
) -> Baseline:
    """Histogram boosting, whose tree size and rounds are chosen on held-out training rows.

    The rows are prepared as they are for a network, and all of them train the final model.
    """
    gathered = gather_rows(train.x, train.y, train.weight, None, train.groups, classify)
    schema, rows = prepare(
        gathered, Preparation(classify, keep_outliers=True, log_target=log), seed
    )
    trees = _Trees(schema, rows.table)
    # The rows keep their bins in place of the networks' encoding.
    bins = trees.encode(rows.table)[rows.columns.table_row]
    rows = replace(rows, columns=rows.columns._replace(x=bins))
    [(fit_rows, held)] = rows.make_folds(1, _HELD_OUT_SHARE)
    kind = HistGradientBoostingClassifier if classify else HistGradientBoostingRegressor
    shared = {"l2_regularization": 1.0, "early_stopping": False, "random_state": seed}
    shared["categorical_features"] = trees.is_label
    most = max(_ROUNDS[0], effort * _ROUNDS[-1])
    with limit_openmp():
        tried = [
            trees.grow(kind(**shape, **shared), fit_rows, held, most) for shape in _TREE_SHAPES
        ]
        model = min(tried, key=lambda pair: pair[0])[1]
        model.fit(rows.x, rows.y[:, 0], rows.weight)
    classes = schema.target.classes if isinstance(schema.target, Classes) else None
    return Baseline(partial(trees.predict, model), classes, log)


class _Trees:
    """Gives trees their own form of the features: bins of numbers, blanks, and labels as codes.

    scikit-learn would bin the numbers again in every fit, which is slow under weights.
    """

    def __init__(self, schema: Schema, x: pd.DataFrame) -> None:
        self.schema = schema
        numbers, labels = schema.features.parse(x)
        self.edges = [_find_bin_edges(column) for column in numbers.T]
        self.codes = OrdinalEncoder(
            handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=_MOST_BINS
        )
        if labels:
            self.codes.fit(pd.DataFrame(labels))
        self.is_label = np.arange(numbers.shape[1] + len(labels)) >= numbers.shape[1]

    def encode(self, x: pd.DataFrame) -> NDArray:
        numbers, labels = self.schema.features.parse(x)
        # Half precision holds every bin's number exactly, and a blank too.
        bins = np.empty((len(x), len(self.is_label)), "float16", order="F")
        for k, (column, edges) in enumerate(zip(numbers.T, self.edges, strict=True)):
            # scikit-learn refuses a column that is all blank, so there a blank is a bin of its own.
            blank = np.nan if len(edges) else 1
            bins[:, k] = np.where(np.isnan(column), blank, np.searchsorted(edges, column))
        if labels:
            bins[:, self.is_label] = self.codes.transform(pd.DataFrame(labels))
        return bins

    def grow(self, model: Any, rows: Dataset, held: Dataset, most: float) -> tuple[float, Any]:
        """The least error on the held-out rows, and an untrained model that stops there."""
        x, held_x = rows.x, held.x
        for n_rounds in (n for n in _ROUNDS if n <= most):
            stop_if_cancelled()
            model.set_params(max_iter=n_rounds, warm_start=True).fit(x, rows.y[:, 0], rows.weight)
            staged = model.staged_predict_proba if self.schema.classify else model.staged_predict
            each = (self._arrange(model, answers) for answers in staged(held_x))
            errors = [held.weight @ compute_errors(p, held.y, self.schema.classify) for p in each]
            if (best := int(np.argmin(errors)) + 1) < 0.7 * n_rounds:
                break
        return min(errors), clone(model).set_params(max_iter=best, warm_start=False)

    def predict(self, model: Any, x: pd.DataFrame) -> NDArray:
        ask = model.predict_proba if self.schema.classify else model.predict
        with limit_openmp():
            answers = self._arrange(model, ask(self.encode(x)))
        target = self.schema.target
        return (
            answers if isinstance(target, Classes) else target.to_user_units(target.decode(answers))
        )

    def _arrange(self, model: Any, answers: NDArray) -> NDArray:
        """As (rows, units). A class that the model never saw has no probability."""
        if not self.schema.classify:
            return answers[:, None]
        probabilities = np.zeros((len(answers), self.schema.target.units))
        probabilities[:, model.classes_.astype(int)] = answers[:, : len(model.classes_)]
        return probabilities


def _find_bin_edges(numbers: NDArray) -> NDArray:
    """Between neighbouring values, or at quantiles where those are too many."""
    values = np.unique(numbers[~np.isnan(numbers)])
    if len(values) <= _MOST_BINS:
        return (values[1:] + values[:-1]) / 2
    return np.unique(np.nanquantile(numbers, np.arange(1, _MOST_BINS) / _MOST_BINS))
