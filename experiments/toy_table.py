"""Table 1 of the paper: its figures, ours and the ideal ones, over several seeds."""

import numpy as np
import pandas as pd
from common import arguments

import moe
from moe.datasets import toy
from moe.datasets.toy_problem import FEATURES, SOURCES, TARGET, bayes_estimate, region
from moe.tables import Sample

PAPER = {
    "network:exponential": 0.4536,
    "network:gaussian": 0.4584,
    "network:power": 0.5688,
    "mean": 0.4455,
    "median": 0.4168,
}


def sample(rows: int, kind: str, seed: int) -> Sample:
    frame = toy(rows, kind=kind, seed=seed)
    return Sample(frame[list(FEATURES)], frame[TARGET], sources=frame["source"])


def fitted(seed: int, effort: float) -> dict:
    """The paper's networks and committees, a pooled network, and the manager trained both ways."""
    train, like = sample(30_000, "train", seed), sample(10_000, "control", seed + 1_000)
    settings = {"random_state": seed, "effort": effort}
    rows = {"X": train.x, "y": train.y, "sources": train.sources}
    mean = moe.CommitteeRegressor(**settings).fit(**rows)
    single = moe.MoERegressor(1, gate="uniform", n_networks=1, recipe=mean.recipe_, **settings)
    models = {f"network:{source}": mean.member(k) for k, source in enumerate(SOURCES)}
    models |= {
        "mean": mean,
        "median": moe.CommitteeRegressor(rule="median", **settings).fit(**rows, experts=mean),
        "single": single.fit(train.x, train.y),
    }
    for way, gate_data in {"pooled": None, "control-like": (like.x, like.y)}.items():
        for loss in ("cooperative", "specialising"):
            model = moe.MoERegressor(loss=loss, **settings)
            models[f"gated:{loss}, {way}"] = model.fit(**rows, experts=mean, gate_data=gate_data)
    return models


def rmsd(estimate, control: Sample) -> float:
    return np.sqrt(np.mean((estimate - control.y) ** 2))


def ideal(control: Sample) -> dict[str, float]:
    """The RMSD on these rows of the exact posterior means, and of their committees."""
    members = {f"network:{source}": bayes_estimate(control.x, source) for source in SOURCES}
    estimates = {
        **members,
        "mean": np.mean(list(members.values()), axis=0),
        "median": np.median(list(members.values()), axis=0),
        "single": bayes_estimate(control.x, "pooled"),
        "Bayes limit": bayes_estimate(control.x),
    }
    return {name: rmsd(y, control) for name, y in estimates.items()}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    args = parser.parse_args()
    runs = []
    for seed in range(args.seed, args.seed + args.seeds):
        control, models = sample(100_000, "control", seed), fitted(seed, args.effort)
        ours = {name: rmsd(model.predict(control.x), control) for name, model in models.items()}
        choice = models["gated:specialising, control-like"].predict_gate(control.x).argmax(axis=1)
        ours["share of rows in the right region"] = np.mean(choice == region(control.y))
        runs.append(pd.DataFrame({"ours": ours, "ideal": ideal(control)}))
    seeds = pd.concat(runs, keys=range(len(runs)), names=["seed", "method"])
    seeds.to_csv(args.out / "toy_seeds.csv")
    table = seeds.groupby("method", sort=False).agg(
        {"ours": ["mean", "min", "max"], "ideal": "mean"}
    )
    table.insert(0, ("paper", ""), pd.Series(PAPER))
    print(table.round(4).to_string(na_rep=""))


if __name__ == "__main__":
    main()
