"""Every simulated event, with those that fail the cuts. Nothing here waits for Keras."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from moe import checks, limits
from moe.data.columns import as_labels
from moe.data.outliers import split_outliers
from moe.data.picking import labelled_sample, training_rows
from moe.data.roles import Readable, Roles
from moe.data.sample import Sample
from moe.errors import InputError, argument
from moe.files import Say
from moe.io.tables.cuts import Cut
from moe.physics.units import guess_units, report_unknown_base

# The name of all classes together, or of all sources.
ALL = "all"

_LEAST_EVENTS, _LEAST_OF_A_CLASS = 200, 20

# A positive target is smooth in its logarithm if its values differ by more than this factor.
_WIDE_RANGE = 10


@dataclass(frozen=True)
class Simulation:
    """The labelled rows of an unfolding or a check.

    Attributes:
        rows: the truth of every event, with no features. The target is on the axis of `to_axis`,
            and is constant if there are only classes.
        x: the features of those that `passed`.
        kind: each event's place in `classes`, which is empty if there are none.
    """

    target: str
    rows: Sample
    x: pd.DataFrame
    passed: NDArray
    kind: NDArray
    classes: list[str]
    units: str
    takes_logarithm: bool

    @classmethod
    def read(
        cls, table: Readable, roles: Roles, by: str | None, units: str | None, say: Say
    ) -> "Simulation":
        by = by and table.column(by)
        _refuse_truth(table, roles, by)
        notes = (by,) if by else ()
        passing, roles = training_rows(table, replace(roles, exclude=roles.exclude + notes), say)
        assert isinstance(passing, Sample)
        rows = labelled_sample(table, replace(roles, features=(), where=None, notes=notes), str)
        if rows.weights.min() < 0:
            raise InputError(
                f'"{roles.weight}" holds negative weights, and a fit to counts of events takes '
                "none. Resample the simulation to positive weights first."
            )
        if roles.task == "classification":
            if by:
                raise InputError(
                    f'The target "{rows.y.name}" holds classes. Drop {argument("by")}.'
                )
            labels, rows = rows.y, replace(rows, y=pd.Series(0.0, rows.y.index, name=rows.y.name))
        else:
            split = split_outliers(passing)
            for line in split.describe(table.place, has_flag=False):
                say(line)
            passing, rows = split.rows, rows[~rows.y.isin(split.dropped.iloc[:, 0]).to_numpy()]
            labels = rows.notes[by] if by and rows.notes is not None else None
        passed = rows.y.index.isin(passing.y.index)
        kind, classes = _number_classes(labels, passed)
        if not units and roles.task != "classification":
            report_unknown_base(str(rows.y.name), say)
        units = units or guess_units(str(rows.y.name), rows.y)
        takes_logarithm = units == "linear" and rows.y.max() > _WIDE_RANGE * rows.y.min() > 0
        y = np.log10(rows.y.astype(float)) if takes_logarithm else rows.y.astype(float)
        sources = None if rows.sources is None else as_labels(rows.sources).astype(object)
        rows = replace(rows, y=y, sources=sources, notes=None)
        _check_enough(rows[passed])
        x = passing.x.loc[rows.y.index[passed]]
        return cls(str(y.name), rows, x, passed, kind, classes, units, takes_logarithm)

    @property
    def passing_rows(self) -> Sample:
        return replace(self.rows[self.passed], x=self.x)

    def to_axis(self, values: NDArray) -> NDArray:
        """Values of the target on the axis along which a spectrum is smooth."""
        return np.log10(np.maximum(values, 1e-300)) if self.takes_logarithm else values


def _refuse_truth(table: Readable, roles: Roles, by: str | None) -> None:
    truth = [table.column(name) for name in (roles.target, by) if name]
    if len(set(truth)) < len(truth):
        raise InputError(f"{argument('by')} names the target. Give it the column of classes.")
    cut = Cut(roles.where, table.column).columns if roles.where else ()
    if known := [name for name in truth if name in cut]:
        raise InputError(
            f'{argument("where")} cuts on "{known[0]}", which measured events do not have. Cut on '
            "what is measured."
        )


def _number_classes(labels: pd.Series | None, passed: NDArray) -> tuple[NDArray, list[str]]:
    if labels is None:
        return np.zeros(len(passed), int), []
    if labels.isna().any():
        raise InputError(f'"{labels.name}" is blank for {labels.isna().sum():,} simulated events.')
    kind, values = pd.factorize(labels, sort=True)
    classes = as_labels(pd.Series(values)).tolist()
    limits.check(f'Classes in "{labels.name}"', len(classes), limits.GROUPS, "Merge some of them.")
    if ALL in classes:
        raise InputError(
            f'"{labels.name}" has a class "{ALL}", which stands for their sum. Rename it.'
        )
    is_rare = np.bincount(kind[passed], minlength=len(classes)) < _LEAST_OF_A_CLASS
    if is_rare.any():
        raise InputError(
            f"Fewer than {_LEAST_OF_A_CLASS} simulated events of "
            f"{checks.listing(np.array(classes)[is_rare])} pass. Simulate more, or merge classes."
        )
    return kind, classes


def _check_enough(passing: Sample) -> None:
    counts = {"The simulation": len(passing)}
    if passing.sources is not None:
        counts |= {f'The source "{k}"': n for k, n in passing.sources.value_counts().items()}
    for name, count in counts.items():
        if count < _LEAST_EVENTS:
            raise InputError(f"{name} has {count} usable events. Give at least {_LEAST_EVENTS}.")
