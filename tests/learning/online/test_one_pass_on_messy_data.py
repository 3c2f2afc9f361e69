"""One pass estimates what a batch fit does, also when the model is not the truth."""

import numpy as np
import pytest

import hmmfast as hf
from messy import STICKY, chain

METHODS = ["newton", "blocks"]


def one_pass(start, y, family=None, **options):
    estimator = hf.RecursiveEstimator(start, family, **options)
    estimator.update(y)
    return estimator


@pytest.mark.parametrize("method", METHODS)
def test_quantised_readings_keep_their_variance(method, rng):
    y = np.round(3 * chain(rng, 2, 100_000) + rng.normal(0, 0.2, 100_000))
    variances = one_pass(2, y, method=method).model.emission.variances
    assert variances == pytest.approx(hf.fit(y, 2).model.emission.variances, rel=0.3)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_heavy_tails_and_overdispersion_cause_no_bias(family, method, rng):
    states = chain(rng, 2, 100_000)
    if family == "gaussian":
        y = (1 + 2 * states) * rng.standard_t(5, len(states))
    else:
        y = rng.negative_binomial(2, 2 / (2 + np.array([1000, 10_000])[states]))
    estimator, batch = one_pass(2, y, family, method=method), hf.fit(y, 2, family).model.parameters
    assert estimator.model.parameters[2:] == pytest.approx(batch[2:], rel=0.04, abs=0.05)
    assert (np.abs(estimator.model.parameters - batch) < 4 * estimator.standard_errors()).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("place", [100, 30_000])
def test_a_lone_wild_value_leaves_a_usable_model(place, method, rng):
    y = rng.normal(4.0 * chain(rng, 2, 50_000))
    y[place] = 1e12
    emission = one_pass(2, y, method=method).model.emission
    assert emission.means == pytest.approx([0, 4], abs=0.1) and emission.variances == pytest.approx(1, abs=0.1)


def jumping(rng):
    return rng.normal(4.0 * chain(rng, 2, 40_000)) + 4.0 * (np.arange(40_000) > 20_000)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("start", [2, hf.HMM(STICKY, hf.Gaussian([0, 4], [1, 1]))], ids=["unaided", "given"])
def test_a_tracker_recovers_from_a_jump(start, method, rng):
    tracker = one_pass(start, jumping(rng), memory=500, method=method)
    assert tracker.model.emission.means == pytest.approx([4, 8], abs=0.5)


def test_a_revival_does_not_depend_on_chunks_or_checkpoints(rng, tmp_path):
    y, tracker = jumping(rng), hf.RecursiveEstimator(2, memory=500)
    for chunk in np.split(y, np.sort(rng.integers(0, len(y), 40))):
        tracker.update(chunk)
        tracker.save(tmp_path / "tracker.json")
        tracker = hf.load(tmp_path / "tracker.json")
    np.testing.assert_array_equal(tracker.model.parameters, one_pass(2, y, memory=500).model.parameters)


def test_a_long_idle_beginning_is_outgrown(rng):
    y = np.r_[np.zeros(140_000), rng.normal(3.0 * chain(rng, 2, 300_000))]
    emission = one_pass(3, y).model.emission
    busy = emission.variances > 0.01
    assert emission.means[busy] == pytest.approx([0, 3], abs=0.2)


def test_a_state_that_comes_after_the_warm_up_is_found(rng):
    y = rng.normal(np.r_[4.0 * chain(rng, 2, 150_000), 4.0 * chain(rng, 3, 100_000)])
    assert one_pass(3, y).model.emission.means == pytest.approx([0, 4, 8], abs=0.1)


@pytest.mark.parametrize("length", [300, 8000])
def test_a_short_stream_gets_the_batch_answer(length):
    truth = hf.HMM([[0.996, 0.002, 0.002], [0.02, 0.97, 0.01], [0.02, 0.01, 0.97]], hf.Gaussian([0, 5, 10], [1, 1, 1]))
    y = truth.sample(length, rng=0).observations
    estimator, batch = one_pass(3, y), hf.fit(y, 3)
    np.testing.assert_allclose(estimator.model.parameters, batch.model.parameters, rtol=1e-9)
    np.testing.assert_allclose(estimator.standard_errors(), batch.standard_errors(), rtol=1e-6)


def test_a_small_rates_error_covers_the_truth():
    truth = hf.HMM(STICKY, hf.Poisson([0.002, 0.05]))
    for seed in range(8):
        estimator = one_pass(2, truth.sample(100_000, rng=seed).observations, "poisson")
        assert abs(estimator.model.parameters[2] - 0.002) < 5 * estimator.standard_errors()[2]
