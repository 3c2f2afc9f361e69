"""The search ends early only where no higher maximum is left to find."""

import numpy as np
import pytest

import hmmfast as hf
import shipped_series
from messy import chain

SEEDS = range(6)


@pytest.mark.parametrize("seed", [11, 25, 35, 38, 40, 63])
def test_an_autoregression_has_rivals_that_no_split_shows(seed):
    """From these seeds a short search ends at -746.362. The maximum is Stata's."""
    result = hf.fit(shipped_series.series("areturns"), 2, "autoregressive", initial="stationary", rng=seed)
    assert result.log_likelihood == pytest.approx(-745.7977, abs=1e-4)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_point_mass_gets_its_state_from_every_seed(seed, rng):
    """Returns that are zero on scattered holidays."""
    y = rng.standard_normal(2000) * 4.0 ** chain(rng, 3, 2000)
    is_holiday = rng.random(2000) < 0.08
    y[is_holiday] = 0
    model = hf.fit(y, 3, rng=seed).model
    in_narrowest = model.viterbi(y).states == model.emission.variances.argmin()
    assert in_narrowest[is_holiday].all()
    assert np.abs(y[in_narrowest]).max() < 1e-3


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("family", ["gaussian", "autoregressive"])
def test_clipped_readings_reach_the_maximum_of_a_long_search(family, seed, rng):
    y = np.clip(3 * chain(rng, 2, 3000) + rng.standard_normal(3000), -1, 4)
    thorough = hf.fit(y, 2, family, restarts=40, rng=100)
    assert hf.fit(y, 2, family, rng=seed).log_likelihood > thorough.log_likelihood - 0.01


@pytest.mark.parametrize("n", [2, 3, 5])
def test_a_clear_cut_maximum_is_that_of_a_long_search(n, rng):
    y = 4 * chain(rng, n, 2000) + rng.standard_normal(2000)
    assert hf.fit(y, n).log_likelihood == pytest.approx(hf.fit(y, n, restarts=20).log_likelihood, abs=1e-3)
