"""`moe train`."""

import sys
from typing import Any

import click

from moe import checks
from moe.cli import flags
from moe.cli.config import save_config
from moe.cli.help import GroupedCommand
from moe.cli.terminal import tensorboard_hint
from moe.errors import InputError


@click.command(cls=GroupedCommand)
@flags.data
@click.option(
    "--out", type=flags.PATH, required=True, metavar="FILE", help="The model, a .keras file."
)
@flags.learning
@click.option(
    "--loss",
    metavar="NAME",
    default="auto",
    help="The loss: auto, cooperative, specialising or likelihood.",
)
@click.option(
    "--method",
    type=click.Choice(["mean", "median"]),
    help="Save the mean or median of several networks, with no manager.",
)
@click.option(
    "--hidden",
    metavar="N,N",
    help="The widths of each expert's hidden layers; 0 gives linear experts.",
)
@click.option(
    "--networks", type=click.IntRange(1), metavar="N", help="How many mixtures to average."
)
@click.option(
    "--posterior",
    type=click.Choice(checks.POSTERIORS),
    help="Average over weights that are sampled by this method.",
)
@click.option(
    "--top-k",
    type=click.IntRange(1),
    metavar="K",
    help="Use only the K likeliest experts for each row.",
)
@click.option(
    "--branches",
    type=click.IntRange(1),
    metavar="N",
    help="Make a two-level gate with this many branches.",
)
@flags.names("--manager-features", metavar="A,B", help="The features that the manager reads.")
@flags.names("--expert-features", metavar="A,B", help="The features that the experts read.")
@click.option(
    "--stream/--no-stream",
    default=None,
    help="Keep the rows on disk, beside the model.  [default: for files over 1 GiB]",
)
@click.option("--resume", is_flag=True, help="Continue from where an interrupted run stopped.")
@flags.jobs
@flags.scheduler
@flags.reading
@flags.config
def train(data: tuple[str, ...], scheduler: str | None, **given: Any) -> None:
    """Train one model and save it.

    DATA is files or globs, or the built-in "toy" or "eas".
    """
    from moe.workflows.training import ModelSettings, train_and_save

    given["hidden"] = _parse_widths(given["hidden"])
    logdir = train_and_save(
        data,
        flags.take_read_options(given),
        flags.take_selection(given),
        flags.take(ModelSettings, given),
        verbose=sys.stderr.isatty(),
        say=click.echo,
        save_flags=save_config,
        **given,
    )
    click.echo(tensorboard_hint(logdir))


def _parse_widths(text: str | None) -> tuple[int, ...] | str:
    if text is None:
        return "auto"
    words = [word for word in text.replace(" ", "").split(",") if word not in ("", "0")]
    if not all(word.isdecimal() for word in words):
        raise InputError(f'--hidden takes widths such as 64,64, or 0 for none, not "{text}".')
    return tuple(map(int, words))
