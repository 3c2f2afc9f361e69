"""A Bag of sequences gives one machine's answer."""

import dask
import dask.bag as db
import numpy as np
import pandas as pd
import pytest

import hmmfast as hf
import hmmfast.distributed as hd
from models import PAPER, example


@pytest.fixture(autouse=True)
def on_threads():
    with dask.config.set(scheduler="threads"):
        yield


def bag_of(*partitions):
    return db.from_delayed([dask.delayed(list)(dask.delayed(part, traverse=False)) for part in partitions])


def test_paths_and_likelihoods():
    model, y = example("gaussian", 3, 3000, missing=0.1, columns=2)
    sequences = np.split(y, [0, 1, 500, 500, 510, 2000])
    data = bag_of([], sequences[:3], [], sequences[3:]).map_partitions(lambda part: (item for item in part))
    for found, expected in zip(hd.viterbi(model, data).compute(), model.viterbi(sequences).split(), strict=True):
        np.testing.assert_array_equal(found.states, expected.states, strict=True)
        assert found.log_prob == pytest.approx(expected.log_prob, rel=1e-13)
    each = model.log_likelihood(sequences, per_sequence=True)
    np.testing.assert_allclose(hd.log_likelihood(model, data, per_sequence=True), each, 1e-13)
    assert hd.log_likelihood(model, data) == pytest.approx(each.sum(), rel=1e-13)


def test_each_item_is_a_sequence_whatever_its_form():
    model = hf.HMM(PAPER.transition, hf.Categorical(PAPER.emission.probs, "abc"), columns=["base"])
    frame = pd.DataFrame({"other": 0, "base": list("cab")}, index=[5, 6, 7])
    results = hd.viterbi(model, bag_of(["a", "c"], [["a", "b"], ["c", None]], [frame])).compute()
    assert [len(result.states) for result in results] == [1, 1, 2, 2, 3]
    pd.testing.assert_frame_equal(results[-1].segments(), model.viterbi(frame).segments())


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        ([0, 0, 9], ValueError, "symbol 9 at index 2 of sequence 4,"),
        ([0, "x"], TypeError, r"y\[4\] must hold numbers, but has 'x' at index 1"),
        ([[0, 1]], ValueError, r"y\[4\] has shape \(1, 2\)"),
        ([0, 2], hf.ImpossibleSequenceError, "index 1 of sequence 4:"),
    ],
)
def test_errors_name_the_sequence_in_the_whole(bad, error, message):
    model = hf.HMM(PAPER.transition, hf.Categorical([[0.5, 0.5, 0], [0.1, 0.9, 0]]))
    data = bag_of([[0], [1]], [], [[1]], [[0, 1], bad])
    calls = [lambda: hd.viterbi(model, data).compute(), lambda: hd.fit(data, model)]
    if error is hf.ImpossibleSequenceError:
        assert hd.log_likelihood(model, data) == -np.inf
    else:
        calls.append(lambda: hd.log_likelihood(model, data))
    for call in calls:
        with pytest.raises(error, match=message):
            call()


def test_a_fit_learns_the_names_of_the_first_frame():
    model, y = example("gaussian", 2, 900, columns=2, spacing=3)
    frames = [pd.DataFrame(part, columns=["a", "b"]) for part in np.split(y, 3)]
    frames[1:] = frames[1][["b", "a"]], frames[2].assign(note="x")
    found, expected = hd.fit(bag_of(*([frame] for frame in frames)), model), hf.fit(frames, model)
    assert found.model.columns == ("a", "b")
    assert found.log_likelihood == pytest.approx(expected.log_likelihood, rel=1e-12)
