"""Frames of any library in, with columns matched by name."""

import datetime
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import hmmfast as hf
from hmmfast._data.frames import categories_of
from models import PAPER

MODEL = hf.HMM(PAPER.transition, hf.Gaussian([[0, 10], [3, 20]], 1), columns=["a", "b"])
Y = MODEL.sample(400, 0).observations


class StreamOnly:
    """Data of a library that narwhals does not know."""

    def __init__(self, data):
        self.data = data

    def __arrow_c_stream__(self, requested_schema=None):
        return self.data.__arrow_c_stream__(requested_schema)


FRAMES = {
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "lazy": pl.LazyFrame,
    "table": pa.table,
    "batch": pa.record_batch,
    "reader": lambda columns: pa.table(columns).to_reader(max_chunksize=150),
    "unknown": lambda columns: StreamOnly(pa.table(columns)),
}
any_library = pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)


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


@any_library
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


@any_library
def test_fits_learn_the_names(frame):
    expected = hf.fit([Y, Y], 2, restarts=0)
    result = hf.fit([ordered(frame), shuffled(frame)], 2, restarts=0)
    assert (result.model.columns, result.log_likelihood) == (("a", "b"), expected.log_likelihood)
    assert hf.fit(shuffled(frame), MODEL).model.columns == hf.fit(Y, MODEL).model.columns == ("a", "b")
    assert hf.fit(ordered(frame), MODEL.with_columns(None)).model.columns == ("a", "b")
    if frame is not FRAMES["reader"]:  # which can be read only once
        assert hf.select(ordered(frame), [1, 2], restarts=0).best.model.columns == ("a", "b")
    assert hf.fit(pd.DataFrame(Y), 2, restarts=0).model.columns is None


@any_library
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


@pytest.mark.parametrize("dtype", [pl.Int8, pl.Int64, pl.UInt64, pl.Int128, pl.Float32, pl.Boolean, pl.Decimal(5, 1)])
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
    declared_or_sorted = ("sun", "rain", "fog") if isinstance(dtype, pl.Enum) else ("fog", "rain", "sun")
    assert hf.fit([series, series], 1).model.emission.symbols == declared_or_sorted


def test_polars_dates_are_not_numbers():
    with pytest.raises(TypeError, match=r"must hold numbers, but has .*2020.* column 'b'; leave out the times"):
        MODEL.log_likelihood(pl.DataFrame({"a": [1.0], "b": [datetime.date(2020, 1, 1)]}))


def test_nothing_optional_is_imported():
    code = (
        "import sys, hmmfast as hf; hf.fit([0., 1, 5, 6], 1).model.with_columns('a').viterbi([1.0]);"
        "assert not {'narwhals', 'pandas', 'polars', 'matplotlib', 'dask'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


LABELLED = hf.HMM(PAPER.transition, hf.Categorical([[0.9, 0.1], [0.2, 0.8]], symbols=["up", "down"]))
LABELS = ["up", "down", None, "up"]


def in_two_chunks(values, arrow_type=None):
    return pa.chunked_array([pa.array(values[:1], arrow_type), pa.array(values[1:], arrow_type)])


@pytest.mark.parametrize(
    "form",
    [
        lambda: pa.array(LABELS),
        lambda: pa.array(LABELS).dictionary_encode(),
        lambda: pa.array(LABELS).dictionary_encode(null_encoding="encode"),
        lambda: in_two_chunks(LABELS, pa.dictionary(pa.int8(), pa.string())),
        lambda: pa.table(pd.DataFrame({"s": pd.Categorical(LABELS)}))["s"],
        lambda: pa.table(pd.DataFrame({"s": pd.Categorical(LABELS)})),
        lambda: StreamOnly(pa.chunked_array([LABELS])),
        lambda: pd.Categorical(LABELS),
        lambda: pd.CategoricalIndex(LABELS),
        lambda: pd.Series(LABELS, dtype="string"),
        lambda: pd.Series(LABELS, dtype=pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))),
    ],
)
def test_a_null_among_labels_is_missing(form):
    expected = LABELLED.log_likelihood(LABELS)
    assert LABELLED.log_likelihood(form()) == LABELLED.log_likelihood([form()]) == expected
    assert hf.Filter(LABELLED).update(form()).log_likelihood == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize(
    "arrow_type",
    [pa.int8(), pa.int64(), pa.uint64(), pa.float32(), pa.decimal128(5, 1), pa.dictionary(pa.int8(), pa.int64())],
)
def test_a_null_among_arrow_numbers_is_missing(arrow_type):
    column = in_two_chunks([1, None, 0], arrow_type)
    table = pa.table({"y": column})
    for form in (column, column.combine_chunks(), table, table.to_pandas(types_mapper=pd.ArrowDtype), [column]):
        assert PAPER.log_likelihood(form) == PAPER.log_likelihood([1, np.nan, 0])


def test_arrow_booleans_and_columns_of_nothing():
    assert PAPER.log_likelihood(pa.array([True, None, False])) == PAPER.log_likelihood([1, np.nan, 0])
    for column in (pa.nulls(2), pa.array([None, None], pa.dictionary(pa.int8(), pa.string()))):
        assert LABELLED.log_likelihood(column) == pytest.approx(0, abs=1e-15)


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (pd.Series(pd.Categorical(["b", None], ["c", "b", "a"])), ["c", "b", "a"]),
        (pd.Series([20, 10], dtype="category").to_frame(), [10, 20]),
        (pd.cut(np.array([1, 4]), [0, 2, 5]), ["(0, 2]", "(2, 5]"]),
        (pl.Series(["b"], dtype=pl.Enum(["c", "b"])), ["c", "b"]),
        (pl.DataFrame({"s": pl.Series(["z", None, "y"], dtype=pl.Categorical)}), ["y", "z"]),
        (pa.DictionaryArray.from_arrays([1, None], [7, 5]), [7, 5]),
        (in_two_chunks(["b", "a"], pa.dictionary(pa.int8(), pa.string())), ["b", "a"]),
        ([pd.Categorical(["b"]), pd.Categorical(["a", "b"])], ["b", "a"]),
        (pd.DataFrame({"a": pd.Categorical(["x"]), "b": pd.Categorical(["x"])}), None),
        (pd.Series(["a"]), None),
        (pl.Series([1]), None),
        (np.arange(3), None),
        ("ACGT", None),
    ],
)
def test_declared_categories(y, expected):
    assert categories_of(y) == expected


@pytest.mark.parametrize("kind", ["bins", "dates", "arrow dates"])
def test_categories_that_cannot_be_saved_go_by_their_text(kind, tmp_path):
    codes = [1, 0, None, 1]
    dates = [None if code is None else datetime.date(2020, 1, 1 + code) for code in codes]
    y = {
        "bins": pd.cut(pd.Series(codes), [-0.5, 0.5, 1.5]),
        "dates": pd.Series(pd.to_datetime(dates)).astype("category"),
        "arrow dates": pa.array(dates).dictionary_encode(),
    }[kind]
    emission = hf.Categorical(LABELLED.emission.probs, sorted(categories_of(y)))
    hf.HMM(PAPER.transition, emission).save(tmp_path / "m.json")
    model, expected = hf.load(tmp_path / "m.json"), LABELLED.log_likelihood(np.array(codes, float))
    assert model.log_likelihood(y) == expected
    stream = hf.Filter(model)
    for value in y.tolist():
        stream.update(value)
    assert stream.log_likelihood == pytest.approx(expected, rel=1e-14)


@any_library
def test_text_beside_numbers(frame):
    emission = hf.Independent(hf.Gaussian([0, 3], 1), LABELLED.emission)
    model = hf.HMM(PAPER.transition, emission, columns=["size", "move"])
    sizes = [0.5, None, 2.0, 1.0]
    rows = list(zip(sizes, LABELS, strict=True))
    assert model.log_likelihood(frame({"move": LABELS, "size": sizes})) == model.log_likelihood(rows)
