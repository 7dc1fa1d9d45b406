from pathlib import Path

import keras
import numpy as np
import pytest
from numpy.polynomial.polynomial import polyvander

import moe
from moe.evaluation.summary import convergence_line
from moe.fitting.convergence import judge_convergence, split_r_hat
from moe.training import Langevin

SMALL = {"backbone": (16, 16), "recipe": "plain", "effort": 0.3, "random_state": 0}


def with_a_gap(rows, rng):
    x = rng.uniform(1, 3, (rows, 1)) * rng.choice([-1, 1], (rows, 1))
    return x, np.sin(1.5 * x[:, 0]) + rng.normal(0, 0.1, rows)


def linear_model(chain):
    model = keras.Sequential([keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    model.compile(chain, "mse")
    return model


@pytest.mark.parametrize(("degree", "rows", "batch"), [(3, 200, 20), (9, 30, 10)])
def test_samples_follow_the_closed_form_posterior(rng, degree, rows, batch):
    # The squared error is the negative log-likelihood at a noise variance of 1/2.
    x = rng.uniform(-1, 1, rows)
    terms, shown = polyvander(x, degree), polyvander(np.linspace(-1, 1, 40), degree)
    y = 3 * np.sin(3 * x) + rng.normal(0, 0.5**0.5, rows)
    covariance = np.linalg.inv(2 * terms.T @ terms + np.eye(degree + 1) / 25)
    mean = shown @ covariance @ (2 * terms.T @ y + 1 / 25)
    spread = np.sqrt(np.vecdot(shown @ covariance, shown))
    chain = Langevin(rows, prior_mean=1, prior_sigma=5, n_samples=1_000, seed=0)
    settings = {"steps_per_epoch": chain.steps, "batch_size": batch, "seed": 0, "verbose": 0}
    moe.training.fit(linear_model(chain), terms, y[:, None], **settings)
    curves = chain.samples() @ shown.T
    assert np.mean(np.abs(curves.mean(axis=0) - mean) / spread) < 0.1
    assert np.mean(np.abs(curves.std(axis=0) / spread - 1)) < 0.1


def test_a_large_model_samples_its_prior_where_the_data_say_nothing():
    chain = Langevin(10, prior_sigma=2, warm_up=0, thin=500, n_samples=10, seed=0)
    data = np.zeros((10, 400)), np.zeros((10, 1))
    moe.training.fit(linear_model(chain), *data, steps_per_epoch=chain.steps, verbose=0)
    assert chain.samples().std() == pytest.approx(2, rel=0.07)


def test_a_saved_chain_goes_on_as_if_unbroken(rng, tmp_path):
    x, settings = rng.normal(size=(16, 2)), {"epochs": 6, "shuffle": False, "verbose": 0}
    model = linear_model(Langevin(16, warm_up=2, burn_in=2, thin=2, n_samples=3, seed=0))
    with pytest.raises(ValueError, match="no sample yet"):
        model.optimizer.samples()
    model.fit(x, x[:, :1], **settings)
    model.save(tmp_path / "chain.keras")
    copy = keras.saving.load_model(tmp_path / "chain.keras")
    for each in (model, copy):
        each.fit(x, x[:, :1], **settings)
    samples, current = model.optimizer.samples(), model.get_weights()[0]
    assert samples.shape == (3, 2) and (copy.optimizer.samples() == samples).all()
    assert (samples[-1] == current.ravel()).all()
    visited = [model.get_weights()[0].ravel() for _ in model.optimizer.each_sample()]
    assert (visited == samples).all() and (model.get_weights()[0] == current).all()


def test_a_chain_that_diverges_names_the_step_size():
    chain, x = Langevin(4, warm_up=0), np.full((4, 1), 1e30)
    with pytest.raises(FloatingPointError, match="step_size=0.02"):
        moe.training.fit(linear_model(chain), x, x, epochs=2, verbose=0)


def test_r_hat_tells_chains_that_differ_or_drift(rng):
    draws = rng.normal(size=(4, 500, 3))
    draws[0, :, 1] += 3
    draws[:, :, 2] += np.linspace(0, 6, 500)
    # Half chains with means 3, 3 and six of 0 have a variance of 27/14 between them.
    assert split_r_hat(draws) == pytest.approx([1, (1 + 27 / 14) ** 0.5, 1.57], abs=0.06)


def mixed_draws(rng, draws, rank):
    """Four mixed chains' predictions on 200 rows, which follow from `rank` sampled weights."""
    directions = rng.normal(size=(rank, 200))
    return (rng.normal(size=(4, draws, rank)) @ (directions / np.hypot.reduce(directions)))[
        ..., None
    ]


def agree(draws):
    return "they agree" in convergence_line(judge_convergence([draws]))


@pytest.mark.parametrize(("draws", "rank"), [(12, 2), (12, 50), (100, 2)])
def test_mixed_chains_agree_and_one_that_is_off_on_a_few_rows_does_not(rng, draws, rank):
    trials = [mixed_draws(rng, draws, rank) for _ in range(100)]
    assert np.mean([agree(trial) for trial in trials]) >= 0.9
    for rows, shift, stretch in [(67, 10, 1), (4, 4, 1), (20, 0, 20)]:
        passed = []
        for trial in map(np.copy, trials):
            trial[0, :, :rows] = stretch * trial[0, :, :rows] + shift
            passed.append(agree(trial))
        assert np.mean(passed) <= 0.02


def test_a_verdict_needs_evidence_and_says_what_the_samples_are_worth(rng):
    lone = convergence_line(judge_convergence([mixed_draws(rng, 400, 2)[:1]]))
    assert "too few chains" in lone and "ensemble" in lone
    assert not any(agree(mixed_draws(rng, 4, 2)) for _ in range(20))
    old = moe.load(Path(__file__).parents[1] / "models" / "sampled-1.keras").convergence_
    assert "differ" in convergence_line({**old, "r_hat": 1.0})


def test_langevin_doubts_in_a_gap_and_predicts_new_rows(rng):
    # Rounding changes a chain as another seed does, so the bounds hold for each of eight seeds.
    (x, y), (new_x, new_y) = with_a_gap(40, rng), with_a_gap(1_000, rng)
    model = moe.MoERegressor(posterior="langevin", random_state=0).fit(x, y)
    at, gap = model.predict_distribution, np.linspace(-0.5, 0.5, 20)[:, None]
    assert np.sqrt(at(gap).model_var()).mean() > 2.5 * np.sqrt(at(x).model_var()).mean()
    assert at(new_x).logpdf(new_y).mean() > 0.3
    assert 0.005 < np.median(at(x).noise_var()) < 0.06
    assert model.convergence_["chains"] == 4 and 0.9 < model.convergence_["r_hat"] < 2


def test_error_bars_cover_where_a_chain_fits_the_noise_of_a_small_table(rng):
    x = rng.normal(size=(3_300, 5))
    y = x[:, 0] + rng.normal(size=3_300)
    model = moe.MoERegressor(posterior="langevin", **SMALL | {"recipe": "exact", "effort": 0.5})
    covered = []
    # One fit calibrates on 90 rows, so its coverage alone scatters by 0.03.
    for seed in range(3):
        d = model.set_params(random_state=seed).fit(x[:300], y[:300]).predict_distribution(x[300:])
        covered.append(np.abs(y[300:] - d.mean()) < 1.645 * d.std())
    assert 0.85 < np.mean(covered) < 0.95


def test_a_sampled_line_has_the_textbook_error_bars(rng):
    x = rng.normal(size=(400, 1))
    y = 2 * x[:, 0] + rng.normal(0, 0.5, 400)
    model = moe.MoERegressor(1, hidden=(), posterior="langevin", random_state=0).fit(x, y)
    at = np.array([-2.0, 0, 2])
    spread = np.sqrt(model.predict_distribution(at[:, None]).model_var())
    np.testing.assert_allclose(spread, 0.5 * np.sqrt((1 + at**2) / 400), rtol=0.2)
    assert model.coef_[0, 0] == pytest.approx(np.polyfit(x[:, 0], y, 1)[0], abs=0.01)
    assert model.convergence_["agree"]


@pytest.mark.parametrize("posterior", ["langevin", "dropout"])
def test_a_posterior_repeats_and_is_saved_whole(posterior, rng, tmp_path):
    x, y = with_a_gap(600, rng)
    model, again = (moe.MoERegressor(posterior=posterior, **SMALL).fit(x, y) for _ in range(2))
    model.save(tmp_path / "model.keras")
    d = model.predict_distribution(x)
    for other in (model, again, moe.load(tmp_path / "model.keras")):
        assert (other.predict_distribution(x).model_var() == d.model_var()).all()
        assert other.findings_ == model.findings_
    assert len(np.unique(model.model_.stack.numpy(), axis=0)) > 35 and model.model_.size == 48
    assert np.sqrt(np.mean((d.mean() - y) ** 2)) < 0.15
    mixed = (model.predict_gate(x) * model.predict_experts(x)).sum(axis=1)
    np.testing.assert_allclose(mixed, d.mean(), atol=1e-10)
    classifier = moe.MoEClassifier(posterior=posterior, n_networks=1, **SMALL).fit(x, y > 0)
    assert classifier.score(x, y > 0) > 0.9


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"posterior": "dropout", "dropout": 0}, "dropout above 0"),
        ({"posterior": "dropout", "hidden": ()}, "dropout acts on hidden"),
        ({"posterior": "langevin", "step_size": 50}, "step_size"),
        ({"posterior": "langevin", "loss": "cooperative"}, "loss="),
        ({"posterior": "langevin", "top_k": 2}, "top_k"),
        ({"posterior": "langevn"}, 'mean "langevin"'),
    ],
)
def test_impossible_settings_are_named(settings, named, rng):
    with pytest.raises(ValueError, match=named):
        moe.MoERegressor(**settings).fit(*with_a_gap(40, rng))
