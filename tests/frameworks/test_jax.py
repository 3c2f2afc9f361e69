import numpy as np
import pytest
from field_cases import LENGTHS, SHARES, expected, weights_for
from numpy.testing import assert_allclose, assert_array_equal

jax = pytest.importorskip("jax")

from hmmfast.jax import log_partition, viterbi  # noqa: E402


@pytest.fixture(params=["for the process", "for a block"])
def doubles(request):
    """A callback may run on another thread, which does not see the second kind of setting."""
    if request.param == "for a block":
        with jax.enable_x64(True):
            yield
    else:
        jax.config.update("jax_enable_x64", True)
        yield
        jax.config.update("jax_enable_x64", False)


def total(weights, lengths, shares):
    return log_partition(*weights, lengths) @ shares


@pytest.mark.parametrize("shares", SHARES)
@pytest.mark.parametrize(("n", "scale"), [(1, 1), (9, 700), (150, 3)])
def test_against_the_reference(n, scale, shares, doubles):
    weights = weights_for(n, scale)
    log_zs, gradients, paths = expected(weights, SHARES[shares])
    for wrap in (jax.jit, lambda function: function):
        assert_allclose(wrap(log_partition)(*weights, LENGTHS), log_zs, 1e-12)
        assert_array_equal(wrap(viterbi)(*weights, LENGTHS), paths)
        for gradient, right in zip(wrap(jax.grad(total))(weights, LENGTHS, SHARES[shares]), gradients, strict=True):
            assert_allclose(gradient, right, atol=1e-10)


def test_under_vmap_in_single_precision():
    weights = weights_for(4, dtype=np.float32)
    log_zs, gradients, paths = expected(weights, np.ones(len(LENGTHS)))
    axes = 0, None, None, None, 0
    found, own = jax.jit(jax.vmap(jax.value_and_grad(log_partition, (0, 1)), axes))(*weights, LENGTHS)
    assert found.dtype == np.float32
    assert_allclose(found, log_zs, 1e-6)
    assert_allclose(own[0], gradients[0], atol=1e-6)
    assert_allclose(own[1].sum(axis=0), gradients[1], 1e-6, 1e-6)
    assert_array_equal(jax.vmap(viterbi, axes)(*weights, LENGTHS), paths)
    assert_allclose(jax.jacrev(log_partition, 1)(*weights, LENGTHS), own[1], atol=1e-6)

    shifts = np.arange(6, dtype=np.float32).reshape(2, 3)
    shifted = jax.vmap(jax.vmap(lambda shift: log_partition(weights[0], weights[1] + shift, *weights[2:], LENGTHS)))
    assert_allclose(shifted(shifts), log_zs + shifts[:, :, None] * np.maximum(LENGTHS - 1, 0), 1e-6)


def test_impossible_and_invalid_sequences():
    scores = np.zeros((3, 3, 2), np.float32)
    transition = np.array([[-np.inf, 0], [-np.inf, -np.inf]], np.float32)
    lengths = np.array([2, 3, 2])
    on_scores, on_transition = jax.grad(lambda *x: log_partition(*x, lengths=lengths).sum(), (0, 1))(scores, transition)
    assert on_transition.tolist() == [[0, 2], [0, 0]] and not on_scores[1].any()
    scores[2, 1, 0] = np.inf
    assert_array_equal(log_partition(scores, transition, lengths=lengths), [0, -np.inf, np.nan])
    assert viterbi(scores, transition, lengths=lengths).tolist() == [[0, 1, -1], [-1] * 3, [-1] * 3]
    value, gradient = jax.value_and_grad(log_partition, 1)(scores[0], np.full((2, 2), np.nan))
    assert np.isnan(value) and np.isnan(gradient).all()


@pytest.mark.parametrize("shape", [(0, 4, 2), (3, 0, 2)])
def test_nothing_to_sum(shape):
    gradient = jax.grad(lambda transition: log_partition(np.zeros(shape), transition).sum())(np.zeros((2, 2)))
    assert not gradient.any()
    assert viterbi(np.zeros(shape), np.zeros((2, 2))).shape == shape[:2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scores": np.zeros(3)}, r"must be \(B, T, N\)"),
        ({"scores": np.zeros((2, 3, 4), complex)}, "real numbers"),
        ({"initial": np.zeros(3)}, r"initial has shape \(3,\)"),
        ({"lengths": [1, 4]}, r"lengths\[1\] is 4"),
        ({"lengths": [1.5, 2]}, "whole numbers"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        log_partition(**{"scores": np.zeros((2, 3, 4)), "transition": np.zeros((4, 4))} | change)
