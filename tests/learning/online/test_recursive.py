import pickle

import numpy as np
import pytest

import hmmfast as hf
from models import PAPER, example

METHODS = ["newton", "blocks"]


def shortfall(model, y, truth, lengths=None):
    """In nats for each parameter."""
    maximum = hf.fit(y, truth, lengths=lengths, tol=1e-3).log_likelihood
    return (maximum - model.log_likelihood(y, lengths)) / len(truth.parameters)


def one_pass(start, y, family=None, lengths=None, **options):
    estimator = hf.RecursiveEstimator(start, family, **options)
    estimator.update(y, lengths)
    return estimator


@pytest.mark.parametrize(("n", "stay"), [(2, 0.8), (3, 0.999), (6, 0.95), (10, 0.999)])
@pytest.mark.parametrize("family", ["gaussian", "poisson", "categorical"])
def test_one_pass_ends_near_the_batch_maximum(family, n, stay):
    truth, y = example(family, n, 100_000, stay=stay, spacing=2.5, n_symbols=n + 3)
    assert shortfall(one_pass(n, y, family).model, y, truth) < 1


@pytest.mark.parametrize("method", METHODS)
def test_units_do_not_matter(method):
    _, y = example("gaussian", 3, 20_000, spacing=2.5)
    plain = one_pass(3, y, method=method).model
    for unit in (1e-5, 1e5):
        scaled = one_pass(3, unit * (y + 1000), method=method).model
        np.testing.assert_allclose(scaled.emission.means / unit - 1000, plain.emission.means, atol=1e-6)
        np.testing.assert_allclose(scaled.transition, plain.transition, atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_intervals_cover(method):
    truth, covers = example("gaussian", 2, 1, spacing=2.5)[0], []
    for seed in range(40):
        estimator = one_pass(2, truth.sample(40_000, seed).observations, method=method)
        covers.append(abs(estimator.model.parameters - truth.parameters) <= 1.96 * estimator.standard_errors())
    assert 0.91 < np.mean(covers) < 0.99


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("family", "columns"), [("gaussian", 2), ("poisson", 2), ("categorical", None)])
def test_from_a_rough_start_with_gaps_and_zeros(family, columns, method):
    truth, y = example(family, 3, 100_000, "banded", spacing=3, columns=columns, missing=0.2, n_symbols=6)
    start = truth.with_parameters(truth.parameters * 0.8)
    estimator = hf.RecursiveEstimator(start, method=method)
    np.testing.assert_array_equal(estimator.model.parameters, start.parameters)
    estimator.update(y)
    np.testing.assert_array_equal(estimator.model.transition > 0, truth.transition > 0)
    assert shortfall(estimator.model, y, truth) < 1.5
    assert (abs(estimator.model.parameters - truth.parameters) < 4.5 * estimator.standard_errors()).all()


@pytest.mark.parametrize("method", METHODS)
def test_many_short_sequences_teach_the_initial_law(method):
    truth = hf.HMM(PAPER.transition, hf.Gaussian([0, 2], [1, 1]), initial=[0.1, 0.9])
    rng = np.random.default_rng(0)
    sequences = [truth.sample(length, rng).observations for length in rng.integers(0, 20, 5000)]
    for start in (2, hf.HMM(truth.transition, truth.emission)):
        model = one_pass(start, sequences, method=method).model
        np.testing.assert_allclose(model.initial, truth.initial, atol=0.03)
        assert shortfall(model, sequences, truth) < 1.5


@pytest.mark.parametrize("method", METHODS)
def test_shared_variance(method):
    truth = hf.HMM(PAPER.transition, hf.Gaussian([0, 2], 1))
    y = truth.sample(60_000, rng=0).observations
    estimator = one_pass(2, y, method=method, shared_variance=True)
    assert shortfall(estimator.model, y, truth) < 1
    np.testing.assert_allclose(estimator.standard_errors() / hf.fit(y, truth).standard_errors(), 1.15, rtol=0.15)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("start", ["given", "own"])
def test_memory_follows_drift(start, method):
    model = hf.HMM([[0.97, 0.03], [0.03, 0.97]], hf.Gaussian([0, 4], [1, 1]))
    drift = 1.5 * np.sin(np.arange(45_000) * 2 * np.pi / 20_000)
    y = model.sample(45_000, rng=0).observations + drift
    estimator = one_pass(model if start == "given" else 2, y, method=method, memory=500, trace=500)
    steps, parameters = estimator.trace
    assert steps[-1] == 45_000 and abs(parameters[10:, 2] - drift[steps[10:] - 1]).mean() < 0.25
    assert estimator.standard_errors()[2] == pytest.approx(1 / np.sqrt(500), rel=0.5)


@pytest.mark.parametrize("options", [{"method": "newton"}, {"method": "blocks", "trace": 700}, {"memory": 100}])
@pytest.mark.parametrize("family", ["gaussian", "poisson", "categorical"])
def test_chunks_and_checkpoints_change_no_bit(family, options, tmp_path):
    truth, y = example(family, 2, 20_000, spacing=3, missing=0.02)
    for start in (truth, 2):
        whole, chunked = (hf.RecursiveEstimator(start, family, **options) for _ in range(2))
        expected, parts = whole.update(y), []
        for chunk in np.split(y, [0, 1, 2, 16, 17, 300, 8191, 8193, 17_000]):
            parts.append(chunked.update(chunk))
            chunked.save(tmp_path / "estimator.json")
            chunked = pickle.loads(pickle.dumps(hf.load(tmp_path / "estimator.json")))
        np.testing.assert_array_equal(np.concatenate([part.filtered for part in parts]), expected.filtered)
        assert sum(part.log_likelihood for part in parts) == pytest.approx(expected.log_likelihood, rel=1e-12)
        np.testing.assert_array_equal(chunked.model.parameters, whole.model.parameters)
    if "trace" in options:
        np.testing.assert_array_equal(chunked.trace.parameters, whole.trace.parameters)


@pytest.mark.parametrize("method", METHODS)
def test_sequences_in_any_grouping(method):
    _, y = example("gaussian", 2, 12_000, spacing=3)
    sequences = np.split(y, [5, 5, 700, 8192, 9000])
    together, apart = (hf.RecursiveEstimator(2, method=method) for _ in range(2))
    results = together.update(sequences).split()
    for sequence, expected in zip(sequences, results, strict=True):
        head, rest = apart.update([sequence[:3]]), apart.update(sequence[3:])
        assert head.log_likelihood + rest.log_likelihood == pytest.approx(expected.log_likelihood)
    np.testing.assert_array_equal(apart.model.parameters, together.model.parameters)


def test_the_warm_up_answers_and_then_lets_go_of_its_data():
    truth, y = example("gaussian", 2, 200_000, spacing=4)
    estimator = hf.RecursiveEstimator(2)
    with pytest.raises(ValueError, match="no estimate yet"):
        _ = estimator.model
    assert estimator.update(y[0]).filtered.tolist() == [[0.5, 0.5]] and estimator.model.n_states == 2
    estimator.update(y[1:500])
    assert estimator.is_warming_up
    np.testing.assert_allclose(estimator.model.emission.means, truth.emission.means, atol=0.4)
    estimator.update(y[500:20_000])
    size = len(pickle.dumps(estimator))
    estimator.update(y[20_000:])
    assert not estimator.is_warming_up and len(pickle.dumps(estimator)) <= size + 16 < 10_000


def test_the_warm_up_waits_for_a_state_that_comes_late():
    y = hf.HMM([[0.99, 0.01], [0.01, 0.99]], hf.Gaussian([0, 4], 1)).sample(90_000, rng=0).observations
    y[60_000:61_000] = y[:1000] % 1 + 9
    np.testing.assert_allclose(one_pass(3, y).model.emission.means, [0, 4, 9.5], atol=0.05)


def test_an_alphabet_grows_whenever_a_new_symbol_comes():
    text = "".join(np.array([*"TGA"])[PAPER.sample(30_000, rng=0).observations])
    text = text[:25_000] + "C" + text[25_000:]
    whole, chunked = one_pass(2, text, "categorical"), hf.RecursiveEstimator(2, "categorical")
    for first in range(0, len(text), 999):
        chunked.update(text[first : first + 999])
        chunked = pickle.loads(pickle.dumps(chunked))
    np.testing.assert_array_equal(chunked.model.parameters, whole.model.parameters)
    assert whole.model.emission.symbols == "ACGT" and whole.standard_errors()[[3, 6]].max() < 5e-4
    assert whole.model.log_likelihood(text) > hf.fit(text, 2, restarts=2).log_likelihood - 10


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("memory", [None, 200])
@pytest.mark.parametrize("trouble", ["outliers", "constant", "one_state", "missing"])
def test_trouble_leaves_a_model_that_still_works(trouble, memory, method):
    truth = hf.HMM([[0.95, 0.05], [0.05, 0.95]], hf.Gaussian([0, 4], [1, 1]))
    y = truth.sample(120_000, rng=0).observations
    if trouble == "outliers":
        y[20_000:30_000:2000] = [1e3, -1e6, 1e12, 1e100, 50]
    else:
        stretch = {"constant": 0.0, "one_state": np.random.default_rng(1).normal(size=10_000), "missing": np.nan}
        y[20_000:30_000] = stretch[trouble]
    estimator = hf.RecursiveEstimator(2, method=method, memory=memory)
    assert np.isfinite(estimator.update(y[:30_000]).filtered).all() and np.isfinite(estimator.model.parameters).all()
    estimator.update(y[30_000:])
    np.testing.assert_allclose(np.sort(estimator.model.emission.means), [0, 4], atol=0.35)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "categorical"])
@pytest.mark.parametrize("value", [0, np.nan])
def test_a_stream_that_opens_with_nothing_to_learn(family, value):
    truth, y = example(family, 2, 60_000, spacing=4)
    estimator = one_pass(2, np.append(np.full(300, value), y), family)
    assert estimator.model.log_likelihood(y) > truth.log_likelihood(y) - 150


def test_outliers_in_the_warm_up():
    truth, y = example("gaussian", 3, 100_000, spacing=3)
    y[[100, 5000]] = 1e4, -300
    np.testing.assert_allclose(one_pass(3, y).model.emission.means, truth.emission.means, atol=0.05)


@pytest.mark.parametrize("method", METHODS)
def test_a_failed_update_changes_nothing(method):
    model = hf.HMM([[0.9, 0.1], [0, 1]], hf.Categorical([[0.5, 0.5, 0], [0, 0.5, 0.5]]), initial=[1, 0])
    given, own = (
        hf.RecursiveEstimator(model, method=method, trace=7),
        hf.RecursiveEstimator(2, "poisson", method=method),
    )
    for estimator in (given, own):
        estimator.update([0, 1] * 20)
    before = pickle.dumps((given, own))
    with pytest.raises(hf.ImpossibleSequenceError, match="index 641 of sequence 0"):
        given.update([0, 1] * 300 + [2, 0, 1])
    with pytest.raises(hf.ImpossibleSequenceError, match="index 2 of sequence 2"):
        given.update([0, 1, 2, 0, 2, 0, 1], lengths=[3, 0, 4])
    with pytest.raises(ValueError, match="-1 at index 20000"):
        own.update([1] * 20_000 + [-1])
    assert pickle.dumps((given, own)) == before


@pytest.mark.parametrize(
    ("start", "options", "message"),
    [
        (2, {"method": "gradient"}, "needs a start model"),
        (PAPER, {"gain": hf.Gain()}, "for method='gradient'"),
        (PAPER, {"memory": 0}, "memory is 0"),
        (PAPER, {"family": "poisson"}, "has its own"),
        (2, {"family": "poisson", "symbols": "ab"}, "symbols is for the categorical family"),
    ],
)
def test_mistakes(start, options, message):
    with pytest.raises(ValueError, match=message):
        hf.RecursiveEstimator(start, **options)


def test_rare_spikes_get_a_state_that_is_spare():
    y = np.random.default_rng(0).normal(size=140_000)
    y[::3000] += 30
    np.testing.assert_allclose(one_pass(2, y).model.emission.means, [0, 30], atol=0.5)


@pytest.mark.parametrize("method", METHODS)
def test_a_column_that_is_seldom_observed(method):
    truth, y = example("gaussian", 2, 200_000, spacing=3, columns=2)
    y[np.random.default_rng(0).random(len(y)) > 0.05, 1] = np.nan
    start = hf.HMM(truth.transition, hf.Gaussian(truth.emission.means + np.arange(2), truth.emission.variances))
    assert shortfall(one_pass(start, y, method=method).model, y, truth) < 1


def test_labels_may_come_after_a_gap():
    estimator = hf.RecursiveEstimator(2, "categorical")
    estimator.update([None] * 40)
    estimator.update("abba" * 10)
    assert (estimator.model.emission.symbols, estimator.n_seen) == ("ab", 80)
