"""User-supplied layers, configs, wrappers and `Dense`'s arguments."""

import keras
import numpy as np
import pytest
from keras import layers as kl
from keras import ops
from scipy.special import softmax

import moe
from moe.layers import Experts, Manager, MeanCommittee, MixtureDense

X = np.random.default_rng(0).normal(size=(8, 3)).astype("float32")
Y = np.abs(X[:, :1])
to_numpy = ops.convert_to_numpy


@pytest.fixture(autouse=True)
def set_seed():
    keras.utils.set_random_seed(0)


def train_one_step(model, loss="mse"):
    model.compile(keras.optimizers.SGD(0.1), loss, jit_compile=False)
    model.train_on_batch(X, Y)


def wrap_in_model(layer):
    inputs = keras.Input((3,))
    return keras.Model(inputs, layer(kl.Dense(3)(inputs)))


@pytest.mark.parametrize("is_nested", [False, True])
def test_trainable_flags_are_respected_and_unchanged(is_nested):
    tuned = keras.Sequential([keras.Input((3,)), kl.Dense(2), kl.Dense(1)])
    tuned.trainable = False
    tuned.layers[-1].trainable = True
    frozen_layers = [keras.Input((3,)), kl.BatchNormalization(), kl.Dense(1)]
    frozen = keras.Sequential(frozen_layers, trainable=False)
    active = keras.Sequential([keras.Input((3,)), kl.BatchNormalization(), kl.Dense(1)])
    layers = [*tuned.layers, *frozen.layers, *active.layers]
    weights = [weight for layer in layers for weight in layer.weights]
    flags = [item.trainable for item in (*layers, *weights)]
    initial_values = [layer.get_weights()[-1] for layer in layers]
    mixture = moe.MixtureOfExperts(experts=[tuned, frozen, active])
    train_one_step(wrap_in_model(mixture) if is_nested else mixture)
    assert [item.trainable for item in (*layers, *weights)] == flags
    is_updated = [
        (layer.get_weights()[-1] != value).any()
        for layer, value in zip(layers, initial_values, strict=True)
    ]
    assert is_updated == [False, True, False, False, True, True]


@pytest.mark.parametrize("layer_class", [moe.MixtureOfExperts, MixtureDense, Manager])
def test_trainable_argument_freezes_sublayers(layer_class):
    assert len(wrap_in_model(layer_class(2, trainable=False)).trainable_weights) == 2


def test_fit_keeps_weights_of_built_linear_experts():
    experts = Experts(2)
    experts.build((None, 3))
    expected = experts.get_weights()[0]
    model = moe.MixtureOfExperts(experts=experts)
    model.compile()
    moe.training.fit(model, X, Y, epochs=0, verbose=0)
    np.testing.assert_array_equal(experts.get_weights()[0], expected)


class SoftmaxDefinedFirst(keras.Model):
    def __init__(self):
        super().__init__()
        self.softmax, self.dense = kl.Softmax(), kl.Dense(2)

    def call(self, inputs):
        return self.softmax(self.dense(inputs))


class SoftmaxDefinedLast(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense, self.attention = kl.Dense(2), kl.Dense(3, "softmax")

    def call(self, inputs):
        return self.dense(self.attention(inputs) * inputs)


def create_head(*layers, **dense_arguments):
    return keras.Sequential([kl.Dense(2, **dense_arguments), *layers])


@pytest.mark.parametrize(
    ("create_layer", "returns_probabilities"),
    [
        (lambda: create_head(kl.Dropout(0.5), activation="softmax"), True),
        (
            lambda: create_head(
                kl.Softmax(dtype="mixed_bfloat16"), kl.Activation("linear", dtype="float32")
            ),
            True,
        ),
        (lambda: create_head(kl.Lambda(ops.softmax), kernel_initializer="zeros"), True),
        (SoftmaxDefinedFirst, True),
        (SoftmaxDefinedLast, False),
        (lambda: create_head(kl.Softmax(), kl.BatchNormalization()), False),
        (lambda: create_head(kl.Activation("log_softmax")), False),
    ],
)
def test_softmax_is_applied_only_to_logits(create_layer, returns_probabilities):
    expert, manager = create_layer(), create_layer()
    model = moe.MixtureOfExperts(experts=[expert, kl.Dense(2)], manager=manager, n_classes=2)
    parts = model.parts(X)
    for layer, actual in ((expert, parts.outputs[:, 0]), (manager, parts.gate)):
        outputs = to_numpy(layer(X))
        expected = outputs if returns_probabilities else softmax(outputs, axis=1)
        expected = expected / expected.sum(axis=1, keepdims=True)
        np.testing.assert_allclose(to_numpy(actual), expected, atol=1e-6)


def test_probabilities_are_detected_when_built_in_a_traced_function():
    class Outer(keras.Model):
        def __init__(self):
            super().__init__()
            self.mixture = moe.MixtureOfExperts(2, (), manager=SoftmaxDefinedFirst())

        def call(self, inputs):
            return self.mixture(inputs)

    model = Outer()
    train_one_step(model)
    expected = to_numpy(model.mixture.manager(X))
    np.testing.assert_allclose(to_numpy(model.mixture.parts(X).gate), expected, atol=1e-6)


def test_probabilities_in_inputs_warn():
    model = moe.MixtureOfExperts(3, (), manager=kl.Identity())
    with pytest.warns(UserWarning, match="from_logits=False"):
        model.predict(softmax(X, axis=1), verbose=0)


def test_mask_of_any_expert_is_passed_on():
    x = np.float32([[[1], [2], [0]]])
    unmasked = kl.Lambda(lambda values: 2 * values)
    mixture = moe.MixtureOfExperts(experts=[unmasked, kl.Masking()])
    outputs = mixture(x)
    pooled = to_numpy(kl.GlobalAveragePooling1D()(outputs))
    np.testing.assert_allclose(pooled, to_numpy(outputs)[:, :2].mean(axis=1), rtol=1e-6)


def test_from_config_rejects_sequences_like_the_original():
    model = moe.MixtureOfExperts(2, activity_regularizer="l2")
    for clone in (
        type(model).from_config(model.get_config()),
        keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(model)),
    ):
        assert isinstance(clone.activity_regularizer, keras.regularizers.L2)
        with pytest.raises(ValueError, match="MixtureDense"):
            clone(np.ones((2, 4, 3)))


def test_model_saved_with_flattened_sequences_still_flattens():
    config = keras.saving.serialize_keras_object(moe.MixtureOfExperts(2))
    config["build_config"] = {"input_shape": [None, 4, 3]}
    model = keras.saving.deserialize_keras_object(config)
    for one in (model, type(model).from_config(model.get_config())):
        assert tuple(one(np.ones((2, 4, 3))).shape) == (2, 1)


@pytest.mark.parametrize("length", [2, None])
def test_time_distributed_mixture_predicts_and_trains(length):
    mixture, x = moe.MixtureOfExperts(3, ()), X.reshape(4, 2, 3)
    model = keras.Sequential([keras.Input((length, 3)), kl.TimeDistributed(mixture)])
    assert model.output_shape == (None, length, 1)
    expected = to_numpy(mixture(X))
    np.testing.assert_allclose(to_numpy(model(x)).reshape(8, 1), expected, atol=1e-6)
    model.compile("sgd", "mse", jit_compile=False)
    loss = model.train_on_batch(x, Y.reshape(4, 2, 1))
    assert loss == pytest.approx(np.mean((expected - Y) ** 2), rel=1e-5)


def test_time_distributed_parts_have_output_shapes():
    inputs = keras.Input((5, 3))
    outputs = kl.TimeDistributed(Experts(4, units=2))(inputs)
    assert kl.TimeDistributed(MeanCommittee())(outputs).shape == (None, 5, 2)
    assert kl.TimeDistributed(Manager(4))(inputs).shape == (None, 5, 4)


@pytest.mark.parametrize("top_k", [None, 1])
@pytest.mark.parametrize("hidden", [(), (4,), (128,)])
def test_use_bias_false_maps_zero_to_zero(hidden, top_k):
    layer = MixtureDense(2, 3, hidden, top_k, use_bias=False, bias_initializer="ones")
    assert not to_numpy(layer(np.zeros((2, 3)))).any()
    assert len(layer.experts.weights) == 1 + len(hidden)


def test_dense_arguments_apply_to_each_expert(tmp_path):
    layer = MixtureDense(
        3,
        2,
        kernel_initializer=keras.initializers.Orthogonal(seed=1),
        bias_initializer=keras.initializers.Constant(2),
        kernel_regularizer=keras.regularizers.L2(0.5),
        bias_regularizer=keras.regularizers.L1(0.25),
        kernel_constraint=keras.constraints.UnitNorm(),
        bias_constraint=keras.constraints.MaxNorm(1),
    )
    keras.Sequential([keras.Input((3,)), layer]).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    kernels = layer.experts.get_weights()[0]
    np.testing.assert_allclose(kernels @ kernels.swapaxes(1, 2), [np.eye(3)] * 2, atol=1e-5)
    assert not np.allclose(*kernels)
    assert float(sum(model.losses)) == pytest.approx(0.5 * 6 + 0.25 * 12)
    train_one_step(model)
    kernels, biases = model.layers[0].experts.get_weights()
    np.testing.assert_allclose(np.linalg.norm(kernels, axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(biases, axis=2), 1, atol=1e-5)


def test_log_sigma_is_available_only_after_likelihood_training(tmp_path):
    model = moe.MixtureOfExperts(2, ())
    for loss in ("cooperative", "likelihood", "specialising"):
        train_one_step(model, loss)
        model(X, training=loss == "likelihood")
        model.save(tmp_path / "model.keras")
        for one in (model, keras.saving.load_model(tmp_path / "model.keras", compile=False)):
            assert (one.parts(X).log_sigma is not None) == (loss == "likelihood")


def test_log_sigma_is_none_after_nested_training_or_loading_weights(tmp_path):
    mixture, restored = moe.MixtureOfExperts(2, ()), moe.MixtureOfExperts(2, ())
    train_one_step(wrap_in_model(mixture))
    mixture.save_weights(tmp_path / "model.weights.h5")
    restored.build((None, 3))
    restored.load_weights(tmp_path / "model.weights.h5")
    assert mixture.parts(X).log_sigma is None and restored.parts(X).log_sigma is None


def test_gating_board_warns_of_non_finite_outputs(tmp_path):
    model = moe.MixtureOfExperts(experts=[kl.Lambda(lambda x: x[:, :1] * np.nan)] * 2)
    model.compile()
    board = moe.callbacks.GatingBoard(tmp_path, X, Y)
    with pytest.warns(UserWarning, match="outputs are not finite"):
        moe.training.fit(model, X, Y, epochs=0, callbacks=[board], verbose=0)
