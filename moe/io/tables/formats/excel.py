"""Spreadsheets. A sheet is read as the text that it would be saved as, so it may have a title."""

import csv
import io
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import pyarrow as pa

from moe import limits
from moe.errors import InputError
from moe.io.tables.formats.base import CannotCopy, choose_tables, import_extra, list_tables
from moe.io.tables.formats.text import TextFile
from moe.io.tables.options import ReadOptions
from moe.io.tables.spool import NewColumns

_MOST_ROWS, _MOST_COLUMNS = 2**20 - 1, 2**14
# A spreadsheet keeps 15 digits of a number.
_LONGEST_NUMBER = 10**15


class ExcelFile(TextFile):
    endings = (".xlsx",)
    read_only_endings = (".xlsm", ".xlsb", ".xls", ".ods")
    faults = (Exception,)
    nullable = True

    def __init__(self, path: Path, key: str, options: ReadOptions) -> None:
        with _open_book(path) as book:
            rows = book.get_sheet_by_name(key).to_python(skip_empty_area=False)
        # The table may begin to the right of the first column.
        self._width = max(map(len, rows), default=0)
        first = next((k for k in range(self._width) if any(row[k] != "" for row in rows)), 0)
        text = io.StringIO()
        lines = (
            [_spell(cell) for cell in row[first:]] if row.count("") < len(row) else []
            for row in rows
        )
        csv.writer(text, lineterminator="\n").writerows(lines)
        self._content = text.getvalue().encode()
        known = replace(options, encoding="utf-8", delimiter=",")
        super().__init__(path, key, known)

    @classmethod
    def find_tables(cls, path: Path, pattern: str | None) -> list[str]:
        with _open_book(path) as book:
            names = book.sheet_names
            if pattern is None and len(names) > 1:
                names = [name for name in names if book.get_sheet_by_name(name).height] or names[:1]
        return choose_tables(path, names, pattern)

    def place(self, row: int) -> str:
        return super().place(row).replace("line", "row")

    def list_extras(self, read: Collection[str]) -> list[str]:
        with _open_book(self.path) as book:
            others = [name for name in book.sheet_names if name not in read]
        sheets = [f"the sheets {list_tables(others)}"] if others else []
        return [*sheets, *super().list_extras(read)]

    @classmethod
    def write(cls, batches: Iterator[pa.Table], path: Path) -> None:
        rows, remedy = pa.concat_tables(batches), "Write .parquet instead."
        limits.check("Rows in a sheet", len(rows), _MOST_ROWS, remedy)
        limits.check("Columns in a sheet", rows.num_columns, _MOST_COLUMNS, remedy)
        book = _import_openpyxl().Workbook()
        book.active.title = "events"
        _fill(book.active, rows, 1, range(2, len(rows) + 2), 1)
        book.save(path)

    @classmethod
    def can_extend(cls, sources: Sequence[Self]) -> bool:
        return sources[0].path.suffix.lower() in cls.endings

    @classmethod
    def extend(cls, sources: Sequence[Self], new: NewColumns, path: Path) -> list[str]:
        book = _import_openpyxl().load_workbook(sources[0].path, rich_text=True)
        for source in sources:
            numbers = [number for number, _ in source._records]
            if not source.layout.has_header:
                raise CannotCopy("it has no header to name the new columns in")
            header = source.layout.skipped
            _fill(book[source.key], new.take(len(numbers)), header, numbers, source._width + 1)
        book.save(path)
        cells = (cell for sheet in book.worksheets for row in sheet.iter_rows() for cell in row)
        if any(cell.data_type == "f" for cell in cells):
            return ["Its formulas have no values until a spreadsheet program saves it again."]
        return []

    def _open(self) -> pa.NativeFile:
        return pa.BufferReader(self._content)


def _open_book(path: Path) -> Any:
    return import_extra("python_calamine", "excel").CalamineWorkbook.from_path(path)


def _import_openpyxl() -> ModuleType:
    return import_extra("openpyxl", "excel")


def _spell(cell: object) -> object:
    """A sheet stores whole numbers as floats. With no line breaks, lines count as its rows do."""
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < _LONGEST_NUMBER else cell
    return " ".join(cell.splitlines()) if isinstance(cell, str) else cell


def _fill(sheet: Any, rows: pa.Table, header: int, numbers: Sequence[int], first: int) -> None:
    """Write the names and the rows into the rows of these numbers, from the column `first` on."""
    illegal = _import_openpyxl().utils.exceptions.IllegalCharacterError
    for k, (name, column) in enumerate(zip(rows.column_names, rows.columns, strict=True), first):
        if getattr(column.type, "tz", None):
            column = column.cast(pa.string())
        for number, value in zip([header, *numbers], [name, *column.to_pylist()], strict=True):
            if value is None or value != value:
                continue
            is_long = isinstance(value, int) and abs(value) >= _LONGEST_NUMBER
            value = str(value) if is_long or value in (float("inf"), float("-inf")) else value
            try:
                cell = sheet.cell(number, k, value)
            except illegal:
                raise InputError(
                    f'A sheet cannot hold {value!r}, in "{name}". Write .parquet instead.'
                ) from None
            if isinstance(value, str):
                # Text that begins with = would be a formula.
                cell.data_type = "s"
