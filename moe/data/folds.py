"""Dividing labelled rows into folds."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from moe.data.keys import spread_positions
from moe.data.sample import Sample
from moe.errors import InputError, argument
from moe.randomness import create_rng


def fold_numbers(
    sample: Sample, folds: int, classify: bool, seed: int, remedy: str | None = None
) -> NDArray:
    """Each row's fold. Groups and copies stay together, and classes and sources are spread."""
    strata = np.zeros(len(sample), int)
    for column in (sample.sources, sample.y if classify else None):
        if column is not None:
            strata = strata * len(sample) + pd.factorize(column)[0]
    place = spread_positions(sample.units, strata, create_rng("folds", seed, folds))
    distinct, rank = np.unique(place, return_inverse=True)
    if len(distinct) < folds:
        unit = "different rows" if sample.groups is None else f'groups in "{sample.groups.name}"'
        remedy = remedy or f"a {argument('control')} file"
        raise InputError(
            f"There are {len(distinct)} {unit}, and the split needs {folds}. Give more, or "
            f"{remedy}."
        )
    return rank * folds // len(distinct)
