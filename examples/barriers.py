"""Section 2 of Chigansky and Ritov: barriers pin the Viterbi path, and make it regenerative.

An observation in the set D_i puts the best path in state i, whatever comes before or after. The times at which that
happens while the hidden chain is in i too cut the path into independent cycles, each of which can be decoded alone.
"""

from itertools import pairwise

import numpy as np
from matplotlib.figure import Figure

import hmmfast as hf

MODEL = hf.HMM([[0.85, 0.15], [0.25, 0.75]], hf.Gaussian([0, 2], 1))


def decode_cycles(y: np.ndarray, times: np.ndarray, state: int) -> np.ndarray:
    """The path after the first of these barriers for `state` and up to the last, with no cycle seeing another."""
    renewed = hf.HMM(MODEL.transition, MODEL.emission, initial=MODEL.transition[state])
    return renewed.viterbi([y[first + 1 : last + 1] for first, last in pairwise(times)]).states


def draw(n_steps: int = 100_000, n_shown: int = 120) -> Figure:
    y, hidden = MODEL.sample(n_steps, rng=3)
    report, means = hf.settling(MODEL, y), MODEL.emission.means
    times, shown = report.regeneration_times(1, hidden), np.arange(n_shown)

    figure = Figure((9, 6.5), layout="constrained")
    axes = figure.subplot_mosaic([["path", "path"], ["cycles", "lags"]])
    ax = axes["path"]
    ax.plot(y[shown], ".", color="0.6", label="observations")
    ax.step(shown, means[MODEL.viterbi(y).states[shown]], "k", where="mid", label="mean on the best path")
    for state in 0, 1:
        pinned = shown[report.barriers[shown] == state]
        ax.plot(pinned, y[pinned], "o", label=f"barriers for state {state}")
    ax.vlines(times[times < n_shown], -3, 5, "C1", ":", label="regeneration")
    ax.set(title="Barriers pin the path", xlabel="time", ylim=(-3, 6.5))
    ax.legend(ncols=5, fontsize="small", loc="upper center")

    lengths = np.diff(times)
    axes["cycles"].plot(lengths[:-1], lengths[1:], ".", alpha=0.2)
    correlation = np.corrcoef(lengths[:-1], lengths[1:])[0, 1]
    axes["cycles"].set(title=f"Cycles: correlation {correlation:.3f}", xlabel="a cycle's length", ylabel="the next's")

    barriers = report.barrier_times
    waits = barriers[barriers.searchsorted(np.arange(barriers[-1]))] - np.arange(barriers[-1])
    for label, lags in ("for the next barrier", waits), ("for the survivors to merge", report.lags):
        axes["lags"].semilogy(np.bincount(lags) / len(lags), ".-", label=label)
    axes["lags"].set(title="A decoder need not wait for a barrier", xlabel="steps waited", ylabel="share of states")
    axes["lags"].legend()
    return figure


if __name__ == "__main__":
    draw().savefig("barriers.png")
