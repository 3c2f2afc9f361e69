"""The kernels against the reference. test_instruction_sets.py runs this folder once for each instruction set."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

import hmmfast as hf
import reference
from models import FAMILIES, STRUCTURES, example
from reference import assert_inference_matches


@pytest.mark.parametrize("length", [1, 2, 3, 7, 8, 9, 63, 64, 65, 127, 128, 129])
@pytest.mark.parametrize("family", FAMILIES)
def test_lengths_around_lanes_and_blocks(family, length):
    assert_inference_matches(*example(family, 3, length, missing=0.1))


@pytest.mark.parametrize("n", [*range(1, 19), 31, 32, 33])
def test_sizes_around_lanes_and_tiles(n):
    assert_inference_matches(*example(FAMILIES[n % 4], n, 1500, stay=0.5, spacing=2, missing=0.02))


@pytest.mark.parametrize(("n", "structure"), [(64, "dense"), (65, "banded"), (130, "left_to_right"), (257, "dense")])
def test_many_states(n, structure):
    model, y = example("gaussian", n, 330, structure, stay=0.3, spacing=3)
    assert_inference_matches(model, y)


def test_states_beyond_a_byte():
    model, _ = example("gaussian", 300, 1, spacing=30)
    states = np.random.default_rng(0).integers(250, 300, 2000)
    np.testing.assert_array_equal(model.viterbi(model.emission.means[states]).states, states)


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize(("family", "n", "spacing"), [("gaussian", 2, 0.5), ("categorical", 4, 1), ("gaussian", 9, 45)])
def test_every_structure(family, n, spacing, structure):
    assert_inference_matches(*example(family, n, 1800, structure, spacing=spacing))


@pytest.mark.parametrize("structure", ["left_to_right", "reducible", "banded", "tiny", "periodic"])
def test_data_that_fights_the_model_revives_lost_states(structure):
    model, _ = example("gaussian", 4, 1, structure, spacing=12)
    rng = np.random.default_rng(1)
    assert_inference_matches(model, model.emission.means[np.repeat(rng.integers(0, 4, 40), rng.integers(1, 40, 40))])


@pytest.mark.parametrize("columns", [1, 2, 11])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_columns_go_missing_one_by_one(family, columns):
    assert_inference_matches(*example(family, 3, 1500, columns=columns, missing=0.3))


@pytest.mark.parametrize("n_symbols", [1, 2, 3, 6, 7, 14, 15, 300])
@pytest.mark.parametrize("n", [2, 9])
def test_alphabets_around_the_table_lookup(n, n_symbols):
    assert_inference_matches(*example("categorical", n, 2500, stay=0.4, n_symbols=n_symbols, missing=0.05))


def test_poisson_counts_of_every_size():
    model = hf.HMM([[0.5, 0.5], [0.5, 0.5]], hf.Poisson([0.0, 3000.0]))
    y = np.tile([0, 2047, 2048, 2049, 3000, 0, 1], 300)
    assert_inference_matches(model, y)
    # At its mean, the density is 1 / sqrt(2 pi rate) to within 1 / (12 rate).
    for rate in (2.0**18 - 1, 2.0**18, 1e9, 1e15):
        one_state = hf.HMM([[1.0]], hf.Poisson([rate]))
        assert one_state.log_likelihood([rate]) == pytest.approx(
            -0.5 * np.log(2 * np.pi * rate) - 1 / (12 * rate), abs=2e-9
        )
    one_state = hf.HMM([[1.0]], hf.Poisson([1e6]))
    assert one_state.log_likelihood([1002000, 300000]) == pytest.approx(
        stats.poisson.logpmf([1002000, 300000], 1e6).sum(), abs=1e-7
    )


def test_subnormal_probabilities_are_not_zeros():
    model = hf.HMM([[1, 1e-320], [0, 1]], hf.Categorical([[1, 0, 0], [0, 1, 5e-324]]), initial=[1, 0])
    assert_inference_matches(model, np.array([0, 0, 1, 2]))


@pytest.mark.parametrize("outlier", [1e3, 1e9, 1e150])
@pytest.mark.parametrize("structure", ["dense", "left_to_right"])
def test_an_outlier_leaves_valid_laws(structure, outlier):
    model, y = example("gaussian", 3, 3000, structure)
    y[1500] = outlier
    for law in (model.filter(y).filtered, model.smooth(y).posterior):
        assert law.min() >= 0 and law.max() <= 1
        np.testing.assert_allclose(law.sum(axis=1), 1, rtol=1e-12)
    assert model.log_likelihood(y) == pytest.approx(reference.forward_backward(model, y[:1501])[0], rel=1e-2)


@pytest.mark.parametrize("seed", range(40))
def test_ties_on_paper_go_to_the_smallest_path(seed):
    rng = np.random.default_rng(seed)
    whole = (4, 6, 10)[seed % 3]

    def rows(n_rows, n_columns):
        counts = rng.multinomial(whole, np.full(n_columns, 1 / n_columns), n_rows)
        return np.array([[Fraction(int(count), whole) for count in row] for row in counts])

    moves, emits, (initial,) = rows(3, 3), rows(3, 2), rows(1, 3)
    model = hf.HMM(moves, hf.Categorical(emits), initial)
    y = model.sample(6, rng).observations
    paths = np.array(list(itertools.product(range(3), repeat=6)))
    exact = initial[paths[:, 0]] * moves[paths[:, :-1], paths[:, 1:]].prod(axis=1) * emits[paths, y].prod(axis=1)
    assert model.viterbi(y).states.tolist() == paths[exact.argmax()].tolist()
    long = model.sample(2000, rng).observations
    np.testing.assert_array_equal(model.viterbi(long).states, reference.viterbi(model, long))


def test_the_tie_that_backtracking_gets_wrong():
    model = hf.HMM([[0.25, 0.75], [0.75, 0.25]], hf.Precomputed(), initial=[0.5, 0.5])
    assert model.viterbi(np.zeros((2, 2))).states.tolist() == [0, 1]
    np.testing.assert_array_equal(model.viterbi(np.zeros((100_001, 2))).states, np.arange(100_001) % 2)
