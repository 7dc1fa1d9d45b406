"""A trained model as an ONNX graph, with its preprocessing. It needs TensorFlow and tf2onnx."""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from moe.data.schema import Schema
from moe.files import replacing
from moe.fitting.settings import Fitted
from moe.io.onnx_graph import convert_model, list_formula_inputs
from moe.io.spellings import label_patterns
from moe.io.tables.cells import NOT_A_LABEL

# tf2onnx stops at opset 18. Patterns came with 20, which changed none of the operators used here.
_PATTERN_OPSET = 20
_INNER = "moe/"


def export_onnx(schema: Schema, fitted: Fitted, path: Path) -> None:
    """Write a graph with an input of shape (rows,) for each column: doubles, or strings."""
    proto = convert_model(schema, fitted, _INNER)
    _name_ends(proto, schema)
    described = {
        "target": schema.target.names,
        "classes": getattr(schema.target, "labels", []),
        "times": schema.features.times,
    }
    helper.set_model_props(proto, {key: json.dumps(value) for key, value in described.items()})
    onnx.checker.check_model(proto)
    with replacing(path) as scratch:
        scratch.write_bytes(proto.SerializeToString())


def _name_ends(proto: onnx.ModelProto, schema: Schema) -> None:
    """Give the graph an input for each of the user's columns, and plain names for its outputs."""
    graph, features = proto.graph, schema.features
    numeric, tests = list_formula_inputs(schema)
    graph.initializer.append(numpy_helper.from_array(np.array([1]), f"{_INNER}second_axis"))
    nodes: list[onnx.NodeProto] = []
    columns: dict[str, list[str]] = {"numbers": [], "indicators": [], "blanks": [], "tests": []}
    missing = dict.fromkeys(schema.missing, "")
    del graph.input[:]
    for number, name in enumerate(schema.inputs):
        column, labels = f"{_INNER}column_{number}", features.categories.get(name)
        kind = TensorProto.DOUBLE if name in numeric else TensorProto.STRING
        graph.input.append(helper.make_tensor_value_info(name, kind, ["rows"]))
        if name in numeric:
            nodes.append(helper.make_node("Unsqueeze", [name, f"{_INNER}second_axis"], [column]))
            columns["numbers"].append(column)
        elif labels is not None:
            *patterns, blank = label_patterns([*labels, ""], features.aliases(name) | missing)
            for part, wanted in {"indicators": patterns, "blanks": [blank]}.items():
                if wanted:
                    nodes += _match_nodes(name, wanted, f"{column}_{part}")
                    columns[part].append(f"{column}_{part}")
    for number, (name, label) in enumerate(tests):
        blanks = dict.fromkeys(sorted({*NOT_A_LABEL, *missing} - {"", label}), "")
        nodes += _match_nodes(name, label_patterns([label, ""], blanks), f"{_INNER}test_{number}")
        columns["tests"].append(f"{_INNER}test_{number}")
    for name, parts in columns.items():
        if parts:
            nodes.append(helper.make_node("Concat", parts, [_INNER + name], axis=1))
    nodes += graph.node
    for output in graph.output:
        inner, output.name = output.name, output.name.removeprefix(_INNER)
        while output.name in schema.inputs:
            output.name += "_"
        nodes.append(helper.make_node("Identity", [inner], [output.name]))
    graph.ClearField("node")
    graph.node.extend(nodes)
    for entry in proto.opset_import:
        if len(numeric) < len(schema.inputs) and entry.domain == "":
            entry.version = _PATTERN_OPSET
            proto.ir_version = max(proto.ir_version, helper.find_min_ir_version_for([entry]))


def _match_nodes(column: str, patterns: list[str], output: str) -> list[onnx.NodeProto]:
    """Nodes that give (rows, patterns) indicators. Each distinct label is matched only once."""
    distinct, rows, upright, matches, floats = (
        f"{output}/{step}" for step in ("distinct", "rows", "upright", "matches", "floats")
    )
    each = [f"{output}/{k}" for k in range(len(patterns))]
    return [
        helper.make_node("Unique", [column], [distinct, f"{output}/first", rows]),
        helper.make_node("Unsqueeze", [distinct, f"{_INNER}second_axis"], [upright]),
        *(
            helper.make_node("RegexFullMatch", [upright], [name], pattern=pattern)
            for name, pattern in zip(each, patterns, strict=True)
        ),
        helper.make_node("Concat", each, [matches], axis=1),
        helper.make_node("Cast", [matches], [floats], to=TensorProto.FLOAT),
        helper.make_node("Gather", [floats, rows], [output]),
    ]
