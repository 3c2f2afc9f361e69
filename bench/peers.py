"""Each peer in its fastest float64 mode, from the observations to the result, for one-column Gaussian models.

torbi is absent because it takes float32 alone.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

# By default XLA fuses only the tiniest loops into one kernel, and dispatches every operation of the others.
# It reads its flags once, during the imports.
os.environ["XLA_FLAGS"] = (
    "--xla_cpu_prefer_vector_width=512 --xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=10000000"
    # When hmmfast is held to AVX2, so is its closest rival.
    + " --xla_cpu_max_isa=AVX2" * (os.environ.get("HMMFAST_ISA") == "avx2")
)

import jax
import jax.numpy as jnp
import librosa
import numpy as np
import torch
from deeptime.markov.hmm._hmm_bindings import output_models, util
from dynamax.hidden_markov_model import inference
from pomegranate.distributions import Normal
from pomegranate.hmm import DenseHMM

import hmmfast as hf
from hosts import hmmlearn_model
from timing import Entrants, Run, race, wait_for_idle_threads

UNFUSED = {"xla_disable_hlo_passes": "small-while-loop-hoisting", "xla_cpu_prefer_vector_width": 256}
jax.config.update("jax_enable_x64", True)
torch.set_default_dtype(torch.float64)

PACKAGES = ["hmmlearn", "dynamax", "jax", "librosa", "deeptime", "pomegranate", "torch"]
MARGIN = 1.6  # a peer whose heat is this many times slower than the best is not run again
Calls = dict[str, Callable[[], Any]]


def hmmlearn_calls(model: hf.HMM, batch: np.ndarray, implementation: str = "scaling") -> Calls:
    peer, y, lengths = hmmlearn_model(model), batch.reshape(-1, 1), [batch.shape[1]] * len(batch)
    peer.implementation = implementation
    return {
        "log_likelihood": lambda: peer.score(y, lengths),
        "viterbi": lambda: peer.predict(y, lengths),
        "smooth": lambda: peer.predict_proba(y, lengths),
    }


def jax_log_densities(means: Any, variances: Any, y: Any) -> Any:
    return -0.5 * ((y[:, None] - means) ** 2 / variances + jnp.log(2 * jnp.pi * variances))


def dynamax_function(task: str, batched: bool, transposed: bool) -> Callable[..., Any]:
    """Its filter takes `A.T @ p`, for which XLA copies A at every step. A stored transpose cancels that."""

    def one(initial: Any, transition: Any, transpose: Any, means: Any, variances: Any, y: Any) -> Any:
        logs = jax_log_densities(means, variances, y)
        if task == "viterbi":
            return inference.hmm_posterior_mode(initial, transition, logs)
        if task == "smooth" and not transposed:
            return inference.hmm_smoother(initial, transition, logs).smoothed_probs  # jit drops what is unused
        forward = inference.hmm_filter(initial, transition, logs, (lambda _: transpose.T) if transposed else None)
        if task == "log_likelihood":
            return forward.marginal_loglik
        # Its two-filter smoother, in parts, so that each direction reads the matrix as it is stored.
        weights = forward.filtered_probs * inference.hmm_backward_filter(transition, logs)[1]
        return weights / weights.sum(axis=1, keepdims=True)

    return jax.vmap(one, (*[None] * 5, 0)) if batched else one


def dynamax_call(model: hf.HMM, batch: np.ndarray, task: str, transposed: bool, fused: bool) -> Callable[[], Any]:
    """In the precision that JAX is set to."""
    arrays = model.initial, model.transition, model.transition.T.copy(), model.emission.means, model.emission.variances
    arguments = [jnp.asarray(array) for array in (*arrays, batch if len(batch) > 1 else batch[0])]
    lowered = jax.jit(dynamax_function(task, len(batch) > 1, transposed)).lower(*arguments)
    compiled = lowered.compile(None if fused else UNFUSED)
    return lambda: compiled(*arguments).block_until_ready()


def dynamax_modes(model: hf.HMM, batch: np.ndarray, task: str) -> Calls:
    """Each mode is left out where it loses clearly, since compiling takes time."""
    modes = {"dynamax": (False, True)}
    if task != "viterbi" and model.n_states > 4:
        modes["dynamax transposed"] = True, True
    if len(batch) > 1 or (task == "viterbi" and 4 < model.n_states <= 16):
        modes["dynamax unfused"] = False, False
    return {name: dynamax_call(model, batch, task, *mode) for name, mode in modes.items()}


def jax_tangent(model: hf.HMM, y: np.ndarray, by_matmul: bool) -> Callable[[], dict[str, Any]]:
    """For a dense chain with a given start. Its filter is leaner than dynamax's, having no guard.

    XLA does not fuse a loop that holds a matrix product, so a small chain may do better with the sum written out.
    """
    n = model.n_states
    moves = np.nonzero(1 - np.eye(n))

    def sweep(theta: Any, y: Any) -> Any:
        transpose = jnp.zeros((n, n)).at[moves[::-1]].set(theta[: -2 * n])
        transpose += jnp.diag(1 - transpose.sum(axis=0))

        def step(predicted: Any, value: Any) -> Any:
            joint = predicted * jnp.exp(jax_log_densities(theta[-2 * n : -n], theta[-n:], value[None])[0])
            total = joint.sum() if by_matmul else sum(joint)
            moved = transpose @ joint if by_matmul else sum(transpose[:, i] * joint[i] for i in range(n))
            return moved / total, (predicted, jnp.log(total))

        predicted, logs = jax.lax.scan(step, jnp.asarray(model.initial), y)[1]
        return (predicted, logs), predicted

    # Time stays the first axis of each result, as it is in the scan, so that nothing is transposed afterwards.
    def derivatives(theta: Any, y: Any) -> dict[str, Any]:
        along = jax.vmap(lambda v: jax.jvp(lambda at: sweep(at, y), (theta,), (v,), has_aux=True)[1:], 0, (1, None))
        (derivative, scores), predicted = along(jnp.eye(len(theta)))
        return {"predicted": predicted, "derivative": derivative, "scores": scores}

    compiled, arguments = jax.jit(derivatives), (jnp.asarray(model.parameters), jnp.asarray(y))

    def call() -> dict[str, Any]:
        results = {name: np.asarray(array) for name, array in compiled(*arguments).items()}
        return results | {"derivative": results["derivative"].swapaxes(1, 2)}

    return call


def densities(model: hf.HMM, batch: np.ndarray, by_numpy: bool) -> np.ndarray:
    means, deviations = model.emission.means, np.sqrt(model.emission.variances)
    if not by_numpy:
        rows = output_models.gaussian.to_output_probability_trajectory(batch.ravel(), means, deviations)
        return rows.reshape(*batch.shape, -1)
    rows = batch[..., None] - means
    rows *= rows
    rows *= -0.5 / deviations**2
    rows -= np.log(np.sqrt(2 * np.pi) * deviations)
    return np.exp(rows, out=rows)


def deeptime_calls(model: hf.HMM, batch: np.ndarray, by_numpy: bool) -> Calls:
    transition, initial = model.transition.copy(), model.initial.copy()
    alpha, beta = np.empty((2, batch.shape[1], model.n_states))

    def smooth() -> np.ndarray:
        posterior = np.empty((*batch.shape, model.n_states))
        for rows, out in zip(densities(model, batch, by_numpy), posterior, strict=True):
            util.forward(transition, rows, initial, alpha)
            util.backward(transition, rows, beta)
            util.state_probabilities(alpha, beta, out)
        return posterior

    return {
        "log_likelihood": lambda: [
            util.forward(transition, b, initial, alpha) for b in densities(model, batch, by_numpy)
        ],
        "viterbi": lambda: [util.viterbi(transition, b, initial) for b in densities(model, batch, by_numpy)],
        "smooth": smooth,
    }


def librosa_calls(model: hf.HMM, batch: np.ndarray) -> Calls:
    def viterbi(batch: np.ndarray) -> np.ndarray:
        rows = densities(model, batch, by_numpy=True).swapaxes(1, 2)
        return librosa.sequence.viterbi(rows if len(batch) > 1 else rows[0], model.transition, p_init=model.initial)

    viterbi(batch[:2, :3])  # compiles
    return {"viterbi": partial(viterbi, batch)}


def pomegranate_calls(model: hf.HMM, batch: np.ndarray) -> Calls:
    """Fed all log-densities at once, and without the transition counts that its `predict_proba` makes."""
    means, variances = torch.tensor(model.emission.means), torch.tensor(model.emission.variances)
    states = [Normal(mean[None], variance[None], "diag") for mean, variance in zip(means, variances, strict=True)]
    peer = DenseHMM(states, model.transition.copy(), model.initial.copy(), np.ones(model.n_states), check_data=False)
    y = torch.tensor(batch)[..., None]

    @torch.inference_mode()
    def call(task: str) -> np.ndarray:
        logs = (y - means).square_().mul_(-0.5 / variances).sub_(0.5 * torch.log(2 * torch.pi * variances))
        if task == "viterbi":
            return peer.viterbi(emissions=logs).numpy()
        if task == "log_likelihood":
            return peer.forward(emissions=logs)[:, -1].logsumexp(1).numpy()
        return (peer.forward(emissions=logs) + peer.backward(emissions=logs)).softmax(2).numpy()

    return {task: partial(call, task) for task in ("log_likelihood", "viterbi", "smooth")}


def is_same(task: str, ours: Any, theirs: Any) -> bool:
    if task == "log_likelihood":
        return np.allclose(np.sum(theirs), ours, rtol=1e-9, atol=0)
    expected = ours.states if task == "viterbi" else ours.posterior
    return np.allclose(np.reshape(theirs, expected.shape), expected, rtol=0, atol=1e-7)


def pomegranate_estimate(run: Run, model: hf.HMM, batch: np.ndarray, task: str) -> float:
    """Its seconds for `batch`, from the first steps: it loops in Python, and a long sequence would take minutes."""
    start = batch[:, :200] if len(batch) == 1 else batch[:, :10]
    return run.race({"": pomegranate_calls(model, start)[task]}, rounds=1)[""] * batch.size / start.size


class Field:
    """The peers that get one task right, with the time of a first heat, and the names of those that do not."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.calls: Calls = {}
        self.heats: dict[str, float] = {}
        self.wrong: list[str] = []

    def final(self, ours: Entrants, rounds: int) -> tuple[str, dict[str, float]]:
        """The name of the fastest peer, and the times of all that had a chance."""
        limit = MARGIN * min(self.heats.values())
        finalists = {name: call for name, call in self.calls.items() if self.heats[name] < limit}
        times = self.run.race({**ours, **finalists}, rounds if limit < 0.4 else min(rounds, 3))
        return min(finalists, key=times.__getitem__), times


def float32_field(run: Run, model: hf.HMM, batch: np.ndarray, task: str, ours: Any) -> Field:
    """dynamax alone, as its users run it. On a long sequence its sums lose digits, and its path cannot be checked."""
    field = Field(run)
    with jax.enable_x64(False):
        field.calls = dynamax_modes(model, batch, task)
    for name, call in field.calls.items():
        answer = np.asarray(call())
        if task == "log_likelihood":
            assert answer.dtype == np.float32 and np.isclose(answer.sum(), ours, rtol=0.02), name
        elif task == "smooth":
            assert np.allclose(answer.reshape(ours.posterior.shape), ours.posterior, atol=1e-3), name
        field.heats[name] = race({name: call}, 1, 1e-3, run.cpu)[name]
    return field


def field_for(run: Run, model: hf.HMM, batch: np.ndarray, task: str, ours: Any, hard: bool = False) -> Field:
    """The peers for `batch`, which has a row for each sequence.

    All must agree with `ours`. On `hard` input only hmmlearn in logarithms must, and others that differ drop out.
    """
    modes = {
        "hmmlearn": hmmlearn_calls(model, batch),
        "deeptime": deeptime_calls(model, batch, by_numpy=False),
        "deeptime+numpy": deeptime_calls(model, batch, by_numpy=True),
        "librosa": librosa_calls(model, batch),
    }
    if hard:
        modes["hmmlearn log"] = hmmlearn_calls(model, batch, "log")
    field = Field(run)

    def enter(name: str, call: Callable[[], Any]) -> None:
        wait_for_idle_threads()
        start = run.clock()
        try:
            with np.errstate(all="ignore"):
                answer = call()
        except ValueError:  # hmmlearn's scaled mode reports its underflow
            answer = None
        seconds = run.clock() - start
        if answer is not None and is_same(task, ours, answer):
            field.calls[name], field.heats[name] = call, seconds
            if seconds < 0.5:  # the first use of its memory may have taken most of that
                field.heats[name] = race({name: call}, 1, 1e-3, run.cpu)[name]
        elif hard and name != "hmmlearn log":
            field.wrong.append(name)
        else:
            raise AssertionError(f"{name} gives another answer to {task}")

    for name, calls in modes.items():
        if task in calls:
            enter(name, calls[task])
    for name, call in dynamax_modes(model, batch, task).items():
        enter(name, call)
    estimate = pomegranate_estimate(run, model, batch, task)
    if estimate < MARGIN * min(field.heats.values()):
        enter("pomegranate", pomegranate_calls(model, batch)[task])
    else:
        field.heats["pomegranate"] = estimate
    return field
