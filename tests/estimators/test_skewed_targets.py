"""The predicted mean is unbiased for any shape of target."""

import numpy as np
import pytest
from scipy.stats import norm

import moe

pytestmark = pytest.mark.filterwarnings("ignore:The value 30000")


def draw_target(shape, x, rng):
    """Draw a target, and give its conditional mean."""
    rate, uniform = np.exp(0.5 * x), rng.random(len(x))
    if shape == "zero-inflated":
        return (uniform < 0.05 * rate) * rng.lognormal(7, 1, len(x)), 0.05 * rate * np.exp(7.5)
    if shape == "binary":
        return 1.0 * (uniform < 0.05 * rate), 0.05 * rate
    if shape == "log-normal":
        return rng.lognormal(0.5 * x, 1.5), rate * np.exp(1.125)
    if shape == "count":
        return rng.poisson(rate * rng.gamma(1, 1, len(x))), rate
    if shape == "capped":
        return np.minimum(rng.normal(x), 0), x * norm.cdf(-x) - norm.pdf(x)
    y = np.where(uniform < 0.02 * rate, 30_000, rng.lognormal(4, 0.5, len(x)))
    return y, 0.02 * rate * 30_000 + (1 - 0.02 * rate) * np.exp(4.125)


@pytest.mark.parametrize(
    "shape", ["zero-inflated", "binary", "log-normal", "count", "capped", "two-modes"]
)
def test_mean_is_unbiased_and_beats_constant(shape, rng):
    x, x_test = rng.normal(size=(2, 3_000, 3))
    (y, _), (y_test, expected) = (draw_target(shape, rows[:, 0], rng) for rows in (x, x_test))
    model = moe.MoERegressor(1, effort=0.1, log_target=False, random_state=0).fit(x, y)
    assert abs(model.predict(x).mean() - y.mean()) < 0.5 * y.std() / np.sqrt(len(y))
    prediction, distribution = model.predict(x_test), model.predict_distribution(x_test)
    assert np.mean((prediction - expected) ** 2) < np.mean((y.mean() - expected) ** 2)
    assert np.mean(np.abs(2 * distribution.cdf(y_test) - 1) < 0.9) > 0.85
    np.testing.assert_allclose(distribution.mean(), prediction, atol=1e-9 * y.std())


def test_lucky_validation_rows_do_not_select_rough_recipes():
    # In this table an overfitted network happens to predict the few validation claims.
    rng = np.random.default_rng([7003, 500])
    x, x_test = rng.normal(size=(500, 3)), rng.normal(size=(10_000, 3))
    (y, _), (_, expected) = (draw_target("zero-inflated", rows[:, 0], rng) for rows in (x, x_test))
    prediction = moe.MoERegressor(1, random_state=7003).fit(x, y).predict(x_test)
    assert np.mean((prediction - expected) ** 2) < np.mean((y.mean() - expected) ** 2)


@pytest.mark.parametrize(
    "model",
    [
        moe.MoERegressor(2, hidden=()),
        moe.MoERegressor(2, loss="likelihood", backbone=(8,), n_networks=1, recipe="plain"),
        moe.CommitteeRegressor(2, backbone=(8,), recipe="plain"),
    ],
    ids=["linear", "likelihood", "committee"],
)
def test_weighted_mean_of_two_targets_is_unbiased(model, rng):
    x, weights = rng.normal(size=(1_500, 3)), rng.uniform(0.6, 1.4, 1_500)
    y = np.column_stack([draw_target(s, x[:, 0], rng)[0] for s in ("zero-inflated", "log-normal")])
    residuals = y - model.set_params(effort=0.1, random_state=0).fit(x, y, weights).predict(x)
    assert (np.abs(np.average(residuals, 0, weights)) < y.std(axis=0) / np.sqrt(len(y))).all()
