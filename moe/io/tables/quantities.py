"""Stored cells of any type as the floats that a model or a formula reads."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from moe.io.tables import cells, dates


def read_quantities(
    column: pa.ChunkedArray, missing: tuple[str, ...], order: str | None
) -> NDArray:
    """Floats for a model: NaN where a cell is missing, and infinite where it is unreadable.

    Times count in seconds, and truth values as 0 and 1.
    """
    numbers, stray = cells.as_numbers(column, missing)
    if stray is not None:
        labels = cells.as_labels(column, missing)
        if pc.any(pc.is_in(labels, pa.array(["True", "False"]))).as_py():
            digits = pc.replace_substring(pc.replace_substring(labels, "True", "1"), "False", "0")
            numbers, stray = cells.as_numbers(digits, missing)
        elif pc.sum(stray).as_py() > pc.count(numbers).as_py():
            labels = dates.without_blanks(labels)
            numbers = dates.as_times(labels, dates.find_order([labels], order))
            stray = pc.and_(pc.is_valid(labels), pc.is_null(numbers))
    if pa.types.is_nested(numbers.type):
        return np.full(len(numbers), np.inf)
    if pa.types.is_temporal(numbers.type):
        values = dates.as_seconds(numbers)
    else:
        values = numbers.cast(pa.float64(), safe=False).to_numpy()
    return values if stray is None else np.where(stray.to_numpy(), np.inf, values)
