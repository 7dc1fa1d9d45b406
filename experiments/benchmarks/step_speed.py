"""Microseconds for one training step, beside plain Keras and the other peers.

K experts of two ReLU layers, a linear manager, the specialising loss, Adam, float32 and shuffled
rows. Each contestant runs in a process of its own, in turns, and its best epoch after the first
counts. The first epoch's extra time is the time to compile.
"""

import importlib.util
import json
import os
import subprocess
import sys
import time

import numpy as np
import pandas as pd

from experiments.common import arguments

# Experts, hidden width, batch size, features, steps an epoch.
SHAPES = [(3, 16, 128, 5, 1_000), (8, 64, 256, 16, 300), (16, 256, 512, 32, 15)]
EPOCHS = 5


def with_keras(how, k, width, batch, x, y, epochs=EPOCHS):
    import keras

    import moe

    times = []
    clock = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda *_: times.append(-time.perf_counter()),
        on_epoch_end=lambda *_: times.append(times.pop() + time.perf_counter()),
    )
    settings = {"epochs": epochs, "batch_size": batch, "verbose": 0, "callbacks": [clock]}
    compiled = {"jit_compile": True, "steps_per_execution": min(50, len(x) // batch)}
    if how.startswith("moe"):
        model = moe.MixtureOfExperts(k, (width, width))
        model.compile("adam", "specialising")
    else:
        model = plain_keras(k, width, x.shape[1], batched=how != "plain Keras")
        model.compile("adam", packed_loss, **({} if how == "plain Keras" else compiled))
    if how.startswith("moe.training.fit"):
        moe.training.fit(model, x, y, **settings)
    else:
        model.fit(x, y, **settings)
    return times


def plain_keras(k, width, features, batched):
    """The same network as a user would write it. Its output is the experts', then the gate."""
    import keras
    from keras import layers

    inputs = keras.Input((features,))
    if batched:
        h = layers.EinsumDense("bi,kio->bko", (k, width), "relu", bias_axes="ko")(inputs)
        h = layers.EinsumDense("bki,kio->bko", (k, width), "relu", bias_axes="ko")(h)
        experts = [layers.EinsumDense("bki,ki->bk", (k,), bias_axes="k")(h)]
    else:
        hidden = [layers.Dense(width, "relu")(inputs) for _ in range(k)]
        experts = [layers.Dense(1)(layers.Dense(width, "relu")(h)) for h in hidden]
    return keras.Model(inputs, layers.concatenate([*experts, layers.Dense(k, "softmax")(inputs)]))


def packed_loss(target, packed):
    from keras import ops

    outputs, gate = ops.split(packed, 2, axis=1)
    return ops.sum(gate * ops.square(target - outputs), axis=1)


def with_torch(how, k, width, batch, x, y, epochs=EPOCHS):
    import torch

    x, y = torch.from_numpy(x), torch.from_numpy(y)
    sizes = [(x.shape[1], width), (width, width), (width, 1)]
    kernels = [(torch.randn(k, i, o) / i**0.5).requires_grad_() for i, o in sizes]
    biases = [torch.zeros(k, 1, o, requires_grad=True) for _, o in sizes]
    manager = torch.nn.Linear(x.shape[1], k)
    optimizer = torch.optim.Adam([*kernels, *biases, *manager.parameters()], fused=True)

    def loss(x, y):
        h = x.expand(k, -1, -1)
        for depth, (kernel, bias) in enumerate(zip(kernels, biases, strict=True)):
            h = torch.baddbmm(bias, h.relu() if depth else h, kernel)
        return (manager(x).softmax(1) * (y - h[..., 0].T) ** 2).sum(1).mean()

    loss = torch.compile(loss) if how == "PyTorch compiled" else loss
    times = []
    for _ in range(epochs):
        start = time.perf_counter()
        for rows in torch.randperm(len(x)).split(batch):
            optimizer.zero_grad()
            loss(x[rows], y[rows]).backward()
            optimizer.step()
        times.append(time.perf_counter() - start)
    return times


def with_numpy(how, k, width, batch, x, y, epochs=EPOCHS):
    """The time of a step's matrix products alone, at NumPy's rate on large matrices."""
    square, times = np.ones((2_048, 2_048), "float32"), []
    products = k * len(x) * (2 * x.shape[1] * width + 3 * width * width + 3 * width)
    for _ in range(epochs):
        start = time.perf_counter()
        square @ square
        times.append((time.perf_counter() - start) * products / 2_048**3)
    return times


# How to run each contestant, the package that it needs, and its Keras backend.
CONTESTANTS = {
    "moe.training.fit": (with_keras, "keras", "tensorflow"),
    "moe.training.fit on JAX": (with_keras, "jax", "jax"),
    "moe under stock fit": (with_keras, "keras", "tensorflow"),
    "plain Keras": (with_keras, "keras", "tensorflow"),
    "Keras, jit_compile": (with_keras, "keras", "tensorflow"),
    "Keras on JAX": (with_keras, "jax", "jax"),
    "PyTorch": (with_torch, "torch", ""),
    "PyTorch compiled": (with_torch, "torch", ""),
    "NumPy's products alone": (with_numpy, "numpy", ""),
}


def measure(how):
    found = []
    for k, width, batch, features, steps in SHAPES:
        x = np.random.default_rng(0).normal(size=(batch * steps, features)).astype("float32")
        first, *rest = CONTESTANTS[how][0](how, k, width, batch, x, np.sin(x[:, :1]))
        shape = f"{k} of 2x{width}, batch {batch}"
        found.append(
            {
                "how": how,
                "shape": shape,
                "us": 1e6 * min(rest) / steps,
                "compile_s": first - min(rest),
            }
        )
    return found


def race(names, rounds):
    rows = []
    for how in [how for how in names if importlib.util.find_spec(CONTESTANTS[how][1])] * rounds:
        environment = {**os.environ, "KERAS_BACKEND": CONTESTANTS[how][2]}
        command = [sys.executable, "-m", __spec__.name, "--measure", how]
        done = subprocess.run(
            command, env=environment, stdout=subprocess.PIPE, text=True, check=True
        )
        rows += json.loads(done.stdout.splitlines()[-1])
    return pd.DataFrame(rows).groupby(["how", "shape"], sort=False).min().unstack(sort=False)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--measure", help="one contestant, in this process")
    args = parser.parse_args()
    if args.measure:
        print(json.dumps(measure(args.measure)))
    else:
        table = race(args.only, args.rounds)
        table.to_csv(args.out / "step_speed.csv")
        print(table.round(1).to_string())
        print("\nAs multiples of the first:\n", (table.us / table.us.iloc[0]).round(2).to_string())
