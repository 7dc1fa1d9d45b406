"""A modified model file is refused before Keras builds anything from it."""

import io
import json
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest

import moe
from moe.errors import InputError

MODELS = Path(__file__).parents[1] / "models"
WEIGHTS = "model.weights.h5"


class Marker(keras.layers.Layer):
    """A harmless payload that counts its instances."""

    instance_count = 0

    def __init__(self, *args, **kwargs):
        Marker.instance_count += 1
        super().__init__()


@pytest.fixture(autouse=True)
def check_marker_is_not_built():
    Marker.instance_count = 0
    with keras.saving.custom_object_scope({"test>Marker": Marker}):
        yield
    assert Marker.instance_count == 0


@pytest.fixture
def entries():
    with zipfile.ZipFile(MODELS / "command-3.keras") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_archive(path, entries):
    with zipfile.ZipFile(path, "a") as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return path


def assert_refused(tmp_path, entries, message=""):
    with pytest.raises(InputError, match=f"{message}.*not allowed in a model file"):
        moe.load(write_archive(tmp_path / "model.keras", entries))


def serialize(module, class_name, config, registered_name=None):
    keys = ("module", "class_name", "config", "registered_name")
    return dict(zip(keys, (module, class_name, config, registered_name), strict=True))


MARKER = serialize("tests", "Marker", {}, "test>Marker")
PAYLOADS = {
    "registered class": MARKER,
    "registered name": "test>Marker",
    "list": [MARKER],
    "dict": {"key": MARKER},
    "Keras class": serialize("keras.layers", "Identity", {}),
    "unlisted package class": serialize("moe.layers", "MixtureDense", {}, "moe>MixtureDense"),
    "disguised package class": serialize("moe.layers", "Trunk", {}, "test>Marker"),
    "disguised Keras class": serialize("keras", "Sequential", {}, "test>Marker"),
    "function": serialize("keras.activations", "function", "tanh", "tanh"),
    "disguised function": serialize("builtins", "function", "test>Marker", "moe>silu"),
    "lambda": {"class_name": "__lambda__", "config": {"value": ["", None, None]}},
    "legacy format": serialize(
        "keras", "Sequential", {"layers": [{"class_name": "test>Marker", "config": {}}]}
    ),
}


@pytest.mark.parametrize("payload", PAYLOADS.values(), ids=PAYLOADS)
@pytest.mark.parametrize("argument", ["backbone", "activation", "dtype", "activity_regularizer"])
def test_unlisted_object_in_config_is_refused(tmp_path, entries, argument, payload):
    config = json.loads(entries["config.json"])
    config["config"]["network"]["config"][argument] = payload
    assert_refused(tmp_path, entries | {"config.json": json.dumps(config)})


@pytest.mark.parametrize("key", ["compile_config", "build_config", "inbound_nodes"])
def test_unlisted_object_beside_config_is_refused(tmp_path, entries, key):
    config = json.loads(entries["config.json"])
    config["config"]["network"][key] = {"loss": MARKER}
    assert_refused(tmp_path, entries | {"config.json": json.dumps(config)})


def test_unlisted_object_in_templates_is_refused(tmp_path, entries):
    arrays, buffer = dict(np.load(io.BytesIO(entries["templates.npz"]))), io.BytesIO()
    np.savez(buffer, **arrays | {"network": json.dumps(MARKER).encode()})
    assert_refused(tmp_path, entries | {"templates.npz": buffer.getvalue()}, "Marker")


@pytest.mark.parametrize(
    "kind", ["external link", "soft link", "external storage", "virtual", "filter", "oversized"]
)
def test_weight_that_is_not_stored_inline_is_refused(tmp_path, entries, kind):
    buffer, other_path = io.BytesIO(entries[WEIGHTS]), str(tmp_path / "other.h5")
    with h5py.File(buffer, "r+") as store, h5py.File(other_path, "w") as other:
        names = []
        store.visit(names.append)
        name = next(name for name in names if isinstance(store[name], h5py.Dataset))
        values = store[name][()]
        other["values"] = store["copy"] = values
        del store[name]
        if kind == "external link":
            store[name] = h5py.ExternalLink(other_path, "values")
        elif kind == "soft link":
            store[name] = h5py.SoftLink("/copy")
        elif kind == "external storage":
            store.create_dataset(name, values.shape, "f4", external=other_path)
        elif kind == "virtual":
            layout = h5py.VirtualLayout(values.shape, "f4")
            layout[...] = h5py.VirtualSource(other["values"])
            store.create_virtual_dataset(name, layout)
        elif kind == "filter":
            store.create_dataset(name, data=values, compression="gzip")
        else:
            store.create_dataset(name, (10**7,), "f4")
    assert_refused(tmp_path, entries | {WEIGHTS: buffer.getvalue()}, name)


def test_extra_archive_entry_is_refused(tmp_path, entries):
    assert_refused(tmp_path, entries | {"assets/marker": b""}, "assets/marker")


def test_legacy_hdf5_model_with_appended_archive_is_refused(tmp_path, entries):
    with h5py.File(path := tmp_path / "model.h5", "w") as store:
        store.attrs["model_config"] = json.dumps({"class_name": "test>Marker", "config": {}})
    with pytest.raises(InputError, match="must end in .keras"):
        moe.load(write_archive(path, entries))


def test_repacked_model_loads(tmp_path, entries):
    assert moe.load(write_archive(tmp_path / "model.keras", entries)).was_loaded_
