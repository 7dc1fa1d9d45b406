"""The rows of a table that a fitted model can be applied to."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from moe.data.features import Features
from moe.data.roles import Readable
from moe.data.targets import Classes
from moe.errors import InputError, argument
from moe.estimators.base import Estimator
from moe.estimators.batch import check_units, readable_features
from moe.files import Say
from moe.io.tables.cells import PERHAPS_A_LABEL
from moe.io.tables.cuts import Cut
from moe.io.tables.kinds import Uses
from moe.io.tables.names import find_column
from moe.io.tables.reader import Table


def read_model_rows(
    model: Estimator,
    table: Readable,
    extra: list[str | None],
    where: str | None,
    say: Say,
    labels: Sequence[str | None] = (),
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """`read_feature_rows` for a model, whose target is read as it was in training."""
    if isinstance(table, Table):
        check_units(model, table, table.columns)
    classes = model.target_ if isinstance(model.target_, Classes) else None
    return read_feature_rows(model.features_, table, extra, where, say, labels, classes)


def read_feature_rows(
    encoding: Features,
    table: Readable,
    extra: list[str | None],
    where: str | None,
    say: Say,
    labels: Sequence[str | None] = (),
    classes: Classes | None = None,
    most_lacking: float = 1.0,
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """The features and the `extra` columns of the rows that pass `where` and can be predicted.

    They come in batches, so the features are never all in memory. The index is the row's number.

    Args:
        labels: further columns, such as the source, whose values name things and may be blank.
        most_lacking: the share of the rows that may be left out because they lack a value.
    """
    column = table.column
    cut = Cut(where, column) if where else None
    names = {name: column(name) for name in (*extra, *labels) if name}
    required = list(dict.fromkeys(filter(None, extra)))
    features = {name: column(name) for name in encoding.names}
    batches = table.batches(list(features.values()))
    if classes and isinstance(classes.labels[0], str):
        categorical = (*table.options.categorical, *classes.names)
        table.options = replace(table.options, categorical=categorical)
    wanted = [*names.values(), *(cut.columns if cut else ())]
    orders = {c: order for n, c in features.items() if (order := encoding.date_order(n))}
    uses = Uses([column(name) for name in labels if name], date_orders=orders)
    frame = table.read(wanted, uses) if wanted else pd.DataFrame()
    if classes and (target := names.get(classes.names[0])):
        blanks = set(PERHAPS_A_LABEL) - set(classes.labels)
        frame = frame.assign(**{target: frame[target].mask(frame[target].isin(blanks))})
    for remark in table.remarks:
        say(remark)
    passing = None if cut is None else cut(frame)
    n_read = n_passed = n_kept = 0
    for batch in batches:
        start, n_read = n_read, n_read + len(batch)
        named = batch.rename_columns(list(features))
        x, usable = readable_features(encoding, named, table.options.missing, table.formulas)
        x.index += start
        others = pd.DataFrame({name: frame[stored] for name, stored in names.items()}, x.index)
        passed = np.ones(len(x), bool) if passing is None else passing[start:n_read]
        kept = passed & usable & others[required].notna().all(axis=1).to_numpy()
        n_passed, n_kept = n_passed + passed.sum(), n_kept + kept.sum()
        if kept.any():
            yield x[kept], others[kept]
    if not n_read:
        raise InputError(f"{table.name} has a header but no rows. Check the file.")
    reasons = {f'fail "{where}"': n_read - n_passed, "lack a value": n_passed - n_kept}
    lost = ", ".join(f"{count:,} that {reason}" for reason, count in reasons.items() if count)
    if not n_kept:
        raise InputError(f"No rows of {table.name} are left: there are {lost}. Loosen the cuts.")
    if n_passed - n_kept > most_lacking * n_passed:
        raise InputError(
            f"{n_passed - n_kept:,} of {n_passed:,} rows of {table.name} lack a value that all "
            f"simulated rows have, so the counts would be too low. Leave out that feature, or cut "
            f"those rows with {argument('where')} and not missing(COL), and lower the exposure."
        )
    say(f"Rows: {n_kept:,} from {table.name}" + (f"; left out {lost}" if lost else ""))


def narrow_cut(where: str | None, columns: Sequence[str], name: str, say: Say) -> list[str]:
    """The terms of a training cut that a table with these columns can take."""
    terms = []
    for term in Cut(where, str).split_terms() if where else ():
        if all(find_column(column, columns) for column in term.columns):
            terms.append(term.text)
        else:
            say(f'{name} lacks a column for "{term.text}" of the training cut.')
    return terms


def join_cuts(cuts: list[str]) -> str | None:
    return " and ".join(f"({cut})" for cut in cuts) if len(cuts) > 1 else next(iter(cuts), None)


def get_weights(others: pd.DataFrame, name: str | None) -> NDArray | None:
    if name not in others:
        return None
    weights = others[name].to_numpy()
    if (
        weights.dtype.kind not in "iuf"
        or not 0 <= weights.min() <= weights.max() < np.inf
        or not weights.any()
    ):
        raise InputError(
            f'Here the weight "{name}" must hold finite numbers from 0 up. Check '
            f"{argument('weight')}, or cut negative ones with {argument('where')}, which "
            "overstates the rows that they would cancel."
        )
    return weights.astype(float)
