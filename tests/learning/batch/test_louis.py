"""The observed information by Louis's identity, against differences of the gradient."""

import numpy as np
import pytest

import hmmfast as hf
from crossed_models import FAMILIES, given, inputs_for, model_of
from hmmfast._data.roles import Given
from hmmfast._inference.structure import natural_units
from hmmfast.learning import uncertainty
from hmmfast.learning.batch import louis
from hmmfast.learning.batch.training import training_for
from hmmfast.model import with_table
from workloads import sticky_chain

UNCOVERED = "hamilton", "switching hamilton", "scipy"


@pytest.fixture(autouse=True)
def for_small_models_too(monkeypatch):
    monkeypatch.setattr(louis, "FEWEST_MOVES", 1)
    monkeypatch.setattr(louis, "_MOST_FEATURES_A_MOVE", np.inf)


def both_ways(model, y, lengths=None, inputs=None, workers=0):
    data = training_for(model, y, Given(lengths, inputs, None), False).data
    table, expected = model.core.table(), model.core.expect(data, 0)
    basis = uncertainty.directions(model, np.ones(table.shape, bool))
    exposures = model.core.exposures(model.core.visits(expected)).ravel()
    basis *= uncertainty.complete_deviations(basis, natural_units(model.core).ravel(), exposures)

    def gradient_at(shift):
        moved = with_table(model, table.ravel() + basis @ shift).core
        return moved.table_gradient(moved.expect(data, 0)).ravel() @ basis

    direct = louis.observed_information(model.core, data, expected, basis, workers)
    return direct, uncertainty.curvature(gradient_at, basis.shape[1], 1e-4)


@pytest.mark.parametrize("is_stationary", [True, False])
@pytest.mark.parametrize("family", [name for name in FAMILIES if name not in UNCOVERED])
def test_every_family_away_from_the_maximum(family, is_stationary):
    model = model_of("constant", family, 3)
    model = model if is_stationary else hf.HMM(model.transition, model.emission, [0.5, 0.2, 0.3])
    inputs = given(model, inputs_for(400)).get("inputs")
    y = model.sample(400, 1, inputs=inputs).observations.astype(float)
    if "autoregress" not in family and family != "mixed":
        y[[0, 7, 8, 399]] = np.nan
    np.testing.assert_allclose(*both_ways(model, y, [150, 3, 0, 247], inputs), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("variances", [1.0, [[1.0, 2.0]]], ids=["one variance", "one for each column"])
@pytest.mark.parametrize("spacing", [0, 1, 5, 40])
def test_shared_parameters_and_states_that_are_left_out(spacing, variances):
    rng = np.random.default_rng(spacing)
    model = hf.HMM(sticky_chain(9, 0.8, rng), hf.Gaussian(spacing * rng.normal(size=(9, 2)), variances))
    y = model.sample(1000, rng).observations
    direct, differenced = both_ways(model, y, [1, 999])
    np.testing.assert_allclose(direct, differenced, rtol=1e-6, atol=1e-6)
    for workers in 1, 3:
        np.testing.assert_array_equal(both_ways(model, y, [1, 999], workers=workers)[0], direct)


def test_a_filter_that_underflows_is_left_to_differences():
    model = hf.HMM([[0.9, 0.1], [0, 1]], hf.Gaussian([0, 50], 1), [1, 0])
    assert both_ways(model, np.r_[0, 50, 0.0])[0] is None


@pytest.mark.parametrize("family", UNCOVERED)
def test_other_families_are_left_to_differences(family):
    model = model_of("constant", family)
    assert both_ways(model, model.sample(100, 0).observations)[0] is None


@pytest.mark.parametrize("has_twins", [False, True])
def test_standard_errors_are_the_same_either_way(has_twins, monkeypatch):
    rng = np.random.default_rng(0)
    means = 1e6 + 1e-3 * np.array([0, 0 if has_twins else 2, 4, 6])
    model = hf.HMM(sticky_chain(4, 0.9, rng), hf.Gaussian(means, np.full(4, 1e-6)))
    y = model.sample(3000, rng).observations
    direct = hf.fit(y, model).standard_errors()
    monkeypatch.setattr(louis, "FEWEST_MOVES", np.inf)
    np.testing.assert_allclose(direct, hf.fit(y, model).standard_errors(), rtol=0.02)
