"""What the terminal can show, and the command that a user may type next."""

import codecs
import io
import shlex
import shutil
import sys
from pathlib import Path

_ASCII_SIGNS = str.maketrans({"≤": "<=", "≥": ">=", "−": "-", "±": "+/-", "×": "x", "…": "..."})


def allow_any_encoding() -> None:
    """Let the output spell what its encoding lacks: signs in ASCII, and letters as escapes."""
    codecs.register_error("moe", _spell_in_ascii)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="moe")


def _spell_in_ascii(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].translate(_ASCII_SIGNS)
    return text.encode("ascii", "backslashreplace").decode(), error.end


def tensorboard_hint(logdir: Path) -> str:
    """The command that opens the logs, also where the environment is not activated."""
    command, beside = "tensorboard", Path(sys.executable).with_name("tensorboard")
    if not shutil.which(command) and beside.exists():
        command = str(
            beside.relative_to(Path.cwd()) if beside.is_relative_to(Path.cwd()) else beside
        )
    return f"See the gate: {shlex.quote(command)} --logdir {shlex.quote(str(logdir))}"
