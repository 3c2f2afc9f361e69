"""The stationary law's derivative, for chains that are large or that hardly mix."""

import numpy as np
import pytest

import hmmfast as hf
from hmmfast.transitions import stationary
from models import transition


@pytest.mark.parametrize("structure", ["dense", "slow", "periodic", "banded"])
@pytest.mark.parametrize("n", [2, 256, 600])
def test_it_keeps_the_law_stationary(n, structure):
    rng = np.random.default_rng(n)
    q = transition(structure, n, rng)
    change = q * (transition("dense", n, rng) - 0.5)
    change -= q * change.sum(axis=1, keepdims=True)
    law = stationary.stationary_law(q)
    slope = law * (law @ change @ stationary.stationary_sensitivity(q, law))
    np.testing.assert_allclose(slope @ q + law @ change, slope, rtol=0, atol=1e-13)
    assert abs(slope.sum()) < 1e-10


@pytest.mark.parametrize("q", [[[1, 1e-320], [1e-320, 1]], [[0.5, 0.5, 0], [0.5, 0.5, 1e-320], [0, 1, 0]]])
def test_a_derivative_that_overflows_is_refused(q):
    model = hf.HMM(q, hf.Gaussian(np.arange(len(q)), 1))
    with pytest.raises(ValueError, match="mixes too slowly"):
        model.gradient([0, 1])
