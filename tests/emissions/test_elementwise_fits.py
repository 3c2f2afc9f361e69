"""The element-wise families start themselves, also on data that breaks their assumptions."""

import numpy as np
import pytest
from elementwise_cases import CASES, forms_of
from numpy.testing import assert_allclose
from scipy import optimize, stats

import hmmfast as hf
from family_models import with_gaps

PAIR = [[0.95, 0.05], [0.08, 0.92]]
NAMES = [name for name in CASES if name != "bernoulli"]  # whose one column cannot tell three states apart


def sample_of(emission, length=1500):
    return hf.HMM(PAIR, emission).sample(length, 1)


@pytest.mark.parametrize("name", CASES)
def test_it_starts_itself(name):
    model = CASES[name].model([np.column_stack([own, np.roll(own, 1)]) for own in CASES[name].parameters])
    y = with_gaps(model.sample(700, 0).observations, 0.05)
    result = hf.fit(y, 3, name, restarts=4)
    assert result.converged
    assert result.log_likelihood > hf.fit(y, model).log_likelihood - 1e-3


@pytest.mark.parametrize(
    "name", ["gamma", "student_t", "von_mises", "zero_inflated_poisson", "zero_inflated_negative_binomial"]
)
def test_a_fit_ends_where_the_gradient_vanishes_however_it_shares(name):
    for parameters in forms_of(CASES[name]):
        if name == "zero_inflated_poisson" and parameters[1].size == 1:
            continue  # only the zeros of one column would tell three states apart
        model = CASES[name].model(parameters)
        y = with_gaps(model.sample(3000, 0).observations, 0.05)
        result = hf.fit(y, model, initial="stationary")
        errors = result.standard_errors()
        assert result.converged
        assert result.model.parameter_names == model.parameter_names
        is_inside = np.abs(result.model.parameters) > 1e-6  # a probability may end at zero
        assert np.abs(result.model.gradient(y) * errors)[6:][is_inside[6:]].max() < 0.01
        changes = result.model.parameters - model.parameters
        changes = (changes + np.pi) % (2 * np.pi) - np.pi if name == "von_mises" else changes
        assert np.abs(changes / errors).max() < 4


@pytest.mark.parametrize("shape", [0.02, 0.5, 3, 40, 1e4, 1e8])
@pytest.mark.parametrize("mean", [1e-30, 1, 1e30])
def test_one_gamma_state_has_the_maximum_likelihood_estimates(shape, mean):
    y = hf.HMM([[1.0]], hf.Gamma([mean], [shape])).sample(500, 0).observations
    deviance = np.mean((ratios := y / y.mean()) - 1 - np.log(ratios))
    expected = 1 / (2 * deviance) + 1 / 6
    if shape < 1e4:
        expected = optimize.brentq(lambda k: np.log(k) - stats.loggamma.mean(k) - deviance, 1e-3, 1e3)
    emission = hf.fit(y, 1, "gamma").model.emission
    assert_allclose([emission.means[0], emission.shapes[0]], [y.mean(), expected], rtol=1e-6)


def test_select_finds_the_number_of_states():
    selection = hf.select(CASES["gamma"].model().sample(1500, 0).observations, range(1, 5), "gamma", restarts=4)
    assert selection.best.model.n_states == 3 and selection.best.converged
    assert (np.diff(selection.best.model.emission.means) > 0).all()


@pytest.mark.parametrize("name", ["gamma", "weibull", "log_normal", "student_t"])
def test_units_do_not_matter(name):
    y = sample_of(hf.Gamma([1, 6], [3, 9]), 500).observations
    heights = [hf.fit(y * unit, 2, name, restarts=2).log_likelihood + 500 * np.log(unit) for unit in (1, 1e-60, 1e60)]
    assert np.ptp(heights) < 1e-4


@pytest.mark.parametrize("name", ["gamma", "weibull", "log_normal", "student_t", "beta", "von_mises"])
def test_a_state_may_read_one_value(name):
    y, states = sample_of(hf.Beta([0.2, 0.7], 9), 600)
    result = hf.fit(np.where(states == 0, 0.3, y), 2, name, restarts=2)
    assert result.converged
    assert_allclose(result.model.viterbi(np.where(states == 0, 0.3, y)).states, states)


@pytest.mark.parametrize(
    ("name", "limit", "draw"),
    [
        ("negative_binomial", "poisson", lambda states, rng: rng.binomial(10, 0.3 + 0.5 * states)),
        ("zero_inflated_poisson", "poisson", lambda states, rng: 1 + rng.poisson(1 + 9 * states)),
        ("student_t", "gaussian", lambda states, rng: states + rng.random(len(states))),
    ],
)
def test_a_family_reaches_its_limit_in_a_batch_and_in_one_pass(name, limit, draw):
    y = draw(sample_of(hf.Poisson([1, 2]), 30_000).states, np.random.default_rng(0))
    result, simpler = hf.fit(y, 2, name, restarts=1), hf.fit(y, 2, limit, restarts=1)
    assert result.converged and len(result.history) < 60
    assert result.log_likelihood == pytest.approx(simpler.log_likelihood, abs=1e-3)
    assert_allclose(result.standard_errors()[:2], simpler.standard_errors()[:2], rtol=0.01)
    estimator = hf.RecursiveEstimator(2, name, method="newton")
    estimator.update(y)
    assert estimator.model.log_likelihood(y) > result.log_likelihood - len(result.model.parameters)


@pytest.mark.parametrize("inner", [hf.Poisson([3, 5]), hf.Weibull([0.2, 0.7], [5, 2]), hf.LogNormal([0, 1], [5, 2])])
@pytest.mark.parametrize("seed", range(2))
def test_a_state_of_zeros_does_not_collapse_onto_a_neighbours_value(inner, seed):
    y, states = sample_of(hf.ZeroInflated([1, 0.05], inner))
    result = hf.fit(y, 2, f"zero_inflated_{inner.family_name}", rng=seed)
    assert result.converged
    assert (result.model.viterbi(y).states == states).mean() > 0.97
    errors = dict(zip(result.model.parameter_names, result.standard_errors(), strict=True))
    assert all(error < 0.5 for name, error in errors.items() if "1" in name)


@pytest.mark.parametrize("value", [0, 1])
def test_twin_states_of_counts_are_told(value):
    assert "collapsed into one" in hf.fit(np.full(200, value), 2, "negative_binomial", restarts=1).reason


def test_angles_around_half_a_turn_and_uniform_ones():
    truth = hf.HMM(PAIR, hf.VonMises([np.pi, 0], [20, 0]))
    y = truth.sample(1500, 1).observations
    for angles in (y, y % (2 * np.pi)):
        result = hf.fit(angles, 2, "von_mises", restarts=2)
        emission = result.model.emission
        assert np.abs(emission.means).max() <= np.pi
        assert abs(emission.means[emission.concentrations.argmax()]) == pytest.approx(np.pi, abs=0.03)
        assert result.converged and result.log_likelihood > truth.log_likelihood(y)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("method", ["newton", "blocks"])
def test_one_pass_ends_near_the_maximum(name, method):
    model = CASES[name].model()
    y = with_gaps(model.sample(40_000, 0).observations, 0.02)
    estimator = hf.RecursiveEstimator(3, name, method=method)
    estimator.update(y)
    assert estimator.model.log_likelihood(y) > hf.fit(y, model, tol=0.01).log_likelihood - len(model.parameters)


@pytest.mark.parametrize("method", ["newton", "blocks"])
def test_one_pass_is_not_thrown_by_a_wild_value(method):
    model = CASES["gamma"].model()
    y = with_gaps(model.sample(80_000, 0).observations, 0.02)
    estimator = hf.RecursiveEstimator(3, "gamma", method=method)
    estimator.update(np.insert(y, 50_000, 1e12))
    result = hf.fit(y, model)
    assert estimator.model.log_likelihood(y) > result.log_likelihood - 2 * len(model.parameters)
    assert_allclose(estimator.standard_errors(), result.standard_errors(), rtol=0.6)


@pytest.mark.parametrize(
    ("family", "given"),
    [
        (stats.gumbel_r, {"loc": [0, 3], "scale": [1, 2]}),
        (stats.gumbel_r, {"loc": [1e-20, 1.3e-20], "scale": [1e-21, 2e-21]}),
        (stats.skewnorm, {"a": [3, -4], "loc": [0, 6], "scale": [1, 2]}),
        (stats.expon, {"scale": [1, 7]}),
        (stats.vonmises, {"kappa": [3, 5], "loc": [0, 3.1]}),
        (stats.geom, {"p": [0.5, 0.03]}),
    ],
)
def test_a_family_of_scipy_starts_itself(family, given):
    truth = hf.HMM(PAIR, hf.Distribution(family, **given))
    y = with_gaps(truth.sample(600, 0).observations, 0.02)
    result = hf.fit(y, 2, family, restarts=3)
    assert result.converged
    assert type(result.model.emission) is hf.Distribution
    assert result.model.parameter_names == truth.parameter_names
    assert result.log_likelihood > hf.fit(y, truth).log_likelihood - 1e-3


def test_a_family_of_scipy_beside_another_and_under_inputs():
    x = np.random.default_rng(0).normal(size=(600, 1))
    y = sample_of(hf.Independent(hf.Poisson([1, 6]), hf.Gaussian([0, 2], [1, 2])), 600).observations
    options = {"inputs": x, "on": {"transition": [0], "0.rates": [0]}, "restarts": 2}
    own, compiled = (hf.fit(y, 2, {0: "poisson", 1: family}, **options) for family in (stats.norm, "gaussian"))
    assert own.log_likelihood == pytest.approx(compiled.log_likelihood, abs=1e-4)


@pytest.mark.parametrize(
    ("family", "message"),
    [
        (stats.gamma, "y has 0.0 at index 1, but the gamma family takes values above 0"),
        (stats.expon, "y has -2.0 at index 2"),
        (stats.vonmises, "radians"),
        (stats.binom, "its n is a whole number"),
        (stats.uniform, "fit from a start model"),
    ],
)
def test_what_a_family_of_scipy_cannot_start_from(family, message):
    with pytest.raises(ValueError, match=message):
        hf.fit([1.0, 0, -2, 90], 2, family)
