"""Sizes past which input is refused before time or memory is spent on it."""

from moe.errors import InputError

COLUMNS = 20_000
FEATURES = 5_000
CLASSES = 1_000
COMPOSITION = 100
GROUPS = 20
BINS = 100
CATEGORIES = 100_000
SOURCES = 64
EXPERTS = 1_024
PARAMETERS = 200_000_000
MODEL_BYTES = 2**31


def check(what: str, number: int, limit: int, remedy: str) -> None:
    if number > limit:
        raise InputError(f"{what}: {number:,} is past the limit of {limit:,}. {remedy}")
