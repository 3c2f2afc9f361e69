"""Models that take inputs or lags, and fits from a number of states, give one machine's answer on Dask."""

import pickle

import dask
import dask.array as da
import dask.bag as db
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import crossed_models
import hmmfast as hf
import hmmfast.distributed as hd
from hmmfast.distributed import _excerpt
from hmmfast.distributed._array import LongSequence
from hmmfast.learning.batch import fit as batch_fit

STICKY = [[0.9, 0.1], [0.2, 0.8]]
NORMAL = hf.Gaussian([0, 3], [1, 2])
LOGIT = hf.Linear([[0, -2], [-1.5, 0]], [[[0], [0.8]], [[-0.5], [0]]], on=[0])
OPENING = hf.Linear([0.3, 0], [[1], [0]], on=[1])
RATES = hf.Rates([[-0.2, 0.2], [0.3, -0.3]], on=2)
REGRESSION = hf.Gaussian(hf.Linear([0, 3], [[1, 0.5], [-1, 0]], on=[0, 1]), [1, 2])
LAGGED = hf.Autoregressive([0, 2], [[0.5, 0.2], [-0.3, 0.1]], [1, 2])
MOVEMENT = hf.Independent(hf.ZeroInflated([0.2, 0.05], hf.Gamma([1, 6], [2, 3])), hf.VonMises([3, 0], [1, 3]))
SYMBOLS = hf.Categorical(hf.Linear([[2, 0, 0], [-2, 1, 0]], [[[1], [0], [0]], [[0], [-1], [0]]], on=[0]))
MODELS = {
    "student_t": hf.HMM(STICKY, hf.StudentT([0, 4], [1, 1.5], [4, 6])),
    "regression": hf.HMM(STICKY, REGRESSION),
    "symbols": hf.HMM(STICKY, SYMBOLS),
    "logit": hf.HMM(LOGIT, NORMAL, [0.4, 0.6]),
    "stationary logit": hf.HMM(LOGIT, MOVEMENT),
    "opening": hf.HMM(STICKY, NORMAL, OPENING),
    "all linear": hf.HMM(LOGIT, REGRESSION, OPENING),
    "logit and lags": hf.HMM(LOGIT, LAGGED),
    "hamilton": hf.HMM(LOGIT, hf.Hamilton([0, 4], [0.4, -0.2], 1)),
    "rates": hf.HMM(RATES, NORMAL),
    "one way": hf.HMM(hf.Linear([[0, -5], [-np.inf, 0]], LOGIT.slopes * [[[1]], [[0]]], on=[0]), NORMAL, [1, 0]),
}
RAGGED = 1, 1, 0, 2, 290, 1, 0, 1, 303, 1


@pytest.fixture(autouse=True)
def on_one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def inputs_of(length):
    """Two inputs, and uneven times."""
    rng = np.random.default_rng(1)
    return np.column_stack([rng.normal([0, 1], size=(length, 2)), rng.exponential(size=length).cumsum()])


def drawn(model, length=600, missing=0.03):
    x = inputs_of(length) if model.core.reader.inputs.keys else None
    y = model.sample(length, 0, inputs=x).observations.astype(float)
    y[np.random.default_rng(2).random(y.shape) < missing] = np.nan
    return y, x


def chunked(y, chunks):
    return None if y is None else da.from_array(y, (chunks, *y.shape[1:]))


def bag_of(items, n_partitions=2):
    return None if items is None else db.from_sequence(items, npartitions=n_partitions)


def both_forms(y, x, chunks=RAGGED):
    """Each as the data and inputs for Dask, and those for one machine."""
    ys, xs = (None if whole is None else np.split(whole, [1, 1, 100, 250, 400]) for whole in (y, x))
    return [(chunked(y, chunks), chunked(x, 77), y, x), (bag_of(ys), bag_of(xs), ys, xs)]


def assert_same_fit(there, here):
    assert there.log_likelihood == pytest.approx(here.log_likelihood, abs=1e-5)
    assert (there.n_observations, there.n_parameters, there.reason) == (
        here.n_observations,
        here.n_parameters,
        here.reason,
    )
    assert (there.model.parameter_names, there.model.columns) == (here.model.parameter_names, here.model.columns)


def assert_copy_expects_the_same(model, y, inputs):
    """A worker has a pickled copy, whose statistics the client's M-step must be able to use."""
    rows = model.core.reader.sequences(y, inputs=inputs)
    copy = pickle.loads(pickle.dumps(model))
    for found, expected in zip(copy.core.expect(rows, 1), model.core.expect(rows, 1), strict=True):
        np.testing.assert_allclose(found, expected, 1e-10, 1e-10)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("length", "chunks"), [(1, 1), (14, 1), (600, RAGGED), (40_000, 17_000)])
def test_inference_on_an_array(name, length, chunks):
    model = MODELS[name]
    y, x = drawn(model, length)
    data = chunked(y, chunks)
    np.testing.assert_array_equal(hd.viterbi(model, data, inputs=x).compute(), model.viterbi(y, inputs=x).states)
    assert hd.log_likelihood(model, data, inputs=x) == pytest.approx(model.log_likelihood(y, inputs=x), rel=1e-11)
    remote = LongSequence(data, x)
    remote.read(model.core.reader, model.core.n_ahead)
    np.testing.assert_allclose(model.core.gradient(remote.expect(model)), model.gradient(y, inputs=x), 1e-7, 1e-7)


@pytest.mark.parametrize("family", crossed_models.FAMILIES)
@pytest.mark.parametrize("chain", crossed_models.CHAINS)
def test_every_chain_and_family(chain, family):
    model = crossed_models.model_of(chain, family, 3)
    given = crossed_models.given(model, crossed_models.inputs_for(200))
    y = model.sample(200, 0, **given).observations.astype(float)
    y[[90, 150]] = np.nan
    data = chunked(y, (1, 1, 88, 1, 109))
    np.testing.assert_array_equal(hd.viterbi(model, data, **given).compute(), model.viterbi(y, **given).states)
    assert hd.log_likelihood(model, data, **given) == pytest.approx(model.log_likelihood(y, **given), rel=1e-11)
    if model.core.family.is_compiled:
        there, here = hd.fit(data, model, max_iter=3, **given), hf.fit(y, model, max_iter=3, **given)
        np.testing.assert_allclose(there.history, here.history, 1e-9)
        assert there.bic == pytest.approx(here.bic)
        assert_copy_expects_the_same(there.model, y, given.get("inputs"))


@pytest.mark.parametrize("name", MODELS)
def test_inference_on_a_bag(name):
    model = MODELS[name]
    data, inputs, ys, xs = both_forms(*drawn(model))[1]
    paths = [result.states for result in hd.viterbi(model, data, inputs=inputs).compute()]
    np.testing.assert_array_equal(np.concatenate(paths), model.viterbi(ys, inputs=xs).states)
    expected = model.log_likelihood(ys, inputs=xs, per_sequence=True)
    np.testing.assert_allclose(hd.log_likelihood(model, data, inputs=inputs, per_sequence=True), expected, 1e-12)


@pytest.mark.parametrize("name", MODELS)
def test_the_steps_of_a_fit(name):
    model = MODELS[name]
    options = {"max_iter": 6, "initial": "stationary" if name in ("stationary logit", "rates") else None}
    for data, inputs, y, x in both_forms(*drawn(model)):
        there, here = hd.fit(data, model, inputs=inputs, **options), hf.fit(y, model, inputs=x, **options)
        assert_same_fit(there, here)
        np.testing.assert_allclose(there.history, here.history, 1e-9)
        np.testing.assert_allclose(there.model.parameters, here.model.parameters, 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("student_t", {"family": "student_t"}),
        ("logit", {"on": {"transition": [0]}}),
        ("logit", {"on": {"transition": [0]}, "initial": "stationary"}),
        ("regression", {"on": {"means": [0, 1]}, "shared_variance": True}),
        ("symbols", {"family": "categorical", "on": {"probs": [0]}}),
        ("rates", {"time": 2}),
        ("hamilton", {"family": "hamilton", "order": 2, "on": {"transition": [0]}}),
        ("logit and lags", {"family": "autoregressive", "order": 2, "on": {"transition": [0]}}),
        ("stationary logit", {"family": {0: "zero_inflated_gamma", 1: "von_mises"}, "on": {"transition": [0]}}),
    ],
)
def test_a_fit_from_a_number_of_states(name, options):
    for data, inputs, y, x in both_forms(*drawn(MODELS[name]), (1, 299, 300)):
        there = hd.fit(data, 2, inputs=inputs, restarts=1, **options)
        here = hf.fit(y, 2, inputs=x, restarts=1, **options)
        assert_same_fit(there, here)
        np.testing.assert_allclose(there.standard_errors(), here.standard_errors(), 1e-2)
        # A coefficient on its way to infinity stops wherever rounding has it.
        is_identified = np.isfinite(here.standard_errors())
        np.testing.assert_allclose(*(fit.model.parameters[is_identified] for fit in (there, here)), 1e-2, 1e-3)


def test_collinear_inputs_are_reported():
    y, x = drawn(MODELS["regression"])
    x = x[:, [0, 0]] * [1, 2]
    there = hd.fit(chunked(y, 250), 2, inputs=x, on={"means": None}, restarts=1)
    assert "collinear" in there.reason
    assert_same_fit(there, hf.fit(y, 2, inputs=x, on={"means": None}, restarts=1))


def test_the_excerpt_is_that_of_one_machine(monkeypatch):
    """The second input is zero in all of the evenly spread stretches."""
    for module in (_excerpt, batch_fit):
        monkeypatch.setattr(module, "SEARCH_STEPS", 1024)
    excerpts, search = [], batch_fit.Search
    monkeypatch.setattr(batch_fit, "Search", lambda *call: excerpts.append(call[1]) or search(*call))
    model = MODELS["regression"]
    y, x = drawn(model, 6000, missing=0)
    x[:, 1] = np.isin(np.arange(6000), [3070, 3071, 5960])
    for data, inputs, ys, xs in both_forms(y, x, 1000):
        assert_same_fit(hd.fit(data, model, inputs=inputs, max_iter=3), hf.fit(ys, model, inputs=xs, max_iter=3))
        there, here = excerpts[-2:]
        assert 1024 < len(there.values) < 1100
        np.testing.assert_array_equal(there.values, here.values)
        np.testing.assert_array_equal(there.offsets, here.offsets)


@pytest.mark.parametrize("symbols", [[0, 1, 2], [7, 3, 5], list("cab"), ["up", "down", "flat"]])
def test_the_alphabet_is_that_of_all_the_parts(symbols):
    y = np.array(symbols)[[1] * 10 + [0, 1, 0, 0, 1] * 4 + [2, 1, 2, 2, 2] * 4]
    y = np.append([np.nan] * 10, y) if y.dtype.kind == "i" else y
    for data, local in [(chunked(y, 10), y), (bag_of(ys := np.split(y, 5), 5), ys)]:
        there, here = (fit(it, 2, "categorical", restarts=0) for fit, it in [(hd.fit, data), (hf.fit, local)])
        assert there.model.emission.symbols == here.model.emission.symbols
        assert_same_fit(there, here)


def test_a_bag_of_frames_has_its_inputs_as_columns():
    y, x = drawn(MODELS["logit"])
    frame = pd.DataFrame({"speed": y, "water": x[:, 0], "call": np.where(y > 1, "loud", "soft")})
    frames = [frame[:200], frame[200:350], frame[350:][["call", "water", "speed"]]]
    for items, family in [
        (frames, {"speed": "gaussian", "call": "categorical"}),
        ([frames[0].drop(columns="call"), *frames[1:]], None),
    ]:
        options = {"on": {"transition": ["water"]}, "restarts": 1}
        there, here = hd.fit(bag_of(items, 3), 2, family, **options), hf.fit(items, 2, family, **options)
        assert_same_fit(there, here)
        assert hd.log_likelihood(here.model, bag_of(items)) == pytest.approx(here.log_likelihood)
    unnamed = here.model.with_columns(None)
    assert hd.fit(bag_of(items, 3), unnamed, max_iter=2).model.columns == ("speed",)


def test_every_form_of_inputs():
    model = hf.HMM(hf.Rates(RATES.generator, "t"), hf.Gaussian(hf.Linear([0, 3], [[1], [-1]], on="a"), 1))
    columns = dict(zip("abt", inputs_of(100).T, strict=True))
    y = model.sample(100, 0, inputs=columns).observations
    expected = model.log_likelihood(y, inputs=columns)
    frame = pd.DataFrame(columns, index=np.arange(100)[::-1])
    lazy = chunked(columns["t"], 13)
    for inputs in (columns, frame, pl.DataFrame(columns), {"t": lazy[lazy >= 0], "a": columns["a"].tolist()}):
        assert hd.log_likelihood(model, chunked(y, 30), inputs=inputs) == pytest.approx(expected, rel=1e-12)
    dates = np.datetime64("2020-01-01", "us") + (columns["t"] * 86400e6).astype("timedelta64[us]")
    for inputs in (frame.assign(t=dates), columns | {"t": chunked(dates, 13)}):
        assert hd.log_likelihood(model, chunked(y, 30), inputs=inputs) == pytest.approx(expected, rel=1e-9)
    lists = [bag_of([[0.5, 1], [2]]), bag_of([[1, 2], [3]])]
    expected = MODELS["logit"].log_likelihood([0.5, 1, 2], [2, 1], inputs=[1, 2, 3])
    assert hd.log_likelihood(MODELS["logit"], lists[0], inputs=lists[1]) == pytest.approx(expected)


def test_a_family_in_python_under_a_chain_with_inputs():
    model = hf.HMM(LOGIT, hf.Distribution(stats.laplace, loc=[0, 3], scale=[1, 1]))
    y, x = drawn(model)
    data = chunked(y, RAGGED)
    np.testing.assert_array_equal(hd.viterbi(model, data, inputs=x).compute(), model.viterbi(y, inputs=x).states)
    assert hd.log_likelihood(model, data, inputs=x) == pytest.approx(model.log_likelihood(y, inputs=x), rel=1e-12)
    with pytest.raises(TypeError, match="a fit on many machines needs compiled emissions"):
        hd.fit(data, model, inputs=x)


def test_an_input_that_no_step_needs_may_be_missing():
    model = MODELS["all linear"]
    y, x = drawn(model, 20)
    y[1:], x[1:, 1] = np.nan, np.nan
    assert hd.log_likelihood(model, chunked(y, 1), inputs=x) == pytest.approx(model.log_likelihood(y, inputs=x))


def calls(model, data, inputs, **options):
    return [
        lambda: hd.log_likelihood(model, data, inputs=inputs),
        lambda: hd.viterbi(model, data, inputs=inputs).compute(),
        lambda: hd.fit(data, model, inputs=inputs),
        lambda: hd.fit(data, 2, inputs=inputs, **options),
    ]


@pytest.mark.parametrize("row", [300, 301, 399, 599])
@pytest.mark.parametrize(
    ("name", "column", "value", "options"),
    [
        ("logit", 0, np.nan, {"on": {"transition": [0]}}),
        ("regression", 1, np.nan, {"on": {"means": [0, 1]}}),
        ("rates", 2, 0.5, {"time": 2}),
    ],
)
def test_errors_name_the_row_in_the_whole(row, name, column, value, options):
    model = MODELS[name]
    y, x = drawn(model, missing=0)
    x[row, column] = value
    for data, inputs, ys, xs in both_forms(y, x, 100):
        with pytest.raises(ValueError, match="the input in column") as expected:
            model.log_likelihood(ys, inputs=xs)
        for call in calls(model, data, inputs, **options):
            with pytest.raises(ValueError, match="the input in column") as raised:
                call()
            assert str(raised.value) == str(expected.value).replace(f"in row {row}, ", "")


@pytest.mark.parametrize("index", [0, 99, 100, 101, 299])
def test_impossible_data_is_found_under_a_chain_with_inputs(index):
    model = hf.HMM(LOGIT, hf.Categorical([[0.5, 0.5, 0], [0.2, 0.8, 0]]))
    y, x = drawn(model, 300)
    y[index] = 2
    for call in calls(model, chunked(y, 100), x)[1:3]:
        with pytest.raises(hf.ImpossibleSequenceError, match=f"index {index} of"):
            call()


def test_bad_inputs():
    model = MODELS["opening"]
    data, bag = da.zeros(30, chunks=10), bag_of([np.zeros(2)] * 4)
    for arguments, error, message in [
        ((model, data, None), ValueError, "depends on the input 1, which is not there"),
        ((model, data, da.zeros((29, 2))), ValueError, "inputs has 29 rows, but y has 30"),
        ((model, data, da.zeros((30, 1))), ValueError, r"inputs has shape \(30, 1\), but the model takes column 1"),
        ((model, data, 3), ValueError, r"inputs has shape \(\)"),
        ((MODELS["student_t"], data, data), ValueError, "nothing depends on them"),
        ((model, data, bag), TypeError, "data is an Array, so inputs cannot be a Dask Bag"),
        ((model, bag, data), TypeError, "data is a Bag, so inputs must be a Bag"),
        ((model, bag, bag.repartition(1)), ValueError, "partitioned alike"),
        ((model, bag, bag_of([np.zeros((2, 2))] * 2)), ValueError, "partitioned alike"),
        ((model, bag, bag_of([np.zeros((1, 2)), np.zeros((3, 2))] * 2)), ValueError, r"y\[0\] has 2 rows, but its"),
    ]:
        with pytest.raises(error, match=message):
            hd.log_likelihood(*arguments[:2], inputs=arguments[2])
