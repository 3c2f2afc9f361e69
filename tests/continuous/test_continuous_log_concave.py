import pickle

import numpy as np
import pytest
from continuous_oracle import path_cost
from numpy.testing import assert_allclose
from scipy import optimize

from hmmfast import continuous as ct


def quartic(r):
    return r**4, 4 * r**3, 12 * r**2


def square(r):
    return r**2 / 2, r, 1


def steps(cost, a=1.0):
    def transition(u, v):
        value, slope, curvature = cost(v - a * u)
        return value, -a * slope, slope, a * a * curvature, -a * curvature, curvature

    return transition


def around(cost):
    return lambda x, y: cost(x - y)


def light_tailed(r):
    return r**2 + np.abs(r) ** 3, 2 * r + 3 * r * np.abs(r), 2 + 6 * np.abs(r)


def huber(r):
    return np.where(np.abs(r) < 1, r**2 / 2, np.abs(r) - 0.5), np.clip(r, -1, 1), 1.0 * (np.abs(r) < 1)


def student(r):
    return np.log1p(r**2), 2 * r / (1 + r**2), 2 * (1 - r**2) / (1 + r**2) ** 2


def poisson(x, y):
    return np.exp(x) - y * x, np.exp(x) - y, np.exp(x)


def test_example_3_1():
    model = ct.LogConcaveModel(steps(quartic, 0.5), around(light_tailed), quartic, strong_convexity=2)
    result = model.viterbi([1, -1, 2])
    assert_allclose(result.states, [0.610567783509, -0.239501625082, 0.972944557339], rtol=0, atol=1e-12)
    assert 0 < result.error_bound < 1e-12


@pytest.mark.parametrize(
    ("step", "observation", "linear"),
    [
        (square, square, (ct.Normal(1), ct.Normal(1))),
        (square, huber, (ct.Normal(1), ct.Huber(1, 1))),
        (quartic, light_tailed, (ct.PowerExponential(4), ct.LightTailedNormal(1, 1))),
        (quartic, quartic, (ct.PowerExponential(4), ct.PowerExponential(4))),
    ],
)
@pytest.mark.parametrize(("a", "offset"), [(1, 0), (1, 1e6), (-0.7, 0)])
def test_it_agrees_with_the_linear_model_on_ragged_batches(step, observation, linear, a, offset):
    rng = np.random.default_rng(0)
    batch = [offset + 3 * rng.standard_t(3, n) for n in (200, 0, 1, 30)]
    batch[0][[0, 7, 8, -1]] = np.nan
    result = ct.LogConcaveModel(steps(step, a), around(observation)).viterbi(batch)
    reference = ct.LinearModel(a, 1, *linear)
    assert_allclose(result.states, reference.viterbi(batch).states, rtol=0, atol=1e-7)
    assert_allclose(result.split()[0].log_prob, -path_cost(reference, batch[0], result.states[:200]))
    assert result.error_bound is None


def test_no_error_bound_is_broken():
    rng = np.random.default_rng(1)
    for _ in range(20):
        a, y = rng.uniform(-2, 2), rng.normal(0, 10 ** rng.uniform(-2, 2), 50)
        result = ct.LogConcaveModel(steps(quartic, a), around(square), strong_convexity=1).viterbi(y)
        other = ct.LinearModel(a, 1, ct.PowerExponential(4), ct.Normal(1)).viterbi(y)
        assert np.linalg.norm(result.states - other.states) <= result.error_bound + other.error_bound < 1e-7


def test_counts_with_a_log_rate():
    y = np.array([0, 3, 900, 1200, 40, 0, 0, 7.0])
    result = ct.LogConcaveModel(steps(square), poisson).viterbi(y)
    x = optimize.root(lambda x: np.exp(x) - y - np.diff(np.diff(x), prepend=0, append=0), np.log1p(y), tol=1e-13).x
    assert_allclose(result.states, x, rtol=0, atol=1e-9)


def test_a_cost_with_a_domain_needs_a_start_inside_it():
    def barrier(x, y):
        return (x - y) ** 2 / 2 - np.log(x - 10), x - y - 1 / (x - 10), 1 + 1 / (x - 10) ** 2

    model = ct.LogConcaveModel(steps(square), barrier)
    with pytest.raises(ValueError, match="start="):
        model.viterbi([5, 5])
    assert_allclose(model.viterbi([5, 5], start=50).states, (15 + np.sqrt(29)) / 2)


def saddle(u, v):
    return u**2 + v**2 - 3 * u * v, 2 * u - 3 * v, 2 * v - 3 * u, 2, -3, 2


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((steps(square), around(student)), ValueError, "observation_cost is not convex"),
        ((steps(student), around(square)), ValueError, "transition_cost is not convex"),
        ((steps(square), around(square), student), ValueError, "initial_cost is not convex"),
        ((saddle, around(square)), ValueError, "negative determinant"),
        ((steps(square), around(square), None, 2), ValueError, "strong_convexity=2"),
        ((steps(square), around(lambda r: (r**2, r, 1))), ValueError, "first derivatives that observation_cost"),
        ((steps(lambda r: (r**2, 2 * r, 1)), around(square)), ValueError, "second derivatives that transition_cost"),
        ((steps(square), around(lambda r: (*student(r)[:2], 1))), ValueError, "second derivatives"),
        ((steps(lambda r: (np.abs(r), np.sign(r), 0)), around(square)), ValueError, "kink"),
        ((steps(square), lambda x, y: (x, 1, 0)), ValueError, "fall for ever"),
        ((steps(square), lambda x, y: x), TypeError, r"must return a tuple \(cost, d_x, d_xx\)"),
        ((steps(square), lambda x, y: (x, np.ones(2), 1)), ValueError, r"returned shape \(2,\)"),
        ((None, around(square)), TypeError, "transition_cost must be a function"),
    ],
)
def test_broken_assumptions_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        ct.LogConcaveModel(*arguments).viterbi([0.1, 0.2, 0.15, 0.3])


def test_it_pickles_but_cannot_be_saved(tmp_path):
    model = pickle.loads(pickle.dumps(ct.LogConcaveModel(saddle, poisson, strong_convexity=3)))
    assert model.observation_cost is poisson and model.strong_convexity == 3
    with pytest.raises(TypeError, match="pickle it"):
        model.save(tmp_path / "model.json")
