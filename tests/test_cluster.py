"""Against a real scheduler and two worker processes on loopback."""

import os
import signal
import socket
import sys
import threading
import time
from pathlib import Path

import dask
import distributed
import numpy as np
import pandas as pd
import pytest

import moe
from moe import cluster, errors, evaluation
from moe.files import writable_folder
from moe.tables import Sample, read_table, write_table

MODEL = Path(__file__).with_name("models") / "regressor-1.keras"


@pytest.fixture(scope="module")
def workers():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings) as running,
    ):
        yield running


@pytest.fixture
def client(workers):
    with distributed.Client(workers) as client:
        client.wait_for_workers(2)
        yield client


@pytest.fixture
def fetched(monkeypatch):
    """Gains an entry for each result that comes from a worker."""
    keys, result = [], cluster._result
    monkeypatch.setattr(cluster, "_result", lambda f, *rest: keys.append(f.key) or result(f, *rest))
    return keys


def test_jobs_run_on_both_workers_and_come_back_in_order(client):
    workers = list(client.run(os.getpid).values())

    def job(k):
        """No job on a worker ends before each worker has begun one."""
        if k:
            distributed.Event(f"began on {os.getpid()}").set()
            assert all(distributed.Event(f"began on {worker}").wait(60) for worker in workers)
        return k, os.getpid()

    found = cluster.spread(job, range(9), keep=1)
    numbers, processes = zip(*found, strict=True)
    assert numbers == tuple(range(9)) and processes[0] == os.getpid()
    assert len(set(processes[1:]) - {os.getpid()}) == 2
    with pytest.raises(ZeroDivisionError):
        cluster.spread(lambda k: 1 / k, range(2))


def test_files_that_workers_write_come_back(client, tmp_path):
    def job(k, folder):
        (writable_folder(folder / f"run{k}") / "log").write_text(str(k))
        return folder

    assert tmp_path not in cluster.spread_logged(job, range(3), tmp_path)
    assert [path.read_text() for path in sorted(tmp_path.glob("run*/log"))] == ["0", "1", "2"]


def test_methods_on_many_workers_equal_those_of_a_fold_on_one(client, fetched):
    toy = moe.datasets.toy(600)
    rows = Sample(toy[["x1", "x2"]], toy.M, sources=toy.source)
    settings = {
        "effort": 0.05,
        "methods": ["trees", "mean", "gated:cooperative", "joint:likelihood"],
    }
    folded = evaluation.cross_validate(rows, 2, **settings)
    first = folded.folds == 0
    one = evaluation.compare(rows[~first], rows[first], **settings)
    # Two folds; then four recipes, three members and three methods.
    assert len(fetched) == 2 + 11 and list(one.models) == list(folded.models)
    for method, prediction in folded.predictions.items():
        name = "value" if method == "trees" else "std"
        found, wanted = (getattr(p, name) for p in (one.predictions[method], prediction))
        np.testing.assert_allclose(found, wanted[first], rtol=1e-6)


def test_train_gives_the_local_model(workers, fetched, moe_command, no_pictures):
    rows = moe.datasets.toy(600)[["x1", "x2", "M"]]
    write_table(rows, "toy.parquet")
    flags = ["--target", "M", "--loss", "specialising", "--effort", 0.05]
    flags += ["--out", "model.keras", "--scheduler", workers.scheduler_address]
    moe_command("train", "toy.parquet", *flags)
    # Of twelve networks, the one that TensorBoard follows trains here. Then each has its σ fitted.
    assert len(fetched) == 11 + 12
    here = moe.MoERegressor(loss="specialising", effort=0.05, random_state=0)
    here.fit(rows[["x1", "x2"]], rows.M)
    there = moe.load("model.keras").predict_frame(rows)
    pd.testing.assert_frame_equal(there, here.predict_frame(rows), rtol=1e-6, atol=0)


def test_killing_a_worker_loses_and_repeats_no_row(workers, moe_command, monkeypatch):
    rows = pd.read_csv(MODEL.with_name("rows.csv"))
    for k in range(5):
        write_table(rows.assign(number=np.arange(len(rows)) + 100 * k)[: 3 * k], f"part{k}.csv")
    moe_command("predict", MODEL, "part*.csv", "--out", "here.parquet")
    marker, on_workers = Path("killed").resolve(), cluster.on_workers

    def with_a_death(function, items):
        def dying(item):
            result = function(item)
            if item[0] == 2 and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return on_workers(dying, items)

    monkeypatch.setattr("moe.estimators.batch.on_workers", with_a_death)
    address = workers.scheduler_address
    moe_command("predict", MODEL, "part*.csv", "--out", "there.parquet", "--scheduler", address)
    there = read_table("there.parquet")
    assert marker.exists() and len(there) == 30 and not list(Path().glob(".*"))
    pd.testing.assert_frame_equal(there, read_table("here.parquet"), rtol=1e-6, atol=0)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(cluster, "_POLL_SECONDS", 0.2)
    monkeypatch.setattr(cluster, "_STALL_SECONDS", 1.5)


@pytest.fixture
def small_cluster(impatient):
    """A client whose one worker, in this process, pauses when its memory limit is lowered."""
    settings = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    settings |= {"processes": False, "threads_per_worker": 1}
    memory = {f"distributed.worker.memory.{step}": False for step in ("target", "spill")}
    with (
        dask.config.set(memory),
        distributed.LocalCluster(n_workers=1, **settings) as running,
        distributed.Client(running) as client,
    ):
        yield client


def wait_until(condition):
    while not condition():
        time.sleep(0.02)


def pause_own_worker():
    worker = distributed.get_worker()
    worker.memory_manager.memory_limit = 1
    wait_until(lambda: worker.status.name == "paused")


def test_a_paused_worker_ends_the_wait(small_cluster):
    small_cluster.submit(pause_own_worker).result()
    with pytest.raises(ConnectionError, match="stays paused.*--memory-limit"):
        cluster.spread(abs, range(2))


def test_a_job_that_a_paused_worker_holds_is_stalled_beside_a_running_worker(small_cluster):
    (address,) = small_cluster.nthreads()
    small_cluster.cluster.scale(2)
    small_cluster.wait_for_workers(2)
    # The second job waits on the worker, whose one thread is taken, while that pauses.
    began = distributed.Event("began")

    def first_job():
        began.set()
        wait_until(lambda: distributed.get_worker().state.ready)
        pause_own_worker()

    first = small_cluster.submit(first_job, workers=[address])
    assert began.wait(60)
    held = small_cluster.submit(int, workers=[address])
    first.result()
    with pytest.raises(ConnectionError, match=f"{address} stays paused"):
        cluster._result(held, held, 0.0)


def test_a_long_job_is_waited_for_even_while_its_worker_is_paused(small_cluster):
    duration = 1.5 * cluster._STALL_SECONDS
    assert cluster.spread(lambda k: pause_own_worker() or time.sleep(duration) or k, [7]) == [7]


def test_a_scheduler_without_workers_is_waited_for(small_cluster):
    small_cluster.cluster.scale(0)
    wait_until(lambda: not small_cluster.nthreads())
    threading.Timer(3, small_cluster.cluster.scale, [1]).start()
    assert cluster.spread(abs, [-7]) == [7]


def test_wait_ends_when_last_worker_leaves_during_job(small_cluster):
    timer = threading.Timer(0.3, small_cluster.cluster.scale, [0])
    timer.start()
    with pytest.raises(ConnectionError, match="last Dask worker has left"):
        cluster.spread(time.sleep, [1, 1, 1])
    timer.join()


def test_wait_ends_when_last_worker_left_between_stages(small_cluster):
    with cluster.connected(small_cluster.scheduler.address):
        assert cluster.spread(abs, [-7]) == [7]
        small_cluster.cluster.scale(0)
        wait_until(lambda: not small_cluster.nthreads())
        with pytest.raises(ConnectionError, match="last Dask worker has left"):
            cluster.spread(abs, [-7])


def test_worker_uses_backend_of_client(monkeypatch):
    def get_worker_backend(_):
        return sys.modules["keras"].backend.backend()

    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    with distributed.Client(n_workers=1, threads_per_worker=1, **settings):
        monkeypatch.setattr(cluster, "get_backend_name", lambda: "jax")
        assert cluster.spread(get_worker_backend, [0]) == ["jax"]
        monkeypatch.setattr(cluster, "get_backend_name", lambda: "tensorflow")
        with pytest.raises(errors.InputError, match="already started Keras on jax"):
            cluster.spread(get_worker_backend, [0])


def test_a_time_out_in_a_job_is_its_own_error(small_cluster):
    def job(k):
        raise TimeoutError("of the job")

    with pytest.raises(TimeoutError, match="of the job"):
        cluster.spread(job, [0])


def test_workers_that_stop_answering_end_the_wait(client, impatient):
    processes = client.run(os.getpid).values()
    try:
        for process in processes:
            os.kill(process, signal.SIGSTOP)
        with pytest.raises(ConnectionError, match="stopped answering"):
            cluster.spread(abs, range(2))
    finally:
        for process in processes:
            os.kill(process, signal.SIGCONT)


def test_a_workers_messages_name_arguments_as_the_callers_do(client, monkeypatch):
    for names_flags, expected in ((True, "--header-line"), (False, "`header_line`")):
        monkeypatch.setattr(errors, "names_flags", names_flags)
        assert cluster.spread(errors.argument, ["header_line"]) == [expected]


def test_an_unreachable_scheduler_is_one_line(moe_command, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.5)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        error = moe_command("compare", "toy", "--scheduler", address, fails=True)
    assert f'No Dask scheduler answers at "{address}"' in error
