"""`moe train`, `predict` and `export`, and the model file."""

import json
import resource
import zipfile
from pathlib import Path

import keras
import numpy as np
import onnxruntime
import pandas as pd
import pytest

import moe
from moe.fitting import training
from moe.parallel import as_only_thread
from moe.tables import read_table
from moe.training import checkpoints

FIXTURES = Path(__file__).parents[1] / "models"
ROWS = FIXTURES / "rows.csv"


@pytest.mark.parametrize("kind", ["classifier", "median", "sampled", "sparse"])
def test_onnx_gives_the_same_answers(kind, moe_command):
    moe_command("export", FIXTURES / f"{kind}-1.keras", "--out", "model.onnx")
    model, rows = moe.load(FIXTURES / f"{kind}-1.keras"), pd.read_csv(ROWS).fillna({"site": ""})
    session = onnxruntime.InferenceSession("model.onnx")
    feed = {given.name: rows[given.name].to_numpy() for given in session.get_inputs()}
    prediction, gate = session.run(["prediction", "gate"], feed)
    wanted = model.predict_proba(rows) if kind == "classifier" else model.predict(rows)
    np.testing.assert_allclose(prediction, wanted, atol=1e-4 * wanted.std(), rtol=0)
    np.testing.assert_allclose(gate, model.predict_gate(rows), atol=1e-4)
    if kind != "classifier":
        np.testing.assert_allclose(
            session.run(["std"], feed)[0], model.predict_distribution(rows).std(), rtol=1e-3
        )


def test_a_model_file_loads_in_safe_mode_and_holds_no_pickle():
    assert keras.saving.load_model(FIXTURES / "sources-1.keras", safe_mode=True).weights
    names = zipfile.ZipFile(FIXTURES / "sources-1.keras").namelist()
    assert sorted(names) == ["config.json", "metadata.json", "model.weights.h5"]


MEASURED = """\
run,event,site,Count,holed,T
007,18446744073709551615,north,10,0.5,1700000003
008,9007199254740993,north,oops,0.5,1700000003
009,3,north,,0.5,1700000003
010,4,north,10,,1700000003
011,5,moon,10,0.5,1700000003
012,6,north,10,0.5,1800000000
"""


def test_predict_keeps_every_row_and_cell(moe_command):
    Path("in.csv").write_text(MEASURED)
    arguments = ("predict", FIXTURES / "sources-1.keras", "in.csv", "--rename", "T=time", "--out")
    printed = moe_command(*arguments, "out.csv")
    assert "2 of 6 rows lie outside the training range, and 2 more" in printed
    for given, written in zip(
        MEASURED.splitlines(), Path("out.csv").read_text().splitlines(), strict=True
    ):
        assert written.startswith(f"{given},")
    found = pd.read_csv("out.csv")
    assert list(found)[6:] == [
        "y_pred",
        "y_std",
        "gate_0",
        "gate_1",
        "expert",
        "in_range",
        "y_spread",
    ]
    assert found.y_pred.notna().tolist() == [True, False, False, True, True, True]
    assert found.in_range.tolist() == [True, False, False, True, False, False]
    moe_command(*arguments, "out.parquet")
    typed = pd.read_parquet("out.parquet")
    assert (typed.run[0], typed.event[0], typed.event[1], typed.holed[0]) == (
        "007",
        2**64 - 1,
        2**53 + 1,
        0.5,
    )
    for ending in ("h5", "npz", "root"):
        moe_command(*arguments, f"out.{ending}")
        np.testing.assert_allclose(read_table(f"out.{ending}", ["y_pred"]).y_pred, found.y_pred)


def rewritten(path, change):
    with zipfile.ZipFile(FIXTURES / "linear-1.keras") as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name == "config.json" else old.read(name))


def test_bad_models_and_outputs_get_one_line(moe_command):
    model = FIXTURES / "linear-1.keras"
    Path("cut.keras").write_bytes(model.read_bytes()[:-2_000])
    rewritten("newer.keras", lambda text: text.replace(b'\\"format\\": 1', b'\\"format\\": 99'))
    rewritten("foreign.keras", lambda _: json.dumps({"class_name": "Sequential"}))
    Path("in.csv").write_text(ROWS.read_text())
    Path("few.csv").write_text("count\n1\n")
    cases = {
        "cut short": ("cut.keras", "in.csv", "--out", "out.csv"),
        "model comes first": ("in.csv", model, "--out", "out.csv"),
        "Upgrade": ("newer.keras", "in.csv", "--out", "out.csv"),
        "not saved by moe": ("foreign.keras", "in.csv", "--out", "out.csv"),
        "is an input": (model, "in.csv", "--out", "./in.csv"),
        "table format": (model, "in.csv", "--out", "out.docx"),
        'no column "time"': (model, "few.csv", "--out", "out.csv"),
    }
    for message, arguments in cases.items():
        assert message in moe_command("predict", *arguments, fails=True)
    assert not list(Path().glob("*out*"))


def test_a_file_that_keras_cannot_load_is_told_from_a_damaged_one(tmp_path):
    renamed, hollow = tmp_path / "renamed.keras", tmp_path / "hollow.keras"
    rewritten(renamed, lambda text: text.replace(b'"min_sigma"', b'"future_argument"'))
    with pytest.raises(ValueError, match=r"Keras .* cannot load .*\(.+\).* by Keras 3.16.0"):
        moe.load(renamed)
    with zipfile.ZipFile(renamed) as old, zipfile.ZipFile(hollow, "w") as new:
        for name in old.namelist():
            new.writestr(name, b"" if name.endswith(".h5") else old.read(name))
    with pytest.raises(ValueError, match="is damaged"):
        moe.load(hollow)


def test_a_full_disk_leaves_the_earlier_model_whole(tmp_path):
    """A limit on file size fails a write halfway, as a full disk does."""
    (tmp_path / "model.keras").write_text("earlier")
    model, limits = (
        moe.load(FIXTURES / "regressor-1.keras"),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (9_000, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            model.save(tmp_path / "model.keras")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_config_repeats_a_run_and_an_interrupted_run_resumes(moe_command, monkeypatch):
    moe_command("simulate", "toy", "--rows", 600, "--out", "toy.parquet")
    flags = ("--target", "M", "--exclude", "source", "--networks", 1, "--effort", 0.3, "--seed", 5)
    moe_command("train", "toy.parquet", *flags, "--out", "whole.keras")
    assert "tensorflow = " in Path("whole.run.toml").read_text()

    epochs, end_epoch = [], training._Run.end_epoch

    def counted(self):
        epochs.append(self.epoch)
        if self.epoch == 2 and epochs.count(2) == 1:
            raise KeyboardInterrupt
        end_epoch(self)

    monkeypatch.setattr(training._Run, "end_epoch", counted)
    monkeypatch.setattr(checkpoints, "_SECONDS_APART", 0)
    again = ("train", "--config", "whole.run.toml", "--out", "resumed.keras")
    # One network at a time: side by side, one that never began may report the first epoch.
    with as_only_thread():
        assert "Interrupted" in moe_command(*again, fails=True)
        assert not Path("resumed.keras").exists()
        interrupted_at = len(epochs)
        moe_command(*again, "--resume")
    assert epochs[interrupted_at] > 0 and not Path("resumed.keras.checkpoints").exists()
    rows = pd.read_parquet("toy.parquet")
    assert (moe.load("resumed.keras").predict(rows) == moe.load("whole.keras").predict(rows)).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--out m.keras --loss specialsing", 'Did you mean "specialising"'),
        ("--out m.h5", "must end in .keras"),
        ("--out typo.toml/m.keras", "Cannot write"),
        ("--out m.keras --config typo.toml", 'Did you mean "target"'),
        ("--out m.keras --source none --hidden 99999,99999", "past the limit"),
    ],
)
def test_train_checks_before_it_trains(moe_command, arguments, message):
    Path("typo.toml").write_text('traget = "M"')
    assert message in moe_command("train", "toy", *arguments.split(), fails=True)
