import numpy as np
import pytest
from field_cases import LENGTHS, SHARES, expected, weights_for
from numpy.testing import assert_allclose, assert_array_equal

torch = pytest.importorskip("torch")

from hmmfast.torch import log_partition, viterbi  # noqa: E402


def leaves(weights):
    return [torch.tensor(part, requires_grad=True) for part in weights]


@pytest.mark.parametrize("keeps_graph", [False, True])
@pytest.mark.parametrize("shares", SHARES)
@pytest.mark.parametrize(("n", "scale"), [(1, 1), (3, 1), (9, 700), (50, 3)])
def test_against_the_reference(n, scale, shares, keeps_graph):
    weights = weights_for(n, scale)
    log_zs, gradients, paths = expected(weights, SHARES[shares])
    tensors = leaves(weights)
    found = log_partition(*tensors, torch.tensor(LENGTHS))
    assert_allclose(found.detach(), log_zs, 1e-12)
    own = torch.autograd.grad(found, tensors, torch.tensor(SHARES[shares]), create_graph=keeps_graph)
    for gradient, right in zip(own, gradients, strict=True):
        assert_allclose(gradient.detach(), right, atol=1e-10)
    with torch.no_grad():
        assert_allclose(log_partition(*tensors, LENGTHS.tolist()), log_zs, 1e-12)
    decoded = viterbi(*tensors, LENGTHS)
    assert decoded.dtype is torch.int64
    assert_array_equal(decoded, paths)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # from within PyTorch
def test_gradcheck_on_a_ragged_batch():
    tensors = leaves(np.nan_to_num(part, nan=1, neginf=-2) for part in weights_for(3))

    def call(*tensors):
        return log_partition(*tensors, LENGTHS)

    assert torch.autograd.gradcheck(call, tensors, check_batched_grad=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(call, tensors)
    assert torch.autograd.gradcheck(lambda scores, ends: log_partition(scores[0], tensors[1], ends, ends), tensors[::2])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_types_and_strides(dtype):
    scores = torch.randn(4, 6, 5, generator=torch.Generator().manual_seed(0)).to(dtype).permute(2, 1, 0)
    transition = (torch.arange(16).reshape(4, 4) / 8).to(dtype).T
    exact = scores.double().contiguous().requires_grad_()
    log_zs = log_partition(exact, transition.double())
    found = log_partition(scores.requires_grad_(), transition)
    (found.sum() + log_zs.sum()).backward()
    torch.testing.assert_close(found, log_zs.to(dtype))
    torch.testing.assert_close(scores.grad, exact.grad.to(dtype))
    assert log_partition(scores, transition.double()).dtype is torch.float64
    assert torch.equal(viterbi(scores, transition)[2], viterbi(exact[2], transition))


def test_an_impossible_sequence_has_no_gradient():
    scores, transition = leaves([np.zeros((2, 3, 2)), np.array([[-np.inf, 0], [-np.inf, -np.inf]])])
    log_zs = log_partition(scores, transition, lengths=[2, 3])
    assert log_zs.tolist() == [0, -np.inf]
    for keeps_graph in (True, False):
        on_scores, on_transition = torch.autograd.grad(log_zs.sum(), [scores, transition], create_graph=keeps_graph)
        assert on_transition.tolist() == [[0, 1], [0, 0]] and not on_scores[1].any()
    assert viterbi(scores, transition, lengths=[2, 3]).tolist() == [[0, 1, -1], [-1, -1, -1]]


@pytest.mark.parametrize("shape", [(0, 4, 2), (3, 0, 2)])
def test_nothing_to_sum(shape):
    scores, transition = leaves([np.zeros(shape), np.zeros((2, 2))])
    log_partition(scores, transition).sum().backward()
    assert scores.grad.shape == shape and not transition.grad.any()
    assert viterbi(scores, transition).shape == shape[:2]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_under_transforms():
    weights = weights_for(3)
    log_zs, gradients, paths = expected(weights, np.ones(len(LENGTHS)))
    scores, *others = map(torch.tensor, weights)
    lengths = torch.tensor(LENGTHS)
    each = torch.func.vmap(torch.func.grad(lambda rows, length: log_partition(rows, *others, length)))
    assert_allclose(each(scores, lengths), gradients[0], atol=1e-12)
    compiled = torch.compile(
        lambda x: (2 * log_partition(x, *others, lengths), viterbi(x, *others, lengths)), backend="eager"
    )
    doubled, decoded = compiled(scores)
    assert_allclose(doubled, 2 * log_zs)
    assert_array_equal(decoded, paths)


def test_scores_that_are_overwritten_before_they_are_read_again():
    scores = torch.zeros(2, 3, 2, requires_grad=True).clone()
    log_zs = log_partition(scores, torch.zeros(2, 2))
    scores += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        log_zs[0].backward()


@pytest.mark.parametrize("call", [log_partition, viterbi])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scores": torch.zeros(3)}, r"must be \(B, T, N\)"),
        ({"scores": torch.full((2, 3, 4), torch.nan)}, "nan in column 0 at index 0 of sequence 0"),
        ({"scores": torch.zeros(2, 3, 4, dtype=torch.complex64)}, "real numbers"),
        ({"transition": torch.zeros(3, 3)}, r"transition has shape \(3, 3\)"),
        ({"final": torch.full((4,), torch.inf)}, r"final\[0\] is inf"),
        ({"lengths": [1, 4]}, r"lengths\[1\] is 4"),
        ({"lengths": [1.5, 2]}, "whole numbers"),
        ({"lengths": torch.ones(2, 3, dtype=torch.bool)}, "lengths has shape"),
    ],
)
def test_bad_input_is_named(call, change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(**{"scores": torch.zeros(2, 3, 4), "transition": torch.zeros(4, 4)} | change)
