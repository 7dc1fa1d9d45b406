import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import moe
from moe.evaluation.analysis import view_table
from moe.evaluation.report import make_model_report
from moe.evaluation.separation import tabulate_separation
from moe.inspection import GateView, dependence, describe_regions, diagnose, rules
from moe.inspection.board import GateLog, is_due
from moe.inspection.events import RunLog

HOSTILE = "<script>$\\x$ a/b *θ* | [c](d)"


def planted(features, choice, n_experts=None, sharpness=8):
    """A view whose gate makes the given choice among experts that are right only there."""
    n_experts = n_experts or choice.max() + 1
    gate = softmax(sharpness * np.eye(n_experts)[choice], axis=1)
    experts = np.broadcast_to(np.arange(n_experts, dtype=float)[:, None], (len(gate), n_experts, 1))
    noise = np.random.default_rng(0).normal(0, 0.1, len(gate))
    return GateView(features, gate, experts, (choice + noise)[:, None])


@pytest.fixture
def features(rng):
    return pd.DataFrame(rng.normal(size=(2_000, 6))).add_prefix("x")


def test_rules_give_the_planted_regions_with_their_shares(features, rng):
    features = features.assign(site=rng.choice(["a", "b"], 2_000), x1=1.7e9 + features.x1)
    choice = np.where(features.x1 > 1.7e9 + 0.5, np.where(features.site == "a", 1, 2), 0)
    found = rules(planted(features, choice))
    assert [rule.region for rule in found][0] == "x1 ≤ 1700000000.5"
    assert re.fullmatch(
        r"expert 1: x1 > 1700000000.5 and site is (a|not b) "
        r"\(\d+% of rows, 100% faithful, RMSD 0.\d+\)",
        str(found[1]),
    )
    np.testing.assert_allclose(
        [rule.share for rule in found], np.bincount(choice) / 2_000, atol=0.005
    )


def test_regions_along_a_combination_are_shown_along_it(features):
    view = planted(
        features, np.digitize(features[["x0", "x1", "x2", "x3"]].mean(axis=1), [-0.3, 0.3])
    )
    assert re.fullmatch(
        r"0.2\d x0 \+ 0.2\d x1 \+ 0.2\d x2 \+ 0.2\d x3", dependence(view).direction.label
    )
    assert len(rules(view)) == 3 and min(rule.faithfulness for rule in rules(view)) > 0.9


def test_each_fault_is_diagnosed_and_a_sound_gate_is_not(features):
    choice = (features.x0 > 0).to_numpy(int)
    sound = planted(features, choice)
    views = {
        (): sound,
        ("one expert",): planted(features, 0 * choice, 2),
        ("dead",): planted(features, choice, 3),
        ("flat", "no gain"): replace(sound, gate=np.tile([0.4, 0.6], (2_000, 1))),
        ("duplicates", "no gain"): replace(sound, experts=np.zeros((2_000, 2, 1))),
    }
    for kinds, view in views.items():
        assert tuple(diagnosis.kind for diagnosis in diagnose(view)) == kinds


def test_a_fitted_gate_names_the_planted_feature_among_irrelevant_ones(rng):
    x = pd.DataFrame(rng.normal(size=(3_000, 22))).add_prefix("f")
    y = np.where(x.f7 > 0.4, 2 * x.f0 + 1, -x.f0) + rng.normal(0, 0.1, 3_000)
    view = moe.MoERegressor(2, hidden=(), random_state=0).fit(x, y).view(x, y)
    for rule in rules(view):
        (condition,) = rule.conditions
        assert (
            condition.axis.label == "f7"
            and min(abs(condition.low - 0.4), abs(condition.high - 0.4)) < 0.05
        )


def test_the_crash_test_has_a_quiet_start_an_impact_and_a_rebound(public_data):
    data = pd.read_csv(public_data / "mcycle.csv")
    model = moe.MoERegressor(3, hidden=(), loss="likelihood", random_state=0).fit(
        data[["times"]], data.accel
    )
    first, second, last = sorted(rule.conditions[0].high for rule in rules(model.view(data)))
    assert 13 <= first <= 16 and 20 <= second <= 27 and last == np.inf


def test_users_words_stay_text(features, tmp_path, events):
    choice = (features.x0 > 0).to_numpy(int)
    view = planted(features.rename(columns={"x0": HOSTILE}), choice)
    view = replace(
        view, target_name=HOSTILE, expert_names=[HOSTILE, "_b"], sources=np.full(2_000, HOSTILE)
    )
    view = replace(
        view, ask=lambda rows: (view.gate[[0] * len(rows)], view.experts[[0] * len(rows)])
    )
    account = describe_regions(replace(view, model_name=HOSTILE))
    make_model_report(account, None, 2_000).save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;$\\x$ a/b *θ*" in page
    assert page.count("data:image/png") == 5 and not re.search(r'(src|href)="(?!data:)', page)
    GateLog(RunLog(tmp_path)).finish(0, account)
    text = events(tmp_path).Tensors("gate/rules")[0].tensor_proto.string_val[0].decode()
    assert not set("<*[|") & set(text) and "θ" in text


@pytest.mark.parametrize(("columns", "experts", "rows"), [(1, 2, 12), (200, 16, 500)])
def test_every_figure_draws_for_any_shape(rng, columns, experts, rows):
    features = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    view = planted(features, (features.x0.rank() * experts // (rows + 1)).to_numpy(int))
    classes = replace(
        view,
        experts=softmax(view.experts * [1, -1], axis=2),
        target=view.choice % 2,
        classes=["a", "b"],
    )
    for each in (view, classes):
        assert len(describe_regions(each).pictures) >= 3


def test_the_logged_epochs_grow_as_the_logarithm_of_their_number():
    due = [epoch for epoch in range(2**17) if is_due(epoch)]
    assert due[:14] == [*range(8), 8, 10, 12, 14, 16, 20] and len(due) == 8 + 4 * 14


@pytest.mark.parametrize(("rows", "columns"), [(60, 3), (200, 200), (2_000, 20)])
def test_a_gate_that_ignores_the_features_is_not_said_to_follow_any(rows, columns):
    claims = 0
    for rng in map(np.random.default_rng, range(10)):
        features = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
        view = planted(features, rng.integers(2, size=rows))
        claims += dependence(view).importance.any() or any(r.conditions for r in rules(view))
        assert "Rule:" not in describe_regions(view).describe()
    assert claims <= 1


def test_a_small_sharp_region_is_not_taken_for_a_flat_gate(features):
    view = planted(features, (features.x2 > 2).to_numpy(int))
    assert not view.is_flat and [rule.region for rule in rules(view)] == ["x2 ≤ 2", "x2 > 2"]


def test_the_committee_is_advised_only_if_it_scored_no_worse(features, rng):
    advised = set()
    for _ in range(20):
        view = planted(features, (features.x0 > 0).to_numpy(int), sharpness=0.25)
        view = replace(view, target=rng.normal(0.5, 3, (2_000, 1)))
        is_worse = view.error(view.committees()["mean"]) > view.error(view.prediction)
        for diagnosis in (one for one in diagnose(view) if one.kind == "no gain"):
            advised.add((is_worse, "Use the committee" in diagnosis.remedy))
    assert advised == {(True, False), (False, True)}


def test_a_default_fit_logs_its_search_and_ends_on_the_finished_model(rng, tmp_path, events):
    x = pd.DataFrame(rng.normal(size=(1_000, 2)), columns=["a", "b"])
    y = np.where(x.a > 0.4, 2 * x.b + 1, -x.b) + rng.normal(0, 0.1, 1_000)
    model = moe.MoERegressor(recipe="plain", n_networks=1, effort=0.1, random_state=0)
    unlogged = model.fit(x, y).predict(x)
    np.testing.assert_array_equal(model.set_params(logdir=tmp_path).fit(x, y).predict(x), unlogged)
    logged = events(tmp_path)
    usage, frames = logged.Scalars("gate/usage/expert_1"), logged.Images("gate/regions")
    assert (usage[0].step, usage[0].value) == pytest.approx((0, 0.5)) and len(frames) == 10
    assert usage[-1].value == pytest.approx(np.mean(x.a > 0.4), abs=0.01)
    assert usage[-1].step == frames[-1].step == logged.Scalars("gate/error/validation")[-1].step
    assert "a &gt; 0.4" in model.view(x, y)._repr_html_()


def test_constant_weights_name_no_expert_in_predictions(rng, tmp_path):
    y = rng.normal(size=300)
    x = pd.DataFrame({"good": y + rng.normal(0, 1, 300), "poor": y + rng.normal(0, 2, 300)})
    model = moe.GatedRegressor(["good", "poor"], gate="constant", effort=0.05).fit(x, y)
    model.save(tmp_path / "flat.keras")
    frame = moe.load(tmp_path / "flat.keras").predict_frame(x)
    assert 0.6 < frame.gate_0[0] < 0.95 and (frame.expert == -1).all() and model.view(x).is_flat


def test_inspect_says_the_rules_and_writes_a_report(moe_command, events):
    models = Path(__file__).parents[1] / "models"
    rows = pd.read_csv(models / "rows.csv")
    rows.assign(y=np.resize(["low", "mid", "top"], len(rows))).to_csv("labelled.csv", index=False)
    printed = moe_command("inspect", models / "classifier-1.keras", "labelled.csv", "--out", "out")
    assert "The log loss is" in printed and "The prediction depends on" in printed
    figures = {path.name for path in Path("out").iterdir()}
    assert {"confusion.png", "confusion.pdf"} <= figures and "truth.png" not in figures
    run = next(Path("tensorboard_logs").glob("*/classifier-1"))
    assert {"answer/1_verdict", "gate/regions"} <= set(events(run).Tags()["images"])
    printed = moe_command("inspect", models / "mean-1.keras", models / "rows.csv")
    assert "The gate is flat" in printed and "faithful" not in printed


def test_rows_in_several_batches_are_inspected_as_one(moe_command, rng, no_pictures):
    model = Path(__file__).parents[1] / "models" / "classifier-1.keras"
    rows = pd.read_csv(model.with_name("rows.csv")).sample(9_000, replace=True, random_state=0)
    rows["y"], rows["n"] = rng.choice(["low", "mid", "top"], 9_000), range(9_000)
    rows.to_csv("whole.csv", index=False)
    for k, (start, stop) in enumerate([(0, 500), (500, 7_000), (7_000, 9_000)]):
        rows[start:stop].to_csv(f"part-{k}.csv", index=False)
    said = []
    for name, data in {"whole": "whole.csv", "parts": "part-*.csv"}.items():
        cut = ["--where", "n >= 1000"]
        lines = moe_command("inspect", model, data, *cut, "--out", name).splitlines()
        assert "1,000 that fail" in lines[0]
        moe_command("composition", model, data, *cut, "--reference", data, "--out", f"{name}-f.csv")
        said.append(lines[2:-2])
    assert said[0] == said[1]
    pd.testing.assert_frame_equal(
        *(pd.read_csv(f"{n}-f.csv") for n in ("whole", "parts")), atol=1e-4
    )


def test_labels_in_a_regressors_target_are_named(moe_command):
    model = Path(__file__).parents[1] / "models" / "linear-1.keras"
    target = moe.load(model).target_.names[0]
    pd.read_csv(model.with_name("rows.csv")).assign(**{target: "Fe"}).to_csv("in.csv", index=False)
    assert "as a number" in moe_command("inspect", model, "in.csv", fails=True)


def test_a_printed_formula_holds_for_a_feature_far_from_zero(rng):
    features = pd.DataFrame({"t": 1.7e9 + 1e3 * rng.normal(size=200)})
    answers = 0.12345 * (features.to_numpy()[:, None] - 1.7e9)
    [summary] = describe_regions(GateView(features, np.ones((200, 1)), answers)).summaries[0]
    formula = re.search("≈ (.*) .explains", str(summary))[1].translate(str.maketrans("−×", "-*"))
    np.testing.assert_allclose(features.eval(formula), answers.ravel(), atol=2)


def test_a_median_committee_is_not_described_as_a_gate():
    models = Path(__file__).parents[1] / "models"
    model, rows = moe.load(models / "median-2.keras"), pd.read_csv(models / "rows.csv")
    account = describe_regions(model.view(rows, np.zeros(len(rows))))
    assert "median committee" in account.summary[0] and not account.faults + account.shown_regions
    np.testing.assert_allclose(account.view.prediction[:, 0], model.predict(rows))


def test_several_targets_are_matched_by_name():
    models = Path(__file__).parents[1] / "models"
    model, rows = moe.load(models / "two_targets-1.keras"), pd.read_csv(models / "rows.csv")
    y = pd.DataFrame(model.predict(rows), columns=model.target_.names)
    np.testing.assert_allclose(model.view(rows, y.iloc[:, ::-1]).target, y, atol=1e-4)


def test_inspected_rows_of_one_class_count_as_independent(rng, tmp_path):
    models = Path(__file__).parents[1] / "models"
    rows = pd.read_csv(models / "rows.csv").sample(900, replace=True, random_state=0)
    rows.assign(y=rng.choice(["low", "mid", "top"], 900)).to_csv(tmp_path / "in.csv", index=False)
    model, table = moe.load(models / "classifier-1.keras"), moe.tables.Table(tmp_path / "in.csv")
    _, labelled, prediction = view_table(model, table, None, None, None, print)
    found = tabulate_separation({"": prediction}, labelled, [0.8])
    # Under chance, the AUC of 300 rows against 600 has a standard error of 0.02.
    np.testing.assert_allclose(found.auc_high - found.auc_low, 2 * 1.96 * 0.02, rtol=0.2)
    assert (found.background_high - found.background_low < 0.25).all()
