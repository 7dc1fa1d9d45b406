"""The schema of a model file. Reading it needs no Keras and builds nothing.

A model file is a `.keras` archive of a `moe.layers.Ensemble`, whose config holds a `StateRecord` as
JSON. Any change to the records below needs a new `FORMAT`, and a migration from the one before.
The classes of `moe.data` and `moe.fitting` with like names explain the fields.
"""

import json
import zipfile
import zlib
from fractions import Fraction
from pathlib import Path
from typing import Any, TypedDict, get_args, is_typeddict

from moe import limits
from moe.errors import InputError

FORMAT = 6
DAMAGED = "{} is damaged. Copy it again, or train it again."

# A classifier from `moe train` has this further entry in its archive, which holds these arrays.
TEMPLATES = "templates.npz"
TEMPLATE_ARRAYS = ("network", "stack", "probabilities", "true", "weights", "groups", "n_rows")
# Only a model that was trained with sources has these.
TEMPLATE_EXTRAS = ("sources",)


class FeaturesRecord(TypedDict):
    names: list[str]
    categories: dict[str, list[str]]
    knee: list[float]
    centre: list[float]
    scale: list[float]
    flagged: list[int]
    compress: bool
    times: dict[str, str]
    experts: dict[str, list[str]]


class QuantitiesRecord(TypedDict):
    names: list[str]
    centre: list[float]
    scale: list[float]
    flat: bool
    floor: float
    log: bool


class ClassesRecord(TypedDict):
    names: list[str]
    labels: list[str | float]
    dtype: str
    shares: list[float]


class DomainRecord(TypedDict):
    low: list[float]
    high: list[float]
    mean: list[float]
    axes: list[list[float]]
    off_axes: float
    centres: list[list[float]]
    whiteners: list[list[list[float]]]
    trend: list[float]
    span: list[float]


class VocabularyRecord(TypedDict):
    labels: dict[str, list[str]]
    constants: bool


class PoolingRecord(TypedDict):
    shares: list[float]
    order: list[list[int]]
    power: float
    width: float
    padding: float
    centred: bool
    median: bool
    n_components: int
    tilt: list[float]


class StateRecord(TypedDict):
    format: int
    written_by: str
    estimator: str
    params: dict[str, Any]
    features: FeaturesRecord
    target: QuantitiesRecord | ClassesRecord
    domain: DomainRecord
    vocabulary: VocabularyRecord
    named: bool
    formulas: dict[str, str]
    substitutes: dict[str, list[int]]
    missing: list[str]
    sources: list[str]
    pooling: PoolingRecord
    recipe: str
    findings: dict[str, Any]
    seed: int
    row_flags: dict[str, Any]


def read_state(path: Path) -> StateRecord:
    """The file's state, checked and brought up to the current format."""
    if not path.is_file():
        raise InputError(f"There is no model file {path}. Check the path.")
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
            limits.check(f"Bytes in {path}", size, limits.MODEL_BYTES, "Is it a model of moe's?")
            # HDF5 would read a flipped bit as another weight, where the archive's checksum sees it.
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
            config = json.loads(archive.read("config.json"))
    except (
        zipfile.BadZipFile,
        KeyError,
        EOFError,
        zlib.error,
        json.JSONDecodeError,
        UnicodeError,
    ) as error:
        raise InputError(
            f"{path} is cut short, damaged or not a model file. Copy it again."
        ) from error
    if not isinstance(config, dict) or config.get("registered_name") != "moe>Ensemble":
        raise InputError(
            f"{path} was not saved by moe's estimators or commands. Open a plain Keras model with "
            "keras.saving.load_model."
        )
    try:
        state = json.loads(config["config"]["state"])
        while state["format"] < FORMAT:
            state = _MIGRATIONS[state["format"]](state)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(DAMAGED.format(path)) from error
    if state["format"] > FORMAT:
        raise InputError(
            f"{path} has format {state['format']}, and this version reads up to {FORMAT}. "
            "Upgrade gated-experts."
        )
    if not _has_keys(state, StateRecord):
        raise InputError(DAMAGED.format(path))
    return state


def _has_keys(value: Any, kind: Any) -> bool:
    """Whether the value has every key of its record, or of one of its alternative records."""
    if is_typeddict(kind):
        fields = kind.__annotations__.items()
        return isinstance(value, dict) and all(
            k in value and _has_keys(value[k], t) for k, t in fields
        )
    records = list(filter(is_typeddict, get_args(kind)))
    return not records or any(_has_keys(value, record) for record in records)


def _migrate_from_1(state: dict[str, Any]) -> dict[str, Any]:
    """Format 1 checked every label and constant, and marked neither times nor weighted rows."""
    # Without weights, the class shares are exact ratios of row counts.
    shares = state["target"].get("shares", ())
    even = all(float(Fraction(share).limit_denominator(10**7)) == share for share in shares)
    vocabulary = {"labels": state["features"]["categories"], "constants": True}
    return state | {
        "format": 2,
        "features": state["features"] | {"times": {}},
        "vocabulary": vocabulary,
        "row_flags": {} if even else {"unknown_weights": True},
    }


def _migrate_from_2(state: dict[str, Any]) -> dict[str, Any]:
    """Up to format 2, each expert of a network was one component."""
    return state | {"format": 3, "pooling": state["pooling"] | {"n_components": 1}}


def _migrate_from_3(state: dict[str, Any]) -> dict[str, Any]:
    """Up to format 3, no column was an expert."""
    return state | {"format": 4, "features": state["features"] | {"experts": {}}}


def _migrate_from_4(state: dict[str, Any]) -> dict[str, Any]:
    """Up to format 4, no column was derived, and no target was taken in logarithms."""
    target = state["target"] | ({} if "labels" in state["target"] else {"log": False})
    return state | {"format": 5, "target": target, "formulas": {}}


def _migrate_from_5(state: dict[str, Any]) -> dict[str, Any]:
    """Up to format 5, no density was tilted, no label substituted, and no missing value saved."""
    pooling = state["pooling"] | {"tilt": []}
    return state | {"format": 6, "pooling": pooling, "substitutes": {}, "missing": []}


# For each earlier format, the step to the next.
_MIGRATIONS = {
    1: _migrate_from_1,
    2: _migrate_from_2,
    3: _migrate_from_3,
    4: _migrate_from_4,
    5: _migrate_from_5,
}
