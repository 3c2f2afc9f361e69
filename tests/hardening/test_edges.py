"""The shortest and the longest input, one state, and infinities."""

import pickle
import sys

import numpy as np
import pytest
from calls import BATCHES, CALLS, ROWS, STREAMS, flat, rows_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import hmmfast as hf
from hmmfast import continuous as ct
from hmmfast.storage import dumps
from models import PAPER, example

FAMILIES = ["categorical", "gaussian", "poisson"]


@pytest.mark.parametrize("n_states", [1, 3])
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", ROWS)
def test_a_row_for_each_of_no_observations_one_or_two(name, family, n_states):
    model, y = example(family, n_states, 2)
    for part in [], y[:0], y[:1], y:
        result = ROWS[name](model, part)
        assert len(rows_of(result)) == len(part) and np.isfinite(flat(result)).all()
        assert len(part) or not flat(result).any()


@pytest.mark.parametrize("lengths", [[0], [0, 0], [1], [0, 1, 0, 0, 3, 1, 0], [1] * 20])
@pytest.mark.parametrize("name", BATCHES)
def test_a_batch_of_empty_and_single_steps_is_its_sequences(name, lengths):
    model, y = example("gaussian", 3, 20)
    parts = np.split(y, np.cumsum(lengths))[:-1]
    found, alone = BATCHES[name](model, parts), [rows_of(BATCHES[name](model, part)) for part in parts]
    assert rows_of(found).shape == np.concatenate(alone).shape
    if name != "sample_paths":
        assert_allclose(rows_of(found), np.concatenate(alone), atol=1e-9)
    if hasattr(found, "split"):
        assert [len(part.to_frame()) for part in found.split()] == lengths


def test_empty_sequences_add_nothing_to_a_total():
    model, y = example("gaussian", 2, 200)
    parts = [y[:1], y[1:]]
    padded = [y[:0], y[:1], y[:0], y[1:], y[:0]]
    for name in "log_likelihood", "gradient", "fit", "diagnose":
        assert_allclose(CALLS[name](model, padded), CALLS[name](model, parts), rtol=1e-10)
    for name in "newton", "blocks", "plain steps", "warm-up":
        assert_allclose(*(STREAMS[name](model).update(data).filtered for data in (padded, parts)), rtol=1e-10)
    assert model.log_likelihood([]) == 0 and not model.gradient([]).any()
    assert model.log_likelihood([], lengths=[], per_sequence=True).shape == (0,)


@pytest.mark.parametrize("y", [[], [np.empty(0)] * 2])
def test_nothing_is_learned_from_nothing(y):
    for call in CALLS["fit"], CALLS["diagnose"], lambda _, y: hf.fit(y, 2), lambda _, y: hf.select(y, [1, 2]):
        with pytest.raises(ValueError, match="no observations"):
            call(PAPER, y)


@pytest.mark.parametrize("family", FAMILIES)
def test_one_observation_can_be_fitted_and_diagnosed(family):
    model, y = example(family, 2, 1)
    for start in model, 1, 2:
        result = hf.fit(y, start, family)
        assert np.isfinite(result.log_likelihood) and not np.isnan(result.standard_errors()).any()
    assert 0 <= hf.diagnose(model, y).forgetting_rate <= 1


@pytest.mark.parametrize("n", [0, 1])
def test_the_shortest_samples_and_forecasts(n):
    for model in *(example(family, 2, 1)[0] for family in FAMILIES), ct.LinearModel(1, 1, *3 * [ct.Huber(1, 1)]):
        assert [len(array) for array in model.sample(n, rng=0)] == [n, n]
    assert [len(array) for array in hf.Filter(PAPER).forecast_observations(n)] == [n, n, n]
    assert PAPER.sample_paths([0, 1], n).shape == (n, 2) and len(PAPER.viterbi([0][:n]).segments()) == n


@pytest.mark.parametrize("name", STREAMS)
def test_empty_chunks_and_an_early_checkpoint_change_nothing(name, tmp_path):
    model, y = example("gaussian", 2, 40)
    stream, plain = STREAMS[name](model), STREAMS[name](model)
    for chunk in [], y[:1], y[:0], y[1:], []:
        stream.save(tmp_path / "stream.json")
        stream = pickle.loads(pickle.dumps(hf.load(tmp_path / "stream.json")))
        stream.update(chunk)
    plain.update(y[:1]), plain.update(y[1:])
    assert dumps(stream) == dumps(plain)


def test_one_state_is_independent_draws():
    model = hf.HMM([[1]], hf.Gaussian([2], [9]))
    y = model.sample(50_000, rng=0).observations
    expected = stats.norm.logpdf(y, 2, 3).sum()
    assert_allclose([model.log_likelihood(y), model.viterbi(y).log_prob, model.tangent(y).log_likelihood], expected)
    assert_allclose(model.gradient(y), [(y - 2).sum() / 9, ((y - 2) ** 2 - 9).sum() / 162])
    assert_allclose(model.smooth(y).posterior, 1)
    assert_array_equal(hf.Decoder(model).update(y), np.zeros(len(y)))
    fitted, errors = hf.fit(y, 1), np.array([y.std(), np.sqrt(2) * y.var()]) / np.sqrt(len(y))
    assert_allclose([fitted.model.parameters, fitted.standard_errors()], [[y.mean(), y.var()], errors], rtol=1e-4)
    for name in "newton", "blocks", "warm-up":
        estimator = STREAMS[name](model)
        estimator.update(y)
        assert (abs(estimator.model.parameters - [2, 9]) < 4 * errors).all()


@pytest.mark.parametrize("value", [np.inf, -np.inf])
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", CALLS)
def test_an_infinite_observation_is_named(name, family, value):
    with pytest.raises(ValueError, match=f"{value} at index 2"):
        CALLS[name](example(family, 2, 1)[0], [1, 0, value, 1])


@pytest.mark.parametrize("name", STREAMS)
def test_an_infinite_observation_leaves_a_stream_as_it_was(name):
    model, y = example("gaussian", 2, 3000)
    stream = STREAMS[name](model)
    stream.update(y[:20])
    before = dumps(stream)
    with pytest.raises(ValueError, match="inf at index 3000"):
        stream.update(np.append(y, np.inf))
    assert dumps(stream) == before


def test_a_log_density_of_minus_infinity_rules_a_state_out():
    model, y = hf.HMM(PAPER.transition, hf.Precomputed(), [0.5, 0.5]), np.array([[0, -np.inf], [-np.inf, 0]])
    assert_allclose([model.log_likelihood(y), model.viterbi(y).log_prob], np.log(0.05))
    assert_allclose(model.gradient(y), [10, 0], atol=1e-12)
    for name in "filter", "smooth", "Filter", "FixedLagSmoother", "newton", "blocks":
        assert_allclose(rows_of(CALLS[name](model, y)), np.eye(2))
    y[1, 1] = -np.inf
    assert model.log_likelihood(y) == -np.inf
    for name in "filter", "smooth", "viterbi", "gradient", "Decoder", "newton", "settling", "fit", "diagnose":
        with pytest.raises(hf.ImpossibleSequenceError, match="index 1"):
            CALLS[name](model, y)


@pytest.mark.skipif(sys.platform == "win32" or sys.maxsize < 2**32, reason="needs sparse files and 64-bit addresses")
def test_more_steps_than_a_32_bit_index_holds(tmp_path):
    length, far = 2**31 + 1000, 2**31 + 500
    y = np.memmap(tmp_path / "y", np.int8, "w+", shape=length)
    path = np.memmap(tmp_path / "path", np.int8, "w+", shape=length)
    for file in tmp_path.iterdir():
        file.unlink()  # so that the disk is free again when the maps close
    y[far : far + 20] = 2

    def extended(score):
        """Each further zero in the long run adds the same amount."""
        short, longer = score(y[-2000:]), score(y[-3000:])
        return pytest.approx(short + (longer - short) / 1000 * (length - 2000), rel=1e-11)

    assert PAPER.log_likelihood(y) == extended(PAPER.log_likelihood)
    result = PAPER.viterbi(y, out=path)
    assert result.log_prob == extended(lambda part: PAPER.viterbi(part).log_prob)
    assert result.segments().tolist() == [(0, 0, far, 0), (0, far, far + 20, 1), (0, far + 20, length, 0)]
