import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression

import moe
from moe.evaluation import bias_variance, committee_curve, error_correlation
from moe.evaluation.decomposition import explanation


def test_a_line_through_a_parabola_has_the_known_terms(rng):
    def draw(rows):
        x = rng.uniform(-1, 1, (rows, 1))
        return x, x[:, 0] ** 2 + rng.normal(0, 0.5, rows)

    (x, y), (new_x, new_y) = draw(60 * 50), draw(20_000)
    truth = new_x[:, 0] ** 2
    terms = bias_variance(
        LinearRegression(), x, y, new_x, new_y, truth=truth, repeats=60, disjoint=True
    )
    # The best line misses x² by a variance of 4/45, and fits two numbers to 50 rows.
    assert terms.bias_squared == pytest.approx(4 / 45, rel=0.05)
    assert terms.variance == pytest.approx(2 * (0.25 + 4 / 45) / 50, rel=0.35)
    assert terms.noise == pytest.approx(0.25, rel=0.03)
    assert terms.drop("error").sum() == pytest.approx(terms.error, rel=0.02)
    ours, exact = (
        bias_variance(model, x[:200], y[:200], new_x, new_y, truth=truth, repeats=4, disjoint=True)
        for model in (
            moe.MoERegressor(1, hidden=(), loss="cooperative", effort=0.3),
            LinearRegression(),
        )
    )
    assert ours.tolist() == pytest.approx(exact.tolist(), rel=0.1)


def test_bootstrapped_class_shares_have_the_binomial_variance():
    x, y = np.zeros((100, 1)), np.repeat(["a", "b"], [30, 70])
    terms = bias_variance(DummyClassifier(), x, y, x, y, repeats=2_000)
    assert terms.variance == pytest.approx(2 * 0.21 / 100, rel=0.2)
    assert terms.bias_squared_and_noise == pytest.approx(2 * 0.21, rel=0.01)


@pytest.mark.parametrize("shared", [0, 0.5, 0.99])
def test_the_committee_curve_follows_the_correlation(shared, rng):
    target, weights = rng.normal(size=50_000), rng.random(50_000)
    errors = shared**0.5 * rng.normal(size=(50_000, 1))
    members = target[:, None] + errors + (1 - shared) ** 0.5 * rng.normal(size=(50_000, 4))
    curve, correlation = (f(members, target, weights) for f in (committee_curve, error_correlation))
    np.testing.assert_allclose(correlation, shared + (1 - shared) * np.eye(4), atol=0.02)
    np.testing.assert_allclose(curve.error, shared + (1 - shared) / curve.members, rtol=0.03)
    np.testing.assert_allclose(curve.ideal, 1 / curve.members, rtol=0.03)
    whole = np.average((members.mean(axis=1) - target) ** 2, weights=weights)
    assert curve.error.iloc[-1] == pytest.approx(whole)
    assert ("err alike" in explanation(curve, correlation)[1]) == (shared > 0.9)
