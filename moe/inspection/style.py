"""What all figures share: colours, plain text and rendering."""

import io
import math
import textwrap
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter
from numpy.typing import NDArray
from PIL import Image

from moe.errors import InputError

# Okabe and Ito's colours, then Paul Tol's: both sets were made for colour-blind readers.
_PALETTE = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#332288"),
    *("#882255", "#999933", "#44AA99", "#000000", "#DDCC77", "#AA4499", "#999999", "#663333"),
)

# The level of red, green and blue for rows on which no expert leads.
GREY = 0.72

# In inches. Text stays legible when this is shrunk to a phone, a card or a journal's column.
WIDTH = 4.5
_DOTS_AN_INCH, _LETTERS_AN_INCH = 140, 14


def colours(n: int) -> NDArray:
    """The colours of experts 0 to n − 1, as RGB rows."""
    return np.array([to_rgb(_PALETTE[k % len(_PALETTE)]) for k in range(n)])


def plain(text: object, most: int = 70) -> str:
    """A user's words for Matplotlib, which would read what lies between dollar signs as TeX."""
    text = " ".join(str(text).split())
    return (text if len(text) <= most else text[: most - 1] + "…").replace("$", r"\$")


def wrap(text: object, width: int = 46, lines: int = 2) -> str:
    """`plain`, on up to so many lines."""
    wrapped = textwrap.wrap(str(text), width, max_lines=lines, placeholder=" …")
    return "\n".join(plain(line, width) for line in wrapped)


def with_unit(name: str, units: Mapping[str, str]) -> str:
    return f"{name} [{units[name]}]" if name in units else name


def canvas(
    columns: int = 1, rows: int = 1, size: tuple[float, float] = (WIDTH, 3.4), **shared: Any
) -> tuple[Figure, Any]:
    """A figure and its flat array of axes. It bypasses pyplot, which keeps global state.

    Args:
        size: of each panel, in inches.
    """
    figure = Figure((size[0] * columns, size[1] * rows), _DOTS_AN_INCH, layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **shared).ravel()
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def legend(figure: Figure, names: list[str]) -> None:
    """Name the colours below the figure, which grows to make room."""
    labels = [plain(name, 44) for name in names[: len(_PALETTE)]]
    width, height = figure.get_size_inches()
    fitting = int(width * _LETTERS_AN_INCH) // (max(map(len, labels)) + 5)
    n_rows = math.ceil(len(labels) / max(1, fitting))
    figure.set_size_inches(width, height + 0.19 * n_rows)
    figure.legend(
        [Patch(color=colour) for colour in colours(len(labels))],
        labels,
        loc="outside lower center",
        ncols=math.ceil(len(labels) / n_rows),
        frameon=False,
        fontsize=9,
        handlelength=1.0,
        handletextpad=0.4,
        columnspacing=1.2,
        labelspacing=0.3,
    )


def use_log_scale(ax: Axes, which: Literal["x", "y"], low: float, high: float) -> None:
    """A logarithmic axis for this range, with a few plain numbers as its ticks."""
    ax.set(**{f"{which}scale": "log"})
    axis, decades = getattr(ax, f"{which}axis"), math.log10(high / low)
    if decades < 1:
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    else:
        axis.set_major_locator(LogLocator(subs=(1, 3) if decades < 2.5 else (1,), numticks=7))
    if decades < 2.5 or (low > 1e-3 and high < 1e5):
        axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def check_picture_name(path: Path) -> None:
    # PGF needs TeX.
    if path.suffix.lower()[1:] not in FigureCanvasBase.get_supported_filetypes().keys() - {"pgf"}:
        raise InputError(f"{path} does not end in a picture format. Use .png, .pdf or .svg.")


class Picture:
    """A finished figure, as pixels and as vectors."""

    def __init__(self, figure: Figure) -> None:
        self.figure, canvas = figure, FigureCanvasAgg(figure)
        # `savefig` would draw a figure with a constrained layout twice.
        canvas.draw()
        figure.set_layout_engine(None)
        self.png = encode_png(np.asarray(canvas.buffer_rgba()))

    @cached_property
    def pdf(self) -> bytes:
        buffer = io.BytesIO()
        self.figure.savefig(buffer, format="pdf", metadata={"CreationDate": None})
        return buffer.getvalue()


def encode_png(pixels: NDArray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).convert("RGB").save(buffer, "png", compress_level=2)
    return buffer.getvalue()
