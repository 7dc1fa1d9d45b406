"""Sparse, two-level and split gates, as layers. They run on JAX too."""

import keras
import numpy as np
import pytest
from keras import ops

import moe
from moe.layers import Experts, Manager, TopK
from moe.layers.routing import blocks_for


@pytest.mark.parametrize("seed", range(8))
def test_every_choice_has_a_place_in_a_block_of_its_expert(seed):
    rng = np.random.default_rng(seed)
    rows, experts = [1, 7, 100, 333][seed % 4], rng.integers(2, 12)
    shares = rng.dirichlet(np.full(experts, [0.05, 5][seed // 4]))
    choice = rng.choice(experts, (rows, 2), p=shares).astype("int32")
    extra, held, places = map(np.asarray, blocks_for(ops.convert_to_tensor(choice), int(experts)))
    owners = np.concatenate([np.arange(experts), extra])
    assert (owners[places // held.shape[1]] == choice).all()
    assert (held.ravel()[places] == np.arange(rows)[:, None]).all()


def test_top_k_is_the_dense_gate_cut_and_rescaled(rng):
    x = rng.normal(size=(101, 3)).astype("float32")
    dense, sparse = (moe.MixtureOfExperts(6, (8, 8), 2, top_k=k, seed=0) for k in (None, 2))
    gate, outputs = (np.asarray(getattr(dense.parts(x), name)) for name in ("gate", "outputs"))
    gate = np.where(gate >= np.sort(gate)[:, -2:-1], gate, 0)
    gate /= gate.sum(axis=1, keepdims=True)
    expected = np.einsum("rk,rku->ru", gate, outputs)
    np.testing.assert_allclose(sparse.predict(x, 32, verbose=0), expected, atol=1e-5)
    np.testing.assert_allclose(sparse.parts(x).gate, gate, atol=1e-6)
    np.testing.assert_allclose(sparse.parts(x).outputs, outputs, atol=1e-6)


def test_an_unchosen_expert_does_not_reach_the_outputs(rng):
    layer, x = Experts(4, (8,), seed=0), rng.normal(size=(50, 3)).astype("float32")
    expected = np.array(layer(x))
    expected[:, [1, 3]] = 0
    kernel = layer.kernels[0].numpy()
    kernel[[1, 3]] = np.nan
    layer.kernels[0].assign(kernel)
    choice = np.tile(np.int32([2, 0]), (50, 1))
    np.testing.assert_allclose(layer(x, choice=choice), expected, atol=1e-6)


def test_noise_draws_from_the_gate_and_balance_follows_its_formula():
    shares, layer = np.float32([0.6, 0.3, 0.1]), TopK(1, noise=1, balance=0.5, seed=0)
    log_gate = np.tile(np.log(shares), (20_000, 1))
    gate = np.asarray(layer(log_gate, training=True)[1])
    assert set(np.unique(gate)) == {0, 1}
    np.testing.assert_allclose(gate.mean(axis=0), shares, atol=0.015)
    assert float(layer.losses[0]) == pytest.approx(0.5 * 3 * shares @ shares, rel=0.02)
    assert (np.asarray(layer(log_gate)[0]) == 0).all()


@pytest.mark.parametrize("loss", ["cooperative", "specialising", "likelihood"])
def test_the_manager_learns_at_k_of_one(loss, rng):
    def constant(value):
        start = keras.initializers.Constant(value)
        return keras.layers.Dense(1, None, True, "zeros", start, trainable=False)

    x = rng.normal(size=(512, 2)).astype("float32")
    experts = [constant(-1), constant(1), constant(4)]
    model = moe.MixtureOfExperts(experts=experts, top_k=TopK(1, balance=0, seed=0), seed=0)
    model.compile(keras.optimizers.Adam(0.05), loss)
    model.fit(x, np.sign(x[:, :1]), epochs=10, verbose=0)
    assert np.mean(np.asarray(model(x)) == np.sign(x[:, :1])) > 0.95


def test_two_levels_multiply(rng):
    manager, x = Manager(6, branches=2, seed=0), rng.normal(size=(9, 3)).astype("float32")
    gate, weights = np.asarray(manager(x)), np.exp(x @ manager.get_weights()[0])
    within, between = weights[:, :6].reshape(9, 2, 3), weights[:, 6:, None]
    expected = within / within.sum(2, keepdims=True) * between / between.sum(1, keepdims=True)
    np.testing.assert_allclose(gate, expected.reshape(9, 6), rtol=1e-4)


def test_all_together_trains_saves_and_keeps_to_its_columns(rng, tmp_path):
    x = rng.normal(size=(200, 3)).astype("float32")
    settings = {"top_k": 2, "branches": 2, "manager_features": [0], "expert_features": [1, 2]}
    model = moe.MixtureOfExperts(4, (8,), n_classes=2, **settings, seed=0)
    model.compile(keras.optimizers.Adam(0.03), "likelihood")
    assert model.fit(x, x[:, 0] * x[:, 1] > 0, epochs=25, verbose=0).history["loss"][-1] < 0.35
    model.save(tmp_path / "model.keras")
    copy, own = keras.saving.load_model(tmp_path / "model.keras"), model.parts(x)
    np.testing.assert_allclose(copy.parts(x * [1, 5, -1]).gate, own.gate, atol=1e-6)
    np.testing.assert_allclose(copy.parts(x * [-3, 1, 1]).outputs, own.outputs, atol=1e-6)


@pytest.mark.parametrize(
    "settings", [{"top_k": 5}, {"top_k": 0}, {"branches": 3}, {"expert_features": [7]}]
)
def test_impossible_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        moe.MixtureOfExperts(4, **settings).build((None, 3))
