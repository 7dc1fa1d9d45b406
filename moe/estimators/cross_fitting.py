"""Outside experts' predictions for the training rows, each made without having seen the row."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from numpy.typing import NDArray
from sklearn.model_selection import check_cv

from moe import checks
from moe.data.columns import TableLike, as_table, take_rows
from moe.data.folds import fold_numbers
from moe.data.sample import Sample
from moe.errors import InputError
from moe.estimators.outside import OutsideExpert
from moe.estimators.predictor import Table
from moe.parallel import in_parallel, limit_openmp, using_jobs

_USUAL_FOLDS = 5


@dataclass(frozen=True)
class CrossFitting:
    """The rows on which estimators train, and how they are divided.

    Attributes:
        X, given: all the rows, as the user passed them and as gathered. A splitter divides these.
        rows: those of them that are trained on.
        predictions: the columns of other experts, in which copies of a row may differ.
        n_jobs: if it is set, an estimator's fits run side by side.
    """

    X: TableLike
    given: Sample
    rows: Sample
    predictions: set[str]
    classify: bool
    cv: Any
    seed: int
    n_jobs: int | None

    @cached_property
    def x(self) -> Table:
        """The features of `rows`, with the user's own labels and types."""
        table = self.X if isinstance(self.X, pd.DataFrame) else as_table(self.X)
        return take_rows(table, self.rows.y.index.to_numpy())

    @cached_property
    def splits(self) -> list[tuple[NDArray, NDArray]]:
        """For each fold, the positions among `rows` to train on, and those to predict."""
        if not (self.cv is None or isinstance(self.cv, Real | str)):
            return self._follow_splitter()
        name = 'cv, unless it is "prefit" or a splitter,'
        return self._make_folds(checks.count(name, _USUAL_FOLDS if self.cv is None else self.cv, 2))

    def _make_folds(self, n_folds: int) -> list[tuple[NDArray, NDArray]]:
        if len(self.rows) < n_folds:
            raise InputError(f"cv={n_folds} needs as many rows, but n_samples={len(self.rows)}.")
        # Sorted by their values, the rows get the same folds in whatever order they came.
        order = np.argsort(self._observed.observations, kind="stable")
        fold = np.empty(len(order), int)
        fold[order] = fold_numbers(
            self._observed[order], n_folds, self.classify, self.seed, "lower cv"
        )
        return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(n_folds)]

    def run(self, expert: OutsideExpert) -> tuple[OutsideExpert, NDArray]:
        """The expert as trained on all the rows, and its out-of-fold predictions."""
        jobs: list[Callable[[], Any]] = [partial(self._fit, expert, np.arange(len(self.rows)))]
        jobs += [partial(self._predict_fold, expert, *split) for split in self.splits]
        # Not every library is safe in threads, so they are used only on request.
        if self.n_jobs is None:
            whole, *folds = (job() for job in jobs)
        else:
            with using_jobs(self.n_jobs):
                whole, *folds = in_parallel(partial(_run_in_thread, sklearn.get_config()), jobs)
        if np.ptp(self.rows.weights) and whole.unweighted_names:
            warnings.warn(
                f'In the expert "{expert.name}", {checks.listing(whole.unweighted_names)} takes no '
                "sample_weight, so it trains on rows that count equally. The manager weights them.",
                stacklevel=2,
            )
        tested = np.concatenate([test for _, test in self.splits])
        return whole, np.concatenate(folds)[np.argsort(tested)]

    @cached_property
    def _observed(self) -> Sample:
        features = [name for name in self.rows.x if name not in self.predictions]
        return replace(self.rows, x=self.rows.x[features]) if features else self.rows

    def _fit(self, expert: OutsideExpert, train: NDArray) -> OutsideExpert:
        rows, arguments = self.rows[train], {}
        if (self.rows.weights != 1).any():
            arguments["sample_weight"] = rows.weights
        if rows.groups is not None:
            arguments["groups"] = rows.groups.to_numpy()
        y = rows.y.squeeze(axis=1) if rows.y.ndim == 2 else rows.y
        return expert.fit(take_rows(self.x, train), y.to_numpy(copy=True), arguments, self.seed)

    def _predict_fold(self, expert: OutsideExpert, train: NDArray, test: NDArray) -> NDArray:
        return self._fit(expert, train).predict(take_rows(self.x, test))

    def _follow_splitter(self) -> list[tuple[NDArray, NDArray]]:
        """Its folds, less any training rows that are copies of the test rows."""
        given, rows, splits = self.given, self._observed, []
        units = np.arange(len(rows)) if rows.groups is None else rows.units
        for index, split in enumerate(check_cv(self.cv).split(given.x, given.y, given.groups)):
            train, test = (np.flatnonzero(rows.y.index.isin(given.y.index[one])) for one in split)
            if np.isin(units[test], units[train]).any():
                raise InputError(
                    "cv puts a row or a group on both sides of a split. Pass a number of folds, "
                    "or a splitter that keeps groups together."
                )
            if not len(test):
                continue
            train = train[~np.isin(rows.units[train], rows.units[test])]
            if not len(train):
                warnings.warn(
                    f"Fold {index} of cv would train only on copies of its test rows, so cv is "
                    "replaced by as many random folds that keep copies together.",
                    stacklevel=2,
                )
                return self._make_folds(
                    check_cv(self.cv).get_n_splits(given.x, given.y, given.groups)
                )
            splits.append((train, test))
        if sorted(row for _, test in splits for row in test) != list(range(len(rows))):
            raise InputError("cv must test every row exactly once, as KFold does.")
        return splits


def _run_in_thread(config: dict[str, Any], job: Callable[[], Any]) -> Any:
    with sklearn.config_context(**config), limit_openmp():
        return job()
