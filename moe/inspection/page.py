"""One self-contained page to send to a colleague, with the verdict first."""

from base64 import b64encode
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

import moe
from moe.files import write_bytes
from moe.inspection.style import Picture

_CAPTIONS = {
    "regions": "Each dot is a row, in the colour of the expert that the gate trusts most there. "
    "The colour fades to grey where no expert has a clear lead.",
    "by_feature": "The mean gate along the features that it depends on most.",
    "usage_by_group": "The mean weight that the gate gives to each expert.",
    "error_by_region": "The error of each expert alone, and of all together under the gate. Light "
    "cells are the best in their row.",
    "truth": "The predictions against the truth.",
    "results": "Left of the line is better than the method that the axis names.",
    "committee": "Averaging gains only as far as the members' errors differ. For classes, the "
    "error is that of the probabilities.",
    "resolution": "The median error and half its central 68% range, in bins of the true value. "
    "Bars are one standard error, and bins of under 5 rows are blank.",
    "resolution_by_group": "Bias and resolution for each group.",
    "migration": "Where the rows of each true bin are reconstructed.",
    "coverage": "The model's own error bars are right if the pulls follow the curve and the dots "
    "lie on the line. Bars are one standard error.",
    "calibration": "Probabilities are right if the dots lie on the line. Bars are 95% intervals.",
    "roc": "Lower is better. A band is the 95% interval of each point of its curve.",
    "separation": "The area under the ROC curve in each bin, with its 95% interval.",
    "confusion": "The share of each true class that is called each class.",
    "ratios": "The measured events over the weighted simulation, with each test's p-value.",
    "shift": "The target in the training rows, and as fitted to the measured rows.",
}


# A table with more letters than this across a row is shown on a phone as a list.
_LETTERS_ON_A_PHONE = 36


@dataclass(frozen=True)
class Section:
    """Its `notes` explain the table. A cell's lines after its first are set smaller."""

    title: str
    text: list[str] = field(default_factory=list)
    table: pd.DataFrame | None = None
    faults: list[str] = field(default_factory=list)
    pictures: dict[str, Picture] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def is_wide(self) -> bool:
        assert self.table is not None
        columns = ([name, *column] for name, column in self.table.items())
        return sum(max(len(str(cell)) for cell in own) for own in columns) > _LETTERS_ON_A_PHONE


@dataclass(frozen=True)
class Report:
    title: str
    introduction: list[str]
    verdict: list[str]
    sections: list[Section]

    def save(self, path: Path) -> None:
        """Write the page. Each figure in it has a PDF copy to download."""
        write_bytes(path, self._render(is_page=True).encode("utf-8", "replace"))

    def save_figures(self, folder: Path) -> None:
        for section in self.sections:
            for name, picture in section.pictures.items():
                write_bytes(folder / f"{name}.png", picture.png)
                write_bytes(folder / f"{name}.pdf", picture.pdf)

    def render_fragment(self) -> str:
        """The sections as a part of another page, whose styles they leave alone."""
        return self._render(is_page=False)

    def _render(self, is_page: bool) -> str:
        # Every estimator imports this module, and few of them write a page.
        import jinja2

        pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
        pages.filters["base64"] = lambda data: b64encode(data).decode()
        return pages.get_template("report.html").render(
            report=self, is_page=is_page, captions=_CAPTIONS, version=moe.__version__
        )
