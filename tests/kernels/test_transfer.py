"""Long sequences that never forget, which are split at seams whose vectors are computed and not guessed."""

import numpy as np
import pytest

import hmmfast as hf
import models
import reference


@pytest.mark.parametrize("structure", ["periodic", "left_to_right", "reducible", "tiny"])
@pytest.mark.parametrize("n", [2, 3, 5, 8, 14, 40])
def test_inference_follows_the_reference(structure, n):
    model, y = models.example("gaussian", n, 700 + n, structure, missing=0.02, spacing=1 + n % 3 * 4)
    reference.assert_inference_matches(model, y)
    if n < 10:
        np.testing.assert_allclose(model.gradient(y), model.tangent(y).scores.sum(axis=0), rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("n", [3, 12])
def test_data_that_the_chain_does_not_expect(n):
    """The states come in the wrong order, so the filter keeps reviving those that it had all but ruled out."""
    model, y = models.example("gaussian", n, 900, "left_to_right", spacing=6)
    y = y[::-1].copy()
    y[-1] = 500
    reference.assert_inference_matches(model, y)


@pytest.mark.parametrize("n", [2, 4, 12])
def test_phases_that_tie_go_to_the_smallest_path(n):
    model = hf.HMM(np.roll(np.eye(n), 1, axis=1), hf.Categorical(np.full((n, 2), 0.5)), np.full(n, 1 / n))
    np.testing.assert_array_equal(model.viterbi(np.zeros(2001, int)).states, np.arange(2001) % n)


@pytest.mark.parametrize("n", [3, 12])
def test_a_huge_penalty_on_every_live_state_loses_no_later_evidence(n):
    model, y = models.example("precomputed", n, 800, "reducible")
    model = hf.HMM(model.transition, hf.Precomputed(), (np.arange(n) % 2 == 0) / ((n + 1) // 2))
    penalised = y.copy()
    y[300, 0::2], penalised[300, 0::2] = 0, -(2.0**70)
    before, after = model.filter(y).filtered, model.filter(penalised).filtered
    np.testing.assert_allclose(after[400:], before[400:], atol=1e-6)


@pytest.mark.parametrize("n", [3, 12])
@pytest.mark.parametrize("index", [0, 333, 999])
def test_an_impossible_step_is_found(n, index):
    model, y = models.example("precomputed", n, 1000, "periodic")
    y[index] = -np.inf
    assert model.log_likelihood(y) == -np.inf
    for call in (model.filter, model.smooth, model.viterbi, model.gradient):
        with pytest.raises(hf.ImpossibleSequenceError) as caught:
            call(y)
        assert caught.value.index == index


@pytest.mark.parametrize("n", [2, 10])
def test_matrices_that_vary(n):
    model, y = models.example("gaussian", n, 800, "left_to_right")
    steps = model.transition * np.random.default_rng(0).uniform(0.5, 1, (len(y), n, n))
    reference.assert_inference_matches(model, y, transitions=steps / steps.sum(axis=2, keepdims=True))


@pytest.mark.parametrize("n", [4, 20])
def test_threads_change_nothing_and_a_stream_agrees(n):
    model, y = models.example("gaussian", n, 60_000, "periodic")
    one, two = (model.smooth(y, workers=workers) for workers in (1, 2))
    np.testing.assert_array_equal(one.posterior, two.posterior)
    assert one.log_likelihood == two.log_likelihood == pytest.approx(hf.Filter(model).update(y).log_likelihood, 1e-13)
    decoder = hf.Decoder(model, max_lag=len(y))
    np.testing.assert_array_equal(model.viterbi(y).states, np.concatenate([decoder.update(y), decoder.finish()]))


@pytest.mark.parametrize("n", [4, 20, 70])
def test_states_that_cannot_start_may_fit_far_better(n):
    model, y = models.example("precomputed", n, 600, "reducible")
    y[:, 1::2] += 2000
    model = hf.HMM(model.transition, hf.Precomputed(), (np.arange(n) % 2 == 0) / (n // 2))
    reference.assert_inference_matches(model, y)


@pytest.mark.parametrize(("structure", "n"), [("periodic", 6), ("left_to_right", 13), ("reducible", 20)])
@pytest.mark.parametrize("surprise", [None, 6, 15, 60])
def test_a_long_sequence_keeps_its_zeros_and_pays_for_its_surprises(structure, n, surprise):
    """A floor would let the path jump to the state that a surprise favours, so it must be seen to be unused."""
    model, y = models.example("precomputed", n, 4000, structure, spacing=4)
    model = hf.HMM(model.transition, hf.Precomputed(), np.eye(n)[y[0].argmax()])
    if surprise:
        y[3001, (y[3001].argmax() - 1) % n] = 10 * surprise
    expected, _, _, posterior = reference.forward_backward(model, y)
    smoothed = model.smooth(y)
    np.testing.assert_allclose([model.log_likelihood(y), smoothed.log_likelihood], expected, rtol=1e-13)
    np.testing.assert_allclose(smoothed.posterior, posterior, rtol=1e-8, atol=1e-100)
    assert not smoothed.posterior[posterior == 0].any()
