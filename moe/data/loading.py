"""Reading the training, control and gate rows of a job. Nothing here waits for Keras."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from moe.data.outliers import Labelled, split_outliers
from moe.data.picking import labelled_sample, training_rows
from moe.data.roles import Readable, Roles
from moe.data.sample import Sample
from moe.data.stream import Stream
from moe.data.suspects import recommend_logarithm
from moe.data.weights import ClassWeight
from moe.errors import InputError, argument
from moe.files import Say
from moe.io.tables.cuts import Cut
from moe.io.tables.names import find_column
from moe.io.tables.options import FALLBACK_FIELDS, ReadOptions
from moe.io.tables.parts import FILE
from moe.io.tables.reader import Table, open_like

_ROW_FLAGS = ("where", "source", "group", "weight", "reweight", "energy", "units")
_LEAST_ROWS = 10


@dataclass(frozen=True, kw_only=True)
class Selection(Roles):
    """The columns' roles, and which rows serve for what. Each field has a flag of its name."""

    control: Path | None = None
    control_where: str | None = None
    gate_data: Path | None = None
    measured: Path | None = None
    keep_outliers: bool = False
    log_target: bool = False
    class_weight: ClassWeight = None
    reweight: str | None = None
    energy: str | None = None
    units: str | None = None
    by: str | None = None

    def check_expert_columns(self, **others: object) -> None:
        """Refuse a setting that is given, but has no meaning where the experts are columns."""
        given = [name for name, value in {"gate_data": self.gate_data, **others}.items() if value]
        if self.expert_columns and given:
            raise InputError(
                f"With {argument('expert_columns')} the experts are given, and every row trains "
                f"the manager. Drop {argument(given[0])}."
            )
        if len(set(self.expert_columns)) < len(self.expert_columns):
            raise InputError(f"{argument('expert_columns')} names a column twice.")

    def check_one_control(self, folds: int | None = None) -> None:
        if self.gate_data and self.measured:
            raise InputError(
                f"{argument('gate_data')} and {argument('measured')} both say what population the "
                "manager is for. Give one of them."
            )
        if self.class_weight and self.measured:
            raise InputError(
                f"{argument('class_weight')} and {argument('measured')} both set the shares of "
                "the classes. Give one of them."
            )
        if sum(map(bool, (self.control, self.control_where, folds))) > 1:
            raise InputError(
                f"Give only one of {argument('control')}, {argument('control_where')} and "
                f"{argument('folds')}."
            )


@dataclass(frozen=True)
class LoadedRows:
    """What a job learns from, and is scored on.

    Attributes:
        paths: every file that was read.
        by: the column of the rows' notes by which to break errors down.
        row_flags: how the rows were renamed, cut, divided and weighted, and the units of their
            columns, for a model to remember.
        options: how the files were read. A model keeps the formulas and the missing values.
    """

    name: str
    train: Sample | Stream
    control: Sample | None
    gate_data: Sample | None
    classify: bool
    paths: list[Path]
    by: str | None
    row_flags: dict[str, Any]
    options: ReadOptions
    measured: Table | None = None

    def count_experts(self, asked: int | str | None) -> Any:
        """One for each source, or else what was asked for, which may be "auto" or None."""
        sources = self.train.preview.sources
        if sources is None:
            return asked
        if asked not in (None, n_sources := sources.nunique()):
            raise InputError(
                f"There is an expert for each of the {n_sources} sources. Drop "
                f"{argument('experts')}, or use {argument('source', 'none')}."
            )
        return n_sources


def read_rows(
    table: Readable,
    selection: Selection,
    say: Say,
    *,
    control: Readable | None = None,
    spill: Path | None = None,
) -> LoadedRows:
    """Read and check all the rows, and say what was understood.

    Args:
        control: the control rows, if the selection names none.
        spill: a folder through which to stream the training rows.
    """
    by = table.column(selection.by) if selection.by else find_column("primary", table.columns)
    cut = Cut(selection.control_where, table.column) if selection.control_where else None
    notes = [table.column(name) for name in (by, selection.energy) if name]
    roles = replace(selection, notes=(*notes, *(cut.columns if cut else ())))
    if roles.source == "none" and not find_column("none", table.columns):
        roles = replace(roles, source=None)
    measured = None
    if selection.measured:
        measured = open_like(selection.measured, table.options)
        unmeasured = [name for name in table.columns if not find_column(name, measured.columns)]
        roles = replace(roles, exclude=(*roles.exclude, *(() if roles.features else unmeasured)))
    train, roles = training_rows(table, roles, say, spill)
    _check_task(roles)
    used = table.formulas.expand([*roles.features, table.column(roles.target)])
    units = {name: unit for name, unit in table.read_units().items() if name in used}
    train, paths = _screen_targets(train, table, roles, say), list(table.paths)
    if not roles.log_target and (advice := recommend_logarithm(train.preview.y, roles.task)):
        say(advice)

    # Other files follow the training rows in what counts as a label.
    columns = (*train.preview.x.items(), (roles.target, train.preview.y))
    labels = tuple(name for name, column in columns if column.dtype.kind == "O")
    options = replace(table.options, categorical=labels)
    control_rows = gate_rows = gate_table = None
    if cut is not None:
        train, control_rows = _split_by_cut(train, cut)
    elif control := Table(roles.control, options) if roles.control else control:
        control_rows = _read_like_training(control, roles, train.preview, "Control", say)
        if roles.target == FILE and not control_rows.y.isin(train.preview.y).all():
            raise InputError(
                f"With {argument('target', FILE)}, the control files need the names of the "
                "training files. Keep them in another folder."
            )
        paths += control.paths
    if roles.gate_data:
        gate_table = Table(roles.gate_data, options)
        gate_rows = _read_like_training(gate_table, roles, train.preview, "Gate", say)
        paths += gate_table.paths
    for other in (table, control, gate_table, measured):
        if isinstance(other, Table):
            other.check_units(units, table.name)
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError(
            "One file is given in two roles. Training, gate and control rows must differ."
        )
    if measured:
        paths += measured.paths
        for feature in roles.features:
            measured.column(feature)
    if len(train) < _LEAST_ROWS:
        raise InputError(
            f"Only {len(train)} rows are left to train on. Give at least {_LEAST_ROWS}."
        )
    row_flags = {name: value for name in _ROW_FLAGS if (value := getattr(selection, name))}
    row_flags["rename"] = table.options.rename
    row_flags |= {
        name: value for name in FALLBACK_FIELDS if (value := getattr(table.options, name))
    }
    row_flags |= {"column_units": units} if units else {}
    name, classify = Path(table.name).name.split(".")[0], roles.task == "classification"
    return LoadedRows(
        name,
        train,
        control_rows,
        gate_rows,
        classify,
        paths,
        by,
        row_flags,
        table.options,
        measured,
    )


def drop_shared_groups(train: Sample | Stream, control: Sample, say: Say) -> Sample | Stream:
    """The training rows, less those in a group with control rows."""
    if train.preview.groups is None or control.groups is None:
        return train
    name, held = control.groups.name, control.groups.dropna().drop_duplicates()
    lost = sum(_is_in_groups(chunk.groups, held).sum() for chunk in train.chunks())
    if lost == len(train):
        raise InputError(
            f'Every "{name}" also has control rows. Choose control rows by whole groups, or drop '
            f"{argument('group')}."
        )
    if not lost:
        return train
    say(f"Left out {lost:,} training rows whose {name} also has control rows.")
    return train.mapped(lambda chunk: chunk[~_is_in_groups(chunk.groups, held)])


def _is_in_groups(groups: pd.Series, others: pd.Series) -> NDArray:
    # One file's groups may be numbers, and the other's text.
    if (groups.dtype.kind == "O") != (others.dtype.kind == "O"):
        groups, others = (each.convert_dtypes().astype("string") for each in (groups, others))
    return groups.isin(others).to_numpy(bool)


def _read_like_training(
    table: Readable, roles: Selection, train: Sample, title: str, say: Say
) -> Sample:
    """A table with the same features and target, and whichever other roles it has."""
    known = [*table.columns, *(join.row_name for join in table.joins)]
    source, group, weight = (
        name if name and find_column(name, known) else None
        for name in (roles.source, roles.group, roles.weight)
    )
    if roles.weight and not weight:
        say(f'{table.name} has no "{roles.weight}", so its rows count equally.')
    notes = tuple(name for name in roles.notes if find_column(name, table.columns))
    roles = replace(roles, source=source, group=group, weight=weight, notes=notes)
    rows = labelled_sample(table, roles, lambda line: say(f"{title} {line[0].lower()}{line[1:]}"))
    return _screen_targets(rows, table, roles, say, train)


def _split_by_cut(rows: Sample | Stream, cut: Cut) -> tuple[Sample | Stream, Sample]:
    """The rows that fail the cut, and those that pass it."""
    control = Sample.joined([chunk[cut(chunk.notes)] for chunk in rows.chunks()])
    if len(control) in (0, len(rows)):
        asked = argument("control_where", cut.text, typed=f'"{cut.text}"')
        raise InputError(f"{'Every' if control else 'No'} row passes {asked}. It must pick some.")
    return rows.mapped(lambda chunk: chunk[~cut(chunk.notes)]), control


def _check_task(roles: Selection) -> None:
    classify = roles.task == "classification"
    if roles.log_target if classify else roles.class_weight:
        unfit = argument("log_target" if classify else "class_weight")
        raise InputError(f"The task is {roles.task}, which takes no {unfit}. Drop it.")


def _screen_targets(
    rows: Labelled, table: Readable, roles: Selection, say: Say, reference: Sample | None = None
) -> Labelled:
    """The rows without their outliers. For a logarithm, the other targets must be positive."""
    if roles.task == "regression" and not roles.keep_outliers:
        split = split_outliers(rows, reference)
        rows = split.rows
        for line in split.describe(table.place):
            say(line)
    if roles.log_target and (lowest := (y := rows.preview.y).min()) <= 0:
        raise InputError(
            f'{table.place(y.idxmin())}: "{y.name}" is {lowest:g}, which has no logarithm. Cut '
            f"such rows with {argument('where')}, or drop {argument('log_target')}."
        )
    return rows
