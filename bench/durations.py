"""Semi-Markov models against R's mhsmm, and a minimum stay against the plain chain.

Usage: python bench/durations.py [SEED] [--only mhsmm|minimum|memory] [--rscript PATH]

mhsmm gets the same law as a table, cut at the window. Its times are those of `predict` inside R, the best of three.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from scipy import stats

import hmmfast as hf
from timing import Run, Table, duration

N_STATES = 5
LENGTH = 20_000

MHSMM = """
suppressMessages(library(mhsmm))
numbers <- function(name) unname(as.matrix(read.table(name)))
means <- c(numbers("means")); n <- length(means); y <- c(numbers("y"))
model <- hsmmspec(rep(1 / n, n), numbers("jumps"), list(mu = means, sigma = rep(1, n)),
                  list(d = numbers("table"), type = "nonparametric"), dnorm.hsmm, mstep = mstep.norm)
data <- structure(list(x = y, N = length(y)), class = "hsmm.data")
call <- function(method) predict(model, data, method, M = nrow(model$sojourn$d))
for (method in c("smoothed", "viterbi")) cat(min(replicate(3, system.time(call(method))[["elapsed"]])), "")
write.table(call("smoothed")$p, "posterior", row.names = FALSE, col.names = FALSE)
"""


def stays_within(window: int, kind: str, rng: np.random.Generator) -> tuple[hf.Emission, np.ndarray]:
    """A law that fills such a window, and its table."""
    lengths = np.arange(window)
    shares = rng.uniform(0.6, 1, (N_STATES, 1))
    if kind == "table":
        table = stats.gamma.pdf(lengths + 1, 3, scale=shares * window / 8)
        return hf.Categorical(table / table.sum(axis=1, keepdims=True)), table
    if kind == "Poisson":
        return hf.Poisson(shares[:, 0] * window / 2), stats.poisson.pmf(lengths, shares * window / 2)
    means = shares * window / 5
    return hf.NegativeBinomial(means[:, 0], 8), stats.nbinom.pmf(lengths, 8, 8 / (8 + means))


def jumps_among(n: int, rng: np.random.Generator) -> np.ndarray:
    weights = rng.uniform(0.5, 1.5, (n, n)) * (1 - np.eye(n))
    return weights / weights.sum(axis=1, keepdims=True)


def mhsmm_times(rscript: str, model: hf.HMM, table: np.ndarray, y: np.ndarray) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        arrays = {
            "y": y,
            "means": model.emission.means,
            "jumps": model.transition,
            "table": table.T / table.sum(axis=1),
        }
        for name, array in arrays.items():
            np.savetxt(Path(folder, name), array)
        printed = subprocess.run([rscript, "-e", MHSMM], cwd=folder, capture_output=True, text=True, check=True).stdout
        assert np.abs(np.loadtxt(Path(folder, "posterior")) - model.smooth(y).posterior).mean() < 1e-3
    return [float(seconds) for seconds in printed.split()]


def against_mhsmm(run: Run) -> None:
    table = Table("5 states, 20,000 steps", "Window, law, spacing", "Call", "mhsmm", "One thread", "All threads")
    for window in (100, 500):
        for kind in ("table", "Poisson", "negative binomial"):
            for spacing in (2, 0.5):
                name = f"{window}, {kind}, {spacing}"
                rng = run.rng(name)
                law, chances = stays_within(window, kind, rng)
                emission = hf.Gaussian(spacing * np.arange(N_STATES), 1)
                model = hf.HMM(jumps_among(N_STATES, rng), emission, np.full(N_STATES, 1 / N_STATES), durations=law)
                y = model.sample(LENGTH, rng).observations
                for call, theirs in zip(
                    ("smooth", "viterbi"), mhsmm_times(run.rscript, model, chances, y), strict=True
                ):
                    ours = run.race({str(own): partial(getattr(model, call), y, workers=own) for own in (1, None)})
                    cells = [f"{duration(seconds)} ({theirs / seconds:.0f}x)" for seconds in ours.values()]
                    table.add(name, call, duration(theirs), *cells)


def minimum_stays(run: Run) -> None:
    minimums = 10, 100, 300, 900, 10_000
    table = Table("viterbi, in plain calls", "States, steps", "Plain", *(f"Minimum {own:,}" for own in minimums))
    for n, length in ((2, 10_000), (2, 1_000_000), (3, 100_000), (5, 20_000), (5, 1_000_000), (20, 100_000)):
        name = f"{n}, {length:,}"
        rng = run.rng(name)
        plain = hf.HMM(0.998 * np.eye(n) + 0.002 * jumps_among(n, rng), hf.Gaussian(np.arange(n), 1))
        y = plain.sample(length, rng).observations
        models = [plain, *(hf.HMM(plain.transition, plain.emission, min_duration=own) for own in minimums)]
        unit, *others = run.race({str(at): partial(own.viterbi, y) for at, own in enumerate(models)}).values()
        table.add(name, duration(unit), *(f"{seconds / unit:.1f}" for seconds in others))


MEMORY = """
import hmmfast as hf
model = hf.HMM([[0, 1], [1, 0]], hf.Gaussian([0, 1], 1), durations=hf.NegativeBinomial([{mean}, {mean}], 4))
y = model.sample(4_000_000, 0).observations
model.{call}(y[:9])
open("/proc/self/clear_refs", "w").write("5")
peak = lambda: int(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
before = peak()
model.{call}(y)
print((peak() - before) * 1024 / len(y))
"""


def memory(run: Run) -> None:
    means = 10, 100, 1000
    table = Table("Bytes a step, with the result: 2 states, 4 million steps", "Call", *(f"Mean {own}" for own in means))
    for call in ("log_likelihood", "smooth", "viterbi", "gradient"):
        programs = [MEMORY.format(mean=mean, call=call) for mean in means]
        table.add(call, *(f"{float(subprocess.check_output([sys.executable, '-c', own])):.1f}" for own in programs))


def main() -> None:
    parser = Run.parser(__doc__)
    parser.add_argument("--rscript", default="Rscript", metavar="PATH", help="of an R that has mhsmm")
    run = parser.parse_args(namespace=Run())
    run.describe([])
    for name, part in {"mhsmm": against_mhsmm, "minimum": minimum_stays, "memory": memory}.items():
        if run.wants(name):
            part(run)


if __name__ == "__main__":
    main()
