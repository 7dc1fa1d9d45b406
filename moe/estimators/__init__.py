"""Estimators for tables, by scikit-learn's conventions."""

from pathlib import Path

from moe.errors import InputError
from moe.estimators.base import Estimator, restore_estimator
from moe.estimators.committees import CommitteeClassifier, CommitteeRegressor
from moe.estimators.distribution import MixtureDistribution
from moe.estimators.gated import GatedClassifier, GatedRegressor
from moe.estimators.mixtures import MoEClassifier, MoERegressor
from moe.files import PathLike
from moe.io.model_file import DAMAGED
from moe.io.saving import load_model

__all__ = [
    "CommitteeClassifier",
    "CommitteeRegressor",
    "GatedClassifier",
    "GatedRegressor",
    "MixtureDistribution",
    "MoEClassifier",
    "MoERegressor",
    "load",
]

_KINDS = (
    *(MoERegressor, CommitteeRegressor, GatedRegressor),
    *(MoEClassifier, CommitteeClassifier, GatedClassifier),
)


def load(path: PathLike) -> Estimator:
    """Load a fitted estimator from a file.

    Args:
        path: A `.keras` file that an estimator's `save` or a `moe` command wrote.

    Returns:
        An estimator of the class that was saved, ready to predict.
    """
    saved = load_model(Path(path))
    try:
        return restore_estimator({kind.__name__: kind for kind in _KINDS}[saved.estimator], saved)
    except (KeyError, TypeError) as error:
        raise InputError(DAMAGED.format(path)) from error
