"""hmmlearn and librosa through their own interfaces, alone and on hmmfast.accel. Answers are compared first.

Usage: python bench/backend.py [hmmlearn] [librosa] [--steps T] [--states N] [--columns D] [--rounds R]
"""

import argparse
import contextlib
import inspect
import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from hmmfast import accel
from timing import describe_machine, race

SHORT = 100  # the mean length of a short sequence


@contextlib.contextmanager
def installed() -> Iterator[None]:
    accel.install()
    try:
        yield
    finally:
        accel.uninstall()


def contest(call: Callable[[], tuple[Any, ...]], rounds: int) -> str:
    """A cell of the table: the host's milliseconds, the backend's, and their ratio."""
    expected = call()
    with installed():
        for found, wanted in zip(call(), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=1e-7)
    host = backend = float("inf")
    for _ in range(rounds):
        host = min(host, race({"": call}, 1)[""])
        with installed():
            backend = min(backend, race({"": call}, 3)[""])
    return f"{1e3 * host:,.1f} / {1e3 * backend:,.2f} = **{host / backend:.0f}x**"


def hmmlearn_table(n_steps: int, n_states: int, n_columns: int, rounds: int) -> None:
    from hmmlearn import hmm

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    rng = np.random.default_rng(0)
    switches = np.cumsum(rng.random(n_steps) < 0.05)
    states = rng.integers(n_states, size=switches[-1] + 1)[switches]
    real = 2 * rng.normal(size=(n_states, n_columns))[states] + rng.normal(size=(n_steps, n_columns))
    counts = rng.poisson(rng.uniform(1, 20, (n_states, n_columns))[states])
    symbols = rng.multinomial(1, rng.dirichlet(np.ones(8), n_states)[states]).argmax(axis=1)[:, None]
    cuts = np.sort(rng.choice(np.arange(1, n_steps), n_steps // SHORT - 1, replace=False))
    shapes = {"one": None, f"{len(cuts) + 1:,}": np.diff(cuts, prepend=0, append=n_steps)}
    models = {
        "Gaussian, diagonal": (hmm.GaussianHMM, real),
        "Gaussian, full": (partial(hmm.GaussianHMM, covariance_type="full"), real),
        "Mixture of 3": (partial(hmm.GMMHMM, n_mix=3), real),
        "Poisson": (hmm.PoissonHMM, counts),
        "Categorical": (hmm.CategoricalHMM, symbols),
    }

    def fit(make: Callable[..., Any], X: Any, lengths: Any) -> Any:
        return make(n_states, n_iter=20, tol=-np.inf, random_state=0).fit(X, lengths)

    print(f"\n{n_steps:,} steps, {n_states} states, {n_columns} columns. Milliseconds: hmmlearn / backend.\n")
    print("| Model | Sequences | `fit`, 20 iterations | `decode` | `predict_proba` |\n|---|---|---|---|---|")
    for name, (make, X) in models.items():
        for shape, lengths in shapes.items():
            with installed():
                model = fit(make, X, lengths)
            calls = [
                lambda make=make, X=X, lengths=lengths: (
                    list((m := fit(make, X, lengths)).monitor_.history),
                    m.transmat_,
                ),
                partial(model.decode, X, lengths),
                lambda model=model, X=X, lengths=lengths: (model.predict_proba(X, lengths),),
            ]
            print(f"| {name} | {shape} | {' | '.join(contest(call, rounds) for call in calls)} |", flush=True)


def librosa_table(rounds: int) -> None:
    import librosa
    from librosa import sequence

    rate, seconds = 22050, 10
    rng, time = np.random.default_rng(0), np.arange(rate * seconds) / rate
    pitch = 220 * 2 ** np.sin(time) * (1 + 0.01 * np.sin(35 * time))
    audio = np.sin(2 * np.pi * np.cumsum(pitch) / rate) * (np.sin(3 * time) > -0.5) + 0.05 * rng.normal(size=len(time))
    track = partial(librosa.pyin, audio, sr=rate, fmin=65.4, fmax=1175)

    # The matrices are those that pyin itself decodes.
    viterbi, captured = sequence.viterbi, []
    sequence.viterbi = lambda *arguments, **options: captured.extend(arguments) or viterbi(*arguments, **options)
    track()
    sequence.viterbi = viterbi
    decode = partial(viterbi, *captured, return_logp=True)
    calls = {"`viterbi`, {:,} states by {:,} frames".format(*captured[0].shape[-2:]): decode}
    if "transition_min_prob" in inspect.signature(viterbi).parameters:
        calls["The same, pruned at 1e-4"] = partial(decode, transition_min_prob=1e-4)
    calls[f"`pyin`, {seconds} s of audio"] = track
    print(f"\n| librosa {librosa.__version__} | Milliseconds: librosa / backend |\n|---|---|")
    for name, call in calls.items():
        print(f"| {name} | {contest(call, rounds)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hosts", nargs="*", default=["hmmlearn", "librosa"])
    for option, default in (("steps", 100_000), ("states", 4), ("columns", 3), ("rounds", 2)):
        parser.add_argument(f"--{option}", type=int, default=default)
    settings = parser.parse_args()
    print(describe_machine(settings.hosts))
    if "hmmlearn" in settings.hosts:
        hmmlearn_table(settings.steps, settings.states, settings.columns, settings.rounds)
    if "librosa" in settings.hosts:
        librosa_table(settings.rounds)
