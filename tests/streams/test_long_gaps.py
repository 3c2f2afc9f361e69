"""A decoder across runs of missing observations that settle nothing."""

import pickle

import numpy as np
import pytest

import hmmfast as hf
from hmmfast.storage import fields_of
from hmmfast.streams import long_gaps


def test_gaps_are_counted_rather_than_held_and_change_no_state(monkeypatch):
    monkeypatch.setattr(long_gaps, "PROBE_STEPS", 4)
    rng, n_shortened = np.random.default_rng(0), 0
    for _ in range(300):
        # Small whole weights, with equal sums in every row, make ties.
        n = rng.integers(2, 5)
        weights = rng.choice([0, 1, 1, 2], (n, n)) + np.roll(np.eye(n), 1, axis=1)
        np.fill_diagonal(weights, rng.choice([0, 16], p=[0.2, 0.8]))
        weights[np.arange(n), np.roll(np.arange(n), -1)] += weights.sum(axis=1).max() - weights.sum(axis=1)
        probs = rng.choice([0.25, 0.5, 0.75], n)
        emission = hf.Categorical(np.column_stack([probs, 1 - probs]))
        model = hf.HMM(weights / weights.sum(axis=1, keepdims=True), emission, np.full(n, 1 / n))
        parts = [np.full(size, np.nan) if size > 8 else rng.integers(2, size=size) for size in rng.integers(1, 25, 8)]
        decoder, y, states = hf.Decoder(model), np.concatenate(parts), []
        for chunk in np.array_split(y, 3):
            states.append(decoder.update(chunk))
            decoder = pickle.loads(pickle.dumps(decoder))
            assert sum(map(len, states)) + decoder.pending == decoder.n_seen
            so_far = np.concatenate([*states, decoder.provisional()])
            np.testing.assert_array_equal(so_far, model.viterbi(y[: decoder.n_seen]).states)
        np.testing.assert_array_equal(np.concatenate([*states, decoder.finish()]), model.viterbi(y).states)
        n_shortened += "n_skipped" in fields_of(decoder)
    assert n_shortened > 50


def test_a_checkpoint_in_a_long_gap_is_small_and_errors_keep_their_index(tmp_path):
    model = hf.HMM([[0.9, 0.1], [0.1, 0.9]], hf.Categorical([[0.5, 0.5, 0], [0.2, 0.8, 0]]))
    y = np.concatenate([[0], np.full(3_000_000, np.nan)])
    decoder = hf.Decoder(model)
    given = decoder.update(y)
    decoder.save(tmp_path / "decoder.json")
    assert (tmp_path / "decoder.json").stat().st_size < 100_000
    decoder = hf.load(tmp_path / "decoder.json")
    with pytest.raises(hf.ImpossibleSequenceError, match=f"index {2 * len(y)} "):
        decoder.update(np.append(y, 2))
    with pytest.raises(ValueError, match=f"symbol 7 at index {len(y)},"):
        decoder.update(np.append(y, 7))
    states = np.concatenate([given, decoder.update([1] * 9), decoder.finish()])
    np.testing.assert_array_equal(states, model.viterbi(np.append(y, [1] * 9)).states)
