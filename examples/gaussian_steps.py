"""Example 2.2 of Chigansky and Ritov: under normal steps, each state has a limit that it never reaches.

The best path is the Kalman smoother's mean, a linear map of all the observations. Observation n moves the first state
by its surprise times a weight, and the weights shrink by (3 - sqrt 5) / 2 a step without ever being zero.
"""

import numpy as np
from matplotlib.figure import Figure

from hmmfast import continuous as ct

MODEL = ct.LinearModel(1, 1, ct.Normal(1), ct.Normal(1), initial=ct.Normal(1))
RATE = (3 - np.sqrt(5)) / 2


def revisions(y: np.ndarray) -> np.ndarray:
    """The change that each observation makes to the estimate of the first state."""
    return np.diff([MODEL.viterbi(y[: n + 1]).states[0] for n in range(len(y))], prepend=0)


def draw(n_steps: int = 30, n_runs: int = 20) -> Figure:
    n = np.arange(1, n_steps + 1)
    changes = [revisions(MODEL.sample(n_steps, seed).observations) for seed in range(n_runs)]

    figure = Figure(layout="constrained")
    ax = figure.add_subplot(yscale="log", xlabel="observation, n", ylabel="change in the first state")
    ax.plot(n, np.abs(changes).T, color="C0", alpha=0.3)[0].set_label("the model's own data")
    ax.plot(n, RATE ** (n - 1), "k", label=r"$((3 - \sqrt{5}) / 2)^{n - 1}$")
    ax.set_title("Normal steps converge, but never settle")
    ax.legend()
    return figure


if __name__ == "__main__":
    draw().savefig("gaussian_steps.png")
