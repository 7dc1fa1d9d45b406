"""The reports on a comparison and on one model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from moe import checks
from moe.evaluation.agreement_report import make_adaptation_sections
from moe.evaluation.analysis import Analysis
from moe.evaluation.comparison import Comparison
from moe.evaluation.decomposition import committee_curve, error_correlation, explanation, one_hot
from moe.evaluation.methods import is_member
from moe.evaluation.plots import plot_committee
from moe.evaluation.story import Story
from moe.evaluation.summary import format_results, name_main_score
from moe.inspection import Account
from moe.inspection.page import Report, Section
from moe.inspection.style import Picture, with_unit
from moe.method_names import explain_method

_LEAST_ROWS = 2

_GATING = (
    "A gated model has several experts, and a manager that weights their answers for each row. "
    "Those weights are the gate."
)
_SCORES = {
    "RMSD": "The RMSD is the root of the mean squared error",
    "RMSD in log10": "The RMSD is the root of the mean squared error of the common logarithm",
    "log loss": "The log loss is the mean of −ln of the probability given to the true class",
}
_ROW_FLAGS = {
    "where": "Only rows with {} were used.",
    "weight": "Rows are weighted by {}.",
    "reweight": "The spectrum was reweighted ({}).",
    "source": "One network was trained for each value of {}.",
    "group": "Rows that share their {} were kept together.",
}


def make_comparison_report(
    story: Story, analysis: Analysis, name: str, row_flags: Mapping[str, Any]
) -> Report:
    comparison, main = story.comparison, story.main
    rows = f"{len(comparison.control):,}"
    if comparison.folds is None:
        scored = f"All methods are scored on {rows} control rows that none of them trained on."
    else:
        n_folds = comparison.folds.max() + 1
        scored = f"Each of the {rows} rows is scored by models that never saw it ({n_folds} folds)."
    control, classes = comparison.control, comparison.predictions[main].classes
    task = _describe_task(str(control.y.name), classes, list(control.x), story.units)
    flags = [text.format(row_flags[flag]) for flag, text in _ROW_FLAGS.items() if flag in row_flags]
    meaning = explain_method(main)
    introduction = [
        " ".join([task, scored, *flags]),
        f"A committee combines several models, its members, by one fixed rule. {_GATING} "
        f"The verdict is about {main} ({meaning[0].lower()}{meaning[1:-1]}). "
        f"{_SCORES[name_main_score(comparison.results)]}, so lower is better.",
    ]
    sections = [
        _make_results_section(story),
        *(story.accounts[main].make_sections(["truth"]) if main in story.accounts else []),
        _make_errors_section(f"Errors of {main}, on all {rows} scored rows", analysis, main),
        *(make_adaptation_sections(comparison.adaptation) if comparison.adaptation else []),
        *([_make_committee_section(comparison)] if any(map(is_member, comparison.models)) else []),
    ]
    if others := {m: account for m, account in story.accounts.items() if m != main}:
        sections.append(_make_other_gates_section(others))
    title = f"Gated experts against fixed committees on {name}"
    return Report(title, introduction, comparison.verdict, sections)


def make_model_report(account: Account, analysis: Analysis | None, n_rows: int) -> Report:
    """The report on a model whose errors, if there are any, were measured on so many rows."""
    view = account.view
    inputs = view.features if view.inputs is None else view.inputs
    targets = checks.listing(view.target_names or [view.target_name])
    task = _describe_task(targets, view.classes or [], list(inputs), view.units)
    introduction = [task, _GATING + f" {_SCORES[view.error_name]}." * view.scored]
    # The confusion of classes is among the errors.
    sections = account.make_sections(["truth"] if view.classes else [], has_summary=False)
    if analysis is not None:
        title = f"Errors on all {n_rows:,} rows"
        sections.append(_make_errors_section(title, analysis, view.model_name))
    title = f"What the gate of {view.model_name} learned"
    return Report(title, introduction, account.summary, sections)


def _describe_task(
    target: str, classes: Sequence[object], features: list[str], units: Mapping[str, str]
) -> str:
    kind = f", which is one of {checks.listing(classes)}," if classes else ""
    count = f"{len(features):,} columns" if len(features) > 1 else "one column"
    listed = checks.listing(with_unit(name, units) for name in features)
    return f"The task is to predict {with_unit(target, units)}{kind} from {count}: {listed}."


def _make_results_section(story: Story) -> Section:
    results = story.comparison.results
    table = format_results(results)
    table["method"] = [f"{method}\n{explain_method(method)}" for method in results.method]
    note = (
        f"The last columns give the 95% interval of each method's {name_main_score(results)} minus "
        f"that of {results.against[0]} on the same rows. It won or lost if that excludes 0."
    )
    return Section("The methods and their scores", [], table, [], {"results": story.scores}, [note])


def _make_errors_section(title: str, analysis: Analysis, method: str) -> Section:
    cuts = analysis.describe_cuts(method)
    text = ["Cuts on the probability of a class, with 95% intervals:", *cuts] if cuts else []
    return Section(title, text, pictures=analysis.pictures)


def _make_other_gates_section(accounts: Mapping[str, Account]) -> Section:
    lines = [
        (method, account.describe().partition("\n")[2]) for method, account in accounts.items()
    ]
    title = f"The other gates, on {next(iter(accounts.values())).view.rows_name}"
    return Section(title, table=pd.DataFrame(lines, columns=["method", "gate"]))


def _make_committee_section(comparison: Comparison) -> Section:
    members = {
        m.partition(":")[2]: one for m, one in comparison.predictions.items() if is_member(m)
    }
    title, answered = "What averaging can gain", np.all([m.answered for m in members.values()], 0)
    if len(members) < 2 or answered.sum() < _LEAST_ROWS:
        return Section(title, ["Too few control rows have a prediction from several members."])
    rows, members = comparison.control[answered], {n: m[answered] for n, m in members.items()}
    first = next(iter(members.values()))
    classes = first.classes
    each = [
        m.to_scored_units(m.value) if m.probabilities is None else m.probabilities
        for m in members.values()
    ]
    outputs = np.stack(each, axis=1)
    errors = (
        outputs,
        one_hot(rows.y, classes) if classes else first.to_scored_units(rows.y),
        rows.weights,
    )
    curve, correlation = committee_curve(*errors), error_correlation(*errors)
    picture = Picture(plot_committee(curve, correlation, list(members)))
    return Section(title, explanation(curve, correlation), pictures={"committee": picture})
