"""Models that earlier versions saved open with the answers that they gave then."""

from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest

import moe
import moe.training

MODELS = Path(__file__).parents[1] / "models"
ANSWERS = {
    path.stem.removeprefix("answers-"): pd.read_csv(path, header=[0, 1])
    for path in sorted(MODELS.glob("answers-*.csv"))
}
SAVED = [(kind, number) for number, table in ANSWERS.items() for kind in table.columns.unique(0)]


@pytest.mark.parametrize(("kind", "number"), SAVED)
def test_an_estimator_opens_with_the_same_answers(kind, number):
    rows = pd.read_csv(MODELS / "rows.csv")
    rows = rows.drop(columns="site").to_numpy() if kind == "array" else rows
    found = moe.load(MODELS / f"{kind}-{number}.keras").predict_frame(rows)
    expected = ANSWERS[number][kind].copy()
    # Where the largest gates tie, earlier versions named the first of them.
    gates = np.sort(expected.filter(like="gate_").to_numpy(), axis=1)
    if gates.shape[1] > 1:
        expected["expert"] = expected.expert.mask(gates[:, -1] - gates[:, -2] < 1e-7, -1)
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=1e-4, rtol=1e-5)


def test_a_keras_model_opens_with_the_samples_of_its_chain():
    model = keras.saving.load_model(MODELS / "layers-1.keras")
    with np.load(MODELS / "layers-1.npz") as saved:
        np.testing.assert_allclose(model(saved["x"]), saved["prediction"], atol=1e-6)
        np.testing.assert_array_equal(model.optimizer.samples(), saved["samples"])
