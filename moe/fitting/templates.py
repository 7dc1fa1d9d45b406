"""What each class looks like to a classifier that has not seen the rows, for a composition fit.

A classifier tells its own training rows apart better than new ones, and its held-out rows are too
few. So further networks are cross-fitted: each is trained without one fold, and answers for it.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from moe import limits
from moe.data.columns import as_labels
from moe.data.keys import row_keys
from moe.data.sample import Sample
from moe.data.schema import Schema
from moe.data.stream import Stream
from moe.fitting.fold_networks import Folding, predict_own, train_fold_networks
from moe.fitting.recipes import RECIPES
from moe.layers import Ensemble

_FOLDS = 4
_TRAINING_ROWS = 200_000

# The fit is right however well the networks do. With less effort its intervals would be wider.
_EFFORT = 0.5


@dataclass(frozen=True)
class Templates:
    """Cross-fitted networks, and their answers for the labelled rows.

    Attributes:
        probabilities: (rows, classes), each from the network that did not train on the row.
        true: each row's class, by number.
        groups: a number that related rows share.
        n_rows: how many labelled rows there were, of which these may be a sample.
        sources: each row's source by number, if there are several.
    """

    networks: Ensemble
    probabilities: NDArray
    true: NDArray
    weights: NDArray
    groups: NDArray
    n_rows: int
    sources: NDArray | None = None


def fit_templates(
    schema: Schema, rows: Sample | Stream, recipe: str, effort: float, seed: int
) -> Templates:
    """Cross-fit networks on labelled rows, with a classifier's schema and settings."""
    n_classes = schema.target.units
    limits.check("Classes in a composition", n_classes, limits.COMPOSITION, "Merge some of them.")
    shown = rows.preview
    folding = Folding.of(shown, shown.y, _FOLDS, seed)
    shown = shown[shown.weights > 0].sample(_TRAINING_ROWS)
    recipe = recipe if recipe and not RECIPES[recipe].linear else "smooth"
    networks = train_fold_networks(
        schema, shown, shown.y, folding, recipe, _EFFORT * max(1, effort)
    )
    parts = []
    for chunk in rows.chunks():
        probabilities = predict_own(networks, schema, chunk.x, folding.assign(chunk))
        true = schema.target.encode(chunk.y)[:, 0].astype("int16")
        parts.append((probabilities, true, chunk.weights, row_keys(chunk, folding.by_value)))
    probabilities, true, weights, groups = map(np.concatenate, zip(*parts, strict=True))
    sources = None
    if shown.sources is not None:
        labels = pd.concat([as_labels(chunk.sources).astype(object) for chunk in rows.chunks()])
        sources = pd.factorize(labels, sort=True)[0].astype("int16")
    return Templates(networks, probabilities, true, weights, groups, len(true), sources)
