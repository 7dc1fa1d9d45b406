"""Weights and groups reach the estimators and splitters inside an outside expert."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.ensemble import AdaBoostRegressor, StackingRegressor, VotingRegressor
from sklearn.feature_selection import RFECV
from sklearn.linear_model import LassoCV, LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import moe

X = pd.DataFrame(np.random.default_rng(1).uniform(-2, 2, (300, 2)), columns=["u", "v"])
Y, WEIGHTS, GROUPS = X.u**2 + X.v, np.exp(2 * X.u), np.arange(len(X)) % 30
WEIGHTED, UNWEIGHTED = (LinearRegression().fit(X, Y, w).predict(X) for w in (WEIGHTS, None))

pytestmark = pytest.mark.filterwarnings("error:.*(sample_weight|groups)")


def fit_expert(expert, **metadata):
    model = moe.GatedRegressor([("expert", expert), "v"], cv=2, gate="constant", effort=0.01)
    return model.set_params(random_state=0).fit(X, Y, **metadata).named_estimators_["expert"]


def make_scaled_regression():
    return make_pipeline(StandardScaler(), LinearRegression())


def search_by_group(estimator, grid=None, **settings):
    return GridSearchCV(estimator, grid or {}, cv=GroupKFold(2), **settings)


WEIGHTED_EXPERTS = {
    "voting": VotingRegressor([("a", LinearRegression()), ("b", "drop")]),
    "voting pipeline": VotingRegressor([("a", make_scaled_regression())]),
    "search": search_by_group(LinearRegression()),
    "search with scorers": search_by_group(
        make_scaled_regression(),
        {"linearregression": [Ridge(1e-9)]},
        scoring=["r2", "neg_mean_squared_error"],
        refit="r2",
    ),
    "search in pipeline": make_pipeline(
        StandardScaler(), search_by_group(LinearRegression(), scoring="r2")
    ),
    "selector": make_pipeline(RFECV(LinearRegression(), cv=GroupKFold(2), step=1), Ridge(1e-9)),
}


@pytest.mark.parametrize("expert", WEIGHTED_EXPERTS.values(), ids=WEIGHTED_EXPERTS)
def test_nested_estimator_gets_weights_and_groups(expert):
    fitted = fit_expert(expert, sample_weight=WEIGHTS, groups=GROUPS)
    np.testing.assert_allclose(fitted.predict(X), WEIGHTED, atol=1e-6)


@pytest.mark.parametrize(
    "expert",
    [LassoCV(cv=GroupKFold(2)), search_by_group(AdaBoostRegressor(n_estimators=2))],
    ids=["built-in search", "estimator without routing"],
)
def test_splitter_gets_groups(expert):
    assert np.isfinite(fit_expert(expert, groups=GROUPS).predict(X)).all()


@pytest.mark.parametrize("member", [LinearRegression(), make_scaled_regression()])
def test_stacking_gets_weights(member):
    fitted = fit_expert(StackingRegressor([("a", member)], cv=2), sample_weight=WEIGHTS)
    np.testing.assert_allclose(fitted.estimators_[0].predict(X), WEIGHTED, atol=1e-6)


def test_declined_weights_are_not_passed():
    with sklearn.config_context(enable_metadata_routing=True):
        declining = LinearRegression().set_fit_request(sample_weight=False)
    voting = VotingRegressor([("a", declining), ("b", LinearRegression())])
    cases = [
        (declining, UNWEIGHTED, True),
        (make_pipeline(StandardScaler(), declining), UNWEIGHTED, False),
        (voting, (UNWEIGHTED + WEIGHTED) / 2, False),
    ]
    for expert, expected, is_routing_enabled in cases:
        with sklearn.config_context(enable_metadata_routing=is_routing_enabled):
            fitted = fit_expert(expert, sample_weight=WEIGHTS)
        np.testing.assert_allclose(fitted.predict(X), expected, atol=1e-6)


def test_member_without_weights_is_named():
    voting = VotingRegressor([("a", LinearRegression()), ("b", KNeighborsRegressor())])
    with pytest.warns(UserWarning, match="KNeighborsRegressor takes no sample_weight"):
        fitted = fit_expert(voting, sample_weight=WEIGHTS)
    np.testing.assert_allclose(fitted.estimators_[0].predict(X), WEIGHTED, atol=1e-6)
