"""Runs in awkward surroundings: checkpoints, full disks, other runs, forks and global settings."""

import errno
import io
import multiprocessing
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest

import moe
from moe import files
from moe.backend import programs
from moe.cli import main
from moe.data.encoded import Columns, Dataset
from moe.fitting import training
from moe.fitting.design import Design
from moe.fitting.jobs import Job, make_batches
from moe.fitting.recipes import RECIPES
from moe.fitting.settings import Settings
from moe.training import checkpoints as checkpoints
from moe.training.checkpoint_folders import claim_checkpoint_folder

MODELS = Path(__file__).parents[1] / "models"
LINEAR = {"hidden": (), "effort": 0.05, "random_state": 0}
TRAIN = ["train", "rows.csv", "--target", "y", "--hidden", 0, "--experts", 2, "--effort", 0.05]
TRAIN += ["--out", "model.keras"]

pytestmark = pytest.mark.usefixtures("no_pictures")


@pytest.fixture
def table(rng, tmp_path):
    x = pd.DataFrame({"a": rng.normal(size=200), "b": rng.normal(size=200)})
    x.assign(y=x.a.abs()).to_csv(tmp_path / "rows.csv", index=False)
    return x, x.a.abs()


def full_disk(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


def saved_checkpoints():
    return set(Path("model.keras.checkpoints").rglob("*.npz"))


def test_whatever_decides_a_fit_names_its_checkpoint(rng, tmp_path):
    paths, x, zeros = [], rng.normal(size=(40, 2)).astype("float32"), np.zeros(40)
    columns = Columns(x, x[:, :1], zeros + 1, zeros, zeros, zeros)
    rows = Dataset(columns, np.arange(40))
    design, recipe = Design(2, 2, 1, False, 0.01, 3, (), (4,)), RECIPES["plain"].schedule(40, 1)

    def train(held=rows[:10], loss="auto", trained=rows, **changes):
        settings = Settings(
            replace(design, **changes), loss, "plain", 1, 0, checkpoint_dir=tmp_path
        )
        job = Job(recipe, trained, loss, 0, held)
        paths.append(training._Run(settings, job, *make_batches([job])).checkpoint.path)

    changes = [{"top_k": 1}, {"top_k": 2}, {"dropout": 0.1}, {"dropout": 0.4}, {"min_sigma": 0.1}]
    changes += [{"expert_columns": (0,)}, {"expert_columns": (1,)}, {"loss": "likelihood"}]
    changes += [
        {"held": rows[10:20]},
        {"trained": replace(rows, columns=columns._replace(y=-rows.y))},
    ]
    for change in [{}, {}, *changes]:
        train(**change)
    assert paths[0] == paths[1] and len(set(paths)) == 1 + len(changes)


def test_a_damaged_checkpoint_is_passed_over(table, tmp_path, capsys):
    model = moe.MoERegressor(2, checkpoint_dir=tmp_path / "kept", **LINEAR)
    expected = model.fit(*table).predict(table[0])
    path = min((tmp_path / "kept").iterdir())
    whole = path.read_bytes()
    at = whole.rindex(b"PK\x03\x04") - 1
    for damaged in (b"", whole[:-200], whole[:at] + bytes([whole[at] ^ 64]) + whole[at + 1 :]):
        path.write_bytes(damaged)
        assert (model.fit(*table).predict(table[0]) == expected).all()
        assert "is damaged" in capsys.readouterr().err


def test_training_outlasts_a_full_disk_under_logs_and_checkpoints(
    table, tmp_path, monkeypatch, capsys
):
    mkdir = Path.mkdir

    def refusing(path, *args, **kwargs):
        full = {"tensorboard_logs", "model.keras.checkpoints"} & set(path.parts)
        return full_disk() if full else mkdir(path, *args, **kwargs)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Path, "mkdir", refusing)
    # This loss trains the network twice, and so has two checkpoints to write.
    assert main([*map(str, TRAIN), "--loss", "specialising"]) == 0
    lines = capsys.readouterr().err.splitlines()
    assert [line.split(":")[0] for line in lines] == ["Logging stopped", "Checkpointing stopped"]
    assert moe.load("model.keras").score(*table) > 0.9


def test_a_model_that_cannot_be_saved_is_resumed_whatever_ran_since(
    table, moe_command, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(keras.Model, "save", full_disk)
        assert "--resume" in moe_command(*TRAIN, fails=True)
    kept = saved_checkpoints()
    assert "With --resume" in moe_command(*TRAIN)
    assert "starting afresh" in moe_command(*TRAIN, "--seed", 1, "--resume")
    assert kept and saved_checkpoints() == kept
    # No step is left to take.
    monkeypatch.setattr("moe.training.steps.Runner.run", None)
    assert "Going on" in moe_command(*TRAIN, "--resume")
    assert not Path("model.keras.checkpoints").exists()


def test_logs_give_up_their_room_and_else_a_copy_is_kept(tmp_path, monkeypatch):
    out, log = tmp_path / "model.keras", files.writable_folder(tmp_path / "logs") / "events"
    monkeypatch.setattr(tempfile, "tempdir", str(files.writable_folder(tmp_path / "temporary")))
    log.write_text("log")

    def save(path):
        return full_disk() if path == out and log.exists() else path.write_text("model")

    with pytest.raises(ValueError, match="What was trained is in .*temporary"):
        files.save_or_rescue(save, out, [], "try again.")
    files.save_or_rescue(save, out, [log.parent], "try again.")
    (copy,) = tmp_path.glob("temporary/*/model.keras")
    assert [path.read_text() for path in (out, copy, log)] == ["model", "model", "log"]


def test_a_running_run_keeps_its_checkpoints(tmp_path):
    with claim_checkpoint_folder(tmp_path / "all", "key", resume=False) as first:
        (first / "network.npz").write_text("weights")
        for resume in (False, True):
            with claim_checkpoint_folder(tmp_path / "all", "key", resume) as second:
                assert second != first
        assert (first / "network.npz").exists()
    assert not (tmp_path / "all").exists()


def test_a_model_that_another_run_saved_meanwhile_is_kept(table, moe_command, monkeypatch):
    def other_run(*_):
        Path("model.keras").write_text("theirs")

    monkeypatch.setattr("moe.training.checkpoints.Checkpoint.save", other_run)
    moe_command(*TRAIN)
    assert Path("model.1.keras").read_text() == "theirs" and moe.load("model.keras")


def test_no_command_overwrites_its_config(moe_command):
    config, text = Path("my.csv.run.toml"), '# Mine\nproblem = "toy"\nrows = 20\nout = "my.csv"\n'
    config.write_text(text)
    for _ in range(2):
        moe_command("simulate", "--config", config)
    record = Path("my.csv.2.run.toml").read_text()
    assert config.read_text() == text and "rows = 20" in record
    config.write_text(record)
    moe_command("simulate", "--config", config)
    assert config.read_text() == record and len(list(Path().glob("*.toml"))) == 2
    Path("flags.txt").write_text(text)
    error = moe_command("simulate", "--config", "flags.txt", "--out", "./flags.txt", fails=True)
    assert "is an input" in error


def test_compare_spares_its_inputs_and_a_running_comparison(table, moe_command):
    command = ("compare", "rows.csv", "--target", "y", "--out", ".")
    Path("predictions.csv").write_text("a,b\n1,2\n")
    assert "is an input" in moe_command(*command, "--like", "predictions.csv", fails=True)
    with files.lock_folder(Path()):
        assert "Another comparison" in moe_command(*command, fails=True)


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_output_is_written_in_any_encoding(encoding, table, moe_command, monkeypatch):
    x = table[0].rename(columns={"a": "θ"})
    moe.MoERegressor(2, **LINEAR).fit(x, table[1]).save("model.keras")
    x.to_csv("rows.csv", index=False)
    monkeypatch.setattr("moe.inspection.figures.choose_figures", lambda _: {})
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), encoding))
    assert main(["inspect", "model.keras", "rows.csv"]) == 0
    # Click takes ASCII for a mistake, and writes UTF-8.
    assert {"cp1252": rb"\u03b8 <= ", "ascii": "θ ≤ ".encode()}[
        encoding
    ] in stream.buffer.getvalue()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_fails_at_once_and_names_the_remedy(table):
    model, rows = moe.load(MODELS / "regressor-1.keras"), pd.read_csv(MODELS / "rows.csv")
    jobs = [(model.predict, [rows]), (moe.load, [MODELS / "linear-1.keras"])]
    jobs += [(moe.MoERegressor().fit, table), (moe.MixtureOfExperts().predict, [table[0]])]
    jobs += [(model.model_.network.parts, [np.zeros((1, 7))])]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        for job in jobs:
            with pytest.raises(RuntimeError, match="spawn"):
                pool.apply_async(*job).get(60)
    assert np.isfinite(model.predict(rows)).all()


@pytest.mark.parametrize(
    ("floatx", "policy"), [("float64", "float64"), ("float32", "mixed_float16")]
)
def test_keras_global_precision_changes_no_estimator(floatx, policy, table, tmp_path, monkeypatch):
    model = moe.MoERegressor(2, **LINEAR)
    expected = model.fit(*table).predict(table[0])
    # A graph that was traced under the usual settings would hide a fault.
    monkeypatch.setattr(programs, "_shared", type(programs._shared)())
    keras.config.set_floatx(floatx)
    keras.config.set_dtype_policy(policy)
    try:
        model.fit(*table).save(tmp_path / "model.keras")
        found = moe.load(tmp_path / "model.keras").predict(table[0])
        sparse = moe.load(MODELS / "sparse-1.keras").model_.network
        assert sparse(np.zeros((2, 7)), training=True).dtype == "float32"
        assert (keras.config.floatx(), keras.config.dtype_policy().name) == (floatx, policy)
    finally:
        keras.config.set_floatx("float32")
        keras.config.set_dtype_policy("float32")
    np.testing.assert_array_equal(found, expected)


def test_networks_that_train_side_by_side_resume_to_the_same_model(table, tmp_path, monkeypatch):
    settings = {"loss": "likelihood", "hidden": (4,), "effort": 0.2, "n_jobs": 2, "random_state": 0}
    end_epoch, ended = training._Run.end_epoch, []

    def count_and_stop(run):
        end_epoch(run)
        ended.append(run.epoch)
        if is_stopping and run.epoch == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(training._Run, "end_epoch", count_and_stop)
    monkeypatch.setattr(training.Checkpoint, "is_due", True)
    model, is_stopping = moe.MoERegressor(2, **settings), False
    expected, n_epochs = model.fit(*table).predict(table[0]), len(ended)
    is_stopping = True
    with pytest.raises(KeyboardInterrupt):
        model.set_params(checkpoint_dir=tmp_path).fit(*table)
    ended, is_stopping = [], False
    np.testing.assert_array_equal(model.fit(*table).predict(table[0]), expected)
    assert len(ended) <= n_epochs - 2
