"""From cells as they are stored to numbers and labels."""

import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Among labels only these mean "missing": "Na", "None" and "-" can be names of things. So can the
# first few of these, at times.
PERHAPS_A_LABEL = ("NA", "N/A", "n/a", "NULL", "null")
NOT_A_LABEL = (*PERHAPS_A_LABEL, "", "NaN", "nan", "#N/A", "<NA>")
NOT_A_NUMBER = frozenset(
    {*map(str.casefold, NOT_A_LABEL), "n.a.", "-nan", "none", "nil", "-", "--", "–", "—", "?", "."}
)

EXACT_IN_FLOATS = 2**53
LABEL_PADDING = " \t\r\n\0"

_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"

_OTHER_TEXTS = (pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())

_DRESSED_NUMBER = (
    r"^[-+]?[$€£<>~]\s?-?[\d.,]+$|^[-+]?[\d.,]+(\s\pL{1,8}|\s?[%°$€£])$|^[-+]?\d+\.\d+\pL{1,8}$"
)

Column: TypeAlias = pa.ChunkedArray


def grouped_number(decimal: str) -> str:
    """The pattern of a number with its thousands set apart, given the decimal mark."""
    group = "," if decimal == "." else "."
    return f"^[-+−]?[1-9][0-9]{{0,2}}([{group} '’\u00a0\u202f][0-9]{{3}})+([{decimal}][0-9]+)?$"


def is_text(column: Column) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def all_digits(cells: Column) -> bool:
    """Whether the text is nothing but digits, and so needs no tidying."""
    return all(pc.all(pc.ascii_is_decimal(some)).as_py() for some in (cells[:50], cells))


def all_numbers(cells: Column) -> bool:
    """Whether the text is nothing but plain numbers. It is far faster than a pattern."""
    try:
        cells[:50].cast(pa.float64())
        cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return False
    return True


def decode(column: Column) -> Column:
    """The values of a dictionary-encoded column, and text of any kind as plain strings."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    return column.cast(pa.string()) if column.type in _OTHER_TEXTS else column


def common_type(columns: Sequence[Column]) -> pa.DataType:
    """The type for parts of one column that were stored as different types."""
    kinds = {column.type for column in columns}
    if len(kinds) > 1:
        # Text that is all blank has no type of its own, and is read as integers.
        kinds = {c.type for c in columns if c.null_count < len(c) or not len(c)} or kinds
    if len(kinds) > 1 and all(map(pa.types.is_timestamp, kinds)):
        unit = "ns" if any(kind.unit == "ns" for kind in kinds) else "us"
        return pa.timestamp(unit, "UTC" if any(kind.tz for kind in kinds) else None)
    if len(kinds) > 1 and all(pa.types.is_primitive(kind) for kind in kinds):
        if any(map(pa.types.is_floating, kinds)):
            return pa.float64()
        if pa.uint64() in kinds and all(map(pa.types.is_integer, kinds)):
            signed = any((pc.min(c).as_py() or 0) < 0 for c in columns if c.type in kinds)
            return pa.float64() if signed else pa.uint64()
        kinds = {pa.uint8() if kind == pa.bool_() else kind for kind in kinds}
    try:
        schemas = [pa.schema({"cells": kind}) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return pa.string()


def convert(column: Column, kind: pa.DataType) -> Column:
    """The column as that type. A narrow float becomes the decimal that it prints as: 0.1 is 0.1."""
    if column.type == kind:
        return column
    if column.null_count == len(column):
        return pa.chunked_array([pa.nulls(len(column), kind)])
    if column.type == pa.float16():
        values, inverse = np.unique(column.to_numpy(), return_inverse=True)
        printed = pa.chunked_array([values.astype(str).astype(float)[inverse]])
    elif column.type == pa.float32() and kind == pa.float64():
        printed = column.cast(pa.string()).cast(kind)
    else:
        return column.cast(kind, safe=not pa.types.is_floating(kind))
    exact = column.cast(pa.float64())
    return pc.if_else(pc.equal(pc.floor(exact), exact), exact, printed).cast(kind)


def with_decimal_points(cells: Column) -> Column:
    """Numbers written as 1.234,5 rewritten as 1234.5; any other cell is left as it is."""
    grouped = pc.match_substring_regex(cells, grouped_number(","))
    number = pc.or_(grouped, pc.match_substring_regex(cells, r"^[-+−]?\d*,\d+([eE][-+]?\d+)?$"))
    return pc.if_else(
        number, pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", "."), cells
    )


def as_numbers(column: Column, missing: Sequence[str]) -> tuple[Column, Column | None]:
    """The column as numbers, and a mask of the cells that are neither numbers nor missing."""
    stray = None
    if is_text(column):
        try:
            column = _cast(column)
        except pa.ArrowInvalid:
            column, stray = _untidy_numbers(column, missing)
    elif pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("s"))
    elif pa.types.is_time(column.type):
        column = column.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns"))
    elif pa.types.is_decimal(column.type):
        # Through text, long whole numbers stay exact and fractions round as they do in a CSV file.
        column = _cast(column.cast(pa.string()))
    elif column.type in (pa.null(), pa.float16()):
        column = convert(column, pa.float64())
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        for word in missing:
            with suppress(pa.ArrowInvalid):
                sentinel = pa.scalar(word.replace("−", "-")).cast(pa.float64()).cast(column.type)
                column = pc.if_else(pc.equal(column, sentinel), None, column)
    return column, stray


def as_labels(column: Column, missing: Sequence[str], kept: Collection[str] = ()) -> Column:
    """The column as text, with nulls where a label is missing.

    Args:
        kept: words for a missing value, such as NA, that are labels here.
    """
    if pa.types.is_floating(column.type):
        column = as_numbers(column, ())[0]
        whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**63))
        # Arrow would print a long id as 1e+15, which is not how an integer column spells it.
        digits = pc.if_else(whole, column, None).cast(pa.int64(), safe=False).cast(pa.string())
        column = pc.coalesce(digits, column.cast(pa.string()))
    column = column.cast(pa.string())
    distinct, absent = pc.unique(column), {None, *missing, *(set(NOT_A_LABEL) - set(kept))}
    labels = [None if cell in absent else tidy_label(cell) for cell in distinct.to_pylist()]
    tidy = pa.array(labels, pa.string())
    return column if tidy.equals(distinct) else pc.take(tidy, pc.index_in(column, distinct))


def tidy_label(label: str) -> str:
    """One spelling for labels that look alike, and for the truth values."""
    label = unicodedata.normalize("NFC", label).replace("\u00a0", " ").strip(LABEL_PADDING)
    return label.capitalize() if label.lower() in ("true", "false") else label


def dressed_number(labels: Column) -> str | None:
    """An example, if the labels are many numbers that each carry a unit or a sign such as %."""
    distinct = pc.unique(labels[:10_000]).drop_null()
    dressed = distinct.filter(pc.match_substring_regex(distinct, _DRESSED_NUMBER))
    return str(dressed[0]) if len(dressed) > max(20, len(distinct) / 2) else None


def holds_only_words(column: Column, missing: Sequence[str]) -> bool:
    """Whether the column is text with no number in it. It looks at each label only once."""
    if not is_text(column) or pc.count(as_numbers(column[:50], missing)[0]).as_py():
        return False
    numbers, stray = as_numbers(pa.chunked_array([pc.unique(column)]), missing)
    return stray is not None and not pc.count(numbers).as_py()


def _cast(cells: Column) -> Column:
    # A failing cast is slow, so a few cells go first.
    for kind in (pa.int64(), pa.uint64()):
        with suppress(pa.ArrowInvalid):
            cells[:50].cast(kind)
            return cells.cast(kind)
    cells[:50].cast(pa.float64())
    return cells.cast(pa.float64())


def _untidy_numbers(cells: Column, missing: Sequence[str]) -> tuple[Column, Column | None]:
    words = pa.array([*NOT_A_NUMBER, *map(str.casefold, missing)])
    cells = pc.if_else(pc.is_in(pc.utf8_lower(cells), words), None, cells)
    with suppress(pa.ArrowInvalid):
        return _cast(cells), None
    grouped = pc.match_substring_regex(cells, grouped_number("."))
    cells = pc.if_else(grouped, pc.replace_substring_regex(cells, "[^-−0-9.]", ""), cells)
    cells = pc.replace_substring(cells, "−", "-")
    # Fortran writes the exponent of a double with a D.
    cells = pc.replace_substring_regex(cells, r"^([-+]?\d*\.\d*)[dD]([-+]?\d+)$", r"\1e\2")
    stray = pc.fill_null(pc.invert(pc.match_substring_regex(cells, _NUMBER)), False)
    return _cast(pc.if_else(stray, None, cells)), stray if pc.any(stray).as_py() else None
