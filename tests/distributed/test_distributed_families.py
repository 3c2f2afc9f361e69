"""The families with structure in their columns, on Dask."""

import dask
import dask.array as da
import dask.bag as db
import numpy as np
import pytest

import hmmfast as hf
import hmmfast.distributed as hd
from family_models import model_of, with_gaps


@pytest.mark.parametrize(
    ("kind", "share"),
    [
        ("multivariate", 0.01),
        ("tied", 0.01),
        ("multinomial", 0.01),
        ("gamma", 0.01),
        ("autoregressive", 0.01),
        ("autoregressive", 0.3),
    ],
)
def test_results_match_one_machine(kind, share):
    model = model_of(kind, 2, 3)
    y = with_gaps(model.sample(600, 0).observations, share)
    sequences = np.array_split(y, 5)
    # Some chunks are shorter than the lags.
    array = da.from_array(y, ((1, 200, 2, 0, 1, 396), *y.shape[1:]))
    np.testing.assert_array_equal(hd.viterbi(model, array).compute(), model.viterbi(y).states)
    for remote, local in [(array, y), (db.from_sequence(sequences, npartitions=2), sequences)]:
        with dask.config.set(scheduler="synchronous"):
            assert hd.log_likelihood(model, remote) == pytest.approx(model.log_likelihood(local), rel=1e-12)
            there, here = hd.fit(remote, model, max_iter=6), hf.fit(local, model, max_iter=6)
        np.testing.assert_allclose(there.model.parameters, here.model.parameters, atol=1e-7)
        assert there.bic == pytest.approx(here.bic)
