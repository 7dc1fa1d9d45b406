"""A feature is read alike in training, in `predict`, in `moe predict` and by the ONNX graph."""

import datetime
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import moe
from moe.data.features import Features
from moe.data.picking import training_rows
from moe.data.roles import Roles
from moe.tables import Table

DAYS = pd.Series(pd.to_datetime(["2020-01-31", "2020-02-01", None]))
SECONDS = [1580428800, 1580515200, np.nan]


def fitted(**columns):
    x = pd.DataFrame(columns)
    return Features.fit(x, compress=False)


def numbers(features, **columns):
    return features.parse(pd.DataFrame(columns))[0][:, 0]


@pytest.mark.parametrize(
    "days",
    [
        DAYS.dt.date,
        DAYS.astype(object),
        DAYS.astype("date32[pyarrow]"),
        DAYS.dt.to_period("D"),
        DAYS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo").astype(object),
        *(DAYS.dt.strftime(spelling) for spelling in ("%Y-%m-%d", "%d/%m/%Y", "%b %d, %Y")),
    ],
)
def test_dates_of_any_type_are_seconds(days):
    np.testing.assert_array_equal(numbers(fitted(t=days), t=days), SECONDS)
    np.testing.assert_array_equal(numbers(fitted(t=DAYS), t=days), SECONDS)


@pytest.mark.parametrize("cell", [datetime.time(1), datetime.timedelta(hours=1), "01:00:00"])
def test_times_of_day_are_seconds(cell):
    cells = pd.Series([cell, None], dtype=object)
    np.testing.assert_array_equal(numbers(fitted(t=cells), t=cells), [3_600, np.nan])


def test_the_order_of_day_and_month_is_that_of_training():
    for training, later in [("31/01/2020", "01/02/2020"), ("01/31/2020", "02/01/2020")]:
        assert numbers(fitted(t=[training]), t=[later]) == SECONDS[1]
    with pytest.raises(ValueError, match="training rows have the day first"):
        numbers(fitted(t=["31/01/2020"]), t=["01/31/2020"])
    with pytest.raises(ValueError, match="day or the month first"):
        fitted(t=["01/02/2020"])
    with pytest.raises(ValueError, match="day or the month first"):
        numbers(fitted(t=DAYS), t=["01/02/2020"])


@pytest.mark.parametrize("streamed", [False, True])
def test_the_order_of_a_training_file_reaches_the_model(tmp_path, streamed):
    (tmp_path / "t.csv").write_text("t,y\n01/31/2020,1\n02/01/2020,2\n02/02/2020,\n")
    spill = tmp_path if streamed else None
    rows, roles = training_rows(Table(tmp_path / "t.csv"), Roles(target="y"), print, spill)
    features = Features.fit(rows.preview.x, compress=False)
    assert features.times == roles.date_orders == {"t": "month first"}


def test_text_that_numbers_would_merge_is_labels():
    features = fitted(a=["7", "07", "007"], b=["1.1", "1.10", "1.2"], c=["1.5", "2", "2.0"])
    assert features.categories == {"a": ["007", "07", "7"], "b": ["1.1", "1.10", "1.2"]}


AWKWARD = """\
day,count,flag,site
01/02/2020,1,true,north
31/01/2020,2,FALSE, north
02/01/2020,3,True,su\u0308d\u00a0
,4,false,NA
01/02/2020,5,true,7.0
01/02/2020,6,true,007
01/02/2020,,true,north
01/02/2020,inf,true,north
"""


def test_the_documented_onnx_recipe_gives_the_answers_of_predict(moe_command):
    # A saved network, under the encoding of other columns of the same width.
    model = moe.load(Path(__file__).parents[1] / "models" / "regressor-1.keras")
    features = Features(
        names=["day", "count", "flag", "site"],
        categories={"flag": ["True"], "site": ["", "7", "süd"]},
        knee=[0.0, 0.0],
        centre=[SECONDS[0], 3.0],
        scale=[1e6, 2.0],
        flagged=[0],
        compress=True,
        times={"day": "day first"},
    )
    schema = replace(model.predictor_.schema, features=features)
    model.predictor_ = replace(model.predictor_, schema=schema)
    model.save("model.keras")
    model.export("model.onnx")
    Path("new.csv").write_text(AWKWARD)
    moe_command("predict", "model.keras", "new.csv", "--out", "out.csv")
    page = (Path(__file__).parents[2] / "docs" / "commands.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], found := {})
    wanted = pd.read_csv("out.csv")
    assert wanted.y_pred.isna().tolist() == [False] * 6 + [True] * 2
    assert wanted.y_pred.nunique() == 6
    np.testing.assert_allclose(found["prediction"], wanted.y_pred, atol=1e-4)
    np.testing.assert_allclose(found["std"], wanted.y_std, rtol=1e-3)
    rows = pd.read_csv("new.csv", dtype={"site": str})[:6]
    np.testing.assert_allclose(model.predict(rows), wanted.y_pred[:6], atol=1e-6)

    Path("new.csv").write_text(AWKWARD + "01/31/2020,1,true,north\n")
    error = moe_command("predict", "model.keras", "new.csv", "--out", "out.csv", fails=True)
    assert 'new.csv, line 10: in column "day"' in error
