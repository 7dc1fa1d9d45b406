"""The shape of an estimator's networks."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from moe import limits
from moe.data.schema import Schema
from moe.data.targets import Classes
from moe.fitting.recipes import Recipe
from moe.layers import Manager, MeanCommittee, Network, RegionalNetwork, RegionManager
from moe.layers.trunk import Trunk, silu
from moe.regions.partition import Partition

# A manager's planes and cells are filled up to a multiple of this, so that fits share programs.
_MANAGER_SIZE = 8


@dataclass(frozen=True)
class Design:
    """The shape of a network. Networks of equal design share their compiled programs.

    Attributes:
        partition: regions that are already found, in place of a manager that learns.
    """

    n_inputs: int
    n_numeric: int
    units: int
    classify: bool
    min_sigma: float
    n_experts: int
    backbone: tuple[int, ...]
    hidden: tuple[int, ...]
    gate: str = "softmax"
    top_k: int | None = None
    branches: int = 1
    dropout: float = 0.0
    expert_columns: tuple[int, ...] | None = None
    manager_columns: tuple[int, ...] | None = None
    partition: Partition | None = None

    @classmethod
    def of(
        cls, schema: Schema, n_experts: int, backbone: tuple[int, ...], hidden: tuple[int, ...]
    ) -> "Design":
        features, target = schema.features, schema.target
        floor = 1.0 if isinstance(target, Classes) else target.floor
        sizes = len(features.encoded_names), len(features.numeric), target.units
        return cls(*sizes, schema.classify, floor, n_experts, backbone, hidden)

    @property
    def linear(self) -> bool:
        return not self.backbone and not self.hidden

    @property
    def n_classes(self) -> int | None:
        return self.units if self.classify else None

    @property
    def n_components(self) -> int:
        """How many Gaussians shape the distribution in each region. Classes need no shape."""
        return 1 if self.classify else 4 if self.n_experts == 1 else 3

    @property
    def channels(self) -> int:
        """Periodic functions for each number: fewer as the table widens, to bound the cost."""
        return min(4, 200 // max(1, self.n_numeric))

    @property
    def n_parameters(self) -> int:
        shared = (self.n_inputs + self.channels * self.n_numeric, *self.backbone)
        own = (self.backbone[-1] if self.backbone else self.n_inputs, *self.hidden, self.units)
        return int(np.dot(shared[:-1], shared[1:]) + self.n_experts * np.dot(own[:-1], own[1:]))

    def build(self, recipe: Recipe, seed: int) -> Network:
        limits.check(
            "Weights in a network", self.n_parameters, limits.PARAMETERS, "Make it smaller."
        )
        shared: dict[str, Any] = {
            "hidden": self.hidden,
            "units": self.units,
            "n_classes": self.n_classes,
            "backbone": self._make_trunk(recipe, seed) if self.backbone else None,
            "expert_features": self.expert_columns,
            "dropout": self.dropout,
            "min_sigma": self.min_sigma,
            "seed": seed,
        }
        network: Network
        if self.partition is None:
            gated = self.n_experts > 1
            network = Network(
                self.n_experts,
                top_k=self.top_k if gated else None,
                manager_features=self.manager_columns if gated else None,
                activation=silu,
                manager=self._make_manager(seed + 1),
                **shared,
            )
            network.build((None, self.n_inputs))
            heads = [*network.experts.weights, *network.manager.weights[-2:]]
        else:
            size = _MANAGER_SIZE * math.ceil(max(self.partition.above.shape) / _MANAGER_SIZE)
            manager = RegionManager(self.n_experts, size)
            network = RegionalNetwork(manager, self.n_components, **shared)
            network.build((None, self.n_inputs))
            manager.set_partition(**vars(self.partition))
            heads = network.experts.weights
        if self.backbone and not self.hidden:
            for head in heads:
                head.assign(0.15 * head)
        return network

    def _make_trunk(self, recipe: Recipe, seed: int) -> Trunk:
        columns = self.expert_columns or range(self.n_inputs)
        n_numeric = sum(column < self.n_numeric for column in columns)
        waves = self.channels, recipe.frequency, recipe.amplitude
        return Trunk(self.backbone, n_numeric, *waves, seed, self.dropout)

    def _make_manager(self, seed: int) -> Manager | MeanCommittee:
        if self.gate == "uniform" and self.n_experts > 1:
            return MeanCommittee()
        shared = self.backbone and not (self.expert_columns or self.manager_columns)
        hidden = () if shared or self.linear else (32,)
        branches = min(self.branches, self.n_experts)
        return Manager(self.n_experts, hidden, branches=branches, activation=silu, seed=seed)
