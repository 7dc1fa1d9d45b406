"""Mixtures over sequences, images and several inputs, against their formulas."""

import keras
import numpy as np
import pytest
from keras import layers as kl
from scipy.special import logsumexp, softmax
from scipy.stats import norm

import moe
from moe.callbacks.examples import Examples
from moe.callbacks.probe import Probe
from moe.layers import Manager, MixtureDense, TopK

array = keras.ops.convert_to_numpy


@pytest.fixture
def padded(rng):
    """Sequences whose last places are zeros, and which places are not."""
    mask = np.arange(7) < rng.integers(1, 8, (12, 1))
    return (rng.normal(size=(12, 7, 3)) * mask[..., None]).astype("float32"), mask


@pytest.mark.parametrize("shape", [(5, 3), (2, 7, 3), (2, 3, 4, 3)])
@pytest.mark.parametrize(
    ("hidden", "top_k", "n_gates"),
    [((), None, 1), ((), 2, 1), ((4,), 1, 2), ((128,), 2, 1), ((4,), 4, 2)],
)
def test_each_position_gets_the_gated_sum_of_the_experts(rng, shape, hidden, top_k, n_gates):
    x = rng.normal(size=shape).astype("float32")
    layer = MixtureDense(2, 6, hidden, top_k, n_gates, activation="tanh", seed=0)
    found = keras.tree.flatten(layer(x)), keras.tree.flatten(layer.compute_gate(x))
    each = np.tanh(array(layer.experts(x.reshape(-1, 3)))).reshape(*shape[:-1], 6, 2)
    for manager, output, own in zip(layer.managers, *found, strict=True):
        gate = softmax(x @ manager.get_weights()[0], axis=-1)
        gate *= gate >= np.sort(gate)[..., -(top_k or 6), None]
        gate /= gate.sum(axis=-1, keepdims=True)
        np.testing.assert_allclose(array(own), gate, atol=1e-5)
        np.testing.assert_allclose(array(output), (gate[..., None] * each).sum(-2), atol=1e-5)


def test_padding_counts_in_no_balance_loss_and_the_mask_goes_on(padded):
    (x, mask), layer = padded, MixtureDense(2, 4, top_k=TopK(2, noise=0, balance=1), n_gates=2)
    outputs = layer(kl.Masking()(x), training=True)
    masked = list(map(float, layer.losses))
    pooled = array(kl.GlobalAveragePooling1D()(outputs[1]))
    np.testing.assert_allclose(pooled[0], array(outputs[1])[0, mask[0]].mean(axis=0), atol=1e-6)
    layer(x[mask], training=True)
    assert masked == pytest.approx(list(map(float, layer.losses))) and len(masked) == 2
    layer(x, training=True)
    assert masked != pytest.approx(list(map(float, layer.losses)))


def test_gating_board_follows_each_mixture_and_leaves_padding_out(
    padded, tmp_path, events, no_pictures
):
    (x, mask), given = padded, keras.Input((None, 3))
    tokens, tasks = (
        MixtureDense(4, 3, top_k=2, name="tokens"),
        MixtureDense(1, n_gates=2, name="tasks"),
    )
    model = keras.Model(given, tasks(kl.GlobalAveragePooling1D()(tokens(kl.Masking()(given)))))
    model.compile("adam", ["mse", "mse"])
    y = [x[:, 0, :1], x[:, 0, 1:2]]
    model.fit(x, y, epochs=2, callbacks=[moe.callbacks.GatingBoard(tmp_path, x, y)], verbose=0)
    logged = events(tmp_path)
    usage = [logged.Scalars(f"gate/tokens/usage/expert_{k}")[-1].value for k in range(3)]
    np.testing.assert_allclose(usage, array(tokens.compute_gate(x))[mask].mean(axis=0), atol=1e-6)
    assert {"gate/tasks/gate_0/entropy", "gate/tasks/gate_1/entropy"} < {*logged.Tags()["scalars"]}


@pytest.mark.parametrize("loss", ["cooperative", "specialising", "likelihood"])
def test_losses_sum_over_the_unmasked_positions_of_a_row(padded, rng, loss):
    (x, mask), given = padded, keras.Input((None, 3))
    y, weights = rng.normal(size=(12, 7, 2)), rng.random(12)
    mixture = moe.MixtureOfExperts(experts=[kl.Dense(2), kl.Dense(2, "tanh")])
    model = keras.Model(given, mixture(kl.Masking()(given)))
    assert model.output_shape == (None, None, 2)
    parts = mixture.parts(kl.Masking()(x))
    p, each, sigma = array(parts.gate), array(parts.outputs), np.exp(array(parts.log_sigma))
    errors, counted = y[:, None] - each, mask[:, None, :, None]
    log_density = (counted * norm.logpdf(errors, 0, sigma[:, :, None])).sum(axis=(2, 3))
    rows = {
        "cooperative": (np.einsum("rk,rktu->rtu", p, counted * errors) ** 2).sum(axis=(1, 2)),
        "specialising": (p * (counted * errors**2).sum(axis=(2, 3))).sum(axis=1),
        "likelihood": -logsumexp(log_density, b=p, axis=1),
    }[loss]
    found = moe.losses.MixtureLoss(loss)(y, model(x), weights)
    assert float(found) == pytest.approx(np.mean(weights * rows), rel=1e-4)
    longer = np.pad(x, ((0, 0), (0, 4), (0, 0)))
    np.testing.assert_allclose(array(model(longer))[:, :7], array(model(x)), atol=1e-6)


def test_own_parts_take_a_list_of_inputs_and_any_length(rng):
    class Pooled(kl.Layer):
        def __init__(self, units):
            super().__init__()
            self.dense = kl.Dense(units)

        def call(self, inputs):
            return self.dense(keras.ops.mean(inputs[0], axis=1) * inputs[1])

    model = moe.MixtureOfExperts(experts=[Pooled(1), Pooled(1)], manager=Pooled(2))
    for length in (4, 9):
        x = [rng.normal(size=shape).astype("float32") for shape in ((5, length, 3), (5, 1))]
        each = np.hstack([array(expert(x)) for expert in model.experts])
        expected = (softmax(array(model.manager(x)), axis=1) * each).sum(axis=1)
        np.testing.assert_allclose(array(model(x))[:, 0], expected, atol=1e-6)


def test_every_expert_sees_the_mask_although_attention_takes_it_off(padded):
    class Attending(kl.Layer):
        def __init__(self):
            super().__init__()
            self.attention, self.supports_masking = kl.MultiHeadAttention(1, 2), True

        def call(self, inputs):
            return self.attention(inputs, inputs)[:, 0]

    given = keras.Input((None, 3))
    mixture = moe.MixtureOfExperts(experts=[Attending(), Attending()])
    model, x = keras.Model(given, mixture(kl.Masking()(given))), padded[0]
    longer = np.pad(x, ((0, 0), (0, 4), (0, 0)))
    np.testing.assert_allclose(array(model(longer)), array(model(x)), atol=1e-6)


def test_a_manager_with_two_levels_keeps_the_positions():
    assert tuple(Manager(4, branches=2)(np.ones((2, 7, 3), "float32")).shape) == (2, 7, 4)


def call_twice(layer, first, second):
    return [layer(np.ones(shape, "float32")) for shape in (first, second)]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MixtureDense(2)(np.ones(3)), r"\(batch, ..., features\).*\(3,\)"),
        (lambda: MixtureDense(2)(keras.Input((4, None))), "known number of features"),
        (lambda: MixtureDense(2)([np.ones((2, 3))] * 2), "one tensor"),
        (lambda: call_twice(MixtureDense(2), (2, 4), (2, 2, 8)), r"4 features.*\(2, 2, 8\)"),
        (lambda: MixtureDense(2, top_k=5), "top_k=5"),
        (lambda: MixtureDense(2, n_gates=0), "n_gates"),
        (
            lambda: MixtureDense(2, top_k=1)(np.ones((2, 3, 4)), mask=np.ones((2, 5))),
            r"mask.*\(2, 3\)",
        ),
        (lambda: moe.MixtureOfExperts(units=8)(np.ones((2, 7, 8))), r"7, 8\).*MixtureDense"),
        (
            lambda: moe.MixtureOfExperts(manager_features=["b"])({"a": np.ones((2, 3))}),
            "'b'.* are a",
        ),
        (
            lambda: call_twice(moe.MixtureOfExperts(experts=[kl.Dense(1)]), (2, 4, 3), (2, 5, 3)),
            r"\(4, 3\).*not \(5, 3\).*None",
        ),
    ],
)
def test_a_shape_that_cannot_work_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_the_board_matches_targets_and_features_by_name_and_sees_every_step(padded):
    inputs = {"z": keras.Input((1,), name="z"), "a": keras.Input((7, 3), name="a")}
    steps = kl.TimeDistributed(MixtureDense(1, name="steps"))(inputs["a"])
    outputs = [moe.MixtureOfExperts(2, (), name=name)(inputs["z"]) for name in ("two", "one")]
    x, y = {"z": np.full((12, 1), 7.0), "a": padded[0]}, {"one": np.ones(12), "two": np.full(12, 2)}
    examples = Examples.sample(x, y, None, ["zed", "p", "q", "r"])
    views = Probe(keras.Model(inputs, [*outputs, steps]), examples, "y", None).look()
    assert (views["one"].target == 1).all() and (views["two"].target == 2).all()
    assert len(views["steps"].gate) == 84 and (views["steps"].features.zed == 7).all()
