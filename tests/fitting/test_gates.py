"""Sparse, two-level and split gates, and the number of experts, in the estimators and commands."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import moe

SMALL = {"recipe": "plain", "effort": 0.5, "random_state": 0}


@pytest.mark.parametrize("planted", [1, 2, 6])
def test_auto_finds_the_planted_number(planted, wedges):
    x, y, _ = wedges(planted, regimes=planted)
    model = moe.MoERegressor("auto", hidden=(), random_state=0).fit(x, 1_000 * y)
    chosen = model.evidence_.query("chosen").squeeze()
    assert model.n_experts_ == chosen.n_experts == planted
    # The noise alone costs log(100 √(2πe)) a row.
    assert chosen.log_loss == pytest.approx(6.02, abs=0.25)


def test_auto_serves_classes_too(rng):
    x = rng.normal(size=(1_500, 2))
    model = moe.MoEClassifier("auto", hidden=(), random_state=0).fit(x, x[:, 0] * x[:, 1] > 0)
    assert 2 <= model.n_experts_ <= 4 and model.score(x, x[:, 0] * x[:, 1] > 0) > 0.95


@pytest.mark.parametrize("by_source", [False, True])
def test_top_k_uses_k_experts_and_still_shows_all(by_source, wedges, tmp_path):
    x, y, regime = wedges(0)
    model = moe.MoERegressor(6, hidden=(16,), top_k=2, **SMALL)
    model.fit(x, y, sources=regime if by_source else None).save(tmp_path / "model.keras")
    model = moe.load(tmp_path / "model.keras")
    gate, experts = model.predict_gate(x), model.predict_experts(x)
    assert (gate > 0).sum(axis=1).max() == 2 and (experts.std(axis=0) > 0.1).all()
    assert len(np.unique(experts)) > 0.99 * experts.size
    np.testing.assert_allclose((gate * experts).sum(axis=1), model.predict(x), atol=1e-5)
    assert model.score(x, y) > 0.93


def test_a_two_level_gate_recovers_regimes(wedges):
    x, y, regime = wedges(0, regimes=4)
    model = moe.MoERegressor(4, hidden=(), branches=2, random_state=0).fit(x, y)
    assert adjusted_rand_score(regime, model.predict_gate(x).argmax(axis=1)) > 0.9


@pytest.mark.parametrize("hidden", [(), "auto"])
def test_manager_and_experts_read_their_own_features(hidden, rng):
    x = pd.DataFrame({"site": rng.choice(["a", "b"], 900), "u": rng.normal(size=900)})
    x["v"], y = rng.normal(size=900), np.where(x.site == "a", 3 * x.u, -x.u)
    sets = {"manager_features": ["site"], "expert_features": ["U"]}
    model = moe.MoERegressor(2, hidden=hidden, n_networks=2, **sets, **SMALL).fit(x, y)
    assert model.score(x, y) > 0.99
    gate = model.predict_gate(x)
    np.testing.assert_allclose(model.predict_gate(x.assign(u=0, v=1)), gate, rtol=1e-5, atol=1e-12)
    assert (model.predict(x.assign(v=1)) == model.predict(x)).all()
    if hidden == ():
        assert sorted(model.coefficients().u) == pytest.approx([-1, 3], abs=0.02)
        assert not model.coefficients().v.any()


@pytest.mark.parametrize(
    "settings",
    [{"top_k": 5}, {"branches": 3}, {"manager_features": ["z"]}, {"expert_features": []}],
)
def test_impossible_settings_are_named(settings, wedges):
    with pytest.raises(ValueError, match=next(iter(settings))):
        moe.MoERegressor(4, **settings).fit(*wedges(0)[:2])


def test_the_commands_take_the_settings(moe_command, wedges, no_pictures):
    x, y, _ = wedges(0)
    pd.DataFrame(x, columns=list("abcd")).assign(y=y).to_csv("rows.csv", index=False)
    flags = ["rows.csv", "--target", "y", "--out", "m.keras", "--hidden", 0, "--experts", "auto"]
    said = moe_command(
        "train", *flags, "--manager-features", "a,b", "--posterior", "langevin", "--effort", 0.1
    )
    assert "Chose 3 experts" in said and "R-hat" in said
    assert moe.load("m.keras").manager_features == ("a", "b")
    assert "--experts auto" in moe_command("train", *flags, "--method", "mean", fails=True)
