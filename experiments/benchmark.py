"""Every speed measurement, one after the other. Run nothing else meanwhile."""

import subprocess
import sys
from pathlib import Path

from common import arguments

PARTS = (
    "step_speed",
    "stock_fit",
    "interfaces",
    "reading",
    "overheads",
    "start_up",
    "top_k",
    "streaming",
    "workers",
)

parser = arguments(__doc__)
parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
args = parser.parse_args()
args.out = args.out.resolve()
for part in args.only:
    print(f"\n# {part}.py", flush=True)
    flags = [f"--{name}={getattr(args, name)}" for name in ("out", "seed", "effort")]
    command = [sys.executable, "-m", f"experiments.benchmarks.{part}", *flags]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True)
