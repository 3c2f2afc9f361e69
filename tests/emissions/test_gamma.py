"""Gamma, and with it the element-wise base: against SciPy, and through every call and way in."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import hmmfast as hf
from family_models import precomputed, with_gaps
from own_families import STICKY, assert_same_inference

MODEL = hf.HMM(STICKY, hf.Gamma([0.5, 4, 30], [0.7, 6, 20]))
MEANS = [[1, 50], [4, 9], [30, 2]]
FORMS = {
    "own": MODEL.emission,
    "one shape": hf.Gamma([0.5, 4, 30], 5),
    "one mean": hf.Gamma(3, [0.5, 8, 200]),
    "columns": hf.Gamma(MEANS, [[1, 2], [3, 4], [25, 6]]),
    "a shape for each column": hf.Gamma(MEANS, [[2, 7]]),
    "one shape for all": hf.Gamma(MEANS, 4),
}
EVERY_FORM = pytest.mark.parametrize("model", [hf.HMM(STICKY, form) for form in FORMS.values()], ids=FORMS)


def scipy_log_densities(emission, y):
    means, shapes = (
        value.reshape(emission.n_states, -1) for value in np.broadcast_arrays(emission.means, emission.shapes)
    )
    return np.nansum(stats.gamma.logpdf(y.reshape(len(y), 1, -1), shapes, scale=means / shapes), axis=2)


@pytest.mark.parametrize("n", [1, 2, 5, 8, 19])
@pytest.mark.parametrize("lengths", [[37], [30_000], [50] * 40])
def test_inference_is_that_of_scipys_densities(n, lengths):
    rng = np.random.default_rng(n)
    emission = hf.Gamma(rng.lognormal(0, 2, (n, 2)), rng.lognormal(1, 1.5, (n, 2)) + 0.2)
    model = hf.HMM(0.8 * np.eye(n) + 0.2 / n, emission)
    y = with_gaps(model.sample(sum(lengths), rng).observations, 0.1)
    expected = scipy_log_densities(emission, y)
    assert_allclose(emission.log_density(y), expected, rtol=1e-11, atol=1e-11)
    assert_same_inference(model, precomputed(model), y, expected, lengths=lengths)


@EVERY_FORM
def test_derivatives(model):
    y, theta = with_gaps(model.sample(400, 0).observations, 0.1), model.parameters
    up, down = (
        np.array([model.with_parameters(theta + step).log_likelihood(y) for step in h * np.diag(theta)])
        for h in (1e-6, -1e-6)
    )
    assert_allclose(model.gradient(y), (up - down) / (2e-6 * theta), rtol=1e-5, atol=1e-5)
    assert_allclose(model.tangent(y).scores.sum(axis=0), model.gradient(y), rtol=1e-9, atol=1e-9)


@EVERY_FORM
def test_a_fit_ends_where_the_gradient_vanishes(model):
    y = with_gaps(model.sample(4000, 0).observations, 0.05)
    result = hf.fit(y, model.with_parameters(model.parameters * 1.3), initial="stationary")
    errors = result.standard_errors()
    assert result.converged
    assert np.abs(result.model.gradient(y) * errors).max() < 0.01
    assert np.abs((result.model.parameters - model.parameters) / errors).max() < 4
    assert result.model.emission.shapes.shape == model.emission.shapes.shape


@pytest.mark.parametrize("shape", [0.02, 0.5, 3, 40, 1e4, 1e8])
@pytest.mark.parametrize("mean", [1e-30, 1, 1e30])
def test_one_state_has_the_maximum_likelihood_estimates(shape, mean):
    y = hf.HMM([[1.0]], hf.Gamma([mean], [shape])).sample(500, 0).observations
    deviance = np.mean((ratios := y / y.mean()) - 1 - np.log(ratios))
    expected = 1 / (2 * deviance) + 1 / 6
    if shape < 1e4:
        expected = optimize.brentq(lambda k: np.log(k) - stats.loggamma.mean(k) - deviance, 1e-3, 1e3)
    emission = hf.fit(y, 1, "gamma").model.emission
    assert_allclose([emission.means[0], emission.shapes[0]], [y.mean(), expected], rtol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_it_starts_itself(seed):
    y = MODEL.sample(1500, seed).observations
    selection = hf.select(y, range(1, 5), "gamma")
    assert selection.best.model.n_states == 3 and selection.best.converged
    assert selection.best.log_likelihood > hf.fit(y, MODEL).log_likelihood - 1e-3
    assert (np.diff(selection.best.model.emission.means) > 0).all()


def test_a_state_may_read_one_value():
    y, states = MODEL.sample(2000, 0)
    y[states == 1] = 5
    result = hf.fit(y, 3, "gamma")
    assert result.converged
    assert (result.model.viterbi(y).states == states).mean() > 0.99


@pytest.mark.parametrize("method", ["newton", "blocks"])
def test_one_pass_ends_near_the_maximum_despite_a_wild_value(method):
    y = with_gaps(MODEL.sample(80_000, 0).observations, 0.02)
    estimator = hf.RecursiveEstimator(3, "gamma", method=method)
    estimator.update(np.insert(y, 50_000, 1e12))
    result = hf.fit(y, MODEL)
    assert estimator.model.log_likelihood(y) > result.log_likelihood - 2 * len(MODEL.parameters)
    assert_allclose(estimator.standard_errors(), result.standard_errors(), rtol=0.6)


def test_streams_residuals_and_forecasts():
    y, stream, decoder = with_gaps(MODEL.sample(5000, 0).observations, 0.02), hf.Filter(MODEL), hf.Decoder(MODEL)
    assert_allclose(np.vstack([stream.update(value).filtered for value in y[:50]]), MODEL.filter(y[:50]).filtered)
    assert_array_equal(np.append(decoder.update(y), decoder.finish()), MODEL.viterbi(y).states)
    assert stream.forecast_observations(1).mean[0] == pytest.approx(stream.predicted @ MODEL.emission.means)
    assert stats.kstest(MODEL.pseudo_residuals(y), "norm", nan_policy="omit").pvalue > 0.01
    assert hf.diagnose(MODEL).is_identifiable


@EVERY_FORM
def test_it_is_saved_and_pickled(model, tmp_path):
    model.save(tmp_path / "model.json")
    for again in (hf.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert repr(again) == repr(model)
        assert_array_equal(again.parameters, model.parameters)


def test_it_is_a_part_of_independent():
    model = hf.HMM(STICKY, hf.Independent(hf.Poisson([1, 5, 2]), MODEL.emission))
    y = with_gaps(model.sample(3000, 0).observations, 0.05)
    result = hf.fit(y, model)
    assert np.abs((result.model.parameters - model.parameters) / result.standard_errors()).max() < 4


@pytest.mark.parametrize("value", [0, -2, np.inf])
def test_a_value_outside_the_support_is_named(value):
    y = np.insert(MODEL.sample(20_000, 0).observations, 7, value)
    for call in (MODEL.log_likelihood, MODEL.viterbi, hf.Filter(MODEL).update, lambda y: hf.fit(y, 2, "gamma")):
        with pytest.raises(ValueError, match=f"y has {value} at index 7, but a Gamma observation must be"):
            call(y)


@pytest.mark.parametrize(
    ("means", "shapes", "message"),
    [([1, 0], 1, r"means\[1\] is 0"), (1, 1, "a value for each state"), ([1, 2], [1, 2, 3], "means has shape")],
)
def test_bad_parameters_are_named(means, shapes, message):
    with pytest.raises(ValueError, match=message):
        hf.Gamma(means, shapes)
