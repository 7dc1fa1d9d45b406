"""The best way to cut one region in two."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from moe.regions.experts import predict_gain
from moe.regions.partition import project

_THRESHOLDS = 11

# What a plane must gain for each further number or label that it reads, in nats over all rows.
PRICE_OF_A_SLOPE, _PRICE_OF_A_LABEL = 2.0, 0.7
_FREE_LABELS = 4

# A combination of numbers is harder to read than one number, and this share of its gain counts.
_WORTH_OF_A_COMBINATION = 0.85


@dataclass(frozen=True)
class Region:
    """The rows of one region, and how they pull on its expert.

    Attributes:
        x: (rows, columns).
        terms: (terms, rows), the expert's constant and slopes.
        pulls, curvature: as `Problem.linearise` gives them for this region.
        precision: as in `Problem`. It is also what one nat over all rows is for each of them.
    """

    x: NDArray
    terms: NDArray
    pulls: NDArray
    curvature: NDArray
    precision: float


@dataclass(frozen=True)
class Cut:
    """A plane in the encoded columns, and what cutting there gains."""

    plane: NDArray
    gain: float


@dataclass(frozen=True)
class _Direction:
    slopes: NDArray
    price: float = 0.0
    worth: float = 1.0
    of_labels: bool = False


def find_cut(region: Region, numbers: NDArray, labels: Sequence[NDArray], least: int) -> Cut | None:
    """The cut that gains most when each side gets its own slopes, by one step of Newton's method.

    Args:
        numbers: the columns that may be cut at a threshold, alone or in a combination.
        labels: the indicators of each text column, whose labels may be parted into two sets.
        least: the fewest rows on each side.
    """
    x, terms = region.x, region.terms
    if len(x) < 2 * least or not (len(numbers) or labels):
        return None
    prior = region.precision * np.eye(len(terms))
    upper = np.triu_indices(len(terms))
    products = (terms * region.curvature)[upper[0]] * terms[upper[1]]
    scores = (region.pulls[:, None] * terms).reshape(-1, len(x))

    def sum_over(chosen: NDArray) -> tuple[NDArray, NDArray]:
        hessians = np.empty((len(chosen), len(terms), len(terms)))
        hessians[:, upper[0], upper[1]] = hessians[:, upper[1], upper[0]] = chosen @ products.T
        return hessians, (chosen @ scores.T).reshape(len(chosen), -1, len(terms))

    whole, slope = sum_over(np.ones((1, len(x)), "float32"))
    # Rounding must not leave a direction of negative curvature.
    prior += 1e-5 * np.diag(np.diag(whole[0]))
    directions = _list_directions(x, scores, whole[0] + prior, numbers, labels)
    values = project(x, np.array([direction.slopes for direction in directions], "float32"))
    owners, thresholds = _list_thresholds(values, least)
    if not len(owners):
        return None
    hessians, slopes = sum_over((values[owners] > thresholds[:, None]).astype("float32"))
    gains = predict_gain(hessians + prior, slopes) - predict_gain(whole + prior, slope)
    gains += predict_gain(whole - hessians + prior, slope - slopes)
    prices, worths = np.array([(d.price, d.worth) for d in directions])[owners].T
    gains = (gains - region.precision * prices) * worths
    best = gains.argmax()
    direction, threshold = directions[owners[best]], thresholds[best]
    if not direction.of_labels:
        return Cut(np.append(direction.slopes, -threshold), gains[best])
    # Each label lies at +1 or at −1. One that training did not see goes with those scored 0.
    sides = np.where(np.append(direction.slopes, 0) > threshold, 1.0, -1.0)
    return Cut(np.append(sides[:-1] - sides[-1], sides[-1]), gains[best])


def _list_directions(
    x: NDArray, scores: NDArray, hessian: NDArray, numbers: NDArray, labels: Sequence[NDArray]
) -> list[_Direction]:
    """Each number, an order of each text column's labels, and one combination of numbers."""
    whitener = np.linalg.inv(np.linalg.cholesky(hessian))

    def find_leading(columns: NDArray) -> NDArray:
        """The combination of these columns along which the expert's slopes change most."""
        sums = whitener @ (scores @ columns).reshape(-1, len(hessian), columns.shape[1])
        return np.linalg.svd(np.concatenate(sums), full_matrices=False)[2][0]

    def spread_out(columns: NDArray, slopes: NDArray | float) -> NDArray:
        every = np.zeros(x.shape[1])
        every[columns] = slopes
        return every

    directions = [_Direction(spread_out(column, 1.0)) for column in numbers]
    for columns in labels:
        counts = x[:, columns].sum(axis=0)
        roots = np.sqrt(counts + 1)
        slopes = spread_out(columns, find_leading(x[:, columns] / roots) / roots)
        price = _PRICE_OF_A_LABEL * max(0, int(np.count_nonzero(counts)) - _FREE_LABELS)
        directions.append(_Direction(slopes, price, of_labels=True))
    if len(numbers) > 1:
        own = x[:, numbers]
        scale = own.std(axis=0) + 1e-3
        leading = find_leading((own - own.mean(axis=0)) / scale)
        leading *= np.abs(leading) > 0.3 * np.abs(leading).max()
        price = PRICE_OF_A_SLOPE * (np.count_nonzero(leading) - 1)
        slopes = spread_out(numbers, leading / scale)
        directions.append(_Direction(slopes, price, _WORTH_OF_A_COMBINATION))
    return directions


def _list_thresholds(values: NDArray, least: int) -> tuple[NDArray, NDArray]:
    """Places between distinct values that leave `least` rows on each side, and whose they are."""
    owners, thresholds = [], []
    places = np.linspace(least, values.shape[1] - least, _THRESHOLDS)
    for k, ordered in enumerate(np.sort(values, axis=1)):
        steps = np.flatnonzero(np.diff(ordered) > 1e-6) + 1
        steps = steps[(steps >= least) & (steps <= len(ordered) - least)]
        if len(steps) > _THRESHOLDS:
            steps = np.unique(steps[np.searchsorted(steps, places).clip(max=len(steps) - 1)])
        owners += [k] * len(steps)
        thresholds += list((ordered[steps - 1] + ordered[steps]) / 2)
    return np.array(owners, int), np.array(thresholds, "float32")
