"""The names of a comparison's methods, and which of them a user asks for."""

from collections.abc import Sequence

from moe import checks
from moe.errors import InputError, argument

_GATED, _JOINT = ([f"{kind}:{loss}" for loss in checks.LOSSES] for kind in ("gated", "joint"))
_RIVALS = ["trees", "single", "mean", "median", "stacked"]
_POSTERIORS = [f"posterior:{name}" for name in checks.POSTERIORS]

_DESCRIPTIONS = {
    "network": "One member of the committee: a network trained on its own.",
    "expert": "Your own predictions, as they are.",
    "trees": "Gradient-boosted decision trees, as an outside yardstick.",
    "single": "One network, as large as the committee.",
    "single:tuned": "That network, trained further on the gate data.",
    "mean": "The mean committee: the average of the members.",
    "median": "The median committee: the middle answer of the members.",
    "stacked": "The members under the best constant weights.",
    "gated": "The members, under a manager that weights them row by row",
    "joint": "New experts and their manager, trained together",
    "posterior:langevin": "Experts and manager, averaged over Langevin samples of their weights.",
    "posterior:dropout": "Experts and manager, averaged over dropout samples.",
}
_AIMS = {
    "cooperative": "so that their weighted sum is right",
    "specialising": "so that the trusted expert is right on its own",
    "likelihood": "so that the truth is likely",
}


def explain_method(method: str) -> str:
    """What a method is, in one line."""
    kind, _, option = method.partition(":")
    if kind in ("gated", "joint"):
        return f"{_DESCRIPTIONS[kind]} {_AIMS[option]}."
    return _DESCRIPTIONS.get(method) or _DESCRIPTIONS[kind]


def is_chosen(method: str, names: Sequence[str]) -> bool:
    """Whether one of the names is the method's own, or its kind, as "gated" is."""
    return method in names or method.partition(":")[0] in names


def choose_methods(
    asked: Sequence[str], posteriors: Sequence[str], expert_columns: Sequence[str]
) -> list[str]:
    """The methods to run, in the order of the results. The members go by their kind, or as asked.

    Args:
        asked: by default, all but the posteriors.
    """
    member = "expert" if expert_columns else "network"
    usual = [member, *_RIVALS, *_GATED, *([] if expert_columns else _JOINT)]
    known = usual if expert_columns else usual + _POSTERIORS
    sampled = [checks.one_of(argument("posterior"), p, checks.POSTERIORS) for p in posteriors]
    if sampled and expert_columns:
        raise InputError(f"Expert columns have no weights to sample. Drop {argument('posterior')}.")
    names = [name.replace(":specializing", ":specialising") for name in asked or usual]
    members = list(dict.fromkeys(name for name in names if name.startswith(f"{member}:")))
    kinds = [method.partition(":")[0] for method in known]
    for name in names:
        if name not in members:
            checks.one_of(f"Each of {argument('methods')}", name, [*dict.fromkeys(kinds + known)])
    names += [f"posterior:{name}" for name in sampled]
    return members + [method for method in known if is_chosen(method, names)]
