import gzip
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest

from moe import limits
from moe.data.picking import training_rows
from moe.data.roles import Roles
from moe.io.tables.cuts import Cut
from moe.io.tables.names import column_named
from moe.tables import ReadOptions, Table, read_table, write_table

CLEAN = "size,höhe,vowel\n1200.5,-0.25,i\n3,,I\n4.125,7,Na\n"
EXPECTED = pd.DataFrame(
    {"size": [1200.5, 3, 4.125], "höhe": [-0.25, np.nan, 7], "vowel": ["i", "I", "Na"]}
)
SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "quoted thousands": CLEAN.replace("1200.5", '"1,200.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": "  size  höhe vowel\n1200.5 -0.25     i \n     3   NaN     I\n 4.125     7    Na\n",
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "big-endian utf-16": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "blank rows": "\n" + CLEAN.replace("i\n", "i\n\n  \n") + "\n\n",
    "title": "Run 7, as measured\n\n" + CLEAN,
    "padded title": "Run 7,,\n,,\n" + CLEAN,
    "comments": "# made by hand, in 2020\n# a,b,c\n" + CLEAN.replace("i\n", "i\n# a remark\n"),
    "header as comment": "# " + CLEAN,
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": CLEAN.replace(",i", ', "i"').replace(",I", ',  "I"'),
    "line break in a name": CLEAN.replace("höhe", '"höhe\n"'),
    "missing words": CLEAN.replace("3,,", "3,#N/A,"),
    "padded labels": CLEAN.replace("Na", "Na\0"),
    "typeset minus": CLEAN.replace("-", "−"),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "index": ",size,höhe,vowel\n0,1200.5,-0.25,i\n1,3,,I\n2,4.125,7,Na\n",
    "row names": 'size,höhe,vowel\n"1",1200.5,-0.25,i\n"2",3,NA,I\n"3",4.125,7,Na\n',
    "capitals": CLEAN.replace("size,höhe", "SIZE,Höhe"),
}


def saved(tmp_path, content, name="table.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / name


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, how):
    frame = read_table(saved(tmp_path, SAVED[how]), list(EXPECTED))
    pd.testing.assert_frame_equal(frame.set_axis(list(EXPECTED), axis=1), EXPECTED)


@pytest.mark.parametrize(
    ("content", "message", "settled"),
    [
        (
            "a,b\n1,2\n\n3,oops\n5,6\n",
            "line 4: column \"b\" holds numbers, but also 'oops'.*missing=",
            {"missing": ("oops",)},
        ),
        (
            "a;b\n1;2,500\n3;4,000\n",
            'line 2: "2,500" may be a fraction or thousands.*decimal=',
            {"decimal": ","},
        ),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3, has 3 cells", None),
        ("a b c\n1 2 3\n4 5\n6 7 8\n", "line 3, has 2 cells", None),
        (
            "a,b\n" + "".join(f"1,{k} GeV\n" for k in range(30)),
            "such as '0 GeV'",
            {"categorical": ("b",)},
        ),
        ("a,a\n1,2\n", "more than one column named a", None),
        (
            ("a,b\n" + "1,x\n" * 300_000 + "2,é\n").encode("cp1252"),
            "line 300002.*encoding=",
            {"encoding": "cp1252"},
        ),
    ],
    ids=[
        "stray word",
        "decimal mark",
        "long row",
        "short row",
        "units",
        "repeated name",
        "late accent",
    ],
)
def test_an_unclear_file_names_the_line_and_the_flag(tmp_path, content, message, settled):
    with pytest.raises(ValueError, match=message):
        read_table(saved(tmp_path, content))
    if settled:
        assert list(read_table(tmp_path / "table.csv", options=ReadOptions(**settled))) == [
            "a",
            "b",
        ]


@pytest.mark.parametrize(
    "ending", ["csv", "tsv", "csv.gz", "txt", "parquet", "h5", "npz", "root", "fits", "ecsv"]
)
@pytest.mark.parametrize("seed", range(3))
def test_every_format_round_trips(tmp_path, ending, seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(2, 60)
    frame = pd.DataFrame(
        {
            "event": rng.integers(-(2**63), 2**63 - 1, rows),
            "value": rng.normal(size=rows) * 10.0 ** rng.integers(-20, 20, rows),
            "holed": np.where(np.arange(rows) % 3 == 1, np.nan, rng.random(rows)),
            "label": rng.choice(["p", "a,b", 'say "x"', "θ φ", "a;b", "no#1"], rows),
        }
    )
    write_table(frame, tmp_path / f"table.{ending}")
    pd.testing.assert_frame_equal(read_table(tmp_path / f"table.{ending}"), frame, check_exact=True)


def test_one_column_with_decimal_commas_is_not_cut_in_two(tmp_path):
    assert read_table(saved(tmp_path, "x\n1,5\n2\n3,25\n")).x.tolist() == [1.5, 2, 3.25]


def test_labels_that_look_alike_are_one(tmp_path):
    frame = read_table(saved(tmp_path, "a,b\n1,é b\n2,e\u0301\u00a0b\n3,NA\n4,É b\n"))
    assert frame.b.fillna("").tolist() == ["é b", "é b", "", "É b"]


def test_globs_formats_and_column_orders_join_into_one_table(tmp_path):
    saved(tmp_path, "a,b\n1,-1\n", "1.csv")
    saved(tmp_path, "seed = 0\n", "1.csv.run.toml")
    saved(tmp_path, gzip.compress(b"B,a,unused\n2.5,3,x\n"), "2.csv.gz")
    with h5py.File(tmp_path / "3.h5", "w") as file:
        file["run/table"] = np.array([(5, -1.0)], [("a", ">i4"), ("b", "f4")])
    frame = read_table(tmp_path / "*", options=ReadOptions(missing=("-1",)))
    np.testing.assert_array_equal(frame, [[1, np.nan], [3, 2.5], [5, np.nan]])


@pytest.mark.parametrize(
    "ending", ["parquet", "h5", "npz", "root", "csv.gz", "fits", "ecsv", "xlsx"]
)
def test_a_damaged_file_is_named(tmp_path, ending):
    with pytest.raises(ValueError, match=f"table.{ending}"):
        read_table(saved(tmp_path, b"not what its name says" * 99, f"table.{ending}"))


def test_too_many_columns_are_refused_from_the_header(tmp_path):
    with pytest.raises(ValueError, match="past the limit"):
        Table(saved(tmp_path, ",".join(f"c{k}" for k in range(limits.COLUMNS + 5)) + "\n"))


def test_every_public_file_opens(public_data):
    paths = [path for path in public_data.rglob("*.*") if path.suffix not in (".md", ".splits")]
    # A ctapipe file holds many tables, none of which is the obvious one.
    shapes = {path.name: read_table(path).shape for path in paths if path.parent.name != "cta"}
    assert shapes["events-2015.txt"] == (9, 18) and shapes["gamma.hdf5"][0] == 1_000


def test_a_failed_write_leaves_the_earlier_file_whole(tmp_path):
    def batches():
        yield from Table(path).batches()
        raise OSError(28, "No space left on device")

    path = saved(tmp_path, CLEAN)
    with pytest.raises(OSError, match="No space"):
        write_table(batches(), path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == CLEAN


def test_a_kill_in_mid_write_leaves_the_earlier_file_whole(tmp_path):
    script = (
        "import os, pyarrow, moe.tables\n"
        "def batches():\n"
        "    yield pyarrow.table({'a': range(100_000)})\n"
        "    os.kill(os.getpid(), 9)\n"
        "moe.tables.write_table(batches(), 'table.csv')\n"
    )
    path = saved(tmp_path, CLEAN)
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -9
    assert path.read_text() == CLEAN


def test_what_was_understood_is_said(tmp_path, rng):
    frame = pd.DataFrame(
        {"event_id": rng.permutation(50) + 900, "x": rng.normal(size=50), "y": rng.random(50)}
    )
    frame = frame.assign(
        y_in_tev=1e3 * frame.y, truth_a=1, truth_b=2, site=rng.choice(["a", "b"], 50)
    )
    frame.loc[0, "y"], frame.loc[1, "x"] = np.nan, np.inf
    frame.to_csv(tmp_path / "t.csv")
    said = []
    sample, roles = training_rows(
        Table(tmp_path / "t.csv"), Roles(target="Y", exclude=("truth_*",)), said.append
    )
    assert roles.features == ("x", "y_in_tev", "site") and len(sample) == 48
    for words in (
        "1 with no y, 1 with infinite x",
        'Left out "event_id"',
        'Left out "Unnamed: 0"',
        '"y_in_tev": it looks like a copy',
        "labels: site",
    ):
        assert words in "\n".join(said)


@pytest.mark.parametrize(
    ("text", "passed"),
    [
        ("ZE < 30 & kind == 'a&b'", [True, False, False]),
        ("10 < ze <= 30 or kind in ['c']", [False, True, True]),
        ("not (`lg N` = 2) and log10(ze) < 10**1", [True, False, False]),
    ],
)
def test_cuts(text, passed):
    frame = pd.DataFrame({"ze": [5, 30, np.nan], "kind": ["a&b", "a&b", "c"], "lg N": [1, 2, 3]})
    assert Cut(text, lambda name: column_named(name, list(frame), "it"))(frame).tolist() == passed


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os')",
        "ze.to_csv('x')",
        "@frame",
        "[x for x in ze]",
        "ze",
        "ze > 9**9**9",
        "'a' * 99 == ze",
    ],
)
def test_cuts_run_no_code(text):
    with pytest.raises(ValueError, match="not a condition|cannot be worked out"):
        Cut(text, str)(pd.DataFrame({"ze": [1]}))
