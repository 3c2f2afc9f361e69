"""Alignment and a beat tracker against scalar loops, the best paths against Viterbi, pytorch-crf, and JAX."""

import importlib.util
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.special import log_softmax

import hmmfast as hf
from compiled import HERE, compiled
from timing import Run, Table, duration
from workloads import gaussian_model

COLUMNS = "Row", "hmmfast", "Scalar loop", "Speed", "Memory, MB: hmmfast / loop"
ALIGNMENTS = (250, 60, 32), (250, 60, 1024), (1500, 300, 32), (1500, 300, 1024), (15_000, 3000, 32)
CRF_BATCHES = (32, 50), (8, 25), (64, 128)
SCALAR = "-fno-tree-vectorize"

# In a process of its own, since the kernels keep their buffers from call to call.
PEAK = """
import re, sys
import numpy as np
import trellises
ours, loop = getattr(trellises, sys.argv[1])(np.random.default_rng(0), *map(int, sys.argv[3:]))
def resident(name):
    return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
open("/proc/self/clear_refs", "w").write("5")
before = resident("RssAnon") + resident("RssFile")
files = resident("RssFile")
(ours, loop)[int(sys.argv[2])]()
print((resident("VmHWM") - before - (resident("RssFile") - files)) / 1024)
"""

Entrants = tuple[Callable[[], tuple[Any, float]], Callable[[], tuple[Any, float]]]


def utterance(rng: np.random.Generator, n_frames: int, n_tokens: int, n_labels: int) -> Entrants:
    """A network's noisy float32 output, which mostly favours the blank."""
    tokens = rng.integers(1, n_labels, n_tokens)
    labels = np.zeros(n_frames, int)
    labels[2 * np.sort(rng.choice(n_frames // 2, n_tokens, replace=False))] = tokens
    logits = rng.normal(0, 2, (n_frames, n_labels))
    logits[np.arange(n_frames), labels] += 5
    scores = log_softmax(logits, axis=1).astype(np.float32)
    align = hf.align

    def ours() -> tuple[Any, float]:
        result = align(scores, tokens)
        return result.labels, result.log_prob

    return ours, partial(compiled("scalar_decoders", SCALAR).align, scores, tokens)


def against_arcs(arcs: tuple[Any, Any, Any], columns: Any, scores: Any) -> Entrants:
    sources, targets, weights = arcs
    trellis = hf.Trellis.from_arcs(sources, targets, weights, len(columns), columns=columns)
    order = np.argsort(targets, kind="stable")
    starts = np.searchsorted(targets[order], np.arange(len(columns) + 1))
    arrays = starts.astype(np.int32), sources[order].astype(np.int32), weights[order], columns.astype(np.int32)

    def ours() -> tuple[Any, float]:
        result = trellis.viterbi(scores)
        return result.states, result.log_prob

    return ours, partial(compiled("scalar_decoders", SCALAR).decode, scores, *arrays)


def beat_tracker(rng: np.random.Generator, n_frames: int) -> Entrants:
    """A ring for each period from 28 to 112 frames. The tempo changes only at the beat, and not by much."""
    periods = np.arange(28, 113)
    firsts = np.cumsum(periods) - periods
    lasts = firsts + periods - 1
    phases = np.arange(periods.sum()) - firsts.repeat(periods)
    changes = -100 * np.abs(periods / periods[:, None] - 1)
    before, after = np.nonzero(changes > -36)
    inner = np.setdiff1d(np.arange(len(phases)), lasts)
    weights = np.append(np.zeros(len(inner)), log_softmax(changes, axis=1)[before, after])
    beats = np.cumsum(rng.normal(50, 1.5, n_frames // 55)).astype(int)
    activation = rng.uniform(0.001, 0.1, n_frames)
    activation[beats] = rng.uniform(0.2, 0.9, len(beats))
    scores = np.log(np.column_stack([(1 - activation) / 15, activation]))
    arcs = np.append(inner, lasts[before]), np.append(inner + 1, firsts[after]), weights
    return against_arcs(arcs, (phases < periods.repeat(periods) / 16).astype(int), scores)


def random_graph(rng: np.random.Generator, n_frames: int, n: int) -> Entrants:
    """One to three arcs from each state, to anywhere."""
    sources = np.arange(n).repeat(rng.integers(1, 4, n))
    sources, targets = np.unique([sources, rng.integers(0, n, len(sources))], axis=1)
    arcs = sources, targets, rng.normal(size=len(sources))
    return against_arcs(arcs, rng.integers(0, 40, n), rng.normal(size=(n_frames, 40)))


def peak_memory(make: Callable[..., Entrants], entrant: int, sizes: tuple[int, ...]) -> str:
    if sys.platform != "linux":
        return "?"
    command = [sys.executable, "-c", PEAK, make.__name__, str(entrant), *map(str, sizes)]
    return f"{float(subprocess.run(command, cwd=HERE, capture_output=True, check=True).stdout):.1f}"


def decoders(run: Run) -> None:
    table = Table("Best paths, against a compiled scalar loop of the same recursion", *COLUMNS)
    rows: list[Any] = [("align {:,} frames, {:,} tokens, {:,} labels", utterance, sizes) for sizes in ALIGNMENTS]
    rows.append(("beat tracker, {:,} frames, 5,950 states", beat_tracker, (18_000,)))
    rows.append(("random arcs, {:,} frames, {:,} states", random_graph, (2000, 5000)))
    for title, make, sizes in rows:
        if not run.wants(name := title.format(*sizes)):
            continue
        ours, loop = make(run.rng(name), *sizes)
        np.testing.assert_allclose(ours()[1], loop()[1], rtol=1e-9)
        assert np.mean(ours()[0] == loop()[0]) > 0.99
        times = run.race({"ours": ours, "loop": loop})
        is_large = times["loop"] > 0.01
        memory = " / ".join(peak_memory(make, entrant, sizes) for entrant in (0, 1)) if is_large else ""
        ratio = f"{times['loop'] / times['ours']:.1f}x"
        table.add(name, duration(times["ours"]), duration(times["loop"]), ratio, memory)


def best_paths(run: Run) -> None:
    table = Table("The 10 best paths of 500 steps", "Row", "best_paths", "viterbi", "Calls of viterbi")

    def compare(name: str, subject: Any, y: Any) -> None:
        if run.wants(name):
            np.testing.assert_allclose(subject.best_paths(y, 10).log_probs[0], subject.viterbi(y).log_prob)
            times = run.race({"ten": partial(subject.best_paths, y, 10), "one": partial(subject.viterbi, y)})
            table.add(name, duration(times["ten"]), duration(times["one"]), f"{times['ten'] / times['one']:.1f}")

    for n in (2, 5, 20, 100):
        rng = run.rng(f"paths {n}")
        model = gaussian_model(n, rng)
        subjects: dict[str, Any] = {
            "model": (model, model.sample(500, rng).observations),
            "trellis": (hf.Trellis(rng.normal(size=(n, n))), rng.normal(size=(500, n))),
        }
        if n <= 20:
            stays = {"min_duration": 5}, {"durations": hf.NegativeBinomial(np.full(n, 20), 3)}
            for options, matrix in zip(stays, (model.transition, (1 - np.eye(n)) / (n - 1)), strict=True):
                semi_markov = hf.HMM(matrix, model.emission, **options)
                subjects[next(iter(options))] = semi_markov, semi_markov.sample(500, rng).observations
        for kind, (subject, y) in subjects.items():
            compare(f"paths, {kind}, {n} states", subject, y)
    rng = run.rng("paths, left to right")
    arcs = np.r_[:6000, :5999], np.r_[:6000, 1:6000], rng.normal(size=11_999)
    trellis = hf.Trellis.from_arcs(*arcs, 6000, columns=rng.integers(0, 30, 6000))
    compare("paths, left to right, 6,000 states", trellis, rng.normal(size=(500, 30)))


def on_backend(call: Callable[[], Any], run: Run) -> tuple[Any, Any, float, float]:
    """The host's answer and the backend's, and the time of each."""
    answers = {}
    best = dict.fromkeys((False, True), np.inf)
    for is_installed in (False, True) * 4:
        if is_installed:
            hf.accel.install()
        answers[is_installed] = call()
        best[is_installed] = min(best[is_installed], run.race({"call": call}, 1)["call"])
        hf.accel.uninstall()
    return answers[False], answers[True], best[False], best[True]


def crf(run: Run) -> None:
    import torch
    from torchcrf import CRF

    table = Table("pytorch-crf on ragged float32 batches, alone / on the backend", "Row", "Training step", "decode")
    for n, (n_sequences, length) in ((n, sizes) for sizes in CRF_BATCHES for n in (9, 17, 50)):
        if not run.wants(name := f"crf, {n} tags, {n_sequences} sequences of up to {length}"):
            continue
        torch.manual_seed(run.seed)
        layer = CRF(n, batch_first=True)
        emissions = torch.randn(n_sequences, length, n, requires_grad=True)
        tags = torch.randint(n, (n_sequences, length))
        lengths = torch.randint(length // 2, length + 1, (n_sequences, 1))
        mask = torch.arange(length) < lengths

        def step(layer: Any = layer, given: Any = (emissions, tags, mask)) -> Any:
            layer.zero_grad()
            given[0].grad = None
            (-layer(*given, reduction="mean")).backward()
            return layer.transitions.grad

        *gradients, step_alone, step_ours = on_backend(step, run)
        torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)
        with torch.no_grad():
            theirs, ours, decode_alone, decode_ours = on_backend(partial(layer.decode, emissions, mask), run)
        assert np.mean(np.concatenate(theirs) == np.concatenate(ours)) > 0.999
        pairs = (step_alone, step_ours), (decode_alone, decode_ours)
        table.add(name, *(f"{duration(a)} / {duration(b)} = {a / b:.0f}x" for a, b in pairs))


def under_jax(run: Run) -> None:
    import jax

    from hmmfast.jax import log_partition

    def scanned(scores: Any, transition: Any) -> Any:
        def step(forward: Any, row: Any) -> tuple[Any, None]:
            return jax.nn.logsumexp(forward[:, None] + transition, 0) + row, None

        return jax.nn.logsumexp(jax.lax.scan(step, scores[0], scores[1:])[0])

    table = Table("log Z of one float32 sequence and its gradient, under jit", "Row", "hmmfast.jax", "lax.scan")
    for length, n in (200, 2), (2000, 3), (20_000, 8):
        if not run.wants(name := f"jax, {length:,} steps, {n} states"):
            continue
        given = [jax.numpy.asarray(run.rng(name).normal(size=(rows, n))) for rows in (length, n)]
        ours, theirs = (jax.jit(jax.value_and_grad(function, (0, 1))) for function in (log_partition, scanned))
        np.testing.assert_allclose(ours(*given)[0], theirs(*given)[0], rtol=1e-4)
        calls = {"ours": ours, "theirs": theirs}
        times = run.race({key: lambda f=f, x=given: jax.block_until_ready(f(*x)) for key, f in calls.items()})
        table.add(name, duration(times["ours"]), duration(times["theirs"]))


def main() -> None:
    run = Run.parser(__doc__).parse_args(namespace=Run())
    has_host, has_jax = (importlib.util.find_spec(name) is not None for name in ("torchcrf", "jax"))
    run.describe(["torch", "pytorch-crf"] * has_host + ["jax"] * has_jax)
    decoders(run)
    best_paths(run)
    if has_host:
        crf(run)
    if has_jax:
        under_jax(run)


if __name__ == "__main__":
    main()
