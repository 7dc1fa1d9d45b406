"""Independent jobs on Dask's workers, where a client is active, and else in this process."""

import logging
import pickle
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import moe
from moe import errors
from moe.backend.startup import get_backend_name, start_keras
from moe.errors import InputError, argument
from moe.files import report_stopped
from moe.parallel import Item, Result, as_only_thread, in_parallel, is_nested

if TYPE_CHECKING:
    from distributed import Client, Future

_CONNECT_SECONDS = 10
_POLL_SECONDS, _STALL_SECONDS = 5.0, 60.0

# For each client that `connected` has open: `_get_last_departure` at the time of connecting.
_departure_at_connection: dict["Client", float] = {}


@contextmanager
def connected(address: str) -> Iterator["Client"]:
    """A client of the scheduler, active while the block runs."""
    try:
        import distributed
    except ImportError:
        raise InputError(
            f'{argument("scheduler")} needs Dask: pip install "dask[distributed]"'
        ) from None
    # Each fault that Dask logs also reaches the caller, as an error.
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise ConnectionError(
            f'No Dask scheduler answers at "{address}". Start one with `dask scheduler`, and give '
            "its address, as in tcp://HOST:8786"
        ) from error
    with client:
        _departure_at_connection[client] = _get_last_departure(client)
        try:
            yield client
        finally:
            del _departure_at_connection[client]


def active_client() -> "Client | None":
    """The Dask client to send jobs to, if there is one. A job sends none of its own."""
    if "distributed" not in sys.modules or is_nested():
        return None
    from distributed import default_client, get_worker

    try:
        get_worker()
    except ValueError:
        try:
            return default_client()
        except ValueError:
            return None
    return None


def spread(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    keep: int = 0,
    done: Callable[[], object] | None = None,
) -> list[Result]:
    """`map`, on the workers or in threads.

    Args:
        keep: how many of the first items stay in this process.
        done: is called as each result comes in.
    """

    def report_done(result: Result) -> Result:
        if done:
            done()
        return result

    def map_here(some: list[Item]) -> list[Result]:
        return in_parallel(lambda item: report_done(function(item)), some)

    items = list(items)
    if active_client() is None or not items[keep:]:
        return map_here(items)
    with on_workers(function, items[keep:]) as results:
        return [*map_here(items[:keep]), *map(report_done, results)]


def spread_logged(
    function: Callable[[Item, Path | None], Result],
    items: Iterable[Item],
    logdir: Path | None,
    done: Callable[[], object] | None = None,
) -> list[Result]:
    """`spread` for jobs that write in a folder. A worker's files come back with its result."""
    if logdir is None or active_client() is None:
        return spread(lambda item: function(item, logdir), items, done=done)

    def run_and_collect_logs(item: Item) -> tuple[Result, dict[Path, bytes]]:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, logdir.name)
            result = function(item, folder)
            files = filter(Path.is_file, folder.rglob("*"))
            return result, {file.relative_to(folder): file.read_bytes() for file in files}

    found = spread(run_and_collect_logs, items, done=done)
    try:
        for _, files in found:
            for name, content in files.items():
                (logdir / name).parent.mkdir(parents=True, exist_ok=True)
                (logdir / name).write_bytes(content)
    except OSError as error:
        report_stopped("Logging", logdir, error)
    return [result for result, _ in found]


@contextmanager
def on_workers(
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Iterator[Result]]:
    """Start the jobs, and give their results in order. Dask reruns those of a worker that dies."""
    import cloudpickle
    import dask

    client = active_client()
    assert client is not None
    # A command also notices a worker that left between two stages. A user's own client may
    # outlive many fits, and its cluster may scale to zero between them.
    if (known_departure := _departure_at_connection.get(client)) is None:
        known_departure = _get_last_departure(client)
    # As bytes, a job needs no TensorFlow on the scheduler. As a task, the function and its rows
    # are sent once, and unlike scattered data they outlive the worker that holds them.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
        shared = client.submit(bytes, cloudpickle.dumps(function), pure=False)
    caller = moe.__version__, get_backend_name(), errors.names_flags
    futures = [
        client.submit(_job, shared, cloudpickle.dumps(item), *caller, pure=False) for item in items
    ]
    try:
        yield (_result(future, shared, known_departure) for future in futures)
    finally:
        for future in (*futures, shared):
            future.release()


def _result(future: "Future", shared: "Future", known_departure: float) -> Any:
    from distributed import KilledWorker

    try:
        return pickle.loads(_wait_unless_stalled(future, shared, known_departure))
    except KilledWorker as error:
        raise ConnectionError(
            "Every worker that took up one job has died. Raise their --memory-limit"
        ) from error
    except CancelledError as error:
        raise ConnectionError("The Dask scheduler was lost, or dropped the job") from error


def _wait_unless_stalled(future: "Future", shared: "Future", known_departure: float) -> bytes:
    """The job's result, however long it takes, as long as some worker can get on with it.

    Args:
        known_departure: a scheduler without workers is waited for, unless one left after this time.
    """
    client, timeout, last_progress = future.client, _POLL_SECONDS, time.monotonic()
    before: dict[str, dict] = {}
    while True:
        try:
            return future.result(timeout)
        except TimeoutError:
            if future.status == "error":
                # The time-out may be the job's own error.
                return future.result()
        # A finished job's result may need longer than that to arrive.
        timeout = 2 * timeout if future.done() else _POLL_SECONDS
        workers = client.scheduler_info(n_workers=-1)["workers"]
        stall = _diagnose_stall(client, {future.key, shared.key}, before, workers)
        if not workers and _get_last_departure(client) > known_departure:
            stall = (
                f"The last Dask worker has left, and none has joined in {_STALL_SECONDS:g} s. "
                "Start a worker, and run the job again"
            )
        if stall is None:
            before, last_progress = workers, time.monotonic()
        elif time.monotonic() - last_progress > _STALL_SECONDS:
            raise ConnectionError(stall)


def _get_last_departure(client: "Client") -> float:
    """The scheduler's timestamp of the last removal of a worker, or 0 if there was none."""
    timestamps = (
        timestamp
        for timestamp, event in client.get_events("all")
        if isinstance(event, dict) and event.get("action") == "remove-worker"
    )
    return max(timestamps, default=0.0)


def _diagnose_stall(
    client: "Client", keys: set[str], before: dict[str, dict], workers: dict[str, dict]
) -> str | None:
    """Why these tasks could not advance between two reports on the workers, if they could not."""
    silent, paused = [], []
    for address, worker in workers.items():
        if worker["last_seen"] == before.get(address, {}).get("last_seen"):
            silent.append(address)
        # A paused worker starts no task, but finishes those that it has begun.
        elif worker["status"] == "paused" and not worker["metrics"]["task_counts"].get("executing"):
            paused.append(address)
    if len(silent) + len(paused) < len(workers):
        # In time the scheduler gives a silent worker's tasks to another, but not a paused one's.
        assigned = client.processing() if paused else {}
        silent, paused = [], [address for address in paused if keys & {*assigned.get(address, ())}]
    if paused:
        return (
            f"The Dask worker at {paused[0]} stays paused, for lack of memory, and a job is "
            "waiting for it. Restart the workers with a higher --memory-limit"
        )
    if silent:
        return (
            f"The Dask worker at {silent[0]} has stopped answering, and no other can take its "
            "job. Restart it, or start another"
        )
    return None


def _job(function: bytes, item: bytes, version: str, backend: str, names_flags: bool) -> bytes:
    import cloudpickle

    if version != moe.__version__:
        raise InputError(f"A worker has moe {moe.__version__}. Install {version} there too.")
    errors.names_flags = names_flags
    start_keras(backend)
    if (worker_backend := get_backend_name()) != backend:
        raise InputError(
            f"A Dask worker has already started Keras on {worker_backend}, and this client uses "
            f"{backend}. Restart the workers, or set KERAS_BACKEND={worker_backend} for the client."
        )
    with as_only_thread():
        return cloudpickle.dumps(pickle.loads(function)(pickle.loads(item)))
