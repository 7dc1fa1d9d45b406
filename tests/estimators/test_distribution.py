from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import moe
from moe.estimators import MixtureDistribution
from moe.estimators.predictor import Predictor


@pytest.fixture(params=range(3))
def pair(request):
    """Our distribution of four rows, and scipy's of each."""
    rng = np.random.default_rng(request.param)
    weights = rng.dirichlet(np.ones(6), 4)
    means, sigmas = rng.normal(0, 3, (4, 6)), rng.lognormal(-0.5, 1, (4, 6))
    ours = MixtureDistribution(
        weights.reshape(4, 2, 3), *(a.reshape(4, 2, 3, 1) for a in (means, sigmas)), True
    )
    theirs = [
        stats.Mixture([stats.Normal(mu=m, sigma=s) for m, s in zip(*row, strict=True)], weights=w)
        for w, *row in zip(weights, means, sigmas, strict=True)
    ]
    return ours, theirs


def test_against_scipy(pair):
    ours, theirs = pair
    np.testing.assert_allclose(ours.mean(), [d.mean() for d in theirs])
    np.testing.assert_allclose(ours.std(), [d.standard_deviation() for d in theirs])
    for y in (-300.0, -1.0, 2.5):
        np.testing.assert_allclose(ours.logpdf(y), [d.logpdf(y) for d in theirs])
        np.testing.assert_allclose(ours.cdf(y), [d.cdf(y) for d in theirs], atol=1e-300)
    for q in (1e-6, 0.16, 0.5, 0.999):
        np.testing.assert_allclose(ours.ppf(q), [d.icdf(q) for d in theirs], rtol=1e-6)
    assert ours.ppf([[0, 1, 0, 1]]).tolist() == [[-np.inf, np.inf] * 2]


def test_samples_follow_the_cdf(pair):
    ours, theirs = pair
    draws = ours.sample(3_000, random_state=0)
    assert draws.shape == (3_000, 4)
    assert min(stats.kstest(draws[:, k], d.cdf).pvalue for k, d in enumerate(theirs)) > 1e-3


def test_crps_is_the_integral_of_the_squared_cdf_error(pair):
    ours, _ = pair
    grid = np.linspace(-60, 60, 120_001) + 5e-4
    squares = (ours.cdf(grid[:, None]) - (grid[:, None] > 1)) ** 2
    np.testing.assert_allclose(
        ours.crps(1.0), integrate.trapezoid(squares, grid, axis=0), rtol=1e-3
    )


def test_the_variance_splits_into_noise_and_model():
    means, sigmas = np.reshape([0.0, 4.0], (1, 2, 1, 1)), np.reshape([1.0, 3.0], (1, 2, 1, 1))
    distribution = MixtureDistribution(np.full((1, 2, 1), 0.5), means, sigmas, True)
    assert (distribution.noise_var(), distribution.model_var()) == (5, 4)


def test_a_column_of_targets_is_not_crossed_with_the_rows(pair):
    with pytest.raises(ValueError, match="a value for each row"):
        pair[0].logpdf(np.zeros((4, 1)))


def make_normal_distribution(row_count, target_count, flat):
    """Unit normals with distinct means, and those means in the shape of the results."""
    means = np.arange(row_count * target_count, dtype=float).reshape(row_count, 1, 1, target_count)
    distribution = MixtureDistribution(np.ones((row_count, 1, 1)), means, 0 * means + 1, flat)
    return distribution, means.reshape(-1 if flat else (row_count, target_count))


@pytest.mark.parametrize("row_count", [1, 2, 3, 4])
@pytest.mark.parametrize(("target_count", "flat"), [(1, True), (1, False), (3, False)])
def test_argument_meaning_is_independent_of_shape(row_count, target_count, flat):
    distribution, means = make_normal_distribution(row_count, target_count, flat)
    levels, expected = [0.5, 0.1, 0.9], stats.norm(means)
    column = np.reshape(levels, (3, *[1] * means.ndim))
    np.testing.assert_allclose(distribution.ppf(levels), expected.ppf(column), atol=1e-8)
    np.testing.assert_allclose(distribution.interval(levels), expected.interval(column), atol=1e-8)
    grid = np.sort(column, axis=0)
    np.testing.assert_allclose(distribution.cdf(grid), expected.cdf(grid))
    assert distribution.crps(grid).shape == (3, *means.shape)
    assert distribution.logpdf(grid).shape == (3, row_count)
    y = means * 0.9
    np.testing.assert_allclose(distribution.ppf(distribution.cdf(y)[None])[0], y, atol=1e-8)


def test_flat_targets_pair_with_rows_of_single_column_model():
    distribution, means = make_normal_distribution(4, 1, flat=False)
    np.testing.assert_allclose(distribution.cdf(means[:, 0]), np.full((4, 1), 0.5))
    np.testing.assert_allclose(distribution.logpdf(means[:, 0]), [stats.norm.logpdf(0)] * 4)


def test_invalid_arguments_name_their_remedy(rng):
    distribution = make_normal_distribution(30, 1, flat=True)[0]
    q = rng.random(30)
    np.testing.assert_allclose(distribution.cdf(distribution.ppf(q)), q)
    with pytest.raises(ValueError, match=r"ambiguous.*q\[None\] for one per row"):
        distribution.ppf(np.sort(q))
    with pytest.raises(ValueError, match=r"Received shape \(2,\).*y\[:, None\]"):
        distribution.cdf([1, 2])
    with pytest.raises(ValueError, match="level must lie between 0 and 1. Received -0.5"):
        distribution.interval(-0.5)


@pytest.mark.parametrize("name", ["regressor-4", "two_targets-1", "derived-5"])
def test_blocks_that_are_worked_out_again_give_the_same_answers(name, monkeypatch):
    models = Path(__file__).parents[1] / "models"
    model, rows = moe.load(models / f"{name}.keras"), pd.read_csv(models / "rows.csv")[:20]
    whole = model.predict_distribution(rows)
    monkeypatch.setattr(Predictor, "block_rows", 7)
    monkeypatch.setattr("moe.estimators.blocked_distribution._MOST_KEPT_BYTES", 5_000)
    blocked, y = model.predict_distribution(rows), np.stack([whole.ppf(0.3), whole.ppf(0.8)])
    rows.iloc[:] = rows[::-1].to_numpy()
    np.testing.assert_allclose(blocked.cdf(y).reshape(2, -1).T - [0.3, 0.8], 0, atol=1e-4)
    arguments = {"std": (), "model_var": (), "logpdf": (y,), "crps": (y[0],)}
    for method, given in (arguments | {"ppf": (np.linspace(0.1, 0.9, 7),)}).items():
        found, expected = (getattr(one, method)(*given) for one in (blocked, whole))
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-6)
    assert blocked.sample(2).shape == y.shape and blocked.means.shape == whole.means.shape
