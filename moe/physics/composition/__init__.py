"""The fraction of each class in unlabelled rows, from a classifier's probabilities."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import chdtri

from moe.errors import InputError
from moe.physics.composition.events import Events
from moe.physics.composition.goodness import compute_goodness
from moe.physics.composition.likelihood import LikelihoodFit
from moe.physics.composition.template import TemplateFit
from moe.physics.resolution import bin_numbers

__all__ = ["Events", "composition"]

# A template fit treats the mean of each sample as Gaussian, which that of a few rows is not.
_LEAST_TEMPLATE_ROWS = 20


def composition(
    events: Events,
    classes: Sequence[Any],
    priors: ArrayLike | Events,
    edges: ArrayLike | None = None,
    level: float = 0.6827,
) -> pd.DataFrame:
    """Fit the fraction of each class in unlabelled events, from a classifier's probabilities.

    Counting each event's most probable class instead would bias the answer towards the composition
    that the classifier was trained on.

    Args:
        events: The classifier's probabilities for the measured events.
        classes: The classes' names, in the order of the probabilities' columns.
        priors: Labelled simulated events that the classifier did not train on, cut and weighted as
            `events` are. The intervals then include their statistical uncertainty. If the
            classifier is known to be exact, give its training shares π of the classes instead, and
            the fit maximises Σ log Σ_c f_c p(c | x) / π_c.
        edges: The edges of bins of the events' `values`, each of which gets its own fit. This needs
            simulated events as `priors`.
        level: The confidence level of the profile intervals.

    Returns:
        A data frame with the columns `class`, `fraction`, and the interval's ends `low` and `high`.
        Bins add `bin_low` and `bin_high`. Simulated events add `p_value`, the goodness of fit. If
        they have sources, `model_low` and `model_high` span the intervals that the sources give one
        by one. A fit to simulated events is NaN if either sample has fewer than 20 events.

    Examples:
        >>> import numpy as np
        >>> from moe.evaluation import Events, composition
        >>> probabilities = np.array([[0.9, 0.1]] * 70 + [[0.1, 0.9]] * 30)
        >>> table = composition(Events(probabilities), ["p", "Fe"], priors=[0.5, 0.5])
        >>> table["fraction"].round(2).tolist()
        [0.75, 0.25]
    """
    if edges is None:
        return _fit_and_test(events, classes, priors, level)
    if not isinstance(priors, Events) or priors.values is None or events.values is None:
        raise InputError("Bins need simulated events as priors, and `values` in both.")
    edges = np.asarray(edges, float)
    bins, simulated = bin_numbers(events.values, edges), bin_numbers(priors.values, edges)
    tables = [
        _fit_and_test(events[bins == k], classes, priors[simulated == k], level).assign(
            bin_low=edges[k], bin_high=edges[k + 1]
        )
        for k in range(len(edges) - 1)
    ]
    table = pd.concat(tables, ignore_index=True)
    first = ["class", "fraction", "low", "high", "bin_low", "bin_high"]
    return table[[*first, *table.columns.drop(first)]]


def _fit_and_test(
    events: Events, classes: Sequence[Any], priors: ArrayLike | Events, level: float
) -> pd.DataFrame:
    table = _fit_table(events, classes, priors, level)
    if not isinstance(priors, Events):
        return table
    if priors.sources is not None:
        sources = np.asarray(priors.sources)
        each = [
            _fit_table(events, classes, priors[sources == s], level) for s in np.unique(sources)
        ]
        table["model_low"] = np.min([one.low for one in (table, *each)], axis=0)
        table["model_high"] = np.max([one.high for one in (table, *each)], axis=0)
    return table.assign(p_value=compute_goodness(*map(_drop_zero_weights, (events, priors))))


def _fit_table(
    events: Events, classes: Sequence[Any], priors: ArrayLike | Events, level: float
) -> pd.DataFrame:
    events, present = _drop_zero_weights(events), np.arange(len(classes))
    if isinstance(priors, Events):
        priors = _drop_zero_weights(priors)
        present, true = np.unique(np.asarray(priors.true), return_inverse=True)
        events = replace(events, probabilities=events.probabilities[..., present])
        priors = replace(priors, probabilities=priors.probabilities[:, present], true=true)
    found = np.full((len(classes), 3), np.nan)
    if len(events) and not (
        isinstance(priors, Events) and min(len(events), len(priors)) < _LEAST_TEMPLATE_ROWS
    ):
        found[present] = _fit(events, priors, level) if len(present) > 1 else 1
    return pd.DataFrame(
        {"class": classes, **dict(zip(("fraction", "low", "high"), found.T, strict=True))}
    )


def _drop_zero_weights(events: Events) -> Events:
    return events if events.weights is None else events[np.asarray(events.weights) > 0]


def _fit(events: Events, priors: ArrayLike | Events, level: float) -> list[list[float]]:
    """Each class's fraction and the ends of its interval."""
    fit: LikelihoodFit | TemplateFit
    if isinstance(priors, Events):
        fit = TemplateFit(events, priors)
    else:
        fit = LikelihoodFit(events, np.asarray(priors))
    step = len(events) ** -0.5
    return [
        [fraction, _find_end(fit, k, -step, level), _find_end(fit, k, step, level)]
        for k, fraction in enumerate(fit.fractions)
    ]


def _find_end(fit: LikelihoodFit | TemplateFit, k: int, step: float, level: float) -> float:
    """The fraction, in the direction of `step`, at which χ² has risen by its critical value."""
    critical = chdtri(1, 1 - level)
    for _ in range(4):
        end = _find_rise(fit, k, step, critical)
        used, critical = critical, fit.critical_rise(k, end, level)
        if abs(critical - used) < 0.05 * used:
            break
    return end


def _find_rise(fit: LikelihoodFit | TemplateFit, k: int, step: float, rise: float) -> float:
    def excess(fraction: float) -> float:
        own = 0 if fraction == fit.fractions[k] else fit.rise(k, fraction)
        return np.sqrt(max(own, 0)) - np.sqrt(max(rise, 1e-4))

    near, tolerance = fit.fractions[k], 0.003 * abs(step) ** 1.5
    while excess(far := float(np.clip(near + step, 0, 1))) < 0:
        if far in (0, 1):
            return far
        near, step = far, 2 * step
    return brentq(excess, near, far, xtol=tolerance)
