"""The element-wise families: against SciPy, at extremes against sixty digits, and through every call."""

import decimal
import pickle
from decimal import Decimal

import numpy as np
import pytest
from elementwise_cases import CASES, forms_of, reference_log_densities
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import hmmfast as hf
from family_models import precomputed, with_gaps
from own_families import STICKY, assert_same_inference

EVERY_CASE = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
PI = Decimal("3.14159265358979323846264338327950288419716939937510582097494")


def assert_gradient(model, y, **options):
    theta = model.parameters
    steps = 1e-6 * np.abs(theta)
    up, down = (
        np.array([model.with_parameters(theta + step).log_likelihood(y, **options) for step in sign * np.diag(steps)])
        for sign in (1, -1)
    )
    gradient = model.gradient(y, **options)
    assert_allclose(gradient * theta, (up - down) / (2 * steps) * theta, rtol=1e-5, atol=1e-5)
    assert_allclose(model.tangent(y, **options).scores.sum(axis=0), gradient, rtol=1e-9, atol=1e-9)


def assert_survives_saving(model, path):
    model.save(path)
    for again in (hf.load(path), pickle.loads(pickle.dumps(model))):
        assert repr(again) == repr(model)
        assert_array_equal(again.parameters, model.parameters)


@EVERY_CASE
@pytest.mark.parametrize(("n", "lengths"), [(1, [37]), (2, [9000]), (5, [50] * 40), (19, [300])])
def test_inference_is_that_of_scipys_densities(case, n, lengths):
    rng = np.random.default_rng(n)
    parameters = [rng.uniform(own.min(), own.max(), (n, 2)) for own in case.parameters]
    model = hf.HMM(0.8 * np.eye(n) + 0.2 / n, case.make(*parameters))
    y = with_gaps(model.sample(sum(lengths), rng).observations, 0.1)
    expected = reference_log_densities(case, parameters, y)
    assert_allclose(model.emission.log_density(y), expected, rtol=1e-11, atol=1e-11)
    assert_same_inference(model, precomputed(model), y, expected, lengths=lengths)


@EVERY_CASE
def test_each_way_of_sharing(case, tmp_path):
    for parameters in forms_of(case):
        model = case.model(parameters)
        y = with_gaps(model.sample(150, 0).observations, 0.1)
        assert len(model.parameters) == 6 + sum(own.size for own in parameters)
        assert_allclose(model.emission.log_density(y), reference_log_densities(case, parameters, y), 1e-11, 1e-11)
        assert_gradient(model, y)
        assert_survives_saving(model, tmp_path / "model.json")


def forecast_quantiles(case, parameters, predicted, y):
    """Those of angles count from opposite the forecast's mean."""
    law = case.law(*parameters)
    below = (predicted * law.below(y[:, None])).sum(axis=1)
    if case is not CASES["von_mises"]:
        return below
    means, concentrations = parameters
    lengths = special.i1e(concentrations) / special.i0e(concentrations)
    opposite = np.angle(-(predicted * lengths * np.exp(1j * means)).sum(axis=1))
    return (below - (predicted * law.below(opposite[:, None])).sum(axis=1)) % 1


@EVERY_CASE
def test_each_parameter_as_a_linear(case, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 2))
    for at, link in enumerate(case.links):
        linear = hf.Linear(link.forth(case.parameters[at]) + 0.01, rng.uniform(0.05, 0.2, (3, 2)))
        given, varying = list(case.parameters), list(case.parameters)
        given[at], varying[at] = linear, link.back(linear.intercepts + x @ linear.slopes.T)
        model = case.model(given)
        y = with_gaps(model.sample(300, 1, inputs=x).observations, 0.1)
        assert_allclose(model.emission.log_density(y, x), reference_log_densities(case, varying, y), 1e-11, 1e-11)
        below = forecast_quantiles(case, varying, model.filter(y, inputs=x).predicted, y)
        assert_allclose(special.ndtr(model.pseudo_residuals(y, inputs=x)), below, atol=1e-9)
        assert_gradient(model, y, inputs=x)
        assert_survives_saving(model, tmp_path / "model.json")


@EVERY_CASE
def test_the_gradient_of_a_long_series_is_that_of_its_steps(case):
    """A long one runs with a piece in each lane, where counts are read from a table."""
    model = case.model()
    y = with_gaps(model.sample(8000, 0).observations, 0.05)
    scores = model.tangent(y).scores
    assert_allclose(model.gradient(y), scores.sum(axis=0), rtol=1e-8, atol=1e-8)
    assert np.abs(scores.sum(axis=0) / np.linalg.norm(scores, axis=0)).max() < 4  # so the sample follows the model


@EVERY_CASE
def test_streams_residuals_and_forecasts(case):
    model = case.model()
    y, stream, decoder = with_gaps(model.sample(400, 0).observations, 0.02), hf.Filter(model), hf.Decoder(model)
    filtered = model.filter(y)
    assert_allclose(np.vstack([stream.update(value).filtered for value in y[:20]]), filtered.filtered[:20])
    assert_array_equal(np.append(decoder.update(y), decoder.finish()), model.viterbi(y).states)
    below = forecast_quantiles(case, case.parameters, filtered.predicted, y)
    assert_allclose(special.ndtr(model.pseudo_residuals(y)), below, atol=1e-9)


@EVERY_CASE
def test_forecasts_have_the_moments_of_the_samples(case):
    model = hf.HMM([[1.0]], case.make(*(own[1:2] for own in case.parameters)))
    y = model.sample(100_000, 0).observations
    forecast = hf.Filter(model).forecast_observations(1)
    is_circular = isinstance(model.emission, hf.VonMises)
    expected = (stats.circmean(y), stats.circvar(y)) if is_circular else (y.mean(), y.var())
    assert_allclose([forecast.mean[0], forecast.variance[0]], expected, rtol=0.03)


def log_gamma(x):
    shift = sum((x + k).ln() for k in range(40))
    x += 40
    series = 1 / (12 * x) - 1 / (360 * x**3) + 1 / (1260 * x**5) - 1 / (1680 * x**7)
    return (2 * x - 1) / 2 * x.ln() - x + (2 * PI).ln() / 2 + series - shift


def exact_negative_binomial(y, m, s):
    return log_gamma(s + y) - log_gamma(s) - log_gamma(y + 1) + s * (s / (s + m)).ln() + y * (m / (s + m)).ln()


def exact_student_t(y, m, s, v):
    normaliser = log_gamma((v + 1) / 2) - log_gamma(v / 2) - (PI * v).ln() / 2 - s.ln()
    return normaliser - (v + 1) / 2 * (1 + ((y - m) / s) ** 2 / v).ln()


def exact_gamma(y, m, k):
    return k * (k * y / m).ln() - k * y / m - y.ln() - log_gamma(k)


def exact_weibull(y, s, k):
    return (k / y).ln() + k * (y / s).ln() - (y / s) ** k


def exact_log_normal(y, m, v):
    return -((y.ln() - m) ** 2) / (2 * v) - (2 * PI * v).ln() / 2 - y.ln()


def exact_beta(y, m, p):
    a, b = m * p, (1 - m) * p
    return log_gamma(p) - log_gamma(a) - log_gamma(b) + (a - 1) * y.ln() + (b - 1) * (1 - y).ln()


EXTREMES = [
    *(
        (hf.NegativeBinomial, exact_negative_binomial, (m, s))
        for m in (1e-6, 3, 1e9)
        for s in (1e-3, 2.5, 1e6, 1e12, 1e30)
    ),
    *((hf.StudentT, exact_student_t, (u, u / 8, v)) for u in (1e-100, 1e100) for v in (0.1, 4, 1e6, 1e15)),
    *((hf.Gamma, exact_gamma, (m, k)) for m in (1e-100, 1, 1e100) for k in (0.02, 7.9, 1e4, 1e12)),
    *((hf.Weibull, exact_weibull, (s, k)) for s in (1e-100, 1, 1e100) for k in (0.05, 3, 1e3)),
    *((hf.LogNormal, exact_log_normal, (m, v)) for m in (-200, 1, 200) for v in (1e-6, 400)),
    *((hf.Beta, exact_beta, (m, p)) for m in (1e-9, 0.4, 1 - 1e-6) for p in (0.01, 20, 1e12)),
]


@pytest.mark.parametrize(("kind", "exact", "parameters"), EXTREMES, ids=lambda own: getattr(own, "__name__", str(own)))
def test_densities_at_extremes(kind, exact, parameters):
    model = hf.HMM([[1.0]], kind(*([own] for own in parameters)))
    y = model.sample(3, 0).observations.astype(float)
    with decimal.localcontext(prec=60):
        expected = [float(exact(*map(Decimal, (value, *parameters)))) for value in y]
    # One rounding of y or of its logarithm, under so narrow a law, is worth about this much.
    assert_allclose(model.emission.log_density(y)[:, 0], expected, rtol=1e-12, atol=2e-9)
    assert np.isfinite(model.gradient(y)).all()
    assert np.isfinite(model.pseudo_residuals(y)).all()
    assert hf.Filter(model).forecast_observations(1).variance[0] >= 0


@pytest.mark.parametrize("concentration", [0, 1e-9, 0.3, 19.9, 20.1, 700, 1e6])
def test_angles_at_any_concentration(concentration):
    model = hf.HMM([[1.0]], hf.VonMises([3.14], [concentration]))
    y = model.sample(2000, 0).observations
    expected = concentration * special.cosm1(y - 3.14) - np.log(2 * np.pi * special.i0e(concentration))
    assert_allclose(model.emission.log_density(y)[:, 0], expected, rtol=1e-12, atol=1e-11)
    assert len(model.parameters) == 1 + (concentration > 0)
    assert np.isfinite(model.gradient(y)).all()
    assert stats.kstest(model.pseudo_residuals(y), "norm").pvalue > 0.001


@pytest.mark.parametrize(
    ("emission", "y", "log_tail"),
    [
        (hf.Gamma([2], [2]), 1e3, np.log(1001) - 1e3),
        (hf.Gamma([2], [2]), 1e-200, -400 * np.log(10) - np.log(2)),
        (hf.Beta([0.999], [1000]), 0.01, 999 * np.log(0.01)),
        (hf.StudentT([0], [1], [1e10]), -50, special.log_ndtr(-50)),
        (hf.Weibull([1], [100]), 1e-5, 100 * np.log(1e-5)),
    ],
)
def test_an_outlier_whose_tail_underflows_has_a_finite_residual(emission, y, log_tail):
    assert_allclose(np.abs(hf.HMM([[1.0]], emission).pseudo_residuals([y])), -special.ndtri_exp(log_tail), rtol=1e-3)


def test_mean_angles_are_reported_within_half_a_turn():
    assert_allclose(hf.VonMises([-np.pi, np.pi, 4, -7], 1).means, [np.pi, np.pi, 4 - 2 * np.pi, 2 * np.pi - 7])


def test_a_narrow_weibull_has_the_variance_of_a_gumbel():
    model = hf.HMM([[1.0]], hf.Weibull([1], [1e9]))
    assert_allclose(hf.Filter(model).forecast_observations(1).variance, np.pi**2 / 6e18)


@pytest.mark.parametrize(
    "emission",
    [
        hf.Bernoulli([0, 1]),
        hf.NegativeBinomial([0, 900], [2, 90]),
        hf.ZeroInflated([1, 0], hf.Gamma([1, 2], 3)),
        hf.ZeroInflated([1, 0], hf.Poisson([0, 900])),
    ],
)
def test_zeros_and_ones_are_structure(emission):
    model = hf.HMM([[0.9, 0.1], [0.1, 0.9]], emission)
    y, states = model.sample(200, 0)
    assert_array_equal(y > 0, states)
    assert_array_equal(model.viterbi(y).states, states)
    assert np.isfinite(model.gradient(y)).all()
    assert hf.fit(y, model).model.parameter_names == model.parameter_names


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("gamma", 0, 'a Gamma observation must be a finite number above 0.*"zero_inflated_gamma"'),
        ("gamma", np.inf, "a Gamma observation must be a finite number"),
        ("weibull", -2, '"student_t"'),
        ("log_normal", 0, '"zero_inflated_log_normal"'),
        ("beta", 0, '"zero_inflated_beta"'),
        ("beta", 1, "move the ends inwards"),
        ("beta", 37, "y / 100"),
        ("bernoulli", 0.5, 'must be 0 or 1.*"beta"'),
        ("bernoulli", 2, '"categorical"'),
        ("negative_binomial", 1.5, "a whole number.*raw counts"),
        ("negative_binomial", -1, "at least 0"),
        ("student_t", np.inf, "finite"),
        ("von_mises", np.inf, "radians"),
        ("zero_inflated_gamma", -1, "a zero-inflated Gamma observation must be 0, or"),
        ("zero_inflated_beta", 1, "move the ends inwards"),
        ("zero_inflated_poisson", 0.5, "a zero-inflated Poisson count must be a whole number"),
    ],
)
def test_a_value_outside_the_support_is_named_with_its_remedy(name, value, words):
    model = CASES[name].model()
    y = np.insert(model.sample(9000, 0).observations.astype(float), 7, value)
    calls = model.log_likelihood, model.viterbi, hf.Filter(model).update, hf.RecursiveEstimator(2, name).update
    for call in (*calls, lambda y: hf.fit(y, 2, name)):
        with pytest.raises(ValueError, match=f"y has {value} at index 7, but .*{words}"):
            call(y)


def test_degrees_are_not_learned_as_radians():
    y = np.array([3.0, -9, 171.5, 20])
    for call in (lambda y: hf.fit(y, 2, "von_mises"), hf.RecursiveEstimator(2, "von_mises").update):
        with pytest.raises(ValueError, match=r"171\.5 at index 2.*np\.radians"):
            call(y)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: hf.Gamma([1, 0], 1), r"means\[1\] is 0"),
        (lambda: hf.Gamma(1, 1), "a value for each state"),
        (lambda: hf.Gamma([1, 2], [1, 2, 3]), r"shapes has shape \(3,\)"),
        (lambda: hf.Beta([0.5, 1], 2), r"means\[1\] is 1"),
        (lambda: hf.VonMises([0, 1], [1, -1]), r"concentrations\[1\] is -1"),
        (lambda: hf.ZeroInflated([0.1] * 3, hf.Poisson([1, 2])), r"zero_probs has shape \(3,\)"),
    ],
)
def test_bad_parameters_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_family_is_a_part_of_independent():
    model = hf.HMM(STICKY, hf.Independent(hf.Poisson([1, 5, 2]), CASES["gamma"].model().emission))
    y = with_gaps(model.sample(3000, 0).observations, 0.05)
    result = hf.fit(y, model)
    assert np.abs((result.model.parameters - model.parameters) / result.standard_errors()).max() < 4
    assert hf.diagnose(CASES["gamma"].model()).is_identifiable
