"""Every kind of chain, with every family, in every way of learning."""

import itertools
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hmmfast as hf
from crossed_models import CHAINS, FAMILIES, given, inputs_for, model_of, request_for

LENGTHS = [25] * 40
LENGTH = sum(LENGTHS)
pytestmark = pytest.mark.parametrize(("chain", "family"), list(itertools.product(CHAINS, FAMILIES)))


@cache
def case(chain, family):
    model, inputs = model_of(chain, family), inputs_for(LENGTH)
    parts = [slice(first, first + LENGTHS[0]) for first in range(0, LENGTH, LENGTHS[0])]
    drawn = [model.sample(LENGTHS[0], rows.start, **given(model, inputs, rows)).observations for rows in parts]
    y = np.concatenate(drawn).astype(float)
    y[[40, 41, 333]] = np.nan
    return model, y, inputs


def test_fit(chain, family):
    truth, y, inputs = case(chain, family)
    keywords = given(truth, inputs) | {"lengths": LENGTHS}
    initial = {"initial": "stationary"} if truth.core.is_stationary else {}
    result = hf.fit(y, truth, **initial, **keywords)
    assert result.converged
    assert result.log_likelihood == pytest.approx(result.model.log_likelihood(y, **keywords), abs=1e-6)
    assert 0 < result.log_likelihood - truth.log_likelihood(y, **keywords) < 6 + 1.5 * len(truth.parameters)
    deviates = (result.model.parameters - truth.parameters) / result.standard_errors()
    assert 0.02 < np.median(np.abs(deviates)) < 2.5
    assert all(name in result.summary() for name in result.to_frame().index[:3])
    if (request := request_for(chain, family)) is not None:
        unaided = hf.fit(y, 2, **request, **initial, **keywords, restarts=2)
        assert unaided.log_likelihood > result.log_likelihood - 0.01
        assert unaided.model.parameter_names == truth.parameter_names


def advanced(estimator, truth, y, inputs, cuts, path=None):
    for rows in itertools.starmap(slice, itertools.pairwise(cuts)):
        estimator.update(y[rows], **given(truth, inputs, rows))
        if path is not None:
            estimator.save(path)
            estimator = hf.load(path)
    return estimator


@pytest.mark.parametrize("method", ["newton", "blocks", "unaided"])
def test_recursive_estimator(chain, family, method, tmp_path):
    truth, y, inputs = case(chain, family)
    request = request_for(chain, family)
    if family == "scipy":
        with pytest.raises(TypeError, match=r"RecursiveEstimator.*Distribution"):
            hf.RecursiveEstimator(truth)
        return

    def new():
        if method == "unaided" and request is not None:
            return hf.RecursiveEstimator(2, **request)
        return hf.RecursiveEstimator(truth, method=method.replace("unaided", "auto"))

    whole = advanced(new(), truth, y, inputs, [0, 100, 300])
    cut = advanced(new(), truth, y, inputs, [0, 100, 101, 130, 300], tmp_path / "estimator.json")
    assert_array_equal(cut.model.parameters, whole.model.parameters)
    assert cut.n_seen == 300
    keywords = given(truth, inputs, slice(300))
    assert whole.model.log_likelihood(y[:300], **keywords) > truth.log_likelihood(y[:300], **keywords) - 5
