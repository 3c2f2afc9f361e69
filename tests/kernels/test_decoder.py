import itertools
import pickle

import numpy as np
import pytest

import hmmfast as hf
import reference
from models import FAMILIES, STRUCTURES, example


def decode(decoder, y, cuts):
    """The states given after each chunk, and then the rest."""
    return [decoder.update(chunk) for chunk in np.split(y, cuts)] + [decoder.finish()]


def tied_example(seed, length):
    rng = np.random.default_rng(seed)
    n = 2 + seed % 4
    moves, emits = rng.multinomial(8, np.full(n, 1 / n), n) / 8, rng.multinomial(4, [0.5, 0.5], n) / 4
    model = hf.HMM(moves, hf.Categorical(emits), np.full(n, 1 / n))
    return model, model.sample(length, rng).observations


def assert_any_chunking_gives_the_offline_path(model, y):
    expected = model.viterbi(y).states
    given = np.cumsum([len(part) for part in decode(hf.Decoder(model), y, range(100, len(y), 100))])
    for cuts in ([], [100, 100, 200, 5000, 5100], range(2000, len(y), 2000)):
        parts = decode(hf.Decoder(model), y, cuts)
        np.testing.assert_array_equal(np.concatenate(parts), expected)
        # A long chunk settles exactly as much as short ones do.
        ends = np.array([*cuts, len(y)]) // 100 - 1
        np.testing.assert_array_equal(np.cumsum([len(part) for part in parts[:-1]]), given[ends])


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("n", [1, 2, 3, 8, 9, 37])
def test_equals_the_offline_path(n, structure):
    assert_any_chunking_gives_the_offline_path(*example(FAMILIES[n % 4], n, 12_000, structure, missing=0.03))


@pytest.mark.parametrize("seed", range(24))
def test_ties_go_as_they_do_offline(seed):
    assert_any_chunking_gives_the_offline_path(*tied_example(seed, 8000))


def test_gaps_at_the_ends_of_chunks():
    model, y = example("gaussian", 3, 12_000, stay=0.999, spacing=3)
    y[1500:2600] = y[4000:9000] = y[11_990:] = np.nan
    assert_any_chunking_gives_the_offline_path(model, y)


@pytest.mark.parametrize("seed", range(16))
def test_a_state_is_given_exactly_when_no_future_can_change_it(seed):
    model, y = tied_example(seed, 40) if seed % 2 else example("categorical", 3, 40, "banded", seed)
    logs, n = reference.log_densities(model, y), model.n_states
    forced = hf.HMM(model.transition, hf.Precomputed(), model.initial)
    decoder, given = hf.Decoder(model), []
    for t in range(len(y)):
        given += decoder.update(y[t]).tolist()
        # The futures that matter: none at all, and each state that can come next.
        paths = [reference.viterbi(model, y[: t + 1]).tolist()]
        for certain in reference.log(np.eye(n)):
            future = np.vstack([logs[: t + 1], certain])
            if forced.log_likelihood(future) > -np.inf:
                paths.append(reference.viterbi(forced, future)[:-1].tolist())
        common = itertools.takewhile(lambda states: len(set(states)) == 1, zip(*paths, strict=True))
        assert given == [states[0] for states in common]
        assert given + decoder.provisional().tolist() == paths[0] and decoder.pending == t + 1 - len(given)


def test_survivors_that_never_coalesce():
    model = hf.HMM(np.eye(2), hf.Gaussian([0, 1], 1), initial=[0.5, 0.5])
    y = np.repeat([0.4, 0.61], 100_000)
    *early, rest = decode(hf.Decoder(model), y, range(0, len(y), 777))
    assert sum(map(len, early)) == 0 and rest.tolist() == [1] * len(y)


@pytest.mark.parametrize("max_lag", [0, 1, 5])
@pytest.mark.parametrize("structure", ["dense", "left_to_right", "periodic", "banded"])
def test_forced_decisions_are_counted_and_form_a_possible_path(structure, max_lag):
    model, y = example("gaussian", 4, 3000, structure, spacing=0.5)
    decoder, parts = hf.Decoder(model, max_lag=max_lag), []
    for value in y:
        parts.append(decoder.update(value))
        assert decoder.pending <= max_lag
    path = np.concatenate([*parts, decoder.finish()])
    assert reference.path_log_prob(model, y, path) > -np.inf and len(path) == len(y)
    at_once = hf.Decoder(model, max_lag=max_lag)
    np.testing.assert_array_equal(np.concatenate(decode(at_once, y, [])), path)
    assert at_once.n_forced == decoder.n_forced > 0


@pytest.mark.parametrize("max_lag", [36, 50, 120, 1500])
@pytest.mark.parametrize("seed", range(14))
def test_long_chunks_force_just_what_short_ones_do(seed, max_lag):
    model, y = tied_example(seed, 20_000) if seed < 7 else example("gaussian", seed - 5, 20_000, STRUCTURES[seed % 7])
    y = y.astype(float)
    for first, length in ((10, 40), (3000, max_lag - 3), (6990, max_lag + 1), (11_000, 3 * max_lag), (19_950, 50)):
        y[first : first + length] = np.nan
    by_steps = hf.Decoder(model, max_lag=max_lag)
    expected = decode(by_steps, y, range(250, len(y), 250))
    given = np.cumsum([len(part) for part in expected])
    for cuts in ([], [7000, 9000, 11_500]):
        in_bulk = hf.Decoder(model, max_lag=max_lag)
        parts = decode(in_bulk, y, cuts)
        np.testing.assert_array_equal(np.concatenate(parts), np.concatenate(expected))
        np.testing.assert_array_equal(np.cumsum([len(part) for part in parts])[:-2], given[np.int_(cuts) // 250 - 1])
        assert (in_bulk.n_forced, len(parts[-1])) == (by_steps.n_forced, len(expected[-1]))


def assert_long_chunks_force_as_short_ones(model, y, max_lag):
    by_steps, in_bulk = hf.Decoder(model, max_lag=max_lag), hf.Decoder(model, max_lag=max_lag)
    for chunk in np.split(y, [1500, 1503, 6000]):
        expected = [by_steps.update(part) for part in np.split(chunk, range(250, len(chunk), 250))]
        np.testing.assert_array_equal(in_bulk.update(chunk), np.concatenate(expected))
        np.testing.assert_array_equal(in_bulk.provisional(), by_steps.provisional())
        assert pickle.dumps(in_bulk) == pickle.dumps(by_steps)
    return in_bulk.n_forced


@pytest.mark.parametrize("max_lag", [0, 1, 2, 7, 63, 64, 400])
@pytest.mark.parametrize("n", [2, 3, 4, 7, 8, 9, 15, 16, 17])
def test_a_small_mixing_chain_forces_the_same_states_in_a_long_chunk(n, max_lag):
    model, y = example("gaussian", n, 9000, stay=0.97, spacing=0.4)
    y[2000:2700] = np.nan
    y[[10, 5000]] = 1e7, -1e3
    assert assert_long_chunks_force_as_short_ones(model, y, max_lag) > 0


@pytest.mark.parametrize("max_lag", [0, 3, 40])
@pytest.mark.parametrize("n", [2, 3, 6, 16])
@pytest.mark.parametrize("stay", [0, 2])
def test_forcing_in_a_long_chunk_breaks_ties_alike(stay, n, max_lag):
    rng = np.random.default_rng(n)
    moves = rng.permuted(np.tile(1 + np.arange(n) % 2, (n, 1)), axis=1) + stay * np.eye(n)
    emission = hf.Categorical(np.array([[0.5, 0.5, 0], [0.25, 0.25, 0.5], [0.5, 0.25, 0.25]])[np.arange(n) % 3])
    model = hf.HMM(moves / moves.sum(axis=1, keepdims=True), emission, np.eye(n)[1])
    n_forced = assert_long_chunks_force_as_short_ones(model, model.sample(9000, rng).observations, max_lag)
    assert n_forced > 0 or max_lag > 0


@pytest.mark.parametrize("index", [0, 1, 2500, 4999])
def test_an_impossible_symbol_in_a_long_chunk_changes_nothing(index):
    model = hf.HMM([[0.9, 0.1], [0.2, 0.8]], hf.Categorical([[0.7, 0.3, 0], [0.4, 0.6, 0]]))
    decoder = hf.Decoder(model, max_lag=4)
    with pytest.raises(hf.ImpossibleSequenceError, match=f"index {index} "):
        decoder.update(np.where(np.arange(5000) == index, 2, 0))
    assert pickle.dumps(decoder) == pickle.dumps(hf.Decoder(model, max_lag=4))


@pytest.mark.parametrize("n", [2, 5, 18])
def test_rare_forced_states_are_found_in_a_long_chunk(n):
    model, y = example("gaussian", n, 60_000, stay=0.97, spacing=1.2)
    for max_lag in np.quantile(hf.settling(model, y).lags, [0.99, 0.9999, 1]).astype(int) - 1:
        by_steps, in_bulk = hf.Decoder(model, max_lag=max_lag), hf.Decoder(model, max_lag=max_lag)
        expected = np.concatenate(decode(by_steps, y, range(250, len(y), 250)))
        np.testing.assert_array_equal(np.concatenate(decode(in_bulk, y, [])), expected)
        assert in_bulk.n_forced == by_steps.n_forced > 0


def test_a_generous_lag_forces_nothing():
    model, y = example("gaussian", 3, 3000)
    longest = hf.settling(model, y).lags.max()
    for max_lag, forces in ((longest, False), (longest - 1, True)):
        decoder = hf.Decoder(model, max_lag=max_lag)
        path = np.concatenate(decode(decoder, y, []))
        assert (decoder.n_forced > 0) == forces
        assert forces or np.array_equal(path, model.viterbi(y).states)


@pytest.mark.parametrize("structure", ["dense", "left_to_right"])
def test_checkpoints(structure, tmp_path):
    model, y = example("gaussian", 3, 6000, structure)
    decoder, parts = hf.Decoder(model), []
    for chunk in np.split(y, [0, 1, 50, 3000]):
        parts.append(decoder.update(chunk))
        decoder.save(tmp_path / "decoder.json")
        decoder = pickle.loads(pickle.dumps(hf.load(tmp_path / "decoder.json")))
    np.testing.assert_array_equal(np.concatenate([*parts, decoder.finish()]), model.viterbi(y).states)
    with pytest.raises(ValueError, match="has finished"):
        pickle.loads(pickle.dumps(decoder)).update(y)


@pytest.mark.parametrize("index", [2, 3000, 5999])
def test_an_update_that_raises_changes_nothing(index):
    model = hf.HMM([[0.5, 0.5, 0], [0.3, 0.3, 0.4], [0.3, 0.3, 0.4]], hf.Categorical(np.eye(3)))
    y = model.sample(6010, rng=0).observations
    decoder = hf.Decoder(model)
    first, broken = decoder.update(y[:10]), y[10:].copy()
    broken[index - 1 : index + 1] = 0, 2
    with pytest.raises(hf.ImpossibleSequenceError, match=f"index {10 + index} "):
        decoder.update(broken)
    broken[index] = 3
    with pytest.raises(ValueError, match=f"symbol 3 at index {index}"):
        decoder.update(broken)
    np.testing.assert_array_equal(np.concatenate([first, *decode(decoder, y[10:], [])]), y)
