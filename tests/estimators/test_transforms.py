"""Derived features, the target's logarithm, class weights, and tables of other libraries."""

from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from astropy.table import MaskedColumn, Table
from scipy import integrate, stats
from sklearn.linear_model import LinearRegression

import moe
from moe.data.columns import as_table
from moe.data.weights import cancel_negative_weights
from moe.estimators.distribution import LogMixtureDistribution
from moe.tables import Sample

LINEAR = {"n_experts": 1, "hidden": (), "random_state": 0}
MODELS = Path(__file__).parents[1] / "models"


def draw(rng, n=1_500):
    x = pd.DataFrame({"a": rng.uniform(1, 9, n), "b": rng.uniform(1, 9, n)})
    return x, pd.Series((x.a * x.b) ** 2 * 10 ** rng.normal(0, 0.1, n), name="e")


def test_a_power_law_is_found_and_answered_in_the_users_units(rng):
    (x, y), (new, truth) = draw(rng), draw(rng)
    with pytest.warns(UserWarning, match="spans 3.. decades.*log_target=True"):
        moe.MoERegressor(**LINEAR, effort=0.05).fit(x, y)
    model = moe.MoERegressor(**LINEAR, derive={"size": "log10(a * b)"}, log_target=True).fit(x, y)
    assert model.coefficients()["size"][0] == pytest.approx(2, abs=0.1)
    assert list(model.feature_names_in_) == ["a", "b"]
    frame = model.predict_frame(new)
    assert np.median(frame.e_pred / truth) == pytest.approx(1, abs=0.03)
    assert truth.between(frame.e_low, frame.e_high).mean() == pytest.approx(0.683, abs=0.04)
    np.testing.assert_allclose(model.predict(new.to_numpy()), frame.e_pred)
    np.testing.assert_allclose(model.predict(new.assign(size=0)), frame.e_pred)
    with pytest.raises(ValueError, match='no column "b"'):
        model.predict(new[["a"]])
    with pytest.raises(ValueError, match="has no logarithm"):
        model.fit(x, y - y.median())


def test_the_gate_weights_logarithms_and_the_graph_agrees(tmp_path):
    model, rows = moe.load(MODELS / "derived-5.keras"), pd.read_csv(MODELS / "rows.csv")
    rows.loc[0, "count"] = 0.0
    logs = (model.predict_gate(rows) * np.log(model.predict_experts(rows))).sum(axis=1)
    np.testing.assert_allclose(np.exp(logs), model.predict(rows))
    model.export(tmp_path / "model.onnx")
    feed = {name: rows[name].to_numpy(float) for name in ("time", "count", "holed")}
    feed["site"] = rows.site.fillna("").to_numpy(object)
    found = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        ["prediction", "low", "high"], feed
    )
    frame = model.predict_frame(rows)
    np.testing.assert_allclose(np.transpose(found), frame.iloc[:, :3], rtol=1e-3)


def test_a_manager_combines_the_logarithms_of_outside_experts(rng):
    x, y = draw(rng, 600)
    experts = [("line", LinearRegression()), ("law", "square")]
    model = moe.GatedRegressor(
        experts, gate="constant", derive={"square": "(a * b) ** 2"}, log_target=True, random_state=0
    ).fit(x, y)
    assert model.constant_weights_["law"] > 0.9
    assert np.median(model.predict(x) / y) == pytest.approx(1, abs=0.05)
    assert "log10(e)" in str(moe.inspection.describe_regions(model.view(x, y)))


def test_log_normal_mixtures_follow_their_formulas():
    weights, means, sigmas = np.array([[0.3, 0.7], [0.0, 1.0], [0.5, 0.4]]).reshape(3, 1, 1, 2)
    found = LogMixtureDistribution(weights, means[..., None], sigmas[..., None], True, np.ones(1))
    parts = [stats.lognorm(0.5), stats.lognorm(0.4, scale=np.e)]

    def mix(method, *at):
        return sum(w * getattr(p, method)(*at) for w, p in zip((0.3, 0.7), parts, strict=True))

    assert found.mean() == pytest.approx(mix("mean"))
    assert found.var() == pytest.approx(mix("moment", 2) - mix("mean") ** 2)
    for y in (-1.0, 2.0):
        assert (found.pdf(y), found.cdf(y)) == pytest.approx((mix("pdf", y), mix("cdf", y)))
        below = integrate.quad(lambda t: mix("cdf", t) ** 2, -2, y)[0]
        above = integrate.quad(lambda t: mix("sf", t) ** 2, y, 60, points=[0])[0]
        assert found.crps(y) == pytest.approx(below + above, rel=1e-5)
    assert found.cdf(found.ppf(0.2)) == pytest.approx(0.2)


def test_log_normal_mean_caps_only_minor_components():
    weights = np.array([[1 - 1e-6, 1e-6]] * 2).reshape(2, 1, 2)
    sigmas = np.array([[2.0, 2.0], [0.5, 30.0]]).reshape(2, 1, 2, 1)
    distribution = LogMixtureDistribution(weights, 0 * sigmas, sigmas, True, np.ones(1))
    assert distribution.mean() == pytest.approx(np.exp([2, 0.125]), rel=1e-5)


def test_class_weights_set_the_priors(rng):
    x, y = rng.normal(size=(2_000, 1)), (rng.random(2_000) < 0.1).astype(int)
    for class_weight, share in (("balanced", 0.5), ({1: 3}, 0.25)):
        model = moe.MoEClassifier(**LINEAR, class_weight=class_weight).fit(x, y)
        assert model.predict_proba(x)[:, 1].mean() == pytest.approx(share, abs=0.04)
    with pytest.raises(ValueError, match='class "2", which no row has'):
        moe.MoEClassifier(class_weight={2: 1}).fit(x, y)


def test_negative_weights_cancel_the_background_that_they_subtract(rng):
    x, kind = rng.normal(size=(9_000, 2)), rng.choice(3, 9_000)
    y = np.where(kind == 0, 2 * x[:, 0], -x[:, 1]) + rng.normal(0, 0.3, 9_000)
    rows = cancel_negative_weights(Sample.numbered(0, x, y, np.where(kind == 2, -1, 1)), False)
    assert rows.weights.min() >= 0
    # Without the rows of negative weight, the slopes would be 1 and -0.5.
    assert LinearRegression().fit(x, y, rows.weights).coef_ == pytest.approx([2, 0], abs=0.25)


def test_structured_arrays_and_astropy_tables_are_frames():
    columns = {"n": np.array([1, 2], ">i4"), "name": np.array([b"a", b"bc"]), "m": np.eye(2)}
    table = Table(columns)
    expected = {"n": [1, 2], "name": ["a", "bc"], "m_0": [1, 0], "m_1": [0, 1]}
    assert as_table(table).to_dict("list") == as_table(table.as_array()).to_dict("list") == expected
    table["n"] = MaskedColumn([1, 2], mask=[False, True])
    assert as_table(table).n.isna().tolist() == [False, True]
    with pytest.raises(ValueError, match="y holds NaN"):
        moe.MoERegressor().fit(table, table["n"])
