"""A few slopes that summarise an expert within its region."""

import math
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import logit

from moe.inspection.axes import Axis, make_axes
from moe.inspection.view import GateView

_MOST_SLOPES, _SHOWN_SLOPES, _ROWS_FOR_A_SLOPE = 20, 5, 10

# A further slope must explain this share of the expert's variance.
_WORTH_A_SLOPE = 0.001

# In standard deviations.
_FAR_FROM_ZERO = 10


@dataclass(frozen=True)
class Summary:
    """The linear model that comes closest to one output of an expert, within its region.

    Attributes:
        output: a target's name, or the log-odds of a class.
        slopes: for a unit of each number, or for having a label, the most telling first.
        explained: the share of the output's variance in the region that they account for.
        centres: for features that lie far from 0, round values from which the text counts them.
            Rounded slopes would otherwise give wrong answers.
    """

    output: str
    intercept: float
    slopes: pd.Series
    explained: float
    centres: dict[str, float] = field(default_factory=dict)

    def __str__(self) -> str:
        terms, intercept = [], self.intercept
        for name, slope in zip(map(str, self.slopes.index), self.slopes, strict=True):
            if centre := self.centres.get(name, 0):
                name += f" {'+' if centre < 0 else '−'} {abs(centre):.15g}"
            intercept += slope * centre
            factor = f"({name})" if " " in name else name
            terms.append(f"{'−' if slope < 0 else '+'} {abs(slope):.3g} × {factor}")
        if len(terms) > _SHOWN_SLOPES + 1:
            terms[_SHOWN_SLOPES:] = [f"+ {len(terms) - _SHOWN_SLOPES} more terms"]
        formula = " ".join([f"{'−' if intercept < 0 else ''}{abs(intercept):.4g}", *terms])
        if math.isnan(self.explained):
            return f"{self.output} = {formula}"
        # Rounding down keeps 100% for a model that is exact.
        share = math.floor(1_000 * self.explained + 1e-3) / 1_000
        return f"{self.output} ≈ {formula} (explains {share:.1%} of its variance)"


def summarise_experts(view: GateView) -> dict[int, list[Summary]]:
    """The summaries of each expert that leads on 20 rows or more.

    Under −1 are those of the prediction, on the rows where no expert leads.
    """
    if view.experts is None:
        return {}
    axes, outputs = make_axes(view), _list_outputs(view)
    found: dict[int, list[Summary]] = {}
    for k in np.unique(view.choice).tolist():
        shares = view.row_shares * (view.choice == k)
        if np.count_nonzero(shares) >= 2 * _ROWS_FOR_A_SLOPE:
            centres, found[k] = _find_centres(axes, shares > 0), []
            for name, values in outputs.items():
                slopes, intercept, explained = fit_slopes(axes, values[:, k], shares)
                found[k].append(Summary(name, intercept, slopes, explained, centres))
    return found


def _find_centres(axes: list[Axis], rows: NDArray) -> dict[str, float]:
    centres = {}
    for axis in axes:
        mean, spread = axis.values[rows].mean(), axis.values[rows].std()
        if axis.category is None and abs(mean) > _FAR_FROM_ZERO * spread > 0:
            centres[_name_term(axis)] = round(float(mean), -math.floor(math.log10(spread)))
    return centres


def _list_outputs(view: GateView) -> dict[str, NDArray]:
    """Each target, or the log-odds of each class, by name.

    Each has a column for each expert, and a last one for the prediction.
    """
    assert view.experts is not None
    answers = np.concatenate([view.experts, view.prediction[:, None]], axis=1)
    outputs = np.where(view.varies, answers, view.prediction[0]).transpose(2, 0, 1)
    if view.classes is None:
        return dict(zip(view.target_names or [view.target_name], outputs, strict=True))
    # The log-odds of the first of two classes would only repeat those of the second.
    named = list(zip(view.classes, logit(outputs.clip(1e-9, 1 - 1e-9)), strict=True))
    return {f"log-odds of {name}": odds for name, odds in named[len(named) == 2 :]}


def fit_slopes(
    axes: list[Axis], output: NDArray, shares: NDArray
) -> tuple[pd.Series, float, float]:
    """Least squares on the axes that forward selection picks, over the rows that have a share.

    Returns:
        The slopes in the order of picking, the intercept, and the explained share of the variance.
    """
    rows = np.flatnonzero(shares)
    shares = shares[rows] / shares.sum()
    matrix = np.column_stack([axis.values[rows] for axis in axes] + [output[rows]])
    means = shares @ matrix
    centred = np.sqrt(shares)[:, None] * (matrix - means) * (np.ptp(matrix, axis=0) > 0)
    norms = np.linalg.norm(centred, axis=0)
    if not norms[-1]:
        return pd.Series(dtype=float), means[-1], np.nan
    standard = centred / np.where(norms > 0, norms, 1)
    left = standard.copy()
    picked: list[int] = []
    while len(picked) < min(_MOST_SLOPES, len(rows) // _ROWS_FOR_A_SLOPE):
        sizes = (left[:, :-1] ** 2).sum(axis=0)
        gains = (left[:, -1] @ left[:, :-1]) ** 2 / np.where(sizes > 1e-6, sizes, np.inf)
        if gains.max() < _WORTH_A_SLOPE:
            break
        picked.append(best := int(gains.argmax()))
        left -= np.outer(left[:, best], left[:, best] @ left / sizes[best])
    slopes = np.linalg.lstsq(standard[:, picked], standard[:, -1])[0] * norms[-1] / norms[picked]
    named = pd.Series(slopes, [_name_term(axes[k]) for k in picked], float)
    return named, means[-1] - means[picked] @ slopes, max(0.0, 1 - left[:, -1] @ left[:, -1])


def _name_term(axis: Axis) -> str:
    return f"{axis.label} in seconds since 1970" if axis.is_date else axis.label
