import pickle
import tracemalloc

import numpy as np
import pytest
import trellis_reference as reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import logsumexp
from trellis_reference import random_trellis

import hmmfast as hf
from hmmcore import api
from hmmcore.engine import plans

NO = -np.inf


def by_arcs(trellis, rng):
    sources, targets = rng.permutation(np.argwhere(trellis.transition > NO)).T
    weights = trellis.transition[sources, targets]
    return hf.Trellis.from_arcs(
        sources, targets, weights, trellis.n_states, trellis.initial, trellis.final, trellis.columns
    )


def check(trellis, sequences, scores, lengths=None, steps=None, known=None, **given):
    """`sequences`, `steps` and `known` are lists of what the other arguments hold."""
    smoothed = trellis.smooth(scores, lengths, **given)
    decoded = trellis.viterbi(scores, lengths, **given)
    log_zs = trellis.log_likelihood(scores, lengths, per_sequence=True, **given)
    counts = 0
    for s, (own, path) in enumerate(zip(smoothed.split(), decoded.split(), strict=True)):
        spelt = reference.spelt_out(trellis, sequences[s], steps and steps[s], known and known[s])
        log_z, posterior, own_counts = reference.smooth(*spelt)
        states, log_prob = reference.viterbi(*spelt)
        counts += own_counts
        assert_allclose([own.log_likelihood, log_zs[s], path.log_prob], [log_z, log_z, log_prob], 1e-12, 1e-10)
        assert_allclose(own.posterior, posterior, atol=1e-10)
        assert_array_equal(path.states, states)
    assert_allclose(smoothed.transition_counts, counts, 1e-9, 1e-9)


def test_the_reference_agrees_with_enumeration():
    rng = np.random.default_rng(0)
    spelt = reference.spelt_out(random_trellis(rng, 3, 2, 0.5), rng.normal(size=(6, 3)))
    paths, weights = reference.enumerated(*spelt)
    shares = np.exp(weights - logsumexp(weights))
    log_z, posterior, counts = reference.smooth(*spelt)
    assert log_z == pytest.approx(logsumexp(weights))
    assert_allclose(posterior, np.einsum("p,pti->ti", shares, np.eye(3)[paths]), atol=1e-14)
    assert_allclose(counts, np.einsum("p,pti,ptj->ij", shares, np.eye(3)[paths[:, :-1]], np.eye(3)[paths[:, 1:]]))
    assert_array_equal(reference.viterbi(*spelt)[0], paths[0])


@pytest.mark.parametrize("scale", [1, 700, 1e4])
@pytest.mark.parametrize(
    ("n", "forbidden"), [(1, 0), (2, 0), (3, 0.5), (8, 0), (13, 0.7), (40, 0.97), (70, 0), (150, 0.99)]
)
def test_weights_of_any_size(n, forbidden, scale):
    rng = np.random.default_rng(n)
    trellis = random_trellis(rng, n, scale, forbidden)
    sequences = [rng.uniform(-scale, scale, (length, n)) for length in (70, 1, 2, *rng.integers(8, 12, 8))]
    check(trellis, sequences, sequences)
    check(by_arcs(trellis, rng), sequences[:1], sequences[0])


@pytest.mark.parametrize("offset", [-700, 700])
def test_weights_that_are_all_far_from_one(offset):
    rng = np.random.default_rng(1)
    trellis = hf.Trellis(rng.normal(offset, 1, (5, 5)), rng.normal(offset, 1, 5), rng.normal(offset, 1, 5))
    scores = rng.normal(offset, 1, (100, 5))
    check(trellis, [scores], scores)


def test_a_path_through_a_weight_that_no_double_holds():
    trellis = hf.Trellis([[700, -700], [NO, 700]], [0, NO], [NO, 0])
    result = trellis.smooth(np.zeros((3, 2)))
    assert result.log_likelihood == pytest.approx(np.log(2))
    assert_allclose(result.transition_counts, [[0.5, 1], [0, 0.5]])


@pytest.mark.parametrize("plan", ["waves", "overlap", "meeting", "matrices", "relays", "checkpoints"])
@pytest.mark.parametrize("scale", [2, 700])
def test_every_plan(plan, scale):
    rng = np.random.default_rng(2)
    trellis = random_trellis(rng, 4, scale, 0.4)
    scores = rng.uniform(-scale, scale, (1500, 4))
    with plans.watched(force=plan) as ran:
        check(trellis, [scores], scores)
    assert plan in ran or (plan, scale) == ("overlap", 700)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.int8])
def test_every_form_of_a_batch(dtype):
    rng = np.random.default_rng(3)
    trellis = random_trellis(rng, 11, 3, 0.3, n_columns=4)
    lengths = [9, 1, 80, 5, 80, 33, 7, 70, 75, 76]
    padded = rng.normal(0, 3, (80, 10, 12)).astype(dtype).transpose(1, 0, 2)[:, :, ::-2]
    sequences = [rows[:length] for rows, length in zip(padded, lengths, strict=True)]
    if dtype != np.int8:
        padded[np.arange(80) >= np.array(lengths)[:, None]] = np.inf
        padded[:, :, 4:] = np.nan  # which no state reads
        padded[0, [0, 4, 8]] = np.nan
    check(trellis, sequences, padded, lengths)
    for scores, own in ((sequences, None), (np.concatenate(sequences), lengths)):
        assert_array_equal(trellis.smooth(scores, own).posterior, trellis.smooth(padded, lengths).posterior)


def test_padded_float32_is_read_in_place():
    scores = np.zeros((8, 500, 500), np.float32)
    trellis = hf.Trellis(np.zeros((3, 3)), columns=[0, 7, 499])
    trellis.viterbi(scores)
    tracemalloc.start()
    log_z = trellis.viterbi(scores).log_prob + trellis.log_likelihood(scores, [500] * 8)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert log_z == pytest.approx(4000 * np.log(3))
    assert peak < scores.nbytes / 8


@pytest.mark.parametrize("scale", [1, 700])
@pytest.mark.parametrize("n", [2, 5, 11])
def test_weights_for_each_step_and_known_states(n, scale):
    rng = np.random.default_rng(4)
    trellis = random_trellis(rng, n, scale)
    lengths = [70, 1, *rng.integers(60, 70, 8)]
    scores = rng.uniform(-scale, scale, (10, 70, n))
    steps = rng.uniform(-scale, scale, (10, 70, n, n)).astype(np.float32)
    steps[:, 3, 0, 1] = NO
    steps[:, 0] = steps[1, 1:] = np.nan
    known = np.where(np.arange(70) % 9 == 0, rng.integers(0, n, (10, 70)), -1)
    own_scores, own_steps, own_known = (
        [rows[:length] for rows, length in zip(array, lengths, strict=True)] for array in (scores, steps, known)
    )
    check(trellis, own_scores, scores, lengths, own_steps, transitions=steps)
    check(trellis, own_scores, scores, lengths, known=own_known, known_states=known)
    check(trellis, own_scores, own_scores, None, own_steps, own_known, transitions=own_steps, known_states=own_known)
    check(trellis, own_scores[:1], scores[0], None, own_steps, transitions=steps[0])


def test_a_long_sequence_with_weights_for_each_step():
    rng = np.random.default_rng(5)
    scores, steps = rng.normal(size=(3000, 3)), rng.normal(0, 2, (3000, 3, 3))
    check(random_trellis(rng, 3, 1), [scores], scores, None, [steps], transitions=steps)


@pytest.mark.parametrize(("n", "forbidden"), [(4, 0), (20, 0.5), (100, 0.99)])
def test_whole_numbers_tie_exactly(n, forbidden):
    rng = np.random.default_rng(6)
    transition = np.floor(random_trellis(rng, n, 2, forbidden).transition)
    scores = rng.integers(-2, 3, (60, n)).astype(float)
    check(hf.Trellis(transition), [scores], scores)


def test_a_model_is_a_trellis():
    model = hf.HMM([[0.9, 0.1], [0.3, 0.7]], hf.Precomputed(), [0.2, 0.8])
    scores = np.random.default_rng(7).normal(size=(5000, 2))
    trellis = hf.Trellis(np.log(model.transition), np.log(model.initial))
    assert trellis.log_likelihood(scores) == pytest.approx(model.log_likelihood(scores), rel=1e-13)
    assert_array_equal(trellis.viterbi(scores).states, model.viterbi(scores).states)
    assert_array_equal(trellis.smooth(scores, workers=1).posterior, trellis.smooth(scores, workers=2).posterior)


ONE_WAY = hf.Trellis([[0, 0, NO], [NO, 0, 0], [NO, NO, NO]], [0, NO, NO], [NO, NO, 0])


def test_an_impossible_sequence_is_placed():
    scores = np.zeros((3000, 3))
    scores[2500] = [NO, NO, 0]
    assert ONE_WAY.log_likelihood(scores) == NO
    for call in (ONE_WAY.viterbi, ONE_WAY.smooth):
        with pytest.raises(hf.ImpossibleSequenceError, match="every path") as caught:
            call([scores[:5], scores])
        assert (caught.value.sequence, caught.value.index) == (1, 2501)
        with pytest.raises(hf.ImpossibleSequenceError, match="from index 1: no path ends in a state") as caught:
            call(scores[:2])
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize("steps", [None, np.broadcast_to(ONE_WAY.transition, (12, 6, 3, 3))])
def test_impossible_sequences_are_skipped(steps):
    scores = np.random.default_rng(8).normal(size=(12, 6, 3))
    scores[3, 4] = NO
    lengths = np.array([6, 2, 0, 6, 6, 6, 6, 5, 6, 6, 6, 6])
    others = [0, *range(4, 12)]
    decoded = ONE_WAY.viterbi(scores, lengths, transitions=steps, on_impossible="skip")
    smoothed = ONE_WAY.smooth(scores, lengths, transitions=steps, on_impossible="skip")
    assert decoded.impossible == smoothed.impossible == [1, 3]
    assert (decoded.states[6:14] == -1).all() and np.isnan(smoothed.posterior[6:14]).all()
    assert_array_equal(np.delete(decoded.states, np.s_[6:14]), ONE_WAY.viterbi(scores[others], lengths[others]).states)
    expected = ONE_WAY.smooth(scores[others], lengths[others])
    assert_allclose(pickle.loads(pickle.dumps(smoothed)).transition_counts, expected.transition_counts)
    assert_allclose(np.delete(smoothed.posterior, np.s_[6:14], axis=0), expected.posterior, atol=1e-14)
    assert expected.impossible == []


def test_nothing_to_decode():
    assert ONE_WAY.log_likelihood(np.empty((0, 3))) == 0
    assert ONE_WAY.viterbi(np.empty((0, 4, 3))).states.shape == (0,)
    assert ONE_WAY.smooth(np.empty((2, 0, 3))).transition_counts.sum() == 0
    assert hf.Trellis.from_arcs([], [], [], 100).viterbi(np.eye(100)[7:8]).states.tolist() == [7]
    assert hf.Trellis.from_arcs([], [], [], 100).log_likelihood(np.eye(100)) == NO


def spoilt(value):
    scores = np.zeros((2, 5, 3))
    scores[1, 3, 2] = value
    return scores


ZEROS = np.zeros((5, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hf.Trellis([[0, 1]]), "must be square"),
        (lambda: hf.Trellis([[0, np.nan], [0, 0]]), r"transition\[0, 1\] is nan"),
        (lambda: hf.Trellis([[0]], final=[np.inf]), r"final\[0\] is inf"),
        (lambda: hf.Trellis([[0, 1e20], [0, 0]]), "lose their digits"),
        (lambda: ONE_WAY.viterbi(ZEROS, transitions=np.tile(1e20 * np.eye(3), (5, 1, 1))), r"transitions\[1\] has a"),
        (lambda: hf.Trellis([[0]], [0, 0]), r"initial has shape \(2,\)"),
        (lambda: hf.Trellis([[0]], columns=[-1]), r"columns\[0\] is -1"),
        (lambda: hf.Trellis([[0]], columns=[0.5]), "whole numbers"),
        (lambda: hf.Trellis(sparse.eye(3)), "from_arcs"),
        (lambda: hf.Trellis(np.broadcast_to(0.0, (10**5, 10**5))), "limit is 16384"),
        (lambda: hf.Trellis.from_arcs([0], [0], [0], 10**9), "n_states is 1000000000"),
        (lambda: hf.Trellis.from_arcs([0], [2], [0], 2), r"targets\[0\] is 2"),
        (lambda: hf.Trellis.from_arcs([0, 1, 0], [1, 1, 1], [0, 0, 0], 2), "arcs 0 and 2 both lead"),
        (lambda: hf.Trellis([[0]], columns=[3]).viterbi(ZEROS), "reads column 3"),
        (lambda: ONE_WAY.viterbi(ZEROS.T), "5 columns, but the trellis has 3 states"),
        (lambda: ONE_WAY.viterbi(ZEROS[0]), r"must be \(T, V\)"),
        (lambda: ONE_WAY.viterbi(ZEROS, [2, 2]), "lengths sum to 4"),
        (lambda: ONE_WAY.viterbi(spoilt(0), [2, 6]), r"lengths\[1\] is 6"),
        (lambda: ONE_WAY.viterbi(spoilt(0), [2]), "lengths has shape"),
        (lambda: ONE_WAY.viterbi([ZEROS, ZEROS.T]), r"scores\[1\] has shape"),
        (lambda: ONE_WAY.log_likelihood(spoilt(np.nan)), "nan in column 2 at index 3 of sequence 1"),
        (lambda: ONE_WAY.viterbi(spoilt(np.inf), on_impossible="skip"), "inf in column 2"),
        (lambda: ONE_WAY.smooth(spoilt(np.nan)[1], known_states=[0, 0, 0, 1, 2]), "nan in column 2"),
        (lambda: ONE_WAY.viterbi(ZEROS, known_states=[0, 0, 0, 0, 3]), r"known_states\[4\] is 3"),
        (lambda: ONE_WAY.viterbi(ZEROS, transitions=np.zeros((4, 3, 3))), r"must be \(5, 3, 3\)"),
        (lambda: ONE_WAY.viterbi(ZEROS, transitions=np.full((5, 3, 3), np.nan)), r"transitions\[1\] is nan"),
        (lambda: ONE_WAY.viterbi(ZEROS, on_impossible="ignore"), "on_impossible is 'ignore'"),
        (lambda: hf.HMM([[1, 1], [0, 1]], hf.Precomputed()), "hmmfast.Trellis"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_other_packages_get_a_result_for_each_sequence():
    scores = np.random.default_rng(9).normal(size=(3, 6, 3)).astype(np.float32)
    lengths = [6, 2, 4]
    expected = ONE_WAY.smooth(scores, lengths, on_impossible="skip")
    decoded = ONE_WAY.viterbi(scores, lengths, on_impossible="skip")
    trellis = api.Trellis.from_arcs([0, 0, 1, 1], [0, 1, 1, 2], np.zeros(4), 3, ONE_WAY.initial, ONE_WAY.final)
    posterior, counts, log_zs = trellis.smooth(scores, lengths)
    assert_array_equal(posterior, expected.posterior)
    assert_array_equal(counts, expected.transition_counts)
    assert_array_equal(log_zs, [own.log_likelihood for own in expected.split()])
    assert_allclose(trellis.log_likelihoods(scores, lengths), log_zs)
    states, log_probs = trellis.viterbi(scores, lengths)
    assert_array_equal(states, decoded.states)
    assert_array_equal(log_probs, [own.log_prob for own in decoded.split()])
    assert_array_equal(trellis.best_paths(scores[0], 3)[0], ONE_WAY.best_paths(scores[0], 3).states)
    assert_array_equal(api.align(scores[0], [1, 2])[0], hf.align(scores[0], [1, 2]).labels)
    assert api.align(scores[0, :1], [1, 2])[1].tolist() == [NO]
    with pytest.raises(ValueError, match="nan in column 2"):
        api.Trellis(np.zeros((3, 3))).log_likelihoods(spoilt(np.nan))
