"""Threads, forks, signals and the floating-point mode."""

import multiprocessing
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hmmfast as hf
from models import PAPER, example


def test_the_default_obeys_the_environment(monkeypatch):
    monkeypatch.delenv("HMMFAST_NUM_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "5,2")
    assert hf.info().workers == 5
    monkeypatch.setenv("HMMFAST_NUM_THREADS", "3")
    assert hf.info().workers == 3
    monkeypatch.setenv("HMMFAST_NUM_THREADS", "many")
    with pytest.raises(ValueError, match="HMMFAST_NUM_THREADS is 'many'"):
        hf.info()


def test_one_fresh_model_from_many_threads():
    model, y = example("categorical", 9, 50_000)
    twin = model.with_parameters(model.parameters)
    with ThreadPoolExecutor(6) as pool:
        paths = list(pool.map(lambda _: twin.viterbi(y, workers=2).states, range(12)))
    np.testing.assert_array_equal(paths, [model.viterbi(y).states] * 12)


def test_one_stream_from_two_threads_loses_no_update():
    stream, chunk = hf.Filter(PAPER), np.arange(3000) % 3
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(stream.update, [chunk] * 40))
    assert stream.log_likelihood == hf.Filter(PAPER).update(np.tile(chunk, 40)).log_likelihood


def threaded_log_likelihood():
    model, y = example("gaussian", 4, 200_000)
    return model.log_likelihood(y, workers=2)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_after_threads_have_run():
    expected = threaded_log_likelihood()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(threaded_log_likelihood).get(60) == expected


@pytest.mark.skipif(sys.platform == "win32", reason="needs setitimer")
@pytest.mark.parametrize("structure", ["dense", "left_to_right"])
@pytest.mark.parametrize("call", ["log_likelihood", "gradient"])
def test_a_signal_stops_a_call_that_would_take_hours(call, structure):
    model, y = example("gaussian", 64, 100, structure)
    expected = model.log_likelihood(y)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            getattr(model, call)(np.broadcast_to(1.0, 2**34), workers=2)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert model.log_likelihood(y) == expected


def test_subnormal_numbers_still_exist_after_a_call():
    PAPER.smooth([0, 1, 2])
    assert (np.array([1e-300]) * 1e-10)[0] > 0
