import threading
from concurrent.futures import CancelledError

import keras
import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import moe
from moe.parallel import in_parallel, using_jobs
from moe.training import fit
from moe.training.batches import Batches, as_arrays
from moe.training.monitor import infer_mode


def small(optimizer="adam", loss="specialising", **settings):
    model = moe.MixtureOfExperts(2, (4,), seed=0)
    model.compile(optimizer, loss, **settings)
    return model


@pytest.fixture
def data(rng):
    x = rng.normal(size=(75, 3))
    return x, x[:, 0] ** 2


def test_it_matches_stock_fit_step_for_step_with_a_short_last_batch(data, rng):
    def normalised():
        backbone = keras.layers.BatchNormalization(momentum=0.5)
        model = moe.MixtureOfExperts(2, (4,), backbone=backbone, seed=0)
        model.compile("adam", "specialising", metrics=["mae"])
        return model

    settings = {
        "sample_weight": rng.random(75),
        "epochs": 2,
        "batch_size": 32,
        "shuffle": False,
        "verbose": 0,
    }
    ours, stock = normalised(), normalised()
    history = fit(ours, *data, **settings).history
    for name, expected in stock.fit(*data, **settings).history.items():
        np.testing.assert_allclose(history[name], expected, rtol=1e-5)
    for found, expected in zip(ours.get_weights(), stock.get_weights(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(10))
def test_every_row_is_served_once_an_epoch(seed):
    rng = np.random.default_rng(seed)
    rows, batch_size = rng.integers(1, 3_000), rng.integers(1, 40)
    batches = Batches(as_arrays(np.arange(rows), np.arange(rows)), batch_size, None, rng)
    epochs = [
        np.concatenate([x[:steps].ravel() for (x, _), steps in blocks])
        for blocks in batches.epochs(3)
    ]
    assert [sorted(served) for served in epochs] == [list(range(rows))] * 3


def test_one_seed_gives_one_result(data):
    runs = [fit(small(), *data, epochs=2, seed=seed, verbose=0).history for seed in (1, 1, 2)]
    assert runs[0] == runs[1] != runs[2]


@pytest.mark.parametrize("use_ema", [False, True])
def test_early_stopping_restores_the_best_weights(data, use_ema):
    x, y = data
    model = small(keras.optimizers.Adam(0.02, use_ema=use_ema, ema_momentum=0.5), metrics=["mae"])
    callbacks = [keras.callbacks.SwapEMAWeights()] if use_ema else []
    settings = {"epochs": 50, "patience": 3, "callbacks": callbacks, "verbose": 0}
    history = fit(model, x, y + 2, validation_data=(x, y - 1), **settings).history
    best = np.argmin(history["val_loss"])
    assert len(history["loss"]) == best + 4
    np.testing.assert_allclose(
        model.evaluate(x, y - 1, verbose=0),
        [history["val_loss"][best], history["val_mae"][best]],
        rtol=1e-5,
    )


def test_a_rising_metric_is_restored_and_waited_for_at_its_highest():
    x = np.ones((32, 1)) * np.resize([-1.0, 1.0], (32, 1))
    model = keras.Sequential([keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.05), "mse", metrics=[keras.metrics.R2Score()])
    # The slope climbs to 2 as 2 (1 − 0.9ⁿ), and after 7 epochs is nearest to the held-out 1.
    settings = {"epochs": 30, "patience": 3, "monitor": "val_r2_score", "verbose": 0}
    history = fit(model, x, 2 * x, validation_data=(x, x), **settings).history
    assert len(history["loss"]) == 10
    assert model.get_weights()[0].item() == pytest.approx(2 * (1 - 0.9**7))


def test_the_direction_of_a_metric_is_known_or_asked_for():
    def accuracy_gap(y, prediction):
        return y - prediction

    inputs = keras.Input((1,))
    model = keras.Model(inputs, [keras.layers.Dense(1, name=name)(inputs) for name in "ab"])
    metrics = [["accuracy", keras.metrics.AUC(name="area"), accuracy_gap], ["mae"]]
    model.compile("sgd", ["mse", "mse"], metrics=metrics, weighted_metrics=[["accuracy"], []])
    y = [keras.ops.ones((2, 1))] * 2
    logged = model.compute_metrics(y[0], y, y)
    expected = {"a_accuracy": "max", "a_weighted_accuracy": "max", "a_area": "max", "b_mae": "min"}
    assert set(expected) < set(logged)
    for name, mode in {**expected, "loss": "min", "b_loss": "min"}.items():
        assert infer_mode(model, f"val_{name}") == mode
    with pytest.raises(ValueError, match='mode="max"'):
        infer_mode(model, "val_a_accuracy_gap")


def test_validation_rows_are_drawn_at_random_from_sorted_data():
    y = np.repeat([0.0, 10.0], 200)
    model = small(keras.optimizers.SGD(0.0), "cooperative")
    history = fit(model, np.zeros((400, 1)), y, validation_split=0.25, seed=0, verbose=0).history
    assert 35 < history["val_loss"][0] < 65


def test_keras_callbacks_and_a_custom_train_step_are_used(rng):
    class Counting(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense, self.steps = (
                keras.layers.Dense(1),
                self.add_weight((), "zeros", trainable=False),
            )

        def call(self, inputs):
            return self.dense(inputs["a"] + inputs["b"])

        def train_step(self, *given):
            if keras.backend.backend() == "jax":
                (trainable, [steps], *others), data = given
                return super().train_step((trainable, [steps + 1], *others), data)
            self.steps.assign_add(1)
            return super().train_step(*given)

    model, x = Counting(), rng.normal(size=(40, 2))
    model.compile("sgd", "mse")
    schedule = keras.callbacks.LearningRateScheduler(lambda epoch: 0.1 if epoch == 0 else 0.0)
    history = fit(
        model, {"a": x, "b": x}, x[:, 0], epochs=3, batch_size=10, callbacks=[schedule], verbose=0
    ).history
    assert model.steps.numpy() == 12
    assert history["loss"][0] > history["loss"][1] == pytest.approx(history["loss"][2], rel=1e-4)


def test_validation_reports_what_a_custom_test_step_returns(data):
    class Worst(keras.Sequential):
        def test_step(self, *given):
            logs = {"loss": 2.0, "worst": keras.ops.max(given[-1][1])}
            return (logs, given[0]) if keras.backend.backend() == "jax" else logs

    model = Worst([keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    history = fit(model, *data, validation_data=data, batch_size=75, verbose=0).history
    assert history["val_loss"] == [2] and history["val_worst"] == pytest.approx([data[1].max()])


def test_a_reloaded_model_with_metrics_trains_on(data, tmp_path):
    model = small(metrics=["mae"])
    fit(model, *data, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    expected, found = (fit(each, *data, seed=0, verbose=0).history for each in (model, loaded))
    assert found["mae"] == pytest.approx(expected["mae"])


def test_no_epoch_changes_no_weight(data):
    model = small(keras.optimizers.Adam(use_ema=True))
    before = model(data[0])
    fit(model, *data, epochs=0, verbose=0)
    np.testing.assert_array_equal(model(data[0]), before)


def test_a_diverging_fit_raises(data):
    with pytest.raises(FloatingPointError, match="learning rate"):
        fit(small(keras.optimizers.SGD(1e6)), *data, epochs=5, verbose=0)


def test_mismatched_rows_are_refused(data):
    with pytest.raises(ValueError, match="same number of rows"):
        fit(small(), data[0], data[1][:-1])


def test_an_interrupt_stops_the_other_fits(data):
    training, stopped, epochs = threading.Event(), threading.Event(), []
    note = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, _: (epochs.append(epoch), training.set())
    )

    def job(endless):
        if endless:
            with pytest.raises(CancelledError):
                fit(small(), *data, epochs=100_000, callbacks=[note], verbose=0)
            stopped.set()
        training.wait()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), using_jobs(2):
        in_parallel(job, [True, False])
    assert stopped.is_set() and len(epochs) < 100_000


@pytest.mark.parametrize("loss", ["specialising", "likelihood"])
def test_linear_experts_recover_planted_regimes(wedges, loss):
    x, y, regime = wedges(0)
    model = moe.MixtureOfExperts(3, hidden=(), seed=0)
    model.compile("adam", loss)
    fit(model, x, y, epochs=20, batch_size=128, seed=0, verbose=0)
    assert adjusted_rand_score(regime, np.argmax(model.parts(x).gate, axis=1)) > 0.9
