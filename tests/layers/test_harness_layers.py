"""One harness for all layers: both loops, mixed precision, and reloading in a new process.

`make test-extras` runs it again on JAX. On PyTorch, which has no compiled loop, it runs the rest.
"""

import pickle
import subprocess
import sys
from functools import cache

import keras
import numpy as np
import pytest
from keras import layers as kl

import moe
from moe.layers import Experts, Manager, MeanCommittee, MedianCommittee, MixtureDense, TopK
from moe.losses import MixtureLoss

ROWS = 32
RNG = np.random.default_rng(0)
TOKENS = RNG.integers(1, 9, (ROWS, 6)) * (np.arange(6) < RNG.integers(2, 7, (ROWS, 1)))
SEQUENCES = RNG.normal(size=(ROWS, 6, 3)).astype("float32") * (TOKENS > 0)[..., None]
ZENITH = RNG.random(ROWS).astype("float32")


def sequences():
    tokens = keras.Input((None,), dtype="int32")
    values = kl.Embedding(9, 4, mask_zero=True)(tokens)
    values += MixtureDense(4, 5, (128,), TopK(2, noise=0))(values)
    outputs = MixtureDense(1, 3, n_gates=2, activation="tanh")(values)
    targets = [TOKENS[..., None] / 9, -TOKENS[..., None] / 9]
    return keras.Model(tokens, outputs), ["mse", "mse"], TOKENS, targets


def several_inputs():
    def make_expert():
        given = {
            "image": keras.Input((6, 3), name="image"),
            "zenith": keras.Input((), name="zenith"),
        }
        both = [kl.Flatten()(given["image"]), kl.Reshape((1,))(given["zenith"])]
        return keras.Model(given, kl.Dense(1)(kl.Concatenate()(both)))

    experts = [make_expert(), make_expert()]
    model = moe.MixtureOfExperts(experts=experts, manager_features=["zenith"])
    # A squared error of 1e6 would overflow in float16.
    return model, "likelihood", {"image": SEQUENCES, "zenith": ZENITH}, 1_000 + ZENITH


def outputs_with_positions():
    given = keras.Input((None, 3))
    mixture = moe.MixtureOfExperts(experts=[kl.Dense(2), kl.Dense(2)], n_classes=2)
    return (
        keras.Model(given, mixture(kl.Masking()(given))),
        MixtureLoss("specialising"),
        SEQUENCES,
        TOKENS % 2,
    )


def backbone_and_two_levels():
    settings = {"backbone": kl.Conv1D(2, 2), "branches": 2, "top_k": TopK(1, noise=0)}
    return moe.MixtureOfExperts(4, (4,), **settings), "cooperative", SEQUENCES, ZENITH


def parts_alone():
    given = keras.Input((3,))
    outputs = Experts(3, (4,))(given)
    both = [MedianCommittee()(outputs), MeanCommittee()(outputs), Manager(3)(given)]
    return keras.Model(given, kl.Concatenate()(both)), "mse", SEQUENCES[:, 0], np.ones((ROWS, 5))


CASES = [sequences, several_inputs, outputs_with_positions, backbone_and_two_levels, parts_alone]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
LOOPS = {"stock": keras.Model.fit}
if keras.backend.backend() != "torch":
    LOOPS["compiled"] = moe.training.fit


@cache
def train(case, loop, policy="float32"):
    """The trained model, its rows, and the loss of each epoch."""
    keras.utils.set_random_seed(0)
    keras.config.set_dtype_policy(policy)
    try:
        model, loss, x, y = case()
        model.compile(keras.optimizers.Adam(0.02), loss)
        settings = {"batch_size": 16, "epochs": 4, "shuffle": False, "verbose": 0}
        return model, x, y, LOOPS[loop](model, x, y, **settings).history["loss"]
    finally:
        keras.config.set_dtype_policy("float32")


@each_case
def test_both_loops_lower_the_loss_alike(case):
    first, *others = (train(case, loop)[3] for loop in LOOPS)
    assert first[-1] < first[0]
    for other in others:
        np.testing.assert_allclose(other, first, rtol=2e-3)


@each_case
@pytest.mark.parametrize(
    ("loop", "policy"), list(zip(LOOPS, ("mixed_float16", "mixed_bfloat16"), strict=False))
)
def test_mixed_precision_follows_full_precision(case, loop, policy):
    model, x, _, losses = train(case, loop, policy)
    twin, x = case()[0], keras.tree.map_structure(keras.ops.convert_to_tensor, x)
    twin(x)
    twin.set_weights(model.get_weights())
    for found, full in zip(*(keras.tree.flatten(one(x)) for one in (model, twin)), strict=True):
        # Rounding may send a rare row to another expert.
        errors = keras.ops.convert_to_numpy(keras.ops.abs(keras.ops.cast(found, "float32") - full))
        assert np.mean(errors < 0.05) > 0.9
    assert np.isfinite(losses).all() and model.compute_dtype == policy.removeprefix("mixed_")


def test_saved_models_open_in_a_new_process(tmp_path):
    expected = []
    for case in CASES:
        model, x, y, _ = train(case, "stock")
        model.save(tmp_path / f"{case.__name__}.keras")
        (tmp_path / f"{case.__name__}.pickle").write_bytes(pickle.dumps((x, y)))
        expected.append(model.evaluate(x, y, return_dict=True, verbose=0)["loss"])
    script = (
        "import keras, pickle, moe.layers\n"
        f"for name in {[case.__name__ for case in CASES]}:\n"
        "    model = keras.saving.load_model(name + '.keras')\n"
        "    assert int(model.optimizer.iterations) == 8\n"
        "    x, y = pickle.load(open(name + '.pickle', 'rb'))\n"
        "    print(model.evaluate(x, y, return_dict=True, verbose=0)['loss'])\n"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(np.array(done.stdout.split(), float), expected, rtol=1e-4)
