"""Delimited and space-aligned text files, read as cells of text."""

import codecs
import csv
import io
import itertools
import json
import re
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import ClassVar, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from bs4 import UnicodeDammit

from moe import limits
from moe.errors import InputError, argument
from moe.io.tables.cells import (
    NOT_A_LABEL,
    all_digits,
    all_numbers,
    grouped_number,
    is_text,
    with_decimal_points,
)
from moe.io.tables.formats.base import Source
from moe.io.tables.formats.escaping import escape_formulas, unescape_formulas
from moe.io.tables.formats.layout import SPACES, find_layout, split
from moe.io.tables.formats.records import Records
from moe.io.tables.names import find_column
from moe.io.tables.options import ReadOptions
from moe.parallel import in_parallel

_HEAD_BYTES = 2**19
_BLOCK_BYTES = 2**22
_BLOCKS_AT_ONCE = 4
_UNDECODED = "\ufffd"
_DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": " ", ".dat": " "}


class TextFile(Source):
    """A text table, perhaps compressed. Its cells come trimmed and with decimal points."""

    endings: ClassVar[tuple[str, ...]] = (*_DELIMITERS, *(f"{ending}.gz" for ending in _DELIMITERS))
    faults: ClassVar[tuple[type[Exception], ...]] = (
        *(OSError, EOFError, UnicodeError),
        *(csv.Error, pa.ArrowException),
    )
    typed = False

    def __init__(self, path: Path, key: str, options: ReadOptions) -> None:
        super().__init__(path, key, options)
        head, whole = self._read_head()
        # Text that is not valid as Unicode is Windows-1252. JSON tells Unicode's forms apart.
        fallback = options.fallbacks.get("encoding", "cp1252")
        encoding = (
            options.encoding
            or UnicodeDammit(head, [json.detect_encoding(head), fallback]).original_encoding
            or "utf-8"
        )
        try:
            self.encoding = codecs.lookup(encoding).name.replace("utf-8-sig", "utf-8")
            text = head.decode(self.encoding, "replace").removeprefix("\ufeff")
        except LookupError:
            raise InputError(
                f'{argument("encoding")} "{encoding}" is unknown. Try utf-8 or cp1252.'
            ) from None
        if re.search("[\x01-\x08]", text[:1_000]):
            raise InputError(f"{path} is not a text table. Give it the ending of its format.")
        lines = io.StringIO(text, newline=None).read().split("\n")
        limits.check(
            f"Columns in {path}",
            max(max(map(line.count, ",;\t")) for line in lines[:20]),
            limits.COLUMNS,
            "Save only the columns that you need.",
        )
        layout = find_layout(lines if whole else lines[:-1], options)
        if layout is None:
            raise InputError(f"{path} is empty. It needs a header line and rows below it.")
        self.layout = layout
        self.names = unescape_formulas(pa.array(layout.names, pa.string())).to_pylist()
        hash_labels = find_column(self.names[0], options.categorical) is not None
        self._records = Records(path, self._open, self.encoding, layout, hash_labels)

    def batches(
        self, wanted: list[int], numeric: Collection[int] = (), whole: bool = False
    ) -> Iterator[list[pa.ChunkedArray]]:
        aligned = self.layout.delimiter == SPACES
        start = 0
        try:
            for columns in (
                self._read_aligned(wanted) if aligned else self._read_delimited(wanted, numeric)
            ):
                texts = {k: column for k, column in enumerate(columns) if is_text(column)}
                tidy = in_parallel(partial(self._tidy, start=start), texts.values())
                texts = dict(zip(texts, tidy, strict=True))
                yield [texts.get(k, column) for k, column in enumerate(columns)]
                start += len(columns[0])
        except (pa.ArrowInvalid, UnicodeError) as error:
            faults = (self._describe_fault(number, line) for number, line in self._records)
            fault = next(filter(None, faults), f"{self.path} cannot be read: {error}")
            raise InputError(fault) from error

    def place(self, row: int) -> str:
        number, _ = next(itertools.islice(self._records, row, None), (row + 1, ""))
        return f"line {number}"

    def list_extras(self, read: Collection[str]) -> list[str]:
        return ["the lines above its header"] if self.layout.has_title else []

    @classmethod
    def can_extend(cls, sources: Sequence[Self]) -> bool:
        return False

    @classmethod
    def write(cls, batches: Iterator[pa.Table], path: Path) -> None:
        delimiter = _DELIMITERS[Path(path.name.lower().removesuffix(".gz")).suffix]

        def write(columns: list[pa.ChunkedArray], texts: list[pa.ChunkedArray]) -> None:
            # Without quotes, a line that begins with # would be a remark.
            special = f'["\r\n{delimiter}]|^\\s*#' + ("|\t" if delimiter == " " else "")
            found = (pc.any(pc.match_substring_regex(c, special)).as_py() for c in texts)
            options = pyarrow.csv.WriteOptions(
                include_header=False,
                delimiter=delimiter,
                quoting_style="needed" if any(found) else "none",
            )
            pyarrow.csv.write_csv(pa.table(columns, [""] * len(columns)), stream, options)

        with pa.output_stream(path) as stream:
            for number, batch in enumerate(batches):
                if number == 0:
                    # The names go as a row of cells, since Arrow before 22 always quotes a header.
                    header = escape_formulas(pa.chunked_array([batch.column_names], pa.string()))
                    write([header[k : k + 1] for k in range(len(header))], [header])
                columns = batch.columns
                words = [k for k, c in enumerate(columns) if is_text(c) and not all_numbers(c)]
                for k in words:
                    columns[k] = escape_formulas(columns[k])
                if delimiter == " " or len(columns) == 1:
                    # Between spaces, or alone on its line, an empty cell would vanish.
                    words = list(range(len(columns)))
                    columns = [
                        pc.fill_null(
                            pc.replace_substring_regex(c.cast(pa.string()), "^$", "NaN"), "NaN"
                        )
                        for c in columns
                    ]
                write(columns, [columns[k] for k in words])

    def _open(self) -> pa.NativeFile:
        return pa.input_stream(self.path)

    def _read_head(self) -> tuple[bytes, bool]:
        """The first lines, and whether they are all."""
        with self._open() as stream:
            head = stream.read(_HEAD_BYTES)
            # A very wide table needs more, to show some rows below its header.
            while (
                0 < len(head) < _BLOCK_BYTES
                and head.count(b"\n") < 20
                and (more := stream.read(_HEAD_BYTES))
            ):
                head += more
            # Half a character would be valid in no form of Unicode.
            while not head[-1:].isascii() and (more := stream.read(4)):
                head += more
            return head, not stream.read(1)

    def _read_delimited(
        self, wanted: list[int], numeric: Collection[int]
    ) -> Iterator[list[pa.ChunkedArray]]:
        blank = " \t" + self.layout.delimiter
        inferred = set(numeric) & set(self.layout.fractions)
        reading = pyarrow.csv.ReadOptions(
            column_names=[str(k) for k in range(len(self.names))],
            block_size=2 * _BLOCK_BYTES,
            use_threads=False,
        )
        converting = pyarrow.csv.ConvertOptions(
            column_types={str(k): pa.string() for k in wanted if k not in inferred},
            include_columns=[str(k) for k in wanted],
            null_values=NOT_A_LABEL,
            true_values=[],
            false_values=[],
        )

        def parse(block: tuple[bytes, bool]) -> pa.Table:
            parsing = pyarrow.csv.ParseOptions(
                delimiter=self.layout.delimiter,
                newlines_in_values=block[1],
                invalid_row_handler=lambda row: "error" if row.text.strip(blank) else "skip",
            )
            return pyarrow.csv.read_csv(pa.py_buffer(block[0]), reading, parsing, converting)

        blocks = (block for block in self._records.blocks(_BLOCK_BYTES) if block[0])
        count = _BLOCKS_AT_ONCE * (4 if inferred else 1)
        groups = iter(lambda: list(itertools.islice(blocks, count)), [])
        tables = (table for group in groups for table in in_parallel(parse, group))
        if not inferred:
            yield from (table.columns for table in tables)
        elif parsed := list(tables):
            yield _concat_blocks(parsed)

    def _read_aligned(self, wanted: list[int]) -> Iterator[list[pa.ChunkedArray]]:
        lines, size = iter(self._records), max(1, _BLOCK_BYTES // (16 * len(self.names)))
        while block := list(itertools.islice(lines, size)):
            rows = [split(line, SPACES) for _, line in block]
            for (number, line), cells in zip(block, rows, strict=True):
                if len(cells) != len(self.names) or _UNDECODED in line:
                    raise InputError(self._describe_fault(number, line))
            yield [pa.chunked_array([[cells[k] for cells in rows]]) for k in wanted]

    def _tidy(self, cells: pa.ChunkedArray, start: int) -> pa.ChunkedArray:
        if all_digits(cells):
            return cells
        cells = unescape_formulas(pc.utf8_trim_whitespace(cells))
        if self.layout.decimal == ",":
            return with_decimal_points(cells)
        if self.layout.decimal is None:
            pattern = grouped_number("." if pc.any(pc.match_substring(cells, ",")).as_py() else ",")
            row = pc.index(pc.match_substring_regex(cells, pattern), True).as_py()
            if row >= 0:
                raise InputError(
                    f'{self.path}, {self.place(start + row)}: "{cells[row]}" may be a fraction or '
                    f"thousands. Name the decimal mark with {argument('decimal', ',')} or "
                    f"{argument('decimal', '.')}."
                )
        return cells

    def _describe_fault(self, number: int, line: str) -> str | None:
        if _UNDECODED in line:
            return (
                f"{self.path}, line {number}, is not in {self.encoding}. Name the file's "
                f"encoding, as in {argument('encoding', 'cp1252')}."
            )
        cells = split(line, self.layout.delimiter)
        if len(cells) == len(self.names):
            return None
        return (
            f"{self.path}, line {number}, has {len(cells)} cells where the header has "
            f"{len(self.names)}. Mend the line, or set {argument('delimiter')} or "
            f"{argument('header_line')}."
        )


def _concat_blocks(blocks: list[pa.Table]) -> list[pa.ChunkedArray]:
    """The columns, those of fractions as floats, or as text if any block holds a word."""
    schemas, fields = {block.schema for block in blocks}, []
    for k, name in enumerate(blocks[0].column_names):
        numeric = all(s.field(k).type in (pa.float64(), pa.int64(), pa.null()) for s in schemas)
        fields.append((name, pa.float64() if numeric else pa.string()))
    schema = pa.schema(fields)
    blocks = [one if one.schema == schema else one.cast(schema, safe=False) for one in blocks]
    return pa.concat_tables(blocks).columns
