"""A batch fit on data as it really comes: which states are real, where sequences begin, and what an alphabet is."""

import numpy as np
import pandas as pd
import pytest

import hmmfast as hf
from messy import STICKY, accuracy, chain


@pytest.mark.parametrize("unit", [1, 1e-4])
@pytest.mark.parametrize("kind", ["off reads zero", "whole numbers", "saturates", "one column is off"])
def test_a_state_may_read_one_value(kind, unit, rng):
    states = chain(rng, 2, 3000)
    y = {
        "off reads zero": np.where(states, rng.normal(120, 8, 3000), 0),
        "whole numbers": np.round(np.where(states, rng.normal(60, 8, 3000), rng.normal(5, 0.1, 3000))),
        "saturates": np.minimum(np.where(states, rng.normal(130, 5, 3000), rng.normal(50, 10, 3000)), 100),
        "one column is off": np.column_stack([states * rng.normal(9, 1, 3000), rng.normal(0, 1, 3000)]),
    }[kind] * unit
    table = hf.select(y, range(1, 4))
    assert table.best.model.n_states == 2 and table.best.converged
    assert accuracy(table.best.model.viterbi(y).states, states) > 0.98


@pytest.mark.parametrize("family", ["multivariate_gaussian", "gaussian_mixture", "autoregressive"])
def test_every_normal_family_finds_the_state_that_is_off(family, rng):
    states = chain(rng, 2, 2000)
    y = states[:, None] * rng.normal(50, 5, (2000, 2))
    y = y[:, 0] if family == "autoregressive" else y
    assert accuracy(hf.fit(y, 2, family).model.viterbi(y).states, states) > 0.98


def test_rounding_does_not_earn_a_state_for_each_value(rng):
    y = np.round(6 * chain(rng, 2, 2000) + rng.normal(0, 0.8, 2000))
    assert hf.select(y, range(1, 6)).best.model.n_states == 2


@pytest.mark.parametrize("seed", range(5))
def test_states_that_take_turns_are_found(seed):
    truth = hf.HMM([[0.98, 0.02, 0], [0, 0, 1], [0.03, 0.97, 0]], hf.Gaussian([-8, 0, 0.5], [1, 0.6, 1.2]))
    y = truth.sample(400, seed).observations
    assert hf.fit(y, 3, initial="free").log_likelihood > hf.fit(y, truth, initial="free").log_likelihood - 0.01


def test_a_glitch_does_not_spoil_a_level():
    rng = np.random.default_rng(2)
    y = np.r_[rng.normal(0, 1, 30), rng.normal(6, 1, 30), 40.0]
    result = hf.fit(y, 3)
    assert result.model.emission.variances[result.model.viterbi(y).states[:60]].max() < 2.25
    assert not result.converged and "handful" in result.reason


@pytest.mark.parametrize("seed", range(4))
def test_a_spike_on_a_few_close_points_does_not_win(seed):
    y = np.random.default_rng(seed).normal(size=60)
    y[[10, 30, 50]] = 0.5 + 1e-5 * np.arange(3)
    result = hf.fit(y, 2)
    assert result.model.emission.variances.min() > 1e-3
    assert hf.select(y, range(1, 4)).best.model.n_states == 1


def test_a_loud_beginning_does_not_set_the_floor(rng):
    quiet = 0.05 * chain(rng, 2, 20_000) + rng.normal(0, 0.01, 20_000)
    y = np.r_[rng.normal(0, 1e4, 5000), quiet]
    assert np.sort(hf.fit(y, 3).model.emission.variances)[:2] == pytest.approx(1e-4, rel=0.1)


@pytest.mark.parametrize("emission", [hf.Gaussian([9, 9], [5, 5]), hf.Poisson([9, 9])], ids=["gaussian", "poisson"])
def test_states_that_start_alike_are_parted(emission, rng):
    states = chain(rng, 2, 500)
    y = rng.poisson(np.array([3, 15])[states])
    result = hf.fit(y, hf.HMM(STICKY, emission))
    assert result.converged and accuracy(result.model.viterbi(y).states, states) > 0.98


def test_components_that_start_alike_are_parted(rng):
    y = 20.0 * chain(rng, 2, 2000) + rng.choice([-3, 3], 2000) + rng.normal(size=2000)
    twins = hf.GaussianMixture(np.full((2, 2), 0.5), [[[0], [0]], [[20], [20]]], np.full((2, 2, 1), 10.0))
    means = hf.fit(y, hf.HMM(STICKY, twins)).model.emission.means
    assert np.sort(means.ravel()) == pytest.approx([-3, 3, 17, 23], abs=0.3)


def test_an_empty_state_is_put_to_use(rng):
    states = chain(rng, 3, 600, 0.95)
    y = rng.normal(4.0 * states)
    result = hf.fit(y, hf.HMM(0.85 * np.eye(3) + 0.05, hf.Gaussian([0, 4, 1000], [1, 1, 1])))
    assert result.converged and accuracy(result.model.viterbi(y).states, states) > 0.97


def test_an_empty_state_that_has_no_job_is_reported(rng):
    y = rng.normal(4.0 * chain(rng, 2, 600, 0.95))
    result = hf.fit(y, hf.HMM(0.85 * np.eye(3) + 0.05, hf.Gaussian([0, 4, 1000], [1, 1, 1])))
    assert not result.converged and "state 2 is empty" in result.reason


def test_many_correlated_columns():
    rng = np.random.default_rng(0)
    transition = 0.95 * np.eye(3) + 0.05 * rng.dirichlet(np.ones(3), 3)
    y, states = hf.HMM(transition, hf.MultivariateGaussian(rng.normal(0, 0.3, (3, 100)), np.eye(100))).sample(3000, 0)
    assert accuracy(hf.fit(y, 3, "multivariate_gaussian").model.viterbi(y).states, states) > 0.95


def test_more_columns_than_steps_give_a_model_that_is_not_called_converged(rng):
    y = rng.normal(size=(20, 30))
    result = hf.fit(y, 2, "multivariate_gaussian")
    assert np.isfinite(result.model.log_likelihood(y)) and not result.converged


def test_a_fitted_model_reads_data_that_begins_in_another_state(rng):
    y = rng.normal(np.repeat([0, 8, 0, 8], 100))
    default, free = hf.fit(y, 2), hf.fit(y, 2, initial="free")
    assert default.model.filter([6.5]).filtered[0, 1] > 0.99
    assert default.model.initial == pytest.approx([0.75, 0.25])
    assert free.model.initial == pytest.approx([1, 0], abs=1e-9)
    assert default.log_likelihood == pytest.approx(default.model.log_likelihood(y), abs=1e-9)
    assert free.log_likelihood - default.log_likelihood == pytest.approx(np.log(4 / 3), abs=1e-6)


def test_many_sequences_still_teach_the_initial_law():
    truth = hf.HMM(STICKY, hf.Gaussian([0, 8], 1), [0.9, 0.1])
    y = [truth.sample(10, seed).observations for seed in range(500)]
    assert hf.fit(y, 2).model.initial[1] == pytest.approx(np.mean([part[0] > 4 for part in y]), abs=1e-3)


@pytest.mark.parametrize("alphabet", [[200, 204, 301, 404, 500, 503], [-7, -1, 0, 5, 10**9, 10**15]])
def test_codes_that_never_occur_are_not_parameters(alphabet):
    probs = np.full((3, 6), 0.05) + 0.35 * np.kron(np.eye(3), [1, 1])
    y = hf.HMM(0.94 * np.eye(3) + 0.02, hf.Categorical(probs)).sample(600, rng=0).observations
    codes = np.array(alphabet)[y]
    best, plain = hf.select(codes, range(1, 5), family="categorical").best, hf.fit(y, 3, "categorical")
    assert list(best.model.emission.symbols) == alphabet
    assert (best.n_parameters, best.log_likelihood) == (plain.n_parameters, plain.log_likelihood)
    np.testing.assert_array_equal(best.model.viterbi(codes).states, plain.model.viterbi(y).states)


def test_a_list_of_words_is_not_split_into_letters():
    words = ["rest", "run", "rest", "swim", "swim", "run", "rest", "rest", "run", "swim"]
    with pytest.raises(ValueError, match=r"np.array\(y\).*symbols="):
        hf.fit(words, 2, "categorical")
    for result in (hf.fit(np.array(words), 2), hf.fit(words, 2, symbols=["rest", "run", "swim"])):
        assert result.n_observations == len(words)


@pytest.mark.parametrize("kind", ["numbers", "bins"])
def test_a_pandas_categorical_holds_labels(kind, rng):
    values = pd.Series(rng.choice([10, 20, 30], 300))
    y = values.astype("category") if kind == "numbers" else pd.cut(values, 3)
    result = hf.fit(y, 2)
    assert isinstance(result.model.emission, hf.Categorical)
    assert result.model.log_likelihood(y) == pytest.approx(result.log_likelihood)


def test_with_every_state_known_a_fit_is_a_count(rng):
    states = chain(rng, 4, 5000, 0.9)
    y = rng.normal(0.1 * states)
    result = hf.fit(y, 4, known_states=states)
    counts = np.zeros((4, 4))
    np.add.at(counts, (states[:-1], states[1:]), 1)
    assert result.converged and len(result.history) < 10
    np.testing.assert_allclose(result.model.transition, counts / counts.sum(axis=1, keepdims=True), atol=1e-12)
    np.testing.assert_allclose(result.model.emission.means, [y[states == k].mean() for k in range(4)], atol=1e-12)
    np.testing.assert_allclose(result.model.emission.variances, [y[states == k].var() for k in range(4)], atol=1e-12)


def test_a_one_way_chain_does_not_begin_at_its_end():
    one_way, emission = [[0.95, 0.05, 0], [0, 0.95, 0.05], [0, 0, 1]], hf.Gaussian([0, 4, 8], 1)
    with pytest.raises(ValueError, match="initial"):
        hf.HMM(one_way, emission)
    model, y = hf.HMM(one_way, emission, [1, 0, 0]), [0, 0.1, 4, 4.2, 8, 8.1]
    assert model.viterbi(y).states.tolist() == [0, 0, 1, 1, 2, 2]
    with pytest.raises(ValueError, match="initial"):
        hf.fit(y, model, initial="stationary")
