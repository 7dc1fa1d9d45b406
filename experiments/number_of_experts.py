"""How often `n_experts="auto"` finds the planted number of linear regimes, and at what cost."""

import time

import pandas as pd
from common import arguments
from planted import slabs, wedges

import moe

args = arguments(__doc__).parse_args()
rows = []
for plant in (wedges, slabs):
    for case in range(10):
        planted, seed = 2 + case % 5, 100 * args.seed + case
        x, y = plant(3_000, planted, 4, seed)
        row = {"regions": plant.__name__, "planted": planted}
        # The first fit compiles, so that neither timed one does.
        for name, count in {"first": planted, "fixed": planted, "auto": "auto"}.items():
            model = moe.MoERegressor(count, hidden=(), effort=args.effort, random_state=seed)
            start = time.perf_counter()
            row["found"] = model.fit(x, y).n_experts_
            row[f"{name}_s"] = time.perf_counter() - start
        rows.append(row)
table = pd.DataFrame(rows).eval("ratio = auto_s / fixed_s")
print(table.round(2).to_string())
print(table.eval("right = found == planted").groupby("regions")[["right", "ratio"]].mean())
