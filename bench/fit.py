"""A whole default `fit` against one start of hmmlearn that is run to convergence in its scaled mode."""

import logging
import warnings
from functools import partial
from statistics import geometric_mean, median

import numpy as np
from hmmlearn.hmm import GaussianHMM

import hmmfast as hf
from timing import Run, Table, duration
from workloads import sticky_chain

# States, steps and columns.
SHAPES = [
    (2, 300, 1),
    (3, 400, 1),
    (4, 700, 3),
    (3, 2_500, 1),
    (6, 3_000, 1),
    (7, 2_000, 60),
    (4, 1_500, 768),
    (5, 15_000, 2),
    (2, 100_000, 1),
    (10, 80_000, 6),
]
SPACINGS = {"separated": 4.0, "close": 1.8}  # deviations between neighbouring states, over all columns together
N_PEER_STARTS = 3


def drawn(shape: tuple[int, int, int], spacing: float, rng: np.random.Generator) -> tuple[hf.HMM, np.ndarray]:
    """In units of about one deviation, which hmmlearn's priors assume."""
    n, length, n_columns = shape
    if n_columns == 1:
        means = spacing * np.cumsum(rng.uniform(0.8, 1.2, (n, 1)), axis=0)
    else:
        means = rng.standard_normal((n, n_columns))
        distances = np.linalg.norm(means[:, None] - means, axis=2) + np.diag(np.full(n, np.inf))
        means *= spacing * max(1, n_columns**0.25 / 2) / np.median(distances.min(axis=1))
    emission = hf.Gaussian(means, rng.uniform(0.7, 1.3, means.shape))
    truth = hf.HMM(sticky_chain(n, rng.uniform(0.88, 0.97), rng), emission)
    return truth, truth.sample(int(length * rng.uniform(1, 1.2)), rng).observations


def peer_fit(y: np.ndarray, n: int, seed: int) -> float:
    """With its default tolerance of 0.01 nats, where ours is 1e-7."""
    with warnings.catch_warnings(action="ignore"):
        peer = GaussianHMM(n, n_iter=1000, random_state=seed, implementation="scaling" if y.shape[1] < 300 else "log")
        return peer.fit(y).monitor_.history[-1]


def main(run: Run) -> None:
    logging.disable(logging.WARNING)
    run.describe(["hmmlearn"])
    title = (
        f"hmmlearn's time is the median of {N_PEER_STARTS} starts; with hundreds of columns its scaled mode "
        "underflows, so it runs in logarithms. The last columns are our lead in nats over its best start, and over a "
        "climb from the true model."
    )
    table = Table(
        title, "States, steps, columns", "Data", "hmmlearn", "hmmfast", "Ratio", "Over its best", "Over truth"
    )
    ratios = []
    for shape in SHAPES:
        for kind, spacing in SPACINGS.items():
            if not run.wants(name := f"{shape}, {kind}"):
                continue
            truth, y = drawn(shape, spacing, run.rng(name))
            n = truth.n_states
            starts = {f"start {seed}": partial(peer_fit, y, n, seed) for seed in range(N_PEER_STARTS)}
            times = run.race({"ours": partial(hf.fit, y, n), **starts}, rounds=3 if y.size < 10_000 else 1)
            theirs = median(times[start] for start in starts)
            ratios.append(theirs / times["ours"])
            height = hf.fit(y, n, initial="free").log_likelihood
            rivals = max(start() for start in starts.values()), hf.fit(y, truth, initial="free").log_likelihood
            figures = duration(theirs), duration(times["ours"]), f"{ratios[-1]:.1f}"
            table.add(f"{n}, {len(y):,}, {y.shape[1]}", kind, *figures, *(f"{height - x:.2f}" for x in rivals))
    print(f"\nGeometric mean {geometric_mean(ratios):.1f}x, worst {min(ratios):.1f}x")


if __name__ == "__main__":
    main(Run.parser(__doc__).parse_args(namespace=Run()))
