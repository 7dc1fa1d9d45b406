"""Faults in the input are one line that names flags; faults in the package show a traceback."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from moe.cli import cli, main
from moe.errors import InputError
from moe.tables import ReadOptions, read_table, write_table

MODELS = Path(__file__).parents[1] / "models"


@pytest.fixture
def rows(moe_command):
    rows = pd.read_csv(MODELS / "rows.csv")
    rows["y"] = np.arange(len(rows))
    write_table(rows, "rows.csv")
    return rows


@pytest.mark.parametrize(
    "target", ["moe.tables.write_table", "moe.io.tables.formats.text.find_layout"]
)
def test_a_fault_in_the_package_is_shown_as_one(target, rows, monkeypatch, capsys):
    monkeypatch.setattr(target, lambda *_: np.ones(2) + np.ones(3))
    command = "simulate toy --rows 9" if "write" in target else "compare rows.csv --target y"
    assert main([*command.split(), "--out", "out.csv"]) == 70
    error = capsys.readouterr().err
    assert error.startswith("Traceback") and "broadcast" in error and "fault in moe" in error


@pytest.mark.parametrize("ending", ["csv.gz", "parquet", "h5", "npz", "root"])
def test_a_damaged_file_is_read_or_refused_by_name(ending, rows, rng):
    write_table(rows, path := Path(f"table.{ending}"))
    whole = np.frombuffer(path.read_bytes(), "uint8")
    for damaged in (whole[:0], whole[:200], whole[9:], rng.permutation(whole), whole[:-30]):
        path.write_bytes(damaged.tobytes())
        try:
            assert len(read_table(path)) == len(rows)
        except InputError as error:
            assert path.name in str(error)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train rows.csv --encoding rot13", '--encoding "rot13" is unknown'),
        ("train rows.csv --delimiter é", "--delimiter takes one character"),
        ("train rows.csv --missing \udcff", "--missing is not in"),
        ("train rows.csv --where site=='\\ud800'", "cannot be worked out"),
        ("train rows.csv --reweight 2,nan,3:2", "knee"),
        ("train rows.csv --reweight 2:3 --energy logE --derive logE=y+1", "Set --units to log10"),
        ("train rows.csv --config null.toml", "null.toml has a null character"),
        ("train rows.csv --method mean --top-k 1", "takes no --top-k"),
        ("train zoned.parquet", "zoned.parquet cannot be read"),
        ("composition MODEL rows.csv --out a.csv --plot a.xyz", "a.xyz does not end in a picture"),
        ("inspect MODEL rows.csv --units linear", "Use --units difference"),
        ("predict MODEL null.parquet --out a.h5", 'null character in "note"'),
    ],
)
def test_what_a_library_refuses_is_one_line(command, message, rows, moe_command):
    Path("null.toml").write_text('logdir = "a\\u0000"')
    write_table(rows.assign(note="a\0b"), "null.parquet")
    times = pa.array(range(len(rows)), pa.timestamp("ms", "Nowhere/Else"))
    write_table([pa.table({"y": rows.y, "time": times})], "zoned.parquet")
    words = [MODELS / "linear-1.keras" if word == "MODEL" else word for word in command.split()]
    more = ["--target", "y", "--out", "model.keras"] if words[0] == "train" else []
    assert message in moe_command(*words, *more, fails=True)


def test_messages_name_arguments_or_flags_and_leave_the_users_text_alone(moe_command):
    Path("t.csv").write_text("--table,y\n1,1\n2,2\n`missing`,3\n")
    quoted = "column \"--table\" holds numbers, but also '`missing`'."
    error = moe_command("compare", "t.csv", "--target", "y", fails=True)
    assert quoted in error and "--missing '`missing`'" in error
    assert '--categorical "--table"' in error
    with pytest.raises(InputError) as caught:
        read_table("t.csv")
    assert quoted in str(caught.value) and "categorical=['--table']" in str(caught.value)
    with pytest.raises(InputError, match="^`delimiter` takes"):
        read_table("t.csv", options=ReadOptions(delimiter="--"))


def test_bad_input_is_refused_before_keras_is_imported(rows):
    script = """
import sys
from moe.cli import main
for command in (
    "train rows.csv --target y --source site --experts 9 --out m.keras",
    "compare rows.csv --target y --experts 1",
    "predict m.keras rows.csv --out a.csv",
    "inspect m.keras rows.csv",
    "composition m.keras rows.csv --out a.csv --plot a.png",
    "export m.keras --out m.onnx",
):
    assert main(command.split()) == 1 and "keras" not in sys.modules, command
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", cli.commands)
def test_help_explains_every_flag_once_under_a_heading(name, moe_command):
    text = moe_command(name, "--help")
    headings = re.findall(r"^(\S.*):$", text, re.MULTILINE)
    assert headings[0] == "Main options" and headings[-1] == "Running"
    options = [flag for flag in cli.commands[name].params if flag.param_type_name == "option"]
    shown = re.findall(r"^  (--[\w-]+)", text[text.index("Main options:") :], re.MULTILINE)
    assert sorted(shown) == sorted(flag.opts[0] for flag in options)
    assert all(flag.help for flag in options)
    assert "--target" not in shown[1:]
