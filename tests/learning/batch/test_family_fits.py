"""Batch and recursive estimation of the families whose numbers go together."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hmmfast as hf
from family_models import KINDS, MIXTURES, model_of, with_gaps

LEARNED = (*KINDS[1:], "autoregressive")
NORMAL = tuple(kind for kind in LEARNED if kind != "multinomial")
STICKY = [[0.95, 0.05], [0.1, 0.9]]


def named(kind):
    if kind in MIXTURES:
        return {"family": "gaussian_mixture", "covariance_type": kind}
    if kind in ("multivariate", "shared"):
        return {"family": "multivariate_gaussian", "shared_variance": kind == "shared"}
    return {"family": kind, "order": 2 if kind == "autoregressive" else None}


def case(kind, length, share=0.0):
    model = model_of(kind, 2, 3 if kind == "multinomial" else 2, seed=2)
    return model, with_gaps(model.sample(length, 0).observations, share)


@pytest.mark.parametrize("kind", LEARNED)
def test_fits_reach_a_stationary_point_with_gaps(kind):
    model, y = case(kind, 1500, 0.003 if kind == "autoregressive" else 0.1)
    result = hf.fit(y, model, initial="stationary")
    errors = result.standard_errors()
    assert result.converged
    assert result.n_parameters == len(model.parameters)
    assert result.log_likelihood == pytest.approx(result.model.log_likelihood(y), rel=1e-12)
    assert np.abs(result.model.gradient(y) * errors).max() < 0.01
    assert np.abs((result.model.parameters - model.parameters) / errors).max() < 4
    assert hf.fit(y, 2, **named(kind), initial="stationary", restarts=20).log_likelihood > result.log_likelihood - 1e-4


@pytest.mark.parametrize("kind", ["multivariate", "tied", "multinomial", "autoregressive"])
def test_standard_errors_invert_the_hessian(kind):
    model, y = case(kind, 800)
    result = hf.fit(y, model, initial="stationary")
    theta, slope = result.model.parameters, lambda theta: model.with_parameters(theta).gradient(y)
    hessian = np.array([slope(theta - step) - slope(theta + step) for step in 1e-6 * np.eye(len(theta))]) / 2e-6
    assert_allclose(result.standard_errors(), np.sqrt(np.linalg.inv(hessian).diagonal()), rtol=1e-4)


@pytest.mark.parametrize("kind", NORMAL)
def test_units_and_offsets_change_nothing(kind):
    y = case(kind, 500)[1]
    fits = [hf.fit(z, 2, **named(kind), restarts=2) for z in (y, y * 1e-60, y * 1e60, y + 1e8)]
    count = fits[0].n_observations * y[0].size
    heights = [
        result.log_likelihood + count * np.log(unit) for result, unit in zip(fits, (1, 1e-60, 1e60, 1), strict=True)
    ]
    assert_allclose(heights, heights[0], atol=1e-4)
    assert_allclose([result.standard_errors()[0] for result in fits[:3]], fits[0].standard_errors()[0], rtol=1e-3)


@pytest.mark.parametrize("kind", ["multivariate", "shared", "full", "tied"])
@pytest.mark.parametrize("extra", ["collinear", "constant", "missing"])
def test_a_column_that_says_nothing_changes_no_state(kind, extra):
    y = model_of(kind, 2, 2, seed=2, spread=4).sample(500, 0).observations  # with one clear maximum
    column = {"collinear": y @ [1, 2] + 5, "constant": np.full(500, 7.0), "missing": np.full(500, np.nan)}[extra]
    plain, wider = (hf.fit(z, 2, **named(kind), restarts=4) for z in (y, np.column_stack([y, column])))
    assert wider.converged
    assert_allclose(wider.model.transition, plain.model.transition, atol=1e-3)


@pytest.mark.parametrize("kind", NORMAL)
def test_constant_data_is_reported(kind):
    result = hf.fit(np.full_like(case(kind, 50)[1], 3.0), 2, **named(kind), restarts=1)
    assert np.isfinite(result.log_likelihood)
    assert "collapsed" in result.reason


@pytest.mark.parametrize(
    ("kind", "fixed"),
    [
        ("multivariate", ["means[0, 1]", "covariances[1, 1, 0]"]),
        ("multivariate", ["covariances[0, 0, 0]"]),
        ("shared", ["means[1, 0]", "covariances[1, 1]"]),
        ("tied", ["weights[0, 0]", "means[1, 0, 1]", "covariances[0, 1, 0]"]),
        ("spherical", ["means"]),
        ("multinomial", ["probs[0, 1]"]),
        ("autoregressive", ["coefficients[1, 0]", "intercepts[0]"]),
    ],
)
def test_the_rest_is_at_a_maximum_given_what_is_fixed(kind, fixed):
    model, y = case(kind, 1000)
    start = model.with_parameters(model.parameters * 1.1)
    result = hf.fit(y, start, fixed=fixed, initial="stationary")
    is_fixed = np.array([name in fixed or name.partition("[")[0] in fixed for name in model.parameter_names])
    assert_array_equal(result.model.parameters[is_fixed], start.parameters[is_fixed])
    assert_array_equal(result.standard_errors() == 0, is_fixed)
    assert np.abs(result.model.gradient(y) * result.standard_errors()).max() < 0.01


@pytest.mark.parametrize("kind", ["multivariate", *MIXTURES, "autoregressive"])
def test_a_shared_variance_is_at_a_maximum(kind):
    model, y = case(kind, 600)
    result = hf.fit(y, model, shared_variance=True, initial="stationary")
    assert len(result.model.parameters) < len(model.parameters)
    assert np.abs(result.model.gradient(y) * result.standard_errors()).max() < 0.01
    by_name = hf.fit(y, 2, **named(kind) | {"shared_variance": True}, restarts=0)
    assert by_name.model.parameter_names == result.model.parameter_names


@pytest.mark.parametrize("kind", MIXTURES)
def test_a_mixture_on_one_column(kind):
    model = hf.HMM(STICKY, hf.GaussianMixture([[0.5, 0.5], [0.3, 0.7]], [[-3, 3], [0, 6]], np.ones((2, 2))))
    y = model.sample(800, 0).observations
    result = hf.fit(y, 2, **named(kind), restarts=6)
    assert y.shape == result.pseudo_residuals().shape == (800,)
    assert_allclose(np.sort(result.model.emission.means), model.emission.means, atol=0.4)


def test_selection_and_known_states():
    model = model_of("multivariate", 2, 2, seed=2)
    y, states = model.sample(600, 0)
    assert hf.select(y, [1, 2, 3], "multivariate_gaussian", restarts=1).best.model.n_states == 2
    fitted = hf.fit(y, 2, "multivariate_gaussian", known_states=states, restarts=0).model.emission
    assert_allclose(fitted.covariances[1], np.cov(y[states == 1].T, bias=True), rtol=1e-9)


@pytest.mark.parametrize("kind", LEARNED)
@pytest.mark.parametrize("method", ["newton", "blocks", "unaided"])
def test_one_pass_comes_close_to_the_maximum(kind, method):
    model, y = case(kind, 20_000, 0.002)
    best, start = hf.fit(y, model, initial="stationary"), model.with_parameters(model.parameters * 1.1)
    estimator = (
        hf.RecursiveEstimator(2, **named(kind)) if method == "unaided" else hf.RecursiveEstimator(start, method=method)
    )
    estimator.update(y)
    assert best.log_likelihood - estimator.model.log_likelihood(y) < len(model.parameters) / 2
    if method == "newton":
        assert_allclose(estimator.standard_errors(), 1.15 * best.standard_errors(), rtol=0.2)


@pytest.mark.parametrize(
    "emission",
    [
        hf.MultivariateGaussian([[0, 0], [2, 2]], [[[1, 0.9999], [0.9999, 1]], [[2, 1.999], [1.999, 2]]]),
        hf.Autoregressive([100, 300], [[1.2, -0.3], [0.5, 0.2]], [1, 3]),
        hf.Multinomial([[0.5, 0.499, 0.001], [0.47, 0.528, 0.002]], 1000),
    ],
)
@pytest.mark.parametrize("method", ["newton", "blocks"])
def test_one_pass_on_ill_conditioned_numbers(emission, method):
    model = hf.HMM(STICKY, emission)
    y, estimator = model.sample(20_000, 0).observations, hf.RecursiveEstimator(model, method=method)
    estimator.update(y)
    assert estimator.model.log_likelihood(y) > model.log_likelihood(y) - 2


@pytest.mark.parametrize("kind", LEARNED)
@pytest.mark.parametrize("method", ["newton", "blocks"])
def test_an_outlier_does_not_carry_the_estimate_off(kind, method):
    model, y = case(kind, 4000)
    estimator, spoilt = hf.RecursiveEstimator(model, method=method), y.copy()
    spoilt.flat[spoilt.size // 2] = 1e9
    estimator.update(spoilt)
    assert estimator.model.log_likelihood(y) > model.log_likelihood(y) - 20


@pytest.mark.parametrize("kind", ["multivariate", "tied", "multinomial", "autoregressive"])
@pytest.mark.parametrize("method", ["newton", "blocks", "gradient", "unaided"])
def test_chunks_and_checkpoints_change_no_bit(kind, method, tmp_path):
    model, y = case(kind, 700, 0.02)
    whole = (
        hf.RecursiveEstimator(2, **named(kind)) if method == "unaided" else hf.RecursiveEstimator(model, method=method)
    )
    pieces, filtered = pickle.loads(pickle.dumps(whole)), []
    for part in np.split(y, [0, 1, 2, 30, 331]):
        filtered.append(pieces.update(part).filtered)
        pieces.save(tmp_path / "checkpoint.json")
        pieces = hf.load(tmp_path / "checkpoint.json")
    assert_array_equal(np.vstack(filtered), whole.update(y).filtered)
    assert_array_equal(pieces.model.parameters, whole.model.parameters)


@pytest.mark.parametrize("on_exit", ["project", "stop", "reset"])
def test_the_papers_algorithm_keeps_covariances_definite(on_exit):
    model = hf.HMM([[1.0]], hf.MultivariateGaussian([[0, 0]], [[1, 0.99], [0.99, 1]]))
    estimator = hf.RecursiveEstimator(model, method="gradient", gain=hf.Gain(offset=50), on_exit=on_exit, trace=1)
    estimator.update(model.sample(100, 0).observations)
    variance, covariance, other = estimator.trace.parameters[:, 2:].T
    assert estimator.n_exits > 0
    assert (covariance**2 < variance * other).all()


@pytest.mark.parametrize("kind", LEARNED)
def test_the_papers_first_step_is_the_score(kind):
    model, y = case(kind, 3)
    y = y if kind == "autoregressive" else y[:1]
    estimator = hf.RecursiveEstimator(model, method="gradient", gain=hf.Gain(1e-4, power=0))
    estimator.update(y)
    assert_allclose(estimator.model.parameters, model.parameters + 1e-4 * model.gradient(y), atol=1e-13)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "gaussian", "order": 2}, "order is for the families autoregressive, hamilton"),
        ({"components": 2}, "components is for the gaussian_mixture family"),
        ({"family": "gaussian_mixture", "covariance_type": "round"}, "covariance_type is 'round'"),
        ({"family": "autoregressive", "order": 0}, "order is 0"),
        ({"family": "autoregressive", "order": 9}, "no observations to fit, with all their lags"),
        ({"family": "multinomial"}, "a column of counts for each outcome"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        hf.fit(np.arange(9), 2, **options)


@pytest.mark.parametrize("covariance_type", ["spherical", "diag", "full", "tied"])
def test_each_state_finds_its_own_components_among_those_of_the_others(covariance_type):
    grid = np.random.default_rng(0).permutation(5 * np.indices((5, 3)).reshape(2, -1).T)
    truth = hf.HMM(0.8 * np.eye(5) + 0.04, hf.GaussianMixture(np.full((5, 3), 1 / 3), grid.reshape(5, 3, 2), 0.3))
    y, options = truth.sample(8192, 0).observations, {"components": 3, "covariance_type": covariance_type}
    estimator = hf.RecursiveEstimator(5, "gaussian_mixture", **options)
    estimator.update(y)
    assert estimator.model.log_likelihood(y) > truth.log_likelihood(y)
    fitted = hf.fit(y[:2000], 5, "gaussian_mixture", restarts=1, **options)
    assert fitted.log_likelihood > truth.log_likelihood(y[:2000])
