import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import hmmfast as hf
from hmmfast import continuous as ct


def normal(residual, scale=1.0):
    return -((residual / scale) ** 2 + np.log(2 * np.pi * scale**2)) / 2


def gaussian(step=0.5, **options):
    return ct.GridModel(lambda u, v: normal(v - 0.8 * u, step), lambda x, y: normal(y - x), (-8, 8), normal, **options)


def conditioned(y, step=0.5):
    """The means and variances of the states of `gaussian` given y, and the log-likelihood, by dense algebra."""
    n, seen = len(y), ~np.isnan(y)
    mixing = np.linalg.inv(np.eye(n) - 0.8 * np.eye(n, k=-1)) * np.append(1, np.full(n - 1, step))
    prior = mixing @ mixing.T
    marginal = prior[np.ix_(seen, seen)] + np.eye(seen.sum())
    gain = prior[:, seen] @ np.linalg.inv(marginal)
    return gain @ y[seen], np.diag(prior - gain @ prior[seen]), stats.multivariate_normal(cov=marginal).logpdf(y[seen])


Y = np.array([0.3, -1, np.nan, 2, 1.5, 0.2, -0.4, np.nan])


def test_the_smoother_and_filter_are_kalmans():
    means, variances, log_likelihood = conditioned(Y)
    smoothed, filtered = gaussian().smooth(Y), gaussian().filter(Y)
    assert_allclose([smoothed.mean, smoothed.variance], [means, variances], rtol=0, atol=1e-9)
    assert_allclose([smoothed.log_likelihood, filtered.log_likelihood], log_likelihood, rtol=1e-10)
    assert_allclose(filtered.mean, [conditioned(Y[: t + 1])[0][-1] for t in range(len(Y))], rtol=0, atol=1e-9)
    assert_allclose(filtered.predicted @ filtered.grid, np.append(0, 0.8 * filtered.mean[:-1]), rtol=0, atol=1e-9)
    assert smoothed.grid_change < 1e-9 and list(smoothed.to_frame()) == ["mean", "variance"]


def test_the_path_is_the_linear_models_to_within_a_cell():
    exact = ct.LinearModel(0.8, 1, ct.Normal(0.5), ct.Normal(1), ct.Normal(1)).viterbi(Y)
    result = gaussian().viterbi(Y)
    assert_allclose(result.states, exact.states, rtol=0, atol=result.grid[1] - result.grid[0])
    assert 0 < exact.log_prob - result.log_prob < 0.005 * len(Y)


def test_a_cost_with_many_minima_against_every_path():
    """The steps spill over both ends, where normalising the rows would favour the edges."""
    functions = (
        lambda u, v: stats.cauchy.logpdf(v - u - 0.3, scale=0.4),
        lambda x, y: normal(y - x**2, 0.5),
        lambda x: stats.laplace.logpdf(x, 0.2),
    )
    model, y = ct.GridModel(*functions[:2], (-2, 2), functions[2], points=7, tolerance=None), np.array([1, 3, 0.2, 2])
    result = model.viterbi(y)
    paths = np.array(list(itertools.product(result.grid, repeat=4)))
    scores = functions[2](paths[:, 0]) + functions[1](paths, y).sum(1)
    scores += functions[0](paths[:, :-1], paths[:, 1:]).sum(1)
    assert_array_equal(result.states, paths[scores.argmax()])
    assert_allclose(result.log_prob, scores.max(), rtol=1e-12)
    assert_allclose(model.smooth(y).log_likelihood, special.logsumexp(scores) + 4 * np.log(4 / 7), rtol=1e-12)
    assert_allclose(model.smooth(y).mean, special.softmax(scores) @ paths, rtol=1e-10)
    assert result.grid_change is None


def test_a_batch_is_its_sequences():
    model, batch = gaussian(tolerance=None), [Y, Y[:0], Y[3:4], Y[::-1]]
    for call in model.filter, model.smooth:
        for y, part in zip(batch, call(batch).split(), strict=True):
            assert_allclose(part.mean, call(y).mean, rtol=0, atol=1e-12)
            assert_allclose(part.log_likelihood, call(y).log_likelihood, rtol=1e-12)
    assert_allclose(model.viterbi(batch).log_prob, sum(model.viterbi(y).log_prob for y in batch), rtol=1e-12)


def test_a_coarse_grid_is_refined():
    result = gaussian(0.05, points=8).smooth(Y)
    assert len(result.grid) >= 256
    assert_allclose(result.mean, conditioned(Y, 0.05)[0], rtol=0, atol=1e-4)


def test_a_grid_too_coarse_to_take_a_step_is_refused():
    model = ct.GridModel(lambda u, v: normal(v - u, 1e-3), lambda x, y: normal(y - x), (-8, 8), max_points=256)
    with pytest.raises(ValueError, match="at 256 points the densities are still narrower"):
        model.viterbi(Y)
    with pytest.raises(ValueError, match="still changed by"):
        gaussian(tolerance=1e-9, max_points=256).viterbi(Y)


def test_a_start_far_in_the_tail_of_the_prior_is_found():
    model = ct.GridModel(lambda u, v: normal(v - u), lambda x, y: normal(y - x), (0, 100), normal)
    assert_allclose(model.filter([120]).mean, 60)


def walk_given(y):
    """The means of a random walk of deviation 0.1, seen through noise of deviation 0.05, under a flat prior."""
    steps = np.diff(np.eye(len(y)), axis=0)
    return np.linalg.solve(100 * steps.T @ steps + 400 * np.eye(len(y)), 400 * y)


@pytest.mark.parametrize("jump", [1, 2.6, 3.6, 5, 8])
def test_a_grid_follows_a_jump_too_unlikely_for_floating_point(jump):
    y = np.repeat([0, jump], 20) + np.random.default_rng(1).normal(0, 0.03, 40)
    model = ct.GridModel(lambda u, v: -50 * (v - u) ** 2, lambda x, y: -200 * (y - x) ** 2, (-1, 9))
    best = walk_given(y)
    smoothed, filtered, path = model.smooth(y), model.filter(y), model.viterbi(y)
    assert_allclose(smoothed.mean, best, rtol=0, atol=1e-6)
    assert_allclose(filtered.mean, [walk_given(y[: t + 1])[-1] for t in range(40)], rtol=0, atol=1e-6)
    assert_allclose((filtered.predicted @ filtered.grid)[1:], filtered.mean[:-1], rtol=0, atol=1e-6)
    assert_allclose(path.states, best, rtol=0, atol=path.grid[1] - path.grid[0])

    peak = -50 * np.sum(np.diff(best) ** 2) - 200 * np.sum((y - best) ** 2) - np.log(10)
    steps = np.diff(np.eye(40), axis=0)
    volume = -np.linalg.slogdet((100 * steps.T @ steps + 400 * np.eye(40)) / (2 * np.pi))[1] / 2
    assert_allclose([smoothed.log_likelihood, filtered.log_likelihood], peak + volume, rtol=0, atol=1e-5)
    assert 0 < peak - path.log_prob < 0.005 * 40


def test_a_batch_with_a_jump_and_a_gap():
    model = ct.GridModel(lambda u, v: normal(v - u), lambda x, y: normal(y - x, 0.3), (0, 120), tolerance=None)
    batch = [np.array([1, 119, np.nan, 118]), np.empty(0), np.array([3.0, 4])]
    for call, array in (model.filter, "mean"), (model.smooth, "mean"), (model.viterbi, "states"):
        for y, part in zip(batch, call(batch).split(), strict=True):
            assert_allclose(getattr(part, array), getattr(call(y), array), rtol=1e-12)
            assert_allclose(getattr(part, part._TOTAL), getattr(call(y), part._TOTAL), rtol=1e-12)


def test_refusals_say_why():
    box = ct.GridModel(
        lambda u, v: normal(v - u), lambda x, y: np.log(1.0 * (np.abs(y - x) < 1)), (0, 4), points=8, max_points=32
    )
    with pytest.raises(hf.ImpossibleSequenceError) as error:
        box.smooth([1, 2, 9])
    assert error.value.index == 2
    with pytest.raises(ValueError, match=r"log_observation\(-0\.99\d+, 1\) is nan"):
        ct.GridModel(lambda u, v: normal(v - u), lambda x, y: np.log(x * y), (-1, 1)).filter([1])
    with pytest.raises(ValueError, match=r"interval is \(1.0, 1.0\)"):
        ct.GridModel(normal, normal, (1, 1))
    with pytest.raises(ValueError, match="inf at index 0"):
        gaussian().filter([np.inf])
