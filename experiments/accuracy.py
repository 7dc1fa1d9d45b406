"""Accuracy, calibration and time of the default estimators, beside their ablations and peers.

Every method runs with its defaults, in a process of its own. Each finished fit is appended to
accuracy.jsonl in --out; fits that are already there are not run again.
"""

import json
import resource
import subprocess
import sys
import time

import numpy as np
import pandas as pd
from common import arguments
from sklearn.metrics import log_loss
from tasks import EVERYDAY, PUBLIC, SUITES, UCI, holds_classes, load

OURS = {"moe": {}, "uniform gate": {"gate": "uniform"}, "one region": {"n_experts": 1}}
PEERS = ["CatBoost", "LightGBM", "RealMLP", "TabM", "NGBoost"]

# The best negative log-likelihood and RMSE in Table 1 of arXiv:2405.09536.
PUBLISHED = pd.DataFrame(
    {
        "published nll": [2.83, 0.53, -1.24, 2.60, 2.63],
        "published rmse": [4.15, 0.42, 0.07, 3.19, 3.85],
    },
    list(UCI),
)


def estimator(method, classify, args):
    if method in OURS:
        import moe

        kind = moe.MoEClassifier if classify else moe.MoERegressor
        return kind(**OURS[method], effort=args.effort, random_state=args.seed)
    if method == "CatBoost":
        import catboost

        kind = catboost.CatBoostClassifier if classify else catboost.CatBoostRegressor
        return kind(verbose=0, random_seed=args.seed, allow_writing_files=False)
    if method == "NGBoost":
        import ngboost

        settings = {"n_estimators": 1_000, "learning_rate": 0.03, "early_stopping_rounds": 50}
        return ngboost.NGBRegressor(**settings, verbose=False, random_state=args.seed)
    import pytabkit

    family = {"LightGBM": "LGBM_TD", "RealMLP": "RealMLP_TD", "TabM": "TabM_D"}[method]
    settings = {"TabM": {"arch_type": "tabm-mini", "num_emb_type": "pwl"}}.get(method, {})
    if classify:
        settings |= {"val_metric_name": "cross_entropy"}
        settings |= {"use_ls": False} if method == "RealMLP" else {}
    kind = getattr(pytabkit, f"{family}_{'Classifier' if classify else 'Regressor'}")
    return kind(**settings, device="cpu", n_threads=2, random_state=args.seed, verbosity=0)


def scores(model, x, y, classify):
    if classify:
        return {"error": log_loss(y, y_proba=model.predict_proba(x), labels=model.classes_)}
    found = {"error": np.sqrt(np.mean((np.ravel(model.predict(x)) - y) ** 2))}
    if hasattr(model, "pred_dist"):
        from moe.estimators import MixtureDistribution

        normal = [model.pred_dist(x).params[name].reshape(-1, 1, 1, 1) for name in ("loc", "scale")]
        distribution = MixtureDistribution(np.ones((len(x), 1, 1)), *normal, flat=True)
    elif hasattr(model, "predict_distribution"):
        distribution = model.predict_distribution(x)
    else:
        return found
    central = np.abs(2 * distribution.cdf(y) - 1)
    found |= {"nll": -distribution.logpdf(y).mean(), "crps": distribution.crps(y).mean()}
    return found | {"cover68": np.mean(central < 0.68), "cover90": np.mean(central < 0.9)}


def run(method, args, record):
    done = {tuple(map(json.loads(line).get, ("method", "task", "split"))) for line in record.open()}
    for task in args.tasks:
        x, y, masks = load(task, args.data, args.all_splits)
        classify = holds_classes(y)
        for split, test in enumerate(masks[: args.splits]):
            if (method, task, split) in done or (method == "NGBoost" and classify):
                continue
            features, options = x, {}
            if method == "CatBoost" and task in EVERYDAY:
                options["cat_features"] = text = list(x.select_dtypes(exclude=["number", "bool"]))
                features = x.assign(**{name: x[name].astype("string").fillna("") for name in text})
            elif method in PEERS:
                features = pd.get_dummies(x, dtype=float)
                features = features.fillna(features[~test].median()).to_numpy(float)
            model, start = estimator(method, classify, args), time.perf_counter()
            model.fit(features[~test], np.asarray(y[~test]), **options)
            row = {"method": method, "task": task, "split": split, "rows": int(test.sum())}
            row["seconds"] = time.perf_counter() - start
            row |= scores(model, features[test], np.asarray(y[test]), classify)
            row["regions"] = getattr(model, "n_experts_", None)
            row["peak_mb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1_024
            with record.open("a") as file:
                print(json.dumps(row, default=float), file=file)


def report(record):
    fits = pd.read_json(record, lines=True)
    suite = fits[fits.split < fits.task.map(UCI).fillna(np.inf)]
    # A method that ran on only some splits of a task is compared with no other on that task.
    counts = suite.groupby(["task", "method"]).split.transform("size")
    whole = suite[counts == counts.groupby(suite.task).transform("max")]
    errors = whole.pivot_table("error", "task", "method", sort=False)
    print(errors.to_string(float_format="{:.5g}".format), end="\n\n")
    best = errors.filter(PEERS).assign(recorded=pd.Series(PUBLIC | EVERYDAY)).min(axis=1)
    for tasks in (PUBLIC, EVERYDAY):
        ratios = errors.div(best, axis=0).filter(tasks, axis=0)
        if len(ratios):
            means = {"geometric mean": np.exp(np.log(ratios).mean()), "median": ratios.median()}
            table = pd.concat([ratios, pd.DataFrame(means).T]).round(3).to_string()
            print("As a ratio to the best peer", table, sep="\n", end="\n\n")
    print(suite.groupby("method").agg({"seconds": "sum", "peak_mb": "max"}).round(), end="\n\n")
    if "nll" in fits:
        columns = ["nll", "crps", "cover68", "cover90"]
        print(whole.dropna(subset="nll").groupby(["task", "method"])[columns].mean().round(3))
        uci = fits[(fits.method == "moe") & fits.task.isin(list(UCI))].groupby("task")
        table = uci[["error", *columns]].mean().join(uci.size().rename("splits"))
        print(
            "\nAll the UCI splits that were run",
            table.join(PUBLISHED).round(3).to_string(),
            sep="\n",
        )


if __name__ == "__main__":
    parser = arguments(__doc__, data=True)
    parser.add_argument("--methods", nargs="*", choices=[*OURS, *PEERS], default=["moe"])
    parser.add_argument("--tasks", nargs="+", default=["public"], help=f"or suites: {[*SUITES]}")
    parser.add_argument("--splits", type=int, help="at most this many splits of each task")
    parser.add_argument("--all-splits", action="store_true", help="all the standard UCI splits")
    parser.add_argument("--measure", help="one method, in this process")
    args = parser.parse_args()
    args.tasks = [task for name in args.tasks for task in SUITES.get(name, [name])]
    record = args.out / "accuracy.jsonl"
    record.touch()
    if args.measure:
        run(args.measure, args, record)
    else:
        for method in args.methods:
            subprocess.run([sys.executable, *sys.argv, "--measure", method], check=True)
        report(record)
