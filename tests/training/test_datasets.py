"""The compiled loop on a tf.data.Dataset or a PyDataset."""

import keras
import numpy as np
import pytest

import moe
from moe.training.datasets import DatasetBatches


class Listed(keras.utils.PyDataset):
    def __init__(self, batches):
        super().__init__()
        self.batches, self.n_ended = batches, 0

    def __len__(self):
        return len(self.batches)

    def __getitem__(self, index):
        return self.batches[index]

    def on_epoch_end(self):
        self.n_ended += 1


def make_model():
    model = keras.Sequential([keras.Input((None, 2)), moe.layers.MixtureDense(1, 2, seed=0)])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    return model


@pytest.fixture
def batches(rng):
    """Of two lengths, with a weight for each position."""
    inputs = [rng.normal(size=(4, n, 2)).astype("float32") for n in (3, 5, 3, 3)]
    return [(x, np.abs(x[..., :1]), np.abs(x[..., 1])) for x in inputs]


def test_sequences_of_varying_length_train_as_under_stock_fit(batches):
    settings = {"epochs": 2, "shuffle": False, "verbose": 0}
    stock = make_model().fit(Listed(batches), validation_data=Listed(batches[:3]), **settings)
    dataset, held_out = Listed(batches), Listed(batches[:3])
    ours = moe.training.fit(make_model(), dataset, validation_data=held_out, **settings)
    for name in ("loss", "val_loss"):
        np.testing.assert_allclose(ours.history[name], stock.history[name], rtol=1e-4)
    assert dataset.n_ended == 2


def test_a_tf_dataset_trains_as_its_arrays_do(batches):
    tf, (x, y, _) = pytest.importorskip("tensorflow"), batches[0]
    dataset, settings = tf.data.Dataset.from_tensor_slices((x, y)), {"epochs": 2, "verbose": 0}
    found = moe.training.fit(make_model(), dataset.batch(2), **settings).history
    expected = moe.training.fit(make_model(), x, y, batch_size=2, shuffle=False, **settings).history
    np.testing.assert_allclose(found["loss"], expected["loss"], rtol=1e-5)
    with pytest.raises(ValueError, match="steps_per_epoch"):
        moe.training.fit(make_model(), dataset.batch(2).repeat())
    with pytest.raises(ValueError, match=r"\.batch\(\)"):
        moe.training.fit(make_model(), tf.data.Dataset.from_tensor_slices((x, y[:, 0, 0])))


@pytest.mark.parametrize("steps", [None, 1, 3, 7, 600])
def test_epochs_are_cut_from_one_pass_after_another(steps):
    dataset = Listed([(np.full((2, 1), k), np.zeros(2)) for k in range(3)])
    epochs = DatasetBatches(dataset, "x", "float32", steps).epochs(4)
    seen = [[k for b in blocks for k in b.arrays[0][: b.n_steps, 0, 0]] for blocks in epochs]
    assert seen == np.resize(range(3), (4, steps or 3)).tolist()


@pytest.mark.parametrize(
    ("given", "more", "message"),
    [
        ([], {}, "no batch"),
        ([np.ones((4, 3, 2))], {}, r"\(x, y\).*\(4, 3, 2\)"),
        ([(np.ones((4, 3, 2)), np.ones(4))], {"validation_split": 0.1}, "validation_data"),
    ],
)
def test_a_dataset_that_cannot_work_is_named(given, more, message):
    with pytest.raises(ValueError, match=message):
        moe.training.fit(make_model(), Listed(given), **more)


@pytest.mark.parametrize("loop", [moe.training.fit, moe.MixtureOfExperts.fit])
def test_a_mixture_is_built_for_the_lengths_that_a_dataset_leaves_open(batches, loop):
    tf = pytest.importorskip("tensorflow")
    specs = tf.TensorSpec((None, None, 2)), tf.TensorSpec((None, None, 1))
    dataset = tf.data.Dataset.from_generator(
        lambda: (b[:2] for b in batches), output_signature=specs
    )
    model = moe.MixtureOfExperts(experts=[keras.layers.Dense(1), keras.layers.Dense(1)])
    model.compile("sgd", "likelihood")
    loop(model, dataset.apply(tf.data.experimental.assert_cardinality(4)), shuffle=False, verbose=0)
    assert int(model.optimizer.iterations) == 4
