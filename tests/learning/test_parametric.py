import pickle

import numpy as np
import pytest
from scipy import stats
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


def with_a_rare_symbol(probability, leave, share):
    """State 0 emits symbol 2 with the given probability. The data below gives it no reason to."""
    first = (1 - probability) * np.array([share, 1 - share])
    return hf.HMM([[1 - leave, leave], [0.1, 0.9]], hf.Categorical([[*first, probability], [0.05, 0.05, 0.9]]))


def implied(theta):
    probs = [[theta[2], theta[0], 1 - theta[2] - theta[0]], [0.05, 0.05, 0.9]]
    return hf.HMM([[1 - theta[1], theta[1]], [0.1, 0.9]], hf.Categorical(probs))


LONG_RUNS = np.concatenate([np.r_[np.random.default_rng(seed).random(60) < 0.3, [2] * 9] for seed in range(40)])
ON_THE_BOUNDARY = hf.ParametricHMM(lambda theta: with_a_rare_symbol(0, *theta), [0.1, 0.5])


@pytest.mark.parametrize(
    ("build", "start"),
    [
        (lambda theta: with_a_rare_symbol(*theta), 0.1),
        (lambda theta: with_a_rare_symbol(1 - theta[0], *theta[1:]), 0.9),
        (lambda theta: with_a_rare_symbol(expit(theta[0]), *theta[1:]), -2),
        (lambda theta: with_a_rare_symbol(theta[0] ** 2, *theta[1:]), 0.3),
        (implied, 0.4),
    ],
)
def test_a_probability_on_its_boundary_leaves_the_other_errors_alone(build, start):
    expected, found = hf.fit(LONG_RUNS, ON_THE_BOUNDARY), hf.fit(LONG_RUNS, hf.ParametricHMM(build, [start, 0.1, 0.5]))
    assert found.converged and found.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-5)
    np.testing.assert_allclose(found.model.parameters[1:], expected.model.parameters, rtol=1e-3)
    np.testing.assert_allclose(found.standard_errors()[1:], expected.standard_errors(), rtol=1e-3)
    assert 0 < found.standard_errors()[0] < np.inf


def test_a_limit_that_build_sets_is_a_boundary_too():
    def limited(theta):
        if theta[1] > 0.8:
            raise ValueError("the states are too far apart")
        return symmetric(theta)

    expected = hf.fit(Y[:3000], TRUTH.with_parameters([-2, 0.8, 0]), fixed=[1])
    found = hf.fit(Y[:3000], hf.ParametricHMM(limited, START.parameters))
    assert found.converged and found.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-5)
    np.testing.assert_allclose(found.standard_errors()[[0, 2]], expected.standard_errors()[[0, 2]], rtol=1e-3)


def test_a_start_beside_a_boundary_can_leave_it():
    y = with_a_rare_symbol(0.2, 0.02, 0.6).sample(5000, rng=0).observations
    model = hf.ParametricHMM(lambda theta: with_a_rare_symbol(*theta), [0.2, 0.02, 0.6])
    found = hf.fit(y, model.with_parameters([1e-13, 0.1, 0.5]))
    assert found.log_likelihood == pytest.approx(hf.fit(y, model).log_likelihood, abs=1e-5)


def test_a_small_probability_that_the_others_determine_is_not_a_boundary():
    def binomial(theta):
        return hf.HMM([[0.9, 0.1], [0.1, 0.9]], hf.Categorical(stats.binom.pmf(np.arange(21), 20, theta[:, None])))

    y = binomial(np.array([0.1, 0.8])).sample(2000, rng=0).observations
    result = hf.fit(y, hf.ParametricHMM(binomial, [0.3, 0.6]))
    np.testing.assert_allclose(result.standard_errors(), np.sqrt([0.09, 0.16]) / np.sqrt(20 * 1000), rtol=0.1)
