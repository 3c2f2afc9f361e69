"""Decoder against viterbi, and the memory that long inputs take. Usage: python bench/streams.py [SEED]"""

import resource
import sys
from functools import partial
from itertools import cycle, islice

import numpy as np

import hmmfast as hf
from timing import describe_machine, race
from workloads import learnable_model

CHUNK = 65_536


def stream(model: hf.HMM, y: np.ndarray) -> list[np.ndarray]:
    decoder = hf.Decoder(model)
    return [decoder.update(y[first : first + CHUNK]) for first in range(0, len(y), CHUNK)] + [decoder.finish()]


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def memory(rng: np.random.Generator) -> None:
    """First, while the process's peak is still low."""
    model = learnable_model("gaussian", 3, 0.98, rng)
    chunks = np.split(model.sample(8 * CHUNK, rng).observations, 8)
    print(f"Peak memory before: {peak_megabytes():.0f} MB")
    decoder = hf.Decoder(model)
    for chunk in islice(cycle(chunks), 10**9 // CHUNK + 1):
        decoder.update(chunk)
    print(f"After streaming {decoder.n_seen:,} steps: {peak_megabytes():.0f} MB")
    for length in (10**7, 10**8, 10**9):
        # Neither the input nor the output takes any room, which leaves the working memory.
        y, out = (
            np.broadcast_to(chunks[0][0], length),
            np.lib.stride_tricks.as_strided(np.zeros(1, "i1"), [length], [0]),
        )
        model.log_likelihood(y)
        model.viterbi(y, out=out)
        print(f"After log_likelihood and viterbi on {length:,} steps: {peak_megabytes():.0f} MB")


def speed(rng: np.random.Generator) -> None:
    print("\n| Family | N | Stay | viterbi, ns a step | Decoder | Share of the speed |", "|---" * 6 + "|", sep="\n")
    for family, n, stay in [
        *(("gaussian", n, 0.95) for n in (2, 4, 8, 16, 64)),
        ("gaussian", 3, 0.9999),
        ("categorical", 2, 0.999),
        ("poisson", 5, 0.9),
    ]:
        model = learnable_model(family, n, stay, rng)
        y = model.sample(CHUNK * (64 if n < 16 else 8), rng).observations
        np.testing.assert_array_equal(np.concatenate(stream(model, y)), model.viterbi(y).states)
        times = race({"offline": partial(model.viterbi, y), "stream": partial(stream, model, y)})
        offline, online = (1e9 * seconds / len(y) for seconds in times.values())
        print(f"| {family} | {n} | {stay} | {offline:.1f} | {online:.1f} | {offline / online:.2f} |", flush=True)


if __name__ == "__main__":
    generator = np.random.default_rng(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
    print(describe_machine([]))
    memory(generator)
    speed(generator)
