"""`tidy_label` turned round for ONNX, which can match text but not change it."""

import unicodedata
from collections import defaultdict
from functools import cache

from moe.io.tables.cells import LABEL_PADDING


def label_patterns(labels: list[str], aliases: dict[str, str]) -> list[str]:
    """For each label, an RE2 pattern of every text that is read as that label."""
    spellings = {label: [label] for label in labels}
    for alias, label in aliases.items():
        spellings[label].append(alias)
    padding = "[" + _escape(LABEL_PADDING + "\u00a0") + "]*"
    return [f"{padding}(?:{'|'.join(map(_pattern, spellings[k]))}){padding}" for k in labels]


def _pattern(label: str) -> str:
    if label in ("True", "False"):
        return f"(?i:{label})"
    return "".join(map(_character_pattern, label))


def _character_pattern(character: str) -> str:
    forms = {character, unicodedata.normalize("NFD", character), *_twins().get(character, ())}
    return _escape(character) if len(forms) == 1 else f"(?:{'|'.join(map(_escape, sorted(forms)))})"


@cache
def _twins() -> dict[str, list[str]]:
    """The characters that are tidied to another, as the ohm sign is to omega."""
    twins = defaultdict(list, {" ": ["\u00a0"]})
    for character in map(chr, range(0x10000)):
        if not unicodedata.is_normalized("NFC", character):
            twins[unicodedata.normalize("NFC", character)].append(character)
    return twins


def _escape(text: str) -> str:
    return "".join(c if c.isascii() and c.isalnum() else rf"\x{{{ord(c):x}}}" for c in text)
