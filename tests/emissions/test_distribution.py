"""Distribution, against SciPy's own densities."""

import json
import pickle

import numpy as np
import pytest
from scipy import stats

import hmmfast as hf
import reference
from own_families import STICKY, assert_same_inference, with_gaps

CASES = [
    (stats.gamma, {"a": [0.7, 3, 20], "scale": [1, 2, 1.5]}),
    (stats.gamma, {"a": [3, 4, 20], "loc": [-1, 2, 0], "scale": 2}),
    (stats.vonmises, {"kappa": [0.5, 4, 30], "loc": [0, 3, -1]}),
    (stats.t, {"df": 4, "loc": [-3, 0, 4], "scale": [1, 0.3, 2]}),
    (stats.cauchy, {"loc": [-3, 0, 4]}),
    (stats.lognorm, {"scale": [1, 5, 30], "s": 0.6}),
    (stats.beta, {"a": [0.8, 4, 9], "b": [5, 4, 1.5]}),
    (stats.weibull_min, {"c": [0.9, 2, 5], "scale": [1, 4, 9]}),
    (stats.nbinom, {"n": [1.5, 6, 130], "p": [0.5, 0.3, 0.7]}),
    (stats.binom, {"n": 20, "p": [0.1, 0.4, 0.8]}),
    (stats.geom, {"p": [0.9, 0.1, 1e-5]}),
]
each_case = pytest.mark.parametrize(("family", "given"), CASES, ids=[family.name for family, _ in CASES])


def scipys(family, y, given):
    with np.errstate(all="ignore"):
        return (family.logpmf if hasattr(family, "pmf") else family.logpdf)(np.asarray(y)[:, None], **given)


@each_case
def test_inference_and_gradient(family, given):
    model, rng = hf.HMM(STICKY, hf.Distribution(family, **given)), np.random.default_rng(0)
    y = with_gaps(model.sample(700, rng).observations, rng)
    table = np.where(np.isnan(y)[:, None], np.nan, scipys(family, y, given))
    assert_same_inference(model, hf.HMM(STICKY, hf.Precomputed()), y, table, lengths=[300, 400])
    expected = reference.finite_differences(lambda moved: moved.log_likelihood(y), model)
    np.testing.assert_allclose(model.gradient(y), expected, rtol=1e-5, atol=1e-4)


@each_case
def test_densities_on_the_edge_of_the_support_and_beyond(family, given):
    y = np.array([-1e3, -3, -1, 1, 2, 20, 21, 1e15, *([] if hasattr(family, "pmf") else [1e-300, 0.5, np.pi])])
    np.testing.assert_allclose(hf.Distribution(family, **given).log_density(y), scipys(family, y, given), rtol=1e-11)


def test_every_family_of_scipy():
    examples = pytest.importorskip("scipy.stats._distr_params")
    slow = ("levy_stable", "studentized_range", "kstwo", "poisson_binom")
    for name, shapes in examples.distcont + examples.distdiscrete:
        if isinstance(name, str) and name not in slow:
            family = getattr(stats, name)
            names = (family.shapes or "").replace(",", " ").split()
            given, y = dict(zip(names, shapes, strict=True), loc=[0, 1]), np.array([-1.3, 0.4, 0.9, 2.2, 3.1, 6.5])
            y = np.round(y) if hasattr(family, "pmf") else y
            densities = hf.Distribution(name, **given).log_density(y)
            np.testing.assert_allclose(densities, scipys(family, y, given), rtol=1e-10, err_msg=name)


def test_discrete_residuals_and_samples_match_the_compiled_family():
    own, compiled = (hf.HMM(STICKY, e) for e in (hf.Distribution("poisson", mu=[1, 4, 9]), hf.Poisson([1, 4, 9])))
    y, states = own.sample(4000, rng=0).observations, own.sample(4000, rng=0).states
    np.testing.assert_allclose(own.pseudo_residuals(y), compiled.pseudo_residuals(y), atol=1e-9)
    np.testing.assert_allclose(np.bincount(states, y) / np.bincount(states), [1, 4, 9], rtol=0.1)


@pytest.mark.parametrize(("family", "given"), CASES[:8])
def test_samples_have_standard_normal_residuals(family, given):
    model = hf.HMM(STICKY, hf.Distribution(family, **given))
    residuals = model.pseudo_residuals(model.sample(4000, rng=1).observations)
    assert abs(residuals.mean()) < 0.06
    assert abs(residuals.std() - 1) < 0.04


def test_its_parameters_are_those_given_that_can_vary():
    model = hf.HMM(np.eye(2), hf.Distribution(stats.t, scale=[1, 2], df=4), [0.5, 0.5])
    assert (model.parameter_names, model.parameters.tolist()) == (["scale[0]", "scale[1]", "df"], [1, 2, 4])
    assert model.with_parameters([3, 4, 5]).emission.df == 5
    np.testing.assert_allclose(hf.Filter(model).forecast_observations(1).variance, [5])
    assert hf.HMM(np.eye(2), hf.Distribution("binom", n=9, p=[0, 0.5]), [0.5, 0.5]).parameter_names == ["p[1]"]


def test_a_file_holds_only_a_name(tmp_path):
    model, path = hf.HMM(STICKY, hf.Distribution(stats.t, **CASES[3][1])), tmp_path / "model.json"
    model.save(path)
    for copy in (hf.load(path), pickle.loads(pickle.dumps(model))):
        assert copy.emission.scipy_family is stats.t
        assert (copy.parameter_names, copy.log_likelihood([1, 2])) == (
            model.parameter_names,
            model.log_likelihood([1, 2]),
        )
    document = json.loads(path.read_text())
    for name in ("describe", "t.pdf", "os"):
        document["emission"]["scipy_family"] = name
        path.write_text(json.dumps(document))
        with pytest.raises(ValueError, match=r"not a univariate family of scipy\.stats"):
            hf.load(path)


class Ramp(stats.rv_continuous):
    def _pdf(self, x, power):
        return (power + 1) * x**power


def test_a_family_of_the_users_own_pickles_but_is_not_saved(tmp_path):
    emission = pickle.loads(pickle.dumps(hf.Distribution(Ramp(a=0, b=1, name="gamma"), power=[1, 2])))
    np.testing.assert_allclose(np.exp(emission.log_density([0.5, 2])), [[1, 0.75], [0, 0]])
    with pytest.raises(TypeError, match="pickle it instead"):
        emission.save(tmp_path / "emission.json")


@pytest.mark.parametrize(
    ("family", "given", "error", "message"),
    [
        (stats.gamma, {"scale": [1, 2]}, TypeError, "gamma needs the parameter 'a'"),
        (stats.gamma, {"a": [1, 2], "rate": 1}, TypeError, "no parameter 'rate': it takes a, loc, scale"),
        (stats.gamma, {"a": [1, -2]}, ValueError, r"a\[1\] is -2.0"),
        (stats.gamma, {"a": [1, 2], "scale": [1, 0]}, ValueError, "state 1 has a=2.0, scale=0.0"),
        (stats.gamma, {"a": [1, 2], "scale": [1, 2, 3]}, ValueError, "different numbers of states"),
        (stats.gamma, {"a": 1}, ValueError, "a value for each state"),
        (stats.binom, {"n": [2.5, 3], "p": 0.5}, ValueError, r"n\[0\] is 2.5, but it must be a whole number"),
        (stats.gamma(2), {}, TypeError, "frozen"),
        (stats.multivariate_normal, {}, TypeError, "univariate"),
    ],
)
def test_bad_arguments(family, given, error, message):
    with pytest.raises(error, match=message):
        hf.Distribution(family, **given)


@pytest.mark.parametrize(
    ("case", "value", "message"),
    [
        (0, 0, "the gamma family gave inf in state 0 for y = 0.0 at index 1"),
        (2, np.inf, "y has inf at index 1, but .* must be finite"),
        (8, 1.5, "y has 1.5 at index 1, but .* must be a whole number"),
        (8, np.inf, "y has inf at index 1"),
    ],
)
def test_bad_observations(case, value, message):
    with pytest.raises(ValueError, match=message):
        hf.HMM(STICKY, hf.Distribution(CASES[case][0], **CASES[case][1])).log_likelihood([1, value, 2])


def test_the_order_of_parameters_survives_a_file_whose_keys_are_sorted(tmp_path):
    model, path = (
        hf.HMM(np.full((2, 2), 0.5), hf.Distribution(stats.t, loc=[0, 3], scale=2, df=[4, 5])),
        tmp_path / "model.json",
    )
    model.save(path)
    path.write_text(json.dumps(json.loads(path.read_text()), sort_keys=True))
    assert hf.load(path).parameters[2:].tolist() == [0, 3, 2, 4, 5]
