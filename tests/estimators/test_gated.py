"""A manager over outside models. Most tables have one shape, so that its programs compile once."""

import pickle

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import KFold, TimeSeriesSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import moe
from moe.errors import InputError

NOISE = 0.1
QUICK = {"effort": 0.05, "random_state": 0}


def law(x):
    return np.sin(2 * x.u) + x.u * x.v


def draw(seed, rows=2_000):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.uniform(-2, 2, (rows, 3)), columns=["u", "v", "w"])
    return x, law(x) + rng.normal(0, NOISE, rows)


def rmsd(prediction, y):
    return np.sqrt(np.mean((prediction - y) ** 2))


PLANTED = [
    ("left", lambda x: law(x) + 0.6 * (x.u > 0.5)),
    ("right", lambda x: law(x) + np.cos(2 * x.v) * (x.u <= 0.5)),
]


@pytest.fixture(scope="module")
def planted():
    return moe.GatedRegressor(PLANTED, random_state=0).fit(*draw(0))


def test_planted_experts_reach_the_oracle_and_the_rules_name_their_regions(planted):
    x, y = draw(1, 10_000)
    assert planted.gate_varies_ and rmsd(planted.predict(x), y) < 1.05 * rmsd(law(x), y)
    np.testing.assert_allclose(
        planted.predict(x), (planted.predict_gate(x) * planted.predict_experts(x)).sum(1), atol=1e-5
    )
    named = np.full(len(x), -1)
    for rule in moe.inspection.rules(planted.view(x)):
        named[np.all([condition.holds for condition in rule.conditions], axis=0)] = rule.expert
    assert np.mean(named == (x.u > 0.5)) > 0.95


@pytest.mark.parametrize("loss", ["auto", "specialising"])
def test_the_gate_names_the_exact_expert_where_a_blend_of_biased_ones_would_do(loss):
    x, y = draw(7)
    ring = np.digitize(np.hypot(x.u, x.v), [1.3, 1.8])
    x = x.assign(**{f"e{k}": law(x) + bias * (ring != k) for k, bias in enumerate([0.5, -1, 0.9])})
    model = moe.GatedRegressor(["e0", "e1", "e2"], loss=loss, random_state=0).fit(x, y)
    assert np.mean(model.predict_gate(x).argmax(axis=1) == ring) > 0.98


def test_it_pickles_but_a_model_file_refuses_outside_experts(planted, tmp_path):
    for write in (planted.save, planted.export):
        with pytest.raises(InputError, match=r'"left".*columns of X.*joblib'):
            write(tmp_path / "model.keras")
    x, y = draw(0)
    model = moe.GatedRegressor([("law", law), ("line", LinearRegression())], **QUICK).fit(x, y)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(x), model.predict(x))


def test_without_regions_the_gate_stays_constant_and_the_error_bars_hold():
    """Independent errors with variances of 1 to 3 call for weights of 3 to 1 everywhere."""
    varied, weights, covered = 0, [], []
    for seed in range(6):
        x, y = draw(seed, 7_000)
        errors = np.random.default_rng([seed, 1]).normal(0, 0.3, (len(x), 2)) * [1, 3**0.5]
        x = x.assign(a=law(x) + errors[:, 0], b=law(x) + errors[:, 1])
        model = moe.GatedRegressor(["a", "b"], effort=0.3, random_state=seed)
        model.fit(x[:2_000], y[:2_000])
        varied += model.gate_varies_
        weights.append(model.constant_weights_["a"])
        central = np.abs(2 * model.predict_distribution(x[2_000:]).cdf(y[2_000:]) - 1)
        covered.append([np.mean(central < 0.68), np.mean(central < 0.9)])
    assert varied <= 2 and np.mean(weights) == pytest.approx(0.75, abs=0.015)
    assert np.mean(covered, axis=0) == pytest.approx([0.68, 0.9], abs=0.02)


@pytest.mark.parametrize("related", ["no", "copies", "groups", "copies under a splitter"])
def test_an_expert_that_memorises_gains_no_trust(related):
    x, y = draw(2)
    y, groups = x.u + 10 * (y - law(x)), None
    if related != "no":
        x, y = (pd.concat([part[:500]] * 4, ignore_index=True) for part in (x, y))
    if related == "groups":
        x, groups = x + np.arange(len(x))[:, None] * 1e-7, np.arange(len(x)) % 500
    experts = [("line", LinearRegression()), ("nearest", KNeighborsRegressor(1))]
    cv = KFold(shuffle=True, random_state=0) if "splitter" in related else 5
    model = moe.GatedRegressor(experts, cv=cv, effort=0.3, random_state=0).fit(x, y, groups=groups)
    assert model.predict_gate(x)[:, 1].mean() < 0.15
    np.testing.assert_allclose(model.predict_experts(x)[:, 1], y, atol=1e-3)


def test_copies_stay_together_though_another_experts_column_tells_them_apart():
    x, y = (pd.concat([part] * 2, ignore_index=True) for part in draw(2, 1_000))
    x["w"] = law(x) + np.random.default_rng(0).normal(0, 1e-3, len(x))
    experts = [("nearest", KNeighborsRegressor(1)), "w"]
    assert moe.GatedRegressor(experts, **QUICK).fit(x, y).constant_weights_["nearest"] < 0.1


def test_a_function_may_give_its_rows_in_another_order():
    x, y = draw(0)
    experts = [("sorted", lambda x: law(x.sort_values("u"))), ("line", LinearRegression())]
    assert moe.GatedRegressor(experts, **QUICK).fit(x, y).constant_weights_["sorted"] > 0.98


def test_class_weights_stay_with_their_classes():
    x = draw(0)[0]
    y, expert = 1 + (x.u > 0), LogisticRegression(class_weight={1: 20})
    model = moe.GatedClassifier([("weighted", expert)], gate="constant").fit(x, y)
    np.testing.assert_allclose(model.estimators_[0].coef_, expert.fit(x, y).coef_)


def test_a_prefit_expert_that_has_memorised_the_rows_is_refused():
    x, y = draw(2)
    experts = [("law", law), ("nearest", KNeighborsRegressor(1).fit(x, y))]
    with pytest.raises(InputError, match=r'"nearest" equals the target'):
        moe.GatedRegressor(experts, cv="prefit").fit(x, y)


def test_weights_reach_the_end_of_a_pipeline():
    x, y = draw(3)
    weights = np.exp(x.u)
    experts = [("law", law), ("line", make_pipeline(StandardScaler(), LinearRegression()))]
    model = moe.GatedRegressor(experts, cv=KFold(3), **QUICK).fit(x, y, weights)
    wanted = LinearRegression().fit(x, y, weights).predict(x)
    np.testing.assert_allclose(model.named_estimators_["line"].predict(x), wanted)
    assert not hasattr(experts[1][1][-1], "coef_")


def test_an_expert_that_abstains_gets_no_weight():
    x, y = draw(4)
    experts = [("low", lambda x: law(x).where(x.u < 1)), ("high", lambda x: x.v.where(x.u < 1.5))]
    model = moe.GatedRegressor(experts, **QUICK).fit(x, y)
    new = pd.DataFrame({"u": [0.0, 1.2, 1.8], "v": 0.7, "w": 0.0})
    np.testing.assert_allclose(model.predict(new), [0, 0.7, np.nan], atol=0.03)
    assert model.predict_gate(new)[1].tolist() == [0, 1]
    assert np.isnan(model.predict_experts(new)[1, 0])
    assert len(model.view(new).gate) == 2


def test_trained_keras_and_saved_models_are_taken_as_they_are(tmp_path):
    x, y = draw(5)
    network = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    network.set_weights([np.array([[1.0], [2], [3]]), np.zeros(1)])
    saved = moe.GatedRegressor(["u", "v"], gate="constant", **QUICK).fit(x, x.u + x.v)
    saved.save(tmp_path / "saved.keras")
    experts = [("network", network), ("saved", tmp_path / "saved.keras")]
    model = clone(moe.GatedRegressor(experts, **QUICK)).fit(x, y)
    wanted = np.column_stack([x @ [1, 2, 3], saved.predict(x)])
    np.testing.assert_allclose(model.predict_experts(x[["w", "v", "u"]]), wanted, atol=1e-4)


class Failing(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        raise RuntimeError("no licence")

    def predict(self, X):
        return X


@pytest.mark.parametrize(
    ("expert", "message"),
    [
        (Failing(), "failed to train. RuntimeError: no licence"),
        (lambda x: x.energy, "failed to predict. AttributeError"),
        (lambda x: x[["u", "v"]], r"must give shape \(2000,\), not \(2000, 2\)"),
        (lambda x: x.u[:5], r"must give shape \(2000,\), not \(5,\)"),
        (lambda x: ["high"] * len(x), "must give numbers"),
        (lambda x: x.u * np.nan, "has no prediction for any row"),
        (LinearRegression, "must be an estimator"),
    ],
)
def test_a_faulty_expert_is_named(expert, message):
    with pytest.raises(InputError, match=f'The expert "mine" {message}'):
        moe.GatedRegressor([("law", law), ("mine", expert)]).fit(*draw(0))


def test_a_splitter_must_test_each_row_once_and_keep_groups_whole():
    x, y = draw(0)
    experts = [("line", LinearRegression())]
    with pytest.raises(InputError, match="exactly once"):
        moe.GatedRegressor(experts, cv=TimeSeriesSplit()).fit(x, y)
    with pytest.raises(InputError, match="on both sides"):
        moe.GatedRegressor(experts, cv=KFold()).fit(x, y, groups=np.arange(len(x)) % 50)


def test_splitter_that_trains_only_on_copies_is_replaced(rng):
    x = rng.normal(size=(1_000, 2))
    x, y = np.tile(x, (2, 1)), np.tile(rng.normal(x[:, 0]), 2)
    experts = [("nearest", KNeighborsRegressor(1)), ("line", LinearRegression())]
    model = moe.GatedRegressor(experts, cv=2, gate="constant", effort=0.05, random_state=0)
    expected = model.fit(x, y).constant_weights_
    with pytest.warns(UserWarning, match="only on copies"):
        actual = model.set_params(cv=KFold(2)).fit(x, y).constant_weights_
    # With the leak, the nearest neighbour would be exact and take all the weight.
    assert actual["nearest"] < 0.15 and actual.equals(expected)


def test_classes_in_another_order_are_aligned():
    x = draw(6)[0]
    noisy = 2 * x + np.random.default_rng(0).gumbel(size=x.shape)
    y = noisy.idxmax(axis=1)

    def truth(x):
        return np.exp(2 * x).div(np.exp(2 * x).sum(axis=1), axis=0)

    experts = [
        ("labelled", lambda x: truth(x)[["w", "u", "v"]]),
        ("bare", lambda x: truth(x)[["v", "w", "u"]].to_numpy()),
        ("lacks one", LogisticRegression().fit(x[y != "u"], y[y != "u"])),
    ]
    with pytest.warns(UserWarning, match='"bare" gives its classes in the order v, w, u'):
        model = moe.GatedClassifier(experts, cv="prefit", **QUICK).fit(x, y)
    found = model.predict_experts(x)
    for own in (found[:, 0], found[:, 1], model.predict_proba(x)):
        assert np.abs(own - truth(x).to_numpy()).mean() < 0.02
    assert np.corrcoef(found[:, 2, 2], truth(x).w)[0, 1] > 0.7
