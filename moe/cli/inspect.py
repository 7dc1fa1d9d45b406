"""`moe inspect`."""

from typing import Any

import click

from moe.cli import flags
from moe.cli.config import list_inputs, save_config
from moe.cli.help import GroupedCommand
from moe.cli.terminal import tensorboard_hint


@click.command(cls=GroupedCommand)
@flags.model
@flags.data
@click.option(
    "--source",
    metavar="COL",
    help='Show the mean gate for each value of this column.  [default: "source"]',
)
@click.option("--weight", metavar="COL", help="Row weights.")
@flags.where
@flags.units
@flags.out_folder
@flags.logdir
@flags.jobs
@flags.reading
@flags.config
def inspect(**given: Any) -> None:
    """Say what a model's gate learned, in words, a report and TensorBoard.

    If DATA has the model's target, errors are shown too.
    """
    from moe.workflows.inspection import inspect_and_report

    reading = flags.take_read_options(given)
    logdir = inspect_and_report(
        reading=reading, inputs=list_inputs(), say=click.echo, save_flags=save_config, **given
    )
    click.echo(tensorboard_hint(logdir))
