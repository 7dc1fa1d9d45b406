"""Mixtures of experts for Keras and tabular data.

Names load on first use, so that `import moe` does not wait for TensorFlow.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from moe.estimators import (
        CommitteeClassifier,
        CommitteeRegressor,
        GatedClassifier,
        GatedRegressor,
        MoEClassifier,
        MoERegressor,
        load,
    )
    from moe.layers import MixtureOfExperts

__all__ = [
    "CommitteeClassifier",
    "CommitteeRegressor",
    "GatedClassifier",
    "GatedRegressor",
    "MixtureOfExperts",
    "MoEClassifier",
    "MoERegressor",
    "load",
]

_MODULES = (
    "callbacks",
    "datasets",
    "estimators",
    "evaluation",
    "inspection",
    "layers",
    "losses",
    "tables",
    "training",
)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"moe.{name}")
    if name in __all__:
        home = "layers" if name == "MixtureOfExperts" else "estimators"
        return getattr(import_module(f"moe.{home}"), name)
    raise AttributeError(f"module 'moe' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_MODULES, "__version__"])
