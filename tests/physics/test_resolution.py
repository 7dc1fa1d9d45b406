import numpy as np
import pytest
from scipy.special import ndtr

from moe.evaluation import bias_resolution, confusion_matrix, coverage, migration_matrix, pulls
from moe.physics.units import guess_units


@pytest.mark.parametrize(
    ("units", "scale"), [("linear", np.asarray), ("log10", np.log10), ("ln", np.log)]
)
def test_a_planted_bias_and_resolution_come_back_in_any_units(rng, units, scale):
    true, heavy = 10 ** rng.uniform(1, 3, 200_000), rng.random(200_000) < 0.5
    bias, resolution = np.where(heavy, -0.1, 0.05), np.where(true < 100, 0.15, 0.08)
    estimate = true * (1 + rng.normal(bias, resolution)).clip(0.01)
    by = np.where(heavy, "Fe", "p")
    table = bias_resolution(
        scale(true), scale(estimate), scale([10, 100, 1e3, 1e4]), units=units, by=by
    )
    filled = table[(table.group != "all") & (table.rows > 0)]
    np.testing.assert_allclose(filled.bias, [-0.1, -0.1, 0.05, 0.05], atol=0.004)
    np.testing.assert_allclose(filled.resolution, [0.15, 0.08] * 2, atol=0.003)
    assert table[table.rows == 0][["bias", "resolution"]].isna().all(axis=None) and len(table) == 9


def test_weights_count_as_repeats(rng):
    true, estimate, repeats = rng.random(300), rng.random(300), rng.integers(4, size=300)
    repeated, edges = [np.repeat(a, repeats) for a in (true, estimate)], [0.1, 0.5, 0.9]
    weighted = bias_resolution(true, estimate, edges, units="difference", weights=repeats)
    plain = bias_resolution(*repeated, edges, units="difference")
    assert weighted[["bias", "resolution"]].equals(plain[["bias", "resolution"]])
    np.testing.assert_allclose(
        migration_matrix(true, estimate, edges, repeats), migration_matrix(*repeated, edges)
    )
    np.testing.assert_allclose(coverage(true, repeats), coverage(repeated[0]))


def test_migration_counts_events_that_leave_the_bins():
    matrix = migration_matrix([0.5, 0.5, 0.5, 0.5, 3], [0.2, 1.5, -1, 9, 3], [0, 1, 2, 3])
    np.testing.assert_array_equal(
        matrix, [[0.25, 0.25, 0.25, 0, 0.25], [np.nan] * 5, [0, 0, 0, 1, 0]]
    )


def test_confusion():
    matrix = confusion_matrix(
        ["p", "p", "Fe"], ["p", "Fe", "Fe"], [3, 1, 1], classes=["p", "He", "Fe"]
    )
    np.testing.assert_array_equal(matrix, [[0.75, 0, 0.25], [np.nan] * 3, [0, 0, 1]])


def test_error_bars_that_are_half_too_small_are_seen(rng):
    found = pulls(rng.normal(0, 2, 100_000), np.zeros(100_000), np.ones(100_000))
    assert found.std() == pytest.approx(2, abs=0.02)
    assert coverage(ndtr(-found), levels=[0.9545]).coverage[0] == pytest.approx(0.6827, abs=0.01)


@pytest.mark.parametrize(
    ("name", "values", "units"),
    [
        *((name, [14, 15], "log10") for name in ("lgE", "lg_energy", "log10(E)", "true_lgE")),
        *(
            (name, [14, 15], "log10")
            for name in ("lgNe", "lgNmu", "log10_e", "lg(E/eV)", "lgE_true")
        ),
        *(
            (name, [14, 15], "linear")
            for name in ("lng", "LNG_price", "LOGIN_COUNT", "logo", "LGA")
        ),
        *((name, [14, 15], "linear") for name in ("lnkd", "logs", "backlog10", "log100", "blog")),
        *(
            (name, [14, 15], "difference")
            for name in ("logE", "log_price", "ln_amount", "LG_sales")
        ),
        *((name, [14, 15], "difference") for name in ("log2_fc", "energyLog", "sigma_lgE", "lge")),
        ("lnA", [0, 4], "ln"),
        *((name, [14, 15], "linear") for name in ("energy", "logins", "kiln")),
        ("energy", [1e-3, 1, 1e3], "linear"),
        ("accel", [-1, 2], "difference"),
    ],
)
def test_units_follow_from_the_name_or_the_sign(name, values, units):
    assert guess_units(name, values) == units


@pytest.mark.parametrize(("rows", "spread"), [(8, 0), (30, 0), (1_000, 0), (1_000, 1)])
def test_one_standard_error_holds_the_true_bias_and_resolution_two_times_in_three(
    rng, rows, spread
):
    true = np.repeat(np.arange(400) + 0.5, rows)
    weights = rng.lognormal(0, spread, len(true))
    estimate = true + rng.normal(0.3, 2, len(true))
    table = bias_resolution(true, estimate, range(401), units="difference", weights=weights)
    for name, truth in (("bias", 0.3), ("resolution", 2)):
        assert 0.55 < np.mean(abs(table[name] - truth) < table[f"{name}_error"]) < 0.78
