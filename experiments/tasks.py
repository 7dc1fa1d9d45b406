"""The data sets on which accuracy is judged, and their test rows."""

from pathlib import Path

import numpy as np
import pandas as pd
from planted import SHAPES, bent_regimes

# How many of the standard splits the suite takes.
UCI = {"concrete": 5, "energy": 5, "kin8nm": 1, "power": 1, "protein": 1}
SHOWER_FEATURES = ["lg_n_mu", "lg_n_em", "zenith", "xmax"]

# The least test error of CatBoost, LightGBM, RealMLP, TabM and a linear model, with their defaults.
PUBLIC = {
    **{"shower-energy": 0.0816, "housing": 44_734, "concrete": 3.942, "energy": 0.328},
    **{"kin8nm": 0.0652, "power": 3.283, "protein": 3.530, "shower-primary": 0.6505},
    **{"magic": 0.2776, "vowels": 0.3816},
}
EVERYDAY = {
    **{"ames": 20_156, "attrition": 0.33195, "balance": 37.328, "body": 2.5255},
    **{"caravan": 0.20047, "cars": 1_956.5, "cells": 0.4179, "chemistry": 2.3906},
    **{"churn": 0.16721, "credit": 0.41765, "diamonds": 534.87, "email": 0.17143},
    **{"hotel": 13.656, "olive": 0.11833, "plebiscite": 0.87087, "queue": 0.43154},
    **{"rain": 9.7784, "ridership": 2.4878, "visits": 5.4095, "wages": 355.46},
}
PLANTED = [f"{shape}-{kind}" for kind in ("number", "class") for shape in SHAPES]
SUITES = {
    "public": list(PUBLIC),
    "everyday": list(EVERYDAY),
    "planted": PLANTED,
    "few-showers": ["few-showers"],
}


def holds_classes(y: pd.Series) -> bool:
    return y.dtype.kind not in "fiu"


def load(task: str, data: Path, all_splits: bool = False) -> tuple[pd.DataFrame, pd.Series, list]:
    """The features, the target, and a mask of the test rows of each split."""
    if task in EVERYDAY:
        x = pd.read_parquet(data / "everyday" / f"{task}.parquet")
        return x, x.pop("y"), [x.pop("test").to_numpy()]
    if task in PLANTED:
        shape, kind = task.split("-")
        x, y, _ = bent_regimes(shape, 3, kind == "class", seed=0, rows=15_000)
        return x, y, [np.arange(len(x)) >= 5_000]
    if task in UCI:
        x = pd.read_csv(data / "uci" / f"{task}.csv")
        with (data / "uci" / f"{task}.splits").open() as lines:
            masks = [np.isin(np.arange(len(x)), np.array(line.split(), int)) for line in lines]
        return x, x.pop("y"), masks if all_splits else masks[: UCI[task]]
    if task == "vowels":
        x = pd.read_csv(data / "vowels.csv")
        return x[["f0", "f1", "f2", "f3"]], x.vowel, list(x.speaker.to_numpy() % 4 == np.c_[:4])
    if task in ("housing", "magic"):
        x = pd.read_csv(data / f"{task}.csv")
        y = x.pop("class" if task == "magic" else "median_house_value")
        return x, y, [np.arange(len(x)) % 5 == 0]
    x = pd.read_csv(data / "showers.csv")
    if task == "few-showers":
        x = x[x.primary != "photon"]
        x = pd.concat([x[x.fold != 0].sample(5_000, random_state=0), x[x.fold == 0]])
    y = x.primary if task == "shower-primary" else x.lg_energy
    return x[SHOWER_FEATURES], y, [x.fold.to_numpy() == 0]
