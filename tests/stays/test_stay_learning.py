"""Durations and minimum stays in every way of learning."""

import itertools
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import hmmfast as hf
from crossed_models import FAMILIES, given, inputs_for, request_for
from stay_reference import JUMPS, STICKY, Reference

APART = hf.Gaussian([0, 2.5, 5], [1, 0.5, 2])
TRUTHS = {
    "minimum": hf.HMM(STICKY, APART, min_duration=5),
    "minimums": hf.HMM(STICKY, APART, min_duration=[2, 9, 4]),
    "poisson": hf.HMM(JUMPS, APART, durations=hf.Poisson([12, 3, 6])),
    "negative_binomial": hf.HMM(JUMPS, APART, durations=hf.NegativeBinomial([12, 5, 8], [4, 0.6, 2])),
    "both": hf.HMM(JUMPS, APART, durations=hf.NegativeBinomial([6, 5, 3], [2, 1, 3]), min_duration=3),
    "table": hf.HMM(JUMPS, APART, durations=hf.Categorical([[0.1, 0.2, 0.7], [0.5, 0, 0.5], [0.2, 0.5, 0.3]])),
}
REQUESTS = {
    "minimum": {"min_duration": 5},
    "minimums": {"min_duration": [2, 9, 4]},
    "poisson": {"durations": "poisson"},
    "negative_binomial": {"durations": "negative_binomial"},
    "both": {"durations": "negative_binomial", "min_duration": 3},
}


@cache
def sequences(name, count=12, length=300):
    rng = np.random.default_rng(0)
    return [
        np.where(rng.random(length) < 0.05, np.nan, TRUTHS[name].sample(length, rng).observations) for _ in range(count)
    ]


def assert_at_a_maximum(result, y, **keywords):
    assert result.converged
    assert result.log_likelihood == pytest.approx(result.model.log_likelihood(y, **keywords), abs=1e-6)
    errors = result.standard_errors()
    assert np.abs(result.model.gradient(y, **keywords) * np.where(errors < np.inf, errors, 0)).max() < 0.01


@pytest.mark.parametrize("initial", [None, "free"])
@pytest.mark.parametrize("name", TRUTHS)
def test_a_fit_reaches_the_maximum(name, initial):
    truth, y = TRUTHS[name], sequences(name)
    result = hf.fit(y, truth, initial=initial)
    assert_at_a_maximum(result, y)
    if initial is None:
        assert np.abs((result.model.parameters - truth.parameters) / result.standard_errors()).max() < 4
    assert result.model.core.is_stationary == (initial is None)
    assert_array_equal(result.model.min_duration, truth.min_duration)
    if name in REQUESTS:
        unaided = hf.fit(y, 3, **REQUESTS[name], initial=initial)
        assert unaided.log_likelihood == pytest.approx(result.log_likelihood, abs=1e-4)
        assert unaided.model.parameter_names == truth.parameter_names


@pytest.mark.parametrize("name", ["minimum", "both"])
def test_errors_are_those_of_the_curvature(name):
    y = sequences(name)
    result = hf.fit(y, TRUTHS[name])
    model = result.model
    slopes = [
        model.with_parameters(model.parameters - step).gradient(y)
        - model.with_parameters(model.parameters + step).gradient(y)
        for step in 1e-5 * np.eye(len(model.parameters))
    ]
    assert_allclose(result.covariance(), np.linalg.inv(np.array(slopes) / 2e-5), rtol=1e-3, atol=1e-6)
    stays = result.derive(lambda own: own.mean_durations)
    assert (np.abs(stays.estimate - TRUTHS[name].mean_durations) < 3.5 * stays.std_error).all()


@pytest.mark.parametrize("seed", range(3))
def test_the_muskox(data_folder, seed):
    """The published fit cuts the stays off, and its sizes stop short of infinity."""
    steps = pd.read_csv(data_folder / "muskox.csv")["step"]
    result = hf.fit(steps, 3, "gamma", durations="negative_binomial", rng=seed)
    model = result.model
    assert result.converged
    assert -4654.767 < result.log_likelihood < -4654.76
    assert_allclose(model.emission.means, [4.408, 55.52, 306.5], rtol=2e-4)
    assert_allclose(model.emission.means / np.sqrt(model.emission.shapes), [3.148, 50.34, 331.5], rtol=3e-4)
    assert_allclose(model.mean_durations, [3.545, 3.660, 6.542], rtol=2e-4)
    errors = result.to_frame()["std_error"]
    assert list(errors.index[np.isinf(errors)]) == ["durations.sizes[0]", "durations.sizes[2]"]
    assert np.isfinite(result.derive(lambda own: own.mean_durations).std_error).all()


@pytest.mark.parametrize("family", [name for name in FAMILIES if "hamilton" not in name])
def test_every_family(family):
    emission = FAMILIES[family](np.arange(2.0), np.random.default_rng(0))
    truth = hf.HMM([[0, 1], [1, 0]], emission, durations=hf.Poisson([4, 9]), min_duration=2)
    inputs = inputs_for(800)
    keywords = given(truth, inputs)
    y = truth.sample(800, 0, **keywords).observations.astype(float)
    y[[40, 41, 333]] = np.nan
    result = hf.fit(y, truth, **keywords)
    assert result.converged
    assert 0 < result.log_likelihood - truth.log_likelihood(y, **keywords) < 6 + 1.5 * len(truth.parameters)
    assert np.isfinite(result.standard_errors()[:2]).all()
    request = request_for("constant", family) or {"family": stats.gumbel_r}
    unaided = hf.fit(y, 2, **request, **keywords, durations="poisson", min_duration=2, restarts=2)
    assert unaided.log_likelihood > result.log_likelihood - 0.01
    if family != "scipy":
        estimator = hf.RecursiveEstimator(truth)
        estimator.update(y, **keywords)
        assert estimator.model.log_likelihood(y, **keywords) > truth.log_likelihood(y, **keywords) - 3


def test_fixed_parts_keep_their_values():
    truth, y = TRUTHS["both"], sequences("both")
    model = hf.fit(y, truth, fixed=["transition", "durations.sizes", "means[1]"]).model
    assert_allclose(model.transition, truth.transition, rtol=1e-15)
    assert_array_equal(model.durations.sizes, truth.durations.sizes)
    assert model.emission.means[1] == 2.5
    assert (model.durations.means != truth.durations.means).all()
    assert_array_equal(hf.fit(y, truth, fixed="durations").model.durations.means, truth.durations.means)


def test_known_states_give_the_stays_their_own_means():
    states = np.repeat([0, 1, 0, 1, 0, 1, 0, 1], [3, 6, 5, 8, 10, 4, 2, 1])
    y = np.random.default_rng(0).normal(size=len(states))
    model = hf.fit(y, 2, durations="poisson", known_states=states, initial="free").model
    assert_allclose(model.mean_durations, [5, 6], rtol=1e-6)
    with pytest.raises(ValueError, match="known_states"):
        hf.fit(y, 2, min_duration=4, known_states=states)


def test_a_prior_draws_the_jumps_to_equal_odds():
    y = sequences("poisson")
    result = hf.fit(y, TRUTHS["poisson"], prior=1e6, fixed="emission")
    assert_allclose(result.model.transition, (1 - np.eye(3)) / 2, atol=1e-3)
    assert result.log_likelihood == pytest.approx(result.model.log_likelihood(y))


@pytest.mark.parametrize("criterion", ["bic", "cv"])
def test_selection(criterion):
    y = sequences("poisson")[:6]
    table = hf.select(y, [1, 2, 3], durations="poisson", criterion=criterion, folds=2, restarts=2)
    assert table.best.model.n_states == 3
    starts = [hf.HMM(STICKY, APART), TRUTHS["poisson"]]
    assert hf.select(y, starts, criterion=criterion, folds=2).best.model.durations is not None


def test_a_minimum_that_the_data_breaks_still_gives_the_best_such_model():
    y = hf.HMM(STICKY, APART).sample(300, 0).observations
    result = hf.fit(y, 2, min_duration=20)
    assert result.log_likelihood == pytest.approx(Reference(result.model, y).smooth()[0], abs=1e-6)
    segments = result.model.viterbi(y).segments()
    assert (segments.end - segments.start)[1:-1].min() >= 20


def test_a_minimum_longer_than_the_data_has_errors():
    y = np.repeat([5, 0], [30, 70]) + np.random.default_rng(0).normal(size=100)
    result = hf.fit(y, 2, min_duration=500)
    assert_allclose(result.to_frame().loc[["means[0]", "means[1]"], "std_error"], [70**-0.5, 30**-0.5], rtol=0.25)


def test_long_rigid_stays_are_found():
    states = np.repeat([0, 1, 0, 1, 0], [1500, 3000, 2950, 3050, 900])
    y = 4 * states + np.random.default_rng(0).normal(size=len(states))
    assert_allclose(hf.fit(y, 2, durations="poisson").model.mean_durations, [2950, 3025], rtol=2e-3)


def test_stays_past_the_limit_are_refused():
    y = np.repeat([0, 5], 80_000) + np.random.default_rng(0).normal(size=160_000)
    with pytest.raises(ValueError, match="y has stays of more than 65,536 steps"):
        hf.fit(y, 2, durations="poisson")


def advanced(estimator, y, cuts):
    for first, end in itertools.pairwise(cuts):
        estimator.update(y[first:end])
        estimator = pickle.loads(pickle.dumps(estimator))
    return estimator


@pytest.mark.parametrize("name", ["minimum", "poisson", "both"])
def test_one_pass_ends_near_the_maximum(name):
    truth = TRUTHS[name]
    y = truth.sample(60_000, 1).observations
    best = hf.fit(y, truth)
    estimator = advanced(hf.RecursiveEstimator(3, **REQUESTS[name]), y, [0, 60_000])
    assert estimator.model.log_likelihood(y) > best.log_likelihood - len(truth.parameters)
    assert_allclose(estimator.standard_errors(), best.standard_errors(), rtol=0.35)
    cut = advanced(hf.RecursiveEstimator(3, **REQUESTS[name]), y, [0, 100, 20_000, 20_001, 41_111, 60_000])
    assert_array_equal(cut.model.parameters, estimator.model.parameters)


@pytest.mark.parametrize("name", TRUTHS)
def test_a_tracker_follows_a_change(name):
    truth = TRUTHS[name]
    later = truth.with_parameters(truth.parameters * 1.08)
    estimator = hf.RecursiveEstimator(truth, memory=5000)
    y = later.sample(40_000, 0).observations
    estimator.update(y)
    assert estimator.model.log_likelihood(y) > later.log_likelihood(y) - 8 * len(truth.parameters)


def test_a_stream_whose_stays_outgrow_the_start():
    start = hf.HMM([[0, 1], [1, 0]], hf.Gaussian([0, 4], 1), durations=hf.NegativeBinomial([3, 3], 1))
    truth = hf.HMM(start.transition, start.emission, durations=hf.NegativeBinomial([3, 600], [2, 4]))
    y = truth.sample(120_000, 0).observations
    whole, cut = (
        advanced(hf.RecursiveEstimator(start, memory=20_000), y, cuts).model
        for cuts in ([0, len(y)], [0, 8192, 9000, 100_000, len(y)])
    )
    assert_allclose(whole.mean_durations, truth.mean_durations, rtol=0.25)
    assert_array_equal(cut.parameters, whole.parameters)


def test_a_recording_that_begins_late_in_a_stay():
    states = np.repeat([1, 0, 1, 0, 1, 0], [7, 100, 110, 95, 105, 40])
    y = 5 * states + np.random.default_rng(0).normal(size=len(states))
    for request in ({"min_duration": 80}, {"durations": "poisson"}):
        assert_array_equal(hf.fit(y, 2, **request).model.viterbi(y).states, states)
    assert_allclose(hf.fit(y, 2, durations="poisson").model.mean_durations, [97.5, 107.5], atol=1)


def test_a_stream_of_symbols():
    truth = hf.HMM(
        [[0, 1], [1, 0]], hf.Categorical([[0.8, 0.1, 0.1], [0.1, 0.3, 0.6]], "abc"), durations=hf.Poisson([9, 4])
    )
    estimator = hf.RecursiveEstimator(2, "categorical", durations="poisson")
    estimator.update(truth.sample(30_000, 0).observations)
    assert_allclose(np.sort(estimator.model.mean_durations), [5, 10], rtol=0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda y: hf.fit(y, 2, durations="gamma"), "negative_binomial"),
        (lambda y: hf.fit(y, 2, durations=hf.Poisson([1, 2])), "must name a family"),
        (lambda y: hf.fit(y, TRUTHS["minimum"], min_duration=3), "a start model has its own"),
        (lambda y: hf.fit(y, 2, "hamilton", min_duration=3), "combined with Hamilton"),
        (lambda y: hf.fit(y, 2, min_duration=3, inputs=y, on={"transition": [0]}), "inputs on the transitions"),
        (lambda y: hf.RecursiveEstimator(TRUTHS["minimum"], method="newton"), "method='blocks'"),
        (lambda y: hf.RecursiveEstimator(2, min_duration=[2, 3]), "needs a start model"),
    ],
)
def test_bad_requests_are_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(np.arange(50.0))
