"""Weights for whole classes, and positive weights that stand in for signed ones."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from moe import checks
from moe.data.columns import as_labels
from moe.data.features import Features
from moe.data.outliers import Labelled
from moe.data.sample import Sample
from moe.errors import InputError, argument
from moe.parallel import limit_openmp
from moe.randomness import derive_seed

ClassWeight: TypeAlias = str | Mapping[Any, float] | None

_FITTED_ROWS = 100_000
_LEAST_ROWS = 50
_ROUNDS = 2


def find_class_factors(rows: Labelled, class_weight: ClassWeight) -> dict[str, float]:
    """A factor for each class, by its label as text. "balanced" gives them equal total weights."""
    totals: Counter[str] = Counter()
    for chunk in rows.chunks():
        totals.update(pd.Series(chunk.weights).groupby(_get_labels(chunk)).sum().to_dict())
    if isinstance(class_weight, Mapping):
        given = dict(zip(as_labels(pd.Series([*class_weight])), class_weight.values(), strict=True))
        if unknown := [label for label in given if label not in totals]:
            raise InputError(
                f'{argument("class_weight")} names the class "{unknown[0]}", which no row has. '
                f"The classes: {checks.listing(totals)}."
            )
        return {k: checks.positive(f'The weight of "{k}"', given.get(k, 1.0)) for k in totals}
    checks.one_of(
        f"{argument('class_weight')}, unless it weights each class,", class_weight, ["balanced"]
    )
    totals = +totals
    return {label: totals.total() / len(totals) / total for label, total in totals.items()}


def weigh_classes(rows: Labelled, factors: dict[str, float]) -> Labelled:
    def weigh(chunk: Sample) -> Sample:
        own = pd.Series(_get_labels(chunk)).map(factors).fillna(1.0).to_numpy(float)
        return replace(
            chunk, weight=pd.Series(chunk.weights * own, chunk.y.index, name="class_weight")
        )

    return cast(Labelled, rows.mapped(weigh))


def cancel_negative_weights(rows: Labelled, classify: bool) -> Labelled:
    """The rows with weights from 0 up, under which every loss has the same expected value.

    A network lowers its loss without end by missing a row of negative weight. So such rows are
    cancelled against their neighbours: each weight w becomes |w| times the mean sign of the rows
    that have like features and target. Boosted trees find that mean.
    """
    if (rows.preview.weights >= 0).all():
        return rows
    shown = rows.preview.sample(_FITTED_ROWS)
    shown = shown[shown.weights != 0]
    if len(shown) < _LEAST_ROWS or shown.weights.sum() <= 0:
        raise InputError(
            f"Negative weights cancel against like rows, which takes {_LEAST_ROWS} rows and a "
            "positive sum. Give more rows, or leave out those of negative weight."
        )
    signs = _MeanSign(shown, classify)

    def cancel(chunk: Sample) -> Sample:
        weights = signs.cancel(chunk)
        return replace(chunk, weight=pd.Series(weights, chunk.y.index, name="cancelled_weight"))

    return cast(Labelled, rows.mapped(cancel))


class _MeanSign:
    """The mean sign of the weights, under their sizes, as a function of features and target."""

    def __init__(self, rows: Sample, classify: bool) -> None:
        self.features = Features.fit(rows.x, compress=True)
        self.classes = pd.Index(np.unique(_get_labels(rows))) if classify else None
        x, y = self.features.encode(rows.x), self._get_targets(rows)
        weights = rows.weights.clip(0)
        # Signal and background differ most in the target's distance from the signal's trend, which
        # a second round finds better.
        for _ in range(1 if classify else _ROUNDS):
            self.trends = [] if classify else [_boost(x, own, weights) for own in y.T]
            self.model = _boost(self._describe(rows), np.sign(rows.weights), np.abs(rows.weights))
            weights = self.cancel(rows)

    def cancel(self, rows: Sample) -> NDArray:
        with limit_openmp():
            return np.abs(rows.weights) * self.model.predict(self._describe(rows)).clip(0, 1)

    def _get_targets(self, rows: Sample) -> NDArray:
        y = rows.y if self.classes is None else self.classes.get_indexer(_get_labels(rows))
        return np.asarray(y, float).reshape(len(rows), -1)

    def _describe(self, rows: Sample) -> NDArray:
        x, y = self.features.encode(rows.x), self._get_targets(rows)
        with limit_openmp():
            residuals = [y[:, k] - trend.predict(x) for k, trend in enumerate(self.trends)]
        return np.column_stack([x, y, *residuals])


def _boost(x: NDArray, y: NDArray, weights: NDArray) -> Any:
    from sklearn.ensemble import HistGradientBoostingRegressor

    settings = {"max_leaf_nodes": 12, "max_bins": 63, "validation_fraction": 0.2}
    model = HistGradientBoostingRegressor(
        max_iter=500, early_stopping=True, random_state=derive_seed("weight signs"), **settings
    )
    with limit_openmp():
        return model.fit(x, y, weights / weights.mean())


def _get_labels(rows: Sample) -> NDArray:
    return as_labels(pd.DataFrame(rows.y).iloc[:, 0]).to_numpy(object)
