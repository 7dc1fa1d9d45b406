import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from moe.evaluation.predictions import Prediction
from moe.evaluation.scores import scores_of
from moe.evaluation.separation import describe_cuts, tabulate_calibration, tabulate_separation
from moe.physics.resolution import bias_resolution
from moe.tables import Sample


def separate(score, signal, weights=None, efficiency=0.8, **bins):
    rows = Sample.numbered(0, np.arange(len(score))[:, None] + 0.5, signal, weights)
    found = Prediction.of_classes(pd.DataFrame({False: 1 - score, True: score}))
    table = tabulate_separation({"m": found}, rows, [efficiency], **bins)
    return table[table["class"]]


@pytest.mark.parametrize("negative", [0, 0.15])
def test_intervals_hold_the_planted_truth(rng, negative):
    cut, held = 1 - norm.ppf(0.8), []
    truth = {"auc": norm.cdf(2**0.5), "cut": norm.cdf(cut), "background": norm.sf(cut + 1)}
    for _ in range(120):
        signal, weights = rng.random(800) < 0.4, np.where(rng.random(800) < negative, -1.0, 1.0)
        row = separate(norm.cdf(rng.normal(size=800) + 2 * signal - 1), signal, weights).iloc[0]
        held.append([row[f"{k}_low"] <= value <= row[f"{k}_high"] for k, value in truth.items()])
    assert np.mean(held, axis=0).min() > 0.89 and np.mean(held) < 0.99


def test_bins_weights_and_ties(rng):
    energy, signal, weights = rng.random(2_000), rng.random(2_000) < 0.5, rng.random(2_000)
    score = np.round(norm.cdf(rng.normal(size=2_000) + 3 * energy * signal - 1), 1)
    table = separate(score, signal, weights, energies=energy, edges=[0, 0.5, 1, 2])
    for row, own in zip(
        table.itertuples(), (energy < 9, energy < 0.5, energy >= 0.5), strict=False
    ):
        assert row.auc == pytest.approx(
            roc_auc_score(signal[own], score[own], sample_weight=weights[own])
        )
        kept, passing = (
            np.average(score[side] >= row.cut, weights=weights[side])
            for side in (own & signal, own & ~signal)
        )
        assert (row.kept, row.background) == pytest.approx((kept, passing)) and kept >= 0.8
    assert table.iloc[-1][["auc", "cut"]].isna().all()
    assert f"keeps {table.kept.iloc[0]:.1%} of True" in describe_cuts(table, "m")[0]


def test_negative_weights_subtract_a_background(rng):
    errors = np.concatenate([rng.normal(0.1, 0.2, 20_000), rng.normal(-0.5, 0.5, 20_000)])
    weights, truth = np.repeat([1.0, -1.0], [30_000, 10_000]), rng.uniform(1, 2, 40_000)
    rows = Sample.numbered(0, truth[:, None], truth, weights)
    low, high = scores_of(Prediction(truth + errors), rows)["rmsd"].interval
    assert low < np.hypot(0.1, 0.2) < high < 0.3
    found = bias_resolution(truth, truth + errors, [1, 2], units="difference", weights=weights)
    assert found.iloc[0][["bias", "resolution"]].tolist() == pytest.approx([0.1, 0.2], abs=0.01)


def test_calibration_shows_a_planted_overconfidence(rng):
    score = rng.random(40_000)
    rows = Sample.numbered(0, score[:, None], rng.random(40_000) < 0.25 + score / 2, None)
    found = Prediction.of_classes(pd.DataFrame({False: 1 - score, True: score}))
    table = tabulate_calibration({"m": found}, rows).query("`class`")
    truth = 0.25 + table.probability / 2
    np.testing.assert_allclose(table.probability, np.arange(0.05, 1, 0.1), atol=0.002)
    assert ((table.share_low < truth) & (truth < table.share_high)).sum() >= 8
    assert (table.share_high - table.share_low).max() < 0.04
