"""`moe compare`."""

import sys
from typing import Any

import click

from moe.cli import flags
from moe.cli.config import list_inputs, save_config
from moe.cli.help import GroupedCommand
from moe.cli.terminal import tensorboard_hint
from moe.errors import InputError


@click.command(cls=GroupedCommand)
@flags.data
@flags.learning
@click.option(
    "--folds",
    type=click.IntRange(2, 100),
    metavar="K",
    help="Score every row by K-fold cross-validation.",
)
@flags.names(
    "--methods",
    metavar="A,B",
    help="The methods to compare, such as trees,mean,gated.  [default: all]",
)
@flags.names(
    "--posterior", metavar="A,B", help="Also compare Bayesian averages: langevin, dropout or both."
)
@click.option("--by", metavar="COL", help='Break errors down by this column.  [default: "primary"]')
@flags.edges("Bin edges of the true target or, in classification, of --energy.")
@flags.out_folder
@flags.jobs
@flags.scheduler
@flags.reading
@flags.config
def compare(data: tuple[str, ...], scheduler: str | None, **given: Any) -> None:
    """Compare gated experts with fixed committees and boosted trees.

    DATA is files or globs, or the built-in "toy" or "eas". Without --control, --control-where or
    --folds, a fifth of the rows is the control set.
    """
    from moe.workflows.comparison import compare_and_report

    if given["experts"] == "auto":
        raise InputError("A comparison needs a number in --experts. moe train can choose one.")
    logdir = compare_and_report(
        data,
        flags.take_read_options(given),
        flags.take_selection(given),
        inputs=list_inputs(),
        verbose=sys.stderr.isatty(),
        say=click.echo,
        save_flags=save_config,
        **given,
    )
    click.echo(tensorboard_hint(logdir))
