"""Long sequences, which are split, against the same kernels run step after step, which the reference has checked."""

import numpy as np
import pytest

import hmmfast as hf
import reference
from models import STRUCTURES, example


def serial_posterior(model, stream):
    """By the backward kernel, which needs only the filter."""
    posterior = stream.filtered.copy()
    for t in reversed(range(len(posterior) - 1)):
        posterior[t] *= model.transition @ (posterior[t + 1] / stream.predicted[t + 1])
    return posterior


def everything(model, y, **options):
    forward, smoothed, best = model.filter(y, **options), model.smooth(y, **options), model.viterbi(y, **options)
    totals = model.log_likelihood(y, **options), forward.log_likelihood, smoothed.log_likelihood, best.log_prob
    return forward.filtered, forward.predicted, smoothed.posterior, best.states, totals, model.gradient(y, **options)


def assert_gives_serial_answer(model, y):
    stream = hf.Filter(model).update(y)
    filtered, predicted, posterior, states, totals, gradient = everything(model, y)
    np.testing.assert_allclose(filtered, stream.filtered, rtol=1e-11, atol=1e-200)
    np.testing.assert_allclose(predicted, stream.predicted, rtol=1e-11, atol=1e-200)
    np.testing.assert_allclose(posterior, serial_posterior(model, stream), rtol=1e-10, atol=1e-100)
    np.testing.assert_allclose(totals[:3], stream.log_likelihood, rtol=1e-13)
    np.testing.assert_array_equal(states, reference.viterbi(model, y))
    np.testing.assert_allclose(totals[3], reference.path_log_prob(model, y, states), rtol=1e-13)
    np.testing.assert_allclose(gradient, model.tangent(y).scores.sum(axis=0), rtol=1e-8, atol=1e-6)


@pytest.mark.parametrize("length", [511, 1000, 1023, 1024, 1025, 1151, 1152, 1153, 2049, 4095, 4096, 4097, 8191, 8257])
def test_lengths_around_pieces(length):
    assert_gives_serial_answer(*example("gaussian", 2 + length % 3, length, stay=0.3, spacing=2))


@pytest.mark.parametrize(
    ("family", "n", "stay", "spacing"),
    [
        ("gaussian", 2, 0.999, 0.3),
        ("gaussian", 3, 0.9999, 0.1),
        ("categorical", 2, 0.999, 0.1),
        ("poisson", 9, 0.99, 0.2),
    ],
)
def test_slow_forgetting(family, n, stay, spacing):
    assert_gives_serial_answer(*example(family, n, 40_000, stay=stay, spacing=spacing))


@pytest.mark.parametrize(
    "gaps", [[(9_000, 21_000)], [(0, 700), (39_000, 40_000)], [(k, k + 900) for k in range(0, 40_000, 3_100)]]
)
def test_seams_that_fall_in_gaps_are_repaired(gaps):
    model, y = example("gaussian", 3, 40_000, stay=0.999, spacing=4)
    for first, end in gaps:
        y[first:end] = np.nan
    assert_gives_serial_answer(model, y)


@pytest.mark.parametrize("structure", ["periodic", "reducible", "left_to_right", "banded"])
def test_chains_that_need_not_forget(structure):
    reference.assert_inference_matches(*example("gaussian", 4, 12_000, structure, spacing=0.4))


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("n", [2, 12])
def test_workers_change_no_bit(n, structure):
    model, y = example("gaussian", n, 150_000 // n, structure, missing=0.01)
    for lengths in (None, np.diff(np.linspace(0, len(y) ** 0.5, 90).astype(int) ** 2, append=len(y))):
        expected = everything(model, y, lengths=lengths, workers=1)
        for workers in (None, 2, 5):
            for left, right in zip(everything(model, y, lengths=lengths, workers=workers), expected, strict=True):
                np.testing.assert_array_equal(left, right)


@pytest.mark.parametrize(
    "moves", [[[0.999, 0.001], [0.002, 0.998]], [[1 - 1e-9, 1e-9], [1e-9, 1 - 1e-9]], [[1, 0], [0, 1]]]
)
def test_evidence_crosses_waves(moves):
    """Only the two ends are observed, so all else follows from powers of the transition matrix."""
    length, moves = 2**23 + 1001, np.array(moves, float)
    model = hf.HMM(moves, hf.Gaussian([0, 1], [1, 1]), initial=[0.5, 0.5])
    y = np.full(length, np.nan, np.float32)
    y[0], y[-1] = 0, 3
    first, last = np.exp(reference.log_densities(model, y[[0, -1]]))
    joint = 0.5 * first[:, None] * np.linalg.matrix_power(moves, length - 1) * last
    smoothed = model.smooth(y)
    assert smoothed.log_likelihood == pytest.approx(np.log(joint.sum()), abs=1e-8)
    np.testing.assert_allclose(smoothed.posterior[[0, -1]], [joint.sum(1), joint.sum(0)] / joint.sum(), rtol=1e-8)
    slopes = ((0 - model.emission.means) * joint.sum(1) + (3 - model.emission.means) * joint.sum(0)) / joint.sum()
    np.testing.assert_allclose(model.gradient(y)[-4:-2], slopes, rtol=1e-8)
    assert model.viterbi(y).segments().state.tolist() == [int(moves[1, 1] == moves[0, 0])]


def test_an_impossible_step_is_found_in_any_piece():
    model = hf.HMM([[0.5, 0.5, 0], [0.3, 0.3, 0.4], [0.3, 0.3, 0.4]], hf.Categorical(np.eye(3)))
    y = model.sample(70_000, rng=0).observations
    for index in (1, 4_375, 8_760, 35_000, 69_999):
        broken = y.copy()
        broken[max(index - 2, 0) : index + 1] = [1, 0, 2][-index - 1 :]
        assert model.log_likelihood(broken) == -np.inf
        for call in (model.filter, model.smooth, model.viterbi, model.gradient, model.tangent):
            with pytest.raises(hf.ImpossibleSequenceError) as caught:
                call(broken)
            assert (caught.value.sequence, caught.value.index) == (0, index)
