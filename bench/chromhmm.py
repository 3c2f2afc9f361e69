"""Against ChromHMM on its own sample data: python bench/chromhmm.py [--data FOLDER] [--cpu]

It needs the `ChromHMM` command and the folder SAMPLEDATA_HG18, which Debian has as chromhmm and chromhmm-example.
An iteration is timed as the difference between a longer and a shorter run from the same start, so that reading the
files and the compiling of Java do not count.
"""

import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

import hmmfast as hf
from timing import Run, Table, duration

N_STATES = 10
SHORT, LONG = 4, 24
QUIETLY = ["-d", "-1", "-nobed", "-holdcolumnorder", "-nobrowser", "-noenrich", "-noimage", "-noautoopen"]


def clock(run: Run) -> float:
    """CPU time includes that of the processes that have ended."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return run.clock() + run.cpu * (children.ru_utime + children.ru_stime)


def timed(run: Run, call: Callable[..., object], *arguments: object) -> float:
    start = clock(run)
    call(*arguments)
    return clock(run) - start


def command(*words: object) -> None:
    subprocess.run(list(map(str, words)), check=True, stdout=subprocess.DEVNULL)


def saved_model(folder: Path) -> hf.HMM:
    """From the tables that ChromHMM has written, with -holdcolumnorder."""
    transition, probs = (
        np.loadtxt(folder / f"{name}_{N_STATES}.txt", skiprows=1)[:, 1:] for name in ("transitions", "emissions")
    )
    return hf.HMM(transition, hf.Bernoulli(probs), np.full(N_STATES, 1 / N_STATES))


def compare_iterations(run: Run, data: Path, marks: list[np.ndarray], out: Path) -> None:
    def theirs(n_iterations: int, workers: int) -> None:
        threads = ["-p", workers] if workers > 1 else []
        command("ChromHMM", "LearnModel", *threads, "-r", n_iterations, *QUIETLY, data, out, N_STATES, "hg18")

    def ours(n_iterations: int, workers: int) -> None:
        result = hf.fit(marks, start, max_iter=n_iterations, tol=0, workers=workers, progress=False)
        assert len(result.history) == n_iterations, result.reason

    theirs(1, 1)
    start = saved_model(out)
    table = Table("One iteration of EM", "Threads", "hmmfast", "ChromHMM", "Ratio")
    for workers in sorted({1, hf.info().workers}):
        best = np.full((2, 2), np.inf)
        for _ in range(2 if run.cpu else 3):
            taken = [[timed(run, learn, count, workers) for count in (SHORT, LONG)] for learn in (ours, theirs)]
            best = np.minimum(best, taken)
        own, peer = (best[:, 1] - best[:, 0]) / (LONG - SHORT)
        table.add(workers, duration(own), duration(peer), f"{peer / own:.1f}x")


def compare_commands(run: Run, data: Path, files: list[Path], marks: list[np.ndarray], out: Path) -> None:
    """Each with its own starts and its own rule for stopping. Both models are judged from a uniform first state."""
    table = Table("From files to BED", "Command", "Time", "Log-likelihood")
    options = ["--states", N_STATES, "--family", "bernoulli", "-o", out / "calls.bed", "--save-model", out / "m.json"]
    seconds = timed(run, command, sys.executable, "-m", "hmmfast", "segment", *files, *options)
    model = hf.load(out / "m.json")
    model = hf.HMM(model.transition, model.emission, np.full(N_STATES, 1 / N_STATES))
    table.add("hmmfast segment", duration(seconds), f"{model.log_likelihood(marks):,.1f}")
    seconds = timed(run, command, "ChromHMM", "LearnModel", "-p", 0, *QUIETLY[3:], data, out, N_STATES, "hg18")
    table.add("ChromHMM LearnModel -p 0", duration(seconds), f"{saved_model(out).log_likelihood(marks):,.1f}")


def main() -> None:
    parser = Run.parser(__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/doc/chromhmm/examples/SAMPLEDATA_HG18"))
    run = parser.parse_args(namespace=Run())
    run.describe(["pyarrow"])
    files = sorted(run.data.glob("*_binary*"))
    marks = [np.loadtxt(file, np.float32, skiprows=2) for file in files]
    marks = [np.where(part == 2, np.nan, part) for part in marks]
    print(f"{sum(map(len, marks)):,} bins, {marks[0].shape[1]} marks, {N_STATES} states")
    with tempfile.TemporaryDirectory() as out:
        if run.wants("iteration"):
            compare_iterations(run, run.data, marks, Path(out))
        if run.wants("command"):
            compare_commands(run, run.data, files, marks, Path(out))


if __name__ == "__main__":
    main()
