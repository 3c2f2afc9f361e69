"""Published models with inputs and lags, each from a number of states."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hmmfast as hf
import shipped_series

pytestmark = pytest.mark.parametrize("seed", range(3))


def test_elk_move_on_near_water(data_folder, seed):
    """moveHMM's guide stops a little short of this maximum, at slopes of -0.3598 and 1.0778."""
    elk = pd.read_csv(data_folder / "elk_steps.csv")
    options = {"family": {"step": "zero_inflated_gamma", "angle": "von_mises"}, "by": "ID", "initial": "free"}
    assert hf.fit(elk, 2, **options, rng=seed).log_likelihood == pytest.approx(-1895.6687, abs=1e-3)
    result = hf.fit(elk, 2, **options, on={"transition": ["dist_water_std"]}, rng=seed)
    assert result.log_likelihood == pytest.approx(-1887.4456, abs=1e-3)
    assert_allclose(result.model.parameters[2:4], [-0.3658, 1.0590], atol=2e-3)
    assert_allclose(result.standard_errors()[2:4], [0.254, 0.464], rtol=0.03)


def test_the_speed_accuracy_trade_off(data_folder, seed):
    trials = pd.read_csv(data_folder / "speed.csv").assign(series=np.repeat([0, 1, 2], [168, 134, 137]))
    trials["payoff"] = trials.groupby("series")["Pacc"].shift()
    options = {"family": {"rt": "gaussian", "corr": "categorical"}, "by": "series", "initial": "free", "rng": seed}
    assert hf.fit(trials, 2, **options).log_likelihood == pytest.approx(-296.108, abs=1e-3)
    result = hf.fit(trials, 2, **options, on={"transition": ["payoff"]})
    assert result.log_likelihood == pytest.approx(-248.972219, abs=1e-4)


def test_hamiltons_business_cycle(seed):
    growth = shipped_series.series("rgnp")
    result = hf.fit(growth, 2, family="hamilton", order=4, initial="stationary", rng=seed)
    assert result.log_likelihood == pytest.approx(-181.26339, abs=1e-4)
    published = [1 - 0.754673, 0.095915, -0.358811, 1.163516, 0.013486, -0.057521, -0.246983, -0.212923]
    assert_allclose(result.model.parameters, [*published, np.exp(2 * -0.262658)], atol=3e-4)
    assert_allclose(result.standard_errors()[4:8], [0.119994, 0.137663, 0.106910, 0.110531], rtol=2e-3)


def test_filardos_leading_indicator(seed):
    table = shipped_series.results("mar_filardo")
    growth, leading = table["dlip"].to_numpy()[1:], table["dmdlleading"].to_numpy()[:-1]
    options = {"family": "hamilton", "order": 4, "initial": "stationary", "rng": seed}
    result = hf.fit(growth, 2, inputs=leading, on={"transition": [0]}, **options)
    assert result.log_likelihood == pytest.approx(-586.5718, abs=1e-3)
    published = [-1.649394, -4.359417, 0.994567, -1.770212, -0.865888, 0.517298]
    assert_allclose(result.model.parameters[:6], published, atol=1e-3)


def test_a_switching_taylor_rule(seed):
    rates = shipped_series.series("fedfunds", "ogap", "inf")
    rates = rates.assign(lag=rates["fedfunds"].shift())[4:]
    options = {"shared_variance": True, "initial": "stationary", "rng": seed}
    result = hf.fit(rates, 2, family={"fedfunds": "gaussian"}, on={"means": ["lag", "ogap", "inf"]}, **options)
    assert result.log_likelihood == pytest.approx(-229.25614, abs=1e-4)
    means = result.model.emission.means
    found = np.column_stack([means.intercepts, means.slopes])[np.argsort(means.intercepts)]
    published = [[-0.0944924, 0.9292574, 0.0343072, 0.2125275], [0.6554954, 0.8314458, 0.1355425, -0.0273928]]
    assert_allclose(found, published, atol=2e-4)
    assert np.sqrt(result.model.emission.variances) == pytest.approx(0.5764495, abs=1e-4)


def test_switching_autoregressions(seed):
    """As statsmodels' tests have them from Stata's manual."""
    options = {"family": "autoregressive", "initial": "stationary", "rng": seed}
    rates = hf.fit(shipped_series.series("fedfunds"), 2, shared_variance=True, **options)
    returns = hf.fit(shipped_series.series("areturns"), 2, **options)
    assert_allclose([rates.log_likelihood, returns.log_likelihood], [-264.71069, -745.7977], atol=1e-4)
