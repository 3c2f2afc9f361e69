"""Every call on an autoregression with gaps, against Kalman's filter along every path."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hmmfast as hf
from gap_reference import MODELS, STICKY, THREE, Enumeration, kalman, knocked_out, one_state_log_likelihood, switching

EVERY_MODEL = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
SOME_MODELS = pytest.mark.parametrize("model", [MODELS[name] for name in ("overlapping", "three", "left_to_right")])
ONE_LAG = switching(STICKY, [0, 2], [[0.5], [0.8]], [1, 2])
THREE_LAGS = switching(THREE, [-1, 0, 1.2], [[0.5, 0.2, 0.1], [0.4, 0.1, 0.1], [0.6, 0.1, 0.1]], [1, 0.8, 1.2])


def gappy(model, length, share, seed=0):
    return knocked_out(model.sample(length, seed).observations, share, seed, model.core.n_lags)


@pytest.mark.parametrize("order", [1, 2, 7])
@pytest.mark.parametrize("share", [0.05, 0.5, 0.95])
def test_one_state_is_kalmans_filter(order, share):
    model = switching([[1.0]], [0.3], [0.9 * np.random.default_rng(order).dirichlet(np.ones(order))], [2])
    y = gappy(model, 500, share)
    assert model.log_likelihood(y) == pytest.approx(one_state_log_likelihood(model.emission, y), rel=1e-11)


@pytest.mark.parametrize("seed", range(4))
def test_short_gaps_are_exact(seed):
    y = ONE_LAG.sample(12, seed).observations
    y[[2, 5, 6, 11]] = np.nan
    exact = Enumeration(ONE_LAG, y)
    assert ONE_LAG.log_likelihood(y) == pytest.approx(exact.log_likelihood, abs=1e-11)
    assert_allclose(ONE_LAG.filter(y).filtered, exact.laws(0), atol=1e-11)
    assert_allclose(ONE_LAG.smooth(y, lag=2).posterior, exact.laws(2), atol=1e-11)
    assert_allclose(ONE_LAG.smooth(y).posterior, exact.laws(12), atol=1e-11)
    assert_allclose(ONE_LAG.pseudo_residuals(y), exact.pseudo_residuals(), atol=1e-10)
    assert_allclose(ONE_LAG.sample_paths(y, 4000, rng=0).mean(axis=0), exact.laws(12)[:, 1], atol=0.035)


@EVERY_MODEL
def test_merging_stays_within_the_manuals_bounds(model):
    for seed in range(5):
        y = gappy(model, 9 if model.n_states == 3 else 13, 0.2, seed)
        exact, best = Enumeration(model, y), model.viterbi(y)
        assert model.log_likelihood(y) == pytest.approx(exact.log_likelihood, abs=0.02)
        assert_allclose(model.filter(y).filtered, exact.laws(0), atol=0.003)
        assert_allclose(model.smooth(y).posterior, exact.laws(len(y)), atol=0.03)
        assert best.log_prob == pytest.approx(exact.log_joint_of(best.states), abs=1e-10)
        assert best.log_prob > exact.log_joint.max() - 1.5


def test_transitions_may_change_at_each_step():
    y = ONE_LAG.sample(10, 0).observations
    y[[3, 6, 7]] = np.nan
    transitions = np.random.default_rng(0).dirichlet([1, 1], (10, 2))
    exact = Enumeration(ONE_LAG, y, transitions)
    assert ONE_LAG.log_likelihood(y, transitions=transitions) == pytest.approx(exact.log_likelihood, abs=1e-11)
    assert_allclose(ONE_LAG.smooth(y, transitions=transitions).posterior, exact.laws(10), atol=1e-11)


@SOME_MODELS
def test_derivatives_are_those_of_the_likelihood(model):
    parts = [gappy(model, length, 0.25, length) for length in (300, 7, 40)]
    parts[2][:3] = np.nan
    gradient, theta = model.gradient(parts), model.parameters
    assert_allclose(model.tangent(parts).scores.sum(axis=0), gradient, rtol=1e-7, atol=1e-7)
    up, down = (
        np.array([model.with_parameters(theta + step).log_likelihood(parts) for step in h * np.eye(len(theta))])
        for h in (1e-6, -1e-6)
    )
    assert_allclose(gradient, (up - down) / 2e-6, rtol=1e-5, atol=1e-5)


@SOME_MODELS
def test_sequences_and_workers_do_not_meet(model):
    parts = [gappy(model, length, 0.2, length) for length in (30_000, 5, 200)] + [np.full(6, np.nan)]
    together = model.smooth(parts, workers=1)
    assert_array_equal(model.smooth(parts, workers=3).posterior, together.posterior)
    assert_allclose(np.vstack([model.smooth(part).posterior for part in parts]), together.posterior, atol=1e-10)
    assert_array_equal(np.concatenate([model.viterbi(part).states for part in parts]), model.viterbi(parts).states)


@SOME_MODELS
@pytest.mark.parametrize("make", [hf.Filter, hf.Decoder, lambda model: hf.FixedLagSmoother(model, 4)])
def test_a_stream_may_be_cut_and_saved_inside_a_gap(model, make, tmp_path):
    y, stream, given = np.concatenate([gappy(model, 150, 0.3), gappy(model, 150, 0.01)]), make(model), []
    for chunk in np.split(y, np.sort(np.random.default_rng(0).integers(0, len(y), 60))):
        given.append(stream.update(chunk))
        stream.save(tmp_path / "stream.json")
        stream = hf.load(tmp_path / "stream.json")
    if isinstance(stream, hf.Filter):
        assert_array_equal(np.vstack([part.filtered for part in given]), hf.Filter(model).update(y).filtered)
        assert stream.log_likelihood == pytest.approx(model.log_likelihood(y), rel=1e-12)
    else:
        whole = model.viterbi(y).states if isinstance(stream, hf.Decoder) else model.smooth(y, lag=4).posterior
        assert_allclose(np.concatenate([*given, stream.finish()]), whole, atol=1e-9)


@pytest.mark.parametrize("max_lag", [0, 2, 50])
def test_a_decoder_keeps_its_deadline_in_a_gap(max_lag):
    stream = hf.Decoder(ONE_LAG, max_lag)
    for value in gappy(ONE_LAG, 300, 0.3):
        stream.update(value)
        assert stream.pending <= max_lag


def test_a_forecast_from_inside_a_gap():
    model = MODELS["loose"]
    y = model.sample(9, 0).observations
    y[[4, 8]] = np.nan
    stream, exact = hf.Filter(model), Enumeration(model, np.append(y, [np.nan] * 2))
    stream.update(y)
    weights, (means, variances, _) = exact.weights(9), kalman(model.emission, exact.y, exact.paths)
    mean = means[9:] @ weights
    forecast = stream.forecast_observations(2)
    assert_allclose(forecast.mean, mean, rtol=1e-4)
    assert_allclose(forecast.variance, (variances + means**2)[9:] @ weights - mean**2, rtol=1e-4)


@EVERY_MODEL
def test_a_very_long_gap_leaves_finite_results(model):
    y = np.concatenate([model.sample(30, 0).observations, np.full(50_000, np.nan), model.sample(30, 1).observations])
    assert np.isfinite(model.log_likelihood(y))
    assert_allclose(model.smooth(y).posterior.sum(axis=1), 1)
    assert np.isfinite(model.viterbi(y).log_prob)


def test_a_series_is_read_with_every_third_value_missing():
    model = MODELS["overlapping"]
    y, states = model.sample(5000, rng=0)
    y[::3] = np.nan
    assert (model.viterbi(y).states == states).mean() > 0.9


def test_gaps_do_not_bias_a_fit():
    result = hf.fit(gappy(THREE_LAGS, 30_000, 0.2), THREE_LAGS)
    assert result.converged
    assert np.abs((result.model.parameters - THREE_LAGS.parameters) / result.standard_errors()).max() < 3.5


@pytest.mark.parametrize("share", [0.2, 0.5])
def test_a_fit_finds_its_own_start_across_gaps(share):
    model = MODELS["overlapping"]
    y = gappy(model, 3000, share)
    result = hf.fit(y, 2, "autoregressive", order=3)
    assert result.converged
    assert result.log_likelihood == pytest.approx(result.model.log_likelihood(y), rel=1e-12)
    assert result.log_likelihood > hf.fit(y, model).log_likelihood - 0.01


def test_known_states_make_a_fit_across_gaps_a_kalman_fit():
    y, states = ONE_LAG.sample(2000, 0)
    y = knocked_out(y, 0.3, n_kept=1)
    emission = hf.fit(y, 2, "autoregressive", known_states=states).model.emission
    best = kalman(emission, y, states[None]).log_densities.sum()
    theta = np.array([emission.intercepts, emission.coefficients.ravel(), emission.variances])
    for step in 1e-3 * np.vstack([np.eye(6), -np.eye(6)]):
        nearby = hf.Autoregressive(*(theta + step.reshape(3, 2)))
        assert kalman(nearby, y, states[None]).log_densities.sum() < best


@pytest.mark.parametrize("method", ["newton", "blocks"])
def test_one_pass_across_gaps_ends_near_the_maximum(method):
    model = MODELS["overlapping"]
    y = gappy(model, 60_000, 0.2)
    estimator = hf.RecursiveEstimator(2, "autoregressive", order=3, method=method)
    for chunk in np.array_split(y, 7):
        estimator.update(chunk)
    assert estimator.model.log_likelihood(y) > hf.fit(y, model).log_likelihood - len(model.parameters)
