"""The one account of a gate, from which the terminal, TensorBoard and the report all draw."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import pandas as pd

from moe import checks
from moe.inspection import figures
from moe.inspection.axes import Dependence, dependence, list_shares
from moe.inspection.diagnoses import Diagnosis, diagnose, find_dead_experts
from moe.inspection.importance import importance
from moe.inspection.leads import NO_EXPERT
from moe.inspection.page import Report, Section
from moe.inspection.regions import Region, format_error, format_share, list_regions, measure_error
from moe.inspection.slopes import Summary, summarise_experts
from moe.inspection.style import Picture
from moe.inspection.view import GateView

_SHOWN_OUTPUTS, _SHOWN_FEATURES, _SHOWN_WEIGHTS = 6, 15, 16

# A gate whose leading expert has less than this on average blends, and does not split.
_DECIDED = 0.7

_EXPLANATIONS = {
    "regions": "A region is the rows on which one expert has the largest weight. Its rule is a "
    "simple description, which is faithful on the rows that do belong to the region.",
    "reproducible": "Reproducibility is the overlap with the same region when that is sought in "
    "other samples of the training rows.",
    "errors": "Errors are the whole model's, with one standard error.",
    "slopes": "Each line is the linear model that comes closest to the answers on those rows.",
    "importance": "Each feature's share in the changes that shuffling one feature at a time makes "
    "to the prediction.",
}


class Account:
    """What a gate does on some rows. `print` it, or let a notebook display it.

    Each part is worked out once, when it is first asked for.

    Args:
        view: the model's answers on the rows.
        verdict: the model's scores on control rows. The account then adds none of its own.
        unbeaten: a rival against which the model did not win, in words.
    """

    def __init__(self, view: GateView, verdict: Sequence[str] = (), unbeaten: str = "") -> None:
        self.view = replace(view, trained_apart=False) if verdict else view
        self.verdict, self.unbeaten = list(verdict), unbeaten

    @property
    def title(self) -> str:
        """A heading that names the model and the rows."""
        return f"The gate of {self.view.subject}"

    @cached_property
    def regions(self) -> list[Region]:
        """The region of each expert, and one for any rows on which no expert leads."""
        return list_regions(self.view)

    @cached_property
    def dependence(self) -> Dependence:
        """Which features the gate depends on."""
        return dependence(self.view)

    @cached_property
    def diagnoses(self) -> list[Diagnosis]:
        """What may be wrong with the gate."""
        return diagnose(self.view)

    @cached_property
    def summaries(self) -> dict[int, list[Summary]]:
        """The linear summaries of each region that has enough rows, by its expert."""
        return summarise_experts(self.view)

    @cached_property
    def importance(self) -> pd.DataFrame | None:
        """As `moe.inspection.importance` gives it. Only an estimator's view has it."""
        return None if self.view.ask is None else importance(self.view)

    @cached_property
    def pictures(self) -> dict[str, Picture]:
        """The figures that have something to show, by name. Each has `figure`, `png` and `pdf`."""
        drawn = figures.choose_figures(self.view).items()
        return {name: Picture(draw(self.view)) for name, draw in drawn}

    @property
    def table(self) -> pd.DataFrame:
        """A row for each region."""
        names = ["rule", "faithfulness", "share", "gate", "reproducibility"]
        names += ["error", "standard_error"]
        lines = [{name: getattr(region, name) for name in names} for region in self.regions]
        return pd.DataFrame(lines, [region.name for region in self.regions])

    @property
    def slopes(self) -> pd.DataFrame:
        """A row for each region and output. A slope that a summary leaves out is 0."""
        each = {
            (r.name, s.output): s for r in self.regions for s in self.summaries.get(r.expert, ())
        }
        index = pd.MultiIndex.from_tuples(each, names=["region", "output"])
        slopes = pd.DataFrame([one.slopes.to_dict() for one in each.values()], index).fillna(0.0)
        others = [{"explained": s.explained, "intercept": s.intercept} for s in each.values()]
        return pd.concat([pd.DataFrame(others, index), slopes], axis=1)

    @cached_property
    def summary(self) -> list[str]:
        """What kind of gate this is and, unless a comparison has said so, how well it did."""
        view = self.view
        if self.verdict or not view.scored:
            return [self._describe_gate()]
        error = format_error(*measure_error(view, view.row_shares))
        score = f"The {view.error_name} is {error}"
        if view.were_trained_on:
            score += ", which flatters the model: it was trained on these rows"
        elif view.has_rival_committee and not view.is_flat:
            score += f", against {view.error(view.committees()['mean']):.4g} for the mean committee"
        return [self._describe_gate(), f"{score}."]

    @property
    def score(self) -> tuple[str, float]:
        """What the error is and on which rows, and its value."""
        view = self.view
        return f"{view.error_name} on {view.rows_name}", view.error(view.prediction)

    @property
    def shown_regions(self) -> list[Region]:
        """Those that have rows. There are none to tell apart if all rows lie in one."""
        held = [region for region in self.regions if region.share]
        return held if len(held) > 1 else []

    @property
    def faults(self) -> list[str]:
        """The diagnoses, less any finding that the summary has just made."""
        found = [one.remedy if one.kind == "flat" else str(one) for one in self.diagnoses]
        has_no_gain = any(one.kind == "no gain" for one in self.diagnoses)
        if (rival := self.unbeaten or "the mean committee" * has_no_gain) and self.shown_regions:
            return [
                f"It did not beat {rival}, so its regions may be accidents of training.",
                *found,
            ]
        return found

    @property
    def remarks(self) -> list[str]:
        """What the gate depends on, and the experts that have no region."""
        if self.view.is_constant:
            return []
        dead = find_dead_experts(self.view)
        idle = [r.name for r in self.regions if not r.share and r.expert not in dead]
        never = [f"Never in the lead: {checks.listing(idle, _SHOWN_WEIGHTS)}."] if idle else []
        return [self._abbreviate(str(self.dependence), True), *never * bool(self.shown_regions)]

    def format_rule(self, region: Region) -> str:
        """A rule in words, with how far it can be trusted.

        Args:
            region: one of `regions`.
        """
        return self._abbreviate(region.format_rule())

    def describe(self, experts: bool = False) -> str:
        """The account as text.

        Args:
            experts: whether to say what each expert computes, too.
        """
        lines = [f"{self.title}:", *self.summary, *self.remarks]
        for region in (region for region in self.regions if region.share):
            heading, *details = self._describe_region(region)
            own = self._describe_expert(region) if experts else []
            if self.shown_regions:
                lines += [heading, *(f"  {line}" for line in (*details, *own))]
            else:
                lines += own
        if experts and self.importance is not None:
            listed = list_shares(self.importance["all"]) or "no single feature"
            lines.append(f"The prediction depends on {listed}.")
        return "\n".join([*lines, *self.faults])

    def make_sections(self, without: Sequence[str] = (), has_summary: bool = True) -> list[Section]:
        """The account as parts of a report.

        Args:
            without: the names of pictures to leave out.
            has_summary: whether the sections begin with the `summary`.
        """
        pictures = {name: one for name, one in self.pictures.items() if name not in without}
        table, notes = None, []
        if self.shown_regions:
            table = self._tabulate_regions()
            kinds = {"regions": True, "reproducible": self.view.reproducibility}
            kinds |= {"errors": self.view.scored}
            notes = [" ".join(_EXPLANATIONS[kind] for kind, has in kinds.items() if has)]
        text = [*(self.summary if has_summary else []), *self.remarks]
        sections = [Section(self.title, text, table, self.faults, pictures, notes)]
        lines = [
            (region.name if self.shown_regions else "all rows", line)
            for region in self.regions
            for line in self._format_summaries(region)
        ]
        if lines:
            table = pd.DataFrame(lines, columns=["region", "summary"])
            sections.append(Section("What the model computes", [_EXPLANATIONS["slopes"]], table))
        if self.importance is not None and (self.importance["all"] > 0).any():
            shares = self.importance["all"].head(_SHOWN_FEATURES)
            shares = shares[shares >= 0.005].map(format_share)
            table = pd.DataFrame({"feature": shares.index, "share": shares.to_numpy()})
            title = "What the prediction depends on"
            sections.append(Section(title, [_EXPLANATIONS["importance"]], table))
        return sections

    def __repr__(self) -> str:
        return self.describe(experts=True)

    def _repr_html_(self) -> str:
        return Report("", [], [], self.make_sections()).render_fragment()

    def _abbreviate(self, text: str, defines: bool = False) -> str:
        """With a letter for the combination of features, which the rules may repeat many times."""
        if (direction := self.dependence.direction) is None:
            return text
        letters = ("u" + "′" * primes for primes in itertools.count())
        letter = next(name for name in letters if name not in self.view.features)
        return text.replace(direction.label, f"{letter} = {direction.label}" if defines else letter)

    def _describe_gate(self) -> str:
        view, held = self.view, [r for r in self.regions if r.share and r.expert != NO_EXPERT]
        if view.n_experts == 1:
            return "There is one region: a single expert serves all rows."
        if view.is_median:
            return "This is a median committee. It takes the middle answer, and has no regions."
        if view.is_flat:
            pairs = zip(view.names, map(format_share, view.usage), strict=True)
            weights = checks.listing((f"{name} {share}" for name, share in pairs), _SHOWN_WEIGHTS)
            return f"The gate is flat: every row gets nearly the same weights, {weights}."
        if not held:
            return "No expert leads on any row: the largest weights always tie."
        gate = sum(r.share * r.gate for r in held) / sum(r.share for r in held)
        if len(held) == 1:
            return f"Only {held[0].name} ever leads, with a mean gate of {gate:.0%}."
        if gate >= _DECIDED:
            return f"The gate splits the rows into {len(held)} regions."
        return (
            f"The gate blends its experts, and leans towards one in each of {len(held)} regions. "
            f"On average the leader has {gate:.0%} of the weight."
        )

    def _describe_region(self, region: Region) -> list[str]:
        """A line of figures, and then the rule."""
        figures = [f"{format_share(region.share)} of rows"]
        if not math.isnan(region.gate):
            figures.append(f"mean gate {region.gate:.0%}")
        if not math.isnan(region.reproducibility):
            figures.append(f"{region.reproducibility:.0%} reproducible")
        if error := region.format_error():
            figures.append(f"{self.view.error_name} {error}")
        heading = f"{self._name_with_column(region)}: {', '.join(figures)}"
        return list(filter(None, [heading, self.format_rule(region)]))

    def _describe_expert(self, region: Region) -> list[str]:
        lines, shares = self._format_summaries(region), self.importance
        if self.shown_regions and shares is not None and region.name in shares:
            listed = list_shares(shares[region.name])
            lines += [f"The expert depends on {listed}."] if listed else []
        return lines

    def _format_summaries(self, region: Region) -> list[str]:
        summaries = self.summaries.get(region.expert, [])
        more = len(summaries) - _SHOWN_OUTPUTS
        return [*map(str, summaries[:_SHOWN_OUTPUTS]), *[f"({more} more outputs)"] * (more > 0)]

    def _name_with_column(self, region: Region) -> str:
        """An expert that has a name is known to `predict` by its number."""
        is_named = self.view.expert_names and region.expert != NO_EXPERT
        return f"{region.name} (gate_{region.expert})" if is_named else region.name

    def _tabulate_regions(self) -> pd.DataFrame:
        lines = [
            {
                "expert": self._name_with_column(region),
                "rows": format_share(region.share),
                "mean gate": format_share(region.gate),
                "reproducible": format_share(region.reproducibility),
                self.view.error_name: region.format_error(),
                "description": self.format_rule(region),
            }
            for region in self.shown_regions
        ]
        table = pd.DataFrame(lines)
        return table.loc[:, (table != "").any()]


def describe_regions(view: GateView) -> Account:
    """Each region's rule, share, reproducibility, error and slopes, and the features' importance.

    Args:
        view: from an estimator's `view`. Give it rows that the model was not trained on, and
            their targets, if the errors are to be quoted.

    Returns:
        An account, which can be printed and which displays itself in a notebook.
    """
    return Account(view)
