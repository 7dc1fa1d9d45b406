"""`--expert-columns` and `--methods`."""

from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import moe


@pytest.fixture
def table(tmp_path, rng):
    """The fit is exact below x = 0 and abstains above 1. The table is exact above 0."""
    frame = pd.DataFrame({"x": rng.uniform(-2, 2, 2_000), "z": rng.normal(size=2_000)})
    truth = np.sin(3 * frame.x) + frame.z
    frame["fit"] = (truth + (frame.x > 0)).where(frame.x < 1)
    frame["lookup"] = truth - 0.7 * (frame.x <= 0)
    frame["y"] = truth + rng.normal(0, 0.1, len(frame))
    frame["sign"] = np.where(frame.y > 0, "up", "down")
    frame["p_down"] = 1 / (1 + np.exp(4 * truth))
    frame.to_csv(tmp_path / "table.csv", index=False)
    return frame


def test_a_comparison_of_columns_saves_a_model_that_predicts_and_exports(
    moe_command, table, no_pictures
):
    flags = "--target y --features x,z --expert-columns fit,lookup --effort 0.5 --out out"
    methods = "expert,trees,mean,stacked,gated:cooperative"
    printed = moe_command("compare", "table.csv", *flags.split(), "--methods", methods)
    results = pd.read_csv("out/results.csv").set_index("method")
    assert list(results.index) == [
        *("expert:fit", "expert:lookup", "trees", "mean", "stacked", "gated:cooperative")
    ]
    assert results.rmsd["gated:cooperative"] < 0.12 and results.rmsd["stacked"] > 0.2
    assert results.answered["expert:fit"] == pytest.approx(0.75, abs=0.06)
    assert "It won against the best constant weights" in printed
    saved = sorted(path.stem for path in Path("out").glob("*.keras"))
    assert saved == ["gated-cooperative", "stacked"]

    table.loc[:9, ["fit", "lookup"]] = np.nan
    table.to_csv("new.csv", index=False)
    moe_command("predict", "out/gated-cooperative.keras", "new.csv", "--out", "predicted.csv")
    found = pd.read_csv("predicted.csv")
    assert found.y_pred.isna().tolist() == [True] * 10 + [False] * 1_990
    assert (found.gate_0[10:][found.fit.isna()] == 0).all()
    moe_command("export", "out/gated-cooperative.keras", "--out", "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    feed = {given.name: table[given.name].to_numpy() for given in session.get_inputs()}
    exported = np.column_stack(session.run(["prediction", "std"], feed))
    np.testing.assert_allclose(exported, found[["y_pred", "y_std"]], atol=1e-3)


def test_one_column_may_hold_the_probability_of_either_class(moe_command, table, no_pictures):
    table.assign(p_up=1 - table.p_down**2).to_csv("table.csv", index=False)
    flags = "--target sign --features x,z --expert-columns p_down,p_up --effort 0.1 --stream"
    moe_command("train", "table.csv", *flags.split(), "--out", "model.keras")
    rows = pd.read_csv("table.csv")
    experts = moe.load("model.keras").predict_experts(rows)
    assert ((experts[..., 1] > 0.5) == (rows.sign == "up").to_numpy()[:, None]).mean(0).min() > 0.9


def test_the_trees_can_run_alone(moe_command, table):
    flags = "--target sign --features x,z --methods trees --effort 0.1 --out out"
    moe_command("compare", "table.csv", *flags.split())
    [row] = pd.read_csv("out/results.csv").itertuples()
    assert row.method == "trees" and 0.95 < row.auc_low < row.auc < row.auc_high


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--expert-columns fit,copy", '"copy" equals the target'),
        ("--expert-columns fit,sign", "must hold numbers"),
        ("--expert-columns fit,lokup", 'Did you mean "lookup"'),
        ("--expert-columns fit", "at least 2 experts"),
        ("--expert-columns fit,lookup --experts 3", "--experts"),
        ("--methods forest", "--methods"),
    ],
)
def test_bad_input_gets_one_line(moe_command, table, flags, message):
    table.assign(copy=table.y.astype("float32")).to_csv("table.csv", index=False)
    assert message in moe_command(*f"compare table.csv --target y {flags}".split(), fails=True)
