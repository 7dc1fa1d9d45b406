"""What compiling costs: the time of a small comparison, and the memory of many shapes of fit."""

import gc
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil

import moe
from experiments.common import arguments, command, timed


def time_comparison(rounds, seed):
    """Medians over rounds, each of which starts from an empty cache of compiled programs."""
    importing, times = [sys.executable, "-c", "import keras"], []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["MOE_CACHE_DIR"], rows = folder, Path(folder, "rows.csv")
            moe.datasets.eas(3_000, seed=seed).to_csv(rows, index=False)
            flags = ["--target", "lgE", "--exclude", "primary,source", "--logdir", folder]
            start = timed(lambda: subprocess.run(importing, stderr=subprocess.DEVNULL, check=True))
            runs = [command("compare", rows, *flags, "--out", folder)[0] for _ in range(2)]
            times.append([start, *runs])
    start, first, again = np.median(times, axis=0)
    print(f"import keras: {start:.1f} s")
    print(f"moe compare on 3,000 rows: {first:.1f} s, {first / start:.1f} times as long")
    print(f"The same again: {again:.1f} s, {again / start:.1f} times as long")


def follow_memory(seed):
    """Fit and predict on 50 tables, no two of the same width."""
    rng, process = np.random.default_rng(seed), psutil.Process()
    for k in range(1, 51):
        x = rng.normal(size=(300 + 10 * k, 2 + k))
        moe.MoERegressor(effort=0.05, random_state=seed).fit(x, x[:, 0] * x[:, 1]).predict(x)
        if k == 1 or k % 10 == 0:
            gc.collect()
            print(f"After {k} shapes: {process.memory_info().rss / 1e6:.0f} MB", flush=True)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if args.rounds:
        time_comparison(args.rounds, args.seed)
    follow_memory(args.seed)
