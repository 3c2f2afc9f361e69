"""The time to draw and save each picture of ten million steps."""

import io

import numpy as np
import pandas as pd
from matplotlib import pyplot
from matplotlib.axes import Axes

import hmmfast as hf
from hmmfast.learning.recursive import Trace
from timing import describe_machine, race

LENGTH = 10**7


def save(ax: Axes) -> None:
    ax.figure.savefig(io.BytesIO(), format="png")
    pyplot.close("all")


def main() -> None:
    pyplot.switch_backend("agg")
    print(describe_machine(["matplotlib"]))
    model = hf.HMM(0.999 * np.eye(3) + 0.001 / 3, hf.Gaussian([0, 2, 4], 1))
    y = pd.Series(model.sample(LENGTH, 0).observations, pd.date_range("2020", periods=LENGTH, freq="s"))
    path, smoothed = model.viterbi(y), model.smooth(y)
    restless = np.random.default_rng(0).integers(20, size=LENGTH)
    trace = Trace(np.arange(1, LENGTH + 1), smoothed.posterior.cumsum(axis=0))
    pictures = {
        "series, 3 states": lambda: save(hf.plot.series(y, path)),
        "series, 20 states that change at every step": lambda: save(hf.plot.series(y, restless)),
        "posterior, 3 states": lambda: save(hf.plot.posterior(smoothed)),
        "trace, 3 parameters": lambda: save(hf.plot.trace(trace)),
    }
    for name, seconds in race(pictures, rounds=2).items():
        print(f"| {name} | {seconds:.2f} s |")


if __name__ == "__main__":
    main()
