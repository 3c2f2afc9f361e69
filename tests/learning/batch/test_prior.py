"""`prior=` against its definition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import crossed_models
import hmmfast as hf

STATES = np.repeat([0, 1, 0], [30, 20, 10])


def objective(model, y, inputs, count):
    """The log-likelihood and the prior's terms, by plain loops."""
    _, _, densities, _ = crossed_models.unrolled(model, y, inputs)
    depth = getattr(model.emission, "n_earlier_states", 0)
    steady = np.arange(2) * (2 ** (depth + 1) - 1)
    n_terms = len(y) - model.core.family.n_conditioned
    with np.errstate(divide="ignore"):
        moves = np.log(crossed_models.matrices_of(model, inputs)[1:]).mean(axis=(0, 2)).sum()
    log_likelihood = model.log_likelihood(y, **crossed_models.given(model, inputs))
    return log_likelihood + count * (densities[:, steady].sum() / n_terms + moves)


@pytest.mark.parametrize(
    ("chain", "family"),
    [("constant", family) for family in crossed_models.FAMILIES]
    + [(chain, family) for chain in ("linear", "rates") for family in ("gaussian", "hamilton", "scipy")],
)
def test_the_fit_maximises_the_likelihood_with_the_priors_terms(chain, family):
    truth = crossed_models.model_of(chain, family)
    inputs = crossed_models.inputs_for(120)
    given = crossed_models.given(truth, inputs)
    y = truth.sample(120, 0, **given).observations
    result = hf.fit(y, truth, prior=4, initial="stationary", **given)
    model = result.model
    assert result.log_likelihood == pytest.approx(model.log_likelihood(y, **given))
    assert result.history[-1] == pytest.approx(objective(model, y, inputs, 4))
    errors = np.minimum(result.standard_errors(), np.abs(model.parameters))
    step = 1e-3 * errors * np.cos(np.arange(len(errors)))
    below, above = (objective(model.with_parameters(model.parameters + own), y, inputs, 4) for own in (-step, step))
    assert abs(above - below) / 2e-3 < 5e-3


def test_with_known_states_it_is_a_count():
    y = np.random.default_rng(0).poisson(6 * STATES)
    model = hf.fit(y, 2, "poisson", known_states=STATES, prior=2).model
    assert_allclose(model.emission.rates, [2 * y.mean() / 42, (y.sum() + 2 * y.mean()) / 22], rtol=1e-6)
    assert_allclose(model.transition, [[39 / 41, 2 / 41], [2 / 22, 20 / 22]], rtol=1e-6)


def test_it_does_not_depend_on_units():
    y = np.random.default_rng(0).normal(3 * STATES)
    plain, scaled = (hf.fit(own, 2, prior=1, restarts=2).model for own in (y, 1e6 + 1e-3 * y))
    assert_allclose((scaled.emission.means - 1e6) / 1e-3, plain.emission.means, atol=1e-3)
    assert_allclose(scaled.emission.variances / 1e-6, plain.emission.variances, rtol=1e-3)


def test_a_strong_prior_gives_every_state_the_pooled_fit():
    y = np.random.default_rng(0).gamma(2 + 5 * STATES)
    pooled = hf.fit(y, 1, "gamma").model.emission
    model = hf.fit(y, hf.HMM([[0.9, 0.1], [0.1, 0.9]], hf.Gamma([1, 9], [1, 1])), prior=1e8).model
    assert_allclose([model.emission.means, model.emission.shapes], np.tile([pooled.means, pooled.shapes], 2), rtol=1e-4)
    assert_allclose(model.transition, 0.5, atol=1e-5)


def test_structural_zeros_stay():
    start = hf.HMM([[0.9, 0.1], [0, 1]], hf.Categorical([[0.5, 0.5, 0], [0.2, 0.3, 0.5]]), [1, 0])
    result = hf.fit([0, 1, 0, 0, 1, 2, 2, 1, 2], start, prior=1)
    assert result.converged and result.model.transition[1, 0] == result.model.emission.probs[0, 2] == 0


def test_it_bounds_a_separated_move():
    flag = np.arange(60.0) > 52
    options = {"inputs": flag, "on": {"transition": [0]}, "known_states": STATES}
    y = np.random.default_rng(0).normal(3 * STATES)
    assert np.isinf(hf.fit(y, 2, **options).standard_errors()).any()
    assert np.isfinite(hf.fit(y, 2, prior=1, **options).standard_errors()).all()


def test_gaps_in_an_autoregression_and_theta_take_it_too():
    truth = crossed_models.model_of("constant", "autoregressive")
    y = truth.sample(200, 0).observations
    y[[40, 41, 90]] = np.nan
    direct = hf.fit(y, truth, prior=10, initial="stationary")
    in_theta = hf.fit(y, hf.ParametricHMM(truth.with_parameters, truth.parameters), prior=10)
    assert_allclose(in_theta.model.parameters, direct.model.parameters, atol=2e-3)
    assert direct.log_likelihood < hf.fit(y, truth, initial="stationary").log_likelihood - 1


def test_many_sparse_columns_predict_better_with_it():
    rng = np.random.default_rng(0)
    truth = hf.HMM(0.9 * np.eye(4) + 0.025, hf.Poisson(rng.gamma(0.5, 0.1, (4, 60))))
    train, test = np.split(truth.sample(1200, 0).observations, [400])
    plain, drawn = (hf.fit(train, truth, prior=prior).model.log_likelihood(test) for prior in (0, 1))
    assert drawn > plain + 100


def test_repeated_patterns_of_marks_give_the_same_fit():
    truth = crossed_models.model_of("constant", "bernoulli")
    y = truth.sample(12_000, 0).observations
    by_patterns = hf.fit(y, truth, prior=500).model
    row_by_row = hf.fit(y, truth, prior=500, known_states=np.full(len(y), -1)).model
    assert_allclose(by_patterns.parameters, row_by_row.parameters, atol=1e-5)


@pytest.mark.parametrize("prior", [-1, np.inf, np.nan, "weak"])
def test_a_bad_prior_is_named(prior):
    with pytest.raises((TypeError, ValueError), match="prior"):
        hf.fit([1.0, 2, 3], 1, prior=prior)
