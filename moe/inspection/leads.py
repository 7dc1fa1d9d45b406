"""How decided a gate is, and which expert leads on each row, if any does."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

NO_EXPERT = -1

# One expert does everything if it has this share of the gate.
DOMINANT = 0.95

# A gate is constant if this share of it moves on average, and hardly any row's moves far.
_LEAST_MEAN_MOVE, _FAR_MOVE, _FEW_ROWS = 0.05, 0.25, 0.01

# Gates that differ by less than this differ by rounding.
_TIE = 1e-6


def is_constant(gate: NDArray, shares: NDArray) -> bool:
    """Whether the gate is nearly the same on all rows, which have these shares of the weight."""
    moves = np.abs(gate - shares @ gate).sum(axis=1) / 2
    return bool(shares @ moves < _LEAST_MEAN_MOVE and shares @ (moves > _FAR_MOVE) < _FEW_ROWS)


def is_flat(gate: NDArray, shares: NDArray) -> bool:
    """Whether the gate is a committee: constant, and shared among several experts."""
    return is_constant(gate, shares) and bool((shares @ gate).max() < DOMINANT)


def measure_entropy(gate: NDArray, shares: NDArray) -> float:
    return float(shares @ entr(gate).sum(axis=1))


def count_effective_experts(usage: NDArray) -> float:
    return float(np.exp(entr(usage).sum()))


def measure_lead(gate: NDArray) -> NDArray:
    """How far each row's largest gate is ahead of its second: 0 is a tie, and 1 a hard choice."""
    if gate.shape[1] == 1:
        return np.ones(len(gate))
    second, first = np.partition(gate, -2, axis=1)[:, -2:].T
    return (first - second) / (first + second)


def choose_experts(gate: NDArray, flat: bool) -> NDArray:
    """Each row's leading expert. It is `NO_EXPERT` under a flat gate, and where two tie."""
    return np.where(flat | (measure_lead(gate) < _TIE), NO_EXPERT, gate.argmax(axis=1))
