"""The map of who holds which region: as a figure, and as the frames of a film."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import blended_transform_factory
from numpy.typing import NDArray
from scipy.spatial import KDTree

from moe.inspection.axes import Axis, dependence
from moe.inspection.leads import choose_experts, is_flat, measure_lead
from moe.inspection.style import (
    GREY,
    WIDTH,
    canvas,
    colours,
    encode_png,
    legend,
    plain,
    use_log_scale,
    with_unit,
    wrap,
)
from moe.inspection.view import GateView
from moe.randomness import create_rng

# TensorBoard's cards are wide and low, and show this at half its size.
_CARD_INCHES, _CARD_DOTS_AN_INCH = (4.8, 2.65), 162

_GRID = 72
_MOST_LABELS = 10

# A row has its expert's full colour from this lead on, which is a gate of 2 to 1.
_CLEAR_LEAD = 1 / 3

# With more experts than this, colours alone cannot tell them apart.
_DISTINCT_COLOURS = 6


def region_map(view: GateView) -> Figure:
    """Which expert holds which region, over the two leading features, with the rows on top.

    Args:
        view: a model's answers on some rows, as an estimator's `view` gives them.

    Returns:
        A Matplotlib figure.
    """
    drawn = _Map(view, (WIDTH, 3.5))
    drawn.figure.suptitle("Who holds which region", fontsize=12)
    if drawn.tags and not view.expert_names:
        drawn.figure.supxlabel("Each number is that of an expert.", fontsize=9)
    else:
        legend(drawn.figure, view.names)
    drawn.show(view.gate[view.shown], view.subject)
    return drawn.figure


def draw_film(view: GateView, frames: Iterable[tuple[str, NDArray]]) -> Iterator[bytes]:
    """A PNG of the view's map for each caption and gate, which is that of the `shown` rows."""
    drawn = _Map(view, _CARD_INCHES)
    drawn.figure.set_dpi(_CARD_DOTS_AN_INCH)
    if not drawn.tags:
        patches, names = [Patch(color=c) for c in drawn.palette], [wrap(n, 13) for n in view.names]
        style: dict[str, Any] = {
            "handlelength": 0.8,
            "handletextpad": 0.4,
            "borderpad": 0,
            "frameon": False,
        }
        drawn.figure.legend(patches, names, loc="outside right center", **style)
    surface = FigureCanvasAgg(drawn.figure)
    # Only the colours and the caption change, so all else is drawn once.
    for artist in drawn.changing:
        artist.set_animated(True)
    drawn.image.set_visible(False)
    surface.draw()
    drawn.image.set_visible(True)
    background = surface.copy_from_bbox(drawn.figure.bbox)
    for caption, gate in frames:
        drawn.show(gate, f"{view.model_name}: {caption}")
        surface.restore_region(background)
        for artist in drawn.changing:
            drawn.figure.draw_artist(artist)
        yield encode_png(np.asarray(surface.buffer_rgba()))


@dataclass(frozen=True)
class _Scale:
    """Where the shown rows lie along one side of the map."""

    axis: Axis
    values: NDArray
    ticks: list[str] | None = None

    @classmethod
    def of(cls, axis: Axis, view: GateView) -> "_Scale":
        if axis.category is None:
            return cls(axis, axis.values[view.shown])
        places, ticks = axis.values[view.shown], ["no", "yes"]
        if axis.feature in view.text_columns:
            column = view.features[axis.feature].iloc[view.shown].astype(str)
            common = column.value_counts().index[:_MOST_LABELS].sort_values()
            places = common.get_indexer(column) % (len(common) + 1)
            ticks = [*common, "others"][: places.max() + 1]
            axis = replace(axis, label=axis.feature)
        jitter = create_rng(f"jitter of {axis.label}").uniform(-0.35, 0.35, len(places))
        return cls(axis, places + jitter, [plain(tick or "missing", 12) for tick in ticks])

    def lay_out(self, ax: Axes, which: Literal["x", "y"], view: GateView) -> NDArray:
        """Set the side up, and give each row's place along it, from 0 to 1."""
        low, middle, high = np.quantile(self.values, (0.002, 0.5, 0.998))
        is_log = self.ticks is None and self.values.min() > 0 and high > 10 * middle > 20 * low
        values, (low, high) = (np.log10(v) if is_log else v for v in (self.values, (low, high)))
        margin = 0.04 * (high - low) or 1.0
        limits, side = np.array([low - margin, high + margin]), getattr(ax, f"{which}axis")
        if is_log:
            use_log_scale(ax, which, *10**limits)
        elif self.ticks is not None:
            is_tight = which == "x" and len(self.ticks) * max(map(len, self.ticks)) > 36
            slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_tight else {}
            side.set_ticks(range(len(self.ticks)), self.ticks, **slant)
        else:
            side.set_major_locator(MaxNLocator(3 if self.axis.is_date else 5, steps=[1, 2, 5, 10]))
            if self.axis.is_date:
                side.set_major_formatter(lambda value, _: self.axis.format(value)[:10])
        label = wrap(with_unit(self.axis.label, view.units), 48 if which == "x" else 24, 3)
        ax.set(**{f"{which}lim": 10**limits if is_log else limits, f"{which}label": label})
        return (values - limits[0]) / np.ptp(limits)


def _choose_scales(view: GateView) -> tuple[_Scale, _Scale]:
    """The leading feature or combination, against the second if it matters, or else the target."""
    found = dependence(view)
    across = found.leading[0]
    others = [axis for axis in found.axes if axis.feature != across.feature]
    matters = others and not found.direction and found.importance[others[0].feature] >= 0.03
    if not matters and view.classes is None and view.target is not None:
        others = [Axis(view.target_name, view.target[:, 0])]
    spread = Axis("rows, spread at random", create_rng("map jitter").random(len(view.gate)))
    return _Scale.of(across, view), _Scale.of([*others, spread][0], view)


class _Map:
    """The axes and the rows of a view, which can be coloured by any gate on those rows."""

    def __init__(self, view: GateView, size: tuple[float, float]) -> None:
        self.view, self.palette = view, colours(view.n_experts)
        self.figure, (ax,) = canvas(size=size)
        across, up = _choose_scales(view)
        self.places = np.column_stack([across.lay_out(ax, "x", view), up.lay_out(ax, "y", view)])
        # The background is the mean gate of the nearest rows, so it needs no made-up values for
        # the other features, and it fades where there are no rows.
        grid = np.stack(np.meshgrid(*[np.linspace(0, 1, _GRID)] * 2), axis=-1).reshape(-1, 2)
        neighbours = int(np.clip(len(self.places) // 150, 1, 9))
        distance, self.nearest = KDTree(self.places).query(grid, list(range(1, neighbours + 1)))
        self.alpha = 0.28 * np.clip(2 - distance[:, :1] / 0.04, 0, 1)
        ax.set_autoscale_on(False)
        self.image = AxesImage(
            ax, origin="lower", interpolation="nearest", extent=(0, 1, 0, 1), transform=ax.transAxes
        )
        self.image.set_data(np.zeros((_GRID, _GRID, 4)))
        ax.add_image(self.image)
        dot = 6 if len(self.places) > 500 else 16
        self.dots = ax.scatter(across.values, up.values, s=dot, linewidths=0)
        centred = {"ha": "center", "va": "center", "transform": ax.transAxes}
        # The title keeps the room, and the caption may be wider than the axes.
        ax.set_title(" ", fontsize=9)
        across_figure = blended_transform_factory(self.figure.transFigure, ax.transAxes)
        self.caption = ax.text(0.5, 1.03, "", ha="center", fontsize=9, transform=across_figure)
        box: dict[str, Any] = {
            "boxstyle": "round,pad=0.5",
            "facecolor": "white",
            "edgecolor": "0.5",
        }
        self.notice = ax.text(0.5, 0.5, "The gate is flat:\nno regions", bbox=box, **centred)
        box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "alpha": 0.9}
        self.tags = [
            ax.text(0.5, 0.5, name, fontsize=9, bbox=box | {"edgecolor": colour}, **centred)
            for name, colour in zip(self._list_tags(), self.palette, strict=False)
        ]
        for text in (*self.tags, self.caption):
            text.set_in_layout(False)
        self.changing = [self.image, self.dots, *self.tags, self.notice, self.caption]

    def show(self, gate: NDArray, caption: str) -> None:
        shares = self.view.row_shares[self.view.shown]
        is_final = np.array_equal(gate, self.view.gate[self.view.shown])
        flat = self.view.is_flat if is_final else is_flat(gate, shares / shares.sum())
        self.dots.set_facecolor(self._colour(gate, flat))
        shades = np.hstack([self._colour(gate[self.nearest].mean(axis=1), flat), self.alpha])
        self.image.set_data((255 * shades).astype("uint8").reshape(_GRID, _GRID, 4))
        self.notice.set_visible(flat)
        self.caption.set_text(plain(caption, 64))
        choice = choose_experts(gate, flat)
        for k, tag in enumerate(self.tags):
            own = self.places[choice == k]
            tag.set_visible(len(own) >= max(1, 0.005 * len(choice)))
            if len(own):
                # The median of a bent region may lie outside it, but the row nearest to it cannot.
                nearest = ((own - np.median(own, axis=0)) ** 2).sum(axis=1).argmin()
                tag.set_position(own[nearest].clip(0.04, 0.96))

    def _colour(self, gate: NDArray, flat: bool) -> NDArray:
        """The leading expert's colour, which fades to grey as its lead shrinks."""
        strength = np.minimum(measure_lead(gate) / _CLEAR_LEAD, 1)[:, None] * (not flat)
        return GREY + strength * (self.palette[gate.argmax(axis=1)] - GREY)

    def _list_tags(self) -> list[str]:
        if self.view.n_experts <= _DISTINCT_COLOURS:
            return []
        return [plain(name, 10) for name in self.view.expert_names or range(self.view.n_experts)]
