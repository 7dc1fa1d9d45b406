"""A model reads new files as its training flags said."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import moe

QUICK = ["--target", "y", "--experts", 1, "--hidden", 0, "--effort", 0.2, "--out", "model.keras"]


@pytest.fixture
def table(rng):
    rows = pd.DataFrame({"a": rng.integers(1_000, 9_000, 300), "b": rng.integers(0, 5, 300)})
    rows["site"] = rng.choice(["север", "юг"], 300)
    return rows.assign(y=rows.a + 900 * rows.b + 5_000 * (rows.site == "юг"))


@pytest.fixture
def predict(moe_command):
    def run_predict(path, *flags):
        moe_command("predict", "model.keras", path, *flags, "--out", "out.parquet")
        return pd.read_parquet("out.parquet").y_pred.to_numpy()

    return run_predict


def test_missing_applies_to_every_interface(table, moe_command, predict):
    onnxruntime = pytest.importorskip("onnxruntime")
    table.loc[::7, "a"], table.loc[::5, "site"] = -1, "unknown"
    table.to_csv("rows.csv", index=False)
    flags = ["--missing", -1, "--missing", "unknown"]
    moe_command("train", "rows.csv", *flags, "--derive", "c=a*b", *QUICK)
    expected = predict("rows.csv", *flags)
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(predict("rows.csv"), expected)
    np.testing.assert_allclose(moe.load("model.keras").predict(table), expected)
    assert "mean missing: -1" in moe_command("inspect", "model.keras", "rows.csv")
    moe_command("export", "model.keras", "--out", "model.onnx")
    feed = {name: table[name].to_numpy(float) for name in "ab"}
    session = onnxruntime.InferenceSession("model.onnx")
    [actual] = session.run(["prediction"], feed | {"site": table.site.to_numpy(object)})
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


def test_missing_does_not_apply_to_derived_values(table, moe_command, predict):
    table.to_csv("rows.csv", index=False)
    output = moe_command("train", "rows.csv", "--missing", -1, "--derive", "c=b-1", *QUICK)
    assert "missing)" not in output and np.isfinite(predict("rows.csv")).all()


def test_rename_encoding_and_decimal_are_inherited(table, moe_command, predict):
    thousands = table.assign(a=table.a.map("{:,}".format).str.replace(",", "."))
    thousands.to_csv("rows.tsv", sep="\t", index=False, encoding="cp1251")
    flags = ["--rename", "a=b,b=a", "--encoding", "cp1251", "--decimal", ","]
    moe_command("train", "rows.tsv", *flags, *QUICK)
    expected = predict("rows.tsv", *flags)
    np.testing.assert_allclose(expected, table.y, atol=100)
    np.testing.assert_array_equal(predict("rows.tsv"), expected)
    table.to_csv("clean.csv", index=False, float_format="%.3f")
    np.testing.assert_array_equal(predict("clean.csv"), expected)


def test_categorical_keeps_class_na(rng, moe_command):
    labels = ["25", "025", "3", "NA"] * 20
    Path("rows.csv").write_text("a,y\n" + "".join(f"{rng.normal()},{y}\n" for y in labels))
    assert 'Pass --categorical "y"' in moe_command("train", "rows.csv", *QUICK)
    moe_command("train", "rows.csv", "--categorical", "y", *QUICK)
    assert moe.load("model.keras").classes_.tolist() == ["025", "25", "3", "NA"]


def test_streamed_training_finds_every_leaked_control_row(rng, moe_command):
    rows = pd.DataFrame(rng.normal(size=(300_000, 2)), columns=["a", "y"])
    rows[100:].to_parquet("train.parquet")
    pd.concat([rows[:100], rows[100::1_000]]).to_parquet("control.parquet")
    output = moe_command(
        "train",
        "train.parquet",
        "--stream",
        "--control",
        "control.parquet",
        *QUICK,
        "--effort",
        0.01,
    )
    assert "Left out 300 control rows that were trained on." in output
