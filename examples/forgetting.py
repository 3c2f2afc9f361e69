"""Proposition 2.1 of Gerencser and Molnar-Saska: the filter forgets its start exponentially fast.

Two filters start from opposite certainties. Whatever they observe, after n steps they are within tau^n in total
variation, where tau is Birkhoff's coefficient of Q. Typical data does better. The rate is not the chain's own,
1 - delta with Doeblin's delta: a run of one symbol keeps these filters apart for much longer than that.
"""

import numpy as np
from matplotlib.figure import Figure

import hmmfast as hf

MODEL = hf.HMM([[0.99, 0.01], [0.5, 0.5]], hf.Categorical([[0.25, 0.75], [0.495, 0.505]]))


def distances(model: hf.HMM, y: np.ndarray) -> np.ndarray:
    """Between the predictive filters that start in the first state and in the last, after 0, 1, ... observations."""
    starts = np.eye(model.n_states)[[0, -1]]
    one, other = (hf.HMM(model.transition, model.emission, start).filter(y).predicted for start in starts)
    return np.abs(one - other).sum(axis=1) / 2


def draw(n_steps: int = 40, n_runs: int = 30) -> Figure:
    report, n = hf.diagnose(MODEL), np.arange(n_steps)
    typical = [distances(MODEL, MODEL.sample(n_steps, seed).observations) for seed in range(n_runs)]

    figure = Figure(layout="constrained")
    ax = figure.add_subplot(yscale="log", xlabel="observations, n", ylabel="total variation between two filters")
    ax.plot(n, np.transpose(typical), color="C0", alpha=0.25)[0].set_label("the model's own data")
    ax.plot(n, distances(MODEL, np.zeros(n_steps)), "C1", label="a run of one symbol")
    ax.plot(n, report.forgetting_bound**n, "k", label=f"the bound, {report.forgetting_bound:.3f}$^n$")
    ax.plot(n, (1 - report.doeblin) ** n, "k:", label=f"Doeblin's rate, {1 - report.doeblin:.2f}$^n$: not a bound")
    ax.set_title("The filter forgets its start")
    ax.legend()
    return figure


if __name__ == "__main__":
    draw().savefig("forgetting.png")
