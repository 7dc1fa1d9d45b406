"""Words as a picture. TensorBoard's first page shows pictures, but no text."""

import textwrap
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from matplotlib.font_manager import FontProperties, findfont
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from moe.inspection.style import encode_png

# In pixels. A card shows this at half its size, by dropping pixels, so strokes must be thick.
_WIDTH, _HEIGHT, _MARGIN = 780, 430, 6
_LETTER, _LINE, _GAP, _INDENT = 26, 31, 10, 32

_MOST_CARDS = 4
_MORE = "The Text tab has the rest."


class Paragraph(NamedTuple):
    """Its `colour`, as RGB from 0 to 1, is that of a square in front of it."""

    text: str
    is_bold: bool = False
    colour: NDArray | None = None


def draw_cards(tag: str, paragraphs: Sequence[Paragraph]) -> dict[str, bytes]:
    """PNGs of the paragraphs, by tag. Cards after the first add their numbers to it."""
    images: list[Image.Image] = []
    top = _HEIGHT
    for paragraph in paragraphs:
        left = _MARGIN + _INDENT * (paragraph.colour is not None)
        font = _load_font(paragraph.is_bold)
        lines = _break_lines(paragraph.text, font, _WIDTH - _MARGIN - left)
        for number, line in enumerate(lines):
            # A paragraph stays on one card if it can. The last card keeps a line to spare.
            needed = 1 if number else len(lines)
            if top + _LINE * (needed + (len(images) == _MOST_CARDS)) > _HEIGHT:
                if len(images) == _MOST_CARDS:
                    ImageDraw.Draw(images[-1]).text((_MARGIN, top), _MORE, "#555", font)
                    return _encode_cards(tag, images)
                images.append(Image.new("RGB", (_WIDTH, _HEIGHT), "white"))
                top = _MARGIN
            pen = ImageDraw.Draw(images[-1])
            if paragraph.colour is not None and not number:
                fill = tuple((255 * paragraph.colour).astype(int).tolist())
                pen.rectangle((_MARGIN, top + 5, _MARGIN + 20, top + 25), fill)
            pen.text((left, top), line, "black", font)
            top += _LINE
        top += _GAP
    return _encode_cards(tag, images)


def _encode_cards(tag: str, images: list[Image.Image]) -> dict[str, bytes]:
    tags = (tag, *(f"{tag}_{number}" for number in range(2, _MOST_CARDS + 1)))
    return {own: encode_png(np.asarray(image)) for own, image in zip(tags, images, strict=False)}


@cache
def _load_font(is_bold: bool) -> ImageFont.FreeTypeFont:
    """The font that comes with Matplotlib, and that the figures use."""
    path = findfont(FontProperties(family="DejaVu Sans", weight="bold" if is_bold else "normal"))
    return ImageFont.truetype(path, _LETTER, layout_engine=ImageFont.Layout.BASIC)


def _break_lines(text: str, font: ImageFont.FreeTypeFont, width: int) -> list[str]:
    lines = []
    for part in text.splitlines():
        # From as many letters as would fit if all were of the mean width, down to what does fit.
        most = int(width * len(part) / max(font.getlength(part), 1)) + 1
        tries = (textwrap.wrap(part, n, break_on_hyphens=False) for n in range(most, 0, -1))
        lines += next(own for own in tries if all(font.getlength(line) <= width for line in own))
    return lines
