"""A small version of the study in bench/real_data.py: short real series, and simulations that break the model."""

import numpy as np
import pytest

import real_data
from series import real_series, simulated_series

FAULTS = {"wrong fit selected", "wrong fit called converged", "below hmmlearn"}
REAL = [series for series in real_series() if len(series.y) <= 300][::2]
SIMULATED = list(simulated_series(np.random.default_rng(0), 500))


@pytest.mark.parametrize("series", REAL + SIMULATED, ids=lambda series: series.name)
def test_no_fit_is_wrong_or_below_hmmlearns(series):
    findings = list(real_data.findings(series, seed=0, states=(2,)))
    assert [kind for kind, _ in findings].count("fit") == 2
    assert [finding for finding in findings if finding[0] in FAULTS] == []
