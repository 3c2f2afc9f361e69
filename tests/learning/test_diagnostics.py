import numpy as np
import pytest

import hmmfast as hf
from models import PAPER, example


def test_the_papers_example():
    y = PAPER.sample(3000, rng=0).observations
    report, scores = hf.diagnose(PAPER, y), PAPER.tangent(y).scores
    assert report.is_positive and report.has_positive_emissions and report.is_primitive and report.is_identifiable
    assert (report.forgetting_bound, report.doeblin) == pytest.approx((5 / 7, 0.3))
    np.testing.assert_allclose(report.fisher_information, scores.T @ scores / len(y))
    # For two states the rate is the mean of det(Q) f0 f1 / (p0' p1'), geometrically.
    forward = PAPER.filter(y)
    rate = 0.7 * np.exp(np.log(forward.filtered[:-1].prod(axis=1) / forward.predicted[1:].prod(axis=1)).mean())
    assert report.forgetting_rate == pytest.approx(rate, rel=1e-3) and rate < 5 / 7


@pytest.mark.parametrize("spacing", [1, 6, 12, 25])
def test_forgetting_far_below_rounding_error(spacing):
    model = hf.HMM([[0.9, 0.1], [0.2, 0.8]], hf.Gaussian([0, spacing], 1), [0.5, 0.5])
    y = model.sample(2000, rng=0).observations
    filtered = model.filter(y).filtered[:-1]
    factors = 0.7 * filtered.prod(axis=1) / (filtered @ model.transition).prod(axis=1)
    assert np.log(hf.diagnose(model, y).forgetting_rate) == pytest.approx(np.log(factors).mean(), rel=1e-9)


@pytest.mark.parametrize(
    ("emission", "is_finite"),
    [
        (PAPER.emission, True),
        (hf.Multinomial(PAPER.emission.probs, 5), True),
        (hf.Gaussian([0, 3], 1), False),
        (hf.Poisson([1, 5]), False),
        (hf.Independent(PAPER.emission, hf.Gaussian([0, 3], 1)), False),
    ],
)
def test_the_theorems_need_a_finite_read_out(emission, is_finite):
    model = hf.HMM(PAPER.transition, emission)
    report = hf.diagnose(model, model.sample(3000, rng=0).observations)
    assert report.is_positive and report.has_positive_emissions and report.is_identifiable
    assert report.has_finite_read_out is report.meets_theorems is is_finite
    assert repr(report).endswith("apply  yes" if is_finite else "apply  no")


def test_a_periodic_chain_never_forgets():
    report = hf.diagnose(example("gaussian", 4, 1, "periodic")[0])
    assert not report.is_positive and not report.is_primitive
    assert (report.doeblin, report.forgetting_bound, report.forgetting_rate) == pytest.approx((0, 1, 1), abs=1e-3)


def test_a_chain_with_zeros_can_be_primitive_and_forget():
    report = hf.diagnose(example("gaussian", 4, 1, "banded")[0])
    assert report.is_primitive and not report.is_positive and report.forgetting_rate < report.forgetting_bound == 1


@pytest.mark.parametrize("model", [hf.HMM([[1]], hf.Poisson([2])), hf.HMM(PAPER.transition, hf.Categorical(np.eye(2)))])
def test_forgetting_at_once(model):
    assert hf.diagnose(model).forgetting_rate < 1e-3


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_twin_states_hide_their_transitions(unit):
    report = hf.diagnose(hf.HMM(PAPER.transition, hf.Gaussian([0, 0], unit**2)))
    assert len(report.unidentified) == 3 and "flat along" in repr(report)
    # All that is left is the variance, and the mean of the means under the stationary law.
    np.testing.assert_allclose(report.unidentified[:, 2:] @ [[2 / unit, 0], [1 / unit, 0], [0, unit**-2]], 0, atol=1e-6)
    assert hf.diagnose(hf.HMM(PAPER.transition, hf.Gaussian([0, unit], unit**2))).is_identifiable
