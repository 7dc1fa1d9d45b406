"""What the experiments share: their arguments, where their output goes, and clocks."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def arguments(description: str | None, data: bool = False) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=folder, default="results/experiments", help="for the output")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--effort", type=float, default=1.0, help="multiplies the training steps")
    if data:
        parser.add_argument("--data", type=Path, required=True, help="the folder of public data")
    return parser


def folder(name: str) -> Path:
    Path(name).mkdir(parents=True, exist_ok=True)
    return Path(name)


def timed(job) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def command(*words) -> tuple[float, float]:
    """The seconds and the peak gigabytes of a `moe` command."""
    start = time.perf_counter()
    line = [sys.executable, "-m", "moe", *map(str, words)]
    _, status, usage = os.wait4(subprocess.Popen(line, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0, words
    return time.perf_counter() - start, usage.ru_maxrss * 1_024 / 1e9
