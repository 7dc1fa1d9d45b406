"""Each private name that the package relies on still does its job."""

import ast
import subprocess
import sys
from pathlib import Path

import keras
import pytest

import moe
from moe.backend import private


def run(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2_000:]
    return done.stdout.split()


def test_a_tensor_carries_an_attribute():
    tensor, other = keras.ops.ones(2), keras.ops.ones(2)
    private.set_tensor_attr(tensor, "note", "kept")
    assert [private.get_tensor_attr(t, "note") for t in (tensor, other)] == ["kept", None]


def test_a_tensors_mask_is_found():
    masked = keras.layers.Masking()(keras.ops.convert_to_tensor([[[1.0], [0.0]]]))
    assert keras.ops.convert_to_numpy(private.get_mask(masked)).tolist() == [[True, False]]
    assert private.get_mask(keras.ops.ones(2)) is None


def test_the_symbolic_scope_is_seen():
    with keras.SymbolicScope():
        assert private.in_symbolic_scope()
    assert not private.in_symbolic_scope()


def test_the_layers_inside_a_layer_are_listed():
    manager = moe.layers.Manager(2, (3,))
    model = moe.MixtureOfExperts(manager=manager)
    assert set(private.list_layers(model, recursive=False)) == {manager, model.experts}
    assert set(private.list_layers(model)) == {manager, model.experts, *manager.dense}


def test_metrics_say_which_way_they_improve():
    metrics = (keras.metrics.AUC(), keras.metrics.MeanSquaredError(), keras.metrics.Sum())
    assert list(map(private.get_direction, metrics)) == ["up", "down", None]


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="JAX always compiles")
def test_tracing_for_xla_is_told_from_tracing_a_plain_graph():
    tf, seen = pytest.importorskip("tensorflow"), []

    def look():
        seen.append(private.runs_op_by_op_on_cpu())
        return 0

    for xla in (False, True):
        tf.function(lambda: tf.cond(tf.constant(True), look, lambda: 0), jit_compile=xla)()
    assert seen == [not tf.config.get_visible_devices("GPU"), False]


STARTS = """
import os, sys
os.environ["KERAS_BACKEND"] = "{}"
import keras
from moe.backend import private
print(private.has_runtime_started())
layer = keras.layers.Dense(1)
layer.build((None, 2))
print(private.has_runtime_started())
with private.without_importing_tensorflow():
    keras.saving.serialize_keras_object(layer)
print("tensorflow" in sys.modules)
"""


def test_the_start_of_tensorflow_is_seen():
    assert run(STARTS.format("tensorflow")) == ["False", "True", "True"]


def test_the_start_of_jax_is_seen_and_tensorflow_is_hidden_only_for_a_while():
    later = "keras.layers.TextVectorization(); print('tensorflow' in sys.modules)"
    assert run(STARTS.format("jax") + later) == ["False", "True", "False", "True"]


STEPS = """
import os
os.environ["KERAS_BACKEND"] = "jax"
import keras, numpy as np
from moe.training import fit
model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
x = np.ones((8, 1))
first, second = fit(model, x, 9 * x, epochs=2, verbose=0).history["loss"]
print(second < first)
"""


def test_the_train_step_of_jax_runs_outside_stock_fit():
    assert run(STEPS) == ["True"]


def test_callback_attributes_exist(tmp_path):
    assert not private.is_profiling(keras.callbacks.TensorBoard(tmp_path))
    assert private.pop_restored_epoch(keras.Sequential()) is None


def test_no_other_file_uses_a_private_name_of_a_library():
    files = [path for path in Path(moe.__file__).parent.rglob("*.py") if path.name != "private.py"]
    nodes = [(path.name, node) for path in files for node in ast.walk(ast.parse(path.read_bytes()))]
    own = {"_replace"} | {node.name for _, node in nodes if isinstance(node, ast.FunctionDef)}
    attributes = [(name, node) for name, node in nodes if isinstance(node, ast.Attribute)]
    own |= {node.attr for _, node in attributes if isinstance(node.ctx, ast.Store)}
    used = {(name, node.attr) for name, node in attributes if not node.attr.endswith("__")}
    assert not {(name, attr) for name, attr in used if attr.startswith("_") and attr not in own}
    imported = {node.module or "" for _, node in nodes if isinstance(node, ast.ImportFrom)}
    assert not [
        m for m in imported if "._" in m or m.startswith(("keras.src", "tensorflow.python"))
    ]
