"""Example 2.3 of Chigansky and Ritov: a most probable path that never stops changing.

The state is (U, V), with U uniform on [0, 1] and V a recurrent walk on 1, 2, ... The interval is cut into parts A_j
of length 8 / 9^j. An observation in A_j is explained best, with density 9^j / 8, by a U in A_j and any V >= j.
Maximising over U leaves a finite model in V, once V is cut off at a level that the data never reaches.

The best path is constant, at the index of the narrowest part seen so far. So each new record moves all of it, its
first state included, and a decoder that gives out only final states must give out none.
"""

import numpy as np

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


def main() -> None:
    model, parts = walk(), sample_parts(100_000, np.random.default_rng(1))
    decoder, n_settled, n_seen = hf.Decoder(model), 0, 0
    print("observations  narrowest part  best first state  path is constant  settled")
    for n in 10, 100, 1_000, 10_000, 100_000:
        path = LEVELS[model.viterbi(log_densities(parts[:n])).states]
        n_settled += len(decoder.update(log_densities(parts[n_seen:n])))
        n_seen = n
        print(f"{n:>12,}  {parts[:n].max():>14}  {path[0]:>16}  {np.ptp(path) == 0!s:>16}  {n_settled:>7}")


if __name__ == "__main__":
    main()
