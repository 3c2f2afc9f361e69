"""Each peer in its fastest float64 mode, from the observations to the result, for one-column Gaussian models."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import librosa
import numpy as np
from deeptime.markov.hmm._hmm_bindings import output_models, util
from dynamax.hidden_markov_model import inference

import hmmfast as hf
from hosts import hmmlearn_model

jax.config.update("jax_enable_x64", True)

PACKAGES = ["hmmlearn", "dynamax", "jax", "librosa", "deeptime"]
Calls = dict[str, Callable[[], Any]]


def hmmlearn_calls(model: hf.HMM, batch: np.ndarray) -> Calls:
    peer, y, lengths = hmmlearn_model(model), batch.reshape(-1, 1), [batch.shape[1]] * len(batch)
    return {
        "log_likelihood": lambda: peer.score(y, lengths),
        "viterbi": lambda: peer.predict(y, lengths),
        "smooth": lambda: peer.predict_proba(y, lengths),
    }


@cache
def dynamax_function(task: str, batched: bool) -> Callable[..., Any]:
    def one(initial: Any, transition: Any, means: Any, variances: Any, y: Any) -> Any:
        logs = -0.5 * ((y[:, None] - means) ** 2 / variances + jnp.log(2 * jnp.pi * variances))
        if task == "log_likelihood":
            return inference.hmm_filter(initial, transition, logs).marginal_loglik
        if task == "viterbi":
            return inference.hmm_posterior_mode(initial, transition, logs)
        return inference.hmm_smoother(initial, transition, logs).smoothed_probs  # jit drops what is unused

    return jax.jit(jax.vmap(one, (None, None, None, None, 0)) if batched else one)


def dynamax_calls(model: hf.HMM, batch: np.ndarray) -> Calls:
    arrays = model.initial, model.transition, model.emission.means, model.emission.variances
    arguments = [jnp.asarray(array) for array in (*arrays, batch if len(batch) > 1 else batch[0])]

    def call(task: str) -> Callable[[], Any]:
        return lambda: dynamax_function(task, len(batch) > 1)(*arguments).block_until_ready()

    return {task: call(task) for task in ("log_likelihood", "viterbi", "smooth")}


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
    def viterbi() -> np.ndarray:
        rows = densities(model, batch, by_numpy=True).swapaxes(1, 2)
        return librosa.sequence.viterbi(rows if len(batch) > 1 else rows[0], model.transition, p_init=model.initial)

    return {"viterbi": viterbi}


def all_calls(model: hf.HMM, batch: np.ndarray) -> dict[str, Calls]:
    """`batch` has a row for each sequence."""
    return {
        "hmmlearn": hmmlearn_calls(model, batch),
        "dynamax": dynamax_calls(model, batch),
        "deeptime": deeptime_calls(model, batch, by_numpy=False),
        "deeptime+numpy": deeptime_calls(model, batch, by_numpy=True),
        "librosa": librosa_calls(model, batch),
    }
