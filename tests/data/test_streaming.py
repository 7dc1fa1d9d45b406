import numpy as np
import pandas as pd
import pytest

import moe
from moe.data import shuffled_file, stream
from moe.data.preparation import Preparation, prepare
from moe.data.sample import concat_rows
from moe.io.tables import parts
from moe.io.tables.formats import text
from moe.tables import Stream, Table, read_table, write_table
from moe.training import ShuffledFile
from moe.training.batches import Batches

SMALL = {"backbone": (16, 16), "recipe": "plain", "effort": 0.3, "random_state": 0}


@pytest.fixture(autouse=True)
def little_memory(monkeypatch):
    for name, size in {"RUN": 2**15, "BUCKET": 2**14, "SLICE": 2**6}.items():
        monkeypatch.setattr(shuffled_file, f"_{name}_BYTES", size)
    monkeypatch.setattr(stream, "_SURVEYED_ROWS", 2_000)
    monkeypatch.setattr(parts, "_CHUNK_CELLS", 4_000)
    monkeypatch.setattr(text, "_BLOCK_BYTES", 2**14)


def chunks(*arrays, size=700):
    for start in range(0, len(arrays[0]), size):
        yield tuple(None if a is None else a[start : start + size] for a in arrays)


@pytest.mark.parametrize(("rows", "batch"), [(30_000, 200), (9_001, 64), (5, 8)])
def test_every_row_comes_once_an_epoch_and_sorted_rows_come_mixed(rows, batch, rng):
    x = np.arange(rows)[:, None]
    batches = Batches(ShuffledFile(chunks(x, -x)), batch, None, rng)
    orders = []
    for epoch in batches.epochs(2):
        blocks = [[part[:steps].ravel() for part in block] for block, steps in epoch]
        x_seen, y_seen, weight = map(np.concatenate, zip(*blocks, strict=True))
        orders.append(x_seen[weight > 0].ravel())
        assert sorted(orders[-1]) == list(range(rows)) and (x_seen == -y_seen).all()
    if rows > 5:
        # Batches' means scatter as those of uniform draws would.
        means = x_seen[: rows // batch * batch].reshape(-1, batch).mean(axis=1)
        assert means.std() == pytest.approx(rows / (12 * batch) ** 0.5, rel=0.25)
        assert abs(np.corrcoef(*orders)[0, 1]) < 0.05


@pytest.mark.parametrize("every", [2, 50])
def test_a_part_has_its_own_rows_and_weights_of_mean_one(every, rng):
    x = np.arange(10_000)
    part = ShuffledFile(chunks(x, x, x + 1, x % every)).part(lambda keys: keys == 0)
    found, _, weight = map(np.concatenate, zip(*part.buckets(rng), strict=True))
    assert sorted(found) == list(x[::every]) and len(part) == len(found)
    np.testing.assert_allclose(weight, (found + 1) / (found + 1).mean(), rtol=1e-5)


def test_the_loop_learns_from_a_file_sorted_by_its_target(wedges):
    x, y, _ = wedges(0, 20_000, 2)
    order = np.argsort(y)
    errors = []
    for rows in ([x, y], [ShuffledFile(chunks(x[order], y[order]))]):
        model = moe.MixtureOfExperts(2, (16,), seed=0)
        model.compile("adam")
        moe.training.fit(model, *rows, epochs=4, seed=0, verbose=0)
        errors.append(np.std(np.array(model(x))[:, 0] - y))
    assert errors[1] == pytest.approx(errors[0], rel=0.1) and errors[1] < 0.4 * y.std()


def test_a_survey_is_uniform_and_misses_no_rare_thing(rng):
    x = pd.DataFrame({"a": np.arange(50_000.0), "b": rng.normal(size=50_000)})
    y = np.where(x.a < 25_000, "low", "high")
    x.loc[31_234, "b"], y[41_234] = np.nan, "rare"
    survey = Stream(chunks(x, y)).survey
    rows = survey.rows
    assert survey.total == 50_000 and 1_800 < len(rows) < 2_400
    assert np.average(rows.x.a, weights=survey.share) == pytest.approx(25_000, rel=0.04)
    assert rows.x.b.isna().sum() == 1 and set(rows.y) == {"low", "high", "rare"}
    assert (rows.x.min() == x.min()).all() and (rows.x.max() == x.max()).all()


def test_networks_train_on_every_row_but_the_held_out_groups(rng):
    n = 20_000
    groups = pd.Series(rng.integers(500, size=n)).map("run {}".format)
    x, weight = np.column_stack([np.arange(n), groups.str[4:].astype(int)]), n + np.arange(n)
    _, rows = prepare(Stream(chunks(x, x[:, 0], weight, None, groups)), Preparation(False), 0)
    training, held = rows.split(0, 0.2)
    assert training.total + held.total == n and held.total == pytest.approx(0.2 * n, rel=0.15)
    seen, y, weights = map(np.concatenate, zip(*training.on_disk.buckets(rng), strict=True))
    assert len(np.unique(seen[:, 0])) == training.total
    assert not set(seen[:, 1]) & set(held.x[:, 1])
    assert np.corrcoef(y[:, 0], weights)[0, 1] > 0.9999


def test_a_streamed_fit_matches_one_in_memory():
    rows, new = moe.datasets.toy(20_000).sort_values("M"), moe.datasets.toy(5_000, seed=1)
    x = rows.drop(columns=["M", "source"])
    whole = moe.MoERegressor(n_networks=1, **SMALL).fit(x, rows.M)
    streamed = moe.MoERegressor(n_networks=1, **SMALL).fit(Stream(chunks(x, rows.M)))
    errors = [np.std(model.predict(new) - new.M) for model in (whole, streamed)]
    assert errors[1] == pytest.approx(errors[0], rel=0.02)
    assert streamed.in_range(x).mean() > 0.98 and "M_pred" in streamed.predict_frame(new)


def test_a_streamed_classifier_knows_the_exact_shares(rng):
    x = np.sort(rng.normal(size=(10_000, 1)), axis=0)
    y = np.digitize(x[:, 0], [0, 3])
    model = moe.MoEClassifier(1, hidden=(), effort=0.3).fit(Stream(chunks(x, y)))
    assert model.target_.shares == pytest.approx(np.bincount(y) / len(y))
    assert model.score(x, y) > 0.97


def test_train_streams_files_with_every_role(moe_command, tmp_path, no_pictures):
    showers = moe.datasets.eas(9_000).sort_values("lgE").reset_index(drop=True)
    showers = showers.assign(run=showers.index % 300, counter=showers.index)
    showers.loc[8_000, "Age"] = np.nan
    write_table(showers, "showers.csv")
    flags = ["--target", "lgE", "--source", "source", "--group", "run", "--exclude", "primary"]
    flags += ["--where", "Ze < 35", "--reweight", "2:2.3", "--control-where", "run < 60"]
    flags += ["--effort", 0.5, "--hidden", 0]
    whole, streamed = (
        moe_command("train", "showers.csv", *flags, way, "--out", "model.keras").splitlines()
        for way in ("--no-stream", "--stream")
    )
    assert streamed[0] == whole[0] and "Streaming" in streamed[1]
    assert any('Left out "counter"' in line for line in streamed)
    model, control = moe.load("model.keras"), showers.query("run < 60 and Ze < 35")
    assert np.std(model.predict(control) - control.lgE) < 0.12 and len(model.sources_) == 3
    left = {path.name for path in tmp_path.iterdir()}
    assert left == {"showers.csv", "model.keras", "model.run.toml", "tensorboard_logs"}


def test_chunks_keep_each_column_to_one_kind(tmp_path):
    n, path = 6_000, tmp_path / "rows.csv"
    late = np.arange(n) > 4_000
    frame = pd.DataFrame(
        {
            "whole_at_first": np.where(late, "0.5", "1"),
            "blank_at_first": np.where(late, "a", ""),
            "words_at_first": np.where(late, "7", "iron"),
            "day": np.where(late, "2020-01-02", ""),
        }
    )
    frame.to_csv(path, index=False)
    parts = list(Table(path).chunks())
    assert len(parts) > 2
    joined = concat_rows(parts).infer_objects()
    # pandas 2 infers times in nanoseconds, and has both None and NaN for a blank label.
    joined["day"] = joined.day.dt.as_unit("us")
    pd.testing.assert_frame_equal(joined.convert_dtypes(), read_table(path).convert_dtypes())
    frame.loc[5_000, "whole_at_first"] = "oops"
    frame.to_csv(path, index=False)
    with pytest.raises(ValueError, match="line 5002.*'oops'"):
        list(Table(path).chunks())


@pytest.mark.parametrize(
    ("job", "named"),
    [
        (lambda x: Stream([x]), "must be"),
        (lambda x: Stream([(x, x[:3])]), "equally long"),
        (lambda x: len(Stream([])), "no rows"),
        (lambda x: len(Stream([(x, x), (x[:, :1], x)])), "columns of the first"),
        (lambda x: moe.MoERegressor().fit(Stream([(x, x)]), x), "Pass it alone"),
        (lambda x: ShuffledFile([(x, x), (x[:, :1], x)]), "columns of the first"),
    ],
)
def test_bad_chunks_are_named(job, named):
    with pytest.raises(ValueError, match=named):
        job(np.ones((20, 2)))


@pytest.mark.parametrize("setting", [{"posterior": "dropout"}, {"gate": "uniform"}])
def test_sources_in_a_stream_are_checked_against_the_settings(setting, rng):
    x = rng.normal(size=(3_000, 2))
    with pytest.raises(ValueError, match="sources"):
        moe.MoERegressor(**setting).fit(Stream(chunks(x, x[:, 0], None, np.arange(3_000) % 2)))


def test_streamed_members_each_train_on_their_own_sample(rng):
    x = np.arange(20_000.0)[:, None]
    _, rows = prepare(Stream(chunks(x, x[:, 0])), Preparation(False), 0)
    first, second = (
        {value for x, *_ in part.on_disk.buckets(rng) for value in x[:, 0]}
        for part in (rows.subsample(0.9, seed) for seed in (1, 2))
    )
    assert len(first) == pytest.approx(18_000, rel=0.03)
    assert len(first & second) == pytest.approx(0.81 * 20_000, rel=0.04)
