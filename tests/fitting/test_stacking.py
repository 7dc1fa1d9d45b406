import numpy as np
import pytest
from scipy.special import softmax

from moe.fitting.stacking import Recalibration, combine_constantly, fit_log_weights


@pytest.mark.parametrize("seed", range(5))
def test_constant_weights_are_the_weighted_least_squares_ones(seed):
    rng = np.random.default_rng(seed)
    y, weights = rng.normal(size=(2_000, 1)), rng.random(2_000)
    errors = rng.normal(size=(2_000, 4)) * rng.uniform(0.5, 2, 4)
    best = np.linalg.solve(errors.T @ (weights[:, None] * errors), np.ones(4))
    found = np.exp(fit_log_weights((y + errors)[..., None], y, weights, classify=False))
    assert found == pytest.approx(best / best.sum(), abs=2e-3)


def test_class_weights_recover_a_planted_mixture(rng):
    experts = softmax(3 * rng.normal(size=(20_000, 2, 3)), axis=2)
    mixed = np.einsum("k,rkc->rc", [0.7, 0.3], experts)
    y = (np.log(mixed) + rng.gumbel(size=mixed.shape)).argmax(axis=1)[:, None]
    found = np.exp(fit_log_weights(experts, y, np.ones(len(y)), classify=True))
    assert found == pytest.approx([0.7, 0.3], abs=0.02)


def test_the_others_share_the_weight_of_an_expert_that_abstains():
    outputs = np.array([[[1.0], [np.nan], [4.0]]])
    assert combine_constantly(outputs, np.log([0.2, 0.7, 0.1])) == pytest.approx(2)


def test_recalibration_undoes_overconfidence_and_leaves_right_probabilities_alone(rng):
    logits, weights = rng.normal(size=(5_000, 3)), np.ones(5_000)
    y, truth = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)[:, None], softmax(logits, 1)
    bold = softmax(2 * logits + np.array([1, 0, 0]), axis=1)
    assert np.abs(Recalibration.fit(bold, y, weights)(bold) - truth).mean() < 0.015
    np.testing.assert_allclose(Recalibration.fit(truth, y, weights)(truth), truth, atol=1e-9)
