"""What differs between pandas 2 and pandas 3 changes no result."""

import numpy as np
import pandas as pd
import pytest

import moe
from moe.data.columns import as_labels, as_numbers
from moe.data.keys import row_keys
from moe.data.loading import drop_shared_groups
from moe.data.repeats import rank_values
from moe.data.sample import Sample

pytestmark = pytest.mark.filterwarnings("error::FutureWarning")

BLANKS_AND_WORDS = pd.Series([None, np.nan, pd.NA, "None", "nan"], dtype=object)


def test_every_blank_is_one_value_and_no_word():
    assert as_labels(BLANKS_AND_WORDS).tolist() == ["", "", "", "None", "nan"]
    assert rank_values(BLANKS_AND_WORDS).tolist() == [0, 0, 0, 1, 2]
    rows = Sample(BLANKS_AND_WORDS.to_frame("site"), pd.Series(np.zeros(5)))
    assert pd.factorize(row_keys(rows, by_value=True))[0].tolist() == [0, 0, 0, 1, 2]


def test_a_blank_group_is_in_no_control_group():
    x, y = pd.DataFrame({"a": [1, 2, 3]}), pd.Series([1, 2, 3])
    train = Sample(x, y, groups=pd.Series([7, 8, np.nan]))
    control = Sample(x, y, groups=pd.Series(["7", "<NA>", "nan"]))
    assert drop_shared_groups(train, control, print).y.tolist() == [2, 3]


def test_a_column_may_be_blank_in_a_whole_chunk():
    full = pd.DataFrame({"site": pd.Categorical(["a", "b"]), "size": [1.0, 2.0]})
    blank = pd.DataFrame({"size": [None, None], "site": [np.nan, np.nan]})
    x = Sample.joined([Sample.numbered(0, full, [0, 1]), Sample.numbered(2, blank, [2, 3])]).x
    assert x.site.cat.codes.tolist() == [0, 1, -1, -1]
    np.testing.assert_array_equal(x["size"], [1, 2, np.nan, np.nan])


def test_dates_may_lie_beyond_the_range_of_nanoseconds():
    days = np.array(["1600-01-31", "9999-12-31"], "M8[s]")
    for column in (days, ["31/01/1600", "31/12/9999"]):
        np.testing.assert_array_equal(as_numbers(pd.Series(column)), days.astype(float))


def test_a_fit_leaves_the_users_frame_as_it_was(rng):
    frame = pd.DataFrame(
        {
            "a": np.where(rng.random(200) < 0.1, np.nan, rng.normal(size=200)),
            "site": rng.choice(np.array([" x", "y", None]), 200),
            "day": rng.choice(np.array(["31/01/2020", "01/02/2020", None]), 200),
            "y": rng.normal(size=200),
            "weight": rng.random(200),
            "run": rng.integers(0, 50, 200),
        },
        index=rng.permutation(200),
    )
    x = frame[["a", "site", "day"]]
    before = frame.copy(), x.copy()
    model = moe.MoERegressor(n_networks=1, recipe="plain", effort=0.1, random_state=0)
    model.fit(x, frame.y, sample_weight=frame.weight, groups=frame.run)
    assert model.predict_frame(x).index.equals(x.index)
    assert model.features_.categories == {"site": ["", "x", "y"]}
    for now, then in zip((frame, x), before, strict=True):
        pd.testing.assert_frame_equal(now, then, check_exact=True)
        assert not now.attrs


def test_big_endian_arrays_fit_as_others_do(rng):
    x, groups = rng.normal(size=(60, 2)), np.arange(60) // 2
    arrays = (x, (x[:, 0] > 0).astype(int), np.ones(60), groups % 2, groups)
    swapped = [array.astype(array.dtype.newbyteorder(">")) for array in arrays]
    model = moe.CommitteeClassifier(hidden=(), recipe="plain", effort=0.05, random_state=0)
    expected = model.fit(*arrays).predict_proba(x)
    np.testing.assert_array_equal(model.fit(*swapped).predict_proba(swapped[0]), expected)
