"""What surrounds the solvers: densities, samples, batches, storage and refusals."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from continuous_oracle import cost, path_cost
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import hmmfast as hf
from hmmfast import continuous as ct

NOISES = [
    ct.Normal(2),
    ct.Laplace(0.5),
    ct.Huber(2, 0.7),
    ct.Huber(1, 30),
    ct.PowerExponential(1),
    ct.PowerExponential(2, 3),
    ct.PowerExponential(1.4, 0.5),
    ct.PowerExponential(12),
    ct.LightTailedNormal(0, 1),
    ct.LightTailedNormal(3, 0),
    ct.LightTailedNormal(0.2, 1.5),
    ct.LightTailedNormal(500, 8),
]
WALK = ct.LinearModel(1, 1, ct.Laplace(2), ct.Normal(1))
SOLVERS = [
    WALK,
    ct.LinearModel(-0.9, 2, ct.Normal(1), ct.Normal(1), ct.Normal(3)),
    ct.LinearModel(0.5, 1, ct.Huber(1, 1), ct.LightTailedNormal(1, 1), ct.Laplace(1)),
]


def law_of(noise):
    """The integral of exp(-cost), and the distribution function."""
    points = np.linspace(-80, 80, 400_001)
    areas = integrate.cumulative_simpson(np.exp(-cost(noise, points)), x=points, initial=0)
    return areas[-1], lambda x: np.interp(x, points, areas / areas[-1])


@pytest.mark.parametrize("noise", NOISES, ids=repr)
def test_densities_are_normalised_and_samples_follow_them(noise):
    area, distribution = law_of(noise)
    model = ct.LinearModel(-0.6, 2, noise, noise, noise)
    y, x = model.sample(4000, rng=0)
    assert stats.kstest(x[1:] + 0.6 * x[:-1], distribution).pvalue > 1e-3
    assert stats.kstest(y - 2 * x, distribution).pvalue > 1e-3
    y = np.append(y[:600], [np.nan, 0.1])
    result = model.viterbi(y)
    assert_allclose(result.log_prob, -path_cost(model, y, result.states) - 1203 * np.log(area), rtol=1e-8)


def test_a_flat_prior_adds_nothing_to_log_prob():
    assert_allclose(WALK.viterbi([7.0]).log_prob, stats.norm.logpdf(0))


@pytest.mark.parametrize("model", SOLVERS)
def test_a_ragged_batch_is_its_sequences(model):
    rng = np.random.default_rng(1)
    batch = [rng.normal(0, 3, n) for n in (0, 5, 1, 0, 33_001, 700, 2, 0)] + [np.full(3, np.nan)]
    batch[5][[0, 1, 50, -1]] = np.nan
    together = model.viterbi(batch, workers=1)
    assert together.lengths.tolist() == [len(y) for y in batch]
    for y, part in zip(batch, together.split(), strict=True):
        alone = model.viterbi(y)
        assert_array_equal(part.states, alone.states)
        assert_allclose(part.log_prob, alone.log_prob, rtol=1e-13)
        assert part.error_bound == together.error_bound
    threaded = model.viterbi(np.concatenate(batch), lengths=together.lengths, workers=4)
    assert_array_equal(threaded.states, together.states)
    assert threaded.log_prob == together.log_prob


def test_any_form_of_input():
    expected = WALK.viterbi([1, 3, np.nan, 4, 0]).states
    series = pd.Series([1, 3, pd.NA, 4, 0], dtype="Int64", index=list("abcde"))
    strided = np.array([[1, 9], [3, 9], [np.nan, 9], [4, 9], [0, 9]], np.float32)
    for y in series, np.ma.masked_equal([1, 3, -1, 4, 0], -1), strided[:, 0], strided[:, :1]:
        assert_array_equal(WALK.viterbi(y).states, expected)
    assert WALK.viterbi(series).to_frame()["state"].to_dict() == dict(zip("abcde", expected, strict=True))
    assert WALK.viterbi([0, 0, 0, 0, 10, 10]).segments().tolist() == [(0, 0, 4, 0.125), (0, 4, 6, 9.75)]


@pytest.mark.parametrize("model", SOLVERS)
def test_the_observations_are_not_written_to(model):
    y = np.arange(40.0)
    y.flags.writeable = False
    assert not np.shares_memory(model.viterbi(y).states, y)


@pytest.mark.parametrize("model", SOLVERS)
def test_models_are_immutable_and_round_trip(model, tmp_path):
    model.save(tmp_path / "model.json")
    for copy in hf.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        assert repr(copy) == repr(model)
        assert copy.viterbi([1, 5, 2]).log_prob == model.viterbi([1, 5, 2]).log_prob
    with pytest.raises(AttributeError):
        model.a = 2
    with pytest.raises(AttributeError):
        model.state_noise.scale = 2


@pytest.mark.parametrize("model", [*SOLVERS, ct.LinearModel(1, 0, ct.Laplace(1), ct.Laplace(1))])
@pytest.mark.parametrize("n", [3, 40_000])
def test_an_infinite_observation_is_named(model, n):
    y = np.sin(np.arange(n))
    y[1] = -np.inf
    with pytest.raises(ValueError, match="-inf at index 1 of sequence 1"):
        model.viterbi([np.ones(2), y])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ct.Normal(0), ValueError, "scale is 0"),
        (lambda: ct.Laplace("1"), TypeError, "scale must be a number"),
        (lambda: ct.Huber(1, np.nan), ValueError, "delta is nan"),
        (lambda: ct.PowerExponential(0.5), ValueError, "power is 0.5.*not convex"),
        (lambda: ct.LightTailedNormal(-1, 1), ValueError, "c is -1"),
        (lambda: ct.LinearModel(np.inf, 1, ct.Normal(1), ct.Normal(1)), ValueError, "a is inf"),
        (lambda: ct.LinearModel(1, 1e-300, ct.Normal(1), ct.Normal(1e20)), ValueError, "b is 1e-300"),
        (lambda: ct.LinearModel(1, 1, 2.0, ct.Normal(1)), TypeError, "state_noise must be a noise"),
        (lambda: WALK.viterbi(np.ones((3, 2))), ValueError, r"shape \(3, 2\)"),
        (lambda: WALK.viterbi([1, 1e300]), ValueError, r"1e\+300 at index 1"),
        (lambda: WALK.viterbi([1], workers=0), ValueError, "workers is 0"),
        (lambda: ct.LinearModel(3, 1, *NOISES[:2]).sample(1000, rng=0), ValueError, "overflows at step"),
        (lambda: ct.LinearModel(3, 1, *NOISES[:2]).viterbi([1] + [np.nan] * 999), ValueError, "overflows at index"),
        (lambda: ct.LinearModel(1, 1, NOISES[7], NOISES[7]).viterbi([0, 1e60]), ValueError, "costs at y overflow"),
    ],
)
def test_refusals_say_why(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_package_is_imported_on_first_use():
    script = (
        "import sys, hmmfast; assert 'hmmfast.continuous' not in sys.modules;"
        "hmmfast.continuous.Normal(1); assert 'scipy' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
