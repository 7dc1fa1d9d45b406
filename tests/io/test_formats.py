"""Each format's layouts are read, and a copy with new columns keeps all else."""

import pickle
import sys
from pathlib import Path

import awkward
import h5py
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import tables
import uproot
from astropy import units
from astropy.io import fits
from astropy.table import MaskedColumn, QTable

from moe.io.tables.writer import extend_table
from moe.tables import ReadOptions, Table, read_table, write_table

IMAGES, SHOWERS = "dl1/event/telescope/parameters/*", "simulation/event/subarray/shower"
pytestmark = pytest.mark.filterwarnings("ignore:.*cannot be used as columns", "ignore:.*pickle")


@pytest.fixture(autouse=True)
def scratch(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def extend(path, **options):
    """A copy with new columns, which is checked to read as the file does, with those columns."""
    table = Table(path, ReadOptions(**options))
    before, out = table.read(), f"out{''.join(Path(path).suffixes)}"
    rows = np.arange(len(before))
    new = pa.table({"pred": rows / 2, "label": np.where(rows % 2, "süd", "n"), "ok": rows > 0})
    remarks = extend_table(table, iter([new[:1], new[1:]]), 4, out)
    after = read_table(out, options=table.options)
    pd.testing.assert_frame_equal(after[list(before)], before)
    assert after[["pred", "label"]].to_dict("list") == new.select([0, 1]).to_pydict()
    assert after.ok.astype(str).tolist() == list(map(str, rows > 0))
    return out, remarks


def check_hdf5_is_kept(before, after):
    """Every object, attribute and stored byte of the first file is in the second."""

    def read_attribute(node, name):
        stored = node.attrs.get_id(name)
        if stored.shape is None or stored.dtype.hasobject:
            return str(node.attrs[name])
        value = np.empty(stored.shape, stored.dtype)
        stored.read(value, stored.get_type())
        return stored.get_type(), value.tobytes()

    def read_fields(dataset):
        if dataset.dtype.hasobject:
            return {"": str(dataset[()].tolist())}
        rows = np.empty(dataset.shape, dataset.dtype)
        dataset.id.read(h5py.h5s.ALL, h5py.h5s.ALL, rows, dataset.id.get_type())
        parts = {name: rows[name] for name in rows.dtype.names or ()} or {"": rows}
        return {name: (part.dtype, part.tobytes()) for name, part in parts.items()}

    def compare(name, old):
        new = second[name]
        assert all(read_attribute(old, key) == read_attribute(new, key) for key in old.attrs)
        if isinstance(old, h5py.Dataset):
            assert read_fields(old).items() <= read_fields(new).items()
            assert (old.chunks, old.maxshape) == (new.chunks, new.maxshape)

    with h5py.File(before) as first, h5py.File(after) as second:
        compare("/", first)
        first.visititems(compare)


def test_telescope_tables_are_read_as_one_and_joined_to_their_showers(write_telescope_files):
    write_telescope_files()
    frame = read_table("gammas.dl1.h5", options=ReadOptions(table=IMAGES, join=(SHOWERS,)))
    with tables.open_file("gammas.dl1.h5") as file:
        images = pd.concat(pd.DataFrame(t[:]) for t in file.root.dl1.event.telescope.parameters)
        expected = images.merge(pd.DataFrame(file.get_node(f"/{SHOWERS}")[:]), "left")
    pd.testing.assert_frame_equal(frame, expected)
    with pytest.raises(ValueError, match=r"parameters/tel_\*, simulation.*Choose with"):
        Table("gammas.dl1.h5")
    with pytest.raises(ValueError, match="several rows with obs_id=7, event_id="):
        read_table("gammas.dl1.h5", options=ReadOptions(table=SHOWERS, join=(IMAGES,)))
    out, _ = extend("gammas.dl1.h5", table=IMAGES)
    check_hdf5_is_kept("gammas.dl1.h5", out)
    with tables.open_file(out) as file:
        table = file.root.dl1.event.telescope.parameters.tel_002
        assert table.cols.pred[0] == 125 and table.filters.complib == "blosc:zstd"
        assert table.coltypes["is_valid"] == table.coltypes["ok"] == "bool"


@pytest.mark.parametrize(
    ("name", "table"), [("cta/gammas.dl1.h5", IMAGES), ("fact/gamma.hdf5", None)]
)
def test_real_telescope_files_are_kept_whole(public_data, name, table):
    check_hdf5_is_kept(public_data / name, extend(public_data / name, table=table)[0])


def test_a_join_leaves_blanks_and_refuses_what_matches_nothing():
    with h5py.File("t.h5", "w") as file:
        file.update({"events/id": [1, 2, 3], "some/id": [3, 1], "some/z": [30, 10]})
        file.update({"none/id": [9], "none/z": [1], "apart/w": [1]})
    joined = read_table("t.h5", options=ReadOptions(join=("some",)))
    assert joined.z.fillna(0).tolist() == [10, 0, 30]
    for name, message in {"none": "No row of", "apart": "shares no column"}.items():
        with pytest.raises(ValueError, match=message):
            read_table("t.h5", options=ReadOptions(join=(name,)))


def test_nested_compounds_and_rare_types():
    kind = [("p", [("x", ">f4"), ("q", [("n", "i2")])]), ("long", "g"), ("z", "c8")]
    kind += [("name", h5py.string_dtype())]
    with h5py.File("t.h5", "w") as file:
        file["rows"] = np.array([((1.5, (2,)), 0.25, 1j, "é")] * 2, kind)
        file["rows"].attrs.update(unit="TeV", sizes=[1, 2])
    assert read_table("t.h5").iloc[0].to_dict() == {
        "p.x": 1.5,
        "p.q.n": 2,
        "long": 0.25,
        "name": "é",
    }
    with h5py.File(extend("t.h5")[0]) as file:
        assert file["rows"]["z"][0] == 1j and file["rows"].attrs["unit"] == "TeV"
    np.savez("t.npz", t=np.array(["2020-01-31T12:30"], "M8[m]"), notes=np.array([{}], object))
    assert read_table("t.npz").to_dict("list") == {"t": [pd.Timestamp("2020-01-31 12:30")]}
    assert np.load(extend("t.npz")[0], allow_pickle=True)["notes"][0] == {}


@pytest.mark.parametrize("layout", ["fixed", "table"])
@pytest.mark.parametrize("index", [[], ["run"], ["run", "event"]])
def test_pandas_layouts(layout, index):
    frame = pd.DataFrame({"run": [4, 5, 6], "event": [7, 8, 9], "x": [0.5, np.nan, 2], "y": 1.0})
    frame = frame.assign(flag=[True, False, True], t=pd.date_range("2020", periods=3, unit="ns"))
    if layout == "table":
        frame = frame.assign(text=["a", None, "ü"], kind=pd.Categorical(["p", "Fe", None]))
    (frame.set_index(index) if index else frame).to_hdf("t.h5", key="df", format=layout)
    expected = frame.astype({"kind": frame.text.dtype}) if layout == "table" else frame
    found = read_table("t.h5")[list(frame)]
    pd.testing.assert_frame_equal(found.where(found.notna()), expected.where(expected.notna()))
    again = pd.read_hdf(extend("t.h5")[0])
    pd.testing.assert_frame_equal(again.iloc[:, :-3], pd.read_hdf("t.h5"))
    assert again.pred.tolist() == [0, 0.5, 1] and again.ok.tolist() == [False, True, True]


class _Trap:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_no_file_makes_us_unpickle_an_object():
    pd.DataFrame({"x": [1.0], "trap": [_Trap()]}).to_hdf("fixed.h5", key="df")
    np.savez("t.npz", x=[1.0], trap=np.array([_Trap()]))
    assert list(read_table("fixed.h5")) == list(read_table("t.npz")) == ["x"]
    pd.DataFrame({"x": [1.0]}).to_hdf("table.h5", key="df", format="table")
    with h5py.File("table.h5", "r+") as file:
        file["df/table"].attrs["values_block_0_kind"] = np.bytes_(pickle.dumps(_Trap(), 0))
    with pytest.raises(ValueError, match="could run code"):
        read_table("table.h5")
    assert not Path("ran").exists()


def test_parquet_keeps_its_types_and_reads_partitions():
    fields = {"x": [1.5, 2.5], "hits": [[1], []], "kind": pa.array(["a", "b"]).dictionary_encode()}
    stored = pa.table(fields).replace_schema_metadata({"ontime": "300"})
    pyarrow.parquet.write_table(stored, "t.parquet")
    copy = pyarrow.parquet.read_table(extend("t.parquet")[0])
    assert copy.select([0, 1, 2]).equals(stored)
    assert copy.schema.metadata == {b"ontime": b"300"}
    frame = pd.DataFrame({"x": [1.0, 2, 3], "run": [7, 12, 7], "code": ["007", "7", "007"]})
    frame.to_parquet("folder", partition_cols=["run", "code"])
    Path("folder/_SUCCESS").touch()
    found = read_table("folder").sort_values("x", ignore_index=True)
    pd.testing.assert_frame_equal(found, frame)


@pytest.mark.parametrize("others", [[], ["runs"]])
def test_a_plain_tree_is_written_again_beside_all_else(others):
    hits = awkward.Array([[1.0], [], [2.0, 3.0]])
    with uproot.recreate("t.root") as file:
        file.mktree("dir/events", {"x": "f4", "hits": hits.type.content}, title="showers")
        file["dir/events"].extend({"x": np.arange(3, dtype="f4"), "hits": hits})
        file["spectrum"] = np.histogram([1, 2, 2], 2)
        for name in others:
            file.mktree(name, {"ontime": np.array([300.0])})
    out, remarks = extend("t.root", table="dir/events")
    with uproot.open(out) as file:
        tree = file["dir/events"]
        assert tree["hits"].array().tolist() == hits.tolist() and tree.title == "showers"
        assert tree["pred"].array().tolist() == [0, 0.5, 1] and not remarks
        assert file["spectrum"].values().tolist() == [1, 2]
        assert all(file[name]["ontime"].array()[0] == 300 for name in others)


def test_records_give_columns_and_their_table_gets_a_friend():
    with uproot.recreate("t.root") as file:
        file.mkrntuple("events", {"p": awkward.Array([{"a": 1.5, "b": 2}] * 2), "x": np.ones(2)})
    assert read_table("t.root").iloc[0].to_dict() == {"p.a": 1.5, "p.b": 2, "x": 1}
    out, (remark,) = extend("t.root")
    assert "events_predictions" in remark and uproot.open(out)["events"].num_entries == 2


@pytest.mark.parametrize("ending", ["fits", "fits.gz", "ecsv"])
def test_astropy_tables_keep_their_units_and_arrays(ending):
    table = QTable(
        {"e": [1.5, 2] * units.TeV, "pos": np.eye(2), "name": ["a", "bc"]}, meta={"LIVE": 3}
    )
    table["n"] = MaskedColumn(np.array([1, 2], "i2"), mask=[False, True])
    table["hits"] = np.array([np.ones(1), np.ones(3)], object)
    table.write(path := f"t.{ending}")
    frame = read_table(path)
    assert frame.fillna(0).iloc[1].to_dict() == {
        "e": 2,
        "pos_0": 0,
        "pos_1": 1,
        "name": "bc",
        "n": 0,
    }
    if ending != "ecsv":
        with fits.open(path) as file:
            fits.HDUList([*file, fits.ImageHDU(np.eye(3), name="MAP")]).writeto(
                path := f"u.{ending}"
            )
    out, _ = extend(path)
    copy = QTable.read(out)
    assert copy["e"].unit == units.TeV and copy.meta["LIVE"] == 3
    assert list(copy["hits"][1]) == [1, 1, 1]
    assert ending == "ecsv" or fits.getdata(out, "MAP").trace() == 3


def test_a_sheet_may_have_a_title_and_keeps_its_other_cells():
    book = openpyxl.Workbook()
    for row in (["Run 7"], [], [None, "x", "code"], [None, 1.5, "007"], [], [None, 2, "7"]):
        book.active.append(row)
    book.create_sheet("notes")["A1"] = "by hand"
    book.save("t.xlsx")
    frame = read_table("t.xlsx", options=ReadOptions(table="Sheet"))
    assert frame[["x", "code"]].to_dict("list") == {"x": [1.5, 2], "code": ["007", "7"]}
    copy = openpyxl.load_workbook(extend("t.xlsx", table="Sheet")[0])
    assert [copy["Sheet"][cell].value for cell in ("A1", "D3", "D6")] == ["Run 7", "pred", 0.5]
    assert copy["notes"]["A1"].value == "by hand"
    write_table(pd.DataFrame({"text": ["=1+1"], "id": [2**60]}), "new.xlsx")
    cells = openpyxl.load_workbook("new.xlsx").active[2]
    assert [(cell.data_type, cell.value) for cell in cells] == [("s", "=1+1"), ("s", str(2**60))]


@pytest.mark.parametrize(
    ("ending", "module", "extra"),
    [("root", "uproot", "root"), ("fits", "astropy.io.fits", "fits")]
    + [("xlsx", "python_calamine", "excel")],
)
def test_a_missing_library_names_its_extra(monkeypatch, ending, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    Path(f"t.{ending}").touch()
    with pytest.raises(ValueError, match=rf"gated-experts\[{extra}\]"):
        Table(f"t.{ending}")
