import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.signal import find_peaks
from sklearn.metrics import adjusted_rand_score, log_loss
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import moe
from moe import limits
from moe.data.keys import spread_positions
from moe.parallel import as_only_thread

# Tests that share a design share its compiled program, so most use two features and these.
QUICK = {"n_networks": 1, "recipe": "plain", "effort": 0.4, "random_state": 0}


def curve(rows, seed=0):
    """y has a known mean and a noise that grows with b."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame({"a": rng.uniform(-2, 2, rows), "b": rng.uniform(0, 1, rows)})
    mean = np.sin(2 * x.a) + x.b
    return x, mean + rng.normal(0, 0.05 + 0.2 * x.b), mean


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.fixture(scope="module")
def default():
    x, y, _ = curve(1_500)
    return moe.MoERegressor(random_state=0).fit(x, y)


def test_the_defaults_find_the_mean_and_the_noise(default):
    x, y, mean = curve(4_000, seed=1)
    distribution = default.predict_distribution(x)
    assert rms(default.predict(x) - mean) < 0.045
    assert np.corrcoef(distribution.std(), x.b)[0, 1] > 0.85
    # The width is calibrated on 300 rows, whose own coverage has a standard error of 0.027.
    for level in (0.68, 0.9):
        low, high = distribution.interval(level)
        assert np.mean((y > low) & (y < high)) == pytest.approx(level, abs=0.07)


def test_many_networks_have_one_gate(default):
    x = curve(50, seed=1)[0]
    gate, experts = default.predict_gate(x), default.predict_experts(x)
    assert default.model_.size > 1 and gate.shape == experts.shape == (50, 3)
    np.testing.assert_allclose(gate.sum(axis=1), 1)
    np.testing.assert_allclose((gate * experts).sum(axis=1), default.predict(x), rtol=1e-10)
    np.testing.assert_allclose(
        default.predict_distribution(x).mean(), default.predict(x), rtol=1e-10
    )


def test_columns_are_matched_by_name_and_rows_do_not_affect_each_other(default):
    x = curve(3_000, seed=1)[0]
    expected = default.predict(x)
    assert (default.predict(x[["b", "a"]].assign(other="text")) == expected).all()
    np.testing.assert_allclose(default.predict(x.to_numpy()[7:8]), expected[7:8], atol=1e-6)
    with pytest.raises(ValueError, match='no column "b"'):
        default.predict(x[["a"]])


def test_saving_and_pickling_keep_every_answer(default, tmp_path):
    x = curve(20, seed=1)[0]
    default.save(tmp_path / "model.keras")
    for copy in (moe.load(tmp_path / "model.keras"), pickle.loads(pickle.dumps(default))):
        assert copy.get_params() == default.get_params()
        assert (copy.predict_distribution(x).std() == default.predict_distribution(x).std()).all()


@pytest.mark.parametrize("loss", ["cooperative", "specialising", "likelihood"])
def test_every_loss_gives_error_bars(loss):
    (x, y, _), (new_x, new_y, _) = curve(1_500), curve(2_000, seed=1)
    distribution = moe.MoERegressor(loss=loss, **QUICK).fit(x, y).predict_distribution(new_x)
    low, high = distribution.interval(0.68)
    assert np.mean((new_y > low) & (new_y < high)) == pytest.approx(0.68, abs=0.07)
    assert -distribution.logpdf(new_y).mean() < -0.25


def test_all_three_branches_of_the_inverted_sine_are_found(rng):
    # With noise up to 0.1 the branches would touch at x = 0.5, and the true density be flat.
    y = rng.random(1_500)
    x = np.column_stack(
        [y + 0.3 * np.sin(2 * np.pi * y) + rng.uniform(-0.05, 0.05, len(y)), rng.random(len(y))]
    )
    grid = np.linspace(0, 1, 201)
    density = (
        moe.MoERegressor(random_state=0).fit(x, y).predict_distribution([[0.5, 0.5]]).pdf(grid)
    )
    peaks = grid[find_peaks(density, prominence=0.3)[0]]
    np.testing.assert_allclose(peaks, [0.21, 0.5, 0.79], atol=0.08)


def test_weights_may_be_rescaled_and_zero_weight_rows_hold_anything(rng):
    x, y, _ = curve(600)
    weights = rng.random(600)
    expected = moe.MoERegressor(**QUICK).fit(x, y, weights).predict(x)
    junk = pd.DataFrame({"a": [1e20, np.inf], "b": [np.nan, -5.0]})
    model = moe.MoERegressor(**QUICK).fit(
        pd.concat([junk, x]), [np.nan, 1e9, *y], [0, 0, *(weights * 1e-7)]
    )
    assert (model.predict(x) == expected).all()


def test_weights_set_what_is_learned(rng):
    x = curve(1_000)[0]
    y = rng.integers(2, size=1_000)
    model = moe.MoERegressor(**QUICK).fit(x, y, np.where(y, 4.0, 1.0))
    assert model.predict(x).mean() == pytest.approx(0.8, abs=0.04)


def test_an_untidy_table_is_taken_as_it_comes(rng):
    n = 1_500
    x = pd.DataFrame(
        {
            "time": 1.7e9 + rng.uniform(0, 10, n),
            "wide": 10 ** rng.uniform(-8, 20, n),
            "tiny": rng.normal(0, 1e-8, n),
            "holed": np.where(rng.random(n) < 0.2, np.nan, rng.normal(size=n)),
            "site": rng.choice(["i", "I", None], n),
            "flag": rng.random(n) < 0.5,
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.random(n), "D"),
            "constant": 3.0,
        }
    )
    signal = (
        (x.time - 1.7e9) / 3
        + np.log10(x.wide) / 8
        + 1e8 * x.tiny
        + 2 * x.holed.isna()
        + 2 * (x.site == "I")
        + x.flag
    )
    x.loc[0, "tiny"] = 1e12
    y = np.column_stack([1.7e9 + signal, -1e-8 * signal])
    model = moe.MoERegressor(**{**QUICK, "effort": 1}).fit(x[:1_200], y[:1_200])
    errors = (model.predict(x[1_200:]) - y[1_200:]).std(axis=0) / y.std(axis=0)
    assert (errors < 0.1).all()
    assert model.predict_experts(x[:3]).shape == (3, model.n_experts_, 2)
    strange = x[1:3].assign(site="new", time=np.nan)
    assert np.isfinite(model.predict(strange)).all() and not model.in_range(strange).any()


def test_targets_are_not_clamped():
    x = curve(600)[0]
    model = moe.MoERegressor(**QUICK).fit(x, 3 * x.a)
    assert model.predict([[2.6, 0.5]])[0] > 6.3


@pytest.mark.parametrize("loss", ["auto", "cooperative", "specialising"])
def test_class_probabilities_are_calibrated(loss):
    def draw(rows, seed):
        x = curve(rows, seed)[0]
        chance = 1 / (1 + np.exp(-2 * x.a))
        return (
            x,
            np.where(np.random.default_rng(seed + 9).random(rows) < chance, "yes", "no"),
            chance,
        )

    (x, y, _), (new_x, new_y, chance) = draw(1_500, 0), draw(3_000, 1)
    y = y.astype(object)
    y[0] = "rare"
    model = moe.MoEClassifier(loss=loss, **QUICK).fit(x, y)
    found = model.predict_proba(new_x)
    assert model.classes_.tolist() == ["no", "rare", "yes"]
    assert log_loss(new_y, found, labels=model.classes_) < log_loss(new_y, chance) + 0.025
    mixed = (model.predict_gate(new_x)[..., None] * model.predict_experts(new_x)).sum(axis=1)
    np.testing.assert_allclose(mixed, found)


@pytest.mark.parametrize(("seed", "loss"), list(enumerate(["specialising", "likelihood"])))
def test_linear_experts_recover_planted_regimes(wedges, loss, seed):
    x, y, regime = wedges(seed)
    model = moe.MoERegressor(3, loss=loss, hidden=(), random_state=seed).fit(x, y)
    assert adjusted_rand_score(regime, model.predict_gate(x).argmax(axis=1)) > 0.9


def test_linear_coefficients_are_in_the_users_units(rng):
    x = pd.DataFrame({"mass": rng.uniform(1e3, 2e3, 1_000), "angle": rng.normal(0, 1e-3, 1_000)})
    y = np.where(x.mass < 1_500, 7 + 0.02 * x.mass, 100 - 0.04 * x.mass + 5e3 * x.angle)
    model = moe.MoERegressor(2, hidden=(), random_state=0).fit(x, y + rng.normal(0, 0.05, 1_000))
    table = model.coefficients().sort_values("intercept")
    np.testing.assert_allclose(table.intercept, [7, 100], atol=0.2)
    np.testing.assert_allclose(table.mass, [0.02, -0.04], atol=2e-4)
    np.testing.assert_allclose(table.angle, [0, 5e3], atol=20)
    np.testing.assert_allclose(
        x.to_numpy() @ model.coef_.T + model.intercept_, model.predict_experts(x), atol=1e-3
    )


def test_sources_give_frozen_experts_in_sorted_order_and_gate_data_picks_among_them():
    x, y, _ = curve(1_500)
    sources = np.where(np.arange(1_500) % 2, "up", "down")
    shifted = y + np.where(sources == "up", 1, -1)
    gate_x, gate_y, _ = curve(600, seed=1)
    gate_data = (gate_x, gate_y + np.sign(gate_x.a))
    model = moe.MoERegressor(**QUICK).fit(x, shifted, sources=sources, gate_data=gate_data)
    settings = {key: value for key, value in QUICK.items() if key != "n_networks"}
    committee = moe.CommitteeRegressor(rule="median", **settings).fit(x, shifted, sources=sources)
    experts = model.predict_experts(x)
    assert model.sources_ == ["down", "up"]
    assert (experts[:, 1] - experts[:, 0]).mean() == pytest.approx(2, abs=0.1)
    assert np.mean(model.predict_gate(x).argmax(axis=1) == (x.a > 0)) > 0.95
    np.testing.assert_allclose(experts, committee.predict_experts(x), atol=1e-5)
    np.testing.assert_allclose(committee.predict(x), np.median(experts, axis=1), atol=1e-5)


def test_a_manager_with_nothing_to_learn_stays_the_mean_committee():
    x, y, _ = curve(1_500)
    sources, flat = np.arange(1_500) % 2, 0
    settings = {key: value for key, value in QUICK.items() if key != "n_networks"}
    committee = moe.CommitteeRegressor(**settings).fit(x, y + 2 * sources - 1, sources=sources)
    for seed in range(4):
        # Midway between the members, with noise that a manager could only overfit.
        gate_x, gate_y, _ = curve(200, seed + 1)
        model = moe.MoERegressor(loss="cooperative", **QUICK)
        model.fit(x, y, sources=sources, experts=committee, gate_data=(gate_x, gate_y))
        flat += np.allclose(model.predict_gate(x), 0.5)
    assert flat >= 2


@pytest.mark.parametrize("seed", range(5))
def test_groups_stay_on_one_side_and_strata_are_spread(seed):
    rng = np.random.default_rng(seed)
    groups = np.sort(rng.integers(200, size=2_000))
    place = pd.Series(spread_positions(groups, groups < 50, rng))
    assert (place.groupby(groups).nunique() == 1).all()
    assert place.groupby(groups).first()[:50].lt(0.2).sum() in (9, 10)


def test_model_selection_tools():
    x, y, mean = curve(600)
    search = GridSearchCV(
        moe.MoERegressor(**QUICK), {"effort": [0.005, 0.4]}, cv=2, refit=False
    ).fit(x, y)
    assert search.best_params_ == {"effort": 0.4}
    pipeline = make_pipeline(StandardScaler(), moe.MoERegressor(**QUICK))
    assert rms(cross_val_predict(pipeline, x, y, cv=2) - mean) < 0.12


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": pd.DataFrame({"a": [np.inf] * 20})}, 'Column "a" holds infinite'),
        ({"X": pd.DataFrame({"a": [*range(19), "oops"]})}, "holds numbers, but also 'oops'"),
        ({"y": np.arange(19)}, "y has shape"),
        ({"y": [np.nan] * 20}, "y holds NaN"),
        ({"y": ["a"] * 20}, "one class"),
        ({"sample_weight": -np.ones(20)}, "Negative weights cancel"),
        ({"groups": [1]}, "groups has shape"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        moe.MoEClassifier().fit(**{"X": np.arange(20.0)[:, None], "y": np.arange(20) % 2, **change})


def test_input_past_a_limit_is_refused():
    rows = limits.CATEGORIES + 1
    labels, y = pd.DataFrame({"name": [f"row{k}" for k in range(rows)]}), np.arange(rows)
    with pytest.raises(ValueError, match='labels in column "name".*past the limit'):
        moe.MoERegressor().fit(labels, y)
    with pytest.raises(ValueError, match="Classes in y.*past the limit"):
        moe.MoEClassifier().fit(y[:, None], y % (limits.CLASSES + 1))
    with pytest.raises(ValueError, match="Features.*past the limit"):
        moe.MoERegressor().fit(np.ones((200, limits.FEATURES + 1)), y[:200])


def test_linear_experts_cover_fresh_rows_from_sixty_rows_up():
    covered = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(1_060, 5))
        y = x[:, 0] + rng.normal(size=1_060)
        model = moe.MoERegressor(hidden=(), random_state=seed).fit(x[:60], y[:60])
        low, high = model.predict_distribution(x[60:]).interval(0.9)
        covered.append((low < y[60:]) & (y[60:] < high))
    assert 0.85 < np.mean(covered) < 0.95


def test_a_blank_that_training_never_had_gets_no_confident_answer(default):
    x, y, _ = curve(2_000, seed=1)
    x.loc[1:, "a"] = np.nan
    frame = default.predict_frame(x)
    assert frame.iloc[0].notna().all() and frame.in_range.tolist() == [True] + [False] * 1_999
    assert frame[1:].drop(columns="in_range").isna().all(axis=None)
    found = default.predict_distribution(x)
    assert rms((found.mean() - y) / found.std()) == pytest.approx(1, abs=0.25)


def test_a_committee_lends_its_members_only_for_its_own_rows():
    (x, y, _), (other_x, other_y, _) = curve(600), curve(600, seed=1)
    committee = moe.CommitteeRegressor(2, hidden=(), effort=0.1).fit(x, y)
    model = moe.MoERegressor(hidden=(), effort=0.1)
    for arguments in ((other_x, other_y), (x, -y), (x, y, None, None, np.arange(600) // 3)):
        with pytest.raises(ValueError, match="fitted on other rows"):
            model.fit(*arguments, experts=committee)
    model.fit(x[::-1], y[::-1], experts=committee)
    np.testing.assert_allclose(model.predict_experts(x), committee.predict_experts(x), atol=1e-5)


def test_many_classes_are_predicted_in_small_blocks(rng):
    x = rng.normal(size=(4_000, 2))
    model = moe.MoEClassifier(16, hidden=(), effort=0.01).fit(x[:1_000], np.arange(1_000) % 500)
    tracemalloc.start()
    with as_only_thread():
        model.predict(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # All the experts' probabilities at once would take 256 MB, and pooling them thrice that.
    assert peak < 150e6
