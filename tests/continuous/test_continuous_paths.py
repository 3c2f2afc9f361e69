"""LinearModel.viterbi against reference values, optimality conditions and other people's solvers."""

import itertools

import numpy as np
import pytest
from continuous_oracle import KINDS, is_optimal, path_cost, random_model, random_noise, random_observations
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, stats
from scipy.linalg import solveh_banded

from hmmfast import continuous as ct

NAN = np.nan
PAIRS = list(itertools.product(KINDS, repeat=2))


def differences(a, n):
    return sparse.diags([np.full(n - 1, -float(a)), np.ones(n - 1)], [0, 1], shape=(n - 1, n))


@pytest.mark.parametrize(
    ("y", "a", "expected"),
    [
        ([1, 3, 5, 4.5, 0], 1, [1, 3, 4.25, 4.25, 0.5]),
        ([0.2, 0.1, -0.3], 1, [0, 0, 0]),
        ([1, 3, 5, 4.5, 0], 0.5, [0.75, 2.75, 4.75, 3.75, 0.5]),
        ([2, NAN, 4, 1], 0.5, [1.625, 0.8125, 3.25, 1.5]),
        ([3] * 1000, 1, [3 - 0.5 / 1000] * 1000),
    ],
)
def test_example_2_1(y, a, expected):
    model = ct.LinearModel(a, 1, ct.Laplace(2), ct.Normal(1), initial=ct.Laplace(2))
    assert_allclose(model.viterbi(y).states, expected, rtol=0, atol=1e-14)


def test_example_2_2():
    model = ct.LinearModel(1, 1, ct.Normal(1), ct.Normal(1), initial=ct.Normal(1))
    assert_allclose(model.viterbi([1, 2, 3]).states, np.array([12, 23, 31]) / 13, rtol=1e-15)
    revisions = model.viterbi([0] * 59 + [1]).states
    assert_allclose(revisions[30:-1] / revisions[31:], (3 - np.sqrt(5)) / 2, rtol=1e-12)


@pytest.mark.parametrize(
    ("delta", "expected"),
    [
        (0, [0.522116578119, -0.335593093190, 1.292024115974]),
        (0.5, [0.544718642795, -0.290131822427, 1.166148995335]),
        (2, [0.610567783509, -0.239501625082, 0.972944557339]),
    ],
)
def test_example_3_1(delta, expected):
    step = ct.PowerExponential(2 + delta)
    result = ct.LinearModel(0.5, 1, step, ct.LightTailedNormal(1, 1), initial=step).viterbi([1, -1, 2])
    assert_allclose(result.states, expected, rtol=0, atol=1e-12)
    assert 0 < result.error_bound < 1e-12


def test_the_oracle_rejects_a_nudged_path():
    rng = np.random.default_rng(0)
    for step, observation in PAIRS:
        model = ct.LinearModel(0.8, 1, random_noise(step, rng, 0.2), random_noise(observation, rng, 0.2))
        y = 3 * rng.normal(size=10)
        x = model.viterbi(y).states
        assert is_optimal(model, y, x) and not is_optimal(model, y, x + 1e-6 * rng.normal(size=10))


@pytest.mark.parametrize(("step", "observation"), PAIRS)
def test_every_pairing_meets_its_optimality_conditions(step, observation):
    rng = np.random.default_rng([KINDS.index(step), KINDS.index(observation)])
    for n in [1, 2, 3, 5, 20, 100, 300] * 6:
        model, y = random_model(rng, step, observation, spread=rng.choice([1, 3])), random_observations(rng, n)
        if model.initial is None and abs(model.a) < 0.1:
            y[0] = 1
        assert is_optimal(model, y, model.viterbi(y).states), (model, y)


def with_outlier(y, rng):
    y[rng.integers(len(y))] = 10.0 ** rng.integers(3, 16)
    return y


HARDSHIPS = {
    "outlier": (with_outlier, 1e-10),
    "tiny": (lambda y, rng: 1e-9 * y, 1e-19),
    "offset": (lambda y, rng: 1e9 + y, 1e-5),
    "constant": (lambda y, rng: 0 * y + 0.1, 1e-10),
    "long gap": (lambda y, rng: np.concatenate([[1], y, np.full(400, NAN), [2]]), 1e-10),
}


@pytest.mark.parametrize("hardship", HARDSHIPS)
def test_hard_data(hardship):
    rng, (change, tolerance) = np.random.default_rng(1), HARDSHIPS[hardship]
    for step, observation in PAIRS * 2:
        model, y = random_model(rng, step, observation), change(random_observations(rng, 30), rng)
        assert is_optimal(model, y, model.viterbi(y).states, tolerance), (model, y)


@pytest.mark.parametrize("a", [1e-300, 1e-17, 0.01, 1 - 1e-12, -50, 1e6, 1e30])
def test_extreme_a(a):
    rng = np.random.default_rng(2)
    for step, observation in PAIRS:
        model = ct.LinearModel(a, 1, random_noise(step, rng), random_noise(observation, rng))
        y = np.concatenate([[1], random_observations(rng, 40), [2]])
        assert is_optimal(model, y, model.viterbi(y).states), (model, y)


@pytest.mark.parametrize("noise", [ct.Laplace, ct.Normal])
@pytest.mark.parametrize("n", [50, 40_000])
def test_rigid_and_free_steps(noise, n):
    y = 5 + np.random.default_rng(3).normal(size=n)
    for scale in 1e-14, 1e-40, 1e-300:
        assert_allclose(ct.LinearModel(1, 1, noise(scale), ct.Normal(1)).viterbi(y).states, y.mean(), rtol=1e-11)
        assert_allclose(ct.LinearModel(1, 1, noise(1 / scale), ct.Normal(1)).viterbi(y).states, y, rtol=1e-12)


@pytest.mark.parametrize("unit", [1e-300, 1e-100, 1e-12, 1e12, 1e100, 1e300])
@pytest.mark.parametrize("a", [1, -0.7])
def test_units_do_not_matter(unit, a):
    noises = [ct.Normal, ct.Laplace, lambda scale: ct.Huber(scale, 1), lambda scale: ct.PowerExponential(3, scale)]
    y = np.random.default_rng(4).normal(0, 2, 60)
    for step, observation in itertools.product(noises, repeat=2):
        plain = ct.LinearModel(a, 1, step(0.7), observation(1.13), step(3)).viterbi(y)
        scaled = ct.LinearModel(a, 1, step(0.7 * unit), observation(1.13 * unit), step(3 * unit)).viterbi(unit * y)
        assert_allclose(scaled.states / unit, plain.states, rtol=0, atol=1e-9)
        assert_allclose(scaled.log_prob + 120 * np.log(unit), plain.log_prob, rtol=0, atol=1e-8)


@pytest.mark.parametrize("step", [ct.Laplace(0.05), ct.Normal(0.01), ct.Huber(0.1, 1)])
@pytest.mark.parametrize("n", [3000, 40_000])
def test_an_offset_costs_only_its_own_rounding(step, n):
    model, y = ct.LinearModel(1, 1, step, ct.Normal(1)), np.round(np.random.default_rng(5).normal(size=n) * 64) / 64
    assert_allclose(model.viterbi(y + 1e9).states - 1e9, model.viterbi(y).states, rtol=0, atol=16 * np.spacing(1e9))


def test_b_of_zero_sees_nothing():
    result = ct.LinearModel(0.5, 0, ct.Laplace(1), ct.Normal(2), ct.Normal(1)).viterbi([3, NAN, -1])
    assert_array_equal(result.states, 0)
    assert_allclose(result.log_prob, stats.norm.logpdf(0) + 2 * np.log(0.5) + stats.norm.logpdf([3, -1], 0, 2).sum())


@pytest.mark.parametrize("a", [1, 0.6, -1.4])
def test_laplace_steps_agree_with_bounded_least_squares_on_the_dual(a):
    y = random_observations(np.random.default_rng(6), 80, gaps=False)
    transposed = differences(a, 80).toarray().T
    forces = optimize.lsq_linear(transposed, y, bounds=(-2.5, 2.5), method="bvls", tol=1e-14).x
    states = ct.LinearModel(a, 1, ct.Laplace(0.4), ct.Normal(1)).viterbi(y).states
    assert_allclose(states, y - transposed @ forces, rtol=0, atol=1e-9)


@pytest.mark.parametrize(("a", "scale", "n"), [(1, 0.3, 200), (0.7, 1, 200), (-1.2, 2, 200), (1, 1e-4, 6000)])
def test_laplace_steps_and_observations_agree_with_linear_programming(a, scale, n):
    y = np.random.default_rng(7).standard_t(2, n)
    model = ct.LinearModel(a, 1, ct.Laplace(scale), ct.Laplace(1))
    # The dual: the largest y . v over |v| <= 1 and |u| <= 1 / scale, with v = D^T u.
    balance = sparse.hstack([sparse.eye(n), -differences(a, n).T])
    bounds = [(-1, 1)] * n + [(-1 / scale, 1 / scale)] * (n - 1)
    best = -optimize.linprog(np.append(-y, np.zeros(n - 1)), A_eq=balance, b_eq=np.zeros(n), bounds=bounds).fun
    assert_allclose(path_cost(model, y, model.viterbi(y).states), best, rtol=1e-9)


def test_smooth_noise_agrees_with_a_general_minimiser():
    model = ct.LinearModel(-0.8, 1.5, ct.PowerExponential(3, 2), ct.Huber(1, 1.3), ct.LightTailedNormal(0.5, 1))
    y = model.sample(12, rng=8).observations
    found = optimize.minimize(lambda x: path_cost(model, y, x), np.zeros(12), jac="3-point", options={"gtol": 1e-9})
    assert_allclose(model.viterbi(y).states, found.x, rtol=0, atol=1e-6)


@pytest.mark.parametrize(("a", "scale"), [(1, 1), (1, 0.02), (0.9, 0.3), (-1.1, 0.5), (0, 1)])
@pytest.mark.parametrize("gap", [slice(0), slice(None, None, 7), slice(15_000, 18_000)])
def test_gaussian_pieces_agree_with_lapack(a, scale, gap):
    n, rng = 70_001, np.random.default_rng(9)
    y = np.cumsum(rng.normal(0, 0.1, n)) + rng.normal(size=n)
    y[gap] = NAN
    diagonal = 4 * ~np.isnan(y) + (1 + a * a) / scale**2
    diagonal[-1] -= a * a / scale**2
    expected = solveh_banded(np.stack([np.full(n, -a / scale**2), diagonal]), 2 * np.nan_to_num(y))
    model = ct.LinearModel(a, 2, ct.Normal(scale), ct.Normal(1), ct.Normal(scale))
    states = model.viterbi(y, workers=1).states
    assert_allclose(states, expected, rtol=0, atol=1e-8)
    assert_array_equal(model.viterbi(y, workers=3).states, states)


def long_signals(n, rng):
    noise, time = rng.normal(size=n), np.linspace(0, 1, n)
    levels = np.repeat(rng.normal(0, 3, n), rng.geometric(0.01, n))[:n] + noise
    return {
        "walk": np.cumsum(noise),
        "levels": levels,
        "ties": np.round(levels),
        "gaps": np.where((rng.random(n) < 0.3) | (np.abs(time - 0.5) < 0.05), NAN, levels),
        "outliers": np.where(rng.random(n) < 1e-3, 1e15, levels),
        "ramp": time,
        "ramps among noise": np.where(np.sin(20 * time) > 0, time**2, levels),
        "constant": np.full(n, 0.1),
    }


@pytest.mark.parametrize(("scale", "initial"), [(2, ct.Laplace(2)), (0.1, None), (0.003, ct.Normal(1))])
@pytest.mark.parametrize("length", [130, 5000, 8200, 70_003])
def test_a_laplace_walk_by_segments_is_the_path_by_knots(length, scale, initial):
    model = ct.LinearModel(1, 1, ct.Laplace(scale), ct.Normal(1), initial)
    for name, y in long_signals(length, np.random.default_rng(10)).items():
        states, decoder = model.viterbi(y, workers=1).states, ct.Decoder(model)
        serial = np.concatenate([decoder.update(y), decoder.finish()])
        observed = ~np.isnan(y)
        assert_allclose(states[observed], serial[observed], rtol=1e-14, atol=1e-10, err_msg=name)
        assert_allclose(path_cost(model, y, states), path_cost(model, y, serial), rtol=1e-12, atol=1e-12, err_msg=name)
        assert_array_equal(model.viterbi(y, workers=3).states, states)


def test_knots_take_over_on_a_ramp_and_hand_back():
    y = long_signals(1_500_000, np.random.default_rng(12))["ramps among noise"]
    model = ct.LinearModel(1, 1, ct.Laplace(1), ct.Normal(1))
    decoder = ct.Decoder(model)
    assert_allclose(model.viterbi(y).states, np.append(decoder.update(y), decoder.finish()), rtol=0, atol=1e-10)


@pytest.mark.parametrize("penalty", [25, 100, 3000])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_segments_of_thousands_of_steps_end_where_they_should(penalty, offset):
    rng = np.random.default_rng(penalty)
    y = offset + rng.normal(size=150_000) + np.repeat(rng.normal(0, 0.2, 15), 10_000)
    y[rng.integers(len(y), size=30)] = y[37_000:42_000] = NAN
    y[[5000, 90_001]] += 5 * penalty, -1.9 * penalty
    model = ct.LinearModel(1, 1, ct.Laplace(1 / penalty), ct.Normal(1))
    path = model.viterbi(y).states
    # The running sum of the residuals stays within the penalty, reaches it at each jump, and ends at zero.
    pull = np.cumsum(np.nan_to_num(path - y))
    slack = 1e-9 * penalty + 1e-15 * offset * len(y)
    jumps = np.flatnonzero(np.diff(path))
    assert abs(pull).max() <= penalty + slack and abs(pull[-1]) <= slack and len(jumps) >= 2
    np.testing.assert_allclose(pull[jumps], penalty * np.sign(np.diff(path)[jumps]), rtol=0, atol=slack)


def test_a_long_start_at_the_kink_of_the_prior_is_exactly_zero():
    model = ct.LinearModel(-1, 1, ct.Laplace(14), ct.Normal(1.9), ct.Laplace(1.7))
    for period in 1000, 1357, 2000, 5000:
        y = np.sin(np.arange(40_000) / period)
        states = model.viterbi(y).states
        assert is_optimal(model, y, states)
        assert_array_equal(states[:500], 0)


def test_no_error_bound_is_broken():
    """Each path is built to be the best: the observations are solved for from its forces, in extended precision."""
    rng = np.random.default_rng(11)
    for _ in range(300):
        a, power, scale = rng.uniform(-1.5, 1.5), rng.uniform(1.2, 5), 10 ** rng.uniform(-0.5, 1)
        x = np.round(rng.normal(size=30) * 2**20).astype(np.longdouble) / 2**20
        z = (x - a * np.append(0, x[:-1])) / scale
        forces = power * np.sign(z) * np.abs(z) ** (power - 1) / scale
        exact = x + forces - a * np.append(forces[1:], 0)
        step = ct.PowerExponential(power, scale)
        result = ct.LinearModel(a, 1, step, ct.Normal(1), step).viterbi(exact.astype(float))
        # Rounding the observations moves the best path by no more than it moves them.
        assert np.linalg.norm(result.states - x) <= result.error_bound + np.linalg.norm(exact - exact.astype(float))
        assert result.error_bound < 1e-9 * max(1, np.abs(exact).max())


def test_no_error_bound_is_claimed_without_strong_convexity():
    assert ct.LinearModel(1, 1, ct.Normal(1), ct.Huber(1, 1)).viterbi([1, 2]).error_bound is None
    assert ct.LinearModel(1, 1, ct.Huber(1, 1), ct.Normal(1)).viterbi([1, NAN, 2]).error_bound is None


def test_the_well_log_becomes_a_step_function(data_folder):
    y = np.loadtxt(data_folder / "well_log.txt")
    noise = np.median(np.abs(np.diff(y))) / (np.sqrt(2) * stats.norm.ppf(0.75))
    states = ct.LinearModel(1, 1, ct.Laplace(noise / 20), ct.Huber(noise, 1)).viterbi(y).states
    moved = np.abs(states[20:] - states[:-20]) > 2 * noise
    assert 2 <= np.count_nonzero(np.diff(moved.astype(int)) == 1) <= 17
    assert np.mean(np.diff(states) == 0) > 0.9
    assert 0.8 < np.median(np.abs(y - states)) / stats.norm.ppf(0.75) / noise < 1.3
    assert states.min() > y.min() + 10 * noise
