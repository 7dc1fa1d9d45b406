"""Tracing a model and its preprocessing as a TensorFlow graph, and converting that to ONNX."""

from functools import partial
from types import SimpleNamespace

import keras
import numpy as np
import onnx
import tensorflow as tf
import tf2onnx

from moe.data.columns import parse_numbers
from moe.data.features import Features
from moe.data.schema import Schema
from moe.data.targets import Classes
from moe.errors import InputError
from moe.fitting.components import Components
from moe.fitting.pooling import Pooled
from moe.fitting.settings import Fitted
from moe.fitting.unseen_labels import LabelMarginalizer
from moe.gaussian import ONE_SIGMA
from moe.io.tables.names import column_named
from moe.layers import MedianCommittee

_OPSET = 18
# The interval of a target in logarithms is found by halving a range of this many σ so many times.
_WIDEST_INTERVAL, _HALVINGS = 3.0, 20


def _double(value: tf.Tensor | float) -> tf.Tensor:
    return tf.convert_to_tensor(value, tf.float64)


# NumPy's names for operations that onnxruntime has in double precision, so that the estimators'
# own preprocessing and pooling can be traced.
_OPERATIONS = SimpleNamespace(
    abs=tf.abs,
    arcsinh=lambda x: tf.sign(x) * tf.math.log(tf.abs(x) + tf.sqrt(x * x + 1)),
    concatenate=tf.concat,
    cos=lambda x: tf.sin(_double(x) + np.pi / 2),
    exp=tf.exp,
    floor=tf.floor,
    isinf=lambda x: tf.abs(x) > np.finfo(float).max,
    isnan=tf.math.is_nan,
    log=tf.math.log,
    log10=lambda x: tf.math.log(x) / np.log(10),
    max=tf.reduce_max,
    maximum=tf.maximum,
    median=lambda x, axis: MedianCommittee().call(keras.ops.swapaxes(x, axis, 1)),
    reshape=tf.reshape,
    sin=tf.sin,
    sqrt=tf.sqrt,
    square=lambda x: x * x,
    sum=tf.reduce_sum,
    take=tf.gather,
    where=lambda condition, a, b: tf.where(condition, _double(a), _double(b)),
)


def list_formula_inputs(schema: Schema) -> tuple[list[str], list[tuple[str, str]]]:
    """The columns that are read as numbers, and each column and label that a formula compares."""
    inputs = schema.formulas.list_inputs(schema.features.names)
    reads = [(column_named(name, schema.inputs, "The model"), label) for name, label in inputs]
    tests = list(dict.fromkeys((name, label) for name, label in reads if label is not None))
    numeric = {*schema.features.numeric, *(name for name, label in reads if label is None)}
    if both := numeric & {*schema.features.categories, *(name for name, _ in tests)}:
        raise InputError(
            f'The model reads "{min(both)}" as numbers and as labels, and a graph\'s input has one '
            "type. Derive its features from one of them."
        )
    return [name for name in schema.inputs if name in numeric], tests


def convert_model(schema: Schema, fitted: Fitted, prefix: str) -> onnx.ModelProto:
    """A graph whose inputs are matrices. `prefix` begins every name.

    They are the `numbers`, the `indicators` and `blanks` of the features that are labels, and the
    `tests` of the formulas: for each, whether the label matches and whether it is blank.
    """
    features, (numeric, tests) = schema.features, list_formula_inputs(schema)
    widths = {
        "numbers": (len(numeric), tf.float64),
        "tests": (2 * len(tests), tf.float32),
        "indicators": (sum(map(len, features.categories.values())), tf.float32),
        "blanks": (len(features.categories), tf.float32),
    }
    specs = {k: tf.TensorSpec((None, n), kind, prefix + k) for k, (n, kind) in widths.items() if n}

    @tf.function(autograph=False)
    def graph(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        given = dict(zip(specs, inputs, strict=True))
        for value in parse_numbers(schema.missing) if numeric else ():
            # A float32 column that the caller has widened matches too.
            is_missing = (given["numbers"] == value) | (
                given["numbers"] == float(np.float32(value))
            )
            given["numbers"] = _OPERATIONS.where(is_missing, np.nan, given["numbers"])

        def read(name: str, label: str | None) -> tf.Tensor:
            name = column_named(name, schema.inputs, "The model")
            if label is None:
                return given["numbers"][:, numeric.index(name)]
            at, found = 2 * tests.index((name, label)), tf.cast(given["tests"], tf.float64)
            return _OPERATIONS.where(found[:, at + 1] > 0, np.nan, found[:, at])

        if derived := schema.formulas.compute(features.names, read, _OPERATIONS):
            columns = [derived[n] if n in derived else read(n, None) for n in features.numeric]
            given["numbers"] = tf.stack(columns, axis=1)
        parts = [given["indicators"]] if "indicators" in given else []
        if features.numeric:
            parts.insert(
                0, tf.cast(features.scale_numbers(given["numbers"], _OPERATIONS), tf.float32)
            )
        voids = _OPERATIONS.where(_is_unusable(features, given), np.nan, 0.0)
        return {
            prefix + name: output + (voids if output.shape.rank == 1 else voids[:, None])
            for name, output in _compute_outputs(schema, fitted, tf.concat(parts, axis=1)).items()
        }

    return tf2onnx.convert.from_function(graph, list(specs.values()), opset=_OPSET)[0]


def _is_unusable(features: Features, given: dict[str, tf.Tensor]) -> tf.Tensor:
    """The rows that `moe predict` leaves empty, as `batch.readable_features` finds them."""

    def count(mask: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.cast(mask, tf.float32), axis=1)

    blanks = count(given["blanks"]) if "blanks" in given else 0.0
    if not features.numeric:
        return blanks > len(features.names) - 0.5
    missing = tf.math.is_nan(given["numbers"])
    needed = ~np.isin(np.arange(len(features.numeric)), features.flagged)
    wild = tf.abs(given["numbers"] - np.array(features.centre)) > features.bounds
    empty = blanks + count(missing) > len(features.names) - 0.5
    if features.experts:
        blanks = tf.cast(missing, tf.float32) @ features.expert_members.astype("float32")
        empty |= count(blanks > 0) > len(features.experts) - 0.5
    return empty | (count(wild | (missing & needed)) > 0)


def _run_networks(fitted: Fitted, encoded: tf.Tensor) -> Pooled:
    components = Components(**fitted.ensemble.call(encoded, every_expert=True))
    return fitted.pooling(components.map(partial(tf.cast, dtype=tf.float64)), _OPERATIONS)


def _marginalize_unseen_labels(
    schema: Schema, fitted: Fitted, pooled: Pooled, encoded: tf.Tensor
) -> Pooled:
    marginalizer = LabelMarginalizer(schema.features, schema.substitutes)
    unseen = marginalizer.find_unseen(encoded, _OPERATIONS)
    is_affected = tf.reduce_max(unseen, axis=1) > 0
    # Row 0 is always included, so that no tensor is empty.
    rows = tf.concat([tf.zeros(1, tf.int64), tf.where(is_affected)[:, 0]], axis=0)
    unseen = tf.gather(unseen, rows)
    copies = marginalizer.substitute(tf.gather(encoded, rows), unseen, _OPERATIONS)
    averaged = marginalizer.average(
        _run_networks(fitted, copies), tf.cast(unseen, tf.float64), _OPERATIONS
    )
    indices = tf.cumsum(tf.cast(is_affected, tf.int64))

    def select(original: tf.Tensor | None, replacement: tf.Tensor) -> tf.Tensor | None:
        if original is None:
            return None
        mask = tf.reshape(is_affected, (-1, *[1] * (original.shape.rank - 1)))
        return tf.where(mask, tf.gather(replacement, indices), original)

    return Pooled(*map(select, vars(pooled).values(), vars(averaged).values()))


def _compute_outputs(schema: Schema, fitted: Fitted, encoded: tf.Tensor) -> dict[str, tf.Tensor]:
    pooled = _run_networks(fitted, encoded)
    if schema.substitutes:
        pooled = _marginalize_unseen_labels(schema, fitted, pooled, encoded)
    target = schema.target
    if isinstance(target, Classes):
        return {"prediction": pooled.prediction, "gate": pooled.gate}
    values = {"prediction": pooled.prediction}
    if target.log:
        values |= {
            "low": _find_quantile(pooled, -ONE_SIGMA),
            "high": _find_quantile(pooled, ONE_SIGMA),
        }
    values = {name: target.to_user_units(target.decode(value)) for name, value in values.items()}
    if not target.log:
        values["std"] = pooled.std(_OPERATIONS) * np.array(target.scale)
    return {"gate": pooled.gate, **{k: v[:, 0] if target.flat else v for k, v in values.items()}}


def _find_quantile(pooled: Pooled, level: float) -> tf.Tensor:
    """Where twice the mixture's cdf, less 1, is `level`. A graph has no root finder."""
    value, step = pooled.prediction, _WIDEST_INTERVAL * pooled.std(_OPERATIONS)
    for _ in range(_HALVINGS):
        pulls = (value[:, None, None] - pooled.outputs) / (np.sqrt(2) * pooled.sigmas)
        # onnxruntime has the error function only in single precision.
        shares = tf.cast(tf.math.erf(tf.cast(pulls, tf.float32)), tf.float64)
        step /= 2
        value -= step * tf.sign(tf.reduce_sum(pooled.weights[..., None] * shares, (1, 2)) - level)
    return value
