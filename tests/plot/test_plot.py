"""The pictures, judged by their pixels."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import dates, pyplot
from matplotlib.colors import to_rgb

import hmmfast as hf
from models import PAPER, example

pyplot.switch_backend("agg")
LONG = 1_000_000


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def colours_near(ax, x, y, transform=None):
    ax.figure.canvas.draw()
    image = np.asarray(ax.figure.canvas.buffer_rgba())[::-1, :, :3] / 255
    column, row = (transform or ax.transData).transform((x, y)).astype(int)
    return image[row - 2 : row + 3, column - 2 : column + 3].reshape(-1, 3)


def shows(ax, x, y, state, transform=None):
    return np.abs(colours_near(ax, x, y, transform) - to_rgb(f"C{state}")).max(axis=1).min() < 0.2


def is_blank(ax, x, y):
    return colours_near(ax, x, y).min() == 1


@pytest.mark.parametrize("at", [123_457, 700_249])
def test_one_step_in_a_million_shows(at):
    y, states = np.random.default_rng(0).normal(size=LONG), np.zeros(LONG, np.int8)
    y[[at, at + 50_000]], states[[at, at + 100_000]] = (20, -20), (1, 2)
    y[at + 150_000 : at + 170_000] = np.nan
    ax = hf.plot.series(y, states)
    assert shows(ax, at, 20, 1) and shows(ax, at + 50_000, -20, 0) and shows(ax, at + 100_000, y[at + 100_000], 2)
    assert shows(ax, at + 100_000, 0.08, 2, ax.get_xaxis_transform())
    assert is_blank(ax, at + 20_000, 20) and is_blank(ax, at + 160_000, 0)
    assert sum(len(shapes.get_paths()) for shapes in ax.collections) < 5000

    ax.set_xlim(at - 20, at + 20)
    assert shows(ax, at + 10, y[at + 10], 0) and is_blank(ax, at + 10, y[at + 10] + 4)
    ax.set_xlim(-50, -10)
    assert is_blank(ax, -30, 0)


def test_one_step_of_a_posterior_shows():
    laws = np.tile([1.0, 0], (LONG, 1))
    laws[654_321] = 0, 1
    ax = hf.plot.posterior(laws)
    assert shows(ax, 300_000, 0.4, 0) and is_blank(ax, 300_000, 1.4)
    assert not is_blank(ax, 654_321, 1.7)
    assert np.ptp(colours_near(ax, 654_321, 0.4), axis=0).max() > 0.2


DAYS = pd.date_range("2021-03-01", periods=5000, freq="h")


@pytest.mark.parametrize(
    ("index", "place"),
    [
        (DAYS, dates.date2num(DAYS[4000])),
        (DAYS.as_unit("s").tz_localize("UTC").tz_convert("Asia/Tokyo"), dates.date2num(DAYS[4000])),
        (DAYS.to_period(), dates.date2num(DAYS[4000])),
        (DAYS.astype("timestamp[us][pyarrow]"), dates.date2num(DAYS[4000])),
        (pd.Index(np.arange(5000) ** 2), 4000**2),
        (pd.Index(np.arange(5000) * 2, dtype="Int64"), 8000),
        (pd.Index(np.arange(5000, dtype=np.float32) / 4), 1000),
        (DAYS[::-1], 4000),
        (DAYS - DAYS[0], 4000),
        (pd.Index([f"${n}^$" for n in range(5000)]), 4000),
        (pd.MultiIndex.from_product([range(50), range(100)]), 4000),
    ],
)
def test_a_pandas_index_is_the_axis(index, place):
    model, y = hf.HMM(PAPER.transition, hf.Gaussian([0, 9], 1)), pd.Series(0.0, index)
    y.iloc[4000] = 9
    assert shows(hf.plot.series(y, model.viterbi(y)), place, 9, 1)
    assert not is_blank(hf.plot.posterior(model.smooth(y)), place, 1.7)


def test_columns_labels_and_many_sequences():
    frame = pl.DataFrame({"a": [0.0, 1, None, np.inf], "b": [5, 6, 7, 8]})
    first, second = hf.plot.series([frame, frame.select("b", "a")], [0, 0, 1, 1] * 2).figure.axes
    assert (first.get_ylabel(), second.get_ylabel()) == ("a", "b")
    assert shows(first, 5, 1, 0) and shows(second, 7, 8, 1) and is_blank(second, 3.25, 7.25)
    ax = pyplot.subplots()[1]
    assert hf.plot.series("GATTACA", np.arange(7) // 4, ax) is ax
    assert [label.get_text() for label in ax.get_yticklabels()] == list("ACGT")
    assert shows(ax, 5, 1, 1)


def test_sequences_whose_rows_are_mingled_lie_one_after_another():
    frame = pd.DataFrame({"id": list("abababab"), "y": [0.0, 9, 0, 9, 0, 9, 9, 9], "x": 0.5}, index=list("stuvwxyz"))
    logit = hf.Linear(np.zeros((2, 2)), np.ones((2, 2, 1)), on="x")
    model = hf.HMM(logit, hf.Gaussian([0, 9], 1))
    path = model.viterbi(frame, by="id")
    for ax in (
        hf.plot.series(frame["y"], path),
        hf.plot.series(frame, path, by="id"),
        hf.plot.series(frame, path.states, by="id"),
    ):
        assert ax.get_ylabel() == "y"
        assert shows(ax, 1, 0, 0) and shows(ax, 4, 9, 1) and is_blank(ax, 1, 9)
        assert ax.xaxis.get_major_formatter()(1) == "u"
    ax = hf.plot.posterior(model.smooth(frame, by="id"))
    assert shows(ax, 1, 0.4, 0) and shows(ax, 4, 1.4, 1) and ax.xaxis.get_major_formatter()(4) == "t"


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, lambda table: [pd.DataFrame(table)] * 2])
def test_labels_beside_numbers(make):
    y = make({"rt": [0.5, 2, 1], "answer": ["no", "yes", None]})
    first, second = hf.plot.series(y, [0, 1, 0] * (2 if isinstance(y, list) else 1)).figure.axes
    assert [label.get_text() for label in second.get_yticklabels()] == ["no", "yes"]
    assert shows(first, 1, 2, 1) and shows(second, 1, 1, 1)


def test_the_trace_of_a_linear():
    x = np.random.default_rng(0).normal(size=(500, 1))
    model = hf.HMM(hf.Linear([[0, -2], [-2, 0]], np.zeros((2, 2, 1))), hf.Gaussian([0, 3], [1, 1]))
    estimator = hf.RecursiveEstimator(model, trace=1)
    result = estimator.update(model.sample(500, 0, inputs=x).observations, inputs=x)
    axes = hf.plot.trace(estimator, names="transition").figure.axes
    assert [(ax.get_ylabel(), len(ax.lines)) for ax in axes] == [("transition.intercepts", 2), ("transition.slopes", 2)]
    assert hf.plot.posterior(result).patches


def test_the_shortest_series():
    assert shows(hf.plot.series([3.0], [1]), 0, 3, 1)
    for y in ([], [np.nan]):
        ax = hf.plot.series(y, [0] * len(y))
        assert colours_near(ax, 0.5, 0.5, ax.transAxes).min() == 1


def test_trace():
    model, y = example("gaussian", 2, 3000)
    estimator = hf.RecursiveEstimator(model, trace=1)
    with pytest.raises(ValueError, match="trace is empty"):
        hf.plot.trace(estimator)
    estimator.update(y)
    axes = hf.plot.trace(estimator).figure.axes
    assert [ax.get_ylabel() for ax in axes] == ["transition", "means", "variances"]
    for line, values in zip((line for ax in axes for line in ax.lines), estimator.trace.parameters.T, strict=True):
        assert (line.get_ydata().min(), line.get_ydata().max()) == (values.min(), values.max())
    assert shows(hf.plot.trace(estimator, names="means[1]"), 3000, estimator.model.emission.means[1], 0)
    assert len(hf.plot.trace(estimator.trace).lines) == 6
    with pytest.raises(ValueError, match="names has 'rates'"):
        hf.plot.trace(estimator, names=["rates"])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: hf.plot.series([1, 2], [0]), ValueError, r"states has shape \(1,\), but y has 2"),
        (lambda: hf.plot.series([1, 2], [0, -1]), ValueError, r"states\[1\] is -1"),
        (lambda: hf.plot.series([1, 2], [0, 0.5]), ValueError, r"states\[1\] is 0.5"),
        (lambda: hf.plot.series([1, 2], [0, 0], "left"), TypeError, "ax must be"),
        (lambda: hf.plot.posterior(PAPER.viterbi([0])), ValueError, r"must be \(T, N\)"),
        (lambda: hf.plot.posterior([[0.5, np.nan]]), ValueError, r"result\[0\]\[1\] is nan"),
        (lambda: hf.plot.trace(PAPER), TypeError, "not HMM"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(("package", "extra"), [("matplotlib", "plot"), ("dask", "distributed")])
def test_a_missing_extra_is_named(package, extra):
    code = f"import sys; sys.modules['{package}'] = None; import hmmfast.{extra}"
    assert (
        f'pip install ".[{extra}]"'
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )


def test_every_public_class_has_its_own_repr():
    public = [getattr(module, name) for module in (hf, hf.continuous) for name in module.__all__]
    assert [item for item in public if isinstance(item, type) and item.__repr__ is object.__repr__] == []
    assert repr(hf.FixedLagSmoother(PAPER, 3)) == "FixedLagSmoother(2 states, lag=3, n_seen=0, pending=0)"
