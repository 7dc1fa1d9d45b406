"""How often the 68% intervals of `moe composition` hold the true fractions, and how wide they are.

Every trial draws a new simulation, trains a new classifier and draws new measured events. Each
finished trial is appended to composition_coverage.jsonl in --out, and is not run again.
"""

import contextlib
import io
import json
import tempfile
from unittest import mock

import numpy as np
import pandas as pd
from common import arguments

from moe import MoEClassifier
from moe.cli import main
from moe.datasets import eas
from moe.evaluation import Events, composition

FEATURES = ["lgNe", "lgNmu", "Ze", "Age", "Nh"]
NATURE = {"p": 4, "He": 3, "C": 1, "Si": 1, "Fe": 1}
EDGES = [4.5, 4.9, 5.3, 6.5]
SIZES = (2_000, 100_000)
KINDS = {
    "default": "",
    "one network": "--networks 1",
    "mean committee": "--method mean",
    "median committee": "--method median",
    "sources": "--source source",
    "gate data": "--gate-data gate.parquet",
    "linear experts": "--hidden 0",
    "top 2, specialising": "--top-k 2 --loss specialising",
    "Langevin": "--posterior langevin --networks 2",
    "reweighted": "--reweight 2:2.7 --energy lgE",
}


def moe(line):
    with contextlib.redirect_stdout(io.StringIO()):
        assert main(line.split()) == 0, line


def measure(rows, spectrum, seed):
    return eas(rows, lg_energy=(15, 17), spectrum=spectrum, composition=NATURE, seed=seed)


def prescale(events, rng):
    """Keep one small shower in five, with a weight of 5."""
    weight = np.where(events.lgNe < 5.2, 5, 1)
    return events.assign(w=weight)[rng.random(len(events)) * weight < 1]


def find_truth(spectrum):
    """The fractions overall, and in each bin by its lower edge."""
    events = measure(3_000_000, spectrum, 10**9)
    bins = pd.cut(events.lgNe, EDGES, labels=EDGES[:-1])
    in_bins = events.groupby(bins).primary.value_counts(normalize=True)
    return events.primary.value_counts(normalize=True), in_bins


def run_trial(kind, seed, effort):
    """A row for each fraction of each fit."""
    spectrum = 2.7 if kind == "reweighted" else 2
    overall, in_bins = TRUTH[spectrum]
    eas(6_000, lg_energy=(15, 17), seed=seed).to_parquet("simulated.parquet")
    eas(2_000, lg_energy=(15, 17), seed=seed, kind="control").to_parquet("gate.parquet")
    moe(
        f"train simulated.parquet --target primary --features {','.join(FEATURES)} {KINDS[kind]} "
        f"--seed {seed} --effort {effort} --out model.keras"
    )
    fits = {"plain": ""}
    if kind in ("default", "reweighted"):
        bins = ",".join(map(str, EDGES))
        fits |= {"weights": "--weight w"}
        fits |= {"bins": f"--by lgNe --bins {bins} --reference simulated.parquet"}
    for size in SIZES:
        for name, flags in fits.items():
            events = measure(3 * size, spectrum, seed + 10**6 + size)
            if name == "weights":
                events = prescale(events, np.random.default_rng(seed))
            events.drop(columns=["primary", "lgE", "source"])[:size].to_parquet("measured.parquet")
            moe(f"composition model.keras measured.parquet {flags} --out fit.csv")
            for row in pd.read_csv("fit.csv").to_dict("records"):
                true = in_bins[row["bin_low"]] if name == "bins" else overall
                yield row | {"fit": name, "events": size, "true": true[row["class"]]}


def find_least_widths(trials):
    """The half widths with a nearly ideal classifier, which costs the simulation no rows."""
    rows = eas(600_000, lg_energy=(15, 17), seed=10**8)
    model = MoEClassifier(random_state=0).fit(rows[FEATURES], rows.primary)
    for size in SIZES:
        widths = []
        for seed in range(trials):
            rows = eas(6_000, lg_energy=(15, 17), seed=seed)
            true = np.searchsorted(model.classes_, rows.primary)
            simulated = Events(model.predict_proba(rows), true=true)
            measured = Events(model.predict_proba(measure(size, 2, seed + 10**6)))
            fit = composition(measured, model.classes_, simulated)
            widths.append((fit.high - fit.low).mean() / 2)
        print(f"Half width for {size} events with a nearly ideal classifier: {np.mean(widths):.3f}")


def report(record):
    rows = pd.DataFrame([row for line in record.open() for row in json.loads(line)])
    rows["covered"] = (rows.low <= rows.true) & (rows.true <= rows.high)
    rows["half width"], rows["error"] = (rows.high - rows.low) / 2, rows.fraction - rows.true
    by_trial = rows.groupby(["kind", "fit", "events", "seed"]).covered.mean()
    table = by_trial.groupby(["kind", "fit", "events"]).agg(["size", "mean", "sem"])
    table["half width"] = rows.groupby(["kind", "fit", "events"])["half width"].mean()
    print(table.round(3).to_string(), end="\n\n")
    by_class = rows[rows.fit == "plain"].groupby(["events", "class"])
    table = by_class[["covered", "half width", "error"]].mean()
    print(table.assign(scatter=by_class.error.std()).round(3).to_string())


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--trials", type=int, default=40, help="of each kind")
    parser.add_argument("--kinds", nargs="*", choices=list(KINDS), default=list(KINDS))
    args = parser.parse_args()
    record = (args.out / "composition_coverage.jsonl").resolve()
    record.touch()
    done = {json.loads(line)[0]["seed"] for line in record.open()}
    TRUTH = {spectrum: find_truth(spectrum) for spectrum in (2, 2.7)}
    no_pictures = mock.patch("moe.inspection.board.GateLog.add_pictures")
    for trial in range(args.trials):
        for kind in args.kinds:
            seed = 100_000 * (args.seed + 1) + 1_000 * list(KINDS).index(kind) + trial
            if seed in done:
                continue
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), no_pictures:
                rows = [
                    r | {"kind": kind, "seed": seed} for r in run_trial(kind, seed, args.effort)
                ]
            with record.open("a") as file:
                print(json.dumps(rows), file=file)
    report(record)
    find_least_widths(args.trials)
