"""How close one pass of RecursiveEstimator comes to the batch maximum, and how often its intervals cover.

Usage: python bench/one_pass.py [SEED] [RUNS]
"""

import itertools
import sys

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import hmmfast as hf
from workloads import learnable_model

LENGTH = 100_000


def renumbered(truth: hf.HMM, estimate: hf.HMM) -> hf.HMM:
    """Categorical states can have nearly equal means, and so come back in another order."""
    if not isinstance(truth.emission, hf.Categorical):
        return truth
    order = linear_sum_assignment(cdist(estimate.emission.probs, truth.emission.probs))[1]
    return hf.HMM(truth.transition[order][:, order], hf.Categorical(truth.emission.probs[order]))


def one_run(family: str, n: int, stay: float, rng: np.random.Generator) -> tuple[float, np.ndarray]:
    """The shortfall in nats for each parameter, and which 95% intervals hold the truth."""
    truth = learnable_model(family, n, stay, rng)
    y = truth.sample(LENGTH, rng).observations
    estimator = hf.RecursiveEstimator(n, family=family)
    estimator.update(y)
    model = estimator.model
    maximum = max(hf.fit(y, start, tol=1e-3, max_iter=300).log_likelihood for start in (truth, model))
    shortfall = (maximum - model.log_likelihood(y)) / len(truth.parameters)
    return shortfall, np.abs(
        model.parameters - renumbered(truth, model).parameters
    ) <= 1.96 * estimator.standard_errors()


def main(seed: int = 0, n_runs: int = 20) -> None:
    print("| Family | N | Stay | Within r nats | Median shortfall / r | Coverage |", "|---" * 6 + "|", sep="\n")
    n_within, fewest, covered = 0, n_runs, []
    cells = list(itertools.product(("gaussian", "poisson", "categorical"), (2, 3, 5, 7, 10), (0.8, 0.98, 0.999)))
    for cell, (family, n, stay) in enumerate(cells):
        runs = [one_run(family, n, stay, np.random.default_rng([seed, cell, run])) for run in range(n_runs)]
        shortfalls, covers = (np.array(column) for column in zip(*runs, strict=True))
        within = int((shortfalls <= 1).sum())
        n_within, fewest, covered = n_within + within, min(fewest, within), [*covered, covers.mean()]
        print(f"| {family} | {n} | {stay} | {within} | {np.median(shortfalls):.2f} | {covers.mean():.3f} |", flush=True)
    print(f"\n{n_within} of {n_runs * len(cells)} within r nats, and at least {fewest} of {n_runs} in each cell")
    print(f"Coverage: mean {np.mean(covered):.3f}, from {min(covered):.3f} to {max(covered):.3f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
