"""Formulas of Gaussians and their mixtures, for NumPy's arrays and Keras's tensors alike."""

import math
from typing import Any

import numpy as np

from moe.backend import Tensor

# The probability within one standard deviation of a Gaussian's mean.
ONE_SIGMA = 0.6827


def log_normal(pulls: Tensor, log_sigma: Tensor) -> Tensor:
    """log N(t; y, σ²), from the pulls (t − y) / σ."""
    return -0.5 * pulls * pulls - log_sigma - 0.5 * math.log(2 * math.pi)


def mixture_variance(
    weights: Tensor, means: Tensor, sigmas: Tensor, axis: int | tuple[int, ...], xp: Any = np
) -> Tensor:
    """Σᵢ pᵢ (σᵢ² + (yᵢ − ⟨y⟩)²), with the components along `axis`.

    Args:
        xp: NumPy, or a namespace with the same functions for other tensors.
    """
    deviations = means - xp.sum(weights * means, axis=axis, keepdims=True)
    return xp.sum(weights * (sigmas * sigmas + deviations * deviations), axis=axis)
