import numpy as np
import pytest

import hmmfast as hf


@pytest.mark.parametrize(
    ("n", "initial", "maximum"),
    [
        (2, "stationary", -342.3183),
        (3, "stationary", -329.4603),
        (2, "free", -341.8787),
        (3, "free", -328.5275),
        (4, "free", -326.2850),
    ],
)
def test_earthquakes(data_folder, n, initial, maximum):
    counts = np.loadtxt(data_folder / "earthquakes.txt")
    for seed in range(10):
        result = hf.fit(counts, n, "poisson", initial=initial, rng=seed)
        assert result.converged and result.log_likelihood == pytest.approx(maximum, abs=1e-4)
    if (n, initial) == (3, "stationary"):
        np.testing.assert_allclose(result.model.emission.rates, [13.14573, 19.72101, 29.71437], atol=2e-4)
        np.testing.assert_allclose([result.aic, result.bic], [676.9206, 700.976], atol=1e-3)


def test_fed_funds(data_folder):
    rates = np.loadtxt(data_folder / "fedfunds.csv", skiprows=1)
    for seed in range(10):
        result = hf.fit(rates, 2, initial="stationary", shared_variance=True, rng=seed)
        assert result.log_likelihood == pytest.approx(-508.63592, abs=1e-5)
        np.testing.assert_allclose(
            result.model.parameters, [0.0179061, 0.0503587, 3.70877, 9.556793, 2.107562**2], rtol=2e-5
        )
        np.testing.assert_allclose(
            result.standard_errors()[:4], [0.0104002, 0.0268434, 0.1767083, 0.2999889], rtol=1e-4
        )


@pytest.mark.parametrize("seed", range(10))
def test_phage(phage, seed):
    result = hf.fit(phage, 2, "categorical", initial="free", rng=seed)
    assert result.log_likelihood == pytest.approx(-66678.0713, abs=1e-4)
    assert result.model.viterbi(phage).segments().start.tolist() == [0, 176, 22499, 31224, 33186, 38365, 46493]
