"""A simulation and measured events, read and reconstructed for `unfold` and `check`."""

from dataclasses import dataclass, replace

import numpy as np

from moe.estimators.measured_rows import MeasuredRows, Reservoir
from moe.fitting.reconstruction import Reconstruction
from moe.nature.agreement import MOST_EVENTS, Agreement, check_agreement
from moe.nature.events import Measured, Simulated
from moe.nature.grid import Grid
from moe.parallel import serial_algebra
from moe.physics.simulation import Simulation


@dataclass(frozen=True)
class Study:
    """Both kinds of event, as the same networks see them.

    Attributes:
        measured, sample: all the measured events, and some of them with their features.
    """

    simulation: Simulation
    simulated: Simulated
    measured: Measured
    sample: Measured

    @classmethod
    def reconstruct(
        cls, simulation: Simulation, measured: MeasuredRows, effort: float, seed: int
    ) -> "Study":
        passed, rows = simulation.passed, simulation.passing_rows
        reconstruction = Reconstruction.fit(rows, simulation.kind[passed], effort, seed)
        seen = reconstruction.read_simulated(rows, simulation.kind[passed])
        parts, reservoir = [], Reservoir(MOST_EVENTS)
        for x, weight in measured.read(reconstruction.features):
            parts.append(replace(reconstruction.read_measured(x, weight), x=None))
            reservoir.add(x, weight)
        sample, whole = reconstruction.read_measured(*reservoir.take()), Measured.join(parts)
        return cls(simulation, _add_failed(seen, simulation), whole, sample)

    @property
    def sources(self) -> list[str]:
        sources = self.simulation.rows.sources
        return [] if sources is None else sorted(sources.unique())

    def select(self, source: str | None) -> Simulated:
        """One source's simulated events, or with None those of all."""
        sources = self.simulation.rows.sources
        return self.simulated if source is None else self.simulated[np.asarray(sources == source)]

    def check(self, sources: list[str | None]) -> dict[str | None, Agreement]:
        def check_one(source: str | None) -> Agreement:
            simulated = self.select(source)
            return check_agreement(
                simulated, self.sample, Grid.for_spectrum(simulated, np.empty(0))
            )

        # One at a time, since each holds several copies of the features.
        with serial_algebra:
            return {source: check_one(source) for source in sources}


def _add_failed(seen: Simulated, simulation: Simulation) -> Simulated:
    """With the events that failed the cuts in their places. Each borrows a neighbour's answers."""
    rows, passed = simulation.rows, simulation.passed
    spread = seen[np.maximum(np.cumsum(passed) - 1, 0)]
    unit = np.where(passed, spread.unit, np.arange(len(rows), dtype="uint64"))
    truth = {"value": rows.y.to_numpy(float), "kind": simulation.kind, "weight": rows.weights}
    return replace(spread, **truth, unit=unit, passed=passed)
