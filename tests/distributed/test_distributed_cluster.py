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


def test_inputs_reach_the_workers(client):
    x = np.random.default_rng(0).normal(size=(3000, 1))
    y = Y[:3000] + x[:, 0]
    options = {"on": {"transition": [0], "means": [0]}, "restarts": 0, "max_iter": 8}
    expected = hf.fit(y, 2, inputs=x, **options)
    for inputs in (x, da.from_array(x, 700)):
        found = hd.fit(da.from_array(y, 1000), 2, inputs=inputs, **options)
        assert found.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-6)
    states = hd.viterbi(expected.model, da.from_array(y, 1000), inputs=x).compute()
    np.testing.assert_array_equal(states, expected.model.viterbi(y, inputs=x).states)
    ys, xs = np.split(y, 4), np.split(x, 4)
    found = hd.fit(db.from_sequence(ys, npartitions=2), 2, inputs=db.from_sequence(xs, npartitions=2), **options)
    assert found.log_likelihood == pytest.approx(hf.fit(ys, 2, inputs=xs, **options).log_likelihood, abs=1e-6)
