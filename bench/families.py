"""The families with structure in their columns, on one core, against hmmlearn or statsmodels.

Times are nanoseconds a step, with the peer's time over ours in brackets. Neither peer takes missing values.
"""

import argparse
import logging
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from hmmlearn import hmm
from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

import hmmfast as hf
from hmmfast._data.excerpts import as_sample
from hmmfast.emissions.learner import learner_of
from hmmfast.learning.batch.constraints import Constraints
from hmmfast.learning.batch.em import EMProblem, floors_of
from hmmfast.learning.batch.sources import LocalData
from timing import describe_machine, race

FAMILIES = ("gaussian", "multivariate", "mixture-diag", "mixture-full", "poisson", "multinomial", "autoregressive")
TASKS = ("likelihood", "viterbi", "em step", "sample")
COMPONENTS = 3
PEER_DRAWS = 1000  # hmmlearn draws a step at a time
Calls = dict[str, Callable[[], Any]]


def model_of(family: str, n: int, d: int) -> hf.HMM:
    rng = np.random.default_rng(0)
    shape = (n, COMPONENTS) if family.startswith("mixture") else (n,)
    means, variances = rng.normal(size=(*shape, d)) * 2 / np.sqrt(d), rng.uniform(0.7, 1.4, (*shape, d))
    roots, weights = rng.normal(size=(*shape, d, 8 * d)), np.full(shape, 1 / COMPONENTS)
    covariances = roots @ roots.swapaxes(-1, -2) / (8 * d)
    makers: dict[str, Callable[[], hf.Emission]] = {
        "gaussian": lambda: hf.Gaussian(means, variances),
        "multivariate": lambda: hf.MultivariateGaussian(means, covariances),
        "mixture-diag": lambda: hf.GaussianMixture(weights, means, variances, "diag"),
        "mixture-full": lambda: hf.GaussianMixture(weights, means, covariances),
        "poisson": lambda: hf.Poisson(10 * variances),
        "multinomial": lambda: hf.Multinomial(rng.dirichlet(np.full(d + 1, 5.0), n), 30),
        "autoregressive": lambda: hf.Autoregressive(np.arange(n), (variances - 1) / d, variances[:, 0]),
    }
    return hf.HMM(0.95 * np.eye(n) + 0.05 / n, makers[family](), np.full(n, 1 / n))


def own_calls(model: hf.HMM, y: np.ndarray, lengths: list[int] | None) -> Calls:
    data, raw = model.core.reader.sequences(y, lengths), model.core.table()
    learner = learner_of(model.core.family, as_sample(data))
    constraints = Constraints(raw, np.ones(raw.shape, bool), floors_of(learner, raw), is_stationary=False)
    problem = EMProblem(learner, LocalData(data, 1), constraints, lambda: None)
    return {
        "likelihood": lambda: model.log_likelihood(y, lengths, workers=1),
        "viterbi": lambda: model.viterbi(y, lengths, workers=1),
        "em step": lambda: problem.step(raw),
        "sample": lambda: model.sample(len(y), 0),
    }


def hmmlearn_model(model: hf.HMM) -> hmm.BaseHMM:
    emission: Any = model.emission
    n, options = model.n_states, {"implementation": "scaling", "init_params": "", "n_iter": 1}
    if isinstance(emission, hf.GaussianMixture):
        peer = hmm.GMMHMM(n, COMPONENTS, covariance_type=emission.covariance_type, **options)
        peer.weights_, peer.means_, peer.covars_ = emission.weights, emission.means, emission.covariances
    elif isinstance(emission, hf.Multinomial):
        peer = hmm.MultinomialHMM(n, emission.n_trials, **options)
        peer.emissionprob_ = emission.probs
    elif isinstance(emission, hf.Poisson):
        peer = hmm.PoissonHMM(n, **options)
        peer.lambdas_ = emission.rates
    else:
        is_full = isinstance(emission, hf.MultivariateGaussian)
        peer = hmm.GaussianHMM(n, "full" if is_full else "diag", **options)
        peer.means_, peer.covars_ = emission.means, emission.covariances if is_full else emission.variances
    peer.startprob_, peer.transmat_, peer.n_features = model.initial, model.transition, model.core.reader.n_columns
    return peer


def hmmlearn_calls(model: hf.HMM, y: np.ndarray, lengths: list[int] | None) -> Calls:
    peer = hmmlearn_model(model)
    np.testing.assert_allclose(peer.score(y, lengths), model.log_likelihood(y, lengths), rtol=1e-9)

    def em_step() -> None:
        fresh = hmmlearn_model(model)  # not fit(), which would run k-means
        fresh._check()
        fresh._do_mstep(fresh._do_estep(y, lengths)[0])

    return {
        "likelihood": lambda: peer.score(y, lengths),
        "viterbi": lambda: peer.decode(y, lengths),
        "em step": em_step,
        "sample": lambda: peer.sample(PEER_DRAWS, 0),
    }


def statsmodels_calls(model: hf.HMM, y: np.ndarray) -> Calls:
    emission: Any = model.emission
    p = emission.coefficients.shape[1]
    lags = np.column_stack([y[p - lag : -lag] for lag in range(1, p + 1)])
    peer = MarkovRegression(y[p:], model.n_states, exog=lags, switching_variance=True)
    theta = np.concatenate(
        [model.transition.T[:-1], emission.intercepts, emission.coefficients.T, emission.variances], None
    )
    np.testing.assert_allclose(peer.loglike(theta), model.log_likelihood(y), rtol=1e-9)
    return {"likelihood": lambda: peer.loglike(theta), "em step": lambda: peer._em_iteration(theta)}


def row(family: str, d: int, missing: float, options: argparse.Namespace) -> str:
    model, length = model_of(family, options.states, d), options.steps
    y = model.sample(length, 0).observations
    lengths = [length // options.sequences] * options.sequences if options.sequences > 1 else None
    peer: Calls = {}
    if missing:
        y = np.where(np.random.default_rng(1).random(y.shape) < missing, np.nan, y)
    elif not options.alone and family != "autoregressive":
        peer = hmmlearn_calls(model, y, lengths)
    elif not options.alone and lengths is None:
        peer = statsmodels_calls(model, y)
    cells = []
    for task, call in own_calls(model, y, lengths).items():
        own = race({task: call}, 3, 0.01)[task] / length
        other = race({task: peer[task]}, 1)[task] / (PEER_DRAWS if task == "sample" else length) if task in peer else 0
        cells.append(f"{1e9 * own:.1f}" + f" ({other / own:.0f}x)" * bool(other))
    return f"| {family} | {d} | {missing:.0%} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--columns", nargs="+", type=int, default=[1, 3, 13, 40], help="or lags, or outcomes less one")
    parser.add_argument("--missing", nargs="+", type=float, default=[0, 0.05], help="shares of the entries")
    parser.add_argument("--states", type=int, default=4)
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--sequences", type=int, default=1, help="a divisor of the steps")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable()
    print(describe_machine(["hmmlearn", "statsmodels"]))
    print(f"\n| family | columns | missing | {' | '.join(TASKS)} |\n{'|---' * (3 + len(TASKS))}|")
    for family in options.families:
        for d in options.columns:
            for missing in options.missing:
                print(row(family, d, missing, options), flush=True)


if __name__ == "__main__":
    main()
