"""A fitted estimator checks the names and units of its input, and saves any valid argument."""

import warnings

import numpy as np
import pandas as pd
import pytest

import moe

QUICK = {"hidden": (), "effort": 0.02, "random_state": 0}


@pytest.fixture
def table(rng):
    x = pd.DataFrame(rng.normal(size=(60, 2)), columns=["a", "b"])
    return x, x.a + rng.normal(0, 0.3, 60)


def test_matching_by_position_warns(table):
    x, y = table
    named, unnamed = (moe.MoERegressor(1, **QUICK).fit(rows, y) for rows in (x, x.to_numpy()))
    with pytest.warns(UserWarning, match="does not have valid feature names.*a, b"):
        named.predict(x.to_numpy())
    with pytest.warns(UserWarning, match="has feature names"):
        unnamed.predict(x)
    with warnings.catch_warnings(action="error", category=UserWarning):
        np.testing.assert_allclose(named.predict(x[["b", "a"]]), unnamed.predict(x.to_numpy()))


@pytest.mark.parametrize("kind", ["Table", "QTable"])
def test_other_units_are_refused(table, kind, tmp_path):
    table_class = getattr(pytest.importorskip("astropy.table"), kind)
    x, y = table

    def create_table(unit):
        return table_class.from_pandas(x, units={"a": unit})

    moe.MoERegressor(1, **QUICK).fit(create_table("GeV"), y).save(tmp_path / "model.keras")
    model = moe.load(tmp_path / "model.keras")
    np.testing.assert_array_equal(model.predict(create_table("1000 MeV")), model.predict(x))
    with pytest.raises(ValueError, match='"a" is in TeV in X, but in GeV'):
        model.predict(create_table("TeV"))
    with pytest.raises(ValueError, match='"a" is in TeV in X, but in GeV'):
        model.fit(create_table("GeV"), y, gate_data=(create_table("TeV"), y))


@pytest.mark.parametrize("features", [range(2), {"a"}, {"b": 1}.keys(), pd.Series(["a"])])
def test_feature_collections_are_saved(table, features, tmp_path):
    model = moe.MoERegressor(2, manager_features=features, **QUICK).fit(*table)
    model.save(tmp_path / "model.keras")
    assert moe.load(tmp_path / "model.keras").manager_features == tuple(features)


def test_feature_iterator_is_refused(table):
    with pytest.raises(ValueError, match="manager_features .* not an iterator"):
        moe.MoERegressor(2, manager_features=iter(["a"]), **QUICK).fit(*table)
