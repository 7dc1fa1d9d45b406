"""Delivery of `sample_weight` and `groups` to the `fit` of a scikit-learn estimator.

Plain keywords are used where they suffice, because they work with any library. scikit-learn's
metadata routing is used where a nested object declares a request, as `GroupKFold` does, or where
keywords may not deliver the weights.
"""

import inspect
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

import sklearn
from sklearn.base import is_classifier
from sklearn.ensemble import (
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.feature_selection import RFECV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import get_scorer
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

_WEIGHT = "sample_weight"
_ENSEMBLES = (StackingClassifier, StackingRegressor, VotingClassifier, VotingRegressor)


def fit_with_metadata(model: Any, x: Any, y: Any, metadata: dict[str, Any]) -> list[str]:
    """Fit `model`, which must be a clone because its unset requests may be filled in.

    Returns:
        The class names of the predictors that did not get `sample_weight` and did not decline it.
    """
    with sklearn.config_context(enable_metadata_routing=True):
        components = list(_walk_components(model))
        keywords = {name: keyword for name in metadata if (keyword := _find_keyword(model, name))}
        is_declined = any(map(_declines_weights, components))
        is_weight_missing = _WEIGHT in metadata and _WEIGHT not in keywords and not is_declined
        # AdaBoost has no routing, and a wrapper's default estimator cannot be given a request.
        with suppress(NotImplementedError, UnsetMetadataPassedError):
            if isinstance(get_routing_for_object(model), MetadataRouter) and (
                is_weight_missing or any(_needs_routing(one, metadata) for one in components)
            ):
                names = _prepare_routing(model, metadata)
                model.fit(x, y, **{name: metadata[name] for name in names})
                unweighted = list(filter(_is_unweighted_predictor, components))
                is_requested = any(_get_requests(one, "fit").get(_WEIGHT) for one in components)
                if not unweighted and _WEIGHT not in names and (is_requested or not is_declined):
                    unweighted = [model]
                return [type(one).__name__ for one in unweighted if _WEIGHT in metadata]
    with sklearn.config_context(enable_metadata_routing=False):
        model.fit(x, y, **{keyword: metadata[name] for name, keyword in keywords.items()})
    return [type(model).__name__] if is_weight_missing else []


def _needs_routing(component: Any, names: Collection[str]) -> bool:
    """Whether it declares a request, or wraps an estimator. Some wrappers refuse plain keywords."""
    requests = [_get_requests(component, method) for method in ("fit", "score", "split")]
    if any(request.get(name) is not None for request in requests for name in names):
        return True
    is_wrapper = _get_wrapped_estimator(component) is not None
    return _WEIGHT in names and is_wrapper and not has_fit_parameter(component, _WEIGHT)


def _find_keyword(estimator: Any, name: str) -> str | None:
    """The keyword under which `fit` takes `name` while metadata routing is disabled."""
    if _get_requests(estimator, "fit").get(name) is False:
        return None
    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        return (keyword := _find_keyword(last, name)) and f"{step}__{keyword}"
    if name == _WEIGHT and (members := _list_ensemble_members(estimator)):
        return name if all(_find_keyword(member, name) == name for member in members) else None
    if has_fit_parameter(estimator, name):
        return name
    if (wrapped := _get_wrapped_estimator(estimator)) is None:
        return None
    # A parameter search passes `groups` to its splitter.
    if hasattr(estimator, "refit") and _get_requests(estimator.cv, "split").get(name):
        return name
    return _find_keyword(wrapped, name)


def _get_wrapped_estimator(estimator: Any) -> Any:
    """The estimator to which `fit` forwards its `**kwargs`, or None."""
    wrapped = getattr(estimator, "estimator", getattr(estimator, "regressor", None))
    if wrapped is None or not inspect.getfullargspec(inspect.unwrap(estimator.fit)).varkw:
        return None
    return wrapped


def _list_ensemble_members(estimator: Any) -> list[Any]:
    """The estimators to which a voting or stacking ensemble forwards its `sample_weight`."""
    if not isinstance(estimator, _ENSEMBLES):
        return []
    members = [*dict(estimator.estimators).values(), getattr(estimator, "final_estimator", None)]
    return [member for member in members if hasattr(member, "fit")]


def _prepare_routing(model: Any, names: Collection[str]) -> list[str]:
    """Fill in unset requests, and return those of `names` that `model.fit` then accepts."""
    for component in _walk_components(model):
        _set_default_requests(component, names)
        # Stacking passes its arguments to the final estimator without routing them.
        final_estimator = getattr(component, "final_estimator", None)
        if _is_unweighted_predictor(final_estimator) or _declines_weights(final_estimator):
            names = [name for name in names if name != _WEIGHT]
    router, accepted_names = get_routing_for_object(model), []
    for name in names:
        # `router.consumes` would miss the requests of a pipeline's feature selector.
        with suppress(TypeError):
            router.validate_metadata(method="fit", params={name: True})
            accepted_names.append(name)
    return accepted_names


def _declines_weights(component: Any) -> bool:
    return _get_requests(component, "fit").get(_WEIGHT) is False


def _set_default_requests(component: Any, names: Collection[str]) -> None:
    """Request `names` for predictors and scorers, but not transformers, unless the user chose."""
    scoring = getattr(component, "scoring", None)
    if isinstance(component, RFECV | LogisticRegressionCV) and scoring in (None, "warn"):
        # These two create their default scorer by name.
        scoring = "accuracy" if is_classifier(component) else "r2"
    if scoring and isinstance(get_routing_for_object(component), MetadataRouter):
        # A scorer's name cannot carry a request.
        if isinstance(scoring, list | tuple | set):
            scoring = {name: name for name in scoring}
        if isinstance(scoring, dict):
            component.scoring = {key: get_scorer(scorer) for key, scorer in scoring.items()}
        else:
            component.scoring = get_scorer(scoring)
    for method in ("fit", "score"):
        requests = _get_requests(component, method)
        if unset_names := [name for name in names if requests.get(name, False) is None]:
            is_requested = method == "score" or hasattr(component, "predict")
            getattr(component, f"set_{method}_request")(**dict.fromkeys(unset_names, is_requested))


def _is_unweighted_predictor(component: Any) -> bool:
    """Whether it predicts, takes no `sample_weight` and has no nested estimator that could."""
    return (
        hasattr(component, "predict")
        and not has_fit_parameter(component, _WEIGHT)
        and sum(hasattr(nested, "predict") for nested in _walk_components(component)) == 1
    )


def _get_requests(component: Any, method: str) -> dict[str, Any]:
    """The component's own request for each parameter of `method`, which is None where unset."""
    try:
        routing = get_routing_for_object(component)
    except NotImplementedError:
        return {}
    if isinstance(routing, MetadataRouter):
        if (self_route := dict(iter(routing)).get("$self_request")) is None:
            return {}
        routing = self_route.router
    return getattr(routing, method).requests


def _walk_components(value: Any) -> Iterator[Any]:
    """Yield each estimator, splitter and scorer in `value`, including those in parameter grids."""
    if isinstance(value, FrozenEstimator | type):
        return
    if hasattr(value, "get_metadata_routing") or hasattr(value, "get_params"):
        yield value
        # The parameters are read after the yield, since the caller may replace `scoring`.
        value = value.get_params(deep=False) if hasattr(value, "get_params") else None
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for element in value:
            yield from _walk_components(element)
