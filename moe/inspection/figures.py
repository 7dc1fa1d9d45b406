"""Pictures of a gate. Each is one function from a `GateView` to a Matplotlib figure."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from moe.docstrings import with_shared_text
from moe.inspection.axes import binned_means, bins_of, dependence
from moe.inspection.leads import NO_EXPERT
from moe.inspection.maps import region_map
from moe.inspection.style import WIDTH, canvas, colours, legend, plain, with_unit, wrap
from moe.inspection.view import GateView

_MOST_EXPERTS = 16


@with_shared_text
def gate_by_feature(view: GateView) -> Figure:
    """Draw the mean gate along the one or two features that it depends on most.

    Args:
        {view}
    """
    found = dependence(view)
    first, *rest = found.leading[: 1 if found.direction else 2]
    shown = [first, *(axis for axis in rest if found.importance[axis.feature] >= 0.03)]
    figure, axes = canvas(rows=len(shown), size=(WIDTH, 3.2 if len(shown) == 1 else 1.9))
    for ax, axis in zip(axes, shown, strict=True):
        index, centres = bins_of(axis.values, int(np.clip(len(view.gate) // 25, 5, 30)))
        means = binned_means(index, view.gate, view.row_shares)
        if len(centres) <= 4:
            is_yes_or_no = axis.category and len(centres) == 2
            labels = ["no", "yes"] if is_yes_or_no else [f"{c:.4g}" for c in centres]
            _draw_stacked_bars(ax.bar, labels, means, "bottom")
        else:
            ax.stackplot(
                centres, means.T, colors=colours(view.n_experts), edgecolor="white", linewidth=0.4
            )
            ax.margins(x=0)
            ax.locator_params("x", nbins=3 if axis.is_date else 6)
            if axis.is_date:
                ax.xaxis.set_major_formatter(lambda value, _, axis=axis: axis.format(value)[:10])
        label = wrap(with_unit(axis.label, view.units), lines=3)
        ax.set(ylim=(0, 1), xlabel=label, ylabel="mean gate")
    axes[0].set_title("Who is trusted where")
    legend(figure, view.names)
    return figure


@with_shared_text
def error_by_region(view: GateView) -> Figure:
    """Draw the error of every expert in every region, as a matrix.

    The diagonal is the lightest if each expert is the best in its own region.

    Args:
        {view.scored}
    """
    assert view.experts is not None
    shares = view.count_leads()
    regions = np.sort(np.argsort(-shares, kind="stable")[: min(_MOST_EXPERTS, (shares > 0).sum())])
    regions = np.where(regions == view.n_experts, NO_EXPERT, regions)
    experts = np.arange(view.n_experts)
    if view.n_experts > _MOST_EXPERTS:
        experts = np.sort(np.argsort(-shares[:-1] - view.usage)[:_MOST_EXPERTS])
    predictions = [*(view.experts[:, k] for k in experts), view.prediction]
    errors = np.array([view.measure_errors(p, regions) for p in predictions]).T
    has_numbers = len(predictions) <= 7
    figure, (ax,) = canvas(size=(WIDTH, np.clip(0.45 * len(regions) + 1.6, 2.2, 4.2)))
    ratios = (errors + 1e-300) / (np.nanmin(errors, axis=1, keepdims=True) + 1e-300)
    top = float(np.clip(np.nanmax(ratios), 1.1, 5))
    shades = ax.imshow(ratios, cmap="Greys", vmin=1, vmax=top + (top - 1) / 4, aspect="auto")
    for (row, column), error in np.ndenumerate(errors) if has_numbers else ():
        colour = "white" if ratios[row, column] - 1 > 0.7 * (top - 1) else "black"
        text = "–" if np.isnan(error) else f"{error:.3g}"
        size = 9 if len(text) * len(predictions) <= 30 else 7
        ax.text(column, row, text, ha="center", va="center", color=colour, fontsize=size)
    if not has_numbers:
        figure.colorbar(shades, ax=ax, label="error / the least in its row", extend="max")
    names = [plain(name, 14) for name in (*view.names, "all rows" if view.is_flat else "none")]
    small = {"fontsize": 9 if has_numbers else 8}
    slant = {"rotation": 35 if has_numbers else 90, "ha": "right", "rotation_mode": "anchor"}
    labels = [*(names[k] for k in experts), "together"]
    ax.set_xticks(range(len(labels)), labels, va="center", **small, **slant)
    ax.set_yticks(range(len(regions)), [names[r] for r in regions], **small)
    ax.set(xlabel="predicted by", ylabel="" if view.is_flat else "rows held by")
    figure.suptitle(f"Each expert's {view.error_name}")
    return figure


@with_shared_text
def usage_by_group(view: GateView) -> Figure:
    """Draw the mean gate for each source or class, or over all rows if there are neither.

    Args:
        {view}
    """
    labels, title = np.full(len(view.gate), "all rows"), "Weights of the experts"
    if view.sources is not None:
        labels, title = np.asarray(view.sources, str), "Weights by source"
    elif view.classes is not None and view.target is not None:
        labels, title = (
            np.array(view.classes)[view.target],
            f"Weights by {plain(view.target_name, 24)}",
        )
    groups, index, counts = np.unique(labels, return_inverse=True, return_counts=True)
    shown = np.sort(np.argsort(-counts, kind="stable")[:20])
    figure, (ax,) = canvas(size=(WIDTH, max(1.8, 0.22 * len(shown) + 1.4)))
    means = binned_means(index, view.gate, view.row_shares)[shown]
    _draw_stacked_bars(ax.barh, [plain(group, 16) for group in groups[shown]], means, "left")
    ax.set(xlim=(0, 1), xlabel="mean gate", title=title)
    ax.invert_yaxis()
    legend(figure, view.names)
    return figure


@with_shared_text
def prediction_against_truth(view: GateView) -> Figure:
    """Draw the predictions against the truth, with each row in its leading expert's colour.

    For a classifier it draws the confusion matrix.

    Args:
        {view.scored}
    """
    assert view.target is not None
    figure, (ax,) = canvas(size=(WIDTH, 3.7))
    name = with_unit(view.target_name, view.units)
    if view.classes is not None:
        table = np.zeros((len(view.classes),) * 2)
        np.add.at(table, (view.target, view.prediction.argmax(axis=1)), view.row_shares)
        shares = table / np.maximum(table.sum(axis=1, keepdims=True), 1e-300)
        share_matrix(ax, shares, view.classes, view.classes)
        ax.set(xlabel=wrap(f"predicted {name}"), ylabel=wrap(f"true {name}", 32))
    else:
        truth, estimate = view.target[view.shown, 0], view.prediction[view.shown, 0]
        palette = np.vstack([colours(view.n_experts), [0.5] * 3])
        size = 6 if len(truth) > 500 else 16
        ax.scatter(truth, estimate, c=palette[view.choice[view.shown]], s=size, linewidths=0)
        ax.axline((truth[0], truth[0]), slope=1, color="0.3", linewidth=0.8)
        ax.locator_params(nbins=5)
        ax.set(xlabel=wrap(f"true {name}"), ylabel=wrap(f"predicted {name}", 32))
        if not view.is_constant:
            legend(figure, view.names)
    ax.set_title("Prediction against truth")
    return figure


def choose_figures(view: GateView) -> dict[str, Callable[[GateView], Figure]]:
    """The figures that have something to show of this view, by name, the most telling first."""
    is_mixed = view.n_experts > 1
    has_groups = view.sources is not None or (view.classes and view.target is not None)
    wanted = {
        "regions": (region_map, not view.is_constant),
        "by_feature": (gate_by_feature, dependence(view).importance.any()),
        "usage_by_group": (usage_by_group, is_mixed and (has_groups or view.is_constant)),
        "error_by_region": (error_by_region, is_mixed and view.scored),
        "truth": (prediction_against_truth, view.scored),
    }
    return {name: draw for name, (draw, is_wanted) in wanted.items() if is_wanted}


def share_matrix(ax: Axes, shares: NDArray, rows: list[str], columns: list[str]) -> None:
    """Draw a table of shares, with its numbers where they fit."""
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    if len(columns) <= 30:
        rows, columns = ([plain(label, 20) for label in labels] for labels in (rows, columns))
        slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        is_tight = len(columns) * max(map(len, columns)) > 28
        ax.set_xticks(range(len(columns)), columns, **slant if is_tight else {})
        ax.set_yticks(range(len(rows)), rows)
        ax.tick_params(labelsize=9 if len(columns) <= 6 else 8 if len(columns) <= 16 else 6)
    if len(columns) <= 12:
        for (row, column), share in np.ndenumerate(shares):
            if share < 0.005 or (np.isnan(share) and column):
                continue
            text = "no rows" if np.isnan(share) else f"{share:.2f}"
            colour = "white" if share > 0.55 else "black"
            text, size = (text, 9) if len(columns) <= 7 else (text.removeprefix("0"), 7)
            ax.text(column, row, text, ha="center", va="center", color=colour, fontsize=size)


def _draw_stacked_bars(
    draw: Callable[..., Any], labels: list[str], shares: NDArray, base: str
) -> None:
    starts = np.cumsum(shares, axis=1) - shares
    for k, colour in enumerate(colours(shares.shape[1])):
        draw(
            range(len(labels)),
            shares[:, k],
            color=colour,
            edgecolor="white",
            tick_label=labels,
            **{base: starts[:, k]},
        )
