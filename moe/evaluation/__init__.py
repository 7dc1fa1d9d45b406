"""Judging models: the comparison of methods, the analyst's figures, and composition."""

from moe.evaluation.comparison import Comparison, compare, cross_validate
from moe.evaluation.decomposition import bias_variance, committee_curve, error_correlation
from moe.evaluation.plots import (
    plot_bias_resolution,
    plot_committee,
    plot_composition,
    plot_error_bars,
    plot_matrix,
    plot_results,
)
from moe.evaluation.splits import split_control
from moe.physics.composition import Events, composition
from moe.physics.resolution import (
    bias_resolution,
    confusion_matrix,
    coverage,
    migration_matrix,
    pulls,
)

__all__ = [
    "Comparison",
    "Events",
    "bias_resolution",
    "bias_variance",
    "committee_curve",
    "compare",
    "composition",
    "confusion_matrix",
    "coverage",
    "cross_validate",
    "error_correlation",
    "migration_matrix",
    "plot_bias_resolution",
    "plot_committee",
    "plot_composition",
    "plot_error_bars",
    "plot_matrix",
    "plot_results",
    "pulls",
    "split_control",
]
