"""The layers under stock Keras. `test_backends.py` runs this file again on JAX."""

import warnings

import keras
import numpy as np
import pytest
from keras import layers as kl
from scipy.stats import norm

import moe
from moe.layers import Experts, Manager, MeanCommittee, MedianCommittee

LOSSES = ["cooperative", "specialising", "likelihood"]
array = keras.ops.convert_to_numpy


@pytest.fixture
def data(rng):
    x = rng.normal(size=(64, 3)).astype("float32")
    return x, np.column_stack([np.abs(x[:, 0]), x[:, 1]])


@pytest.mark.parametrize("hidden", [(), (5,), (5, 4)])
@pytest.mark.parametrize("units", [1, 2])
def test_each_expert_is_its_own_network(rng, hidden, units):
    layer, x = Experts(3, hidden, units), rng.normal(size=(7, 4)).astype("float32")
    layer.build(x.shape)
    layer.set_weights([rng.normal(size=weight.shape) for weight in layer.weights])
    for k in range(3):
        values = x
        for depth, (kernel, bias) in enumerate(zip(layer.kernels, layer.biases, strict=True)):
            values = (np.maximum(values, 0) if depth else values) @ array(kernel)[k] + array(bias)[
                k
            ]
        np.testing.assert_allclose(array(layer(x))[:, k], values, rtol=1e-4, atol=1e-5)


def test_the_managers_log_gate_survives_underflow():
    manager = Manager(2)
    manager.build((None, 1))
    manager.set_weights([np.array([[1.0, -1.0]]), np.zeros(2)])
    x = np.float32([[500.0], [0.0]])
    np.testing.assert_allclose(array(manager(x)), [[1, 0], [0.5, 0.5]])
    np.testing.assert_allclose(array(manager(x, log=True))[0], [0, -1_000])


@pytest.mark.parametrize("members", [1, 2, 3, 4, 5])
def test_committees_match_numpy(rng, members):
    outputs = rng.integers(4, size=(20, members, 2)).astype("float32")
    np.testing.assert_allclose(array(MeanCommittee()(outputs)), outputs.mean(axis=1), rtol=1e-6)
    np.testing.assert_allclose(array(MedianCommittee()(outputs)), np.median(outputs, axis=1))
    listed = list(outputs.transpose(1, 0, 2))
    np.testing.assert_allclose(array(MedianCommittee()(listed)), np.median(outputs, axis=1))


def test_the_median_ignores_an_infinite_member():
    assert array(MedianCommittee()(np.float32([[[1], [np.inf], [2]]]))) == 2


@pytest.mark.parametrize("loss", LOSSES)
def test_evaluate_gives_the_weighted_formula_and_fit_lowers_it(data, rng, loss):
    (x, y), weights = data, rng.random(64)
    model = moe.MixtureOfExperts(3, (8,), units=2, seed=0)
    model.compile(keras.optimizers.Adam(0.02), loss, metrics=["mae"])
    parts = model.parts(x)
    p, outputs, sigma = array(parts.gate), array(parts.outputs), np.exp(array(parts.log_sigma))
    mean = np.einsum("rk,rku->ru", p, outputs)
    rows = {
        "cooperative": ((y - mean) ** 2).sum(axis=1),
        "specialising": (p * ((y[:, None] - outputs) ** 2).sum(axis=2)).sum(axis=1),
        "likelihood": -np.log((p * norm.pdf(y[:, None], outputs, sigma).prod(axis=2)).sum(axis=1)),
    }[loss]
    before = model.evaluate(x, y, sample_weight=weights, verbose=0)
    np.testing.assert_allclose(
        before, [np.mean(weights * rows), np.abs(y - mean).mean()], rtol=1e-4
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Gradients do not exist")
        model.fit(x, y, sample_weight=weights, epochs=15, verbose=0)
    assert model.evaluate(x, y, sample_weight=weights, verbose=0)[0] < 0.7 * before[0]


@pytest.mark.parametrize("loss", LOSSES)
def test_a_nested_mixture_trains_with_each_loss(data, loss):
    x, y = data
    stem, mixture = kl.Dense(6, "tanh"), moe.MixtureOfExperts(2, (), seed=0)
    inputs = keras.Input((3,))
    outer = keras.Model(inputs, mixture(stem(inputs)))
    outer.compile(keras.optimizers.Adam(0.03), moe.losses.MixtureLoss(loss))
    start = stem.get_weights()[0]
    outer.fit(x, y[:, 0], epochs=3, verbose=0)
    expected = moe.losses.per_row(loss, y[:, 0], mixture.parts(stem(x)))
    assert outer.evaluate(x, y[:, 0], verbose=0) == pytest.approx(array(expected).mean(), rel=1e-4)
    assert not np.allclose(stem.get_weights()[0], start)


def test_frozen_experts_stay_as_they_are(data):
    x, y = data
    experts = [
        keras.Sequential([keras.Input((3,)), kl.Dense(1)], trainable=False) for _ in range(2)
    ]
    for expert, sign in zip(experts, (1, -1), strict=True):
        expert.set_weights([np.array([[sign], [0], [0]]), np.zeros(1)])
    model = moe.MixtureOfExperts(experts=experts)
    model.compile(keras.optimizers.Adam(0.3), "likelihood")
    model.fit(x, y[:, 0], epochs=15, verbose=0)
    assert experts[0].get_weights()[0].tolist() == [[1], [0], [0]]
    assert np.mean(array(model.parts(x).gate).argmax(axis=1) == (x[:, 0] < 0)) > 0.9


def test_softmax_and_logit_experts_mix_as_probabilities(data):
    x, _ = data
    logits, probabilities = kl.Dense(3), kl.Dense(3, "softmax")
    model = moe.MixtureOfExperts(experts=[logits, probabilities], manager=kl.Dense(2), n_classes=3)
    outputs = array(model.parts(x).outputs)
    np.testing.assert_allclose(outputs[:, 0], array(keras.ops.softmax(logits(x))), atol=1e-6)
    np.testing.assert_allclose(outputs[:, 1], array(probabilities(x)), atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_experts": 0}, "n_experts"),
        ({"hidden": 8}, "hidden must list"),
        ({"n_experts": 3, "experts": [kl.Dense(1)]}, "must agree"),
        ({"experts": [kl.Dense(1), kl.Dense(2)]}, "experts' outputs"),
        ({"n_experts": 3, "manager": kl.Dense(2)}, "manager must give"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        moe.MixtureOfExperts(**settings).build((None, 3))


def test_gating_board_finds_a_nested_mixture(data, tmp_path, events):
    x, y = data
    model = keras.Sequential([kl.Dense(4), moe.MixtureOfExperts(2, (4,))])
    model.compile("adam", "mse")
    board = moe.callbacks.GatingBoard(tmp_path, x, y[:, 0])
    model.fit(x, y[:, 0], epochs=3, callbacks=[board], verbose=0)
    logged = events(tmp_path)
    gate = array(model.layers[1].parts(model.layers[0](x)).gate)
    usage = logged.Scalars("gate/usage/expert_1")
    assert [event.step for event in usage] == [0, 1, 2, 3]
    assert usage[-1].value == pytest.approx(gate[:, 1].mean(), rel=1e-4)
    entropy = -(gate * np.log(gate)).sum(axis=1).mean()
    assert logged.Scalars("gate/entropy")[-1].value == pytest.approx(entropy, rel=1e-4)
    assert [event.step for event in logged.Scalars("gate/loss")] == [1, 2, 3]
    assert (
        len(logged.Images("gate/regions")) == len(logged.Histograms("gate/weights/expert_0")) == 4
    )
    assert {"gate/regions", "gate/truth"} <= set(logged.Tags()["images"])


@pytest.mark.parametrize(
    ("rows", "compiled"),
    [(n, False) for n in (1, 2_048, 5_000)] + [(n, True) for n in (1, 17, 2_049, 32_768, 70_000)],
)
def test_predict_keeps_every_row_in_order(rows, compiled, rng):
    x, model = rng.normal(size=(rows, 3)), moe.MixtureOfExperts(2, (4,))
    expected = keras.ops.convert_to_numpy(model(x))
    if compiled:
        model.compile()
    np.testing.assert_allclose(model.predict(x, verbose=0), expected, atol=1e-5)


def test_wide_experts_learn_the_same_with_and_without_xla(rng):
    x = rng.normal(size=(1_024, 3))
    found = []
    for settings in ({}, {"jit_compile": True}):
        model = moe.MixtureOfExperts(2, (128, 128), seed=0)
        model.compile("sgd", "specialising", **settings)
        for batch_size in (512, 128):
            model.fit(x, np.abs(x[:, 0]), batch_size, shuffle=False, verbose=0)
        found.append(model.predict(x, verbose=0))
    np.testing.assert_allclose(*found, atol=1e-5)
