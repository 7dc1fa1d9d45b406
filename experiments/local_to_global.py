"""The spectrum of models: nearest neighbours, gated linear experts, and one polynomial.

Each one's flexibility is chosen on training rows.
"""

import numpy as np
from common import arguments
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import moe
from moe.inspection.style import canvas


def truth(x):
    return np.select([x < -0.35, x < 0.3], [2 * x + 1.5, -1.5 * x - 0.4], 1.2 - x)


args = arguments(__doc__).parse_args()
rng, grid = np.random.default_rng(args.seed), np.linspace(-1, 1, 1_000)
x = rng.uniform(-1, 1, 300)
y = truth(x) + rng.normal(0, 0.15, len(x))
polynomial = make_pipeline(PolynomialFeatures(), LinearRegression())
models = {
    "local: {} neighbours": GridSearchCV(KNeighborsRegressor(), {"n_neighbors": range(1, 30)}),
    "{} gated linear experts": moe.MoERegressor(
        "auto", hidden=(), effort=args.effort, random_state=args.seed
    ),
    "global: degree {}": GridSearchCV(polynomial, {"polynomialfeatures__degree": range(1, 20)}),
}
figure, axes = canvas(3, size=(3.4, 3.4), sharey=True)
for ax, (name, model) in zip(axes, models.items(), strict=True):
    curve = model.fit(x[:, None], y).predict(grid[:, None])
    size = model.best_params_.values() if hasattr(model, "best_params_") else [model.n_experts_]
    error = np.sqrt(np.mean((curve - truth(grid)) ** 2))
    ax.plot(x, y, ".", color="0.7", markersize=3)
    ax.plot(grid, curve, color="#0072B2")
    ax.set(title=f"{name.format(*size)}\nRMSD from the truth {error:.3f}", xlabel="x")
    print(ax.get_title().replace("\n", ": "))
axes[0].set_ylabel("y")
figure.savefig(args.out / "local_to_global.png")
