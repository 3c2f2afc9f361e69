"""Models: their parameters, their start, and sampling from them."""

import pickle

import numpy as np
import pytest
from scipy import sparse

import hmmfast as hf
from models import PAPER, example

STICKY = [[0.9, 0.1], [0.2, 0.8]]


def test_parameters_are_in_the_documented_order():
    np.testing.assert_array_equal(PAPER.parameters, [0.1, 0.2, 0.7, 0.2, 0.1, 0.3])
    model = hf.HMM(STICKY, hf.Gaussian([[1, 2], [3, 4]], [[5, 6], [7, 8]]))
    np.testing.assert_array_equal(model.parameters, [0.1, 0.2, 1, 2, 3, 4, 5, 6, 7, 8])
    assert model.parameter_names[:4] == ["transition[0, 1]", "transition[1, 0]", "means[0, 0]", "means[0, 1]"]
    assert hf.HMM(STICKY, hf.Gaussian([0, 1], 2.0)).parameter_names[2:] == ["means[0]", "means[1]", "variances"]


def test_zeros_are_structure_and_move_the_implied_entry():
    model = hf.HMM([[0, 0.3, 0.7], [0, 0.6, 0.4], [1, 0, 0]], hf.Categorical([[0.2, 0.8, 0], [0, 0, 1], [0.5, 0, 0.5]]))
    assert model.parameter_names == ["transition[0, 1]", "transition[1, 2]", "probs[0, 0]", "probs[2, 0]"]
    moved = model.with_parameters([0.5, 0.1, 0.9, 0.25])
    np.testing.assert_allclose(moved.transition, [[0, 0.5, 0.5], [0, 0.9, 0.1], [1, 0, 0]])
    np.testing.assert_allclose(moved.emission.probs, [[0.9, 0.1, 0], [0, 0, 1], [0.25, 0, 0.75]])


def test_a_tiny_implied_entry_survives_with_parameters():
    model = hf.HMM(STICKY, hf.Categorical([[1, 1e-20], [0.5, 0.5]]))
    assert model.with_parameters(model.parameters).emission.probs[0, 1] == 1e-20


@pytest.mark.parametrize(
    ("transition", "law"),
    [
        (STICKY, [2 / 3, 1 / 3]),
        ([[0, 1], [1, 0]], [0.5, 0.5]),
        ([[1, 1e-200], [3e-200, 1]], [0.75, 0.25]),
    ],
)
def test_the_default_start_is_the_stationary_law(transition, law):
    np.testing.assert_allclose(hf.HMM(transition, hf.Precomputed()).initial, law, rtol=1e-14)


@pytest.mark.parametrize(
    ("transition", "state"),
    [([[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]], 0), ([[0.9, 0, 0.1], [0.3, 0.4, 0.3], [0.2, 0, 0.8]], 1)],
)
def test_a_default_start_that_leaves_a_state_unreachable_is_refused(transition, state):
    with pytest.raises(ValueError, match=f"state {state} for good.*initial="):
        hf.HMM(transition, hf.Precomputed())


def test_only_a_stationary_start_follows_the_parameters():
    np.testing.assert_allclose(hf.HMM(STICKY, hf.Precomputed()).with_parameters([0.3, 0.1]).initial, [0.25, 0.75])
    np.testing.assert_array_equal(hf.HMM(STICKY, hf.Precomputed(), [1, 0]).with_parameters([0.3, 0.1]).initial, [1, 0])


@pytest.mark.parametrize("row", [[0.333] * 3, [0.33] * 3, [0.17] * 6, [0.14] * 7, np.float32([0.1] * 10)])
def test_rows_typed_to_a_few_digits_are_normalised(row):
    np.testing.assert_allclose(hf.Categorical([row]).probs, 1 / len(row), rtol=1e-15)


def test_a_model_is_immutable_and_keeps_its_own_copies():
    transition, means = np.array(STICKY), np.array([0.0, 1.0])
    model = hf.HMM(transition, hf.Gaussian(means, 1))
    transition[0, 0] = means[0] = model.parameters[0] = 5
    assert (model.transition[0, 0], model.emission.means[0], model.parameters[0]) == (0.9, 0, 0.1)
    for copy in (model, pickle.loads(pickle.dumps(model))):
        assert not any(a.flags.writeable for a in (copy.transition, copy.initial, copy.emission.variances))
    for owner, name in ((model, "transition"), (model.emission, "means")):
        with pytest.raises(AttributeError, match="immutable"):
            setattr(owner, name, means)


@pytest.mark.parametrize("family", ["categorical", "gaussian", "poisson"])
def test_samples_follow_the_model(family):
    model, _ = example(family, 3, 1, "banded", stay=0.5)
    y, states = model.sample(200_000, rng=0)
    counts = np.bincount(3 * states[:-1] + states[1:], minlength=9).reshape(3, 3)
    np.testing.assert_allclose(counts / counts.sum(axis=1, keepdims=True), model.transition, rtol=0.05)
    for state in range(3):
        emitted, emission = y[states == state], model.emission
        if family == "categorical":
            np.testing.assert_allclose(np.bincount(emitted) / len(emitted), emission.probs[state], atol=0.01)
        else:
            moments = [emission.rates] * 2 if family == "poisson" else [emission.means, emission.variances]
            np.testing.assert_allclose(
                [emitted.mean(), emitted.var()], np.array(moments)[:, state], rtol=0.03, atol=0.02
            )


def test_samples_repeat_with_their_seed_and_start_from_the_initial_law():
    model = hf.HMM(STICKY, hf.Categorical([[0.5, 0.5], [0, 1]], symbols=["dry", "wet"]), initial=[0, 1])
    sample = model.sample(50, rng=3)
    np.testing.assert_array_equal(sample.observations, model.sample(50, np.random.default_rng(3)).observations)
    assert set(sample.observations) == {"dry", "wet"} and model.log_likelihood(sample.observations) > -np.inf
    assert {model.sample(1, rng=seed).states[0] for seed in range(20)} == {1}
    assert len(model.sample(0).states) == 0


def test_a_sparse_matrix_is_taken():
    model, y = example("gaussian", 20, 100, "banded")
    twin = hf.HMM(sparse.csr_array(model.transition), model.emission, model.initial)
    assert twin.log_likelihood(y) == model.log_likelihood(y)
