"""A fit on Dask takes the same steps as on one machine."""

import pickle

import dask.array as da
import dask.bag as db
import numpy as np
import pytest

import hmmfast as hf
import hmmfast.distributed as hd
from hmmfast.distributed._graph import Graph
from models import example


def both_forms(y):
    sequences = np.array_split(y, 7)
    return [(da.from_array(y, (len(y) // 3, *y.shape[1:])), y), (db.from_sequence(sequences, npartitions=3), sequences)]


@pytest.mark.parametrize(
    ("family", "structure", "options"),
    [
        ("gaussian", "dense", {}),
        ("gaussian", "periodic", {"shared_variance": True}),
        ("poisson", "left_to_right", {"fixed": "initial"}),
        ("categorical", "dense", {"initial": "stationary"}),
        ("precomputed", "banded", {}),
    ],
)
def test_the_steps_agree(family, structure, options):
    """Workers add the same terms in another order, so each step agrees to rounding.

    A fit keeps its likeliest step. Once the steps gain less than the likelihood's rounding, that rounding picks among
    them, and they differ by about its square root. So the parameters are compared at the first and last steps that gain
    more, and the final models by how well they explain the data.
    """
    start, y = example(family, 3, 6000, structure, missing=0.1, spacing=2)
    for remote, local in both_forms(y):
        found, expected = hd.fit(remote, start, max_iter=10, **options), hf.fit(local, start, max_iter=10, **options)
        np.testing.assert_allclose(found.history, expected.history, 1e-12)
        assert found.model.log_likelihood(local) == pytest.approx(expected.log_likelihood, rel=1e-13)
        assert (found.reason, found.n_parameters) == (expected.reason, expected.n_parameters)
        assert found.bic == pytest.approx(expected.bic, rel=1e-12)

        gains = np.diff(expected.history)
        clear_steps = 2 + np.flatnonzero(gains > 1e-12 * abs(expected.log_likelihood))
        for n_steps in clear_steps[[0, -1]]:
            found = hd.fit(remote, start, max_iter=n_steps, **options)
            expected = hf.fit(local, start, max_iter=n_steps, **options)
            np.testing.assert_allclose(found.model.core.table(), expected.model.core.table(), 1e-10, 1e-12)


def test_only_an_excerpt_and_statistics_come_back(monkeypatch):
    start, y = example("gaussian", 3, 600_000)
    results, compute = [], Graph.compute
    monkeypatch.setattr(Graph, "compute", lambda *call: results.append(compute(*call)) or results[-1])
    for remote, _ in both_forms(y):
        hd.fit(remote, start, max_iter=3)
        *others, excerpt = sorted(len(pickle.dumps(result)) for result in results)
        assert max(others) < y.nbytes / 100 and excerpt < y.nbytes / 2
        results.clear()


def test_a_value_too_large_to_fit_is_named():
    start, y = example("gaussian", 2, 700)
    y[650] = 1e200
    for (remote, _), place in zip(both_forms(y), ["650,", "50 of sequence 6,"], strict=True):
        with pytest.raises(ValueError, match=rf"1e\+200 at index {place}"):
            hd.fit(remote, start)


def test_standard_errors():
    start, y = example("gaussian", 2, 3000, spacing=3)
    for remote, local in both_forms(y):
        found = hd.fit(remote, start)
        assert found.converged
        np.testing.assert_allclose(found.standard_errors(), hf.fit(local, start).standard_errors(), 1e-5)
    with pytest.raises(TypeError, match="on the workers"):
        found.pseudo_residuals()


@pytest.mark.parametrize("observed", [np.s_[:], np.s_[2100:2200]])
def test_a_collapsing_variance_meets_the_same_floor(observed):
    rng, y = np.random.default_rng(0), np.full(300_000, np.nan)
    y[observed] = np.where(np.arange(len(y)) // 20 % 2, 5, rng.normal(size=len(y)))[observed]
    start = hf.HMM([[0.9, 0.1], [0.1, 0.9]], hf.Gaussian([0, 5], [1, 0.01]))
    found, expected = hd.fit(da.from_array(y, 100_000), start, max_iter=6), hf.fit(y, start, max_iter=6)
    assert found.model.emission.variances[1] < 1e-3
    np.testing.assert_allclose(found.model.emission.variances, expected.model.emission.variances, 1e-9)
