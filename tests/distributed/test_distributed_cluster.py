"""Real worker processes on loopback, one of which dies part-way."""

import os
import signal

import dask.array as da
import dask.bag as db
import numpy as np
import pytest
from distributed import Client, LocalCluster, WorkerPlugin

import hmmfast as hf
import hmmfast.distributed as hd
from models import example

MODEL, Y = example("gaussian", 3, 120_000, spacing=2, missing=0.01)
SEQUENCES = np.array_split(Y, 24)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path_factory.mktemp("dask")}
    # The scheduler serves HTTP even with no dashboard, and its usual port may be taken.
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **options) as cluster, Client(cluster) as it:
        yield it


@pytest.fixture
def kill_a_worker(client, tmp_path):
    """The first worker to finish `count` tasks of that name is killed, with whatever it holds."""
    marker = tmp_path / "killed"

    class Killer(WorkerPlugin):
        def __init__(self, task, count):
            self.task, self.count = task, count

        def transition(self, key, start, finish, **_):
            self.count -= self.task in str(key) and (start, finish) == ("executing", "memory")
            if self.count == 0 and not marker.exists():
                marker.touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)

    client.wait_for_workers(2)
    yield lambda task, count: client.register_plugin(Killer(task, count), name="killer")
    client.unregister_worker_plugin("killer")
    assert marker.exists()


def test_a_path_survives(kill_a_worker):
    model, y = example("gaussian", 4, 120_000, "periodic")
    kill_a_worker("carry_second_pass", 2)
    np.testing.assert_array_equal(hd.viterbi(model, da.from_array(y, 15_000)).compute(), model.viterbi(y).states)


@pytest.mark.parametrize("is_bag", [False, True])
def test_a_fit_survives(kill_a_worker, is_bag):
    remote, local = (db.from_sequence(SEQUENCES, npartitions=4), SEQUENCES) if is_bag else (da.from_array(Y, 30_000), Y)
    kill_a_worker("attempt" if is_bag else "speculate", 10)
    found, expected = hd.fit(remote, MODEL, max_iter=10), hf.fit(local, MODEL, max_iter=10)
    np.testing.assert_allclose(found.history, expected.history, 1e-12)
    np.testing.assert_allclose(found.model.parameters, expected.model.parameters, 1e-9)


def test_results_and_errors_reach_the_client(client):
    results = hd.viterbi(MODEL, db.from_sequence(SEQUENCES, npartitions=4)).compute()
    np.testing.assert_array_equal(np.hstack([result.states for result in results]), MODEL.viterbi(SEQUENCES).states)
    data = da.from_array(Y, 30_000).persist()
    assert hd.log_likelihood(MODEL, data) == pytest.approx(MODEL.log_likelihood(Y), rel=1e-13)
    with pytest.raises(hf.ImpossibleSequenceError, match="index 70 of"):
        hd.viterbi(hf.HMM([[1]], hf.Poisson([0])), da.arange(100, chunks=30) // 70).compute()
