"""Continuous paths against tvdcondat2013 and SciPy. Usage: python bench/continuous.py [SEED]"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
import TVDCondat2013 as condat
from scipy.linalg import solveh_banded

from hmmfast import continuous as ct
from timing import describe_machine, race

N = 3_000_000
CHUNK = 65_536


def header(title: str, *columns: str) -> None:
    print(f"\n{title}\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")


def compare(name: str, model: ct.LinearModel, y: np.ndarray, peers: dict[str, Callable[[], np.ndarray]]) -> None:
    states = model.viterbi(y).states
    for peer, call in peers.items():
        np.testing.assert_allclose(call(), states, rtol=1e-7, atol=1e-5, err_msg=peer)
    heats = race(peers, rounds=1)
    best = min(heats, key=heats.__getitem__)
    ours = {"default": partial(model.viterbi, y), "one": partial(model.viterbi, y, workers=1)}
    times = {key: 1e9 * seconds / len(y) for key, seconds in race(ours | {best: peers[best]}, rounds=7).items()}
    cells = " | ".join(f"{times[key]:.1f} | {times[best] / times[key]:.1f}" for key in ours)
    print(f"| {name} | {times[best]:.1f} {best} | {cells} |")


def laplace_walk(penalty: float) -> ct.LinearModel:
    return ct.LinearModel(1, 1, ct.Laplace(1 / penalty), ct.Normal(1))


def against_condat(rng: np.random.Generator) -> None:
    def levels(length: int) -> np.ndarray:
        return np.repeat(rng.normal(0, 3, N // length), length) + rng.normal(size=N)

    header("Laplace steps", "Data", "Penalty", "Fastest peer", "hmmfast", "Ratio", "One worker", "Ratio")
    for name, penalty, y in [
        ("the model's own", 0.5, laplace_walk(0.5).sample(N, rng).observations),
        ("the model's own", 10, laplace_walk(10).sample(N, rng).observations),
        ("levels of 100 steps", 2, levels(100)),
        ("levels of 1,000", 10, levels(1000)),
        ("levels of 10,000", 50, levels(10_000)),
        ("a noisy sine", 5, np.sin(np.arange(N) / 3000) + rng.normal(0, 0.1, N)),
        ("noise alone", 100, rng.normal(size=N)),
    ]:
        peers = {key: partial(getattr(condat, key), y, penalty) for key in ("tvd_2013", "tvd_2017", "tvd_tautstring")}
        compare(f"{name} | {penalty}", laplace_walk(penalty), y, peers)


def against_scipy(rng: np.random.Generator) -> None:
    header("Normal steps", "a", "Step's scale", "Peer", "hmmfast", "Ratio", "One worker", "Ratio")
    for a, scale in (1, 1), (0.9, 0.3), (-0.5, 1), (1, 0.001):
        model = ct.LinearModel(a, 1, ct.Normal(scale), ct.Normal(1), initial=ct.Normal(scale))
        y = model.sample(N, rng).observations
        bands = np.stack([np.full(N, -a / scale**2), np.full(N, 1 + (1 + a * a) / scale**2)])
        bands[1, -1] = 1 + 1 / scale**2
        compare(f"{a} | {scale}", model, y, {"solveh_banded": partial(solveh_banded, bands, y, check_finite=False)})


def ramps() -> None:
    sizes, model = (30_000, 300_000, N), laplace_walk(1)
    header("Smooth ramps", "Shape", *(f"{n:,} steps" for n in sizes))
    for name, shape in {"line": np.positive, "parabola": np.square, "square root": np.sqrt}.items():
        times = race({str(n): partial(model.viterbi, shape(np.linspace(0, 1, n))) for n in sizes}, rounds=3)
        print(f"| {name} | {' | '.join(f'{1e9 * times[str(n)] / n:.0f}' for n in sizes)} |")


def stream(model: ct.LinearModel, y: np.ndarray) -> float:
    """Decode in chunks, and return the mean number of pending states."""
    decoder, pending = ct.Decoder(model, observation_bound=np.abs(y).max()), []
    for chunk in np.array_split(y, max(len(y) // CHUNK, 16)):
        decoder.update(chunk)
        pending.append(decoder.pending)
    return float(np.mean(pending))


def other_models(rng: np.random.Generator) -> None:
    header("Other models, at a = 0.9", "Steps", "Observations", "`viterbi`", "`Decoder`", "Pending")
    for n, step, observation in [
        (1_000_000, ct.Laplace(1), ct.Normal(1)),
        (1_000_000, ct.Laplace(1), ct.Laplace(1)),
        (1_000_000, ct.Laplace(1), ct.Huber(1, 1.5)),
        (100_000, ct.Normal(1), ct.Normal(1)),
        (20_000, ct.Normal(1), ct.Huber(1, 1.5)),
        (20_000, ct.Normal(1), ct.Laplace(1)),
        (20_000, ct.Huber(1, 1), ct.Normal(1)),
        (20_000, ct.PowerExponential(2.5), ct.LightTailedNormal(1, 1)),
    ]:
        model = ct.LinearModel(0.9, 1, step, observation)
        y = model.sample(n, rng).observations
        times = race({"viterbi": partial(model.viterbi, y), "decoder": partial(stream, model, y)}, rounds=2)
        cells = " | ".join(f"{1e9 * seconds / n:,.0f}" for seconds in times.values())
        print(f"| {type(step).__name__} | {type(observation).__name__} | {cells} | {stream(model, y):.0f} |")


def main(seed: int) -> None:
    print(describe_machine(["scipy", "tvdcondat2013"]), f"seed {seed}; nanoseconds a step", sep="\n")
    rng = np.random.default_rng(seed)
    against_condat(rng)
    against_scipy(rng)
    ramps()
    other_models(rng)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
