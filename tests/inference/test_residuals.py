"""Under the right model, residuals are standard normal: for point masses and angles too."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import log_ndtr, logsumexp, ndtri_exp

import crossed_models
import hmmfast as hf
from models import example

STICKY = [[0.9, 0.1], [0.2, 0.8]]
WITH_MASSES = {
    **{
        name: crossed_models.model_of("constant", name).emission for name in ("bernoulli", "categorical", "multinomial")
    },
    "rare counts": hf.Poisson([0.1, 1]),
    "beside another": hf.Independent(hf.NegativeBinomial([0.5, 2], 1), hf.Gaussian([0, 3], 1)),
    "scipy": hf.Distribution(stats.binom, n=2, p=[0.1, 0.6]),
    "inflated counts": hf.ZeroInflated([0.7, 0.2], hf.Poisson([1, 3])),
    "inflated gamma": hf.ZeroInflated([0.8, 0.3], hf.Gamma([1, 5], 0.5)),
    "inflated log-normal": hf.ZeroInflated([0.8, 0.3], hf.LogNormal([0, 2], 1)),
    "inflated weibull": hf.ZeroInflated([0.8, 0.3], hf.Weibull([1, 5], 2)),
}


def held(model, y):
    return hf.fit(y, model, fixed=["transition", "emission"], initial="stationary", max_iter=1)


@pytest.mark.parametrize("name", WITH_MASSES)
def test_a_random_place_in_the_step_makes_them_normal(name):
    model = hf.HMM(STICKY, WITH_MASSES[name])
    result = held(model, model.sample(3000, 0).observations)
    middles, spread = (result.pseudo_residuals(rng).reshape(3000, -1) for rng in (None, 0))
    assert stats.kstest(middles[:, 0], "norm").pvalue < 1e-6
    assert stats.kstest(spread, "norm").pvalue.min() > 1e-3
    assert abs(np.corrcoef(spread[1:, 0], spread[:-1, 0])[0, 1]) < 0.06
    assert np.array_equal(result.pseudo_residuals(0).reshape(3000, -1), spread)


@pytest.mark.parametrize("farthest", [6, 30, 3000])
@pytest.mark.parametrize(("n", "n_columns"), [(1, 1), (2, 1), (5, 3), (19, 2)])
def test_those_of_normal_states_are_right_far_into_the_tails(n, n_columns, farthest):
    model, y = example("gaussian", n, 5001, missing=0.05, columns=n_columns)
    y[::7] = np.linspace(-farthest, farthest, len(y[::7]))[:, None]
    means, deviations = model.emission.means, np.sqrt(model.emission.variances)
    laws = np.log(model.filter(y).predicted)[:, :, None]
    below, above = (logsumexp(laws + log_ndtr(side * (y[:, None] - means) / deviations), axis=1) for side in (1, -1))
    expected = np.where(below < above, ndtri_exp(below), -ndtri_exp(above))
    assert_allclose(model.pseudo_residuals(y), expected, rtol=1e-13, atol=1e-13)


def test_continuous_values_need_no_chance():
    model = hf.HMM(STICKY, hf.ZeroInflated([0.5, 0.1], hf.Gamma([1, 5], 2)))
    y = model.sample(100, 0).observations
    assert_allclose(held(model, y).pseudo_residuals(0)[y > 0], model.pseudo_residuals(y)[y > 0], atol=1e-12)


@pytest.mark.parametrize(
    "family", [hf.VonMises, lambda means, kappa: hf.Distribution(stats.vonmises, loc=means, kappa=kappa)]
)
def test_those_of_angles_do_not_depend_on_where_zero_is(family):
    means = np.array([np.pi, 1.0])
    y = hf.HMM(STICKY, hf.VonMises(means, [4, 1])).sample(2000, 0).observations
    plain, turned = (hf.HMM(STICKY, family(means + by, [4, 1])).pseudo_residuals(y + by) for by in (0, 2))
    assert_allclose(turned, plain, atol=1e-6)
    assert stats.kstest(plain, "norm").pvalue > 1e-3
    assert_allclose(hf.HMM([[1.0]], family([np.pi], [4])).pseudo_residuals([np.pi, -np.pi]), 0, atol=1e-9)
