from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from scipy.stats import binom

import moe
from moe.cli import main
from moe.estimators.base import fit_model_templates
from moe.evaluation import Events, composition
from moe.io.model_file import _migrate_from_1
from moe.physics.composition.goodness import compute_goodness
from moe.tables import Sample

CENTRES, CLASSES = np.array([-1.2, 0.0, 1.2]), ["light", "middle", "heavy"]
TRAINING = np.array([0.5, 0.3, 0.2])


def events(fractions, rows, rng):
    """Overlapping Gaussian classes, seen by the exact classifier. `values` depend on the class."""
    true = rng.choice(3, rows, p=fractions)
    x = rng.normal(CENTRES[true, None], 1, (rows, 2))
    logits = np.log(TRAINING) - 0.5 * ((x[..., None] - CENTRES) ** 2).sum(axis=1)
    return Events(softmax(logits, axis=1), true=true, values=x[:, 0])


def test_fractions_are_unbiased_and_their_intervals_cover(rng):
    errors, covered = [], []
    for _ in range(80):
        true = rng.dirichlet(np.ones(3))
        fit = composition(events(true, 1_000, rng), CLASSES, TRAINING)
        errors.append(fit.fraction - true)
        covered.append((fit.low <= true) & (true <= fit.high))
    assert list(fit) == ["class", "fraction", "low", "high"]
    assert np.abs(np.mean(errors, axis=0)).max() < 0.012
    assert 0.58 < np.mean(covered) < 0.8


def test_with_a_perfect_classifier_the_interval_is_binomial():
    fit = composition(Events(np.eye(3)[[0] * 300 + [1] * 700]), CLASSES, TRAINING)
    error = binom.std(1_000, 0.3) / 1_000
    np.testing.assert_allclose(
        fit.iloc[0, 1:].astype(float), [0.3, 0.3 - error, 0.3 + error], atol=5e-4
    )
    np.testing.assert_allclose(fit.iloc[2, 1:].astype(float), [0, 0, 0.5 / 1_000], atol=5e-5)


def test_bins_of_an_observable_take_their_own_simulated_shares(rng):
    measured = events([0.2, 0.3, 0.5], 40_000, rng)
    # The reference is mixed differently from the training rows, which must not matter.
    fit = composition(measured, CLASSES, events([0.3, 0.4, 0.3], 100_000, rng), [-9, 0, 9, 10])
    low = measured[measured.values < 0]
    true = np.bincount(low.true) / len(low.true)
    np.testing.assert_allclose(fit.fraction[:3], true, atol=0.025)
    assert np.abs(composition(low, CLASSES, TRAINING).fraction - true).max() > 0.1
    assert fit.bin_low.tolist() == [-9] * 3 + [0] * 3 + [9] * 3 and fit.fraction[6:].isna().all()


def test_weights_count_as_repeats(rng):
    rows, repeats = events(TRAINING, 500, rng), rng.integers(1, 4, 500)
    weighted = composition(Events(rows.probabilities, repeats), CLASSES, TRAINING)
    repeated = composition(rows[np.repeat(np.arange(500), repeats)], CLASSES, TRAINING)
    assert weighted.fraction.tolist() == pytest.approx(repeated.fraction.tolist(), abs=1e-4)


@pytest.fixture
def no_goodness(monkeypatch):
    """Saves the time of a test of the fit, in trials that look only at its intervals."""
    monkeypatch.setattr("moe.physics.composition.compute_goodness", lambda *_: np.nan)


def coverage(trials):
    return np.mean([(fit.low <= true) & (true <= fit.high) for fit, true in trials])


def miscalibrated(rows):
    return replace(rows, probabilities=softmax(2 * np.log(rows.probabilities) + [1, 0, 0], axis=1))


@pytest.mark.parametrize("rows", [300, 10_000])
def test_intervals_hold_the_statistics_of_the_simulation_for_any_classifier(rows, rng, no_goodness):
    def trial(true):
        measured, simulated = events(true, rows, rng), events(TRAINING, 1_000, rng)
        return composition(miscalibrated(measured), CLASSES, miscalibrated(simulated)), true

    assert 0.6 < coverage(trial(rng.dirichlet([2, 2, 2])) for _ in range(100)) < 0.76


def test_few_events_get_the_error_that_the_simulation_expects_or_no_fit(no_goodness):
    true = np.arange(10_000) % 2
    # These rows have no scatter of their own, while the simulation's is binomial.
    simulated, alike = Events(np.eye(2)[true], true=true), Events(np.full((20, 2), 0.5))
    fit = composition(alike, ["p", "Fe"], simulated)
    np.testing.assert_allclose((fit.high - fit.low) / 2, binom.std(20, 0.5) / 20, rtol=0.1)
    fit = composition(alike[np.arange(19)], ["p", "Fe"], simulated)
    assert fit[["fraction", "low", "high"]].isna().all(axis=None)


@pytest.mark.parametrize("follow", ["class", "observable"])
@pytest.mark.parametrize("templates", [False, True])
def test_intervals_cover_where_weights_follow_the_event(follow, templates, rng, no_goodness):
    def trial(true):
        rows = events(true, 2_000, rng)
        weights = np.where(rows.true == 2 if follow == "class" else rows.values > 1, 5, 1)
        kept = replace(rows, weights=weights)[rng.random(2_000) * weights < 1]
        priors = events(TRAINING, 5_000, rng) if templates else TRAINING
        return composition(kept, CLASSES, priors), true

    assert 0.6 < coverage(trial(np.array([0.4, 0.35, 0.25])) for _ in range(120)) < 0.76


def test_the_goodness_of_fit_passes_any_mixture_and_fails_other_probabilities(rng):
    mixtures = [rng.dirichlet(np.full(3, 0.5)) for _ in range(20)]
    p_values = [
        compute_goodness(events(f, 3_000, rng), events(TRAINING, 3_000, rng)) for f in mixtures
    ]
    assert np.sum(np.less(p_values, 0.05)) <= 2
    assert (
        compute_goodness(miscalibrated(events(TRAINING, 3_000, rng)), events(TRAINING, 3_000, rng))
        < 1e-6
    )


def test_a_reference_given_four_times_narrows_nothing(rng):
    measured, once = events(TRAINING, 20_000, rng), events(TRAINING, 500, rng)
    repeated = replace(once, groups=np.arange(500))[np.tile(np.arange(500), 4)]
    fits = [composition(measured, CLASSES, simulated) for simulated in (once, repeated)]
    assert all(fit.pop("p_value").min() > 0.05 for fit in fits)
    pd.testing.assert_frame_equal(*fits, atol=1e-3)


@pytest.fixture(scope="module")
def showers(tmp_path_factory):
    """Classes a and b differ in `size`, and so do their weights: a reference must have them."""
    folder, rng = tmp_path_factory.mktemp("composition"), np.random.default_rng(0)

    def draw(rows, share, shift):
        kind = np.where(rng.random(rows) < share, "a", "b")
        size = rng.normal(1.5 * (kind == "a") + shift)
        return pd.DataFrame({"size": size, "angle": rng.random(rows), "kind": kind})

    simulated = draw(6_000, 0.5, 0)
    # These weights move both classes down by 0.5.
    simulated["w"] = np.exp(-0.5 * (simulated["size"] - 1.5 * (simulated.kind == "a")))
    # Beyond the cut of training, measured events look nothing like the simulation.
    measured = draw(20_000, 0.3, -0.5).eval("size = size + 5 * (angle > 0.8)")
    simulated.assign(truth=1).rename(columns={"angle": "Ze"}).to_parquet(
        folder / "simulated.parquet"
    )
    measured.drop(columns="kind").to_parquet(folder / "measured.parquet")
    flags = "--target kind --weight w --where angle<=0.8&truth>0 --rename Ze=angle"
    flags += " --exclude truth --method median --experts 2 --effort 0.2"
    line = f"train {folder}/simulated.parquet {flags} --out {folder}/model.keras --logdir {folder}"
    assert main(line.split()) == 0
    return [folder / name for name in ("model.keras", "measured.parquet", "simulated.parquet")]


def test_a_model_remembers_its_weights_and_its_cut(showers, moe_command):
    model, measured, simulated = showers
    for flags in ([], ["--reference", simulated]):
        moe_command("composition", model, measured, *flags, "--out", "fit.csv")
        fit = pd.read_csv("fit.csv").iloc[0]
        assert fit.fraction == pytest.approx(0.3, abs=0.04) and 0.01 < fit.high - fit.low < 0.05
    moe_command("composition", model, measured, *flags, "--reweight", "none", "--out", "fit.csv")
    assert pd.read_csv("fit.csv").fraction[0] < 0.15


def test_a_model_that_lacks_something_says_what_to_pass(showers, moe_command):
    measured, simulated = showers[1], "simulated.csv"
    rows = pd.read_parquet(showers[2]).rename(columns={"Ze": "angle"}).eval("kind = kind == 'b'")
    rows.to_csv(simulated, index=False)
    model = moe.MoEClassifier(1, hidden=(), effort=0.1)
    model.fit(rows[["size", "angle"]], rows.kind, rows.w).save("python.keras")
    command = ["composition", "python.keras", measured, "--out", "fit.csv"]
    assert "--reference" in moe_command(*command, fails=True)
    command += ["--reference", simulated, "--where", "angle <= 0.8"]
    assert "--weight COL" in moe_command(*command, fails=True)
    moe_command(*command, "--weight", "w")
    assert pd.read_csv("fit.csv").fraction[0] == pytest.approx(0.3, abs=0.04)


def test_templates_come_from_networks_that_did_not_see_the_row_or_its_copies(showers, rng):
    x = pd.DataFrame(rng.normal(size=(400, 2)), columns=["size", "angle"])
    noise = Sample(x, pd.Series(rng.choice(["a", "b"], 400)))[np.tile(np.arange(400), 5)]
    model = moe.load(showers[0]).set_params(effort=2)
    model.recipe_ = "detailed"
    templates = fit_model_templates(model, noise)
    assert np.mean(templates.probabilities.argmax(axis=1) == templates.true) < 0.58
    assert len(set(templates.groups)) == 400


def test_format_1_shows_by_its_class_shares_whether_it_was_weighted():
    state = {"features": {"categories": {}}}
    weights = np.random.default_rng(0).random(3)
    for shares, flags in ((np.array([7, 11, 1_003]), {}), (weights, {"unknown_weights": True})):
        target = {"target": {"shares": (shares / shares.sum()).tolist()}}
        assert _migrate_from_1(state | target)["row_flags"] == flags


def test_classes_that_come_in_a_few_runs_are_seen_by_every_network(showers):
    model, rows = moe.load(showers[0]), pd.read_parquet(showers[2]).rename(columns={"Ze": "angle"})
    templates = fit_model_templates(
        model, Sample(rows[["size", "angle"]], rows.kind, groups=rows.kind)
    )
    assert np.mean(templates.probabilities.argmax(axis=1) == templates.true) > 0.7
