"""Every public call that takes observations, in one form."""

import numpy as np

import hmmfast as hf
from hmmfast import continuous as ct
from hmmfast.results import Result

LINEAR = {
    "normal": ct.LinearModel(0.9, 1, ct.Normal(1), ct.Normal(1)),
    "segments": ct.LinearModel(1, 1, ct.Laplace(2), ct.Normal(1)),
    "knots": ct.LinearModel(0.9, 1, ct.Laplace(2), ct.Huber(1, 1)),
    "newton": ct.LinearModel(0.5, 1, ct.PowerExponential(3), ct.Normal(1)),
}
CONCAVE = ct.LogConcaveModel(
    lambda u, v: ((v - u) ** 2 / 2, u - v, v - u, 1, -1, 1), lambda x, y: ((x - y) ** 2 / 2, x - y, 1)
)
GRID = ct.GridModel(lambda u, v: -((v - u) ** 2), lambda x, y: -((x - y) ** 2), (-9, 9), points=32, tolerance=None)

# Each takes a finite model, which those of a continuous state pass over.
STREAMS = {
    "Filter": hf.Filter,
    "Decoder": hf.Decoder,
    "forced Decoder": lambda model: hf.Decoder(model, max_lag=2),
    "FixedLagSmoother": lambda model: hf.FixedLagSmoother(model, 3),
    "newton": lambda model: hf.RecursiveEstimator(model, method="newton"),
    "blocks": lambda model: hf.RecursiveEstimator(model, method="blocks"),
    "plain steps": lambda model: hf.RecursiveEstimator(model, method="gradient"),
    "warm-up": lambda model: hf.RecursiveEstimator(model.n_states, type(model.emission).__name__),
    "exact ct.Decoder": lambda _: ct.Decoder(LINEAR["segments"]),
    "bracketed ct.Decoder": lambda _: ct.Decoder(LINEAR["normal"], observation_bound=100),
}


def streamed(make):
    def call(model, y):
        stream = make(model)
        first = stream.update(y)
        return np.concatenate([first, stream.finish()]) if hasattr(stream, "finish") else first

    return call


# These take many sequences too, and give a row for each observation.
BATCHES = {
    "filter": hf.HMM.filter,
    "smooth": hf.HMM.smooth,
    "smooth at a lag": lambda model, y: model.smooth(y, lag=1),
    "viterbi": hf.HMM.viterbi,
    "tangent": hf.HMM.tangent,
    "pseudo_residuals": hf.HMM.pseudo_residuals,
    "sample_paths": lambda model, y: model.sample_paths(y, 2, rng=0).T,
    **{f"{name} path": lambda _, y, linear=linear: linear.viterbi(y) for name, linear in LINEAR.items()},
    "log-concave path": lambda _, y: CONCAVE.viterbi(y),
    "grid filter": lambda _, y: GRID.filter(y),
    "grid smoother": lambda _, y: GRID.smooth(y),
    "grid path": lambda _, y: GRID.viterbi(y),
}
ROWS = BATCHES | {name: streamed(make) for name, make in STREAMS.items()}
ROWS["settling"] = lambda model, y: hf.settling(model, y).barriers
CALLS = ROWS | {
    "log_likelihood": hf.HMM.log_likelihood,
    "gradient": hf.HMM.gradient,
    "fit": lambda model, y: hf.fit(y, model, max_iter=5).model.parameters,
    "diagnose": lambda model, y: hf.diagnose(model, y).fisher_information,
}


def rows_of(result):
    return getattr(result, result._ARRAYS[0]) if isinstance(result, Result) else result


def flat(result):
    """All of its numbers."""
    if not isinstance(result, Result):
        return np.ravel(result)
    return np.concatenate([np.ravel(getattr(result, name)) for name in (*result._ARRAYS, result._TOTAL)])
