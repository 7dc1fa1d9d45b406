"""Keras layers. Importing this module registers them for `keras.saving.load_model`."""

from moe.layers.columns import ColumnExperts, ColumnNetwork
from moe.layers.committees import MeanCommittee, MedianCommittee
from moe.layers.dense import MixtureDense
from moe.layers.experts import Experts
from moe.layers.manager import Manager
from moe.layers.mixture import MixtureOfExperts
from moe.layers.network import Ensemble, Network
from moe.layers.regional import RegionalNetwork, RegionManager
from moe.layers.routing import TopK
from moe.layers.trunk import Trunk

__all__ = [
    "ColumnExperts",
    "ColumnNetwork",
    "Ensemble",
    "Experts",
    "Manager",
    "MeanCommittee",
    "MedianCommittee",
    "MixtureDense",
    "MixtureOfExperts",
    "Network",
    "RegionManager",
    "RegionalNetwork",
    "TopK",
    "Trunk",
]
