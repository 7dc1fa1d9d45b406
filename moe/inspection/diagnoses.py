"""What may be wrong with a gate, in plain words.

A remedy names another model only where that model was scored on these rows, and did no worse.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from moe import checks
from moe.docstrings import with_shared_text
from moe.inspection.leads import DOMINANT
from moe.inspection.view import GateView

_DEAD = 0.04
_DUPLICATE = 0.1
_UNSTABLE = 0.6
_UNIFORM = 1e-6


@dataclass(frozen=True)
class Diagnosis:
    """One problem that `diagnose` found in a gate. It prints as its finding and its remedy.

    Attributes:
        kind: "one expert" if a single expert does everything, "dead" if some get almost no rows,
            "duplicates" if some predict the same, "flat" if all rows get the same weights,
            "unstable" if regions do not reproduce, or "no gain" if the experts' mean does as well.
        finding: What was found, in words.
        remedy: What follows from it, in words.
    """

    kind: str
    finding: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.finding} {self.remedy}"


@with_shared_text
def diagnose(view: GateView) -> list[Diagnosis]:
    """Look for the common problems of a gate, such as unused or duplicate experts.

    Args:
        {view}

    Returns:
        The problems that were found. The list is empty for a sound gate, or a single expert.
    """
    if view.n_experts == 1 or view.is_median:
        return []
    tests = (_flat, _duplicates, _unstable, _no_gain)
    found = (_one_expert(view) or _dead(view), *(test(view) for test in tests))
    return [diagnosis for diagnosis in found if diagnosis is not None]


def _one_expert(view: GateView) -> Diagnosis | None:
    k = view.usage.argmax()
    if view.usage[k] < DOMINANT:
        return None
    return Diagnosis(
        "one expert",
        f"One expert does everything: {view.names[k]} has {view.usage[k]:.0%} of the gate.",
        "The others add little on these rows.",
    )


def find_dead_experts(view: GateView) -> list[int]:
    most = np.maximum(view.usage, view.count_leads()[:-1])
    return np.flatnonzero(most < _DEAD / view.n_experts).tolist()


def _dead(view: GateView) -> Diagnosis | None:
    if not (dead := find_dead_experts(view)):
        return None
    return Diagnosis(
        "dead",
        f"Dead, with almost no rows: {checks.listing(view.names[k] for k in dead)}.",
        f"In effect the model has {view.n_experts - len(dead)} experts.",
    )


def _flat(view: GateView) -> Diagnosis | None:
    if not view.is_flat:
        return None
    return Diagnosis(
        "flat",
        "The gate is flat: it gives nearly the same weights to every row.",
        "It is a committee with fixed weights, and no expert has a region. Regions need experts "
        "that differ, and features that tell where each is right.",
    )


def _duplicates(view: GateView) -> Diagnosis | None:
    if view.experts is None or view.is_flat:
        return None
    if view.classes is None and view.target is not None:
        yardstick = view.error(view.prediction)
    else:
        yardstick = 0.2 * np.sqrt(view.prediction.var(axis=0).mean())
    alive = np.flatnonzero(view.usage >= _DEAD / view.n_experts)[:32]
    pairs = []
    for a, b in combinations(alive, 2):
        held = view.row_shares * (view.gate[:, a] + view.gate[:, b])
        # If one abstains on the other's rows this is NaN, and they are no duplicates.
        squares = ((view.experts[:, a] - view.experts[:, b]) ** 2).mean(axis=1)
        apart = np.average(squares[held > 0], weights=held[held > 0])
        if np.sqrt(apart) <= _DUPLICATE * yardstick:
            pairs.append(f"{view.names[a]} and {view.names[b]}")
    if not pairs:
        return None
    return Diagnosis(
        "duplicates",
        f"Duplicates, which predict the same on their rows: {checks.listing(pairs, 4)}.",
        "The boundary between them means nothing.",
    )


def _unstable(view: GateView) -> Diagnosis | None:
    overlaps = enumerate(view.reproducibility or ())
    names = [view.names[k] for k, overlap in overlaps if overlap < _UNSTABLE and k in view.choice]
    if not names:
        return None
    return Diagnosis(
        "unstable",
        f"Other samples of the training rows give other regions for {checks.listing(names)}.",
        "Draw no conclusion from those boundaries.",
    )


def _no_gain(view: GateView) -> Diagnosis | None:
    if not (view.scored and view.has_rival_committee) or np.ptp(view.gate) < _UNIFORM:
        return None
    mean = view.committees()["mean"]
    gains = view.row_errors(mean) - view.row_errors(view.prediction)
    gain = view.row_shares @ gains
    if gain > 2 * np.sqrt(view.row_shares**2 @ (gains - gain) ** 2) + 1e-12:
        return None
    errors = f"{view.error_name} {view.error(view.prediction):.4g} against {view.error(mean):.4g}"
    if gain > 1e-12:
        finding = f"The gate's lead over the mean committee is within the noise: {errors}."
        return Diagnosis("no gain", finding, "More labelled rows would tell whether it is real.")
    return Diagnosis(
        "no gain",
        f"The gate does no better than the mean committee: {errors}.",
        "Use the committee, or give the manager more labelled rows like the ones to be predicted.",
    )
