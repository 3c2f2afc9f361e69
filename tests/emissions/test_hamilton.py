"""What is particular to Hamilton's model. tests/inference/test_crossed.py has its ordinary calls."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import hmmfast as hf

Q = np.array([[0.8, 0.2], [0.3, 0.7]])
MEANS, COEFFICIENTS, VARIANCES = np.array([0, 2.0]), np.array([[0.5, -0.2], [0.1, 0.3]]), np.array([1, 0.5])
MODEL = hf.HMM(Q, hf.Hamilton(MEANS, COEFFICIENTS, VARIANCES), [0.4, 0.6])
Y = MODEL.sample(8, 0).observations


def log_weights(paths):
    """Of whole paths, which may run on beyond Y."""
    chain = np.log(MODEL.initial[paths[:, 0]]) + np.log(Q[paths[:, :-1], paths[:, 1:]]).sum(axis=1)
    d, states = Y - MEANS[paths[:, :8]], paths[:, 2:8]
    forecasts = COEFFICIENTS[states, 0] * d[:, 1:-1] + COEFFICIENTS[states, 1] * d[:, :-2]
    return chain + stats.norm.logpdf(d[:, 2:], forecasts, np.sqrt(VARIANCES[states])).sum(axis=1)


def test_it_agrees_with_enumeration():
    paths = np.array(list(itertools.product([0, 1], repeat=8)))
    weights = log_weights(paths)
    assert MODEL.log_likelihood(Y) == pytest.approx(special.logsumexp(weights), rel=1e-13)
    assert_allclose(MODEL.smooth(Y).posterior[:, 1], special.softmax(weights) @ paths, rtol=1e-12)
    assert_array_equal(MODEL.viterbi(Y, out=np.empty(8, np.int8)).states, paths[weights.argmax()])
    assert MODEL.log_likelihood(Y, transitions=np.tile(Q, (8, 1, 1))) == pytest.approx(MODEL.log_likelihood(Y))


def test_forecasts_agree_with_enumeration():
    paths = np.array(list(itertools.product([0, 1], repeat=11)))
    shares = special.softmax(log_weights(paths))
    # Each deviation, as a constant plus multiples of the three shocks to come.
    terms = [np.outer(Y[t] - MEANS[paths[:, t]], [1, 0, 0, 0]) for t in (6, 7)]
    for step, states in enumerate(paths[:, 8:].T):
        terms.append(COEFFICIENTS[states, :1] * terms[-1] + COEFFICIENTS[states, 1:] * terms[-2])
        terms[-1][:, 1 + step] = np.sqrt(VARIANCES[states])
    ahead = np.array(terms[2:])
    means = ahead[:, :, 0] + MEANS[paths[:, 8:].T]
    stream = hf.Filter(MODEL)
    stream.update(Y)
    forecast = stream.forecast_observations(3)
    assert_allclose(forecast.mean, means @ shares)
    assert_allclose(forecast.variance, (means**2 + (ahead[:, :, 1:] ** 2).sum(axis=2)) @ shares - forecast.mean**2)
    assert_allclose(stream.predicted, forecast.states[0])


def test_of_tied_paths_the_smallest_wins():
    twins = hf.HMM(np.full((3, 3), 1 / 3), hf.Hamilton([5, 0, 0], [0.5, 0.25], 1))
    assert_array_equal(twins.viterbi([0, 0, 0, 0, 5, 0, 0]).states, [1, 1, 1, 1, 0, 1, 1])


def test_gaps_bias_no_fit():
    """Were the steps after a gap passed over, the first coefficient would move by 0.11."""
    truth = hf.HMM([[0.75, 0.25], [0.1, 0.9]], hf.Hamilton([-0.36, 1.16], [0, -0.06, -0.25, -0.2], 0.59))
    y = truth.sample(40_000, 0).observations
    gappy = np.where(np.random.default_rng(1).random(len(y)) < 0.2, np.nan, y)
    result = hf.fit(gappy, truth)
    assert_allclose(result.model.parameters, hf.fit(y, truth).model.parameters, atol=0.025)
    residuals = result.pseudo_residuals()
    assert np.isnan(residuals).mean() < 0.21 and np.nanstd(residuals) == pytest.approx(1, abs=0.02)


def test_a_fit_near_the_limit_stays_within_it():
    truth = hf.HMM(0.85 * np.eye(3) + 0.05, hf.Hamilton([0, 3, 6], [0.4, 0, 0, 0.2], 1))
    y = truth.sample(300, 0).observations
    assert hf.fit(y, 3, family="hamilton", order=4).log_likelihood > truth.log_likelihood(y)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: hf.Hamilton([0, 1], np.zeros((3, 2)), 1), r"coefficients has shape \(3, 2\)"),
        (lambda: hf.Hamilton([0, 1], [0.5], [1, 2, 3]), r"variances has shape \(3,\)"),
        (lambda: hf.Hamilton([0, 1], np.zeros(12), 1), "over 4,096 histories"),
        (lambda: hf.Independent(MODEL.emission, hf.Poisson([1, 2])), "Hamilton cannot be a part of Independent"),
        (lambda: MODEL.emission.log_density(Y), "depends on the earlier states"),
        (lambda: MODEL.smooth([0, 1, 2, np.inf, 0]), "y has inf at index 3"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
