"""Every form of the same observations gives the same result."""

import numpy as np
import pandas as pd
import pytest

import hmmfast as hf
from models import PAPER, example

DNA = hf.HMM([[0.9, 0.1], [0.2, 0.8]], hf.Categorical([[0.4, 0.1, 0.1, 0.4], [0.1, 0.4, 0.4, 0.1]], symbols="ACGT"))


@pytest.mark.parametrize("dtype", [*"bhilBHILefdg", ">f8", ">i4", object])
@pytest.mark.parametrize("columns", [None, 3])
def test_types_and_strides(dtype, columns):
    model, y = example("poisson", 3, 3000, columns=columns)
    expected, typed = model.smooth(y).posterior, y.astype(dtype)
    for form in (typed, np.asfortranarray(typed), typed[::-1].copy()[::-1], np.repeat(typed, 2, axis=0)[::2]):
        form.flags.writeable = False
        np.testing.assert_array_equal(model.smooth(form).posterior, expected)


def test_lists_booleans_columns_and_unaligned_arrays():
    y = np.array([0.0, 1, 1, 0])
    packed = np.zeros(4, [("flag", "u1"), ("value", "f8")])
    packed["value"] = y
    for form in (y.tolist(), tuple(y), y > 0, y[:, None], y[:, None].tolist(), packed["value"], list(y), [y]):
        assert PAPER.log_likelihood(form) == PAPER.log_likelihood(y)


def test_every_spelling_of_missing():
    expected = PAPER.log_likelihood(np.array([0, np.nan, 2]))
    assert expected == pytest.approx(np.log(sum(np.exp(PAPER.log_likelihood([0, k, 2])) for k in range(3))))
    masked = np.ma.masked_equal([0, -9, 2], -9)
    forms = [[0, None, 2], [0, pd.NA, 2], masked, [masked], pd.array([0, None, 2], "Int8"), pd.Series([0, pd.NA, 2])]
    forms += [pd.Series([0, None, 2], dtype=kind) for kind in ("Int64", "Float32", "category")]
    for form in [*forms, pd.DataFrame({"y": pd.array([0, None, 2], "Int64")})]:
        assert PAPER.log_likelihood(form) == expected


def test_a_frame_of_mixed_columns():
    model = hf.HMM(PAPER.transition, hf.Gaussian([[0, 0, 0], [1, 2, 1]], 1))
    frame = pd.DataFrame({"a": pd.array([1, None], "Int64"), "b": [0.5, 2.5], "c": [True, False]})
    assert model.log_likelihood(frame) == model.log_likelihood([[1, 0.5, 1], [np.nan, 2.5, 0]])


def test_text():
    expected = DNA.log_likelihood([2, 0, 3, 3, 1])
    letters = list("GATTC")
    for form in ("GATTC", b"GATTC", letters, np.array(letters), np.array(letters, "S1"), pd.Series(letters), ["GATTC"]):
        assert DNA.log_likelihood(form) == expected
    assert DNA.viterbi(["GATTC", "", "A"]).lengths.tolist() == [5, 0, 1]
    assert DNA.viterbi("GATTCA", lengths=[5, 1]).lengths.tolist() == [5, 1]
    assert DNA.log_likelihood(["G", np.nan, None, "T"]) == DNA.log_likelihood([2, np.nan, np.nan, 3])


@pytest.mark.parametrize("symbols", [["sun", "rain", "fog"], [30, 10, 20], [2, 0, 1], ["a", 1, 2.5], "αβγ"])
def test_labels(symbols):
    model = hf.HMM(PAPER.transition, hf.Categorical(PAPER.emission.probs, symbols), PAPER.initial)
    labels = [symbols[code] for code in (0, 2, 1, 1)]
    for form in (labels, pd.Series(labels), "".join(labels) if isinstance(symbols, str) else tuple(labels)):
        assert model.log_likelihood(form) == PAPER.log_likelihood([0, 2, 1, 1])
    assert model.log_likelihood([*labels, None]) == PAPER.log_likelihood([0, 2, 1, 1, None])


def test_memory_maps_in_and_out(tmp_path):
    model, y = example("gaussian", 3, 20_000)
    np.save(tmp_path / "y.npy", y)
    out = np.lib.format.open_memmap(tmp_path / "path.npy", "w+", np.int8, y.shape)
    assert model.viterbi(np.load(tmp_path / "y.npy", mmap_mode="r"), out=out).states is out
    np.testing.assert_array_equal(out, model.viterbi(y).states)


@pytest.mark.parametrize("dtype", "bhilBHIL")
def test_a_strided_out_of_any_integer_type(dtype):
    model, y = example("gaussian", 3, 2000)
    table = np.full((2000, 2), 9, dtype)
    model.viterbi(y, out=table[::-1, 0])
    assert table[::-1, 0].tolist() == model.viterbi(y).states.tolist() and (table[:, 1] == 9).all()


def test_no_observations():
    assert PAPER.log_likelihood([]) == 0
    assert PAPER.smooth([]).posterior.shape == PAPER.filter([]).filtered.shape == (0, 2)
    assert PAPER.tangent([]).derivative.shape == (0, 2, 6)
    assert len(PAPER.viterbi([]).segments()) == 0
    assert PAPER.log_likelihood([], lengths=[], per_sequence=True).shape == (0,)
    assert not PAPER.gradient([]).any()
