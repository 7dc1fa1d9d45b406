"""Trials with planted truth of all that is fitted to unlabelled events."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import arguments, timed

import moe
from moe.data.roles import Frame, Roles
from moe.datasets import Spectrum, eas, toy
from moe.datasets.air_showers import FEATURES, SOURCES
from moe.datasets.toy_problem import bayes_estimate
from moe.estimators.measured_rows import MeasuredRows
from moe.evaluation import compare
from moe.fitting.reconstruction import Reconstruction
from moe.nature.agreement import check_agreement
from moe.nature.fit import iterate_bayes
from moe.nature.grid import Grid
from moe.nature.response import Response
from moe.nature.spectrum import make_merger
from moe.parallel import serial_algebra
from moe.physics.simulation import Simulation
from moe.physics.study import Study
from moe.physics.unfolding import unfold
from moe.tables import Sample

CHARGES = {"C": 6, "Fe": 26, "He": 2, "Si": 14, "p": 1}
RANGE, EDGES = (14.5, 17.0), np.linspace(14.6, 16.6, 11)
STEPS = np.linspace(14, 17, 30_001)
# RooUnfold's default number, and one that is nearer to convergence.
ITERATIONS = (4, 20)


def draw_nature(rows, seed, lg_energy=RANGE, concentration=3, **settings):
    """Showers with a knee for each charge, and the expected counts of all and of each group."""
    rng = np.random.default_rng([seed, 1])
    shares = rng.dirichlet([concentration] * len(CHARGES))
    knee, above = rng.uniform(15, 15.6), rng.uniform(3, 3.7)
    parts, expected = [], []
    for (name, charge), share in zip(CHARGES.items(), shares, strict=True):
        spectrum = Spectrum(rng.uniform(2.55, 2.8), knee + np.log10(charge), above)
        own = {"spectrum": spectrum, "composition": {name: 1}, "seed": rng.integers(2**31)}
        parts.append(eas(1 + rng.poisson(rows * share), lg_energy=lg_energy, **own, **settings))
        middles = STEPS[1:] - 0.00005
        density = 10 ** spectrum.lg_density(middles) * (middles > lg_energy[0])
        expected.append(
            rows * share * np.histogram(middles, EDGES, weights=density)[0] / density.sum()
        )
    return pd.concat(parts, ignore_index=True), np.array([np.sum(expected, axis=0), *expected])


def read_simulation(rows, seed, source=None, where=None):
    roles = Roles(target="lgE", features=FEATURES, source=source, where=where)
    table = Frame(eas(rows, lg_energy=RANGE, seed=seed), "simulation")
    return Simulation.read(table, roles, "primary", None, str)


def make_study(simulation, events, seed, where=None):
    measured = MeasuredRows(Frame(events[list(FEATURES)], "measured"), where, None, str)
    return Study.reconstruct(simulation, measured, 1.0, seed)


def unfold_by_rivals(study):
    """Counting each event's estimate and likeliest class, and D'Agostini's method."""
    simulated, measured = study.simulated, study.measured
    grid = Grid.for_spectrum(simulated, EDGES)
    response, merger = Response.measure(simulated, measured, grid), make_merger(grid, EDGES)
    seen = simulated[simulated.passed]
    energy = np.polyval(np.polyfit(seen.estimate, seen.value, 1), measured.estimate)
    kind = measured.probabilities.argmax(axis=1)
    counted = np.histogram2d(kind, energy, (np.arange(6) - 0.5, EDGES))[0] / simulated.passed.mean()
    found = {"counting": counted}
    for n in ITERATIONS:
        found[f"Bayes, {n}"] = (merger @ iterate_bayes(response, response.totals, n)).reshape(5, -1)
    return {name: np.vstack([one.sum(axis=0), one]).ravel() for name, one in found.items()}


def run_unfolding(seeds):
    tables = []
    for seed in seeds:
        where = "Ze < 30" if seed % 2 else None
        events, expected = draw_nature(300_000, seed, (14.0, 17.0) if seed % 4 == 3 else RANGE)
        study = make_study(read_simulation(100_000, seed, where=where), events, seed, where)
        result = unfold(study, EDGES, None, seed)
        parts = [events, *(events[events.primary == name] for name in CHARGES)]
        drawn = np.concatenate([np.histogram(part.lgE, EDGES)[0] for part in parts])
        table = result.table.assign(
            expected=expected.ravel(), drawn=drawn, **unfold_by_rivals(study)
        )
        tables.append(table.assign(total=np.tile(expected[0], 6), seed=seed))
    table = pd.concat(tables).query("total >= 1000").dropna(subset="count")
    methods, is_all = (
        ["count", "counting", *(f"Bayes, {n}" for n in ITERATIONS)],
        table["class"] == "all",
    )
    errors = table[methods].sub(table.expected, axis=0).div(table.total, axis=0)
    print(
        "Bias of all particles",
        errors[is_all].groupby(table.bin_low[is_all]).mean().round(4),
        sep="\n",
    )
    print(
        "RMS error over all particles' count",
        ((errors**2).groupby(is_all).mean() ** 0.5).round(4),
        sep="\n",
    )
    covered = table[["expected", "drawn"]].apply(lambda truth: truth.between(table.low, table.high))
    print(
        "Coverage",
        covered.groupby(table["class"]).mean().round(3),
        covered.groupby(is_all).mean().round(3),
        sep="\n",
    )
    print("Labelled", (table.note != "").groupby(table["class"]).mean().round(2), sep="\n")
    return table


def run_sources(seeds):
    tables = []
    for seed in seeds:
        right = SOURCES[seed % len(SOURCES)]
        events, expected = draw_nature(100_000, seed, sources=[right])
        result = unfold(
            make_study(read_simulation(150_000, seed, "source"), events, seed), EDGES, None, seed
        )
        best = min(SOURCES, key=lambda source: result.agreements[source].misfit)
        known = {"expected": expected.ravel(), "total": np.tile(expected[0], 6)}
        tables.append(result.table.assign(**known, right=right, preferred=best == right))
    table = pd.concat(tables).query("total >= 1000")
    table["held"] = table.expected.between(table.model_low, table.model_high)
    table["width"] = (table.model_high - table.model_low) / table.expected
    print(table.groupby([table["class"] == "all", "right"])[["held", "preferred"]].mean().round(2))
    print(table.groupby(table["class"] == "all").agg({"held": "mean", "width": "median"}).round(2))
    return table


def run_check(seeds):
    rows = []
    for seed in seeds:
        simulation = read_simulation(60_000, seed)
        reconstruction = Reconstruction.fit(simulation.passing_rows, simulation.kind, 1.0, seed)
        simulated = reconstruction.read_simulated(simulation.passing_rows, simulation.kind)
        knees, own = (
            draw_nature(10_000, seed, concentration=1)[0],
            {"seed": seed, "kind": "control"},
        )
        pure = {"composition": {list(CHARGES)[seed % 5]: 1}, "spectrum": (1.5, 2.7, 3.2)[seed % 3]}
        cases = {
            "knees": knees,
            "one group": eas(10_000, lg_energy=RANGE, **pure, **own),
            "narrower": eas(10_000, lg_energy=(15, 16), composition={"p": 1, "Fe": 2}, **own),
            "wider": draw_nature(10_000, seed, (14.0, 17.0))[0],
        }
        cases |= {f"lgNmu {d:+}": knees.assign(lgNmu=knees.lgNmu + d) for d in (0.12, -0.12, 0.02)}
        grid = Grid.for_spectrum(simulated, np.empty(0))
        with serial_algebra:
            checks = {
                n: check_agreement(simulated, reconstruction.read_measured(e), grid)
                for n, e in cases.items()
            }
        rows.append({name: agreement.p_value for name, agreement in checks.items()})
    table = pd.DataFrame(rows)
    print("Rejected at 5%", (table < 0.05).sum(), sep="\n")
    return table


def run_toy(seeds):
    rows, features = [], [f"x{k}" for k in range(1, 6)]
    for seed in seeds:
        train, control = toy(seed=seed), toy(100_000, kind="control", seed=seed)
        row = {"limit": np.std(bayes_estimate(control[features]) - control.M)}
        cases = {
            "without": (None, control),
            "with": (toy(10_000, kind="control", seed=seed + 10**6)[features], control),
            "alike, without": (None, alike := toy(100_000, seed=seed + 10**6)),
            "alike, with": (toy(10_000, seed=seed + 2 * 10**6)[features], alike),
        }
        for name, (measured, scored) in cases.items():
            samples = (
                Sample(train[features], train.M, sources=train.source),
                Sample(scored[features], scored.M),
            )
            methods = ["gated:cooperative", *(["trees", "single"] if "alike" not in name else [])]
            results = compare(*samples, methods=methods, measured=measured, seed=seed).results
            row |= {
                f"{m}, {name}": rmsd for m, rmsd in zip(results.method, results.rmsd, strict=True)
            }
        rows.append(row)
    table = pd.DataFrame(rows)
    print(table.agg(["mean", "max"]).T.round(4))
    return table


def run_scale(seeds):
    with tempfile.TemporaryDirectory() as folder:
        simulated, measured, out = (Path(folder) / f"{n}.parquet" for n in ("s", "m", "out"))
        moe.tables.write_table(eas(10**6, lg_energy=RANGE, seed=seeds[0]), simulated)
        events, expected = draw_nature(10**7, seeds[0])
        moe.tables.write_table(events[list(FEATURES)], measured)
        del events
        flags = f"--target lgE --by primary --source source --bins {','.join(map(str, EDGES))}"
        command = (
            f"{sys.executable} -m moe unfold {simulated} --measured {measured} --out {out} {flags}"
        )
        # A small parent, since a child's peak memory starts at that of the process that forks it.
        watch = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); "
        watch += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss / 1e6, 'GB')"
        seconds = timed(
            lambda: subprocess.run([sys.executable, "-c", watch, *command.split()], check=True)
        )
        print(f"{seconds:.0f} s")
        table = pd.read_parquet(out).assign(expected=expected.ravel())
    print(
        "Count / expected:", (table["count"] / table.expected)[: len(EDGES) - 1].round(3).tolist()
    )
    return table


PARTS = {
    "toy": run_toy,
    "unfolding": run_unfolding,
    "sources": run_sources,
    "check": run_check,
    "scale": run_scale,
}

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--trials", type=int, default=20)
    args = parser.parse_args()
    first = 1_000 * (args.seed + 1)
    found = PARTS[args.part](range(first, first + args.trials))
    found.to_csv(args.out / f"nature-{args.part}-{args.seed}.csv", index=False)
