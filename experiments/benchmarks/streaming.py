"""`moe train` on one large CSV file that is sorted by its target: streamed, and in memory."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

from experiments.common import arguments, command
from experiments.planted import friedman
from moe.tables import read_table, write_table

FEATURES, PART = 50, 100_000


def sorted_by_target(n_parts, seed):
    """Each part is a thin slice of one more feature, which the target follows steeply."""
    for k in range(n_parts):
        rows = friedman(PART, FEATURES, [seed, k]).drop(columns="kind")
        rows["rise"] = (k + np.random.default_rng([seed, k, 1]).random(PART)) / n_parts
        yield pa.Table.from_pandas(rows.assign(y=rows.y + 50 * rows.rise))


parser = arguments(__doc__)
parser.add_argument("--gigabytes", type=float, default=8)
args = parser.parse_args()
with tempfile.TemporaryDirectory(dir=args.out) as scratch:
    table, control, model, out = (
        Path(scratch, name) for name in ("rows.csv", "new.parquet", "model.keras", "out.parquet")
    )
    n_parts = int(np.ceil(args.gigabytes * 1e9 / (PART * 19.3 * (FEATURES + 2))))
    write_table(sorted_by_target(n_parts, args.seed), table)
    write_table(sorted_by_target(2, args.seed + 1), control)
    print(f"{n_parts * PART:,} rows, {table.stat().st_size / 1e9:.1f} GB")
    flags = ["--target", "y", "--effort", args.effort, "--out", model, "--logdir", scratch]
    for way in ("--stream", "--no-stream"):
        seconds, gigabytes = command("train", table, way, *flags)
        command("predict", model, control, "--out", out)
        rmse = np.sqrt((read_table(out, ["y", "y_pred"]).eval("y - y_pred") ** 2).mean())
        print(f"{way}: {seconds:.0f} s, {gigabytes:.2f} GB, RMSE {rmse:.4f}", flush=True)
