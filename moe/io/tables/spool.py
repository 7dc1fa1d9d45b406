"""Batches on their way to a file: set aside until their types are known, and cut to length."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from moe.io.tables import cells, codes
from moe.io.tables.arrays import to_numpy
from moe.io.tables.cells import Column


def with_settled_types(
    batches: Iterable[pa.Table], folder: Path, nullable: bool
) -> Iterator[pa.Table]:
    """The batches, with one type for each column that holds all of its values.

    The last batch may bring the first blank or fraction, so those before it wait in a file in
    `folder`.

    Args:
        nullable: whether the format has blanks among integers and truth values. If not, such
            a column becomes floats, or text where floats would round it.
    """
    samples: list[dict[pa.DataType, Column]] = []
    holed: set[int] = set()
    with tempfile.TemporaryFile(dir=folder) as file:
        count = 0
        last: list[pa.Table] = []
        for batch in batches:
            samples = samples or [{} for _ in batch.columns]
            for seen, column in zip(samples, batch.columns, strict=True):
                seen[column.type] = _find_extremes(column, seen.get(column.type))
            holed |= {k for k, column in enumerate(batch.columns) if column.null_count}
            for earlier in last:
                with pa.ipc.new_stream(file, earlier.schema) as writer:
                    writer.write_table(earlier)
                count += 1
            last = [batch]
        kinds = [
            _choose_type(list(seen.values()), not nullable and k in holed)
            for k, seen in enumerate(samples)
        ]
        file.seek(0)
        waiting = (pa.ipc.open_stream(file).read_all() for _ in range(count))
        for batch in itertools.chain(waiting, last):
            yield pa.table(list(map(cells.convert, batch.columns, kinds)), batch.column_names)


def _find_extremes(column: Column, earlier: Column | None) -> Column:
    """The values that decide which types can hold a column: the least and greatest integers."""
    if not pa.types.is_integer(column.type):
        return pa.chunked_array([], column.type)
    both = pa.chunked_array([*column.chunks, *(earlier.chunks if earlier else ())], column.type)
    return pa.chunked_array([list(pc.min_max(both).as_py().values())], column.type)


def _choose_type(samples: list[Column], needs_blanks: bool) -> pa.DataType:
    kind = cells.common_type(samples)
    if needs_blanks and (pa.types.is_integer(kind) or kind in (pa.bool_(), pa.null())):
        kind = pa.float64()
    rounds = pa.types.is_floating(kind) and any(map(codes.exceeds_floats, samples))
    return pa.string() if rounds else kind


class NewColumns:
    """The columns that are added to the tables of a file, served in the order of its rows.

    Args:
        batches: at least one, all of the same types.
        longest_label: in bytes, for formats whose text has a fixed width.
    """

    def __init__(self, batches: Iterator[pa.Table], longest_label: int) -> None:
        self._batches, self._waiting = batches, next(batches)
        self.schema = self._waiting.schema
        self.fixed_width_types = {
            name: np.dtype(f"S{max(1, longest_label)}") if values.dtype == object else values.dtype
            for name, values in to_numpy(self._waiting[:0]).items()
        }

    def take(self, n_rows: int) -> pa.Table:
        parts = [self._waiting]
        while sum(map(len, parts)) < n_rows:
            parts.append(next(self._batches))
        rows = pa.concat_tables(parts)
        self._waiting = rows.slice(n_rows)
        return rows.slice(0, n_rows)

    def take_fixed_width(self, n_rows: int) -> dict[str, NDArray]:
        """As arrays, in which labels are UTF-8."""
        return {
            name: np.asarray(
                np.char.encode(values.astype(str)) if values.dtype == object else values,
                self.fixed_width_types[name],
            )
            for name, values in to_numpy(self.take(n_rows)).items()
        }
