"""A new user's mistakes. The message names the argument and a cure, and the cure works."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import hmmfast as hf
from hmmfast import continuous as ct
from hmmfast._data.sequences import gather

MODEL = hf.HMM([[0.9, 0.1], [0.2, 0.8]], hf.Gaussian([0, 3], 1))
SAMPLE = MODEL.sample(60, rng=0)
Y = SAMPLE.observations
MIXED = {"size": Y, "sky": ["sun", "fog"] * 30}


@pytest.mark.parametrize(
    ("y", "cure"),
    [
        (SAMPLE, "y.observations"),
        (Y[None], "np.transpose(y)"),
        (Y.reshape(3, 20), "[np.asarray(sequence) for sequence in y]"),
        (Y.reshape(3, 20, 1), "[np.asarray(sequence) for sequence in y]"),
        ([[1.0, 2.0], [3.0]], "[np.asarray(sequence) for sequence in y]"),
        (pd.Series([[1.0, 2.0], [3.0]]), "[np.asarray(sequence) for sequence in y]"),
        (pl.Series([[1.0, 2.0], [3.0]]), "[np.asarray(sequence) for sequence in y]"),
        (pd.DataFrame(MIXED).groupby("sky")["size"], "[group for _, group in y]"),
        ({"size": Y}, "pandas.DataFrame(y)"),
        ([{"size": 1.0}], "pandas.DataFrame(y)"),
        (np.zeros(3, [("size", float)]), "pandas.DataFrame(y)"),
        (iter(Y), "list(y)"),
        (sparse.csr_array(Y[:, None]), "y.toarray()"),
        (["1.5", "2"], "np.asarray(y, float)"),
        (Y * 1j, "np.abs(y)"),
        (3.0, "[y]"),
    ],
)
def test_the_cure_for_observations_works(y, cure):
    with pytest.raises((TypeError, ValueError), match=r"^y ") as caught:
        MODEL.viterbi(y)
    assert cure in str(caught.value)
    assert len(MODEL.viterbi(eval(cure, {"np": np, "pandas": pd, "y": y})).states) > 0


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("call", [MODEL.viterbi, lambda y: hf.fit(y, 2), lambda y: hf.RecursiveEstimator(2).update(y)])
def test_mixed_columns_are_told_which_holds_text(frame, call):
    with pytest.raises((TypeError, ValueError), match=r"column 'sky'.*Independent") as caught:
        call(frame(MIXED))
    assert "lengths" not in str(caught.value)


@pytest.mark.parametrize("kind", [np.asarray, list, pd.Series])
def test_a_ragged_array_of_objects_is_many_sequences(kind):
    ragged = np.fromiter([kind(Y[:20]), kind(Y[20:])], object)
    assert MODEL.log_likelihood(ragged) == MODEL.log_likelihood(Y, [20, 40])
    assert hf.fit(ragged, 2).log_likelihood == hf.fit(Y, 2, lengths=[20, 40]).log_likelihood


@pytest.mark.parametrize("states", [["rest"], [np.array(["rest"])], np.zeros((2, 2, 2)), [[1], [2, 3]]])
def test_gather_blames_the_argument_that_it_is_given(states):
    with pytest.raises((TypeError, ValueError), match=r"^known_states") as caught:
        gather(states, name="known_states")
    assert " y" not in str(caught.value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MODEL.viterbi(Y, [[1], [2, 3]]), "lengths has rows of different lengths"),
        (lambda: MODEL.viterbi(Y, 2), r"lengths has shape.*lengths=\["),
        (lambda: MODEL.viterbi(Y, workers=-1), "workers is -1.*None"),
        (lambda: MODEL.viterbi(Y, transitions=[MODEL.transition, [1]]), "transitions has rows of different lengths$"),
        (lambda: MODEL.sample(1e3), "n must be a whole number.*give 1000$"),
        (lambda: hf.HMM(np.log(MODEL.transition), MODEL.emission), r"np.exp\(transition\)"),
        (lambda: hf.Gaussian([0, None], 1), "means must hold real numbers.*not None"),
        (lambda: hf.Categorical([[0.5, 0.5]], pd.cut([1, 2], 2).categories), r"symbols\[0\].*str\(label\)"),
        (lambda: hf.diagnose(hf.HMM(MODEL.transition, hf.Precomputed())), "give the log-densities as y"),
        (lambda: hf.ParametricHMM(MODEL, [1]), "build must be a function"),
        (lambda: ct.GridModel(max, np.subtract, (0, 1)).smooth(Y), "log_transition failed.*np.where"),
    ],
)
def test_other_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize(
    "rows",
    [
        [[0.9, 0.1], [0.2, 0.8]],
        [[0.999, 0.001], [0.009, 0.991]],
        [[1 - 1e-7, 1e-7], [9e-7, 1 - 9e-7]],
        [[0.98, 0.01, 0.01], [0.02, 0.97, 0.01], [0.01, 0.01, 0.98]],
        [[0.99, 0.003, 0.006], [0.001, 0.998, 0.001], [0.001, 0.001, 0.998]],
    ],
)
def test_a_transposed_matrix_is_not_normalised_in_silence(rows):
    columns, n = np.transpose(rows), len(rows)
    for transition in (columns, sparse.csr_array(columns), sparse.coo_matrix(columns)):
        with pytest.raises(ValueError, match=r"each column sums to 1.*np.transpose\(transition\)"):
            hf.HMM(transition, hf.Precomputed())
    with pytest.raises(ValueError, match=r"each column sums to 1.*np.transpose\(probs\)"):
        hf.Categorical(columns)
    with pytest.raises(ValueError, match=r"each column sums to 1.*np.swapaxes\(transitions, 1, 2\)"):
        hf.HMM(rows, hf.Precomputed()).viterbi(np.zeros((4, n)), transitions=[columns] * 4)


@pytest.mark.parametrize(
    "rows",
    [
        np.full((3, 3), 0.33),
        [[0.67, 0.17, 0.17], [0.17, 0.67, 0.17], [0.17, 0.17, 0.67]],
        [[0.5, 0.33, 0.17], [0.25, 0.33, 0.42], [0.25, 0.33, 0.42]],
        np.float32([[0.7, 0.2, 0.1], [0.1, 0.7, 0.2], [0.2, 0.1, 0.7]]),
    ],
)
def test_a_rounded_doubly_stochastic_matrix_is_normalised(rows):
    np.testing.assert_allclose(hf.HMM(rows, hf.Precomputed()).transition.sum(axis=1), 1, rtol=1e-15)


PUBLIC = [getattr(package, name) for package in (hf, ct) for name in package.__all__]


@pytest.mark.parametrize("kind", [kind for kind in PUBLIC if isinstance(kind, type) and kind is not hf.Emission])
def test_an_unknown_argument_is_refused(kind):
    arguments = (pytest.importorskip("scipy.stats").norm,) if kind is hf.Distribution else ()
    with pytest.raises((TypeError, ValueError), match="logs"):
        kind(*arguments, logs=False)
