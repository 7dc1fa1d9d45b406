"""No input is dropped, merged or retyped in silence."""

import datetime
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import uproot

from moe.data.picking import training_rows
from moe.data.roles import Roles
from moe.io.tables import parts
from moe.io.tables.formats import text
from moe.tables import ReadOptions, Table, read_table, write_table

TYPED = ["parquet", "h5", "npz", "root"]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(text, "_BLOCK_BYTES", 500)
    monkeypatch.setattr(parts, "_CHUNK_CELLS", 100)


@pytest.fixture(params=["whole", "streamed"])
def read(request, tmp_path):
    def read(content, columns=None, **options):
        (tmp_path / "t.csv").write_bytes(content.encode())
        table = Table("t.csv", ReadOptions(**options))
        return table.read(columns) if request.param == "whole" else pd.concat(table.chunks(columns))

    return read


def picked(columns, ending="csv", spill=None, options=None, **roles):
    """The training rows of a file with these columns, and what was said of them."""
    rows = len(next(iter(columns.values())))
    write_table([pa.table({"x": np.sin(np.arange(rows)), **columns})], f"t.{ending}")
    said = []
    table = Table(f"t.{ending}", options)
    found, roles = training_rows(table, Roles(**roles), said.append, spill)
    return found.preview, roles, "\n".join(said)


@pytest.mark.parametrize("later", ["c", '"c"', 'c"', '"c'])
@pytest.mark.parametrize("column", range(3))
def test_an_unclosed_quote_is_named(read, column, later):
    rows = [["a", "b", "c", f"{k}.5"][:: 1 if column < 2 else -1] for k in range(200)]
    column += column == 2
    rows[100][column], rows[190][column] = '"big', later
    with pytest.raises(ValueError, match="t.csv, line 102, opens a quote"):
        read("p,q,r,s\n" + "".join(",".join(row) + "\n" for row in rows), ["r"])


def test_a_stray_quote_beside_quoted_cells_is_named(read):
    with pytest.raises(ValueError, match="line 3, opens a quote"):
        read('x,a,b\n1,small,"c,d"\n2,"big,"c,d"\n3,small,e\n')


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_quoted_lines_and_remarks_keep_rows_and_places_right(read, newline):
    rows = '1.5,"two, and\n# more ""lines"""\n#2.5,gone\n\n# it is 5", or "6\n3.5,5" pipe\n'
    frame = read(("x,note\n" + rows * 50).replace("\n", newline))
    assert frame.x.tolist() == [1.5, 3.5] * 50
    assert set(frame.note) == {'two, and\n# more "lines"', '5" pipe'}
    assert Table("t.csv").place(99) == "t.csv, line 301"


def test_places_count_through_files():
    for name in ("a.csv", "b.parquet"):
        write_table(pd.DataFrame({"x": [1, 2], "y": [3, 4]}), name)
    table = Table(["a.csv", "b.parquet"])
    assert [table.place(1), table.place(2)] == ["a.csv, line 3", "b.parquet, row 1"]


def test_a_row_behind_a_hash_is_a_remark_unless_it_is_a_label(read):
    assert read("kind,x\np,1\n#p,2\n# Fe,3\nHe,4\n", ["x"]).x.tolist() == [1, 4]
    assert read("# a,b\n#1,2\n3,4\n5,6\n").to_dict("list") == {"a": [3, 5], "b": [4, 6]}
    assert read("colour,x\n#ff0000,1\n#00ff00,2\n").x.tolist() == [1, 2]
    mixed = "colour,x\nred,1\n#00ff00,2\n"
    with pytest.raises(ValueError, match="line 3.*remark or a row.*categorical="):
        read(mixed)
    assert read(mixed, categorical=("colour",)).x.tolist() == [1, 2]


@pytest.mark.parametrize("spill", [None, "."])
@pytest.mark.parametrize("ending", ["csv", "txt", *TYPED])
def test_labels_keep_their_spelling(ending, spill):
    ids = [None, *range(2**62, 2**62 + 119)]
    columns = {
        "y": np.repeat(["7", "07", "007"], 40),
        "code": ["7", "07", "007"] * 40,
        "source": np.repeat(["1.1", "1.10"], 60),
        "group": ids,
    }
    rows, roles, _ = picked(columns, ending, spill, target="y", source="source", group="group")
    assert roles.task == "classification" and rows.y.tolist() == list(columns["y"])
    assert rows.x.code.tolist() == columns["code"]
    assert rows.sources.tolist() == list(columns["source"])
    assert rows.groups[1:].tolist() == [str(number) for number in ids[1:]]


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_ids_that_were_saved_rounded_are_named(ending):
    said = picked({"y": range(20), "id": [1.2345e18, 1.0] * 10}, ending, target="y", group="id")[2]
    assert 'in column "id" was rounded' in said


def test_plain_numbers_stay_numbers():
    columns = {"y": ["1", "2.0"] * 15, "month": ["01", "02", "12"] * 10, "source": [2, 10] * 15}
    rows, _, _ = picked(columns, target="y", source="source", task="classification")
    assert (set(rows.y), set(rows.x.month), set(rows.sources)) == ({1, 2}, {1, 2, 12}, {2, 10})


def test_long_integers_stay_exact_beside_a_blank(read):
    frame = read(f"id,x\n1,1\n,2\n{2**64 - 1},3\n{2**64 - 2},4\n")
    assert frame.id.dropna().tolist() == [1, 2**64 - 1, 2**64 - 2]


def test_a_rare_leading_zero_is_named(read):
    with pytest.raises(ValueError, match='line 202: "007".*categorical='):
        read("a,b\n" + "7,1\n" * 200 + "007,1\n")


@pytest.mark.parametrize("spill", [None, "."])
def test_na_is_a_class_or_is_said_to_be_missing(spill):
    rows, _, _ = picked({"y": np.repeat(["NA", "EU", "AS"], 60)}, spill=spill, target="y")
    assert len(rows) == 180
    answers = {"y": ["yes", "no", "NA"] * 20}
    rows, roles, said = picked(answers, spill=spill, target="y")
    assert len(rows) == 40 and 't.csv, line 4: "NA" in column "y" is read as missing' in said
    assert "NA" in roles.not_classes
    assert len(picked(answers, "csv", spill, ReadOptions(categorical=("y",)), target="y")[0]) == 60
    assert len(picked(answers, "parquet", spill, target="y")[0]) == 60


def test_codes_get_a_hint_and_an_index_of_something_is_a_feature(rng):
    columns = {
        "y": rng.choice([14, 402, 703, 904, 1206, 1407, 1608, 2010, 2412, 2814, 4020, 5626], 90),
        "air_quality_index": rng.permutation(300)[:90],
        "NO": rng.integers(0, 99, 90),
        "row_index": rng.permutation(90),
        "version": rng.choice(["1.1", "1.10", "1.2"], 90),
    }
    _, roles, said = picked(columns, target="y")
    assert roles.features == ("x", "air_quality_index", "NO", "version")
    assert "12 values; task='classification'" in said and "1.1 and 1.10 are read as one" in said


@pytest.mark.parametrize(
    "spelling",
    ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%y", "%Y/%m/%d", "%d-%b-%y", "%B %d, %Y", "%d%b%Y"]
    + ["%a, %d %b %Y %H:%M:%S"]
    + ["%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%Y-%m-%d %H:%M:%S.%f"],
)
def test_dates_are_read_in_the_order_that_any_row_shows(read, spelling):
    moments = pd.Series(pd.date_range("2020-02-01", periods=330, freq="h"))
    moments = moments if ":" in spelling else moments.dt.normalize()
    frame = read(pd.DataFrame({"t": moments.dt.strftime(spelling), "x": 1}).to_csv(index=False))
    assert frame.t.tolist() == moments.tolist()


def test_zones_and_times_of_day(read):
    frame = read("t,c,x\n31/01/2020 12:00 +01:30,1:00:30,1\n-,,2\n31/01/2020 9:30-0100,23:00:00,3")
    assert frame.t.dropna().tolist() == [pd.Timestamp("2020-01-31 10:30Z")] * 2
    assert frame.c[0] == datetime.timedelta(seconds=3_630)


@pytest.mark.parametrize(
    ("days", "message"),
    [
        ("01/01/2020 01/02/2020", 'line 3: .*"01/02/2020" may have the day or the month first'),
        ("31/01/2020 30/01/2020 01/31/2020", "line 4: .*other rows have the day first"),
        ("20/01/30 20/01/31", "line 2: .*the day or the year first"),
        ("2020-01-01 2020-01-02 soon", "line 4: .*but also 'soon'"),
        ("31/01/2020 30/01/2020 31/02/2020", "line 4: .*but also '31/02/2020'"),
    ],
)
def test_unclear_dates_are_refused(read, days, message):
    with pytest.raises(ValueError, match=message):
        read("t,x\n" + "".join(f"{day},1\n" for day in days.split()))


def test_a_double_star_finds_files_at_any_depth(tmp_path):
    for k, folder in enumerate(["d", "d/a", "d/a/b.parquet"]):
        (tmp_path / folder).mkdir()
        write_table(pd.DataFrame({"k": [k]}), f"{folder}/part.parquet")
    assert sorted(read_table("d/**/*.parquet").k) == sorted(read_table("d/**").k) == [0, 1, 2]


@pytest.mark.parametrize("kind", ["group.h5", "compound.h5", "t.npz", "tree.root", "tuple.root"])
def test_a_matrix_gives_a_column_for_each_of_its_own(kind):
    arrays = {"y": np.arange(3.0), "m": np.arange(6.0).reshape(3, 2), "one": np.ones((3, 1))}
    if kind == "t.npz":
        np.savez(kind, **arrays)
    elif kind.endswith("root"):
        with uproot.recreate(kind) as file:
            (file.mktree if kind == "tree.root" else file.mkrntuple)("events", arrays)
    else:
        with h5py.File(kind, "w") as file:
            fields = [(name, "f8", array.shape[1:]) for name, array in arrays.items()]
            rows = {"rows": np.rec.fromarrays(arrays.values(), fields)}
            file.update(arrays if kind == "group.h5" else rows)
            file["calibration/response"] = np.eye(9)
    frame = read_table(kind)
    assert frame.m_1.tolist() == [1, 3, 5] and frame.to_numpy().sum() == 21


@pytest.mark.parametrize("name", ["t.h5", "t.npz"])
def test_arrays_that_are_no_columns_are_named(name):
    arrays = {"x": np.ones(9), "y": np.arange(9), "edges": np.ones(4), "cube": np.ones((9, 2, 2))}
    np.savez("t.npz", **arrays)
    with h5py.File("t.h5", "w") as file:
        file.update(arrays)
    with pytest.warns(UserWarning, match=r'"cube" \(9, 2, 2\)'):
        assert list(read_table(name)) == ["x", "y"]
    said = []
    training_rows(Table(name), Roles(target="y"), said.append)
    assert '"edges" (4,)' in "".join(said)
    with pytest.raises(ValueError, match="a value for each row"):
        read_table(name, ["edges"])


@pytest.mark.parametrize("ending", ["csv", "txt", *TYPED])
def test_a_later_batch_may_bring_blanks_and_wider_types(ending):
    columns = {
        "unsigned": pa.array([0, None], pa.uint8()),
        "signed": pa.array([-1, None], pa.int16()),
        "long": pa.array([2**64 - 1, None], pa.uint64()),
        "flag": pa.array([True, None]),
        "file": pa.array(["#a,b", None]).dictionary_encode(),
        "day": pa.array([datetime.date(2020, 1, 31), None]),
    }
    whole = pa.table(columns)
    first = whole[:1].append_column("late", pa.nulls(1)).append_column("wider", pa.array([1]))
    last = whole[1:].append_column("late", pa.array(["a"])).append_column("wider", pa.array([0.5]))
    write_table([first, last], f"t.{ending}")
    frame = read_table(f"t.{ending}")
    flag = 1 if ending in TYPED else "True"
    assert frame.iloc[0, :6].tolist() == [
        0,
        -1,
        2**64 - 1,
        flag,
        "#a,b",
        pd.Timestamp("2020-01-31"),
    ]
    assert frame.iloc[1, :6].isna().all()
    assert frame.late.isna().tolist() == [True, False] and frame.wider.tolist() == [1, 0.5]


@pytest.mark.parametrize("ending", ["csv", "tsv", "txt", "csv.gz"])
def test_no_text_output_holds_a_formula(ending):
    cells = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "'=1", "-1e-3", "-inf", "+5", "-", "a=b", "p", "q"]
    frame = pd.DataFrame({"=head": cells, "kind": pd.Categorical(cells), "x": -1.5})
    write_table(frame, f"t.{ending}")
    raw = pd.read_csv(f"t.{ending}", sep={"tsv": "\t", "txt": " "}.get(ending, ","))
    escaped = [f"'{cell}" for cell in cells[:5]] + cells[5:]
    assert raw.to_dict("list") == {"'=head": escaped, "kind": escaped, "x": [-1.5] * 12}
    assert read_table(f"t.{ending}")["=head"].tolist() == cells


FULL_DISK = """
import pathlib, resource, numpy, pandas, uproot, moe.tables
# Empty labels take far more room in HDF5 than in the batches that wait for it.
frame = pandas.DataFrame({"x": numpy.random.rand(20_000), "label": ""})
for limit in (100, 100_000, 260_000, 600_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    for path in sorted(pathlib.Path().glob("*.h5" if limit > 100_000 else "*")):
        try:
            moe.tables.write_table(frame, path)
        except OSError as error:
            print(error.strerror, error.filename)
"""


def test_a_full_disk_is_one_error_in_every_format(tmp_path):
    """A limit on file size fails a write halfway, as a full disk does."""
    names = sorted(f"t.{ending}" for ending in ["csv", "csv.gz", *TYPED])
    for name in names:
        (tmp_path / name).write_text("earlier")
    done = subprocess.run([sys.executable, "-c", FULL_DISK], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == [f"File too large {n}" for n in names * 2 + ["t.h5"] * 2]
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"] * len(names)
