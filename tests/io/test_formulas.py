"""Derived columns are the same for a file and for a frame, and agree with cuts."""

import numpy as np
import pandas as pd
import pytest

from moe.data.derived import add_derived
from moe.io.tables.cuts import Cut
from moe.io.tables.formulas import Formulas
from moe.tables import ReadOptions, read_table, write_table

NAN = np.nan
ROWS = pd.DataFrame(
    {
        "x": [100.0, 0, NAN, -7],
        "p.n": np.array([200, 1, 2, 3], "uint8"),
        "kind": ["p", "Fe", None, "p"],
        "t": pd.to_datetime([0, 60, 120, 180], unit="s"),
    }
)


@pytest.mark.parametrize("ending", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("log10(x)", [2, NAN, NAN, NAN]),
        ("p.n * p.n - 2 * half", [39_800, 0, 2, 6]),
        ("x // 2 + x % 2", [50, 0, NAN, -3]),
        ("1 / X", [0.01, NAN, NAN, -1 / 7]),
        ("x ** 0", [1, 1, NAN, 1]),
        ("(kind == 'p') * t", [0, 0, NAN, 180]),
        ("missing(x) + 0", [0, 0, 1, 0]),
    ],
)
def test_values(tmp_path, ending, text, expected):
    derive = {"half": "p.n / 2", "new": text}
    write_table(ROWS, path := tmp_path / f"t.{ending}")
    np.testing.assert_allclose(read_table(path, options=ReadOptions(derive=derive)).new, expected)
    np.testing.assert_allclose(add_derived(ROWS, Formulas(derive), ["new"]).new, expected)


@pytest.mark.parametrize("seed", range(20))
def test_a_derived_condition_is_true_where_the_cut_passes(seed):
    rng = np.random.default_rng(seed)
    terms = ["x > 1", "x in [0, -7]", "kind != 'p'", "kind in ['Fe']", "missing(x)", "p.n % 2"]
    a, b, c = (rng.choice(["", "not "]) + f"({term})" for term in rng.choice(terms, 3))
    text = f"({a} {rng.choice(['and', 'or'])} {b}) {rng.choice(['and', 'or'])} {c}"
    values = add_derived(ROWS, Formulas({"new": text}), ["new"]).new
    assert (values == 1).tolist() == Cut(text, str)(ROWS).tolist()
    assert (values == 0).tolist() == Cut(f"not ({text})", str)(ROWS).tolist()


@pytest.mark.parametrize(
    ("derive", "message"),
    [
        ({"a": "b + 1", "b": "x"}, "not derived before it"),
        ({"x": "log(x)"}, "needs a new name"),
        ({"a": "kind * 2"}, '"kind" holds labels'),
        ({"a": "kind < 'p'"}, "quoted text can only"),
        ({"a": "y + 1"}, 'no column "y"'),
        ({"a": "x.sum()"}, "not a formula"),
        ({"a": "__import__('os')"}, "not a formula"),
    ],
)
def test_a_bad_formula_is_named(tmp_path, derive, message):
    write_table(ROWS, tmp_path / "t.csv")
    with pytest.raises(ValueError, match=message):
        read_table(tmp_path / "t.csv", list(derive), ReadOptions(derive=derive))
