"""Forty rows with a gap in x: what each way of averaging admits that it does not know."""

import numpy as np
import pandas as pd
from common import arguments

import moe
from moe.inspection.style import canvas

METHODS = {
    "single best fit": {"n_networks": 1},
    "default average": {},
    "dropout": {"posterior": "dropout"},
    "langevin": {"posterior": "langevin"},
}


def draw(rows, rng):
    x = rng.uniform(1, 3, (rows, 1)) * rng.choice([-1, 1], (rows, 1))
    return x, np.sin(1.5 * x[:, 0]) + rng.normal(0, 0.1, rows)


args = arguments(__doc__).parse_args()
gap, grid, scores = np.linspace(-0.5, 0.5, 50)[:, None], np.linspace(-3.3, 3.3, 300), []
figure, axes = canvas(4, size=(2.9, 3.2), sharey=True)
for seed in range(args.seed, args.seed + 10):
    rng = np.random.default_rng(seed)
    (x, y), (new_x, new_y) = draw(40, rng), draw(1_000, rng)
    for ax, (name, settings) in zip(axes, METHODS.items(), strict=True):
        model = moe.MoERegressor(**settings, effort=args.effort, random_state=seed).fit(x, y)
        at = model.predict_distribution
        inside, outside = (np.sqrt(at(rows).model_var()).mean() for rows in (gap, x))
        ratio = inside / outside if model.model_.size > 1 else np.nan
        scores.append((name, at(new_x).logpdf(new_y).mean(), ratio))
        if seed == args.seed:
            d = at(grid[:, None])
            for label, half in {"all": d.std(), "model": np.sqrt(d.model_var())}.items():
                ax.fill_between(grid, d.mean() - half, d.mean() + half, alpha=0.5, label=label)
            ax.plot(grid, np.sin(1.5 * grid), "k", x, y, "k.", linewidth=0.6)
            ax.set(title=name, xlabel="x")
axes[0].legend(title="±σ", frameon=False)
figure.savefig(args.out / "uncertainty_in_a_gap.png")
table = pd.DataFrame(scores, columns=["method", "log-likelihood", "gap / data"])
print(table.groupby("method", sort=False).agg(["median", "min"]).round(2))
each = table.groupby("method")["log-likelihood"].apply(np.array)
print(f"Langevin beats the single fit in {sum(each['langevin'] > each['single best fit'])} of 10")
