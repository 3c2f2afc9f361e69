"""The multivariate, mixture and multinomial families as a user meets them."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hmmfast as hf
from family_models import KINDS, MIXTURES, model_of

EYE, HALVES, EVEN = np.eye(2), np.full((2, 2), 0.5), np.zeros((2, 2, 2))


@pytest.mark.parametrize("kind", [*KINDS[1:], "autoregressive"])
def test_round_trips_are_exact(kind, tmp_path):
    model = model_of(kind, 3, 2)
    model.save(tmp_path / "model.json")
    y = model.sample(50, 0).observations
    for twin in (
        hf.load(tmp_path / "model.json"),
        pickle.loads(pickle.dumps(model)),
        model.with_parameters(model.parameters),
    ):
        assert twin.parameter_names == model.parameter_names
        assert twin.log_likelihood(y) == model.log_likelihood(y)
        assert_array_equal(twin.sample(50, 0).observations, y)


@pytest.mark.parametrize("kind", [*KINDS[1:], "autoregressive"])
def test_samples_follow_the_model(kind):
    model = model_of(kind, 3, 3)
    y = model.sample(30_000, 0).observations
    scores = model.tangent(y).scores
    assert np.abs(scores.sum(axis=0) / np.linalg.norm(scores, axis=0)).max() < 4
    residuals = model.pseudo_residuals(y[:3000])[3:]
    assert abs(residuals.mean()) < 0.06
    assert residuals.std() == pytest.approx(1, abs=0.06)
    assert len(model.sample(0).observations) == 0
    forecast = hf.Filter(model)
    forecast.update(y[:5])
    forecast = forecast.forecast_observations(200)
    assert_allclose(forecast.mean[-1], y.mean(axis=0), atol=0.2)
    assert_allclose(forecast.variance[-1], y.var(axis=0), rtol=0.1)


def test_parameters_are_lower_triangles_in_constructor_order():
    model = hf.HMM([[1.0]], hf.GaussianMixture([[0.4, 0.6]], [[[1, 2], [3, 4]]], [[[5, -1], [-1, 6]]]))
    assert model.emission.covariance_type == "tied"
    assert model.parameters.tolist() == [0.4, 1, 2, 3, 4, 5, -1, 6]
    assert model.parameter_names[-3:] == ["covariances[0, 0, 0]", "covariances[0, 1, 0]", "covariances[0, 1, 1]"]


@pytest.mark.parametrize("kind", MIXTURES)
def test_the_shape_tells_the_covariance_type(kind):
    given = model_of(kind, 2, 3).emission
    assert hf.GaussianMixture(given.weights, given.means, given.covariances).covariance_type == kind


def test_a_square_shape_is_told_by_its_numbers_if_it_can_be():
    assert hf.GaussianMixture(HALVES, EVEN, [EYE, EYE]).covariance_type == "tied"
    assert hf.GaussianMixture(HALVES, EVEN, np.ones((2, 2, 2))).covariance_type == "diag"
    with pytest.raises(ValueError, match="give covariance_type"):
        hf.GaussianMixture(HALVES, EVEN, [EYE + 1, EYE + 1])


def test_zeros_are_structure():
    counts = hf.HMM(HALVES, hf.Multinomial([[0.5, 0.5, 0], [0.2, 0, 0.8]]))
    assert counts.viterbi([[1, 2, 0], [3, 0, 1], [np.nan, np.nan, 2]]).states.tolist()[:2] == [0, 1]
    assert counts.log_likelihood([[0, 1, 1]]) == -np.inf
    assert_array_equal(
        hf.fit(counts.sample(99, 0).observations, counts).model.emission.probs == 0, counts.emission.probs == 0
    )
    mixture = hf.HMM(HALVES, hf.GaussianMixture([[0, 1], [0.5, 0.5]], [[9, 0], [4, 8]], np.ones((2, 2))))
    y = mixture.sample(300, 0).observations
    assert hf.fit(y, mixture).model.emission.weights[0].tolist() == [0, 1]
    assert np.isfinite(mixture.gradient(y)).all()


@pytest.mark.parametrize("kind", ["multivariate", "diag", "full"])
def test_an_offset_of_a_billion_loses_nothing(kind):
    model = model_of(kind, 2, 3)
    fields = model.emission._fields()
    far = hf.HMM(model.transition, type(model.emission)(**fields | {"means": fields["means"] + 1e9}))
    near = hf.HMM(model.transition, type(model.emission)(**fields | {"means": far.emission.means - 1e9}))
    y = far.sample(200, 0).observations
    assert far.log_likelihood(y) == pytest.approx(near.log_likelihood(y - 1e9), rel=1e-13)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: hf.MultivariateGaussian(HALVES, [EYE, [[1, 2], [2, 1]]]),
            r"covariances\[1\] is not positive definite",
        ),
        (lambda: hf.MultivariateGaussian(HALVES, np.ones((2, 2))), "not positive definite"),
        (lambda: hf.MultivariateGaussian(HALVES, [[1, 0.5], [0, 1]]), r"covariances\[0\]\[1\] is 0.5"),
        (lambda: hf.MultivariateGaussian(HALVES, -EYE), r"covariances\[0\]\[0\] is -1"),
        (lambda: hf.MultivariateGaussian(HALVES, np.eye(3)), r"shape \(3, 3\)"),
        (lambda: hf.GaussianMixture(HALVES, np.zeros((2, 3)), HALVES), "begin as weights does"),
        (lambda: hf.GaussianMixture(HALVES, EVEN, HALVES, "full"), r"\(2, 2, 2, 2\) for full"),
        (lambda: hf.GaussianMixture(HALVES, EVEN, EYE), r"covariances\[0\]\[1\] is 0"),
        (lambda: hf.Multinomial(HALVES, 0), "n_trials is 0"),
        (lambda: hf.HMM(HALVES, hf.Multinomial(HALVES)).filter([[1, 2], [0.5, 0.5]]), "0.5 at index 1, column 0"),
        (lambda: hf.HMM(HALVES, hf.Multinomial(HALVES)).viterbi([[1, 2], [3, -1]]), "-1 at index 1, column 1"),
        (lambda: hf.Autoregressive([0, 1], [[0.5]], 1), "a row for each of 2 states"),
        (lambda: hf.Autoregressive([0, 1], [0.5, 0.1], [1, 0]), r"variances\[1\] is 0"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_one_number_is_a_variance_that_all_components_share():
    weights, means, y = [[0.5, 0.5], [0.2, 0.8]], np.arange(12.0).reshape(2, 2, 3), np.arange(9.0).reshape(3, 3)
    shared, spelled = (hf.GaussianMixture(weights, means, spread) for spread in (2, np.full((2, 2, 3), 2)))
    assert_allclose(shared.log_density(y), spelled.log_density(y))
    with pytest.raises(ValueError, match=r"to share one .* \(1, 3, 3\)"):
        hf.GaussianMixture(weights, means, np.eye(3))
