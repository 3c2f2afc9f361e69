"""Threads and forks."""

import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from calls import CALLS, LINEAR, STREAMS, flat

import hmmfast as hf
from hmmcore.base.cgroups import cpu_quota
from hmmfast.storage import dumps
from models import example


def test_the_default_obeys_the_environment(monkeypatch):
    monkeypatch.delenv("HMMFAST_NUM_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "5,2")
    assert hf.info().workers == 5
    monkeypatch.setenv("HMMFAST_NUM_THREADS", "3")
    assert hf.info().workers == 3
    monkeypatch.setenv("HMMFAST_NUM_THREADS", "many")
    with pytest.raises(ValueError, match="HMMFAST_NUM_THREADS is 'many'"):
        hf.info()


def test_the_default_obeys_pythons_own_count(monkeypatch):
    monkeypatch.delenv("HMMFAST_NUM_THREADS", raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("PYTHON_CPU_COUNT", "default")
    cores = hf.info().workers
    monkeypatch.setenv("PYTHON_CPU_COUNT", str(cores + 1))
    assert hf.info().workers == cores + 1


@pytest.mark.parametrize(("user_api", "expected"), [(None, 2), ("openmp", 2), ("blas", 4)])
def test_the_default_obeys_threadpoolctl(user_api, expected, monkeypatch):
    monkeypatch.setenv("HMMFAST_NUM_THREADS", "4")
    with threadpoolctl.threadpool_limits(2, user_api):
        with threadpoolctl.threadpool_limits(1):
            assert hf.info().workers == 1
        assert hf.info().workers == expected
    monkeypatch.setenv("HMMFAST_NUM_THREADS", "6")
    assert hf.info().workers == 6


@pytest.mark.parametrize(
    "code",
    [
        "import hmmfast, threadpoolctl\nwith threadpoolctl.threadpool_limits(1): assert hmmfast.info().workers == 1",
        "import sys; sys.modules['threadpoolctl'] = None; import hmmfast; assert hmmfast.info().workers == 3",
    ],
)
def test_threadpoolctl_binds_before_the_first_call_and_is_optional(code):
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | {"HMMFAST_NUM_THREADS": "3"})


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("", {}, None),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("4:cpu,cpuacct:/docker/x", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ("4:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
        ("4:cpu,cpuacct:/a", {"cpu,cpuacct/a/cpu.cfs_quota_us": "40", "cpu,cpuacct/a/cpu.cfs_period_us": "10"}, 4),
    ],
)
def test_the_quota_of_a_control_group(groups, files, expected, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": groups}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu_quota(str(tmp_path)) == expected


def test_one_fresh_model_in_every_call_at_once():
    model, y = example("categorical", 5, 20_000)
    calls = [call for name, call in CALLS.items() if name not in ("fit", "diagnose", "warm-up")]
    expected = [flat(call(model, y)) for call in calls]
    twin = pickle.loads(pickle.dumps(model))  # with none of its tables made yet
    with ThreadPoolExecutor(8) as pool:
        for found, wanted in zip(pool.map(lambda call: call(twin, y), 2 * calls), 2 * expected, strict=True):
            np.testing.assert_array_equal(flat(found), wanted)


@pytest.mark.parametrize("solver", LINEAR)
def test_one_continuous_model_from_many_threads(solver):
    y = np.random.default_rng(0).normal(size=40_000)
    with ThreadPoolExecutor(4) as pool:
        paths = list(pool.map(lambda _: LINEAR[solver].viterbi(y, workers=2).states, range(4)))
    np.testing.assert_array_equal(paths, [LINEAR[solver].viterbi(y, workers=1).states] * 4)


@pytest.mark.parametrize("name", STREAMS)
def test_one_stream_from_two_threads_loses_no_update(name):
    model, chunk = example("gaussian", 3, 1500)
    shared, serial = STREAMS[name](model), STREAMS[name](model)

    def update_and_copy(chunk):
        shared.update(chunk)
        return pickle.loads(pickle.dumps(shared))

    with ThreadPoolExecutor(2) as pool:
        copies = list(pool.map(update_and_copy, [chunk] * 12))
    moments = []
    for _ in copies:
        serial.update(chunk)
        moments.append(dumps(serial))
    assert dumps(shared) == moments[-1] and {dumps(copy) for copy in copies} <= set(moments)


def threaded_results():
    model, y = example("gaussian", 4, 200_000)
    fitted = hf.fit(y[:20_000], model, max_iter=3, workers=2)
    return model.log_likelihood(y, workers=2), LINEAR["normal"].viterbi(y, workers=2).log_prob, fitted.log_likelihood


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_after_threads_have_run_and_while_they_run():
    expected = threaded_results()
    with ThreadPoolExecutor(1) as thread:
        running = [thread.submit(threaded_results) for _ in range(3)]
        with multiprocessing.get_context("fork").Pool(2) as pool:
            children = [pool.apply_async(threaded_results) for _ in range(2)]
            assert [child.get(60) for child in children] == [expected] * 2
    assert [future.result() for future in running] == [expected] * 3
