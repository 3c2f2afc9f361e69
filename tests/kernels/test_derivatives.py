import itertools

import numpy as np
import pytest

import hmmfast as hf
from models import FAMILIES, PAPER, example
from reference import finite_differences


def test_reference_values():
    assert np.exp(PAPER.log_likelihood([0, 2])) == pytest.approx(31 / 400, rel=1e-14)
    result = PAPER.tangent([0, 2, 1])
    score = np.array([70, -10, -100, -130, 70, -30]) / 31
    np.testing.assert_allclose(result.predicted[2], np.array([153, 157]) / 310, rtol=1e-14)
    np.testing.assert_allclose(result.scores[:2].sum(axis=0), score, rtol=1e-13)
    np.testing.assert_allclose(PAPER.gradient([0, 2]), score, rtol=1e-13)
    np.testing.assert_allclose(
        result.derivative[2, 0], np.array([-6719, 3462, -7602, -8190, -2751, 1365]) / 4805, rtol=1e-13
    )


def assert_matches_finite_differences(model, y):
    result = model.tangent(y)
    close = {"rtol": 1e-5, "atol": 2e-5}
    np.testing.assert_allclose(result.derivative, finite_differences(lambda m: m.filter(y).predicted, model), **close)
    np.testing.assert_allclose(model.gradient(y), finite_differences(lambda m: m.log_likelihood(y), model), **close)
    np.testing.assert_allclose(result.scores.sum(axis=0), model.gradient(y), rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(result.predicted, model.filter(y).predicted, rtol=1e-12)


@pytest.mark.parametrize(
    ("structure", "start"),
    [*itertools.product(["dense", "periodic", "banded"], ["given", "stationary"]), ("left_to_right", "given")],
)
@pytest.mark.parametrize(
    ("family", "n"), [(family, n) for family in FAMILIES for n in (4, 6)] + [("gaussian", 2), ("poisson", 9)]
)
def test_finite_differences(family, n, structure, start):
    model, y = example(family, n, 70, structure, missing=0.1)
    assert_matches_finite_differences(hf.HMM(model.transition, model.emission) if start == "stationary" else model, y)


@pytest.mark.parametrize(
    "emission",
    [
        hf.Gaussian([0.5, 2], 1.5),
        hf.Gaussian([[0, 1], [2, 0.5]], 1.5),
        hf.Gaussian([[0, 1], [2, 0.5]], [[1, 2]]),
        hf.Gaussian([[0, 1], [2, 0.5]], [[1, 2], [0.5, 3]]),
        hf.Poisson([[0, 1], [2, 4]]),
        hf.Categorical([[0.5, 0.5, 0, 0], [0, 0.2, 0.3, 0.5]]),
    ],
    ids=repr,
)
def test_shared_parameters_and_zeros(emission):
    model = hf.HMM([[0.7, 0.3], [0.4, 0.6]], emission)
    assert_matches_finite_differences(model, model.sample(40, rng=1).observations)


def test_a_revived_state_keeps_its_derivative():
    model = hf.HMM([[0.99, 0.01], [0, 1]], hf.Categorical([[0.9, 0.1], [0.1, 0.9]]), initial=[1, 0])
    y = np.repeat([0, 1, 0], [5, 400, 600])
    expected = finite_differences(lambda m: m.log_likelihood(y), model, step=1e-5)
    np.testing.assert_allclose(model.gradient(y), expected, rtol=1e-6, atol=1e-5)
    np.testing.assert_allclose(model.tangent(y).scores.sum(axis=0), model.gradient(y), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("rare", [1e-12, 1e-200, 1e-305])
def test_the_slope_in_a_rare_switch_that_happened_once(rare):
    model = hf.HMM([[1 - rare, rare], [rare, 1 - rare]], hf.Gaussian([0, 60], [1, 1]))
    y = np.repeat([0, 60], 30)
    # One for the switch; the stationary start then takes a half from it and gives a half to the other.
    np.testing.assert_allclose(model.gradient(y)[:2] * rare, [0.5, 0.5], rtol=1e-9)
    np.testing.assert_allclose(model.tangent(y).scores.sum(axis=0)[:2] * rare, [0.5, 0.5], rtol=1e-9)


def test_tangent_is_the_same_for_any_workers_and_in_a_batch():
    model, y = example("gaussian", 11, 300)
    model = hf.HMM(model.transition, model.emission)
    for lengths in (None, [100, 0, 1, 199]):
        one, many = model.tangent(y, lengths, workers=1), model.tangent(y, lengths, workers=3)
        np.testing.assert_array_equal(one.derivative, many.derivative)
        np.testing.assert_array_equal(one.scores, many.scores)
    np.testing.assert_array_equal(many.split()[3].derivative, model.tangent(y[101:]).derivative)


def test_a_model_with_no_parameters():
    model = hf.HMM([[1.0]], hf.Precomputed())
    assert model.gradient(np.zeros((5, 1))).shape == (0,)
    assert model.tangent(np.zeros((5, 1))).derivative.shape == (5, 1, 0)


@pytest.mark.parametrize(("structure", "gap"), [("dense", 0), ("dense", 300), ("banded", 0), ("periodic", 0)])
def test_a_long_tangent_does_not_depend_on_where_it_is_cut(structure, gap):
    """Nothing is learnt in a gap, so a piece that starts in one has not forgotten its guess."""
    model, y = example("gaussian", 4, 12_000, structure, stay=0.999 if gap else 0.8, spacing=3)
    y[6010 - gap : 6010] = np.nan
    whole = model.tangent(y)
    np.testing.assert_array_equal(model.tangent(y, workers=1).derivative, whole.derivative)
    uncut = model.tangent([y] * 9).split()[0]
    np.testing.assert_allclose(whole.derivative, uncut.derivative, rtol=1e-9, atol=1e-10)
    np.testing.assert_allclose(whole.scores, uncut.scores, rtol=1e-9, atol=1e-10)
    assert whole.log_likelihood == pytest.approx(uncut.log_likelihood, rel=1e-13)


def assert_batch_matches_each_alone(model, y):
    """The batch has a sequence in each lane, and one so short has its parameters in the lanes."""
    sequences = np.split(y, np.cumsum([0, 1, *np.arange(20, 45)]))[:-1]
    for together, sequence in zip(model.tangent(sequences).split(), sequences, strict=True):
        alone = model.tangent(sequence)
        assert together.log_likelihood == pytest.approx(alone.log_likelihood, rel=1e-13)
        np.testing.assert_allclose(together.predicted, alone.predicted, rtol=1e-11)
        np.testing.assert_allclose(together.derivative, alone.derivative, rtol=1e-9, atol=1e-10)
        np.testing.assert_allclose(together.scores, alone.scores, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize(
    ("family", "n"), [(family, 3) for family in FAMILIES] + [("gaussian", n) for n in (2, 4, 5, 6, 7, 8)]
)
def test_pieces_in_the_lanes(family, n):
    model, y = example(family, n, 4000, missing=0.05, stay=0.5)
    stationary = hf.HMM(model.transition, model.emission)
    assert_batch_matches_each_alone(stationary, y)
    assert_batch_matches_each_alone(hf.HMM(model.transition, model.emission, np.eye(n)[1]), y)
    expected = finite_differences(lambda m: m.filter(y).predicted, stationary)
    np.testing.assert_allclose(stationary.tangent(y).derivative, expected, rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("fill", [1e3, 1e9, -1e20])
def test_a_wild_value_in_one_lane_spoils_no_later_step(fill):
    model, y = example("gaussian", 3, 900)
    y[[1, 30, 31, 500]] = fill
    assert_batch_matches_each_alone(model, y)


@pytest.mark.parametrize("rare", [1e-160, 1e-250, 1e-300])
@pytest.mark.parametrize("initial", [[0.5, 0.5], [1, 0]])
def test_the_gradient_counts_a_switch_too_rare_for_the_posterior_to_show(rare, initial):
    """Only the path that stays in state 0 matters, so the slope in transition[0, 1] is minus its number of moves."""
    model = hf.HMM([[1 - rare, rare], [2 * rare, 1 - 2 * rare]], hf.Gaussian([0, 40], 1), initial)
    y = np.r_[np.zeros(5), np.full(5000, np.nan), np.zeros(5)]
    assert model.gradient(y)[0] == pytest.approx(1 - len(y), rel=1e-9)
