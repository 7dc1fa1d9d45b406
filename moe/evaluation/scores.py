"""Methods' errors on control rows, with intervals and paired differences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from moe.data.sample import Sample
from moe.errors import InputError, argument
from moe.evaluation.predictions import Prediction
from moe.physics.units import comes_near_zero, may_be_logarithm

LEVEL = 0.95
COMMITTEES = ("mean", "median")
_OTHER_RIVALS = ("stacked", "trees", "single")

# A gate that equals a committee differs from it by rounding, which pairing alone would detect.
_NEGLIGIBLE = 1e-5

# Stopping points are chosen on about this share of the training rows. Training again moves a
# difference between two methods by about as much as so few rows cannot resolve.
_HELD_OUT_SHARE = 0.1


@dataclass(frozen=True)
class Score:
    """A figure that cannot be negative, and what its interval follows from.

    Attributes:
        influence: how far the figure moves when each independent unit is left out.
        shares: each unit's share of the weight.
    """

    value: float
    influence: NDArray
    shares: NDArray

    def __sub__(self, other: "Score") -> "Score":
        return Score(self.value - other.value, self.influence - other.influence, self.shares)

    def sqrt(self) -> "Score":
        root = float(np.sqrt(max(self.value, 0)))
        return Score(root, self.influence / (2 * root) if root else self.influence, self.shares)

    @property
    def margin(self) -> float:
        """Student's t times the jackknife's standard error.

        A few heavy units, or a few large errors, leave few degrees of freedom.
        """
        units, squares = len(self.influence), self.influence**2
        if units < 2:
            return np.nan
        if not squares.any():
            return 0.0
        by_errors = 3 / np.sum((squares / squares.sum()) ** 2)
        freedom = np.clip(1 / (self.shares @ self.shares) - 1, 1, max(4, by_errors))
        error = np.sqrt(squares.sum() * (units - 1) / units)
        return float(stdtrit(freedom, (1 + LEVEL) / 2) * error)

    @property
    def interval(self) -> tuple[float, float]:
        """Symmetric in the logarithm, since a mean of errors is skewed.

        Negative weights make it symmetric as it is, and can take it below 0.
        """
        if self.shares.min() < 0:
            return max(self.value - self.margin, 0.0), max(self.value + self.margin, 0.0)
        factor = np.exp(min(self.margin / (self.value or 1), 50))
        return self.value / factor, self.value * factor


class Rate(Score):
    """A share of the rows, or of pairs of them."""

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's, for as many rows as would give this margin. It holds for a rate of 0 too."""
        if self.shares.min() < 0 and self.influence.any():
            return tuple(np.clip(super().interval, 0, 1))
        rate, z = self.value, ndtri((1 + LEVEL) / 2)
        pseudo = z**2 * (self.shares @ self.shares)
        if 1e-12 < rate < 1 - 1e-12:
            pseudo = self.margin**2 / (rate * (1 - rate))
        half = np.sqrt(pseudo * rate * max(1 - rate, 0) + pseudo**2 / 4)
        return tuple(np.clip((rate + pseudo / 2 + np.array([-half, half])) / (1 + pseudo), 0, 1))


def mean_score(values: NDArray, control: Sample, kind: type[Score] = Score) -> Score:
    """The weighted mean over rows. Related rows, and copies, count as one independent unit."""
    if control.weights.sum() <= 0:
        raise InputError("The control rows' negative weights outweigh the others. Give more rows.")
    shares = control.weights / control.weights.sum()
    mean = float(shares @ values)
    unit_shares = np.bincount(control.units, shares)
    influence = np.bincount(control.units, shares * (values - mean))
    return kind(mean, influence / np.maximum(1 - unit_shares, 1e-12), unit_shares)


def auc_score(probabilities: NDArray, true: NDArray, control: Sample) -> Rate:
    """The area under the ROC curve of each class against the rest, averaged over the classes.

    The influences follow from each row's place among the rows of the other side (DeLong, 1988).
    """
    areas, influences, shares = [], [], []
    for k in np.unique(true[true >= 0]):
        own = control.weights * (true == k)
        sides = [side / side.sum() for side in (own, control.weights - own) if side.sum() > 0]
        if len(sides) < 2:
            continue
        rank = np.unique(probabilities[:, k], return_inverse=True)[1]
        totals = [np.bincount(rank, side) for side in sides]
        own_below, rest_below = ((np.cumsum(total) - total / 2)[rank] for total in totals)
        areas.append(sides[0] @ rest_below)
        for side, places in zip(sides, (rest_below, 1 - own_below), strict=True):
            shares.append(np.bincount(control.units, side))
            change = np.bincount(control.units, side * (places - areas[-1]))
            influences.append(change / np.maximum(1 - shares[-1], 1e-12))
    if not areas:
        return Rate(np.nan, np.zeros(1), np.ones(1))
    return Rate(float(np.mean(areas)), np.sum(influences, 0) / len(areas), np.mean(shares, 0))


def score_table(
    predictions: Mapping[str, Prediction],
    control: Sample,
    n_trained: float = np.inf,
    rivals: Sequence[str] = COMMITTEES,
    units: str | None = None,
) -> pd.DataFrame:
    """A row for each method: its errors, their intervals, and its difference from a rival on the
    same rows. A method that abstains is scored on the rows that it answers.

    Args:
        n_trained: how many independent units the models trained on, summed over any folds. A
            difference's interval then allows for the luck of training too.
        rivals: the best of these is the rival. If none of them ran, another baseline is.
        units: the target's scale, if the user gave it. Only a linear one has a relative error.
    """
    shown = {m: one.answered for m, one in predictions.items() if one.answered.any()}
    scored = {m: control if rows.all() else control[rows] for m, rows in shown.items()}
    scores = {m: scores_of(predictions[m][shown[m]], scored[m], units) for m in shown}
    if not (complete := [method for method in shown if shown[method].all()]):
        raise InputError(f"No method answers every control row. Add mean to {argument('methods')}.")
    main = "rmsd" if "rmsd" in scores[complete[0]] else "log_loss"
    rivals = [m for m in rivals if m in complete] or [m for m in _OTHER_RIVALS if m in complete][:1]
    rival = min(rivals or complete[:1], key=lambda method: scores[method][main].value)
    widening = np.sqrt(1 + (control.units.max() + 1) / (_HELD_OUT_SHARE * n_trained))
    rows = []
    for method, own in scores.items():
        row: dict[str, object] = {"method": method, **{name: s.value for name, s in own.items()}}
        for name, score in own.items():
            row[f"{name}_low"], row[f"{name}_high"] = score.interval
        theirs = scores[rival]
        if method not in complete:
            theirs = scores_of(predictions[rival][shown[method]], scored[method])
        difference = own[main] - theirs[main]
        low, high = (difference.value + sign * widening * difference.margin for sign in (-1, 1))
        row |= {
            "against": rival,
            "difference": difference.value,
            "difference_low": low,
            "difference_high": high,
        }
        negligible = _NEGLIGIBLE * own[main].value
        outcome = "won" if high < -negligible else "lost" if low > negligible else "tied"
        row["outcome"] = "" if method == rival else outcome
        if predictions[method].log:
            row["rmsd_of"] = f"log10({control.y.name})"
        if len(complete) < len(shown):
            row["answered"] = shown[method].mean()
        rows.append(row)
    return pd.DataFrame(rows)


def main_score(results: pd.DataFrame) -> str:
    return "rmsd" if "rmsd" in results else "log_loss"


def scores_of(
    prediction: Prediction, control: Sample, units: str | None = None
) -> dict[str, Score]:
    if prediction.probabilities is not None:
        true = prediction.probabilities.columns.get_indexer(control.y)
        probabilities = prediction.probabilities.to_numpy()
        # A class that no training row had got no probability.
        given = np.where(true >= 0, probabilities[np.arange(len(true)), true], 0)
        return {
            "error_rate": mean_score(probabilities.argmax(axis=1) != true, control, Rate),
            "log_loss": mean_score(-np.log(np.maximum(given, 1e-12)), control),
            "auc": auc_score(probabilities, true, control),
        }
    truth = control.y.to_numpy(float)
    errors = prediction.to_scored_units(prediction.value) - prediction.to_scored_units(truth)
    is_linear = units == "linear" if units else not may_be_logarithm(str(control.y.name))
    has_ratios = is_linear and (prediction.log or not comes_near_zero(truth))
    sizes = np.abs(truth) if has_ratios else np.nan
    return {
        "rmsd": mean_score(errors**2, control).sqrt(),
        "relative_error": mean_score(np.abs(prediction.value - truth) / sizes, control),
    }
