"""How often the intervals of separation hold a planted truth, and training under sWeights."""

import numpy as np
import pandas as pd
from common import arguments
from scipy.stats import norm

import moe
from moe.evaluation.predictions import Prediction
from moe.evaluation.scores import scores_of
from moe.evaluation.separation import tabulate_separation
from moe.tables import Sample

DISTANCE, EFFICIENCY = 2.0, 0.8
WEIGHTS = {
    "none": lambda rng, n: np.ones(n),
    "steep": lambda rng, n: rng.lognormal(0, 1, n),
    "a fifth negative": lambda rng, n: np.where(rng.random(n) < 0.2, -1.0, 1.0),
}


def check_intervals(rng, n_rows, weighting):
    """Whether each interval holds the truth, for two unit Gaussians that lie `DISTANCE` apart."""
    signal = rng.random(n_rows) < 0.4
    score = norm.cdf(rng.normal(size=n_rows) + DISTANCE * (signal - 0.5))
    rows = Sample.numbered(0, score[:, None], signal, WEIGHTS[weighting](rng, n_rows))
    found = Prediction.of_classes(pd.DataFrame({False: 1 - score, True: score}))
    row = tabulate_separation({"": found}, rows, [EFFICIENCY]).iloc[-1]
    cut = DISTANCE / 2 - norm.ppf(EFFICIENCY)
    truth = {
        "auc": norm.cdf(DISTANCE / 2**0.5),
        "cut": norm.cdf(cut),
        "background": norm.sf(cut + DISTANCE / 2),
    }
    held = {name: row[f"{name}_low"] <= t <= row[f"{name}_high"] for name, t in truth.items()}
    low, high = scores_of(found, rows)["error_rate"].interval
    return held | {"error_rate": low <= norm.sf(DISTANCE / 2) <= high}


def draw_sideband_sample(rng, n_rows):
    """Signal over as much background, which sideband rows of negative weight subtract."""
    x = rng.normal(size=(n_rows, 4))
    kind = rng.choice(3, n_rows)
    law = np.sin(2 * x[:, 0]) + 0.5 * x[:, 1]
    y = np.where(kind == 0, law, 0.5 - x[:, 1]) + rng.normal(0, np.where(kind == 0, 0.3, 0.6))
    return x, y, np.where(kind == 2, -1.0, 1.0), kind == 0, law


def train_under_weights(rng, n_rows):
    """The RMSD from the signal's true law, under each treatment of the negative weights."""
    x, y, weights, is_signal, _ = draw_sideband_sample(rng, n_rows)
    new_x, *_, law = draw_sideband_sample(rng, 5_000)
    treatments = {
        "cancelled": weights,
        "dropped": weights.clip(0),
        "absolute": np.abs(weights),
        "signal alone": 1.0 * is_signal,
    }
    model = moe.MoERegressor(effort=args.effort, random_state=args.seed)
    errors = {name: model.fit(x, y, own).predict(new_x) - law for name, own in treatments.items()}
    return {name: np.sqrt(np.mean(error**2)) for name, error in errors.items()}


parser = arguments(__doc__)
parser.add_argument("--trials", type=int, default=1_000)
args = parser.parse_args()
rng = np.random.default_rng(args.seed)
coverage = pd.DataFrame(
    {
        (weighting, n): pd.DataFrame(
            check_intervals(rng, n, weighting) for _ in range(args.trials)
        ).mean()
        for weighting in WEIGHTS
        for n in (200, 5_000)
    }
).T
coverage.to_csv(args.out / "separation_coverage.csv")
print(coverage.round(3))
training = pd.DataFrame({n: train_under_weights(rng, n) for n in (3_000, 30_000)}).T
training.to_csv(args.out / "negative_weights.csv")
print(training.round(3))
