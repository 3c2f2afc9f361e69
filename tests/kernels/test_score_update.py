"""The paper's algorithm, against its formulas in W = dp/dtheta."""

import pickle

import numpy as np
import pytest

import hmmfast as hf
import reference
from models import PAPER, example


def estimator(model=PAPER, offset=100, **options):
    return hf.RecursiveEstimator(model, method="gradient", gain=hf.Gain(offset=offset), **options)


def paper_algorithm(model, y, gain):
    p, w, filtered = model.initial, reference.finite_differences(lambda m: m.initial, model), []
    for n in range(len(y)):

        def densities(m, n=n):
            return np.exp(reference.log_densities(m, y[n : n + 1])[0])

        b, beta = densities(model), reference.finite_differences(densities, model)
        f, v = b * p / (b @ p), (b[:, None] * w + p[:, None] * beta) / (b @ p)
        g, dq = v.sum(axis=0), reference.finite_differences(lambda m: m.transition, model)
        p, w = model.transition.T @ f, model.transition.T @ (v - np.outer(f, g)) + np.einsum("i,ijm->jm", f, dq)
        model = model.with_parameters(model.parameters + gain(n + 1) * g)
        filtered.append(f)
    return model, np.array(filtered)


def test_reference_values():
    online = estimator()
    online.update([0, 2, 1])
    expected = [0.1314022694, 0.1923498504, 0.6757449127, 0.1873766329, 0.1261172623, 0.3107635804]
    np.testing.assert_allclose(online.model.parameters, expected, atol=1e-10)
    assert (online.n_seen, online.n_exits, online.first_exit) == (3, 0, None)


@pytest.mark.parametrize(("family", "columns"), [("categorical", None), ("gaussian", 2), ("poisson", None)])
def test_follows_the_formulas(family, columns):
    model, y = example(family, 3, 14, stay=0.3, missing=0.1, columns=columns)
    model, gain = hf.HMM(model.transition, model.emission), hf.Gain(0.05, 50, 0.7)
    online = hf.RecursiveEstimator(model, method="gradient", gain=gain)
    expected, filtered = paper_algorithm(model, y, gain)
    np.testing.assert_allclose(online.update(y).filtered, filtered, atol=1e-7)
    np.testing.assert_allclose(online.model.parameters, expected.parameters, atol=1e-7)


def test_approaches_the_truth():
    y = PAPER.sample(300_000, rng=0).observations
    start = PAPER.with_parameters([0.2, 0.3, 0.6, 0.25, 0.2, 0.3])
    online = hf.RecursiveEstimator(start, method="gradient", gain=hf.Gain(3, 1000))
    online.update(y)
    np.testing.assert_allclose(online.model.parameters, PAPER.parameters, atol=0.015)


def test_stops_at_the_last_point_inside_the_domain():
    y, domain = PAPER.sample(600, rng=0).observations, hf.Domain(min_probability=1e-3)
    online = estimator(offset=0, domain=domain, max_step=0.5, on_exit="stop")
    online.update(y)
    before = estimator(offset=0, domain=domain, max_step=0.5, on_exit="stop")
    before.update(y[: online.first_exit - 1])
    assert (online.n_exits, online.n_seen, before.first_exit) == (1, 600, None)
    np.testing.assert_array_equal(online.model.parameters, before.model.parameters)


def test_projects_onto_the_domain_and_bounds_the_step():
    online = estimator(offset=0, domain=hf.Domain(min_probability=0.02, upper=[0.5, 0.5, 1, 1, 1, 1]), max_step=0.3)
    for symbol in PAPER.sample(200, rng=0).observations:
        before = online.model.parameters
        online.update(symbol)
        model = online.model
        assert np.linalg.norm(model.parameters - before) <= 0.3 + 1e-12
        assert min(model.transition.min(), model.emission.probs.min()) >= 0.02 - 1e-12
        assert model.parameters[:2].max() <= 0.5 + 1e-15
    assert online.n_exits > 1


def test_resets_to_the_start():
    online = estimator(max_step=0.02, on_exit="reset")
    for symbol in [0, 2, 1, 2, 2, 0]:
        online.update(symbol)
        if online.n_exits:
            break
    assert online.first_exit == online.n_seen > 1
    np.testing.assert_array_equal(online.model.parameters, PAPER.parameters)


@pytest.mark.parametrize("family", ["categorical", "gaussian", "poisson"])
@pytest.mark.parametrize("structure", ["dense", "left_to_right"])
def test_a_wild_gain_leaves_a_valid_model_with_its_zeros(family, structure):
    model, y = example(family, 4, 2000, structure)
    online = hf.RecursiveEstimator(model, method="gradient", gain=hf.Gain(10, 0, 0.5))
    assert np.isfinite(online.update(y).filtered).all()
    np.testing.assert_array_equal(online.model.transition > 0, model.transition > 0)


def test_chunks_and_checkpoints_change_no_bit(tmp_path):
    model, y = example("gaussian", 3, 500, missing=0.1)
    whole, chunked = estimator(model), estimator(model)
    filtered = whole.update(y).filtered
    parts = []
    for chunk in np.split(y, [1, 1, 64, 70, 333]):
        parts.append(chunked.update(chunk).filtered)
        chunked.save(tmp_path / "estimator.json")
        chunked = pickle.loads(pickle.dumps(hf.load(tmp_path / "estimator.json")))
    np.testing.assert_array_equal(np.concatenate(parts), filtered)
    np.testing.assert_array_equal(chunked.model.parameters, whole.model.parameters)


def test_a_failed_update_changes_nothing():
    online, untouched = estimator(), estimator()
    with pytest.raises(ValueError, match="symbol 7 at index 2"):
        online.update([0, 1, 7, 2])
    np.testing.assert_array_equal(online.update([2, 0, 1]).filtered, untouched.update([2, 0, 1]).filtered)
    assert online.n_seen == 3
