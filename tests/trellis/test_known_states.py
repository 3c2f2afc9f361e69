"""known_states= and on_impossible="skip", on every kind of model."""

import itertools

import numpy as np
import pandas as pd
import pytest
import trellis_reference as reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

import crossed_models
import hmmfast as hf
import stay_reference

NO = -np.inf


def check_slopes(model, y, **given):
    theta = model.parameters
    direction = np.random.default_rng(0).normal(size=len(theta)) * 1e-6
    ahead, behind = (model.with_parameters(theta + sign * direction).log_likelihood(y, **given) for sign in (1, -1))
    gradient = model.gradient(y, **given)
    assert gradient @ direction == pytest.approx((ahead - behind) / 2, rel=1e-5, abs=1e-11)
    assert_allclose(model.tangent(y, **given).scores.sum(axis=0), gradient, 1e-5, 1e-6)


def check_other_calls(model, y, known, **given):
    """Those without a reference must at least hold to the states."""
    given["known_states"] = known
    times = np.flatnonzero(known >= 0)
    assert (model.sample_paths(y, 5, rng=0, **given)[:, times] == known[times]).all()
    assert_allclose(model.filter(y, **given).filtered[times, known[times]], 1)
    lagged = model.smooth(y, lag=3, **given).posterior
    assert_allclose(lagged[times, known[times]], 1)
    assert_allclose(lagged[-4:], model.smooth(y, **given).posterior[-4:], atol=1e-9)
    check_slopes(model, y, **given)


@pytest.mark.parametrize("family", crossed_models.FAMILIES)
@pytest.mark.parametrize("chain", crossed_models.CHAINS)
def test_every_model(chain, family):
    model = crossed_models.model_of(chain, family)
    inputs = crossed_models.inputs_for(80)
    given = crossed_models.given(model, inputs)
    y = model.sample(80, rng=0, **given).observations
    known = np.where(np.arange(80) % 7 == 0, np.random.default_rng(0).integers(0, 2, 80), -1)
    law, matrices, densities, states = crossed_models.unrolled(model, y, inputs)
    rows = np.where((known[:, None] < 0) | (known[:, None] == states), densities, NO)
    with np.errstate(divide="ignore"):
        rows[0] += np.log(law)
        log_z, posterior, _ = reference.smooth(rows, np.log(matrices))
        path, log_prob = reference.viterbi(rows, np.log(matrices))
    assert model.log_likelihood(y, known_states=known, **given) == pytest.approx(log_z, rel=1e-11)
    smoothed = model.smooth(y, known_states=known, **given).posterior
    assert_allclose(smoothed, posterior @ (states[:, None] == np.arange(2)), atol=1e-9)
    decoded = model.viterbi(y, known_states=known, **given)
    assert_array_equal(decoded.states, states[path])
    assert decoded.log_prob == pytest.approx(log_prob, rel=1e-11)
    check_other_calls(model, y, known, **given)


@pytest.mark.parametrize("is_stationary", [False, True])
@pytest.mark.parametrize("law", stay_reference.LAWS)
def test_durations(law, is_stationary):
    model = stay_reference.model_of(law, is_stationary)
    y, states = model.sample(90, rng=1)
    known = np.where(np.arange(90) % 11 == 0, states, -1)
    exact = stay_reference.Reference(model, y)
    exact.densities = np.where((known[:, None] < 0) | (known[:, None] == np.arange(3)), exact.densities, NO)
    log_likelihood, posterior = exact.smooth()
    assert model.log_likelihood(y, known_states=known) == pytest.approx(log_likelihood, rel=1e-11)
    assert_allclose(model.smooth(y, known_states=known).posterior, posterior, atol=1e-9)
    assert model.viterbi(y, known_states=known).log_prob == pytest.approx(exact.best_log_prob(), rel=1e-10)
    check_other_calls(model, y, known)


LAGGED = hf.HMM([[0.8, 0.2], [0.3, 0.7]], hf.Autoregressive([0, 1.5], [[0.7], [-0.4]], [1, 2]))


def test_an_autoregression_with_gaps():
    """The gaps are short enough for the mixture to be exact, and with every state known it is Kalman's filter."""
    y = LAGGED.sample(9, rng=0).observations
    y[[2, 5, 6]] = np.nan
    known = np.array([-1, -1, 1, -1, -1, 0, -1, -1, 1])
    paths = np.array([path for path in itertools.product(range(2), repeat=9) if ((known < 0) | (known == path)).all()])
    weights = np.array([LAGGED.log_likelihood(y, known_states=path) for path in paths])
    assert LAGGED.log_likelihood(y, known_states=known) == pytest.approx(logsumexp(weights), rel=1e-11)
    posterior = LAGGED.smooth(y, known_states=known).posterior
    assert_allclose(posterior[:, 1], np.exp(weights - logsumexp(weights)) @ paths, atol=1e-9)
    assert_array_equal(LAGGED.viterbi(y, known_states=known).states, paths[weights.argmax()])
    check_other_calls(LAGGED, y, known)


def test_residuals_are_of_the_forecast_from_the_last_known_state():
    model = hf.HMM([[0, 1], [1, 0]], hf.Gaussian([0, 10], 1), [0.5, 0.5])
    assert_allclose(model.pseudo_residuals([5, 1, 8], known_states=[1, -1, -1]), [0, 1, -2], atol=1e-9)


PLAIN = hf.HMM([[0.9, 0.1], [0.2, 0.8]], hf.Gaussian([0, 2], 1))


def test_every_form_of_the_states():
    rng = np.random.default_rng(2)
    y = rng.normal(1, 1, 5000)
    known = np.where(rng.random(5000) < 0.1, rng.integers(0, 2, 5000), -1)
    groups = np.arange(5000) % 2
    parts, labels = ([array[groups == group] for group in (0, 1)] for array in (y, known))
    expected = PLAIN.viterbi(parts, known_states=labels).states
    joined = np.concatenate(labels)
    assert (expected == joined)[joined >= 0].all()
    for form in (
        joined.tolist(),
        np.where(joined < 0, np.nan, joined),
        pd.Series(joined, dtype="Int8").mask(joined < 0),
    ):
        assert_array_equal(PLAIN.viterbi(np.concatenate(parts), [2500, 2500], known_states=form).states, expected)
    mingled = PLAIN.viterbi(pd.DataFrame({"y": y, "id": groups}), by="id", known_states=known).states
    assert_array_equal(mingled, expected.reshape(2, -1).T.ravel())
    steps = np.broadcast_to(PLAIN.transition, (5000, 2, 2))
    assert_array_equal(PLAIN.viterbi(parts, known_states=labels, transitions=steps).states, expected)


@pytest.mark.parametrize(
    ("known", "message"),
    [([0, 1], "has shape"), ([0, 2, 0], r"known_states\[1\] is 2"), ([0, 0.5, 0], "a state from 0 to 1")],
)
def test_bad_states_are_named(known, message):
    with pytest.raises(ValueError, match=message):
        PLAIN.smooth(np.zeros(3), known_states=known)


ONE_WAY = [[0.9, 0.1], [0, 1]]
STRICT = {
    "plain": hf.HMM(ONE_WAY, hf.Gaussian([0, 2], 1), [1, 0]),
    "gaps": hf.HMM(ONE_WAY, LAGGED.emission, [1, 0]),
    "hamilton": hf.HMM(ONE_WAY, hf.Hamilton([0, 2], [0.4, -0.2], 1), [1, 0]),
    "inputs": hf.HMM(hf.Linear([[2, 0], [NO, 0]], [[[0], [1]], [[0], [0]]], on=["x"]), hf.Gaussian([0, 2], 1), [1, 0]),
    "rates": hf.HMM(hf.Rates([[-0.1, 0.1], [0, 0]], on="x"), hf.Gaussian([0, 2], 1), [1, 0]),
    "minimum": hf.HMM(ONE_WAY, hf.Gaussian([0, 2], 1), [1, 0], min_duration=3),
    "durations": hf.HMM([[0, 1], [1, 0]], hf.Gaussian([0, 2], 1), [1, 0], durations=hf.Poisson([3, 4]), min_duration=4),
    "in python": hf.HMM(ONE_WAY, crossed_models.FAMILIES["scipy"](np.arange(2.0), None), [1, 0]),
}


@pytest.mark.parametrize("name", STRICT)
def test_an_impossible_sequence_is_placed_or_skipped(name):
    model = STRICT[name]
    frame = pd.DataFrame({"y": np.random.default_rng(3).normal(1, 1, 60), "id": np.arange(60) % 3})
    frame.loc[[19, 30, 32], "y"] = np.nan
    if model.core.reader.inputs.keys:
        frame["x"] = np.arange(60) / 30
    known = np.full(60, -1)
    known[[28, 31, 34]] = 0, 1, 0
    known[29] = 0
    with pytest.raises(hf.ImpossibleSequenceError, match="known_states has state 0") as caught:
        model.viterbi(frame, by="id", known_states=known)
    assert (caught.value.sequence, caught.value.index) == (1, 11)
    assert np.isinf(model.log_likelihood(frame, by="id", known_states=known, per_sequence=True)).tolist() == [0, 1, 0]
    is_kept = frame["id"].to_numpy() != 1
    calls = {"states": (model.viterbi, {}), "filtered": (model.filter, {}), "posterior": (model.smooth, {})}
    for field, (call, options) in [*calls.items(), ("posterior", (model.smooth, {"lag": 2}))]:
        result = call(frame, by="id", known_states=known, on_impossible="skip", **options)
        others = call(frame[is_kept], by="id", known_states=known[is_kept], **options)
        assert (result.impossible, others.impossible) == ([1], [])
        assert_allclose(getattr(result, field)[is_kept], getattr(others, field), atol=1e-12)
        assert_array_equal(getattr(result, field)[~is_kept], -1 if field == "states" else np.nan)
        assert [own.impossible for own in result.split()] == [[], [0], []]
        alone = call(frame[~is_kept], by="id", known_states=known[~is_kept], on_impossible="skip", **options)
        assert alone.impossible == [0]


def test_skipping_data_that_the_model_rules_out():
    model = hf.HMM(ONE_WAY, hf.Categorical([[1, 0], [0, 1]], "ab"), [1, 0])
    batch = ["aab", "aba", "", "abb"]
    result = model.viterbi(batch, on_impossible="skip")
    assert (result.states.tolist(), result.impossible) == ([0, 0, 1, -1, -1, -1, 0, 1, 1], [1])
    assert result.log_prob == NO and result.split()[0].log_prob == pytest.approx(np.log(0.09))
    assert model.viterbi("ba", on_impossible="skip").states.tolist() == [-1, -1]
    out = np.zeros(9, np.int8)
    steps = np.broadcast_to(model.transition, (9, 2, 2))
    assert model.viterbi(batch, on_impossible="skip", out=out, transitions=steps).states is out
    assert_array_equal(out, result.states)
    with pytest.raises(ValueError, match="cannot hold the -1"):
        model.viterbi(batch, on_impossible="skip", out=np.zeros(9, np.uint8))
    with pytest.raises(ValueError, match="inf"):
        PLAIN.viterbi([np.zeros(2), np.array([0, np.inf])], on_impossible="skip")
