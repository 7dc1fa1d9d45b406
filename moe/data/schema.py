"""All that a model learns of its table's columns, for training and for prediction alike."""

from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd
from numpy.typing import NDArray

from moe.data.columns import TableLike, as_table, mask_values
from moe.data.derived import add_derived
from moe.data.domain import Domain
from moe.data.features import Cells, Features
from moe.data.targets import Classes, Quantities
from moe.data.vocabulary import Vocabulary
from moe.errors import InputError
from moe.io.tables.formulas import Formulas
from moe.io.tables.names import find_column


@dataclass(frozen=True)
class Schema:
    """How features and targets are encoded, and what the training rows covered.

    Attributes:
        sources: their names in sorted order, or an empty list.
        named: whether the user named the columns, which are then matched by name.
        formulas: of the derived columns, be they features or not.
        substitutes: for a categorical feature, the indices of the labels over which the prediction
            for an unseen label is averaged.
        missing: the words and numbers that stood for a missing value in the training files.
    """

    features: Features
    target: Quantities | Classes
    domain: Domain
    vocabulary: Vocabulary
    sources: list[str]
    named: bool
    formulas: Formulas = field(default_factory=Formulas)
    substitutes: dict[str, list[int]] = field(default_factory=dict)
    missing: tuple[str, ...] = ()

    @property
    def classify(self) -> bool:
        return isinstance(self.target, Classes)

    @property
    def expert_names(self) -> list[str]:
        """In the order of the gate's columns, or an empty list where they go by number."""
        return list(self.features.experts) or self.sources

    @cached_property
    def inputs(self) -> list[str]:
        """The columns that a table needs: the features, or what they are derived from."""
        return self.formulas.expand(self.features.names)

    def match(self, x: TableLike, reader: str = "the model") -> pd.DataFrame | NDArray:
        """The rows, as a frame to match by name or as a matrix to take in order."""
        if self.missing:
            x = self.mask_missing(match_table(x, self.inputs, self.named, reader))
        return match_features(x, self.features.names, self.formulas, self.named, reader)

    def mask_missing(self, table: pd.DataFrame | NDArray) -> pd.DataFrame:
        """Replace the values in `missing` with NaN, in the columns that the model reads."""
        frame = (
            table if isinstance(table, pd.DataFrame) else pd.DataFrame(table, columns=self.inputs)
        )
        names = filter(None, (find_column(name, list(frame)) for name in self.inputs))
        return frame.assign(**{name: mask_values(frame[name], self.missing) for name in names})

    def covers(self, cells: Cells, encoded: NDArray) -> NDArray:
        """Whether each row lies among those that the model was trained on."""
        complete = ~self.features.find_unanswerable(cells.numbers)
        known = self.vocabulary.contains(self.features, *cells)
        return complete & known & self.domain.contains(encoded)


def match_features(
    x: TableLike, names: list[str], formulas: Formulas, named: bool, reader: str
) -> pd.DataFrame | NDArray:
    """`Schema.match`, for a model that has the features of these names."""
    if not any(name in formulas for name in names):
        return match_table(x, names, named, reader)
    inputs = formulas.expand(names)
    table = match_table(x, inputs, named, reader)
    frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table, columns=inputs)
    return add_derived(frame, formulas, names)


def match_table(x: TableLike, names: list[str], named: bool, reader: str) -> pd.DataFrame | NDArray:
    """The rows, for a reader of the columns of these names."""
    table = as_table(x)
    if isinstance(table, pd.DataFrame) and (named or set(names) <= set(table)):
        return table
    if table.shape[1] != len(names):
        raise InputError(
            f"X has {table.shape[1]} features, but {reader} is expecting {len(names)} "
            "features as input."
        )
    return table.set_axis(names, axis=1) if isinstance(table, pd.DataFrame) else table
