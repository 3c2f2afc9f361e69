"""Example 2.1 of Chigansky and Ritov: under Laplace steps, each state stops changing after a finite time.

The best path is always within 1 of the observations. So where y rises by at least 1 twice in a row, the path passes
through the middle observation exactly, and nothing later can move any state up to that one.
"""

import numpy as np
from matplotlib.figure import Figure

from hmmfast import continuous as ct

MODEL = ct.LinearModel(1, 1, ct.Laplace(2), ct.Normal(1), initial=ct.Laplace(2))


def renewals(y: np.ndarray) -> np.ndarray:
    """The times m of the paper's events A_m."""
    rises = np.diff(y) >= 1
    return 1 + np.flatnonzero(rises[:-1] & rises[1:])


def revisions(y: np.ndarray) -> np.ndarray:
    """Entry [n, m]: how far the estimate of state m from y[: n + 1] is from its last estimate. NaN if m > n."""
    table = np.full((len(y), len(y)), np.nan)
    for n in range(len(y)):
        table[n, : n + 1] = MODEL.viterbi(y[: n + 1]).states
    return np.abs(table - table[-1])


def draw(n_steps: int = 60) -> Figure:
    y = MODEL.sample(n_steps, rng=4).observations
    times, changes = renewals(y), revisions(y)

    figure = Figure((8, 6), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True)
    top.plot(y, ".", color="0.5", label="observations")
    top.step(range(n_steps), MODEL.viterbi(y).states, where="mid", label="best path")
    top.plot(times, y[times], "o", label="$A_m$: the path is pinned")
    top.set_title("Laplace steps settle exactly")
    top.legend()
    bottom.bar(range(n_steps), (changes > 1e-12).sum(axis=0))
    bottom.set(xlabel="time, m", ylabel="times that state m is revised")
    bottom.yaxis.get_major_locator().set_params(integer=True)
    return figure


if __name__ == "__main__":
    draw().savefig("laplace_steps.png")
