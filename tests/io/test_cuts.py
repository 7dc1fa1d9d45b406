"""Cuts give the answer of arithmetic on paper, whatever type a file stores."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from moe.io.tables.cuts import Cut
from moe.tables import read_table, write_table


def passing(text, frame):
    return np.flatnonzero(Cut(text, str)(pd.DataFrame(frame))).tolist()


@pytest.mark.parametrize("kind", [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)])
def test_integers_neither_wrap_nor_round(kind):
    low, top = int(np.iinfo(kind).min), int(np.iinfo(kind).max)
    values = {"a": [1, top, top - 1, low], "b": [2, top, top, 1]}
    frame = {name: np.array(column, kind) for name, column in values.items()}
    for text in (
        *("a - b < 0", "a * b > 1000", "a + b > b", "-a < 0", "abs(a) > 1", "a ** 2 > b"),
        *(f"a == {top}", f"a in [{top - 1}, -1]", "a % 2 == 0", "a // b == 1", "a > -1000"),
        *("b ** -1 < 0.75", f"a < {float(top)}"),
    ):
        rows = enumerate(zip(*values.values(), strict=True))
        assert passing(text, frame) == [k for k, (a, b) in rows if eval(text, {"a": a, "b": b})], (
            text
        )


@pytest.mark.parametrize("kind", ["float16", "float32", "float64", "Float32"])
def test_a_float_equals_the_decimal_that_it_prints_as(kind):
    frame = {"f": pd.Series([0.1, 0.3, 300, None], dtype=kind)}
    assert passing("f == 0.1", frame) == passing("f <= 0.1", frame) == [0]
    assert passing("f not in [0.1]", frame) == passing("f > 0.1", frame) == [1, 2]
    assert passing("f * f == 90000", frame) == [2]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("x != 1", [1]),
        ("not (x > 30)", [0]),
        ("x not in [1]", [1]),
        ("x > 30 or n > 0", [0, 1, 2]),
        ("not (x > 30 and n > 0)", [0, 1, 3]),
        ("not (log(x - 2) > 9)", [1]),
        ("not (1 // n > 5)", [0, 2]),
        ("missing(x) or x < 30", [0, 2, 3]),
        ("kind != 'p'", [1]),
        ("kind not in ['p']", [1]),
        ("n and x > 0", [0]),
        ("not n", [1, 3]),
        ("flag", [0]),
        ("~flag", [1, 3]),
        ("flag != True", [1, 3]),
        ("word & x > 0", [0]),
        ("word == 'false'", [1, 3]),
        ("flag + flag == 2", [0]),
        ("run < 10", [0, 1]),
        ("run == '007'", [0]),
        ("night > '2024-01-31'", [1]),
        ("void != 1 or void == 'a' or void", []),
    ],
)
def test_blanks_pass_no_comparison_and_logic_is_not_bitwise(text, rows):
    frame = {
        "x": [1, 40, None, None],
        "n": [2, 0, 4, 0],
        "kind": ["p", "Fe", None, None],
        "flag": [True, False, None, False],
        "word": ["True", "False", None, "False"],
        "run": ["007", "7", "12", None],
        "night": ["31/01/2024", "01/02/2024", None, None],
        "void": [None] * 4,
    }
    assert passing(text, frame) == rows


@pytest.mark.parametrize(
    "kind",
    [pa.date32(), pa.date64(), pa.timestamp("ns"), pa.timestamp("s", "Asia/Tokyo"), pa.string()],
)
def test_dates_compare_with_quoted_dates(tmp_path, kind):
    days = pa.array([datetime.datetime(2024, 1, 1), datetime.datetime(2024, 3, 1), None])
    zoned = getattr(kind, "tz", None)
    days = pa.compute.assume_timezone(days, zoned) if zoned else days
    others = {"d": [Decimal("0.1"), Decimal("0.3"), None], "c": [datetime.time(9)] * 2 + [None]}
    write_table([pa.table({"t": days.cast(kind), **others})], tmp_path / "t.parquet")
    frame = read_table(tmp_path / "t.parquet")
    for text in ("t != '2024-01-01'", "t not in ['2024-01-01']", "t > '31/01/2024'", "d == 0.3"):
        assert passing(text, frame) == [1]
    assert passing("t == '2024-01-01' and c < '09:30' and t - t < '1 s'", frame) == [0]


@pytest.mark.parametrize(
    "text",
    ["n & 4", "n == 1 or 2", "(n & n) > 0", "kind != 1", "n != 'p'", "t != 2024", "n != None"]
    + ["t > '01/02/2024'", "kind != ''", "kind and n > 0", "n > 0 # and n < 2"],
)
def test_a_cut_that_cannot_mean_what_it_says_is_refused(text):
    with pytest.raises(ValueError, match="not a condition|cannot be worked out"):
        passing(text, {"n": [4], "kind": ["p"], "t": [pd.Timestamp(0)]})


def test_a_cut_splits_into_terms_that_pass_the_same_rows():
    frame = pd.DataFrame({"a b": [1, 2, 3, 4], "n": [0, 2, 2, 2], "kind": ["x", "x", "y", "x"]})
    cut = Cut("abs(`a b`) < 4 && (n and (kind = 'x' or n > 5))", str)
    terms = cut.split_terms()
    assert sorted(set(term.columns) == {"a b"} for term in terms) == [False, False, True]
    passed = np.all([term(frame) for term in terms], axis=0)
    assert passed.tolist() == cut(frame).tolist() == [False, True, False, False]
