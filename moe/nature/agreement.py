"""Whether a simulation is like the data, once nature's distribution has been fitted."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.linalg import eigh
from scipy.special import chdtrc

from moe.nature.cells import LOST
from moe.nature.events import Measured, Simulated
from moe.nature.fit import NatureFit
from moe.nature.grid import Grid
from moe.nature.prior import WIDE
from moe.nature.probes import BY_PROBABILITIES, BY_TREE, Pool, Probe
from moe.nature.response import Response, divide, tabulate

REJECTED_BELOW = 0.05

# The check reads up to this many events of each kind, and this many of their features in all.
MOST_EVENTS, _MOST_CELLS = 300_000, 10**7
_LEAST_EVENTS = 50

# The fit takes up some differences almost wholly, and what it leaves of those is not Gaussian. So
# this share of the variance before the fit is added to that after it.
_FLOOR = 0.2


@dataclass(frozen=True)
class Finding:
    """One probe's result.

    Attributes:
        misfit: rises as the p-value falls, and goes on where that rounds to 0.
        regions: region, middle, measured, simulated, and the error of their difference.
    """

    name: str
    p_value: float
    misfit: float
    regions: pd.DataFrame

    @property
    def is_along_one_feature(self) -> bool:
        return self.name not in (BY_PROBABILITIES, BY_TREE)

    def describe(self) -> str:
        """The region in which the difference is most significant."""
        pulls = divide((self.regions.measured - self.regions.simulated).abs(), self.regions.error)
        worst = self.regions.iloc[int(np.argmax(pulls))]
        where = f"{self.name}, {worst.region}" if worst.region else f"a region of {self.name}"
        return f"{where}: {worst.measured:,.0f} measured against {worst.simulated:,.0f} simulated"


@dataclass(frozen=True)
class Agreement:
    """The probes' findings, worst first.

    Attributes:
        left_out: the share of the measured events that may come from beyond the simulation.
    """

    findings: list[Finding]
    left_out: float

    @property
    def p_value(self) -> float:
        """The chance that a right simulation has a finding as bad as the worst."""
        if not self.findings:
            return np.nan
        return combine_p_values(self.findings[0].p_value, len(self.findings))

    @property
    def misfit(self) -> float:
        """Ranks the sources. One that could not be checked comes last."""
        return self.findings[0].misfit if self.findings else np.inf

    @property
    def fails(self) -> bool:
        return self.p_value < REJECTED_BELOW

    @property
    def differences(self) -> list[Finding]:
        return [
            one
            for one in self.findings
            if combine_p_values(one.p_value, len(self.findings)) < REJECTED_BELOW
        ]

    def describe(self, subject: str) -> str:
        beyond = (
            f" Nature goes on beyond the simulated targets, so {self.left_out:.0%} of the measured "
            "events, which may come from there, are left out. Simulate a wider range."
        )
        return self._state_verdict(subject) + (beyond if self.left_out else "")

    def _state_verdict(self, subject: str) -> str:
        if not self.findings:
            return f"{subject} cannot be checked: the events are too few, or no feature varies."
        if not self.fails:
            return f"{subject} agrees with the measured events (p = {self.p_value:.2g})."
        chance = f"p = {self.p_value:.2g}" if self.p_value > 1e-99 else "p < 1e-99"
        return (
            f"{subject} fails the check ({chance}): it disagrees with the measured events, so "
            f"what is fitted with it is biased. It differs most in {self.findings[0].describe()}."
        )


def combine_p_values(least: float, n_tests: int) -> float:
    """The chance that one of so many tests has so small a p-value, by Šidák's formula."""
    return abs(float(np.expm1(n_tests * np.log1p(-min(least, 1 - 1e-16)))))


def check_agreement(simulated: Simulated, measured: Measured, grid: Grid) -> Agreement:
    n_features = 1 if measured.x is None else measured.x.shape[1]
    most = min(MOST_EVENTS, _MOST_CELLS // n_features)
    simulated, measured = simulated.sample(most), measured.sample(most)
    response = Response.measure(simulated, measured, grid)
    is_lost = response.measured_cells == LOST
    if np.sum(~is_lost) < _LEAST_EVENTS:
        return Agreement([], is_lost.mean())
    # A spectrum or a composition that is merely odd must not fail.
    test = _Test(NatureFit.of(response, WIDE), simulated, measured)
    found = [test.run(probe) for probe in test.pool.make_probes() if np.ptp(probe.members)]
    return Agreement(
        sorted(found, key=lambda finding: finding.misfit, reverse=True), is_lost.mean()
    )


class _Test:
    """A χ² test of the counts in any regions, which allows for the fit to the same events."""

    def __init__(self, fit: NatureFit, simulated: Simulated, measured: Measured) -> None:
        self.fit, response = fit, fit.response
        used, seen = response.simulated_cells != LOST, response.measured_cells != LOST
        simulated, measured, self.true = simulated[used], measured[seen], response.true[used]
        self.cells = np.r_[response.measured_cells[seen], response.simulated_cells[used]]
        factors = divide(fit.counts, response.totals)[self.true]
        self.chances = simulated.weight / response.totals[self.true]
        self.pool = Pool(
            None if measured.x is None else pd.concat([measured.x, simulated.x], ignore_index=True),
            np.vstack([measured.probabilities, simulated.probabilities]),
            np.r_[measured.weight, factors * simulated.weight],
            np.arange(len(self.cells)) < len(measured),
        )
        # If the simulation is right, both samples measure the variance of the measured counts.
        self.variances = self.pool.weight * response.unit_weights[self.cells] / 2
        squares = factors**2 * response.squares[used]
        self.variances[len(measured) :] += squares
        self.typical_weight = squares.sum() / (factors @ simulated.weight)
        # How the fitted counts follow those in the cells, and the prior's centre.
        follow = np.linalg.solve(fit.curvature, fit.slopes.T).T
        by_cell = fit.summary.T @ (fit.design @ fit.slopes)
        self.by_cells, self.by_prior = follow @ by_cell.T, follow / fit.widths

    def run(self, probe: Probe) -> Finding:
        rows, n_regions, is_measured = probe.members, len(probe.regions), self.pool.is_measured
        counts = tabulate(rows, n_regions, is_measured, 2, self.pool.weight)[1:]
        n_bins, n_cells = self.by_cells.shape
        chances = tabulate(rows[~is_measured], n_regions, self.true, n_bins, self.chances)[1:]
        variances = tabulate(rows, n_regions, self.cells, n_cells, self.variances)
        own, followed, pulled = variances[1:], chances @ self.by_cells, chances @ self.by_prior
        # Where the simulation falls short by chance, so does its own measure of its variance.
        before = own.sum(axis=1) + self.typical_weight * np.diff(counts)[:, 0].clip(0)
        after = np.diag(before) - own @ followed.T - followed @ own.T
        after += followed * variances.sum(axis=0) @ followed.T + pulled @ pulled.T
        floor = np.diag(_FLOOR * before + self.fit.response.unit_weights.mean() ** 2)
        shares, directions = eigh(after, after + floor)
        # Satterthwaite's χ², which has the mean and variance of this sum of unequal squares.
        scale = shares @ shares / shares.sum()
        chi_squared = np.sum(((counts[:, 1] - counts[:, 0]) @ directions) ** 2) / scale
        freedom = shares.sum() / scale
        regions = {"region": probe.regions, "middle": probe.middles, "measured": counts[:, 1]}
        regions |= {"simulated": counts[:, 0], "error": np.sqrt(before)}
        p_value = float(chdtrc(freedom, chi_squared))
        misfit = -np.log(p_value) if p_value else 1e3 + chi_squared
        return Finding(probe.name, p_value, misfit, pd.DataFrame(regions)[before > 0])
