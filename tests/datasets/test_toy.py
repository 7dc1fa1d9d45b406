import numpy as np
import pytest

from moe.datasets import toy
from moe.datasets.toy_problem import FEATURES, bayes_estimate, region


def test_training_sets_follow_their_laws():
    frame = toy(300_000)
    means = frame.groupby("source").M.mean()
    np.testing.assert_allclose(means, [1 - 5 / np.expm1(5), 2.5, 3.75], atol=0.01)
    assert (frame.x3 - frame.M).std() == pytest.approx(1, abs=0.01)


def test_the_control_set_has_each_source_in_its_own_range():
    frame = toy(200_000, kind="control")
    assert len(frame) == 200_000
    assert (frame.source.factorize(sort=True)[0] == region(frame.M)).all()
    np.testing.assert_allclose(
        np.bincount(region(frame.M)) / len(frame), [0.390, 0.273, 0.337], atol=0.004
    )


@pytest.mark.parametrize(
    ("prior", "rmsd"),
    [
        ("exponential", 0.4301),
        ("gaussian", 0.4608),
        ("power", 0.4865),
        ("pooled", 0.3987),
        ("control", 0.3955),
    ],
)
def test_ideal_estimators_reach_their_limits(prior, rmsd):
    frame = toy(400_000, kind="control")
    errors = bayes_estimate(frame[list(FEATURES)], prior) - frame.M
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(rmsd, abs=0.0015)


def test_seeds():
    assert toy(50, seed=1).equals(toy(50, seed=1))
    assert not np.isin(toy(50, seed=1).x1, toy(50, seed=2).x1).any()
