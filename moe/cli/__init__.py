"""The `moe` command. Commands import the library only when they run, so that help is instant."""

import os
import traceback

import click

import moe
from moe import errors
from moe.cli.compare import compare
from moe.cli.composition import composition
from moe.cli.config import protect_inputs
from moe.cli.inspect import inspect
from moe.cli.nature import check, unfold
from moe.cli.predict import export, predict
from moe.cli.simulate import simulate
from moe.cli.terminal import allow_any_encoding
from moe.cli.train import train


@click.group(
    commands=[compare, train, predict, inspect, check, unfold, composition, simulate, export],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(moe.__version__, prog_name="moe")
def cli() -> None:
    """Train gated experts, compare them with fixed committees, and see what the gate learned."""


for _command in cli.commands.values():
    _command.callback = _command.callback and protect_inputs(_command.callback)


def main(arguments: list[str] | None = None) -> int:
    """Run a command. A fault in the input ends it with one line, and any other with a traceback."""
    allow_any_encoding()
    # Arrow's own allocator takes half as much memory again to read a Parquet file.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    errors.names_flags = True
    try:
        return cli.main(arguments, "moe", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        return 0
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "moe"
        return _fail(f"{error.format_message()} See {command} --help.", 2)
    except (click.Abort, KeyboardInterrupt):
        return _fail("Interrupted.", 130)
    except OSError as error:
        where = f": {error.filename}" if error.filename else ""
        return _fail(f"{error.strerror or error}{where}.", 1)
    except (errors.InputError, FloatingPointError, click.ClickException) as error:
        return _fail(str(error), 1)
    except Exception:
        traceback.print_exc()
        click.echo("This is a fault in moe. Please report it, with the lines above.", err=True)
        return 70
    finally:
        errors.names_flags = False


def _fail(message: str, status: int) -> int:
    if os.environ.get("MOE_TRACEBACK"):
        traceback.print_exc()
    click.echo(f"Error: {' '.join(message.split())}", err=True)
    return status
