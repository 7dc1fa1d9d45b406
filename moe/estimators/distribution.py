"""The predictive distribution of a regressor."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize.elementwise import find_root
from scipy.special import logsumexp, ndtr, ndtri

from moe.data.targets import Quantities
from moe.errors import InputError
from moe.gaussian import ONE_SIGMA, log_normal, mixture_variance
from moe.randomness import resolve_rng

# A list or tuple of probabilities up to this long always holds levels for all rows.
_MAX_LISTED_LEVEL_COUNT = 20

# A log-normal component of up to this many times its row's median σ is never capped.
_MAX_SIGMA_RATIO = 1.25


class MixtureDistribution:
    """The predictive distribution of each row, which is a mixture of Gaussians.

    A regressor's `predict_distribution` returns one. With `log_target` its components are
    log-normal instead.

    Results have shape (rows,), or (rows, targets) for several targets. In that case `cdf` and `ppf`
    treat each target on its own, and `pdf` and `logpdf` are joint, of shape (rows,).

    Values of the target broadcast against the result's shape. So for one target `cdf(y)` pairs each
    row with its own value, and `pdf(grid[:, None])` has shape (len(grid), rows). A list of
    probabilities applies to every row, so `ppf([0.1, 0.5, 0.9])` has shape (3, rows). An array with
    one probability per row, as in `ppf(cdf(y))`, is paired with the rows. It is refused if it is
    sorted, since it could then be a list of levels.

    Args:
        weights: The components' weights, of shape (rows, networks, experts). Each row sums to 1.
        means: The components' means, of shape (rows, networks, experts, targets).
        sigmas: The components' standard deviations, shaped like `means`.
        flat: Whether results drop the last axis, which needs a single target.

    Examples:
        >>> import numpy as np
        >>> from moe.estimators import MixtureDistribution
        >>> means = np.array([-3.0, 3.0]).reshape(1, 1, 2, 1)
        >>> weights, sigmas = np.full((1, 1, 2), 0.5), np.full(means.shape, 4.0)
        >>> distribution = MixtureDistribution(weights, means, sigmas, flat=True)
        >>> distribution.mean(), distribution.std(), distribution.cdf(0)
        (array([0.]), array([5.]), array([0.5]))
    """

    def __init__(self, weights: NDArray, means: NDArray, sigmas: NDArray, flat: bool) -> None:
        rows, self._networks, _, targets = means.shape
        self.weights = weights.reshape(rows, -1, 1)
        self.means = means.reshape(rows, -1, targets)
        self.sigmas = sigmas.reshape(rows, -1, targets)
        self._flat, self._shape = flat, (rows, targets)

    def mean(self) -> NDArray:
        """The mean of each row's distribution."""
        return self._drop_axis(self._mean())

    def var(self) -> NDArray:
        """The variance of each row's distribution, which is `model_var` plus `noise_var`."""
        return self._drop_axis(mixture_variance(self.weights, *self._list_moments(), axis=1))

    def std(self) -> NDArray:
        """The standard deviation of each row's distribution, which is its error bar."""
        return np.sqrt(self.var())

    def model_var(self) -> NDArray:
        """The variance of the networks' means: the part of `var` that more rows would remove."""
        shape = (len(self.means), self._networks, -1, self.means.shape[-1])
        shares = self.weights.reshape(*shape[:3], 1).sum(axis=2)
        offsets = self._list_moments()[0] - self._mean()[:, None]
        deviations = (self.weights * offsets).reshape(shape).sum(axis=2)
        return self._drop_axis((deviations**2 / np.maximum(shares, 1e-300)).sum(axis=1))

    def noise_var(self) -> NDArray:
        """The mean of the networks' own variances: the rest of `var`."""
        return self.var() - self.model_var()

    def logpdf(self, y: ArrayLike) -> NDArray:
        """The natural logarithm of the probability density.

        Args:
            y: Values of the target, one for each row or one for all.
        """
        return self._compute_logpdf(self._broadcast_targets(y))[..., 0]

    def pdf(self, y: ArrayLike) -> NDArray:
        """The probability density.

        Args:
            y: Values of the target, one for each row or one for all.
        """
        return np.exp(self.logpdf(y))

    def cdf(self, y: ArrayLike) -> NDArray:
        """The cumulative distribution function: the probability that the target is at most y.

        Args:
            y: Values of the target, one for each row or one for all.
        """
        return self._drop_axis(self._compute_cdf(self._broadcast_targets(y)))

    def ppf(self, q: ArrayLike) -> NDArray:
        """The quantile function, which is the inverse of `cdf`.

        Args:
            q: A probability, an array with one for each row, or a list of levels, which adds a
                first axis to the result. With more axes, `q` broadcasts against the result's shape.
        """
        return self._drop_axis(self._compute_ppf(self._broadcast_probabilities("q", q)))

    def interval(self, level: ArrayLike = ONE_SIGMA) -> tuple[NDArray, NDArray]:
        """The central interval of each row's distribution.

        Args:
            level: The probability that the interval holds, or a sequence of them as in `ppf`. The
                default is 68.27%, or ±1σ.

        Returns:
            The lower ends and the upper ends, as two arrays.
        """
        level = self._broadcast_probabilities("level", level)
        low, high = self._compute_ppf((1 - level) / 2), self._compute_ppf((1 + level) / 2)
        return self._drop_axis(low), self._drop_axis(high)

    def sample(self, n: int = 1, random_state: int | np.random.Generator | None = None) -> NDArray:
        """Draw random values of the target.

        Args:
            n: How many values to draw for each row.
            random_state: A seed or a NumPy generator.

        Returns:
            An array of shape (n, rows), or (n, rows, targets).
        """
        rng = resolve_rng("predictive draws", random_state)
        rows = np.arange(len(self.means))
        draws, chosen = rng.random((n, len(rows))), np.zeros((n, len(rows)), int)
        for edge in np.cumsum(self.weights[..., 0], axis=1).T[:-1]:
            chosen += draws >= edge
        return self._drop_axis(rng.normal(self.means[rows, chosen], self.sigmas[rows, chosen]))

    def crps(self, y: ArrayLike) -> NDArray:
        """The continuous ranked probability score, E|Y − y| − E|Y − Y′| / 2. Lower is better.

        Args:
            y: The true target of each row.
        """
        return self._drop_axis(self._compute_crps(self._broadcast_targets(y)))

    # The four methods below take and return arrays of shape (..., rows, targets).

    def _compute_logpdf(self, y: NDArray) -> NDArray:
        """The density is joint, so the last axis has length 1."""
        log_densities = log_normal(self._pulls(y), np.log(self.sigmas)).sum(axis=-1, keepdims=True)
        with np.errstate(divide="ignore"):
            return logsumexp(log_densities + np.log(self.weights), axis=-2)

    def _compute_cdf(self, y: NDArray) -> NDArray:
        return (self.weights * ndtr(self._pulls(y))).sum(axis=-2)

    def _compute_ppf(self, q: NDArray) -> NDArray:
        inside = np.where((q > 0) & (q < 1), q, 0.5)
        # The mixture's quantile lies between the least and the greatest of its components'.
        quantiles = self.means + self.sigmas * ndtri(inside)[..., None, :]
        margin = self.sigmas + 4 * np.spacing(np.abs(quantiles))
        bracket = (quantiles - margin).min(axis=-2), (quantiles + margin).max(axis=-2)

        def excess(y: NDArray, level: NDArray, row: NDArray, target: NDArray) -> NDArray:
            pulls = (y[..., None] - self.means[row, :, target]) / self.sigmas[row, :, target]
            below = (self.weights[row, :, 0] * ndtr(pulls)).sum(axis=-1)
            return (below - level) / np.minimum(level, 1 - level)

        indices = np.indices(self._shape)
        y = find_root(excess, bracket, args=(inside, *indices), tolerances={"fatol": 1e-11}).x
        return np.where(q == 0, -np.inf, np.where(q == 1, np.inf, y))

    def _compute_crps(self, y: NDArray) -> NDArray:
        score = (self.weights * self._measure_distances(y[..., None, :], np.zeros(1))).sum(axis=-2)
        for k in range(self.means.shape[1]):
            one = slice(k, k + 1)
            apart = self._measure_distances(self.means[:, one], self.sigmas[:, one])
            score -= 0.5 * self.weights[:, k] * (self.weights * apart).sum(axis=1)
        return score

    def _mean(self) -> NDArray:
        return (self.weights * self._list_moments()[0]).sum(axis=1)

    def _list_moments(self) -> tuple[NDArray, NDArray]:
        """Each component's mean and standard deviation."""
        return self.means, self.sigmas

    def _measure_distances(self, mean: NDArray, sigma: NDArray) -> NDArray:
        """E|Y − Y′| between each component and another one, of these parameters."""
        apart, spread = self.means - mean, np.hypot(self.sigmas, sigma)
        pull = apart / spread
        return apart * (2 * ndtr(pull) - 1) + 2 * spread * np.exp(log_normal(pull, 0.0))

    def _pulls(self, y: NDArray) -> NDArray:
        return (y[..., None, :] - self.means) / self.sigmas

    def _broadcast_targets(self, y: ArrayLike) -> NDArray:
        y = np.asarray(y, float)
        row_count, target_count = self._shape
        if self._flat and y.shape == (row_count, 1) and not _is_strictly_monotonic(y[:, 0]):
            raise InputError(
                f"y of shape {y.shape} is a grid for all rows, but its values are unsorted. Pass "
                f"shape ({row_count},) for a value for each row, or sort the grid."
            )
        is_single_column = self._flat or (target_count == 1 and y.ndim == 1)
        return self._broadcast("y", y, y[..., None] if is_single_column else y)

    def _broadcast_probabilities(self, name: str, given: ArrayLike) -> NDArray:
        q = np.asarray(given, float)
        if not (is_valid := (q >= 0) & (q <= 1)).all():
            raise InputError(f"{name} must lie between 0 and 1. Received {q[~is_valid][0]:g}.")
        is_short_list = isinstance(given, list | tuple) and q.size <= _MAX_LISTED_LEVEL_COUNT
        may_pair = self._flat and q.shape == self._shape[:1] and q.size > 1 and not is_short_list
        if may_pair and _is_strictly_monotonic(q):
            raise InputError(
                f"{name} is sorted and has one entry per row, so it is ambiguous. Pass "
                f"{name}[:, None] for these levels on all rows, or {name}[None] for one per row."
            )
        if q.ndim == 1 and not may_pair:
            return self._broadcast(name, q, q[:, None, None])
        return self._broadcast(name, q, q[..., None] if self._flat else q)

    def _broadcast(self, name: str, given: NDArray, values: NDArray) -> NDArray:
        """Broadcast `values`, which is the argument `given` with a target axis, to all rows."""
        row_count, target_count = self._shape
        # A single row broadcasts against any number of values, but a single target does not.
        if row_count == 1 and values.ndim > 1:
            row_count = values.shape[-2]
        try:
            return np.broadcast_to(values, (*values.shape[:-2], row_count, target_count))
        except ValueError:
            shape = self._shape[:1] if self._flat else self._shape
            raise InputError(
                f"{name} must be a number or broadcast against shape {shape}. Received shape "
                f"{given.shape}. To apply each value to all rows, pass "
                f"{name}[:, None{'' if self._flat else ', None'}]."
            ) from None

    def _drop_axis(self, values: NDArray) -> NDArray:
        return values[..., 0] if self._flat else values


class LogMixtureDistribution(MixtureDistribution):
    """A mixture of log-normal distributions. `means` and `sigmas` are of the natural logarithm.

    Args:
        widest: the σ of the training targets. A far wider component of tiny weight would decide
            the mean, the variance and the CRPS, so in those none counts as wider than this,
            unless most of its row's weight is nearly as wide.
    """

    def __init__(
        self, weights: NDArray, means: NDArray, sigmas: NDArray, flat: bool, widest: NDArray
    ) -> None:
        super().__init__(weights, means, sigmas, flat)
        self._widest = widest

    @cached_property
    def _max_sigmas(self) -> NDArray:
        """Each row's cap on σ. Quantiles and draws do not need it."""
        order = np.argsort(self.sigmas, axis=1)
        weights = np.take_along_axis(np.broadcast_to(self.weights, order.shape), order, axis=1)
        middle = (weights.cumsum(axis=1) >= 0.5).argmax(axis=1, keepdims=True)
        median = np.take_along_axis(self.sigmas, np.take_along_axis(order, middle, axis=1), axis=1)
        return np.maximum(self._widest, _MAX_SIGMA_RATIO * median)

    def take_log10(self) -> MixtureDistribution:
        """The distribution of the common logarithm."""
        shape = (len(self.means), self._networks, -1, self.means.shape[-1])
        means, sigmas = (part.reshape(shape) / np.log(10) for part in (self.means, self.sigmas))
        return MixtureDistribution(self.weights, means, sigmas, self._flat)

    def sample(self, n: int = 1, random_state: int | np.random.Generator | None = None) -> NDArray:
        return np.exp(super().sample(n, random_state))

    def _compute_logpdf(self, y: NDArray) -> NDArray:
        logs = _take_logarithm(y)
        return super()._compute_logpdf(logs) - logs.sum(axis=-1, keepdims=True)

    def _compute_cdf(self, y: NDArray) -> NDArray:
        return super()._compute_cdf(_take_logarithm(y))

    def _compute_ppf(self, q: NDArray) -> NDArray:
        return np.exp(super()._compute_ppf(q))

    def _compute_crps(self, y: NDArray) -> NDArray:
        return super()._compute_crps(_take_logarithm(y)) - np.minimum(y, 0)

    def _list_moments(self) -> tuple[NDArray, NDArray]:
        variances = np.minimum(self.sigmas, self._max_sigmas) ** 2
        means = np.exp(self.means + variances / 2)
        return means, means * np.sqrt(np.expm1(variances))

    def _measure_distances(self, mean: NDArray, sigma: NDArray) -> NDArray:
        sigmas, sigma = (
            np.minimum(self.sigmas, self._max_sigmas),
            np.minimum(sigma, self._max_sigmas),
        )
        apart, spread = self.means - mean, np.hypot(sigmas, sigma)
        own = self._list_moments()[0] * (2 * ndtr((apart + sigmas**2) / spread) - 1)
        return own + np.exp(mean + sigma**2 / 2) * (2 * ndtr((sigma**2 - apart) / spread) - 1)


def make_distribution(
    target: Quantities, weights: NDArray, outputs: NDArray, sigmas: NDArray
) -> MixtureDistribution:
    """The distribution in the user's units, from the networks' pooled components."""
    means, sigmas = target.decode(outputs), sigmas * target.scale
    if not target.log:
        return MixtureDistribution(weights, means, sigmas, target.flat)
    means, sigmas, widest = (
        np.log(10) * np.asarray(part) for part in (means, sigmas, target.scale)
    )
    return LogMixtureDistribution(weights, means, sigmas, target.flat, widest)


def _is_strictly_monotonic(values: NDArray) -> bool:
    steps = np.diff(values)
    return bool((steps > 0).all() or (steps < 0).all())


def _take_logarithm(y: NDArray) -> NDArray:
    """A value that is not positive lies so far below that its density is 0."""
    return np.log(np.maximum(y, 1e-300))
