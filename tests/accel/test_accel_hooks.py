"""Whatever a user changes in hmmlearn is honoured, and what lies below it still runs fast."""

import functools
import pickle

import numpy as np
import pytest
from accel_support import compare, installed, make_data, make_model, use_in_every_way
from hmmlearn import _emissions, _hmmc, base, hmm, stats

X = make_data("gaussian", 6000)
LENGTHS = [3000, 2990, 10]


class Cauchy(base.BaseHMM):
    """A family written the way that hmmlearn's manual describes."""

    def _init(self, X, lengths=None):
        super()._init(X, lengths)
        self.centres_, self.sums_ = X[: self.n_components].copy(), []

    def _get_n_fit_scalars_per_param(self):
        return None

    def _compute_log_likelihood(self, X):
        return -np.log1p((X[:, None] - self.centres_) ** 2).sum(axis=2)

    def _initialize_sufficient_statistics(self):
        return super()._initialize_sufficient_statistics() | {"post": 0, "obs": 0}

    def _accumulate_sufficient_statistics(self, stats, X, lattice, posteriors, fwdlattice, bwdlattice):
        super()._accumulate_sufficient_statistics(stats, X, lattice, posteriors, fwdlattice, bwdlattice)
        stats["post"] += posteriors.sum(axis=0)
        stats["obs"] += posteriors.T @ X
        self.sums_.append([lattice.sum(), fwdlattice.sum(), bwdlattice.sum()])

    def _do_mstep(self, stats):
        super()._do_mstep(stats)
        self.centres_ = stats["obs"] / stats["post"][:, None]


@pytest.mark.parametrize("implementation", ["log", "scaling"])
def test_a_family_of_the_users_own(implementation):
    make = functools.partial(Cauchy, 3, n_iter=2, random_state=0, implementation=implementation)
    result, usage = compare(lambda: use_in_every_way(make(), X, LENGTHS), 1e-8)
    assert not isinstance(result, Exception)
    assert usage["_do_estep"] == (0, 2) and usage["viterbi"].fast == 4 and usage[f"_score_{implementation}"].fast == 6
    if implementation == "log":
        assert usage["forward_log"].fast == usage["backward_log"].fast == usage["compute_log_xi_sum"].fast == 4


@pytest.mark.parametrize(
    "hook",
    [
        "_compute_log_likelihood",
        "_compute_likelihood",
        "_compute_log_weighted_gaussian_densities",
        "_compute_posteriors_log",
        "_compute_posteriors_scaling",
        "_accumulate_sufficient_statistics",
        "_accumulate_sufficient_statistics_log",
        "_initialize_sufficient_statistics",
        "_estep_begin",
        "_fit_log",
        "_fit_scaling",
        "_score",
        "score_samples",
        "_decode_viterbi",
        "_decode_map",
        "_check",
    ],
)
@pytest.mark.parametrize("place", ["subclass", "instance"])
def test_a_hook_is_called_as_often_as_the_host_calls_it(hook, place):
    def run():
        calls, original = [], getattr(hmm.GMMHMM, hook)

        @functools.wraps(original)
        def counted(*arguments, **options):
            calls.append(hook)
            return original(*arguments, **options)

        cls = type("Mine", (hmm.GMMHMM,), {hook: counted} if place == "subclass" else {})
        mode = "scaling" if hook.endswith(("scaling", "compute_likelihood")) else "log"
        model = cls(2, n_iter=1, random_state=0, implementation=mode)
        if place == "instance":
            setattr(model, hook, counted.__get__(model))
        results = use_in_every_way(model, X[:100], [60, 40])[1:]
        return results, len(calls)

    (_, n_calls), _ = compare(run)
    assert n_calls > 0


class Tempered(base.BaseHMM):
    def _accumulate_sufficient_statistics(self, stats, X, lattice, posteriors, fwdlattice, bwdlattice):
        super()._accumulate_sufficient_statistics(stats, X, lattice, posteriors, fwdlattice, bwdlattice)
        stats["trans"] += 5


def test_a_hook_that_only_super_reaches():
    cls = type("Mixed", (hmm.GaussianHMM, Tempered), {})
    assert compare(lambda: cls(2, n_iter=2, random_state=0).fit(X[:100]))[1]["_do_estep"] == (0, 2)


def test_a_hook_may_change_the_model_or_find_a_sequence_impossible():
    class Driven(hmm.GaussianHMM):
        def _compute_log_likelihood(self, X):
            self.transmat_ = self.transmat_[::-1]
            return super()._compute_log_likelihood(X) - (np.inf if len(X) == 10 else 0)

    def run():
        model = make_model("gaussian-diag").fit(X[:300])
        model.__class__ = Driven
        return model.score_samples(X, LENGTHS), model.decode(X, LENGTHS), model.transmat_

    compare(run, 1e-8)


@pytest.mark.parametrize(
    ("owner", "name"),
    [(_emissions.BaseGaussianHMM, "_compute_log_likelihood"), (_emissions, "log_multivariate_normal_density")],
)
def test_a_change_to_the_host_itself(owner, name, monkeypatch):
    original = getattr(owner, name)
    changed = functools.wraps(original)(lambda *arguments: original(*arguments) / 2)
    monkeypatch.setattr(owner, name, changed)
    compare(lambda: use_in_every_way(make_model("gaussian-diag"), X[:200]))
    assert getattr(owner, name) is changed


class Spikes(hmm.PoissonHMM):
    """Keeps the parent's functions under private names and calls them from its own, as nelpy's model does."""

    def __init__(self, n_components=2):
        super().__init__(n_components, random_state=0, n_iter=2)
        self._fit, self._decode, self._score = hmm.PoissonHMM.fit, hmm.PoissonHMM.decode, hmm.PoissonHMM.score

    def fit(self, X):
        return self._fit(self, X.T)

    def decode(self, X, lengths=None):
        return self._decode(self, X=X.T, lengths=lengths), None

    def score(self, X):
        return self._score(self, X.T)


def test_references_that_a_model_keeps_are_accelerated_and_still_pickle():
    counts = make_data("poisson").T
    model = Spikes().fit(counts)
    _, usage = compare(lambda: (pickle.loads(pickle.dumps(model)).decode(counts), Spikes().fit(counts).lambdas_))
    assert usage["decode"] == (1, 0) and usage["_do_estep"] == (2, 0)
    assert isinstance(compare(lambda: model.score(counts))[0], TypeError)  # its `_score` hides the host's


def test_a_categorical_subclass_is_accelerated_whenever_it_was_made():
    symbols = make_data("categorical")
    with installed():
        during = type("During", (hmm.CategoricalHMM,), {})
    for cls in (during, type("After", (hmm.CategoricalHMM,), {})):
        _, usage = compare(lambda cls=cls: use_in_every_way(cls(2, n_iter=1, random_state=0), symbols))
        assert usage["decode"] == (3, 0)


@pytest.mark.parametrize("n_states", [1, 3, 11])
@pytest.mark.parametrize("shape", ["dense", "left to right", "extreme", "impossible", "nan"])
def test_the_compiled_functions_match_in_every_entry(n_states, shape):
    rng = np.random.default_rng(n_states)
    initial, transition = rng.random(n_states), rng.random((n_states, n_states))
    logs = rng.normal(size=(n_states, 20_000 // n_states**2 + 1)).T
    if shape != "dense":
        transition, initial[1:] = np.triu(transition), 0
    if shape == "extreme":
        logs, transition = logs * 500, transition**200
        logs[:, 1:][rng.random(logs[:, 1:].shape) < 0.1] = -np.inf
    logs[50] += {"impossible": -np.inf, "nan": np.nan}.get(shape, 0)
    alpha, beta = _hmmc.forward_log(initial, transition, logs)[1], _hmmc.backward_log(initial, transition, logs)

    def run():
        functions = _hmmc.forward_log, _hmmc.backward_log, _hmmc.viterbi
        return [f(initial, transition, logs) for f in functions], _hmmc.compute_log_xi_sum(
            alpha, transition, beta, logs
        )

    _, usage = compare(run, 1e-8)
    if shape not in ("impossible", "nan"):
        assert all(usage[name] == (1, 0) for name in ("forward_log", "backward_log", "compute_log_xi_sum", "viterbi"))
    assert "shape mismatch" in str(compare(lambda: _hmmc.forward_log(np.ones(20), transition, logs))[0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_density_function_matches(dtype):
    means = X[:3].astype(dtype)
    shapes = {"diag": np.full((3, 2), 2), "spherical": np.arange(1, 4), "tied": np.eye(2), "full": np.ones((3, 2, 2))}
    for kind, covars in shapes.items():
        arguments = X[:50].astype(dtype), means, covars.astype(dtype), kind
        compare(lambda arguments=arguments: stats.log_multivariate_normal_density(*arguments))
