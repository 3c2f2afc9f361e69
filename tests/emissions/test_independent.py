"""Independent, against the sum of its parts' densities and against families that have several columns."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hmmfast as hf
import reference
from own_families import STICKY, Bare, Normal, ZeroInflatedGamma, assert_same_inference, with_gaps

MEANS, RATES = np.array([[0.0, 1], [2, -1], [4, 3]]), np.array([1.0, 4, 9])
PROBS = np.array([[0.7, 0.3, 0], [0.2, 0.5, 0.3], [0.1, 0.2, 0.7]])
COMPILED = (hf.Poisson(RATES), hf.Gaussian(MEANS, 1.5), hf.Categorical(PROBS))
WIDE = (
    hf.Multinomial(PROBS, 6),
    hf.MultivariateGaussian(MEANS, [[1, 0.5], [0.5, 2]]),
    hf.GaussianMixture([[0.4, 0.6]] * 3, MEANS + np.array([-4, 4]), np.ones((3, 2))),
)
MIXED = (hf.Categorical(PROBS), hf.Distribution(stats.gamma, a=RATES, scale=2), WIDE[1], Normal(RATES, 2))
each_mix = pytest.mark.parametrize("parts", [COMPILED, WIDE, MIXED], ids=["compiled", "wide", "mixed"])


def drawn(parts, length, transition=STICKY):
    model, rng = hf.HMM(transition, hf.Independent(*parts)), np.random.default_rng(0)
    return model, with_gaps(model.sample(length, rng).observations, rng)


@each_mix
@pytest.mark.parametrize("length", [5, 9000])
def test_densities_add(parts, length):
    model, y = drawn(parts, length)
    widths = [part.sample(np.zeros(1, np.int32), np.random.default_rng(0)).size for part in parts]
    columns = np.hsplit(y, np.cumsum(widths)[:-1])
    table = sum(hf.Independent(part).log_density(own) for part, own in zip(parts, columns, strict=True))
    assert_same_inference(model, hf.HMM(STICKY, hf.Precomputed()), y, table)
    decoder = hf.Decoder(model)
    np.testing.assert_array_equal([*decoder.update(y), *decoder.finish()], model.viterbi(y).states)


@each_mix
def test_derivatives(parts):
    model, y = drawn(parts, 400)
    expected = reference.finite_differences(lambda moved: moved.log_likelihood(y, [100] * 4), model)
    np.testing.assert_allclose(model.gradient(y, [100] * 4), expected, rtol=1e-5, atol=1e-4)
    np.testing.assert_allclose(model.tangent(y, [100] * 4).scores.sum(axis=0), expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("n", [3, 70, 600])
def test_it_equals_a_family_of_several_columns(n):
    rng = np.random.default_rng(n)
    means, transition = rng.normal(0, 9, (n, 3)), rng.dirichlet(np.ones(n), n)
    whole = hf.HMM(transition, hf.Gaussian(means, np.ones((n, 3))))
    parts = hf.Independent(hf.Gaussian(means[:, 0], 1), hf.Independent(hf.Gaussian(means[:, 1:], 1)))
    y = with_gaps(whole.sample(720, rng).observations, rng)
    assert_same_inference(hf.HMM(transition, parts), whole, y, lengths=[80] * 9)
    np.testing.assert_allclose(hf.HMM(transition, parts).pseudo_residuals(y[:9]), whole.pseudo_residuals(y[:9]))


def test_each_column_has_its_own_parts_residuals():
    parts = hf.Multinomial(PROBS[1:2], 6), hf.Categorical(PROBS[1:2])
    model, y = drawn(parts, 200, [[1]])
    alone = [hf.HMM([[1]], part).pseudo_residuals(own) for part, own in zip(parts, np.hsplit(y, [3]), strict=True)]
    np.testing.assert_allclose(model.pseudo_residuals(y), np.hstack(alone))


def test_ties_between_columns_of_symbols_stay_exact():
    for first, second in ((0.9, 0.4), (0.6, 0.6)), ((0.6, 0.6), (0.9, 0.4)):
        columns = (hf.Categorical([[p, 1 - p], [q, 1 - q]]) for p, q in zip(first, second, strict=True))
        assert not hf.HMM(np.full((2, 2), 0.5), hf.Independent(*columns)).viterbi(np.zeros((9, 2))).states.any()


@each_mix
def test_a_fit_reaches_the_maximum(parts):
    truth, y = drawn(parts, 900)
    result = hf.fit(y, truth.with_parameters(0.8 * truth.parameters), initial="stationary")
    model, errors = result.model, result.standard_errors()
    assert result.converged
    assert result.n_parameters == len(model.parameters) == len(truth.parameters)
    assert (np.abs(model.parameters - truth.parameters) < 4 * errors).all()
    covariance = np.linalg.inv(-reference.finite_differences(lambda moved: moved.gradient(y), model, 1e-4))
    np.testing.assert_allclose(errors, np.sqrt(covariance.diagonal()), rtol=5e-3)
    assert model.gradient(y) @ covariance @ model.gradient(y) < 1e-5


@pytest.mark.parametrize("parts", [COMPILED, MIXED], ids=["compiled", "mixed"])
def test_fixed_parameters_and_restarts(parts):
    truth, y = drawn(parts, 200)
    fixed = [truth.parameter_names[-1], truth.parameter_names[10]]
    result = hf.fit(y, truth, fixed=fixed, restarts=2, max_iter=20)
    is_fixed = np.isin(truth.parameter_names, fixed)
    np.testing.assert_array_equal(result.model.parameters == truth.parameters, is_fixed)
    assert result.log_likelihood > truth.log_likelihood(y)


def test_parts_that_have_no_number_of_states():
    truth, y = drawn((hf.Gaussian(RATES, 1), COMPILED[0]), 300)
    expected = hf.fit(y, truth, fixed=["means", "variances"])
    table = np.column_stack([hf.Gaussian(RATES, 1).log_density(y[:, 0]), y[:, 1]])
    for first, data in ((Bare(RATES), y), (hf.Precomputed(), table)):
        result = hf.fit(data, hf.HMM(STICKY, hf.Independent(first, COMPILED[0])))
        np.testing.assert_allclose(result.model.parameters[6:], expected.model.parameters[10:], rtol=1e-4)
        np.testing.assert_allclose(result.standard_errors()[6:], expected.standard_errors()[10:], rtol=1e-3)
    starts = (hf.Independent(Bare(RATES), Bare(RATES)), hf.Gaussian(np.c_[RATES, RATES], 1))
    own, compiled = (hf.fit(y, hf.HMM(STICKY, start), fixed="emission") for start in starts)
    assert own.log_likelihood == pytest.approx(compiled.log_likelihood, abs=1e-6)


def test_a_column_that_is_never_seen_keeps_its_parameters():
    truth, y = drawn((COMPILED[0], ZeroInflatedGamma(RATES, RATES, [0.1] * 3)), 300)
    y[:, 1] = np.nan
    result = hf.fit(y, truth)
    assert result.log_likelihood == pytest.approx(hf.fit(y[:, 0], hf.HMM(STICKY, COMPILED[0])).log_likelihood)
    np.testing.assert_array_equal(result.model.parameters[9:], truth.parameters[9:])
    assert np.isinf(result.standard_errors()[9:]).all()


@pytest.mark.parametrize("parts", [COMPILED, WIDE], ids=["compiled", "wide"])
@pytest.mark.parametrize("method", ["newton", "blocks"])
def test_the_recursive_estimator(parts, method, tmp_path):
    truth, y = drawn(parts, 60_000)
    start = truth.with_parameters(0.9 * truth.parameters)
    estimator, whole = (hf.RecursiveEstimator(start, method=method) for _ in range(2))
    estimator.update(y[:777])
    estimator.save(tmp_path / "estimator.json")
    estimator = hf.load(tmp_path / "estimator.json")
    estimator.update(y[777:])
    whole.update(y)
    np.testing.assert_array_equal(estimator.model.parameters, whole.model.parameters)
    assert (np.abs(estimator.model.parameters - truth.parameters) < 5 * estimator.standard_errors()).all()


def test_names_saving_and_pickling(tmp_path):
    model, y = drawn(MIXED, 20)
    stems = list(dict.fromkeys(name.partition("[")[0] for name in model.parameter_names))
    assert stems == ["transition", "probs", "a", "scale", "means_2", "covariances", "means_3", "variances"]
    assert pickle.loads(pickle.dumps(model)).log_likelihood(y) == model.log_likelihood(y)
    with pytest.raises(TypeError, match="Normal is not one of hmmfast's own classes"):
        model.save(tmp_path / "model.json")
    model, y = drawn(MIXED[:3], 20)
    model.save(tmp_path / "model.json")
    assert hf.load(tmp_path / "model.json").log_likelihood(y) == model.log_likelihood(y)


def test_a_column_of_labels():
    weather = ["sun", "rain", "snow"]
    model = hf.HMM(STICKY, hf.Independent(hf.Categorical(PROBS, weather), COMPILED[0]))
    coded, frame = drawn((COMPILED[2], COMPILED[0]), 1)[0], pd.DataFrame({"sky": ["rain", None], "count": [3, 5]})
    expected = coded.log_likelihood([[1, 3], [np.nan, 5]])
    assert model.log_likelihood(frame) == model.log_likelihood([["rain", 3], [None, 5]]) == expected
    assert hf.Filter(model).update(["rain", 3]).log_likelihood == coded.log_likelihood([[1, 3]])
    assert model.log_likelihood(model.sample(9, 0).observations) == coded.log_likelihood(
        coded.sample(9, 0).observations
    )
    with pytest.raises(ValueError, match="column 0 of y has symbol 'fog' at index 0"):
        model.filter([["fog", 3]])


@pytest.mark.parametrize(("parts", "message"), [(COMPILED, "a Poisson count"), (MIXED, "the 3 symbols allowed")])
def test_a_bad_observation_is_named_by_its_own_family(parts, message):
    model, y = drawn(parts, 20)
    y[7, 0] = 0.5
    with pytest.raises(ValueError, match=f"0.5 at index 7, column 0, but {message}"):
        model.log_likelihood(y)
    y[3, -2] = np.inf
    with pytest.raises(ValueError, match=f"index 3, column {y.shape[1] - 2}, but a Gaussian"):
        model.viterbi(y)


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"different numbers of states: \[3, 2\]"):
        hf.Independent(COMPILED[0], hf.Poisson([1, 2]))
    with pytest.raises(TypeError, match=r"emissions\[0\] must be a family"):
        hf.Independent(list(COMPILED))
    with pytest.raises(ValueError, match="takes 4 column"):
        drawn(COMPILED, 1)[0].filter(np.ones((5, 3)))
