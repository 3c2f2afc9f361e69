import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hmmfast as hf

NO = -np.inf


def read(labels, blank):
    return [label for label, _ in itertools.groupby(labels) if label != blank]


def aligned(scores, tokens, blank):
    """By the graph of blanks and tokens, taking the earliest state at a tie."""
    labels = np.full(2 * len(tokens) + 1, blank)
    labels[1::2] = tokens
    may_skip = np.append(labels[2:] != labels[:-2], [False, False])[: len(labels)]
    future = np.pad(scores[:, labels].astype(float), ((0, 0), (0, 2)), constant_values=NO)
    future[-1, : max(len(labels) - 2, 0)] = NO
    for t in range(len(scores) - 2, -1, -1):
        later = future[t + 1]
        future[t, :-2] += np.max([later[:-2], later[1:-1], np.where(may_skip, later[2:], NO)], axis=0)
    path = [future[0, :2].argmax()]
    for row in future[1:]:
        path.append(path[-1] + row[path[-1] : path[-1] + 2 + may_skip[path[-1]]].argmax())
    return labels[path], future[0].take([0, 1]).max()


@pytest.mark.parametrize("tokens", [[], [1], [1, 1], [2, 1, 1], [1, 2, 1, 2]])
def test_against_enumeration(tokens):
    scores = np.random.default_rng(len(tokens)).normal(size=(7, 3))
    fitting = [labels for labels in itertools.product(range(3), repeat=7) if read(labels, 0) == tokens]
    weights = [scores[np.arange(7), labels].sum() for labels in fitting]
    result = hf.align(scores, tokens)
    assert tuple(result.labels) == fitting[np.argmax(weights)] == tuple(aligned(scores, tokens, 0)[0])
    assert result.log_prob == pytest.approx(max(weights))
    assert [state for state in result.segments().state if state] == tokens


@pytest.mark.parametrize("n_labels", [2, 3, 29, 64, 65, 500])
@pytest.mark.parametrize("kind", ["float32", "ties", "huge", "forbidden", "vast"])
def test_every_size(kind, n_labels):
    rng = np.random.default_rng(n_labels)
    for n_tokens, spare in itertools.product((1, 3, 7, 8, 9, 16, 31, 40, 57, 130), (0, 1, 6, 90)):
        blank = int(rng.integers(n_labels))
        tokens = (blank + rng.integers(1, n_labels, n_tokens)) % n_labels
        shape = n_tokens + np.count_nonzero(np.diff(tokens) == 0) + spare, n_labels
        scores = {
            "float32": rng.normal(size=shape).astype(np.float32),
            "ties": rng.integers(-1, 1, shape).astype(float),
            "huge": rng.uniform(-700, 700, shape),
            "forbidden": np.where(rng.random(shape) < 0.02, NO, rng.normal(size=shape)),
            "vast": rng.normal(0, 1e6, shape),
        }[kind]
        labels, log_prob = aligned(scores, tokens, blank)
        result = hf.align(scores, tokens, blank, on_impossible="skip" if log_prob == NO else "raise")
        assert_allclose(result.log_prob, log_prob, 1e-12, 1e-9)
        assert_array_equal(result.labels, -1 if log_prob == NO else labels)


def test_every_form_of_a_batch():
    rng = np.random.default_rng(0)
    padded = rng.normal(size=(90, 12, 6)).astype(np.float32).transpose(1, 0, 2)[:, :, ::-1]
    lengths = [90, 0, *rng.integers(40, 90, 10)]
    tokens = [rng.integers(1, 6, length // 3).tolist() for length in lengths]
    padded[np.arange(90) >= np.array(lengths)[:, None]] = np.nan
    parts = [rows[:length] for rows, length in zip(padded, lengths, strict=True)]
    alone = [hf.align(rows, own) for rows, own in zip(parts, tokens, strict=True)]
    for scores, given in ((padded, lengths), (parts, None), (np.concatenate(parts), lengths)):
        for workers in (1, 2):
            result = hf.align(scores, tokens, lengths=given, workers=workers)
            assert_array_equal(result.labels, np.concatenate([own.labels for own in alone]))
            assert [own.log_prob for own in result.split()] == [own.log_prob for own in alone]
    for scores, own in ((parts[0].tolist(), tuple(tokens[0])), (parts[0].astype(">f8"), np.array(tokens[0], np.uint8))):
        assert_array_equal(hf.align(scores, own, np.int64(0)).labels, alone[0].labels)


def test_audio_that_is_too_short():
    with pytest.raises(
        hf.ImpossibleSequenceError, match="too short: it has 4 frames, but its 4 tokens need at least 5"
    ):
        hf.align(np.zeros((4, 3)), [1, 1, 2, 1])
    batch = [np.zeros((3, 3)), np.zeros((1, 3)), np.zeros((0, 3))], [[1], [1, 2], [1]]
    with pytest.raises(ValueError, match="audio of utterance 1 is too short"):
        hf.align(*batch)
    result = hf.align(*batch, on_impossible="skip")
    assert (result.labels.tolist(), result.impossible) == ([0, 0, 1, -1], [1, 2])


def spoilt(value):
    scores = np.zeros((20, 3))
    scores[11] = value
    return scores


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((spoilt(NO), [1]), "from index 11: every alignment meets"),
        ((spoilt(np.nan), [1]), "nan in column 0 at index 11"),
        ((spoilt([0, np.inf, 0]), [1]), "inf in column 1 at index 11"),
        ((spoilt([0, NO, np.nan]), [1, 2]), "nan in column 2 at index 11"),
        ((spoilt(0), [1, 0]), r"tokens\[1\] is 0.*the blank"),
        ((spoilt(0), [3]), r"tokens\[0\] is 3"),
        ((spoilt(0), [-1]), r"tokens\[0\] is -1"),
        ((spoilt(0), [1.5]), "whole numbers"),
        ((spoilt(0), [10**30]), "whole numbers"),
        ((spoilt(0), [[1]]), "must be 1-D"),
        ((spoilt(0), [1], 3), "blank is 3"),
        ((spoilt(0), [1], -1), "blank is -1"),
        (([spoilt(0)] * 2, [[1]]), "2 utterances"),
        ((np.zeros(5), [1]), r"must be \(T, V\)"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        hf.align(*arguments)
