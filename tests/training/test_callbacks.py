"""Callbacks under `moe.training.fit`, compared with `keras.Model.fit`."""

import sys
from types import SimpleNamespace

import keras
import numpy as np
import pandas as pd
import pytest
from keras import callbacks as kc
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import moe

X = np.random.default_rng(0).normal(size=(10, 2)).astype("float32")
Y = X @ np.float32([[1], [-2]])
SETTINGS = {"batch_size": 4, "shuffle": False, "verbose": 0}
HOOKS = [name for name in vars(kc.Callback) if name.startswith(("on_train", "on_test", "on_epoch"))]


def create_model(optimizer=None, model_class=keras.Sequential, **compile_arguments):
    model = model_class([keras.Input((2,)), keras.layers.Dense(1, kernel_initializer="ones")])
    model.compile(optimizer or keras.optimizers.SGD(0.1), "mse", **compile_arguments)
    return model


def create_ema_optimizer():
    return keras.optimizers.SGD(0.1, use_ema=True, ema_momentum=0.8)


def fit_stock(model, **arguments):
    return model.fit(X, Y, **SETTINGS | arguments).history


def fit_compiled(model, **arguments):
    return moe.training.fit(model, X, Y, **{"restore_best": False} | SETTINGS | arguments).history


def assert_trees_close(actual, expected, tolerance=1e-4):
    actual, expected = (dict(keras.tree.flatten_with_path(tree)) for tree in (actual, expected))
    assert actual.keys() == expected.keys()
    for path, value in expected.items():
        np.testing.assert_allclose(actual[path], value, tolerance, 1e-6, err_msg=str(path))


class HookRecorder(kc.Callback):
    """Records the arguments of each call of `hook_names`, and the weights at that time."""

    def __init__(self, hook_names):
        super().__init__()
        self.calls = []
        for name in hook_names:
            setattr(self, name, self.create_hook(name))

    def create_hook(self, name):
        def record_call(*arguments, **keywords):
            self.calls.append({name: [*arguments, *keywords.values(), self.model.get_weights()]})

        return record_call


def read_outputs(directory):
    """The checkpoints' weights, the CSV log and TensorBoard's scalars."""
    outputs, model = {"csv": pd.read_csv(directory / "log.csv").to_dict("list")}, create_model()
    for path in directory.glob("*.weights.h5"):
        model.load_weights(path)
        outputs[path.name] = model.get_weights()
    for run in ("train", "validation"):
        events = EventAccumulator(str(directory / run), {"tensors": 0}).Reload()
        for tag in set(events.Tags()["tensors"]) - {"keras"}:
            outputs[f"{run}/{tag}"] = [
                (event.step, np.frombuffer(event.tensor_proto.tensor_content, "float32"))
                for event in events.Tensors(tag)
            ]
    return outputs


@pytest.mark.filterwarnings("ignore:Skipping variable loading")
@pytest.mark.parametrize("frequency", ["epoch", 2])
def test_stock_callbacks_match_model_fit(frequency, tmp_path, monkeypatch, capsys):
    results = []
    for fit in (fit_stock, fit_compiled):
        directory, posts = tmp_path / fit.__name__, []
        directory.mkdir()
        requests = SimpleNamespace(post=lambda *_, json, posts=posts, **__: posts.append(json))
        monkeypatch.setattr(sys.modules[kc.RemoteMonitor.__module__], "requests", requests)
        is_stepwise = frequency != "epoch"
        recorder = HookRecorder([name for name in HOOKS if is_stepwise or "batch" not in name])
        pattern = "{epoch}-{batch}.weights.h5" if is_stepwise else "{epoch}.weights.h5"
        callbacks = [
            kc.SwapEMAWeights(swap_on_epoch=is_stepwise),
            kc.ModelCheckpoint(directory / pattern, save_weights_only=True, save_freq=frequency),
            kc.BackupAndRestore(str(directory / "backup"), save_freq=frequency),
            kc.TensorBoard(directory, update_freq=frequency),
            kc.LearningRateScheduler(lambda epoch, rate: 0.9 * rate),
            kc.ReduceLROnPlateau(patience=1, factor=0.5),
            kc.EarlyStopping(patience=2, restore_best_weights=True),
            kc.CSVLogger(directory / "log.csv"),
            kc.RemoteMonitor(send_as_json=True),
            kc.History(),
            recorder,
            *([kc.TerminateOnNaN(), kc.ProgbarLogger()] if is_stepwise else []),
        ]
        model = create_model(create_ema_optimizer())
        history = fit(model, validation_data=(X, -Y), epochs=9, callbacks=callbacks, verbose=2)
        assert len(history["loss"]) == len(posts) == 5
        assert not is_stepwise or "Epoch 3/9" in capsys.readouterr().out
        results.append([history, recorder.calls, posts, read_outputs(directory)])
        results[-1].append(model.get_weights())
    assert_trees_close(*results)


def test_stock_callback_list_is_complete():
    tested = """
        BackupAndRestore CSVLogger Callback CallbackList EarlyStopping History LambdaCallback
        LearningRateScheduler ModelCheckpoint ProgbarLogger ReduceLROnPlateau RemoteMonitor
        SwapEMAWeights TensorBoard TerminateOnNaN
    """
    classes = {name for name, value in vars(kc).items() if isinstance(value, type)}
    # OrbaxCheckpoint needs a package that is not a dependency.
    assert classes - {"OrbaxCheckpoint"} == set(tested.split())


def test_batch_hook_changes_learning_rate_and_stops_training():
    class WarmUp(kc.Callback):
        def on_batch_begin(self, batch, logs=None):
            self.model.optimizer.learning_rate = 0.01 * (1 + batch)
            self.model.stop_training = int(self.model.optimizer.iterations) >= 5

    results = []
    for fit in (fit_stock, fit_compiled):
        model, recorder = create_model(steps_per_execution=2), HookRecorder(HOOKS)
        hooks = kc.CallbackList([WarmUp(), recorder], add_history=True, model=model)
        results.append([fit(model, epochs=4, batch_size=2, callbacks=hooks), recorder.calls])
        assert int(model.optimizer.iterations) == 7
    assert_trees_close(*results)


def test_backup_resumes_at_interrupted_epoch(tmp_path):
    def interrupt(epoch, logs):
        if epoch == 2:
            raise KeyboardInterrupt

    settings = {"epochs": 4, "batch_size": 5, "shuffle": True, "seed": 0}
    backup = kc.BackupAndRestore(str(tmp_path / "backup"))
    with pytest.raises(KeyboardInterrupt):
        callbacks = [backup, kc.LambdaCallback(on_epoch_begin=interrupt)]
        fit_compiled(create_model(), callbacks=callbacks, **settings)
    model = create_model()
    resumed = fit_compiled(model, callbacks=[backup], **settings)
    assert resumed["loss"] == pytest.approx(fit_compiled(create_model(), **settings)["loss"][2:])
    assert len(fit_compiled(model, **settings)["loss"]) == 4


def test_ema_under_mixed_float16_matches_model_fit():
    results = []
    for fit in (fit_stock, fit_compiled):
        optimizer = keras.optimizers.LossScaleOptimizer(create_ema_optimizer(), initial_scale=8.0)
        model = create_model(optimizer)
        model.layers[0].dtype_policy = "mixed_float16"
        history = fit(model, epochs=2, batch_size=5, validation_data=(X, Y))
        results.append([history, model.get_weights()])
    assert_trees_close(*results, tolerance=1e-2)
    with pytest.warns(UserWarning, match="SwapEMAWeights"):
        fit_compiled(model, epochs=0, validation_data=(X, Y), restore_best=True)


def test_custom_step_logs_match_model_fit():
    class CustomLogs(keras.Sequential):
        def compute_metrics(self, x, y, y_pred, sample_weight=None):
            return {"other_loss": keras.ops.max(y_pred), "means": keras.ops.mean(x, axis=0)}

    settings = {"batch_size": 5, "validation_data": (X, Y)}
    assert_trees_close(
        *(fit(create_model(None, CustomLogs), **settings) for fit in (fit_stock, fit_compiled))
    )


def test_batch_dependent_validation_loss_matches_model_fit():
    model = create_model()
    model.compile(keras.optimizers.SGD(0.0), keras.losses.MeanSquaredError(reduction="sum"))
    history = fit_compiled(model, batch_size=5, validation_data=(X, Y))
    assert history["val_loss"] == pytest.approx([np.sum((X.sum(axis=1) - Y[:, 0]) ** 2) / 2])


def create_diverging_schedule():
    return kc.LearningRateScheduler(lambda epoch: 1e30 if epoch == 2 else 0.01)


def test_divergence_is_logged_and_restores_weights_and_optimizer():
    model = create_model(keras.optimizers.Adam())
    settings = {"batch_size": 5, "validation_data": (X, Y), "restore_best": True}
    with pytest.warns(RuntimeWarning, match="epoch 3.*epoch 2 were restored"):
        history = fit_compiled(model, epochs=9, callbacks=[create_diverging_schedule()], **settings)
    assert np.isfinite(history["loss"]).tolist() == [True, True, False]
    assert all(np.isfinite(variable.numpy()).all() for variable in model.optimizer.variables)
    assert np.mean((np.array(model(X)) - Y) ** 2) == pytest.approx(history["val_loss"][1], 1e-5)


def test_terminate_on_nan_stops_at_first_non_finite_batch(capsys):
    model, callbacks = create_model(), [create_diverging_schedule(), kc.TerminateOnNaN()]
    with pytest.warns(RuntimeWarning, match="epoch 3"):
        fit_compiled(model, epochs=9, batch_size=2, callbacks=callbacks)
    assert "Batch 1: Invalid loss" in capsys.readouterr().out
    assert int(model.optimizer.iterations) == 12


def test_divergence_in_last_step_raises():
    with pytest.raises(FloatingPointError, match="weights"):
        fit_compiled(create_model(keras.optimizers.SGD(3e38)), batch_size=10)


def test_non_finite_validation_loss_warns():
    with pytest.warns(RuntimeWarning, match="validation loss is nan"):
        fit_compiled(create_model(), batch_size=10, validation_data=(X, Y * np.nan))


def test_string_inputs_are_rejected():
    with pytest.raises(ValueError, match="real numbers"):
        moe.training.fit(create_model(), np.full((10, 2), "007"), Y)
