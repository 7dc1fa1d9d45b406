"""A top-2 gate against the dense one: 32 experts of 2×256 units on rows and on sequences."""

import time
import timeit

import keras
import numpy as np
import pandas as pd

import moe
from experiments.common import arguments
from experiments.planted import wedges

BATCH = 2_048

args = arguments(__doc__).parse_args()
x, y = wedges(100 * BATCH, regimes=8, features=8, seed=args.seed)
(x, new_x), (y, new_y) = np.split(x, [50 * BATCH]), np.split(y, [50 * BATCH])
epochs, rows = max(2, round(16 * args.effort)), {}
for name, top_k in {"dense": None, "top-2": 2}.items():
    model, ends = moe.MixtureOfExperts(32, (256, 256), top_k=top_k, seed=args.seed), []
    model.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.01, 50 * epochs)))
    clock = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_, ends=ends: ends.append(time.perf_counter())
    )
    settings = {"epochs": epochs, "batch_size": BATCH, "seed": args.seed, "verbose": 0}
    moe.training.fit(model, x, y, callbacks=[clock], **settings)

    def predicted(model=model):
        return model.predict(new_x, BATCH, verbose=0)[:, 0]

    rows[name] = {
        "training, ms a batch": 1e3 * np.diff(ends).min() / 50,
        "predicting, ms a batch": 1e3 * min(timeit.repeat(predicted, number=1, repeat=3)) / 50,
        "RMSE": np.sqrt(np.mean((predicted() - new_y) ** 2)),
    }
print(pd.DataFrame(rows).eval("ratio = dense / `top-2`").round(4).to_string())

x = np.random.default_rng(args.seed).normal(size=(8 * 32, 64, 64)).astype("float32")
seconds = {}
for loop_name, loop in {"compiled loop": moe.training.fit, "stock fit": keras.Model.fit}.items():
    for name, top_k in {"dense": None, "top-2": 2}.items():
        layer, ends = moe.layers.MixtureDense(64, 32, (256, 256), top_k, seed=args.seed), []
        model = keras.Sequential([keras.Input((None, 64)), layer])
        model.compile("adam", "mse")
        clock = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda *_, ends=ends: ends.append(time.perf_counter())
        )
        loop(model, x, np.abs(x), epochs=4, batch_size=32, callbacks=[clock], verbose=0)
        seconds.setdefault(name, {})[loop_name] = np.diff(ends).min() / 8
print("MixtureDense, ms a step of 32 sequences of 64 tokens:")
print((1e3 * pd.DataFrame(seconds)).eval("ratio = dense / `top-2`").round(2).to_string())
