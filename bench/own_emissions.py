"""Emissions written in Python, against logpdf for each state and then hmmlearn. Usage: python bench/own_emissions.py"""

import time
from functools import partial
from typing import Any

import numpy as np
from hmmlearn.base import BaseHMM
from scipy import stats

import hmmfast as hf
from timing import describe_machine, race

SIZES = (2, 1000), (3, 1_000_000), (16, 100_000)


def parameters(n: int) -> dict[str, dict[str, Any]]:
    spread = np.linspace(0, 1, n)
    return {
        "gamma": {"a": 1.5 + 4 * spread, "scale": 1 + n * spread},
        "vonmises": {"kappa": 2 + 4 * spread, "loc": 4 * spread - 2},
        "t": {"df": 3 + 4 * spread, "loc": 2 * n * spread, "scale": 1 + spread},
        "nbinom": {"n": 2 + 8 * n * spread, "p": np.full(n, 0.4)},
        "weibull_min": {"c": 1 + 3 * spread, "scale": 1 + 3 * n * spread},
    }


class ByState(BaseHMM):
    """hmmlearn's way to add a family, in its faster mode."""

    def __init__(self, model: hf.HMM, densities: list[Any]) -> None:
        super().__init__(model.n_states, implementation="scaling")
        self.startprob_, self.transmat_, self.densities = model.initial.copy(), model.transition.copy(), densities

    def _compute_log_likelihood(self, y: np.ndarray) -> np.ndarray:
        return np.column_stack([density(y[:, 0]) for density in self.densities])


class Laplace(hf.Emission):
    def __init__(self, centres: np.ndarray) -> None:
        self.centres = centres

    def log_density(self, y: np.ndarray) -> np.ndarray:
        return -np.abs(y[:, None] - self.centres) - np.log(2)


def chain(n: int) -> np.ndarray:
    return 0.9 * np.eye(n) + 0.1 / n


def compare(name: str, model: hf.HMM, densities: list[Any], y: np.ndarray) -> None:
    peer, cells = ByState(model, densities), []
    np.testing.assert_allclose(model.log_likelihood(y), peer.score(y[:, None]), rtol=1e-9)
    for ours, theirs in (
        (model.log_likelihood, peer.score),
        (model.viterbi, peer.decode),
        (model.smooth, peer.predict_proba),
    ):
        times = race({"ours": partial(ours, y), "theirs": partial(theirs, y[:, None])}, rounds=3)
        cells.append(f"{1e9 * times['ours'] / len(y):.1f} ({times['theirs'] / times['ours']:.1f}x)")
    print(f"| {name} | {model.n_states} | {len(y):,} |", " | ".join(cells), "|", flush=True)


def inference(rng: np.random.Generator) -> None:
    print("\nns a step\n\n| Family | N | T | log_likelihood | viterbi | smooth |", "|---" * 6 + "|", sep="\n")
    for n, length in SIZES:
        for name, given in parameters(n).items():
            family, model = getattr(stats, name), hf.HMM(chain(n), hf.Distribution(name, **given))
            density = getattr(family, "logpmf", None) or family.logpdf
            densities = [partial(density, **{key: value[i] for key, value in given.items()}) for i in range(n)]
            compare(name, model, densities, model.sample(length, rng).observations)
        centres = 3.0 * np.arange(n)
        y = hf.HMM(chain(n), hf.Gaussian(centres, 2)).sample(length, rng).observations
        densities = [lambda y, centre=centre: -np.abs(y - centre) - np.log(2) for centre in centres]
        compare("a subclass", hf.HMM(chain(n), Laplace(centres)), densities, y)


def composition(rng: np.random.Generator) -> None:
    print("\n| N | Gaussian of three columns, ns a step | Independent of three |", "|---" * 3 + "|", sep="\n")
    for n, length in SIZES[1:]:
        means = np.arange(3.0 * n).reshape(n, 3)
        whole = hf.HMM(chain(n), hf.Gaussian(means, 1))
        parts = hf.HMM(chain(n), hf.Independent(*(hf.Gaussian(column, 1) for column in means.T)))
        y = whole.sample(length, rng).observations
        times = race({"whole": partial(whole.log_likelihood, y), "parts": partial(parts.log_likelihood, y)})
        print(f"| {n} |", " | ".join(f"{1e9 * seconds / length:.1f}" for seconds in times.values()), "|")


def fits(rng: np.random.Generator) -> None:
    print("\n| Family | N | T | fit, s | Passes | standard_errors, s |", "|---" * 6 + "|", sep="\n")
    for n, length in (2, 1000), (3, 100_000):
        for name, given in parameters(n).items():
            truth = hf.HMM(chain(n), hf.Distribution(name, **given))
            y, start = truth.sample(length, rng).observations, truth.with_parameters(0.8 * truth.parameters)
            began = time.perf_counter()
            result = hf.fit(y, start, progress=False)
            fitted = time.perf_counter()
            result.standard_errors()
            assert result.converged and result.log_likelihood > truth.log_likelihood(y)
            times = f"{fitted - began:.3f} | {len(result.history)} | {time.perf_counter() - fitted:.3f}"
            print(f"| {name} | {n} | {length:,} | {times} |", flush=True)


if __name__ == "__main__":
    print(describe_machine(["scipy", "hmmlearn"]))
    generator = np.random.default_rng(0)
    inference(generator)
    composition(generator)
    fits(generator)
