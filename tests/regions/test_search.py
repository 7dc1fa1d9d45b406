"""The search for regions, against formulas and planted answers. No network is trained."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import adjusted_rand_score

from moe.data.arguments import gather_rows
from moe.data.preparation import Preparation, prepare
from moe.layers import RegionManager
from moe.regions.choosing import find_regions
from moe.regions.experts import Problem
from moe.regions.linear import fit_linear_experts
from moe.regions.partition import Partition
from moe.regions.polishing import Mixture, Objective, Polish
from moe.regions.rows import Inputs, Rows
from moe.regions.terms import Terms


def find(x, y, count=None, weights=None, groups=None, seed=0, **columns):
    """The regions, and the one that each row lies in."""
    classify = np.asarray(y).dtype.kind != "f"
    gathered = gather_rows(x, y, weights, None, groups, classify, None)
    schema, rows = prepare(gathered, Preparation(classify), seed)
    n_classes = schema.target.units if classify else None
    regions = find_regions(Inputs(schema.features, **columns), rows, n_classes, count, seed)
    return regions, regions.partition.assign(schema.features.encode(x))


def plant(shape, count, rows, seed):
    """Regimes with their own slopes and a sine, among five irrelevant features."""
    rng = np.random.default_rng([seed, count])
    x = rng.normal(size=(rows, 9))
    table = pd.DataFrame(x).add_prefix("x")
    if shape == "wedges":
        regime = ((np.arctan2(x[:, 0], x[:, 1]) / (2 * np.pi) + 0.1) % 1 * count).astype(int)
    elif shape == "boxes":
        regime = np.where(x[:, 0] > 0.6, 0, 1 + np.digitize(x[:, 1], [-0.4, 0.5][: count - 2]))
    else:
        label = rng.integers(3 * count, size=rows)
        regime, table["kind"] = label % count, [f"k{k}" for k in label]
    slopes = 2 * np.linalg.qr(rng.normal(size=(4, 4)))[0]
    return table, np.vecdot(x[:, :4], slopes[regime]) + np.sin(2 * x[:, 2] + regime), regime


def make_tree(rng, n_columns=3):
    """A softmax of two planes, cut twice, with two of its regions merged."""
    planes = rng.normal(size=(4, n_columns + 1))
    return Partition.of_softmax(planes[:2]).split(0, planes[2]).split(2, planes[3]).merge(1, 3)


def test_a_gate_is_the_product_of_its_softmax_and_its_cuts(rng):
    x, tree = rng.normal(size=(50, 3)), make_tree(rng)
    u = tree.planes[:, :-1] @ x.T + tree.planes[:, -1:]
    (first, second), (a, b) = softmax(u[:2], axis=0), expit(u[2:])
    expected = [first * (1 - a), second + first * a * b, first * a * (1 - b)]
    np.testing.assert_allclose(tree.compute_gate(x), expected, atol=1e-6)

    filled, layer = tree.fill_to(4), RegionManager(4, 8)
    layer.build((None, 3))
    layer.set_partition(**vars(filled))
    np.testing.assert_allclose(np.exp(layer(x)).T, [*expected, np.zeros(50)], atol=1e-5)


def test_merging_undoes_a_split(rng):
    tree, x = make_tree(rng), rng.normal(size=(50, 3))
    undone = tree.split(1, rng.normal(size=4)).merge(1, 3)
    assert undone.planes.shape == tree.planes.shape
    np.testing.assert_allclose(undone.compute_gate(x), tree.compute_gate(x), atol=1e-6)


@pytest.mark.parametrize(("classify", "units"), [(False, 2), (True, 1), (True, 3)])
def test_the_gradient_of_the_polish_is_that_of_its_loss(rng, classify, units):
    x, tree = rng.normal(size=(400, 3)).astype("f"), make_tree(rng)
    target = np.eye(3)[:units, rng.integers(3, size=400)] if classify else rng.normal(size=(2, 400))
    rows = Rows(x, target.astype("f"), rng.uniform(0.5, 1.5, 400).astype("f"), classify)
    problem = Problem(rows, Terms.fit(x, np.arange(3), 1.0).add_bends(x, np.float32([[0, 1, 2]])))
    start = Mixture(tree, rng.normal(0, 0.3, (3, len(target), 9)))
    free = np.arange(4)[:, None] < np.full(3, 3)
    whiteners = problem.improve(tree.compute_gate(x), start.coefficients)[1]
    objective = Objective(problem, start, Polish(free, 2.0, whiteners, 1.0, 0.05, 1))
    point = rng.normal(0, 0.05, len(objective.origin))
    by_steps = [approx_fprime(point, lambda v: objective(v)[0], h) for h in (2e-3, -2e-3)]
    gradient = objective(point)[1]
    assert np.abs(gradient[:12]).max() > 0.01
    np.testing.assert_allclose(gradient, np.mean(by_steps, axis=0), atol=1e-3)


def test_linear_experts_are_ridge_and_logistic_regression(rng):
    x = rng.normal(2, 3, (3_000, 4)).astype("f")
    line, whole, ones = x @ [0.3, -0.2, 0, 0.1], Partition.whole(4), np.ones(3_000, "f")
    y = (line + rng.normal(0, 0.3, 3_000)).astype("f")
    [[found]], ridge = (
        fit_linear_experts(Rows(x, y[None], ones, False), whole, None),
        Ridge().fit(x, y),
    )
    np.testing.assert_allclose(found, [*ridge.coef_, ridge.intercept_], atol=2e-3)

    labels = line + rng.logistic(size=3_000) > 0
    [(no, yes)] = fit_linear_experts(Rows(x, np.float32([labels]), ones, True), whole, None)
    logistic = LogisticRegression().fit(x, labels)
    np.testing.assert_allclose(yes - no, [*logistic.coef_[0], *logistic.intercept_], atol=0.01)


@pytest.mark.parametrize("classify", [False, True])
def test_planted_regimes_are_found_and_counted(rng, classify):
    """The search misses about one table in ten, as docs/results.md says."""
    cases, n_found = [("wedges", 3), ("boxes", 4), ("text", 4), ("boxes", 2)], 0
    for (shape, count), seed in itertools.product(cases, range(2)):
        x, law, regime = plant(shape, count, 6_000 if classify else 2_000, seed)
        noise = rng.logistic(size=len(x))
        regions, found = find(x, 2 * law + noise > 0 if classify else law + 0.1 * noise)
        index = adjusted_rand_score(regime, found)
        n_found += regions.partition.n_regions == count and index > 0.9
        assert index > 0.7 and np.mean(regions.reproducibility) > 0.7
        assert (np.diff(np.bincount(found)) <= 40).all()
    assert n_found >= 7


@pytest.mark.parametrize("seed", range(2))
def test_noise_and_linear_targets_give_one_region(seed):
    rng = np.random.default_rng(seed)
    x, noise = rng.normal(size=(1_500, 8)), rng.normal(size=1_500)
    # The encoding takes this column in logarithms, which must not make a line look bent.
    x[:, 0] = np.exp(x[:, 0])
    line = x[:, :4] @ [1.0, -2, 0.5, 1] - 1
    for y in (noise, line, line + noise, noise > 0, line > 0, np.digitize(line + noise, [-1, 1])):
        assert find(x, y, seed=seed)[0].partition.n_regions == 1


@pytest.mark.parametrize("seed", range(3))
def test_one_wild_cell_makes_no_region(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(2_000, 5))
    y = x @ [1, 2, -1, 0.5, 0] + rng.normal(0, 0.3, 2_000)
    x[0, 1] = 9_999
    assert [find(x, t, seed=seed)[0].partition.n_regions for t in (y, y > 0)] == [1, 1]


def test_clusters_in_the_features_are_not_regions(rng):
    x = rng.normal(size=(1_500, 3)) + 8 * rng.integers(2, size=(1_500, 1))
    assert find(x, x @ [1.0, -1, 0.5] + rng.normal(0, 0.3, 1_500))[0].partition.n_regions == 1


def test_a_smooth_law_gives_the_same_zones_from_other_rows_and_seeds(rng):
    x = rng.normal(size=(4_000, 5))
    y = np.logaddexp(0, 2 * (x[:, 0] + x[:, 1])) + x[:, 2] + rng.normal(0, 0.5, 4_000)
    for seed in range(2):
        regions, found = find(x[seed::2], y[seed::2], seed=seed)
        evidence = pd.DataFrame(regions.evidence).query("chosen")
        assert evidence[["boundaries", "n_experts"]].to_numpy().tolist() == [["soft", 2]]
        assert adjusted_rand_score(x[seed::2, :2].sum(axis=1) > 0, found) > 0.8


def test_a_region_that_is_asked_for_in_vain_is_not_reproducible(rng):
    x = rng.normal(size=(1_500, 6))
    regions, found = find(x, rng.normal(size=1_500), count=3)
    assert len(np.unique(found)) == 3 and np.mean(regions.reproducibility) < 0.7


@pytest.mark.parametrize("rows", [3, 12, 60])
def test_any_rows_give_the_number_that_is_asked_for(rng, rows):
    for x in (rng.normal(size=(rows, 2)), np.ones((rows, 2))):
        regions, _ = find(x, rng.normal(size=rows), count=5, groups=np.zeros(rows))
        assert regions.partition.n_regions == 5 and len(regions.reproducibility) in (0, 5)
        assert np.isfinite(regions.partition.planes).all()


def test_the_manager_reads_only_the_columns_that_it_may(rng):
    x, law, _ = plant("boxes", 3, 1_500, seed=1)
    partition = find(x, law, manager_columns=(0, 5))[0].partition
    assert partition.n_regions == 2 and not np.delete(partition.planes, [0, 5, -1], axis=1).any()


def test_weights_say_which_rows_the_regions_are_for(rng):
    x, counts = rng.normal(size=(3_000, 4)), np.arange(3_000) % 2 == 0
    side = np.where(counts, x[:, 0], x[:, 1]) > 0
    y = np.where(side, x[:, 2], -x[:, 2]) + rng.normal(0, 0.1, 3_000)
    found = find(x, y, weights=np.where(counts, 1, 1e-3))[1]
    assert adjusted_rand_score(x[:, 0] > 0, found) > 0.9


def test_regimes_are_found_among_hundreds_of_features_and_with_many_targets(rng):
    x = rng.normal(size=(1_500, 300))
    side = x[:, 250] > 0
    y = np.where(side, x[:, 7], -x[:, 7])[:, None] * rng.normal(size=20)
    assert adjusted_rand_score(side, find(x, y + rng.normal(0, 0.2, y.shape))[1]) > 0.9
