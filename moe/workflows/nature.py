"""Unfolding a spectrum, and checking a simulation against measured events."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from moe import files, limits
from moe.backend.startup import start_keras
from moe.data.roles import Roles
from moe.errors import InputError, argument
from moe.inspection.style import check_picture_name
from moe.io.tables.cuts import Cut
from moe.io.tables.names import find_column
from moe.io.tables.options import ReadOptions
from moe.io.tables.reader import Table, narrow_joins
from moe.io.tables.writer import find_output_format, write_table
from moe.physics.simulation import ALL, Simulation

if TYPE_CHECKING:
    from moe.physics.study import Study

# The share of the measured events that a spectrum may miss because they lack a feature.
_MOST_LACKING = 0.002


def unfold_and_save(
    data: Sequence[str],
    reading: ReadOptions,
    roles: Roles,
    *,
    measured: Path,
    by: str | None,
    units: str | None,
    bins: list[float] | None,
    exposure: float | None,
    effort: float,
    seed: int,
    out: Path,
    plot: Path | None,
    say: files.Say,
    save_flags: Callable[[Path], None],
) -> None:
    """Write the spectrum to `out`, and its covariance beside it."""
    if bins is None or not np.isfinite(bins).all():
        raise InputError(f"Give finite edges of the true target in {argument('bins')}.")
    limits.check("Bins", len(bins) - 1, limits.BINS, "Use wider ones.")
    find_output_format(out)
    if plot:
        check_picture_name(plot)
    stem, _, ending = out.name.removesuffix(".gz").rpartition(".")
    covariance = out.with_name(f"{stem}.covariance{out.name[len(stem) :]}")
    table, events = _open_tables(data, measured, reading, [out, covariance, plot])
    simulation = _read_simulation(table, events, replace(roles, task="regression"), by, units, say)
    axis = simulation.to_axis(np.array(bins))
    if axis[0] >= simulation.rows.y.max() or axis[-1] <= simulation.rows.y.min():
        raise InputError(f"No simulated {simulation.target} lies within {argument('bins')}.")
    study = _reconstruct(simulation, events, roles, effort, seed, say, _MOST_LACKING)
    from moe.evaluation.nature_plots import plot_spectrum
    from moe.evaluation.summary import as_text, format_spectrum
    from moe.physics.unfolding import unfold

    result = unfold(study, np.array(bins), exposure, seed)
    write_table(result.table, out)
    write_table(result.covariance, covariance)
    save_flags(files.flags_file(out))
    say("\n".join(["", *result.describe(), "", as_text(format_spectrum(result.table)), ""]))
    if plot:
        fails = result.agreements[result.chosen].fails
        title = "The simulation is unlike the measured events" if fails else ""
        with files.replacing(plot) as scratch:
            plot_spectrum(result.table, simulation.target, simulation.units, title).savefig(scratch)
    say(f"Wrote {out} and {covariance}")


def check_and_report(
    data: Sequence[str],
    reading: ReadOptions,
    roles: Roles,
    *,
    measured: Path,
    by: str | None,
    units: str | None,
    effort: float,
    seed: int,
    out: Path | None,
    say: files.Say,
    save_flags: Callable[[Path], None],
) -> None:
    """Write agreement.csv and report.html to the folder `out`."""
    table, events = _open_tables(data, measured, reading, [])
    simulation = _read_simulation(table, events, roles, by, units, say)
    out = files.output_folder(out, "check")
    for name in ("agreement.csv", "report.html"):
        files.check_output(out / name, [*table.paths, *events.paths])
    study = _reconstruct(simulation, events, roles, effort, seed, say)
    from moe.evaluation.agreement_report import make_agreement_report, tabulate_agreements

    found = study.check([*study.sources] or [None])
    agreements = {ALL if source is None else source: one for source, one in found.items()}
    results = tabulate_agreements(agreements)
    write_table(results, out / "agreement.csv")
    save_flags(out / "check.run.toml")
    verdict = [
        agreements[name].describe(f'The source "{name}"' if study.sources else "The simulation")
        for name in results.source
    ]
    make_agreement_report(agreements, events.name, verdict).save(out / "report.html")
    say("\n".join(["", *verdict, "", f"agreement.csv and report.html: {out}"]))


def _open_tables(
    data: Sequence[str], measured: Path, reading: ReadOptions, outputs: Sequence[Path | None]
) -> tuple[Table, Table]:
    """The simulation and the measured events. Each takes the new names that it has columns for."""
    plain = replace(reading, rename={})
    tables = [Table(data, plain), Table(measured, narrow_joins(measured, plain))]
    for old in reading.rename:
        if not find_column(old, tables[0].columns):
            tables[1].column(old)
    table, events = (one.rename_where_present(reading.rename) for one in tables)
    if any(files.is_among(path, table.paths) for path in events.paths):
        raise InputError(
            f"{argument('measured')} names a file of the simulation. They must differ."
        )
    for output in filter(None, outputs):
        files.check_output(output, [*table.paths, *events.paths])
    return table, events


def _read_simulation(
    table: Table, events: Table, roles: Roles, by: str | None, units: str | None, say: files.Say
) -> Simulation:
    if not roles.features:
        unmeasured = tuple(n for n in table.columns if not find_column(n, events.columns))
        roles = replace(roles, exclude=roles.exclude + unmeasured)
    if roles.weight and not find_column(roles.weight, table.columns):
        events.column(roles.weight)
        roles = replace(roles, weight=None)
    simulation = Simulation.read(table, roles, by, units, say)
    for name in (*simulation.x, *(Cut(roles.where, str).columns if roles.where else ())):
        events.column(name)
    return simulation


def _reconstruct(
    simulation: Simulation,
    events: Table,
    roles: Roles,
    effort: float,
    seed: int,
    say: files.Say,
    most_lacking: float = 1.0,
) -> "Study":
    start_keras()
    from moe.estimators.measured_rows import MeasuredRows
    from moe.physics.study import Study

    weight = roles.weight and find_column(roles.weight, events.columns)
    return Study.reconstruct(
        simulation, MeasuredRows(events, roles.where, weight, say, most_lacking), effort, seed
    )
