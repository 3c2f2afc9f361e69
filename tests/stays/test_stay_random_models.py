"""Random semi-Markov models with zeros, on data that is not theirs, against the recursion that has no window."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hmmfast as hf
from hmmcore.engine import plans
from stay_reference import Reference


def laws_with_zeros(shape, rng):
    weights = rng.integers(0, 4, shape) + np.eye(shape[1])[rng.integers(shape[1], size=shape[0])]
    return weights / weights.sum(axis=1, keepdims=True)


def random_case(seed, length):
    """Its weights are small whole numbers, so that paths tie."""
    rng = np.random.default_rng(seed)
    n = rng.choice([2, 3, 5, 9])
    jumps = rng.integers(0, 3, (n, n)) * (1 - np.eye(n)) + np.roll(np.eye(n), 1, axis=1)
    durations = [
        None,
        hf.Poisson(rng.choice([0.2, 3, 40, 900], n)),
        hf.NegativeBinomial(rng.choice([0.5, 4, 30], n), rng.choice([0.3, 1, 20], n)),
        hf.Categorical(laws_with_zeros((n, rng.choice([1, 3, 20])), rng)),
    ][seed % 4]
    jumps += np.diag(rng.choice([0, 1, 30], n)) * (durations is None)
    minimums = rng.choice([2, 3, 5, 8, 9, 17, 70]) + rng.choice([-1, 0, 2], n) * rng.integers(2)
    initial = laws_with_zeros((1, n), rng)[0] if rng.integers(2) else None
    transition = jumps / jumps.sum(axis=1, keepdims=True)
    model = hf.HMM(transition, hf.Precomputed(), initial, min_duration=minimums, durations=durations)
    states = hf.HMM(transition, hf.Poisson(np.ones(n)), initial, min_duration=minimums, durations=durations)
    is_true = np.eye(n, dtype=bool)[states.sample(length, rng).states]
    scores = -np.log(2) * rng.integers(0, 3, (length, n)) * rng.choice([1, 1, 20, 500])
    scores[rng.random(length) < 0.2] = 0
    scores[~is_true & (rng.random((length, n)) < rng.choice([0, 0.03]))] = -np.inf
    return model, scores


@pytest.mark.parametrize("seed", range(120))
def test_against_the_reference(seed):
    model, y = random_case(seed, 60 + seed % 77)
    reference = Reference(model, y)
    log_likelihood, posterior = reference.smooth()
    smoothed, best = model.smooth(y), model.viterbi(y)
    found = [model.log_likelihood(y), model.filter(y).log_likelihood, smoothed.log_likelihood]
    assert_allclose(found, log_likelihood, rtol=1e-11)
    assert_allclose(smoothed.posterior, posterior, rtol=1e-8, atol=2.0**-60)
    assert_allclose([best.log_prob, reference.path_log_prob(best.states)], reference.best_log_prob(), rtol=1e-9)
    decoder = hf.Decoder(model)
    assert_array_equal(np.append(decoder.update(y), decoder.finish()), best.states)
    assert all(reference.path_log_prob(path) > -np.inf for path in model.sample_paths(y, 3, 0))
    scores = model.tangent(y).scores
    assert_allclose(model.gradient(y), scores.sum(axis=0), rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("seed", range(24))
def test_in_pieces(seed):
    model, y = random_case(seed, 5003)
    results = []
    for plan in ("serial", "overlap", "checkpoints"):
        with plans.watched(plan):
            results.append((model.viterbi(y).states, model.smooth(y).posterior, model.gradient(y)))
        for found, expected in zip(results[-1], results[0], strict=True):
            assert_allclose(found, expected, rtol=1e-8, atol=1e-9)
