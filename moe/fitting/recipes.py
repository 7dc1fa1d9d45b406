"""The defaults: how networks are started and trained, given only the shape of the data."""

from bisect import bisect
from dataclasses import dataclass, replace

import numpy as np

BACKBONE = (96, 96, 96)

# The hidden layers of a manager over other models' predictions.
COLUMNS_TRUNK = (32, 32)

# How many experts there are where the number is neither given nor chosen.
N_EXPERTS = 4

# Below this many rows one held-out set is too noisy to choose by, so there are two.
FEW_ROWS = 3_000


@dataclass(frozen=True)
class Recipe:
    """How a network is started and trained.

    Attributes:
        rate: the peak learning rate.
        decay: the weight decay over the whole schedule, in e-folds at the peak rate.
        sparsity: how much of that decay also acts on each feature's relevance.
        frequency, amplitude: of the trunk's periodic functions at the start.
        selective: whether each feature's relevance is fixed at what a random forest finds.
        residual: whether a network with regions learns what a linear model in each leaves.
        linear: whether it keeps that model as its prediction, and learns only the spread.
        rotated: whether the optimizer turns to the eigenbasis of the gradients.
        length: its share of the usual number of steps.
        epochs: how many times in the schedule the network is scored.
    """

    rate: float
    decay: float
    sparsity: float = 0.0
    frequency: float = 1.0
    amplitude: float = 0.3
    selective: bool = False
    residual: bool = False
    linear: bool = False
    rotated: bool = True
    length: float = 1.0
    steps: int = 0
    batch_size: int = 0
    epochs: int = 0

    def schedule(self, n_rows: int, effort: float) -> "Recipe":
        """With a schedule for this many rows."""
        batch_size = (32, 128, 256, 1_024)[bisect((101, FEW_ROWS, 200_000), n_rows)]
        length = np.interp(
            np.log10(n_rows),
            (1.5, 2.8, 3.2, 3.9, 4.8, 6, 7),
            (250, 1_100, 1_100, 2_200, 2_800, 6_000, 30_000),
        )
        steps = max(4, round(float(length) * effort * self.length))
        return replace(
            self,
            steps=steps,
            batch_size=batch_size,
            epochs=2 if self.linear else int(np.clip(steps // 56, 2, 24)),
        )


RECIPES = {
    "smooth": Recipe(rate=0.008, decay=5.0, frequency=0.3, residual=True),
    "selective": Recipe(rate=0.008, decay=5.0, frequency=0.3, selective=True),
    "plain": Recipe(rate=0.012, decay=1.5, sparsity=1.0, frequency=1.0),
    "exact": Recipe(rate=0.015, decay=0.25, frequency=2.0, amplitude=1.0),
    "detailed": Recipe(rate=0.015, decay=2.0, frequency=24.0, amplitude=0.6),
    "linear": Recipe(rate=0.008, decay=5.0, frequency=0.3, residual=True, linear=True, length=0.25),
}
MANAGER = Recipe(rate=0.01, decay=2.0, sparsity=1.0, frequency=0.3)
COLUMNS_SMOOTH = Recipe(rate=0.004, decay=4.0, sparsity=1.0, rotated=False, length=0.6)
COLUMNS_SHARP = Recipe(rate=0.02, decay=0.25, rotated=False)
COLUMNS_SIGMA = Recipe(rate=0.02, decay=0.25, rotated=False, length=0.4)
LINEAR = Recipe(rate=0.02, decay=0.0)
SIGMA = Recipe(rate=0.01, decay=0.5)
FINE_TUNING = Recipe(rate=0.003, decay=0.0)
