"""Weights decide the answer at each point, and leave no region unlearned."""

import numpy as np
import pandas as pd
import pytest

import moe
from moe.data import stream
from moe.data.lifting import Lift
from moe.datasets import eas, spectrum_weights
from moe.tables import Stream

QUICK = {"n_networks": 1, "recipe": "plain", "effort": 0.5, "random_state": 0}
FEATURES = ["lgNe", "lgNmu", "Ze", "Age", "Nh"]


@pytest.mark.parametrize("streamed", [False, True])
def test_a_steep_spectrum_is_learned_in_every_decade(streamed, monkeypatch):
    monkeypatch.setattr(stream, "_SURVEYED_ROWS", 5_000)
    rows, new = (eas(10_000, spectrum=1, lg_energy=(14, 18), seed=seed) for seed in (0, 1))
    arrays = rows[FEATURES], rows.lgE, spectrum_weights(rows.lgE, 1, 2.7)
    model = moe.MoERegressor(**QUICK).fit(*([Stream([arrays])] if streamed else arrays))
    found = model.predict_distribution(new)
    checks = {"bias": found.mean() - new.lgE, "covered": abs(2 * found.cdf(new.lgE) - 1) < 0.9}
    by_decade = pd.DataFrame(checks).groupby(new.lgE // 1).mean()
    assert (by_decade.bias.abs() < 0.05).all() and (by_decade.covered > 0.85).all()


def test_lifting_evens_out_regions_and_keeps_the_ratios_within_each(rng):
    x, heavy = rng.random((20_000, 2)), rng.random(20_000) < 0.5
    weight = 10 ** (-6 * x[:, 0]) * np.where(heavy, 4, 1)
    weight, half = weight / weight.mean(), rng.random(20_000) < 0.5
    lifted = weight * Lift.fit(x, weight, half)(x, half)
    for region in np.arange(2, 5)[:, None] == (5 * x[:, 0]).astype(int):
        assert lifted[region].mean() == pytest.approx(0.5, rel=0.2)
        assert np.average(heavy[region], weights=lifted[region]) == pytest.approx(0.8, abs=0.025)


def test_one_linear_expert_is_weighted_least_squares(rng):
    x = rng.uniform(-1, 1, (1_000, 1))
    y, weight = np.abs(x[:, 0]) + rng.normal(0, 0.1, 1_000), np.where(x[:, 0] > 0, 1e4, 1)
    model = moe.MoERegressor(1, hidden=(), loss="cooperative", random_state=0).fit(x, y, weight)
    assert model.coef_[0, 0] == pytest.approx(1, abs=0.05)
