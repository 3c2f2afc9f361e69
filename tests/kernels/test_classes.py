"""Chains whose states fall into classes, each of which takes one exponent in a wide step."""

import numpy as np
import pytest

import hmmfast as hf
import reference
from hmmcore.engine import plans
from models import example


def periodic(n, period, rng, spacing=3.0):
    """Classes of uneven sizes, with their states in no order."""
    classes = rng.permutation(np.append(np.arange(period), rng.integers(period, size=n - period)))
    moves = rng.uniform(0.2, 1, (n, n)) * ((classes[:, None] + 1) % period == classes)
    return moves, hf.Gaussian(spacing * np.arange(n), np.ones(n))


def model_of(moves, emission):
    return hf.HMM(moves / moves.sum(axis=1, keepdims=True), emission, np.full(len(moves), 1 / len(moves)))


def slipping(model, rng):
    """The phase that has lost by thousands of nats wins in the end."""
    y = model.sample(1400, rng).observations
    return np.delete(y, 400)


@pytest.mark.parametrize(("n", "period"), [(9, 2), (13, 3), (40, 2), (37, 8), (45, 9)])
def test_a_phase_that_has_underflowed_comes_back(n, period):
    rng = np.random.default_rng(n)
    model = model_of(*periodic(n, period, rng))
    y = slipping(model, rng)
    reference.assert_inference_matches(model, y)
    alone = model.smooth(y).posterior
    np.testing.assert_allclose(model.smooth([y] * 9).posterior, np.tile(alone, (9, 1)), rtol=1e-9, atol=1e-13)


@pytest.mark.parametrize("flaw", ["zero", "tiny", "stray", "never entered"])
def test_a_matrix_that_only_nearly_has_classes(flaw):
    """The one likely source has no useful move to the state that comes next, which only a lost source can reach."""
    moves, emission = periodic(16, 2, np.random.default_rng(0), spacing=60)
    source = 5
    target, other = np.flatnonzero(moves[source])[-1], np.flatnonzero(moves[source] == 0)[0]
    if flaw == "stray":
        moves[source, other] = 1e-3
    elif flaw == "never entered":
        moves[:, target] = 0
    else:
        moves[source, target] = 0 if flaw == "zero" else 1e-300
    reference.assert_inference_matches(model_of(moves, emission), 60.0 * np.tile([source, target, source, other], 5))


def test_a_fit_keeps_to_the_classes_as_the_matrix_changes():
    rng = np.random.default_rng(1)
    model = model_of(*periodic(10, 2, rng, spacing=5))
    y = slipping(model, rng)[:600]
    result = hf.fit(y, model, max_iter=40)
    np.testing.assert_allclose(result.log_likelihood, reference.forward_backward(result.model, y)[0], rtol=1e-11)


def test_a_large_chain_that_forgets_slowly_is_run_from_both_ends():
    model, y = example("gaussian", 70, 1500, stay=0.999, spacing=0.01)
    with plans.watched() as ran:
        log_likelihood = model.log_likelihood(y)
    assert ran == ["meeting"]
    np.testing.assert_allclose(log_likelihood, reference.forward_backward(model, y)[0], rtol=1e-12)


def test_a_few_short_sequences_of_a_large_chain_share_the_lanes():
    model, y = example("gaussian", 500, 1200)
    with plans.watched() as ran:
        model.log_likelihood(y, [200] * 6)
    assert ran == ["batch"]
