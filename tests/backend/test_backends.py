"""The commands on JAX. Keras has one backend in a process, so this test starts others."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import moe

TESTS = Path(__file__).parents[1]
ON_JAX = {**os.environ, "KERAS_BACKEND": "jax", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}

COMMANDS = f"""\
simulate eas --rows 300 --out rows.csv
compare rows.csv --target lgE --features lgNe,lgNmu --experts 2 --effort 0.01 --out compared \
    --methods median,stacked,gated:likelihood,joint:cooperative
train rows.csv --target primary --features lgNe,lgNmu --hidden 4 --effort 0.01 --out classes.keras
train rows.csv --target lgE --features lgNe --hidden 0 --posterior langevin --effort 0.01 \
    --out chains.keras
inspect chains.keras rows.csv
composition classes.keras rows.csv --out fractions.csv
predict compared/gated-likelihood.keras rows.csv --out gated-likelihood.csv
predict classes.keras rows.csv --out classes.csv
predict chains.keras rows.csv --out chains.csv
predict {TESTS}/models/sparse-1.keras {TESTS}/models/rows.csv --out sparse.csv
"""

SCRIPT = """
import sys
from moe.cli import main
for command in sys.stdin:
    assert main(command.split()) == 0, command
assert "jax" in sys.modules and "tensorflow" not in sys.modules
"""


def run_on_jax(*arguments, **settings):
    done = subprocess.run(
        [sys.executable, *arguments], env=ON_JAX, capture_output=True, text=True, **settings
    )
    assert done.returncode == 0, (done.stdout + done.stderr)[-3_000:]


def test_commands_need_no_tensorflow_and_their_models_answer_alike_on_it(tmp_path):
    run_on_jax("-c", SCRIPT, input=COMMANDS, cwd=tmp_path)
    models = ["compared/gated-likelihood.keras", "classes.keras", "chains.keras"]
    for path in [*(tmp_path / name for name in models), TESTS / "models/sparse-1.keras"]:
        on_jax = pd.read_csv(tmp_path / f"{path.stem.removesuffix('-1')}.csv")
        here = moe.load(path).predict_frame(on_jax).select_dtypes(float)
        np.testing.assert_allclose(on_jax[here.columns], here, atol=1e-4, rtol=0)
    run_on_jax("-m", "moe", "export", "chains.keras", "--out", "chains.onnx", cwd=tmp_path)
    assert (tmp_path / "chains.onnx").exists()
