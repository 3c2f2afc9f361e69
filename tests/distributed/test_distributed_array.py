"""One long Array gives one machine's answer, however it is chunked."""

import dask.array as da
import numpy as np
import pytest
from scipy import sparse

import hmmfast as hf
import hmmfast.distributed as hd
from hmmfast.distributed._array import LongSequence
from hmmfast.distributed._seams import Recursion
from models import FAMILIES, PAPER, STRUCTURES, example

RAGGED = ((0, 1, 2, 0, 700, 1, 20_000, 0, 0, 4296, 5000, 0),)


def assert_as_on_one_machine(model, y, chunks):
    data = da.from_array(y, chunks, asarray=False)
    states = hd.viterbi(model, data)
    assert (states.dtype, states.chunks) == (np.int32, data.chunks[:1])
    np.testing.assert_array_equal(states.compute(), model.viterbi(y).states, strict=True)
    assert hd.log_likelihood(model, data) == pytest.approx(model.log_likelihood(y), rel=1e-12, abs=1e-12)
    remote = LongSequence(data)
    remote.read(model.core.reader, model.core.n_ahead)
    found, expected = remote.expect(model), model.core.expect(model.core.reader.sequences(y), 0)
    np.testing.assert_allclose(
        found.chain_statistics * model.transition, expected.chain_statistics * model.transition, 1e-9, 1e-12
    )
    np.testing.assert_allclose(found.first_states, expected.first_states, 1e-9, 1e-12)
    np.testing.assert_allclose(found.statistics, expected.statistics, 1e-9, 1e-8)


@pytest.mark.parametrize("place", [0, 1000, 2999])
def test_a_fill_value_beside_an_unreachable_state(place):
    model = hf.HMM([[0.95, 0.05, 0], [0.05, 0.95, 0], [0, 0, 1]], hf.Gaussian([0, 3, 6], [1, 1.5, 2]), [0.5, 0.5, 0])
    y = model.sample(3000, rng=0).observations
    y[place] = 1e20
    np.testing.assert_array_equal(hd.viterbi(model, da.from_array(y, 700)).compute(), model.viterbi(y).states)


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize(("family", "n"), list(zip(FAMILIES, [2, 3, 4, 9], strict=True)))
def test_every_structure(structure, family, n):
    model, y = example(family, n, 30_000, structure, missing=0.05, spacing=0.3)
    y[20_000:26_000] = np.nan
    assert_as_on_one_machine(model, y, (*RAGGED, *((1,) * size for size in y.shape[1:])))


def test_a_sparse_chain_that_is_too_large_for_an_array():
    n = 65_000
    ring = sparse.diags_array([0.5, 0.5, 0.5], offsets=[0, 1, 1 - n], shape=(n, n))
    model = hf.HMM(ring, hf.Gaussian(np.arange(n), 0.001), np.eye(1, n)[0])
    y, states = model.sample(40, rng=0)
    np.testing.assert_array_equal(hd.viterbi(model, da.from_array(y, 20)).compute(), states)


def test_ties():
    model = hf.HMM(np.full((3, 3), 0.25) + np.eye(3) / 4, hf.Categorical([[0.5, 0.5], [0.25, 0.75], [0.75, 0.25]]))
    y = model.sample(30_000, 0).observations
    assert_as_on_one_machine(model, y, RAGGED)
    assert_as_on_one_machine(model, y[:40], 1)


def test_a_state_that_revives_after_underflow():
    model = hf.HMM([[0.99, 0.01], [0, 1]], hf.Gaussian([0, 5], 1), [1, 0])
    assert_as_on_one_machine(model, np.repeat([0.0, 5, 0], [100, 400, 1500]), 150)


def test_other_forms_of_array():
    model, y = example("gaussian", 300, 300)
    assert_as_on_one_machine(model, np.ma.masked_less(y, 20), 100)
    labelled = hf.HMM(PAPER.transition, hf.Categorical(PAPER.emission.probs, "abc"))
    assert_as_on_one_machine(labelled, np.array(list("abcccabacc" * 10)), 30)
    model, y = example("gaussian", 2, 1000)
    unknown = (data := da.from_array(y, 100))[data > 0]
    np.testing.assert_array_equal(hd.viterbi(model, unknown).compute(), model.viterbi(y[y > 0]).states)
    assert np.isnan(unknown.shape[0])
    assert (hd.viterbi(model, data[:0]).compute().shape, hd.log_likelihood(model, data[:0])) == ((0,), 0)


@pytest.mark.parametrize("stay", [0.8, 0.999])
def test_a_chain_that_forgets_needs_no_repair(stay, monkeypatch):
    """Repairs are the only work that waits for another chunk's."""
    model, y = example("gaussian", 3, 400_000, stay=stay, spacing=0.3)
    lengths, solved = [], Recursion.solved

    def counted(recursion, part, entry, closing, with_second_pass, probe=None):
        lengths.append(len(part.data.values[probe or slice(None)]))
        return solved(recursion, part, entry, closing, with_second_pass, probe)

    monkeypatch.setattr(Recursion, "solved", counted)
    assert_as_on_one_machine(model, y, 100_000)
    assert lengths.count(100_000) == 3 * 4


def test_viterbi_is_lazy():
    def refuse(block):
        raise RuntimeError("read")

    states = hd.viterbi(PAPER, da.zeros(10, chunks=5).map_blocks(refuse, meta=np.empty(0)))
    with pytest.raises(RuntimeError, match="read"):
        states.compute()


def calls(model, data):
    return [lambda: hd.viterbi(model, data).blocks[0].compute(), lambda: hd.fit(data, model)]


@pytest.mark.parametrize("index", [0, 299, 300, 999])
def test_errors_name_the_index_in_the_whole(index):
    model = hf.HMM([[0.5, 0.5], [0, 1]], hf.Categorical([[0.5, 0.5, 0, 0], [0.5, 0, 0.5, 0]]), [1, 0])
    y = np.zeros(1000)
    y[index // 2], y[index] = 2, 1 if index else 3
    for call in calls(model, da.from_array(y, 100)):
        with pytest.raises(hf.ImpossibleSequenceError) as raised:
            call()
        assert (raised.value.sequence, raised.value.index) == (0, index)
    assert hd.log_likelihood(model, da.from_array(y, 100)) == -np.inf

    y[index] = 7
    letters = np.where(y == 7, "x", "a")
    labelled = hf.HMM(PAPER.transition, hf.Categorical(PAPER.emission.probs, "abc"))
    for owner, data in ((model, da.from_array(y, 100)), (labelled, da.from_array(letters, 100))):
        for call in (*calls(owner, data), lambda: hd.log_likelihood(owner, data)):  # noqa: B023
            with pytest.raises(ValueError, match=rf"symbol (7|'x') at index {index},"):
                call()


def test_bad_arguments():
    with pytest.raises(TypeError, match=r"data must be a Dask Bag.*not ndarray"):
        hd.viterbi(PAPER, np.zeros(3))
    with pytest.raises(TypeError, match="model must be an HMM"):
        hd.log_likelihood(da.zeros(3), PAPER)
    with pytest.raises(ValueError, match=r"shape \(30, 2\), but the model takes 1"):
        hd.viterbi(PAPER, da.zeros((30, 2), chunks=10))
    with pytest.raises(ValueError, match="go with a number of states"):
        hd.fit(da.zeros(3), PAPER, on={"transition": [0]})
    for data in (da.zeros(0), da.full(4, np.nan)):
        for start in (PAPER, 2):
            with pytest.raises(ValueError, match="no observations"):
                hd.fit(data, start)
