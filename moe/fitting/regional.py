"""The default fit: first the regions, and then networks that all share their manager."""

from dataclasses import replace

from moe.data.encoded import Dataset
from moe.data.features import Features
from moe.fitting.joint import fit_jointly
from moe.fitting.settings import Fitted, Settings
from moe.regions.choosing import find_regions
from moe.regions.rows import Inputs


def fit_regions_first(
    settings: Settings,
    rows: Dataset,
    *,
    features: Features,
    count: int | None,
    n_networks: int | None,
) -> Fitted:
    """Find `count` regions, or as many as there are, and train the networks under them."""
    design = settings.design
    inputs = Inputs(features, design.manager_columns, design.expert_columns)
    regions = find_regions(inputs, rows, design.n_classes, count, settings.seed)
    if settings.watch:
        settings.watch.history.stages = regions.stages
    design = replace(design, n_experts=regions.partition.n_regions, partition=regions.partition)
    fitted = fit_jointly(replace(settings, design=design), rows, n_networks)
    findings = {"evidence": regions.evidence, "reproducibility": regions.reproducibility}
    return replace(fitted, findings=findings)
