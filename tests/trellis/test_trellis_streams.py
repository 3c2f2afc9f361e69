import itertools
import pickle

import numpy as np
import pytest
import trellis_reference as reference
from numpy.testing import assert_allclose, assert_array_equal

import hmmfast as hf

NO = -np.inf
CUTS = [0, 0, 1, 2, 2, 70, 71, 300]


def subjects(n, scale, forbidden):
    rng = np.random.default_rng(n)
    trellis = reference.random_trellis(rng, n, scale, forbidden, n_columns=5)
    scores = rng.uniform(-scale, scale, (300, 6)).astype(np.float32)
    scores[40] = np.nan
    return trellis, hf.Trellis(trellis.transition, trellis.initial, None, trellis.columns), scores


def reopened(stream, folder):
    stream.save(folder / "stream.json")
    return pickle.loads(pickle.dumps(hf.load(folder / "stream.json")))


CASES = pytest.mark.parametrize(("n", "scale", "forbidden"), [(1, 1, 0), (3, 1, 0), (5, 700, 0.5), (90, 2, 0.98)])


@CASES
def test_the_decoder_gives_the_best_path(n, scale, forbidden, tmp_path):
    *trellises, scores = subjects(n, scale, forbidden)
    for trellis in trellises:
        decoder = hf.Decoder(trellis)
        parts = []
        for first, end in itertools.pairwise(CUTS):
            parts.append(decoder.update(scores[first] if end == first + 1 else scores[first:end]))
            decoder = reopened(decoder, tmp_path)
            assert isinstance(decoder, hf.Decoder)
            assert (decoder.n_seen, decoder.pending) == (end, end - sum(map(len, parts)))
        assert_array_equal(decoder.provisional(), last := decoder.finish())
        assert_array_equal(np.concatenate([*parts, last]), trellis.viterbi(scores).states)


@CASES
def test_the_filter_gives_the_weight_so_far(n, scale, forbidden, tmp_path):
    trellis, endless, scores = subjects(n, scale, forbidden)
    stream = hf.Filter(trellis)
    total = 0
    for first, end in itertools.pairwise(CUTS):
        predicted = stream.predicted
        result = stream.update(scores[first:end])
        total += result.log_likelihood
        stream = reopened(stream, tmp_path)
        assert_allclose([stream.log_likelihood, total], endless.log_likelihood(scores[:end]), 1e-12)
        if end > first:
            assert_allclose(result.filtered[-1], endless.smooth(scores[:end]).posterior[-1], atol=1e-11)
            unseen = np.vstack([scores[:first], np.zeros(6)])
            assert_allclose([predicted, result.predicted[0]], endless.smooth(unseen).posterior[[-1, -1]], atol=1e-11)


def test_max_lag_bounds_what_is_pending():
    trellis, _, scores = subjects(4, 0.2, 0)
    decoder = hf.Decoder(trellis, max_lag=2)
    for row in scores:
        decoder.update(row)
        assert decoder.pending <= 2
    assert len(decoder.finish()) > 0


@pytest.mark.parametrize("gap", [0, 200])
def test_max_lag_forces_the_same_states_in_a_long_chunk(gap):
    trellis, _, scores = subjects(4, 2, 0)
    scores = np.tile(scores, (20, 1))
    scores[3000 : 3000 + gap] = np.nan
    paths = []
    for n_chunks in 1, 10:
        decoder = hf.Decoder(trellis, max_lag=100)
        paths.append(np.concatenate([*map(decoder.update, np.split(scores, n_chunks)), decoder.finish()]))
    assert_array_equal(*paths)


ONE_WAY = hf.Trellis([[0, 0], [NO, 0]], [0, NO], [NO, 0])


@pytest.mark.parametrize("kind", [hf.Filter, hf.Decoder])
def test_a_refused_chunk_leaves_the_stream_as_it_was(kind):
    stream = kind(ONE_WAY)
    stream.update([[0, 0], [NO, 0]])
    with pytest.raises(hf.ImpossibleSequenceError, match="from index 3"):
        stream.update([[0, 0], [0, NO]])
    with pytest.raises(ValueError, match="nan in column 1"):
        stream.update([[0, np.nan]])
    with pytest.raises(ValueError, match="3 columns"):
        stream.update([[0, 0, 0]])
    assert stream.n_seen == 2


def test_what_a_trellis_cannot_do():
    decoder = hf.Decoder(ONE_WAY)
    decoder.update([0, 0])
    with pytest.raises(hf.ImpossibleSequenceError, match="final weights"):
        decoder.finish()
    with pytest.raises(TypeError, match="no law for its scores"):
        hf.Filter(ONE_WAY).forecast_observations(1)
    with pytest.raises(TypeError, match="must be an HMM, not Trellis"):
        hf.FixedLagSmoother(ONE_WAY, 3)
