"""The task of Jacobs, Jordan, Nowlan and Hinton (1991): four vowels from two formants.

The first 50 speakers train and the others test. The experts are linear; their rivals are plain
networks with one hidden layer. All train for the same steps, from five starts.
"""

import keras
import numpy as np
import pandas as pd
from common import arguments

import moe
from moe.inspection.style import canvas, colours

# The vowels of heed, hid, hod and hud, in X-SAMPA.
VOWELS = ["i", "I", "A", "V"]

args = arguments(__doc__, data=True).parse_args()
table = pd.read_csv(args.data / "vowels.csv").query("vowel in @VOWELS")
formants, y = table[["f1", "f2"]].to_numpy(float), table.vowel.map(VOWELS.index).to_numpy()
train = table.speaker.to_numpy() <= 50
centre, scale = formants[train].mean(axis=0), formants[train].std(axis=0)
x, scores = (formants - centre) / scale, []
for name, size in [("experts", 4), ("experts", 8), ("hidden units", 6), ("hidden units", 12)]:
    for seed in range(args.seed, args.seed + 5):
        keras.utils.set_random_seed(seed)
        if name == "experts":
            model, loss = moe.MixtureOfExperts(size, hidden=(), n_classes=4), "specialising"
        else:
            layers = [keras.layers.Dense(size, "sigmoid"), keras.layers.Dense(4, "softmax")]
            model, loss = keras.Sequential(layers), "sparse_categorical_crossentropy"
        model.compile(keras.optimizers.Adam(0.02), loss)
        steps = round(2_000 * args.effort)
        moe.training.fit(model, x[train], y[train], steps_per_epoch=steps, verbose=0)
        right = np.argmax(model(x), axis=1) == y
        used = np.sum(np.mean(model.parts(x).gate, axis=0) > 0.02) if name == "experts" else np.nan
        scores.append((f"{size} {name}", right[train].mean(), right[~train].mean(), used))
        if len(scores) == 1:
            first = model
columns = ["system", "training", "test", "experts in use"]
print(pd.DataFrame(scores, columns=columns).groupby("system", sort=False).mean().round(3))

figure, (ax,) = canvas(size=(6.6, 4.4))
f1, f2 = np.meshgrid(np.linspace(150, 1_350, 300), np.linspace(700, 3_700, 300))
plane = (np.column_stack([f1.ravel(), f2.ravel()]) - centre) / scale
expert, vowel = (np.argmax(a, 1).reshape(f1.shape) for a in (first.parts(plane).gate, first(plane)))
ax.pcolormesh(f1, f2, expert, cmap="Greys", vmin=-0.5, vmax=10)
for k, colour in enumerate(colours(4)):
    ax.contour(f1, f2, vowel == k, [0.5], colors="k", linewidths=0.6)
    ax.plot(*formants[y == k].T, ".", color=colour, label=["heed", "hid", "hod", "hud"][k])
ax.set(xlabel="first formant (Hz)", ylabel="second formant (Hz)")
ax.set_title("Each grey is one expert's region; lines part the vowels")
figure.legend(loc="outside right center", frameon=False)
figure.savefig(args.out / "vowels_1991.png")
