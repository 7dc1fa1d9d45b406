"""`moe predict` and `moe export`."""

from pathlib import Path
from typing import Any

import click

from moe import files
from moe.cli import flags
from moe.cli.config import save_config
from moe.cli.help import GroupedCommand
from moe.errors import InputError


@click.command(cls=GroupedCommand)
@flags.model
@flags.data
@flags.out_file
@click.option(
    "--prefix", metavar="NAME", help="Name the new columns NAME_pred, NAME_in_range and so on."
)
@flags.jobs
@flags.scheduler
@flags.reading
@flags.config
def predict(scheduler: str | None, **given: Any) -> None:
    """Copy DATA, and add a model's predictions.

    If DATA is one file and --out has the same format, the rest of the file is copied too.
    """
    from moe.workflows.prediction import predict_and_save

    reading = flags.take_read_options(given)
    predict_and_save(reading=reading, say=click.echo, save_flags=save_config, **given)


@click.command(cls=GroupedCommand)
@flags.model
@click.option("--out", type=flags.PATH, required=True, metavar="FILE", help="An .onnx file.")
@flags.config
def export(model: Path, out: Path) -> None:
    """Write a model, with its preprocessing, as ONNX."""
    from moe.io import model_file
    from moe.workflows.loading import load_model

    if out.suffix != ".onnx":
        raise InputError(f"An export's name must end in .onnx, which {out} does not.")
    files.check_output(out, [model])
    # A file that is no model is refused before Keras is started.
    model_file.read_state(model)
    estimator = load_model(model, "tensorflow")
    estimator.export(out)
    save_config(files.flags_file(out))
    click.echo(f"Wrote {out}. Its inputs: {', '.join(estimator.predictor_.schema.inputs)}")
