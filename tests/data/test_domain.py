from functools import partial

import numpy as np
import pandas as pd
import pytest

from moe.data.domain import Domain
from moe.data.features import Features
from moe.data.vocabulary import Vocabulary
from moe.datasets import eas


@pytest.mark.parametrize("extra", [0, 6])
def test_rows_off_a_curved_ridge_are_outside_though_each_feature_is_in_range(rng, extra):
    def ridge(rows, offset=0.0):
        a = rng.uniform(-1.5, 1.5, rows)
        b = a**2 - 1 + rng.normal(0, 0.05, rows) + offset * (np.abs(a) < 0.5)
        return np.column_stack([a, b, rng.normal(size=(rows, extra))])

    domain = Domain.fit(ridge(10_000), 2 + extra)
    assert domain.contains(ridge(5_000)).mean() > 0.99
    lifted = ridge(2_000, offset=2.0)
    assert domain.contains(lifted[np.abs(lifted[:, 0]) < 0.5]).mean() < 0.05
    assert not domain.contains(ridge(100) + 10).any()


def test_showers_below_the_simulated_energies_are_outside():
    names = ["lgNe", "lgNmu", "Ze", "Age"]
    train, same, below = eas(), eas(kind="control"), eas(lg_energy=(13.6, 13.7))
    features = Features.fit(train[names], compress=True)
    domain = Domain.fit(features.encode(train), 4, train.lgE.to_numpy())
    assert domain.contains(features.encode(same)).mean() > 0.985
    assert domain.contains(features.encode(below)).mean() < 0.25


@pytest.mark.parametrize("shape", [(300, 50), (1_000, 200), (500, 1_000)])
@pytest.mark.parametrize("law", ["normal", "heavy", "counts"])
def test_few_fresh_rows_are_flagged_in_short_wide_tables(shape, law, rng):
    def draw(rows):
        size = (rows, shape[1])
        laws = {"normal": rng.normal, "heavy": partial(rng.standard_t, 3), "counts": rng.poisson}
        return pd.DataFrame(laws[law](size=size).astype(float)).add_prefix("x")

    train, fresh = draw(shape[0]), draw(1_000)
    features = Features.fit(train, compress=True)
    domain = Domain.fit(features.encode(train), shape[1])
    assert domain.contains(features.encode(fresh)).mean() > 0.98
    fresh["x7"] = 1e4 if law == "heavy" else 25
    assert not domain.contains(features.encode(fresh)).any()


def test_a_new_label_is_flagged_only_where_new_ones_are_rare(rng):
    def draw(rows):
        counts = {"site": 3, "town": 1_200, "name": 20_000}
        columns = {name: rng.integers(count, size=rows) for name, count in counts.items()}
        return pd.DataFrame(columns).map("label {}".format).assign(level=1.0)

    train, fresh = draw(12_000), draw(1_000)
    features = Features.fit(train, compress=True)
    vocabulary = Vocabulary.fit(features, train, np.zeros((len(train), 1)))

    def inside(rows):
        return vocabulary.contains(features, *features.parse(rows)).mean()

    assert inside(train) == 1 and inside(fresh) > 0.99
    for change in ({"site": "new"}, {"town": "new"}, {"level": 2.0}):
        assert inside(fresh.assign(**change)) == 0
