"""Why averaging helps: bias and variance, and how far members err alike.

Errors are squared errors; for classes, those of the probabilities (the Brier score).
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, clone, is_classifier

from moe import checks
from moe.cluster import spread
from moe.docstrings import with_shared_text
from moe.randomness import create_rng


def bias_variance(
    model: BaseEstimator,
    x: pd.DataFrame | ArrayLike,
    y: ArrayLike,
    control_x: pd.DataFrame | NDArray,
    control_y: ArrayLike,
    *,
    truth: ArrayLike | None = None,
    repeats: int = 10,
    disjoint: bool = False,
    seed: int = 0,
) -> pd.Series:
    """Split a model's mean squared error into bias, variance and noise, by refitting it.

    For a classifier the error is that of the probabilities, which is the Brier score.

    Args:
        model: A scikit-learn estimator whose `fit` takes `sample_weight`. It is cloned for each
            fit.
        x: The training features, of shape (rows, features).
        y: The training targets.
        control_x: The features of the rows on which the error is measured.
        control_y: The targets of those rows.
        truth: The control rows' targets without their noise, or their true class probabilities.
        repeats: The number of fits, each on another training set.
        disjoint: Whether to cut the rows into `repeats` separate training sets. By default each is
            a bootstrap sample, which has the size of the whole but only approximates a new one.
        seed: The seed of the training sets and of the fits.

    Returns:
        A series with `bias_squared`, `variance`, `noise` and the measured `error`. Without `truth`,
        bias and noise cannot be told apart, and come as `bias_squared_and_noise`.
    """
    checks.count("repeats", repeats, 2)
    x, y = x if isinstance(x, pd.DataFrame) else np.asarray(x), np.asarray(y)
    rng = create_rng("decomposition", seed)
    classes = np.unique(np.append(y, control_y))
    if disjoint:
        sets = np.array_split(rng.permutation(len(y)), repeats)
    else:
        sets = list(rng.integers(len(y), size=(repeats, len(y))))

    def fit_and_predict(k: int) -> NDArray:
        # Repeats become weights, so that no row lands on both sides of a validation split.
        rows, times = np.unique(sets[k], return_counts=True)
        fitted = clone(model)
        if "random_state" in model.get_params():
            fitted.set_params(random_state=seed + k)
        fitted.fit(getattr(x, "iloc", x)[rows], y[rows], sample_weight=times)
        if not is_classifier(model):
            return np.reshape(fitted.predict(control_x), (len(control_x), -1))
        return fitted.predict_proba(control_x) @ one_hot(fitted.classes_, classes)

    def mean_square(errors: NDArray) -> float:
        return float(np.mean(np.sum(errors**2, axis=-1)))

    found = np.array(spread(fit_and_predict, range(repeats)))
    mean = found.mean(axis=0)
    target = one_hot(control_y, classes) if is_classifier(model) else control_y
    target = np.reshape(target, mean.shape)
    variance = mean_square(found - mean) * repeats / (repeats - 1)
    centre = target if truth is None else np.reshape(truth, mean.shape)
    # The mean of a few fits still holds a share of their variance.
    bias = mean_square(mean - centre) - variance / repeats
    terms = {"bias_squared": bias, "variance": variance, "noise": mean_square(target - centre)}
    if truth is None:
        terms = {"bias_squared_and_noise": bias, "variance": variance}
    return pd.Series({**terms, "error": mean_square(found - target)})


@with_shared_text
def error_correlation(
    members: NDArray, target: ArrayLike, weights: ArrayLike | None = None
) -> NDArray:
    """Compute the correlation between the errors of a committee's members.

    The errors are not centred, so a bias that the members share counts as correlation.

    Args:
        {members, target.members, weights}

    Returns:
        An array of shape (members, members).
    """
    products = _error_products(members, target, weights)
    sizes = np.sqrt(np.diag(products)) + 1e-150
    return products / np.outer(sizes, sizes)


@with_shared_text
def committee_curve(
    members: NDArray, target: ArrayLike, weights: ArrayLike | None = None
) -> pd.DataFrame:
    """Tabulate how the squared error of a mean committee falls with its number of members.

    Args:
        {members, target.members, weights}

    Returns:
        A data frame with a row for each number of `members`. `error` is the mean squared error,
        averaged over every choice of so many members. `ideal` is what independent errors would
        give, which is the average member's error divided by that number.
    """
    products = _error_products(members, target, weights)
    count, own = len(products), np.diag(products).mean()
    shared = (products.sum() - count * own) / max(1, count * (count - 1))
    sizes = np.arange(1, count + 1)
    error = shared + (own - shared) / sizes
    return pd.DataFrame({"members": sizes, "error": error, "ideal": own / sizes})


def explanation(curve: pd.DataFrame, correlation: NDArray) -> list[str]:
    """Why the mean committee did or did not help, in words."""
    count, own = len(curve), curve.error.iloc[0] + 1e-300
    gain, typical = 1 - curve.error.iloc[-1] / own, (correlation.sum() - count) / (count**2 - count)
    variance = min(1, gain * count / (count - 1))
    return [
        f"The mean of the {count} members has {gain:.1%} less squared error than the average "
        f"member. With independent errors it would have {1 - 1 / count:.0%} less, but their "
        f"correlation is {typical:.2f}.",
        f"Of a member's error, {variance:.1%} is variance between members, which averaging "
        f"removes, and {1 - variance:.1%} is noise and bias that they share, which it cannot. "
        + (
            "So the members err alike, and more of them would not help."
            if variance < 0.05
            else "So the members differ enough for a committee to help."
        ),
    ]


def one_hot(labels: ArrayLike, classes: ArrayLike) -> NDArray:
    return (np.asarray(labels)[:, None] == np.asarray(classes)).astype(float)


def _error_products(members: NDArray, target: ArrayLike, weights: ArrayLike | None) -> NDArray:
    rows, count = members.shape[:2]
    errors = members.reshape(rows, count, -1) - np.reshape(target, (rows, 1, -1))
    shares = np.full(rows, 1 / rows) if weights is None else np.divide(weights, np.sum(weights))
    errors = errors * np.sqrt(np.asarray(shares))[:, None, None]
    return np.tensordot(errors, errors, ((0, 2), (0, 2)))
