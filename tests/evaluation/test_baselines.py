import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from moe.evaluation.baselines import fit_trees
from moe.parallel import using_jobs
from moe.tables import Sample


@pytest.fixture(autouse=True)
def one_core():
    """OpenMP's threads would spin while the other tests hold the cores."""
    with threadpool_limits(1), using_jobs(1):
        yield


def test_the_trees_are_no_weaker_than_scikit_learns_defaults(wedges):
    x, y, _ = wedges(0, 4_000)
    x = pd.DataFrame(x).add_prefix("x")
    trees = fit_trees(Sample(x[:2_000], pd.Series(y[:2_000], name="y")), False, 0.25, 0)
    usual = HistGradientBoostingRegressor(random_state=0).fit(x[:2_000], y[:2_000])
    ours, theirs = trees.compute(x[2_000:])[:, 0], usual.predict(x[2_000:])
    assert np.std(ours - y[2_000:]) < 1.02 * np.std(theirs - y[2_000:])


def test_the_trees_read_labels_blanks_and_weights(rng):
    x = pd.DataFrame(
        {"site": rng.choice(["a", "b"], 2_000), "depth": rng.choice([1.0, np.nan], 2_000)}
    )
    x["noise"] = rng.normal(size=len(x))
    y = pd.Series(rng.choice(["no", "yes"], len(x)), name="y")
    favoured = (y == "yes") == ((x.site == "a") & x.depth.isna())
    trees = fit_trees(Sample(x, y, 1.0 + 3 * favoured), True, 0.1, 0)
    found = pd.Series(trees.compute(x)[:, 1]).groupby([x.site, x.depth.isna()]).mean()
    assert list(trees.classes_) == ["no", "yes"]
    assert found.tolist() == pytest.approx([0.2, 0.8, 0.2, 0.2], abs=0.07)
