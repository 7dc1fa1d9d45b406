"""Whether Markov chains agree."""

import math
from collections.abc import Iterable
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy import stats

# This share of the rows may exceed the limit of R̂.
_MOST_DISAGREEING = 0.005
# The usual limit of R̂, and how often chance may take a row of mixed chains beyond the limit.
_R_HAT_LIMIT, _FALSE_ALARMS = 1.1, 0.001
# Beyond this limit a chain could lie three standard deviations off, unseen.
_WIDEST_LIMIT = 1.6


class Convergence(TypedDict):
    """The estimators' `convergence_`. `agree` is None where the draws are too few to tell."""

    chains: int
    samples: int
    r_hat: float
    worst_r_hat: float
    r_hat_limit: float
    disagreeing: float
    agree: bool | None


def judge_convergence(blocks: Iterable[NDArray]) -> Convergence:
    """Compare the chains on blocks of rows shaped (chains, draws, rows, quantities).

    A row disagrees if any of its quantities has an R̂ beyond the limit, for the draws or for
    their distances from the median, which tell chains of different widths apart.
    """
    centres, worst = [], []
    for draws in blocks:
        centres.append(split_r_hat(draws))
        widths = split_r_hat(np.abs(draws - np.median(draws, axis=(0, 1))))
        worst.append(np.maximum(centres[-1], widths).max(axis=-1))
    n_chains, n_draws, _, n_quantities = draws.shape
    limit = _find_limit(n_chains, n_draws, 2 * n_quantities)
    median, by_row = float(np.median(np.concatenate(centres))), np.concatenate(worst)
    disagreeing = float(np.mean(~(by_row <= limit)))
    agree: bool | None = disagreeing <= _MOST_DISAGREEING and median <= _R_HAT_LIMIT
    if agree and (n_chains < 2 or limit > _WIDEST_LIMIT):
        agree = None
    return {
        "chains": n_chains,
        "samples": n_chains * n_draws,
        "r_hat": median,
        "worst_r_hat": float(by_row.max()),
        "r_hat_limit": limit,
        "disagreeing": disagreeing,
        "agree": agree,
    }


def _find_limit(n_chains: int, n_draws: int, n_tests: int) -> float:
    """The usual limit, or as far as chance takes R̂ with few draws: R̂² is linear in an F ratio."""
    half, n_halves = n_draws // 2, 2 * n_chains
    ratio = stats.f.isf(_FALSE_ALARMS / n_tests, n_halves - 1, n_halves * (half - 1))
    return max(_R_HAT_LIMIT, math.sqrt((half - 1 + ratio) / half))


def split_r_hat(draws: NDArray) -> NDArray:
    """Gelman and Rubin's R̂ of each quantity in (chains, draws, ...), on half chains."""
    half = draws.shape[1] // 2
    halves = np.concatenate([draws[:, :half], draws[:, -half:]])
    within = halves.var(axis=1, ddof=1).mean(axis=0) + 1e-24
    between = halves.mean(axis=1).var(axis=0, ddof=1)
    return np.sqrt((half - 1) / half + between / within)
