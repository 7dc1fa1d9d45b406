"""Applying a saved model to files, and writing them with its answers."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from moe import checks, files
from moe.errors import InputError, argument
from moe.io.tables.formats import TextFile
from moe.io.tables.formats.base import CannotCopy
from moe.io.tables.options import ReadOptions
from moe.io.tables.reader import Table
from moe.io.tables.writer import can_extend, extend_table, find_output_format, write_table
from moe.workflows.loading import inherit_read_options, inherit_renames, load_model

if TYPE_CHECKING:
    from moe.estimators.batch import Answers


def predict_and_save(
    model: Path,
    data: Sequence[str],
    reading: ReadOptions,
    *,
    prefix: str | None,
    out: Path,
    say: files.Say,
    save_flags: Callable[[Path], None],
) -> None:
    """Write a copy of a single file with new columns, or else a new table with all the rows."""
    table = Table(data, inherit_read_options(reading, model, say))
    find_output_format(out)
    if folders := [path for path in table.paths if path.resolve() in out.resolve().parents]:
        raise InputError(f"{out} would become a part of the input {folders[0]}. Write elsewhere.")
    files.check_output(out, [model, *table.paths])
    estimator = load_model(model)
    table = inherit_renames(table, estimator, say)
    from moe.estimators.batch import Answers

    answers = Answers(estimator, table, prefix, out.parent)
    stored = {*table.stored_names.values(), *table.sources[0].left_out}
    clash, extras = [name for name in answers.names if name in stored], table.list_extras()
    is_copy, remarks = can_extend(table, out), []
    if is_copy and clash and extras:
        raise _describe_clash(table, clash)
    if is_copy := is_copy and not clash:
        try:
            columns = (found for _, found in answers.batches([]))
            remarks = extend_table(table, columns, answers.longest_label, out)
        except CannotCopy as reason:
            is_copy, remarks = False, [f"{table.name} is not copied whole, since {reason}."]
    if not is_copy:
        write_table(_join_answers(table, answers, find_output_format(out) is not TextFile), out)
        remarks += [_describe_losses(table, extras, out)] if extras else []
    save_flags(files.flags_file(out))
    if estimator.predictor_.is_flat:
        remarks.append("The gate is flat, so no expert leads: the column of the expert holds -1.")
    say("\n".join([f"Wrote {out}. {answers.tally}", *remarks]))


def _join_answers(table: Table, answers: "Answers", typed: bool) -> Iterator[pa.Table]:
    """Every row and column of the table, in order, with the answers added.

    Args:
        typed: whether the output has types, so that a text file's numbers must become numbers.
    """
    table.check_alike()
    # Renaming is for matching the model's names; the output keeps the file's own.
    names = [new if old in answers.names else old for new, old in table.stored_names.items()]
    # A column that the model reads cannot be renamed away, as another model's answers may need.
    names = [f"old_{n}" if n in answers.names and n in answers.inputs else n for n in names]
    if clash := [name for name in names if name in answers.names]:
        raise _describe_clash(table, clash)
    convert = table.lossless_types() if typed else lambda kept: kept
    for kept, found in answers.batches(list(table.stored_names)):
        yield pa.table([*convert(kept).columns, *found.columns], [*names, *answers.names])


def _describe_clash(table: Table, clash: list[str]) -> InputError:
    return InputError(
        f"{table.name} already has the column {checks.listing(clash)}, which the output needs. "
        f"Give the new columns other names, as in {argument('prefix', 'second')}."
    )


def _describe_losses(table: Table, extras: list[str], out: Path) -> str:
    line = f"Not carried over from {table.name}: {'; '.join(extras)}."
    kind = type(table.sources[0])
    if can_extend(table, out) or not kind.can_extend(table.sources):
        return line
    each = "for one file at a time, " if len(table.paths) > 1 else ""
    return f"{line} To keep all that, predict {each}into {kind.endings[0]}."
