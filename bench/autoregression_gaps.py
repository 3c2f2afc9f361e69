"""How far missing values move an autoregression's fit. Usage: python bench/autoregression_gaps.py

Each entry is the largest change from the fit to the complete series: in a transition probability, an intercept, a
coefficient, and a covariance as a share of its two deviations. One series is fitted both as a lone one, with the
mixture filter, and as a vector of one, with the window that several series use.
"""

from typing import Any

import numpy as np

import hmmfast as hf
from timing import Run, Table

LENGTH = 30_000

# The probability of staying, and the intercepts, coefficients and variances.
CASES: dict[str, tuple[float, Any, Any, Any]] = {
    "overlapping": (0.95, [0, 2], [[0.6, -0.2], [0.1, 0.3]], [1, 2]),
    "calm and wild": (0.95, [0, 0], [[0.9], [0.9]], [0.1, 10]),
    "far apart": (0.95, [0, 15], [[0.8], [0.8]], [1, 1]),
    "quick switches": (0.7, [0, 3], [[0.7], [0.3]], [1, 1]),
    "three series": (
        0.95,
        [[0, 0, 0], [2, -1, 1]],
        [
            [[[0.6, 0.2, 0], [0, 0.5, 0.2], [0.1, 0, 0.7]], 0.1 * np.eye(3)],
            [[[0.2, -0.3, 0], [0.3, 0.4, 0], [0, 0.2, -0.4]], -0.2 * np.eye(3)],
        ],
        [0.5 * np.eye(3) + 0.5, 2 * np.eye(3) - 0.4],
    ),
    "two series, far apart and quick": (
        0.9,
        [[0, 0], [10, -6]],
        [[[[0.5, 0.2], [0, 0.5]]], [[[0.4, 0], [0.2, 0.3]]]],
        [0.5 * np.eye(2) + 0.5, np.eye(2)],
    ),
}


def numbers(model: hf.HMM) -> list[np.ndarray]:
    emission: Any = model.emission
    size = emission.intercepts[0].size
    return [model.transition, emission.intercepts, emission.coefficients, emission.variances.reshape(-1, size, size)]


def changes(y: np.ndarray, complete: hf.HMM) -> str:
    before = numbers(complete)
    after = numbers(hf.fit(y, complete, tol=1e-3).model)
    *moves, of_covariances = (np.abs(new - old) for new, old in zip(after, before, strict=True))
    deviations = np.sqrt(before[-1].diagonal(0, 1, 2))
    shares = of_covariances / (deviations[:, :, None] * deviations[:, None])
    return ", ".join([*(f"{move.max():.3f}" for move in moves), f"{shares.max():.1%}"])


def as_vector(model: hf.HMM) -> hf.HMM:
    emission: Any = model.emission
    arrays = emission.intercepts[:, None], emission.coefficients[..., None, None], emission.variances[:, None, None]
    return hf.HMM(model.transition, hf.Autoregressive(*arrays), model.initial)


def main() -> None:
    run = Run.parser(__doc__).parse_args(namespace=Run())
    table = Table(f"Two states, {LENGTH:,} steps", "Regimes", "Missing", "5%", "20%", "20%, mixture filter")
    for name, (stay, *parameters) in CASES.items():
        if not run.wants(name):
            continue
        rng = run.rng(name)
        model = hf.HMM([[stay, 1 - stay], [1 - stay, stay]], hf.Autoregressive(*parameters))
        y = model.sample(LENGTH, rng).observations
        complete = hf.fit(y, model, tol=1e-3).model
        is_lone = y.ndim == 1
        shapes = {"steps": y.shape} if is_lone else {"steps": (LENGTH, 1), "cells": y.shape}
        for kind, shape in shapes.items():
            draws = rng.random(shape)
            few, many = (np.where(draws < share, np.nan, y) for share in (0.05, 0.2))
            vector = as_vector(complete) if is_lone else complete
            lone = changes(many, complete) if is_lone else ""
            table.add(name, kind, changes(few, vector), changes(many, vector), lone)


if __name__ == "__main__":
    main()
