"""Autoregressions of several series, and those that are a part of another family."""

import pickle

import numpy as np
import pytest
from scipy import linalg, special, stats

import hmmfast as hf

SPARE_LAGS = 4
CASES = (0.98, 1), (0.02, 100)


def random_model(n, size, order, seed=0, is_shared=False):
    rng = np.random.default_rng(seed)
    roots = 0.5 * rng.normal(size=(n, size, size))
    covariances = roots @ roots.swapaxes(1, 2) + 0.5 * np.eye(size)
    coefficients = 0.4 * rng.normal(size=(n, order, size, size)) / (order * np.sqrt(size))
    intercepts = 2 * rng.normal(size=(n, size))
    emission = hf.Autoregressive(intercepts, coefficients, covariances[0] if is_shared else covariances)
    return hf.HMM(0.9 * np.eye(n) + 0.1 / n, emission)


def arrays_of(emission):
    return emission.intercepts, emission.coefficients, emission.variances


def with_gaps(y, share, whole_rows=False):
    draws = np.random.default_rng(5).random((len(y), 1) if whole_rows else y.shape)
    return np.where(draws < share, np.nan, y)


def drawn(model, length, share=0.0):
    return with_gaps(model.sample(length, rng=1).observations, share)


def forecast_in_state(past, intercepts, coefficients, covariance):
    """The next step's mean, and the covariance that its missing lags add, by dense algebra on the whole window."""
    order, size = coefficients.shape[:2]
    past = past[-(order + SPARE_LAGS) :]
    seen = np.flatnonzero(~np.isnan(past).all(axis=1))
    if len(seen) == 0 or len(past) - seen[0] < order:
        return None
    runs = [end for end in range(order, len(past) + 1) if not np.isnan(past[end - order : end]).any()]
    past = past[runs[-1] - order if runs else seen[0] :]
    steps = np.eye(past.size).reshape(len(past), size, -1)

    def forecast_map(t):
        return sum(coefficients[lag] @ steps[max(t - 1 - lag, 0)] for lag in range(order))

    values = np.nan_to_num(past).ravel()
    is_missing = np.isnan(past).ravel()
    spread = np.zeros((past.size, past.size))
    if is_missing.any():
        times = range(order if runs else 0, len(past))
        whitener = np.kron(np.eye(len(times)), np.linalg.inv(np.linalg.cholesky(covariance)))
        design = whitener @ np.vstack([steps[t] - forecast_map(t) for t in times])
        inverse = np.linalg.pinv(design[:, is_missing])
        values[is_missing] = inverse @ (whitener @ np.tile(intercepts, len(times)) - design @ values)
        spread[np.ix_(is_missing, is_missing)] = inverse @ inverse.T
    ahead = forecast_map(len(past))
    return intercepts + ahead @ values, ahead @ spread @ ahead.T


def reference_log_densities(emission, y):
    n = emission.n_states
    covariances = np.broadcast_to(emission.variances, (n, y.shape[1], y.shape[1]))
    found = np.zeros((len(y), n))
    for t, state in np.ndindex(found.shape):
        law = forecast_in_state(y[:t], emission.intercepts[state], emission.coefficients[state], covariances[state])
        seen = ~np.isnan(y[t])
        if law is not None and seen.any():
            mean, spread = law
            terms = [
                np.log(share)
                + stats.multivariate_normal.logpdf(
                    y[t, seen], mean[seen], (covariances[state] + widening * spread)[np.ix_(seen, seen)]
                )
                for share, widening in (CASES if n > 1 else [(1, 1)])
            ]
            found[t, state] = np.logaddexp.reduce(terms)
    return found


def on_densities(model):
    return hf.HMM(model.transition, hf.Precomputed(), model.initial)


def differences(model, y):
    theta = model.parameters
    heights = [
        [model.with_parameters(theta + sign * step).log_likelihood(y) for sign in (1, -1)]
        for step in 1e-5 * np.eye(len(theta))
    ]
    return np.subtract(*np.transpose(heights)) / 2e-5


def beside_counts(order=2):
    coefficients = np.array([[0.6, -0.2], [0.1, 0.3]])[:, :order]
    emission = hf.Independent(hf.Poisson([2, 6]), hf.Autoregressive([0, 2], coefficients, [1, 2]))
    return hf.HMM([[0.95, 0.05], [0.1, 0.9]], emission)


@pytest.fixture(scope="module")
def growth():
    """Of American output, consumption and investment, in per cent a quarter."""
    table = pytest.importorskip("statsmodels.datasets.macrodata").load_pandas().data
    return 100 * np.diff(np.log(table[["realgdp", "realcons", "realinv"]].to_numpy()), axis=0)


# The likelihood


@pytest.mark.parametrize("share", [0, 0.2, 0.7])
@pytest.mark.parametrize(("n", "size", "order"), [(1, 2, 1), (2, 1, 3), (3, 3, 2), (9, 2, 1), (2, 7, 1)])
def test_log_densities_match_dense_algebra(n, size, order, share):
    model = random_model(n, size, order)
    y = drawn(model, 30, share)
    expected = reference_log_densities(model.emission, y)
    np.testing.assert_allclose(model.emission.log_density(y), expected, rtol=1e-9, atol=1e-10)
    assert not expected[:order].any()


@pytest.mark.parametrize("share", [0, 0.2])
@pytest.mark.parametrize("size", [2, 5])
def test_lanes_agree_with_states(size, share):
    model = random_model(3, size, 2)
    y = drawn(model, 6000, share)
    densities = model.emission.log_density(y)
    np.testing.assert_allclose(model.smooth(y).posterior, on_densities(model).smooth(densities).posterior, atol=1e-10)
    np.testing.assert_array_equal(model.viterbi(y).states, on_densities(model).viterbi(densities).states)
    parts = np.split(y[:600], [1, 3, *range(50, 600, 50)])
    assert model.log_likelihood(parts) == pytest.approx(sum(map(model.log_likelihood, parts)), rel=1e-12)
    np.testing.assert_allclose(model.gradient(parts), sum(map(model.gradient, parts)), rtol=1e-8, atol=1e-8)


def test_one_state_has_the_exact_likelihood_across_short_gaps():
    model = random_model(1, 2, 2)
    y = drawn(model, 14)
    y[[3, 4, 11]] = y[5, 0] = y[8, 1] = np.nan
    (intercepts,), (coefficients,), (covariance,) = arrays_of(model.emission)
    whole = np.eye(28) - sum(np.kron(np.eye(14, k=-1 - lag), coefficients[lag]) for lag in range(2))
    inverse = np.linalg.inv(whole[4:, 4:])
    means = inverse @ (np.tile(intercepts, 12) - whole[4:, :4] @ y[:2].ravel())
    joint = inverse @ linalg.block_diag(*[covariance] * 12) @ inverse.T
    seen = ~np.isnan(y[2:].ravel())
    expected = stats.multivariate_normal.logpdf(y[2:].ravel()[seen], means[seen], joint[np.ix_(seen, seen)])
    assert model.log_likelihood(y) == pytest.approx(expected, rel=1e-11)


def test_a_part_has_the_density_of_the_lone_series():
    model = beside_counts()
    y = model.sample(200, rng=0).observations
    counts, series = model.emission.emissions
    assert type(series) is hf.Autoregressive and series.intercepts.shape == (2,)
    expected = counts.log_density(y[:, 0]) + series.log_density(y[:, 1])
    np.testing.assert_allclose(model.emission.log_density(y), expected, rtol=1e-12)


@pytest.mark.parametrize("share", [0, 0.3])
@pytest.mark.parametrize(
    "model",
    [
        random_model(1, 2, 1),
        random_model(2, 3, 2),
        random_model(9, 2, 1, is_shared=True),
        beside_counts(),
        hf.HMM(
            [[0.9, 0.1], [0.2, 0.8]],
            hf.Independent(random_model(2, 2, 1).emission, hf.Autoregressive([0, 1], [0.5, -0.3], 2.0)),
        ),
    ],
)
def test_derivatives_match_differences(model, share):
    y = drawn(model, 80, share)
    gradient = model.gradient(y)
    np.testing.assert_allclose(gradient, differences(model, y), rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(model.tangent(y).scores.sum(axis=0), gradient, rtol=1e-8, atol=1e-8)


def test_a_unit_root_and_a_long_gap_give_a_finite_likelihood():
    model = hf.HMM(np.full((2, 2), 0.5), hf.Autoregressive(np.zeros((2, 2)), [[np.eye(2)]] * 2, np.eye(2)))
    y = drawn(model, 60)
    y[10:40, 1] = np.nan
    assert np.isfinite(model.log_likelihood(y)) and np.isfinite(model.gradient(y)).all()


# Samples, forecasts and residuals


def test_parameters_are_in_the_order_of_the_constructor():
    model = random_model(2, 3, 2)
    intercepts, coefficients, covariances = arrays_of(model.emission)
    expected = np.concatenate([intercepts.ravel(), coefficients.ravel(), covariances[:, np.tri(3) > 0].ravel()])
    np.testing.assert_array_equal(model.parameters[2:], expected)
    assert model.parameter_names[9] == "coefficients[0, 0, 0, 1]"
    assert model.parameter_names[-2] == "variances[1, 2, 1]"


@pytest.mark.parametrize("share", [0, 0.2])
def test_pseudo_residuals_match_the_reference(share):
    model = random_model(2, 2, 2)
    y = drawn(model, 40, share)
    predicted = model.filter(y).predicted
    below = np.zeros(y.shape)
    for t, state in np.ndindex(predicted.shape):
        parameters = [array[state] for array in arrays_of(model.emission)]
        mean, spread = forecast_in_state(y[:t], *parameters) or (np.nan, np.zeros((2, 2)))
        for probability, widening in CASES:
            deviations = np.sqrt(np.diag(parameters[2] + widening * spread))
            below[t] += predicted[t, state] * probability * stats.norm.cdf(y[t], mean, deviations)
    np.testing.assert_allclose(model.pseudo_residuals(y), special.ndtri(below), atol=1e-7)


def test_a_sample_has_standard_normal_residuals():
    model = random_model(3, 3, 2)
    residuals = model.pseudo_residuals(drawn(model, 20_000))[2:]
    np.testing.assert_allclose(residuals.mean(axis=0), 0, atol=0.03)
    np.testing.assert_allclose(residuals.std(axis=0), 1, atol=0.03)


def test_forecasts_match_the_sum_over_paths():
    model = random_model(2, 2, 2)
    intercepts, coefficients, covariances = arrays_of(model.emission)
    y = drawn(model, 30)
    stream = hf.Filter(model)
    stream.update(y)
    first = stream.forecast(1)[0]
    means, squares = np.zeros((2, 3, 2))
    for path in np.ndindex(2, 2, 2):
        weight = first[path[0]] * model.transition[path[:-1], path[1:]].prod()
        lags, spread = y[:-3:-1].ravel(), np.zeros((4, 4))
        for step, state in enumerate(path):
            companion = np.vstack([np.hstack(coefficients[state]), np.eye(2, 4)])
            lags = companion @ lags + np.append(intercepts[state], [0, 0])
            spread = companion @ spread @ companion.T + linalg.block_diag(covariances[state], np.zeros((2, 2)))
            means[step] += weight * lags[:2]
            squares[step] += weight * (lags[:2] ** 2 + spread.diagonal()[:2])
    _, mean, variance = stream.forecast_observations(3)
    np.testing.assert_allclose(mean, means, rtol=1e-10)
    np.testing.assert_allclose(variance, squares - means**2, rtol=1e-10)


def test_a_forecast_goes_on_through_a_gap():
    model = random_model(1, 2, 2)
    y = drawn(model, 30)
    stream = hf.Filter(model)
    with pytest.raises(ValueError, match="needs one to have been seen"):
        stream.forecast_observations(1)
    stream.update(y)
    _, mean, variance = stream.forecast_observations(4)
    stream.update(np.full((2, 2), np.nan))
    np.testing.assert_allclose(stream.forecast_observations(2)[1:], (mean[2:], variance[2:]), rtol=1e-10)


@pytest.mark.parametrize("model", [random_model(2, 2, 2), beside_counts()])
def test_streams_carry_the_lags(model):
    y = drawn(model, 60, 0.2)
    stream = hf.Filter(model)
    for chunk in np.split(y, [1, 2, 5, 30]):
        stream.update(chunk)
        stream = pickle.loads(pickle.dumps(stream))
    assert stream.log_likelihood == pytest.approx(model.log_likelihood(y), rel=1e-12)
    for stream, whole in (
        (hf.Decoder(model), model.viterbi(y).states),
        (hf.FixedLagSmoother(model, 3), model.smooth(y, lag=3).posterior),
    ):
        parts = [stream.update(chunk) for chunk in np.split(y, [1, 2, 5, 30])]
        np.testing.assert_allclose(np.concatenate([*parts, stream.finish()]), whole, atol=1e-12)


@pytest.mark.parametrize("model", [random_model(2, 3, 2), random_model(2, 1, 1, is_shared=True), beside_counts()])
def test_files_and_pickles(model, tmp_path):
    y = drawn(model, 50, 0.1)
    model.save(tmp_path / "model.json")
    for copy in (hf.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert repr(copy) == repr(model)
        assert copy.log_likelihood(y) == model.log_likelihood(y)


# Learning


def test_one_state_is_least_squares(growth):
    fitted = hf.fit(growth, 1, family="autoregressive", order=2)
    regressors = np.column_stack([np.ones(len(growth) - 2), growth[1:-1], growth[:-2]])
    solution = np.linalg.lstsq(regressors, growth[2:], rcond=None)[0]
    covariance = np.cov((growth[2:] - regressors @ solution).T, bias=True)
    intercepts, coefficients, covariances = arrays_of(fitted.model.emission)
    np.testing.assert_allclose(intercepts[0], solution[0], rtol=1e-7)
    np.testing.assert_allclose(np.hstack(coefficients[0]), solution[1:].T, rtol=1e-7)
    np.testing.assert_allclose(covariances[0], covariance, rtol=1e-7)
    assert fitted.n_observations == len(growth) - 2
    errors = np.sqrt(np.diag(covariance) * np.linalg.inv(regressors.T @ regressors)[0, 0])
    np.testing.assert_allclose(fitted.standard_errors()[:3], errors, rtol=1e-4)


@pytest.mark.parametrize("is_shared", [False, True])
def test_fit_finds_the_maximum_near_the_truth(is_shared):
    model = random_model(2, 3, 2, is_shared=is_shared)
    y = drawn(model, 1500)
    found = hf.fit(y, 2, family="autoregressive", order=2, shared_variance=is_shared, restarts=6)
    assert found.converged and type(found.model.emission) is hf.Autoregressive
    assert found.model.emission.variances.shape == model.emission.variances.shape
    assert found.log_likelihood == pytest.approx(hf.fit(y, model).log_likelihood, abs=1e-4)
    assert np.abs(found.model.gradient(y)[2:]).max() < 0.01


@pytest.mark.parametrize("gap", [None, (0, 0), (1, 1), (150, 0), (299, 1)])
def test_a_fit_climbs_the_likelihood_that_its_model_has(gap):
    """On complete data it reads fewer lags."""
    model = random_model(2, 2, 2)
    y = drawn(model, 300)
    if gap is not None:
        y[gap] = np.nan
    found = hf.fit(y, model, lengths=[100, 1, 199])
    assert found.log_likelihood == pytest.approx(found.model.log_likelihood(y, [100, 1, 199]), rel=1e-12)


def test_a_leading_one_shares_the_covariance():
    model = random_model(2, 2, 1)
    intercepts, coefficients, covariances = arrays_of(model.emission)
    start = hf.HMM(model.transition, hf.Autoregressive(intercepts, coefficients, covariances[:1]))
    assert len(start.parameters) == len(model.parameters) - 3
    assert hf.fit(drawn(model, 300), start).model.emission.variances.shape == (1, 2, 2)


def test_fixed_coefficients_stay():
    model = random_model(2, 2, 1)
    y = drawn(model, 500)
    found = hf.fit(y, model, fixed=["coefficients[0, 0, 1, 0]", "variances[1, 1, 0]"]).model
    is_fixed = np.isin(model.parameter_names, ["coefficients[0, 0, 1, 0]", "variances[1, 1, 0]"])
    np.testing.assert_array_equal(found.parameters[is_fixed], model.parameters[is_fixed])
    assert np.abs(found.gradient(y)[~is_fixed][2:]).max() < 0.01


def test_units_do_not_matter(growth):
    units = np.array([1e-60, 1, 1e60])
    plain = hf.fit(growth, 2, family="autoregressive", restarts=8)
    for y in (growth * units, growth + 1e6):
        found = hf.fit(y, 2, family="autoregressive", restarts=8)
        assert found.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-4)


@pytest.mark.parametrize("share", [0, 0.1])
@pytest.mark.parametrize("extra", ["sum", "constant", "lag"])
def test_a_column_that_adds_nothing_leaves_the_model_finite(growth, extra, share):
    column = {"sum": growth[:, 0] + growth[:, 1], "constant": np.full(len(growth), 5), "lag": np.roll(growth[:, 0], 1)}
    y = with_gaps(np.column_stack([growth[:, :2], column[extra]]), share)
    found = hf.fit(y, 2, family="autoregressive", restarts=2, max_iter=100)
    assert found.model.log_likelihood(y) == pytest.approx(found.log_likelihood, rel=1e-6)


def test_short_sequences(growth):
    assert not hf.fit(growth[:6], 2, family="autoregressive", restarts=2).converged
    with pytest.raises(ValueError, match="no observations to fit"):
        hf.fit([growth[:2], growth[2:3]], 2, family="autoregressive", order=2)
    assert random_model(2, 3, 2).log_likelihood(growth[:2]) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("whole_rows", [False, True])
def test_gaps_hardly_move_the_fit(whole_rows):
    """The regimes lie so far apart that a switch inside a gap would otherwise swell the variances."""
    coefficients = [[[[0.8, 0.1], [0, 0.5]]], [[[0.8, 0], [0.1, 0.3]]]]
    model = hf.HMM([[0.95, 0.05], [0.05, 0.95]], hf.Autoregressive([[0, 0], [15, 1]], coefficients, [np.eye(2)] * 2))
    y = drawn(model, 10_000)
    complete = hf.fit(y, model, tol=1e-3).model
    found = hf.fit(with_gaps(y, 0.2, whole_rows), model, tol=1e-3).model
    np.testing.assert_allclose(found.transition, complete.transition, atol=0.01)
    np.testing.assert_allclose(found.emission.intercepts, complete.emission.intercepts, atol=0.2)
    np.testing.assert_allclose(found.emission.coefficients, complete.emission.coefficients, atol=0.03)
    variances = [fitted.emission.variances.diagonal(0, 1, 2) for fitted in (found, complete)]
    np.testing.assert_allclose(*variances, rtol=0.08)


def test_a_fit_across_gaps_ends_at_a_maximum(growth):
    levels = with_gaps(np.cumsum(growth, axis=0), 0.2)
    found = hf.fit(levels, 2, family="autoregressive", restarts=4)
    assert found.converged
    assert np.abs(found.model.gradient(levels) * found.standard_errors())[2:].max() < 0.01


@pytest.mark.parametrize("share", [0, 0.1])
@pytest.mark.parametrize("method", ["newton", "blocks"])
def test_one_pass_comes_near_the_maximum(method, share):
    model = random_model(2, 2, 1)
    y = drawn(model, 10_000, share)
    intercepts, coefficients, covariances = arrays_of(model.emission)
    start = hf.HMM(model.transition, hf.Autoregressive(intercepts + 0.5, coefficients / 2, 2 * covariances))
    estimator = hf.RecursiveEstimator(start, method=method)
    estimator.update(y)
    best = hf.fit(y, model, tol=1e-3).log_likelihood
    assert estimator.model.log_likelihood(y) > best - len(model.parameters)


def test_the_score_method_takes_the_steps_of_the_lone_series():
    lone = hf.HMM([[0.9, 0.1], [0.2, 0.8]], hf.Autoregressive([0, 2], [[0.6, -0.2], [0.1, 0.3]], [1, 2]))
    intercepts, coefficients, variances = arrays_of(lone.emission)
    emission = hf.Autoregressive(intercepts[:, None], coefficients[..., None, None], variances[:, None, None])
    y = drawn(lone, 500) + 1
    estimators = [
        hf.RecursiveEstimator(start, method="gradient") for start in (lone, hf.HMM(lone.transition, emission))
    ]
    for estimator in estimators:
        estimator.update(y)
    np.testing.assert_allclose(*(estimator.model.parameters for estimator in estimators), rtol=1e-9)
    assert np.abs(estimators[1].model.parameters - lone.parameters).max() > 0.05


def test_lags_under_a_chain_that_has_inputs():
    inputs = np.random.default_rng(2).normal(size=(300, 1))
    transition = hf.Linear([[0, -2], [-2, 0]], [[[0], [1]], [[-1], [0]]])
    for emission in (random_model(2, 2, 2).emission, hf.Autoregressive([0, 2], [0.5, -0.3], [1, 2])):
        model = hf.HMM(transition, emission, [0.5, 0.5])
        y = model.sample(300, rng=0, inputs=inputs).observations
        plain = hf.HMM(np.full((2, 2), 0.5), emission, [0.5, 0.5])
        expected = plain.log_likelihood(y, transitions=model.transition_at(inputs))
        assert model.log_likelihood(y, inputs=inputs) == pytest.approx(expected, rel=1e-12)
        y[::7] = np.nan
        found = hf.fit(y, model, inputs=inputs).model
        assert type(found.emission) is hf.Autoregressive
        assert np.abs(found.gradient(y, inputs=inputs)).max() < 0.01


# Bad input


@pytest.mark.parametrize(
    ("coefficients", "variances", "message"),
    [
        (np.zeros((2, 3, 3)), np.eye(3), r"must be \(2, p, 3, 3\)"),
        (np.zeros((2, 1, 3, 2)), np.eye(3), r"must be \(2, p, 3, 3\)"),
        (np.zeros((2, 1, 3, 3)), np.ones((2, 3)), "must hold covariance matrices"),
        (np.zeros((2, 1, 3, 3)), [np.eye(3), np.ones((3, 3))], r"variances\[1\] is not positive definite"),
        (np.zeros((2, 200, 3, 3)), np.eye(3), "600 lagged values, but the limit is 512"),
    ],
)
def test_bad_parameters(coefficients, variances, message):
    with pytest.raises(ValueError, match=message):
        hf.Autoregressive(np.zeros((2, 3)), coefficients, variances)


@pytest.mark.parametrize("row", [0, 9])
@pytest.mark.parametrize("share", [0, 0.3])
def test_an_infinite_value_is_named(row, share):
    model = random_model(2, 2, 2)
    y = drawn(model, 10, share)
    y[row, 1] = np.inf
    with pytest.raises(ValueError, match=f"inf at index {row}, column 1"):
        model.filter(y[: row + 1])


def test_an_explosive_sample_is_refused():
    model = hf.HMM([[1.0]], hf.Autoregressive([[0, 1]], [[3 * np.eye(2)]], np.eye(2)))
    with pytest.raises(ValueError, match="explosive"):
        model.sample(1000, rng=0)
