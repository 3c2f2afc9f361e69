"""Bad input gets an error that names the argument, the index and the value."""

import pickle

import numpy as np
import pytest

import hmmfast as hf
from models import PAPER

Q = [[0.9, 0.1], [0.2, 0.8]]
NORMAL = hf.HMM(Q, hf.Gaussian([0, 1], 1))
COUNTS = hf.HMM(Q, hf.Poisson([[1, 2], [3, 4]]))
LOGS = hf.HMM(Q, hf.Precomputed())
TEXT = hf.HMM(Q, hf.Categorical([[0.5, 0.5]] * 2, symbols="AB"))
SHARED = np.zeros(3, int)

MISTAKES = [
    (lambda: hf.HMM([[0.9, 0.09], [0.2, 0.8]], LOGS.emission), ValueError, r"transition\[0\].* sums to 0.99,"),
    (lambda: hf.HMM([[0.9, 0.1], [0.5, 0.4]], LOGS.emission), ValueError, r"transition\[1\].* sums to 0.9,"),
    (lambda: hf.HMM([[0, 0], [0.5, 0.5]], LOGS.emission), ValueError, r"transition\[0\].* sums to 0,"),
    (lambda: hf.HMM([[np.nan, 1], [0, 1]], LOGS.emission), ValueError, r"transition\[0\]\[0\] is nan"),
    (lambda: hf.HMM([[0.5, 0.5]], LOGS.emission), ValueError, r"transition has shape \(1, 2\)"),
    (lambda: hf.HMM([[1], [0.5, 0.5]], LOGS.emission), ValueError, "transition has rows of different lengths"),
    (lambda: hf.HMM("Q", LOGS.emission), TypeError, "transition must hold real numbers"),
    (lambda: hf.HMM(np.broadcast_to(1e-6, (10**6, 10**6)), LOGS.emission), ValueError, "limit is 16384"),
    (lambda: hf.HMM(np.eye(2), LOGS.emission), ValueError, "no unique stationary law.*initial="),
    (lambda: hf.HMM([[0, 0.5, 0.5], [0, 1, 0], [0, 0, 1]], LOGS.emission), ValueError, "no unique stationary law"),
    (lambda: hf.HMM(Q, "gaussian"), TypeError, "emission must be"),
    (lambda: hf.HMM(Q, hf.Poisson([1, 2, 3])), ValueError, "emission has 3 states, but transition has 2"),
    (lambda: hf.HMM(Q, LOGS.emission, [1]), ValueError, "initial has 1 states"),
    (lambda: hf.HMM(Q, LOGS.emission, [0.5, 0.6]), ValueError, "initial sums to 1.1"),
    (lambda: hf.Gaussian([0, 1], [1, 0]), ValueError, r"variances\[1\] is 0.0"),
    (lambda: hf.Gaussian([0, np.inf], 1), ValueError, r"means\[1\] is inf"),
    (lambda: hf.Gaussian([0, 1], [1, 1, 1]), ValueError, r"variances has shape \(3,\)"),
    (lambda: hf.Gaussian([], 1), ValueError, "means is empty"),
    (lambda: hf.Poisson([1, -2]), ValueError, r"rates\[1\] is -2.0"),
    (lambda: hf.Categorical([[0.5, 0.5]], "ABC"), ValueError, "symbols has 3 labels"),
    (lambda: hf.Categorical([[0.5, 0.5]], "AA"), ValueError, r"symbols\[1\] is 'A', which comes twice"),
    (lambda: PAPER.with_parameters([0.1]), ValueError, "the model has 6 parameters"),
    (lambda: NORMAL.with_parameters([1.45, 0.1, 0, 1, 1]), ValueError, r"transition\[0\]\[0\] is -0.4"),
    (lambda: PAPER.viterbi("AB"), TypeError, "symbols="),
    (lambda: TEXT.viterbi(["AB", "ABc"]), ValueError, r"y\[1\] has symbol 'c' at index 2"),
    (lambda: TEXT.viterbi("Aé"), ValueError, "symbol 'é' at index 1"),
    (lambda: NORMAL.viterbi([1, "x"]), TypeError, "'x' at index 1"),
    (lambda: NORMAL.viterbi([1j]), TypeError, "complex"),
    (lambda: NORMAL.viterbi(None), TypeError, "y must be an array of numbers"),
    (lambda: NORMAL.viterbi(np.zeros((4, 2))), ValueError, r"y has shape \(4, 2\), but the model takes 1 column"),
    (lambda: NORMAL.viterbi(np.zeros((2, 2, 2))), ValueError, r"y has shape \(2, 2, 2\)"),
    (lambda: NORMAL.viterbi([[1, 2], [3]]), ValueError, "list of NumPy arrays"),
    (lambda: COUNTS.viterbi([np.zeros((3, 2)), np.zeros((3, 1))]), ValueError, r"y\[1\] has shape \(3, 1\)"),
    (lambda: NORMAL.viterbi([1, 2, 3], lengths=[1, 1]), ValueError, "lengths sum to 2, but y has 3"),
    (lambda: NORMAL.viterbi([1, 2, 3], lengths=[4, -1]), ValueError, r"lengths\[1\] is -1"),
    (lambda: NORMAL.viterbi([1], lengths=[2**62] * 4 + [1]), ValueError, "lengths sum to 18446744073709551617"),
    (lambda: NORMAL.viterbi([1, 2, 3], lengths=[1.5, 1.5]), TypeError, "lengths must hold whole numbers"),
    (lambda: NORMAL.viterbi([SHARED], lengths=[3]), ValueError, "y is a list of sequences"),
    (lambda: NORMAL.viterbi([1], workers=0), ValueError, "workers is 0"),
    (lambda: NORMAL.viterbi([1], workers=1.5), TypeError, "workers must be a whole number"),
    (lambda: NORMAL.viterbi([1], out=np.zeros(1)), TypeError, "out must be .* integers, not float64"),
    (lambda: NORMAL.viterbi([1], out=SHARED), ValueError, r"out has shape \(3,\)"),
    (lambda: NORMAL.viterbi([1], out=np.broadcast_to(0, 1)), ValueError, "out must be writable"),
    (lambda: PAPER.viterbi(SHARED, out=SHARED), ValueError, "out overlaps y"),
    (
        lambda: hf.HMM(np.full((129, 129), 1 / 129), LOGS.emission).viterbi(np.zeros((1, 129)), out=np.zeros(1, "i1")),
        ValueError,
        "int8, which cannot hold 129 states",
    ),
    (lambda: NORMAL.tangent(np.broadcast_to(0.0, 2**40)), ValueError, "over the limit"),
    (lambda: NORMAL.sample(-1), ValueError, "n is -1"),
    (lambda: NORMAL.sample(5, rng="x"), TypeError, "rng is 'x'"),
    (lambda: LOGS.sample(5), TypeError, "Precomputed"),
    (lambda: hf.Filter(Q), TypeError, "model must be an HMM"),
    (lambda: hf.Gain(offset=-1), ValueError, "offset is -1"),
    (lambda: hf.RecursiveEstimator(PAPER, method="adam"), ValueError, "method is 'adam'"),
    (lambda: hf.RecursiveEstimator(PAPER, method="gradient", gain=0.1), TypeError, "gain must be a Gain"),
    (lambda: hf.RecursiveEstimator(PAPER, method="gradient", domain=hf.Domain(0.15)), ValueError, "has one of 0.1"),
    (lambda: hf.RecursiveEstimator(PAPER, method="gradient", domain=hf.Domain(upper=0.5)), ValueError, r"\[2\] is 0.7"),
]


@pytest.mark.parametrize(("mistake", "kind", "message"), MISTAKES, ids=[message for *_, message in MISTAKES])
def test_mistakes(mistake, kind, message):
    with pytest.raises(kind, match=message):
        mistake()


@pytest.mark.parametrize("length", [10, 30_000])
@pytest.mark.parametrize(
    ("model", "value", "shown"),
    [(PAPER, value, f"symbol {value}") for value in (-1, 3, 4, 0.5, 2**40, np.inf)]
    + [(NORMAL, np.inf, "inf"), (NORMAL, -np.inf, "-inf"), (LOGS, np.inf, "inf"), (LOGS, np.nan, "nan")]
    + [(COUNTS, value, str(value)) for value in (-1, 1.5, 5000.5, 2**20 + 0.5, np.inf, -np.inf)],
)
def test_a_bad_observation_is_named_by_every_call(model, value, shown, length):
    y = np.ones((length, 2 if model in (COUNTS, LOGS) else 1))
    y[length - 3, -1] = value
    for call in (model.log_likelihood, model.filter, model.smooth, model.viterbi, model.gradient, model.tangent):
        with pytest.raises(ValueError, match=f"{shown} at index {length - 3}"):
            call(y)
        with pytest.raises(ValueError, match=f"{shown} at index 2 of sequence {length // 5 - 1}"):
            call(y, lengths=[5] * (length // 5))


def test_an_impossible_start_and_its_error_pickles():
    model = hf.HMM(Q, hf.Categorical(np.eye(2)), initial=[1, 0])
    with pytest.raises(hf.ImpossibleSequenceError) as caught:
        model.viterbi([1, 0])
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.sequence, copy.index) == (0, 0) and isinstance(copy, ValueError)
