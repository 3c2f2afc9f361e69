"""One recursive pass, and one EM iteration, against hmmlearn's scaled EM. Usage: python bench/learning.py [SEED]"""

import sys
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean

import numpy as np

import hmmfast as hf
from hosts import hmmlearn_model
from timing import describe_machine, race
from workloads import GRID, grid_cell, learnable_model

N_ITERATIONS = 6


def their_iteration(model: hf.HMM, y: np.ndarray, lengths: np.ndarray | None = None) -> Callable[[], object]:
    """One E-step and M-step, without the checks and the set-up of `fit`."""

    def iterate() -> None:
        peer = hmmlearn_model(model)
        with np.errstate(invalid="ignore"):  # it divides by zero for a state that the data misses
            peer._do_mstep(peer._do_estep(y.reshape(-1, 1), lengths)[0])

    return iterate


def one_pass(n: int, family: str, y: np.ndarray) -> hf.HMM:
    estimator = hf.RecursiveEstimator(n, family=family)
    estimator.update(y)
    return estimator.model


def passes(rng: np.random.Generator) -> None:
    print("\n| Family | N | Stay | hmmlearn's iteration, ms | One pass, ms | Iterations |", "|---" * 6 + "|", sep="\n")
    for family in ("gaussian", "poisson", "categorical"):
        for n in (3, 6, 20):
            for stay in (0.8, 0.98, 0.999):
                truth = learnable_model(family, n, stay, rng)
                y = truth.sample(100_000, rng).observations
                times = race({"ours": partial(one_pass, n, family, y), "theirs": their_iteration(truth, y)}, rounds=3)
                ours, theirs = 1e3 * times["ours"], 1e3 * times["theirs"]
                print(f"| {family} | {n} | {stay} | {theirs:.1f} | {ours:.1f} | {ours / theirs:.2f} |", flush=True)


def iterations(rng: np.random.Generator) -> None:
    print("\n| N | Sequences | hmmlearn, ns a step | hmmfast | Ratio |", "|---" * 5 + "|", sep="\n")
    ratios = []
    for shape in GRID:
        model, batch = grid_cell(shape, rng)
        y, lengths = batch.ravel(), np.full(len(batch), batch.shape[1])
        ours = partial(hf.fit, y, model, lengths=lengths, initial="free", max_iter=N_ITERATIONS, tol=0)
        history = ours().history
        np.testing.assert_allclose(history[0], hmmlearn_model(model).score(y[:, None], lengths), rtol=1e-9)
        times = race({"ours": ours, "theirs": their_iteration(model, y, lengths)}, rounds=3)
        ours_each, theirs = 1e9 * times["ours"] / len(history) / len(y), 1e9 * times["theirs"] / len(y)
        ratios.append(theirs / ours_each)
        size = f"{len(batch):,} x {batch.shape[1]:,}"
        print(f"| {model.n_states} | {size} | {theirs:,.0f} | {ours_each:,.1f} | {ratios[-1]:.1f} |", flush=True)
    print(f"\nGeometric mean {geometric_mean(ratios):.1f}x")


if __name__ == "__main__":
    generator = np.random.default_rng(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
    print(describe_machine(["hmmlearn"]))
    passes(generator)
    iterations(generator)
