"""Seeded models and data for the tests."""

import numpy as np

import hmmfast as hf

FAMILIES = ["categorical", "gaussian", "poisson", "precomputed"]
STRUCTURES = ["dense", "slow", "periodic", "reducible", "left_to_right", "banded", "tiny"]

PAPER = hf.HMM([[0.9, 0.1], [0.2, 0.8]], hf.Categorical([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]), initial=[0.5, 0.5])


def transition(structure, n, rng, stay=0.8):
    rows = rng.uniform(0.2, 1, (n, n))
    source, target = np.indices((n, n))
    if structure == "periodic":
        rows *= (source + target) % 2 if n % 2 == 0 else target == (source + 1) % n
        return rows / rows.sum(axis=1, keepdims=True)
    allowed = {
        "reducible": source % 2 == target % 2,
        "left_to_right": (target == source) | (target == source + 1),
        "banded": abs(source - target) <= 1,
    }
    rows *= allowed.get(structure, True)
    leave = {"slow": 1e-4, "left_to_right": 0.01, "tiny": 1e-200}.get(structure, 1 - stay)
    return (1 - leave) * np.eye(n) + leave * rows / rows.sum(axis=1, keepdims=True)


def emission(family, n, rng, spacing=1.0, columns=None, n_symbols=4):
    shape = (n,) if columns is None else (n, columns)
    levels = (np.arange(n) + rng.uniform(0, 0.5, shape[::-1])).T * spacing
    if family == "categorical":
        return hf.Categorical(rng.dirichlet(np.full(n_symbols, 2 / spacing), n))
    if family == "poisson":
        return hf.Poisson((1.5 + levels / 2) ** 2)
    return hf.Gaussian(levels, rng.uniform(0.7, 1.4, shape))


def example(family, n, length, structure="dense", seed=0, missing=0.0, stay=0.8, **options):
    """A model, and observations drawn from it."""
    rng = np.random.default_rng([seed, n, length])
    model = hf.HMM(
        transition(structure, n, rng, stay), emission(family, n, rng, **options), rng.dirichlet(np.full(n, 3))
    )
    y = model.sample(length, rng).observations
    if family == "precomputed":
        y = -0.5 * (y[:, None] - model.emission.means) ** 2
        model = hf.HMM(model.transition, hf.Precomputed(), model.initial)
    if missing:
        y = y.astype(float)
        y[rng.random(y.shape[:1] if family == "precomputed" else y.shape) < missing] = np.nan
    return model, y
