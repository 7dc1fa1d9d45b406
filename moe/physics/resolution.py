"""The analyst's figures of merit, all with event weights. What no row measures is NaN."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtr

from moe import checks
from moe.docstrings import with_shared_text
from moe.errors import InputError, argument
from moe.physics.units import UNITS

LEVELS = (0.5, 0.6827, 0.9, 0.95, 0.99)

# In standard errors of a level.
_SLOPE_REACH = 1.5
_FEW_ROWS = 5.5


def residuals(true: ArrayLike, estimate: ArrayLike, units: str) -> NDArray:
    """r = E_reco / E_true − 1, whether energies or their logarithms are given."""
    true, estimate = _columns(true, estimate)
    if checks.one_of("units", units, UNITS) == "difference":
        return estimate - true
    if units == "linear":
        return estimate / true - 1
    return np.expm1(np.minimum((estimate - true) * (np.log(10) if units == "log10" else 1), 700))


def bin_edges(true: ArrayLike, units: str, bins: int = 10) -> NDArray:
    """Up to so many round bins over the values; even in the logarithm for linear units."""
    low, high = np.min(true), np.max(true)
    high = high if high > low else low + 1
    if units == "linear":
        if low <= 0:
            remedy = argument("units", "difference")
            raise InputError(f"Linear units need positive values, not {low:g}. Use {remedy}.")
        # To two figures, or as many more as keep the edges apart, with the ends moved outwards.
        edges = np.geomspace(low, high, bins + 1)
        steps = 10 ** np.floor(np.log10(np.minimum(edges / 10, edges * (edges[1] / low - 1) / 3)))
        counts = np.r_[np.floor(low / steps[0]), np.round(edges / steps)[1:-1], 0]
        counts[-1] = np.ceil(high / steps[-1])
        return np.array([float(f"{edge:.12g}") for edge in counts * steps])
    return np.asarray(MaxNLocator(bins, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high))


def bin_numbers(values: ArrayLike, edges: ArrayLike) -> NDArray:
    """Each value's bin; −1 below the first. Bins hold their lower edge, and the last its upper."""
    values, edges = np.asarray(values, float), np.asarray(edges, float)
    if edges.ndim != 1 or len(edges) < 2 or not (np.diff(edges) > 0).all():
        raise InputError(f"Bins need two or more rising edges, not {edges.tolist()}.")
    return np.searchsorted(edges, values, "right") - 1 - (values == edges[-1])


@with_shared_text
def bias_resolution(
    true: ArrayLike,
    estimate: ArrayLike,
    edges: ArrayLike,
    *,
    units: str,
    weights: ArrayLike | None = None,
    by: ArrayLike | None = None,
) -> pd.DataFrame:
    """Tabulate the bias and the resolution of an estimate, in bins of the true value.

    The residual of a row is estimate / truth − 1, whether the values or their logarithms are given.
    The bias is its median, and the resolution is half its central 68.27% range.

    Args:
        {true, estimate}
        edges: The rising edges of the bins of `true`.
        units: What `true`, `estimate` and `edges` hold: "linear" for the values themselves, and
            "log10" or "ln" for their logarithms. With "difference" the residual is estimate −
            truth.
        {weights}
        by: A label for each row, such as the primary. Each label gets its own rows of the table,
            after those of the group "all".

    Returns:
        A data frame with the columns `group`, `bin_low`, `bin_high`, `rows`, `bias` and
        `resolution`. `bias_error` and `resolution_error` are their standard errors, for independent
        rows. An empty bin has NaN.

    Examples:
        >>> from moe.evaluation import bias_resolution
        >>> table = bias_resolution([10, 20, 30], [11, 22, 33], [5, 50], units="linear")
        >>> table["bias"].round(2).tolist()
        [0.1]
    """
    r, weights = _columns(residuals(true, estimate, units), _weights(weights, true))
    edges, bins = np.asarray(edges, float), bin_numbers(true, edges)
    groups = [("all", weights != 0)]
    if by is not None:
        codes, labels = pd.factorize(np.asarray(by), sort=True)
        groups += [(str(label), (codes == k) & (weights != 0)) for k, label in enumerate(labels)]
    table = []
    for group, members in groups:
        for k in range(len(edges) - 1):
            rows = np.flatnonzero(members & (bins == k))
            figures = [np.nan] * 4
            if weights[rows].sum() > 0:
                figures = _measure_median_and_width(r[rows], weights[rows])
            table.append((group, edges[k], edges[k + 1], len(rows), *figures))
    columns = ["group", "bin_low", "bin_high", "rows", "bias", "resolution"]
    return pd.DataFrame(table, columns=[*columns, "bias_error", "resolution_error"])


def _measure_median_and_width(values: NDArray, weights: NDArray) -> list[float]:
    """The median, half the central 68% range, and their standard errors.

    A quantile moves by the error of the share of rows below it, times the slope of the quantile
    function, which is read off between levels that lie as far apart as that error.
    """
    levels, shares = ndtr([-1, 0, 1]), weights / weights.sum()
    quantiles = weighted_quantiles(values, weights, levels)
    if len(values) < 2:
        return [quantiles[1], np.nan, np.nan, np.nan]
    pulls = shares[:, None] * (levels - (values[:, None] <= quantiles))
    reach = _SLOPE_REACH * np.sqrt(levels * (1 - levels) * (shares @ shares))
    ends = np.clip([levels - reach, levels + reach], 0, 1)
    below, above = weighted_quantiles(values, weights, ends)
    moves = pulls * (above - below) / np.ptp(ends, axis=0)
    errors = np.linalg.norm([moves[:, 1], (moves[:, 2] - moves[:, 0]) / 2], axis=1)
    # A few rows seldom reach into the tails, so their width looks surer than it is.
    errors[1] *= 1 + (_FEW_ROWS * (shares @ shares)) ** 2
    return [quantiles[1], (quantiles[2] - quantiles[0]) / 2, *errors]


def weighted_quantiles(values: NDArray, weights: NDArray, levels: ArrayLike) -> NDArray:
    """The least values at or below which these shares of the weight lie.

    Negative weights let the running sum fall again. It is sorted, which gives a value amid the
    places where it crosses a level.
    """
    order = np.argsort(values)
    shares = np.sort(np.cumsum(weights[order])) / weights.sum()
    places = np.searchsorted(shares, np.multiply(levels, 1 - 1e-12))
    return values[order][np.minimum(places, len(values) - 1)]


@with_shared_text
def migration_matrix(
    true: ArrayLike, estimate: ArrayLike, edges: ArrayLike, weights: ArrayLike | None = None
) -> pd.DataFrame:
    """Tabulate the bins in which the events of each true bin are reconstructed.

    Args:
        {true, estimate}
        edges: The rising edges of the bins, for the truth and the estimate alike.
        {weights}

    Returns:
        A data frame of shares, with a row for each true bin and a column for each estimated one.
        The columns `below` and `above` hold estimates outside the edges, so each row sums to 1.
    """
    true, estimate, weights = _columns(true, estimate, _weights(weights, true))
    edges = np.asarray(edges, float)
    counts = np.zeros((len(edges) + 1,) * 2)
    np.add.at(counts, (bin_numbers(true, edges) + 1, bin_numbers(estimate, edges) + 1), weights)
    names = [f"{low:g} to {high:g}" for low, high in zip(edges, edges[1:], strict=False)]
    return _row_shares(counts[1:-1], names, ["below", *names, "above"])


@with_shared_text
def confusion_matrix(
    true: ArrayLike,
    predicted: ArrayLike,
    weights: ArrayLike | None = None,
    classes: Sequence[Any] = (),
) -> pd.DataFrame:
    """Tabulate the share of each true class that is predicted as each class.

    Args:
        true: The true class of each row, of shape (rows,).
        predicted: The predicted class of each row.
        {weights}
        classes: Classes to list first, in this order. All others follow in sorted order.

    Returns:
        A data frame with a row for each true class, which sums to 1, and a column for each
        predicted class.
    """
    seen = sorted({*pd.unique(np.asarray(true)), *pd.unique(np.asarray(predicted))} - {*classes})
    labels = pd.Index([*classes, *seen])
    counts = np.zeros((len(labels),) * 2)
    cells = tuple(labels.get_indexer(np.asarray(values)) for values in (true, predicted))
    np.add.at(counts, cells, _weights(weights, true))
    names = [str(label) for label in labels]
    return _row_shares(counts, names, names)


@with_shared_text
def pulls(true: ArrayLike, estimate: ArrayLike, std: ArrayLike) -> NDArray:
    """Compute the pulls (estimate − true) / σ.

    They have a mean of 0 and a standard deviation of 1 if the error bars are right.

    Args:
        {true, estimate}
        std: The error bar σ of each estimate.

    Returns:
        An array of shape (rows,).
    """
    true, estimate, std = _columns(true, estimate, std)
    return (estimate - true) / std


@with_shared_text
def coverage(
    cdf_at_truth: ArrayLike, weights: ArrayLike | None = None, levels: Sequence[float] = LEVELS
) -> pd.DataFrame:
    """Measure how often the central intervals of a predictive distribution hold the truth.

    Args:
        cdf_at_truth: Each row's distribution function at its true value, of shape (rows,), as
            `model.predict_distribution(X).cdf(y)` returns.
        {weights}
        levels: The probabilities that the intervals should hold.

    Returns:
        A data frame with the columns `level` and `coverage`, which agree if the intervals are
        right.
    """
    cdf, weights = _columns(cdf_at_truth, _weights(weights, cdf_at_truth))
    covered = [np.average(np.abs(2 * cdf - 1) <= level, weights=weights) for level in levels]
    return pd.DataFrame({"level": levels, "coverage": covered})


def _row_shares(counts: NDArray, rows: list[str], columns: list[str]) -> pd.DataFrame:
    totals = counts.sum(axis=1, keepdims=True)
    shares = counts / np.where(totals > 0, totals, np.nan)
    return pd.DataFrame(shares, pd.Index(rows, name="true"), columns)


def _weights(weights: ArrayLike | None, like: ArrayLike) -> NDArray:
    weights = np.ones(np.shape(like)[0]) if weights is None else np.asarray(weights, float)
    if not np.isfinite(weights).all():
        raise InputError("weights holds NaN or infinite values.")
    return weights


def _columns(*arrays: ArrayLike) -> list[NDArray]:
    columns = [np.asarray(array, float) for array in arrays]
    if len({column.shape for column in columns}) > 1 or columns[0].ndim != 1:
        raise InputError(f"Expected one value a row in each, not {[c.shape for c in columns]}.")
    return columns
