"""The whole fit of a mixture whose experts learn together with their manager."""

from dataclasses import replace

from moe.data.encoded import Dataset
from moe.fitting import recipes
from moe.fitting.counting import choose_count
from moe.fitting.joint import fit_jointly
from moe.fitting.posteriors import Sampling, fit_posterior
from moe.fitting.settings import Fitted, Settings
from moe.fitting.stages import fine_tune


def fit_mixture(
    settings: Settings,
    rows: Dataset,
    *,
    choose_experts: bool,
    n_networks: int | None,
    sampling: Sampling | None,
    gate_rows: Dataset | None,
) -> Fitted:
    """Choose the number of experts, train or sample the networks, and tune the manager."""
    findings = {}
    if choose_experts:
        count, findings["evidence"] = choose_count(settings, rows)
        settings = replace(settings, design=replace(settings.design, n_experts=count))
    if sampling:
        fitted = fit_posterior(settings, rows, n_networks, sampling)
    else:
        fitted = fit_jointly(settings, rows, n_networks)
    if gate_rows is not None:
        network = fitted.ensemble.network
        tuned = fine_tune(settings, gate_rows, network, recipes.FINE_TUNING, "manager")
        fitted = tuned.inherit_from(fitted)
    return replace(fitted, findings=findings | fitted.findings)
