"""The default regressor's mean on skewed, sparse and bounded targets, against planted truth.

Each finished fit is appended to target_shapes.jsonl in --out; fits that are there are not repeated.
"""

import itertools
import json
import warnings

import numpy as np
import pandas as pd
from common import arguments
from scipy.stats import norm

import moe

TEST_ROW_COUNT = 10_000


def draw_zero_inflated(x, rng):
    probability = 0.05 * np.exp(0.5 * x[:, 0])
    y = (rng.random(len(x)) < probability) * rng.lognormal(7, 1, len(x))
    return y, probability * np.exp(7.5)


def draw_rare_binary(x, rng):
    probability = 0.05 * np.exp(0.5 * x[:, 0])
    return (rng.random(len(x)) < probability).astype(float), probability


def draw_log_normal(x, rng):
    return rng.lognormal(0.5 * x[:, 0], 1.5), np.exp(0.5 * x[:, 0] + 1.5**2 / 2)


def draw_count(x, rng):
    mean = np.exp(0.5 * x[:, 0])
    return rng.poisson(mean * rng.gamma(1, 1, len(x))).astype(float), mean


def draw_capped(x, rng):
    excess = x[:, 0] - 0.5
    mean = x[:, 0] - excess * norm.cdf(excess) - norm.pdf(excess)
    return np.minimum(x[:, 0] + rng.normal(size=len(x)), 0.5), mean


def draw_two_modes(x, rng):
    """Response times, of which about 2% are a timeout."""
    probability = 0.02 * np.exp(0.5 * x[:, 0] - 0.125)
    y = np.where(rng.random(len(x)) < probability, 30_000, rng.lognormal(4, 0.5, len(x)))
    return y, probability * 30_000 + (1 - probability) * np.exp(4.125)


SHAPES = {
    "zero-inflated": draw_zero_inflated,
    "rare-binary": draw_rare_binary,
    "log-normal": draw_log_normal,
    "count": draw_count,
    "capped": draw_capped,
    "two-modes": draw_two_modes,
}


def run_trial(shape, row_count, effort, seed):
    rng = np.random.default_rng([seed, row_count])
    x, x_test = rng.normal(size=(row_count, 3)), rng.normal(size=(TEST_ROW_COUNT, 3))
    (y, _), (y_test, true_mean) = SHAPES[shape](x, rng), SHAPES[shape](x_test, rng)
    model = moe.MoERegressor(effort=effort, log_target=False, random_state=seed).fit(x, y)
    distribution = model.predict_distribution(x_test)
    return {
        "bias": (model.predict(x).mean() - y.mean()) / (y.std() / np.sqrt(row_count)),
        "error": np.mean((distribution.mean() - true_mean) ** 2),
        "constant_error": np.mean((y.mean() - true_mean) ** 2),
        "variance_ratio": distribution.var().mean() / y.var(),
        "coverage": np.mean(np.abs(2 * distribution.cdf(y_test) - 1) < 0.9),
    }


def summarise_trials(trials):
    return pd.Series(
        {
            "trials": len(trials),
            "within 2 standard errors": (trials.bias.abs() < 2).sum(),
            "mean bias": trials.bias.mean(),
            "RMSE / constant's": np.sqrt(trials.error.mean() / trials.constant_error.mean()),
            "worst ratio": np.sqrt(trials.error / trials.constant_error).max(),
            "no worse": (trials.error <= trials.constant_error).sum(),
            "predicted / total variance": trials.variance_ratio.median(),
            "90% coverage": trials.coverage.mean(),
        }
    )


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--shapes", nargs="+", choices=list(SHAPES), default=list(SHAPES))
    parser.add_argument("--rows", nargs="+", type=int, default=[500, 2_000, 20_000])
    parser.add_argument("--efforts", nargs="+", type=float, default=[0.1, 1.0])
    parser.add_argument("--trials", type=int, default=10)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", category=UserWarning)
    record, keys = args.out / "target_shapes.jsonl", ["shape", "rows", "effort", "seed"]
    record.touch()
    finished = {tuple(map(json.loads(line).get, keys)) for line in record.read_text().splitlines()}
    seeds = range(1_000 * args.seed, 1_000 * args.seed + args.trials)
    for case in itertools.product(args.shapes, args.rows, args.efforts, seeds):
        if case not in finished:
            result = dict(zip(keys, case, strict=True)) | run_trial(*case)
            with record.open("a") as file:
                print(json.dumps(result), file=file)
    groups = pd.read_json(record, lines=True).groupby(keys[:3], sort=False)
    print(groups.apply(summarise_trials, include_groups=False).round(2).to_string())
