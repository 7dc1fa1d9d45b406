"""Figures of nature's distribution: the spectrum, data over simulation, and the fitted shares."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import NullFormatter
from numpy.typing import NDArray

from moe.inspection.style import canvas, colours, plain
from moe.nature.agreement import Finding
from moe.nature.spectrum import EMPTY
from moe.physics.units import to_linear

_POWER = 2.7
_PANELS_IN_A_ROW = 3
_ARROW: dict[str, Any] = {"marker": r"$\downarrow$", "markersize": 8}


def plot_spectrum(table: pd.DataFrame, target: str, units: str, title: str = "") -> Figure:
    """A table of `unfold`: the flux times a power of the energy, with both kinds of error."""
    parts = list(table.groupby("class", sort=False))
    size = (7.0, 4.0) if len(parts) == 1 else (3.5, 2.9)
    figure, axes = _make_panels(len(parts), size, sharey=True)
    total, is_energy = parts[0][1], units != "difference"
    edges = np.append(total.bin_low, total.bin_high.iloc[-1])
    places, linear = np.convolve(edges, [0.5, 0.5], "valid"), to_linear(edges, units)
    if is_logarithmic := units == "linear" and edges[0] > 0:
        places = np.sqrt(edges[:-1] * edges[1:])
    scale = np.abs(to_linear(places, units)) ** (_POWER * is_energy)
    scale *= (total.flux_high / total.high).to_numpy() if "flux" in table else 1 / np.diff(linear)
    energy = "E" if units in ("log10", "ln") else plain(target)
    for ax, (name, part), colour in zip(axes, parts, ["k", *colours(len(parts))], strict=False):
        if "model_low" in part:
            band = np.repeat(scale * part[["model_low", "model_high"]].to_numpy().T, 2, axis=1)
            ax.fill_between(np.repeat(edges, 2)[1:-1], *band, color=colour, alpha=0.2, linewidth=0)
        if part is not total:
            ax.plot(
                places, scale * total["count"].where(total.note == ""), color="0.6", linewidth=1
            )
        _draw_points(ax, places, scale, part, colour)
        ax.set(title=plain(name, 30), xlabel=plain(target), yscale="log" if is_energy else "linear")
        if is_logarithmic and edges[-1] > 30 * edges[0]:
            ax.set_xscale("log")
            ax.xaxis.set_minor_formatter(NullFormatter())
    heights = scale * total.high.to_numpy()
    if is_energy and len(heights := heights[heights > 0]):
        least = heights.min() / (2 if len(parts) == 1 else 40)
        axes[0].set_ylim(max(least, heights.max() / 1e4), 2 * heights.max())
    quantity = "flux" if "flux" in table else f"dN/d{energy}"
    power = f" \N{MULTIPLICATION SIGN} {energy}$^{{{_POWER}}}$" if is_energy else ""
    figure.supylabel(quantity + power, fontsize=10)
    figure.suptitle(title)
    figure.legend(handles=_list_symbols(table), loc="outside lower center", ncols=5, frameon=False)
    return figure


def _list_symbols(table: pd.DataFrame) -> list[Artist]:
    dot: dict[str, Any] = {"marker": "o", "linestyle": "", "color": "0.3", "markersize": 4}
    notes = set(table.note[table["count"].notna()])
    symbols = {
        Line2D([], [], **dot, label="68% interval"): True,
        Line2D([], [], **dot, mfc="w", label="few events, or not separated"): notes - {"", EMPTY},
        Line2D([], [], **(dot | _ARROW), label="upper limit"): EMPTY in notes,
        Patch(color="0.8", label="range over the sources"): "model_low" in table,
        Line2D([], [], color="0.6", label="all"): table["class"].nunique() > 1,
    }
    return [symbol for symbol, is_used in symbols.items() if is_used]


def _draw_points(ax: Axes, x: NDArray, scale: NDArray, part: pd.DataFrame, colour: Any) -> None:
    """Hollow where a note says that the bin is no measurement, and an arrow where it is empty."""
    count, low, high = (scale * part[column].to_numpy() for column in ("count", "low", "high"))
    errors = np.clip([count - low, high - count], 0, None)
    is_sure, is_empty = (part.note == "").to_numpy(), (part.note == EMPTY).to_numpy()
    for rows, face in ((is_sure, colour), (~is_sure & ~is_empty, "w")):
        style = {"color": colour, "mfc": face, "markersize": 4, "elinewidth": 1}
        ax.errorbar(x[rows], count[rows], errors[:, rows], fmt="o", **style)
    ax.plot(x[is_empty], high[is_empty], linestyle="", color=colour, **_ARROW)


def _make_panels(n: int, size: tuple[float, float], **shared: Any) -> tuple[Figure, Any]:
    columns = min(n, _PANELS_IN_A_ROW)
    figure, axes = canvas(columns, math.ceil(n / columns), size, **shared)
    for ax in axes[n:]:
        ax.set_visible(False)
    return figure, axes


def plot_ratios(findings: list[Finding]) -> Figure:
    """Data over the fitted simulation, along each of these probes."""
    figure, axes = _make_panels(len(findings), (3.3, 2.4))
    for ax, finding in zip(axes, findings, strict=False):
        regions = finding.regions
        expected = regions.simulated.where(regions.simulated > 0)
        is_numeric = regions.middle.notna().any()
        places = regions.middle if is_numeric else np.arange(len(regions))
        ratios = regions.measured / expected, regions.error / expected
        ax.errorbar(places, *ratios, fmt="o", color=colours(1)[0], markersize=3)
        ax.axhline(1, color="0.4", linewidth=0.8)
        if not is_numeric:
            ax.set_xticks(places, [plain(one, 12) for one in regions.region], rotation=45)
        ax.set_xlabel(f"{plain(finding.name, 36)}\np = {finding.p_value:.2g}", fontsize=9)
    figure.supylabel("data / simulation", fontsize=10)
    return figure


def plot_shift(table: pd.DataFrame, target: str) -> Figure:
    """The simulated and the fitted distribution of the target."""
    figure, (ax,) = canvas()
    for place, (name, colour) in enumerate(zip(("simulated", "fitted"), colours(2), strict=True)):
        if "class" in table:
            ax.bar(table.index + 0.4 * place - 0.2, table[name], 0.4, color=colour, label=name)
            ax.set_xticks(table.index, [plain(one, 12) for one in table["class"]])
        else:
            edges = np.append(table.bin_low, table.bin_high.iloc[-1])
            ax.stairs(table[name] / np.diff(edges), edges, color=colour, label=name, linewidth=1.5)
    ax.set(xlabel=plain(target), ylabel="share" if "class" in table else "density")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure
