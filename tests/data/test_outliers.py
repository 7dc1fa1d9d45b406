"""Isolated targets are left out, modes and tails are kept, and placeholders are named."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import moe
from moe.tables import Sample, Stream

QUICK = {"n_networks": 1, "recipe": "plain", "effort": 0.4, "random_state": 0}
QUICK_FLAGS = ["--target", "y", "--experts", 1, "--hidden", 0, "--effort", 0.1]


@pytest.fixture
def line(rng):
    x = pd.DataFrame(rng.normal(size=(2_000, 2)), columns=["a", "b"])
    return x, 10 + x.a.to_numpy() + rng.normal(0, 0.3, 2_000)


def collect_warnings(*data):
    """List the warnings about the rows. The unknown feature then ends the fit before it trains."""
    model = moe.MoERegressor(log_target=False, manager_features=["unknown"])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with pytest.raises(ValueError, match="manager_features"):
            model.fit(*data)
    return [str(warning.message) for warning in caught if warning.category is UserWarning]


@pytest.mark.parametrize("values", [[9999], [9999, 9999], [1e6], [-200, -200], [1e6, -5_000, 80]])
def test_isolated_targets_are_dropped(line, values):
    x, y = line
    y[: len(values)] = values
    for target in (y, np.column_stack([x.b, y])):
        [message] = collect_warnings(x, target)
        assert message.startswith(f"Left out {len(values)} row") and "keep_outliers" in message
        assert all(f"{value:g} in row {index}" in message for index, value in enumerate(values))


@pytest.mark.parametrize("row_count", [20, 200, 2_000])
def test_total_row_is_dropped(row_count, rng):
    table = np.exp(rng.normal(size=(row_count, 3)) / 2)
    table = np.vstack([table, table.sum(axis=0)])
    [message] = collect_warnings(table[:, :2], table[:, 2])
    assert message.startswith("Left out 1 row") and f"in row {row_count}." in message


@pytest.mark.parametrize("row_count", [500, 5_000])
def test_tails_and_rare_modes_are_kept_without_warning(row_count, rng):
    for x in rng.normal(size=(3, row_count, 1)):
        noise, is_rare = rng.normal(size=row_count), np.arange(row_count) % 40 == 0
        for y in (
            rng.standard_t(2, row_count),
            rng.pareto(1.7, row_count),
            np.exp(2 * x[:, 0] + 0.3 * noise),
            is_rare * np.exp(7 + noise),
            (x[:, 0] > 1) * (rng.random(row_count) < 0.1) * np.exp(7 + noise),
            np.where(is_rare, 2_000 + 100 * noise, 100 + 5 * noise),
            rng.poisson(0.05, row_count),
            np.arange(row_count) < 2,
        ):
            assert collect_warnings(x, y) == []


@pytest.mark.parametrize(("value", "count"), [(30_000, 40), (9999, 3), (-999, 100), (-200, 360)])
def test_repeated_value_is_kept_and_named(line, value, count):
    x, y = line
    y[:count], x.iloc[-100:, 1] = value, value
    [message] = collect_warnings(x, y)
    assert f'"y" ({count / 2_000:.1%})' in message and '"b" (5.0%)' in message
    assert "kept" in message and f"--missing {value}" in message


def test_few_distant_values_are_kept_and_named(line):
    x, y = line
    y[:3] = 500, 900, 700
    [message] = collect_warnings(x, y)
    assert message.startswith("Kept 3 rows") and "900 in row 1" in message


def test_real_wages_are_kept(public_data):
    table = pd.read_parquet(public_data / "everyday" / "wages.parquet")
    assert collect_warnings(table.drop(columns="y"), table.y) == []


def test_fit_with_outlier_equals_clean_fit(line):
    x, y = line
    clean = moe.MoERegressor(**QUICK).fit(x.drop(7), np.delete(y, 7)).predict_frame(x)
    y[7] = 9999
    with pytest.warns(UserWarning, match="9999 in row 7"):
        actual = moe.MoERegressor(**QUICK).fit(x, y).predict_frame(x)
    pd.testing.assert_frame_equal(actual, clean)
    assert actual.y_std.median() == pytest.approx(0.3, abs=0.04)
    kept = moe.MoERegressor(**QUICK, keep_outliers=True).fit(x, y)
    assert kept.predict(x).mean() == pytest.approx(y.mean(), abs=0.5 * y.std() / len(y) ** 0.5)


@pytest.mark.parametrize(("count", "is_dropped"), [(2, True), (12, False)])
def test_stream_counts_outliers_in_all_chunks(rng, count, is_dropped):
    x = rng.normal(size=(420_000, 1))
    y = x[:, 0] + rng.normal(size=len(x))
    y[np.linspace(0, len(y) - 1, count).astype(int)] = 5_000 + 100 * np.arange(count)
    messages = collect_warnings(Stream(zip(np.split(x, 4), np.split(y, 4), strict=True)))
    assert [m[:15] for m in messages] == ["Left out 2 rows"] * is_dropped


def test_compare_scores_rare_mode_of_small_control_set(line):
    x, y = line
    y[::50] = 30_000
    rows = Sample(x.assign(c=LinearRegression().fit(x, y).predict(x)), pd.Series(y, name="y"))
    settings = {"methods": ["mean"], "expert_columns": ["c", "a"], "effort": 0.05}
    comparison = moe.evaluation.compare(rows[100:], rows[:100], **settings)
    assert (comparison.control.y == 30_000).sum() == 2


def test_train_names_total_line_of_each_file(line, moe_command):
    x, y = line
    for name, rows in {"a.csv": slice(1_500), "b.csv": slice(1_500, None)}.items():
        table = x.assign(y=y)[rows]
        Path(name).write_text(table.to_csv(index=False) + ",".join(map(str, table.sum())))
    output = moe_command("train", "a.csv", *QUICK_FLAGS, "--control", "b.csv", "--out", "m.keras")
    assert "a.csv, line 1502" in output and "b.csv, line 502" in output
    assert float(output.split("500 control rows: RMSD ")[1].split()[0]) < 0.35


def test_placeholder_remedy_gives_clean_error(line, moe_command):
    x, y = line
    y[::6] = -200
    x.assign(y=y).to_csv("a.csv", index=False)
    command = ["train", "a.csv", *QUICK_FLAGS, "--control-where", "b > 1", "--out", "m.keras"]
    [message] = [line for line in moe_command(*command).splitlines() if "--missing" in line]
    output = moe_command(*command, *message.removesuffix(".").split()[-2:])
    assert "--missing" not in output
    assert float(output.split(" control rows: RMSD ")[1].split()[0]) < 0.35
