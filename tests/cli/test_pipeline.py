"""What the commands guard against in joined and derived columns, and say of a copy."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from astropy import table as astropy

from moe.data.loading import Selection
from moe.tables import ReadOptions, Table, read_table, write_table
from moe.workflows.loading import load_rows

MODELS = Path(__file__).parents[1] / "models"
JOINED = {"table": "dl1/*", "join": ("simulation/*",)}


def load(paths, options, **selection):
    said = []
    loaded = load_rows(Table(paths, ReadOptions(**options)), Selection(**selection), said.append)
    return loaded.train, "\n".join(said)


def test_joined_and_derived_truth_does_not_leak(moe_command, write_telescope_files):
    write_telescope_files()
    derive = {"lgE": "log10(true_energy)", "w": "true_energy ** -1", "area": "hillas_width ** 2"}
    images = ["hillas_intensity", "hillas_length", "hillas_width", "is_valid", "area"]
    for target in ("true_energy", "lgE"):
        rows, said = load("gammas.dl1.h5", JOINED | {"derive": derive}, target=target)
        assert list(rows.x) == images and "true_x" in said
        assert (rows.y.groupby(rows.groups).nunique() == 1).all()
        assert rows.groups.nunique() == rows.y.nunique() < 400
        assert ("spans" in said) == (target == "true_energy")
    with pytest.raises(ValueError, match='"w" is derived from the target'):
        load("gammas.dl1.h5", JOINED | {"derive": derive}, target="true_energy", features=("w",))


def test_files_are_classes_with_weights(moe_command, rng):
    for name, count in (("gamma.csv", 30), ("proton.csv.gz", 90)):
        write_table(pd.DataFrame({"x": rng.normal(size=count)}), name)
    rows, _ = load(["gamma.csv", "proton.csv.gz"], {}, target="file", class_weight="balanced")
    assert rows.weight.groupby(rows.y).sum().to_dict() == pytest.approx({"gamma": 60, "proton": 60})


def test_models_are_applied_in_turn_and_losses_are_named(moe_command):
    rows = pd.read_csv(MODELS / "rows.csv")
    write_table(rows, "in.h5")
    with h5py.File("in.h5", "r+") as file:
        file["runs/ontime"], file["events/image"] = [300.0], np.ones((len(rows), 2, 2))
    model = MODELS / "derived-5.keras"
    moe_command("predict", model, "in.h5", "--out", "a.h5")
    assert "--prefix" in moe_command("predict", model, "a.h5", "--out", "b.h5", fails=True)
    moe_command(
        "predict", MODELS / "classifier-1.keras", "a.h5", "--prefix", "kind", "--out", "b.h5"
    )
    said = moe_command("predict", model, "b.h5", "--prefix", "again", "--out", "c.csv")
    assert 'the arrays "image"; the tables runs' in said and "into .h5" in said
    found, saved = read_table("c.csv"), pd.read_csv(MODELS / "answers-5.csv", header=[0, 1])
    np.testing.assert_allclose(found.again_low, saved["derived"].iloc[:, 1], rtol=1e-4)
    assert set(found.kind_pred) <= {"low", "mid", "top"} and "kind_p_low" in found
    with h5py.File("b.h5") as file:
        assert file["runs/ontime"][0] == 300 and file["events/image"].shape == (len(rows), 2, 2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--derive area", "NAME=EXPR"),
        ("--derive M=x1*2", "already has a column"),
        ("--log-target", "has no logarithm"),
        ("--class-weight balanced", "takes no --class-weight"),
        ("--class-weight a=much", "gamma=1,proton=5"),
        ("--efficiency 0.5", "needs classes"),
        ("--join runs", "holds one table"),
    ],
)
def test_flags_that_cannot_work_are_refused(moe_command, rng, flags, message):
    write_table(pd.DataFrame(rng.normal(size=(50, 2)), columns=["x1", "M"]), "t.csv")
    arguments = f"train t.csv --target M {flags} --out m.keras".split()
    assert message in moe_command(*arguments, fails=True)


@pytest.fixture
def events_in(rng, tmp_path):
    """Writes an astropy table whose energy and length have these units."""

    def write(name, energy="TeV", length="m", **options):
        rows = astropy.Table({"E": rng.lognormal(size=80), "length": rng.random(80)})
        rows["Eta"], rows["E"].unit, rows["length"].unit = rng.random(80), energy, length
        rows.write(tmp_path / name, **options)
        return tmp_path / name

    return write


def test_a_glob_does_not_bring_in_what_the_target_is_made_from(events_in):
    options = {"derive": {"high": "E > 1", "never": "length < 0"}}
    path = events_in("a.fits")
    rows, said = load(path, options, target="high", features=("never", "E*"))
    assert list(rows.x) == ["never", "Eta"] and "Left out E," in said
    assert '"never": its formula gives the same value' in said
    assert list(load(path, options, target="high", features=("E",))[0].x) == ["E"]


def test_files_in_other_units_are_refused(events_in, moe_command, no_pictures):
    notes = {"path": "events", "serialize_meta": True}
    files = events_in("a.fits"), events_in("gev.ecsv", "GeV"), events_in("cm.fits", length="cm")
    flags = ["--target", "E", "--hidden", 0, "--experts", 1, "--effort", 0.01, "--out", "m.keras"]
    for other in ([files[1]], ["--control", files[1]]):
        assert '"E" is in GeV' in moe_command("train", files[0], *other, *flags, fails=True)
    moe_command("train", files[0], *flags)
    assert "in cm" in moe_command("predict", "m.keras", files[2], "--out", "o.csv", fails=True)
    moe_command("predict", "m.keras", files[1], "--out", "o.csv")
    moe_command("predict", "m.keras", events_in("a.h5", **notes), "--out", "o.h5")
    copy = astropy.Table.read("o.h5")
    assert copy["length"].unit == "m" and np.isfinite(copy["E_pred"]).all()


def test_an_output_cannot_join_an_input_folder(moe_command):
    pd.read_csv(MODELS / "rows.csv").to_parquet("parts", partition_cols=["site"])
    arguments = MODELS / "linear-1.keras", "parts", "--out", "parts/new.parquet"
    assert "a part of the input" in moe_command("predict", *arguments, fails=True)
