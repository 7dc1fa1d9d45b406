"""Saves a small model of each kind in the installed version's format, with its answers.

Run `make.py FORMAT [KIND...]` once for each new format. Files that exist stay as they are: they
prove that the models of earlier releases still open.
"""

import json
import sys
import tempfile
import zipfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd

import moe
from moe.cli import main

FORMAT, HERE, N_ROWS = int(sys.argv[1]), Path(__file__).parent, 400
SMALL = {"backbone": (8,), "recipe": "plain", "effort": 0.3, "random_state": 0}
LINEAR = {"hidden": (), "effort": 0.3, "random_state": 0}

rng = np.random.default_rng(0)
x = pd.DataFrame(
    {
        "time": 1.7e9 + rng.uniform(0, 10, N_ROWS),
        "count": rng.lognormal(2, 2, N_ROWS),
        "holed": np.where(rng.random(N_ROWS) < 0.2, np.nan, rng.normal(size=N_ROWS)),
        "site": rng.choice(["north", "süd", None], N_ROWS),
    }
)
y = (np.abs(x.time - 1.7e9 - 5) + np.log(x["count"]) + (x.site == "north")).rename("y")
labels = pd.cut(y, 3, labels=["low", "mid", "top"]).astype(str)
sources, weights = rng.choice(["a", "b"], N_ROWS), rng.uniform(0.5, 2, N_ROWS)
shown = pd.concat([x[:11], x[:1].assign(site="unseen")], ignore_index=True)
numbers = ["time", "count", "holed"]


def train_by_command():
    with tempfile.TemporaryDirectory() as folder:
        x.assign(y=labels, w=weights).to_csv(f"{folder}/rows.csv", index=False)
        flags = f"--target y --weight w --hidden 4 --networks 1 --effort 0.3 --logdir {folder}"
        main(f"train {folder}/rows.csv {flags} --out {folder}/model.keras".split())
        return moe.load(f"{folder}/model.keras")


ESTIMATORS = {
    "regressor": lambda: moe.MoERegressor(2, n_networks=2, **SMALL).fit(x, y),
    "classifier": lambda: moe.MoEClassifier(2, n_networks=2, **SMALL).fit(x, labels),
    "sources": lambda: moe.MoERegressor(**SMALL).fit(x, y, sources=sources),
    "linear": lambda: moe.MoERegressor(2, **LINEAR).fit(x, y),
    "sampled": lambda: moe.MoERegressor(2, posterior="langevin", n_samples=16, **SMALL).fit(x, y),
    "sparse": lambda: moe.MoERegressor(
        4, hidden=(4,), top_k=2, branches=2, manager_features=["time"], **SMALL
    ).fit(x, y),
    "mean": lambda: moe.CommitteeClassifier(2, **SMALL).fit(x, labels),
    "median": lambda: moe.CommitteeRegressor(3, rule="median", **SMALL).fit(x, y),
    "member": lambda: moe.CommitteeRegressor(**SMALL).fit(x, y, sources=sources).member(1),
    "median_of_integers": lambda: moe.CommitteeClassifier(3, rule="median", **LINEAR).fit(
        x, pd.cut(y, 3, labels=False)
    ),
    "weighted_booleans": lambda: moe.MoEClassifier(2, **LINEAR).fit(x, y > 4, weights),
    "two_targets": lambda: moe.MoERegressor(2, loss="cooperative", n_networks=2, **SMALL).fit(
        x, pd.DataFrame({"y": y, "z": np.log(x["count"])})
    ),
    "array": lambda: moe.MoERegressor(
        2, loss="specialising", expert_features=[0, 2], n_networks=1, **SMALL
    ).fit(x[numbers].to_numpy(), y.to_numpy()),
    "uniform": lambda: moe.MoERegressor(2, gate="uniform", n_networks=1, **SMALL).fit(x, y),
    "dropout": lambda: moe.MoEClassifier(
        2, hidden=(4,), posterior="dropout", n_samples=8, n_networks=2, **SMALL
    ).fit(x, labels),
    "counted": lambda: moe.MoERegressor("auto", **LINEAR).fit(x, y),
    "tuned": lambda: (
        moe.MoERegressor(2, **SMALL)
        .fit(x[:200], y[:200], gate_data=(x[200:300], y[200:300]))
        .tuned(x[300:], y[300:])
    ),
    "command": train_by_command,
    "derived": lambda: moe.MoERegressor(
        2, derive={"rate": "log10(count) * (site == 'north')"}, log_target=True, **SMALL
    ).fit(x, 2**y),
    "columns": lambda: moe.GatedRegressor(["count", "holed"], random_state=0).fit(
        x, x.holed.where(x.site == "north").fillna(x["count"]).rename("y") + y / 10
    ),
}


def save_layers(path):
    """A Keras model in the middle of a Langevin chain, and what it has predicted and sampled."""
    inputs = np.linspace(-1, 1, 64)[:, None]
    model = moe.MixtureOfExperts(2, (3,), seed=0)
    chain = moe.training.Langevin(64, warm_up=10, burn_in=10, thin=2, n_samples=5, seed=0)
    model.compile(chain, "likelihood")
    moe.training.fit(model, inputs, np.abs(inputs), steps_per_epoch=chain.steps, verbose=0)
    model.save(path)
    prediction = keras.ops.convert_to_numpy(model(inputs))
    np.savez(path.with_suffix(".npz"), x=inputs, prediction=prediction, samples=chain.samples())


answers = {}
for kind, fit in ESTIMATORS.items():
    path = HERE / f"{kind}-{FORMAT}.keras"
    if sys.argv[2:] and kind not in sys.argv[2:]:
        continue
    if not path.exists():
        fit().save(path)
    config = json.loads(zipfile.ZipFile(path).read("config.json"))
    assert json.loads(config["config"]["state"])["format"] == FORMAT
    rows = shown[numbers].to_numpy() if kind == "array" else shown
    answers[kind] = moe.load(path).predict_frame(rows)
shown.to_csv(HERE / "rows.csv", index=False)
pd.concat(answers, axis=1).to_csv(HERE / f"answers-{FORMAT}.csv", index=False)
if not (HERE / "layers-1.keras").exists():
    save_layers(HERE / "layers-1.keras")
