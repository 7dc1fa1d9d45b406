"""The costs around training: first fits, single calls, logging and large files."""

import functools
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import moe
from experiments.common import arguments, command, timed
from experiments.planted import friedman


def fastest(job):
    return min(timeit.repeat(job, number=1, repeat=3))


def generating(folder):
    print(
        f"Generating: {1 / fastest(lambda: moe.datasets.eas(10**6)):.2f} million showers a second"
    )


def logging(folder):
    x = np.random.default_rng(0).normal(size=(50_000, 16)).astype("float32")
    y, spent = np.abs(x[:, 0]) + x[:, 1], []
    model = moe.MixtureOfExperts(8, (64, 64))
    model.compile("adam", "specialising")
    board = moe.callbacks.GatingBoard(folder / "logs", x, y)
    for hook in ("on_train_begin", "on_epoch_begin", "on_epoch_end", "on_train_end"):
        own = getattr(board, hook)
        setattr(
            board, hook, lambda *a, own=own: spent.append(timeit.timeit(lambda: own(*a), number=1))
        )
    start = time.perf_counter()
    moe.training.fit(model, x, y, epochs=150, batch_size=256, callbacks=[board], verbose=0)
    training = time.perf_counter() - start - sum(spent)
    size = sum(path.stat().st_size for path in (folder / "logs").iterdir()) / 1e6
    print(
        f"Logging adds {sum(spent) / training:.1%} to a {training:.0f} s fit, and writes "
        f"{size:.1f} MB"
    )


def logging_a_default_fit(folder):
    rows = friedman(50_000, 16, 0)
    x, model = rows.iloc[:, :-2], moe.MoERegressor(random_state=0)
    model.set_params(effort=0.05).fit(x, rows.y).set_params(effort=1)
    seconds = {None: [], folder: []}
    for logdir in [None, folder] * 3:
        seconds[logdir].append(timed(lambda at=logdir: model.set_params(logdir=at).fit(x, rows.y)))
    plain, logged = (np.median(each) for each in seconds.values())
    size = sum(path.stat().st_size for path in folder.rglob("events*")) / 3e6
    print(
        f"Logging adds {logged / plain - 1:.1%} to a {plain:.0f} s default fit, and {size:.1f} MB"
    )


def commands(folder):
    def show(*words):
        print("moe {}: {:.1f} s, {:.2f} GB".format(words[0], *command(*words)), flush=True)

    model, rows, out = folder / "model.keras", folder / "rows.parquet", folder / "out.parquet"
    show("--help")
    show("compare", "toy", "--out", folder, "--logdir", folder)
    show("train", "eas", "--out", model, "--logdir", folder)
    for count in (10**6, 10**7):
        command("simulate", "eas", "--rows", count, "--out", rows)
        print(f"{count:,} rows: ", end="")
        show("predict", model, rows, "--out", out)


def calls(folder):
    """It must be the first job in its process to use Keras."""
    import moe.estimators  # noqa: F401
    from moe.backend import programs

    rows, new = friedman(1_000, 8, 0), friedman(20_000, 8, 1)
    x, new_x = (table.iloc[:, :-2].to_numpy() for table in (rows, new))
    model = moe.MoERegressor(random_state=0)
    for name in ("First", "Second"):
        seconds = timed(lambda: model.fit(x, rows.y))
        error = np.std(model.predict(new_x) - new.y)
        print(f"{name} fit of 1,000 rows: {seconds:.1f} s, RMSE {error:.4f}")
    each = [timed(lambda k=k: model.predict(new_x[k : k + 1])) for k in range(1_000)]
    print(f"One row through {model.model_.size} networks: {1e3 * np.median(each):.2f} ms")
    for done in range(0, 1_001, 500):
        resident = psutil.Process().memory_info().rss / 1e6
        print(f"After {done} calls: {len(programs._shared)} programs, {resident:.0f} MB")
        for size in np.random.default_rng(done).integers(1, 3_000, 500 * (done < 1_000)):
            model.predict(new_x[:size])


def batches(folder):
    """Rows a second, beside Keras's own `predict` on the very same network."""
    import keras

    rows = friedman(200_000, 16, 0)
    x = rows.iloc[:, :-2].to_numpy("float32")
    estimator = moe.MoERegressor(effort=0.05).fit(x[:5_000], rows.y[:5_000])
    committee = moe.CommitteeRegressor(effort=0.05).fit(x[:5_000], rows.y[:5_000])
    mixture = moe.MixtureOfExperts(8, (64, 64))
    mixture.build(x.shape)
    mixture.compile()
    for model, network in (
        (estimator, estimator.model_),
        (committee, committee.model_),
        (mixture, mixture),
    ):
        jobs = {"moe": (len(x), functools.partial(model.predict, x))}
        for batch in (32, 512, 2_048, 8_192, 32_768):
            some = x[: 500 * batch]
            own = functools.partial(keras.Model.predict, network, some, batch, verbose=0)
            jobs[f"Keras at {batch}"] = len(some), own
        # In turns, so that a drift in the processor's speed touches all alike.
        turns = [{name: n / timed(job) for name, (n, job) in jobs.items()} for _ in range(7)]
        rates = pd.DataFrame(turns).max()
        row = np.median([timed(lambda model=model: model.predict(x[:1])) for _ in range(300)])
        print(
            f"{type(model).__name__}: one row in {1e3 * row:.2f} ms;",
            {name: f"{rate:,.0f}" for name, rate in rates.items()},
        )


JOBS = {
    job.__name__: job
    for job in (commands, generating, calls, batches, logging, logging_a_default_fit)
}

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS))
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as scratch:
            JOBS[name](Path(scratch))
