import pickle

import numpy as np
import pytest

import hmmfast as hf
from models import FAMILIES, PAPER, example


@pytest.mark.parametrize("structure", ["dense", "left_to_right", "banded"])
@pytest.mark.parametrize("family", FAMILIES)
def test_chunks_and_checkpoints_change_no_bit(family, structure, tmp_path):
    model, y = example(family, 5, 1500, structure, spacing=10, missing=0.05)
    whole, stream, parts = hf.Filter(model), hf.Filter(model), []
    expected = whole.update(y)
    for chunk in np.split(y, [0, 1, 2, 65, 65, 700, 1001]):
        before = stream.predicted
        parts.append(stream.update(chunk))
        if len(chunk):
            np.testing.assert_allclose(before, parts[-1].predicted[0], rtol=0, atol=1e-300)
        stream.save(tmp_path / "filter.json")
        stream = pickle.loads(pickle.dumps(hf.load(tmp_path / "filter.json")))
    np.testing.assert_array_equal(np.concatenate([part.filtered for part in parts]), expected.filtered)
    assert (stream.log_likelihood, stream.n_seen) == (whole.log_likelihood, 1500)
    assert sum(part.log_likelihood for part in parts) == pytest.approx(model.log_likelihood(y), rel=1e-13)


def assert_threads_change_no_bit(model, y):
    alone, shared = hf.Filter(model), hf.Filter(model)
    for chunk in np.split(y, [0, 4500]):
        expected, found = alone.update(chunk, workers=1), shared.update(chunk, workers=3)
        for field in "filtered", "predicted", "log_scores", "log_likelihood":
            np.testing.assert_array_equal(getattr(found, field), getattr(expected, field))
        assert pickle.dumps(shared) == pickle.dumps(alone)


@pytest.mark.parametrize("n", [2, 5, 40])
@pytest.mark.parametrize("family", FAMILIES)
def test_threads_change_no_bit(family, n):
    assert_threads_change_no_bit(*example(family, n, 12_000, missing=0.02))


def test_threads_change_no_bit_where_the_filter_does_not_forget():
    model, y = example("gaussian", 3, 12_000, stay=1 - 1e-6)
    y[1000:11_000] = np.nan
    assert_threads_change_no_bit(model, y)


@pytest.mark.parametrize("index", [7, 3990, 4000, 7999])
def test_an_impossible_symbol_is_found_in_any_thread(index):
    stream = hf.Filter(hf.HMM([[0.9, 0.1], [0.2, 0.8]], hf.Categorical([[0.7, 0.3, 0], [0.4, 0.6, 0]])))
    with pytest.raises(hf.ImpossibleSequenceError, match=f"index {index} "):
        stream.update(np.where(np.arange(8000) == index, 2, 0), workers=2)
    assert stream.n_seen == 0


def test_a_lost_state_revives_across_updates():
    model = hf.HMM([[0.99, 0.01], [0, 1]], hf.Categorical([[0.9, 0.1], [0.1, 0.9]]), initial=[1, 0])
    stream = hf.Filter(model)
    for symbol in np.repeat([0, 1, 0], [5, 400, 600]):
        stream.update(symbol)
    assert stream.log_likelihood == pytest.approx(-994.8664229434719, rel=1e-13)


def test_a_bare_observation():
    model, y = example("gaussian", 2, 3, columns=2)
    stream = hf.Filter(model)
    rows = [stream.update(row).filtered for row in (y[0], y[1].tolist(), tuple(y[2]))]
    np.testing.assert_array_equal(np.concatenate(rows), model.filter(y).filtered)


def test_an_update_that_raises_changes_nothing():
    model = hf.HMM([[0.9, 0.1], [0, 1]], hf.Categorical([[0.5, 0.5, 0], [0, 0.5, 0.5]]), initial=[1, 0])
    stream = hf.Filter(model)
    stream.update([0, 1])
    before = pickle.dumps(stream)
    with pytest.raises(hf.ImpossibleSequenceError, match="index 4 "):
        stream.update([2, 1, 0, 1])
    with pytest.raises(ValueError, match="symbol 9"):
        stream.update([1, 9])
    assert pickle.dumps(stream) == before


def test_forecast():
    stream = hf.Filter(PAPER)
    stream.update([0, 2])
    expected = [np.array([153, 157]) / 310 @ np.linalg.matrix_power(PAPER.transition, k) for k in range(70)]
    np.testing.assert_allclose(stream.forecast(70), expected, rtol=1e-13)
    assert stream.n_seen == 2


@pytest.mark.parametrize(
    "form",
    [float, int, np.float32, np.uint8, lambda x: [x], lambda x: np.array([x]), lambda x: np.full((1, 1), x, ">f8")],
)
def test_one_observation_in_any_form_is_a_chunk_of_one(form):
    model, y = example("poisson", 3, 40, "left_to_right", spacing=9)
    stream, whole = hf.Filter(model), hf.Filter(model).update(y)
    results = [stream.update(form(count)) for count in y.tolist()]
    np.testing.assert_array_equal(np.vstack([result.filtered for result in results]), whole.filtered)
    np.testing.assert_array_equal(np.vstack([result.predicted for result in results]), whole.predicted)
    assert sum(result.log_likelihood for result in results) == pytest.approx(whole.log_likelihood, rel=1e-13)
    assert results[0].split()[0].log_likelihood == results[0].log_likelihood and results[0].lengths.tolist() == [1]
    with pytest.raises(ValueError, match="whole number"):
        stream.update(0.5)
    assert stream.n_seen == len(y)


def test_one_label_or_one_row():
    letters = hf.HMM(PAPER.transition, hf.Categorical(PAPER.emission.probs, "abc"))
    numbers = hf.HMM(PAPER.transition, hf.Categorical(PAPER.emission.probs, [2, 0, 1]))
    assert hf.Filter(letters).update("c").log_likelihood == letters.log_likelihood("c")
    assert hf.Filter(numbers).update(1).log_likelihood == letters.log_likelihood("c")
    model, y = example("gaussian", 2, 4, columns=2)
    assert hf.Filter(model).update(np.asfortranarray(y)[1]).log_likelihood == model.log_likelihood(y[1:2])
    with pytest.raises(ValueError, match="2 column"):
        hf.Filter(model).update(y[:2, :1])
