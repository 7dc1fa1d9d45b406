"""Error bars, flags and verdicts on awkward data, in repeated trials with planted truth."""

import warnings

import numpy as np
import pandas as pd
from common import arguments

import moe
from moe import evaluation
from moe.data.outliers import split_outliers
from moe.datasets import eas, spectrum_weights
from moe.evaluation.predictions import Prediction
from moe.evaluation.scores import scores_of
from moe.tables import Sample

FEATURES = ["lgNe", "lgNmu", "Ze", "Age", "Nh"]


def find_covered(model, x, y):
    """Whether each row lies in its central 90% interval."""
    return np.abs(2 * model.predict_distribution(x).cdf(y) - 1) < 0.9


def draw_line(rng, rows, noise):
    x = rng.normal(size=(rows, 5))
    return x, x[:, 0] + rng.normal(0, noise, rows)


def steep_weights(rng, seed):
    """An E^-1 simulation over four decades, weighted to E^-2.7."""
    train, new = (eas(n, spectrum=1, lg_energy=(14, 18), seed=seed + n) for n in (10_000, 20_000))
    model = moe.MoERegressor(random_state=seed)
    model.fit(train[FEATURES], train.lgE, spectrum_weights(train.lgE, 1, 2.7))
    found = {"bias": model.predict(new) - new.lgE, "covered": find_covered(model, new, new.lgE)}
    for decade, row in pd.DataFrame(found).groupby(new.lgE // 1).mean().iterrows():
        yield {"case": f"lg E from {decade:.0f}", **row}


def error_bars(rng, seed):
    def score(case, x, y, noise, **settings):
        model = moe.MoERegressor(random_state=seed, **settings).fit(x, y)
        x, y = draw_line(rng, 2_000, noise)
        std = np.median(model.predict_distribution(x).std())
        return {
            "case": case,
            "covered": find_covered(model, x, y).mean(),
            "std / noise": std / noise,
        }

    for rows, times in ((1_000, 2), (250, 4)):
        x, y = draw_line(rng, rows, 1)
        yield score(f"{rows} rows, {times} times", np.tile(x, (times, 1)), np.tile(y, times), 1)
    for wild in ([9999], [9999, 9999], [1e6, -999, 40]):
        x, y = draw_line(rng, 2_000, 0.3)
        y[: len(wild)] = wild
        yield score(f"2000 rows, with {wild}", x, y, 0.3)
    for rows in (60, 200, 1_000):
        yield score(f"linear experts, {rows} rows", *draw_line(rng, rows, 1), 1, hidden=())


def unseen_labels(rng, seed):
    """Coverage on rows whose label is new. Each label adds a Gaussian effect of σ = 3."""
    for label_count, row_count in ((3, 500), (10, 1_000), (300, 3_000), (1_000, 2_000)):
        effects = rng.normal(0, 3, label_count + 2_000)

        def draw_rows(labels, effects=effects):
            x = pd.DataFrame({"x": rng.normal(size=len(labels)), "label": pd.Categorical(labels)})
            return x, x.x + effects[labels] + rng.normal(0, 0.3, len(labels))

        model = moe.MoERegressor(effort=0.3, random_state=seed)
        model.fit(*draw_rows(rng.integers(label_count, size=row_count)))
        covered = find_covered(model, *draw_rows(label_count + np.arange(2_000)))
        yield {"case": f"{label_count} labels, {row_count} rows", "covered": covered.mean()}


def heavy_tails(rng, seed):
    """How often a real tail of 2,000 rows loses any."""
    tails = {
        "Cauchy noise": lambda x: x[:, 0] + rng.standard_cauchy(len(x)),
        "log-normal, σ = 2": lambda x: np.exp(2 * x[:, 0] + 0.3 * rng.normal(size=len(x))),
        "E^-2.7": lambda x: 1 + rng.pareto(1.7, len(x)),
    }
    for case, draw in tails.items():
        for x in rng.normal(size=(20, 2_000, 5)):
            dropped = split_outliers(Sample.numbered(0, x, draw(x))).dropped
            yield {"case": case, "lost a row": len(dropped) > 0}


def in_range(rng, seed):
    def score(case, draw, rows):
        x, new = draw(rows), draw(2_000)
        model = moe.MoERegressor(1, n_networks=1, recipe="smooth", effort=0.01, random_state=seed)
        model.fit(x, x.x0 + rng.normal(0, 0.3, rows))
        far = new.assign(x0=10.0)
        flagged = {"fresh rows": new, "one feature at 10σ": far}
        return {"case": case} | {k: 1 - model.in_range(v).mean() for k, v in flagged.items()}

    def normal(rows, columns):
        return pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")

    def labelled(rows):
        return (
            normal(rows, 3)
            .assign(name=rng.integers(20_000, size=rows))
            .astype({"name": "category"})
        )

    for rows, columns in ((300, 50), (1_000, 200), (1_000, 2_000)):
        yield score(f"{rows} × {columns}", lambda n, k=columns: normal(n, k), rows)
    yield score("20000 labels", labelled, 30_000)


def noise_verdicts(rng, seed):
    """Whether each method is called won or lost where there is nothing to learn."""
    for case, rows, times, classify in (
        ("1000 rows", 1_000, 1, False),
        ("250 rows, 4 times", 250, 4, False),
        ("1000 rows, 2 classes", 1_000, 1, True),
    ):
        x = pd.DataFrame(rng.normal(size=(rows, 5))).add_prefix("x")
        y = pd.Series(rng.integers(2, size=rows) if classify else rng.normal(size=rows))
        sample = Sample(x, y)[np.tile(np.arange(rows), times)]
        parts = evaluation.split_control(sample, classify, seed)
        results = evaluation.compare(*parts, classify=classify, seed=seed).results
        yield {"case": case, **results.set_index("method").outcome.isin(["won", "lost"])}


def score_intervals(rng, seed):
    """Whether the 95% interval of an RMSD of 1 holds it."""
    half = np.append(np.zeros(500, int), 1 + np.arange(500) % 19)
    for _ in range(100):
        cases = {
            "one of 20 groups has half the rows": (rng.normal(size=20)[half], None, half),
            "200 rows, weights over 4 decades": (rng.normal(size=200), rng.random(200), None),
            "50 rows, weights over 4 decades": (rng.normal(size=50), rng.random(50), None),
        }
        for case, (errors, exponents, groups) in cases.items():
            weights = None if exponents is None else 10 ** (-4 * exponents)
            x = np.arange(len(errors))[:, None]
            control = Sample.numbered(0, x, 0 * errors, weights, None, groups)
            low, high = scores_of(Prediction(errors), control)["rmsd"].interval
            yield {"case": case, "covered": low < 1 < high}


STUDIES = [
    steep_weights,
    error_bars,
    unseen_labels,
    heavy_tails,
    in_range,
    noise_verdicts,
    score_intervals,
]

if __name__ == "__main__":
    names = {study.__name__: study for study in STUDIES}
    parser = arguments(__doc__)
    parser.add_argument("--studies", nargs="+", choices=list(names), default=list(names))
    parser.add_argument("--trials", type=int, default=20)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "Left out")
    for name in args.studies:
        seeds = range(1_000 * (args.seed + 1), 1_000 * (args.seed + 1) + args.trials)
        rows = pd.DataFrame(r for s in seeds for r in names[name](np.random.default_rng(s), s))
        table = rows.set_index("case").astype(float).groupby("case", sort=False)
        summary = pd.concat({"mean": table.mean(), "least": table.min(), "most": table.max()})
        print(name, summary.round(3).to_string(), sep="\n", end="\n\n", flush=True)
