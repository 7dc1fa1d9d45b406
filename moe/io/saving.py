"""Trained models to and from the records of `moe.io.model_file`. Nothing is pickled."""

import json
import textwrap
import zipfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import keras
import numpy as np
import pandas as pd
from numpy.typing import NDArray

import moe
from moe.backend.forks import check_not_forked
from moe.backend.private import without_importing_tensorflow
from moe.data.domain import Domain
from moe.data.features import Features
from moe.data.keys import draw_positions
from moe.data.schema import Schema
from moe.data.targets import Classes, Quantities
from moe.data.vocabulary import Vocabulary
from moe.errors import InputError
from moe.files import check_model_name, replacing
from moe.fitting.pooling import Pooling
from moe.fitting.settings import Fitted
from moe.fitting.templates import Templates
from moe.io import model_file
from moe.io.model_file import DAMAGED, TEMPLATES, StateRecord
from moe.io.model_validation import validate_model_file
from moe.io.tables.formulas import Formulas
from moe.layers import Ensemble

_SAVED_CELLS = 2 * 10**6

# The record in which each class is stored. A record's keys never change within a format, so an
# attribute that is renamed must be mapped to its key here.
_RECORDS: dict[type, Any] = {
    Features: model_file.FeaturesRecord,
    Quantities: model_file.QuantitiesRecord,
    Classes: model_file.ClassesRecord,
    Domain: model_file.DomainRecord,
    Vocabulary: model_file.VocabularyRecord,
    Pooling: model_file.PoolingRecord,
}


@dataclass(frozen=True)
class SavedModel:
    """All that a model file holds.

    Attributes:
        estimator, params: the name of the estimator's class, and its arguments.
    """

    estimator: str
    params: dict[str, Any]
    schema: Schema
    fitted: Fitted
    seed: int
    row_flags: dict[str, Any]
    templates: Templates | None


def save_model(saved: SavedModel, path: Path) -> None:
    check_model_name(path)
    schema, fitted = saved.schema, saved.fitted
    state = StateRecord(
        format=model_file.FORMAT,
        written_by=moe.__version__,
        estimator=saved.estimator,
        params=saved.params,
        features=_to_record(schema.features),
        target=_to_record(schema.target),
        domain=_to_record(schema.domain),
        vocabulary=_to_record(schema.vocabulary),
        named=schema.named,
        formulas=schema.formulas.texts,
        substitutes=schema.substitutes,
        missing=list(schema.missing),
        sources=schema.sources,
        pooling=_to_record(fitted.pooling),
        recipe=fitted.recipe,
        findings=fitted.findings,
        seed=saved.seed,
        row_flags=saved.row_flags,
    )
    fitted.ensemble.state = json.dumps(state, default=_to_plain)
    with replacing(path) as scratch, without_importing_tensorflow():
        fitted.ensemble.save(scratch)
        if saved.templates is not None:
            with zipfile.ZipFile(scratch, "a") as archive, archive.open(TEMPLATES, "w") as file:
                _save_templates(saved.templates, file)


def load_model(path: Path) -> SavedModel:
    state = model_file.read_state(path)
    ensemble, templates = _load_networks(path, state)
    schema = Schema(
        _from_record(Features, state["features"]),
        _from_record(Classes if "labels" in state["target"] else Quantities, state["target"]),
        _from_record(Domain, state["domain"]),
        _from_record(Vocabulary, state["vocabulary"]),
        state["sources"],
        state["named"],
        Formulas(state["formulas"]),
        state["substitutes"],
        tuple(state["missing"]),
    )
    pooling = _from_record(Pooling, state["pooling"])
    fitted = Fitted(ensemble, pooling, state["recipe"], state["findings"])
    params = {k: tuple(v) if isinstance(v, list) else v for k, v in state["params"].items()}
    return SavedModel(
        state["estimator"], params, schema, fitted, state["seed"], state["row_flags"], templates
    )


def _to_record(part: object) -> Any:
    return {key: getattr(part, key) for key in _RECORDS[type(part)].__annotations__}


def _from_record(kind: type, record: Any) -> Any:
    return kind(**{key: record[key] for key in _RECORDS[kind].__annotations__})


def _to_plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray | pd.Index):
        return value.tolist()
    if isinstance(value, Collection) and not isinstance(value, bytes):
        return list(value)
    raise InputError(f"{value!r} cannot be saved: labels and settings must be text or numbers.")


def _load_networks(path: Path, state: StateRecord) -> tuple[Ensemble, Templates | None]:
    """The Keras models of a file whose checksums are right, so that Keras is the likely fault."""
    check_not_forked()
    validate_model_file(path)
    try:
        with zipfile.ZipFile(path) as archive:
            saved_by = json.loads(archive.read("metadata.json"))["keras_version"]
            arrays = None
            if TEMPLATES in archive.namelist():
                with np.load(archive.open(TEMPLATES), allow_pickle=False) as saved:
                    optional = [name for name in model_file.TEMPLATE_EXTRAS if name in saved]
                    arrays = {n: saved[n] for n in (*model_file.TEMPLATE_ARRAYS, *optional)}
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(DAMAGED.format(path)) from error
    try:
        with without_importing_tensorflow():
            ensemble = keras.saving.load_model(path, compile=False, safe_mode=True)
        return ensemble, _build_templates(**arrays) if arrays else None
    except (AttributeError, ImportError, LookupError, TypeError, ValueError) as error:
        # Keras's messages quote the whole config, and end in the first error's own words.
        reason = textwrap.shorten(str(error).rpartition("Exception encountered: ")[2], 200)
        raise InputError(
            f"Keras {keras.__version__} cannot load {path} ({reason}). The file was saved by Keras "
            f"{saved_by} and gated-experts {state['written_by']}. Load it with those versions."
        ) from error


def _save_templates(templates: Templates, file: IO[bytes]) -> None:
    """Write the networks and a bounded sample of the rows, in an order of no meaning."""
    order = np.lexsort((templates.probabilities[:, 0], draw_positions(templates.groups, 0)))
    rows = order[: _SAVED_CELLS // templates.probabilities.shape[1]]
    sources: dict[str, Any] = (
        {} if templates.sources is None else {"sources": templates.sources[rows]}
    )
    np.savez(
        file,
        network=json.dumps(templates.networks.network.serialize()).encode(),
        stack=templates.networks.stack.numpy(),
        probabilities=templates.probabilities[rows],
        true=templates.true[rows],
        weights=templates.weights[rows],
        groups=pd.factorize(templates.groups[rows])[0].astype("uint32"),
        n_rows=templates.n_rows,
        **sources,
    )


def _build_templates(
    network: NDArray, stack: NDArray, n_rows: NDArray, **rows: NDArray
) -> Templates:
    built = keras.saving.deserialize_keras_object(json.loads(network.item()), safe_mode=True)
    return Templates(Ensemble.of(built, stack), **rows, n_rows=int(n_rows))
