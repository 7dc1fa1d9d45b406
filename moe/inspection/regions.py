"""The regions of a gate: each one's rule, share and error, in the user's units."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from moe.inspection.leads import DOMINANT, NO_EXPERT
from moe.inspection.rules import FAITHFUL, Rule, rules
from moe.inspection.view import GateView

# Rules that reach less than this share of their region are weak, however faithful.
_LEAST_REACH = 0.6


@dataclass(frozen=True)
class Region:
    """The rows on which one expert has the largest gate.

    Attributes:
        expert: The expert's column of the gate. It is −1 for the rows on which no expert leads.
        name: The expert's name.
        rules: The rules that describe the region. A row lies in it if any of them holds.
        share: The region's share of all rows, by weight.
        gate: The expert's mean gate in the region.
        reproducibility: The region's overlap (the Jaccard index) with the same region as found in
            other samples of the training rows. It is NaN if the fit made no such search.
        error: The model's RMSD or log loss in the region. It is NaN without a target.
        standard_error: The standard error of `error`, for independent rows.
    """

    expert: int
    name: str
    rules: list[Rule]
    share: float
    gate: float
    reproducibility: float
    error: float
    standard_error: float

    @property
    def rule(self) -> str:
        """The region's rules, as one line of text."""
        return "; or ".join(rule.region for rule in self.rules) or "no simple rule"

    @property
    def faithfulness(self) -> float:
        """The share of the rows under its rules that do belong to it."""
        covered = sum(rule.share for rule in self.rules)
        return sum(r.share * r.faithfulness for r in self.rules) / covered if covered else math.nan

    def format_rule(self) -> str:
        """The rule, with how far it can be trusted."""
        if not self.rules:
            return "" if self.expert == NO_EXPERT else "No simple rule describes it."
        reach = sum(rule.share * rule.faithfulness for rule in self.rules) / self.share
        faithful = f"{format_share(self.faithfulness)} faithful"
        if self.faithfulness >= FAITHFUL and reach >= _LEAST_REACH:
            return f"Rule: {self.rule} ({faithful})"
        return f"Weak rule: {self.rule} ({faithful}, and reaches {reach:.0%} of the region)"

    def format_error(self) -> str:
        """The error and its standard error, as text."""
        return format_error(self.error, self.standard_error)


def list_regions(view: GateView) -> list[Region]:
    """A region for each expert, unless the gate is flat, and one for any rows that none leads."""
    found, regions = rules(view), []
    experts = [] if view.is_flat else list(range(view.n_experts))
    for k in experts + [NO_EXPERT] * bool((view.choice == NO_EXPERT).any()):
        shares = view.row_shares * (view.choice == k)
        name, gate, reproducibility = "no expert leads", math.nan, math.nan
        if k != NO_EXPERT:
            name = view.names[k]
            gate = shares @ view.gate[:, k] / shares.sum() if shares.any() else math.nan
            reproducibility = view.reproducibility[k] if view.reproducibility else math.nan
        # "Everywhere" describes a region only if there is no other.
        own = [r for r in found if r.expert == k and (r.conditions or r.faithfulness >= DOMINANT)]
        figures = float(shares.sum()), gate, reproducibility, *measure_error(view, shares)
        regions.append(Region(k, name, own, *figures))
    return regions


def measure_error(view: GateView, shares: NDArray) -> tuple[float, float]:
    """The error on the rows that have a share, and its standard error if they are independent."""
    if not (view.scored and shares.any()):
        return math.nan, math.nan
    errors, shares = view.row_errors(view.prediction), shares / shares.sum()
    error = view.error(view.prediction, shares > 0)
    spread = math.sqrt(shares**2 @ (errors - shares @ errors) ** 2)
    return error, spread if view.classes or not error else spread / (2 * error)


def format_error(error: float, standard_error: float) -> str:
    """To the second figure of the standard error."""
    if math.isnan(error) or not standard_error > 0:
        return "" if math.isnan(error) else f"{error:.3g}"
    digits = max(0, 1 - math.floor(math.log10(standard_error)))
    if digits > 6:
        return f"{error:.2e} ± {standard_error:.1e}"
    return f"{error:.{digits}f} ± {standard_error:.{digits}f}"


def format_share(share: float) -> str:
    if np.isnan(share):
        return ""
    return "under 1%" if 0 < share < 0.005 else f"{share:.0%}"
