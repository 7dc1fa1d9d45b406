"""One network for each of two hadronic models, tested on the third, which none of them saw.

The manager is trained on the two models' own held-out rows, or on a small labelled sample of
the third.
"""

import numpy as np
import pandas as pd
from common import arguments

import moe
from moe.datasets import eas
from moe.datasets.air_showers import FEATURES, SOURCES

parser = arguments(__doc__)
parser.add_argument("--labelled", type=int, default=500)
args = parser.parse_args()
features, settings, table = list(FEATURES), {"random_state": args.seed, "effort": args.effort}, {}
for unseen in SOURCES:
    train = eas(20_000, sources=[name for name in SOURCES if name != unseen], seed=args.seed)
    control = eas(50_000, sources=[unseen], kind="control", seed=args.seed)
    few = eas(args.labelled, sources=[unseen], seed=args.seed + 1)
    rows, labelled = {"X": train[features], "y": train.lgE}, (few[features], few.lgE)
    mean = moe.CommitteeRegressor(**settings).fit(**rows, sources=train.source)
    frozen = {**rows, "sources": train.source, "experts": mean}
    single = moe.MoERegressor(1, gate="uniform", n_networks=1, recipe=mean.recipe_, **settings).fit(
        **rows
    )
    models = {
        **{f"network:{name}": mean.member(k) for k, name in enumerate(mean.sources_)},
        "mean": mean,
        "single": single,
        "gated": moe.MoERegressor(loss="cooperative", **settings).fit(**frozen),
        "single, tuned on the sample": single.tuned(*labelled),
        "gated, with the sample": moe.MoERegressor(loss="cooperative", **settings).fit(
            **frozen, gate_data=labelled
        ),
    }
    table[f"on {unseen}"] = {
        name: np.sqrt(np.mean((model.predict(control) - control.lgE) ** 2))
        for name, model in models.items()
    }
print("RMSD of lg E", pd.DataFrame(table).round(4).to_string(na_rep=""), sep="\n")
