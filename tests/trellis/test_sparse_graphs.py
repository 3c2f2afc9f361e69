"""The step for many states with a few arcs each."""

import numpy as np
import pytest
import trellis_reference as reference
from numpy.testing import assert_array_equal

import hmmfast as hf
from hmmcore.trellis.batch import batch_of
from hmmcore.trellis.lattice import Lattice

NO = -np.inf


def band(*shifts):
    return lambda n, rng: sum(np.eye(n, k=shift) for shift in shifts) > 0


def rings(n, rng):
    is_allowed = np.eye(n, k=1, dtype=bool)
    lasts = np.append(np.flatnonzero(rng.random(n - 1) < 0.1), n - 1)
    is_allowed[lasts] = False
    is_allowed[lasts[:, None], (lasts + 1) % n] = True
    return is_allowed


def scattered(most):
    def make(n, rng):
        is_allowed = np.zeros((n, n), bool)
        sources = np.append(np.arange(n).repeat(rng.integers(1, most + 1, n)), np.full(20, 5))
        is_allowed[sources, rng.integers(0, n, len(sources))] = True
        return is_allowed

    return make


GRAPHS = {
    "left to right": band(0, 1),
    "with skips": band(0, 1, 2),
    "both ways": band(-1, 0, 1),
    "wide": band(-9, -1, 0, 3, 17),
    "rings": rings,
    "one arc anywhere": scattered(1),
    "three arcs anywhere": scattered(3),
    "six arcs anywhere": scattered(6),
    "band and jumps": lambda n, rng: band(0, 1)(n, rng) | (rng.random((n, n)) < 0.1 / n),
}


@pytest.mark.parametrize("n_columns", [None, 2, 40])
@pytest.mark.parametrize("graph", GRAPHS)
def test_against_the_reference(graph, n_columns):
    rng = np.random.default_rng(n_columns or 0)
    n_found = 0
    for n, scale, has_ends in [(64, 1, False), (67, 700, True), (150, 0, True), (133, 1, True), (90, 0, False)]:

        def draw(shape, scale=scale):
            """Numbers whose sums are exact, so that the reference sees the same ties."""
            return rng.integers(-4096, 4096, shape) * (scale / 4096) if scale else rng.integers(-1, 1, shape) * 1.0

        ends = np.where(rng.random((2, n)) < 0.4, NO, draw((2, n)))
        ends[0, n // 3 :] = ends[1, : n // 2] = NO
        trellis = hf.Trellis(
            np.where(GRAPHS[graph](n, rng), draw((n, n)), NO),
            *(ends if has_ends else (None, None)),
            None if n_columns is None else rng.integers(0, n_columns, n),
        )
        sequences = [draw((length, n_columns or n)).astype(np.float32) for length in (1, 2, 30, 120)]
        sequences[-1][7] = np.nan
        lattice = Lattice(trellis.graph, batch_of(sequences, None))
        own_log_probs = trellis.graph.sparse_decoder.best_paths(lattice.scores, 1)[1]
        results = trellis.viterbi(sequences, on_impossible="skip").split()
        for scores, result, own_log_prob in zip(sequences, results, own_log_probs, strict=True):
            states, log_prob = reference.viterbi(*reference.spelt_out(trellis, scores))
            assert (own_log_prob == NO) == (log_prob == NO)  # or else the general recursion would hide a fault
            assert result.log_prob == pytest.approx(log_prob, rel=1e-12)
            if log_prob > NO:
                n_found += 1
                assert_array_equal(result.states, states)
                alone = trellis.viterbi(scores)
                assert_array_equal(alone.states, states)
                assert alone.log_prob == pytest.approx(log_prob, rel=1e-12)
    assert n_found >= 8


def test_sums_too_large_to_be_exact_go_to_the_general_recursion():
    rng = np.random.default_rng(1)
    trellis = hf.Trellis(np.where(rings(100, rng), 0, NO))
    scores = rng.normal(0, 1e6, (200, 100))
    assert_array_equal(trellis.viterbi(scores).states, reference.viterbi(*reference.spelt_out(trellis, scores))[0])


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_invalid_score_is_named(value):
    scores = np.zeros((50, 2))
    scores[20, 1] = value
    ring = hf.Trellis.from_arcs(np.arange(100), np.roll(np.arange(100), -1), np.zeros(100), 100, columns=[0, 1] * 50)
    with pytest.raises(ValueError, match=f"{value} in column 1 at index 20"):
        ring.viterbi(scores)
