import itertools

import numpy as np
import pandas as pd
import pytest
import trellis_reference as reference
from numpy.testing import assert_allclose, assert_array_equal

import crossed_models
import hmmfast as hf
import stay_reference

NO = -np.inf


def check(found, weight_of, best_weights):
    """Paths that tie may come in any order."""
    assert found.states.dtype == np.int32
    assert len(np.unique(found.states, axis=0)) == len(found.states)
    assert_allclose(found.log_probs, best_weights, 1e-12, 1e-7)
    assert_allclose(found.log_probs, [weight_of(path) for path in found.states], 1e-12, 1e-7)
    assert (np.diff(found.log_probs) <= 0).all()


@pytest.mark.parametrize("scale", [1, 700])
@pytest.mark.parametrize(
    ("n", "length", "forbidden"),
    [(1, 4, 0), (2, 9, 0), (3, 1, 0), (3, 7, 0.4), (5, 5, 0), (12, 4, 0.9), (140, 2, 0.99)],
)
def test_a_trellis_against_enumeration(n, length, forbidden, scale):
    rng = np.random.default_rng(n)
    trellis = reference.random_trellis(rng, n, scale, forbidden, n_columns=3)
    scores = rng.uniform(-scale, scale, (length, 3)).astype(np.float32)
    known = np.where(np.arange(length) == 1, 0, -1)
    for given in ({}, {"transitions": rng.uniform(-scale, scale, (length, n, n))}, {"known_states": known}):
        spelt = reference.spelt_out(trellis, scores, **given)
        weights = reference.enumerated(*spelt)[1]
        for count in (1, 10, 10**9):
            found = trellis.best_paths(scores, count, **given)
            check(found, lambda path, spelt=spelt: reference.weight_of(path, *spelt), weights[:count])
            assert_array_equal(found.states[0], trellis.viterbi(scores, **given).states)


def test_paths_that_all_tie_are_each_found_once():
    found = hf.Trellis(np.zeros((3, 3))).best_paths(np.zeros((5, 3)), 1000)
    assert sorted(map(tuple, found.states)) == list(itertools.product(range(3), repeat=5))


def list_viterbi(rows, moves, count):
    """The best weights, by keeping `count` of them for each state."""
    best = np.full((rows.shape[1], count), NO)
    best[:, 0] = rows[0]
    for t in range(1, len(rows)):
        best = -np.sort(-(best[None] + moves[t].T[:, :, None]).reshape(len(best), -1))[:, :count] + rows[t][:, None]
    return -np.sort(-best.ravel())[:count]


@pytest.mark.parametrize(("n", "length", "forbidden"), [(2, 3000, 0), (7, 500, 0.5), (40, 200, 0), (150, 70, 0.99)])
def test_a_long_sequence(n, length, forbidden):
    rng = np.random.default_rng(length)
    trellis = reference.random_trellis(rng, n, 2, forbidden)
    scores = rng.normal(size=(length, n))
    spelt = reference.spelt_out(trellis, scores)
    check(trellis.best_paths(scores, 25), lambda path: reference.weight_of(path, *spelt), list_viterbi(*spelt, 25))


@pytest.mark.parametrize("family", crossed_models.FAMILIES)
@pytest.mark.parametrize("chain", crossed_models.CHAINS)
def test_every_model(chain, family):
    model = crossed_models.model_of(chain, family)
    inputs = crossed_models.inputs_for(40)
    given = crossed_models.given(model, inputs)
    y = model.sample(40, rng=0, **given).observations
    law, matrices, densities, _ = crossed_models.unrolled(model, y, inputs)
    with np.errstate(divide="ignore"):
        weights = list_viterbi(np.vstack([densities[0] + np.log(law), densities[1:]]), np.log(matrices), 6)
    found = model.best_paths(y, 6, **given)
    check(found, lambda path: model.log_likelihood(y, known_states=path, **given), weights)
    assert_array_equal(found.states[0], model.viterbi(y, **given).states)


@pytest.mark.parametrize("is_stationary", [False, True])
@pytest.mark.parametrize("law", stay_reference.LAWS)
def test_durations_against_enumeration(law, is_stationary):
    model = stay_reference.model_of(law, is_stationary)
    for length in (1, 2, 7):
        y = np.random.default_rng(length).normal(1.5, 1.5, length)
        exact = stay_reference.Reference(model, y)
        paths, weights = exact.enumerated()
        check(model.best_paths(y, 10**6), exact.path_log_prob, np.sort(weights[weights > NO])[::-1])
        is_allowed = (weights > NO) & (paths[:, -1] == 1)
        found = model.best_paths(y, 5, known_states=[*[-1] * (length - 1), 1])
        check(found, exact.path_log_prob, np.sort(weights[is_allowed])[::-1][:5])


@pytest.mark.parametrize("is_stationary", [False, True])
@pytest.mark.parametrize("law", stay_reference.LAWS)
def test_durations_on_a_long_sequence(law, is_stationary):
    """One stay outlasts the window. No path that differs from a found one at a step may be better than the last."""
    model = stay_reference.model_of(law, is_stationary, hf.Gaussian([0, 4, 8], 1))
    y = model.sample(150, rng=0).observations
    y = np.concatenate([y, np.full(0 if law == "table" else 500, 11.0), y[:50]])
    found = model.best_paths(y, 8)
    assert_array_equal(found.states[0], model.viterbi(y).states)
    check(found, lambda path: model.log_likelihood(y, known_states=path), found.log_probs)
    for t, state in itertools.product(range(len(y)), range(3)):
        known = np.where(np.arange(len(y)) == t, state, -1)
        rival = model.viterbi(y, known_states=known, on_impossible="skip")
        assert rival.log_prob <= found.log_probs[-1] + 1e-6 or (rival.states == found.states).all(axis=1).any()


@pytest.mark.parametrize("seed", range(5))
def test_an_autoregression_with_gaps(seed):
    model = hf.HMM([[0.8, 0.2], [0.3, 0.7]], hf.Autoregressive([0, 1.5], [[0.7, -0.2], [-0.4, 0.1]], [1, 2]))
    y = model.sample(10, rng=seed).observations
    y[[4, 6, 7]] = np.nan

    def weight_of(path):
        return model.log_likelihood(y, known_states=np.array(path))

    weights = np.sort([weight_of(path) for path in itertools.product(range(2), repeat=10)])[::-1]
    found = model.best_paths(y, 5)
    check(found, weight_of, weights[:5])
    assert weight_of(model.viterbi(y).states) == pytest.approx(model.viterbi(y).log_prob)


MODEL = hf.HMM([[0.9, 0.1], [0, 1]], hf.Categorical([[1, 0], [0, 1]]), [1, 0])
STAYING = hf.HMM([[0.9, 0.1], [0, 1]], MODEL.emission, [1, 0], min_duration=2)


@pytest.mark.parametrize("model", [MODEL, STAYING])
def test_few_paths_or_none(model):
    assert model.best_paths(pd.Series([0, 0, np.nan, 1]), 10).states.tolist() == [[0, 0, 1, 1], [0, 0, 0, 1]]
    assert model.best_paths(np.empty(0), 3).states.shape == (1, 0)
    with pytest.raises(hf.ImpossibleSequenceError, match="index 3"):
        model.best_paths([0, 0, 1, 0], 3)
    with pytest.raises(ValueError, match="symbol 5 at index 1"):
        model.best_paths([0, 5], 3)
    with pytest.raises(ValueError, match="n is 0"):
        model.best_paths([0], 0)
    with pytest.raises(ValueError, match="one sequence, but there are 2"):
        model.best_paths([np.zeros(3), np.zeros(2)], 2)
    with pytest.raises(ValueError, match="too many"):
        model.best_paths(np.zeros(1000), 10**9)


@pytest.mark.parametrize("options", [{}, {"min_duration": 2}])
def test_a_wild_observation_leaves_the_others_their_say(options):
    """Only the first state can hold at the wild one, which the other fits far better."""
    model = hf.HMM([[0.6, 0.4], [0.4, 0.6]], hf.Gaussian([0, 2], [1, 3]), [1, 0], **options)
    y = np.random.default_rng(0).normal(1, 1, 30)
    expected = model.best_paths(y, 5).states
    y[0] = 1e20
    assert_array_equal(model.best_paths(y, 5).states, expected)
