import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr, softmax
from sklearn.metrics import roc_auc_score

from moe.evaluation import Comparison, scores, split_control
from moe.evaluation.predictions import Prediction
from moe.tables import Sample


def score_table(predictions, control):
    wrap = Prediction.of_classes if control.y.dtype.kind == "O" else Prediction
    return scores.score_table({name: wrap(found) for name, found in predictions.items()}, control)


def sample(y, **roles):
    return Sample(
        pd.DataFrame({"x": range(len(y))}),
        pd.Series(y),
        **{k: pd.Series(v) for k, v in roles.items()},
    )


def test_weighted_errors_and_outcomes(rng):
    y, noise, weight = rng.uniform(5, 9, 2_000), rng.normal(size=(2, 2_000)), rng.random(2_000)
    errors = {"mean": 1.5 * noise[0], "median": noise[0], "good": 0.98 * noise[0], "same": noise[1]}
    table = score_table({k: y + e for k, e in errors.items()}, sample(y, weight=weight)).set_index(
        "method"
    )
    assert table.rmsd["median"] == pytest.approx(np.sqrt(np.average(noise[0] ** 2, weights=weight)))
    assert table.relative_error["median"] == pytest.approx(
        np.average(abs(noise[0]) / y, weights=weight)
    )
    # The pairing shows a gain of 2% that the methods' own intervals would hide.
    assert table.outcome.tolist() == ["lost", "", "won", "tied"]
    assert table.rmsd_high["good"] > table.rmsd_low["median"]


def test_intervals_cover_when_rows_come_in_groups(rng):
    groups, covered = np.repeat(np.arange(150), 5), 0
    for _ in range(200):
        errors = rng.normal(size=150)[groups]
        table = score_table(
            {"mean": errors, "median": errors}, sample(np.zeros(750), groups=groups)
        )
        covered += table.rmsd_low[0] < 1 < table.rmsd_high[0]
    assert 0.9 < covered / 200 < 0.99
    assert table.relative_error.isna().all()


@pytest.mark.parametrize(
    ("name", "units", "has_relative_error"),
    [
        *((name, None, False) for name in ("lg_energy", "lnA", "log_price", "E_log10")),
        ("E", "log10", False),
        ("log_count", "linear", True),
        ("LOGIN_COUNT", None, True),
    ],
)
def test_only_linear_target_has_relative_error(name, units, has_relative_error):
    y = pd.Series(np.linspace(14, 17, 50), name=name)
    predictions = {"mean": Prediction(1.01 * y.to_numpy())}
    table = Comparison({}, Sample(y.to_frame("x"), y), predictions, units=units).results
    np.testing.assert_allclose(table.relative_error, 0.01 if has_relative_error else np.nan)


def test_rounding_wins_nothing(rng):
    errors = rng.normal(size=1_000)
    predictions = {"mean": errors, "median": 2 * errors, "gated": errors * (1 - 1e-7)}
    assert score_table(predictions, sample(np.zeros(1_000))).outcome.tolist() == [
        "",
        "lost",
        "tied",
    ]


def test_class_scores():
    found = pd.DataFrame({"a": [0.8, 0.6], "b": [0.2, 0.4]})
    row = score_table({"mean": found, "median": found}, sample(["a", "b"])).iloc[0]
    assert (row.error_rate, row.log_loss) == (0.5, pytest.approx(-np.log(0.8 * 0.4) / 2))


def test_the_auc_is_scikit_learns_and_its_interval_covers(rng):
    true, weight = rng.integers(3, size=500), rng.random(500)
    found = softmax(np.eye(3)[true] + rng.integers(3, size=(500, 3)), axis=1)
    assert scores.auc_score(found, true, sample(true, weight=weight)).value == pytest.approx(
        roc_auc_score(true, found, multi_class="ovr", sample_weight=weight)
    )
    true, covered = np.arange(200) % 5 // 4, 0
    control = sample(true)
    for _ in range(300):
        p = ndtr(true + rng.normal(size=200))
        low, high = scores.auc_score(np.column_stack([1 - p, p]), true, control).interval
        covered += low < ndtr(0.5**0.5) < high
    assert 0.92 < covered / 300 < 0.99


def test_the_control_split_keeps_groups_whole_and_spreads_sorted_classes():
    train, control = split_control(
        sample(np.repeat(["a", "b"], 500), groups=np.arange(1_000) // 4), True, 0
    )
    assert not set(train.groups) & set(control.groups)
    assert control.y.value_counts().tolist() == [100, 100]


def test_folds_join_in_row_order_where_one_lacks_a_class():
    parts = [pd.DataFrame({"b": [0.7], "c": [0.3]}), pd.DataFrame({"a": [0.9], "b": [0.1]})]
    joined = Prediction.joined([Prediction.of_classes(part) for part in parts], np.array([1, 0]))
    assert joined.value.tolist() == ["a", "b"]
    assert joined.probabilities.to_numpy().tolist() == [[0.9, 0.1, 0], [0, 0.7, 0.3]]


@pytest.mark.parametrize("uneven", ["groups", "weights"])
def test_intervals_cover_where_a_few_units_hold_most_of_the_weight(uneven, rng):
    groups, covered = np.append(np.zeros(95, int), 1 + np.arange(95) % 19), 0
    for _ in range(300):
        if uneven == "groups":
            errors, control = rng.normal(size=20)[groups], sample(np.zeros(190), groups=groups)
        else:
            errors = rng.normal(size=100)
            control = sample(np.zeros(100), weight=10 ** (-4 * rng.random(100)))
        low, high = scores.scores_of(Prediction(errors), control)["rmsd"].interval
        covered += low < 1 < high
    assert 0.9 < covered / 300 < 0.995


@pytest.mark.parametrize("rate", [0.002, 0.02, 0.5])
def test_an_error_rate_is_covered_even_where_no_error_is_seen(rate, rng):
    control, covered = sample(np.zeros(200)), 0
    for _ in range(200):
        low, high = scores.mean_score(rng.random(200) < rate, control, scores.Rate).interval
        covered += low <= rate <= high
    assert covered / 200 > 0.9


def test_the_luck_of_training_wins_nothing_on_a_large_control_set(rng):
    """Each method fits pure noise with a few coefficients, and so errs a little by luck."""
    x, y = rng.normal(size=(20_000, 10)), rng.normal(size=20_000)
    control, called = sample(y), {np.inf: 0, 500: 0}
    for _ in range(30):
        fits = {m: Prediction(x @ rng.normal(0, 500**-0.5, 10)) for m in ("mean", "single")}
        for n_trained in called:
            table = scores.score_table(fits | {"median": fits["mean"]}, control, n_trained)
            called[n_trained] += table.outcome[1] != "tied"
    assert called[500] <= 3 < called[np.inf]
