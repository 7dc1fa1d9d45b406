"""`moe composition`."""

from typing import Any

import click

from moe.cli import flags
from moe.cli.config import save_config
from moe.cli.help import GroupedCommand
from moe.errors import InputError


@click.command(cls=GroupedCommand)
@flags.model
@flags.data
@flags.out_file
@click.option("--by", metavar="COL", help="Fit in bins of this column.")
@flags.edges("Bin edges of the column --by, as in 4.8,5.2,5.6.")
@click.option(
    "--reference",
    type=flags.PATH,
    metavar="FILE",
    help="Labelled simulation, which --by and --where need. It may be the training file.",
)
@flags.where
@click.option("--weight", metavar="COL", help="Row weights, in whichever file has the column.")
@click.option(
    "--reweight",
    metavar="FROM:TO",
    help='Weight the reference to another spectrum, or "none".  [default: as in training]',
)
@click.option("--energy", metavar="COL", help="The reference's true energy, for --reweight.")
@flags.units
@click.option(
    "--source", metavar="COL", help="The reference's hadronic model.  [default: as in training]"
)
@flags.plot
@flags.jobs
@flags.reading
@flags.config
def composition(**given: Any) -> None:
    """Fit the fraction of each class in unlabelled rows, with 68% intervals."""
    from moe.physics.composition.events import EventSelection
    from moe.workflows.composition import fit_composition

    if (given["by"] is None) != (given["bins"] is None):
        raise InputError("--by and --bins go together, as in --by lgNe --bins 4.8,5.2,5.6.")
    reading, selection = flags.take_read_options(given), flags.take(EventSelection, given)
    result = fit_composition(
        reading=reading, selection=selection, say=click.echo, save_flags=save_config, **given
    )
    from moe.evaluation.summary import as_text, describe_goodness

    click.echo(describe_goodness(result))
    click.echo(as_text(result.round(4)))
    if result.fraction.isna().any():
        click.echo(
            "nan: there are fewer than 20 measured or simulated rows to fit, or no simulated row "
            "among them has that class."
        )
