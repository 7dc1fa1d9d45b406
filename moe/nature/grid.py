"""The fine bins of the truth, in each of which nature has a count for every class."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from moe.nature.events import Simulated

_FINE_BINS, _EVEN_BINS = 60, 40

# Simulated events that a fine bin needs: in a spectrum, this many times the number of classes.
_LEAST_OF_A_CLASS, _LEAST_IN_ALL = 10, 50


@dataclass(frozen=True)
class Grid:
    """Bins of the target, for each class. A bin's number is its class × `n_bins` + its place.

    Attributes:
        positions: of the bins' middles, from 0 to 1, on the axis along which nature is smooth.
        absolute: whether it is nature's density that is smooth, or its ratio to the simulation.
    """

    edges: NDArray
    positions: NDArray
    n_classes: int
    absolute: bool

    @classmethod
    def for_spectrum(cls, events: Simulated, wanted: NDArray) -> "Grid":
        """Bins over all the simulation, with the `wanted` edges among their own.

        Where there are only classes, each has one bin.
        """
        low, high = events.value.min(), events.value.max()
        if low == high:
            return cls.for_ratio(events)
        edges = [low]
        for start, stop in pairwise([low, *wanted[(wanted > low) & (wanted < high)], high]):
            inside = (events.value >= start) & (events.value <= stop)
            n_parts = math.ceil(_FINE_BINS * (stop - start) / (high - low) - 0.1)
            least = _LEAST_OF_A_CLASS * events.probabilities.shape[1]
            inner = np.linspace(start, stop, max(n_parts, 1) + 1)[1:-1]
            edges += [*thin_edges(inner, events.value[inside], least), stop]
        middles = np.convolve(edges, [0.5, 0.5], "valid")
        positions = (middles - low) / (high - low)
        return cls(np.array(edges), positions, events.probabilities.shape[1], absolute=True)

    @classmethod
    def for_ratio(cls, events: Simulated) -> "Grid":
        """Bins that suit a target of any distribution."""
        inner = place_edges(events.value, _EVEN_BINS, _LEAST_IN_ALL)
        edges = np.r_[events.value.min(), inner, events.value.max()]
        positions = np.convolve(_compute_positions(edges, events.value), [0.5, 0.5], "valid")
        return cls(edges, positions, events.probabilities.shape[1], absolute=False)

    @property
    def n_bins(self) -> int:
        return len(self.positions)

    @property
    def size(self) -> int:
        return self.n_classes * self.n_bins

    def locate(self, value: NDArray, kind: NDArray) -> NDArray:
        return kind.astype(int) * self.n_bins + np.searchsorted(self.edges[1:-1], value, "right")


def place_edges(values: NDArray, n_bins: int, least: int) -> NDArray:
    """The inner edges of up to `n_bins` bins, halfway between equally wide and equally full."""
    candidates = np.unique(np.quantile(values, np.linspace(0, 1, 4_001), method="lower"))
    wanted = np.arange(1, n_bins) / n_bins
    edges = np.interp(wanted, _compute_positions(candidates, values), candidates)
    return thin_edges(edges, values, least)


def _compute_positions(points: NDArray, values: NDArray) -> NDArray:
    """From 0 to 1: the mean of each point's rank among the values, and its place in their range."""
    ranks = np.searchsorted(np.sort(values), points) / len(values)
    return (ranks + (points - values.min()) / (np.ptp(values) or 1)) / 2


def thin_edges(edges: NDArray, values: NDArray, least: int) -> NDArray:
    """Those of the inner edges that leave at least `least` values in every bin."""
    kept: list[float] = []
    last = 0
    for edge, below in zip(edges, np.searchsorted(np.sort(values), edges), strict=True):
        if min(below - last, len(values) - below) >= least:
            kept, last = [*kept, edge], below
    return np.array(kept)
