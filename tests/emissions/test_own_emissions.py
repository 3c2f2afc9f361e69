"""Inference with a user's subclass of Emission, against the compiled family that it copies."""

import dataclasses
import pickle
import threading
import tracemalloc

import numpy as np
import pytest

import hmmfast as hf
from hmmfast.emissions.interpreted import pages
from own_families import STICKY, Bare, Normal, assert_same_inference, with_gaps

MEANS, VARIANCES = np.array([-1.0, 0.5, 3]), np.array([1.0, 0.5, 2])
OWN, COMPILED = (hf.HMM(STICKY, family(MEANS, VARIANCES)) for family in (Normal, hf.Gaussian))


def series(length, seed=0):
    rng = np.random.default_rng(seed)
    return with_gaps(COMPILED.sample(length, rng).observations, rng)


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(pages, "page_size", lambda n_states: 500)


@pytest.mark.parametrize("length", [0, 1, 3, 70, 30_000])
@pytest.mark.parametrize("workers", [1, 3])
def test_one_sequence(length, workers, small_pages):
    y = series(length)
    assert_same_inference(OWN, COMPILED, y, workers=workers)
    np.testing.assert_allclose(OWN.gradient(y, workers=workers), COMPILED.gradient(y), rtol=1e-7, atol=1e-6)


def test_many_sequences_of_mixed_lengths_are_evaluated_about_once(small_pages):
    lengths = np.append(np.random.default_rng(1).integers(0, 90, 900), [5000, 0])
    y, emission = series(lengths.sum()), Bare(MEANS)
    assert_same_inference(OWN, COMPILED, y, lengths=lengths)
    np.testing.assert_allclose(OWN.gradient(y, lengths), COMPILED.gradient(y, lengths), rtol=1e-7, atol=1e-6)
    hf.HMM(STICKY, emission).smooth(y, lengths)
    assert sum(emission.block_sizes) <= len(y)


@pytest.mark.parametrize("n", [1, 2, 9, 20])
def test_a_chain_that_never_forgets(n, small_pages):
    cycle, centres = np.roll(np.eye(n), 1, axis=1), np.linspace(0, 0.01, n)
    models = (hf.HMM(cycle, emission, np.full(n, 1 / n)) for emission in (Bare(centres), hf.Gaussian(centres, 1)))
    assert_same_inference(*models, np.random.default_rng(0).normal(size=14_000))


def test_a_long_sequence_comes_in_large_blocks_and_needs_no_table():
    n, y = 16, np.random.default_rng(0).normal(8, 5, 1_000_000)
    emission = Bare(np.arange(n))
    model = hf.HMM(0.5 * np.eye(n) + 0.5 / n, emission)
    tracemalloc.start()
    model.viterbi(y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < y.nbytes * n / 2
    assert np.median(emission.block_sizes) >= 4096
    assert sum(emission.block_sizes) < 1.3 * len(y)


def test_the_other_calls():
    y = series(400)
    for call in (
        lambda model: model.smooth(y, [150, 250], lag=5).posterior,
        lambda model: model.sample_paths(y, 3, rng=0),
        lambda model: model.tangent(y, [150, 250]).derivative,
        lambda model: model.pseudo_residuals(y),
        lambda model: model.with_parameters(model.parameters * 0.9).log_likelihood(y),
        lambda model: model.emission.log_density(y),
        lambda model: hf.diagnose(model, y[:40]).fisher_information,
    ):
        expected = call(COMPILED)
        np.testing.assert_allclose(np.nan_to_num(call(OWN)), np.nan_to_num(expected), rtol=1e-6, atol=1e-8)
    assert OWN.parameter_names == COMPILED.parameter_names


def test_streams(small_pages):
    y = series(3000)
    chunks = [y[0], y[1:1], *np.split(y[1:], [7, 2000])]
    forward, decoder, smoother = hf.Filter(OWN), hf.Decoder(OWN), hf.FixedLagSmoother(OWN, 4)
    filtered, path, laws = [], [], []
    for chunk in chunks:
        forward, decoder, smoother = pickle.loads(pickle.dumps((forward, decoder, smoother)))
        filtered.append(forward.update(chunk).filtered)
        path.append(decoder.update(chunk))
        laws.append(smoother.update(chunk))
    np.testing.assert_array_equal(np.vstack(filtered), hf.Filter(OWN).update(y).filtered)
    np.testing.assert_allclose(np.vstack(filtered), COMPILED.filter(y).filtered, atol=1e-12)
    np.testing.assert_array_equal(np.concatenate([*path, decoder.finish()]), COMPILED.viterbi(y).states)
    np.testing.assert_allclose(np.vstack([*laws, smoother.finish()]), COMPILED.smooth(y, lag=4).posterior, atol=1e-12)
    np.testing.assert_allclose(forward.forecast(2)[1], forward.predicted @ STICKY)


def test_dask():
    array, distributed = pytest.importorskip("dask.array"), hf.distributed
    y = series(3000)
    data = array.from_array(y, chunks=1000)
    assert float(distributed.log_likelihood(OWN, data)) == pytest.approx(COMPILED.log_likelihood(y), rel=1e-12)
    np.testing.assert_array_equal(distributed.viterbi(OWN, data).compute(), COMPILED.viterbi(y).states)
    with pytest.raises(ValueError, match="gave nan"):
        float(distributed.log_likelihood(faulty(lambda y, out: out * np.nan), data))
    with pytest.raises(TypeError, match="needs compiled emissions, and Normal is not"):
        distributed.fit(data, OWN)


@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0), (1e12, 0), (1, 1e8)])
def test_the_gradient_does_not_depend_on_the_units(unit, offset):
    y = series(2000) * unit + offset
    arguments = (MEANS - 0.5) * unit + offset, VARIANCES * unit**2
    own, compiled = (hf.HMM(STICKY, family(*arguments)).gradient(y) for family in (Normal, hf.Gaussian))
    np.testing.assert_allclose(own, compiled, rtol=1e-6)


def test_it_is_called_on_the_callers_thread_with_a_block_of_its_own():
    class Careless(hf.Emission):
        def log_density(self, y):
            self.seen = threading.current_thread(), y.dtype, y.ndim, np.isnan(y).any(), np.float64(1e-300) * 1e-10 > 0
            y -= 1
            return [[-abs(value), -1, 0] for value in y]

    y = np.array([[2.0], [np.nan], [1]])
    model = hf.HMM(np.eye(3), Careless(), [1, 0, 0])
    assert (model.log_likelihood(y, workers=4), y[0]) == (-1, 2)
    assert model.emission.seen == (threading.current_thread(), np.float64, 1, False, True)


@pytest.mark.parametrize("frozen", [False, True])
def test_a_dataclass(frozen):
    @dataclasses.dataclass(frozen=frozen)
    class Waiting(hf.Emission):
        n_states: int
        rates: np.ndarray
        parameters = ("rates",)

        def log_density(self, y):
            return np.log(self.rates) - y[:, None] * self.rates

    model = hf.HMM(np.eye(2), Waiting(2, np.array([2.0, 5])), [1, 0])
    np.testing.assert_allclose(model.gradient([1, 2]), [-2, 0], atol=1e-8)


def test_several_columns_keep_their_own_gaps():
    class Pair(hf.Emission):
        def log_density(self, y):
            return self.total(-0.5 * (y[:, None] - MEANS[:, None]) ** 2 - 0.5 * np.log(2 * np.pi), axis=2)

    y, pair = series(600).reshape(-1, 2), Pair()
    with pytest.raises(ValueError, match="takes one column unless it sets n_columns"):
        hf.HMM(STICKY, pair).filter(y)
    pair.n_columns, pair.total = 2, np.sum
    with pytest.raises(ValueError, match="partly missing"):
        hf.HMM(STICKY, pair).filter(y)
    pair.total = np.nansum
    assert_same_inference(hf.HMM(STICKY, pair), hf.HMM(STICKY, hf.Gaussian(np.c_[MEANS, MEANS], 1)), y)


def faulty(fault):
    class Faulty(Bare):
        def log_density(self, y):
            return fault(y[:, None], super().log_density(y))

    return hf.HMM(STICKY, Faulty(MEANS))


def raising(error):
    def fault(y, out):
        if (y == 7).any():
            raise error
        return out

    return fault


CALLS = [
    *(getattr(hf.HMM, name) for name in ("log_likelihood", "filter", "smooth", "viterbi", "gradient", "tangent")),
    lambda model, y: hf.Filter(model).update(y),
    lambda model, y: hf.Decoder(model).update(y),
    lambda model, y: hf.FixedLagSmoother(model, 2).update(y),
    lambda model, y: hf.fit(y, model),
]


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (lambda y, out: np.where(y == 7, [0, np.nan, 0], out), ValueError, "gave nan in state 1 .* 7.0 at index 4321,"),
        (lambda y, out: np.where(y == 7, [0, 0, np.inf], out), ValueError, "gave inf in state 2 .* at index 4321,"),
        (lambda y, out: out.T, ValueError, r"Faulty.log_density returned shape \(3, \d+\) .* must be \(\d+, 3\)"),
        (lambda y, out: out[:, 0], ValueError, "returned shape"),
        (lambda y, out: None, TypeError, "must return an array of real numbers, not None"),
        (raising(KeyError("mine")), KeyError, "mine.*\n.*Faulty.log_density was called"),
        (raising(KeyboardInterrupt("mine")), KeyboardInterrupt, "mine"),
    ],
)
def test_a_fault_is_named(fault, error, message, small_pages):
    y = series(5000)
    y[4321] = 7
    for call in CALLS:
        with pytest.raises(error, match=message):
            call(faulty(fault), y)


def test_impossible_data_and_a_stream_that_fails(small_pages):
    model, y = faulty(lambda y, out: np.where(y == 7, -np.inf, np.where(y == 8, np.nan, out))), series(3000)
    y[2222] = 7
    assert model.log_likelihood(y) == -np.inf
    for call in CALLS[1:]:
        with pytest.raises(hf.ImpossibleSequenceError) as raised:
            call(model, y)
        assert raised.value.index == 2222
    y[2222], decoder = 8, hf.Decoder(model)
    with pytest.raises(ValueError, match="index 222 of sequence 1"):
        model.viterbi(y, [2000, 1000])
    with pytest.raises(ValueError, match="gave nan"):
        decoder.update(y)
    np.testing.assert_array_equal([*decoder.update(y[:900]), *decoder.finish()], model.viterbi(y[:900]).states)


def test_what_a_class_lacks_is_named(tmp_path):
    model = hf.HMM(STICKY, Bare(MEANS))
    for call, message in [
        (lambda: hf.HMM(STICKY, type("Empty", (hf.Emission,), {})()), "Empty must define log_density"),
        (lambda: model.sample(3), "Bare must define sample"),
        (lambda: model.pseudo_residuals([1.0]), "Bare must define cdf"),
        (lambda: model.save(tmp_path / "model.json"), "pickle it instead"),
        (lambda: hf.RecursiveEstimator(model), "needs compiled emissions, and Bare is not"),
        (lambda: type("Ignored", (hf.Gaussian,), {"log_density": Bare.log_density}), "never calls log_density"),
    ]:
        with pytest.raises(TypeError, match=message):
            call()
    with (
        pytest.raises(ValueError, match=r"variances\[0\] is -1.0, but it must be from 0 to inf"),
        np.errstate(all="ignore"),
    ):
        OWN.with_parameters([*OWN.parameters[:-3], -1, 1, 1])


def test_parameters_that_would_give_a_wrong_gradient_are_refused():
    class Squared(Normal):
        def __init__(self, means, variances):
            super().__init__(means, np.square(variances))

    class Ordered(Normal):
        def log_density(self, y):
            return -((y[:, None] - self.means.cumsum()) ** 2)

    for family, message in (
        (Squared, "keep each parameter as"),
        (Ordered, "Ordered.means has an entry for each state"),
    ):
        with pytest.raises(ValueError, match=message):
            hf.HMM(STICKY, family(MEANS, VARIANCES)).gradient(series(50))
