"""New networks, started from what their rows show at little cost."""

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

from moe.data.encoded import Dataset
from moe.fitting.design import Design
from moe.fitting.recipes import Recipe
from moe.layers import Network, RegionalNetwork
from moe.regions.linear import fit_linear_experts
from moe.regions.rows import Rows

_FOREST_ROWS, _FOREST_FEATURES, _TREES = 4_000, 20, 30
_LINEAR_ROWS, _LINEAR_OUTPUTS, _LINEAR_CELLS = 20_000, 2 * 10**6, 2 * 10**7


def start_network(design: Design, recipe: Recipe, rows: Dataset, seed: int) -> Network:
    network = design.build(recipe, seed)
    if recipe.selective and network.backbone is not None:
        network.backbone.relevance.assign(_estimate_relevance(design, rows, seed)[:, None])
    if isinstance(network, RegionalNetwork):
        spread = _start_linear_experts(network, design, rows) if recipe.residual else 1.0
        network.correction.assign(np.array([not recipe.linear], "float32"))
        if not design.classify:
            network.spread_components(max(spread, design.min_sigma))
    return network


def _start_linear_experts(network: RegionalNetwork, design: Design, rows: Dataset) -> float:
    """Fit each region's linear model, and give the root mean square of what they leave."""
    assert design.partition is not None
    n_outputs = design.n_experts * design.units
    most = min(_LINEAR_ROWS, _LINEAR_OUTPUTS // n_outputs, _LINEAR_CELLS // design.n_inputs)
    sample = Rows.of(rows.sample(max(most, 500)), design.n_classes)
    planes = fit_linear_experts(sample, design.partition, design.expert_columns)
    network.set_linear_experts(planes)
    outputs = planes[..., :-1] @ sample.x.T + planes[..., -1:]
    errors = design.partition.compute_gate(sample.x) * ((outputs - sample.target) ** 2).mean(axis=1)
    return float(np.sqrt(np.average(errors.sum(axis=0), weights=sample.weights)))


def _estimate_relevance(design: Design, rows: Dataset, seed: int) -> NDArray:
    """A scale for each of the trunk's inputs, from its importance in a small random forest."""
    sample = rows.sample(_FOREST_ROWS)
    x = sample.x if design.expert_columns is None else sample.x[:, design.expert_columns]
    forest = (ExtraTreesClassifier if design.classify else ExtraTreesRegressor)(
        _TREES,
        max_features=min(_FOREST_FEATURES, (x.shape[1] + 1) // 2),
        min_samples_leaf=8,
        n_jobs=1,
        random_state=seed,
    )
    y = sample.y[:, 0] if sample.y.shape[1] == 1 else sample.y
    importance = forest.fit(x, y, sample.weight).feature_importances_ + 1e-9
    scales = np.sqrt(importance / importance.sum() * min(6.25, len(importance)))
    return scales.clip(0.02, 2).astype("float32")
