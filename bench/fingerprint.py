"""A hash of every call's result on seeded data. Two builds that print the same lines agree to the bit.

Usage: python bench/fingerprint.py [PART OF A NAME] > before.txt
"""

import hashlib
import itertools
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse, stats

import hmmfast as hf
from hmmfast import continuous as ct

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from family_models import KINDS, model_of, with_gaps
from models import FAMILIES, STRUCTURES, example
from own_families import STICKY, Normal

Cases = Iterator[tuple[str, Callable[[], Any]]]


def in_chunks(stream: Any, y: np.ndarray) -> list[Any]:
    return [stream.update(chunk) for chunk in np.array_split(y, 3)]


def inference(name: str, model: hf.HMM, y: np.ndarray, **options: Any) -> Cases:
    yield f"{name} likelihood", lambda: model.log_likelihood(y, **options)
    yield f"{name} filter", lambda: model.filter(y, **options).filtered
    yield f"{name} smooth", lambda: model.smooth(y, **options).posterior
    yield f"{name} viterbi", lambda: [(path := model.viterbi(y, **options)).states, path.log_prob]
    yield f"{name} gradient", lambda: model.gradient(y, **options)
    if model.n_states * len(y) < 20_000 and model.n_states < 12:
        yield f"{name} tangent", lambda: model.tangent(y, **options).scores
        yield f"{name} lag", lambda: model.smooth(y, lag=4, **options).posterior
        yield f"{name} paths", lambda: model.sample_paths(y, 2, 0, **options)
        yield f"{name} residuals", lambda: model.pseudo_residuals(y, **options)


def streams(name: str, model: hf.HMM, y: np.ndarray) -> Cases:
    yield f"{name} Filter", lambda: [part.filtered for part in in_chunks(hf.Filter(model), y)]
    yield f"{name} Decoder", lambda: in_chunks(hf.Decoder(model), y)
    yield f"{name} Decoder max_lag", lambda: in_chunks(hf.Decoder(model, 5), y)
    yield f"{name} FixedLagSmoother", lambda: in_chunks(hf.FixedLagSmoother(model, 3), y[:3000])


def fitted(*arguments: Any, **options: Any) -> list[Any]:
    result = hf.fit(*arguments, **options)
    return [result.model.parameters, result.log_likelihood, result.converged, result.standard_errors()]


def learned(y: np.ndarray, *arguments: Any, **options: Any) -> list[Any]:
    updates = in_chunks(estimator := hf.RecursiveEstimator(*arguments, **options), y)
    return [estimator.model.parameters, *(update.log_likelihood for update in updates)]


def chains() -> Cases:
    shapes = [(2, 50), (3, 3000), (4, 150_000), (7, 40_000), (20, 9000), (70, 5000)]
    for index, (structure, (n, length)) in enumerate(itertools.product(STRUCTURES, shapes)):
        model, y = example(FAMILIES[index % 4], n, length, structure, missing=0.02 * (index % 3 == 0))
        name = f"{structure} {n}"
        yield from inference(name, model, y)
        yield from inference(f"{name} batch", model, y, lengths=np.diff([*range(0, length, 47), length]))
        yield from streams(name, model, y)
        if structure == "banded":
            yield from inference(f"{name} sparse", hf.HMM(sparse.csr_array(model.transition), model.emission), y)
        if structure == "dense" and n < 70:
            steps = np.random.default_rng(0).dirichlet(np.ones(n), (length, n))
            yield from inference(f"{name} per step", model, y, transitions=steps)


def families() -> Cases:
    models = {kind: model_of(kind, 2, 2) for kind in (*KINDS, "autoregressive")}
    models |= {family: example(family, 3, 1, spacing=3)[0] for family in ("categorical", "poisson")}
    models["scalar"] = hf.HMM(STICKY, normal := hf.Gaussian([0, 3, 7], [1, 2, 1]))
    models["shared variance"] = hf.HMM(STICKY, hf.Gaussian([0, 3, 7], 1))
    models["own"] = hf.HMM(STICKY, Normal([0, 3, 7], [1, 2, 1]))
    models["scipy"] = hf.HMM(STICKY, hf.Distribution(stats.gamma, a=[1, 5, 20], scale=1))
    models["independent"] = hf.HMM(STICKY, hf.Independent(normal, hf.Poisson([1, 5, 2])))
    models["partly own"] = hf.HMM(STICKY, hf.Independent(normal, models["own"].emission))
    named = {"multivariate": "multivariate_gaussian", "diag": "gaussian_mixture", "scalar": "gaussian"}
    named |= {name: name for name in ("gaussian", "categorical", "poisson", "multinomial", "autoregressive")}
    for (kind, model), share in itertools.product(models.items(), (0, 0.05)):
        y, states = model.sample(6000, 0)
        y, name = with_gaps(y.astype(float), share), f"{kind} {share}"
        yield f"{name} sample", partial(np.copy, y)
        yield from inference(name, model, y[:2000])
        yield from streams(name, model, y)
        yield f"{name} fit", partial(fitted, y[:1000], model)
        yield f"{name} one pass", partial(learned, y, model)
        yield f"{name} blocks", partial(learned, y, model, method="blocks")
        if kind in named:
            n, known = model.n_states, np.where(np.arange(600) % 7 == 0, states[:600], -1)
            yield f"{name} unaided fit", partial(fitted, y[:600], n, named[kind], restarts=3)
            yield f"{name} labelled fit", partial(fitted, y[:600], n, named[kind], restarts=1, known_states=known)
            yield f"{name} unaided pass", partial(learned, y, n, named[kind])


def others() -> Cases:
    model, y = example("gaussian", 2, 5000, spacing=3)
    parametric = hf.ParametricHMM(lambda theta: hf.HMM(model.transition, hf.Gaussian([0, theta[0]], 1)), [2.0])
    yield "parametric fit", partial(fitted, y, parametric)
    yield "parametric pass", partial(learned, y, parametric)
    yield "score update", partial(learned, y, model, method="gradient")
    yield "stationary fit", partial(fitted, y[:500], 2, initial="stationary")
    yield "settling", lambda: hf.settling(model, y).lags
    for noise in (ct.Normal(1), ct.Laplace(1), ct.Huber(1, 1)):
        linear = ct.LinearModel(0.9, 1, noise, ct.Normal(1))
        yield f"continuous {type(noise).__name__}", lambda linear=linear: linear.viterbi(y).states


def fingerprint(call: Callable[[], Any]) -> str:
    try:
        result = call()
    except (ValueError, TypeError, NotImplementedError) as error:
        return f"{type(error).__name__}: {error}"
    parts = result if isinstance(result, list) else [result]
    return hashlib.sha1(b"".join(np.asarray(part).tobytes() for part in parts)).hexdigest()[:12]


if __name__ == "__main__":
    for name, call in itertools.chain(chains(), families(), others()):
        if "".join(sys.argv[1:2]) in name:
            print(f"{name}: {fingerprint(call)}")
