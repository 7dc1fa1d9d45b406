"""Time and memory of every feature through every interface, on tables of several sizes.

Each case runs in a process of its own, on ever more rows. A job runs twice: the second time is
the steady one, and what the first took longer is the time to compile. A job that takes over 15 s
runs once, compiling included. Peak memory is the whole process's, input arrays included.
"""

import contextlib
import importlib.util
import io
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge

import moe
import moe.checks
from experiments.benchmarks import step_speed
from experiments.common import arguments, timed
from experiments.planted import friedman
from moe.backend.startup import start_keras
from moe.cli import main

ONE = {"n_networks": 1, "recipe": "plain"}
OWN_MODELS = [("linear", Ridge()), ("trees", HistGradientBoostingRegressor())]
OWN_CLASSIFIERS = [("linear", LogisticRegression()), ("trees", HistGradientBoostingClassifier())]
ESTIMATORS = {
    "MoERegressor": ("MoERegressor", {}),
    "MoEClassifier, one network": ("MoEClassifier", ONE),
    "CommitteeRegressor of 2": ("CommitteeRegressor", {"n_members": 2, "recipe": "plain"}),
    **{f"loss={n}": ("MoERegressor", {"loss": n, **ONE}) for n in moe.checks.LOSSES},
    **{f"posterior={n}": ("MoERegressor", {"posterior": n, **ONE}) for n in moe.checks.POSTERIORS},
    "top_k=2": ("MoERegressor", {"top_k": 2, **ONE}),
    "hidden=()": ("MoERegressor", {"hidden": ()}),
    "derive and log_target": ("MoERegressor", {"derive": {"d": "x0*x1"}, "log_target": True}),
    "GatedRegressor": ("GatedRegressor", {"estimators": OWN_MODELS}),
    "GatedClassifier": ("GatedClassifier", {"estimators": OWN_CLASSIFIERS}),
}
LEARN = "{table} --features x* --effort {effort}"
MEASURE = LEARN + " --target y --measured {measured}"
COMMANDS = {
    "compare": f"compare {LEARN} --target y --out out",
    "compare classes": f"compare {LEARN} --target kind --class-weight balanced --out out",
    "compare columns": f"compare {LEARN} --target y --expert-columns near,far --out out",
    "train": f"train {LEARN} --target y --out out.keras",
    "train --stream": f"train {LEARN} --target y --stream --out out.keras",
    "train --measured": f"train {MEASURE} --out out.keras",
    "check": f"check {MEASURE} --by kind --out out",
    "unfold": f"unfold {MEASURE} --by kind --bins 18,22,26,30 --out out.csv",
    "predict": "predict {regressor} {table} --out out.parquet",
    "predict into HDF5": "predict {regressor} {hdf5} --out out.h5",
    "inspect": "inspect {regressor} {table} --out out",
    "composition": "composition {classifier} {table} --out out.csv",
    "export": "export {regressor} --out out.onnx",
    "simulate": "simulate eas --rows {rows} --out out.parquet",
}
FORMATS = ("csv", "parquet", "h5", "npz", "root")


def make_table(n_rows, n_features, seed):
    """Friedman's rows with a positive target, and two noisy predictions of it."""
    rows = friedman(n_rows, n_features, seed)
    y, noise = rows.y + 10, np.random.default_rng(seed).normal(size=(2, n_rows))
    return rows.assign(y=y, near=y + noise[0] * (1 + 3 * rows.x0), far=y + 2 * noise[1])


def twice(job):
    first = timed(job)
    return [first] if first > 15 else [first, timed(job)]


def epoch(how, given):
    """An epoch of 8 experts of 2×64 at batch 256, as in step_speed.py."""
    rows = friedman(given.rows, given.features, given.seed)
    x, y = (rows[names].to_numpy("float32", copy=True) for names in (rows.columns[:-2], ["y"]))
    del rows
    return step_speed.CONTESTANTS[how][0](how, 8, 64, 256, x, y, epochs=2)


def fitting(name, given):
    kind, settings = ESTIMATORS[name]
    rows = make_table(given.rows, given.features, given.seed)
    model = getattr(moe, kind)(**settings, effort=given.effort, random_state=given.seed)
    return twice(lambda: model.fit(rows.filter(like="x"), rows.kind if "Class" in kind else rows.y))


def predicting(method, given):
    rows, model = friedman(given.rows, given.features, given.seed), moe.load(given.regressor)
    return twice(lambda: getattr(model, method)(rows))


def command(name, given):
    def run():
        with contextlib.redirect_stdout(io.StringIO()):
            assert main(COMMANDS[name].format(**vars(given)).split()) == 0

    return twice(run)


def writing(ending, given):
    path = f"{given.rows}-{given.features}.{ending}"
    rows = friedman(given.rows, given.features, given.seed)
    return twice(lambda: moe.tables.write_table(rows, path))


# Each case's function, its argument, the package that it starts, and its Keras backend.
CASES = {
    **{f"epoch: {n}": (epoch, n, *c[1:]) for n, c in list(step_speed.CONTESTANTS.items())[:-1]},
    **{f"fit: {n}": (fitting, n, "keras", "tensorflow") for n in ESTIMATORS},
    **{n: (predicting, n, "keras", "tensorflow") for n in ("predict", "predict_distribution")},
    **{f"moe {n}": (command, n, "keras", "tensorflow") for n in COMMANDS},
    **{f"write {n}": (writing, n, "moe.tables", "") for n in FORMATS},
}
CASES["moe simulate"] = (command, "simulate", "moe.tables", "")


def inputs(args, rows, features):
    paths = {name: f"{name}-{features}.keras" for name in ("regressor", "classifier")}
    paths |= {name: f"{name}-{rows}-{features}.parquet" for name in ("table", "measured")}
    sizes = {"rows": rows, "features": features, "hdf5": f"table-{rows}-{features}.h5"}
    return SimpleNamespace(**paths, **sizes, effort=args.effort, seed=args.seed)


def prepare(args):
    """The tables that commands read, and eight networks of each task to apply to them."""
    start_keras()
    from moe.estimators.base import fit_model_templates

    for features in args.features:
        for rows in args.rows:
            given = inputs(args, rows, features)
            for k, path in enumerate((given.table, given.hdf5, given.measured)):
                moe.tables.write_table(make_table(rows, features, args.seed + 2 * k), path)
        table = friedman(5_000, features, args.seed + 1)
        x, settings = table.iloc[:, :-2], {"n_networks": 8, "recipe": "plain", "effort": 0.05}
        moe.MoERegressor(**settings).fit(x, table.y).save(given.regressor)
        classifier = moe.MoEClassifier(**settings).fit(x, table.kind)
        classifier.templates_ = fit_model_templates(classifier, moe.tables.Sample(x, table.kind))
        classifier.save(given.classifier)


def measure(args):
    function, argument, package, _ = CASES[args.measure]
    if package == "keras":
        start_keras()
    importlib.import_module({"keras": "moe.estimators", "jax": "keras"}.get(package, package))
    start_up = time.time() - args.started
    for rows in sorted(args.rows):
        first, *again = function(argument, inputs(args, rows, args.features[0]))
        yield {
            "case": args.measure,
            "features": args.features[0],
            "rows": rows,
            "start_up_s": start_up,
            "compile_s": max(0, first - again[0]) if again else None,
            "steady_s": min([first, *again]),
            "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1_024 / 1e9,
        }


def run_all(args, scratch):
    def child(*flags, backend=""):
        words = [*sys.argv[1:], "--out", ".", "--started", time.time(), *flags]
        return subprocess.run(
            [sys.executable, "-m", __spec__.name, *map(str, words)],
            env={**os.environ, "KERAS_BACKEND": backend or "tensorflow", "PYTHONPATH": os.getcwd()},
            cwd=scratch,
            stdout=subprocess.PIPE,
            check=True,
        ).stdout

    child("--measure", "nothing")
    found = []
    for name, (*_, package, backend) in CASES.items():
        if name.startswith(tuple(args.only)) and importlib.util.find_spec(package):
            for features in args.features:
                lines = child("--measure", name, "--features", features, backend=backend)
                found += json.loads(lines.splitlines()[-1])
                pd.DataFrame(found).round(3).to_csv(args.out / "interfaces.csv", index=False)
    return pd.DataFrame(found)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000, 100_000, 1_000_000])
    parser.add_argument("--features", type=int, nargs="+", default=[5, 200])
    parser.add_argument("--only", nargs="+", default=[""], help="cases that begin so")
    parser.add_argument("--measure", help="one case, in this process")
    parser.add_argument("--started", type=float, help="when this process was")
    args = parser.parse_args()
    if args.measure in CASES:
        print(json.dumps(list(measure(args))))
    elif args.measure:
        prepare(args)
    else:
        with tempfile.TemporaryDirectory(dir=args.out) as scratch:
            print(run_all(args, scratch).round(2).to_string(index=False))
