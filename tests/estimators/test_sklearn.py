from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

import moe

# Most checks bring a shape of their own, and each shape is compiled, so the networks are linear
# or train in one stage.
SMALL = {"hidden": (), "recipe": "exact", "effort": 0.3, "random_state": 0}
OF_ACCURACY = {"check_regressors_train", "check_classifiers_train", "check_classifiers_classes"}
OF_ACCURACY |= {"check_class_weight_classifiers", "check_classifiers_one_label"}
REGRESSORS = [("linear", Ridge()), ("tree", DecisionTreeRegressor(max_depth=2))]
CLASSIFIERS = [("bayes", GaussianNB()), ("tree", DecisionTreeClassifier(max_depth=2))]


@parametrize_with_checks(
    [
        moe.MoERegressor(2, **SMALL),
        moe.CommitteeClassifier(1, **SMALL),
        moe.GatedRegressor(REGRESSORS, gate="constant", effort=0.05),
        moe.GatedClassifier(CLASSIFIERS, effort=0.05),
    ]
)
def test_estimator_checks(estimator, check, monkeypatch):
    # One fold calibrates the error bars, and only the checks of accuracy train for long.
    monkeypatch.setattr("moe.fitting.joint._CALIBRATION_ROWS", 1)
    if check.func.__name__ not in OF_ACCURACY:
        estimator = clone(estimator).set_params(effort=0.02)
    check(estimator)
