"""hmmlearn's own classes give the same answers on the backend, and take the fast path to them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from accel_support import KINDS, compare, installed, make_data, make_model, use_in_every_way
from hmmlearn import hmm

LENGTHS = [1, 120, 2, 77, 100]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("implementation", "lengths"), [("log", LENGTHS), ("scaling", None)])
def test_every_class_matches_and_runs_fast(kind, implementation, lengths):
    X = make_data(kind)
    result, usage = compare(lambda: use_in_every_way(make_model(kind, implementation=implementation), X, lengths))
    assert not isinstance(result, Exception)
    assert (usage["_do_estep"], usage[f"_score_{implementation}"], usage["decode"]) == ((3, 0), (3, 0), (3, 0))
    assert usage["KMeans"].deferred == 0


@pytest.mark.parametrize("kind", ["gaussian-full", "mixture-diag", "poisson", "categorical"])
def test_a_long_sequence_matches(kind):
    X = make_data(kind, 20_000, n_columns=1)
    # The host's own posteriors are good only to the rounding of a log-likelihood this large.
    _, usage = compare(lambda: use_in_every_way(make_model(kind, n_iter=1), X), 1e-7)
    assert usage["decode"] == (3, 0)


@pytest.mark.parametrize(
    ("kind", "params"),
    [("gaussian-diag", "m"), ("gaussian-full", "tc"), ("mixture-tied", "sw"), ("poisson", "t"), ("categorical", "s")],
)
def test_only_the_named_parameters_are_counted(kind, params):
    X = make_data(kind)
    _, usage = compare(lambda: make_model(kind, params=params, n_iter=1).fit(X, LENGTHS))
    assert usage["_do_estep"] == (1, 0)


@pytest.mark.parametrize("kind", ["gaussian-diag", "gaussian-full", "mixture-diag", "mixture-full", "variational-full"])
def test_single_precision_keeps_its_types(kind):
    X = make_data(kind).astype(np.float32)
    _, usage = compare(lambda: use_in_every_way(make_model(kind), X, LENGTHS), 1e-4)
    assert usage["_do_estep"] == (3, 0)


FORMS = {
    "list": np.ndarray.tolist,
    "frame": pd.DataFrame,
    "columns": np.asfortranarray,
    "reversed": lambda X: X[::-1],
    "big-endian": lambda X: X.astype(">i4"),
    "narrow": lambda X: X.astype(np.uint32),
    "float": lambda X: X.astype(float),
    "half": lambda X: X.astype(np.float16),
    "bool": lambda X: X > 2,
    "nan": lambda X: np.where(X[5] == X, np.nan, X),
    "inf": lambda X: np.where(X[5] == X, np.inf, X),
    "negative": lambda X: X - 3,
    "too large": lambda X: X + 100,
    "fraction": lambda X: X + 0.5,
    "wide": lambda X: np.tile(X, 3),
    "one column": lambda X: X[:, :1],
    "flat": np.ravel,
    "empty": lambda X: X[:0],
    "one row": lambda X: X[:1],
}


@pytest.fixture(scope="module", params=["gaussian-diag", "gaussian-full", "poisson", "categorical", "multinomial"])
def fitted(request):
    X = make_data(request.param if "gaussian" not in request.param else "poisson", 120)
    return make_model(request.param).fit(X), X


@pytest.mark.parametrize("form", FORMS)
def test_any_input_gets_the_same_answer_or_error(fitted, form):
    model, X = fitted[0], FORMS[form](fitted[1])
    for call in (model.score, model.decode, model.predict_proba):
        compare(lambda call=call: call(X))


@pytest.mark.parametrize(
    "lengths", [[60, 61], [60.0, 60.0], [], (20, 100), np.full(3, 40, np.uint8), pd.Series([9, 111]), 120]
)
def test_any_lengths_get_the_same_answer_or_error(fitted, lengths):
    model, X = fitted
    for call in (model.score_samples, model.decode):
        compare(lambda call=call: call(X, lengths))


def categorical(initial, transition, probs, **options):
    model = hmm.CategoricalHMM(len(initial), **{"init_params": "", "n_iter": 2, "random_state": 0} | options)
    model.startprob_, model.transmat_, model.emissionprob_ = initial, transition, probs
    return model


@pytest.mark.parametrize("implementation", ["log", "scaling", "other"])
@pytest.mark.parametrize(
    "parameters",
    [
        ([1, 0], [[0.5, 0.5], [0, 1]], [[1, 0], [0, 1]]),  # the data are impossible
        ([1, 0], [[1, 0], [0, 1]], [[0.5, 0.5], [0.5, 0.5]]),  # a state is never reached
        ([0.5, 0.5], [[1.5, -0.5], [0.5, 0.5]], [[0.5, 0.5], [0.1, 0.9]]),
        ([0.5, 0.6], [[0.5, 0.5], [0.5, 0.5]], [[0.5, 0.5], [0.1, 0.9]]),
        ([0.5, 0.5], [[0.5, 0.500004], [0.5, 0.5]], [[0.5, 0.5], [0.1, 0.900003]]),  # near enough for the host
        ([0.5, 0.5], [[0.5, np.nan], [0.5, 0.5]], [[0.5, 0.5], [0.1, 0.9]]),
        ([0.5, 0.5], [[0.5, 0.5], [0.5, 0.5]], [[1, 1e-305], [1, 1e-305]]),  # the scaled mode refuses this
    ],
)
def test_odd_parameters_get_the_same_answer_or_error(parameters, implementation):
    X = np.tile([0, 1, 1, 0], 40)[:, None]
    for name in ("score", "score_samples", "decode", "fit"):
        compare(lambda name=name: getattr(categorical(*parameters, implementation=implementation), name)(X))


def test_calls_that_fail_before_any_work():
    X = make_data("categorical")
    assert "not fitted" in str(compare(lambda: hmm.CategoricalHMM(2).decode(X))[0])
    assert "Unknown decoder" in str(compare(lambda: make_model("categorical").fit(X).decode(X, algorithm="x"))[0])
    assert "n_clusters" in str(compare(lambda: make_model("gaussian-diag").fit(X[:2]))[0])


@pytest.mark.parametrize("length", [2, 50, 4000])
def test_ties_go_the_way_of_the_host(length):
    rng = np.random.default_rng(length)
    for transition in ([[0.25, 0.75], [0.75, 0.25]], np.full((3, 3), 1 / 3), rng.dirichlet(np.ones(3), 3)):
        n = len(transition)
        for probs in (np.full((n, 2), 0.5), rng.dirichlet(np.full(2, 5), n)):
            model, X = categorical(np.full(n, 1 / n), transition, probs), rng.integers(2, size=(length, 1))
            assert compare(lambda model=model, X=X: model.decode(X))[1]["decode"] == (1, 0)


@pytest.mark.parametrize("lengths", [None, [15_000, 15_000]])
def test_ties_on_a_long_sequence_go_the_way_of_the_host(lengths):
    X = np.random.default_rng(0).integers(2, size=(30_000, 1))
    for transition in ([[0.25, 0.75], [0.75, 0.25]], np.full((3, 3), 1 / 3)):
        n = len(transition)
        model = categorical(np.full(n, 1 / n), transition, np.full((n, 2), 0.5))
        assert compare(lambda model=model: model.decode(X, lengths))[1]["decode"] == (1, 0)
        compare(lambda model=model: model.decode(np.where(np.arange(30_000)[:, None] == 9999, 2, X), lengths))


@pytest.mark.parametrize(
    ("kind", "n_columns", "dtype"), [("poisson", 1, float), ("poisson", 2, int), ("multinomial", 2, int)]
)
def test_ties_among_small_counts_go_the_way_of_the_host(kind, n_columns, dtype):
    rng = np.random.default_rng(0)
    for _ in range(30):
        model = hmm.PoissonHMM(3) if kind == "poisson" else hmm.MultinomialHMM(3, n_trials=6)
        model.lambdas_, model.emissionprob_ = rng.uniform(2, 3, (3, n_columns)), rng.dirichlet([9, 9], 3)
        # Within a run of one row, paths that make the same moves in another order tie.
        model.startprob_, cycle = np.full(3, 1 / 3), 0.1 * np.eye(3) + 0.9 * np.roll(np.eye(3), 1, axis=1)
        X = rng.multinomial(6, [0.5, 0.5], (60, 1))[:, 0, :n_columns].repeat(8, axis=0).astype(dtype)
        model.transmat_ = (cycle + rng.dirichlet(np.ones(3), 3)) / 2
        assert compare(lambda model=model, X=X: model.decode(X))[1]["decode"] == (1, 0)


def test_a_variational_start_with_probabilities_that_underflow():
    X = make_data("categorical")
    compare(lambda: make_model("variational_categorical").set_params(emissionprob_prior=1e-2).fit(X))


def test_a_large_alphabet_matches():
    rng = np.random.default_rng(0)
    model = categorical([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], rng.dirichlet(np.ones(5000), 2))
    X = rng.integers(5000, size=(40, 1))
    _, usage = compare(lambda: (model.score_samples(X, [10, 30]), model.decode(X, [10, 30])))
    assert usage["decode"] == usage["_score_log"] == (1, 0)


def gaussian(means, variances, transition, initial, **options):
    model = hmm.GaussianHMM(len(means), **{"init_params": "", "n_iter": 1} | options)
    model.means_, model.covars_ = np.reshape(means, (-1, 1)), np.reshape(variances, (-1, 1))
    model.startprob_, model.transmat_ = np.array(initial), np.array(transition)
    return model


@pytest.mark.parametrize("mean", [20.0, 40.5, 41.0, 1e3])
def test_a_state_that_is_all_but_unvisited_is_updated_as_the_host_does(mean):
    X = np.random.default_rng(0).normal(size=(200, 1))
    compare(lambda: gaussian([0, mean], [1, 1], np.full((2, 2), 0.5), [0.5, 0.5]).fit(X))


def test_a_mean_far_from_the_data_loses_nothing():
    X = np.random.default_rng(0).normal(size=(200, 1))
    compare(lambda: gaussian([1e8, -1e8], [1e16, 2e16], np.full((2, 2), 0.5), [0.5, 0.5]).fit(X))


@pytest.mark.parametrize("kind", ["gaussian-full", "mixture-full", "mixture-diag"])
def test_a_constant_column_matches(kind):
    X = make_data(kind) * [1, 0]
    compare(lambda: [(model := make_model(kind).fit(X)), model.score_samples(X), model.decode(X)])


def test_the_scaled_mode_is_right_where_the_host_underflows():
    case = json.loads((Path(__file__).parents[1] / "cases" / "left_right_revival.json").read_text())
    symbols, counts = np.transpose(case["observations"])
    X, expected = np.repeat(symbols, counts)[:, None], case["expect"]
    model = categorical(case["initial"], case["transition"], case["emission"]["probs"], implementation="scaling")
    assert model.score(X) < expected["log_likelihood"] - 100
    with installed():
        log_likelihood, posterior = model.score_samples(X)
    assert log_likelihood == pytest.approx(expected["log_likelihood"], rel=1e-12)
    np.testing.assert_allclose(posterior[200], expected["posterior_at"]["200"], atol=1e-12)


def test_a_scaled_e_step_is_right_even_when_a_state_is_all_but_unvisited():
    X, transition = np.repeat([0, 1, 0], [5, 400, 600])[:, None], [[0.99, 0.01, 0], [0, 1, 0], [0, 0, 1]]
    parameters = [1.0, 0, 0], transition, [[0.9, 0.1], [0.1, 0.9], [0.5, 0.5]]
    expected = categorical(*parameters, n_iter=1).fit(X)
    with installed():
        found = categorical(*parameters, n_iter=1, implementation="scaling").fit(X)
    assert found.implementation == "scaling"
    np.testing.assert_allclose(found.emissionprob_, expected.emissionprob_, atol=1e-10)


def test_squares_of_narrow_integers_do_not_wrap_as_they_do_in_the_host():
    X = make_data("poisson") * 5
    expected = make_model("gaussian-diag").fit(X)
    with installed():
        found = make_model("gaussian-diag").fit(X.astype(np.uint8))
    np.testing.assert_allclose(found.covars_, expected.covars_, rtol=1e-9)
