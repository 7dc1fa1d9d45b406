"""Columns that hold other models' predictions, and so stand for those models as experts.

An expert has a column for each target, or for the probability of each class. It abstains from a
row in which any of them is blank.
"""

import re
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from moe import checks
from moe.data.columns import as_numbers, holds_labels
from moe.data.sample import Sample
from moe.errors import InputError
from moe.io.tables.names import column_named, find_column

# Each expert's columns by its name, in the order of the targets or classes.
ExpertColumns: TypeAlias = dict[str, list[str]]

# It stands for a column where one of two classes has the probability that the other leaves.
REST = ""

_ROUNDING = 1e-6
_LEAST_ROWS = 10

# Classes are put in another order only if the rows favour it by this many standard errors.
_SURE = 4


def list_outputs(rows: Sample, classify: bool) -> pd.Index:
    """What an expert must predict: the classes in sorted order, or the targets' names."""
    return pd.Index(np.unique(rows.y) if classify else pd.DataFrame(rows.y).columns)


def find_expert_columns(given: str, rows: Sample, classify: bool) -> list[str]:
    """The columns that a user means by one name, checked against the rows.

    It names one column, or begins the name of a column for each class or target.
    """
    outputs, names = list_outputs(rows, classify), list(rows.x)
    single = find_column(given, names)
    if single is not None and len(outputs) == 1 + classify:
        columns = [REST, single] if classify else [single]
    else:
        columns = [_find_output_column(given, output, names, outputs) for output in outputs]
    for name in filter(None, columns):
        if holds_labels(rows.x[name]):
            wanted = "probabilities" if classify else "numbers"
            raise InputError(f'The expert column "{name}" must hold {wanted}, not labels.')
    predictions = read_predictions(columns, rows.x)
    check_predictions(given, predictions, classify)
    refuse_copy_of_target(given, predictions, rows, classify)
    if REST in columns:
        return [columns[k] for k in find_class_order(predictions, rows)]
    return columns


def begins_with(column: str, given: str) -> bool:
    """Whether the column may be that of one class or target of the expert with this name."""
    return re.match(rf"{re.escape(given)}[\W_]", column) is not None


def read_predictions(columns: Sequence[str], x: pd.DataFrame) -> NDArray:
    """One expert's predictions: (rows, targets or classes), and NaN where it abstains."""
    values = {name: as_numbers(x[column_named(name, list(x), "X")]) for name in columns if name}
    total = np.sum(list(values.values()), axis=0)
    predictions = np.column_stack([values.get(name, 1 - total) for name in columns])
    return np.where(np.isnan(total)[:, None], np.nan, predictions)


def find_answered(experts: ExpertColumns, x: pd.DataFrame) -> NDArray:
    """Which rows have a prediction from at least one expert."""
    each = [~np.isnan(read_predictions(columns, x)[:, 0]) for columns in experts.values()]
    return np.any(each, axis=0)


def check_predictions(name: str, predictions: NDArray, classify: bool) -> None:
    """Refuse an expert that never answers, or whose probabilities are none."""
    answers = predictions[~np.isnan(predictions).any(axis=1)]
    if not len(answers):
        raise InputError(f'The expert "{name}" has no prediction for any row. Leave it out.')
    if classify and not are_probabilities(answers):
        raise InputError(
            f'The expert "{name}" must give probabilities from 0 to 1, but its values run from '
            f"{answers[:, -1].min():.4g} to {answers[:, -1].max():.4g}. Convert its scores."
        )


def are_probabilities(values: NDArray) -> bool:
    return not ((values < -_ROUNDING) | (values > 1 + _ROUNDING)).any()


def refuse_copy_of_target(name: str, predictions: NDArray, rows: Sample, classify: bool) -> None:
    answered = ~np.isnan(predictions).any(axis=1)
    truth = np.eye(predictions.shape[1])[_number_classes(rows)] if classify else rows.y
    truth = np.asarray(truth, float).reshape(len(rows), -1)[answered]
    if len(truth) < _LEAST_ROWS or not truth.std(axis=0).any():
        return
    if np.allclose(predictions[answered], truth, np.finfo("float32").eps, _ROUNDING * truth.std()):
        raise InputError(
            f'The expert "{name}" equals the target in every row that it answers, so it is a copy '
            "of the target or has memorised these rows. Leave it out, or give its predictions "
            "for rows that it was not trained on."
        )


def find_class_order(probabilities: NDArray, rows: Sample) -> NDArray:
    """For each class, the column of unlabelled probabilities that rises in its rows.

    It is the sorted order unless the rows leave no doubt.
    """
    usual, answered = np.arange(probabilities.shape[1]), ~np.isnan(probabilities).any(axis=1)
    by_class = pd.DataFrame(probabilities[answered]).groupby(_number_classes(rows)[answered])
    means = by_class.mean().reindex(usual).fillna(0.0).to_numpy()
    order = linear_sum_assignment(means, maximize=True)[1]
    gain, variance = 0.0, 0.0
    for k, own in by_class:
        gains = own[order[k]] - own[k]
        gain, variance = gain + gains.mean(), variance + gains.var() / len(own)
    return order if gain > _SURE * np.sqrt(variance) + _ROUNDING else usual


def _number_classes(rows: Sample) -> NDArray:
    return np.unique(rows.y, return_inverse=True)[1]


def _find_output_column(given: str, output: object, names: list[str], outputs: pd.Index) -> str:
    """The column for one class or target, as in trees_He, or "trees p_He"."""
    if len(outputs) == 1:
        return column_named(given, names, "X")
    pattern = re.compile(rf"{re.escape(given)}[\W_](p_)?{re.escape(str(output))}")
    found = next(filter(pattern.fullmatch, names), None)
    if found is None:
        raise InputError(
            f'The expert "{given}" needs a column for each of {checks.listing(outputs)}, and there '
            f'is no "{given}_{output}". The columns: {checks.listing(names)}.'
        )
    return found
