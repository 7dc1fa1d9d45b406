"""Generated data. Nothing here imports TensorFlow."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from moe.datasets import air_showers, toy_problem
from moe.datasets.air_showers import eas, kascade_energy
from moe.datasets.toy_problem import toy
from moe.physics.spectra import Spectrum, spectrum_weights

__all__ = ["BUILT_IN", "Spectrum", "eas", "kascade_energy", "spectrum_weights", "toy"]


@dataclass(frozen=True)
class BuiltIn:
    """A data set that the command line knows by name.

    Attributes:
        rows: how many "train" and "control" rows it has.
        truth: columns that are never features. The first is the default target.
        units: of the columns that have any.
    """

    generate: Callable[..., pd.DataFrame]
    rows: dict[str, int]
    truth: tuple[str, ...]
    units: dict[str, str]


BUILT_IN = {
    "toy": BuiltIn(toy, {"train": 30_000, "control": 100_000}, (toy_problem.TARGET, "source"), {}),
    "eas": BuiltIn(
        eas, {"train": 30_000, "control": 100_000}, air_showers.TRUTH, {"lgE": "lg eV", "Ze": "deg"}
    ),
}
"""The data sets that the command line knows by name, each with its generator and its sizes."""
