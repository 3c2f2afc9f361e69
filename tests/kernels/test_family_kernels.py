"""Each family's densities, statistics and slopes, in both layouts."""

import math
from decimal import Decimal, localcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import hmmfast as hf
from family_models import KINDS, log_densities, model_of, precomputed, with_gaps
from hmmcore import smoother
from hmmcore.emissions import gaussian, multivariate

LENGTHS = [70, 70, 70, 69, 69, 69, 67, 66, 1]  # enough to fill the lanes


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("n", "d", "share"), [(1, 1, 0.1), (2, 2, 0), (3, 3, 0.3), (9, 6, 0.1), (2, 13, 0), (2, 40, 0.002)]
)
def test_densities_match_scipy(kind, n, d, share):
    model = model_of(kind, n, d)
    y = with_gaps(model.sample(sum(LENGTHS), 1).observations, share)
    expected = log_densities(model.emission, y)
    assert_allclose(model.core.kernel.log_densities(y), expected, rtol=1e-11, atol=1e-11)
    oracle = precomputed(model)
    assert_allclose(model.smooth(y, LENGTHS).posterior, oracle.smooth(expected, LENGTHS).posterior, atol=1e-10)
    assert_allclose(model.viterbi(y, LENGTHS).log_prob, oracle.viterbi(expected, LENGTHS).log_prob, rtol=1e-11)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n", "d", "share"), [(2, 2, 0), (3, 5, 0.2), (9, 3, 0.2), (2, 10, 0)])
def test_gradient_and_scores_match_differences(kind, n, d, share):
    model = model_of(kind, n, d)
    y = with_gaps(model.sample(sum(LENGTHS), 1).observations, share)
    gradient, theta = model.gradient(y, LENGTHS), model.parameters
    assert_allclose(model.tangent(y, LENGTHS).scores.sum(axis=0), gradient, rtol=1e-8, atol=1e-8)
    assert_allclose(sum(map(model.gradient, np.split(y, np.cumsum(LENGTHS)[:-1]))), gradient, rtol=1e-8, atol=1e-8)
    for direction in np.random.default_rng(0).normal(size=(3, len(theta))):
        up, down = (model.with_parameters(theta + h * direction).log_likelihood(y, LENGTHS) for h in (1e-7, -1e-7))
        assert (up - down) / 2e-7 == pytest.approx(gradient @ direction, rel=1e-5, abs=1e-4)


def test_multivariate_statistics_have_their_stated_layout():
    model = model_of("multivariate", 3, 6)
    y = model.sample(5000, 0).observations
    statistics, posterior = model.core.expect(model.core.reader.sequences(y), 1).statistics, model.smooth(y).posterior
    for i, mean in enumerate(model.emission.means):
        u = np.column_stack([np.ones(len(y)), y - mean])
        assert_allclose(statistics[:, i], ((posterior[:, i] * u.T) @ u)[np.tril_indices(7)], atol=1e-8)


@pytest.mark.parametrize("d", [1, 5])
def test_offsets_are_added_to_log_densities(d):
    model, offsets = model_of("gaussian", 3, d), np.array([-1.0, 0.5, -3.0])
    y, means, variances = model.sample(sum(LENGTHS), 0).observations, model.emission.means, model.emission.variances
    expected = precomputed(model).log_likelihood(log_densities(model.emission, y) + offsets, LENGTHS, per_sequence=True)
    for kernel in (
        gaussian.Gaussian(means, variances, offsets),
        multivariate.MultivariateGaussian(means, variances[:, None] * np.eye(d), offsets),
    ):
        assert_allclose(
            smoother.expect(model.core.chain, kernel, y, np.cumsum([0, *LENGTHS]), 1)[0], expected, rtol=1e-12
        )


@pytest.mark.parametrize("kind", KINDS)
def test_a_stream_has_the_same_bits_however_it_is_cut(kind):
    model = model_of(kind, 3, 5)
    y = model.sample(200, 0).observations.astype(float)
    y[100:] = with_gaps(y[100:], 0.1)
    whole, stream = hf.Filter(model).update(y).filtered, hf.Filter(model)
    assert_array_equal(np.vstack([stream.update(part).filtered for part in np.split(y, [1, 2, 9, 70, 99, 131])]), whole)


@pytest.mark.parametrize("rate", [2, 30, 2040, 1e5])
def test_log_factorials_in_the_lanes(rate):
    model = hf.HMM([[1.0]], hf.Poisson([rate]))
    y = with_gaps(model.sample(sum(LENGTHS), 0).observations, 0.05)
    assert model.log_likelihood(y, LENGTHS) == pytest.approx(np.nansum(stats.poisson.logpmf(y, rate)), rel=1e-10)
    for bad in (-1, 2.5, np.inf, -np.inf):
        y[100] = bad
        with pytest.raises(ValueError, match="index 30 of sequence 1"):
            model.log_likelihood(y, LENGTHS)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("bad", [np.inf, -np.inf])
@pytest.mark.parametrize("has_gap", [False, True])
def test_an_infinite_observation_is_named(kind, bad, has_gap):
    model = model_of(kind, 2, 3)
    y = model.sample(sum(LENGTHS), 0).observations.astype(float)
    y[75, :2] = np.nan if has_gap else 0, bad
    for call in (model.log_likelihood, model.viterbi, model.gradient):
        with pytest.raises(ValueError, match="inf at index 5 of sequence 1, column 1"):
            call(y, LENGTHS)


def exact_multinomial(counts, probs):
    """To 50 digits, with Stirling's series for the large factorials."""

    def log_factorial(n):
        if n < 1000:
            return Decimal(math.factorial(n)).ln()
        n = Decimal(n)
        return n * n.ln() - n + (Decimal(math.tau) * n).ln() / 2 + 1 / (12 * n) - 1 / (360 * n**3)

    seen = [(int(count), Decimal(p)) for count, p in zip(counts, probs, strict=True) if count == count]
    with localcontext(prec=50):
        mass = sum(p for _, p in seen)
        terms = (count * (p / mass).ln() - log_factorial(count) for count, p in seen if count)
        return float(log_factorial(sum(count for count, _ in seen)) + sum(terms))


@pytest.mark.parametrize("total", [2**18, 2**20, 10**9, 10**12, 10**15])
def test_a_multinomial_keeps_its_digits_at_large_totals(total):
    rng, rare = np.random.default_rng(0), 2 / total
    probs = [[0.3, 0.1, 0.6 - rare, rare], [0.3 + total**-0.5, 0.1 - total**-0.5, 0.6 - rare, rare], [0.5, 0.2, 0.3, 0]]
    model = hf.HMM(np.full((3, 3), 1 / 3), hf.Multinomial(probs))
    y = with_gaps(rng.multinomial(rng.choice([total, total, 9], 48), probs[0]), 0.1)
    expected = np.array([[exact_multinomial(row, p) for p in model.emission.probs] for row in y])
    assert_allclose(model.core.kernel.log_densities(y), expected, rtol=1e-12, atol=1e-14 * total**0.5 + 2e-9)
    found, wanted = (m.smooth(x, [3] * 16).posterior for m, x in ((model, y), (precomputed(model), expected)))
    assert_allclose(found, wanted, atol=1e-7)
    with pytest.raises(ValueError, match="-1 at index 0, column 3"):
        model.log_likelihood([[total, total, total, -1]])
