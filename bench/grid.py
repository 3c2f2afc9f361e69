"""hmmfast against the fastest peer in each of 27 cells. Usage: python bench/grid.py [SEED]"""

import sys
from collections.abc import Callable
from statistics import geometric_mean
from typing import Any

import numpy as np

import hmmfast as hf
import peers
from timing import describe_machine, race
from workloads import GRID, grid_cell

TASKS = {"log_likelihood": None, "viterbi": "states", "smooth": "posterior"}


def our_call(model: hf.HMM, batch: np.ndarray, task: str, workers: int | None) -> Callable[[], Any]:
    lengths = np.full(len(batch), batch.shape[1]) if len(batch) > 1 else None
    return lambda: getattr(model, task)(batch.ravel(), lengths=lengths, workers=workers)


def check_agreement(task: str, ours: Any, theirs: Any, name: str) -> None:
    if task == "log_likelihood":
        np.testing.assert_allclose(np.sum(theirs), ours, rtol=1e-9, err_msg=name)
    else:
        expected = getattr(ours, TASKS[task])
        np.testing.assert_allclose(np.reshape(theirs, expected.shape), expected, rtol=0, atol=1e-7, err_msg=name)


def main(seed: int) -> None:
    print(describe_machine(peers.PACKAGES), f"seed {seed}; nanoseconds a step", sep="\n", end="\n\n")
    print("| N | Sequences | Call | Fastest peer | hmmfast | Ratio | One worker | Ratio |", "|---" * 8 + "|", sep="\n")
    rng, ratios = np.random.default_rng(seed), []
    for shape in GRID:
        model, batch = grid_cell(shape, rng)
        available = peers.all_calls(model, batch)
        for task in TASKS:
            ours = {"default": our_call(model, batch, task, None), "one": our_call(model, batch, task, 1)}
            rivals = {name: calls[task] for name, calls in available.items() if task in calls}
            expected = ours["default"]()
            for name, call in rivals.items():
                check_agreement(task, expected, call(), name)
            heats = race(rivals, rounds=1)
            finalists = {name: rivals[name] for name in heats if heats[name] < 2 * min(heats.values())}
            times = {name: 1e9 * seconds / batch.size for name, seconds in race(ours | finalists).items()}
            best = min(finalists, key=times.__getitem__)
            ratios.append([times[best] / times[name] for name in ours])
            print(
                f"| {model.n_states} | {len(batch):,} x {batch.shape[1]:,} | `{task}` | {times[best]:,.0f} {best} "
                f"| {times['default']:,.1f} | {ratios[-1][0]:.1f} | {times['one']:,.1f} | {ratios[-1][1]:.1f} |",
                flush=True,
            )
    for name, column in zip(("Default", "One worker"), zip(*ratios, strict=True), strict=True):
        print(f"\n{name}: geometric mean {geometric_mean(column):.1f}x, worst cell {min(column):.1f}x")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
