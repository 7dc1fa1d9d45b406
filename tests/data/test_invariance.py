"""No result depends on a frame's index, or on the seed that made the data."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import moe
from moe.tables import Sample, Stream

ROW_COUNT = 120
INDEXES = {
    "float": pd.Index(np.arange(ROW_COUNT) * 1000.5),
    "unsorted float": pd.Index(59_000 + np.sin(np.arange(ROW_COUNT))),
    "duplicate": pd.Index(np.arange(ROW_COUNT)[::-1] % 7),
    "multi": pd.MultiIndex.from_product([["b", "a"], range(ROW_COUNT // 2)]),
}
QUICK = {"effort": 0.02, "random_state": 0}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(ROW_COUNT, 2)), columns=["a", "b"])
    return x, (x.a + rng.normal(0, 0.3, ROW_COUNT)).rename("y")


@pytest.mark.parametrize(
    "model",
    [moe.MoERegressor(1, hidden=(), **QUICK), moe.GatedRegressor([("r", Ridge())], **QUICK)],
    ids=["mixture", "gated"],
)
def test_predictions_ignore_index(model, table):
    x, y = table
    expected = model.fit(x, y).predict_frame(x)
    model.fit(x.set_axis(INDEXES["unsorted float"]), y.set_axis(INDEXES["duplicate"]))
    for index in INDEXES.values():
        rows, target = x.set_axis(index), y.set_axis(index)
        pd.testing.assert_frame_equal(model.predict_frame(rows), expected.set_axis(index))
        np.testing.assert_allclose(model.predict(rows), expected.y_pred)
        np.testing.assert_allclose(model.predict_distribution(rows).std(), expected.y_std)
        account = moe.inspection.describe_regions(model.view(rows, target))
        assert str(account) == str(moe.inspection.describe_regions(model.view(x, y)))


def test_comparison_ignores_index(table):
    def compute_results(index):
        x, y = (part.set_axis(index) for part in table)
        rows = Sample(x, y, groups=pd.Series(np.arange(ROW_COUNT) // 2, index, name="group"))
        train, control = moe.evaluation.split_control(rows, classify=False, seed=0)
        settings = {"expert_columns": ["a", "b"], "methods": ["mean", "stacked"], "effort": 0.02}
        return moe.evaluation.compare(train, control, **settings).results

    expected = compute_results(pd.RangeIndex(ROW_COUNT))
    for name in ("unsorted float", "duplicate", "multi"):
        pd.testing.assert_frame_equal(compute_results(INDEXES[name]), expected)


@pytest.mark.parametrize("name", INDEXES)
def test_stream_ignores_index(table, name):
    chunk = Sample(*(part.set_axis(INDEXES[name]) for part in table))
    assert Stream([chunk, chunk]).preview.y.index.tolist() == list(range(2 * ROW_COUNT))


@pytest.mark.parametrize("seed", [0, 1])
def test_stream_sample_is_independent_of_data_seed(seed):
    uniform = np.random.default_rng(seed).random(400_000)
    sample = Stream([(uniform[:, None], uniform)]).preview.y
    assert len(sample) < 0.6 * len(uniform) and sample.mean() == pytest.approx(0.5, abs=0.003)


def test_draws_are_independent_of_data_seed():
    noise = np.random.default_rng(0).random(2_000)
    weights = np.full((len(noise), 1, 2), 0.5)
    means = np.tile(np.reshape([-9.0, 9.0], (1, 1, 2, 1)), (len(noise), 1, 1, 1))
    distribution = moe.estimators.MixtureDistribution(weights, means, np.ones(means.shape), True)
    assert abs(np.corrcoef(distribution.sample(1, random_state=0)[0], noise)[0, 1]) < 0.07


def test_check_accepts_simulation_made_with_seed_zero(moe_command):
    rng = np.random.default_rng(0)
    for name in ("simulated", "measured"):
        position, y = rng.random(6_000), rng.normal(size=6_000)
        rows = pd.DataFrame({"position": position, "signal": rng.normal(y, 0.5), "y": y})
        rows.to_parquet(f"{name}.parquet")
    flags = ["--measured", "measured.parquet", "--target", "y", "--effort", 0.2, "--out", "check"]
    moe_command("check", "simulated.parquet", *flags)
    assert pd.read_csv("check/agreement.csv").p_value.min() > 0.001
