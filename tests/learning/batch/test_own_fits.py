"""Fits of families that are written in Python, against compiled twins and against the likelihood itself."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import hmmfast as hf
import reference
from own_families import STICKY, Bare, Normal, ZeroInflatedGamma, with_gaps

TWO, VAGUE = [[0.9, 0.1], [0.2, 0.8]], [[0.7, 0.3], [0.3, 0.7]]
RNG = np.random.default_rng(0)
DRAWN = hf.HMM(TWO, hf.Gaussian([0, 3], [1, 2])).sample(900, RNG)
Y = with_gaps(DRAWN.observations, RNG)


class Averaging(hf.Emission):
    """It has an M-step, and declares nothing else."""

    def __init__(self, means, variances):
        self.means, self.variances = np.asarray(means, float), np.asarray(variances, float)

    def log_density(self, y):
        return stats.norm.logpdf(y[:, None], self.means, np.sqrt(self.variances))

    def maximise(self, y, weights):
        means = y @ weights / weights.sum(axis=0)
        return {"means": means, "variances": (weights * (y[:, None] - means) ** 2).sum(axis=0) / weights.sum(axis=0)}


def assert_same_fit(result, expected, rtol=1e-3):
    assert result.converged
    assert result.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-6)
    assert result.n_parameters == expected.n_parameters
    np.testing.assert_allclose(result.model.parameters, expected.model.parameters, rtol=rtol)
    np.testing.assert_allclose(result.standard_errors(), expected.standard_errors(), rtol=rtol)


@pytest.mark.parametrize("family", [Normal, Averaging])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"initial": "stationary", "lengths": [400, 0, 500]},
        {"fixed": ["means[0]", "transition[0, 1]"]},
        {"fixed": "emission"},
        {"known_states": np.where(np.arange(900) % 9 == 0, DRAWN.states, -1)},
    ],
    ids=lambda options: next(iter(options), "plain"),
)
def test_it_agrees_with_the_compiled_family(family, options):
    fits = (hf.fit(Y, hf.HMM(VAGUE, kind([-1, 1], [4, 4])), **options) for kind in (family, hf.Gaussian))
    assert_same_fit(*fits)


@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e7)])
def test_a_shared_parameter_in_any_units(unit, offset):
    arguments = np.array([0, 1]) * unit + offset, 9 * unit**2
    assert_same_fit(*(hf.fit(Y * unit + offset, hf.HMM(VAGUE, kind(*arguments))) for kind in (Normal, hf.Gaussian)))


def test_a_family_without_parameters_has_its_transitions_fitted():
    expected = hf.fit(Y, hf.HMM(VAGUE, hf.Gaussian([0, 3], 1)), fixed="emission")
    result = hf.fit(Y, hf.HMM(VAGUE, Bare(np.array([0, 3]))))
    np.testing.assert_allclose(result.model.transition, expected.model.transition, rtol=1e-4)
    np.testing.assert_allclose(result.standard_errors(), expected.standard_errors()[:2], rtol=1e-3)


@pytest.mark.parametrize(
    ("truth", "start"),
    [
        (("gamma", {"a": [0.7, 9], "scale": [1, 2]}), {"a": [1, 2], "scale": [0.1, 30]}),
        (("vonmises", {"kappa": [1, 8], "loc": [3, 0.2]}), {"kappa": [0.3, 1], "loc": [2, -0.5]}),
        (("t", {"df": 3, "loc": [0, 5], "scale": [1, 2]}), {"df": 30, "loc": [-1, 1], "scale": [5, 5]}),
        (("nbinom", {"n": [2, 12], "p": [0.4, 0.3]}), {"n": [1, 5], "p": [0.5, 0.5]}),
        (("binom", {"n": 9, "p": [0.1, 0.6]}), {"n": 9, "p": [0.4, 0.5]}),
        (("weibull_min", {"c": [1, 4], "scale": [1, 6]}), {"c": [1, 1], "scale": [2, 3]}),
    ],
    ids=lambda case: case[0] if isinstance(case, tuple) else "",
)
def test_a_distribution_reaches_the_maximum(truth, start):
    true = hf.HMM(TWO, hf.Distribution(truth[0], **truth[1]))
    y = true.sample(1500, rng=2).observations
    result = hf.fit(y, hf.HMM(VAGUE, hf.Distribution(truth[0], **start)), initial="stationary")
    model, errors = result.model, result.standard_errors()
    assert result.converged
    assert result.log_likelihood == pytest.approx(model.log_likelihood(y), abs=1e-9)
    assert (np.abs(model.parameters - true.parameters) < 4 * errors).all()
    covariance = np.linalg.inv(-reference.finite_differences(lambda moved: moved.gradient(y), model, 1e-4))
    np.testing.assert_allclose(errors, np.sqrt(covariance.diagonal()), rtol=5e-3)
    assert model.gradient(y) @ covariance @ model.gradient(y) < 1e-5  # twice what Newton's method would still gain


@pytest.mark.parametrize("shape", [0.05, 2000])
def test_a_gamma_of_extreme_shape(shape):
    y = stats.gamma.rvs(shape, size=500, random_state=0)
    result = hf.fit(y, hf.HMM([[1]], hf.Distribution(stats.gamma, a=[3], scale=[7])))
    a, _, scale = stats.gamma.fit(y, floc=0)
    information = len(y) * np.array([[special.polygamma(1, a), 1 / scale], [1 / scale, a / scale**2]])
    assert result.converged
    np.testing.assert_allclose(result.model.parameters, [a, scale], rtol=1e-4)
    np.testing.assert_allclose(result.standard_errors(), np.sqrt(np.linalg.inv(information).diagonal()), rtol=5e-3)


def test_a_negative_binomial_comes_back_from_being_all_but_poisson():
    y = stats.nbinom.rvs(100, 0.7, size=1000, random_state=0)
    starts = (hf.Distribution(stats.nbinom, n=[n], p=[n / (n + 40)]) for n in (100, 1e7))
    near, far = (hf.fit(y, hf.HMM([[1]], start), max_iter=60) for start in starts)
    assert far.converged
    assert far.log_likelihood == pytest.approx(near.log_likelihood, abs=1e-6)


def test_a_maximum_on_a_bound_is_approached_from_inside():
    y = hf.HMM(TWO, ZeroInflatedGamma([1, 20], [1, 3], [0.2, 0])).sample(600, rng=0).observations
    free, held = (hf.fit(y, hf.HMM(VAGUE, ZeroInflatedGamma([2, 9], [2, 5], [0.1, mass]))) for mass in (0.1, 0))
    assert free.converged
    assert 0 < free.model.emission.zero_mass[1] < 1e-7
    assert held.model.emission.zero_mass[1] == 0
    assert free.log_likelihood == pytest.approx(held.log_likelihood, abs=1e-5)
    np.testing.assert_allclose(free.standard_errors()[:-1], held.standard_errors(), rtol=1e-3)


def test_a_density_with_a_kink():
    y = stats.laplace.rvs(3, 2, size=2001, random_state=0)
    result = hf.fit(y, hf.HMM([[1]], hf.Distribution(stats.laplace, loc=[0], scale=[1])))
    assert result.log_likelihood == pytest.approx(stats.laplace.logpdf(y, *stats.laplace.fit(y)).sum(), abs=1e-3)
    np.testing.assert_allclose(result.standard_errors(), 2 / np.sqrt(len(y)), rtol=0.2)


def test_a_support_that_moves_with_a_parameter():
    y = stats.expon.rvs(3, 2, size=500, random_state=0)
    result = hf.fit(y, hf.HMM([[1]], hf.Distribution(stats.expon, loc=[0], scale=[1])))
    np.testing.assert_allclose(result.model.parameters, stats.expon.fit(y), rtol=1e-5)
    assert "edge" in result.reason and not result.converged
    assert "no standard errors" in result.summary() and f"{y.min():.5g}" in result.summary()
    y = stats.gamma.rvs(4, 3, 2, size=500, random_state=0)
    result = hf.fit(y, hf.HMM([[1]], hf.Distribution(stats.gamma, a=[1.5], loc=0, scale=[1])))
    best = optimize.minimize(stats.gamma.nnlf, [4, 3, 2], (y,), "Nelder-Mead", options={"fatol": 1e-9})
    assert result.log_likelihood == pytest.approx(-best.fun, abs=1e-5)


def test_a_collapse_is_reported():
    y = np.append(RNG.normal(size=200), 40)
    result = hf.fit(y, hf.HMM(TWO, hf.Distribution(stats.norm, loc=[0, 39], scale=[1, 1])))
    assert not result.converged
    assert "collapsed" in result.reason


def test_restarts_leave_a_poor_start():
    y = hf.HMM(STICKY, hf.Gaussian([0, 4, 30], 1)).sample(400, rng=0).observations
    start = hf.HMM(STICKY, Normal([2, 29, 31], 1))
    best = hf.fit(y, 3, shared_variance=True).log_likelihood
    assert hf.fit(y, start, max_iter=30).log_likelihood < best - 50
    assert hf.fit(y, start, restarts=3).log_likelihood == pytest.approx(best, abs=1e-4)


def test_an_m_step_keeps_its_own_constraint():
    class Table(hf.Emission):
        def __init__(self, probs):
            self.probs = np.array(probs)

        def log_density(self, y):
            return np.log(self.probs.T[y.astype(int)])

        def maximise(self, y, weights):
            counts = weights.T @ np.eye(4)[y.astype(int)]
            return Table(counts / counts.sum(axis=1, keepdims=True))

    y = hf.HMM(TWO, hf.Categorical([[0.8, 0.2, 0, 0], [0.1, 0.3, 0.6, 0]])).sample(800, rng=0).observations
    probs = [[0.4, 0.2, 0.2, 0.2], [0.2, 0.2, 0.4, 0.2]]
    result, expected = (hf.fit(y, hf.HMM(VAGUE, kind(probs))) for kind in (Table, hf.Categorical))
    assert result.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-5)
    np.testing.assert_allclose(result.model.emission.probs.sum(axis=1), 1)


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        (None, TypeError, "return a dict of the new parameters, not None"),
        ({"sd": [1, 1]}, ValueError, "'sd', which is not one of the parameters"),
        ({"means": [1, 2, 3]}, ValueError, r"gave means the shape \(3,\)"),
        ({"variances": [1, -1]}, ValueError, "gave variances the value -1.0"),
        ({"means": [1, np.nan]}, ValueError, "gave means the value nan"),
    ],
)
def test_a_faulty_m_step_is_named(given, error, message):
    family = type("Faulty", (Normal,), {"maximise": lambda self, y, weights: given})
    with pytest.raises(error, match=message):
        hf.fit(Y, hf.HMM(TWO, family([0, 1], [1, 1])))


def test_a_parametric_model():
    def builder(family):
        return lambda theta: hf.HMM(TWO, family([theta[0], theta[0] + 3], np.exp([theta[1]] * 2)))

    assert_same_fit(*(hf.fit(Y, hf.ParametricHMM(builder(kind), [1, 1])) for kind in (Normal, hf.Gaussian)))


def test_an_unknown_name_is_sent_to_scipy():
    with pytest.raises(ValueError, match=r"or give a family of scipy\.stats"):
        hf.fit([1.0, 2.0, 3.0], 2, family="cauchy")
