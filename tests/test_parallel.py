import threading

import joblib
import numpy as np
import pytest

import moe
from moe.parallel import count_jobs, in_parallel, using_jobs
from moe.training import steps


@pytest.fixture
def eight_cores(monkeypatch):
    """As joblib counts them, within the affinity mask and a container's quota."""
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    monkeypatch.setattr("moe.parallel._SHARE", "")


@pytest.mark.parametrize(("n_jobs", "expected"), [(None, 8), (-1, 8), (-2, 7), (-20, 1), (3, 3)])
def test_n_jobs_counts_as_in_joblib(eight_cores, n_jobs, expected):
    together = threading.Barrier(expected, timeout=60)

    def name_thread(_):
        together.wait()
        return threading.get_ident()

    with using_jobs(n_jobs):
        assert len(set(in_parallel(name_thread, range(3 * expected)))) == count_jobs() == expected


def test_joblibs_limits_are_kept(eight_cores):
    with joblib.parallel_config(n_jobs=3):
        assert count_jobs() == 3
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert joblib.Parallel(2)(joblib.delayed(count_jobs)() for _ in range(2)) == [1, 1]


def test_n_jobs_limits_a_fit_and_changes_no_answer(eight_cores, rng, monkeypatch):
    x, threads, run = rng.normal(size=(200, 2)), set(), steps.Runner.run

    def meet_and_run(*given):
        if threading.current_thread() not in threads:
            threads.add(threading.current_thread())
            together.wait()
        return run(*given)

    monkeypatch.setattr(steps.Runner, "run", meet_and_run)
    model = moe.CommitteeRegressor(3, hidden=(), recipe="plain", effort=0.1, random_state=0)
    together = threading.Barrier(1)
    one = model.set_params(n_jobs=1).fit(x, x[:, 0]).predict(x)
    assert len(threads) == 1
    together = threading.Barrier(3, timeout=60)
    np.testing.assert_array_equal(model.set_params(n_jobs=3).fit(x, x[:, 0]).predict(x), one)
    assert len(threads) == 1 + 3
    with pytest.raises(ValueError, match="n_jobs must"):
        model.set_params(n_jobs=0).fit(x, x[:, 0])
