"""Every kind of chain, with every family, in every call."""

import itertools
import pickle
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hmmfast as hf
from crossed_models import CHAINS, FAMILIES, expected, given, inputs_for, matrices_of, model_of
from reference import finite_differences

LENGTH = 150
CUTS = [slice(*ends) for ends in itertools.pairwise([0, 1, 1, 2, 9, 80, LENGTH])]
pytestmark = pytest.mark.parametrize(("chain", "family"), list(itertools.product(CHAINS, FAMILIES)))


@cache
def case(chain, family):
    n = 2 + (CHAINS.index(chain) + list(FAMILIES).index(family)) % 2
    model, inputs = model_of(chain, family, n), inputs_for(LENGTH)
    y = model.sample(LENGTH, 0, **given(model, inputs)).observations.astype(float)
    if family != "autoregressive":  # whose gaps have a reference of their own
        y[[40, 41, 42, 60, 62, *range(70, 78)]] = np.nan
    return model, y, inputs


def test_inference(chain, family):
    model, y, inputs = case(chain, family)
    want, keywords = expected(model, y, inputs), given(model, inputs)
    assert model.log_likelihood(y, **keywords) == pytest.approx(want["log_likelihood"], rel=1e-11)
    filtered, path = model.filter(y, **keywords), model.viterbi(y, **keywords)
    assert_allclose(filtered.filtered, want["filtered"], atol=1e-11)
    assert_allclose(filtered.predicted, want["predicted"], atol=1e-11)
    assert_allclose(model.smooth(y, **keywords).posterior, want["posterior"], atol=1e-11)
    assert_array_equal(path.states, want["states"])
    assert path.log_prob == pytest.approx(want["log_prob"], rel=1e-11)
    assert_allclose(model.transition_at(inputs)[1:], matrices_of(model, inputs)[1:], atol=1e-13)
    paths = model.sample_paths(y, 200, 0, **keywords)
    assert np.abs((paths == 0).mean(axis=0) - want["posterior"][:, 0]).max() < 0.16  # 4.5 deviations


def test_many_sequences(chain, family):
    model, y, inputs = case(chain, family)
    lengths = [1, 30, 0, 2, 17, *[10] * 10]
    parts = [slice(*ends) for ends in itertools.pairwise(np.cumsum([0, *lengths])) if ends[0] < ends[1]]
    for call, field in ("smooth", "posterior"), ("viterbi", "states"), ("filter", "predicted"):
        each = [getattr(getattr(model, call)(y[rows], **given(model, inputs, rows)), field) for rows in parts]
        whole = getattr(model, call)(y, lengths, **given(model, inputs))
        assert_allclose(getattr(whole, field), np.concatenate(each), atol=1e-11)
    each = [model.gradient(y[rows], **given(model, inputs, rows)) for rows in parts]
    assert_allclose(model.gradient(y, lengths, **given(model, inputs)), sum(each), rtol=1e-8, atol=1e-8)


def test_derivatives(chain, family):
    model, y, inputs = case(chain, family)
    keywords = given(model, inputs) | {"lengths": [100, 50]}
    gradient = model.gradient(y, **keywords)
    assert len(set(model.parameter_names)) == len(gradient)
    differences = finite_differences(lambda moved: moved.log_likelihood(y, **keywords), model)
    assert_allclose(gradient, differences, rtol=2e-5, atol=2e-5)
    tangent = model.tangent(y, **keywords)
    assert_allclose(tangent.scores.sum(axis=0), gradient, rtol=1e-7, atol=1e-7)
    differences = finite_differences(lambda moved: moved.filter(y, **keywords).predicted, model)
    assert_allclose(tangent.derivative, differences, rtol=2e-5, atol=2e-6)


def fed(stream, y, inputs, tmp_path):
    """The results of each chunk, with a checkpoint or a pickle after each; and the stream at the end."""
    results = []
    for index, rows in enumerate(CUTS):
        results.append(stream.update(y[rows], **given(stream.model, inputs, rows)))
        if index % 2:
            stream.save(tmp_path / "stream.json")
        stream = hf.load(tmp_path / "stream.json") if index % 2 else pickle.loads(pickle.dumps(stream))
    return results, stream


def test_streams(chain, family, tmp_path):
    model, y, inputs = case(chain, family)
    keywords = given(model, inputs)
    results, stream = fed(hf.Filter(model), y, inputs, tmp_path)
    assert_allclose(np.vstack([part.filtered for part in results]), model.filter(y, **keywords).filtered, atol=1e-12)
    assert stream.log_likelihood == pytest.approx(model.log_likelihood(y, **keywords), rel=1e-12)
    results, stream = fed(hf.Decoder(model), y, inputs, tmp_path)
    assert stream.pending < 50
    assert_array_equal(np.concatenate([*results, stream.finish()]), model.viterbi(y, **keywords).states)
    results, stream = fed(hf.FixedLagSmoother(model, 5), y, inputs, tmp_path)
    at_lag = model.smooth(y, lag=5, **keywords).posterior
    assert_allclose(np.vstack([*results, stream.finish()]), at_lag, atol=1e-12)
    assert_allclose(at_lag[20], model.smooth(y[:26], **given(model, inputs, slice(26))).posterior[20], atol=1e-12)


def test_forecasts(chain, family):
    model, y, inputs = case(chain, family)
    stream = hf.Filter(model)
    stream.update(y[:100], **given(model, inputs, slice(100)))
    ahead = given(model, inputs, slice(100, 103))
    unseen = np.where((np.arange(LENGTH) < 100).reshape(-1, *[1] * (y.ndim - 1)), y, np.nan)
    want = model.filter(unseen, **given(model, inputs)).predicted[100:103]
    forecast = stream.forecast_observations(3, **ahead)
    assert_allclose(stream.forecast(3, **ahead), want, atol=1e-12)
    assert_allclose(forecast.states, want, atol=1e-12)
    assert np.isfinite(forecast.mean).all()


def test_residuals_of_a_sample_are_normal(chain, family):
    model = case(chain, family)[0]
    keywords = given(model, inputs_for(4000, 1))
    y = model.sample(4000, 1, **keywords).observations
    residuals = model.pseudo_residuals(y, **keywords)[5:].squeeze()
    assert residuals.shape == y[5:].squeeze().shape
    assert np.abs(residuals.mean(axis=0)).max() < (0.2 if y.dtype.kind != "f" else 0.07)
    assert y.dtype.kind != "f" or np.abs(residuals.std(axis=0) - 1).max() < 0.07


def test_saving(chain, family, tmp_path):
    model, y, inputs = case(chain, family)
    model.save(tmp_path / "model.json")
    for twin in hf.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        assert repr(twin) == repr(model)
        assert twin.log_likelihood(y, **given(model, inputs)) == model.log_likelihood(y, **given(model, inputs))


def test_a_greatest_lag_forces_the_same_states_in_a_long_chunk(chain, family):
    model, inputs = case(chain, family)[0], inputs_for(4000)
    y = model.sample(4000, 1, **given(model, inputs)).observations.astype(float)
    y[2000:2100] = np.nan
    outcomes = []
    for size in 4000, 800:
        decoder = hf.Decoder(model, max_lag=75)
        cuts = [slice(first, first + size) for first in range(0, 4000, size)]
        parts = [decoder.update(y[rows], **given(model, inputs, rows)) for rows in cuts]
        outcomes.append([decoder.n_forced, decoder.pending, *np.concatenate([*parts, decoder.finish()])])
    assert_array_equal(*outcomes)
