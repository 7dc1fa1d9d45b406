"""The outside experts of one estimator, whose predictions become columns of its table."""

import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.frozen import FrozenEstimator

import moe
from moe import checks, limits
from moe.data.expert_columns import (
    ExpertColumns,
    check_predictions,
    list_outputs,
    refuse_copy_of_target,
)
from moe.data.sample import Sample
from moe.errors import InputError
from moe.estimators.cross_fitting import CrossFitting
from moe.estimators.outside import OutsideExpert
from moe.estimators.predictor import Table
from moe.io.tables.names import column_named

# Of the target's range. A network's single precision sees less than this.
_PRECISION = 2.0**-32


@dataclass(frozen=True)
class Panel:
    """Trained experts, and the form in which they read rows.

    Attributes:
        columns: the names under which their predictions join the table.
        names: of the features, as text.
        labels: the same as the user's frame had them, or None if the rows came as an array.
    """

    experts: list[OutsideExpert]
    columns: ExpertColumns
    names: list[str]
    labels: pd.Index | None

    @classmethod
    def fit(cls, models: dict[str, Any], training: CrossFitting) -> tuple["Panel", Sample]:
        """The panel, and the training rows with predictions that did not learn from them."""
        rows, classify = training.rows, training.classify
        outputs, experts, predictions = list_outputs(rows, classify), [], []
        span = 1.0 if classify else np.ptp(rows.y.to_numpy(), axis=0)
        for name, model in models.items():
            expert = OutsideExpert(name, _open(model), outputs, classify)
            if is_cross_fitted(model, training.cv):
                expert, found = training.run(expert)
            else:
                expert, found = expert.adapt(training.x, rows)
                # A function may be exact, since it has no rows to memorise.
                if hasattr(expert.model, "fit"):
                    refuse_copy_of_target(name, found, rows, classify)
            check_predictions(name, found, classify)
            experts.append(expert)
            predictions.append(_drop_last_digits(found, span))
        columns = {name: [f"{name} says {output}" for output in outputs] for name in models}
        # Any derived columns come after the user's own.
        names = list(rows.x)[: training.x.shape[1]]
        panel = cls(experts, columns, names, getattr(training.x, "columns", None))
        return panel, replace(rows, x=panel._join(rows.x, predictions))

    def select(self, table: pd.DataFrame) -> pd.DataFrame:
        """The features alone, in the order of training."""
        columns = list(table)
        found = [column_named(name, columns, "X") for name in self.names]
        return table[found].set_axis(self.names, axis=1)

    def add_predictions(self, table: Table) -> pd.DataFrame:
        """The features, and what each expert says of them."""
        if isinstance(table, pd.DataFrame):
            frame = self.select(table)
        else:
            frame = pd.DataFrame(table, columns=self.names).infer_objects()
        x = frame.to_numpy() if self.labels is None else frame.set_axis(self.labels, axis=1)
        return self._join(frame, [expert.predict(x) for expert in self.experts])

    def _join(self, frame: pd.DataFrame, predictions: list[NDArray]) -> pd.DataFrame:
        names = [name for own in self.columns.values() for name in own]
        return pd.concat([frame, pd.DataFrame(np.hstack(predictions), frame.index, names)], axis=1)


def list_pairs(estimators: Any) -> list[tuple[str, Any]]:
    """The (name, expert) pairs, or none if any is malformed. A lone column is its own name."""
    if not isinstance(estimators, list | tuple):
        return []
    pairs = [(one, one) if isinstance(one, str) else one for one in estimators]
    if all(isinstance(p, list | tuple) and len(p) == 2 and isinstance(p[0], str) for p in pairs):
        return [(name, expert) for name, expert in pairs]
    return []


def name_experts(estimators: Any, reserved: Collection[str] = ()) -> dict[str, Any]:
    """The experts by their names, checked, without those that are dropped."""
    pairs = list_pairs(estimators)
    experts = {n: e for n, e in pairs if not (isinstance(e, str) and e == "drop")}
    if not experts:
        raise InputError(
            'estimators must list (name, expert) pairs, as in [("trees", trees), ("formula", '
            f"function)], not {estimators!r}."
        )
    limits.check("Experts", len(experts), limits.EXPERTS, "Use fewer.")
    names = pd.Index([name for name, _ in pairs])
    if names.has_duplicates:
        twice = checks.listing(names[names.duplicated()])
        raise InputError(f"More than one expert is named {twice}. Rename them.")
    for name, expert in experts.items():
        if not is_column(expert) and (name in reserved or "__" in name):
            raise InputError(f'The expert "{name}" would be taken for a parameter. Rename it.')
        # Until it is fitted, a stacking estimator may have these methods on its class only.
        methods = ("predict", "predict_proba")
        predicts = any(
            hasattr(owner, method) for owner in (expert, type(expert)) for method in methods
        )
        if isinstance(expert, type) or not (predicts or callable(expert) or _is_text(expert)):
            raise InputError(
                f'The expert "{name}" must be an estimator, a Keras model, a saved model, a '
                f"function or the name of a column, not {type(expert).__name__}."
            )
    return experts


def is_column(expert: Any) -> bool:
    return isinstance(expert, str) and not expert.endswith(".keras")


def is_cross_fitted(expert: Any, cv: Any) -> bool:
    """Whether it is an estimator to be trained afresh, as a saved or frozen one is not."""
    is_estimator = hasattr(expert, "fit") and hasattr(expert, "get_params")
    is_kept = isinstance(expert, FrozenEstimator) or getattr(expert, "was_loaded_", False)
    return is_estimator and not is_kept and not (isinstance(cv, str) and cv == "prefit")


def _drop_last_digits(predictions: NDArray, span: ArrayLike) -> NDArray:
    """Matrix products round equal rows differently, which would hide that they are copies."""
    step = np.ldexp(_PRECISION, np.frexp(np.asarray(span))[1])
    return np.round(predictions / step) * step


def _is_text(expert: Any) -> bool:
    return isinstance(expert, str | os.PathLike)


def _open(model: Any) -> Any:
    return moe.load(model) if _is_text(model) else model
