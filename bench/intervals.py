"""How often 95% intervals hold the truth, in series simulated from known models.

Usage: python bench/intervals.py [REPLICATES]
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import hmmfast as hf

STICKY = [[0.95, 0.05], [0.1, 0.9]]
LEAVING = hf.Linear([[0, -2.5], [-1.5, 0]], [[[0], [-0.5]], [[1], [0]]], on=["x"])


class Case(NamedTuple):
    truth: hf.HMM
    length: int
    function: Callable[[hf.HMM], Any]
    """What is derived."""


def mean_stays(model: hf.HMM) -> Any:
    return model.mean_durations


def correlations(model: hf.HMM) -> Any:
    matrices = model.emission.covariances
    return matrices[:, 0, 1] / np.sqrt(matrices[:, 0, 0] * matrices[:, 1, 1])


CASES = {
    "Gaussian; mean stays": Case(hf.HMM(STICKY, hf.Gaussian([0, 2], [1, 1.5])), 1000, mean_stays),
    "The fed funds model; mean stays": Case(
        hf.HMM([[0.982, 0.018], [0.05, 0.95]], hf.Gaussian([3.7, 9.6], 4.4)), 226, mean_stays
    ),
    "Three Poisson states, with rare moves; the stationary law": Case(
        hf.HMM([[0.95, 0.048, 0.002], [0.05, 0.9, 0.05], [0.003, 0.097, 0.9]], hf.Poisson([2, 8, 20])),
        1000,
        lambda model: model.initial,
    ),
    "Correlated columns; correlations": Case(
        hf.HMM(STICKY, hf.MultivariateGaussian([[0, 0], [2, -1]], [[[1, 0.98], [0.98, 1]], [[1, -0.3], [-0.3, 2]]])),
        500,
        correlations,
    ),
    "Steps and angles, with an input; the matrix at three inputs": Case(
        hf.HMM(
            LEAVING,
            hf.Independent(hf.ZeroInflated([0.05, 0.01], hf.Gamma([0.3, 3], [1, 2])), hf.VonMises([2, 0], [1, 2])),
        ),
        1000,
        lambda model: model.transition_at({"x": [-2, 0, 2]})[:, :, 0],
    ),
    "Switching regression; the difference of slopes": Case(
        hf.HMM(STICKY, hf.Gaussian(hf.Linear([0, 2], [[1], [-0.5]], on=["x"]), 1)),
        500,
        lambda model: np.diff(model.emission.means.slopes[:, 0]),
    ),
    "Hamilton's model; mean stays": Case(hf.HMM(STICKY, hf.Hamilton([0, 3], [0.4, -0.2], 1)), 500, mean_stays),
    "Uneven times; mean stays": Case(
        hf.HMM(hf.Rates([[-0.1, 0.1], [0.2, -0.2]], on="time"), hf.Gaussian([0, 3], 1)),
        1000,
        mean_stays,
    ),
    "Negative binomial durations; mean stays": Case(
        hf.HMM([[0, 1], [1, 0]], hf.Gaussian([0, 2], 1), durations=hf.NegativeBinomial([20, 8], [6, 3])),
        2000,
        mean_stays,
    ),
}


def hits(case: Case, n_replicates: int) -> tuple[Any, Any]:
    """(replicates, quantities), for the parameters and for what is derived. Each fit starts from the truth."""
    truth = case.truth
    true_values = truth.parameters, np.ravel(case.function(truth))
    found: tuple[list[Any], list[Any]] = [], []
    for seed in range(n_replicates):
        rng = np.random.default_rng(seed)
        columns = {"x": rng.normal(size=case.length), "time": rng.exponential(size=case.length).cumsum()}
        inputs = columns if truth.core.reader.inputs.keys else None
        y = truth.sample(case.length, rng, inputs=inputs).observations
        result = hf.fit(y, truth, inputs=inputs, initial="stationary")
        for own, table, values in zip(
            found, (result.to_frame(), result.derive(case.function)), true_values, strict=True
        ):
            own.append((np.ravel(table.lower) <= values) & (values <= np.ravel(table.upper)))
    return np.array(found[0]), np.array(found[1])


def main() -> None:
    n_replicates = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    print("| Model; what is derived | Steps | Parameters | Derived |\n|---|---|---|---|")
    for name, case in CASES.items():
        shares = [100 * own.mean(axis=0) for own in hits(case, n_replicates)]
        cells = [f"{own.mean():.1f}% ({own.min():.1f} to {own.max():.1f})" for own in shares]
        print(f"| {name} | {case.length:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
