"""The one writer: a new file of the format that its name ends in, or a copy with new columns."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa

from moe import checks
from moe.errors import InputError
from moe.files import PathLike, is_full, replacing
from moe.io.tables.cells import convert, decode
from moe.io.tables.dates import as_seconds
from moe.io.tables.formats import FORMATS, ParquetFile, Source, TextFile
from moe.io.tables.reader import Table
from moe.io.tables.spool import NewColumns, with_settled_types


def write_table(rows: pd.DataFrame | Iterable[pa.Table], path: PathLike) -> None:
    """Write a table to a file. If writing fails, no partial file is left.

    Args:
        rows: A data frame, whose index is not written, or Arrow tables with equal columns.
        path: The file's name. Its ending chooses the format, such as `.csv`, `.parquet`, `.h5`,
            `.root`, `.fits`, `.npz` or `.xlsx`.
    """
    kind = find_output_format(path)
    if isinstance(rows, pd.DataFrame):
        rows = [pa.Table.from_pandas(rows, preserve_index=False)]
    batches = iter(rows) if kind is ParquetFile else map(_flatten, rows)
    with _writing(path) as scratch:
        if kind is not TextFile:
            batches = with_settled_types(batches, scratch.parent, kind.nullable)
        kind.write(batches, scratch)


def can_extend(table: Table, path: PathLike) -> bool:
    """Whether `path` can be a copy of the table's file."""
    kind, sources = find_output_format(path), table.sources
    return len(table.paths) == 1 and type(sources[0]) is kind and kind.can_extend(sources)


def extend_table(
    table: Table, columns: Iterator[pa.Table], longest_label: int, path: PathLike
) -> list[str]:
    """Copy the table's file with all that it holds, and add columns to the table.

    Returns:
        What the user should know of the copy.
    """
    kind = find_output_format(path)
    with _writing(path) as scratch:
        if not kind.nullable:
            columns = with_settled_types(columns, scratch.parent, nullable=False)
        return kind.extend(table.sources, NewColumns(columns, longest_label), scratch)


def find_output_format(path: PathLike) -> type[Source]:
    for kind in FORMATS:
        if Path(path).name.lower().endswith(kind.endings):
            return kind
    endings = checks.listing([".csv.gz", ".tsv", ".txt", *(kind.endings[0] for kind in FORMATS)])
    raise InputError(f"{path} does not end in a table format. Use one of {endings}.")


@contextmanager
def _writing(path: PathLike) -> Iterator[Path]:
    try:
        with replacing(path) as scratch:
            yield scratch
    except OSError as error:
        if not is_full(error):
            raise
        # The libraries name the scratch file, or none.
        raise OSError(error.errno, os.strerror(error.errno or 0), str(path)) from error


def _flatten(batch: pa.Table) -> pa.Table:
    """Columns of the types that every format has: lists as text, and durations in seconds."""

    def flatten(column: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_duration(column.type):
            return pa.chunked_array([pa.array(as_seconds(column), from_pandas=True)])
        if column.type == pa.float16():
            return convert(column, pa.float32())
        if not pa.types.is_nested(column.type):
            return decode(column)
        texts = [None if cell is None else str(cell) for cell in column.to_pylist()]
        return pa.chunked_array([texts], pa.string())

    return pa.table(list(map(flatten, batch.columns)), batch.column_names)
