"""Training every method of a comparison on the same rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

import moe
from moe import checks
from moe.cluster import spread_logged
from moe.data.expert_columns import ExpertColumns, find_expert_columns
from moe.data.sample import Sample
from moe.errors import InputError, argument
from moe.estimators.committees import Committee
from moe.evaluation.baselines import fit_trees, make_column_baselines
from moe.files import file_name
from moe.fitting.adaptation import Adaptation
from moe.fitting.watching import OpenRun
from moe.method_names import choose_methods, is_chosen

# Jobs that start together have different programs, so neither waits long.
_FIRST_JOBS = ("posterior", "single", "trees", "joint:cooperative", "gated:cooperative", "joint")


@dataclass(frozen=True, kw_only=True)
class MethodSettings:
    """Which methods a comparison has, and how they are trained.

    Attributes:
        expert_columns: features that hold other models' predictions. These are then the members.
        methods: those to run, by name or by kind, such as "gated". By default, all.
        posteriors: each adds a method.
        measured: unlabelled rows. All methods but the members and their fixed committees are
            trained for that population.
    """

    classify: bool = False
    n_experts: int = 4
    expert_columns: Sequence[str] = ()
    methods: Sequence[str] = ()
    posteriors: Sequence[str] = ()
    measured: pd.DataFrame | None = None
    effort: float = 1.0
    log_target: bool = False
    keep_outliers: bool = False
    seed: int = 0
    logdir: Path | None = None
    verbose: int = 0

    def find_experts(self, rows: Sample) -> ExpertColumns:
        return {n: find_expert_columns(n, rows, self.classify) for n in self.expert_columns}

    def estimator_params(self, method: str, logdir: Path | None) -> dict[str, Any]:
        return {
            "effort": self.effort,
            "log_target": self.log_target,
            # The comparison has screened all rows together, which a fold alone could not repeat.
            "keep_outliers": True,
            "random_state": self.seed,
            "logdir": logdir and OpenRun(logdir / file_name(method)),
        }


def train_methods(
    train: Sample, gate_data: Sample | None, adaptation: Adaptation | None, settings: MethodSettings
) -> dict[str, Any]:
    """The fitted model of each method, by name. It is never given the control rows.

    One recipe is chosen, by the committee's networks on held-out training rows, and all networks
    use it. The committee, the single network and the joint mixtures are of one size.
    """
    chosen = choose_methods(settings.methods, settings.posteriors, settings.expert_columns)
    jobs = [name for name in chosen if not is_chosen(name, ("network", "expert", "mean"))]
    if settings.expert_columns:
        jobs = [name for name in jobs if name != "median"]
    jobs.sort(key=lambda name: [is_chosen(name, [one]) for one in _FIRST_JOBS], reverse=True)
    total, quiet = len(jobs) + 1, not settings.verbose
    with tqdm(total=total, desc="training", unit="method", disable=quiet, leave=False) as bar:
        found = _train_members(train, gate_data, settings, chosen)
        bar.update()
        mean = None if settings.expert_columns else found.get("mean")
        job = partial(
            _train_method, train, gate_data, adaptation, mean, replace(settings, measured=None)
        )
        for models in spread_logged(job, jobs, settings.logdir, bar.update):
            found |= models
    if lacking := [name for name in chosen if not any(is_chosen(m, [name]) for m in found)]:
        raise InputError(
            f"There is no {lacking[0]}. The members are {checks.listing(filter(is_member, found))}."
        )
    return {m: found[m] for name in chosen for m in found if is_chosen(m, [name])}


def is_member(method: str) -> bool:
    return is_chosen(method, ("network", "expert"))


def _train_members(
    train: Sample, gate_data: Sample | None, settings: MethodSettings, chosen: list[str]
) -> dict[str, Any]:
    """The members, and those of their committees that come with them."""
    if settings.expert_columns:
        if gate_data is not None:
            raise InputError(
                f"With expert columns every row is the manager's. Drop {argument('gate_data')}."
            )
        return dict(
            make_column_baselines(
                settings.find_experts(train), train, settings.classify, settings.log_target
            )
        )
    if chosen == ["trees"]:
        return {}
    committee = moe.CommitteeClassifier if settings.classify else moe.CommitteeRegressor
    params = settings.estimator_params("mean", settings.logdir if "mean" in chosen else None)
    mean = committee(settings.n_experts, **params)
    mean.fit(train.x, train.y, train.weight, train.sources, train.groups)
    names = mean.sources_ or [str(k + 1) for k in range(mean.n_experts_)]
    return {f"network:{name}": mean.member(k) for k, name in enumerate(names)} | {"mean": mean}


def _train_method(
    train: Sample,
    gate: Sample | None,
    adaptation: Adaptation | None,
    mean: Committee | None,
    settings: MethodSettings,
    method: str,
    logdir: Path | None,
) -> dict[str, Any]:
    kind, _, option = method.partition(":")
    if kind == "trees":
        rows = train if gate is None else _join_rows(train, gate)
        rows = adaptation.reweight(rows) if adaptation else rows
        return {
            method: fit_trees(
                rows, settings.classify, settings.effort, settings.seed, settings.log_target
            )
        }
    mixture = moe.MoEClassifier if settings.classify else moe.MoERegressor
    params = settings.estimator_params(method, logdir)
    gating: dict[str, Any] = {"gate": "constant"} if kind == "stacked" else {"loss": option}
    pooled = {"X": train.x, "y": train.y, "sample_weight": train.weight, "groups": train.groups}
    pooled |= {"measured": adaptation} if kind != "median" else {}
    gate_rows = None if gate is None else (gate.x, gate.y, gate.weight, gate.groups)
    params |= {"recipe": mean.recipe_} if mean else {}
    if kind == "single":
        model = mixture(1, gate="uniform", n_networks=1, **params).fit(**pooled)
        if gate_rows is None:
            return {method: model}
        tuned = model.tuned(*gate_rows, **settings.estimator_params("single:tuned", logdir))
        return {method: model, "single:tuned": tuned}
    if mean is None:
        gated = moe.GatedClassifier if settings.classify else moe.GatedRegressor
        return {method: gated(list(settings.expert_columns), **gating, **params).fit(**pooled)}
    frozen = {**pooled, "sources": train.sources, "experts": mean}
    if kind == "median":
        return {method: type(mean)(mean.n_experts_, rule="median", **params).fit(**frozen)}
    if kind == "posterior":
        model = mixture(mean.n_experts_, posterior=option, n_networks=2, **params)
        return {method: model.fit(**pooled)}
    model = mixture(mean.n_experts_, n_networks=1, **gating, **params)
    return {method: model.fit(**(pooled if kind == "joint" else frozen), gate_data=gate_rows)}


def _join_rows(*parts: Sample) -> Sample:
    """The rows of several tables as one, each table with weights of mean 1."""
    each = []
    for part in parts:
        weight = pd.Series(part.weights / part.weights.mean(), part.y.index)
        groups = pd.Series(None if part.groups is None else part.groups, part.y.index, object)
        each.append(Sample(part.x, part.y, weight, groups=groups))
    return Sample.joined(each)
