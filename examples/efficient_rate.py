"""Theorem 6.3 of Gerencser and Molnar-Saska, and a rate for it: recursive estimates converge to the truth.

The error is measured by the Fisher information I of one observation, as e = (theta - truth)' I (theta - truth) / r.
An efficient estimator has a mean of 1 / n. Gauss-Newton steps keep that rate, and their gain of 2 / n costs a factor
of 4 / 3. The paper's plain steps converge too, but more slowly, since an eigenvalue of I is under 1 / 2.
"""

import numpy as np
from matplotlib.figure import Figure

import hmmfast as hf

TRUTH = hf.HMM([[0.9, 0.1], [0.2, 0.8]], hf.Poisson([3, 8]))
START = TRUTH.with_parameters([0.15, 0.15, 2.5, 9])


def mean_errors(method: str, times: np.ndarray, n_runs: int) -> np.ndarray:
    """The mean of e after each of these numbers of observations."""
    information, total = hf.diagnose(TRUTH).fisher_information, np.zeros(len(times))
    for seed in range(n_runs):
        estimator, y = hf.RecursiveEstimator(START, method=method), TRUTH.sample(times[-1], seed).observations
        for k, chunk in enumerate(np.split(y, times[:-1])):
            estimator.update(chunk)
            error = estimator.model.parameters - TRUTH.parameters
            total[k] += error @ information @ error / len(error)
    return total / n_runs


def draw(n_steps: int = 300_000, n_runs: int = 40) -> Figure:
    n = np.geomspace(1000, n_steps, 13).astype(int)
    figure = Figure(layout="constrained")
    ax = figure.add_subplot(xlabel="observations, n", ylabel=f"squared error, mean of {n_runs} runs")
    ax.loglog(n, mean_errors("gradient", n, n_runs), "s-", color="C1", label="the paper's steps, gain 1 / (n + 1000)")
    ax.loglog(n, mean_errors("newton", n, n_runs), "o-", color="C0", label="Gauss-Newton steps")
    ax.loglog(n, 4 / 3 / n, "k:", label="4 / 3n")
    ax.loglog(n, 1 / n, "k", label="the Cramér-Rao bound, 1 / n")
    ax.set_title("One pass converges at the efficient rate")
    ax.legend()
    return figure


if __name__ == "__main__":
    draw().savefig("efficient_rate.png")
