"""Linear models of all the rows, and of each region."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from moe.regions.experts import Problem
from moe.regions.partition import Partition
from moe.regions.rows import Rows, keep_allowed
from moe.regions.screening import rank_columns
from moe.regions.terms import Terms

# The prior width of a slope, in standard deviations of the target or in logits.
SLOPE_WIDTHS = {False: 0.3, True: 1.0}


def fit_linear_experts(
    rows: Rows, partition: Partition, columns: tuple[int, ...] | None
) -> NDArray:
    """Ridge regression in each region, drawn towards that of all the rows.

    Returns:
        (regions, units, columns + 1): the slopes on the encoded columns, and then the intercept.
    """
    first = pose_linear(rows, columns)
    shared, coefficients = first.fit_with_widths(first.everywhere)
    planes = shared.terms.to_planes(coefficients, rows.x.shape[1])
    if partition.n_regions > 1:
        own = replace(first, offset=shared.predict(coefficients)[0])
        own, coefficients = own.fit_with_widths(partition.compute_gate(rows.x))
        planes = planes + own.terms.to_planes(coefficients, rows.x.shape[1])
    is_binary = rows.classify and len(rows.target) == 1
    return np.hstack([-planes, planes]) / 2 if is_binary else planes


def pose_linear(rows: Rows, allowed: tuple[int, ...] | None) -> Problem:
    """The problem of a linear model in the allowed columns, or in the best of very many."""
    centred = rows.target - rows.target.mean(axis=1, keepdims=True)
    columns = keep_allowed(rank_columns(rows.x, centred * rows.weights), allowed)
    return Problem(rows, Terms.fit(rows.x, columns, SLOPE_WIDTHS[rows.classify]))
