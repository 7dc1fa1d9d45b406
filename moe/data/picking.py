"""Which rows can be learned from."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from moe import checks, limits
from moe.data.derived import check_new_names
from moe.data.expert_columns import REST, find_expert_columns, list_outputs, read_predictions
from moe.data.placeholders import describe_placeholders
from moe.data.roles import (
    Readable,
    Roles,
    choose_features,
    find_join,
    list_predictions,
    list_truth,
    match_columns,
)
from moe.data.sample import Sample
from moe.data.stream import Stream
from moe.data.suspects import copies_target, may_hold_codes, names_rows
from moe.errors import InputError, argument
from moe.files import PathLike, Say
from moe.io.tables.cells import PERHAPS_A_LABEL
from moe.io.tables.codes import find_twins
from moe.io.tables.cuts import Cut
from moe.io.tables.kinds import Uses
from moe.io.tables.names import find_column
from moe.io.tables.parts import FILE, find_stem
from moe.io.tables.reader import Table

AnyRoles = TypeVar("AnyRoles", bound=Roles)

# With fewer, as where each is a whole run, a joined table's rows are too few to split by.
_LEAST_GROUPS = 30


def training_rows(
    table: Readable, roles: AnyRoles, say: Say, spill: PathLike | None = None
) -> tuple[Sample | Stream, AnyRoles]:
    """The rows to learn from, and the roles with features and task settled.

    Args:
        say: is told what was understood.
        spill: a folder through which to stream the rows. Without one they are held in memory.
    """
    check_new_names(table.formulas, table.stored_names, table.name)
    for name in table.formulas.texts:
        table.column(name)
    chosen = bool(roles.features)
    roles = _guard_target(table, roles, say) if roles.target else roles
    roles = replace(roles, features=choose_features(table, roles))
    rows: Sample | Stream
    picker = _Picker(table, roles)
    if spill is None:
        rows = picker.read(say)
    else:
        rows = Stream.from_numbered_samples(
            picker.samples(table.chunks(picker.columns, picker.uses), say), spill
        )
        say(f"Streaming. The counts below are for a sample of {len(rows.preview):,} rows.")
    if isinstance(table, Table):
        _report_twins(table, rows.preview, roles, say)
    roles = replace(roles, date_orders=picker.date_orders)
    for name in (name for name in roles.features if name in table.formulas):
        if rows.preview.x[name].nunique(dropna=False) == 1:
            say(f'Check "{name}": its formula gives the same value on every row.')
    settled = _resolve_roles(rows.preview, roles, chosen, list_predictions(table, roles), say)
    if settled.features != roles.features:
        rows = rows.mapped(lambda some: replace(some, x=some.x[list(settled.features)]))
    for line in describe_placeholders(rows.preview, settled.task == "classification"):
        say(line)
    return rows, settled


def labelled_sample(table: Readable, roles: Roles, say: Say) -> Sample:
    """The usable rows of a table whose features are settled, under the names in `roles`."""
    return _Picker(table, roles).read(say)


def _guard_target(table: Readable, roles: AnyRoles, say: Say) -> AnyRoles:
    """Keep a joined or derived target from leaking, through the features or across a split."""
    join = find_join(table, roles.target)
    if join and not roles.group and join.count_rows() >= _LEAST_GROUPS:
        say(f"Rows that share a {join.row_name} stay on one side of every split.")
        roles = replace(roles, group=join.row_name)
    # A glob is no proof that the user has thought of a column.
    named = {find_column(name, table.columns) for name in roles.features}
    unnamed = set(match_columns(table, roles.features) or table.columns) - named
    keys = [key for join in table.joins for key in join.keys if key in unnamed]
    if truth := [name for name in list_truth(table, roles.target) if name in unnamed]:
        say(
            f"Left out {checks.listing(truth)}, which may give the target away. List any in "
            f"{argument('features')} to keep it."
        )
    return replace(roles, exclude=(*roles.exclude, *truth, *keys))


def _report_twins(table: Table, sample: Sample, roles: Roles, say: Say) -> None:
    """Name the columns of few values in which two spellings, 1.1 and 1.10, became one number."""
    columns = [column for _, column in sample.x.items()] + ([] if roles.task else [sample.y])
    spellings: dict[str, set[str]] = {
        str(column.name): set()
        for column in columns
        if column.name not in table.formulas
        and column.dtype.kind == "f"
        and may_hold_codes(column)
        and (column % 1 > 0).any()
    }
    for batch in table.batches(list(spellings)) if spellings else ():
        for name, seen in spellings.items():
            seen.update(batch[name].unique().cast(pa.string()).to_pylist()[: limits.CLASSES])
    for name, seen in spellings.items():
        if twins := find_twins(pa.chunked_array([sorted(filter(None, seen))], pa.string())):
            say(
                f'Check "{name}": {twins[0]} and {twins[1]} are read as one number. '
                f"{argument('categorical', [name])} keeps them apart."
            )


def _report_experts(sample: Sample, roles: Roles, classify: bool, say: Say) -> None:
    """Check each expert's columns, and say how they are read."""
    described = []
    for name in roles.expert_columns:
        columns, remarks = find_expert_columns(name, sample, classify), []
        if REST in columns:
            remarks.append(
                f"the probability of {list_outputs(sample, True)[int(columns[0] == REST)]}"
            )
        if blanks := np.isnan(read_predictions(columns, sample.x)[:, 0]).sum():
            remarks.append(f"abstains from {blanks:,} rows")
        described.append(f"{name} ({'; '.join(remarks)})" if remarks else name)
        if not classify and copies_target(sample.x[columns[0]], sample.y):
            say(f'Check "{name}": it follows the target so closely that it may have seen it.')
    if described:
        say(f"Experts: {', '.join(described)}")


def _resolve_roles(
    sample: Sample, roles: AnyRoles, chosen: bool, predictions: list[str], say: Say
) -> AnyRoles:
    """The roles with a task, and without identifiers among features that were not `chosen`."""
    y, features = sample.y, list(roles.features)
    exclude = f"{argument('exclude')} leaves it out."
    for name in (name for name in roles.features if name not in predictions):
        suspicion = names_rows(sample.x[name])
        if suspicion == "surely" and not chosen and len(features) > 1:
            features.remove(name)
            say(
                f'Left out "{name}", which names rows. List it in {argument("features")} to '
                "keep it."
            )
        elif suspicion and sample.x[name].nunique() > 1:
            say(f'Check "{name}": it looks like an identifier. {exclude}')
        if name in features and copies_target(sample.x[name], y):
            say(f'Check "{name}": it looks like a copy of the target. {exclude}')
    numeric = y.dtype.kind in "iuf"
    task = roles.task or ("regression" if numeric else "classification")
    distinct = y.nunique()
    if distinct < 2:
        raise InputError(
            f'The target "{y.name}" is {y.iloc[0]} in every row, so there is nothing to learn. '
            f"Choose another {argument('target')}."
        )
    if task == "classification":
        remedy = f"Is it the right {argument('target')}?"
        limits.check(f'Classes in "{y.name}"', distinct, limits.CLASSES, remedy)
        say(
            f"Task: classification of {y.name}, {distinct} classes: "
            f"{checks.listing(sorted(y.unique()))}"
        )
    else:
        as_classes = argument("task", "classification")
        hint = f" (it has {distinct} values; {as_classes} reads them as classes)"
        say(f"Task: regression of {y.name}{hint if distinct <= 10 or may_hold_codes(y) else ''}")
    kinds: dict[str, list[str]] = {"numbers": [], "labels": []}
    for name in (name for name in features if name not in predictions):
        blanks = int(sample.x[name].isna().sum())
        kind = "numbers" if sample.x[name].dtype.kind in "iufbMm" else "labels"
        kinds[kind].append(f"{name} ({blanks:,} missing)" if blanks else name)
    for kind, names in kinds.items():
        if names:
            say(f"Features, {kind}: {', '.join(names)}")
    _report_experts(sample, roles, task == "classification", say)
    if sample.sources is not None and not predictions:
        counts = sample.sources.value_counts().sort_index()
        source = argument("source")
        limits.check("Sources", len(counts), limits.SOURCES, f"Is {source} the right column?")
        if len(counts) < 2:
            raise InputError(
                f'Every row has the source "{counts.index[0]}". Give several, or leave out '
                f"{source}."
            )
        say(f"Sources: {checks.listing(f'{name} ({rows:,})' for name, rows in counts.items())}")
    classes = set(y.unique()) if task == "classification" else set()
    not_classes = tuple(word for word in PERHAPS_A_LABEL if word not in classes)
    return replace(roles, features=tuple(features), task=task, not_classes=not_classes)


class _Picker:
    """Puts a table's columns in their roles, and counts the rows that it leaves out."""

    def __init__(self, table: Readable, roles: Roles) -> None:
        column = table.column
        self.table, self.roles = table, roles
        single = {"y": roles.target, "weight": roles.weight, "groups": roles.group}
        single["sources"] = roles.source
        if FILE in (roles.source, roles.target) and find_column(FILE, table.columns) is None:
            stems = Counter(map(find_stem, table.paths))
            if twice := [stem for stem, times in stems.items() if times > 1]:
                raise InputError(
                    f'"{FILE}" labels the rows by the names of their files, and two files are '
                    f'named "{twice[0]}". Rename one.'
                )
        self.names = {role: column(name) for role, name in single.items() if name is not None}
        self.cut = Cut(roles.where, column) if roles.where else None
        self.wanted = {name: column(name) for name in (*roles.features, *roles.notes)}
        self.columns = [*self.names.values(), *self.wanted.values()]
        self.columns += self.cut.columns if self.cut else []
        self.lost: Counter[str] = Counter()
        self.date_orders = {
            found: order
            for name, order in roles.date_orders.items()
            if (found := find_column(name, table.columns))
        }
        labels = ["sources", "groups", *(["y"] if roles.task == "classification" else [])]
        self.uses = Uses(
            [self.names[role] for role in labels if role in self.names],
            None if roles.task else self.names["y"],
            dict(self.date_orders),
        )

    def read(self, say: Say) -> Sample:
        (sample,) = self.samples([self.table.read(self.columns, self.uses)], say)
        # Arrow would keep its buffers, which are larger than the rows.
        pa.default_memory_pool().release_unused()
        return sample

    def samples(self, frames: Iterable[pd.DataFrame], say: Say) -> Iterator[Sample]:
        """The usable rows of each frame. At the end it says how many there were."""
        table, count, has_target = self.table, 0, False
        remarks = dict.fromkeys(table.remarks)
        for frame in frames:
            remarks |= dict.fromkeys(frame.attrs.get("remarks", ()))
            self.date_orders |= frame.attrs.get("date_orders", {})
            has_target |= frame[self.names["y"]].notna().any()
            sample = self._assign_roles(frame)
            count += len(sample)
            yield sample
        if not has_target:
            raise InputError(
                f'The target "{self.names["y"]}" has no values in {table.name}. Choose another '
                f"{argument('target')}."
            )
        reasons = ", ".join(f"{lost:,} {reason}" for reason, lost in self.lost.items() if lost)
        if not count:
            raise InputError(
                f"No rows of {table.name} are left: there are {reasons}. Loosen the cuts or check "
                "the file."
            )
        more = f" and {len(table.paths) - 1} more" if len(table.paths) > 1 else ""
        say(f"Rows: {count:,} from {table.name}{more}" + (reasons and f"; left out {reasons}"))
        for remark in remarks:
            say(remark)

    def _assign_roles(self, frame: pd.DataFrame) -> Sample:
        roles, columns = self.roles, {role: frame[name] for role, name in self.names.items()}
        x, notes = (
            frame[[self.wanted[name] for name in names]].set_axis(list(names), axis=1)
            for names in (roles.features, dict.fromkeys(roles.notes))
        )
        # A derived condition is a number to a model, as it is in an exported graph.
        x = x.astype({name: float for name in x if name in self.table.formulas})
        # The model keeps these, to read later dates as it did the training rows'.
        x.attrs = {"date_orders": dict(self.date_orders)}
        if roles.not_classes and columns["y"].dtype.kind == "O":
            columns["y"] = columns["y"].mask(columns["y"].isin(roles.not_classes))
        # Text that the reader left as text is labels, even where it looks like numbers.
        if labels := [name for name, kind in x.dtypes.items() if kind.kind == "O"]:
            x = x.astype(dict.fromkeys(labels, "category"))
        if roles.task == "regression" and columns["y"].dtype.kind not in "iufb":
            raise InputError(
                f'The target "{self.names["y"]}" in {self.table.name} holds labels, not numbers. '
                f"Check {argument('target')} and {argument('task')}."
            )
        sample, kept = Sample(x, notes=notes, **columns), self._find_usable(frame, x, columns)
        sample = sample if kept.all() else sample[kept]
        if roles.task == "classification" and sample.y.dtype.kind == "f":
            if (sample.y % 1 != 0).any():
                raise InputError(
                    f'The target "{sample.y.name}" holds fractions, not classes. Drop '
                    f"{argument('task')}, or add {argument('categorical', [str(sample.y.name)])}."
                )
            return replace(sample, y=sample.y.astype("int64"))
        return sample

    def _find_usable(
        self, frame: pd.DataFrame, x: pd.DataFrame, columns: dict[str, pd.Series]
    ) -> NDArray:
        stored = [name for name in frame if name in self.table.columns] or list(frame)
        faults = {"with no values": frame[stored].isna().all(axis=1)}
        if self.cut is not None:
            faults[f'that fail "{self.cut.text}"'] = ~self.cut(frame)
        for role in ("y", "weight", "sources"):
            if role in columns:
                faults[f"with no {columns[role].name}"] = columns[role].isna()
        for values in (columns["y"], *(x[name] for name in x)):
            if values.dtype.kind == "f":
                faults[f"with infinite {values.name}"] = np.isinf(values.to_numpy())
        if "weight" in columns:
            weight = columns["weight"]
            if weight.dtype.kind not in "iuf" or np.isinf(weight).any():
                raise InputError(
                    f'The weight "{weight.name}" must hold finite numbers. Check '
                    f"{argument('weight')}."
                )
            faults["of zero weight"] = weight == 0
        kept = np.ones(len(frame), bool)
        for reason, rows in faults.items():
            self.lost[reason] += int((kept & np.asarray(rows)).sum())
            kept &= ~np.asarray(rows)
        return kept
