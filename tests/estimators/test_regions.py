"""The default estimators' regions and their account, against a planted answer."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import moe
from moe.errors import InputError
from moe.inspection import GateView, describe_regions, importance, rules

SMALL = {"backbone": (24, 24), "effort": 0.4, "random_state": 0}
NOISE = 0.2


def plant(seed, rows):
    """At the sites a and c the energy grows with the size. Elsewhere it falls with the depth."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(
        {
            "size": rng.normal(700, 100, rows),
            "depth": rng.uniform(0, 0.5, rows),
            "idle": rng.normal(size=rows),
            "site": rng.choice(list("abcde"), rows),
        }
    )
    y = np.where(x.site.isin(["a", "c"]), 0.03 * x["size"] - 20, 4 - 12 * x.depth)
    return x, pd.Series(y + rng.normal(0, NOISE, rows), name="energy")


@pytest.fixture(scope="module")
def model():
    return moe.MoERegressor(**SMALL).fit(*plant(0, 2_000))


def test_all_networks_share_one_manager_and_each_expert_can_stand_alone(model):
    x, y = plant(1, 1_000)
    gate, experts = model.predict_gate(x), model.predict_experts(x)
    assert model.n_experts_ == 2 and model.model_.size > 1
    np.testing.assert_array_equal(gate.argmax(axis=1), x.site.isin(["a", "c"]))
    np.testing.assert_allclose((gate * experts).sum(axis=1), model.predict(x), atol=1e-9)
    each = np.exp(model.model_(model.features_.encode(x))["log_gate"])
    by_region = each.reshape(len(x), model.model_.size, 2, -1).sum(axis=-1)
    np.testing.assert_allclose(
        by_region, np.broadcast_to(gate[:, None], by_region.shape), atol=1e-5
    )
    alone = experts[np.arange(len(x)), gate.argmax(axis=1)]
    assert np.std(alone - y) < 1.1 * NOISE


def test_the_account_gives_the_planted_rules_slopes_and_importance(model, tmp_path):
    model.save(tmp_path / "model.keras")
    x, y = plant(1, 3_000)
    account = describe_regions(moe.load(tmp_path / "model.keras").view(x, y))
    table, slopes = account.table, account.slopes.droplevel("output")
    assert table.rule.tolist() == ["site is not one of {a, c}", "site is one of {a, c}"]
    np.testing.assert_allclose(table[["faithfulness", "reproducibility"]], 1)
    np.testing.assert_allclose(table.share, [0.6, 0.4], atol=0.03)
    np.testing.assert_allclose(table.error, NOISE, rtol=0.12)
    np.testing.assert_allclose(slopes[["size", "depth"]], [[0, -12], [0.03, 0]], rtol=0.02)
    np.testing.assert_allclose(slopes.intercept, [4, -20], rtol=0.02)
    assert (slopes.explained > 0.99).all()
    shares = account.importance
    assert shares.at["depth", "expert 0"] > 0.98 and shares.at["size", "expert 1"] > 0.98
    assert shares["all"].index[-1] == "idle" and shares.at["idle", "all"] < 0.002
    assert "Rule: site is one of {a, c} (100% faithful)" in str(account)


def test_two_answers_for_one_x_are_components_and_not_regions(rng):
    x = rng.uniform(-1, 1, (2_000, 2))
    y = x[:, 0] + rng.choice([-1.0, 1.0], 2_000) + rng.normal(0, 0.1, 2_000)
    model = moe.MoERegressor(n_networks=2, **SMALL).fit(x[:1_500], y[:1_500])
    truth = np.log(0.5 * norm.pdf(np.abs(y - x[:, 0]), 1, 0.1))[1_500:].mean()
    assert model.n_experts_ == 1
    assert model.predict_distribution(x[1_500:]).logpdf(y[1_500:]).mean() > truth - 0.15


def test_a_linear_table_is_fitted_as_well_as_by_least_squares(rng):
    x = rng.normal(size=(2_200, 20))
    y = x @ rng.normal(size=20) + rng.normal(size=2_200)
    exact = x[200:] @ np.linalg.lstsq(x[:200], y[:200])[0]
    found = moe.MoERegressor(**SMALL).fit(x[:200], y[:200]).predict(x[200:])
    assert np.std(found - y[200:]) < 1.06 * np.std(exact - y[200:])


def make_view(features, gate_of, experts_of, **more):
    def ask(rows):
        return gate_of(rows), experts_of(rows)

    return GateView(features, *ask(features), ask=ask, **more)


def test_importance_is_each_features_share_of_the_variance(rng):
    features = pd.DataFrame(rng.normal(size=(5_000, 3)), columns=["a", "b", "c"])
    view = make_view(
        features,
        lambda x: np.ones((len(x), 1)),
        lambda x: (x.a + 2 * x.b).to_numpy()[:, None, None],
    )
    assert importance(view)["all"].to_dict() == pytest.approx(
        {"b": 0.8, "a": 0.2, "c": 0}, abs=0.03
    )


def test_the_slopes_of_classes_are_those_of_the_log_odds_and_say_what_they_miss(rng):
    features = pd.DataFrame(rng.normal(size=(20_000, 2)), columns=["a", "b"])

    def experts_of(x):
        p = 1 / (1 + np.exp(-(2 * x.a + (x.b**2 - 1) / 2**0.5).to_numpy()))
        return np.stack([1 - p, p], axis=-1)[:, None]

    view = make_view(features, lambda x: np.ones((len(x), 1)), experts_of, classes=["no", "yes"])
    [summary] = describe_regions(view).summaries[0]
    assert summary.output == "log-odds of yes"
    assert summary.slopes.to_dict() == pytest.approx({"a": 2}, abs=0.03)
    assert summary.explained == pytest.approx(0.8, abs=0.01)


def test_a_regions_standard_error_covers_the_true_error_two_times_in_three(rng):
    features, covered = pd.DataFrame({"a": rng.normal(size=400)}), []
    for _ in range(150):
        view = make_view(
            features,
            lambda x: np.ones((len(x), 1)),
            lambda x: np.zeros((len(x), 1, 1)),
            target=rng.laplace(0, 2**-0.5, (400, 1)),
        )
        [region] = describe_regions(view).regions
        covered.append(abs(region.error - 1) < region.standard_error)
    assert 0.58 < np.mean(covered) < 0.78


def test_rules_name_sets_of_many_labels(rng):
    label = rng.integers(15, size=3_000)
    view = GateView(pd.DataFrame({"kind": [f"k{k:02}" for k in label]}), np.eye(5)[label % 5])
    found = rules(view)
    assert len(found) == 5 and all(rule.faithfulness == pytest.approx(1) for rule in found)
    assert [rule.region for rule in found] == [
        f"kind is one of {{k{k:02}, k{k + 5:02}, k{k + 10}}}" for k in range(5)
    ]
    assert describe_regions(view).importance is None


@pytest.mark.parametrize("width", [100, 1_000])
def test_a_rare_flag_keeps_its_importance_in_a_wide_table(rng, width):
    features = pd.DataFrame(rng.normal(size=(2_000, width))).add_prefix("x")
    features["flag"] = rng.permutation(2_000) < 2
    view = make_view(
        features,
        lambda x: np.ones((len(x), 1)),
        lambda x: (x.x0 + 60 * x.flag).to_numpy()[:, None, None],
    )
    assert importance(view)["all"][:2].to_dict() == pytest.approx(
        {"flag": 0.78, "x0": 0.22}, abs=0.1
    )


def test_rounding_and_a_handful_of_rows_give_no_findings(rng):
    def experts_of(x):
        return np.stack([x.a, 5 + 1e-14 * x.b], axis=-1)[:, None]

    features = pd.DataFrame(rng.normal(size=(200, 2)), columns=["a", "b"])
    whole, few = (
        make_view(rows, lambda x: np.ones((len(x), 1)), experts_of, target_names=["y", "z"])
        for rows in (features, features[:8])
    )
    assert importance(whole)["all"].to_dict() == {"a": 1, "b": 0}
    assert str(describe_regions(whole).summaries[0][1]) == "z = 5"
    assert not describe_regions(few).summaries


def test_a_rule_on_a_date_shows_the_date():
    seconds = pd.Timestamp("2020-01-01").timestamp() + 86_400 * np.arange(100)
    view = GateView(pd.DataFrame({"day": seconds}), np.eye(2)[np.arange(100) // 50], dates=("day",))
    assert rules(view)[0].region.startswith(("day ≤ 2020-02-19", "day ≤ 2020-02-20"))


def test_regions_that_were_asked_for_in_vain_are_called_unstable(rng):
    x, y = rng.normal(size=(800, 6)), rng.normal(size=800)
    model = moe.MoERegressor(3, n_networks=1, recipe="linear", **SMALL).fit(x, y)
    assert model.predict_gate(x).shape == (800, 3)
    assert "unstable" in [fault.kind for fault in moe.inspection.diagnose(model.view(x, y))]
    with pytest.raises(InputError, match="fit with that loss"):
        model.tuned(x, y, loss="cooperative")
    with pytest.raises(InputError, match=r"hidden=\(\)"):
        model.set_params(loss="cooperative").fit(x, y)
