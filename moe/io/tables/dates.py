"""Dates and times written as text. Whether the day or the month comes first is never guessed."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from moe.errors import InputError
from moe.io.tables.cells import NOT_A_NUMBER, Column

DAY_FIRST, MONTH_FIRST = "day first", "month first"

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_DAYS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d",
    rf"{_DAY}[-/. ]*{_MONTH}[-/., ]*(?:\d\d)?\d\d|{_MONTH}[-. ]+(?:{_DAY}[-, ]+)?\d{{4}}",
    r"(?:19|20)\d\d-(?:0[1-9]|1[0-2])",
)
_DATE = (
    rf"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<day>{'|'.join(_DAYS)})"
    r"(?:[T, ]+(?P<hour>[01]?\d|2[0-4]):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?P<zone>Z|UTC|GMT)?"
    r"(?:(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?)?$"
)
_CLOCK = r"^(?P<hour>\d+):(?P<minute>[0-5]\d):(?P<second>[0-6]\d(?:\.\d+)?)$"
_CLEAR_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %b %y", "%b %d %Y", "%b %Y", "%Y %m")
_FORMATS = {
    DAY_FIRST: ("%d %m %Y", "%d %m %y"),
    MONTH_FIRST: ("%m %d %Y", "%m %d %y"),
}
_NO_TIME = pa.array([*NOT_A_NUMBER, "nat"])


class UnclearDate(InputError):
    """A date that cannot be read without a guess. The caller knows its place, and adds it."""

    def __init__(self, day: str, reason: str) -> None:
        super().__init__(f'"{day}" {reason}. Write the dates year first, as in 2020-01-31')
        self.day = day

    def row_in(self, cells: Column) -> int:
        """The first of the cells that holds the date, or −1."""
        return pc.index(pc.match_substring(cells.cast(pa.string()), self.day), True).as_py()


def holds_times(labels: Column) -> bool:
    """Whether most of the first labels are dates, or times of day."""
    first = without_blanks(labels.drop_null()[:1_000]).drop_null()
    return any(_share(first, pattern) > 0.5 for pattern in (_DATE, _CLOCK))


def without_blanks(labels: Column) -> Column:
    """The labels, with nulls for the words that stand for no time."""
    return pc.if_else(pc.is_in(pc.utf8_lower(labels), _NO_TIME), None, labels)


def find_order(columns: Iterable[Column], usual: str | None = None) -> str | None:
    """The order of day and month that all these dates show, or None where none depends on it.

    Args:
        usual: the order of the training rows, which the dates must not contradict.
    """
    days: dict[str, None] = {}
    for labels in columns:
        if not are_iso(labels):
            days |= dict.fromkeys(pc.unique(_parts(labels, _DATE)["day"]).drop_null().to_pylist())
    texts = np.array([day for day in days if re.fullmatch(r"\d\d?\D\d\d?\D\d+", day)], object)
    readings = {order: _days(texts, formats) for order, formats in _FORMATS.items()}
    by_day, by_month = (~np.isnat(readings[order]) for order in (DAY_FIRST, MONTH_FIRST))
    shown = {DAY_FIRST: texts[by_day & ~by_month], MONTH_FIRST: texts[by_month & ~by_day]}
    order = usual or max(shown, key=lambda order: len(shown[order]))
    for other, examples in shown.items():
        if other != order and len(examples):
            others = "the training rows" if usual else "other rows"
            raise UnclearDate(examples[0], f"has the {other}, where {others} have the {order}")
    if usual or not len(texts):
        return usual
    if not len(shown[order]):
        differ = by_day & (readings[DAY_FIRST] != readings[MONTH_FIRST])
        if differ.any():
            raise UnclearDate(texts[differ][0], "may have the day or the month first")
        return None
    # 20/01/31 is also a day in 2031. Read in the wrong order, dates scatter over more years.
    year_first = _days(texts, ("%y %m %d",))
    if not np.isnat(year_first).any() and np.ptp(year_first) <= np.ptp(readings[order]):
        raise UnclearDate(texts[0], "may have the day or the year first")
    return order


def are_iso(labels: Column) -> bool:
    """Whether the dates all have the year first, in the standard's spelling."""
    return _iso(labels) is not None


def as_times(labels: Column, order: str | None) -> Column:
    """Dates as timestamps, or times of day as durations; null where a label is neither."""
    if (times := _iso(labels)) is not None:
        return times
    if _share(labels, _CLOCK) > _share(labels, _DATE):
        seconds = _seconds(_parts(labels, _CLOCK))
        return pa.chunked_array([np.round(1e6 * seconds).astype("m8[us]")])
    parts = _parts(labels, _DATE)
    days = pc.unique(parts["day"]).drop_null()
    midnights = _days(days.to_pylist(), (*_CLEAR_FORMATS, *_FORMATS[order or DAY_FIRST]))
    starts = pc.take(pa.array(midnights), pc.index_in(parts["day"], days))
    offsets = np.nan_to_num(_number(parts["hours"]) * 60) + np.nan_to_num(_number(parts["minutes"]))
    offsets *= np.where(_equals(parts["sign"], "-"), -60, 60)
    seconds = np.nan_to_num(_seconds(parts)) - offsets
    times = pc.add(starts, pa.array(np.round(1e6 * seconds).astype("m8[us]")))
    zoned = pc.count(parts["zone"]).as_py() or pc.count(parts["sign"]).as_py()
    return times.cast(pa.timestamp("us", "UTC")) if zoned else times


def as_seconds(times: Column) -> NDArray:
    """Seconds since 1970, or the lengths of durations; NaN where one is missing."""
    moments = times.to_numpy()
    return (moments - np.zeros((), moments.dtype)) / np.timedelta64(1, "s")


def _iso(labels: Column) -> Column | None:
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.timestamp("ns")):
        try:
            # A failing cast is slow, so a few cells go first.
            labels[:50].cast(kind)
            return labels.cast(kind)
        except pa.ArrowInvalid:
            continue
    return None


def _share(labels: Column, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(labels, pattern)).as_py() or 0.0


def _parts(labels: Column, pattern: str) -> dict[str, Column]:
    """The pattern's named groups, null where one is absent."""
    found = pc.extract_regex(labels, pattern)
    parts = zip(found.type.names, found.flatten(), strict=True)
    return {name: pc.if_else(pc.equal(part, ""), None, part) for name, part in parts}


def _days(texts: Iterable[str], formats: tuple[str, ...]) -> NDArray:
    """Each text in the first format that fits it, or NaT. Months' names are cut to 3 letters."""
    words = [" ".join(map("".join, re.findall(r"(\d+)|([A-Za-z]{3})[A-Za-z]*", t))) for t in texts]
    days = np.full(len(words), "NaT", "M8[us]")
    for spelling in formats:
        for k in np.flatnonzero(np.isnat(days)):
            # pandas 2 would parse to nanoseconds, which hold only the years from 1677 to 2262.
            with suppress(ValueError):
                days[k] = datetime.strptime(words[k], spelling)
    return days


def _seconds(parts: dict[str, Column]) -> NDArray:
    """The time of day, or NaN where there is none."""
    hours = _number(parts["hour"])
    if "half" in parts:
        half = pc.utf8_lower(parts["half"])
        hours = np.where(half.is_null(), hours, hours % 12 + 12 * _equals(half, "pm"))
    return 3_600 * hours + 60 * _number(parts["minute"]) + np.nan_to_num(_number(parts["second"]))


def _number(part: Column) -> NDArray:
    return part.cast(pa.float64()).to_numpy()


def _equals(part: Column, text: str) -> NDArray:
    return pc.fill_null(pc.equal(part, text), False).to_numpy()
