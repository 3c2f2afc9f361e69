"""Example 2.3 of Chigansky and Ritov: a most probable path that never stops changing.

The state is (U, V), with U uniform on [0, 1] and V a recurrent walk on 1, 2, ... The interval is cut into parts A_j
of length 8 / 9^j. An observation in A_j is explained best, with density 9^j / 8, by a U in A_j and any V >= j.
Maximising over U leaves a finite model in V, once V is cut off at a level that the data never reaches.

The best path is constant, at the index of the narrowest part seen so far. So each new record moves all of it, its
first state included, and a decoder that gives out only final states must give out none.
"""

import numpy as np
from matplotlib.figure import Figure

import hmmfast as hf

EPSILON = 0.1
LEVELS = np.arange(1, 17)


def walk() -> hf.HMM:
    odds = (LEVELS / (LEVELS + 1)) ** 2
    up, down = EPSILON * odds / (1 + odds), EPSILON / (1 + odds)
    up[0], down[-1] = EPSILON, EPSILON
    transition = np.diag(up[:-1], 1) + np.diag(down[1:], -1) + (1 - EPSILON) * np.eye(len(LEVELS))
    invariant = (1 + odds) / LEVELS**2
    invariant[0] /= 5
    return hf.HMM(transition, hf.Precomputed(), initial=invariant / invariant.sum())


def sample_parts(n: int, rng: np.random.Generator) -> np.ndarray:
    """The index of the part that holds each observation. Whatever V is, the observations are uniform on [0, 1]."""
    return np.minimum(rng.geometric(8 / 9, n), LEVELS[-1])


def log_densities(parts: np.ndarray) -> np.ndarray:
    return np.where(parts[:, None] <= LEVELS, np.log(9.0 ** parts[:, None] / 8), 0)


def follow(parts: np.ndarray, times: np.ndarray) -> tuple[list[int], list[int]]:
    """After each of these numbers of observations: the best first state, and how many states have become final."""
    model = walk()
    decoder, first_states, n_settled = hf.Decoder(model), [], []
    for chunk in np.split(parts, times)[:-1]:
        decoder.update(log_densities(chunk))
        first_states.append(LEVELS[model.viterbi(log_densities(parts[: decoder.n_seen])).states[0]])
        n_settled.append(decoder.n_seen - decoder.pending)
    return first_states, n_settled


def draw(n_steps: int = 1_000_000) -> Figure:
    parts, n = sample_parts(n_steps, np.random.default_rng(1)), np.unique(np.geomspace(1, n_steps, 40).astype(int))
    first_states, n_settled = follow(parts, n)

    figure = Figure(layout="constrained")
    ax = figure.add_subplot(xscale="log", xlabel="observations, n", ylabel="level")
    records = np.maximum.accumulate(parts)
    ax.step(np.arange(1, n_steps + 1), records, "k", where="post", label="the narrowest part seen, $j^*(n)$")
    ax.plot(n, first_states, "o", label="the first state of the best path")
    ax.set_title(f"A path that diverges: {n_settled[-1]} of {n_steps:,} states are final")
    ax.legend()
    return figure


if __name__ == "__main__":
    draw().savefig("diverging_path.png")
