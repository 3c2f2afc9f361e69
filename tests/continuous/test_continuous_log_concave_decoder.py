"""A Decoder under the user's own convex costs."""

import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hmmfast import continuous as ct


def step(u, v, a=1.0, drift=0.0, quartic=0.0):
    r = v - a * u - drift
    slope, curvature = r + quartic * r**3, 1 + 3 * quartic * r**2
    return r**2 / 2 + quartic * r**4 / 4, -a * slope, slope, a * a * curvature, -a * curvature, curvature


def smooth_laplace_step(u, v):
    root = np.sqrt(1 + (v - u) ** 2)
    return root, (u - v) / root, (v - u) / root, root**-3, -(root**-3), root**-3


def normal(x, y):
    return (x - y) ** 2 / 2, x - y, 1


def count(x, y):
    return np.exp(x) - y * x, np.exp(x) - y, np.exp(x)


def far_prior(x):
    return 50 * (x - 400) ** 2, 100 * (x - 400), 100


MODELS = {
    "walk": ct.LogConcaveModel(step, normal),
    "drift": ct.LogConcaveModel(partial(step, drift=0.3), normal),
    "alternating": ct.LogConcaveModel(partial(step, a=-0.8, drift=1.0), normal),
    "quartic": ct.LogConcaveModel(partial(step, a=0.5, quartic=1.0), normal, strong_convexity=1),
    "bounded slope": ct.LogConcaveModel(smooth_laplace_step, normal),
    "counts": ct.LogConcaveModel(partial(step, a=0.7), count),
    "far prior": ct.LogConcaveModel(step, normal, far_prior),
}
BOUND = 12
Y = np.random.default_rng(0).poisson(3, 300).astype(float)
Y[[0, 40, 41, 42, 100, 298, 299]] = np.nan


def decoded(decoder, chunks):
    return np.concatenate([*map(decoder.update, chunks), decoder.finish()])


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_the_stream_is_the_offline_path_however_it_is_cut(model):
    whole = decoded(ct.Decoder(model, observation_bound=BOUND), [Y])
    assert_allclose(whole, model.viterbi(Y).states, rtol=0, atol=1e-9)
    decoder = ct.Decoder(model, observation_bound=BOUND)
    head = np.concatenate([decoder.update(value) for value in Y[:250]])
    assert len(head) > 100 and decoder.pending == 250 - len(head)
    assert_array_equal(np.r_[head, decoded(pickle.loads(pickle.dumps(decoder)), [Y[250:]])], whole)


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_no_future_within_the_bound_moves_a_settled_state(model):
    decoder = ct.Decoder(model, tolerance=1e-2, observation_bound=BOUND)
    for seen in range(1, 60):
        before = decoder.n_seen - decoder.pending
        states = decoder.update(Y[seen - 1])
        futures = [[], [BOUND] * 30, [-BOUND] * 30, [BOUND, -BOUND] * 15, [-BOUND, BOUND] * 15, [np.nan] * 30]
        for future in futures if len(states) else []:
            later = model.viterbi(np.r_[Y[:seen], future]).states
            assert_allclose(states, later[before : before + len(states)], rtol=0, atol=1e-2)
    assert decoder.pending < 40


def test_a_state_that_must_be_positive():
    def gamma(x, y):
        return (x - y) ** 2 / 2 - np.log(x), x - y - 1 / x, 1 + 1 / x**2

    model = ct.LogConcaveModel(step, gamma)
    assert_allclose(decoded(ct.Decoder(model, observation_bound=BOUND), [Y]), model.viterbi(Y).states, atol=1e-9)


def test_refusals_say_why(tmp_path):
    with pytest.raises(ValueError, match="observation_bound is None"):
        ct.Decoder(MODELS["walk"])
    with pytest.raises(ValueError, match="arbitrarily far"):
        ct.Decoder(ct.LogConcaveModel(step, count), observation_bound=BOUND)
    decoder = ct.Decoder(MODELS["walk"], observation_bound=BOUND)
    with pytest.raises(ValueError, match=r"y has 13.0 at index 1"):
        decoder.update([1, 13])
    assert decoder.n_seen == 0
    with pytest.raises(TypeError, match="pickle"):
        decoder.save(tmp_path / "decoder.json")
