"""Flags from a file, and the file that repeats a run."""

import functools
import glob
import itertools
import json
import platform
import sys
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from moe import checks, files
from moe.backend import BACKENDS
from moe.errors import InputError

_LIBRARIES = ("gated-experts", "keras", "numpy", "pandas", "scikit-learn")
_OUTPUTS = ("out", "plot")


def load_config(context: click.Context, parameter: click.Parameter, path: Path | None) -> None:
    """Make a TOML file's settings the command's defaults."""
    if path is None:
        return
    context.meta["moe.config"] = path
    try:
        settings = tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(
            f'{path} is not TOML ({error}). Write lines like target = "lgE".'
        ) from error
    settings.pop("versions", None)
    known = {p.name: p for p in context.command.params if p.name and p is not parameter}
    defaults = {}
    for key, value in settings.items():
        flag = known.get(key.replace("-", "_"))
        if flag is None:
            hint = checks.suggestion(key, known) or f" See moe {context.command.name} --help."
            raise InputError(f'{path} sets "{key}", which is no flag of this command.{hint}')
        many = flag.multiple or flag.nargs == -1
        if isinstance(value, dict):
            raise InputError(f'{path} must give "{key}" a value or a list, not a table.')
        values = [str(item) for item in (value if isinstance(value, list) else [value])]
        if any("\0" in item for item in values):
            raise InputError(f'{path} has a null character in "{key}". Take it out.')
        defaults[flag.name] = values if many else ",".join(values)
    context.default_map = defaults


def list_inputs() -> list[Path]:
    """Every path that the running command was given to read, with its --config."""
    context = click.get_current_context()
    given = [value for name, value in context.params.items() if name not in _OUTPUTS]
    for pattern in context.params.get("data", ()):
        given += map(Path, [pattern, *glob.glob(pattern, recursive=True)])
    return [path for path in (*given, context.meta.get("moe.config")) if isinstance(path, Path)]


def protect_inputs(command: Callable[..., Any]) -> Callable[..., Any]:
    """Make a command refuse, before it starts, an output that is one of its inputs."""

    @functools.wraps(command)
    def checked(**given: Any) -> Any:
        for output in filter(None, map(given.get, _OUTPUTS)):
            files.check_not_input(output, list_inputs())
        return command(**given)

    return checked


def save_config(path: Path) -> None:
    """Write the running command's flags, and the versions that it ran on.

    Where `path` is an input, such as the command's own --config, that file stays as it is. If it
    does not already describe this run, a numbered file beside it does.
    """
    settings, wanted = _describe_run(), path
    try:
        if files.is_among(path, list_inputs()):
            stem = path.name.removesuffix("run.toml")
            numbered = (path.with_name(f"{stem}{k}.run.toml") for k in itertools.count(2))
            for path in itertools.chain([wanted], numbered):
                if not path.exists():
                    break
                if path.read_bytes().partition(b"\n")[2] == _encode(settings):
                    return
        name = click.get_current_context().command.name
        title = f"# moe {name} --config {path.name}, from the same folder as before\n"
        files.write_bytes(path, _encode(title + settings))
    except OSError as error:
        # The command's real outputs are saved by now, and more may follow.
        files.warn(f"Cannot write {path} ({error.strerror}), so this run's flags are not saved.")
        return
    if path != wanted:
        click.echo(f"{wanted} is an input, so this run's flags are in {path}")


def _describe_run() -> str:
    from importlib.metadata import version

    lines = []
    # Sorted, so that the order in which the flags were typed makes no difference.
    for name, value in sorted(click.get_current_context().params.items()):
        if value not in (None, ()) and name != "resume":
            lines.append(f"{name.replace('_', '-')} = {_toml(value)}")
    versions = {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}}
    versions |= {name: sys.modules[name].__version__ for name in BACKENDS if name in sys.modules}
    lines += ["", "[versions]", *(f"{name} = {_toml(number)}" for name, number in versions.items())]
    return "\n".join(lines) + "\n"


def _encode(text: str) -> bytes:
    """Under an ASCII locale, the other letters of a flag arrive as surrogates."""
    return text.encode("utf-8", "surrogateescape")


def _toml(value: object) -> str:
    return json.dumps(value, default=str, ensure_ascii=False)
