"""Run the same calls on the host alone and on the backend, and compare all that a caller can see."""

import contextlib
import logging
import os
import subprocess
import sys
import warnings

import numpy as np
from hmmlearn import hmm, vhmm

from hmmfast import accel

COVARIANCES = ("diag", "full", "tied", "spherical")
KINDS = [
    *(f"{family}-{covariance}" for family in ("gaussian", "mixture", "variational") for covariance in COVARIANCES),
    *("poisson", "categorical", "multinomial", "variational_categorical"),
]


@contextlib.contextmanager
def installed():
    accel.install()
    try:
        yield
    finally:
        accel.uninstall()


def python(*arguments, cwd=None, **variables):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | variables, cwd=cwd, capture_output=True, text=True, timeout=600)


def make_model(kind, n_states=3, **options):
    family, _, covariance = kind.partition("-")
    options = {"n_iter": 3, "random_state": 1} | options | ({"covariance_type": covariance} if covariance else {})
    if family == "mixture":
        return hmm.GMMHMM(n_states, 2, **options)
    if family == "variational_categorical":  # its default start has probabilities that underflow
        options["emissionprob_prior"] = 1
    classes = {
        "gaussian": hmm.GaussianHMM,
        "variational": vhmm.VariationalGaussianHMM,
        "poisson": hmm.PoissonHMM,
        "categorical": hmm.CategoricalHMM,
        "multinomial": hmm.MultinomialHMM,
        "variational_categorical": vhmm.VariationalCategoricalHMM,
    }
    return classes[family](n_states, **options)


def make_data(kind, length=300, n_columns=2, seed=0):
    rng = np.random.default_rng(seed)
    states = np.cumsum(rng.random(length) < 0.1) % 3
    if "categorical" in kind:
        return ((2 * states + rng.binomial(3, 0.3, length)) % 6)[:, None]
    if kind == "poisson":
        return rng.poisson(rng.uniform(1, 20, (3, n_columns))[states])
    if kind == "multinomial":
        return rng.multinomial(7, rng.dirichlet(np.ones(4), 3)[states])
    return 3 * rng.normal(size=(3, n_columns))[states] + rng.normal(size=(length, n_columns))


def observe(call):
    """The result or the exception, the warnings, the log, and what the global random state gives next."""
    log, messages = logging.getLogger("hmmlearn"), []
    handler = logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage().partition("Current:")[0])
    log.addHandler(handler)
    generator = np.random.mtrand._rand
    generator.seed(7)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.filterwarnings("ignore", "Setting the shape")
        try:
            result = call()
        except Exception as error:
            result = error
    log.removeHandler(handler)
    return result, sorted({(w.category.__name__, str(w.message)) for w in caught}), messages, generator.rand()


def assert_same(found, expected, tolerance=1e-9, where="result"):
    assert type(found) is type(expected), f"{where}: {found!r} for {expected!r}"
    if isinstance(expected, np.ndarray | np.generic | float):
        found, expected = np.asarray(found), np.asarray(expected)
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), where
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance, err_msg=where)
    elif isinstance(expected, Exception):
        assert str(found) == str(expected), where
    elif isinstance(expected, np.random.RandomState):
        assert found.rand() == expected.rand(), where
    elif isinstance(expected, dict):
        assert list(found) == list(expected), where
        for name in expected:
            assert_same(found[name], expected[name], tolerance, f"{where}.{name}")
    elif hasattr(expected, "__len__") and not isinstance(expected, str):
        assert len(found) == len(expected), f"{where}: {found!r} for {expected!r}"
        for index, pair in enumerate(zip(found, expected, strict=True)):
            assert_same(*pair, tolerance, f"{where}[{index}]")
    elif hasattr(expected, "__dict__") and not callable(expected):
        assert_same(vars(found), vars(expected), tolerance, where)
    else:
        assert found == expected, where


def compare(call, tolerance=1e-9):
    """Returns the host's result, and the use of each patched function by its last name."""
    expected = observe(call)
    with installed():
        found, patched = observe(call), accel.status().patched
    assert_same(found, expected, tolerance)
    usage = {}
    for name, counts in patched.items():
        name = name.rpartition(".")[2].removeprefix("hmmlearn's ")
        usage[name] = accel.Usage(*np.add(usage.get(name, 0), counts).tolist())
    return expected[0], usage


def use_in_every_way(model, X, lengths=None):
    model.fit(X, lengths)
    calls = (model.score, model.score_samples, model.decode, model.predict, model.predict_proba)
    return model, [call(X, lengths) for call in calls], model.decode(X, lengths, "map")
