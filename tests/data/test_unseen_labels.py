"""A label that no training row had gets the spread of the known labels."""

import numpy as np
import pandas as pd
import pytest

import moe

QUICK = {"n_networks": 1, "recipe": "plain", "effort": 0.3, "random_state": 0}
EFFECTS = {"p": 5.0, "q": 15.0, "r": 40.0}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"a": rng.normal(size=600), "label": rng.choice([*EFFECTS], 600)})
    return x, x.a + x.label.map(EFFECTS) + rng.normal(0, 0.3, 600)


@pytest.fixture(scope="module")
def regressor(table):
    return moe.MoERegressor(**QUICK).fit(*table)


def test_prediction_averages_known_labels(regressor):
    x = pd.DataFrame({"a": 0.0, "label": [*EFFECTS, "new", None]})
    frame = regressor.predict_frame(x)
    np.testing.assert_allclose(frame.iloc[3:, 0], frame.iloc[:3, 0].mean(), rtol=1e-5)
    spread = np.std([*EFFECTS.values()])
    low, high = regressor.predict_distribution(x[:3]).interval()
    np.testing.assert_allclose((high - low) / 2, 0.3, atol=0.1)
    assert frame.iloc[3:, 1].between(spread, 2.5 * spread).all()
    np.testing.assert_allclose(regressor.predict_distribution(x).std(), frame.iloc[:, 1])
    weighted = regressor.predict_gate(x) * regressor.predict_experts(x)
    np.testing.assert_allclose(weighted.sum(axis=1), regressor.predict(x))


def test_saved_and_exported_models_agree(regressor, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    regressor.save(tmp_path / "model.keras")
    moe.load(tmp_path / "model.keras").export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for labels in (["p", "q"], ["new", "r", "other", "p"]):
        x = pd.DataFrame({"a": np.linspace(-1, 1, len(labels)), "label": labels})
        feed = {"a": x.a.to_numpy(), "label": x.label.to_numpy(object)}
        actual = np.transpose(session.run(["prediction", "std"], feed))
        np.testing.assert_allclose(actual, regressor.predict_frame(x).iloc[:, :2], rtol=1e-3)


def test_classifier_is_undecided(table):
    x, y = table
    model = moe.MoEClassifier(1, **QUICK).fit(x, y > 30)
    probabilities = model.predict_proba(pd.DataFrame({"a": 0.0, "label": ["r", "new"]}))[:, 1]
    np.testing.assert_allclose(probabilities, [1, 1 / 3], atol=0.03)


def test_intervals_cover_new_labels(rng):
    effects = rng.normal(0, 3, 1_300)

    def draw_rows(labels):
        x = pd.DataFrame({"a": rng.normal(size=len(labels)), "label": pd.Categorical(labels)})
        return x, x.a + effects[labels] + rng.normal(0, 0.3, len(labels))

    model = moe.MoERegressor(1, **QUICK).fit(*draw_rows(rng.integers(300, size=3_000)))
    x, y = draw_rows(np.arange(300, 1_300))
    assert 0.85 < np.mean(np.abs(2 * model.predict_distribution(x).cdf(y) - 1) < 0.9) < 0.96
