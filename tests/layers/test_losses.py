import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax, softmax
from scipy.stats import norm

from moe import losses
from moe.parts import Parts


@pytest.fixture(params=range(4))
def case(request):
    rng = np.random.default_rng(request.param)
    rows, experts, units = rng.integers(1, 6, 3)
    shapes = [(rows, units), (rows, experts, units), (rows, experts)]
    return [rng.normal(size=shape) for shape in shapes]


def gradients(loss, target, outputs, logits):
    outputs, logits = tf.Variable(outputs), tf.Variable(logits)
    with tf.GradientTape() as tape:
        value = loss(target, outputs, tf.nn.softmax(logits))
    return value.numpy(), *(g.numpy() for g in tape.gradient(value, [outputs, logits]))


def test_cooperative_value_and_gradients(case):
    t, y, logits = case
    p = softmax(logits, axis=1)
    mean = np.einsum("rk,rku->ru", p, y)
    value, by_output, by_logit = gradients(losses.cooperative, *case)
    np.testing.assert_allclose(value, ((t - mean) ** 2).sum(axis=1))
    np.testing.assert_allclose(by_output, -2 * p[..., None] * (t - mean)[:, None])
    expected = -2 * p * np.einsum("ru,rku->rk", t - mean, y - mean[:, None])
    np.testing.assert_allclose(by_logit, expected, atol=1e-12)


def test_specialising_value_and_gradients(case):
    t, y, logits = case
    p, errors = softmax(logits, axis=1), ((t[:, None] - y) ** 2).sum(axis=2)
    value, by_output, by_logit = gradients(losses.specialising, *case)
    np.testing.assert_allclose(value, (p * errors).sum(axis=1))
    np.testing.assert_allclose(by_output, -2 * p[..., None] * (t[:, None] - y))
    np.testing.assert_allclose(by_logit, p * (errors - value[:, None]), atol=1e-12)


def test_likelihood_value_and_gradients(case):
    t, y, logits = case
    p, sigma = softmax(logits, axis=1), 0.5 + np.abs(y)
    joint = p * norm.pdf(t[:, None], y, sigma).prod(axis=2)
    posterior = joint / joint.sum(axis=1, keepdims=True)
    value, by_output, by_logit = gradients(lambda *a: losses.likelihood(*a, sigma), *case)
    np.testing.assert_allclose(value, -np.log(joint.sum(axis=1)), rtol=1e-5)
    np.testing.assert_allclose(
        by_output, posterior[..., None] * (y - t[:, None]) / sigma**2, rtol=1e-4
    )
    np.testing.assert_allclose(by_logit, p - posterior, atol=1e-6)


def test_specialising_is_cooperative_plus_the_experts_spread(case):
    t, y, logits = case
    p = softmax(logits, axis=1)
    spread = (p * ((y - np.einsum("rk,rku->ru", p, y)[:, None]) ** 2).sum(axis=2)).sum(axis=1)
    np.testing.assert_allclose(losses.specialising(t, y, p), losses.cooperative(t, y, p) + spread)


@pytest.mark.parametrize("loss", [losses.cooperative, losses.specialising, losses.likelihood])
def test_extreme_logits_and_targets_stay_finite(loss):
    target = np.float32([[1e8], [-1e8], [0]])
    logits = np.float32([[1e4, -1e4], [-1e4, 1e4], [1e4, 1e4]])
    found = gradients(loss, target, np.float32([[[0], [1]]] * 3), logits)
    assert all(np.isfinite(values).all() for values in found)


@pytest.mark.parametrize("one_hot", [False, True])
def test_classification_formulas(rng, one_hot):
    log_p = log_softmax(rng.normal(size=(5, 3)), axis=1).astype("float32")
    log_q = log_softmax(rng.normal(size=(5, 3, 4)), axis=2).astype("float32")
    labels, p, q = rng.integers(4, size=5), np.exp(log_p), np.exp(log_q)
    parts = Parts(*map(tf.constant, (p, log_p, q)), log_outputs=tf.constant(log_q))
    right = q[range(5), :, labels]
    expected = {
        "cooperative": ((np.eye(4)[labels] - np.einsum("rk,rkc->rc", p, q)) ** 2).sum(axis=1),
        "specialising": -(p * np.log(right)).sum(axis=1),
        "likelihood": -np.log((p * right).sum(axis=1)),
    }
    for name, values in expected.items():
        found = losses.per_row(name, np.eye(4)[labels] if one_hot else labels, parts)
        np.testing.assert_allclose(found, values, rtol=1e-5)


@pytest.mark.parametrize(
    "shapes", [((4,), (4, 3, 1), (4, 3)), ((4, 1), (4, 3, 2), (4, 3)), ((4, 1), (4, 3, 1), (1, 3))]
)
def test_shapes_never_broadcast(shapes):
    with pytest.raises(ValueError, match="Expected target"):
        losses.specialising(*map(np.ones, shapes))


def test_names():
    assert losses.MixtureLoss("specializing").kind == "specialising"
    with pytest.raises(ValueError, match='Did you mean "cooperative"'):
        losses.MixtureLoss("cooperate")


def test_an_output_that_is_no_mixtures_is_refused():
    with pytest.raises(ValueError, match="straight from a MixtureOfExperts"):
        losses.MixtureLoss("likelihood")(keras.ops.ones((2, 1)), keras.ops.ones((2, 1)))
