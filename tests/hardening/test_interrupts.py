"""Ctrl-C stops every long call long before it could have finished, and harms nothing."""

import signal
import sys
import time
from contextlib import contextmanager

import numpy as np
import pytest
from calls import CALLS, CONCAVE, GRID, LINEAR, STREAMS
from threadpoolctl import threadpool_limits

import hmmfast as hf
from hmmfast import continuous as ct
from hmmfast.storage import dumps
from hmmfast.transitions import stationary
from models import example

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs setitimer")

NOISE = np.random.default_rng(0).normal(size=1_000_000)


@contextmanager
def ticking(handler, period):
    previous = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, period, period)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def interrupt(call, after=0.03):
    def press(*_):
        signal.setitimer(signal.ITIMER_REAL, 0)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), ticking(press, after):
        call()


def longest_deafness(call):
    """The share of the call's processor time, at the longest, for which a signal would have had to wait."""
    # On a busy machine, BLAS can spin for long while it waits for its other threads.
    with threadpool_limits(1, "blas"):
        heard = [time.thread_time()]
        with ticking(lambda *_: heard.append(time.thread_time()), 0.002):
            call()
        waits = np.diff([*heard, time.thread_time()])
    return waits.max() / waits.sum()


@pytest.mark.parametrize("structure", ["dense", "left_to_right"])
@pytest.mark.parametrize("call", ["log_likelihood", "gradient"])
def test_a_call_that_would_take_hours(call, structure):
    model, y = example("gaussian", 64, 100, structure)
    expected = model.log_likelihood(y)
    interrupt(lambda: getattr(model, call)(np.broadcast_to(1.0, 2**34), workers=2))
    assert model.log_likelihood(y) == expected


def test_searches_that_would_take_hours():
    interrupt(lambda: hf.fit(NOISE, 200), 0.1)
    interrupt(lambda: hf.select(NOISE, range(100, 200)), 0.1)


@pytest.mark.parametrize("name", STREAMS)
def test_an_interrupted_update_leaves_a_stream_as_it_was(name):
    model, y = example("gaussian", 4, 1000)
    stream, twin = STREAMS[name](model), STREAMS[name](model)
    stream.update(y[:10]), twin.update(y[:10])
    interrupt(lambda: stream.update(np.broadcast_to(y[0], 4_000_000)), 0.003)
    stream.update(y[:10]), twin.update(y[:10])
    assert dumps(stream) == dumps(twin)


def on(name, n_states, length, structure="dense"):
    def prepare():
        model, y = example("gaussian", n_states, 1000, structure)
        return lambda: CALLS[name](model, np.resize(y, length))

    return prepare


def twins_that_never_merge():
    model = hf.HMM(np.eye(4), hf.Gaussian([0] * 4, 1), [0.25] * 4)
    return lambda: hf.Decoder(model).update(np.tile(NOISE, 3))


def standard_errors():
    model, y = example("gaussian", 12, 80_000)
    return hf.fit(y, model, max_iter=2).standard_errors


def sample():
    model = example("poisson", 2, 1)[0]
    return lambda: model.sample(5_000_000)


def large_model():
    return example("gaussian", 400, 1)[0]


def large_chain():
    return np.full((1400, 1400), 1 / 1400)


# These need memory in proportion to their time, so they are run to the end: each takes about 0.2 s.
FINITE = {
    "filter": on("filter", 1000, 5000),
    "smooth": on("smooth", 1000, 3000),
    "smooth at a lag": lambda: lambda: large_model().smooth(NOISE[:3000], lag=50),
    "viterbi": on("viterbi", 200, 150_000),
    "sample_paths": lambda: lambda: large_model().sample_paths(NOISE[:1000], 500),
    "Filter": on("Filter", 400, 30_000),
    "forecast": lambda: lambda: hf.Filter(large_model()).forecast(10_000),
    "FixedLagSmoother": on("FixedLagSmoother", 400, 15_000),
    "Decoder": on("Decoder", 200, 300_000),
    "forced Decoder": on("forced Decoder", 4, 3_000_000, "banded"),
    "forced Decoder in the lanes": on("forced Decoder", 16, 10_000_000),
    "Decoder that never settles": twins_that_never_merge,
    "settling": on("settling", 4, 2_000_000),
    "fit": on("fit", 30, 200_000),
    "standard errors": standard_errors,
    "estimator's standard errors": lambda: hf.RecursiveEstimator(example("gaussian", 10, 1)[0]).standard_errors,
    "diagnose": on("diagnose", 12, 50_000),
    "newton": on("newton", 8, 150_000),
    "blocks": on("blocks", 4, 5_000_000),
    "plain steps": on("plain steps", 8, 150_000),
    "warm-up": on("warm-up", 20, 40_000),
    "stationary law": lambda: lambda: stationary.stationary_law(large_chain()),
    "its derivative": lambda: lambda: stationary.stationary_sensitivity(large_chain(), large_chain()[0]),
    "save": lambda: lambda: dumps(large_model()),
    "knots": lambda: lambda: LINEAR["knots"].viterbi(np.tile(NOISE, 3)),
    "a ramp": lambda: (
        lambda: ct.LinearModel(1, 1, ct.Laplace(1e-3), ct.Normal(1)).viterbi(np.linspace(0, 1, 5_000_000))
    ),
    "Newton's path": lambda: lambda: LINEAR["newton"].viterbi(NOISE[:400_000]),
    "exact ct.Decoder": lambda: (
        lambda: ct.Decoder(ct.LinearModel(1, 1, ct.Laplace(1e-3), ct.Laplace(1))).update(NOISE[:100_000])
    ),
    "bracketed ct.Decoder": on("bracketed ct.Decoder", 2, 600_000),
    "log-concave path": lambda: lambda: CONCAVE.viterbi(NOISE[:300_000]),
    "grid": lambda: lambda: GRID.smooth(NOISE[:600_000]),
    "continuous sample": lambda: lambda: LINEAR["knots"].sample(4_000_000),
    "sample": sample,
    "sample with lags": lambda: lambda: hf.HMM([[1]], hf.Autoregressive([0], np.zeros((1, 512)), 1)).sample(500_000),
    "tangent": on("tangent", 100, 40),
    "newton for many states": on("newton", 32, 64),
}


@pytest.mark.parametrize("name", FINITE)
def test_a_signal_is_heard_throughout(name):
    # The first touch of fresh memory can be slow enough to spoil one attempt.
    assert any(longest_deafness(FINITE[name]()) < 0.5 for _ in range(3))
