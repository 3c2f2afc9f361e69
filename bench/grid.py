"""hmmfast against the fastest peer in each of 27 cells."""

from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

import hmmfast as hf
import peers
from chart import draw
from timing import Run, Table
from workloads import GRID, MODELS, grid_cell

TASKS = "log_likelihood", "viterbi", "smooth"


def our_call(model: hf.HMM, batch: np.ndarray, task: str, workers: int | None) -> Callable[[], Any]:
    lengths = np.full(len(batch), batch.shape[1]) if len(batch) > 1 else None
    return lambda: getattr(model, task)(batch.ravel(), lengths=lengths, workers=workers)


def main(run: Run) -> None:
    run.describe(peers.PACKAGES)
    columns = "N", "Sequences", "Call", "Fastest peer", "hmmfast", "Ratio", "One worker", "Ratio"
    table = Table(f"Nanoseconds a step, on {run.model} models.", *columns)
    ratios: dict[tuple[str, str], list[float]] = {}
    closest: dict[str, float] = {}
    field_for = peers.float32_field if run.float32 else peers.field_for
    for shape in GRID:
        label = f"N={shape[0]}" + (f", {shape[1]:,} sequences" if shape[1] > 1 else "")
        model, batch = grid_cell(shape, run.rng(label), run.model)
        for task in (task for task in TASKS if run.wants(f"{label}, {task}")):
            ours = {"default": our_call(model, batch, task, None), "one": our_call(model, batch, task, 1)}
            field = field_for(run, model, batch, task, ours["default"]())
            best, times = field.final(ours, rounds=5)
            ratios[label, task] = [times[best] / times[name] for name in ours]
            for name, heat in field.heats.items():
                closest[name] = min(closest.get(name, np.inf), times.get(name, heat) / times[best])
            theirs, default, one = (1e9 * times[name] / batch.size for name in (best, *ours))
            cell = model.n_states, f"{len(batch):,} x {batch.shape[1]:,}", f"`{task}`", f"{theirs:,.0f} {best}"
            table.add(*cell, f"{default:,.1f}", f"{theirs / default:.1f}", f"{one:,.1f}", f"{theirs / one:.1f}")
    for name, column in zip(("Default", "One worker"), zip(*ratios.values(), strict=True), strict=False):
        print(f"\n{name}: geometric mean {geometric_mean(column):.1f}x, worst cell {min(column):.1f}x")
    print("\nEach peer's time over the fastest, at best:", ", ".join(f"{name} {x:.1f}" for name, x in closest.items()))
    if run.chart:
        draw({cell: pair[0] for cell, pair in ratios.items()}, run.chart)


if __name__ == "__main__":
    parser = Run.parser(__doc__)
    parser.add_argument("--model", choices=MODELS, default="sticky")
    parser.add_argument("--float32", action="store_true", help="against dynamax in float32")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="such as docs/grid.svg")
    main(parser.parse_args(namespace=Run()))
