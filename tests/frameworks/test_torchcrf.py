"""pytorch-crf gives the same answers on the backend as it does alone."""

import copy
import pickle

import pytest

import hmmfast.accel

torch = pytest.importorskip("torch")
CRF = pytest.importorskip("torchcrf").CRF

pytestmark = pytest.mark.filterwarnings("ignore:where received a uint8")


def both(call):
    """What it gives alone and on the backend, and the methods that ran fast."""
    alone = call()
    hmmfast.accel.install()
    try:
        backed = call()
        patched = hmmfast.accel.status().patched
    finally:
        hmmfast.accel.uninstall()
    return alone, backed, {name.rpartition(".")[2] for name, usage in patched.items() if usage.fast}


def batch(n=5, batch_first=False, kind=CRF, length=9, dtype=torch.float64):
    torch.manual_seed(n)
    crf = kind(n, batch_first).to(dtype)
    for parameter in crf.parameters():
        torch.nn.init.normal_(parameter)
    mask = torch.arange(length) < torch.randint(1, length + 1, (11, 1))
    given = torch.randn(11, length, n, dtype=dtype), torch.randint(-1, n, (11, length)), mask
    return crf, *(part if batch_first else part.transpose(0, 1).contiguous() for part in given)


def trained(crf, emissions, *given, **options):
    emissions = emissions.detach().requires_grad_()
    value = crf(emissions, *given, **options)
    shares = torch.linspace(-1, 2, value.numel(), dtype=value.dtype).reshape(value.shape)
    leaves = [emissions, *crf.parameters()]
    return value, torch.autograd.grad(value, leaves, shares, materialize_grads=True)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean", "token_mean"])
@pytest.mark.parametrize("mask_type", [None, torch.bool, torch.uint8])
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize(("n", "length"), [(1, 3), (4, 1), (9, 12), (50, 70)])
def test_the_loss_its_gradients_and_the_paths(n, length, batch_first, mask_type, reduction):
    crf, emissions, tags, mask = batch(n, batch_first, length=length)
    mask = mask_type and mask.to(mask_type)
    alone, backed, fast = both(
        lambda: (trained(crf, emissions, tags, mask, reduction), crf.decode(emissions, mask=mask))
    )
    torch.testing.assert_close(backed[0], alone[0], rtol=1e-10, atol=1e-10)
    assert backed[1] == alone[1]
    assert fast == {"forward", "decode"}


@pytest.mark.parametrize("reduction", ["none", "token_mean"])
@pytest.mark.parametrize("own_type", [torch.float32, torch.float64])
@pytest.mark.parametrize("given_type", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_types(given_type, own_type, reduction):
    crf, emissions, tags, mask = batch(dtype=own_type)
    emissions = emissions.to(given_type)
    alone, backed, fast = both(lambda: trained(crf, emissions, tags.int(), mask, reduction))
    for found, right in zip([backed[0], *backed[1]], [alone[0], *alone[1]], strict=True):
        # The host rounds two parts of the emissions' gradient before it adds them.
        rounding = 8 * torch.finfo(right.dtype).eps if right.itemsize == 2 else 1e-5
        torch.testing.assert_close(found, right, rtol=1e-5, atol=rounding)
    assert fast == {"forward"}


@pytest.mark.parametrize("n", [3, 20])
def test_ties_go_the_hosts_way(n):
    crf, emissions, _, mask = batch(n, length=30)
    for tensor in (emissions, *crf.parameters()):
        tensor.data.round_()
    alone, backed, fast = both(lambda: crf.decode(emissions, mask))
    assert backed == alone and fast == {"decode"}
    assert type(backed[0][0]) is int


@pytest.mark.parametrize("batch_first", [False, True])
def test_a_mask_with_holes(batch_first):
    crf, emissions, tags, mask = batch(batch_first=batch_first)
    (mask if batch_first else mask.T)[:, 2:4] = False
    alone, backed, fast = both(lambda: (trained(crf, emissions, tags, mask, "none"), crf.decode(emissions, mask)))
    torch.testing.assert_close(backed, alone, rtol=1e-10, atol=1e-10)
    assert fast == {"_compute_score", "_compute_normalizer"}


class Tempered(CRF):
    def _compute_normalizer(self, emissions, mask):
        return super()._compute_normalizer(emissions / 2, mask)

    def _viterbi_decode(self, emissions, mask):
        return super()._viterbi_decode(-emissions, mask)


def test_a_subclass_keeps_its_methods():
    crf, emissions, tags, mask = batch(kind=Tempered, batch_first=True)
    alone, backed, fast = both(lambda: (trained(crf, emissions, tags, mask), crf.decode(emissions, mask)))
    torch.testing.assert_close(backed, alone, rtol=1e-10, atol=1e-10)
    assert fast == {"_compute_score", "_compute_normalizer", "_viterbi_decode"}


@pytest.mark.parametrize("weight", [-1e4, -1e30, -torch.inf])
def test_forbidden_moves(weight):
    crf, emissions, tags, mask = batch()
    crf.transitions.data[0, 1] = crf.start_transitions.data[1] = weight
    alone, backed, fast = both(lambda: (crf(emissions, tags.clamp(min=2), mask), crf.decode(emissions, mask)))
    torch.testing.assert_close(backed, alone, rtol=1e-10, atol=1e-10)
    assert fast == {"forward", "decode"}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning", "ignore:The .grad attr")
def test_second_derivatives_and_transforms():
    crf, emissions, tags, mask = batch(3, length=4)

    def loss(x):
        return crf(x, tags, mask, "mean")

    def results():
        return (
            torch.autograd.functional.hessian(loss, emissions),
            torch.func.grad(loss)(emissions),
            torch.func.jvp(loss, (emissions,), (emissions,)),
            torch.jit.trace(crf, (emissions, tags, mask))(2 * emissions, tags, mask),
            torch.compile(crf, backend="eager")(emissions, tags, mask),
            torch.compile(crf._compute_normalizer, backend="eager")(emissions, mask),
            torch.utils.checkpoint.checkpoint(loss, emissions, use_reentrant=False),
        )

    alone, backed, _ = both(results)
    torch.testing.assert_close(backed, alone, rtol=1e-10, atol=1e-10)


def test_training_follows_the_same_course():
    start, emissions, tags, mask = batch()

    def train():
        crf = copy.deepcopy(start)
        optimizer = torch.optim.SGD(crf.parameters(), 0.5)
        for _ in range(10):
            loss = crf(emissions, tags, mask, "mean")
            loss *= -1
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        assert b"hmmfast" not in pickle.dumps(crf)
        return crf.state_dict()

    alone, backed, _ = both(train)
    torch.testing.assert_close(backed, alone, rtol=1e-10, atol=1e-10)


def outcome(call, *arguments):
    try:
        return repr(call(*arguments))
    except Exception as error:
        return repr(error)


FAULTS = {
    "dimensions": lambda emissions, tags, mask: (emissions[0], tags, mask),
    "columns": lambda emissions, tags, mask: (emissions[:, :, 1:], tags, mask),
    "short tags": lambda emissions, tags, mask: (emissions, tags[1:], mask),
    "short mask": lambda emissions, tags, mask: (emissions, tags, mask[1:]),
    "empty sequence": lambda emissions, tags, mask: (emissions, tags, mask & (torch.arange(11) > 0)),
    "no steps": lambda emissions, tags, mask: (emissions[:0], tags[:0], mask[:0]),
    "padded with -100": lambda emissions, tags, mask: (emissions, tags.masked_fill(~mask, -100), mask),
    "float tags": lambda emissions, tags, mask: (emissions, tags.float(), mask),
    "long mask": lambda emissions, tags, mask: (emissions, tags, mask.long()),
    "mask of twos": lambda emissions, tags, mask: (emissions, tags, 2 * mask.byte()),
    "arrays": lambda emissions, tags, mask: (emissions.numpy(), tags, mask),
    "nan": lambda emissions, tags, mask: (emissions * torch.nan, tags, mask),
    "inf": lambda emissions, tags, mask: (emissions + torch.inf, tags, mask),
    "reduction": lambda emissions, tags, mask: (emissions, tags, mask, "max"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faults_are_the_hosts_to_answer(fault):
    crf, *given = batch()
    given = FAULTS[fault](*given)
    with torch.no_grad():
        alone, backed, fast = both(lambda: (outcome(crf, *given), outcome(crf.decode, given[0], given[2])))
    assert backed == alone and "forward" not in fast
