"""Each feature and form of input against a peer or a stated baseline, and growth at ten times the size."""

import ctypes
import json
import pickle
import re
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from hmmlearn.hmm import GaussianHMM
from numpy.random import Generator
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import hmmfast as hf
from hosts import hmmlearn_model
from timing import Run, Table, duration
from workloads import gaussian_model, learnable_model, sticky_chain, with_chain

TASKS = {"log_likelihood": "real", "viterbi": "states", "smooth": "posterior"}
HMMLEARN = {"log_likelihood": "score", "viterbi": "predict", "smooth": "predict_proba"}
STEPS = {2: 400_000, 4: 200_000, 16: 50_000, 64: 10_000}
FOLDER = tempfile.TemporaryDirectory()
Call = Callable[[], Any]


class Row(NamedTuple):
    ours: Call
    baseline: Call
    label: str
    steps: int = 1
    baseline_steps: int | None = None  # if a slow one gets only the start


ROWS: dict[str, Callable[[Generator], Row]] = {}


def rows(name: str, *choices: Iterable[Any]) -> Callable[[Callable[..., Row]], None]:
    """A row for each combination of the choices. The function checks the answers, and returns what to time."""

    def register(make: Callable[..., Row]) -> None:
        ROWS.update({name.format(*values): partial(make, *values) for values in product(*choices)})

    return register


def usual(n: int, rng: Generator, length: int | None = None) -> tuple[hf.HMM, np.ndarray]:
    model = gaussian_model(n, rng)
    return model, model.sample(length or int(STEPS[n] * rng.uniform(0.8, 1.2)), rng).observations


def check(task: str, first: Any, second: Any) -> None:
    assert_allclose(getattr(first, TASKS[task]), getattr(second, TASKS[task]), rtol=1e-9, atol=1e-9)


def check_with_peer(task: str, ours: Any, theirs: Any) -> None:
    assert_allclose(getattr(ours, TASKS[task]), theirs, rtol=1e-9, atol=1e-7)


def log_densities(model: hf.HMM, y: np.ndarray) -> np.ndarray:
    means, variances = model.emission.means, model.emission.variances
    return np.nan_to_num(-0.5 * ((y[:, None] - means) ** 2 / variances + np.log(2 * np.pi * variances)))


def with_gaps(y: np.ndarray, run_length: int, rng: Generator) -> np.ndarray:
    """A fifth is missing, in runs."""
    n_runs = -(-len(y) // run_length)
    return np.where(np.repeat(rng.permutation(n_runs) < max(1, n_runs / 5), run_length)[: len(y)], np.nan, y)


@rows("missing in runs of {}, N={}, {}", (1, 5_000), (4, 16), TASKS)
def missing(run_length: int, n: int, task: str, rng: Generator) -> Row:
    model, y = usual(n, rng)
    call, gappy = getattr(model, task), with_gaps(y, run_length, rng)
    twin = hf.HMM(model.transition, hf.Precomputed(), model.initial)
    if task == "viterbi":  # gaps make ties
        assert_allclose(call(gappy).log_prob, twin.viterbi(log_densities(model, gappy)).log_prob, rtol=1e-10)
    else:
        check(task, call(gappy), getattr(twin, task)(log_densities(model, gappy)))
    return Row(partial(call, gappy), partial(call, y), "nothing missing", len(y))


FORMS: dict[str, Callable[[np.ndarray], Any]] = {
    "float32": lambda y: y.astype(np.float32),
    "int16": lambda y: y.round().astype(np.int16),
    "strided": lambda y: np.repeat(y, 3, axis=0)[::3],
    "reversed": lambda y: y[::-1].copy()[::-1],
    "Fortran order": np.asfortranarray,
    "masked": lambda y: np.ma.masked_greater(y, np.quantile(y, 0.99)),
}


def with_columns(n: int, n_columns: int, rng: Generator) -> tuple[hf.HMM, np.ndarray]:
    shape = n, n_columns
    emission = hf.Gaussian(rng.normal(0, 2 / np.sqrt(n_columns), shape), rng.uniform(0.7, 1.3, shape))
    model = hf.HMM(sticky_chain(n, 0.95, rng), emission)
    return model, model.sample(STEPS[n] // (1 + n_columns // 8), rng).observations


@rows("input {}, {} columns, {}", FORMS, (1, 8), ["viterbi"])
def form(name: str, n_columns: int, task: str, rng: Generator) -> Row:
    model, y = with_columns(4, n_columns, rng)
    call, given = getattr(model, task), FORMS[name](y)
    plain = np.ascontiguousarray(np.ma.filled(given.astype(np.float64), np.nan))
    check(task, call(given), call(plain))
    return Row(partial(call, given), partial(call, plain), "contiguous float64", len(y))


@rows("{} columns, N={}, {}", (1, 3, 13, 40), (4, 16), ["log_likelihood", "viterbi"])
def columns(n_columns: int, n: int, task: str, rng: Generator) -> Row:
    model, y = with_columns(n, n_columns, rng)
    peer, start = GaussianHMM(n, implementation="scaling"), y[:10_000]
    peer.startprob_, peer.transmat_, peer.n_features = model.initial, model.transition, n_columns
    peer.means_, peer.covars_ = model.emission.means, model.emission.variances
    ours, theirs = getattr(model, task), partial(getattr(peer, HMMLEARN[task]), start)
    check_with_peer(task, ours(start), theirs())
    return Row(partial(ours, y), theirs, "hmmlearn", len(y), len(start))


@rows("list of arrays of {}, {}", (10, 1_000), TASKS)
def list_of_arrays(length: int, task: str, rng: Generator) -> Row:
    model, y = usual(4, rng, STEPS[4])
    call, arrays = getattr(model, task), [part.copy() for part in y.reshape(-1, length)]
    joined = partial(call, y, np.full(len(arrays), length))
    check(task, call(arrays), joined())
    return Row(partial(call, arrays), joined, "`lengths=`", len(y))


LENGTHS: dict[str, Callable[[int, Generator], np.ndarray]] = {
    "heavy-tailed": lambda total, rng: np.minimum(1 + 10 * rng.pareto(0.8, total // 200), total // 3),
    "one long among short": lambda total, rng: rng.permutation([total // 2, *rng.integers(1, 40, total // 40)]),
    "1 to 3": lambda total, rng: rng.integers(1, 4, total // 2),
    "three sequences": lambda total, rng: total * rng.dirichlet(np.ones(3)) + 1,
    "twenty sequences": lambda total, rng: total * rng.dirichlet(np.ones(20)) + 1,
}


@rows("lengths {}, N={}, {}", LENGTHS, (4, 16), ["viterbi", "smooth"])
def uneven(name: str, n: int, task: str, rng: Generator) -> Row:
    lengths = LENGTHS[name](STEPS[n], rng).astype(np.int64)
    model, y = usual(n, rng, lengths.sum())
    call, last = getattr(model, task), y[-lengths[-1] :]
    assert_allclose(getattr(call(y, lengths), TASKS[task])[-len(last) :], getattr(call(last), TASKS[task]), atol=1e-9)
    return Row(partial(call, y, lengths), partial(call, y), "one sequence", len(y))


def structured(name: str, n: int, rng: Generator) -> Any:
    """About nine entries stand out in each row."""
    offsets = rng.integers(n, size=(n, 9)) * (np.arange(9) > 0) if "random" in name else np.arange(-4, 5)
    targets = (np.arange(n)[:, None] + offsets) % n
    matrix = csr_array((rng.dirichlet(np.full(9, 3), n).ravel(), (np.arange(9 * n) // 9, targets.ravel())), (n, n))
    if "SciPy" in name:
        return matrix
    return 0.99 * matrix.toarray() + 0.01 / n if "constant" in name else matrix.toarray()


STRUCTURES = "banded", "random sparse", "band plus constant", "SciPy banded", "SciPy random"


@rows("matrix {}, N={}, {}", STRUCTURES, (64, 500), TASKS)
def structure(name: str, n: int, task: str, rng: Generator) -> Row:
    model = with_chain(structured(name, n, rng), rng, spacing=0.5)
    y, peer = model.sample(1_000_000 // n, rng).observations, hmmlearn_model(model)
    start, call = y[:20], getattr(model, task)
    peer.implementation = "log"
    check_with_peer(task, call(start), getattr(peer, HMMLEARN[task])(start[:, None]))
    dense = hf.HMM(rng.dirichlet(np.ones(n), n), model.emission, model.initial)
    return Row(partial(call, y), partial(getattr(dense, task), y), "a dense matrix", len(y))


@rows("transitions=, N={}, {}", (2, 4, 16), TASKS)
def varying(n: int, task: str, rng: Generator) -> Row:
    model, y = usual(n, rng, STEPS[n] // 4)
    call = getattr(model, task)
    check(task, call(y, transitions=np.broadcast_to(model.transition, (len(y), n, n))), call(y))
    steps = 0.9 * np.eye(n) + 0.1 * rng.dirichlet(np.ones(n), (len(y), n))
    return Row(partial(call, y, transitions=steps), partial(call, y), "one matrix", len(y))


@rows("filter, N={}", STEPS)
def filtering(n: int, rng: Generator) -> Row:
    model, y = usual(n, rng)
    assert_allclose(model.filter(y).filtered[-1], model.smooth(y).posterior[-1], atol=1e-9)
    return Row(partial(model.filter, y), partial(model.smooth, y), "`smooth`", len(y))


@rows("gradient, N={}, T={}", (2, 16, 64), (100, 50_000))
def gradient(n: int, length: int, rng: Generator) -> Row:
    model, y = usual(n, rng, length)
    assert_allclose(model.gradient(y[:10]), model.tangent(y[:10]).scores.sum(axis=0), rtol=1e-7, atol=1e-9)
    return Row(partial(model.gradient, y), partial(model.smooth, y), "`smooth`", len(y))


@rows("smooth at lag {}, N={}, {} sequences", (5, 100), (4, 16), (1, 200))
def fixed_lag(lag: int, n: int, n_sequences: int, rng: Generator) -> Row:
    model, y = usual(n, rng, 40_000)
    lengths = np.full(n_sequences, len(y) // n_sequences)
    ours = partial(model.smooth, y, lengths, lag=lag)
    assert_allclose(ours().posterior[50], model.smooth(y[: 51 + lag]).posterior[50], atol=1e-9)
    return Row(ours, partial(model.smooth, y, lengths), "`smooth`", len(y))


@rows("sample, N={}, T={}", (4, 64, 500), (30, 100_000))
def sample(n: int, length: int, rng: Generator) -> Row:
    model, few = gaussian_model(n, rng), min(length, 200)
    ours, theirs = partial(model.sample, length, rng), partial(hmmlearn_model(model).sample, few, 0)
    return Row(ours, theirs, "hmmlearn", length, few)


@rows("sample_paths, {} paths, N={}, {} sequences", (1, 10), (4, 64), (1, 1_000))
def sample_paths(n_paths: int, n: int, n_sequences: int, rng: Generator) -> Row:
    model, y = usual(n, rng, 20_000)
    lengths = np.full(n_sequences, len(y) // n_sequences)
    ours = partial(model.sample_paths, y, n_paths, rng, lengths=lengths)
    return Row(ours, partial(model.smooth, y, lengths), "`smooth`", len(y))


def hmmlearn_fit(y: np.ndarray, n: int) -> float:
    peer = GaussianHMM(n, implementation="scaling", n_iter=100, random_state=0).fit(y[:, None])
    return peer.score(y[:, None])


def to_learn(n: int, length: int, rng: Generator) -> tuple[hf.HMM, np.ndarray]:
    """In units of about one deviation, which hmmlearn's priors assume."""
    truth = learnable_model("gaussian", n, 0.95, rng)
    unit = np.sqrt(truth.emission.variances.mean())
    truth = hf.HMM(truth.transition, hf.Gaussian(truth.emission.means / unit, truth.emission.variances / unit**2))
    return truth, truth.sample(length, rng).observations


@rows("fit with restarts, N={}, T={}", (2, 6), (300, 20_000))
def fit(n: int, length: int, rng: Generator) -> Row:
    truth, y = to_learn(n, length, rng)
    assert hf.fit(y, n).log_likelihood >= truth.log_likelihood(y)
    return Row(partial(hf.fit, y, n), partial(hmmlearn_fit, y, n), "one start of hmmlearn")


@rows("standard errors, N={}, T={}", (2, 8), (1_000, 50_000))
def standard_errors(n: int, length: int, rng: Generator) -> Row:
    truth, y = to_learn(n, length, rng)
    fit_only = partial(hf.fit, y, truth)
    return Row(lambda: fit_only().standard_errors(), fit_only, "the fit from a model, which is included")


@rows("select from 1 to 5, T={}", (500, 5_000))
def select(length: int, rng: Generator) -> Row:
    _, y = to_learn(3, length, rng)
    ours = partial(hf.select, y, range(1, 6))
    return Row(ours, lambda: [hmmlearn_fit(y, n) for n in range(1, 6)], "one start of hmmlearn for each")


def through(make: Callable[[hf.HMM], Any], model: hf.HMM, y: np.ndarray, size: int) -> list[Any]:
    stream = make(model)
    pieces = [stream.update(y[first : first + size]) for first in range(0, len(y), size)]
    return [piece.filtered for piece in pieces] if make is hf.Filter else [*pieces, stream.finish()]


# Each stream, its batch call's name, and that call.
STREAMS: dict[str, tuple[Any, str, Callable[[hf.HMM, np.ndarray], np.ndarray]]] = {
    "Filter": (hf.Filter, "`filter`", lambda model, y: model.filter(y).filtered),
    "Decoder": (hf.Decoder, "`viterbi`", lambda model, y: model.viterbi(y).states),
    "Decoder(max_lag=20)": (partial(hf.Decoder, max_lag=20), "`viterbi`", lambda model, y: model.viterbi(y).states),
    "Decoder(max_lag=200)": (partial(hf.Decoder, max_lag=200), "`viterbi`", lambda model, y: model.viterbi(y).states),
    "FixedLagSmoother(20)": (
        partial(hf.FixedLagSmoother, lag=20),
        "`smooth(lag=20)`",
        lambda model, y: model.smooth(y, lag=20).posterior,
    ),
}


def stream_row(name: str, model: hf.HMM, y: np.ndarray, size: int) -> Row:
    (make, label, batch), start = STREAMS[name], y[: 300 * size]
    ours, expected = partial(through, make, model, start, size), batch(model, start)
    # A forced state is a guess, so only those that had data are compared, and nearly all of them must agree.
    agrees = np.isclose(np.concatenate(ours()), expected, rtol=0, atol=1e-9)
    assert agrees[~np.isnan(start)].mean() > 0.99 if "max_lag" in name else agrees.all(), name
    return Row(ours, partial(batch, model, y), label, len(start), len(y))


@rows("stream {}, N={}, chunks of {}", STREAMS, (4, 16), (1, 100, 20_000))
def streams(name: str, n: int, size: int, rng: Generator) -> Row:
    return stream_row(name, *usual(n, rng, 60_000), size)


@rows("stream {} with gaps of 10,000, chunks of {}", STREAMS, (100, 20_000))
def streams_with_gaps(name: str, size: int, rng: Generator) -> Row:
    model, y = usual(4, rng, 60_000)
    y[5_000:15_000] = y[35_000:45_000] = np.nan
    return stream_row(name, model, y, size)


@rows("make a model, N={}, {} start", (2, 16, 500), ("given", "stationary"))
def make_model(n: int, start: str, rng: Generator) -> Row:
    model, y = usual(n, rng, 1)
    initial, means, variances = model.initial, model.emission.means, model.emission.variances

    def ours() -> float:
        made = hf.HMM(model.transition, hf.Gaussian(means, variances), initial if start == "given" else None)
        return made.log_likelihood(y)

    def theirs() -> float:
        peer = hmmlearn_model(model)
        if start != "given":
            peer.startprob_ = peer.get_stationary_distribution()
        return peer.score(y[:, None])

    assert_allclose(ours(), theirs(), rtol=1e-9)
    return Row(ours, theirs, "hmmlearn; both then score one step")


@rows("{}, N={}", ("save", "load", "pickle and back"), (4, 300))
def files(action: str, n: int, rng: Generator) -> Row:
    model, path, plain = gaussian_model(n, rng), Path(FOLDER.name, "model.json"), Path(FOLDER.name, "plain.json")
    arrays = model.transition, model.initial, model.emission.means, model.emission.variances
    model.save(path)
    assert_array_equal(hf.load(path).parameters, model.parameters)

    def dump() -> None:
        plain.write_text(json.dumps([array.tolist() for array in arrays]))

    dump()
    if action == "save":
        return Row(partial(model.save, path), dump, "`json` on the arrays")
    if action == "load":
        return Row(partial(hf.load, path), lambda: json.loads(plain.read_text()), "`json` on the arrays")
    peer = hmmlearn_model(model)
    return Row(lambda: pickle.loads(pickle.dumps(model)), lambda: pickle.loads(pickle.dumps(peer)), "hmmlearn")


def features(run: Run) -> None:
    columns = "Row", "hmmfast", "Baseline", "Which is", "Time over the baseline's"
    table = Table("Times are for a step, except for fits, models and files.", *columns)
    for name, make in ROWS.items():
        if run.wants(name):
            row = make(run.rng(name))
            times = run.race({"ours": row.ours, "baseline": row.baseline}, rounds=2)
            ours, baseline = times["ours"] / row.steps, times["baseline"] / (row.baseline_steps or row.steps)
            table.add(name, duration(ours), duration(baseline), row.label, f"{ours / baseline:.3g}")


def never_settling(model: hf.HMM) -> hf.HMM:
    return hf.HMM(np.eye(model.n_states), model.emission, model.initial)


# The usual length, and the call for a model of four states and its data.
GROWTH: dict[str, tuple[int, Callable[[hf.HMM, np.ndarray], Call]]] = {
    **{
        task: (500_000, lambda model, y, task=task: partial(getattr(model, task), y))
        for task in (*TASKS, "filter", "gradient", "sample_paths", "pseudo_residuals")
    },
    "viterbi on float32": (500_000, lambda model, y: partial(model.viterbi, y.astype(np.float32))),
    "smooth on sequences of 10": (200_000, lambda model, y: partial(model.smooth, y, np.full(len(y) // 10, 10))),
    "viterbi on a list": (200_000, lambda model, y: partial(model.viterbi, list(y.reshape(-1, 100)))),
    "smooth, never forgetting": (200_000, lambda model, y: partial(never_settling(model).smooth, y)),
    "smooth at lag 20": (100_000, lambda model, y: partial(model.smooth, y, lag=20)),
    "tangent": (20_000, lambda model, y: partial(model.tangent, y)),
    "sample": (500_000, lambda model, y: partial(model.sample, len(y), 0)),
    "fit with restarts": (30_000, lambda model, y: partial(hf.fit, y, 4)),
    "fit and standard errors": (50_000, lambda model, y: lambda: hf.fit(y, model).standard_errors()),
    "Decoder": (200_000, lambda model, y: partial(through, hf.Decoder, model, y, 1_000)),
    "Decoder, never settling": (50_000, lambda model, y: partial(through, hf.Decoder, never_settling(model), y, 100)),
    "Decoder, all missing": (50_000, lambda model, y: partial(through, hf.Decoder, model, y * np.nan, 100)),
}


def added_memory(call: Call) -> str:
    """The peak of resident memory over what it was before, results included. It needs Linux and glibc."""
    libc, status = ctypes.CDLL(None), Path("/proc/self/status")
    if not (status.exists() and hasattr(libc, "malloc_trim")):
        return "n/a"

    def peak() -> float:
        return int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0]) / 1024

    libc.malloc_trim(0)
    status.with_name("clear_refs").write_text("5")  # resets the peak
    before = peak()
    call()
    return f"{peak() - before:.1f}"


def growth(run: Run) -> None:
    columns = "Row", "Steps", "Time", "At ten times", "Growth", "Peak MB", "At ten times"
    table = Table("Four states, at a usual size and at ten times that.", *columns)
    for label, (length, make) in GROWTH.items():
        if run.wants(name := f"growth, {label}"):
            model, y = usual(4, run.rng(name), 10 * length)
            calls = {"usual": make(model, y[:length]), "large": make(model, y)}
            memory = [added_memory(call) for call in calls.values()]
            small, large = run.race(calls, rounds=2).values()
            table.add(name, f"{length:,}", duration(small), duration(large), f"{large / small:.1f}x", *memory)


if __name__ == "__main__":
    options = Run.parser(__doc__).parse_args(namespace=Run())
    options.describe(["hmmlearn"])
    features(options)
    growth(options)
