"""Fits with inputs as they really come: in any units, collinear, separating, or missing."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hmmfast as hf
from crossed_models import given, inputs_for, model_of, request_for

LENGTH = 1500
TRUTH = hf.HMM(
    hf.Linear([[0, -3], [-3, 0]], [[[0, 0], [1, 0]], [[-1, 0.5], [0, 0]]]),
    hf.Gaussian(hf.Linear([0, 3], [[1, 0], [-1, 0.5]]), [1, 2]),
)
X = np.random.default_rng(0).normal(size=(LENGTH, 2))
Y, STATES = TRUTH.sample(LENGTH, 0, inputs=X)
FRAME = pd.DataFrame({"y": Y, "a": X[:, 0], "b": X[:, 1]})
ON_ALL = {"transition": None, "means": None}


def errors_of(result):
    return pd.Series(result.standard_errors(), result.model.parameter_names)


@pytest.fixture(scope="module")
def plain():
    return hf.fit(Y, 2, inputs=X, on=ON_ALL)


@pytest.mark.parametrize(("scales", "origins"), [([1e9, 1e-9], [1e12, 0]), ([1, 60], [2000, 1.7e9])])
def test_the_units_of_inputs_change_nothing(plain, scales, origins):
    result = hf.fit(Y, 2, inputs=X * scales + origins, on=ON_ALL)
    assert result.converged
    assert result.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-4)
    assert_allclose(result.model.transition.slopes * scales, plain.model.transition.slopes, atol=2e-3)
    slopes = errors_of(result).filter(like="slopes").to_numpy().reshape(-1, 2) * scales
    assert_allclose(slopes.ravel(), errors_of(plain).filter(like="slopes"), rtol=0.01)


def test_collinear_inputs_are_named(plain):
    result = hf.fit(Y, 2, inputs=np.column_stack([X, X @ [1, 2]]), on=ON_ALL)
    errors = errors_of(result)
    assert result.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-4)
    assert np.abs(result.model.parameters).max() < 10
    assert "not identified are transition.slopes[0, 1, 0]" in result.reason and "collinear" in result.reason
    assert np.isinf(errors.filter(like="slopes")).all()
    assert_allclose(errors.filter(like="intercepts"), errors_of(plain).filter(like="intercepts"), rtol=0.01)


def test_a_constant_input_leaves_the_other_slopes_identified():
    errors = errors_of(hf.fit(Y, 2, inputs=np.column_stack([X[:, 0], np.ones(LENGTH)]), on={"means": None}))
    unbounded = ["means.intercepts[0]", "means.intercepts[1]", "means.slopes[0, 1]", "means.slopes[1, 1]"]
    assert list(errors.index[np.isinf(errors)]) == unbounded


def test_perfect_separation_is_named():
    result = hf.fit(Y, 2, inputs=np.column_stack([X, STATES]), on={"transition": [2], "means": [0, 1]})
    errors = errors_of(result)
    assert np.isfinite(result.model.parameters).all()
    assert "perfect separation" in result.reason
    assert np.isinf(errors.filter(like="transition")).all() and (errors.filter(like="means") < 0.1).all()
    choices = hf.fit(X[:, 0] > 0, 1, "bernoulli", inputs=X, on={"probs": None})
    assert np.isfinite(choices.model.parameters).all() and "perfect separation" in choices.reason


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1e-6, 0), (86400e9, 1.6e18)])
def test_even_times_give_the_plain_chain(unit, origin):
    result = hf.fit(Y, 2, inputs=origin + unit * np.arange(LENGTH), time=0)
    assert result.log_likelihood == pytest.approx(hf.fit(Y, 2).log_likelihood, abs=1e-5)


def test_known_states_give_least_squares():
    means = hf.fit(Y, 2, inputs=X, on=ON_ALL, known_states=STATES).model.emission.means
    for state in 0, 1:
        design = np.column_stack([np.ones(LENGTH), X])[state == STATES]
        want = np.linalg.lstsq(design, Y[state == STATES])[0]
        assert_allclose([means.intercepts[state], *means.slopes[state]], want, atol=1e-6)


def test_fixed_coefficients_stay():
    model = hf.fit(Y, TRUTH, inputs=X, fixed=["transition", "means.slopes"]).model
    assert_allclose(model.transition.slopes, TRUTH.transition.slopes, rtol=0)
    assert_allclose(model.emission.means.slopes, TRUTH.emission.means.slopes, rtol=0)
    assert 0 < np.abs(model.emission.means.intercepts - [0, 3]).max() < 0.2


def test_select_finds_the_number_of_states():
    table = hf.select(FRAME, [1, 2, 3], on={"means": ["a", "b"], "transition": ["a"]})
    assert table.best.model.n_states == 2
    assert table.best.model.columns == ("y",)


def test_parameters_that_several_families_have_get_their_positions():
    frame = FRAME.assign(z=np.exp(Y))
    result = hf.fit(frame, 2, {"y": "gaussian", "z": "gamma"}, on={"z.means": ["a"]}, restarts=0)
    assert {"means_0[0]", "means_1.slopes[0, 0]", "shapes[0]"} <= set(result.model.parameter_names)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"on": {"mean": ["a"]}}, "on has 'mean'.*the choices are 'transition', 'initial', 'means'"),
        ({"on": {"means": ["A"]}}, "the input 'A', which is not there.*the columns are 'y', 'a', 'b'"),
        ({"on": {"transition": ["a"]}, "time": "b"}, "time= and on=.*cannot be combined"),
        ({"on": {"initial": ["a"]}, "initial": "stationary"}, '"stationary" and on=.*cannot be combined'),
        ({"time": "a"}, r"the input 'a' is .* \(row \d+\).*times must not go backwards"),
        ({"inputs": X}, "inputs is given, but nothing depends on them"),
        ({"on": {"means": [0]}, "inputs": X[1:]}, "inputs has 1499 rows, but y has 1500"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(ValueError, match=message):
        hf.fit(FRAME, 2, {"y": "gaussian"}, **options)


@pytest.mark.parametrize("method", ["newton", "blocks"])
@pytest.mark.parametrize(
    ("chain", "family"), [("linear", "regression"), ("rates", "gaussian"), ("linear", "hamilton"), ("linear", "glm")]
)
def test_one_pass_comes_close_to_the_maximum(chain, family, method):
    truth = model_of(chain, family)
    keywords = given(truth, inputs_for(60_000))
    y = truth.sample(60_000, 0, **keywords).observations
    batch = hf.fit(y, truth, **keywords)
    estimator = hf.RecursiveEstimator(2, method=method, **request_for(chain, family))
    estimator.update(y, **keywords)
    assert batch.log_likelihood - estimator.model.log_likelihood(y, **keywords) < len(truth.parameters)
    assert_allclose(estimator.standard_errors() / batch.standard_errors(), 1.2, atol=0.2)
