"""Reading every gate in a Keras model, from one forward pass."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import keras
import numpy as np
from numpy.typing import NDArray

from moe.backend import Tensor, Tree
from moe.backend.private import list_layers
from moe.callbacks.examples import Examples
from moe.errors import InputError
from moe.inspection import GateView
from moe.layers import Manager, MixtureDense, MixtureOfExperts
from moe.layers.inputs import expand_mask
from moe.parts import parts_of

_MOST_POSITIONS, _FEWEST_ROWS = 8_192, 8


class _Call(NamedTuple):
    inputs: Tree
    mask: Tensor
    output: Tree


class _Gate(NamedTuple):
    """`values` are (rows, ..., experts), and `counted` says which places are not masked."""

    name: str
    layer: keras.Layer
    values: NDArray
    counted: NDArray
    call: _Call


class Probe:
    """Gives a view of each gate of a model on the examples, by its layer's name.

    Attributes:
        layers: the mixtures, and the managers that belong to none, by distinct names.
    """

    def __init__(
        self,
        model: keras.Model,
        examples: Examples,
        target_name: str,
        class_names: Sequence[str] | None,
    ) -> None:
        self.model, self.target_name, self.class_names = model, target_name, class_names
        # Layers may make their own layers when they are first called.
        self._call_model(examples[:2])
        self.layers, counts = {}, Counter[str]()
        for layer in dict.fromkeys(_find_gates(model)):
            counts[layer.name] += 1
            self.layers[layer.name + f"_{counts[layer.name]}" * (counts[layer.name] > 1)] = layer
        if not self.layers:
            raise InputError(
                "GatingBoard found no MixtureOfExperts, MixtureDense or Manager in the model."
            )
        # With a gate at each position, a few rows are enough.
        positions = max(gate.counted.size for gate in self._read_gates(examples[:1])[0])
        self.examples = examples[: max(_FEWEST_ROWS, _MOST_POSITIONS // positions)]

    def look(self) -> dict[str, GateView]:
        (gates, final), views = self._read_gates(self.examples), {}
        for gate in filter(self._check_gate, gates):
            places, sources = gate.counted.nonzero(), self.examples.sources
            view = GateView(
                self.examples.tabulate(places, gate.counted.shape[1:]),
                gate.values[places],
                sources=None if sources is None else sources[places[0]],
                model_name=gate.name,
                rows_name=f"{len(places[0]):,} validation {'positions' if places[1:] else 'rows'}",
            )
            if isinstance(gate.layer, MixtureOfExperts) and not places[1:]:
                view = self._add_answers(view, gate.layer, gate.call, final)
            views[gate.name] = view
        return views

    def _check_gate(self, gate: _Gate) -> bool:
        """Whether the gate can be logged. If not, warn with the reason."""
        parts = parts_of(gate.call.output) if isinstance(gate.layer, MixtureOfExperts) else None
        if len(gate.values) != len(self.examples):
            reason = f"it has {len(gate.values)} rows for {len(self.examples)} rows of x_val"
        elif not np.isfinite(gate.values[gate.counted]).all():
            reason = "its gate is not finite on x_val"
        elif parts is not None and not np.isfinite(_to_numpy(parts.outputs)).all():
            reason = "its experts' outputs are not finite on x_val"
        else:
            return True
        warnings.warn(f"GatingBoard skips layer {gate.name!r}: {reason}.", stacklevel=2)
        return False

    def _call_model(self, examples: Examples) -> Tree:
        return self.model(keras.tree.map_structure(keras.ops.convert_to_tensor, examples.x))

    def _read_gates(self, examples: Examples) -> tuple[list[_Gate], Tree]:
        """Each gate, and the model's output."""
        with ExitStack() as stack:
            calls = [stack.enter_context(_recording(layer)) for layer in self.layers.values()]
            final = self._call_model(examples)
        found = []
        for (name, layer), own in zip(self.layers.items(), calls, strict=True):
            by_call = [keras.tree.flatten(_compute_gate(layer, call)) for call in own]
            for k, each in enumerate(zip(*by_call, strict=True)):
                values = list(map(_to_numpy, each))
                counted = list(map(_find_counted, own, values))
                suffix = f"/gate_{k}" if len(by_call[0]) > 1 else ""
                if len({one.shape for one in values}) > 1:
                    warnings.warn(
                        f"Layer {name!r} is called on inputs of different shapes. GatingBoard logs "
                        "only its first call.",
                        stacklevel=2,
                    )
                found.append(_Gate(name + suffix, layer, _join(values), _join(counted), own[0]))
        return found, final

    def _add_answers(
        self, view: GateView, layer: MixtureOfExperts, call: _Call, final: Tree
    ) -> GateView:
        """With the experts' answers, and with the target if the mixture is one of the outputs."""
        parts, target, classes = parts_of(call.output), None, None
        if parts is None or len(parts.outputs.shape) > 3:
            return view
        if layer.n_classes is not None:
            classes = [str(name) for name in self.class_names or range(layer.n_classes)]
        targets = self.examples.y
        if isinstance(targets, dict) and not isinstance(final, dict):
            targets = [targets.get(name) for name in getattr(self.model, "output_names", ())]
        outputs, targets = keras.tree.flatten(final), keras.tree.flatten(targets)
        if self.examples.y is not None and len(outputs) != len(targets):
            warnings.warn(
                f"GatingBoard ignores y_val: {len(targets)} arrays for {len(outputs)} outputs.",
                stacklevel=2,
            )
        for output, y in zip(outputs, targets, strict=True) if len(outputs) == len(targets) else ():
            if y is not None and parts_of(output) is parts:
                target = y.reshape(len(y), -1)
        if target is not None and classes is not None:
            target = target.argmax(axis=1) if target.shape[1] > 1 else target[:, 0].astype(int)
        is_frozen = not any(one.trainable_weights for one in keras.tree.flatten(layer.experts))
        answers = {"experts": _to_numpy(parts.outputs), "target": target, "classes": classes}
        return replace(view, target_name=self.target_name, trained_apart=is_frozen, **answers)  # type: ignore[arg-type]


def _compute_gate(layer: keras.Layer, call: _Call) -> Tree:
    if isinstance(layer, MixtureDense):
        return layer.compute_gate(call.inputs)
    parts = parts_of(call.output)
    # A lone manager may have been asked for the logarithm.
    return layer(call.inputs) if parts is None else parts.gate


def _find_counted(call: _Call, gate: NDArray) -> NDArray:
    if call.mask is None:
        return np.ones(gate.shape[:-1], bool)
    return _to_numpy(expand_mask(call.mask, call.inputs)) > 0


def _join(each: list[NDArray]) -> NDArray:
    """Like calls of a layer, as `TimeDistributed` makes, become an axis. Else the first is used."""
    is_repeated = len(each) > 1 and len({one.shape for one in each}) == 1
    return np.stack(each, axis=1) if is_repeated else each[0]


def _find_gates(layer: keras.Layer) -> Iterator[keras.Layer]:
    if isinstance(layer, MixtureOfExperts | MixtureDense | Manager):
        yield layer
    for child in () if isinstance(layer, MixtureDense) else list_layers(layer, recursive=False):
        if not (isinstance(layer, MixtureOfExperts) and child is layer.manager):
            yield from _find_gates(child)


@contextmanager
def _recording(layer: keras.Layer) -> Iterator[list[_Call]]:
    """Collects a layer's calls, wherever in a model they come from."""
    calls, call, own = [], layer.call, "call" in vars(layer)

    def recorded(inputs: Tree, *args: Any, **kwargs: Any) -> Tree:
        calls.append(_Call(inputs, kwargs.get("mask"), call(inputs, *args, **kwargs)))
        return calls[-1].output

    vars(layer)["call"] = recorded
    try:
        yield calls
    finally:
        vars(layer).pop("call")
        if own:
            vars(layer)["call"] = call


def _to_numpy(tensor: Tensor) -> NDArray:
    return keras.ops.convert_to_numpy(tensor).astype(float)
