"""TensorFlow's programs on the CPU, each in a session of its own.

Eager mode keeps everything that XLA has compiled until the process ends, some 40 MB for each shape
of network. A session frees its programs when it is collected.
"""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress

import keras
import tensorflow as tf
from google.protobuf.message import DecodeError

from moe.backend import Tree, disk_cache
from moe.files import write_bytes

# Traces a function, and gives what calls the trace.
Tracer = Callable[[], Callable[..., Tree]]


def open_session(trace: Tracer, specs: list[Tree], name: str, example: Tree) -> Callable[..., Tree]:
    """The compiled function, from the disk's cache where that holds one of this name."""
    if disk_cache.folder is None:
        return _start(_build_graph(trace, specs))
    # XLA finds its code by the graph's inner names, which differ from one trace to the next.
    path = disk_cache.folder / f"{hashlib.sha256(name.encode()).hexdigest()[:32]}.graph"
    try:
        if not path.exists():
            write_bytes(path, _build_graph(trace, specs).SerializeToString())
        program = _start(tf.compat.v1.GraphDef.FromString(path.read_bytes()))
        program(*example)
    except (OSError, ValueError, KeyError, DecodeError, tf.errors.OpError):
        with suppress(OSError):
            disk_cache.clear()
        program = _start(_build_graph(trace, specs))
    return program


def _build_graph(trace: Tracer, specs: list[Tree]) -> tf.compat.v1.GraphDef:
    """A graph that calls the function. Its node `ends` names the inputs and the outputs."""
    traced = trace()
    with tf.Graph().as_default() as graph:
        inputs = tf.nest.map_structure(lambda s: tf.compat.v1.placeholder(s.dtype, s.shape), specs)
        ends = [tf.nest.flatten(inputs), traced(*inputs)]
        tf.constant(json.dumps(tf.nest.map_structure(lambda end: end.name, ends)), name="ends")
    return graph.as_graph_def()


def _start(definition: tf.compat.v1.GraphDef) -> Callable[..., Tree]:
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(definition, name="")
    inputs, outputs = json.loads(tf.get_static_value(graph.get_tensor_by_name("ends:0")).item())
    # With -1 the calling thread runs the graph itself.
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, inter_op_parallelism_threads=-1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    run = tf.compat.v1.Session(graph=graph, config=config).make_callable(outputs, inputs)
    return lambda *given: run(*keras.tree.flatten(given))
