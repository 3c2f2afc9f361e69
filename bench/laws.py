"""The element-wise families, on one core, against SciPy's log-densities followed by hmmlearn's compiled recursions.

Times are nanoseconds a step, with the peer's time over ours in brackets.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from hmmlearn import _hmmc
from scipy import stats

import hmmfast as hf
from timing import Run, Table

Densities = Callable[[np.ndarray], np.ndarray]


def inflated(zero_probs: np.ndarray, inner: Densities, is_discrete: bool, y: np.ndarray) -> np.ndarray:
    own = np.log1p(-zero_probs) + inner(y)
    at_zero = np.logaddexp(np.log(zero_probs), np.log1p(-zero_probs) + inner(y[:1] * 0)) if is_discrete else None
    return np.where(y == 0, np.log(zero_probs) if at_zero is None else at_zero, own)


def families(n: int) -> dict[str, tuple[hf.Emission, Densities]]:
    means, shapes, shares = np.linspace(2, 20, n), np.linspace(1.5, 6, n), np.linspace(0.1, 0.8, n)
    sizes = stats.nbinom(shapes, shapes / (shapes + means))
    found: dict[str, tuple[hf.Emission, Densities]] = {
        "bernoulli": (hf.Bernoulli(shares), stats.bernoulli(shares).logpmf),
        "poisson": (hf.Poisson(means), stats.poisson(means).logpmf),
        "negative_binomial": (hf.NegativeBinomial(means, shapes), sizes.logpmf),
        "student_t": (hf.StudentT(means, shapes, 2 * shapes), stats.t(2 * shapes, means, shapes).logpdf),
        "gamma": (hf.Gamma(means, shapes), stats.gamma(shapes, scale=means / shapes).logpdf),
        "weibull": (hf.Weibull(means, shapes), stats.weibull_min(shapes, scale=means).logpdf),
        "log_normal": (hf.LogNormal(np.log(means), shares**2), stats.lognorm(shares, scale=means).logpdf),
        "beta": (hf.Beta(shares, means), stats.beta(shares * means, (1 - shares) * means).logpdf),
        "von_mises": (hf.VonMises(4 * shares, shapes), stats.vonmises(shapes, 4 * shares).logpdf),
    }
    for name in ("gamma", "poisson", "negative_binomial"):
        emission, inner = found[name]
        densities = partial(inflated, shares / 2, inner, name != "gamma")
        found[f"zero_inflated_{name}"] = hf.ZeroInflated(shares / 2, emission), densities  # type: ignore[arg-type]
    return found


def cells(run: Run, model: hf.HMM, densities: Densities, y: np.ndarray) -> list[str]:
    chain = np.array(model.initial), np.array(model.transition)

    def likelihood() -> float:
        return float(_hmmc.forward_scaling(*chain, np.exp(densities(y[:, None])))[0])

    np.testing.assert_allclose(likelihood(), model.log_likelihood(y), rtol=1e-9)
    tasks = (
        {"own": partial(model.log_likelihood, y, workers=1), "peer": likelihood},
        {"own": partial(model.viterbi, y, workers=1), "peer": lambda: _hmmc.viterbi(*chain, densities(y[:, None]))},
    )
    return [f"{1e9 * best['own'] / len(y):.1f} ({best['peer'] / best['own']:.0f}x)" for best in map(run.race, tasks)]


def main() -> None:
    parser = Run.parser(__doc__)
    parser.add_argument("--states", nargs="+", type=int, default=[2, 4, 16])
    parser.add_argument("--steps", type=int, default=100_000)
    run = parser.parse_args(namespace=Run())
    run.describe(["scipy", "hmmlearn"])
    table = Table(f"{run.steps:,} steps", "family", "states", "likelihood", "viterbi")
    for n in run.states:
        for name, (emission, densities) in families(n).items():
            if run.wants(name):
                model = hf.HMM(0.95 * np.eye(n) + 0.05 / n, emission, np.full(n, 1 / n))
                y = model.sample(run.steps, run.rng(name)).observations
                table.add(name, n, *cells(run, model, densities, y))


if __name__ == "__main__":
    main()
