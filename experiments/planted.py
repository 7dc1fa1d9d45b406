"""Data with known answers."""

import numpy as np
import pandas as pd
from scipy.special import ndtr

SHAPES = ("wedges", "boxes", "text")


def wedges(rows, regimes, features, seed):
    """Equal wedges around the origin of the first two features."""
    return _planted(
        lambda x: np.arctan2(x[:, 0], x[:, 1]) / (2 * np.pi) + 0.5, rows, regimes, features, seed
    )


def slabs(rows, regimes, features, seed):
    """Equally likely ranges of the first feature."""
    return _planted(lambda x: ndtr(x[:, 0]), rows, regimes, features, seed)


def friedman(rows, features, seed):
    """Friedman's (1991) function of five uniform features with noise 1, as y and as three kinds."""
    rng = np.random.default_rng(seed)
    x = rng.random((features, rows))
    y = 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]
    y += rng.normal(size=rows)
    kind = np.array(["low", "middle", "high"])[np.digitize(y, (12, 17))]
    return pd.DataFrame(x.T, copy=False).add_prefix("x").assign(y=y, kind=kind)


def bent_regimes(shape, regimes, classify, seed, rows=None):
    """Regimes with random slopes and a sine in each: the features, y and each row's regime.

    The seed also draws the size of the table, its irrelevant features, the sines and the noise.
    A third of the tables bend along a slanted direction, as `attrs["slanted"]` says.
    """
    rng = np.random.default_rng([seed, regimes, classify, len(shape)])
    rows = rows or rng.choice([4_000, 8_000] if classify else [2_000, 4_000, 8_000])
    used = rng.choice([4, 6])
    size = (rows, used + rng.choice([3, 6, 15]))
    x = rng.normal(size=size) if rng.random() < 0.6 else rng.uniform(-1.73, 1.73, size)
    table = pd.DataFrame(x).add_prefix("x")
    if shape == "wedges":
        turns = np.arctan2(x[:, 1], x[:, 0]) / (2 * np.pi) + rng.random()
        regime = (turns % 1 * regimes).astype(int)
    elif shape == "boxes":
        regime = np.zeros(rows, int)
        for k in range(1, regimes):
            largest, along = (
                regime == np.bincount(regime).argmax(),
                x[:, (k - 1) % rng.choice([2, 3])],
            )
            regime[largest & (along > np.quantile(along[largest], rng.uniform(0.35, 0.65)))] = k
    else:
        n_labels = regimes * rng.choice([1, 2, 3])
        label = rng.integers(n_labels, size=rows)
        regime, table["kind"] = rng.permutation(n_labels)[label] % regimes, [f"k{k}" for k in label]
    height, frequency, bend = rng.choice([0.5, 1]), rng.choice([1.5, 2, 3]), rng.integers(3)
    table.attrs["slanted"] = bool(bend == 2)

    def draw_law():
        slopes, slanted = rng.normal(size=(2, regimes, used))
        directions = (
            np.eye(used)[[2] * regimes],
            np.eye(used)[rng.integers(used, size=regimes)],
            0.7 * slanted / np.linalg.norm(slanted, axis=1, keepdims=True),
        )[bend]
        sine = height * np.sin(frequency * np.vecdot(x[:, :used], directions[regime]))
        steps = rng.normal(size=regimes) * rng.choice([0, 1])
        return np.vecdot(x[:, :used], slopes[regime]) + steps[regime] + sine

    if not classify:
        return table, pd.Series(draw_law() + rng.choice([0.1, 0.3]) * rng.normal(size=rows)), regime
    laws = [np.zeros(rows), *(draw_law() for _ in range(rng.choice([1, 1, 2])))]
    logits = rng.choice([2, 3]) * np.transpose(laws)
    return table, pd.Series((logits + rng.gumbel(size=logits.shape)).argmax(1)).astype(str), regime


def _planted(place, rows, regimes, features, seed):
    """Gaussian features, random slopes in each regime, and noise of 0.1."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, features), "float32")
    slopes = rng.normal(size=(regimes, features)).astype("float32")
    regime = np.minimum(place(x) * regimes, regimes - 1).astype(int)
    return x, np.vecdot(x, slopes[regime]) + rng.normal(0, 0.1, rows).astype("float32")


def unlike_experts(shape, fault, seed, rows):
    """Three experts' predictions as the columns a, b and c, each good in a region of its own.

    Outside it an expert has a `fault`: a "bias", a wrong "law" or more "noise". The seed draws the
    number of features and the size of the faults, which is 3 to 10 times the noise.

    Returns:
        The table, y and each row's region.
    """
    rng = np.random.default_rng([seed, len(shape), len(fault)])
    x = rng.uniform(-1.73, 1.73, (rows, rng.choice([3, 6, 12])))
    table = pd.DataFrame(x).add_prefix("x")
    if shape == "wedges":
        region = ((np.arctan2(x[:, 1], x[:, 0]) / (2 * np.pi) + rng.random()) % 1 * 3).astype(int)
    elif shape == "boxes":
        region = np.where(x[:, 0] < -0.5, 0, 1 + (x[:, 1] > 0.2))
    elif shape == "rings":
        region = np.digitize(np.hypot(x[:, 0], x[:, 1]), [1.1, 1.55])
    else:
        label = rng.integers(6, size=rows)
        region, table["kind"] = label % 3, [f"k{k}" for k in label]
    truth, size = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2], rng.choice([0.3, 0.5, 1.0])
    for k, name in enumerate("abc"):
        faults = {
            "bias": rng.choice([-1, 1]) * rng.uniform(0.7, 1.3),
            "law": 1.4 * np.sin(x[:, :3] @ rng.normal(size=3) + rng.uniform(0, 6)),
            "noise": rng.normal(size=rows),
        }
        table[name] = truth + size * faults[fault] * (region != k)
    return table, pd.Series(truth + rng.normal(0, 0.1, rows)), region
