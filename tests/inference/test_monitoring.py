"""Each step's log-score, and the quantiles of forecasts."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import hmmfast as hf
from crossed_models import CHAINS, FAMILIES, given, inputs_for, model_of
from hmmcore.engine import plans

STICKY = [[0.9, 0.1], [0.2, 0.8]]
NORMAL = hf.HMM(STICKY, hf.Gaussian([0, 3], [1, 2]))


def crossed(chain, family):
    if chain != "durations":
        return model_of(chain, family)
    emission = FAMILIES[family](np.arange(2.0), np.random.default_rng(0))
    return hf.HMM([[0, 1], [1, 0]], emission, durations=hf.Poisson([2, 4]))


PAIRS = [
    (chain, family)
    for chain, family in itertools.product([*CHAINS, "durations"], FAMILIES)
    if chain != "durations" or "hamilton" not in family
]


@pytest.mark.parametrize(("chain", "family"), PAIRS)
def test_log_scores_are_the_gains_of_the_likelihood(chain, family):
    model, inputs = crossed(chain, family), inputs_for(24)
    y = model.sample(24, 0, **given(model, inputs)).observations.astype(float)
    y[[9, 10]] = np.nan
    scores = model.filter(y, **given(model, inputs)).log_scores
    totals = [model.log_likelihood(y[:end], **given(model, inputs, slice(end))) for end in range(1, 25)]
    assert_allclose(scores, np.diff(totals, prepend=0), atol=1e-10)
    cuts = list(itertools.starmap(slice, itertools.pairwise([0, 1, 2, 10, 10, 24])))
    streams = [hf.Filter(model)] + ([] if family == "scipy" else [hf.RecursiveEstimator(model, method="blocks")])
    for stream in streams:
        found = [stream.update(y[rows], **given(model, inputs, rows)).log_scores for rows in cuts]
        assert_allclose(np.concatenate(found), scores, atol=1e-10)


@pytest.mark.parametrize("plan", ["overlap", "matrices", "relays", "waves"])
def test_log_scores_in_pieces_and_past_underflow(plan):
    model = hf.HMM([[0.99, 0.01, 0], [0, 0.99, 0.01], [0.01, 0, 0.99]], hf.Gaussian([0, 40, 80], 1))
    y = model.sample(5000, 0).observations
    y[[700, 2500]] = 1e4, -300
    stream = hf.Filter(model)
    single = np.concatenate([stream.update(value).log_scores for value in y])
    assert_array_equal(single, hf.Filter(model).update(y).log_scores)
    with plans.watched(plan):
        result = model.filter(y)
    assert_allclose(result.log_scores, single, rtol=1e-11, atol=1e-11)
    assert result.log_scores.sum() == pytest.approx(result.log_likelihood, rel=1e-13)


def test_log_scores_line_up_with_a_frame():
    frame = pd.DataFrame({"y": NORMAL.sample(60, 0).observations, "id": np.arange(60) % 20})
    result = NORMAL.filter(frame, by="id")
    for rows, part in zip(frame.groupby("id").indices.values(), result.split(), strict=True):
        assert_allclose(result.log_scores[rows], NORMAL.filter(frame["y"][rows]).log_scores)
        assert_array_equal(part.log_scores, result.log_scores[rows])


@pytest.mark.parametrize("method", ["newton", "blocks", "gradient", "unaided", "parametric"])
def test_an_estimator_scores_each_step_before_it_learns_from_it(method):
    def new():
        if method == "parametric":
            return hf.RecursiveEstimator(hf.ParametricHMM(NORMAL.with_parameters, NORMAL.parameters))
        return hf.RecursiveEstimator(2) if method == "unaided" else hf.RecursiveEstimator(NORMAL, method=method)

    y = NORMAL.sample(1500, 0).observations
    y[1200] = 12
    whole, stream = new().update(y), new()
    parts = [stream.update(part) for part in np.split(y, [1, 20, 1200, 1201])]
    assert_array_equal(np.concatenate([part.log_scores for part in parts]), whole.log_scores)
    assert_allclose([part.log_scores.sum() for part in parts], [part.log_likelihood for part in parts], atol=1e-9)
    assert whole.log_scores[200:].argmin() == 1000


def test_the_log_scores_of_a_trellis():
    rng = np.random.default_rng(0)
    trellis = hf.Trellis(5 + rng.normal(size=(3, 3)), rng.normal(size=3))
    scores = rng.normal(size=(9, 3))
    stream = hf.Filter(trellis)
    found = np.concatenate([stream.update(part).log_scores for part in np.split(scores, [0, 4])])
    assert_allclose(found.cumsum(), [trellis.log_likelihood(scores[:end]) for end in range(1, 10)])


def test_quantiles_of_a_normal_mixture():
    stream = hf.Filter(NORMAL)
    stream.update([0.1, 2.5])
    forecast = pickle.loads(pickle.dumps(stream.forecast_observations(4)))
    stream.update(0.0)
    states, mean, _ = forecast
    levels = np.array([1e-12, 0.05, 0.5, 0.99])
    quantiles = forecast.quantile(levels)
    reached = (states * stats.norm.cdf(quantiles[..., None], [0, 3], np.sqrt([1, 2]))).sum(axis=2)
    assert_allclose(reached, np.tile(levels[:, None], 4), rtol=1e-10)
    assert forecast.quantile(0.05).shape == mean.shape
    assert stream.forecast_observations(0).quantile(0.5).shape == (0,)
    for bad in (0, 5, [0.5, np.nan]):
        with pytest.raises(ValueError, match=r"^q"):
            forecast.quantile(bad)


def test_quantiles_of_counts_and_of_an_atom():
    counts = hf.Filter(hf.HMM([[1]], hf.Poisson([7.5]))).forecast_observations(1)
    levels = [0.0001, 0.05, 0.5, 0.999]
    assert_array_equal(counts.quantile(levels)[:, 0], stats.poisson.ppf(levels, 7.5))
    amounts = hf.Filter(hf.HMM([[1]], hf.ZeroInflated([0.3], hf.Gamma([2], 1)))).forecast_observations(1)
    assert_allclose(amounts.quantile([0.01, 0.29, 0.65])[:, 0], [0, 0, 2 * np.log(2)])
    with pytest.raises(TypeError, match="no quantiles"):
        hf.Filter(hf.HMM([[1]], hf.Categorical([[0.5, 0.5]]))).forecast_observations(1).quantile(0.5)


@pytest.mark.parametrize("family", [name for name in FAMILIES if "categorical" not in name])
def test_quantiles_hold_their_share_of_what_comes(family):
    """A family with lags is forecast from the past of each series. For any other, one forecast serves them all."""
    model, inputs = model_of("constant", family), inputs_for(9)
    has_lags = model.core.family.n_conditioned > 0
    levels, rng = np.array([0.1, 0.8]), np.random.default_rng(0)
    forecast, under, up_to = None, [], []
    for _ in range(30 if has_lags else 300):
        y = model.sample(9, rng, **given(model, inputs)).observations
        if has_lags or forecast is None:
            stream = hf.Filter(model)
            stream.update(y[: 5 * has_lags], **given(model, inputs, slice(5 * has_lags)))
            forecast = stream.forecast_observations(4, **given(model, inputs, slice(5, 9)))
            quantiles = forecast.quantile(levels)
        limits, future = quantiles, y[5:]
        if family == "von_mises":
            limits, future = (np.angle(np.exp(1j * (own - forecast.mean))) for own in (limits, future))
        under.append((future < limits).reshape(2, -1).mean(axis=1))
        up_to.append((future <= limits).reshape(2, -1).mean(axis=1))
    assert (np.mean(under, axis=0) < levels + 3.5 * stats.sem(under)).all()
    assert (np.mean(up_to, axis=0) > levels - 3.5 * stats.sem(up_to)).all()


@pytest.mark.parametrize("kind", ["lone", "part", "hamilton"])
def test_quantiles_far_ahead_of_an_autoregression(kind):
    """A random walk with rare bursts, against a simulation of its paths."""
    levels, variances, shifts = np.array([0.01, 0.3, 0.95]), np.array([1.0, 25]), np.array([0, 4.0])
    emission = hf.Hamilton(shifts, [0.98], variances) if kind == "hamilton" else None
    emission = emission or hf.Autoregressive(shifts / 4, [0.98, 0.98], variances)
    matrix = np.array([[0.97, 0.03], [0.3, 0.7]])
    stream = hf.Filter(hf.HMM(matrix, hf.Independent(emission) if kind == "part" else emission))
    filtered = stream.update(np.array([1.0, 1.2, 3])[:, None]).filtered[-1]
    found = stream.forecast_observations(30).quantile(levels).reshape(3, 30)
    rng = np.random.default_rng(0)
    states = (rng.random(400_000) < filtered[1]).astype(int)
    offsets = shifts * (kind == "hamilton")
    series = 3 - offsets[states]
    for step in range(30):
        states = (rng.random(len(states)) < matrix[states, 1]).astype(int)
        series = 0.98 * series + (shifts - offsets)[states] / 4 + rng.normal(0, np.sqrt(variances[states]))
        shares = (series + offsets[states] <= found[:, [step]]).mean(axis=1)
        assert (np.abs(shares - levels) < 0.01 * np.sqrt(levels * (1 - levels))).all()
