"""Which column is what."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

import pandas as pd
import pyarrow as pa

from moe import limits
from moe.data.derived import add_derived
from moe.data.expert_columns import begins_with
from moe.errors import InputError, argument
from moe.io.tables.formulas import Formulas
from moe.io.tables.joins import Join
from moe.io.tables.kinds import Uses
from moe.io.tables.names import column_named, find_column
from moe.io.tables.options import ReadOptions
from moe.io.tables.reader import Table, open_like


@dataclass
class Frame:
    """A data frame that reads like a `Table`."""

    frame: pd.DataFrame
    name: str
    paths: list[Path] = field(default_factory=list)
    options: ReadOptions = field(default_factory=ReadOptions)
    remarks: list[str] = field(default_factory=list)
    joins: list[Join] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.formulas, self.stored_names = Formulas(self.options.derive), list(self.frame)
        self.frame = add_derived(self.frame, self.formulas, self.formulas.texts)
        for name, formula in self.formulas.formulas.items():
            if formula.is_condition:
                self.frame[name] = self.frame[name].map({0.0: False, 1.0: True})
        self.columns = list(self.frame.columns)

    def with_formulas(self, derive: Mapping[str, str]) -> "Frame":
        formulas = Formulas(dict(derive) | self.options.derive)
        usable = {n: t for n, t in formulas.texts.items() if formulas.can_compute(n, self.columns)}
        return replace(self, options=ReadOptions(derive=usable))

    def read(self, columns: Sequence[str] | None = None, uses: Uses | None = None) -> pd.DataFrame:
        return self.frame[list(dict.fromkeys(columns or self.columns))]

    def chunks(self, columns: Sequence[str], uses: Uses | None = None) -> Iterator[pd.DataFrame]:
        yield self.read(columns)

    def batches(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        yield pa.Table.from_pandas(self.read(columns), preserve_index=False)

    def column(self, name: str) -> str:
        return column_named(name, self.columns, self.name)

    def read_units(self) -> dict[str, str]:
        return self.units

    def place(self, row: int) -> str:
        return f"{self.name}, row {row + 1}"


Readable = Table | Frame


@dataclass(frozen=True, kw_only=True)
class Roles:
    """Which columns to learn from, and the cut `where` that their rows must pass.

    Attributes:
        features: names or globs; by default every column that has no other role.
        expert_columns: other models' predictions. They join the features, whatever those are.
        like: a measured file, to whose columns the features are narrowed.
        notes: further columns to carry along, which may be features too.
        date_orders, not_classes: how the training rows were read, for other files to follow:
            whether the day or the month comes first, and which words such as NA are no class.
    """

    target: str = ""
    features: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    expert_columns: tuple[str, ...] = ()
    like: Path | None = None
    source: str | None = None
    group: str | None = None
    weight: str | None = None
    where: str | None = None
    task: str | None = None
    notes: tuple[str, ...] = ()
    date_orders: dict[str, str] = field(default_factory=dict)
    not_classes: tuple[str, ...] = ()


def list_predictions(table: Readable, roles: Roles) -> list[str]:
    """The expert columns. A name that is no column stands for all those that begin with it."""
    found: list[str] = []
    for given in roles.expert_columns:
        begun = [name for name in table.columns if begins_with(name, given)]
        is_family = begun and find_column(given, table.columns) is None
        found += begun if is_family else [table.column(given)]
    return found


def list_origins(table: Readable, name: str) -> set[str]:
    """The stored columns that a column is derived from, or else the column itself."""
    return {table.column(read) for read in table.formulas.expand([table.column(name)])}


def find_join(table: Readable, name: str) -> Join | None:
    """The joined table that a column, or what it is derived from, belongs to."""
    origins = list_origins(table, name)
    return next((join for join in table.joins if origins.intersection(join.columns)), None)


def list_truth(table: Readable, target: str) -> list[str]:
    """The columns that may give the target away, and so are features only when asked for.

    They are what it is derived from, the rest of a joined table that holds it, and what is derived
    from any of those.
    """
    join = find_join(table, target)
    truth = list_origins(table, target).union(join.columns if join else ())
    others = (name for name in table.columns if name != table.column(target))
    return [name for name in others if truth & list_origins(table, name)]


def match_columns(table: Readable, patterns: Sequence[str]) -> list[str]:
    """The columns that these names or globs mean."""
    found: list[str] = []
    for pattern in patterns:
        globbed = [c for c in table.columns if fnmatchcase(c.casefold(), pattern.casefold())]
        is_glob = find_column(pattern, table.columns) is None and globbed
        found += globbed if is_glob else [table.column(pattern)]
    return list(dict.fromkeys(found))


def choose_features(table: Readable, roles: Roles) -> tuple[str, ...]:
    """The columns that the roles leave as features."""
    if not roles.target:
        raise InputError(
            f"Name the column to predict with {argument('target')}. {table.name} has: "
            f"{', '.join(table.columns[:30])}."
        )
    others = {
        "target": table.column(roles.target),
        "source": roles.source,
        "group": roles.group,
        "weight": roles.weight,
    }
    taken = {find_column(name, table.columns): role for role, name in others.items() if name}
    for name in roles.features:
        if (found := find_column(name, table.columns)) and found in taken:
            raise InputError(
                f'"{name}" is the {taken[found]}, so it cannot be a feature. Take it out of '
                f"{argument('features')}."
            )
    left_out = {*taken, *match_columns(table, roles.exclude)}
    features = [
        name
        for name in match_columns(table, roles.features) or table.columns
        if name not in left_out
    ]
    if roles.like is not None:
        measured = open_like(roles.like, table.options).columns
        features = [name for name in features if find_column(name, measured)]
    predictions = list_predictions(table, roles)
    if clash := [name for name in predictions if name in taken]:
        raise InputError(
            f'"{clash[0]}" is the {taken[clash[0]]}, so it cannot be an expert. Take it out of '
            f"{argument('expert_columns')}."
        )
    features = list(dict.fromkeys([*features, *predictions]))
    if leaks := [name for name in features if others["target"] in list_origins(table, name)]:
        raise InputError(
            f'"{leaks[0]}" is derived from the target, so it cannot be a feature. Leave it out.'
        )
    if not features:
        raise InputError(
            f"No column of {table.name} is left as a feature. Check {argument('features')}, "
            f"{argument('exclude')} and {argument('like')}."
        )
    limits.check(
        "Features", len(features), limits.FEATURES, f"Choose fewer with {argument('features')}."
    )
    return tuple(features)
