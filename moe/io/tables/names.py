"""Matching column names as people type them."""

import unicodedata
from collections.abc import Sequence

from moe import checks
from moe.errors import InputError


def find_column(name: str, columns: Sequence[str]) -> str | None:
    """The column of that name or, failing that, the only one that differs in case or spaces."""
    if name in columns:
        return name
    alike = [column for column in columns if _folded(column) == _folded(name)]
    return alike[0] if len(alike) == 1 else None


def column_named(name: str, columns: Sequence[str], owner: str) -> str:
    """As `find_column`, with an error that says what `owner` has instead."""
    found = find_column(name, columns)
    if found is None:
        raise InputError(
            f'{owner} has no column "{name}".{checks.suggestion(name, columns)} '
            f"Its columns: {checks.listing(columns)}."
        )
    return found


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
