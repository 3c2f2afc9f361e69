import pickle

import numpy as np
import pytest
from scipy.special import expit

import hmmfast as hf
from models import PAPER
from reference import finite_differences


def symmetric(theta):
    leave, half_gap, log_variance = expit(theta[0]), theta[1], theta[2]
    return hf.HMM([[1 - leave, leave], [leave, 1 - leave]], hf.Gaussian([-half_gap, half_gap], np.exp(log_variance)))


def symmetric_jacobian(theta):
    slope = expit(theta[0]) * expit(-theta[0])
    return [[slope, 0, 0], [slope, 0, 0], [0, -1, 0], [0, 1, 0], [0, 0, np.exp(theta[2])]]


def with_moving_start(theta):
    return hf.HMM([[1 - theta[0], theta[0]], [0.3, 0.7]], hf.Poisson([1, theta[1] ** 2]), [theta[0], 1 - theta[0]])


def stationary_start(theta):
    return hf.HMM([[1 - theta[0], theta[0]], [0.3, 0.7]], hf.Gaussian([0, 1e-7 * theta[1]], 1e-14))


TRUTH = hf.ParametricHMM(symmetric, [-2.5, 1, 0])
START = TRUTH.with_parameters([-1.5, 0.6, 0.5])
Y = TRUTH.sample(30_000, rng=0).observations


@pytest.mark.parametrize(
    "model",
    [
        TRUTH,
        hf.ParametricHMM(symmetric, [-1, 1e-9, 0.3], symmetric_jacobian),
        hf.ParametricHMM(with_moving_start, [0.2, 2]),
        hf.ParametricHMM(stationary_start, [0.2, 2]),
    ],
)
def test_derivatives_are_in_theta(model):
    y, close = model.sample(50, rng=1).observations, {"rtol": 1e-5, "atol": 1e-5}
    np.testing.assert_allclose(
        model.gradient(y), finite_differences(lambda m: m.log_likelihood(y), model, 1e-5), **close
    )
    np.testing.assert_allclose(
        model.tangent(y).derivative, finite_differences(lambda m: m.filter(y).predicted, model), **close
    )


def test_the_identity_gives_what_the_plain_model_does():
    y, same = PAPER.sample(3000, rng=0).observations, hf.ParametricHMM(PAPER.with_parameters, PAPER.parameters)
    plain, general = hf.fit(y, PAPER, fixed="initial"), hf.fit(y, same)
    assert general.converged and general.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-6)
    np.testing.assert_allclose(general.standard_errors(), plain.standard_errors(), rtol=1e-3)
    online = hf.RecursiveEstimator(same, method="gradient", gain=hf.Gain(offset=100))
    online.update([0, 2, 1])
    expected = [0.1314022694, 0.1923498504, 0.6757449127, 0.1873766329, 0.1261172623, 0.3107635804]
    np.testing.assert_allclose(online.model.parameters, expected, atol=1e-9)


def test_fit_and_one_pass_agree():
    result = hf.fit(Y, START)
    assert result.converged and result.n_parameters == 3
    assert (abs(result.model.parameters - TRUTH.parameters) < 3 * result.standard_errors()).all()
    whole, chunked = hf.RecursiveEstimator(START), hf.RecursiveEstimator(START)
    whole.update(Y)
    for chunk in np.split(Y, [1, 50, 12_345]):
        chunked.update(chunk)
        chunked = pickle.loads(pickle.dumps(chunked))
    np.testing.assert_array_equal(chunked.model.parameters, whole.model.parameters)
    assert whole.model.log_likelihood(Y) > result.log_likelihood - 3
    np.testing.assert_allclose(whole.standard_errors() / result.standard_errors(), 1.15, rtol=0.1)


def test_a_fixed_entry_of_theta():
    result = hf.fit(Y, hf.ParametricHMM(symmetric, START.parameters, names=["logit", "gap", "noise"]), fixed="noise")
    assert result.model.parameters[2] == 0.5 and abs(result.model.gradient(Y)[:2]).max() < 0.01


def test_a_step_that_build_refuses_is_an_exit():
    model = hf.ParametricHMM(with_moving_start, [0.2, 2])
    online = hf.RecursiveEstimator(model, method="gradient", gain=hf.Gain(), on_exit="stop")
    online.update([0, 0, 9, 0])
    assert online.first_exit == 1 and online.model.parameters.tolist() == [0.2, 2]


def test_it_cannot_be_saved(tmp_path):
    with pytest.raises(TypeError, match="pickle"):
        TRUTH.save(tmp_path / "model.json")
    assert not list(tmp_path.iterdir())
