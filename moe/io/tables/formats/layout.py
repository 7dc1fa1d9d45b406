"""Finding the delimiter, the header and the decimal mark in the first lines of a text file."""

import csv
import re
from collections import Counter
from dataclasses import dataclass

from moe.errors import InputError, argument
from moe.io.tables.cells import NOT_A_NUMBER, grouped_number
from moe.io.tables.options import ReadOptions

SPACES = " "

_DELIMITERS = ("\t", ";", "|", ",", SPACES)
_NUMBER = re.compile(r"[-+−]?[\d.,]*\d[\d.,]*([eEdD][-+]?\d+)?")
_ONE_COMMA = re.compile(r"[-+−]?\d*,\d+([eE][-+]?\d+)?")
_ONE_POINT = re.compile(r"[-+−]?\d*\.\d+([eEdD][-+]?\d+)?")
_PLAIN = re.compile(r"-?\d*\.\d+([eE][-+]?\d+)?")
_TYPED_ROWS = 50
_MOST_LINES = 1_000
_MOST_CHARACTERS = 100_000


@dataclass(frozen=True)
class Layout:
    """How a text file is laid out.

    Attributes:
        names: one for each cell of a row; empty where the header gives none.
        skipped: how many lines stand above the first row, the header included.
        has_title: whether any of those holds more than the header.
        decimal: "." or ",", or None where no number shows which.
        numbers: the columns that begin with numbers.
        fractions: those of them that Arrow may parse. Whole numbers may be codes, such as 007.
        first_cells: how the first rows begin; empty if they all begin with #.
    """

    delimiter: str
    names: list[str]
    skipped: int
    has_header: bool
    has_title: bool
    decimal: str | None
    numbers: list[int]
    fractions: list[int]
    first_cells: frozenset[str]


def find_layout(lines: list[str], options: ReadOptions) -> Layout | None:
    """The layout of a file that begins with these lines, or None if they hold no table."""
    first = (options.header_line or 1) - 1
    lines = _join_heading(lines, first)
    numbered = [(n, line) for n, line in enumerate(lines[first:], first) if line.strip()]
    widest = max((len(line) for _, line in numbered[:50]), default=1)
    numbered = numbered[: max(20, min(_MOST_LINES, _MOST_CHARACTERS // widest))]
    if not numbered:
        return None
    given = {"tab": "\t", "\\t": "\t", "space": SPACES}.get(
        options.delimiter or "", options.delimiter
    )
    if given is not None and (len(given) != 1 or not given.isascii() or given in '"\r\n\0'):
        raise InputError(
            f'{argument("delimiter")} takes one character, "tab" or "space", not "{given}".'
        )
    delimiter = given or _find_delimiter([line for _, line in numbered if not is_comment(line)])
    rows = [(n, split(line, delimiter)) for n, line in numbered]
    body = [(n, cells) for n, cells in rows if not is_comment(lines[n])]
    if not body:
        return None
    width = _mode([len(cells) for _, cells in body])
    found = rows[0] if options.header_line else _find_header(rows, body, width, lines, delimiter)
    names, skipped = ([f"column_{k + 1}" for k in range(width)], body[0][0])
    if found is not None:
        names, skipped = found[1], found[0] + 1
    data = [cells for n, cells in body if n >= skipped]
    first_cells = frozenset(cells[0] for cells in data)
    data = data or [cells for n, cells in rows if n >= skipped and len(cells) == width]
    if data and len(names) == width - 1:
        # Rows may end in a delimiter, or begin with a row name that has no heading.
        names = [*names, ""] if not any(cells[-1] for cells in data) else ["", *names]
    while data and len(names) > width and not names[-1]:
        names = names[:-1]
    decimal = options.decimal or _find_decimal(data, delimiter, options.fallbacks.get("decimal"))
    full = [cells for cells in data if len(cells) == len(names)][:_TYPED_ROWS]
    columns = list(zip(*full, strict=True))
    numbers = [
        k
        for k, cells in enumerate(columns)
        if any(map(is_number, cells)) and all(is_number(cell, or_missing=True) for cell in cells)
    ]
    fractions = [k for k in numbers if decimal == "." and any(map(_PLAIN.fullmatch, columns[k]))]
    has_header = found is not None
    has_title = any(line.strip() for line in lines[: skipped - has_header])
    return Layout(
        delimiter, names, skipped, has_header, has_title, decimal, numbers, fractions, first_cells
    )


def is_number(cell: str, or_missing: bool = False) -> bool:
    return bool(_NUMBER.fullmatch(cell)) or (or_missing and cell.casefold() in NOT_A_NUMBER)


def split(line: str, delimiter: str) -> list[str]:
    if delimiter == SPACES:
        if '"' not in line:
            return line.split()
        line = line.strip().replace("\t", " ")
    return [
        cell.strip()
        for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    ]


def is_comment(line: str) -> bool:
    """Whether a line is a remark; a spreadsheet's error codes, such as #N/A, are cells."""
    return re.match(r"\s*#(?!N/A|[A-Z/0]+[!?])", line) is not None


def _join_heading(lines: list[str], first: int) -> list[str]:
    """The lines, with a header whose quoted names hold line breaks put on the last of its own."""
    odd = [n for n, line in enumerate(lines[first : first + 10], first) if line.count('"') % 2]
    if len(odd) < 2 or odd[0] != first:
        return lines
    header = " ".join(lines[first : odd[1] + 1])
    if is_comment(header) or _has_data(re.split(r"[,;|\t]", header)):
        return lines
    return [*lines[:first], *[""] * (odd[1] - first), header, *lines[odd[1] + 1 :]]


def _mode(counts: list[int]) -> int:
    """The commonest count; of equally common ones, the last, since titles come first."""
    return Counter(reversed(counts)).most_common(1)[0][0]


def _find_delimiter(lines: list[str]) -> str:
    def merit(delimiter: str) -> tuple[bool, float]:
        rows = [split(line, delimiter) for line in lines[:100]]
        width = _mode([len(cells) for cells in rows] or [1])
        even = [cells for cells in rows if len(cells) == width]
        # Decimal commas also cut rows evenly, but leave no header of that width.
        headed = delimiter != "," or any(not all(map(_NUMBER.fullmatch, row)) for row in even)
        return width > 1, (len(even) >= 0.6 * len(rows)) + 0.5 * headed

    rest = [line.strip() for line in lines[1:]]
    if rest and "," not in lines[0] and all(_ONE_COMMA.fullmatch(x) or x.isdigit() for x in rest):
        # One column, with decimal commas.
        return "\t"
    return max(_DELIMITERS, key=merit) if lines else ","


def _find_header(
    rows: list[tuple[int, list[str]]],
    body: list[tuple[int, list[str]]],
    width: int,
    lines: list[str],
    delimiter: str,
) -> tuple[int, list[str]] | None:
    """The fullest row of words above the first row of numbers, or else the comment there."""
    filled = [(n, cells) for n, cells in body if abs(len(cells) - width) <= 1 and any(cells)]
    start = next((n for n, cells in filled if len(cells) == width and _has_data(cells)), None)
    above = [(n, cells) for n, cells in filled if start is None or n < start]
    if above:
        # In space-aligned text a title can have as many words as the header below it.
        above = above[::-1] if delimiter == SPACES and start is not None else above
        return max(
            above, key=lambda row: min(sum(map(bool, row[1])), width - 0.5 * (len(row[1]) != width))
        )
    # NumPy's savetxt writes the header as a comment; "#" may also be a column's name.
    comments = [
        (n, cells)
        for n, _ in reversed([row for row in rows if start is not None and row[0] < start])
        for line in (lines[n].lstrip().lstrip("#"), lines[n])
        if is_comment(lines[n]) and len(cells := split(line, delimiter)) == width
    ]
    # A comment that holds numbers is a row set aside, unless it numbers the columns.
    rest = [cells for _, cells in filled]
    for n, cells in comments:
        if not _has_data(cells) or (cells[0][:1] != "#" and _names_among_numbers(cells, rest)):
            return n, cells
    first = filled[0] if filled else None
    if first is not None and _names_among_numbers(first[1], [cells for _, cells in filled[1:]]):
        return first
    return None


def _has_data(cells: list[str]) -> bool:
    return any(_NUMBER.fullmatch(cell) for cell in cells)


def _names_among_numbers(first: list[str], rest: list[list[str]]) -> bool:
    """Whether a row that has numbers is a header all the same, as in "0,1,2,target"."""
    if [cell for cell in first if cell][:3] in (["0", "1"], ["0", "1", "2"]):
        return any("." in cell for cells in rest for cell in cells[:2])
    return any(
        cell.casefold() not in NOT_A_NUMBER
        and not _NUMBER.fullmatch(cell)
        and not any(cell in cells for cells in rest)
        for cell in first
    )


def _find_decimal(rows: list[list[str]], delimiter: str, fallback: str | None) -> str | None:
    # A comma-separated file has decimal commas only in quotes.
    may_group_by_points = delimiter == ";" or (fallback == "," and delimiter != ",")
    if not may_group_by_points and not any("," in cell for cells in rows for cell in cells):
        return "."
    cells = [cell for cells in rows for cell in cells if _NUMBER.fullmatch(cell)]

    def votes(plain: re.Pattern[str], mark: str, other: str) -> int:
        # "1,234" shows nothing: it may be a fraction or a thousand.
        return sum(
            bool(plain.fullmatch(cell) or re.match(grouped_number(mark), cell))
            and not re.match(grouped_number(other), cell)
            and not (other in cell and mark not in cell and cell.count(other) == 1)
            for cell in cells
        )

    points, commas = votes(_ONE_POINT, ".", ","), votes(_ONE_COMMA, ",", ".")
    if points or commas:
        return "." if points >= commas else ","
    unclear = any("," in cell or ("." in cell and may_group_by_points) for cell in cells)
    return fallback if unclear else "."
