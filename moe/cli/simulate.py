"""`moe simulate`."""

from pathlib import Path
from typing import Any

import click

from moe import files
from moe.cli import flags
from moe.cli.config import save_config
from moe.cli.help import GroupedCommand
from moe.errors import InputError

# Rows written here may become --gate-data, so they must differ from the built-in control rows
# of every --seed.
_SEED_OFFSET = 2**32


@click.command(cls=GroupedCommand)
@click.argument("problem", type=click.Choice(["toy", "eas"]))
@click.option(
    "--rows",
    type=click.IntRange(1, 5 * 10**7),
    default=30_000,
    show_default=True,
    metavar="N",
    help="How many rows to write.",
)
@flags.out_file
@click.option(
    "--set",
    type=click.Choice(["train", "control"]),
    default="train",
    show_default=True,
    help="Draw training rows, or control (test) rows.",
)
@flags.seed
@click.option(
    "--spectrum",
    metavar="INDEX[,KNEE,INDEX]",
    help="One spectral index, or two with the knee's lg E between: 2.7,15.6,3.1.  [default: 2]",
)
@click.option("--lg-energy", metavar="LOW,HIGH", help="The range of lg(E/eV).  [default: 14,17]")
@flags.names("--composition", metavar="p=3,Fe=1", help="The shares of p, He, C, Si and Fe.")
@flags.names("--sources", metavar="A,B", help="Hadronic models, among epos, qgsjet and sibyll.")
@click.option(
    "--max-zenith", type=float, metavar="DEGREES", help="The largest zenith angle.  [default: 40]"
)
@flags.config
def simulate(problem: str, rows: int, out: Path, set: str, seed: int, **physics: Any) -> None:
    """Write rows of the toy problem, or parametrised air showers."""
    from moe import datasets, tables

    physics = {name: value for name, value in physics.items() if value not in (None, ())}
    if physics and problem == "toy":
        raise InputError(f"--{next(iter(physics)).replace('_', '-')} is for eas only. Drop it.")
    if "spectrum" in physics:
        physics["spectrum"] = datasets.Spectrum.parse(physics["spectrum"])
    try:
        if "lg_energy" in physics:
            low, high = map(float, physics["lg_energy"].split(","))
            physics["lg_energy"] = (low, high)
        pairs = (pair.split("=") for pair in physics.pop("composition", ()))
        if shares := {name.strip(): float(share) for name, share in pairs}:
            physics["composition"] = shares
    except ValueError:
        raise InputError("Write these as in --lg-energy 15,17 --composition p=3,Fe=1.") from None
    files.check_output(out)
    generate = datasets.BUILT_IN[problem].generate
    tables.write_table(generate(rows, kind=set, seed=seed + _SEED_OFFSET, **physics), out)
    save_config(files.flags_file(out))
    click.echo(f"Wrote {rows:,} rows to {out}")
