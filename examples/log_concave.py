"""Example 3.1 and Theorem 3.1 of Chigansky and Ritov: under log-concave noise, the best path has a limit.

Steps have density proportional to exp(-|x|^(2 + delta)), and observation noise to exp(-x^2 (1 + |x|)). The theorem
has the first state converge faster than any power of n. Given a bound on y, a decoder can certify when it has.
"""

import numpy as np
from matplotlib.figure import Figure

from hmmfast import continuous as ct

TOLERANCE = 1e-9


def model_with(delta: float) -> ct.LinearModel:
    steps = ct.PowerExponential(2 + delta)
    return ct.LinearModel(0.9, 1, steps, ct.LightTailedNormal(c=1, power=1), initial=steps)


def errors(model: ct.LinearModel, y: np.ndarray) -> np.ndarray:
    """How far the estimate of the first state from 1, 2, ... observations is from its estimate from all of them."""
    estimates = np.array([model.viterbi(y[: n + 1]).states[0] for n in range(len(y))])
    return np.abs(estimates - estimates[-1])


def certified_at(model: ct.LinearModel, y: np.ndarray) -> int:
    """The number of observations after which a decoder gives out the first state."""
    decoder = ct.Decoder(model, TOLERANCE, observation_bound=10)
    return next(n for n, value in enumerate(y, 1) if len(decoder.update(value)))


def draw(n_runs: int = 10) -> Figure:
    figure, n = Figure((10, 4), layout="constrained"), np.arange(1, 61)
    axes = figure.subplots(1, 3, sharey=True)
    for ax, delta in zip(axes, (0, 0.5, 2), strict=True):
        model = model_with(delta)
        runs = [model.sample(len(n), seed).observations for seed in range(n_runs)]
        ax.semilogy(n, np.transpose([errors(model, y) for y in runs]), color="C0", alpha=0.4)
        ax.axhline(TOLERANCE, color="k", linestyle=":", label="the decoder's tolerance")
        ax.plot(
            [certified_at(model, y) for y in runs], [TOLERANCE] * n_runs, "oC1", label="when it certifies the state"
        )
        ax.set(title=f"δ = {delta}", xlabel="observations, n", xlim=(0, 35), ylim=(1e-14, 10))
    axes[0].set_ylabel("distance of the first state from its limit")
    axes[-1].legend()
    figure.suptitle("Log-concave noise: the path converges")
    return figure


if __name__ == "__main__":
    draw().savefig("log_concave.png")
