import os
import subprocess
import sys
from pathlib import Path

import pytest

from moe.backend import disk_cache

MODELS = Path(__file__).parents[1] / "models"


def test_a_command_reuses_its_programs_and_outlives_damage_to_them(tmp_path):
    cache, out = tmp_path / "a cache", tmp_path / "out.csv"

    def predict():
        command = ["-m", "moe", "predict", MODELS / "regressor-1.keras", MODELS / "rows.csv"]
        environment = {**os.environ, "MOE_CACHE_DIR": str(cache), "KERAS_BACKEND": "tensorflow"}
        subprocess.run([sys.executable, *command, "--out", out], env=environment, check=True)
        return out.read_text(), {path: path.stat().st_mtime_ns for path in cache.rglob("*.*")}

    answers, entries = predict()
    assert {path.suffix for path in entries} == {".graph", ".pb"}
    assert predict() == (answers, entries)
    for path in cache.rglob("*.pb"):
        # Machine code that is damaged in this way still loads.
        path.write_bytes(damaged := path.read_bytes().replace(b"\xc3", b"\xcc"))
    assert predict()[0] == answers and damaged not in map(Path.read_bytes, cache.rglob("*.pb"))


@pytest.fixture
def start_command(tmp_path, monkeypatch):
    """Enables the cache as a new process would, and returns its directory and its exit handler."""
    monkeypatch.setattr(os, "environ", {"MOE_CACHE_DIR": str(tmp_path / "parent" / "cache")})
    monkeypatch.setattr(disk_cache, "folder", None)
    handlers = []
    monkeypatch.setattr("atexit.register", handlers.append)

    def start():
        disk_cache.folder = None
        disk_cache.enable("tensorflow")
        return disk_cache.folder, handlers[-1] if disk_cache.folder else None

    yield start
    for handler in handlers:
        handler()


def test_unwritable_cache_is_disabled(start_command, tmp_path):
    (tmp_path / "parent").write_text("mine")
    assert start_command()[0] is None and "TF_XLA_FLAGS" not in os.environ
    assert (tmp_path / "parent").read_text() == "mine"


@pytest.mark.parametrize(("size", "is_kept"), [(10, True), (20_000, False)])
def test_cache_size_is_bounded(start_command, monkeypatch, size, is_kept):
    monkeypatch.setattr(disk_cache, "_MOST_BYTES", 10_000)
    directory, exit_command = start_command()
    (directory / "entry").write_bytes(bytes(size))
    exit_command()
    assert (start_command()[0] / "entry").exists() == is_kept


def test_second_command_keeps_entries_of_running_one(start_command, monkeypatch):
    first_directory, exit_first = start_command()
    (first_directory / "entry").write_text("incomplete")
    with monkeypatch.context() as patch:
        patch.setattr(disk_cache, "_MOST_BYTES", -1)
        second_directory, exit_second = start_command()
    assert not list(second_directory.iterdir())
    disk_cache.clear()
    exit_second()
    assert (first_directory / "entry").read_text() == "incomplete"
    (first_directory / "entry").write_text("complete")
    exit_first()
    assert (start_command()[0] / "entry").read_text() == "complete"


@pytest.mark.parametrize("mode", [0o777, 0o770])
@pytest.mark.parametrize("pattern", ["parent", "*/cache", "*/cache/*", "*/cache/*/*"])
def test_cache_writable_by_others_is_disabled(start_command, tmp_path, capsys, pattern, mode):
    directory, exit_command = start_command()
    (directory / "entry").touch()
    exit_command()
    (shared_directory,) = tmp_path.glob(pattern)
    shared_directory.chmod(mode)
    assert start_command()[0] is None
    assert f"{shared_directory}. Set MOE_CACHE_DIR" in capsys.readouterr().err


def test_entry_writable_by_others_is_dropped(start_command, tmp_path):
    directory, exit_command = start_command()
    (directory / "entry").touch()
    exit_command()
    next(tmp_path.rglob("*.entry")).chmod(0o666)
    assert not list(start_command()[0].iterdir())
