"""Figures of the evaluation's tables. Each is one function that returns a Matplotlib figure."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.stats import norm

from moe.evaluation.scores import LEVEL
from moe.evaluation.summary import name_main_score
from moe.inspection.figures import share_matrix
from moe.inspection.style import WIDTH, canvas, colours, legend, plain, use_log_scale, wrap

# Fewer rows than this give a bias and a resolution that are mostly noise.
_LEAST_ROWS = 5


def plot_results(results: pd.DataFrame) -> Figure:
    """Draw each method's difference in error from the rival, with its 95% interval.

    Args:
        results: The `results` of a `Comparison`.
    """
    figure, (ax,) = canvas(size=(WIDTH, 0.18 * len(results) + 1.1))
    shades = {"won": "#0072B2", "lost": "#D55E00"}
    for place, row in enumerate(results.itertuples()):
        colour = shades.get(row.outcome, "0.35")
        ax.plot([row.difference_low, row.difference_high], [place, place], color=colour)
        ax.plot(row.difference, place, "o", color=colour, markersize=4)
    ax.axvline(0, color="0.6", linewidth=0.8)
    ax.set_yticks(range(len(results)), [plain(method, 22) for method in results.method], fontsize=9)
    score = name_main_score(results)
    ax.set_xlabel(
        f"{score} minus that of {plain(results.against[0], 16)},\nwith {LEVEL:.0%} intervals"
    )
    ax.locator_params("x", nbins=4)
    ax.set_ylim(len(results) - 0.4, -0.6)
    return figure


def plot_committee(curve: pd.DataFrame, correlation: NDArray, names: list[str]) -> Figure:
    """Draw how a committee's error falls with its size, and how its members' errors correlate.

    Args:
        curve: The table that `committee_curve` returns.
        correlation: The matrix that `error_correlation` returns.
        names: The members' names.
    """
    figure, (left, right) = canvas(rows=2, size=(WIDTH, 2.7))
    left.plot(curve.members, curve.error, "o-", color="#0072B2", label="measured")
    left.plot(curve.members, curve.ideal, "--", color="0.4", label="independent errors: 1/L")
    left.set(title="Averaging", xlabel="members in the mean, L", ylabel="mean squared error")
    left.set_ylim(bottom=0)
    left.xaxis.get_major_locator().set_params(integer=True)
    left.legend(frameon=False, loc="lower left")
    shades = right.imshow(
        correlation, cmap="Blues", vmin=min(0, correlation.min()), vmax=1, aspect="auto"
    )
    places, labels = range(min(len(names), 16)), [plain(name, 14) for name in names[:16]]
    size = 9 if len(labels) <= 8 else 7
    right.set_xticks(places, labels, rotation=40, ha="right", rotation_mode="anchor", fontsize=size)
    right.set_yticks(places, labels, fontsize=size)
    right.set_title("Correlation of errors")
    for (row, column), value in np.ndenumerate(correlation) if len(names) <= 6 else ():
        shade = "white" if value > 0.6 else "black"
        right.text(column, row, f"{value:.2f}", ha="center", va="center", color=shade, fontsize=8)
    figure.colorbar(shades, ax=right)
    return figure


def plot_bias_resolution(
    table: pd.DataFrame, name: str, units: str, lines: str = "group"
) -> Figure:
    """Draw the bias and the resolution against the true value.

    Args:
        table: The table that `bias_resolution` returns. Bins of under 5 rows are not drawn.
        name: The quantity's name, for the axis.
        units: The `units` that the table was made with.
        lines: The column of the table whose values each get a line.
    """
    figure, axes = canvas(rows=2, size=(WIDTH, 2.1), sharex=True)
    parts = list(table.groupby(lines, sort=False))[:16]
    for k, ((_, part), colour) in enumerate(zip(parts, colours(len(parts)), strict=True)):
        centres = _stagger(part, k, len(parts), units == "linear")
        for ax, column in zip(axes, ("bias", "resolution"), strict=True):
            shown, errors = part[column].where(part.rows >= _LEAST_ROWS), part[f"{column}_error"]
            ax.errorbar(centres, shown, errors, fmt="o-", color=colour, markersize=3, linewidth=1)
            if units != "difference":
                ax.yaxis.set_major_formatter(lambda value, _: f"{100 * value:g}%".replace("-", "−"))
    error = "estimate − truth" if units == "difference" else "estimate / truth − 1"
    axes[0].set(title=f"Bias and resolution of {error}", ylabel="median")
    axes[0].title.set_fontsize(10)
    axes[0].axhline(0, color="0.6", linewidth=0.8)
    axes[1].set(xlabel=wrap(f"true {name}"), ylabel="half of the\n68% range", ylim=(0, None))
    if units == "linear":
        use_log_scale(axes[1], "x", table.bin_low.min(), table.bin_high.max())
    else:
        axes[1].locator_params("x", nbins=6)
    legend(figure, [str(label) for label, _ in parts])
    return figure


def plot_matrix(matrix: pd.DataFrame, name: str, title: str) -> Figure:
    """Draw a migration or confusion matrix.

    Args:
        matrix: The table that `migration_matrix` or `confusion_matrix` returns.
        name: The target's name, for the axes.
        title: The figure's title.
    """
    figure, (ax,) = canvas(size=(WIDTH, 4.3 if len(matrix) > 6 else 3.4))
    share_matrix(ax, matrix.to_numpy(), list(matrix.index), list(matrix.columns))
    ax.set(xlabel=wrap(f"predicted {name}", 36), ylabel=wrap(f"true {name}", 32))
    figure.suptitle(plain(title, 44))
    return figure


def plot_roc(curves: pd.DataFrame, separation: pd.DataFrame, main: str) -> Figure:
    """The ROC curves of `tabulate_curves`, with the main method's intervals and the areas."""
    figure, (ax,) = canvas()
    areas = separation[separation.bin_low.isna()].drop_duplicates(["method", "class"])
    areas = areas.set_index(["method", "class"])
    parts, signal = _choose_lines(curves, main)
    labels = []
    for (name, part), colour in zip(parts, colours(len(parts)), strict=True):
        ax.plot(part.kept, part.background.where(part.background > 0), color=colour)
        if part.method.iloc[0] == main:
            band = part.background_low, part.background_high
            ax.fill_between(part.kept, *band, color=colour, alpha=0.2, linewidth=0)
        area = areas.loc[part.method.iloc[0], part["class"].iloc[0]]
        labels.append(f"{name[:18]}: AUC {area.auc:.3f} ± {(area.auc_high - area.auc_low) / 2:.3f}")
    passing = curves.background[curves.background > 0]
    ax.set(yscale="log", ylim=(min([0.1, *passing]) / 2, 1), xlim=(0, 1), title="ROC curves")
    ax.set(xlabel=f"share of {signal} that is kept", ylabel="share of the rest that passes")
    legend(figure, labels)
    return figure


def plot_separation(table: pd.DataFrame, main: str, energy: str, is_linear: bool) -> Figure:
    """The AUC of `tabulate_separation` in each bin of the energy."""
    figure, (ax,) = canvas()
    binned = table.dropna(subset="bin_low").drop_duplicates(["method", "class", "bin_low"])
    parts, signal = _choose_lines(binned, main)
    for k, ((_, part), colour) in enumerate(zip(parts, colours(len(parts)), strict=True)):
        centres = _stagger(part, k, len(parts), is_linear)
        errors = np.clip([part.auc - part.auc_low, part.auc_high - part.auc], 0, None)
        ax.errorbar(centres, part.auc, errors, fmt="o-", color=colour, markersize=3)
    ax.set(
        xlabel=plain(energy, 40), ylabel=f"AUC of {signal}\nagainst the rest", title="Separation"
    )
    if is_linear:
        use_log_scale(ax, "x", binned.bin_low.min(), binned.bin_high.max())
    legend(figure, [name for name, _ in parts])
    return figure


def plot_calibration(table: pd.DataFrame, main: str) -> Figure:
    """A table of `tabulate_calibration`: how often a class occurs at each probability."""
    figure, (ax,) = canvas()
    parts, signal = _choose_lines(table[table.method == main], main)
    ax.axline((0, 0), slope=1, color="0.6", linewidth=0.8)
    for (_, part), colour in zip(parts, colours(len(parts)), strict=True):
        errors = np.abs([part.share - part.share_low, part.share_high - part.share])
        ax.errorbar(part.probability, part.share, errors, fmt="o", color=colour, markersize=4)
    ax.set(xlabel=f"predicted probability of {signal}", ylabel="share that is of that class")
    ax.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), title="Calibration")
    legend(figure, [name for name, _ in parts])
    return figure


def _stagger(bins: pd.DataFrame, line: int, n_lines: int, is_linear: bool) -> pd.Series:
    """Places in the bins at which the lines stand apart, so that their error bars can be told."""
    within, low, high = 0.3 + 0.4 * (line + 0.5) / n_lines, bins.bin_low, bins.bin_high
    return low * (high / low) ** within if is_linear else low + within * (high - low)


def _choose_lines(table: pd.DataFrame, main: str) -> tuple[list[tuple[str, pd.DataFrame]], str]:
    """The methods for the first of two classes, or the main method's classes; and what is kept."""
    classes = table["class"].unique()
    if len(classes) > 2:
        parts, signal = table[table.method == main].groupby("class", sort=False), "the class"
    else:
        # Of False and True, or 0 and 1, the second is the signal.
        chosen = classes[0] if isinstance(classes[0], str) else classes[-1]
        parts = table[table["class"] == chosen].groupby("method", sort=False)
        signal = plain(str(chosen), 20)
    return [(str(name), part) for name, part in parts], signal


def plot_error_bars(pulls: NDArray, weights: NDArray, coverage: pd.DataFrame) -> Figure:
    """Draw the pulls beside a unit Gaussian, and the coverage of central intervals.

    Args:
        pulls: The array that `pulls` returns, of shape (rows,).
        weights: The weight of each row.
        coverage: The table that `coverage` returns.
    """
    figure, (left, right) = canvas(rows=2, size=(WIDTH, 2.2))
    edges = np.linspace(-5, 5, 51)
    density = np.histogram(pulls.clip(-5, 5), edges, weights=weights, density=True)[0]
    left.stairs(density, edges, fill=True, color="#56B4E9")
    left.plot(edges, norm.pdf(edges), color="0.2")
    left.set(title="Pulls", xlabel="(estimate − truth) / σ", ylabel="density")
    right.axline((1, 1), slope=1, color="0.6", linewidth=0.8)
    errors = np.sqrt(coverage.level * (1 - coverage.level) * (weights @ weights)) / weights.sum()
    right.errorbar(
        coverage.level, coverage.coverage, errors, fmt="o", color="#0072B2", markersize=4
    )
    right.set(title="Coverage", xlabel="level of the interval", ylabel="share that hold\nthe truth")
    return figure


def plot_composition(table: pd.DataFrame, name: str = "") -> Figure:
    """Draw the fitted fractions of the classes, along the bins if there are any, or as bars.

    Args:
        table: The table that `composition` returns.
        name: The name of the quantity that was binned, for the axis.
    """
    figure, (ax,) = canvas(size=(5.2, 3.6))
    parts = list(table.groupby("class", sort=False))
    for place, ((_, part), colour) in enumerate(zip(parts, colours(len(parts)), strict=True)):
        errors = np.clip([part.fraction - part.low, part.high - part.fraction], 0, None)
        if "bin_low" in table:
            # Classes stand a little apart, so that their error bars can be told from each other.
            within = 0.5 + 0.25 * (place / (len(parts) - 1) - 0.5)
            centres = part.bin_low + within * (part.bin_high - part.bin_low)
            ax.errorbar(centres, part.fraction, errors, fmt="o-", color=colour, markersize=4)
            if "model_low" in table:
                ax.vlines(centres, part.model_low, part.model_high, colour, linewidth=7, alpha=0.25)
        else:
            ax.bar(place, part.fraction, yerr=errors, color=colour)
            if "model_low" in table:
                ax.vlines(place, part.model_low, part.model_high, "k", linewidth=9, alpha=0.2)
            ax.set_xticks([])
    ax.set(xlabel=plain(name), ylabel="fraction", title="Composition")
    ax.set_ylim(bottom=0)
    legend(figure, [str(label) for label, _ in parts])
    return figure
