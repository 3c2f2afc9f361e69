"""An EM iteration of a vector autoregression, against dynamax's under jit. Usage: python bench/vector_autoregression.py

Both run in double precision from the same start. Ours is the difference between a long `fit` and a short one, for
each E-step. So neither side's setting up is counted: ours, or dynamax's compilation and its matrix of lags.
"""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from dynamax.hidden_markov_model import LinearAutoregressiveHMM

import hmmfast as hf
from timing import Run, Table, duration

SIZES = (2, 2, 1, 10_000), (3, 3, 2, 100_000), (4, 5, 2, 100_000), (8, 10, 1, 100_000)
FEW = 4  # iterations
MANY = 24


def random_model(n: int, size: int, order: int, rng: np.random.Generator) -> hf.HMM:
    """Its states overlap, so that EM has work for all of its iterations."""
    roots = 0.3 * rng.normal(size=(n, size, size)) / np.sqrt(size) + np.eye(size)
    coefficients = 0.3 * rng.normal(size=(n, order, size, size)) / (order * np.sqrt(size))
    emission = hf.Autoregressive(0.3 * rng.normal(size=(n, size)), coefficients, roots @ roots.swapaxes(1, 2))
    return hf.HMM(0.9 * np.eye(n) + 0.1 / n, emission)


def dynamax_iteration(start: hf.HMM, y: np.ndarray) -> Callable[[], object]:
    emission = start.emission
    assert isinstance(emission, hf.Autoregressive)
    n, order, size, _ = emission.coefficients.shape
    peer = LinearAutoregressiveHMM(n, size, num_lags=order)
    parameters, properties = peer.initialize(
        initial_probs=jax.numpy.asarray(start.initial),
        transition_matrix=jax.numpy.asarray(start.transition),
        emission_weights=jax.numpy.asarray(emission.coefficients.swapaxes(1, 2).reshape(n, size, -1)),
        emission_biases=jax.numpy.asarray(emission.intercepts),
        emission_covariances=jax.numpy.asarray(emission.variances),
    )
    series = jax.numpy.asarray(y)
    lags = peer.compute_inputs(series)[order:]
    series = series[order:]
    theirs = float(peer.marginal_log_prob(parameters, series, lags))
    assert np.isclose(theirs, start.log_likelihood(y), rtol=1e-7), "the two models differ"
    state = peer.initialize_m_step_state(parameters, properties)

    @jax.jit
    def step(parameters: object, series: jax.Array, lags: jax.Array) -> object:
        statistics, _ = jax.vmap(partial(peer.e_step, parameters))(series[None], lags[None])
        return peer.m_step(parameters, properties, statistics, state)[0]

    jax.block_until_ready(step(parameters, series, lags))
    return lambda: jax.block_until_ready(step(parameters, series, lags))


def main() -> None:
    run = Run.parser(__doc__).parse_args(namespace=Run())
    jax.config.update("jax_enable_x64", True)
    run.describe(["jax", "dynamax"])
    table = Table("An EM iteration", "States, series, order, steps", "dynamax", "One thread", "All threads")
    for n, size, order, length in SIZES:
        name = f"{n}, {size}, {order}, {length:,}"
        if not run.wants(name):
            continue
        rng = run.rng(name)
        y = random_model(n, size, order, rng).sample(length, rng).observations
        start = random_model(n, size, order, rng)
        fits = {
            f"{count} on {workers}": partial(hf.fit, y, start, max_iter=count, tol=0, workers=workers)
            for count in (FEW, MANY)
            for workers in (1, None)
        }
        times = run.race({**fits, "theirs": dynamax_iteration(start, y)}, rounds=5)
        extra = len(fits[f"{MANY} on 1"]().history) - len(fits[f"{FEW} on 1"]().history)
        ours = [(times[f"{MANY} on {workers}"] - times[f"{FEW} on {workers}"]) / extra for workers in (1, None)]
        cells = [f"{duration(each)} ({times['theirs'] / each:.0f}x)" for each in ours]
        table.add(name, duration(times["theirs"]), *cells)


if __name__ == "__main__":
    main()
