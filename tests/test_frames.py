"""pandas and Polars in, with columns matched by name."""

import datetime
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

import hmmfast as hf
from models import PAPER

MODEL = hf.HMM(PAPER.transition, hf.Gaussian([[0, 10], [3, 20]], 1), columns=["a", "b"])
Y = MODEL.sample(400, 0).observations

either_library = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])


def shuffled(frame, y=Y):
    return frame({"note": ["x"] * len(y), "b": y[:, 1], "a": y[:, 0]})


def ordered(frame, y=Y):
    return frame({"a": y[:, 0], "b": y[:, 1]})


def test_names_are_kept(tmp_path):
    MODEL.save(tmp_path / "model.json")
    copies = hf.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(MODEL))
    for model in (*copies, MODEL.with_parameters(MODEL.parameters)):
        assert model.columns == ("a", "b")
    assert MODEL.with_columns(None).columns is PAPER.columns is None
    assert PAPER.with_columns("base").columns == ("base",)
    parametric = hf.ParametricHMM(MODEL.with_parameters, MODEL.parameters)
    assert parametric.columns == ("a", "b")
    assert parametric.with_columns(["c", "d"]).with_parameters(MODEL.parameters).columns == ("c", "d")


@pytest.mark.parametrize(
    ("names", "error", "message"),
    [
        (["a"], ValueError, "1 name.*2 column"),
        (["a", "a"], ValueError, r"columns\[1\] is 'a'"),
        (["a", 2], TypeError, r"columns\[1\] is 2"),
        ({"a", "b"}, TypeError, "not set"),
    ],
)
def test_bad_names(names, error, message):
    with pytest.raises(error, match=message):
        MODEL.with_columns(names)


@either_library
def test_columns_are_picked_by_name(frame):
    expected = MODEL.log_likelihood(Y)
    assert MODEL.log_likelihood(shuffled(frame)) == expected
    assert MODEL.log_likelihood([Y, shuffled(frame), ordered(frame)]) == pytest.approx(3 * expected, rel=1e-13)
    assert hf.Filter(MODEL).update(shuffled(frame)).log_likelihood == hf.Filter(MODEL).update(Y).log_likelihood
    np.testing.assert_array_equal(hf.Decoder(MODEL).update(shuffled(frame)), hf.Decoder(MODEL).update(Y))
    with pytest.raises(ValueError, match=r"y\[1\] has no column 'b'.*'a', 'B'"):
        MODEL.viterbi([ordered(frame), frame({"a": [1.0], "B": [2.0]})])


@pytest.mark.parametrize("model", [MODEL, hf.HMM(PAPER.transition, hf.Gaussian([0, 3], 1), columns=["a"])])
def test_a_row_of_a_frame_is_one_observation(model):
    stream, frame = hf.Filter(model), shuffled(pd.DataFrame, Y[:5])
    for _, row in frame.iterrows():
        stream.update(row)
    assert stream.log_likelihood == pytest.approx(model.log_likelihood(frame), rel=1e-14)


def test_awkward_names():
    with pytest.raises(ValueError, match="2 columns named 'a'"):
        MODEL.viterbi(pd.DataFrame(np.ones((2, 3)), columns=["a", "b", "a"]))
    patterns = pl.DataFrame({"^.*$": Y[:, 1], "*": Y[:, 0]})
    assert MODEL.with_columns(["*", "^.*$"]).log_likelihood(patterns) == MODEL.log_likelihood(Y)


@either_library
def test_fits_learn_the_names(frame):
    expected = hf.fit([Y, Y], 2, restarts=0)
    result = hf.fit([ordered(frame), shuffled(frame)], 2, restarts=0)
    assert (result.model.columns, result.log_likelihood) == (("a", "b"), expected.log_likelihood)
    assert hf.fit(shuffled(frame), MODEL).model.columns == hf.fit(Y, MODEL).model.columns == ("a", "b")
    assert hf.fit(ordered(frame), MODEL.with_columns(None)).model.columns == ("a", "b")
    assert hf.select(ordered(frame), [1, 2], restarts=0).best.model.columns == ("a", "b")
    assert hf.fit(pd.DataFrame(Y), 2, restarts=0).model.columns is None


@either_library
@pytest.mark.parametrize("start", [2, MODEL, MODEL.with_columns(None)])
def test_the_estimator_learns_the_names(frame, start, tmp_path):
    plain, named = hf.RecursiveEstimator(start), hf.RecursiveEstimator(start)
    plain.update(Y)
    named.update(ordered(frame, Y[:200]))
    named.save(tmp_path / "checkpoint.json")
    named = hf.load(tmp_path / "checkpoint.json")
    named.update(shuffled(frame, Y[200:]))
    assert named.model.columns == ("a", "b")
    np.testing.assert_array_equal(named.model.parameters, plain.model.parameters)


@pytest.mark.parametrize("dtype", [pl.Int8, pl.UInt64, pl.Int128, pl.Float32, pl.Boolean, pl.Decimal(5, 1)])
def test_polars_nulls_are_missing(dtype):
    series = pl.Series("y", [0, None, 1]).cast(dtype)
    for form in (series, series.to_frame(), [series], [series.to_frame()]):
        assert PAPER.log_likelihood(form) == PAPER.log_likelihood([0, np.nan, 1])
    assert PAPER.log_likelihood(pl.Series([None, None])) == pytest.approx(0, abs=1e-15)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["sun", "rain", "fog"])])
def test_polars_labels(dtype):
    model = hf.HMM(PAPER.transition, hf.Categorical(PAPER.emission.probs, ["fog", "sun", "rain"]), PAPER.initial)
    series = pl.Series("sky", ["sun", None, "fog", "rain"], dtype)
    for form in (series, series.to_frame(), [series]):
        assert model.log_likelihood(form) == PAPER.log_likelihood([1, np.nan, 0, 2])
    assert hf.fit([series, series], 1).model.emission.symbols == ("fog", "rain", "sun")


def test_polars_dates_are_not_numbers():
    with pytest.raises(TypeError, match="must hold numbers, but has datetime"):
        MODEL.log_likelihood(pl.DataFrame({"a": [1.0], "b": [datetime.date(2020, 1, 1)]}))


def test_nothing_optional_is_imported():
    code = (
        "import sys, hmmfast as hf; hf.fit([0., 1, 5, 6], 1).model.with_columns('a').viterbi([1.0]);"
        "assert not {'pandas', 'polars', 'matplotlib', 'dask'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
