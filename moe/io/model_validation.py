"""Validation of a model file against an allow-list, before Keras deserializes any of it.

Keras's safe mode admits every Keras class and every registered object, so it is not relied on.
"""

import json
import zipfile
from collections import Counter
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from moe import limits
from moe.errors import InputError
from moe.files import check_model_name
from moe.io.model_file import DAMAGED, TEMPLATES

_CONFIG, _WEIGHTS = "config.json", "model.weights.h5"
_ARCHIVE_ENTRIES = ("metadata.json", _CONFIG, _WEIGHTS, TEMPLATES)

# Keras resolves these through its registry, as "moe>NAME", and ignores their module.
_PACKAGE_CLASSES = (
    *("Ensemble", "Network", "RegionalNetwork", "ColumnNetwork"),
    *("Trunk", "Experts", "ColumnExperts", "Manager", "RegionManager", "TopK"),
    *("MeanCommittee", "MedianCommittee"),
)
_PACKAGE_FUNCTIONS = ("moe>silu",)
_KERAS_CLASSES = (("keras", "DTypePolicy"), ("keras", "Sequential"), ("keras.layers", "InputLayer"))

_OBJECT_KEYS = {"module", "class_name", "registered_name", "config"}
_OPTIONAL_OBJECT_KEYS = {"build_config", "compile_config", "shared_object_id"}

# Keras may resolve any other string to a function, an initializer or a registered class.
_TEXT_ARGUMENTS = ("name", "state")
_STRING_CHOICES = {
    "activation": ("relu", "silu"),
    "dtype": ("bfloat16", "float16", "float32", "float64"),
}


def validate_model_file(path: Path) -> None:
    """Raise `InputError` unless the archive, its configs and its weights are all allow-listed."""
    # Under another extension, Keras would parse the same bytes as a legacy HDF5 model.
    check_model_name(path)
    try:
        with zipfile.ZipFile(path) as archive:
            violation = next(_find_archive_violations(archive), None)
    except (OSError, KeyError, TypeError, ValueError, RuntimeError, zipfile.BadZipFile) as error:
        raise InputError(DAMAGED.format(path)) from error
    if violation:
        raise InputError(
            f"{path} contains {violation:.200}, which is not allowed in a model file. Nothing was "
            "loaded. If a later release saved the file, upgrade gated-experts."
        )


def _find_archive_violations(archive: zipfile.ZipFile) -> Iterator[str]:
    for name in Counter(archive.namelist()) - Counter(_ARCHIVE_ENTRIES):
        yield f"the extra archive entry {name!r}"
    yield from _find_object_violations(json.loads(archive.read(_CONFIG)))
    with archive.open(_WEIGHTS) as file:
        yield from _find_weight_violations(file, archive.getinfo(_WEIGHTS).file_size)
    if TEMPLATES in archive.namelist():
        content = archive.read(TEMPLATES)
        with zipfile.ZipFile(BytesIO(content)) as templates:
            if sum(entry.file_size for entry in templates.infolist()) > limits.MODEL_BYTES:
                yield f"templates of more than {limits.MODEL_BYTES:,} bytes"
        with np.load(BytesIO(content), allow_pickle=False) as arrays:
            yield from _find_object_violations(json.loads(arrays["network"].item()))


def _find_object_violations(node: dict[str, Any]) -> Iterator[str]:
    """Check a serialized Keras object, and recursively its arguments."""
    if not _OBJECT_KEYS <= set(node) <= _OBJECT_KEYS | _OPTIONAL_OBJECT_KEYS:
        yield f"an object with the keys {sorted(node)}"
    elif node.get("compile_config"):
        yield "a compile configuration"
    elif node["class_name"] == "function":
        # The name in "config" is the one that Keras looks up first.
        if node["config"] not in _PACKAGE_FUNCTIONS:
            yield f"the function {node['config']!r}"
    elif not _is_allowed_class(node["module"], node["class_name"], node["registered_name"]):
        yield "the class {class_name!r} of {module!r}, registered as {registered_name!r}".format(
            **node
        )
    else:
        for arguments in (node["config"], node.get("build_config") or {}):
            if not isinstance(arguments, dict) or "class_name" in arguments:
                yield f"malformed arguments for {node['class_name']}"
                continue
            for name, value in arguments.items():
                yield from _find_argument_violations(name, value)


def _is_allowed_class(module: Any, class_name: Any, registered_name: Any) -> bool:
    if class_name in _PACKAGE_CLASSES:
        return registered_name == f"moe>{class_name}"
    return (module, class_name) in _KERAS_CLASSES and registered_name is None


def _find_argument_violations(name: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from _find_object_violations(value)
    elif isinstance(value, list):
        for element in value:
            yield from _find_argument_violations(name, element)
    elif isinstance(value, str) and not (
        name in _TEXT_ARGUMENTS or value in _STRING_CHOICES.get(name, ())
    ):
        yield f"the value {value!r} for the argument {name!r}"


def _find_weight_violations(file: IO[bytes], byte_count: int) -> Iterator[str]:
    """Check that each weight is a numeric array whose bytes are stored in this HDF5 file."""
    with h5py.File(file, "r") as store:
        links: dict[str, Any] = {}
        # This traversal follows hard links only, so it opens no other file.
        store.visititems_links(links.__setitem__)
        for name, link in links.items():
            if not isinstance(link, h5py.HardLink):
                yield f"the HDF5 link {name!r}"
            elif isinstance(dataset := store[name], h5py.Dataset):
                byte_count -= dataset.nbytes
                if dataset.external or dataset.is_virtual:
                    yield f"the weight {name!r} with storage in another file"
                # Filters need chunks, and reading through one may load an HDF5 plugin.
                elif dataset.chunks or dataset.dtype.kind not in "biuf":
                    yield f"the chunked or non-numeric weight {name!r}"
                elif byte_count < 0:
                    yield f"the weight {name!r} with a shape larger than its storage"
