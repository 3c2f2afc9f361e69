"""Fixed-lag smoothing, paths from the posterior, forecasts and barriers."""

import itertools
import pickle

import numpy as np
import pytest

import hmmfast as hf
import reference
from models import PAPER, example

REVIVAL = (
    hf.HMM([[0.99, 0.01], [0, 1]], hf.Gaussian([0, 40], 1), initial=[1, 0]),
    np.repeat([0, 40, 0, 40], [5, 1, 5, 3]),
)


@pytest.mark.parametrize("lag", [0, 1, 3, 70, 500])
@pytest.mark.parametrize(
    ("model", "y"), [example("poisson", 3, 90, missing=0.1), example("categorical", 9, 80), REVIVAL]
)
def test_fixed_lag_smoothing(model, y, lag, tmp_path):
    expected = [reference.forward_backward(model, y[: t + lag + 1])[3][t] for t in range(len(y))]
    np.testing.assert_allclose(model.smooth([y, y], lag=lag).posterior, expected * 2, atol=1e-12)
    stream, parts = hf.FixedLagSmoother(model, lag), []
    for chunk in np.split(y, [0, 1, 6, 12]):
        parts.append(stream.update(chunk))
        assert stream.pending <= lag
        stream.save(tmp_path / "smoother.json")
        stream = pickle.loads(pickle.dumps(hf.load(tmp_path / "smoother.json")))
    np.testing.assert_allclose(np.concatenate([*parts, stream.finish()]), expected, atol=1e-12)


def assert_matches_truncated_data(model, y, lengths, lag, known_states=None):
    """Some steps of each sequence, against the smoother of the data up to their horizons."""
    posterior = model.smooth(y, lengths, lag=lag, known_states=known_states).posterior
    np.testing.assert_allclose(posterior.sum(axis=1), 1, atol=1e-13)
    rng = np.random.default_rng(lag)
    for first, length in zip(np.cumsum([0, *lengths]), lengths, strict=False):
        for t in {0, max(length - lag - 1, 0), length - 1, *rng.integers(length, size=40 // len(lengths))}:
            seen = slice(first, first + min(t + lag + 1, length))
            labels = None if known_states is None else known_states[seen]
            expected = model.smooth(y[seen], known_states=labels).posterior[t]
            np.testing.assert_allclose(posterior[first + t], expected, rtol=1e-10, atol=1e-100)
    alone = model.smooth(y, lengths, lag=lag, known_states=known_states, workers=1).posterior
    np.testing.assert_array_equal(alone, posterior)


@pytest.mark.parametrize("lengths", [[4000], [1, 2, 700, 35, 3000, 1, 261], [100] * 40], ids=len)
@pytest.mark.parametrize("lag", [1, 4, 23, 150, 10**15])
@pytest.mark.parametrize("n", [1, 2, 3, 8, 11, 37])
def test_fixed_lag_smoothing_in_pieces(n, lag, lengths):
    """The states are close and sticky, so that the last observation within the lag still matters."""
    model, y = example("gaussian", n, 4000, missing=0.05, stay=0.99, spacing=0.3)
    assert_matches_truncated_data(model, y, lengths, lag)


@pytest.mark.parametrize("lag", [2, 60])
@pytest.mark.parametrize("n", [3, 20, 40])
def test_fixed_lag_smoothing_where_densities_underflow_and_states_are_known(n, lag):
    model, y = example("gaussian", n, 3000, "slow")
    model = hf.HMM(model.transition, model.emission, np.eye(n)[0])
    y[[0, 5, 1000, 1501]] = 1e4, -300, 1e6, -1e6
    known_states = np.where(np.arange(3000) % 97 == 3, np.arange(3000) % n, -1)
    assert_matches_truncated_data(model, y, [1500, 1500], lag, known_states)


@pytest.mark.parametrize("structure", ["dense", "left_to_right"])
def test_sampled_paths_have_their_posterior_probabilities(structure):
    model, y = example("gaussian", 3, 4, structure, stay=0.4)
    paths = np.array(list(itertools.product(range(3), repeat=4)))
    expected = np.exp([reference.path_log_prob(model, y, path) - model.log_likelihood(y) for path in paths])
    counts = np.bincount(model.sample_paths(y, 20_000, rng=0) @ [27, 9, 3, 1], minlength=81)
    assert (abs(counts - 20_000 * expected) <= 4 * np.sqrt(20_000 * expected) + (expected > 0)).all()


def test_sampled_paths_pass_through_a_state_that_underflowed():
    model, y = REVIVAL
    assert model.sample_paths([y, y], 5, rng=0).tolist() == [([0] * 11 + [1] * 3) * 2] * 5


def test_forecasts_of_observations():
    stream = hf.Filter(PAPER)
    stream.update([0, 2])
    after = [np.exp(PAPER.log_likelihood([0, 2, None, k]) - stream.log_likelihood) for k in range(3)]
    np.testing.assert_allclose(stream.forecast_observations(2).mean[1], after)
    far = hf.Filter(hf.HMM(PAPER.transition, hf.Gaussian([1e9, 1e9 + 3], [1, 4]), [1, 0])).forecast_observations(200)
    np.testing.assert_allclose(far.mean[[0, -1]] - 1e9, [0, 1], atol=1e-5)
    np.testing.assert_allclose(far.variance[[0, -1]], [1, 2 / 3 + 4 / 3 + 2])


def test_barriers_are_the_papers_sets_and_settle_the_path():
    model, y = example("gaussian", 3, 400, stay=0.4, spacing=2)
    found, q, b = hf.settling(model, y), model.transition, np.exp(reference.log_densities(model, y))
    through = q[None, :, :, None] * b[:, None, :, None] * q[None, None]  # [t, before, state, after]
    for i in range(3):
        in_set = (through[:, :, [i]] > np.delete(through, i, axis=2)).all(axis=(1, 2, 3))
        np.testing.assert_array_equal(found.regeneration_times(i), np.flatnonzero(in_set[1:]) + 1)
    assert len(found.barrier_times) > 50 and not found.lags[found.barrier_times].any()

    decoder = hf.Decoder(model)
    given_at = np.repeat(np.arange(len(y)), [len(decoder.update(value)) for value in y])
    np.testing.assert_array_equal(found.lags, given_at - np.arange(len(given_at)))
    assert found.lag_distribution.sum() == pytest.approx(1)
