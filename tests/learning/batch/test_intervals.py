"""Covariances, intervals and derived quantities, and how a fit is shown."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import crossed_models
import hmmfast as hf
import intervals
import shipped_series

STICKY = [[0.9, 0.1], [0.2, 0.8]]
Z = special.ndtri(0.975)


def refitted(model, length=500, **options):
    return hf.fit(model.sample(length, 0).observations, model, **options)


def test_the_fed_funds_stays_have_the_errors_that_statas_imply():
    result = hf.fit(shipped_series.series("fedfunds"), 2, shared_variance=True, initial="stationary")
    leaving, errors = np.array([1 - 0.9820939, 0.0503587]), np.array([0.0104002, 0.0268434])
    stays = result.derive(lambda model: model.mean_durations)
    assert_allclose(stays.estimate, 1 / leaving, rtol=1e-4)
    assert_allclose(stays.std_error, errors / leaving**2, rtol=1e-3)
    ends = special.expit(special.logit(leaving) + np.outer([Z, -Z], errors / leaving / (1 - leaving)))
    assert_allclose([stays.lower, stays.upper], 1 / ends, rtol=1e-3)
    assert_allclose(result.to_frame()[["upper", "lower"]][:2].T, ends, rtol=1e-3)


@pytest.mark.parametrize(
    ("chain", "family"),
    [("constant", family) for family in crossed_models.FAMILIES] + [("linear", "mixed"), ("rates", "hamilton")],
)
def test_the_covariance_inverts_the_hessian_and_derive_agrees(chain, family):
    truth = crossed_models.model_of(chain, family)
    given = crossed_models.given(truth, crossed_models.inputs_for(900))
    y = truth.sample(900, 1, **given).observations
    result = hf.fit(y, truth, initial="stationary", **given)
    model, table, covariance = result.model, result.to_frame(), result.covariance()
    assert_allclose(np.sqrt(covariance.diagonal()), result.standard_errors())
    assert ((table.lower < table.estimate) & (table.estimate < table.upper)).all()

    # A step along a column of the covariance changes the gradient in that parameter alone.
    errors = result.standard_errors()
    step = 0.01 * covariance[-1] / errors[-1]
    below, above = (model.with_parameters(model.parameters + side * step).gradient(y, **given) for side in (-1, 1))
    assert_allclose((below - above) / 0.02 * errors, np.eye(len(errors))[-1], atol=5e-3)

    weights = np.cos(np.arange(len(errors))) / errors
    combined = result.derive(lambda model: weights @ model.parameters)
    assert combined.std_error == pytest.approx(np.sqrt(weights @ covariance @ weights), rel=1e-3)
    assert np.ndim(combined.lower) == 0 and combined.lower < combined.estimate < combined.upper


def test_intervals_cover_about_as_often_as_they_say():
    """bench/intervals.py has more models and replicates."""
    of_parameters, derived = intervals.hits(intervals.CASES["Gaussian; mean stays"], 200)
    assert 0.93 < of_parameters.mean() < 0.97 and 0.92 < derived.mean() < 0.98


def test_an_event_never_seen_gets_the_exact_limit():
    states = np.repeat([0, 1], 200)
    result = hf.fit(states * np.random.default_rng(0).poisson(5, 400), 2, "poisson", known_states=states)
    rows = result.to_frame().loc[["rates[0]", "transition[1, 0]"]]
    assert (rows.lower == 0).all()
    assert_allclose(rows.upper, -np.log(0.025) / 200, rtol=0.02)
    stay = result.derive(lambda model: model.transition[1, 1])
    assert stay.upper <= 1 and stay.lower == pytest.approx(1 - rows.upper.iloc[1])


def test_a_boundary_with_hardly_any_slope_takes_its_error_from_the_curvature():
    """Counts just short of the share of zeros that Poisson's law gives them."""
    y = np.repeat(np.arange(6), [367, 369, 183, 62, 15, 4])
    result = hf.fit(y, hf.HMM([[1.0]], hf.ZeroInflated([1e-12], hf.Poisson([1.0]))))
    zero, error = result.model.parameters[0], result.standard_errors()[0]
    assert zero < 1e-5
    held = hf.fit(y, result.model.with_parameters([error, 1]), fixed="zero_probs")
    assert result.log_likelihood - held.log_likelihood == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize(
    ("emission", "name"),
    [
        (hf.Beta([0.02, 0.97], [3, 3]), "means"),
        (hf.ZeroInflated(0.9, hf.Gamma([1, 50], 5)), "zero_probs"),
        (hf.Bernoulli([[0.03] * 3, [0.97] * 3]), "probs"),
    ],
)
def test_fractions_stay_between_zero_and_one(emission, name):
    table = refitted(hf.HMM(STICKY, emission), 60).to_frame(level=0.9999).filter(like=name, axis=0)
    assert len(table) and (table.lower >= 0).all() and (table.upper <= 1).all()
    assert ((table.estimate - 3.9 * table.std_error < 0) | (table.estimate + 3.9 * table.std_error > 1)).any()


def test_a_correlation_near_one_stays_under_it():
    model = hf.HMM([[1.0]], hf.MultivariateGaussian([[0, 0]], [[[1, 0.9995], [0.9995, 1]]]))
    found = refitted(model, 30).derive(intervals.correlations)
    fishers = np.tanh(np.arctanh(found.estimate) + np.array([[-Z], [Z]]) / np.sqrt(30))
    assert_allclose(1 - np.array([found.lower, found.upper]), 1 - fishers, rtol=0.1)


def test_an_angles_interval_is_an_arc_through_pi():
    result = refitted(hf.HMM([[1.0]], hf.VonMises([np.pi], [1.0])), 200)
    row, derived = result.to_frame().iloc[0], result.derive(lambda model: model.emission.means[0])
    assert max(-row.lower, row.upper) > np.pi and row.upper - row.lower < 0.5
    assert_allclose(derived, row, rtol=1e-4)


def test_what_is_fixed_or_open_says_so():
    x = np.random.default_rng(0).normal(size=(400, 1)).repeat(2, axis=1)
    start = hf.HMM(STICKY, hf.Gaussian(hf.Linear([0, 5], np.ones((2, 2))), [1, 1]))
    result = hf.fit(start.sample(400, 0, inputs=x).observations, start, inputs=x, fixed="variances")
    table, covariance = result.to_frame(), result.covariance()
    assert table.iloc[-1].tolist() == [1, 0, 1, 1] and not np.nan_to_num(covariance[-1]).any()
    assert table.loc["means.slopes[0, 0]"].tolist()[1:] == [np.inf, -np.inf, np.inf] and np.isnan(covariance[4, 0])
    assert result.derive(lambda model: model.emission.means.slopes[0, 0]).std_error == np.inf
    total = result.derive(lambda model: model.emission.means.slopes.sum(axis=1))
    assert (total.lower < 2).all() and (total.upper > 2).all() and (total.std_error < 0.2).all()


def test_one_sequence_says_little_of_the_first_state():
    first = refitted(hf.HMM(STICKY, hf.Gaussian([0, 9], 1)), initial="free").derive(lambda model: model.initial)
    assert (first.lower >= 0).all() and (first.upper <= 1).all() and (first.upper - first.lower > 0.5).all()


def test_theta_stays_where_build_accepts_it():
    def build(theta):
        return hf.HMM([[1 - theta[0], theta[0]], [theta[0], 1 - theta[0]]], hf.Poisson([theta[1], 20]))

    y = np.random.default_rng(0).poisson(np.repeat([2, 20], 100))
    result = hf.fit(y, hf.ParametricHMM(build, [0.1, 2.0], names=["leave", "rate"]))
    table = result.to_frame()
    assert table.index.tolist() == ["leave", "rate"] and 0 <= table.lower["leave"] < 1e-4
    assert table.upper["rate"] == pytest.approx(table.estimate["rate"] + Z * table.std_error["rate"])
    doubled = result.derive(lambda model: 2 * model.emission.rates[0])
    assert_allclose(doubled, 2 * table.loc["rate"], rtol=1e-5)
    assert_allclose(np.sqrt(result.covariance().diagonal()), table.std_error)


def test_rows_have_the_names_of_columns_inputs_and_symbols():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 4)), columns=["a", "b", "c", "wind"]).assign(
        k=rng.choice(["<x>", "y"], 200)
    )
    family = {("a", "b"): "multivariate_gaussian", "c": "gaussian", "k": "categorical"}
    result = hf.fit(frame, 2, family, on={"c.means": ["wind"], "transition": ["wind"]}, restarts=0)
    names = result.to_frame().index
    wanted = "transition.slopes[1, 0, wind]", "means_0[1, b]", "covariances[0, b, a]", "c.means.slopes[1, wind]"
    assert {*wanted, "c.variances[0]", "k.probs[1, <x>]"} <= set(names) and names.is_unique
    assert "means_1.slopes[1, 0]" in result.model.parameter_names
    assert all(name in result.summary() for name in names)
    html = result._repr_html_()
    assert "k.probs[1, &lt;x&gt;]" in html and "upper 95%" in html and html.count("<tr>") == 1 + len(names)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(result)).to_frame(), result.to_frame())


def test_a_notebook_does_not_wait_for_the_errors_of_a_large_fit():
    model = hf.HMM(np.full((8, 8), 1 / 8), hf.Poisson(1 + np.arange(8 * 300).reshape(8, 300) % 7))
    result = refitted(model, 2000, max_iter=1)
    assert "std. error" not in result._repr_html_() and "2,396 more rows" in result._repr_html_()


def test_derive_keeps_shapes_and_names_its_faults():
    result = refitted(hf.HMM(STICKY, hf.Poisson([1, 9])))
    matrix = result.derive(lambda model: model.transition)
    assert matrix.upper.shape == (2, 2) and matrix.to_frame().loc[(0, 1), "upper"] == pytest.approx(
        result.to_frame().upper.iloc[0]
    )
    assert result.derive(lambda model: model.transition, 0.5).upper[0, 1] < matrix.upper[0, 1]
    with pytest.raises(TypeError, match="must return a real number"):
        result.derive(lambda model: model.emission)
    with pytest.raises(TypeError, match="lambda model"):
        result.derive("means")
    with pytest.raises(ValueError, match="level is 95"):
        result.to_frame(95)
