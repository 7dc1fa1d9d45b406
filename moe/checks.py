"""Argument checks, with errors that name the argument, what was expected and what came."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

from moe.errors import InputError

LOSSES = ("cooperative", "specialising", "likelihood")
POSTERIORS = ("langevin", "dropout")


def suggestion(word: Any, known: Iterable[Any]) -> str:
    """' Did you mean "..."?' for the known word nearest to `word`, or nothing."""
    folded = {str(name).casefold(): name for name in known}
    close = get_close_matches(str(word).casefold(), folded, n=1, cutoff=0.5)
    return f' Did you mean "{folded[close[0]]}"?' if close else ""


def listing(names: Iterable[Any], most: int = 12) -> str:
    """The first few names, joined by commas."""
    words = [str(name) for name in names]
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def one_of(name: str, value: Any, choices: Sequence[Any]) -> Any:
    if value not in choices:
        raise InputError(
            f"{name} must be one of {listing(choices)}, not {value!r}.{suggestion(value, choices)}"
        )
    return value


def loss_name(value: Any) -> str:
    """The loss in the package's own spelling."""
    return one_of("loss", "specialising" if value == "specializing" else value, (*LOSSES, "auto"))


def count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def count_or_auto(name: str, value: Any) -> int | None:
    """A whole number, or None for "auto"."""
    return None if isinstance(value, str) and value == "auto" else count(name, value)


def widths(name: str, value: Any) -> tuple[int, ...]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise InputError(f"{name} must list layer widths, such as (64, 64) or (), not {value!r}.")
    return tuple(count(f"Each width in {name}", width) for width in value)


def fraction(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < 1:
        raise InputError(f"{name} must be at least 0 and below 1, not {value!r}.")
    return float(value)


def positive(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < float("inf"):
        raise InputError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def not_negative(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < float("inf"):
        raise InputError(f"{name} must be a number from 0 up, not {value!r}.")
    return float(value)


def top_k(value: Any, n_experts: int) -> int:
    if count("top_k", value) > n_experts:
        raise InputError(f"top_k={value} is above the number of experts, {n_experts}. Lower top_k.")
    return int(value)


def branches(value: Any, n_experts: int) -> int:
    if n_experts % count("branches", value):
        raise InputError(f"branches={value} must divide the number of experts, {n_experts}.")
    return int(value)


def columns(name: str, value: Any) -> tuple[int, ...] | None:
    """Column numbers, or None for all."""
    if value is None:
        return None
    if isinstance(value, str) or not isinstance(value, Iterable) or not (value := tuple(value)):
        raise InputError(f"{name} must list at least one column, not {value!r}.")
    return tuple(count(f"Each column in {name}", column, 0) for column in value)
