"""The rows of a text file, without its remarks and with every quote closed."""

import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from moe.errors import InputError, argument
from moe.io.tables.formats.layout import SPACES, Layout, is_comment, is_number, split

_LINE = re.compile(rb"[^\r\n]*(\r\n?|\n|$)")


class Records:
    """Checks what Arrow's parser would let through: it knows no remarks, and ends any quote.

    Args:
        hash_labels: whether the user says that the first column holds labels, which may then
            begin with #.
    """

    def __init__(
        self,
        path: Path,
        open_stream: Callable[[], pa.NativeFile],
        encoding: str,
        layout: Layout,
        hash_labels: bool,
    ) -> None:
        self.path, self._open, self.encoding, self.layout = path, open_stream, encoding, layout
        self.hash_labels = hash_labels or not layout.first_cells
        mark = rf"\x{ord(layout.delimiter):02x}"
        bare = rf'(?:[^"{mark}\r\n][^{mark}\r\n]*)?'
        inside = r'(?:[^"]|"")*+'
        # Text may follow a quoted word, but not a quoted delimiter: that is two stray quotes.
        cell = rf'(?:"(?:[^"\r\n]|"")*" *|"(?:[^"{mark}\r\n]|"")*"{bare}|{bare})'
        self._closed_lines = rf"\A{cell}(?:[{mark}\r\n]{cell})*\z"
        before = rf"(?:(?>{cell}{mark}))*+"
        self._closed = re.compile(rf"{before}{cell}\n?").fullmatch
        self._opens = re.compile(rf'{before}"{inside}').fullmatch
        self._padded_quote = rf'(\A|[{mark}\r\n]) +"'
        self._quoted = re.compile(rf'(^|{mark}) *("{inside})')
        self._still_open = re.compile(inside).fullmatch
        self._ends_cell = re.compile(rf'{inside}" *(?:{mark}|$)').match

    def __iter__(self) -> Iterator[tuple[int, str]]:
        """Each row's text, and the number of the line on which it begins."""
        with io.TextIOWrapper(self._open(), self.encoding, "replace") as file:
            yield from self._rows(itertools.islice(enumerate(file, 1), self.layout.skipped, None))

    def blocks(self, size: int) -> Iterator[tuple[bytes, bool]]:
        """Whole rows in UTF-8, some `size` bytes at a time, and whether a cell may span lines."""
        blocks = self._whole_lines(size)
        for block in blocks:
            if self._is_plain(block):
                yield block, False
                continue
            try:
                rows = [row for _, row in self._rows(enumerate(_lines(block)), blocks)]
            except (InputError, UnicodeError):
                # Counting lines would slow every read, so a second pass finds the fault's number.
                for _ in self:
                    pass
                raise
            yield "".join(rows).encode(), True

    def _whole_lines(self, size: int) -> Iterator[bytes]:
        stream = self._open()
        if self.encoding != "utf-8":
            stream = pa.transcoding_input_stream(stream, self.encoding, "utf-8")
        with stream:
            rest, skipped = b"", self.layout.skipped
            while True:
                block = rest + (more := stream.read(size))
                end = (block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1) if more else None
                block, rest, start = block[:end], block[end:] if more else b"", 0
                for line in itertools.islice(_LINE.finditer(block), skipped):
                    start, skipped = line.end(), skipped - bool(line[0])
                yield block[start:]
                if not more:
                    return

    def _is_plain(self, block: bytes) -> bool:
        """Whether no line begins with #, and every quote opens its cell and closes in its line."""
        if b"#" in block and _matches(block, r"(\A|[\r\n])[ \t]*#"):
            return False
        if b'"' not in block:
            return True
        padded = b" " in block and _matches(block, self._padded_quote)
        return not padded and _matches(block, self._closed_lines)

    def _rows(
        self, lines: Iterator[tuple[int, str]], later: Iterable[bytes] = ()
    ) -> Iterator[tuple[int, str]]:
        """The rows in these lines. A cell that is open at their end draws on the `later` blocks."""
        delimiter, width, later = self.layout.delimiter, len(self.layout.names), iter(later)
        blank = f" \t\n{delimiter}"
        while (found := next(lines, None)) is not None:
            number, line = found
            if not line.strip(blank):
                if delimiter != SPACES and line != "\n" and line.count(delimiter) == width - 1:
                    yield found
                continue
            if "#" in line and is_comment(line) and self._is_remark(number, line):
                continue
            if ' "' in line and delimiter != SPACES:
                # After a space, Arrow would take the quotes for part of the label.
                line = self._quoted.sub(r"\1\2", line)
            parts, tail = [line], line
            while '"' in tail and delimiter != SPACES and not self._closed(tail):
                if not self._opens(tail):
                    raise self._unclosed(number)
                while (found := next(lines, None)) is None:
                    if (block := next(later, None)) is None:
                        raise self._unclosed(number)
                    lines = enumerate(_lines(block))
                parts.append(part := found[1])
                within = self._still_open(part)
                # A later stray quote can close the cell, so rows inside it give it away.
                if self._is_row(part) and (self._is_row(line) or (within and self.layout.numbers)):
                    raise self._unclosed(number)
                if not (within or self._ends_cell(part)):
                    raise self._unclosed(number)
                tail = f'"{part}'
            yield number, "".join(parts)

    def _is_row(self, line: str) -> bool:
        """Whether a line would be a row by itself, with its quotes or without them."""
        readings = (line, line.replace('"', ""))
        return any(self._fits(split(text, self.layout.delimiter)) for text in readings)

    def _fits(self, cells: list[str]) -> bool:
        return len(cells) == len(self.layout.names) and all(
            is_number(cells[k], or_missing=True) for k in self.layout.numbers
        )

    def _is_remark(self, number: int, line: str) -> bool:
        """Whether a line that begins with # is a remark or a row set aside, and not data."""
        cells = split(line, self.layout.delimiter)
        label = cells[0].lstrip("#")
        # A # before a number fails to fit, like prose.
        if not self._fits(cells) or not label[:1].strip() or label in self.layout.first_cells:
            return True
        if self.hash_labels:
            return False
        raise InputError(
            f'{self.path}, line {number}: "{cells[0]}" may begin a remark or a row. Put a space '
            f"after the # of a remark, or pass {argument('categorical', self.layout.names[:1])} if "
            "labels begin with #."
        )

    def _unclosed(self, number: int) -> InputError:
        return InputError(
            f"{self.path}, line {number}, opens a quote that would swallow the cells after it. "
            "Close the quote or remove it."
        )


def _lines(block: bytes) -> Iterator[str]:
    return io.StringIO(block.decode(), newline=None)


def _matches(block: bytes, pattern: str) -> bool:
    """Whether the pattern is found. Arrow's expressions take linear time, unlike Python's."""
    return pc.match_substring_regex(pa.scalar(block, pa.large_binary()), pattern).as_py()
