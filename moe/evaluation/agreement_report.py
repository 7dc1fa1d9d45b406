"""Where simulations differ from the data, as a table and as a page."""

import pandas as pd

from moe.evaluation.nature_plots import plot_ratios, plot_shift
from moe.fitting.adaptation import Adaptation
from moe.inspection.page import Report, Section
from moe.inspection.style import Picture
from moe.nature.agreement import Agreement

_MOST_PANELS = 12
_METHOD = (
    "The simulation is first weighted to the distribution of the truth that fits the measured "
    "events. Each row is a χ² test of what then remains. A feature given the others is what a "
    "regression on them leaves of it, in standard deviations."
)


def tabulate_agreements(agreements: dict[str, Agreement]) -> pd.DataFrame:
    """A row for each source, with the one that fits best first."""
    rows = [
        {
            "source": source,
            "p_value": one.p_value,
            "differs_in": "; ".join(finding.name for finding in one.differences),
            "worst_region": one.differences[0].describe() if one.differences else "",
        }
        for source, one in sorted(agreements.items(), key=lambda pair: pair[1].misfit)
    ]
    return pd.DataFrame(rows)


def make_agreement_report(
    agreements: dict[str, Agreement], name: str, verdict: list[str]
) -> Report:
    sections = [make_agreement_section(source, one) for source, one in agreements.items()]
    return Report(f"The simulation against {name}", [], verdict, sections)


def make_agreement_section(title: str, agreement: Agreement) -> Section:
    findings = agreement.findings[:_MOST_PANELS]
    table = {
        "p": [f"{finding.p_value:.2g}" for finding in findings],
        "largest difference": [finding.describe() for finding in findings],
    }
    drawn = [finding for finding in findings if finding.is_along_one_feature]
    pictures = {"ratios": Picture(plot_ratios(drawn))} if drawn else {}
    return Section(title, [_METHOD], pd.DataFrame(table), pictures=pictures)


def make_adaptation_sections(adaptation: Adaptation) -> list[Section]:
    picture = Picture(plot_shift(adaptation.table, adaptation.name))
    return [
        Section("The measured rows", adaptation.describe()[1:], pictures={"shift": picture}),
        make_agreement_section("The simulation against the measured rows", adaptation.agreement),
    ]
