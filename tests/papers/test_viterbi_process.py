"""The claims of Chigansky and Ritov."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from scripts import script

import hmmfast as hf
from hmmfast import continuous as ct

BARRIERS, LAPLACE, GAUSSIAN = script("barriers"), script("laplace_steps"), script("gaussian_steps")
DIVERGING, LOG_CONCAVE = script("diverging_path"), script("log_concave")


def test_cycles_between_barriers_decode_alone():
    model = BARRIERS.MODEL
    y, hidden = model.sample(5000, rng=0)
    path = model.viterbi(y).states
    for state in 0, 1:
        times = hf.settling(model, y).regeneration_times(state, hidden)
        assert len(times) > 200 and (path[times] == state).all()
        assert_array_equal(BARRIERS.decode_cycles(y, times, state), path[times[0] + 1 : times[-1] + 1])


def test_cycles_are_uncorrelated_and_have_the_mean_length_of_a_renewal():
    model = BARRIERS.MODEL
    y, hidden = model.sample(200_000, rng=0)
    times = hf.settling(model, y).regeneration_times(1, hidden)
    lengths, visits = np.diff(times), np.diff(model.viterbi(y).states.cumsum()[times])
    for cycles in lengths, visits:
        assert abs(np.corrcoef(cycles[:-1], cycles[1:])[0, 1]) < 4 / np.sqrt(len(cycles))
    # D_1 is where the log-ratio of the densities, 2 y - 2, is over that of the steps 0, 0, 0 and 0, 1, 0.
    chance = model.initial[1] * norm.sf(1 + np.log(0.85**2 / (0.15 * 0.25)) / 2, loc=2)
    assert lengths.mean() == pytest.approx(1 / chance, abs=4 * lengths.std() / np.sqrt(len(lengths)))


@pytest.mark.parametrize("seed", range(3))
def test_two_rises_pin_the_path_of_example_2_1(seed):
    y = LAPLACE.MODEL.sample(150, seed).observations
    path, times, changes = LAPLACE.MODEL.viterbi(y).states, LAPLACE.renewals(y), LAPLACE.revisions(y)
    assert len(times) > 5 and np.abs(path - y).max() <= 1 + 1e-12
    assert_allclose(path[times], y[times], rtol=0, atol=1e-12)
    for m in times:
        assert changes[m + 1 :, : m + 1].max() < 1e-12 < changes[m, m]
        assert len(ct.Decoder(LAPLACE.MODEL).update(y[: m + 2])) > m


def test_every_observation_moves_the_first_state_of_example_2_2():
    weights = np.array([GAUSSIAN.revisions(impulse)[n] for n, impulse in enumerate(np.eye(20))])
    assert_allclose(1 / weights[:5], [2, 5, 13, 34, 89], rtol=1e-13)  # alternate Fibonacci numbers
    assert_allclose(weights[11:] / weights[10:-1], GAUSSIAN.RATE, rtol=1e-6)
    changes = np.abs(GAUSSIAN.revisions(GAUSSIAN.MODEL.sample(20, rng=0).observations))
    assert (changes > 1e-13).all() and (changes < 7 * weights).all()


def test_the_law_of_example_2_3_is_invariant():
    model = DIVERGING.walk()
    assert_allclose((model.initial @ model.transition)[:-2], model.initial[:-2], rtol=1e-14)


def test_the_path_of_example_2_3_is_formula_2_4():
    model, rng = DIVERGING.walk(), np.random.default_rng(0)
    for n in [1, 2, 5, 30, 1000] * 10:
        parts = DIVERGING.sample_parts(n, rng)
        assert_array_equal(model.viterbi(DIVERGING.log_densities(parts)).states + 1, max(parts.max(), 2))


def test_the_path_of_example_2_3_diverges_and_nothing_settles():
    parts = DIVERGING.sample_parts(100_000, np.random.default_rng(1))
    first_states, n_settled = DIVERGING.follow(parts, np.array([10, 1000, 100_000]))
    assert first_states[0] < first_states[1] < first_states[2] and n_settled == [0, 0, 0]


@pytest.mark.parametrize("delta", [0, 0.5, 2])
def test_the_path_of_example_3_1_converges_before_it_is_certified(delta):
    model = LOG_CONCAVE.model_with(delta)
    for seed in range(4):
        y = model.sample(60, seed).observations
        errors = LOG_CONCAVE.errors(model, y)
        assert errors[0] > 1e-7 and (errors <= 4 * 0.5 ** np.arange(len(y)) + 1e-12).all()
        assert errors[LOG_CONCAVE.certified_at(model, y) - 1 :].max() <= LOG_CONCAVE.TOLERANCE


def sensitivities(model, y):
    """The path, and the size of each state's derivative in the last state."""
    nudge = 1e-4 * np.eye(len(y))[-1]
    moves = model.viterbi(y + nudge).states - model.viterbi(y - nudge).states
    return model.viterbi(y).states, np.abs(moves / moves[-1])


@pytest.mark.parametrize("delta", [0, 0.5, 2])
def test_the_inequalities_of_lemma_3_1(delta):
    model, power, kappa = LOG_CONCAVE.model_with(delta), 2 + delta, 2
    x, b = sensitivities(model, model.sample(7, rng=0).observations)
    mixed_derivative = model.a * power * (power - 1) * np.abs(x[1:] - model.a * x[:-1]) ** delta
    assert (np.cumsum(b[:-1] ** 2) <= 2 / kappa * mixed_derivative * b[:-1] * b[1:]).all() and b.min() > 0


@pytest.mark.parametrize("n", [11, 15, 20])
def test_the_bound_of_lemma_a_1_holds_loosely(n):
    theta, first = 2, sensitivities(GAUSSIAN.MODEL, np.zeros(n + 1))[1][0]
    assert 0 < 1000 * first < np.sqrt(theta * np.e) * np.exp(-n / (2 * np.e * theta**2))
