import numpy as np
import pytest

import hmmfast as hf
from models import FAMILIES, example

LENGTHS = {
    "equal": [50] * 19,
    "ragged": [(7 * k * k) % 140 for k in range(37)],
    "ones": [1] * 9,
    "one_long": [3, 0, 30_000, 64, 65, 1, 2_000],
    "empty": [0, 0],
}


@pytest.mark.parametrize("shape", LENGTHS)
@pytest.mark.parametrize(
    ("n", "structure"), [(2, "dense"), (5, "left_to_right"), (7, "tiny"), (16, "dense"), (19, "banded")]
)
def test_a_batch_equals_its_sequences_one_by_one(n, structure, shape):
    lengths = LENGTHS[shape]
    model, y = example(FAMILIES[n % 4], n, sum(lengths), structure, missing=0.05, spacing=3)
    pieces = np.split(y, np.cumsum(lengths)[:-1])
    close = {"rtol": 1e-10, "atol": 1e-100}
    np.testing.assert_allclose(
        model.log_likelihood(y, lengths, per_sequence=True),
        [model.log_likelihood(piece) for piece in pieces],
        atol=1e-10,
    )
    np.testing.assert_allclose(
        model.gradient(pieces), sum(model.gradient(piece) for piece in pieces), rtol=1e-9, atol=1e-7
    )
    for call, names in [
        ("filter", ["filtered", "predicted"]),
        ("smooth", ["posterior"]),
        ("viterbi", ["states", "log_prob"]),
    ]:
        together = getattr(model, call)(pieces)
        assert together.lengths.tolist() == lengths
        for part, piece in zip(together.split(), pieces, strict=True):
            alone = getattr(model, call)(piece)
            for name in names:
                np.testing.assert_allclose(getattr(part, name), getattr(alone, name), **close)


def test_more_sequences_than_are_planned_at_once():
    model, y = example("gaussian", 3, 2 * 70_000)
    each = model.log_likelihood(y, np.full(70_000, 2), per_sequence=True)
    for s in (0, 65_535, 65_536, 69_999):
        assert each[s] == pytest.approx(model.log_likelihood(y[2 * s : 2 * s + 2]), rel=1e-13)


def test_an_impossible_sequence_leaves_its_neighbours_alone():
    model = hf.HMM([[0.9, 0.1], [0, 1]], hf.Categorical([[0.5, 0.5, 0], [0, 0.5, 0.5]]), initial=[1, 0])
    batch = [np.array([0, 1, 2, 1])] * 20
    batch[11] = np.array([0, 2, 0, 1])
    each = model.log_likelihood(batch, per_sequence=True)
    assert each[11] == -np.inf
    np.testing.assert_allclose(np.delete(each, 11), model.log_likelihood(batch[0]))
    for call in (model.filter, model.smooth, model.viterbi, model.gradient, model.tangent):
        with pytest.raises(hf.ImpossibleSequenceError, match="index 2 of sequence 11") as caught:
            call(batch)
        assert (caught.value.sequence, caught.value.index) == (11, 2)
