"""The kernels that only the backend uses, against plain NumPy and the general decoder."""

import numpy as np
import pytest

from hmmcore.compat.kmeans import Points, choose_seeds, refine
from hmmcore.compat.lattices import log_counts, log_sums, propagate
from hmmcore.compat.lookup import Lookup
from hmmcore.compat.symbolic import decode_symbols
from hmmcore.viterbi import viterbi_forward


def log(values):
    with np.errstate(divide="ignore"):
        return np.log(values)


@pytest.mark.parametrize("n_states", range(1, 9))
@pytest.mark.parametrize(("stay", "n_symbols"), [(0, 2), (3, 5), (300, 40)])
def test_symbols_are_decoded_as_the_general_decoder_does(n_states, stay, n_symbols):
    rng = np.random.default_rng(n_states)
    for length in (4097, 70_001):
        transition = rng.integers(3, size=(n_states, n_states)) + (1 + stay) * np.eye(n_states)
        transition += np.roll(np.eye(n_states), 1, axis=1)
        law = log(transition / transition.sum(axis=1, keepdims=True)), log(np.arange(n_states)[::-1] != 1)
        table = log(rng.dirichlet(np.ones(n_symbols), n_states).T)
        symbols, (found, expected) = rng.integers(n_symbols, size=length), np.zeros((2, length), np.int64)
        best = viterbi_forward(*law, Lookup(table), symbols, None, 1, expected, True)
        log_prob = decode_symbols(*law, table, symbols, 2, found)
        if length > 5000 or log_prob > -np.inf:
            assert log_prob == pytest.approx(best, rel=1e-13)
            np.testing.assert_array_equal(found, expected)


def test_symbols_that_cannot_be_decoded_quickly_are_given_up():
    symbols, states, half = np.arange(9000) % 2, np.zeros(9000, np.int64), log(np.full((2, 2), 0.5))
    assert decode_symbols(half, half[0], half, symbols, 1, states) == pytest.approx(18_000 * np.log(0.5))
    assert decode_symbols(log(np.eye(2)), log([0.1, 0.9]), half, symbols, 1, states) == -np.inf  # it never forgets
    assert decode_symbols(half, half[0], half - [[0], [800]], symbols, 1, states) == -np.inf
    for bad in (-1, 2):
        symbols[5000] = bad
        assert decode_symbols(half, half[0], half, symbols, 1, states) == -np.inf
        assert viterbi_forward(half, half[0], Lookup(half), symbols, None, 1, states, True) == -np.inf


@pytest.mark.parametrize("n_states", [1, 3, 9])
@pytest.mark.parametrize("spread", [1, 600])
def test_lattices_are_right_in_every_entry(n_states, spread):
    rng = np.random.default_rng(n_states)
    transition, logs = np.triu(rng.random((n_states, n_states))), spread * rng.normal(size=(37, n_states))
    expected = [log(np.arange(n_states) == 0)]
    for row in logs[:-1]:
        expected.append(np.logaddexp.reduce((expected[-1] + row)[:, None] + log(transition), axis=0))
    found = np.empty_like(logs)
    propagate(expected[0], transition, logs, found)
    np.testing.assert_allclose(found, expected, rtol=1e-13, atol=1e-11)
    np.testing.assert_allclose(log_sums(found), np.logaddexp.reduce(found, axis=1), rtol=1e-13, atol=1e-13)
    counts = np.logaddexp.reduce(logs[::-1, :, None] + log(transition) + logs[:, None], axis=0)
    np.testing.assert_allclose(log_counts(logs[::-1], transition, logs), counts, rtol=1e-13, atol=1e-13)


@pytest.mark.parametrize(("count", "n_columns"), [(64, 1), (1001, 3)])
def test_clusters_match_plain_iterations(count, n_columns):
    rng = np.random.default_rng(count)
    X, draws = rng.normal(size=(count, n_columns)), rng.random((1, 3, 2))
    points, expected = Points(X, np.zeros(n_columns)), [5]

    def distances(centres):
        return np.square(X[:, None] - centres).sum(axis=2)

    for trials in draws[0]:
        totals = distances(X[expected]).min(axis=1).cumsum()
        candidates = np.searchsorted(totals, trials * totals[-1])
        expected.append(min(candidates, key=lambda index: distances(X[[*expected, index]]).min(axis=1).sum()))
    assert choose_seeds(points, [5], draws, 1).tolist() == [expected]
    centres, found = X[expected], X[None, expected].copy()
    for _ in range(3):
        labels = distances(centres).argmin(axis=1)
        centres = np.array([X[labels == label].mean(axis=0) for label in range(4)])
    inertias, _ = refine(points, found, np.array([3]), 0, 1)
    np.testing.assert_allclose(found[0], centres, atol=1e-13)
    assert inertias[0] == pytest.approx(distances(centres).min(axis=1).sum(), rel=1e-12)
    np.testing.assert_array_equal(points.labels(centres), distances(centres).argmin(axis=1))
    midway = Points(np.array([[0.0], [1], [2]]), np.zeros(1))
    assert np.isnan(refine(midway, np.array([[[0.0], [2]]]), np.array([3]), 0, 1)[0][0])
