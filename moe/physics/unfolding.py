"""The spectrum of all particles and of each group, as the tables that `unfold` writes."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from moe.errors import InputError, argument
from moe.nature.agreement import Agreement
from moe.nature.events import WEAK
from moe.nature.spectrum import Unfolded, unfold_counts
from moe.parallel import in_parallel, serial_algebra
from moe.physics.simulation import ALL
from moe.physics.study import Study
from moe.physics.units import to_linear


@dataclass(frozen=True)
class Unfolding:
    """The spectrum, its covariance, and the checks of the simulation.

    Attributes:
        agreements: by source, and under None that of all sources together.
        chosen: the one of those that gives the counts and their intervals.
    """

    table: pd.DataFrame
    covariance: pd.DataFrame
    agreements: dict[str | None, Agreement]
    chosen: str | None

    def describe(self) -> list[str]:
        """The checks' verdicts, with that of the chosen simulation first."""
        others = [source for source in self.agreements if source != self.chosen]
        lines = [self._describe(self.chosen), *map(self._describe, others)]
        if others:
            own = (
                "all sources together" if self.chosen is None else f"{self.chosen}, which fits best"
            )
            lines.append(f"The counts are from {own}. The band holds every source's interval.")
        return lines

    def _describe(self, source: str | None) -> str:
        whole = "The simulation" if len(self.agreements) == 1 else "The mixture of all sources"
        return self.agreements[source].describe(
            whole if source is None else f'The source "{source}"'
        )


def unfold(study: Study, edges: NDArray, exposure: float | None, seed: int) -> Unfolding:
    """Unfold with all sources together and with each. The former counts unless its check fails."""
    simulation, sources = study.simulation, [None, *study.sources]
    if (explained := study.simulated.explained) < WEAK:
        raise InputError(
            f"The features explain only {explained:.0%} of the variance of {simulation.target}, "
            f"so the events say too little of its spectrum. Add to {argument('features')}."
        )
    agreements, axis = study.check(sources), simulation.to_axis(edges)
    chosen = (
        min(sources, key=lambda one: agreements[one].misfit) if agreements[None].fails else None
    )

    def unfold_one(source: str | None) -> Unfolded:
        return unfold_counts(replace(study.select(source), x=None), study.measured, axis, seed)

    with serial_algebra:
        each = dict(zip(sources, in_parallel(unfold_one, sources), strict=True))
    names, own = [ALL, *simulation.classes], each[chosen]
    columns = {"count": own.count, "low": own.low, "high": own.high}
    if study.sources:
        ends = np.concatenate([one.extrapolated for one in each.values()]) + 0 * own.count
        columns |= {"model_low": ends.min(axis=0), "model_high": ends.max(axis=0)}
    if exposure:
        widths = np.diff(to_linear(edges, simulation.units))
        for name, counts in list(columns.items()):
            columns["flux" if name == "count" else f"flux_{name}"] = counts / (exposure * widths)
    bins = pd.DataFrame({"bin_low": edges[:-1], "bin_high": edges[1:]})
    rows = pd.DataFrame({"class": names}).merge(bins, how="cross")
    table = rows.assign(
        **{n: c.ravel()[: len(rows)] for n, c in (columns | {"note": own.notes}).items()}
    )
    labels = [f"{name} from {float(low)}" for name, low, _ in rows.to_numpy()]
    matrix = pd.DataFrame(own.covariance[: len(rows), : len(rows)], columns=labels)
    return Unfolding(table, pd.concat([rows, matrix], axis=1), agreements, chosen)
