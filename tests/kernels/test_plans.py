"""Every plan, forced on the same inputs, against the reference."""

from functools import cache

import numpy as np
import pytest

import hmmfast as hf
import reference
from hmmcore.engine import plans
from models import example

LENGTH = 2600
CALLS = ["log_likelihood", "filter", "smooth", "viterbi", "gradient"]
SERVED = dict.fromkeys(plans.NAMES, CALLS) | {
    "epsilon": ["log_likelihood", "smooth"],
    "meeting": ["log_likelihood"],
    "checkpoints": ["smooth", "viterbi", "gradient"],
}
CHAINS = [("dense", 2), ("slow", 3), ("periodic", 6), ("left_to_right", 5), ("banded", 12), ("per step", 3)]
CHAINS += [("dense", 19), ("periodic", 18), ("reducible", 11)]  # whose wide steps go by classes


@cache
def case(structure, n):
    """A model, its observations, the options of a call, and what each call should return."""
    model, y = example("gaussian", n, LENGTH, structure.replace("per step", "dense"), missing=0.02, spacing=2)
    steps = np.random.default_rng(0).dirichlet(np.ones(n), (LENGTH, n)) if structure == "per step" else None
    log_likelihood, predicted, filtered, posterior = reference.forward_backward(model, y, steps)
    path = reference.viterbi(model, y, steps)
    # The slope in each mean, by Fisher's identity.
    slopes = np.nansum(posterior * (y[:, None] - model.emission.means) / model.emission.variances, axis=0)
    expected = {
        "log_likelihood": {"log_likelihood": log_likelihood},
        "filter": {"log_likelihood": log_likelihood, "predicted": predicted, "filtered": filtered},
        "smooth": {"log_likelihood": log_likelihood, "posterior": posterior},
        "viterbi": {"states": path, "log_prob": reference.path_log_prob(model, y, path, steps)},
        "gradient": {"means": slopes},
    }
    return model, y, {"transitions": steps}, expected


@pytest.mark.parametrize(("structure", "n"), CHAINS)
@pytest.mark.parametrize("plan", plans.NAMES)
def test_every_plan_follows_the_reference(plan, structure, n):
    model, y, options, expected = case(structure, n)
    # A second sequence, of no steps, is enough to make a batch.
    lengths = [LENGTH, 0] if plan == "batch" else None
    needs_constant = structure == "per step" and plan in ("epsilon", "matrices")
    is_valid = not needs_constant and (n, plan) != (19, "matrices")
    for call in CALLS:
        with plans.watched(force=plan) as ran:
            result = getattr(model, call)(y, lengths, **options)
        assert ran[-1] == (plan if call in SERVED[plan] and is_valid else "serial"), call
        for field, value in expected[call].items():
            if call == "gradient":
                np.testing.assert_allclose(result[-2 * n : -n], value, rtol=1e-8, atol=1e-8)
            elif field.startswith("log_"):
                np.testing.assert_allclose(getattr(result, field, result), value, rtol=1e-12)
            else:
                np.testing.assert_allclose(getattr(result, field), value, rtol=1e-9, atol=1e-13)


@pytest.mark.parametrize("plan", plans.NAMES)
def test_every_plan_counts_the_same_moves(plan):
    model, y, _, _ = case("banded", 12)
    with plans.watched(force="serial"):
        expected = model.gradient(y)
    with plans.watched(force=plan):
        np.testing.assert_allclose(model.gradient(y, [LENGTH, 0]), expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("length", [LENGTH, 2048, 1501])
@pytest.mark.parametrize("kind", ["linear", "rates"])
@pytest.mark.parametrize("plan", plans.NAMES)
def test_every_plan_reads_the_inputs_of_the_right_step(plan, kind, length):
    plain, y, _, _ = case("dense", 2)
    rng = np.random.default_rng(0)
    y, x = y[:length], rng.exponential(size=length)
    transition = hf.Linear([[0, -2], [-1, 0]], rng.normal(size=(2, 2, 1)))
    if kind == "rates":
        transition, x = hf.Rates([[0, 0.2], [0.3, 0]]), x.cumsum()
    model = hf.HMM(transition, plain.emission, plain.initial)
    steps = model.transition_at(x)
    log_likelihood, predicted, _, posterior = reference.forward_backward(plain, y, steps)
    with plans.watched(force="serial"):
        gradient = model.gradient(y, inputs=x)
    with plans.watched(force=plan):
        assert model.log_likelihood(y, inputs=x) == pytest.approx(log_likelihood, rel=1e-12)
        np.testing.assert_allclose(model.filter(y, inputs=x).predicted, predicted, 1e-9, 1e-13)
        np.testing.assert_allclose(model.smooth(y, inputs=x).posterior, posterior, 1e-9, 1e-13)
        np.testing.assert_allclose(model.gradient(y, inputs=x), gradient, 1e-8, 1e-8)
        np.testing.assert_array_equal(model.viterbi(y, inputs=x).states, reference.viterbi(plain, y, steps))


@pytest.mark.parametrize("jump", [1, 63, 64, 1310, LENGTH - 1])
@pytest.mark.parametrize(("penalty", "plan"), [(20, "epsilon"), (56, "epsilon"), (100, "serial"), (400, "serial")])
def test_an_epsilon_is_kept_only_if_no_path_leans_on_it(jump, penalty, plan):
    """The data leaps over a state of a ring, which costs the true paths `penalty` nats."""
    ring = np.roll(np.eye(8), 1, axis=1)
    model = hf.HMM(0.9 * np.eye(8) + 0.1 * ring, hf.Precomputed(), np.eye(8)[0])
    path = (np.arange(LENGTH) // 50 + 2 * (np.arange(LENGTH) >= jump)) % 8
    y = np.where(path[:, None] == np.arange(8), 0.0, -penalty)
    with plans.watched(force="epsilon") as ran:
        result = model.smooth(y)
    log_likelihood, _, _, posterior = reference.forward_backward(model, y)
    assert ran == [plan]
    assert result.log_likelihood == pytest.approx(log_likelihood, rel=1e-12)
    np.testing.assert_allclose(result.posterior, posterior, rtol=1e-9, atol=1e-90)


@pytest.mark.parametrize("plan", plans.NAMES)
def test_every_plan_finds_an_impossible_step(plan):
    model, y = example("precomputed", 5, LENGTH, "banded")
    y[1700] = -np.inf
    with plans.watched(force=plan):
        assert model.log_likelihood(y) == -np.inf
        for call in (model.smooth, model.viterbi, model.gradient):
            with pytest.raises(hf.ImpossibleSequenceError) as caught:
                call(y)
            assert caught.value.index == 1700


@pytest.mark.parametrize(
    ("structure", "n", "length", "lengths", "plan"),
    [
        ("dense", 4, 30, None, "serial"),
        ("dense", 4, 50_000, None, "overlap"),
        ("dense", 4, 5000, [50] * 100, "batch"),
        ("periodic", 2, 50_000, None, "matrices"),
    ],
)
def test_the_plan_that_is_chosen(structure, n, length, lengths, plan):
    model, y = example("gaussian", n, length, structure, spacing=2)
    with plans.watched() as ran:
        model.smooth(y, lengths)
    assert ran == [plan]


def test_watching_ends_with_its_block():
    model, y = example("gaussian", 4, 50_000, spacing=2)
    with plans.watched() as outer:
        with plans.watched(force="serial") as inner:
            model.log_likelihood(y)
        model.log_likelihood(y)
    model.log_likelihood(y)
    assert (inner, outer) == (["serial"], ["overlap"])
    with pytest.raises(ValueError, match="the plans are: batch, waves"), plans.watched(force="fastest"):
        pass
