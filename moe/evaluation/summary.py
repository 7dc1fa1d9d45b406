"""A comparison's results for people to read."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from moe.data.sample import Sample
from moe.estimators.base import Estimator
from moe.evaluation.predictions import Prediction
from moe.evaluation.scores import LEVEL, main_score, scores_of
from moe.evaluation.separation import describe_cuts, tabulate_separation
from moe.method_names import is_chosen
from moe.nature.agreement import REJECTED_BELOW, combine_p_values

_NAMES = {
    "rmsd": "RMSD",
    "log_loss": "log loss",
    "relative_error": "relative error",
    "error_rate": "error rate",
    "auc": "AUC",
}
_LOG_RMSD = "RMSD in log10"
_METHODS = {
    "mean": "the mean committee",
    "median": "the median committee",
    "stacked": "the best constant weights",
    "trees": "boosted trees",
}


def headline_method(results: pd.DataFrame) -> str:
    """The method that stands for gating: the one whose loss is the score. It is fixed beforehand,
    since the best of six on the control rows would flatter gating.

    If that one did not run, it is the next in a fixed order.
    """
    loss = "cooperative" if "rmsd" in results else "likelihood"
    order = (f"gated:{loss}", "gated", f"joint:{loss}", "joint", "stacked", "mean", "single")
    found = (method for name in order for method in results.method if is_chosen(method, [name]))
    return next(found, results.method.iloc[-1])


def describe_method(method: str) -> str:
    return _METHODS.get(method, method)


def verdict(results: pd.DataFrame, pairs: Sequence[pd.DataFrame] = ()) -> list[str]:
    """Whether gating won, lost or tied, and then how a single network did.

    Args:
        pairs: tables that pair the headline method with further rivals.
    """
    score, rows, digits = main_score(results), results.set_index("method"), _count_decimals(results)
    method = headline_method(results)
    text = {name: f"{value:.{digits}f}" for name, value in rows[score].items()}

    def format_difference(own: pd.Series) -> str:
        return (
            f"(difference {own.difference:+.{digits}f}, {LEVEL:.0%} interval "
            f"{own.difference_low:+.{digits}f} to {own.difference_high:+.{digits}f})"
        )

    own, scored = rows.loc[method], f"{method} has {name_main_score(results)} {text[method]}"
    if not (is_chosen(method, ("gated", "joint")) and own.outcome):
        return [f"Gating was not compared with a rival: {scored}."]
    lines = [
        f"Gating {own.outcome}: {scored} against {text[own.against]} for "
        f"{describe_method(own.against)} {format_difference(own)}."
    ]
    for own in (pair.set_index("method").loc[method] for pair in pairs):
        lines.append(
            f"It {own.outcome} against {describe_method(own.against)}: {own.against} has "
            f"{text[own.against]} {format_difference(own)}."
        )
    single = "single:tuned" if "single:tuned" in text else "single"
    if single in text and (joint := method.replace("gated", "joint")) in text:
        lines.append(
            f"One network as large as the committee ({single}) has {text[single]}, and experts "
            f"trained with their manager ({joint}) have {text[joint]}."
        )
    return lines


def describe_control(
    model: Estimator, control: Sample, efficiencies: Sequence[float], units: str | None = None
) -> list[str]:
    """One model's scores with their intervals, and the cuts that were asked for."""
    prediction = Prediction.of(model, control)
    names = _NAMES | ({"rmsd": _LOG_RMSD} if prediction.log else {})
    found = (
        "{} {:.4g} ({:.4g} to {:.4g})".format(names[name], score.value, *score.interval)
        for name, score in scores_of(prediction, control, units).items()
        if not math.isnan(score.value)
    )
    lines = [f"On {len(control):,} control rows: {', '.join(found)}"]
    if efficiencies:
        lines += describe_cuts(tabulate_separation({"": prediction}, control, efficiencies), "")
    return lines


def name_main_score(results: pd.DataFrame) -> str:
    return _LOG_RMSD if "rmsd_of" in results else _NAMES[main_score(results)]


def weights_line(weights: pd.Series, gate_varies: bool) -> str:
    each = ", ".join(f"{name} {weight:.2f}" for name, weight in weights.items())
    if gate_varies:
        return f"The gate beats the best constant weights ({each}) on held-out rows."
    return f"The gate keeps the best constant weights ({each}): held-out rows show no gain beyond."


def convergence_line(found: dict[str, Any]) -> str:
    """A Langevin model's `convergence_` in words."""
    chains, share = found["chains"], found.get("disagreeing", 0)
    # Models of version 0.1 hold no verdict, and only their worst row can vouch for the others.
    agree = found.get("agree", found["worst_r_hat"] <= 1.1)
    subject = "chain has" if chains == 1 else f"{chains} chains have"
    line = (
        f"Langevin's {subject} a split R-hat of {found['r_hat']:.2f} (worst row "
        f"{found['worst_r_hat']:.2f})"
    )
    if agree:
        return f"{line}: they agree."
    finding = (
        f"the samples differ on {share:.0%} of rows" if share > 0.005 else "the samples differ"
    )
    if agree is None:
        finding = "there are too few chains or samples to show agreement"
    return (
        f"{line}: {finding}. Use them as an ensemble, not as the posterior: their average is a "
        "fair prediction, but their spread is no credible interval."
    )


def format_results(results: pd.DataFrame) -> pd.DataFrame:
    """The results as a narrow table of text."""
    score, digits = main_score(results), _count_decimals(results)

    def format_interval(name: str, sign: str = "") -> list[str]:
        ends = zip(results[f"{name}_low"], results[f"{name}_high"], strict=True)
        return [f"{low:{sign}.{digits}f} to {high:{sign}.{digits}f}" for low, high in ends]

    table = {
        "method": results.method,
        name_main_score(results): [f"{value:.{digits}f}" for value in results[score]],
        f"{LEVEL:.0%} interval": format_interval(score),
    }
    for other in ("relative_error", "error_rate", "auc"):
        if other in results and results[other].notna().any():
            table[_NAMES[other]] = [f"{value:.4f}" for value in results[other]]
    table[f"minus {results.against[0]}"] = pd.Series(format_interval("difference", "+")).where(
        results.outcome != "", ""
    )
    table["outcome"] = results.outcome
    return pd.DataFrame(table)


def format_spectrum(table: pd.DataFrame) -> pd.DataFrame:
    """The counts of `unfold` as a narrow table of text."""

    def format_range(low: str, high: str, style: str = ",.0f") -> list[str]:
        ends = zip(table[low], table[high], strict=True)
        return ["" if math.isnan(a) else f"{a:{style}} to {b:{style}}" for a, b in ends]

    text = {
        "class": table["class"],
        "bin": format_range("bin_low", "bin_high", "g"),
        "count": ["" if math.isnan(count) else f"{count:,.0f}" for count in table["count"]],
        "68% interval": format_range("low", "high"),
    }
    if "model_low" in table:
        text["over the sources"] = format_range("model_low", "model_high")
    return pd.DataFrame(text | {"note": table.note})


def describe_goodness(composition: pd.DataFrame) -> str:
    """Whether a mixture of the simulated classes is like the measured events, in every bin."""
    fits = composition.drop_duplicates(["bin_low"] if "bin_low" in composition else ["p_value"])
    if not len(p_values := fits.p_value.dropna()):
        return "There are too few events to test the goodness of fit."
    p_value = combine_p_values(p_values.min(), len(p_values))
    if p_value < REJECTED_BELOW:
        return (
            f"The fit is bad (p = {p_value:.2g}): no mixture of the simulated classes is like the "
            "measured events, so the intervals below do not hold. moe check says where they differ."
        )
    return f"The goodness of fit is p = {p_value:.2g}."


def as_text(table: pd.DataFrame) -> str:
    widths = [max(len(str(cell)) for cell in (name, *table[name])) for name in table]
    lines = [list(table.columns), *table.to_numpy(object).tolist()]
    return "\n".join(
        "  ".join(f"{c!s:<{w}}" for c, w in zip(line, widths, strict=True)).rstrip()
        for line in lines
    )


def _count_decimals(results: pd.DataFrame) -> int:
    """Decimals that show the best score to four figures."""
    return max(0, 3 - math.floor(math.log10(results[main_score(results)].min() or 1)))
