"""Polynomials sampled by Langevin dynamics, beside the closed form and the single best fit."""

import keras
import numpy as np
from common import arguments
from numpy.polynomial.polynomial import polyvander

import moe
from moe.inspection.style import canvas

NOISE, PRIOR, BATCH = 0.2, 3.0, 8

args = arguments(__doc__).parse_args()
rng, grid = np.random.default_rng(args.seed), np.linspace(-1, 1, 200)
figure, axes = canvas(2, size=(4.4, 3.6), sharey=True)
for ax, (degree, rows) in zip(axes, [(3, 40), (9, 16)], strict=True):
    x = rng.uniform(-1, 1, rows)
    y = np.sin(3 * x) + rng.normal(0, NOISE, rows)
    terms, shown = polyvander(x, degree), polyvander(grid, degree)
    covariance = np.linalg.inv(terms.T @ terms / NOISE**2 + np.eye(degree + 1) / PRIOR**2)
    mean = shown @ covariance @ terms.T @ y / NOISE**2
    spread = np.sqrt(np.vecdot(shown @ covariance, shown))

    model = keras.Sequential([keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    chain = moe.training.Langevin(rows, prior_sigma=PRIOR, n_samples=1_000, seed=args.seed)
    model.compile(chain, lambda t, p: (t - p) ** 2 / (2 * NOISE**2))
    settings = {"steps_per_epoch": chain.steps, "batch_size": BATCH, "seed": args.seed}
    moe.training.fit(model, terms, y[:, None], verbose=0, **settings)
    curves = chain.samples() @ shown.T
    print(
        f"Degree {degree}: the mean is off by {np.mean(abs(curves.mean(0) - mean) / spread):.3f} "
        f"posterior σ, and the spread by {np.mean(abs(curves.std(0) / spread - 1)):.1%}"
    )
    ax.fill_between(grid, mean - 2 * spread, mean + 2 * spread, color="0.88", label="exact, ±2σ")
    ax.plot(grid, curves[::40].T, color="#56B4E9", linewidth=0.5)
    ax.plot(grid, curves.mean(0), color="#0072B2", label="samples and their mean")
    ax.plot(grid, shown @ np.linalg.lstsq(terms, y)[0], color="#D55E00", label="least squares")
    ax.plot(x, y, "k.")
    ax.set(title=f"degree {degree}, {rows} rows", xlabel="x", ylim=(-2.2, 2.2))
axes[0].set_ylabel("y")
axes[0].legend(frameon=False, loc="upper left")
figure.savefig(args.out / "bayesian_polynomials.png")
