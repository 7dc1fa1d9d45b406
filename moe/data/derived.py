"""The derived columns of a data frame."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from moe.data.columns import as_labels, as_numbers
from moe.errors import InputError, argument
from moe.io.tables.cells import NOT_A_LABEL
from moe.io.tables.formulas import Formulas
from moe.io.tables.names import column_named


def add_derived(x: pd.DataFrame, formulas: Formulas, names: Iterable[str]) -> pd.DataFrame:
    """The frame with the derived ones among these columns.

    One that it has already is worked out again, unless the frame lacks what that takes.
    """
    columns = list(x)
    formulas = formulas.select_for(columns)
    if not (names := [name for name in names if name in formulas]):
        return x

    def read(name: str, label: str | None) -> NDArray:
        column = x[column_named(name, columns, "X")]
        if label is None:
            return as_numbers(column)
        labels = as_labels(column)
        return np.where(labels.isin(set(NOT_A_LABEL) - {label}), np.nan, labels == label)

    derived = formulas.compute(names, read)
    return x.assign(**{name: derived[name] for name in names})


def check_new_names(formulas: Formulas, stored: Iterable[str], owner: str) -> None:
    if clash := [name for name in stored if name in formulas]:
        raise InputError(
            f'{owner} already has a column "{clash[0]}". Give it another name in '
            f"{argument('derive')}."
        )
