"""Whether a column holds numbers, labels or times."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from moe.errors import InputError, argument
from moe.io.tables import cells, codes, dates
from moe.io.tables.cells import Column
from moe.io.tables.names import find_column
from moe.io.tables.options import ReadOptions

# Rarer leading zeros than this may be slips of the hand in a column of counts.
_LEAST_PADDED_SHARE = 0.05
_PLAIN_TYPES = frozenset([pa.float64(), pa.float32(), pa.int64(), pa.int32()])


class Piece(NamedTuple):
    """Consecutive rows of one file as they are stored, and what names the place of each.

    Attributes:
        typed: whether the format has types, so that its text was meant as text.
    """

    rows: pa.Table
    place: Callable[[int], str]
    typed: bool


@dataclass(frozen=True)
class Uses:
    """What is known of columns from the use that they are read for.

    Attributes:
        labels: classes, sources and groups. They become numbers only if no spelling is lost.
        target: a column that holds classes if it has leading zeros.
        date_orders: whether the day or the month came first in the training rows.
    """

    labels: Collection[str] = ()
    target: str | None = None
    date_orders: Mapping[str, str] = field(default_factory=dict)


class ColumnKind:
    """Gives one column its type, and keeps to it from one chunk of a table to the next.

    Args:
        whole: gives all pieces of the column, for what a chunk alone cannot settle.

    Attributes:
        date_order: whether the day or the month comes first, once dates have shown it.
        remark: says where a label may first have been lost.
    """

    def __init__(
        self,
        name: str,
        table: str,
        options: ReadOptions,
        uses: Uses,
        whole: Callable[[], Iterable[Piece]],
    ) -> None:
        self.name, self.table, self.missing, self.whole = name, table, options.missing, whole
        self.categorical = find_column(name, options.categorical) is not None
        self.names_things, self.is_target = name in uses.labels, name == uses.target
        self.date_order = uses.date_orders.get(name)
        self.remark: str | None = None
        self._label_option = argument("categorical", [name])
        self._numbers = self._words = 0
        self._first_word: tuple[Callable[[int], str], int, str] | None = None
        self._coded = False
        self._times: bool | None = None

    def keep_plain(self, pieces: list[Piece]) -> Column | None:
        """The column, if it is stored as numbers that need no thought. Most columns are."""
        is_special = (
            self.categorical or self.names_things or self.missing or self._words or self._coded
        )
        column = pieces[0].rows[self.name]
        if is_special or len(pieces) > 1 or column.type not in _PLAIN_TYPES:
            return None
        self._numbers += len(column) - column.null_count
        return column

    def convert(self, pieces: list[Piece]) -> Column:
        columns = [piece.rows[self.name] for piece in pieces]
        if self.categorical or self._coded:
            return _concat(self._labels(pieces))
        were_numbers = bool(self._numbers and not self._words)
        if all(cells.holds_only_words(column, self.missing) for column in columns):
            labels = self._labels(pieces)
            self._count_words(pieces, [pc.is_valid(column) for column in labels])
        else:
            parsed = [cells.as_numbers(column, self.missing) for column in columns]
            self._numbers += sum(
                pc.count(numbers).as_py()
                for numbers, _ in parsed
                if not pa.types.is_temporal(numbers.type)
            )
            self._count_words(pieces, [words for _, words in parsed])
            if not self._words:
                numbers = _concat([numbers for numbers, _ in parsed])
                self._coded = self._holds_codes(pieces, numbers, were_numbers)
                return _concat(self._labels(pieces)) if self._coded else numbers
            labels = self._labels(pieces)
        if self._first_word and (were_numbers or self._numbers >= self._words):
            if not were_numbers and self._holds_codes(pieces, _concat(labels), False):
                self._coded = True
                return _concat(labels)
            place, row, word = self._first_word
            raise self._refuse_word(place(row), "numbers", word)
        return self._labels_or_times(pieces, labels)

    def _refuse_word(self, place: str, kind: str, word: str) -> InputError:
        return InputError(
            f'{place}: column "{self.name}" holds {kind}, but also {word!r}. Mend the cell, or '
            f"pass {argument('missing', [word], typed=repr(word))} if it means no value, or "
            f"{self._label_option} if the column holds labels."
        )

    def _count_words(self, pieces: list[Piece], masks: list[Column | None]) -> None:
        for piece, mask in zip(pieces, masks, strict=True):
            if mask is not None and (count := pc.sum(mask).as_py()):
                self._words += count
                if self._first_word is None:
                    row = pc.index(mask, True).as_py()
                    self._first_word = piece.place, row, str(piece.rows[self.name][row])[:40]

    def _holds_codes(self, pieces: list[Piece], values: Column, were_numbers: bool) -> bool:
        """Whether what looks like numbers is labels, which numbers would merge or respell."""
        if self.names_things:
            self._check_rounding(pieces)
            return self._loses_spelling
        texts = [piece for piece in pieces if cells.is_text(piece.rows[self.name])]
        if any(piece.typed and codes.find_twins(piece.rows[self.name]) for piece in texts):
            return not were_numbers
        if not texts or pa.types.is_floating(values.type):
            return False
        if self.is_target:
            return self._padding.share >= _LEAST_PADDED_SHARE or self._padding.uneven
        for piece in texts:
            row = pc.index(codes.is_padded(piece.rows[self.name]), True).as_py()
            if row < 0 or not (self._padding.uneven or piece.typed):
                continue
            if not were_numbers and self._padding.share >= _LEAST_PADDED_SHARE:
                return True
            if self._padding.uneven:
                raise InputError(
                    f'{piece.place(row)}: "{piece.rows[self.name][row]}" in column "{self.name}" '
                    f"may be a number or a code. Pass {self._label_option} if the column "
                    "holds labels, or else remove the leading zeros."
                )
        return False

    def _check_rounding(self, pieces: list[Piece]) -> None:
        """Remark on long ids that were saved as floats, as pandas does after one blank."""
        for piece in pieces:
            column = piece.rows[self.name]
            if cells.is_text(column):
                rounded = pc.match_substring_regex(column, r"^\d\.\d+[eE]\+?(1[6-9]|[2-9]\d)$")
            elif column.type == pa.float64():
                rounded = pc.greater(column, float(cells.EXACT_IN_FLOATS))
            else:
                continue
            if self.remark is None and (row := pc.index(rounded, True).as_py()) >= 0:
                self.remark = (
                    f'{piece.place(row)}: {column[row]} in column "{self.name}" was rounded when '
                    "it was saved, so labels may have merged. Save them as integers or text."
                )

    def _columns(self) -> Iterator[Column]:
        return (piece.rows[self.name] for piece in self.whole())

    @cached_property
    def _loses_spelling(self) -> bool:
        return any(map(codes.loses_spelling, self._columns()))

    @cached_property
    def _padding(self) -> codes.Padding:
        return codes.find_padding(self._columns())

    @cached_property
    def _has_code_na(self) -> bool:
        return codes.has_code_na(self._columns())

    def _labels(self, pieces: list[Piece]) -> list[Column]:
        return [
            cells.as_labels(piece.rows[self.name], self.missing, self._words_as_labels(piece))
            for piece in pieces
        ]

    def _words_as_labels(self, piece: Piece) -> Collection[str]:
        """Which of the words for a missing value, such as NA, are labels here."""
        column = piece.rows[self.name]
        if not cells.is_text(column):
            return ()
        doubtful = [word for word in cells.PERHAPS_A_LABEL if word not in self.missing]
        row = pc.index(pc.is_in(column, pa.array(doubtful, pa.string())), True).as_py()
        if row < 0:
            return ()
        if self.categorical:
            return doubtful
        if piece.typed:
            has_words = cells.as_numbers(pa.chunked_array([pc.unique(column)]), ())[1] is not None
            return doubtful if has_words or self._words else ()
        if "NA" in doubtful and self._has_code_na:
            return ("NA",)
        if self.remark is None and (self.names_things or self.is_target):
            self.remark = (
                f'{piece.place(row)}: "{column[row]}" in column "{self.name}" is read as missing. '
                f"Pass {self._label_option} if it is a label."
            )
        return ()

    def _labels_or_times(self, pieces: list[Piece], labels: list[Column]) -> Column:
        joined = _concat(labels)
        if self._times is None and pc.count(joined).as_py():
            self._times = not (self.names_things or self.is_target) and dates.holds_times(joined)
        if self._times:
            return _concat([self._as_times(*pair) for pair in zip(pieces, labels, strict=True)])
        if example := cells.dressed_number(joined):
            raise InputError(
                f'{self.table}: column "{self.name}" holds numbers with text, such as {example!r}. '
                f"Save plain numbers, or pass {self._label_option} if they are labels."
            )
        return joined

    def _as_times(self, piece: Piece, labels: Column) -> Column:
        labels = dates.without_blanks(labels)
        times = dates.as_times(labels, None if dates.are_iso(labels) else self._order)
        row = pc.index(pc.and_(pc.is_valid(labels), pc.is_null(times)), True).as_py()
        if row >= 0:
            raise self._refuse_word(piece.place(row), "dates or times", str(labels[row])[:40])
        return times

    @cached_property
    def _order(self) -> str | None:
        try:
            texts = (cells.as_labels(c, self.missing) for c in self._columns() if cells.is_text(c))
            self.date_order = dates.find_order(texts, self.date_order)
        except dates.UnclearDate as error:
            rows = ((piece, error.row_in(piece.rows[self.name])) for piece in self.whole())
            place = next((piece.place(row) for piece, row in rows if row >= 0), self.table)
            raise InputError(
                f'{place}: in column "{self.name}", {error}, or leave it out with '
                f"{argument('exclude')}."
            ) from None
        return self.date_order


def _concat(columns: list[Column]) -> Column:
    kind = cells.common_type(columns)
    chunks = [chunk for column in columns for chunk in cells.convert(column, kind).chunks]
    return pa.chunked_array(chunks, kind)
