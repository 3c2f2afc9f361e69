"""Models with durations or a minimum stay give one machine's answer on Dask."""

import dask
import dask.array as da
import dask.bag as db
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hmmfast as hf
import hmmfast.distributed as hd
from stay_reference import LAWS, model_of

every_model = pytest.mark.parametrize(
    "model", [pytest.param(model_of(law, start), id=f"{law}, {start}") for law in LAWS for start in (True, False)]
)


@pytest.fixture(autouse=True)
def on_one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def gappy(model, length):
    return np.where(np.random.default_rng(1).random(length) < 0.05, np.nan, model.sample(length, 0).observations)


@every_model
@pytest.mark.parametrize(("length", "chunks"), [(14, 1), (600, (1, 1, 0, 2, 290, 1, 0, 1, 303, 1)), (30_000, 13_000)])
def test_an_array(model, length, chunks):
    y = gappy(model, length)
    data = da.from_array(y, (chunks,))
    assert_array_equal(hd.viterbi(model, data).compute(), model.viterbi(y).states)
    assert hd.log_likelihood(model, data) == pytest.approx(model.log_likelihood(y), rel=1e-11)
    assert_allclose(hd.fit(data, model, max_iter=3).history, hf.fit(y, model, max_iter=3).history, 1e-9)


@every_model
def test_a_bag(model):
    parts = np.split(gappy(model, 900), [1, 1, 100, 450])
    data = db.from_sequence(parts, npartitions=2)
    paths = [result.states for result in hd.viterbi(model, data).compute()]
    assert_array_equal(np.concatenate(paths), model.viterbi(parts).states)
    assert hd.fit(data, model).log_likelihood == pytest.approx(hf.fit(parts, model).log_likelihood, abs=1e-4)


def test_a_stay_that_spans_many_chunks():
    model = hf.HMM([[0.9, 0.1], [0.1, 0.9]], hf.Gaussian([0, 1], 1), min_duration=700)
    y = gappy(model, 5000)
    data = da.from_array(y, 300)
    assert_array_equal(hd.viterbi(model, data).compute(), model.viterbi(y).states)
    assert hd.log_likelihood(model, data) == pytest.approx(model.log_likelihood(y), rel=1e-11)


@pytest.mark.parametrize("request_", [{"min_duration": 3}, {"durations": "poisson"}])
def test_a_fit_from_a_number_of_states(request_):
    y = gappy(hf.HMM([[0, 1], [1, 0]], hf.Gaussian([0, 3], 1), durations=hf.Poisson([9, 14])), 2000)
    there, here = hd.fit(da.from_array(y, 700), 2, **request_), hf.fit(y, 2, **request_)
    assert there.log_likelihood == pytest.approx(here.log_likelihood, abs=1e-5)
    assert_allclose(there.standard_errors(), here.standard_errors(), rtol=1e-3)
