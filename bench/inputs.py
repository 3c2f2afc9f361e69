"""Models with inputs: speed against dynamax, memory under Rates, and how near one pass comes to the maximum.

Usage: python bench/inputs.py [SEED] [--only gradient|glm|rates|pass]

dynamax runs under jit in double precision, and its compilation is not counted. Its GLM-HMM has no closed M-step, and
takes its default of 50 steps of Adam; the table also gives its E-step alone.
"""

import subprocess
import sys
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from dynamax.hidden_markov_model import LogisticRegressionHMM, hmm_filter

import hmmfast as hf
from timing import Run, Table, duration

SIZES = (2, 1, 10_000), (3, 2, 100_000), (5, 4, 100_000), (10, 3, 100_000)
FEW = 4  # iterations
MANY = 24


def driven_model(n: int, n_inputs: int, rng: np.random.Generator, has_regression: bool = False) -> hf.HMM:
    off_diagonal = 1 - np.eye(n)
    slopes = 0.5 * rng.normal(size=(n, n, n_inputs)) * off_diagonal[:, :, None]
    means = 2.0 * np.arange(n)
    regression = hf.Linear(means, 0.5 * rng.normal(size=(n, n_inputs)))
    emission = hf.Gaussian(regression if has_regression else means, rng.uniform(0.7, 1.4, n))
    return hf.HMM(hf.Linear(-(2.5 + np.log(n)) * off_diagonal, slopes), emission, np.full(n, 1 / n))


def dynamax_gradient(model: hf.HMM, y: np.ndarray, x: np.ndarray) -> Callable[[], object]:
    def log_likelihood(parameters: tuple[jax.Array, ...], y: jax.Array, x: jax.Array) -> jax.Array:
        intercepts, slopes, means, variances = parameters
        matrices = jax.nn.softmax(intercepts + jnp.einsum("ijk,tk->tij", slopes, x[1:]))
        densities = jax.scipy.stats.norm.logpdf(y[:, None], means, jnp.sqrt(variances))
        return hmm_filter(jnp.asarray(model.initial), matrices, densities).marginal_loglik

    numbers = model.transition.intercepts, model.transition.slopes, model.emission.means, model.emission.variances
    arguments = tuple(map(jnp.asarray, numbers)), jnp.asarray(y), jnp.asarray(x)
    gradient = jax.jit(jax.grad(log_likelihood))
    np.testing.assert_allclose(gradient(*arguments)[3], model.gradient(y, inputs=x)[-model.n_states :], rtol=1e-6)
    return lambda: jax.block_until_ready(gradient(*arguments))


def gradients(run: Run) -> None:
    table = Table("The gradient", "States, inputs, steps", "jax.grad of dynamax", "One thread", "All threads")
    for n, n_inputs, length in SIZES:
        name = f"{n}, {n_inputs}, {length:,}"
        rng = run.rng(name)
        model, x = driven_model(n, n_inputs, rng), rng.normal(size=(length, n_inputs))
        y = model.sample(length, rng, inputs=x).observations
        ours = {str(workers): partial(model.gradient, y, inputs=x, workers=workers) for workers in (1, None)}
        times = run.race({**ours, "theirs": dynamax_gradient(model, y, x)})
        cells = [f"{duration(times[key])} ({times['theirs'] / times[key]:.0f}x)" for key in ours]
        table.add(name, duration(times["theirs"]), *cells)


def glm_hmm(n: int, n_inputs: int, rng: np.random.Generator) -> hf.HMM:
    probs = hf.Linear(rng.normal(size=n), 2 * rng.normal(size=(n, n_inputs)))
    return hf.HMM(0.95 * np.eye(n) + 0.05 / n, hf.Bernoulli(probs), np.full(n, 1 / n))


def dynamax_steps(start: hf.HMM, y: np.ndarray, x: np.ndarray) -> dict[str, Callable[[], object]]:
    peer = LogisticRegressionHMM(start.n_states, x.shape[1])
    parameters, properties = peer.initialize(
        initial_probs=jnp.asarray(start.initial),
        transition_matrix=jnp.asarray(start.transition),
        emission_weights=jnp.asarray(start.emission.probs.slopes),
        emission_biases=jnp.asarray(start.emission.probs.intercepts),
    )
    arguments = parameters, jnp.asarray(y, float), jnp.asarray(x)
    np.testing.assert_allclose(peer.marginal_log_prob(*arguments), start.log_likelihood(y, inputs=x), rtol=1e-7)
    state = peer.initialize_m_step_state(parameters, properties)

    @jax.jit
    def e_step(parameters: object, y: jax.Array, x: jax.Array) -> object:
        return jax.vmap(partial(peer.e_step, parameters))(y[None], x[None])[0]

    @jax.jit
    def iteration(parameters: object, y: jax.Array, x: jax.Array) -> object:
        return peer.m_step(parameters, properties, e_step(parameters, y, x), state)[0]

    steps = {"E-step": e_step, "iteration": iteration}
    calls = {name: lambda step=step: jax.block_until_ready(step(*arguments)) for name, step in steps.items()}
    for call in calls.values():
        call()
    return calls


def glm_iterations(run: Run) -> None:
    """Ours is the difference between a long `fit` and a short one, for each E-step."""
    columns = "States, inputs, steps", "dynamax", "Its E-step alone", "One thread", "All threads"
    table = Table("An EM iteration of a GLM-HMM, with its gain over that E-step", *columns)
    for n, n_inputs, length in SIZES:
        name = f"{n}, {n_inputs}, {length:,}"
        rng = run.rng(name)
        x = rng.normal(size=(length, n_inputs))
        y = glm_hmm(n, n_inputs, rng).sample(length, rng, inputs=x).observations
        start = glm_hmm(n, n_inputs, rng)
        fits = {
            f"{count} on {workers}": partial(hf.fit, y, start, inputs=x, max_iter=count, tol=0, workers=workers)
            for count in (FEW, MANY)
            for workers in (1, None)
        }
        times = run.race({**fits, **dynamax_steps(start, y, x)}, rounds=3)
        extra = len(fits[f"{MANY} on 1"]().history) - len(fits[f"{FEW} on 1"]().history)
        ours = [(times[f"{MANY} on {workers}"] - times[f"{FEW} on {workers}"]) / extra for workers in (1, None)]
        cells = [f"{duration(each)} ({times['E-step'] / each:.0f}x)" for each in ours]
        table.add(name, duration(times["iteration"]), duration(times["E-step"]), *cells)


UNDER_RATES = """
import resource, sys, time
import numpy as np
import hmmfast as hf

rng = np.random.default_rng(0)
model = hf.HMM(hf.Rates(0.02 * (1 - 6 * np.eye(6)), on=0), hf.Gaussian(np.arange(6.0), np.ones(6)))
times = rng.exponential(size=3_000_000)
np.cumsum(times, out=times)
y = rng.normal(2.5, 2, len(times))
call = getattr(model, sys.argv[1])
call(y[:100], inputs=times[:100])
before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
result = call(y, inputs=times)
taken, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
size = sum(getattr(result, name).nbytes for name in ("states", "posterior") if hasattr(result, name))
print(taken, size / 1e6, (peak - before) / 1e3)
"""


def memory_under_rates() -> None:
    table = Table("Rates: 3,000,000 steps of 6 states", "Call", "Time", "The result, MB", "Growth of the peak, MB")
    for call in ("log_likelihood", "viterbi", "smooth", "gradient"):
        # A shell in between, since a child's peak begins at its parent's.
        command = ["sh", "-c", '"$0" -c "$1" "$2"; true', sys.executable, UNDER_RATES, call]
        seconds, result, growth = map(float, subprocess.check_output(command).split())
        table.add(call, duration(seconds), f"{result:.0f}", f"{growth:.0f}")


def one_pass(run: Run, n_runs: int = 20, length: int = 200_000) -> None:
    columns = "States, inputs", "r", f"Within r nats, of {n_runs}", "Worst shortfall, nats", "A pass"
    table = Table(f"One pass over {length:,} steps, with inputs on the transitions and the means", *columns)
    for n, n_inputs in (2, 1), (3, 2), (4, 3):
        rng = run.rng(f"pass {n}")
        on = dict.fromkeys(("transition", "means"), range(n_inputs))
        shortfalls, times = [], []
        for _ in range(n_runs):
            truth, x = driven_model(n, n_inputs, rng, has_regression=True), rng.normal(size=(length, n_inputs))
            y = truth.sample(length, rng, inputs=x).observations
            start = run.clock()
            estimator = hf.RecursiveEstimator(n, family="gaussian", on=on)
            estimator.update(y, inputs=x)
            times.append(run.clock() - start)
            maximum = max(hf.fit(y, start, inputs=x, tol=1e-3).log_likelihood for start in (truth, estimator.model))
            shortfalls.append(maximum - estimator.model.log_likelihood(y, inputs=x))
        r = len(truth.parameters)
        n_within = sum(shortfall <= r for shortfall in shortfalls)
        table.add(f"{n}, {n_inputs}", r, n_within, f"{max(shortfalls):.1f}", duration(float(np.median(times))))


def main() -> None:
    run = Run.parser(__doc__).parse_args(namespace=Run())
    jax.config.update("jax_enable_x64", True)
    run.describe(["jax", "dynamax"])
    parts = {"gradient": gradients, "glm": glm_iterations, "rates": lambda _: memory_under_rates(), "pass": one_pass}
    for name, part in parts.items():
        if run.wants(name):
            part(run)


if __name__ == "__main__":
    main()
