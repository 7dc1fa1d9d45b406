"""A model trained on generated showers from lg E = 14 up, applied to KASCADE's measured events."""

import numpy as np
import pandas as pd
from common import arguments

import moe
from moe.cli import main
from moe.datasets import eas
from moe.inspection.style import canvas, colours

args = arguments(__doc__, data=True).parse_args()
events, train = pd.read_csv(args.data / "kascade" / "events.csv"), eas(seed=args.seed)
model = moe.MoERegressor(random_state=args.seed, effort=args.effort)
model.fit(train[["lgNe", "lgNmu", "Ze", "Age"]], train.lgE, sources=train.source)
events = events.join(model.predict_frame(events))
inside = events[events.in_range].eval("difference = lgE_pred - lgE")

bins = pd.cut(events.lgE, [13, 13.6, 13.8, 14, 14.2, 14.4, 15.1])
table = (
    events.groupby(bins)
    .in_range.agg(events="size", in_range="mean")
    .join(
        inside.groupby(bins).agg(
            difference=("difference", "mean"),
            scatter=("difference", "std"),
            spread=("lgE_spread", "mean"),
        )
    )
)
print("By KASCADE's own estimate, which is no truth:", table.round(3).to_string(), sep="\n")

simulated = args.out / "kascade_simulated.parquet"
eas(300_000, lg_energy=(13, 16), seed=args.seed).to_parquet(simulated)
flags = "--target lgE --by primary --source source --features lgNe,lgNmu,Ze,Age"
files = [simulated, "--measured", args.data / "kascade" / "events.csv"]
for name, cut in {"all": "Ze < 40", "large": "Ze < 30 and lgNe > 3.8"}.items():
    out = args.out / f"kascade_check_{name}"
    main(["check", *map(str, files), *flags.split(), "--where", cut, "--out", str(out)])

figure, (ax,) = canvas()
for flag, colour in zip((True, False), (colours(1)[0], "0.7"), strict=True):
    part = events[events.in_range == flag]
    ax.scatter(part.lgE, part.lgE_pred, s=5, color=colour, label=f"in_range {flag}: {len(part):,}")
ax.axline((14, 14), slope=1, color="0.2", linewidth=0.8)
ax.set(xlabel="KASCADE's lg E", ylabel="our lg E", yticks=np.arange(13.5, 15.5, 0.5))
ax.legend(frameon=False)
figure.savefig(args.out / "kascade_events.png")
