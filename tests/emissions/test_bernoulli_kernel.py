"""The kernel for constant Bernoulli columns, against SciPy and against the general element-wise kernel."""

import numpy as np
import pytest
from scipy import stats

import hmmfast as hf
from hmmfast.emissions.elementwise import Elementwise


@pytest.mark.parametrize("length", [70, 40_000])
@pytest.mark.parametrize(("n_states", "n_columns"), [(1, 1), (2, 3), (8, 2), (10, 10), (43, 4)])
def test_it_agrees_with_the_general_kernel(monkeypatch, n_states, n_columns, length):
    rng = np.random.default_rng(n_states)
    transition = rng.dirichlet(np.ones(n_states), n_states)
    probs = rng.random((n_states, n_columns))
    probs[0, 0], probs[-1, -1] = 0, 1
    model = hf.HMM(transition, hf.Bernoulli(probs))
    y = model.sample(length, rng).observations.astype(float)
    y[rng.random(y.shape) < 0.1] = np.nan
    terms = np.where(np.isnan(y[:70, None]), 0, stats.bernoulli.logpmf(y[:70, None], probs))
    np.testing.assert_allclose(model.emission.log_density(y[:70]), terms.sum(axis=2), rtol=1e-12, atol=1e-14)

    monkeypatch.setattr(hf.Bernoulli, "kernel_class", Elementwise.kernel_class)
    general = hf.HMM(transition, hf.Bernoulli(probs))
    assert type(general.core.kernel) is not type(model.core.kernel)
    data = model.core.reader.sequences(y)
    for found, expected in zip(model.core.expect(data, 1), general.core.expect(data, 1), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-9)


@pytest.mark.parametrize("value", [2, -1, 0.5, np.inf])
def test_a_value_other_than_0_or_1_is_refused(value):
    model = hf.HMM([[0.9, 0.1], [0.2, 0.8]], hf.Bernoulli([[0.1, 0.2], [0.7, 0.9]]))
    y = np.zeros((40_000, 2))
    y[30_000, 1] = value
    with pytest.raises(ValueError, match="index 30000, column 1"):
        model.log_likelihood(y)


@pytest.mark.parametrize(("n_states", "n_columns", "lengths"), [(2, 3, None), (10, 5, None), (17, 4, [50] * 800)])
def test_a_fit_by_patterns_takes_the_same_steps(monkeypatch, n_states, n_columns, lengths):
    rng = np.random.default_rng(n_states)
    probs = rng.random((n_states, n_columns))
    probs[0, 0] = 0
    model = hf.HMM(rng.dirichlet(np.ones(n_states), n_states), hf.Bernoulli(probs))
    y = model.sample(40_000, rng).observations.astype(float)
    y[rng.random(y.shape) < 0.1] = np.nan
    assert model.emission.shortcut(y) is not None
    found = hf.fit(y, model, lengths=lengths, max_iter=8)
    y[30_000, 1], spared = 3, y[30_000, 1]
    with pytest.raises(ValueError, match="y has 3 at"):
        hf.fit(y, model, lengths=lengths)

    y[30_000, 1] = spared
    monkeypatch.setattr(hf.Bernoulli, "shortcut", Elementwise.shortcut)
    expected = hf.fit(y, model, lengths=lengths, max_iter=8)
    np.testing.assert_allclose(found.history, expected.history, rtol=1e-11)
    np.testing.assert_allclose(found.model.parameters, expected.model.parameters, atol=1e-8)
