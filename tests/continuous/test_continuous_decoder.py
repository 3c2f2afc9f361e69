import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from continuous_oracle import KINDS, is_optimal, path_cost, random_model, random_observations
from numpy.testing import assert_allclose, assert_array_equal

import hmmfast as hf
from hmmfast import continuous as ct

EXAMPLE_2_1 = ct.LinearModel(1, 1, ct.Laplace(2), ct.Normal(1), ct.Laplace(2))
EXAMPLE_2_2 = ct.LinearModel(1, 1, ct.Normal(1), ct.Normal(1), ct.Normal(1))
MODELS = [
    EXAMPLE_2_1,
    EXAMPLE_2_2,
    ct.LinearModel(-0.8, -2, ct.Laplace(0.3), ct.Huber(1, 1)),
    ct.LinearModel(-1.2, 0.5, ct.Huber(1, 1), ct.Normal(1)),
    ct.LinearModel(0.5, 1, ct.PowerExponential(3), ct.LightTailedNormal(1, 1)),
    ct.LinearModel(0, 1, ct.Normal(1), ct.Laplace(1)),
    ct.LinearModel(1, 0, ct.Normal(1), ct.Normal(1)),
    ct.LinearModel(1, 1e-100, ct.Normal(1e100), ct.Normal(1)),
]


def decode(decoder, chunks):
    return np.concatenate([*map(decoder.update, chunks), decoder.finish()])


def noisy(n, seed):
    rng = np.random.default_rng(seed)
    return np.where(rng.random(n) < 0.1, np.nan, rng.uniform(-5, 5, n))


@pytest.mark.parametrize("model", MODELS)
def test_chunks_and_checkpoints_change_no_bit(model, tmp_path):
    y, tolerance = noisy(400, 0), 1e-9 / abs(model.b or 1)
    whole = ct.Decoder(model, tolerance, observation_bound=5)
    settled, rest = whole.update(y), whole.provisional()
    assert len(rest) == whole.pending == 400 - len(settled) < 100
    decoder, pieces = ct.Decoder(model, tolerance, observation_bound=5), []
    for chunk in [*y[:50], *np.split(y[50:], [0, 1, 8, 8, 131, 300])]:
        pieces.append(decoder.update(chunk))
        decoder = pickle.loads(pickle.dumps(decoder))
    decoder.save(tmp_path / "decoder.json")
    assert_array_equal(np.concatenate(pieces), settled)
    assert_array_equal(decode(hf.load(tmp_path / "decoder.json"), [y]), decode(whole, [y]))
    expected = model.viterbi(y)
    assert_allclose(path_cost(model, y, np.append(settled, rest)), path_cost(model, y, expected.states), rtol=1e-9)


@pytest.mark.parametrize("observation", ["normal", "laplace", "huber"])
def test_laplace_steps_settle_exactly_whatever_follows(observation):
    rng = np.random.default_rng(1)
    for _ in range(100):
        model = random_model(rng, "laplace", observation, rng.choice(["flat", "normal", "laplace", "huber"]))
        future = rng.choice([-1e6, -1, 0, 1, 1e6]) * np.ones(20)
        y = np.concatenate([[1], random_observations(rng, 60), future])
        states = decode(ct.Decoder(model, tolerance=1e3), np.split(y, np.sort(rng.integers(0, 62, 8))))
        assert_array_equal(states, model.viterbi(y).states)


def test_the_lag_of_example_2_1_is_short_and_constant_data_never_settles():
    decoder, lags = ct.Decoder(EXAMPLE_2_1), []
    for y in EXAMPLE_2_1.sample(5000, rng=2).observations:
        decoder.update(y)
        lags.append(decoder.pending)
    assert 1.5 < np.mean(lags) < 1.7
    decoder = ct.Decoder(EXAMPLE_2_1)
    assert sum(len(decoder.update(np.full(100, 3))) for _ in range(100)) == 0
    assert_allclose(decoder.finish(), 3 - 0.5 / 10_000, rtol=1e-14)


@pytest.mark.parametrize(("step", "observation"), list(itertools.product(KINDS, repeat=2)))
def test_no_future_within_the_bound_breaks_a_certificate(step, observation):
    rng, n_settled = np.random.default_rng([3, KINDS.index(step), KINDS.index(observation)]), 0
    for _ in range(8):
        model, y = random_model(rng, step, observation, spread=0.5), np.append(1, random_observations(rng, 70))
        tolerance, bound = 10 ** rng.uniform(-9, -1), np.nanmax(np.abs(y))
        tolerance = max(tolerance, model._form.resolution)
        is_free = step in ("laplace", "huber") and rng.random() < 0.7
        settled = ct.Decoder(model, tolerance, None if is_free else bound).update(y)
        n_settled += len(settled)
        pull = (1e4 if is_free else 1) * bound * (-1.0 if model.a < 0 else 1.0) ** np.arange(40)
        for future in [], pull, -pull, np.append(np.full(5, np.nan), pull):
            whole = np.append(y, future)
            best = model.viterbi(whole).states
            if np.abs(best[: len(settled)] - settled).max(initial=0) > tolerance:
                # Only a tie can excuse it: the settled states must then begin another best path.
                assert abs(model.a) == 1 and step in ("laplace", "huber"), (model, y)
                assert is_optimal(model, whole, np.append(settled, best[len(settled) :]), tolerance), (model, y)
    assert n_settled > 100


@pytest.mark.parametrize(("a", "gap"), [(2, 9), (0.5, 60)])
def test_a_gap_settles_only_what_every_future_agrees_on(a, gap):
    """A growing path reaches the kink of the pinned step, and a decaying one closes its bracket for free."""
    rng = np.random.default_rng(7)
    for scale in 10 ** rng.uniform(-3, 1, 30):
        model = ct.LinearModel(a, 1, ct.Laplace(scale), ct.PowerExponential(1.9))
        y = np.append(rng.uniform(-5, 5, rng.integers(1, 20)), np.full(gap, np.nan))
        settled = ct.Decoder(model, 1e-10, observation_bound=5).update(y)
        for future in [], [5] * 20, [-5] * 20:
            assert_allclose(settled, model.viterbi(np.append(y, future)).states[: len(settled)], rtol=0, atol=1e-10)


def test_a_flat_prior_can_carry_the_path_beyond_the_bound_on_y():
    model, y = ct.LinearModel(0.97, 1, ct.Normal(0.01), ct.Normal(1)), np.ones(3000)
    best, settled = model.viterbi(y).states, ct.Decoder(model, 0.01, observation_bound=1).update(y)
    assert best[0] > 1.5 and len(settled) > 1000
    assert_allclose(settled, best[: len(settled)], rtol=0, atol=0.01)


@pytest.mark.parametrize("step", [ct.Laplace(1), ct.Huber(1, 0.5), ct.Normal(1)])
def test_memory_follows_the_tail_through_gaps_and_ties(step):
    decoder = ct.Decoder(ct.LinearModel(1, 1, step, ct.Normal(1)), observation_bound=5)
    for seed in range(5):
        decoder.update(np.round(noisy(1000, seed)))
        assert decoder.pending < 100 and len(pickle.dumps(decoder)) < 4000


@pytest.mark.parametrize("step", [ct.Laplace(1), ct.Huber(0.3, 1)])
def test_flat_bottomed_observations_are_resolved_or_refused(step):
    """On a steep ramp the steps' forces cancel, so each state is its observation."""
    y = np.cumsum(np.random.default_rng(6).uniform(5, 9, 100))
    settled = ct.Decoder(ct.LinearModel(1, 1, step, ct.PowerExponential(4))).update(y)
    assert len(settled) > 90
    assert_allclose(settled[1:], y[1 : len(settled)], rtol=0, atol=1e-9)
    with pytest.raises(ValueError, match=r"tolerance is 1e-09.*so flat"):
        ct.Decoder(ct.LinearModel(1, 1, step, ct.PowerExponential(10)))


def test_steps_of_unbounded_slope_need_a_bound():
    with pytest.raises(ValueError, match="observation_bound is None"):
        ct.Decoder(EXAMPLE_2_2)


@pytest.mark.parametrize("model", MODELS[:2])
@pytest.mark.parametrize(("bad", "message"), [(1e4, "10000.0 at index 1.*observation_bound"), (np.inf, "finite")])
def test_a_broken_bound_loses_no_data(model, bad, message):
    y, decoder = noisy(200, 4), ct.Decoder(model, observation_bound=5)
    first = decoder.update(y[:100])
    with pytest.raises(ValueError, match=message):
        decoder.update([1, bad])
    assert decoder.n_seen == 100
    assert_array_equal(np.append(first, decode(decoder, [y[100:]])), decode(ct.Decoder(model, 1e-9, 5), [y]))


def test_a_path_that_overflows_leaves_the_decoder_usable():
    model = ct.LinearModel(3, 1, ct.Laplace(1), ct.Normal(1))
    y, decoder = np.array([1, 2, *[np.nan] * 900, 3]), ct.Decoder(model)
    first = decoder.update([1, 5, 15, *y[2:-1]])
    with pytest.raises(ValueError, match="overflows"):
        decoder.finish()
    assert_array_equal(np.append(first, decode(decoder, [3])), model.viterbi([1, 5, 15, *y[2:]]).states)


def test_threads_share_a_decoder():
    chunk, decoder = noisy(2000, 5), ct.Decoder(EXAMPLE_2_1)
    with ThreadPoolExecutor(4) as pool:
        pieces = list(pool.map(decoder.update, [chunk] * 40))
    expected = decode(ct.Decoder(EXAMPLE_2_1), [chunk] * 40)
    assert_array_equal(np.sort(np.concatenate([*pieces, decoder.finish()])), np.sort(expected))


def test_misuse_is_refused(tmp_path):
    decoder = ct.Decoder(EXAMPLE_2_1)
    with pytest.raises(ValueError, match="one sequence"):
        decoder.update([np.ones(2), np.ones(2)])
    with pytest.raises(ValueError, match="tolerance is 0"):
        ct.Decoder(EXAMPLE_2_1, tolerance=0)
    with pytest.raises(TypeError, match="LinearModel"):
        ct.Decoder(None)
    decoder.update([1, 1])
    decoder.save(path := tmp_path / "decoder.json")
    path.write_text(path.read_text().replace('"curve": [', '"curve": [0, '))
    with pytest.raises(ValueError, match=r"cannot load.*curve"):
        hf.load(path)
    assert len(decoder.finish()) == 2 and len(decoder.finish()) == 0
    with pytest.raises(ValueError, match="finished"):
        decoder.update([1])
