"""Whether the default gate finds planted regions, invents none, and is the same each time.

The regions are found before the networks train, so `--effort` changes only the errors and times.
"""

import itertools
import time
from unittest import mock

import numpy as np
import pandas as pd
from common import arguments, timed
from planted import SHAPES, bent_regimes
from sklearn.metrics import adjusted_rand_score
from tasks import SUITES, holds_classes, load

import moe
from moe.fitting import regional


def fit(x, y, seed, effort):
    """A default model, the seconds of its fit, and the seconds spent on finding the regions."""
    find_regions, spent = regional.find_regions, []

    def find_and_time(*given):
        start, found = time.perf_counter(), find_regions(*given)
        spent.append(time.perf_counter() - start)
        return found

    kind = moe.MoEClassifier if holds_classes(y) else moe.MoERegressor
    model = kind(random_state=seed, effort=effort)
    with mock.patch.object(regional, "find_regions", find_and_time):
        return model, timed(lambda: model.fit(x, y)), sum(spent)


def try_planted(args):
    seeds, lines = range(args.seed, args.seed + args.tables), []
    for classify, shape, count, seed in itertools.product((0, 1), SHAPES, (2, 3, 4, 5), seeds):
        x, y, regime = bent_regimes(shape, count, classify, seed)
        found = fit(x, y, seed, args.effort)[0].predict_gate(x).argmax(axis=1)
        index = adjusted_rand_score(regime, found)
        lines.append((bool(classify), shape, count, seed, x.attrs["slanted"], index))
    table = pd.DataFrame(
        lines, columns=["classify", "shape", "regimes", "seed", "slanted", "index"]
    )
    table["found"] = table["index"] >= 0.9
    print(table.pivot_table("found", ["classify", "shape"], "regimes", "sum", margins=True))
    print(table.groupby("slanted").found.agg(["sum", "size"]))
    print(f"of {len(table)}; the median adjusted Rand index is {table['index'].median():.3f}")
    return table


def try_plain(args):
    lines = []
    for rows, width in itertools.product((300, 2_000, 10_000), (4, 30)):
        rng = np.random.default_rng([args.seed, rows, width])
        x, noise = rng.normal(size=(rows, width)), rng.normal(size=rows)
        x[:, 1] = np.exp(x[:, 1])
        line = x[:, :4] @ rng.normal(size=4)
        line -= np.median(line)
        targets = {
            "noise": noise,
            "exact line": line,
            "noisy line": line + 0.3 * noise,
            "line with uneven noise": line + np.exp(x[:, 0]) * noise,
            "line with heavy tails": line + rng.standard_t(2, rows),
            "random classes": noise > 0,
            "separable classes": line > 0,
            "logistic classes": line + rng.logistic(size=rows) > 0,
        }
        for name, y in targets.items():
            model = fit(x, pd.Series(y), args.seed, args.effort)[0]
            lines.append((name, rows, width, model.n_experts_))
    table = pd.DataFrame(lines, columns=["target", "rows", "features", "regions"])
    print(table.pivot_table("regions", "target", ["rows", "features"]).astype(int))
    return table


def try_real(args):
    lines = []
    for task in (*SUITES["public"], *SUITES["everyday"]):
        x, y, (test, *_) = load(task, args.data)
        views = []
        for seed in (args.seed, args.seed + 1):
            rows = np.random.default_rng(seed).permutation(np.flatnonzero(~test))
            rows = rows[: round(0.9 * len(rows))]
            model, seconds, finding = fit(x.iloc[rows], y.iloc[rows], seed, args.effort)
            views.append(view := model.view(x[test], y[test]))
            alone = view.error(view.experts[np.arange(len(view.gate)), view.choice])
            rules = moe.inspection.rules(view)
            lines.append(
                {
                    "task": task,
                    "regions": view.n_experts,
                    "faithful": sum(rule.share * rule.faithfulness for rule in rules),
                    "routing": alone / view.error(view.prediction) - 1,
                    "seconds": seconds,
                    "finding": finding,
                    "added": finding / (seconds - finding),
                }
            )
        if max(view.n_experts for view in views) > 1:
            lines[-1]["agreement"] = adjusted_rand_score(*(view.choice for view in views))
    table = pd.DataFrame(lines)
    split = table[table.regions > 1]
    print(table.round(3).to_string())
    print(f"Both fits split {(split.task.value_counts() == 2).sum()} of {len(table) // 2} tables.")
    both = table[table.task.map(split.task.value_counts()) == 2]
    print(f"There the median agreement is {both.agreement.median():.2f}.")
    print(f"Where either does, the median agreement is {table.agreement.median():.2f}.")
    print(split[["faithful", "routing"]].describe(), table.added.describe(), sep="\n")
    print(
        f"In all, finding adds {table.finding.sum() / (table.seconds - table.finding).sum():.0%}."
    )
    return table


if __name__ == "__main__":
    parts = {"planted": try_planted, "plain": try_plain, "real": try_real}
    parser = arguments(__doc__, data=True)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--tables", type=int, default=5, help="planted tables of each kind")
    args = parser.parse_args()
    for name in args.parts:
        parts[name](args).to_csv(args.out / f"regions-{name}.csv", index=False)
