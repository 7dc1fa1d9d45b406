"""`moe unfold` and `moe check`."""

from typing import Any

import click

from moe.cli import flags
from moe.cli.config import save_config
from moe.cli.help import GroupedCommand

_shared = flags.together(
    click.argument("data", metavar="SIMULATION...", nargs=-1, required=True),
    click.option(
        "--measured",
        type=flags.PATH,
        required=True,
        metavar="FILE",
        help="The measured events: a file or a glob.",
    ),
    click.option(
        "--target",
        metavar="COL",
        required=True,
        help="The simulated column to unfold, such as the true energy.",
    ),
    click.option("--by", metavar="COL", help="The true mass group. Each gets its own spectrum."),
    click.option(
        "--source",
        metavar="COL",
        help='The hadronic model. Each is fitted alone; "file" makes each file one.',
    ),
    flags.names(
        "--features",
        metavar="A,B",
        help="The observables.  [default: all columns that both tables have]",
    ),
    flags.exclude,
    flags.where,
    click.option("--weight", metavar="COL", help="Row weights, in whichever table has the column."),
    click.option(
        "--group",
        metavar="COL",
        help="A column that marks related simulated events, such as copies of a reused shower.",
    ),
    flags.units,
    flags.effort,
    flags.seed,
)


@click.command(cls=GroupedCommand)
@_shared
@flags.edges("Bin edges of the true target, as in 15,15.5,16.")
@click.option(
    "--exposure",
    type=click.FloatRange(0, min_open=True),
    metavar="X",
    help="Area x time x solid angle, before --where. It adds the flux.",
)
@flags.out_file
@flags.plot
@flags.jobs
@flags.reading
@flags.config
def unfold(data: tuple[str, ...], **given: Any) -> None:
    """Unfold the spectrum of measured events, with 68% intervals."""
    from moe.data.roles import Roles
    from moe.workflows.nature import unfold_and_save

    reading, roles = flags.take_read_options(given), flags.take(Roles, given)
    unfold_and_save(data, reading, roles, say=click.echo, save_flags=save_config, **given)


@click.command(cls=GroupedCommand)
@_shared
@flags.out_folder
@flags.jobs
@flags.reading
@flags.config
def check(data: tuple[str, ...], **given: Any) -> None:
    """Test a simulation against data, for any spectrum and composition."""
    from moe.data.roles import Roles
    from moe.workflows.nature import check_and_report

    reading, roles = flags.take_read_options(given), flags.take(Roles, given)
    check_and_report(data, reading, roles, say=click.echo, save_flags=save_config, **given)
