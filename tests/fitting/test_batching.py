"""The program that trains several networks at once on a GPU, run here on the CPU."""

import numpy as np
import pytest

import moe
from moe.backend import load_adapter, programs
from moe.training import steps

SMALL = {"backbone": (6, 6), "effort": 0.05, "random_state": 0}
CASES = {
    "recipes and folds": (moe.MoERegressor(2, loss="specialising", **SMALL), 10),
    "members of unlike sizes": (moe.CommitteeClassifier(recipe="plain", **SMALL), 3),
    "sparse with dropout": (moe.MoERegressor(3, top_k=2, dropout=0.1, **SMALL), 5),
    "chains": (
        moe.MoERegressor(1, hidden=(), posterior="langevin", effort=0.02, random_state=0),
        4,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_batch_of_networks_learns_what_each_would_alone(case, rng, monkeypatch):
    (model, widest), x = CASES[case], rng.normal(size=(1_500, 2))
    y, sources = np.abs(x[:, 0]) + x[:, 1] + rng.normal(0, 0.3, len(x)), None
    if case == "members of unlike sizes":
        y, sources = y > 1, rng.choice(3, len(x), p=[0.15, 0.25, 0.6])
    expected = model.fit(x, y, sources=sources).predict_frame(x[:200])

    calls, run = [], steps.Runner.run

    def watch(self, states, epochs, pauses=None):
        epochs = [list(blocks) for blocks in epochs]
        arrays = [array for blocks in epochs for block in blocks for array in block.arrays]
        calls.append((len(states), any(isinstance(array, np.ndarray) for array in arrays)))
        run(self, states, epochs, pauses)

    monkeypatch.setattr(load_adapter(), "has_gpu", lambda: True)
    monkeypatch.setattr(programs, "_shared", type(programs._shared)())
    monkeypatch.setattr(steps.Runner, "run", watch)
    found = model.fit(x, y, sources=sources).predict_frame(x[:200])
    sizes, on_host = zip(*calls, strict=True)
    assert max(sizes) == widest and not any(on_host)
    columns = expected.select_dtypes(float).columns
    np.testing.assert_allclose(found[columns], expected[columns], atol=0.02)
