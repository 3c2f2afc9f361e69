"""The claims of Gerencser and Molnar-Saska."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scripts import script

import hmmfast as hf
from models import PAPER, example

FORGETTING, EFFICIENT = script("forgetting"), script("efficient_rate")


@pytest.mark.parametrize("model", [FORGETTING.MODEL, PAPER, example("categorical", 4, 1, spacing=5, n_symbols=3)[0]])
def test_no_observations_keep_two_filters_beyond_the_bound(model):
    bound = hf.diagnose(model, [0]).forgetting_bound ** np.arange(6)
    for word in product(range(model.emission.probs.shape[1]), repeat=5):
        assert (FORGETTING.distances(model, [*word, 0]) <= bound + 1e-15).all()


def test_the_bound_has_the_worst_rate_and_doeblins_is_not_a_bound():
    report, worst = hf.diagnose(FORGETTING.MODEL), FORGETTING.distances(FORGETTING.MODEL, np.zeros(60))
    assert worst[-1] / worst[-2] == pytest.approx(report.forgetting_bound, rel=1e-4)
    assert max(report.forgetting_rate, 1 - report.doeblin) < 0.5 < 0.8 < report.forgetting_bound


def test_a_primitive_chain_forgets_at_the_measured_rate():
    model, y = example("gaussian", 3, 8000, "banded", stay=0.8, spacing=0.3)
    report = hf.diagnose(model, y)
    gaps = np.array([FORGETTING.distances(model, part) for part in np.split(y, 100)])
    assert report.is_primitive and not report.is_positive
    assert np.exp(np.log(gaps[:, 60] / gaps[:, 20]).mean() / 40) == pytest.approx(report.forgetting_rate, rel=0.01)


def test_the_derivative_forgets_its_start_too():
    y = PAPER.sample(60, rng=0).observations
    one, other = (hf.HMM(PAPER.transition, PAPER.emission, start).tangent(y).derivative for start in ([1, 0], None))
    gaps, n = np.abs(one - other).max(axis=(1, 2)), np.arange(len(y))
    assert gaps[0] > 1 and (gaps <= 10 * (n + 1) * (5 / 7) ** n).all()


@pytest.mark.parametrize("n_states", [2, 5])
def test_the_chain_mixes_at_doeblins_rate(n_states):
    model, y = example("gaussian", n_states, 1, stay=0.5)
    delta, law = hf.diagnose(model, y).doeblin, hf.HMM(model.transition, model.emission).initial
    assert delta > 0.1
    for start in np.eye(n_states):
        laws = hf.Filter(hf.HMM(model.transition, model.emission, start)).forecast(30)
        assert (np.abs(laws - law).sum(axis=1) / 2 <= (1 - delta) ** np.arange(30) + 1e-15).all()


def test_the_mean_score_vanishes_at_the_truth_with_minus_the_information_as_its_slope():
    truth = EFFICIENT.TRUTH
    y = truth.sample(200_000, rng=0).observations
    information = hf.diagnose(truth, y).fisher_information
    whitened = np.linalg.inv(np.linalg.cholesky(information))

    def h(shift):
        return whitened @ truth.with_parameters(truth.parameters + shift @ whitened).gradient(y) / len(y)

    assert np.abs(h(np.zeros(4))).max() < 4 / np.sqrt(len(y))
    assert_allclose([(h(shift) - h(-shift)) / 2e-4 for shift in 1e-4 * np.eye(4)], -np.eye(4), atol=0.04)


def test_gauss_newton_steps_converge_at_the_efficient_rate():
    # A mean of 40 chi-squares on 4 degrees of freedom is within 35% at three standard deviations.
    n = np.array([10_000, 50_000])
    assert_allclose(n * EFFICIENT.mean_errors("newton", n, 40), 4 / 3, rtol=0.35)


def test_plain_steps_converge_more_slowly():
    early, late = EFFICIENT.mean_errors("gradient", np.array([1000, 50_000]), 5)
    assert np.linalg.eigvalsh(hf.diagnose(EFFICIENT.TRUTH).fisher_information)[0] < 0.5
    assert early / 10 < late < early / 2
