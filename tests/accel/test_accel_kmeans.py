"""A fit starts where scikit-learn's k-means would start it, and leaves the random state as that would."""

import numpy as np
import pytest
import sklearn
from accel_support import compare, installed, make_data, make_model

from hmmfast import accel

STATES = {"seed": lambda: 3, "global": lambda: None, "generator": lambda: np.random.RandomState(3)}


def initialised(kind, X, **options):
    return make_model(kind, **{"n_iter": 0} | options).fit(X)


@pytest.mark.parametrize("n_columns", [1, 5])
@pytest.mark.parametrize("digits", [0, 1, 15])
def test_the_centres_are_the_same(n_columns, digits):
    n_fast = 0
    for seed, (length, n_states) in enumerate([(6, 3), (33, 1), (64, 2), (700, 3), (2001, 9)]):
        X = (1e4 + make_data("gaussian", length, n_columns, seed)).round(digits)
        _, usage = compare(lambda X=X, n=n_states: initialised("variational-diag", X, n_states=n), 1e-12)
        n_fast += usage["KMeans"].fast
    assert n_fast >= 3


@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("data", ["plain", "outlier", "duplicates", "single"])
@pytest.mark.parametrize("kind", ["mixture-diag", "variational-full"])
def test_the_random_state_is_left_the_same_whether_or_not_the_centres_are_used(kind, data, state):
    X = make_data("gaussian", 200)
    if data == "outlier":  # a cluster of one, for which a mixture draws from the global state
        X[0] = 100
    X = {"duplicates": np.sign(X[:, :1]), "single": X.astype(np.float32)}.get(data, X)

    def run():
        model = initialised(kind, X, random_state=STATES[state]())
        return model.set_params(init_params="st").fit(X)

    compare(run)


def test_an_unused_clustering_is_skipped(monkeypatch):
    X = make_data("gaussian").astype(np.float32)
    models = [initialised(kind, X).set_params(init_params="") for kind in ("mixture-diag", "variational-full")]
    monkeypatch.setattr(sklearn.cluster.KMeans, "fit", None)
    with installed():
        for model in models:
            model.fit(X)
        assert accel.status().patched["hmmlearn's KMeans"] == (5, 0)


def test_an_unknown_scikit_learn_runs_its_own(monkeypatch):
    monkeypatch.setattr(sklearn, "__version__", "2.0.0")
    with installed():
        assert "2.0.0" in accel.status().skipped["sklearn"] and "hmmlearn's KMeans" not in accel.status().patched
