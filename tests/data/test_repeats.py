"""Copies of a row count once, and rows that repeat by chance count each time."""

import numpy as np
import pandas as pd
import pytest

import moe
from moe.data.folds import fold_numbers
from moe.data.keys import row_keys
from moe.data.repeats import number_observations, repeats_are_copies
from moe.evaluation.splits import drop_seen_rows
from moe.tables import Sample

QUICK = {"n_networks": 1, "recipe": "plain", "effort": 0.4, "random_state": 0}

TABLES = {
    "continuous": lambda rng, n: (rng.normal(size=(n, 5)), rng.normal(size=n)),
    "one feature, two classes": lambda rng, n: (rng.normal(size=(n, 1)), rng.integers(2, size=n)),
    "rounded": lambda rng, n: (rng.normal(size=(n, 6)).round(1), rng.integers(2, size=n)),
    "bits, noisy target": lambda rng, n: (rng.integers(2, size=(n, 10)), rng.normal(size=n)),
}


def count_observations(x, y):
    return len(np.unique(number_observations(x, y)))


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("rows", [40, 1_000])
def test_copies_are_one_observation_however_many_there_are(table, rows, rng):
    x, y = TABLES[table](rng, rows)
    for times in (2, 4, rng.integers(1, 4, rows)):
        original = rng.permutation(np.repeat(np.arange(rows), times))
        numbers = number_observations(x[original], y[original])
        assert len(np.unique(numbers)) == len(set(zip(numbers, original, strict=True))) == rows


@pytest.mark.parametrize("rows", [200, 5_000])
@pytest.mark.parametrize("target", ["noisy class", "exact class", "exact number"])
def test_a_few_discrete_columns_keep_every_row(rows, target, rng):
    x = pd.DataFrame(rng.integers(3, size=(rows, 3))).assign(site=rng.choice(["a", "b"], rows))
    y = {
        "noisy class": rng.random(rows) < (1 + x[0]) / 4,
        "exact class": (x[0] + x[1]) % 2,
        "exact number": rng.normal(size=(3, 3, 3))[x[0], x[1], x[2]],
    }[target]
    assert count_observations(x, y) == rows and not repeats_are_copies(x, y)


def test_a_discrete_table_given_twice_counts_once(rng):
    x, y = rng.integers(2, size=(1_000, 9)), rng.integers(2, size=1_000)
    once = count_observations(x, y)
    assert count_observations(np.tile(x, (2, 1)), np.tile(y, 2)) == once > 980
    rows = [*range(1_000), *range(1_000), 5]
    assert count_observations(x[rows], y[rows]) <= once + 1


@pytest.mark.parametrize("rows", [60, 600])
def test_copies_in_any_order_give_the_fit_of_their_weights(rows, rng):
    x, times = rng.normal(size=(rows, 2)), rng.integers(0, 4, rows)
    y, copies = x[:, 0] + rng.normal(size=rows), rng.permutation(np.repeat(range(rows), times))
    weighted = moe.MoERegressor(**QUICK).fit(x, y, times).predict_frame(x)
    copied = moe.MoERegressor(**QUICK).fit(x[copies], y[copies]).predict_frame(x)
    pd.testing.assert_frame_equal(copied, weighted)


def test_error_bars_cover_fresh_rows_after_training_on_copies(rng):
    x, y = rng.normal(size=(5_000, 2)), rng.normal(size=5_000)
    model = moe.MoERegressor(**QUICK | {"recipe": "detailed"})
    model.fit(np.tile(x[:2_000], (3, 1)), np.tile(y[:2_000], 3))
    low, high = model.predict_distribution(x[2_000:]).interval(0.9)
    assert 0.85 < np.mean((low < y[2_000:]) & (y[2_000:] < high)) < 0.95


def test_copies_share_a_fold_and_a_key_whatever_their_source_or_group(rng):
    x, y = TABLES["continuous"](rng, 250)
    x, y, original = np.tile(x, (4, 1)), np.tile(y, 4), np.tile(range(250), 4)
    for roles in ((), (None, np.repeat(range(4), 250)), (None, None, np.arange(1_000) // 2)):
        folds = fold_numbers(Sample.numbered(0, x, y, *roles), 5, False, 0)
        assert (pd.Series(folds).groupby(original).nunique() == 1).all() and len(set(folds)) == 5
    assert len(set(row_keys(Sample.numbered(0, x, y), repeats_are_copies(x, y)))) == 250


def test_control_rows_that_were_trained_on_are_not_scored(rng):
    rows = Sample.numbered(0, *TABLES["continuous"](rng, 300))
    control, (line,) = drop_seen_rows(rows[150:], rows[:200], rows[290:])
    assert control.y.index.tolist() == list(range(200, 290)) and "60 control rows" in line
    assert "training errors" in drop_seen_rows(rows[:50], rows)[1][0]


def test_draws_from_a_catalogue_keep_every_row_though_its_columns_are_related(rng):
    item = rng.integers(300, size=3_000)
    labels = pd.DataFrame({"item": item, "shelf": item % 20}).map("no. {}".format)
    for x in (labels, labels[["item"]], rng.integers(8, size=(300, 6))[item]):
        assert count_observations(x, rng.normal(size=300)[item]) == 3_000


@pytest.mark.parametrize(("rows", "times"), [(20, 10), (50, 30), (100, 50), (2_000, 10)])
def test_many_copies_of_continuous_rows_are_still_copies(rows, times, rng):
    x, y = TABLES["continuous"](rng, rows)
    assert count_observations(np.tile(x.round(2), (times, 1)), np.tile(y, times)) == rows
