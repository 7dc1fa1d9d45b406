import html
import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import moe
from moe.datasets import toy
from moe.datasets.toy_problem import region

LOSSES = ["cooperative", "specialising", "likelihood"]
GATES = [f"{kind}:{loss}" for kind in ("gated", "joint") for loss in LOSSES]


@pytest.fixture(scope="module")
def toy_run(tmp_path_factory):
    """The main job, as a user runs it."""
    folder = tmp_path_factory.mktemp("toy")
    toy(10_000, kind="control", seed=7).to_csv(folder / "gate.csv", index=False)
    command = [
        sys.executable,
        "-m",
        "moe",
        "compare",
        "toy",
        "--gate-data",
        "gate.csv",
        "--out",
        "out",
    ]
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("TF_", "XLA_"))}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    errors = done.stderr
    if version("tensorflow").startswith("2.19."):
        # This release prints a few notices whatever its log level is set to.
        errors = re.sub(r"(?m)^(WARNING: All log messages before absl|I0000 ).*\n", "", errors)
    assert (done.returncode, errors) == (0, "")
    return folder, done.stdout


def test_gating_wins_on_the_toy_problem(toy_run):
    folder, printed = toy_run
    results = pd.read_csv(folder / "out" / "results.csv")
    assert list(results)[:3] == ["method", "rmsd", "relative_error"]
    networks = ["network:exponential", "network:gaussian", "network:power"]
    assert results.method.tolist() == [
        *networks,
        "trees",
        "single",
        "single:tuned",
        "mean",
        "median",
        "stacked",
        *GATES,
    ]
    rmsd = results.set_index("method").rmsd
    assert 0.392 < rmsd["gated:cooperative"] < 0.402 and rmsd["gated:specialising"] < 0.407
    # Perfect members give 0.4288. Trained ones average 0.431, and scatter by 0.0025 with the seed.
    assert 0.424 < rmsd["mean"] < 0.439
    assert "Gating won" in printed and "--logdir tensorboard_logs" in printed
    assert len(list((folder / "out").glob("*.keras"))) == len(results) - 1
    assert rmsd["gated:cooperative"] < rmsd["stacked"] < rmsd["mean"] and rmsd["trees"] < 0.415


def test_the_saved_specialising_gate_knows_the_regions(toy_run):
    rows, model = (
        toy(20_000, kind="control", seed=8),
        moe.load(toy_run[0] / "out" / "gated-specialising.keras"),
    )
    assert np.mean(model.predict_gate(rows).argmax(axis=1) == region(rows.M)) > 0.85


def test_the_report_stands_alone_and_agrees_with_the_terminal(toy_run, read_report):
    folder, printed = toy_run
    page = read_report(folder / "out" / "report.html")
    parts = ["predict M from 5 columns: x1", "Gating won", "Gradient-boosted decision trees"]
    parts += ["The gate of gated:cooperative, on 20,000 of the 100,000 control rows", "other gates"]
    assert sorted(parts, key=page.index) == parts
    phrases = re.findall(
        r"(?m)(?:Weak r|R)ule: .*|[\d.]+ ± [\d.]+|^(?:The gate \w+s|It) .*", printed
    )
    assert len(phrases) > 6 and all(phrase in page for phrase in phrases)
    specialising = page.split("other gates")[1].split("gated:likelihood")[0]
    low, high = re.search(r"Rule: ([\d.]+) < u ≤ ([\d.]+)", specialising).groups()
    assert (float(low), float(high)) == pytest.approx((1.7, 3.3), abs=0.3)
    assert (folder / "out" / "regions.pdf").read_bytes().startswith(b"%PDF")


def test_tensorboard_opens_on_the_verdict_and_the_gate_that_it_is_about(toy_run, first_cards):
    (run,) = (toy_run[0] / "tensorboard_logs").iterdir()
    cards = first_cards(run)
    assert [card[0] for card in cards] == ["answer/1_verdict", "answer/2_regions"]
    for _, name, bottom, scale in cards:
        assert name == "gated-cooperative" and bottom < 900 and scale > 0.47


def test_each_method_is_a_run_with_its_score_and_each_gate_has_a_film(toy_run, events):
    (folder,) = (toy_run[0] / "tensorboard_logs").iterdir()
    results = pd.read_csv(toy_run[0] / "out" / "results.csv")
    runs = {method: events(folder / method.replace(":", "-")) for method in results.method}
    scores = [run.Scalars("score/error")[0].value for run in runs.values()]
    np.testing.assert_allclose(scores, results.rmsd, rtol=1e-6)
    for run in map(runs.get, GATES):
        steps = [frame.step for frame in run.Images("gate/regions")]
        assert len(steps) >= 8 and (steps[0], steps[-1]) == (0, run.Scalars("gate/loss")[-1].step)
    main = runs["gated:cooperative"]
    assert main.Scalars("gate/usage/gaussian")[0].value == pytest.approx(1 / 3)
    logged = html.unescape(main.Tensors("gate/rules")[0].tensor_proto.string_val[0].decode())
    assert all(line.lstrip(" -") in toy_run[1] for line in logged.splitlines())


@pytest.fixture
def table(tmp_path, rng):
    frame = pd.DataFrame(
        {"a": rng.normal(size=400), "b": rng.normal(size=400), "same": 1, "blank": None}
    )
    frame["kind"] = np.where(frame.a > frame.b, "left", "right")
    frame.to_csv(tmp_path / "table.csv", index=False)
    return frame


def test_the_control_labels_change_no_model_and_runs_do_not_mix(moe_command, table, no_pictures):
    table.to_csv("honest.csv")
    table.assign(kind=table.kind[::-1].to_numpy()).to_csv("scrambled.csv")
    found = {}
    for name in ("honest", "scrambled"):
        flags = ["--target", "kind", "--features", "a,b", "--experts", 2, "--effort", 0.1]
        flags += ["--methods", "trees,single,stacked,gated:likelihood,posterior:dropout"]
        moe_command("compare", "table.csv", *flags, "--control", f"{name}.csv", "--out", name)
        found[name] = [
            moe.load(f"{name}/{m}.keras").predict_proba(table)
            for m in ("single", "gated-likelihood", "posterior-dropout")
        ]
    np.testing.assert_array_equal(*found.values())
    results = pd.read_csv("honest/results.csv")
    assert (
        list(results)[:3] == ["method", "error_rate", "log_loss"] and results.error_rate.max() < 0.1
    )
    assert len(list(Path("tensorboard_logs").iterdir())) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tabel.csv --target a", 'no file tabel.csv. Did you mean "table.csv"'),
        ("table.csv --target knd", 'no column "knd". Did you mean "kind"'),
        ("table.csv", "--target"),
        ("table.csv --target same", "nothing to learn"),
        ("table.csv --target blank", "has no values"),
        ("table.csv --target a --features a,b", "cannot be a feature"),
        ("table.csv --target a --where b>99", "No rows of table.csv are left"),
        ("table.csv --target a --control table.csv", "two roles"),
        ("table.csv --target a --logdir table.csv/logs", "Cannot write"),
        ("table.csv --target a --experts none", "--experts"),
        ("empty.csv --target a", "is empty"),
        ("header.csv --target a", "no rows"),
    ],
)
def test_bad_input_gets_one_line(moe_command, table, arguments, message):
    Path("empty.csv").touch()
    Path("header.csv").write_text("a,b\n")
    assert message in moe_command("compare", *arguments.split(), fails=True)


def test_help_and_import_load_no_heavy_library():
    script = (
        "import sys, moe.cli; moe.cli.main(['compare', '--help']); print({'numpy', 'keras'} & "
        "set(sys.modules))"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "--gate-data" in printed and printed.endswith("set()\n")
