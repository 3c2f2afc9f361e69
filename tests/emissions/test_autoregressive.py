"""Switching autoregressions: against statsmodels, and with their lags carried across every kind of cut."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hmmfast as hf
from family_models import log_densities, model_of, precomputed, with_gaps

STEPS = np.arange(240)
SERIES = np.sin(STEPS**2 * 0.37) * np.where(STEPS // 40 % 2, 3, 1) + np.cos(STEPS * 0.5) + 2 * (STEPS // 40 % 2)
MODEL = hf.HMM([[0.9, 0.1], [0.2, 0.8]], hf.Autoregressive([0, 2], [[0.4, -0.2], [0.1, 0.3]], [1, 4]))

# The references are from statsmodels 0.15.0:
# MarkovRegression(y[2:], 2, exog=np.column_stack([y[1:-1], y[:-2]]), switching_variance=True)


def test_inference_matches_statsmodels():
    rows = np.array([0, 39, 100, 237]) + 2
    smoothed = [0.881688591536, 0.67951053602, 0.987937047501, 0.934990387179]
    filtered = [0.671588603837, 0.344378866939, 0.959293451817, 0.934990387179]
    assert MODEL.log_likelihood(SERIES) == pytest.approx(-441.6764907864756, abs=1e-9)
    assert_allclose(MODEL.smooth(SERIES).posterior[rows, 0], smoothed, atol=1e-11)
    assert_allclose(MODEL.filter(SERIES).filtered[rows, 0], filtered, atol=1e-11)


def test_the_fit_matches_statsmodels():
    result = hf.fit(SERIES, 2, "autoregressive", order=2, initial="stationary", restarts=5)
    theta = [
        0.0503668,
        0.0687551,
        -0.0302312,
        2.2838738,
        0.3132437,
        -0.0695845,
        -0.006047,
        0.1095496,
        0.7130848,
        4.83098,
    ]
    errors = [0.025471, 0.037714, 0.077421, 0.483788, 0.078786, 0.066607, 0.112406, 0.100306, 0.094116, 0.687687]
    assert result.log_likelihood == pytest.approx(-431.42822681460154, abs=1e-6)
    assert result.bic == pytest.approx(917.5791603659178, abs=1e-5)
    assert_allclose(result.model.parameters, theta, atol=1e-4)
    assert_allclose(result.standard_errors(), errors, rtol=1e-3)
    assert np.isnan(result.pseudo_residuals()).tolist() == [True] * 2 + [False] * 238


@pytest.mark.parametrize(("n", "order"), [(1, 1), (3, 4), (9, 13)])
def test_each_sequence_has_its_own_lags(n, order):
    model, lengths = model_of("autoregressive", n, order), [70] * 8 + [0, 1, 2, 40, 0]
    y = model.sample(sum(lengths), 0).observations
    parts = np.split(y, np.cumsum(lengths)[:-1])
    logs = np.vstack([log_densities(model.emission, p) if len(p) > order else np.zeros((len(p), n)) for p in parts])
    assert_allclose(model.smooth(y, lengths).posterior, precomputed(model).smooth(logs, lengths).posterior, atol=1e-11)
    assert_allclose(model.emission.log_density(parts[0]), logs[:70], atol=1e-11)
    gradient, theta = model.gradient(parts), model.parameters
    assert_allclose(model.tangent(parts).scores.sum(axis=0), gradient, atol=1e-8)
    direction = np.random.default_rng(0).normal(size=len(theta))
    up, down = (model.with_parameters(theta + h * direction).log_likelihood(parts) for h in (1e-7, -1e-7))
    assert (up - down) / 2e-7 == pytest.approx(gradient @ direction, rel=1e-5)


@pytest.mark.parametrize("make", [hf.Filter, hf.Decoder, lambda model: hf.FixedLagSmoother(model, 3)])
def test_streams_carry_their_lags(make, tmp_path):
    stream, y, given = make(MODEL), with_gaps(SERIES, 0.02), []
    for chunk in [y[0], *np.split(y[1:], [0, 1, 2, 50, 51])]:
        with pytest.raises(ValueError, match=r"inf at index 1, but"):
            stream.update([5, np.inf])
        given.append(stream.update(chunk))
        stream.save(tmp_path / "stream.json")
        stream = hf.load(tmp_path / "stream.json")
    if isinstance(stream, hf.Filter):
        assert_array_equal(np.vstack([part.filtered for part in given]), hf.Filter(MODEL).update(y).filtered)
        assert stream.log_likelihood == pytest.approx(MODEL.log_likelihood(y), rel=1e-13)
    else:
        whole = MODEL.viterbi(y).states if isinstance(stream, hf.Decoder) else MODEL.smooth(y, lag=3).posterior
        assert_allclose(np.concatenate([*given, stream.finish()]), whole, atol=1e-12)


def test_an_estimator_starts_each_sequence_afresh_and_then_continues_the_last():
    estimator = hf.RecursiveEstimator(MODEL, method="gradient", gain=hf.Gain(0))
    total = estimator.update(SERIES[:150], [100, 50, 0]).log_likelihood + estimator.update(SERIES[150:]).log_likelihood
    assert total == pytest.approx(MODEL.log_likelihood(SERIES, [100, 140]), rel=1e-12)


def test_forecasts_match_an_enumeration_of_the_paths():
    stream, emission = hf.Filter(MODEL), MODEL.emission
    stream.update(SERIES)
    first = second = 0
    for path in itertools.product(range(2), repeat=3):
        weight = stream.predicted[path[0]] * MODEL.transition[path[:-1], path[1:]].prod()
        rows = [np.append(value, np.zeros(3)) for value in SERIES[-2:]]  # a constant, and a loading on each noise
        for step, state in enumerate(path):
            rows.append(emission.coefficients[state] @ rows[:-3:-1])
            rows[-1][[0, step + 1]] += emission.intercepts[state], np.sqrt(emission.variances[state])
        first, second = first + weight * rows[-1][0], second + weight * rows[-1] @ rows[-1]
    forecast = stream.forecast_observations(3)
    assert_allclose([forecast.mean[2], forecast.variance[2]], [first, second - first**2], rtol=1e-12)


def test_what_cannot_be_done_is_named():
    with pytest.raises(ValueError, match="inf at index 0, but"):
        MODEL.log_likelihood([np.inf])
    with pytest.raises(ValueError, match="takes 1 column"):
        MODEL.log_likelihood(np.zeros((5, 3)))
    with pytest.raises(ValueError, match="needs the last 2"):
        hf.Filter(MODEL).forecast_observations(1)
    with pytest.raises(ValueError, match="explosive"):
        hf.HMM([[1.0]], hf.Autoregressive([1], [3], 1)).sample(1000, 0)


def test_a_long_sample_is_one_series():
    coefficients = np.random.default_rng(0).uniform(-1, 1, 512) / 512
    emission = hf.Autoregressive([0], [coefficients], 1)
    drawn = emission.sample(np.zeros(7000, np.int32), np.random.default_rng(1))
    noise = np.convolve(drawn, np.append(1, -coefficients))[:7000]
    assert_allclose(noise, np.random.default_rng(1).standard_normal(7000), atol=1e-12)
