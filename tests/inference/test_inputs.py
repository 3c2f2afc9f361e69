"""How inputs and `by` are read, and chains with inputs at their extremes."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hmmfast as hf
import reference
from crossed_models import expected, inputs_for, model_of
from hmmcore.engine import plans

MODEL = model_of("linear from initial", "regression")
INPUTS = inputs_for(60)
Y = MODEL.sample(60, 0, inputs=INPUTS).observations
FRAME = pd.DataFrame({"v": INPUTS["v"], "y": Y, "u": INPUTS["u"]})
TIMED = hf.HMM(hf.Rates([[-1, 1], [0.3, -0.3]], on="t"), hf.Gaussian([0, 3], 1))


def test_every_way_of_giving_inputs_agrees():
    want = MODEL.log_likelihood(Y, inputs=INPUTS)
    for frame in FRAME, FRAME.set_index("u"), pl.from_pandas(FRAME), pa.table(FRAME):
        assert MODEL.log_likelihood(frame) == want
    for inputs in FRAME, FRAME[["u", "v"]].to_numpy(), FRAME[["u", "v"]].to_numpy().tolist():
        assert MODEL.log_likelihood(Y, inputs=inputs) == want
    halves = MODEL.log_likelihood(FRAME, [20, 40])
    assert MODEL.log_likelihood([FRAME[:20], FRAME[20:]]) == halves
    assert MODEL.log_likelihood([Y[:20], Y[20:]], inputs=[FRAME[:20], FRAME[20:]]) == halves


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas])
def test_results_line_up_with_interleaved_rows(convert):
    frame = FRAME.assign(animal=np.tile(["b", "a", "c"], 20), day=np.repeat([1, 2], 30))
    posterior = MODEL.smooth(convert(frame), by=["animal", "day"]).posterior
    residuals = MODEL.pseudo_residuals(convert(frame), by=["animal", "day"])
    for _, own in frame.groupby(["animal", "day"]):
        assert_allclose(posterior[own.index], MODEL.smooth(own[FRAME.columns]).posterior, atol=1e-13)
        assert_allclose(residuals[own.index], MODEL.pseudo_residuals(own[FRAME.columns]), atol=1e-12)


def test_a_missing_input_matters_only_where_it_is_needed():
    frame = FRAME.assign(id=np.arange(60) % 2)
    frame.loc[7, "u"] = np.nan
    with pytest.raises(ValueError, match="the input 'u' is missing in row 7, at index 3 of sequence 1"):
        MODEL.viterbi(frame, by="id")
    regression = hf.HMM([[0.9, 0.1], [0.1, 0.9]], MODEL.emission)
    frame.loc[7, "y"] = np.nan
    assert regression.log_likelihood(frame, by="id") == regression.log_likelihood(frame.fillna({"u": 5}), by="id")
    chain = hf.HMM(MODEL.transition, hf.Gaussian([0, 3], 1), MODEL.initial)
    assert chain.log_likelihood(FRAME.assign(u=[np.nan, *FRAME["u"][1:]])) == chain.log_likelihood(FRAME)


def test_dates_count_in_days():
    days = [0, 1, 3, 4, 9]
    dates = pd.Timestamp("2020-03-07") + pd.to_timedelta(days, "D")
    frame = pd.DataFrame({"y": np.arange(5.0), "t": dates})
    want = TIMED.log_likelihood(frame.assign(t=days))
    across_summer_time = dates.tz_localize("UTC").tz_convert("America/New_York")
    for times in dates, dates.date, dates - dates[0], across_summer_time:
        assert TIMED.log_likelihood(frame.assign(t=times)) == want
    assert TIMED.log_likelihood(pl.from_pandas(frame)) == TIMED.log_likelihood(frame["y"], inputs=dates.values) == want
    with pytest.raises(ValueError, match="the input 't' is missing at index 2"):
        TIMED.log_likelihood(frame.assign(t=dates.where(frame["y"] != 2)))


def test_times_must_not_go_backwards_across_chunks():
    stream = hf.Filter(TIMED)
    stream.update([0.0, 1.0], inputs={"t": [1, 2]})
    with pytest.raises(ValueError, match=r"the time before it is 2\.0, and times must not go backwards"):
        stream.update([0.0], inputs={"t": [1.5]})
    assert stream.n_seen == 2


def test_rates_keep_tiny_probabilities():
    """Equal rates in a row have no eigendecomposition, and Erlang's law gives the answer."""
    model = hf.HMM(hf.Rates([[-2, 2, 0], [0, -2, 2], [0, 0, 0]], on="t"), hf.Gaussian([0, 1, 2], 1), [1, 0, 0])
    gaps = np.array([1e-60, 1e-3, 1, 200])
    matrices = np.array([model.transition_at({"t": [0, gap]})[1] for gap in gaps])
    assert_allclose(matrices[:, 0, 1], 2 * gaps * np.exp(-2 * gaps), rtol=1e-11)
    assert matrices[0, 0, 2] == pytest.approx(2e-120, rel=1e-11, abs=0)
    assert_array_equal(np.tril(matrices, -1), 0)
    assert_array_equal(model.transition_at({"t": [5, 5]})[1], np.eye(3))


def test_an_intercept_of_minus_infinity_is_a_zero():
    transition = hf.Linear([[0, -2, -np.inf], [-np.inf, 0, -2], [-2, -np.inf, 0]], np.arange(9).reshape(3, 3, 1) / 9)
    model = hf.HMM(transition, hf.Gaussian([0, 3, 6], 1))
    y = model.sample(60, 0, inputs=INPUTS["u"]).observations
    fitted = hf.fit(y, model, inputs=INPUTS["u"]).model
    assert len(fitted.parameters) == 3 + 3 + 3 + 1
    assert_array_equal(fitted.transition_at(INPUTS["u"]) == 0, np.isinf(np.tile(transition.intercepts, (60, 1, 1))))


@pytest.mark.parametrize(
    ("chain", "family", "n"),
    [
        ("linear", "regression", 3),
        ("rates", "gaussian", 9),
        ("linear initial", "gaussian", 2),
        ("constant", "hamilton", 2),
        ("linear", "hamilton", 3),
    ],
)
def test_every_plan_follows_the_reference_past_wild_values(chain, family, n):
    model, inputs = model_of(chain, family, n), inputs_for(2600)
    keywords = {"inputs": inputs} if chain != "constant" else {}
    y = model.sample(2600, 0, **keywords).observations
    y[[700, 1500, 1501]] = 400, -300, 500
    inputs["u"][900] = 300
    want = expected(model, y, inputs)
    slopes = reference.finite_differences(lambda moved: moved.log_likelihood(y, **keywords), model, 1e-5)
    assert_allclose(model.tangent(y, **keywords).scores.sum(axis=0), slopes, rtol=1e-4, atol=2e-3)
    for plan in plans.NAMES:
        lengths = [2600, 0] if plan == "batch" else None
        with plans.watched(force=plan):
            assert model.log_likelihood(y, lengths, **keywords) == pytest.approx(want["log_likelihood"], rel=1e-12)
            assert_allclose(model.filter(y, lengths, **keywords).filtered, want["filtered"], atol=1e-8)
            assert_allclose(model.smooth(y, lengths, **keywords).posterior, want["posterior"], atol=1e-8)
            assert_array_equal(model.viterbi(y, lengths, **keywords).states, want["states"])
            assert_allclose(model.gradient(y, lengths, **keywords), slopes, rtol=1e-4, atol=2e-3)


@pytest.mark.parametrize(("chain", "family"), [("linear", "regression"), ("rates", "gamma"), ("linear", "hamilton")])
def test_workers_change_no_bit(chain, family):
    model, inputs = model_of(chain, family, 3), inputs_for(100_000)
    y = model.sample(100_000, 0, inputs=inputs).observations
    assert_array_equal(*(model.gradient(y, inputs=inputs, workers=workers) for workers in (1, 3)))
    assert_array_equal(*(model.smooth(y, inputs=inputs, workers=workers).posterior for workers in (1, 3)))
