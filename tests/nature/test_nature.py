"""The fit of nature's distribution, by trials in a small world whose ideal networks are known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from moe.nature import spectrum
from moe.nature.agreement import Agreement, Finding, check_agreement
from moe.nature.events import Measured, Simulated
from moe.nature.grid import Grid
from moe.nature.shift import Shift
from moe.parallel import serial_algebra

MASSES = np.array([0.0, 1.5, 3.0])
EDGES = np.linspace(0, 2, 11)
FINE = np.linspace(-1, 2, 3_001)


@pytest.fixture(autouse=True)
def few_replicas(monkeypatch):
    monkeypatch.setattr(spectrum, "_PAIRS", 25)
    with serial_algebra:
        yield


def make_law(shares=(1, 1, 1), slope=2.0, knees=(9, 9, 9), low=0.0, high=2.0):
    """Each class's share in every fine step of the target."""
    middles = FINE[1:] - 0.0005
    each = np.exp(-slope * middles - 1.5 * np.maximum(middles - np.c_[list(knees)], 0))
    each *= (middles > low) & (middles < high)
    each *= np.c_[list(shares)] / each.sum(axis=1, keepdims=True)
    return each / each.sum()


def draw(law, n, rng, masses=MASSES, shift=0.0):
    kind, step = np.divmod(rng.choice(law.size, rng.poisson(n), p=law.ravel()), law.shape[1])
    value = FINE[step] + 0.001 * rng.random(len(kind))
    size, mass, age = rng.normal([value, masses[kind], value], [[0.08], [1], [0.5]])
    x = pd.DataFrame({"size": size, "mass": mass, "age": age + shift})
    probabilities = softmax(-((mass[:, None] - masses) ** 2) / 2, axis=1)
    ones = np.ones(len(x))
    return Simulated(size, probabilities, ones, x, value, kind, np.arange(len(x)), ones > 0)


def hide(events):
    events = events[events.passed]
    return Measured(events.estimate, events.probabilities, events.weight, events.x)


def count_expected(law, n):
    each = n * law[:, 1_000:].reshape(3, 10, -1).sum(axis=2)
    return np.vstack([each.sum(axis=0), each])


def cut(events):
    """Its efficiency depends on both the target and the class."""
    return replace(events, passed=(events.x.age + 0.2 * events.x.mass > 0.2).to_numpy())


def test_counts_are_unbiased_and_their_intervals_cover(rng):
    ratios, covered, pulls = [], [], []
    for _ in range(14):
        law = make_law(rng.dirichlet([5, 5, 5]), 3.5, rng.uniform(0.3, 1.2, 3))
        simulated, measured = cut(draw(make_law(), 15_000, rng)), cut(draw(law, 40_000, rng))
        found, truth = (
            spectrum.unfold_counts(simulated, hide(measured), EDGES, 0),
            count_expected(law, 40_000),
        )
        np.testing.assert_allclose(found.count[0, :5], found.count[1:, :5].sum(axis=0))
        ratios.append(found.count[0, :5] / truth[0, :5])
        covered.append(((found.low <= truth) & (truth <= found.high))[:, :5])
        errors = np.sqrt(np.diag(found.covariance)).reshape(truth.shape)
        pulls.append(((found.count - truth) / errors)[:, :5])
    assert np.mean(ratios, axis=0) == pytest.approx(1, abs=0.025)
    assert 0.55 < np.mean(np.array(covered)[:, 0]) < 0.85 and 0.58 < np.mean(covered) < 0.8
    assert 0.75 < np.std(pulls) < 1.2


def test_bins_narrower_than_the_resolution_hold_the_events_that_occurred(rng):
    edges, measured = np.linspace(0.2, 1, 81), draw(make_law(slope=3), 30_000, rng)
    found = spectrum.unfold_counts(draw(make_law(), 30_000, rng), hide(measured), edges, 0)
    truth = np.histogram(measured.value, edges)[0]
    assert 0.53 < np.mean((found.low[0] <= truth) & (truth <= found.high[0])) < 0.82


def test_weights_and_reused_showers_widen_the_intervals_and_leave_the_counts(rng):
    simulated, measured = draw(make_law(), 5_000, rng), hide(draw(make_law(slope=3), 100_000, rng))
    once = spectrum.unfold_counts(simulated, measured, EDGES, 0)
    reused = simulated[np.repeat(np.arange(len(simulated)), 4)]
    doubled = replace(measured, weight=2 * measured.weight)
    found = spectrum.unfold_counts(replace(reused, weight=7 * reused.weight), doubled, EDGES, 0)
    assert found.count[0, :4] == pytest.approx(2 * once.count[0, :4], rel=0.03)
    assert np.mean(((found.high - found.low) / (once.high - once.low))[:, :4]) == pytest.approx(
        2, rel=0.2
    )


def test_events_from_below_the_simulation_do_not_flood_its_first_bins(rng):
    law = make_law(slope=3, low=-0.6)
    found = spectrum.unfold_counts(
        draw(make_law(), 30_000, rng), hide(draw(law, 200_000, rng)), EDGES, 0
    )
    assert found.count[0, 1:4] == pytest.approx(count_expected(law, 200_000)[0, 1:4], rel=0.05)


def test_a_sample_that_begins_and_ends_within_the_simulation(rng):
    law = make_law(slope=3, low=0.4, high=1.2)
    edges = np.append(EDGES, 2.2)
    found = spectrum.unfold_counts(
        draw(make_law(), 30_000, rng), hide(draw(law, 50_000, rng)), edges, 0
    )
    assert found.count[0, 2:6] == pytest.approx(count_expected(law, 50_000)[0, 2:6], rel=0.04)
    assert found.notes[0, -2:].tolist() == [spectrum.EMPTY, spectrum.OUTSIDE]
    assert (
        found.low[0, -2] == 0 and 1 < found.high[0, -2] < 3 and np.isnan(found.count[:, -1]).all()
    )


def test_classes_that_look_alike_get_no_confident_number(rng):
    masses, law = np.array([0.0, 0.0, 3.0]), make_law((6, 2, 2))
    simulated, measured = draw(make_law(), 30_000, rng, masses), draw(law, 50_000, rng, masses)
    found, truth = (
        spectrum.unfold_counts(simulated, hide(measured), EDGES, 0),
        count_expected(law, 50_000),
    )
    assert (found.notes[1:3, :4] == spectrum.UNSEPARATED).all() and (found.notes[3, :4] == "").all()
    assert found.count[3, :4] == pytest.approx(truth[3, :4], rel=0.1)


def check(simulated, measured):
    return check_agreement(simulated, hide(measured), Grid.for_spectrum(simulated, np.empty(0)))


def test_the_check_passes_any_spectrum_and_composition_and_names_a_shifted_feature(rng):
    laws = [
        make_law((1, 0, 0), 4),
        make_law((1, 5, 1), 0.5),
        make_law((1, 1, 4), 3, (0.2, 1, 9), 0.3),
    ]
    p_values = [
        check(draw(make_law(), 8_000, rng), draw(law, 4_000, rng)).p_value for law in laws * 6
    ]
    assert np.sum(np.less(p_values, 0.05)) <= 2 and 0.35 < np.mean(p_values) < 0.85
    shifted = check(draw(make_law(), 8_000, rng), draw(laws[2], 4_000, rng, shift=0.1))
    assert shifted.p_value < 1e-4 and shifted.findings[0].name.startswith("age")


def test_a_small_simulation_passes_and_events_from_elsewhere_get_no_verdict(rng):
    measured = draw(make_law(), 10_000, rng)
    assert sum(check(draw(make_law(), 300, rng), measured).fails for _ in range(6)) <= 1
    below = check(draw(make_law(), 8_000, rng), draw(make_law(low=-1, high=-0.4), 1_000, rng))
    assert np.isnan(below.p_value) and "100% of the measured events" in below.describe("It")


def test_the_check_sees_labels_and_blanks(rng):
    simulated, measured = draw(make_law(), 4_000, rng), draw(make_law(), 4_000, rng)
    for events, share in ((simulated, 0.1), (measured, 0.2)):
        events.x["site"] = np.where(rng.random(len(events)) < share, "north", "south")
        events.x["depth"] = np.where(rng.random(len(events)) < share, np.nan, 1.0)
    assert {one.name for one in check(simulated, measured).differences} == {"site", "depth"}


def without_classes(events):
    return replace(events, probabilities=np.ones((len(events), 1)), kind=0 * events.kind)


def test_the_weights_follow_a_planted_shift_and_stay_level_without_one(rng):
    def fit(slope):
        simulated, measured = (
            without_classes(draw(make_law(slope=s), 8_000, rng)) for s in (2, slope)
        )
        return Shift.fit(simulated, hide(measured), Grid.for_ratio(simulated))

    logs = np.log(fit(3.5).compute_factors(np.array([0.2, 0.6, 1.0]), None))
    assert np.diff(logs) == pytest.approx([-0.6, -0.6], abs=0.12)
    assert sum(fit(2).is_found for _ in range(20)) <= 1


def test_a_source_that_cannot_be_checked_ranks_last():
    checked = Agreement([Finding("x", 1e-9, 20.0, pd.DataFrame())], 0.0)
    assert Agreement([], 0.0).misfit > checked.misfit
