"""The speed targets beyond the grid, each with whether it is met."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

import numpy as np

import hmmfast as hf
from compiled import compiled
from hosts import hmmlearn_model
from timing import Run, Table, duration
from workloads import MODELS, gaussian_model, sticky_chain, with_chain

TASKS = "log_likelihood", "viterbi", "smooth"
COLUMNS = "Row", "hmmfast", "Against", "Result", "Target", "Met"
verdicts: list[bool] = []


def verdict(is_met: bool) -> str:
    verdicts.append(is_met)
    return "yes" if is_met else "**no**"


def add_ratio(table: Table, name: str, ours: float, theirs: float, rival: str, target: float) -> None:
    ratio = theirs / ours
    table.add(
        name, duration(ours), f"{duration(theirs)} {rival}", f"{ratio:.2f}x", f"{target}x", verdict(ratio >= target)
    )


def arithmetic_limit(run: Run) -> None:
    table = Table(
        "The arithmetic limit, a step: N² multiply-adds for the filter, N² adds and N² maxima for Viterbi, at the rate "
        "of a loop on registers in every worker. Pruning can pass 100%.",
        *COLUMNS,
    )
    workers = hf.info().workers
    for kind, make in MODELS.items():
        for n, length in (64, 100_000), (256, 20_000), (1440, 2_000), (1440, 8_000):
            for task, operations in ("log_likelihood", n * n), ("viterbi", 2 * n * n):
                if not run.wants(name := f"limit, {kind}, N={n}, T={length:,}, {task}"):
                    continue
                rng = run.rng(f"{kind} {n}")
                model = make(n, rng)
                y = model.sample(length, rng).observations
                check_start(model, y[: 10**8 // n**2], task)
                spin = partial(compiled("limit").spin, task == "viterbi", 2_000_000, 0.5, 0.25)
                with ThreadPoolExecutor(workers) as pool:
                    everywhere = partial(in_each_thread, pool, workers, spin)
                    times = run.race({"ours": partial(getattr(model, task), y), "limit": everywhere}, rounds=3)
                rate = workers * spin()[0] / times["limit"]
                ours, limit = times["ours"] / len(y), operations / rate
                against = f"{duration(limit)} at {rate / 1e9:.0f} a ns"
                table.add(name, duration(ours), against, f"{limit / ours:.0%}", "80%", verdict(limit / ours >= 0.8))


def in_each_thread(pool: ThreadPoolExecutor, workers: int, call: Callable[[], object]) -> None:
    for future in [pool.submit(call) for _ in range(workers)]:
        future.result()


def check_start(model: hf.HMM, y: np.ndarray, task: str) -> None:
    """A peer would take minutes over the whole sequence."""
    peer = hmmlearn_model(model)
    if task == "viterbi":
        np.testing.assert_allclose(model.viterbi(y).log_prob, peer.decode(y[:, None])[0], rtol=1e-10)
    else:
        np.testing.assert_allclose(model.log_likelihood(y), peer.score(y[:, None]), rtol=1e-10)


def two_workers(run: Run) -> None:
    table = Table("Two workers against one on a long sequence, a step. This needs elapsed time.", *COLUMNS)
    for n, length in (2, 10_000_000), (5, 4_000_000), (16, 1_000_000), (64, 200_000), (256, 40_000):
        for task, field in zip(TASKS, ("real", "states", "posterior"), strict=True):
            if run.cpu or not run.wants(name := f"workers, N={n}, {task}"):
                continue
            rng = run.rng(f"workers {n}")
            model = gaussian_model(n, rng)
            y = model.sample(int(length * rng.uniform(0.8, 1.2)), rng).observations
            calls = {str(workers): partial(getattr(model, task), y, workers=workers) for workers in (1, 2)}
            assert np.array_equal(*(getattr(call(), field) for call in calls.values())), name
            spin = partial(compiled("limit").spin, False, 4_000_000, 0.5, 0.25)
            with ThreadPoolExecutor(2) as pool:
                times = run.race(calls | {"spin": spin, "both": partial(in_each_thread, pool, 2, spin)}, rounds=3)
            rival = f"on one; a loop on registers gains {2 * times['spin'] / times['both']:.2f}x"
            add_ratio(table, name, times["2"] / len(y), times["1"] / len(y), rival, 1.8)


def slow_chain(n: int, length: int, rng: np.random.Generator) -> hf.HMM:
    return with_chain(sticky_chain(n, 0.9999, rng), rng, spacing=1)


def periodic_chain(n: int, length: int, rng: np.random.Generator) -> hf.HMM:
    """Even states lead to odd ones, and odd ones to even."""
    moves = rng.uniform(0.2, 1, (n, n)) * (np.add.outer(np.arange(n), np.arange(n)) % 2)
    return with_chain(moves / moves.sum(axis=1, keepdims=True), rng)


def left_to_right_chain(n: int, length: int, rng: np.random.Generator) -> hf.HMM:
    """It takes about the whole sequence to reach its last state."""
    moves = np.diag(np.full(n - 1, n / length), 1)
    return with_chain(moves + np.diag(1 - moves.sum(axis=1)), rng, initial=np.eye(n)[0])


def separated_chain(n: int, length: int, rng: np.random.Generator) -> hf.HMM:
    """The density of every state but the true one underflows."""
    return with_chain(sticky_chain(n, 0.95, rng), rng, spacing=60)


def separated_ring(n: int, length: int, rng: np.random.Generator) -> hf.HMM:
    """With only neighbours to move to, the predicted law underflows as well."""
    ring = np.roll(np.eye(n), 1, axis=1)
    return with_chain(0.95 * np.eye(n) + 0.025 * (ring + ring.T), rng, spacing=60)


HARD_CHAINS = {
    "stay 0.9999": slow_chain,
    "periodic": periodic_chain,
    "left-to-right": left_to_right_chain,
    "separated": separated_chain,
    "separated ring": separated_ring,
}


def hard_chains(run: Run) -> None:
    table = Table("Hard chains against the fastest peer that gets them right, a step.", *COLUMNS)
    for kind, make in HARD_CHAINS.items():
        for n, length in (2, 200_000), (5, 100_000), (16, 40_000), (64, 10_000):
            for task in TASKS:
                if not run.wants(name := f"{kind}, N={n}, {task}"):
                    continue
                import peers  # slow to import, and most rows do without

                rng = run.rng(f"{kind} {n}")
                model = make(n, length, rng)
                batch = model.sample(length, rng).observations[None]
                ours = partial(getattr(model, task), batch[0])
                field = peers.field_for(run, model, batch, task, ours(), hard=True)
                best, times = field.final({"ours": ours}, rounds=2)
                rival = best + (f" (wrong: {', '.join(field.wrong)})" if field.wrong else "")
                add_ratio(table, name, times["ours"] / length, times[best] / length, rival, 3)


def small_calls(run: Run) -> None:
    table = Table("Small calls against hmmlearn's `predict` on 30 steps.", *COLUMNS)
    for n in 2, 5, 16:
        rng = run.rng(f"small {n}")
        model = gaussian_model(n, rng)
        y, peer, stream = model.sample(30, rng).observations, hmmlearn_model(model), hf.Filter(model)
        np.testing.assert_array_equal(model.viterbi(y).states, peer.predict(y[:, None]))
        np.testing.assert_allclose(stream.update(y[0]).filtered, peer.predict_proba(y[:1, None]), atol=1e-12)
        for label, call, target in (
            ("viterbi on 30 steps", partial(model.viterbi, y), 15),
            ("Filter.update of a number", partial(stream.update, float(y[1])), 40),
            ("Filter.update of an array of one", partial(stream.update, y[1:2]), 40),
        ):
            if run.wants(name := f"small, N={n}, {label}"):
                times = run.race({"ours": call, "theirs": partial(peer.predict, y[:, None])})
                add_ratio(table, name, times["ours"], times["theirs"], "hmmlearn", target)


def import_time(run: Run) -> None:
    table = Table("What is added to NumPy's import. Modules load on first use.", "Row", "Median", "Target", "Met")
    clock = "time.thread_time()" if run.cpu else "time.perf_counter()"
    first_call = "hf.HMM([[0.9, 0.1], [0.1, 0.9]], hf.Gaussian([0, 1], 1)).viterbi([0.5])"
    for name, statement in ("import", "pass"), ("import and a first call", first_call):
        if not run.wants(name):
            continue
        script = f"import time, numpy; start = {clock}; import hmmfast as hf; {statement}; print({clock} - start)"
        with tempfile.TemporaryDirectory() as folder:
            # An installed package has its bytecode, which the first run writes.
            env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
            times = [float(subprocess.check_output([sys.executable, "-c", script], env=env)) for _ in range(6)]
        added = median(times[1:])
        table.add(name, duration(added), "30 ms", verdict(added < 0.03))


def tangent(run: Run) -> None:
    table = Table("`tangent` against forward-mode JAX under `jit`, with the same three results, a step.", *COLUMNS)
    for n, length in (2, 100_000), (3, 50_000), (5, 20_000), (8, 5_000), (16, 1_000):
        if not run.wants(name := f"tangent, N={n}"):
            continue
        import peers

        rng = run.rng(name)
        model = gaussian_model(n, rng)
        y = model.sample(length, rng).observations
        ours = partial(model.tangent, y)
        modes = {"JAX": peers.jax_tangent(model, y, True), "JAX, sums written out": peers.jax_tangent(model, y, False)}
        for theirs in modes.values():
            for field, expected in theirs().items():
                np.testing.assert_allclose(getattr(ours(), field), expected, rtol=1e-7, atol=1e-8, err_msg=field)
        times = run.race({"ours": ours} | modes, rounds=3)
        best = min(modes, key=times.__getitem__)
        add_ratio(table, name, times["ours"] / length, times[best] / length, best, 10)


if __name__ == "__main__":
    options = Run.parser(__doc__).parse_args(namespace=Run())
    options.describe(["hmmlearn", "dynamax", "jax", "librosa", "deeptime", "pomegranate", "torch"])
    for section in arithmetic_limit, two_workers, small_calls, import_time, hard_chains, tangent:
        section(options)
    print(f"\n{sum(verdicts)} of {len(verdicts)} rows meet their target")
