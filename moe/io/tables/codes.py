"""Labels that look like numbers, or like a missing value."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from moe.io.tables.cells import EXACT_IN_FLOATS, Column, as_numbers, is_text

_FEW_LABELS = 100


class Padding(NamedTuple):
    """How a column of whole numbers uses leading zeros.

    Attributes:
        share: of the cells that have them.
        uneven: whether some number is shorter than a padded one, as 7 is than 007.
    """

    share: float
    uneven: bool


def is_padded(cells: Column) -> Column:
    """Which cells are digits with a leading zero."""
    zero = pc.and_(pc.starts_with(cells, "0"), pc.greater(pc.binary_length(cells), 1))
    return pc.and_(zero, pc.ascii_is_decimal(cells)) if pc.any(zero).as_py() else zero


def find_padding(columns: Iterable[Column]) -> Padding:
    padded, count, widest, shortest = 0, 0, 0, 2**31
    for cells in filter(is_text, columns):
        digits = cells.filter(pc.ascii_is_decimal(cells))
        if pc.count(as_numbers(cells, ())[0]).as_py() > len(digits):
            # Signs and fractions belong to quantities.
            return Padding(0.0, False)
        lengths = pc.binary_length(digits)
        widths = lengths.filter(is_padded(digits))
        padded, count = padded + len(widths), count + len(digits)
        widest = max(widest, pc.max(widths).as_py() or 0)
        shortest = min(shortest, pc.min(lengths).as_py() or shortest)
    return Padding(padded / max(1, count), shortest < widest)


def loses_spelling(cells: Column) -> bool:
    """Whether some label would come back changed from a float, as 007, 1.10 and long ids do."""
    distinct = pa.chunked_array([pc.unique(cells)])
    numbers = as_numbers(distinct, ())[0]
    if not is_text(cells):
        return exceeds_floats(numbers)
    if pa.types.is_floating(numbers.type) and _has_long_digits(distinct):
        return True
    changed = pc.not_equal(without_zero_fraction(distinct), numbers.cast(pa.string()))
    return exceeds_floats(numbers) or bool(pc.any(changed).as_py())


def exceeds_floats(numbers: Column) -> bool:
    """Whether the column holds integers that a float would round."""
    if not pa.types.is_integer(numbers.type):
        return False
    return any(abs(end or 0) > EXACT_IN_FLOATS for end in pc.min_max(numbers).as_py().values())


def without_zero_fraction(labels: Column) -> Column:
    """1.0 as 1. One blank is enough for pandas to write whole numbers so."""
    return pc.replace_substring_regex(labels, r"^(-?\d+)\.0$", r"\1")


def find_twins(cells: Column) -> tuple[str, str] | None:
    """Two spellings of one number, such as 1.1 and 1.10, in a column of few values."""
    if any(pc.count_distinct(some).as_py() > _FEW_LABELS for some in (cells[:1_000], cells)):
        return None
    distinct = pa.chunked_array([pc.unique(without_zero_fraction(pc.unique(cells)))])
    first: dict[float, str] = {}
    numbers = as_numbers(distinct, ())[0].to_pylist()
    for cell, number in zip(distinct.to_pylist(), numbers, strict=True):
        if number is not None and first.setdefault(number, cell) != cell:
            return first[number], cell
    return None


def lossless_types(cells: Column) -> set[pa.DataType]:
    """The number types that hold this text without loss. Codes such as 007 stay text."""
    numbers, stray = as_numbers(cells, ())
    coded = pc.any(pc.match_substring_regex(cells, r"^[-+]?0\d|^0[xX]")).as_py()
    if stray is not None or coded or find_twins(cells):
        return set()
    kinds = set()
    if pa.types.is_integer(numbers.type) and not numbers.null_count:
        for kind in (pa.int64(), pa.uint64()):
            with suppress(pa.ArrowInvalid):
                numbers.cast(kind)
                kinds.add(kind)
    if not _has_long_digits(cells):
        kinds.add(pa.float64())
    return kinds


def has_code_na(columns: Iterable[Column]) -> bool:
    """Whether NA stands among other codes of two capitals, such as EU, and so is one itself."""
    found = False
    for cells in filter(is_text, columns):
        others = pc.unique(cells.filter(pc.invert(pc.is_in(cells, pa.array(["", "NA", None])))))
        share = pc.mean(pc.match_substring_regex(others, "^[A-Z][A-Z]$")).as_py()
        if share is not None and share < 0.5:
            return False
        found |= share is not None
    return found


def _has_long_digits(cells: Column) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, r"^[-+]?\d{16,}$")).as_py())
