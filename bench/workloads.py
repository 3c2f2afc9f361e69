"""Seeded models and data for the benchmarks."""

from typing import Any

import numpy as np

import hmmfast as hf

# States, sequences and their length.
GRID = [
    (2, 1, 1_000_000),
    (4, 1, 1_000_000),
    (8, 1, 500_000),
    (16, 1, 200_000),
    (64, 1, 40_000),
    (256, 1, 8_000),
    (4, 10_000, 50),
    (16, 2_000, 100),
    (64, 100, 200),
]


def sticky_chain(n: int, stay: float, rng: np.random.Generator) -> np.ndarray:
    moves = rng.uniform(0.2, 1, (n, n)) * (1 - np.eye(n))
    return stay * np.eye(n) + (1 - stay) * moves / moves.sum(axis=1, keepdims=True)


def gaussian_model(n: int, rng: np.random.Generator) -> hf.HMM:
    """A dense sticky chain whose neighbouring states are one to three deviations apart."""
    means = np.cumsum(rng.uniform(0.8, 1.2, n)) * rng.uniform(1.2, 2.5)
    emission = hf.Gaussian(means, rng.uniform(0.7, 1.3, n))
    return hf.HMM(sticky_chain(n, rng.uniform(0.9, 0.98), rng), emission, rng.dirichlet(np.full(n, 5)))


def overlapping_model(n: int, rng: np.random.Generator) -> hf.HMM:
    """Dirichlet rows, and means within two deviations of each other, so that no state is ever unlikely."""
    emission = hf.Gaussian(rng.uniform(-1, 1, n), rng.uniform(0.7, 1.3, n))
    return hf.HMM(rng.dirichlet(np.ones(n), n), emission, rng.dirichlet(np.full(n, 5)))


def close_model(n: int, rng: np.random.Generator) -> hf.HMM:
    """A dense chain that stays with probability 0.95, whose states lie within 25 deviations in all."""
    emission = hf.Gaussian(min(1.5, 25 / n) * np.arange(n), np.ones(n))
    return hf.HMM(sticky_chain(n, 0.95, rng), emission, rng.dirichlet(np.full(n, 5)))


MODELS = {"sticky": gaussian_model, "close": close_model, "overlapping": overlapping_model}


def with_chain(transition: Any, rng: np.random.Generator, spacing: float = 2, initial: Any = None) -> hf.HMM:
    """Gaussian states about `spacing` deviations apart. The start is uniform by default."""
    n = transition.shape[0]
    emission = hf.Gaussian(spacing * np.cumsum(rng.uniform(0.8, 1.2, n)), rng.uniform(0.7, 1.3, n))
    return hf.HMM(transition, emission, np.full(n, 1 / n) if initial is None else initial)


def grid_cell(shape: tuple[int, int, int], rng: np.random.Generator, kind: str = "sticky") -> tuple[hf.HMM, np.ndarray]:
    """A model, and a row of observations for each sequence. A single sequence's length varies with the seed."""
    n, n_sequences, length = shape
    if n_sequences == 1:
        length = int(length * rng.uniform(0.8, 1.2))
    model = MODELS[kind](n, rng)
    return model, model.sample(n_sequences * length, rng).observations.reshape(n_sequences, length)


def learnable_model(family: str, n: int, stay: float, rng: np.random.Generator) -> hf.HMM:
    """Overlapping states, in the order that the estimators give them. Gaussian units run from 1e-5 to 1e5."""
    levels = np.cumsum(rng.uniform(1.5, 3, n))
    if family == "gaussian":
        unit = 10 ** rng.uniform(-5, 5)
        emission: hf.Emission = hf.Gaussian(unit * (levels + rng.normal(0, 10)), unit**2 * rng.uniform(0.6, 1.5, n))
    elif family == "poisson":
        emission = hf.Poisson((0.5 + levels / 2) ** 2)
    else:
        probs = 0.5 * rng.dirichlet(np.full(n + 2, 2), n) + 0.5 * np.eye(n, n + 2, 1)
        emission = hf.Categorical(probs[np.argsort(probs @ np.arange(n + 2))])
    return hf.HMM(sticky_chain(n, stay, rng), emission)
