import os
import stat
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import moe
from moe.tables import read_table, write_table

ROWS = pd.DataFrame({"x": [1.5, 2.5]})
MODEL = Path(__file__).parents[1] / "models" / "linear-1.keras"

BLOCKED_WRITER = """
import sys, pyarrow, moe.tables
def generate_batches():
    yield pyarrow.table({"x": [0.5]})
    print("writing", flush=True)
    sys.stdin.read()
moe.tables.write_table(generate_batches(), sys.argv[1])
"""


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize(
    "extension", ["csv", "csv.gz", "parquet", "h5", "npz", "fits", "ecsv", "keras"]
)
def test_replaced_output_keeps_mode(tmp_path, extension):
    path, reference = tmp_path / f"out.{extension}", tmp_path / "reference"
    write = moe.load(MODEL).save if extension == "keras" else lambda path: write_table(ROWS, path)
    write(path)
    reference.touch()
    assert get_mode(path) == get_mode(reference)
    for mode in (0o600, 0o664, 0o440):
        path.chmod(mode)
        write(path)
        assert get_mode(path) == mode


def test_replacement_is_private_while_written(tmp_path):
    (path := tmp_path / "out.csv").touch(mode=0o600)

    def generate_batches():
        yield pa.table({"x": [0.5]})
        assert [get_mode(path.parent) for path in tmp_path.rglob(".*.csv")] == [0o700]

    write_table(generate_batches(), path)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change a file's owner")
def test_replaced_output_keeps_owner_and_group(tmp_path):
    (path := tmp_path / "out.csv").touch()
    os.chown(path, 1234, 5678)
    write_table(ROWS, path)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


def test_temporary_files_are_removed_only_after_writer_is_killed(tmp_path):
    write_table(ROWS, path := tmp_path / "out.csv")
    command = [sys.executable, "-c", BLOCKED_WRITER, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        temporary_paths = set(tmp_path.glob(".*"))
        write_table(ROWS, path)
        assert temporary_paths and set(tmp_path.glob(".*")) == temporary_paths
        writer.kill()
    write_table(ROWS, tmp_path / "other.csv")
    assert not list(tmp_path.glob(".*")) and read_table(path).equals(ROWS)
