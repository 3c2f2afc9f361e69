"""Transitions that change over time."""

from itertools import pairwise

import numpy as np
import pytest

import hmmfast as hf
import models
import reference


def example(n, length, family="gaussian", zeros=0.0, **options):
    model, y = models.example(family, n, length, **options)
    rng = np.random.default_rng(n)
    steps = rng.random((length, n, n)) * (rng.random((length, n, n)) >= zeros) + n * np.eye(n)
    return model, y, steps / steps.sum(axis=2, keepdims=True)


@pytest.mark.parametrize(("n", "length"), [(1, 5), (2, 1), (2, 3000), (3, 2000), (8, 100), (9, 900), (19, 70)])
@pytest.mark.parametrize(("zeros", "spacing"), [(0, 1), (0.5, 30)])
def test_inference_follows_the_reference(n, length, zeros, spacing):
    model, y, steps = example(n, length, zeros=zeros, spacing=spacing)
    y = model.sample(length, 1, transitions=steps).observations
    reference.assert_inference_matches(model, y, transitions=steps)


def test_the_entry_that_opens_a_sequence_is_passed_over():
    model, y, steps = example(3, 400)
    lengths = [40, 1, 0, 39, *[20] * 16]
    bounds = np.cumsum([0, *lengths])
    steps[bounds[:-1]] = np.nan
    parts = [slice(*ends) for ends in pairwise(bounds)]
    for call, field in [("smooth", "posterior"), ("viterbi", "states"), ("filter", "predicted")]:
        whole = getattr(getattr(model, call)(y, lengths, transitions=steps), field)
        each = [getattr(getattr(model, call)(y[rows], transitions=steps[rows]), field) for rows in parts]
        np.testing.assert_allclose(whole, np.concatenate(each), atol=1e-13)
    lagged = model.smooth(y, lengths, lag=2, transitions=steps).posterior
    np.testing.assert_allclose(lagged[45], model.smooth(y[41:48], transitions=steps[41:48]).posterior[4], atol=1e-13)
    assert np.isnan(steps[0]).all()


def test_constant_matrices_give_the_plain_results_and_ties():
    y = np.random.default_rng(0).integers(0, 3, 3000)
    steps = np.broadcast_to(models.PAPER.transition.astype(np.float64), (len(y), 2, 2))
    np.testing.assert_array_equal(models.PAPER.viterbi(y, transitions=steps).states, models.PAPER.viterbi(y).states)
    np.testing.assert_array_equal(*(models.PAPER.sample_paths(y, 2, 0, transitions=t) for t in (steps, None)))
    np.testing.assert_array_equal(*(models.PAPER.sample(len(y), 0, transitions=t).states for t in (steps, None)))


def test_derivatives_are_those_of_the_emission():
    model, y, steps = example(3, 60)
    expected = reference.finite_differences(lambda moved: moved.log_likelihood(y, transitions=steps), model)
    assert not expected[:6].any()
    np.testing.assert_allclose(model.gradient(y, transitions=steps), expected, rtol=1e-6)
    np.testing.assert_allclose(model.tangent(y, transitions=steps).scores.sum(axis=0), expected, rtol=1e-6)


def test_an_impossible_step_is_found():
    model, steps = hf.HMM(np.full((2, 2), 0.5), hf.Categorical(np.eye(2))), np.full((70_010, 2, 2), 0.5)
    steps[70_005] = np.eye(2)
    y = np.arange(len(steps)) % 2
    assert model.log_likelihood(y, transitions=steps) == -np.inf
    with pytest.raises(hf.ImpossibleSequenceError) as caught:
        model.viterbi(y, [3, len(y) - 3], transitions=steps)
    assert (caught.value.sequence, caught.value.index) == (1, 70_002)


def test_bad_matrices_are_named_and_rounded_ones_normalised():
    model, y, steps = example(3, 10)
    with pytest.raises(ValueError, match=r"shape \(9, 3, 3\), but it must be \(10, 3, 3\)"):
        model.smooth(y, transitions=steps[1:])
    assert model.log_likelihood(y, transitions=np.full((10, 3, 3), 0.333)) == pytest.approx(
        model.log_likelihood(y, transitions=np.full((10, 3, 3), 1 / 3)), abs=1e-12
    )
    steps[4, 2] = 0.5
    with pytest.raises(ValueError, match=r"transitions\[4\]\[2\] \(row 2\) sums to 1.5"):
        model.smooth(y, transitions=steps)
    steps[4, 2] = 1.5, -0.5, 0
    with pytest.raises(ValueError, match=r"transitions\[4\]\[2\]\[1\] is -0.5"):
        model.smooth(y, transitions=steps)


@pytest.mark.parametrize("n", [3, 4, 11])
@pytest.mark.parametrize("noise", [0, 1e-9, 1e-6, 1, 1e4])
def test_ties_and_near_ties_go_as_under_one_matrix(noise, n):
    rng = np.random.default_rng(n)
    moves = rng.multinomial(40, np.full(n, 1 / n), n) / 40
    model = hf.HMM(moves, hf.Precomputed(), np.full(n, 1 / n))
    y = np.log(rng.integers(1, 4, (4000, n))) + noise * rng.normal(size=(4000, n))
    lengths = np.full(40, 100)
    found = model.viterbi(y, lengths, transitions=np.broadcast_to(moves, (len(y), n, n)))
    np.testing.assert_array_equal(found.states, model.viterbi(y, lengths).states)
