"""The same three linear experts, from the same random start, under two losses."""

import keras
import numpy as np
from common import arguments

import moe
from moe.inspection.style import canvas, colours

args = arguments(__doc__).parse_args()
rng, grid = np.random.default_rng(args.seed), np.linspace(-2, 2, 400)[:, None]
x = rng.uniform(-2, 2, (4_000, 1))
y = np.sin(2 * x) + rng.normal(0, 0.1, x.shape)
figure, axes = canvas(2, 2, size=(4.0, 2.7), sharex=True, sharey="row", height_ratios=(2, 1))
for above, below, loss in zip(axes[:2], axes[2:], ("cooperative", "specialising"), strict=True):
    model, steps = moe.MixtureOfExperts(3, hidden=(), seed=args.seed), round(4_000 * args.effort)
    model.build((None, 1))
    model.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.03, steps)), loss)
    moe.training.fit(model, x[:2_000], y[:2_000], steps_per_epoch=steps, seed=args.seed, verbose=0)
    new, shown = model.parts(x[2_000:]), model.parts(grid)
    together, alone = (
        np.sqrt(np.mean(formula(y[2_000:], new.outputs, new.gate)))
        for formula in (moe.losses.cooperative, moe.losses.specialising)
    )
    above.plot(x[:400], y[:400], ".", color="0.8", markersize=3)
    for k, colour in enumerate(colours(3)):
        above.plot(grid, shown.outputs[:, k], color=colour)
        below.plot(grid, shown.gate[:, k], color=colour)
    above.plot(grid, model(grid), "k--")
    title = f"{loss}\nRMSD of the mixture {together:.2f}, of a drawn expert {alone:.2f}"
    above.set(title=title, ylim=(-3, 3))
    below.set_xlabel("x")
    print(title.replace("\n", ": "))
axes[0].set_ylabel("experts, and the mixture")
axes[2].set_ylabel("gate")
figure.savefig(args.out / "cooperation.png")
