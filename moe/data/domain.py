"""Where in feature space a model was trained.

Each test is set so that few fresh rows like the training ones fail it, however short or wide the
table is.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from sklearn.mixture import GaussianMixture

from moe.randomness import create_rng, derive_seed

# The share of fresh rows that the box may flag, and the share that new values may.
FALSE_ALARMS = 0.003

_SAMPLE_ROWS = 20_000
_TAIL_ROWS, _WIDEST_MARGIN = 10, 20

# Margins grow by this many rows over the number that set them, which says little of a tail.
_FEW_ROWS_BOX, _FEW_ROWS_RADIUS = 150, 20
_FITTED_ROWS, _FITTED_SHARE = 3_000, 0.6
_MOST_ELLIPSOIDS = 10
_MOST_AXES = 48
_OUTLYING = 0.001
_MARGIN = 1.15
_BEYOND_THE_TREND = 0.005


@dataclass
class Domain:
    """A box around the encoded training rows, and a few ellipsoids that follow their shape.

    A row is inside when it lies in the box and in an ellipsoid. The ellipsoids catch rows whose
    features are each usual but never occur together. Each sums up many rows, so none is stored.

    Attributes:
        axes: the principal axes of the numbers, (numbers, axes), in which the ellipsoids lie.
        off_axes: the greatest distance from the space that those axes span.
        whiteners: for each ellipsoid, the matrix that turns it into a ball of radius 1.
        trend, span: a quadratic in the numbers that follows a regression's target, and its
            range. A network's own estimate never leaves the range of the training targets by
            much, so it cannot tell when a row's target does.
    """

    low: list[float]
    high: list[float]
    mean: list[float]
    axes: list[list[float]]
    off_axes: float
    centres: list[list[float]]
    whiteners: list[list[list[float]]]
    trend: list[float] = field(default_factory=list)
    span: list[float] = field(default_factory=list)

    @classmethod
    def fit(cls, encoded: NDArray, n_numeric: int, target: NDArray | None = None) -> "Domain":
        low, high = _fit_box(encoded[:, :n_numeric])
        rng = create_rng("domain sample")
        sample = rng.permutation(len(encoded))[: min(_SAMPLE_ROWS, 4 * 10**6 // (n_numeric + 1))]
        numbers = encoded[sample, :n_numeric].astype(float)
        if n_numeric < 2 or len(numbers) < 10 * min(n_numeric, _MOST_AXES):
            return cls(low.tolist(), high.tolist(), [], [], 0.0, [], [])
        mean = numbers.mean(axis=0)
        numbers -= mean
        # Shapes lie closer to the rows that they were fitted on, so other rows set their sizes.
        n_fitted = min(_FITTED_ROWS, int(_FITTED_SHARE * len(numbers)))
        axes = np.linalg.svd(numbers[: min(n_fitted, 2_000)], full_matrices=False)[2][:_MOST_AXES].T
        points = numbers @ axes
        off_axes = _find_radius(np.linalg.norm(numbers - points @ axes.T, axis=1)[n_fitted:]) + 0.05
        centres, whiteners = _fit_ellipsoids(points[:n_fitted])
        whiteners /= _find_radius(_measure_distances(points[n_fitted:], centres, whiteners))
        return cls(
            low.tolist(),
            high.tolist(),
            mean.tolist(),
            axes.tolist(),
            off_axes,
            centres.tolist(),
            whiteners.tolist(),
            *(() if target is None else _fit_trend(points, target[sample])),
        )

    def contains(self, encoded: NDArray) -> NDArray:
        boxed = encoded[:, : len(self.low)]
        inside = np.asarray(((boxed >= self.low) & (boxed <= self.high)).all(axis=1))
        if self.centres:
            numbers, axes = encoded[:, : len(self.mean)] - self.mean, np.array(self.axes)
            points = numbers @ axes
            inside &= np.linalg.norm(numbers - points @ axes.T, axis=1) <= self.off_axes
            inside &= (
                _measure_distances(points, np.array(self.centres), np.array(self.whiteners)) <= 1
            )
            if self.trend:
                along = _expand_terms(points) @ self.trend
                inside &= (along >= self.span[0]) & (along <= self.span[1])
        return inside


def _fit_box(numbers: NDArray) -> tuple[NDArray, NDArray]:
    """Each column's range, widened until few rows would pass it if they were left out in turn."""
    edges = np.append(-numbers.min(axis=0), numbers.max(axis=0))
    n_allowed = min(len(numbers), max(2, round(FALSE_ALARMS * len(numbers))))
    # Only one row can pass each edge, so a long table needs no margin.
    if n_allowed <= len(edges):
        tails = [_measure_tail(side * column) for side in (-1, 1) for column in numbers.T]
        row, lead, length = np.transpose(tails)
        by_row = np.zeros(len(numbers))
        np.maximum.at(by_row, row.astype(int), lead / length)
        margin = min(np.sort(by_row)[-n_allowed], _WIDEST_MARGIN)
        edges = edges + margin * (1 + _FEW_ROWS_BOX / len(numbers)) * length
    # Rounding outwards keeps the extreme rows' own values out of the model.
    low, high = np.split(np.ceil(edges * 64) / 64, 2)
    return -low, high


def _measure_tail(values: NDArray) -> tuple[int, float, float]:
    """The row of the greatest value, its lead, and the length of the tail below it."""
    count = min(_TAIL_ROWS, len(values))
    top = np.sort(np.partition(values, -count)[-count:])
    rest = top[:-1] if count > 1 else top
    # The values are standardised, and ties would leave the tail no length.
    return int(values.argmax()), top[-1] - rest[-1], rest.mean() - rest[0] + 0.25


def _fit_ellipsoids(points: NDArray) -> tuple[NDArray, NDArray]:
    """The centres and whitening matrices of a Gaussian mixture."""
    n_rows, n_axes = points.shape
    least = 10 * n_axes
    count = int(np.clip(n_rows // (5 * least), 1, _MOST_ELLIPSOIDS))
    # In these units a ridge of 1 blurs each ellipsoid by a tenth of the rows' own spread.
    blur = 1e-4 * np.eye(n_axes) + 1e-2 * np.cov(points.T)
    to_units = np.linalg.inv(np.linalg.cholesky(blur)).T
    settings = {
        "reg_covar": 1.0,
        "tol": 0.01,
        "max_iter": 1_000,
        "random_state": derive_seed("ellipsoids"),
    }
    mixture = GaussianMixture(count, init_params="random_from_data", **settings)
    mixture.fit(points @ to_units)
    kept = mixture.weights_ >= min(least / n_rows, mixture.weights_.max())
    centres = mixture.means_[kept] @ np.linalg.inv(to_units)
    return centres, to_units @ mixture.precisions_cholesky_[kept]


def _fit_trend(points: NDArray, target: NDArray) -> tuple[list[float], list[float]]:
    """The trend and its span, or nothing where so simple a fit says little of the target."""
    terms = _expand_terms(points)
    trend = np.linalg.solve(terms.T @ terms + 1e-3 * np.eye(terms.shape[1]), terms.T @ target)
    along = terms @ trend
    if len(points) < 1_000 or along.var() <= 0.8 * target.var():
        return [], []
    low, high = np.quantile(along, (_BEYOND_THE_TREND, 1 - _BEYOND_THE_TREND))
    return trend.tolist(), [float(min(low, target.min())), float(max(high, target.max()))]


def _expand_terms(points: NDArray) -> NDArray:
    return np.column_stack([np.ones(len(points)), points, points**2])


def _find_radius(distances: NDArray) -> float:
    farthest = float(np.quantile(distances, 1 - _OUTLYING))
    return (_MARGIN + _FEW_ROWS_RADIUS / len(distances)) * farthest + 1e-6


def _measure_distances(points: NDArray, centres: NDArray, whiteners: NDArray) -> NDArray:
    """Each point's Mahalanobis distance to the nearest ellipsoid."""
    least = np.full(len(points), np.inf)
    for centre, whitener in zip(centres, whiteners, strict=True):
        white = (points - centre) @ whitener
        least = np.minimum(least, np.einsum("ij,ij->i", white, white))
    return np.sqrt(least)
