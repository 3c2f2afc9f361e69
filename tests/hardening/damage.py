"""Damage saved files in every field, then load and use them. It runs as a program, so that a crash is a result.

`python damage.py [STRIDE [ROUNDS]]` tries one file in STRIDE, and prints a line for each fault. ROUNDS of each
subject's files have bytes changed at random.
"""

import json
import random
import sys
import tempfile
import warnings
from functools import partial, reduce
from itertools import islice
from operator import getitem
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse, stats

import hmmfast as hf
from hmmfast import continuous as ct
from hmmfast.learning.batch import candidates

Q = [[0.9, 0.1], [0.2, 0.8]]
NORMAL = hf.HMM(Q, hf.Gaussian([0, 1], [1, 2]))
COUNTS = hf.HMM(Q, hf.Poisson([1, 2]), [0.5, 0.5], columns=["count"])
LETTERS = hf.HMM(Q, hf.Categorical([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]], "ABC"))
STUCK = hf.HMM([[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]], hf.Gaussian([1, 1, 1.1], 1), [0.4, 0.3, 0.3])
PAIRS = hf.HMM(Q, hf.MultivariateGaussian([[0, 1], [1, 2]], [[[1, 0.5], [0.5, 1]]] * 2))
MIXED = hf.HMM(Q, hf.GaussianMixture(Q, np.arange(8).reshape(2, 2, 2), np.ones((2, 2, 2)), "diag"))
LAGGED = hf.HMM(Q, hf.Autoregressive([0, 1], [[0.5, 0.1], [-0.3, 0.2]], [1, 2]))
Y = np.random.default_rng(0).integers(0, 3, 300).astype(float)
TEXT = "".join("ABC"[int(code)] for code in Y)
FRAME = pd.DataFrame({"y": Y, "x": np.cos(np.arange(300)), "t": np.arange(300.0) ** 1.1})
SLOPED = hf.Linear([0, 1], [[0.5], [-0.5]], on=["x"])
DRIVEN = hf.HMM(hf.Linear(np.log(Q), [[[0], [1]], [[-1], [0]]], on=["x"]), hf.Gaussian(SLOPED, [1, 2]), columns=["y"])
TIMED = hf.HMM(hf.Rates([[-1, 1], [2, -2]], on="t"), hf.Hamilton([0, 1], [0.5, 0.1], 1), SLOPED, columns=["y"])
LAWS = hf.Independent(
    hf.Bernoulli([0.2, 0.7]),
    hf.NegativeBinomial([1, 2], 3),
    hf.StudentT([0, 1], 1, [3, 4]),
    hf.ZeroInflated([0.1, 0.3], hf.Weibull([1, 2], 1.5)),
    hf.LogNormal([0, 1], 1),
    hf.Beta([0.3, 0.6], 5),
    hf.VonMises([0, 1], 2),
)
STAYING = hf.HMM([[0, 1], [1, 0]], NORMAL.emission, min_duration=2, durations=hf.NegativeBinomial([2, 4], 3))
WEIGHTED = hf.Trellis([[0.5, -np.inf], [-1, 700]], [0, 1], [2, 0])
RING = hf.Trellis.from_arcs([0, 1, 2, 2], [1, 2, 0, 2], [0, 1, -2, 0.5], 3, final=[0, 1, 0], columns=[0, 1, 0])
RIGID = ct.Laplace(0.1)

SUBJECTS = {
    "gaussian": (lambda: NORMAL, Y),
    "poisson": (lambda: COUNTS, Y),
    "categorical": (lambda: LETTERS, TEXT),
    "precomputed": (lambda: hf.HMM(Q, hf.Precomputed()), -Y.reshape(-1, 2)),
    "sparse": (lambda: hf.HMM(sparse.csr_array(STUCK.transition), STUCK.emission, STUCK.initial), Y),
    "multivariate": (lambda: PAIRS, Y.reshape(-1, 2)),
    "mixture": (lambda: MIXED, Y.reshape(-1, 2)),
    "gamma": (lambda: hf.HMM(Q, hf.Gamma([1, 3], 2)), Y + 1),
    "multinomial": (lambda: hf.HMM(Q, hf.Multinomial([[0.3, 0.7], [0.5, 0.5]], 4)), Y.reshape(-1, 2)),
    "distribution": (lambda: hf.HMM(Q, hf.Distribution(stats.gamma, a=[1, 2], scale=2)), Y[:9] + 1),
    "independent": (lambda: hf.HMM(Q, hf.Independent(NORMAL.emission, COUNTS.emission)), Y.reshape(-1, 2)),
    "autoregressive": (lambda: LAGGED, Y),
    "laws": (lambda: hf.HMM(Q, LAWS), np.column_stack([Y % 2, Y, Y, Y, Y + 1, (Y + 1) / 4, Y])),
    "inputs": (lambda: DRIVEN, FRAME),
    "rates": (lambda: TIMED, FRAME),
    "vectors": (lambda: hf.HMM(Q, hf.Autoregressive(Q, np.full((2, 1, 2, 2), 0.2), np.eye(2))), Y.reshape(-1, 2)),
    "decoder with inputs": (lambda: hf.Decoder(TIMED), FRAME),
    "smoother with inputs": (lambda: hf.FixedLagSmoother(DRIVEN, 3), FRAME),
    "newton with inputs": (lambda: hf.RecursiveEstimator(DRIVEN, method="newton"), FRAME[:70]),
    "warming up with inputs": (lambda: hf.RecursiveEstimator(2, {"y": "gaussian"}, on={"transition": "x"}), FRAME[:70]),
    "durations": (lambda: STAYING, Y),
    "names": (lambda: hf.HMM(Q, hf.Categorical(Q, "AB", unknown="missing"), state_names=["rest", 7]), TEXT),
    "minimum stay": (lambda: hf.HMM(Q, NORMAL.emission, [0.5, 0.5], min_duration=[3, 2]), Y),
    "filter with durations": (lambda: hf.Filter(STAYING), Y),
    "smoother with durations": (lambda: hf.FixedLagSmoother(STAYING, 3), Y),
    "decoder with durations": (lambda: hf.Decoder(STAYING), Y),
    "blocks with durations": (lambda: hf.RecursiveEstimator(STAYING), Y[:70]),
    "warming up with durations": (lambda: hf.RecursiveEstimator(2, min_duration=3), Y[:70]),
    "trellis": (lambda: WEIGHTED, Y.reshape(-1, 2)),
    "trellis of arcs": (lambda: RING, Y.reshape(-1, 2)),
    "trellis filter": (lambda: hf.Filter(WEIGHTED), Y.reshape(-1, 2)),
    "trellis decoder": (lambda: hf.Decoder(RING), Y.reshape(-1, 2)),
    "linear": (lambda: ct.LinearModel(0.9, 1, ct.PowerExponential(3), ct.LightTailedNormal(1, 1), ct.Normal(1)), Y[:9]),
    "filter": (lambda: hf.Filter(NORMAL), Y),
    "filter with lags": (lambda: hf.Filter(LAGGED), Y),
    "smoother": (lambda: hf.FixedLagSmoother(NORMAL, 3), Y),
    "decoder": (lambda: hf.Decoder(STUCK), np.tile(Y, 5)),
    "forced decoder": (lambda: hf.Decoder(STUCK, max_lag=3), Y),
    "exact tail": (lambda: ct.Decoder(ct.LinearModel(1, 1, RIGID, ct.Normal(1))), Y),
    "kinked tail": (lambda: ct.Decoder(ct.LinearModel(0.9, 1, RIGID, ct.Huber(1, 1), ct.Normal(1))), Y),
    "bracketed tail": (lambda: ct.Decoder(ct.LinearModel(0.5, 1, ct.Normal(1), ct.Normal(1)), 1e-6, 5), Y[:40]),
    "newton": (lambda: hf.RecursiveEstimator(NORMAL, method="newton", trace=10), Y[:70]),
    "blocks": (lambda: hf.RecursiveEstimator(COUNTS, method="blocks", memory=100), Y[:70]),
    "gradient": (lambda: hf.RecursiveEstimator(LETTERS, method="gradient", gain=hf.Gain(), domain=hf.Domain()), TEXT),
    "covariances": (lambda: hf.RecursiveEstimator(PAIRS, method="blocks", memory=100), Y.reshape(-1, 2)),
    "unfitted": (lambda: hf.RecursiveEstimator(2), Y[:10]),
    "warming up": (lambda: hf.RecursiveEstimator(2, "categorical"), TEXT[:70]),
}

GONE = object()
NUMBERS = [-1, 0, 1, 0.5, 7, 2**31, 2**40, 2**62, 2**63, 10**400, 1e308, -1e308, 1e-320, np.nan, np.inf, -np.inf]
OTHERS = [GONE, None, True, "os.system", [], [[]], [2**40, 2**40], {}, {"type": "Gain"}, {"type": "Precomputed"}]


def places(node, path=()):
    """Every field, and the two ends of every list; all of a short list of numbers, whose entries differ in kind."""
    if isinstance(node, dict):
        keys = list(node)
    elif isinstance(node, list) and node:
        keys = range(len(node)) if len(node) < 16 and not isinstance(node[0], list) else sorted({0, len(node) - 1})
    else:
        return
    for key in keys:
        yield (*path, key)
        yield from places(node[key], (*path, key))


def changed(text, path, value):
    document = json.loads(text)
    parent = reduce(getitem, path[:-1], document)
    if value is GONE:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return json.dumps(document).encode()


def damaged(text, n_rounds):
    """Each label comes with a function that makes the content, since a quick run passes over most."""
    paths, rng = list(places(json.loads(text))), random.Random(0)
    for path in paths:
        # A stream's model is damaged as a file of its own.
        for value in NUMBERS + OTHERS if path[0] != "model" or len(path) == 1 else ():
            yield f"{path} = {'nothing' if value is GONE else value!r:.20}", partial(changed, text, path, value)
    for count in range(n_rounds):
        content = bytearray(text)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(content))
            content[at : at + rng.choice([0, 1, 1, 9])] = rng.choice([b"", b"-", b"9", b"e9", b"0,", b"[", b"\xff"])
        yield f"bytes changed at random, round {count}", content.copy


def used(subject, y):
    """The numbers that it gives."""
    repr(subject)
    if isinstance(subject, hf.HMM):
        return [subject.smooth(y).posterior, subject.viterbi(y).log_prob, subject.parameters]
    if isinstance(subject, hf.Trellis):
        return [subject.smooth(y).posterior, subject.viterbi(y).log_prob]
    if isinstance(subject, ct.LinearModel | ct.LogConcaveModel | ct.GridModel):
        return [subject.viterbi(y).states]
    if isinstance(subject, hf.Filter):
        return [subject.forecast(2), subject.update(y).filtered, subject.log_likelihood]
    if isinstance(subject, hf.RecursiveEstimator):
        return [subject.update(y).filtered, subject.model.parameters]
    pending = subject.pending
    pieces = subject.update(y), subject.finish()
    assert sum(map(len, pieces)) == pending + len(y), "steps were lost or made up"
    return pieces


def fault_in(file, y):
    try:
        return "NaN in a result" if any(np.isnan(result).any() for result in used(hf.load(file), y)) else None
    except ValueError:
        return None
    except Exception as error:
        is_of_other_data = isinstance(error, TypeError) and str(error).startswith("y ")  # numbers, say, and not text
        return None if is_of_other_data else repr(error)


def main(stride="1", n_rounds="2000"):
    warnings.simplefilter("error")
    candidates._SECONDS = 0.02  # hundreds of estimators are asked for a fit, and any fit will do
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "saved.json"
        for name, (make, y) in SUBJECTS.items():
            subject = make()
            if hasattr(subject, "update"):
                subject.update(y[:30])
                y = y[30:] if isinstance(y, pd.DataFrame) else y  # whose times must go on
            subject.save(file)
            used(hf.load(file), y)
            for label, content in islice(damaged(file.read_bytes(), int(n_rounds)), 0, None, int(stride)):
                print(name, label, file=sys.stderr)  # the last line names the cause of a crash
                file.unlink()  # some file systems flush a file that is overwritten
                file.write_bytes(content())
                if fault := fault_in(file, y):
                    print(f"{name}: {label}: {fault:.150}")


if __name__ == "__main__":
    main(*sys.argv[1:])
