"""A data-dependent start for linear experts: regimes grown one at a time on a sample of rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_softmax

from moe.gaussian import log_normal
from moe.randomness import create_rng

_MOST_ROWS = 3_000
_SPLITS = 8
_TRIAL_ROUNDS = 6
_FINAL_ROUNDS = 20


@dataclass(frozen=True)
class Regimes:
    """Linear experts under a linear manager. In both, the last input is the constant 1.

    Attributes:
        experts: (experts, features + 1, units).
        manager: (features + 1, experts).
        sigma: (experts, units).
    """

    experts: NDArray
    manager: NDArray
    sigma: NDArray

    def log_joint(self, x: NDArray, y: NDArray) -> NDArray:
        """log pᵢ N(t; yᵢ, σᵢ²), (rows, experts); `x` ends in a column of ones."""
        pulls = (y - x @ self.experts) / self.sigma[:, None]
        log_densities = log_normal(pulls, np.log(self.sigma)[:, None]).sum(axis=-1)
        return log_densities.T + log_softmax(x @ self.manager, axis=1)

    def in_branches(self, branches: int) -> "Regimes":
        """With neighbours side by side, and a further column of the manager for each branch."""
        if branches == 1:
            return self
        slopes = self.manager[:-1] - self.manager[:-1].mean(axis=1, keepdims=True)
        order = np.argsort(np.linalg.svd(slopes, full_matrices=False)[2][0])
        within = self.manager[:, order]
        between = within.reshape(len(within), branches, -1).mean(axis=2)
        return Regimes(self.experts[order], np.hstack([within, between]), self.sigma[order])


def is_affordable(n_experts: int, n_features: int) -> bool:
    """Whether the search takes seconds. Its cost grows as the square of both."""
    return n_experts <= 16 and n_experts * n_features <= 800


def grow_regimes(
    x: ArrayLike,
    y: ArrayLike,
    weights: ArrayLike | None,
    seed: int,
    expert_columns: Sequence[int] | None = None,
    manager_columns: Sequence[int] | None = None,
) -> Iterator[Regimes]:
    """The best regimes found for 1, 2, 3, ... experts, in the units of `x` and `y`.

    Each step tries several ways to split one regime in two, lets each settle for a few rounds
    of expectation-maximisation, and keeps the likeliest.
    """
    rng = create_rng("regime initialization", seed)
    x, y = np.asarray(x), np.asarray(y)
    w = np.ones(len(x)) if weights is None else np.asarray(weights, float).ravel()
    rows = rng.permutation(np.flatnonzero(w > 0))[:_MOST_ROWS]
    x, y, w = x[rows].astype(float), y[rows].astype(float), w[rows] / w[rows].mean()
    x_mean, x_scale, y_mean, y_scale = x.mean(axis=0), _spread(x), y.mean(axis=0), _spread(y)
    x = np.column_stack([(x - x_mean) / x_scale, np.ones(len(x))])
    y = (y - y_mean) / y_scale

    standardise = np.diag([*(1 / x_scale), 1.0])
    standardise[-1, :-1] = -x_mean / x_scale
    shift = np.eye(x.shape[1])[:, -1:] * y_mean
    # A column that the experts or the manager may not read is 0 to them.
    own, managers = (
        x if columns is None else x * np.isin(range(x.shape[1]), [*columns, x.shape[1] - 1])
        for columns in (expert_columns, manager_columns)
    )
    settle = partial(_settle, own, managers, y, w)

    _, best, shares = settle(np.ones((len(x), 1)), np.zeros((x.shape[1], 1)), 1)
    while True:
        experts = standardise @ best.experts * y_scale + shift
        yield Regimes(experts, standardise @ best.manager, best.sigma * y_scale)
        residuals = y - own @ best.experts
        trials = [
            settle(*_split(managers, residuals, best, shares, trial, rng), _TRIAL_ROUNDS)
            for trial in range(_SPLITS)
        ]
        _, best, shares = max(trials, key=lambda trial: trial[0])
        _, best, shares = settle(shares, best.manager, _FINAL_ROUNDS)


def _spread(values: NDArray) -> NDArray:
    spread = values.std(axis=0)
    return np.where(spread > 0, spread, 1.0)


def _split(
    x: NDArray,
    residuals: NDArray,
    regimes: Regimes,
    shares: NDArray,
    trial: int,
    rng: np.random.Generator,
) -> tuple[NDArray, NDArray]:
    """Each row's shares and the manager, after one regime is cut in two by a plane."""
    errors = (residuals**2).sum(axis=-1).T * shares
    blame = errors.sum(axis=0) + 1e-12
    k = blame.argmax() if trial < _SPLITS // 2 else rng.choice(len(blame), p=blame / blame.sum())
    own = (shares[:, k] + 1e-12) / (shares[:, k] + 1e-12).sum()
    centred = x - own @ x
    if trial % 4 == 3:
        direction = rng.standard_normal((x.shape[1],))
    else:
        # Two planes under one expert leave residuals that curve across their boundary.
        residual = residuals[k] @ rng.normal(size=residuals.shape[2])
        signal = residual if trial % 2 else residual**2 - own @ residual**2
        values, vectors = np.linalg.eigh(centred.T @ (centred * (own * signal)[:, None]))
        direction = vectors[:, np.abs(values).argmax()]
        if trial % 4 == 2:
            direction = np.eye(x.shape[1])[np.abs(direction).argmax()]
    along = centred @ direction
    side = along > np.quantile(along, rng.uniform(0.3, 0.7), weights=own, method="inverted_cdf")
    shares = np.column_stack([shares, shares[:, k] * side])
    shares[:, k] *= ~side
    return shares, np.column_stack([regimes.manager, regimes.manager[:, k]])


def _settle(
    x: NDArray, z: NDArray, y: NDArray, w: NDArray, shares: NDArray, manager: NDArray, rounds: int
) -> tuple[float, Regimes, NDArray]:
    """Expectation-maximisation from `shares`: the log-likelihood, the regimes and new shares.

    The experts read `x`, and the manager `z`.
    """
    identity, both = np.eye(x.shape[1]), np.where(x == 0, z, x)
    ridge = 0.003
    for _ in range(rounds):
        own = (shares * w[:, None]).T
        weighted = x.T * own[:, None]
        experts = np.linalg.solve(weighted @ x + 1e-3 * identity, weighted @ y)
        squares = (own[..., None] * (y - x @ experts) ** 2).sum(axis=1)
        # The pull towards the common variance keeps an expert from collapsing onto a few rows.
        prior = x.shape[1] * squares.sum(axis=0) / w.sum()
        sigma = np.sqrt((squares + prior) / (own.sum(axis=1)[:, None] + 1) + 1e-6)
        # A damped Newton step for each expert's column of the manager.
        gate = np.exp(log_softmax(z @ manager, axis=1))
        slope = z.T @ (own.T - gate * w[:, None]) - ridge * manager
        curvature = (z.T * (w * (gate * (1 - gate) + 0.1 * np.abs(shares - gate)).T)[:, None]) @ z
        step = np.linalg.solve(curvature + ridge * identity, slope.T[..., None])
        manager = manager + 0.5 * step[..., 0].T
        regimes = Regimes(experts, manager, sigma)
        log_joint = regimes.log_joint(both, y)
        log_shares = log_softmax(log_joint, axis=1)
        shares = np.exp(log_shares)
    return float(w @ (log_joint.max(axis=1) - log_shares.max(axis=1))), regimes, shares
