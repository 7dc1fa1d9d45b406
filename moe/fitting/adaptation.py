"""Weighting labelled rows so that they stand for the population of some unlabelled ones."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from moe import limits
from moe.data.outliers import Labelled
from moe.data.sample import Sample
from moe.data.targets import take_logarithm
from moe.errors import InputError, argument
from moe.fitting.reconstruction import Reconstruction
from moe.nature.agreement import MOST_EVENTS, Agreement, check_agreement
from moe.nature.events import WEAK
from moe.nature.grid import Grid
from moe.nature.shift import Shift
from moe.randomness import create_rng


@dataclass(frozen=True)
class Adaptation:
    """The fitted distribution of the target `name`, and the check of the labelled rows.

    Attributes:
        classes: in sorted order, or None for a numeric target.
        worth: the share of the labelled rows' statistical power that the weights leave.
        explained: the share of the target's variance that the features explain.
        log: whether the fit is to the target's common logarithm.
    """

    name: str
    classes: pd.Index | None
    shift: Shift
    agreement: Agreement
    worth: float
    explained: float
    log: bool

    @classmethod
    def fit(
        cls,
        rows: Sample,
        measured: pd.DataFrame,
        classify: bool,
        effort: float,
        seed: int,
        log: bool = False,
    ) -> "Adaptation":
        if rows.y.ndim > 1 and rows.y.shape[1] > 1:
            raise InputError(f"{argument('measured')} takes a single target.")
        rows = rows[rows.weights > 0].sample(MOST_EVENTS)
        y = pd.DataFrame(rows.y).iloc[:, 0]
        classes = pd.Index(np.unique(y)) if classify else None
        n_classes = len(classes) if classes is not None else 1
        limits.check(
            "Classes to fit to measured rows", n_classes, limits.COMPOSITION, "Merge some."
        )
        value, kind = _split_truth(y, classes, log)
        rows = replace(rows, y=pd.Series(value, y.index, name=y.name))
        reconstruction = Reconstruction.fit(rows, kind, effort, seed)
        measured = measured.sample(
            min(len(measured), MOST_EVENTS), random_state=create_rng("measured sample")
        )
        features = reconstruction.features
        measured = measured[~features.find_unanswerable(features.parse(measured).numbers)]
        events = reconstruction.read_simulated(rows, kind), reconstruction.read_measured(measured)
        grid = Grid.for_ratio(events[0])
        agreement, explained = check_agreement(*events, grid), events[0].explained
        shift = Shift.fit(*events, grid, is_allowed=not (agreement.fails and explained < WEAK))
        weights = rows.weights, rows.weights * shift.compute_factors(value, kind)
        before, after = (w.sum() ** 2 / (w @ w) for w in weights)
        name = f"log10({y.name})" if log else str(y.name)
        return cls(name, classes, shift, agreement, after / before, explained, log)

    def reweight(self, rows: Labelled) -> Labelled:
        def reweight_chunk(chunk: Sample) -> Sample:
            y = pd.DataFrame(chunk.y).iloc[:, 0]
            factors = self.shift.compute_factors(*_split_truth(y, self.classes, self.log))
            return replace(
                chunk,
                weight=pd.Series(
                    chunk.weights * np.nan_to_num(factors), y.index, name="weight_for_measured"
                ),
            )

        return cast(Labelled, rows.mapped(reweight_chunk)) if self.shift.is_found else rows

    @property
    def table(self) -> pd.DataFrame:
        """The simulated and the fitted share of each class, or of each bin of the target."""
        edges = self.shift.grid.edges
        bins = {"bin_low": edges[:-1], "bin_high": edges[1:]}
        shares = {"simulated": self.shift.simulated, "fitted": self.shift.fitted}
        return pd.DataFrame((bins if self.classes is None else {"class": self.classes}) | shares)

    @property
    def findings(self) -> dict[str, Any]:
        return {"nature": self.table.to_dict("list"), "agreement": self.agreement.p_value}

    @property
    def is_doubtful(self) -> bool:
        return self.agreement.fails or (self.shift.is_found and self.explained < WEAK)

    def describe(self) -> list[str]:
        """The check's verdict, and what was done."""
        weak = f"The features explain only {self.explained:.0%} of {self.name}"
        if self.shift.is_found:
            done = (
                f"The training rows are weighted to the distribution of {self.name} that fits the "
                f"measured rows, and count as {self.worth:.0%} of their number."
            )
            if self.explained < WEAK:
                done += (
                    f" {weak}, so that is right only if the measured rows differ through "
                    f"{self.name} alone. If they were chosen by their features, drop "
                    f"{argument('measured')}."
                )
        elif self.agreement.fails and self.explained < WEAK:
            done = f"{weak}, and a fit would magnify that fault, so the rows keep their weights."
        else:
            done = (
                f"The measured rows show no other distribution of {self.name}, so the training "
                "rows keep their weights."
            )
        return [self.agreement.describe("The simulation"), done]


def _split_truth(y: pd.Series, classes: pd.Index | None, log: bool) -> tuple[NDArray, NDArray]:
    """The target as a value and a class, of which one is constant."""
    zeros = np.zeros(len(y), int)
    if classes is not None:
        return 0.0 * zeros, classes.get_indexer(y)
    return take_logarithm(y.to_numpy(float)) if log else y.to_numpy(float), zeros
