"""The error for a fault in the user's input, and how a message names an argument."""

import re

# A command raises errors in many threads, so this holds for the whole process.
names_flags = False


class InputError(ValueError):
    """An argument, a file or a table that cannot be used. The message says what to change."""


def argument(name: str, value: object = None, typed: str | None = None) -> str:
    """An argument as the user writes it: `header_line` in Python, and --header-line in a command.

    Args:
        value: one to suggest, as Python takes it. A list gives categorical=['a'] in Python, and
            --categorical "a" in a command.
        typed: how a command takes that value, if it is spelled in another way.
    """
    if not names_flags:
        return f"`{name}`" if value is None else f"{name}={value!r}"
    flag = f"--{name.replace('_', '-')}"
    if value is None or value is True:
        return flag
    if isinstance(value, list):
        return f"{flag} " + (typed or f'"{",".join(value)}"')
    is_word = re.fullmatch(r"\w[\w:]*", str(value))
    return f"{flag} " + (typed or (str(value) if is_word else f'"{value}"'))
