"""Table 2 and figure 6 of the paper on generated showers, with the gated rows added.

The paper's simulations are not public, so only the pattern can be compared. One of its networks
was badly wrong, which is when the median beats the mean; that case is shown too.
"""

import numpy as np
import pandas as pd
from common import arguments

import moe
from moe.datasets import air_showers, eas
from moe.evaluation import compare
from moe.inspection.style import canvas
from moe.tables import Sample

PAPER = {
    **{f"network:{k + 1}": v for k, v in enumerate([0.3802, 0.4882, 1.1378, 0.5423, 0.5999])},
    **{"median": 0.3421, "mean": 0.3586},
}

parser = arguments(__doc__)
parser.add_argument("--rows", type=int, default=30_000)
args = parser.parse_args()


def showers(rows, kind, seed=args.seed):
    frame = eas(rows, kind=kind, seed=seed)
    return Sample(frame[list(air_showers.FEATURES)], frame.lgE)


train, control = showers(args.rows, "train"), showers(100_000, "control")
comparison = compare(train, control, n_experts=5, seed=args.seed, effort=args.effort)
estimates = {method: found.value for method, found in comparison.predictions.items()}

terms, new_terms = (
    air_showers.kascade_terms(s.x.lgNe, s.x.lgNmu, s.x.Ze) for s in (train, control)
)
estimates["KASCADE's formula, refitted"] = new_terms @ np.linalg.lstsq(terms, train.y)[0]

settings = {"n_networks": 1, "random_state": args.seed, "effort": args.effort}
many = showers(100 * args.rows, "train", args.seed + 1)
limit = moe.MoERegressor(recipe="plain", **settings).fit(many.x, many.y)
estimates["limit, from 100 times the rows"] = limit.predict(control.x)

vertical = train[(train.x.Ze < 5).to_numpy()][:100]
wrong = moe.MoERegressor(1, **settings).fit(vertical.x, vertical.y).predict(control.x)
members = [wrong, *(estimates[f"network:{k}"] for k in range(2, 6))]
estimates["a network from 100 vertical showers"] = wrong
estimates["mean, with it for network 1"] = np.mean(members, axis=0)
estimates["median, with it for network 1"] = np.median(members, axis=0)

errors = pd.DataFrame(estimates).sub(control.y, axis=0)
table = np.sqrt((errors**2).mean()).to_frame("rmsd")
table = table.assign(
    paper_rmsd=pd.Series(PAPER), outcome=comparison.results.set_index("method").outcome
)
table.to_csv(args.out / "eas_table.csv")
print(table.round(5).to_string(na_rep=""))

shown = [*PAPER, "gated:cooperative"]
figure, axes = canvas(4, 2, size=(2.8, 2.8), sharex=True, sharey=True)
for ax, method in zip(axes, shown, strict=True):
    ax.hexbin(control.y, estimates[method], gridsize=45, cmap="Blues", bins="log", linewidths=0.2)
    ax.axline((15, 15), slope=1, color="0.2", linewidth=0.6)
    ax.set_title(f"{method}: {table.rmsd[method]:.4f}")
figure.supxlabel("true lg E")
figure.supylabel("estimated lg E")
figure.savefig(args.out / "figure_6_energy.png")
