"""One and two Dask workers on loopback, each held to a core of its own, against a local run.

The workers are new for each count, so their times include starting TensorFlow and compiling.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import distributed
import numpy as np

from experiments.common import arguments, command
from experiments.planted import friedman
from moe.tables import read_table, write_table

JOBS = {
    "compare, 2 folds": "compare 0.parquet --target y --folds 2 --effort {effort} --out {way}",
    "compare, 4 folds": "compare 0.parquet --target y --folds 4 --effort {effort} --out {way}-4",
    "train, 12 members": "train 0.parquet --target y --method mean --experts 12 --hidden 96,96 "
    "--effort {long} --out {way}.keras",
    "predict, 8 files": "predict sampled.keras [0-7].parquet --out {way}.parquet",
}


@contextlib.contextmanager
def cluster(n_workers):
    def dask(*words):
        words = [sys.executable, "-m", "dask", *words, "--host", "127.0.0.1", "--no-dashboard"]
        return subprocess.Popen(
            [*words, "--scheduler-file", "dask.json"], stderr=subprocess.DEVNULL
        )

    processes = [dask("scheduler", "--port", "0", "--dashboard-address", "127.0.0.1:0")]
    try:
        for core in sorted(os.sched_getaffinity(0))[:n_workers]:
            processes.append(dask("worker", "--nthreads", "1", "--no-nanny"))
            os.sched_setaffinity(processes[-1].pid, {core})
        with distributed.Client(scheduler_file="dask.json") as client:
            client.wait_for_workers(n_workers)
            address = client.scheduler.address
        yield address
    finally:
        for process in processes:
            process.kill()
        time.sleep(1)
        Path("dask.json").unlink(missing_ok=True)


def run(way, *flags):
    """Each job's seconds, and the numbers that it gave."""
    found = {}
    for name, line in JOBS.items():
        words = line.format(way=way, effort=args.effort, long=2 * args.effort).split()
        found[name] = command(*words, *flags)[0]
    print(way, {name: round(seconds, 1) for name, seconds in found.items()}, flush=True)
    command("predict", f"{way}.keras", "0.parquet", "--out", "members.parquet")
    files = {f"{way}/results.csv": "rmsd", "members.parquet": "y_pred", f"{way}.parquet": "y_pred"}
    return found, [read_table(path, [column]).to_numpy() for path, column in files.items()]


args = arguments(__doc__).parse_args()
with tempfile.TemporaryDirectory(dir=args.out) as scratch, contextlib.chdir(scratch):
    for k in range(8):
        write_table(friedman(100_000, 10, [args.seed, k]).drop(columns="kind"), f"{k}.parquet")
    flags = ["--target", "y", "--posterior", "dropout", "--effort", 0.1]
    command("train", "0.parquet", *flags, "--out", "sampled.keras")
    _, local = run("local")
    seconds = {}
    for n_workers in (1, 2):
        with cluster(n_workers) as address:
            seconds[n_workers], numbers = run(f"workers-{n_workers}", "--scheduler", address)
        gaps = [float(np.abs(a - b).max()) for a, b in zip(numbers, local, strict=True)]
        print("Largest differences from the local run:", gaps)
    print(
        "Two against one:", {name: round(seconds[1][name] / seconds[2][name], 2) for name in JOBS}
    )
