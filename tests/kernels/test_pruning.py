"""Large dense chains, whose steps pass over the states that cannot matter."""

import numpy as np
import pytest

import hmmfast as hf
import models
import reference


@pytest.mark.parametrize(("n", "length"), [(29, 300), (64, 40), (71, 1100), (131, 30)])
@pytest.mark.parametrize("spacing", [0.05, 1, 8])
def test_inference_follows_the_reference(n, length, spacing):
    reference.assert_inference_matches(*models.example("gaussian", n, length, spacing=spacing, missing=0.05))


@pytest.mark.parametrize("concentration", [0.02, 1])
def test_a_batch_under_rows_of_very_uneven_size(concentration):
    rng = np.random.default_rng(0)
    model = hf.HMM(
        rng.dirichlet(np.full(90, concentration), 90), hf.Gaussian(3 * np.arange(90), 1), np.full(90, 1 / 90)
    )
    parts = [rng.uniform(0, 270, length) for length in rng.integers(5, 12, 11)]
    for part, best, smoothed in zip(parts, model.viterbi(parts).split(), model.smooth(parts).split(), strict=True):
        np.testing.assert_array_equal(best.states, reference.viterbi(model, part))
        np.testing.assert_allclose(
            smoothed.posterior, reference.forward_backward(model, part)[3], rtol=1e-9, atol=1e-13
        )


def uneven_rows(kind, n, rng):
    moves = rng.exponential(1, (n, n))
    if kind == "tied":
        moves = 2.0 ** np.round(2 * moves)
    elif kind == "a few popular targets":
        moves[:, ::9] += 30
    elif kind == "a few flat rows":
        moves[::40] = 1
    elif kind == "zeros":
        moves[rng.random((n, n)) < 0.1] = 0
    return moves / moves.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("kind", ["plain", "tied", "a few popular targets", "a few flat rows", "zeros"])
@pytest.mark.parametrize(("n", "n_sequences"), [(97, 9), (203, 8), (389, 1)])
def test_viterbi_where_only_the_matrix_rules_sources_out(kind, n, n_sequences):
    rng = np.random.default_rng(n)
    emission = hf.Gaussian(rng.uniform(-1, 1, n), rng.uniform(0.7, 1.3, n))
    model = hf.HMM(uneven_rows(kind, n, rng), emission, np.full(n, 1 / n))
    parts = [np.where(rng.random(20) < 0.1, np.nan, rng.normal(0, 1.5, 20)) for _ in range(n_sequences)]
    for part, best in zip(parts, model.viterbi(parts).split(), strict=True):
        highest = reference.path_log_prob(model, part, reference.viterbi(model, part))
        assert reference.path_log_prob(model, part, best.states) == pytest.approx(highest, abs=1e-7)
        assert best.log_prob == pytest.approx(reference.path_log_prob(model, part, best.states), rel=1e-13)
        np.testing.assert_array_equal(best.states, np.append((d := hf.Decoder(model)).update(part), d.finish()))


def test_a_small_predicted_probability_keeps_its_digits():
    """It comes from a state that is unlikely, but is the only one to lead there well."""
    transition = np.random.default_rng(0).uniform(0.5, 1, (80, 80))
    transition[:79, 5] = 1e-25
    model = hf.HMM(transition / transition.sum(axis=1, keepdims=True), hf.Precomputed(), np.full(80, 1 / 80))
    y = np.full((2, 80), -300.0)
    y[:, 0], y[:, 79] = 0, -50
    np.testing.assert_allclose(model.filter(y).predicted, reference.forward_backward(model, y)[1], rtol=1e-12)


def test_a_fit_prunes_by_its_current_matrix():
    model, y = models.example("gaussian", 48, 3000, spacing=5)
    result = hf.fit(y, model, max_iter=4)
    assert result.log_likelihood == pytest.approx(reference.forward_backward(result.model, y)[0], rel=1e-12)
