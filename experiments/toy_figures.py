"""Figures 1 to 5 of the paper, with the gated models and the Bayes limit added."""

import numpy as np
from common import arguments
from toy_table import PAPER, fitted, rmsd, sample

from moe.datasets.toy_problem import SOURCES, bayes_estimate
from moe.inspection.style import canvas, colours, legend

args = arguments(__doc__).parse_args()
models, control = fitted(args.seed, args.effort), sample(100_000, "control", args.seed)
m = control.y.to_numpy()
gates = {
    "median committee": models["median"],
    "manager, pooled training sets": models["gated:specialising, pooled"],
    "manager, control-like rows": models["gated:specialising, control-like"],
}
edges = np.linspace(0, 5, 26)
centres, bins = (edges[1:] + edges[:-1]) / 2, np.digitize(m, edges[1:-1])

overall, bars = canvas(3, size=(3.4, 3.2), sharey=True)
along, lines = canvas(3, size=(3.4, 3.2), sharey=True)
for bar, line, (title, model) in zip(bars, lines, gates.items(), strict=True):
    gate = model.predict_gate(control.x)
    bar.bar(SOURCES, gate.mean(axis=0), color=colours(3))
    bar.set(title=title, xlabel="network")
    means = [gate[bins == k].mean(axis=0) for k in range(len(centres))]
    line.stackplot(centres, np.transpose(means), colors=colours(3))
    line.set(title=title, xlabel="true M", xlim=(0.1, 4.9), ylim=(0, 1))
bars[0].set_ylabel("contribution")
lines[0].set_ylabel("contribution")
legend(along, list(SOURCES))
overall.savefig(args.out / "figure_1_contributions.png")
along.savefig(args.out / "figure_2_contributions_along_m.png")

figure, axes = canvas(3, size=(3.4, 3.2))
train = sample(30_000, "train", args.seed)
for source, colour in zip(SOURCES, colours(3), strict=True):
    axes[0].hist(train.y[train.sources == source], 50, histtype="step", color=colour, density=True)
    axes[1].hist(m[control.sources == source], np.linspace(0, 5, 51), color=colour)
axes[2].hist(control.x["x1"], 60, color="0.5")
axes[0].set(title="training sets", xlabel="M", ylabel="density")
axes[1].set(title="control set", xlabel="M", ylabel="rows")
axes[2].set(title="control set", xlabel="x1", ylabel="rows")
legend(figure, list(SOURCES))
figure.savefig(args.out / "figure_3_distributions.png")

shown = ["mean", "median", "gated:cooperative, pooled", "gated:cooperative, control-like"]
committees = {name: models[name].predict(control.x) for name in shown}
committees["Bayes limit"] = bayes_estimate(control.x)
networks = {name: models[name].predict(control.x) for name in models if name.startswith("network")}
for name, estimates in (("4_networks", networks), ("5_committees", committees)):
    figure, axes = canvas(len(estimates), size=(3.0, 3.5), sharey=True)
    for ax, (method, estimate) in zip(axes, estimates.items(), strict=True):
        ax.hexbin(
            m,
            estimate,
            gridsize=45,
            extent=(0, 5, -0.5, 5.5),
            cmap="Blues",
            bins="log",
            linewidths=0.2,
        )
        ax.axline((0, 0), slope=1, color="0.2", linewidth=0.8)
        paper = f" (paper {PAPER[method]})" if method in PAPER else ""
        ax.set(title=f"{method}\nRMSD {rmsd(estimate, control):.4f}{paper}", xlabel="true M")
    axes[0].set_ylabel("estimate")
    figure.savefig(args.out / f"figure_{name}.png")
print(f"Wrote five figures to {args.out}")
