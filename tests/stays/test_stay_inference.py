"""Durations and minimum stays against enumeration, a recursion with no window, and the plain chain."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp

import hmmfast as hf
from hmmcore.engine import plans
from stay_reference import JUMPS, LAWS, NORMAL, STICKY, Reference, model_of

every_model = pytest.mark.parametrize(
    "model", [pytest.param(model_of(law, start), id=f"{law}, {start}") for law in LAWS for start in (True, False)]
)


def gappy(model, length, seed=0):
    y = model.sample(length, seed).observations
    return np.where(np.random.default_rng(seed + 1).random(length) < 0.1, np.nan, y)


def decoded_in_chunks(model, y, n_chunks):
    decoder = hf.Decoder(model)
    pieces = []
    for chunk in np.array_split(y, n_chunks):
        pieces.append(decoder.update(chunk))
        decoder = pickle.loads(pickle.dumps(decoder))
    return np.concatenate([*pieces, decoder.finish()])


def assert_exact(model, y):
    reference = Reference(model, y)
    log_likelihood, posterior = reference.smooth()
    smoothed, best = model.smooth(y), model.viterbi(y)
    found = [model.log_likelihood(y), smoothed.log_likelihood, model.filter(y).log_likelihood]
    assert_allclose(found, log_likelihood, rtol=1e-11, atol=1e-11)
    assert_allclose(smoothed.posterior, posterior, rtol=1e-9, atol=2.0**-66)
    assert best.log_prob == pytest.approx(reference.path_log_prob(best.states), rel=1e-11)
    assert best.log_prob == pytest.approx(reference.best_log_prob(), rel=1e-11, abs=1e-6)
    assert_array_equal(decoded_in_chunks(model, y, 7), best.states)


@every_model
@pytest.mark.parametrize("length", [1, 2, 6])
def test_it_agrees_with_enumeration(model, length):
    """The shortest sequences are under every minimum."""
    y = gappy(model, length)
    paths, log_probs = Reference(model, y).enumerated()
    weights = np.exp(log_probs - logsumexp(log_probs))
    assert model.log_likelihood(y) == pytest.approx(logsumexp(log_probs), abs=1e-11)
    assert_allclose(model.smooth(y).posterior, np.einsum("p,ptn->tn", weights, np.eye(3)[paths]), atol=1e-12)
    assert_array_equal(model.viterbi(y).states, paths[log_probs.argmax()])
    drawn = model.sample_paths(y, 20_000, 0) @ 3 ** np.arange(length)[::-1]
    counts, is_common = np.bincount(drawn, minlength=len(paths)), weights > 1e-3
    assert not counts[weights == 0].any()
    assert_allclose(counts[is_common], 20_000 * weights[is_common], atol=4.5 * np.sqrt(20_000 * weights.max()))


@every_model
def test_it_agrees_with_a_recursion_that_has_no_window(model):
    y = gappy(model, 150)
    assert_exact(model, y)
    filtered, lagged = model.filter(y), model.smooth(y, lag=4).posterior
    for t in (0, 1, 9, 70, 149):
        assert_allclose(filtered.filtered[t], model.smooth(y[: t + 1]).posterior[-1], atol=1e-12)
        assert_allclose(filtered.predicted[t], model.smooth(np.append(y[:t], np.nan)).posterior[-1], atol=1e-12)
        assert_allclose(lagged[t], model.smooth(y[: t + 5]).posterior[t], atol=1e-12)


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("is_stationary", [True, False])
def test_equal_paths_go_to_the_smallest(law, is_stationary):
    model = model_of(law, is_stationary, hf.Categorical([[0.5, 0.25, 0.25], [0.25, 0.5, 0.25], [0.25, 0.25, 0.5]]))
    for y in np.random.default_rng(0).choice([0, 1, 2, np.nan, np.nan], (3, 7)):
        paths, log_probs = Reference(model, y).enumerated()
        expected = paths[(log_probs > log_probs.max() - 1e-10).argmax()]
        assert_array_equal(model.viterbi(y).states, expected)
        assert_array_equal(decoded_in_chunks(model, y, 3), expected)
    y = np.random.default_rng(1).choice([0, 1, 2, np.nan, np.nan], 3000)
    assert_array_equal(decoded_in_chunks(model, y, 5), model.viterbi(y).states)


@pytest.mark.parametrize("initial", [None, [0.2, 0.5, 0.3]])
def test_geometric_stays_are_the_plain_chain(initial):
    stay = np.array([0.9, 0.5, 0.98])
    plain = hf.HMM(JUMPS * (1 - stay)[:, None] + np.diag(stay), NORMAL, initial)
    model = hf.HMM(JUMPS, NORMAL, initial, durations=hf.NegativeBinomial(stay / (1 - stay), 1))
    y = gappy(plain, 30_000)
    y[10_000:15_000] = 3.5  # beyond the window
    assert model.log_likelihood(y) == pytest.approx(plain.log_likelihood(y), rel=1e-12)
    assert_allclose(model.smooth(y).posterior, plain.smooth(y).posterior, rtol=1e-8, atol=2.0**-66)
    assert_allclose(model.filter(y).predicted, plain.filter(y).predicted, rtol=1e-8)
    assert_allclose(model.pseudo_residuals(y), plain.pseudo_residuals(y), atol=1e-8)
    assert_array_equal(model.viterbi(y).states, plain.viterbi(y).states)
    assert_allclose(model.mean_durations, plain.mean_durations)
    assert_allclose(model.stationary, plain.stationary)


@pytest.mark.parametrize("durations", [hf.Poisson([9, 9]), hf.NegativeBinomial([9, 9], [30, 0.3])])
@pytest.mark.parametrize("distance", [3, 60])
def test_a_stay_twenty_times_as_long_as_expected(durations, distance):
    model = hf.HMM([[0, 1], [1, 0]], hf.Gaussian([0, distance], 1), durations=durations)
    states = np.repeat([0, 1, 0, 1, 0], [200, 8, 12, 200, 5])
    y = states * distance + np.random.default_rng(0).normal(size=len(states))
    assert_exact(model, y)
    if distance == 60:
        assert_array_equal(model.viterbi(y).states, states)


def test_evidence_far_below_underflow_comes_back():
    """Under the minimum, the first 20 steps and the next are of one state."""
    model = hf.HMM([[0.9, 0.1], [0.1, 0.9]], hf.Gaussian([0, 40], 1), [0.5, 0.5], min_duration=60)
    y = np.repeat([0.0, 40, 0], [20, 45, 70])
    assert_exact(model, y)
    assert model.smooth(y).posterior[0, 1] == 1


def test_zeros_and_a_last_state_that_is_never_left():
    emission = hf.Categorical([[0.7, 0.3, 0], [0.1, 0.6, 0.3], [0, 0.2, 0.8]])
    model = hf.HMM([[0.8, 0.2, 0], [0, 0.9, 0.1], [0, 0, 1]], emission, [1, 0, 0], min_duration=[5, 9, 4])
    assert_exact(model, model.sample(120, 0).observations)
    assert model.log_likelihood([0, 0, 2]) == -np.inf
    for call in (model.viterbi, model.smooth, model.filter, hf.Decoder(model).update, hf.Filter(model).update):
        with pytest.raises(hf.ImpossibleSequenceError) as caught:
            call([0, 0, 2, 1])
        assert caught.value.index == 2


@pytest.mark.parametrize("at", [1, 40])
@pytest.mark.parametrize("wild", [1e4, 1e20])
def test_a_wild_value_spoils_no_other_step(at, wild):
    """At step 1 the wide state, which fits it best, cannot be reached."""
    model = hf.HMM(STICKY, NORMAL, [1, 0, 0], min_duration=4)
    y = model.sample(80, 0).observations
    tamed = model.emission.log_density(y)
    tamed[at] = np.where(np.arange(3) == (0 if at == 1 else 2), 0, -np.inf)
    y[at] = wild
    same = hf.HMM(STICKY, hf.Precomputed(), [1, 0, 0], min_duration=4)
    assert_allclose(model.smooth(y).posterior, same.smooth(tamed).posterior, atol=1e-9)
    assert_array_equal(model.viterbi(y).states, same.viterbi(tamed).states)
    assert_array_equal(decoded_in_chunks(model, y, 3), same.viterbi(tamed).states)
    term = model.emission.log_density(y)[at, 0 if at == 1 else 2]
    assert model.log_likelihood(y) == pytest.approx(same.log_likelihood(tamed) + term, rel=1e-12)


@every_model
def test_derivatives_match_differences(model):
    y, lengths = gappy(model, 100), [1, 2, 30, 0, 67]
    tangent = model.tangent(y, lengths)
    for index, step in enumerate(1e-6 * np.eye(len(model.parameters))):
        above, below = (model.with_parameters(model.parameters + side).filter(y, lengths) for side in (step, -step))
        assert_allclose(tangent.derivative[:, :, index], (above.predicted - below.predicted) / 2e-6, atol=2e-7)
        slope = (above.log_likelihood - below.log_likelihood) / 2e-6
        assert tangent.scores[:, index].sum() == pytest.approx(slope, abs=1e-6)
    assert_allclose(model.gradient(y, lengths), tangent.scores.sum(axis=0), atol=1e-9)


def test_the_gradient_of_stays_beyond_the_window():
    model = hf.HMM([[0, 1], [1, 0]], hf.Gaussian([0, 30], 1), durations=hf.NegativeBinomial([2, 3], [0.5, 2]))
    y = np.repeat([0.0, 30, 0, 30], [700, 3, 5, 900])
    slopes = [
        (model.with_parameters(model.parameters + step).log_likelihood(y) - model.log_likelihood(y)) / 1e-7
        for step in 1e-7 * np.eye(4, 7)
    ]
    assert_allclose(model.gradient(y)[:4], slopes, rtol=1e-4)
    assert_allclose(model.tangent(y).scores.sum(axis=0), model.gradient(y), rtol=1e-8, atol=1e-7)


@every_model
def test_pieces_and_threads_change_nothing(model):
    y = gappy(model, 12_000)

    def results(workers):
        smoothed, best = model.smooth(y, workers=workers), model.viterbi(y, workers=workers)
        slopes = model.gradient(y, workers=workers)
        return smoothed.posterior, model.filter(y, workers=workers).filtered, best.states, best.log_prob, slopes

    with plans.watched("serial"):
        expected = results(1)
    for plan in ("overlap", "waves", "checkpoints"):
        with plans.watched(plan) as ran:
            found = results(1)
            for own, alone, serial in zip(results(3), found, expected, strict=True):
                assert_array_equal(own, alone)
                assert_allclose(own, serial, rtol=1e-9, atol=1e-9)
        assert plan in ran


@every_model
def test_streams_do_not_depend_on_their_chunks(model, tmp_path):
    y = gappy(model, 1500)
    whole, stream, smoother = hf.Filter(model), hf.Filter(model), hf.FixedLagSmoother(model, 5)
    filtered, lagged = [], []
    for chunk in [y[0], y[1], *np.split(y[2:], [0, 1, 70, 1400])]:
        filtered.append(stream.update(chunk).filtered)
        lagged.append(smoother.update(chunk))
        stream.save(tmp_path / "filter.json")
        stream, smoother = hf.load(tmp_path / "filter.json"), pickle.loads(pickle.dumps(smoother))
    assert_array_equal(np.vstack(filtered), whole.update(y).filtered)
    assert stream.log_likelihood == whole.log_likelihood == pytest.approx(model.log_likelihood(y), rel=1e-12)
    assert_allclose(np.vstack([*lagged, smoother.finish()]), model.smooth(y, lag=5).posterior, atol=1e-12)
    ahead = model.filter(np.append(y, [np.nan] * 300)).predicted[-300:]
    assert_allclose(stream.forecast(300), ahead, atol=1e-12)
    assert_allclose(stream.predicted, ahead[0], atol=1e-12)
    assert_allclose(stream.forecast_observations(300).mean[-1], model.stationary @ NORMAL.means, atol=1e-6)
    decoder = hf.Decoder(model)
    decoder.update(y)
    assert decoder.pending < 150


@every_model
def test_samples_follow_the_model(model):
    segments = hf.HMM(np.full((3, 3), 1 / 3), hf.Categorical(np.eye(3))).viterbi(model.sample(200_000, 0).states)
    segments = segments.segments()[1:-1]
    for state in range(3):
        lengths = (segments.end - segments.start)[segments.state == state]
        assert lengths.min() >= np.broadcast_to(model.min_duration, 3)[state]
        assert lengths.mean() == pytest.approx(model.mean_durations[state], abs=4 * stats.sem(lengths))
    rng = np.random.default_rng(0)
    laws = np.eye(3)[[model.sample(6, rng).states for _ in range(1500)]].mean(axis=0)
    assert_allclose(laws, model.filter([np.nan] * 6).predicted, atol=0.05)


@pytest.mark.parametrize(
    "emission",
    [
        hf.Autoregressive([0, 1, 2], [0.3, -0.2, 0.5], [1, 2, 1]),
        hf.Distribution(stats.gumbel_r, loc=[0, 2, 4], scale=1),
        hf.Independent(NORMAL, hf.Poisson([1, 2, 5])),
        hf.Gaussian(hf.Linear([0, 1, 2], [[1], [0], [-1]]), 1),
    ],
)
def test_any_emission(emission):
    model = model_of("both", True, emission)
    given = {"inputs": np.cos(np.arange(90))[:, None]} if model.core.reader.inputs.keys else {}
    y = model.sample(90, 0, **given).observations.astype(float)
    y[30:33] = np.nan
    densities = model.core.family.log_density(y, given.get("inputs"))
    same = model_of("both", True, hf.Precomputed())
    assert_allclose(model.smooth(y, **given).posterior, same.smooth(densities).posterior, atol=1e-12)
    decoder = hf.Decoder(model)
    for path in (model.viterbi(y, **given).states, np.append(decoder.update(y, **given), decoder.finish())):
        assert_array_equal(path, same.viterbi(densities).states)
    assert_allclose(model.gradient(y, **given), model.tangent(y, **given).scores.sum(axis=0), atol=1e-8)
    assert_allclose(model.smooth(y, lag=2, **given).posterior, same.smooth(densities, lag=2).posterior, atol=1e-12)
    assert_array_equal(model.sample_paths(y, 2, 0, **given), same.sample_paths(densities, 2, 0))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"transition": STICKY, "durations": hf.Poisson([1, 2, 3])},
            r"transition\[0\]\[0\] is 0.7, but with durations",
        ),
        ({"durations": hf.Poisson([1, 2])}, "durations has 2 states"),
        ({"durations": hf.Poisson([1, 2, 1e6])}, "more than 65,536 steps"),
        ({"durations": hf.NegativeBinomial([1, 2, 1e4], 0.1)}, "more than 65,536 steps"),
        ({"durations": hf.Poisson([[1, 2]] * 3)}, "one column"),
        ({"durations": "poisson"}, "must be a NegativeBinomial"),
        ({"min_duration": 0}, "whole number from 1"),
        ({"min_duration": 2.5}, "whole number from 1"),
        ({"min_duration": 10**9}, "to 1,048,576"),
        ({"min_duration": [2, 3]}, "one number, or 3"),
        ({"min_duration": 2, "transition": hf.Rates(JUMPS)}, "min_duration and a Rates"),
        ({"min_duration": 2, "emission": hf.Hamilton([0, 1, 2], [0.5], 1)}, "combined with Hamilton"),
        ({"min_duration": 2, "initial": hf.Linear([0, 0, 0], [[1], [0], [0]])}, "a Linear initial"),
    ],
)
def test_bad_models_are_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        hf.HMM(**{"transition": JUMPS, "emission": NORMAL} | arguments)


def test_calls_that_need_a_markov_chain_say_so():
    model = model_of("minimum", True)
    steps = np.tile(STICKY, (2, 1, 1))
    calls = hf.diagnose, lambda m: hf.settling(m, [0]), lambda m: hf.Decoder(m, 3)
    for call in (*calls, lambda m: m.viterbi([0, 1], transitions=steps)):
        with pytest.raises(ValueError, match="durations or min_duration"):
            call(model)
