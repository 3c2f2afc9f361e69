"""A fill value such as 1e20, where the state that it fits best cannot be reached.

A fill of 1,000 already leaves no doubt about its own state, and loses no digits. So a larger one must change nothing.
"""

import numpy as np
import pytest

import hmmfast as hf
import reference
from hmmcore import api

MILD = 1e3
FILLS = [1e6, 1e9, -1e20, 9.97e36]


def widening(n):
    """The further up a state is, the better it explains a fill."""
    return hf.Gaussian(np.arange(n) * 1.5, np.linspace(1, 2, n))


def normalised(rows):
    return rows / rows.sum(axis=-1, keepdims=True)


def closed_class(n, length, rng):
    rows = rng.uniform(0.2, 1, (n, n)) + 5 * n * np.eye(n)
    rows[:-1, -1] = rows[-1, :-1] = 0
    model = hf.HMM(normalised(rows), widening(n), normalised(np.r_[np.ones(n - 1), 0]))
    return model, [length // 2, length // 2 + 1, length - 3], None


def left_to_right(n, length, rng):
    rows = np.eye(n) + n / length * np.eye(n, k=1)
    return hf.HMM(normalised(rows), widening(n), np.eye(n)[0]), [n // 4], None


def alternating(n, length, rng):
    source, target = np.indices((n, n))
    rows = rng.uniform(0.2, 1, (n, n)) * ((source + target) % 2)
    initial = normalised(1.0 * (np.arange(n) % 2 != (n - 1) % 2))
    return hf.HMM(normalised(rows), widening(n), initial), [length // 4 * 2, length // 2 * 2 - 4], None


def barred_at_the_start(n, length, rng):
    rows = rng.uniform(0.2, 1, (n, n)) + n * np.eye(n)
    return hf.HMM(normalised(rows), widening(n), normalised(np.r_[np.ones(n - 1), 0])), [0], None


def barred_at_one_step(n, length, rng):
    steps = rng.uniform(0.2, 1, (length, n, n)) + n * np.eye(n)
    steps[length // 2, :, -1] = 0
    return hf.HMM(normalised(steps[0]), widening(n)), [length // 2], normalised(steps)


CHAINS = [closed_class, left_to_right, alternating, barred_at_the_start, barred_at_one_step]


def example(chain, n, length):
    """The model, a function from a fill to the observations, and the options of each call."""
    rng = np.random.default_rng([n, length])
    model, places, transitions = chain(n, length, rng)
    y = model.sample(length, rng, transitions=transitions).observations

    def filled(fill):
        return np.where(np.isin(np.arange(length), places), fill, y)

    return model, filled, {"transitions": transitions}


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize(("n", "length"), [(3, 40), (4, 2000), (6, 5000), (12, 3000), (40, 2200)])
def test_a_larger_fill_changes_no_path_and_no_law(chain, n, length):
    model, filled, options = example(chain, n, length)
    _, _, filtered, posterior = reference.forward_backward(model, filled(MILD), **options)
    path = reference.viterbi(model, filled(MILD), **options)
    at_lag = model.smooth(filled(MILD), lag=3, **options).posterior
    for fill in FILLS:
        y = filled(fill)
        best = model.viterbi(y, **options)
        np.testing.assert_array_equal(best.states, path)
        assert best.log_prob == pytest.approx(reference.path_log_prob(model, y, path, **options), rel=1e-12)
        assert model.log_likelihood(y, **options) == pytest.approx(best.log_prob, rel=1e-12, abs=3 * length)
        np.testing.assert_allclose(model.filter(y, **options).filtered, filtered, atol=1e-9)
        np.testing.assert_allclose(model.smooth(y, **options).posterior, posterior, atol=1e-9)
        np.testing.assert_allclose(model.smooth(y, lag=3, **options).posterior, at_lag, atol=1e-9)


@pytest.mark.parametrize("chain", CHAINS[:4])
@pytest.mark.parametrize("n", [3, 10])
@pytest.mark.parametrize("chunk", [7, 1500, 6000])
def test_streams(chain, n, chunk):
    model, filled, _ = example(chain, n, 6000)
    path, filtered = model.viterbi(filled(MILD)).states, model.filter(filled(MILD)).filtered
    for fill in FILLS[1:3]:
        chunks = np.split(filled(fill), range(chunk, 6000, chunk))
        decoder, stream = hf.Decoder(model), hf.Filter(model)
        np.testing.assert_array_equal(np.concatenate([*map(decoder.update, chunks), decoder.finish()]), path)
        np.testing.assert_allclose(np.vstack([stream.update(part).filtered for part in chunks]), filtered, atol=1e-9)


@pytest.mark.parametrize("chain", CHAINS[:4])
def test_many_sequences_with_fills_of_different_sizes(chain):
    model, filled, _ = example(chain, 4, 200)
    mild, wild = [filled(MILD)] * 12, [filled(fill) for fill in [MILD, 1e9, 1e20] * 4]
    np.testing.assert_array_equal(model.viterbi(wild).states, model.viterbi(mild).states)
    np.testing.assert_allclose(model.smooth(wild).posterior, model.smooth(mild).posterior, atol=1e-9)


@pytest.mark.parametrize("chain", CHAINS[:4])
def test_derivatives_and_drawn_paths(chain):
    model, filled, _ = example(chain, 4, 3000)
    is_transition = np.char.startswith(model.parameter_names, "transition")
    is_ordinary = filled(MILD) != MILD
    mild = model.tangent(filled(MILD))
    for fill in FILLS:
        y = filled(fill)
        np.testing.assert_allclose(model.gradient(y)[is_transition], mild.scores.sum(axis=0)[is_transition], 1e-7, 1e-7)
        np.testing.assert_allclose(model.tangent(y).scores[is_ordinary], mild.scores[is_ordinary], 1e-7, 1e-7)
        np.testing.assert_array_equal(model.sample_paths(y, 2, rng=0), model.sample_paths(filled(MILD), 2, rng=0))


@pytest.mark.parametrize("place", [1000, 2990, 2998])
def test_a_state_that_the_observation_before_has_put_out_of_reach(place):
    """Only state 1 leads to state 2, and state 1 is impossible just before a density of exp(1e20) in state 2."""
    model = hf.HMM([[0.9, 0.1, 0], [0.1, 0.8, 0.1], [0.5, 0.5, 0]], hf.Precomputed(), [0.5, 0.5, 0])
    mild = np.random.default_rng(place).normal(size=(3000, 3))
    mild[place - 1, 1] = -np.inf
    wild = mild.copy()
    wild[place, 2] = 1e20
    path, states, decoder = reference.viterbi(model, mild), np.empty(3000, np.int32), hf.Decoder(model)
    api.viterbi(wild, model.transition, model.initial, states)
    np.testing.assert_array_equal(states, path)
    np.testing.assert_array_equal(np.r_[decoder.update(wild), decoder.finish()], path)
    assert model.log_likelihood(wild) == pytest.approx(model.log_likelihood(mild), rel=1e-12)
    np.testing.assert_allclose(model.smooth(wild).posterior, model.smooth(mild).posterior, atol=1e-12)


def test_viterbi_when_the_state_that_fits_a_fill_leads_nowhere():
    """States 2 and 3 are closed. A fill favours them, and a later observation is impossible in them."""
    rows = [[0.9, 0.09, 0.01, 0], [0.1, 0.9, 0, 0], [0, 0, 0.5, 0.5], [0, 0, 0.5, 0.5]]
    model = hf.HMM(rows, hf.Precomputed(), [0.5, 0.5, 0, 0])
    mild = np.random.default_rng(0).normal(size=(2000, 4))
    mild[-1, 2:] = -np.inf
    wild = mild.copy()
    wild[100::100, 2:] = 1e20
    np.testing.assert_array_equal(model.viterbi(wild).states, reference.viterbi(model, mild))


def test_a_fill_value_leaves_the_rest_of_the_path_alone():
    model = hf.HMM([[0.95, 0.05, 0], [0.05, 0.95, 0], [0, 0, 1]], hf.Gaussian([0, 3, 6], [1, 1.5, 2]), [0.5, 0.5, 0])
    y = model.sample(2000, rng=0).observations
    paths = [model.viterbi(np.where(np.arange(2000) == 1000, fill, y)).states for fill in (1e3, 1e9, 1e20)]
    assert (paths[0] == paths[1]).all() and (paths[0] == paths[2]).all()


def test_a_density_keeps_its_digits_until_it_underflows():
    logs = -np.append(np.linspace(0, 1, 1001), np.linspace(1, 700, 20_001))
    model = hf.HMM(np.full((3, 3), 1 / 3), hf.Precomputed())
    filtered = model.filter(np.column_stack([0 * logs, logs, np.full(len(logs), -np.inf)])).filtered
    errors = np.abs(filtered[:, 1] / filtered[:, 0] / np.exp(logs) - 1)
    assert (errors <= 4 * np.finfo(float).eps * np.maximum(1, -logs)).all()
    assert not filtered[:, 2].any()
