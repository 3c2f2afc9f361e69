"""`fit`, `select` and one pass on real series and on misspecified simulations, against hmmlearn.

Usage: python bench/real_data.py [SEED] [PART OF A NAME]

It reports a crash, a free fit below the best sound one of five hmmlearn starts, a wrong fit that is called converged,
and one pass that ends far below the batch fit. The checks here use NumPy alone, not the library's own rules.
"""

import itertools
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from hmmlearn import hmm

import hmmfast as hf
from series import Series, real_series, simulated_series

STATES = (2, 3, 4)
SLACK = 0.05  # nats
HANDFUL = 8


def variances_of(emission: hf.Emission) -> np.ndarray:
    """(N, D): each column's, given those before it."""
    if isinstance(emission, hf.MultivariateGaussian):
        return np.linalg.cholesky(emission.covariances).diagonal(0, 1, 2) ** 2
    return emission.variances.reshape(emission.n_states, -1)


def peer_fit(series: Series, n: int, seed: int, implementation: str) -> hf.HMM:
    """One start of hmmlearn, run to convergence, as a model of ours."""
    y = series.y.reshape(len(series.y), -1)
    options = {"n_iter": 500, "tol": 1e-4, "random_state": seed, "implementation": implementation}
    if series.family == "poisson":
        peer = hmm.PoissonHMM(n, **options).fit(y.astype(int))
        emission = hf.Poisson(peer.lambdas_)
    elif series.family == "gaussian":
        peer = hmm.GaussianHMM(n, "diag", **options).fit(y)
        emission = hf.Gaussian(peer.means_, peer.covars_.diagonal(0, 1, 2))
    else:
        peer = hmm.GaussianHMM(n, "full", **options).fit(y)
        emission = hf.MultivariateGaussian(peer.means_, peer.covars_)
    return hf.HMM(peer.transmat_, emission, peer.startprob_)


def peer_fits(series: Series, n: int, seed: int) -> Iterator[hf.HMM]:
    """Five starts, less any in which hmmlearn loses a state. Its scaled mode is quicker, but can underflow."""
    for start in range(5 * seed, 5 * seed + 5):
        for implementation in ("scaling", "log"):
            with warnings.catch_warnings(action="ignore"), suppress(ValueError):
                model = peer_fit(series, n, start, implementation)
                break
        else:
            continue
        yield model


def spikes(model: hf.HMM, y: np.ndarray) -> tuple[bool, bool]:
    """Whether a state is narrow on a handful of points, and whether one sits on a single value."""
    if isinstance(model.emission, hf.Poisson):
        return False, False
    posterior, variances = model.smooth(y).posterior, variances_of(model.emission)
    visits = posterior.sum(axis=0)
    # Narrow beside the state that fits its observations next best.
    fits = posterior.T @ model.emission.log_density(y).clip(-1e300)
    np.fill_diagonal(fits, -np.inf)
    is_narrow = (variances < variances[fits.argmax(axis=1)] / 25).any(axis=1)
    on_one_value = False
    for column in y.reshape(len(y), -1).T:
        codes = np.unique(column, return_inverse=True)[1]
        on_one_value |= any(np.bincount(codes, weights).max() > 0.999 * weights.sum() for weights in posterior.T)
    return bool((is_narrow & (visits < HANDFUL)).any()), on_one_value


def wrongness(model: hf.HMM, series: Series) -> str | None:
    """What is plainly wrong with a model, if anything."""
    if model.smooth(series.y).posterior.sum(axis=0).min() < 0.5:
        return "an empty state"
    densities = model.emission.log_density(series.y)
    for first, second in itertools.combinations(densities.T, 2):
        if np.abs(first - second).mean() < 1e-3:
            return "twin states"
    if spikes(model, series.y)[0]:
        return "a spike on a handful"
    if series.states is not None and model.n_states == 2:
        agreement = (model.viterbi(series.y).states == series.states).mean()
        if max(agreement, 1 - agreement) < 0.97:
            return f"only {max(agreement, 1 - agreement):.0%} of the path"
    return None


def findings(series: Series, seed: int, states: tuple[int, ...] = STATES) -> Iterator[tuple[str, str]]:
    """Each is a kind and its details. The kinds "fit", "select" and "pass" only count what was tried."""
    y, family = series.y, series.family
    table = hf.select(y, (1, *states), family, rng=seed)
    yield "select", ""
    if table.best.converged and (wrong := wrongness(table.best.model, series)):
        yield "wrong fit selected", f"{table.best.model.n_states} states: {wrong}"
    if series.states is not None and table.best.model.n_states == 1:
        yield "wrong fit selected", "1 state"
    for n in states:
        free, default = hf.fit(y, n, family, initial="free", rng=seed), table.fits[n]
        for result in (free, default):
            yield "fit", ""
            result.summary()
            if result.converged and (wrong := wrongness(result.model, series)):
                yield "wrong fit called converged", f"{n} states: {wrong}"
        if not default.converged:
            yield "not converged", f"{n} states: {default.reason}"
        # A state on one value has whatever likelihood its floor gives it, so such fits cannot be compared.
        rivals = [model.log_likelihood(y) for model in peer_fits(series, n, seed) if not any(spikes(model, y))]
        if (lack := max(rivals, default=-np.inf) - free.log_likelihood) > SLACK:
            yield "below hmmlearn", f"{n} states: by {lack:.2f} nats"

        estimator = hf.RecursiveEstimator(n, family)
        estimator.update(y)
        estimator.standard_errors()
        yield "pass", ""
        lack = default.log_likelihood - estimator.model.log_likelihood(y)
        if lack > len(default.model.parameters) and not spikes(default.model, y)[1]:
            yield "pass short by over r nats", f"{n} states: {lack:.1f} nats, {lack / len(y):.4f} a step"


def main(seed: int = 0, part: str = "") -> None:
    logging.disable(logging.WARNING)
    rng = np.random.default_rng(seed)
    groups = {
        "real": list(real_series()),
        "simulated": [series for length in (300, 3000, 20_000) for series in simulated_series(rng, length)],
    }
    for title, group in groups.items():
        totals: dict[str, int] = {}
        chosen = [series for series in group if part in series.name or part == title]
        for series in chosen:
            for kind, details in findings(series, seed):
                totals[kind] = totals.get(kind, 0) + 1
                if details:
                    print(f"{series.name} ({len(series.y):,} steps): {kind}: {details}", flush=True)
        print(f"\n{len(chosen)} {title} series: {totals}\n")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 0, *sys.argv[2:])
