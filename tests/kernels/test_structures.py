"""Banded, sparse and band-plus-constant matrices, found in an array or given by SciPy."""

import pickle

import numpy as np
import pytest
from scipy import sparse

import hmmfast as hf
import models
import reference


def structured(kind, n, rng):
    source, target = np.indices((n, n))
    band = (abs(source - target) <= 2) * rng.uniform(0.2, 1, (n, n))
    rows = {
        "band": band,
        "scattered": (rng.random((n, n)) < 2 / n) * rng.random((n, n)) + np.eye(n) + np.eye(n)[np.roll(range(n), 1)],
        "floor": band + 1e-3,
        "tiny_floor": band + 1e-305,
        "some_floors": band + 0.01 * (source % 3 == 0),
        "uniform": np.ones((n, n)),
    }[kind]
    return rows / rows.sum(axis=1, keepdims=True)


KINDS = ["band", "scattered", "floor", "tiny_floor", "some_floors", "uniform"]


def example(kind, n, length, spacing=1.0):
    rng = np.random.default_rng([n, length])
    emission = models.emission("gaussian", n, rng, spacing)
    model = hf.HMM(structured(kind, n, rng), emission, rng.dirichlet(np.ones(n)))
    y = model.sample(length, rng).observations
    y[length // 2] = emission.means[rng.integers(n)]  # a jump that only a floor explains well
    return model, y


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n", "length", "spacing"), [(11, 1500, 1), (30, 80, 20), (77, 60, 0.3)])
def test_inference_follows_the_reference(kind, n, length, spacing):
    model, y = example(kind, n, length, spacing)
    reference.assert_inference_matches(model, y)
    path = model.viterbi(y).states
    decoder = hf.Decoder(model)
    np.testing.assert_array_equal(np.concatenate([*map(decoder.update, np.array_split(y, 7)), decoder.finish()]), path)


@pytest.mark.parametrize("kind", KINDS)
def test_a_batch_agrees_with_its_sequences(kind):
    model, y = example(kind, 37, 11 * 30, 3)
    parts = np.split(y, 11)
    np.testing.assert_array_equal(model.viterbi(parts).states, np.concatenate([model.viterbi(s).states for s in parts]))
    np.testing.assert_allclose(
        model.smooth(parts).posterior, np.vstack([model.smooth(s).posterior for s in parts]), atol=1e-12
    )
    np.testing.assert_allclose(model.gradient(parts), sum(map(model.gradient, parts)), rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("kind", ["band", "scattered", "floor"])
def test_the_gradient_is_the_sum_of_the_scores(kind):
    model, y = example(kind, 45 if kind != "floor" else 14, 40)
    np.testing.assert_allclose(model.gradient(y), model.tangent(y).scores.sum(axis=0), rtol=1e-8, atol=1e-8)


def test_ties_over_a_floor_go_to_the_first_state():
    model = hf.HMM(0.4 * np.eye(12, k=0) + 0.05, hf.Categorical(np.eye(2)[np.arange(12) % 2]))
    y = [0, 1, 1, 0]
    decoder = hf.Decoder(model)
    assert model.viterbi(y).states.tolist() == [*decoder.update(y), *decoder.finish()] == [0, 1, 1, 0]


def test_a_fit_may_leave_the_floor_that_it_starts_from():
    model, y = example("band", 10, 2000, 3)
    start = hf.HMM(0.5 * np.eye(10) + 0.05, model.emission)
    result = hf.fit(y, start)
    assert result.log_likelihood > model.log_likelihood(y)
    assert result.log_likelihood == pytest.approx(result.model.log_likelihood(y), abs=1e-6)


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.coo_matrix, sparse.lil_array])
@pytest.mark.parametrize("n", [5, 90])
def test_a_scipy_matrix_is_the_same_model(form, n, tmp_path):
    dense, y = example("band", n, 50)
    model = hf.HMM(form(dense.transition), dense.emission, dense.initial)
    model.save(tmp_path / "model.json")
    for twin in (model, hf.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert twin.log_likelihood(y) == dense.log_likelihood(y)
        np.testing.assert_array_equal(twin.viterbi(y).states, dense.viterbi(y).states)
        np.testing.assert_array_equal(twin.sample(200, 1).states, dense.sample(200, 1).states)
        np.testing.assert_array_equal(twin.transition, dense.transition)


def test_a_sparse_chain_may_be_too_large_for_an_array():
    n = 40_000
    ring = sparse.diags_array([0.5, 0.5, 0.5], offsets=[0, 1, 1 - n], shape=(n, n))
    model = hf.HMM(ring, hf.Gaussian(np.arange(n), 0.001), np.full(n, 1 / n))
    y, states = model.sample(40, rng=0)
    np.testing.assert_array_equal(model.viterbi(y).states, states)
    np.testing.assert_array_equal(model.smooth(y).posterior.argmax(axis=1), states)
    with pytest.raises(ValueError, match="limit is 16384 states"):
        model.gradient(y)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[1, 0], [-0.5, 1.5]], r"transition\[1\]\[0\] is -0.5"),
        ([[1, 0], [0, 0]], r"row 1\) sums to 0"),
        ([[np.nan, 1], [0, 1]], r"transition\[0\]\[0\] is nan"),
        ([[1, 0, 0], [0, 1, 0]], "square"),
    ],
)
def test_a_bad_sparse_matrix_is_named(rows, message):
    with pytest.raises(ValueError, match=message):
        hf.HMM(sparse.csr_array(np.array(rows)), hf.Precomputed(), [1, 0])


@pytest.mark.parametrize("kind", ["band", "tiny_floor"])
def test_a_long_run_on_many_states_that_are_hard_to_tell_apart(kind):
    reference.assert_inference_matches(*example(kind, 83, 700, 0.05))


def test_a_fit_changes_a_band_that_is_held_by_diagonals():
    model, y = example("band", 60, 300, 0.1)
    result = hf.fit(y, model, max_iter=3, fixed="emission")
    assert result.log_likelihood == pytest.approx(reference.forward_backward(result.model, y)[0], rel=1e-12)
