"""Choosing the control rows."""

import numpy as np

from moe.data.expert_columns import ExpertColumns, find_answered
from moe.data.folds import fold_numbers
from moe.data.keys import hash_rows
from moe.data.outliers import split_outliers
from moe.data.sample import Sample
from moe.data.stream import Stream
from moe.errors import InputError

_CONTROL_FOLDS = 5


def drop_seen_rows(control: Sample, *seen: Sample | Stream | None) -> tuple[Sample, list[str]]:
    """The control rows that are no copies of rows that were trained on, and a line if any are."""
    each = [control.find_copies_in(_collect_matches(rows, control)) for rows in seen if rows]
    copies = np.any(each, axis=0)
    if copies.all():
        return control, ["Every control row was also trained on, so these are training errors."]
    if copies.any():
        return control[~copies], [f"Left out {copies.sum():,} control rows that were trained on."]
    return control, []


def _collect_matches(rows: Sample | Stream, control: Sample) -> Sample:
    """The rows in memory, with one row of a stream for each other control row that it repeats."""
    if isinstance(rows, Sample):
        return rows
    parts = [rows.preview]
    pending = np.setdiff1d(hash_rows(control), hash_rows(rows.preview))
    for chunk in rows.chunks():
        keys, indices, _ = np.intersect1d(hash_rows(chunk), pending, return_indices=True)
        parts.append(chunk[indices])
        pending = np.setdiff1d(pending, keys, assume_unique=True)
    return Sample.joined(parts)


def drop_outliers(rows: Sample, reference: Sample | None = None) -> tuple[Sample, list[str]]:
    """The rows whose target can belong with the rest, and lines that name any others."""
    split = split_outliers(rows, reference)
    return split.rows, split.describe()


def drop_unanswered(rows: Sample, experts: ExpertColumns) -> tuple[Sample, list[str]]:
    """The rows that some expert column answers, and a line if there are others."""
    if not experts or (answered := find_answered(experts, rows.x)).all():
        return rows, []
    if not answered.any():
        raise InputError("Every expert abstains from all the control rows. Check their columns.")
    line = f"Left out {(~answered).sum():,} control rows from which every expert abstains."
    return rows[answered], [line]


def split_control(sample: Sample, classify: bool, seed: int) -> tuple[Sample, Sample]:
    """Set a fifth of the rows aside as the control set, on which models are scored.

    Groups and copies of a row stay together, and each source is spread over both sides.

    Args:
        sample: The labelled rows.
        classify: Whether the target holds classes, each of which is then spread over both sides.
        seed: The seed of the split.

    Returns:
        The training rows and the control rows.
    """
    held = fold_numbers(sample, _CONTROL_FOLDS, classify, seed) == 0
    return sample[~held], sample[held]
