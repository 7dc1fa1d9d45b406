"""Our layers' speed under Keras's own `fit`, over that of the same network in plain Keras.

The two take short epochs in turns, in one process, so that a drifting machine slows both alike.
"""

import time

import keras
import numpy as np

import moe
from experiments.benchmarks.step_speed import packed_loss, plain_keras
from experiments.common import arguments

# Experts, hidden width, batch size, steps an epoch.
SHAPES = [
    (3, 16, 128, 100),
    (8, 64, 256, 60),
    (16, 64, 2_048, 10),
    (8, 128, 256, 40),
    (8, 128, 2_048, 10),
    (16, 256, 32, 25),
    (16, 256, 512, 8),
    (4, 512, 256, 10),
]


def time_epoch(model, x, batch_size):
    """The second of two epochs, which leaves out the setting up of `fit`."""
    ends = []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    model.fit(x, np.sin(x[:, :1]), batch_size, epochs=2, verbose=0, callbacks=[clock])
    return ends[1] - ends[0]


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    for k, width, batch, steps in SHAPES:
        x = np.random.default_rng(args.seed).normal(size=(batch * steps, 32)).astype("float32")
        ours, plain = moe.MixtureOfExperts(k, (width, width)), plain_keras(k, width, 32, False)
        ours.compile("adam", "specialising")
        plain.compile("adam", packed_loss)
        ratios = [
            time_epoch(plain, x, batch) / time_epoch(ours, x, batch) for _ in range(args.rounds)
        ]
        low, median, high = np.quantile(ratios, (0.25, 0.5, 0.75))
        print(f"{k} of 2x{width}, batch {batch}: {median:.2f} (quartiles {low:.2f} to {high:.2f})")
