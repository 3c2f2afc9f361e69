import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import hmmfast as hf
import reference
from models import PAPER, example

CASES = [
    json.loads(path.read_text()) | {"name": path.stem}
    for path in sorted((Path(__file__).parents[2] / "cases").glob("fit_*.json"))
]
NILE = np.loadtxt(Path(__file__).parents[3] / "examples" / "nile.csv", delimiter=",", skiprows=1)[:, 1]


def assert_is_a_maximum(result, y, lengths=None):
    model = result.model
    assert result.converged and (np.diff(result.history) >= 0).all()
    assert result.log_likelihood == pytest.approx(model.log_likelihood(y, lengths), rel=1e-12)
    assert abs(model.gradient(y, lengths) * result.standard_errors()).max() < 5e-3


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(case):
    sequences, n = [np.array(sequence) for sequence in case["sequences"]], case["n_states"]
    start = (
        hf.HMM(case["transition"], hf.Gaussian([0, 4, 8, 12], [1, 1, 1, 1]), case["initial"])
        if "initial" in case
        else n
    )
    result = hf.fit(sequences, start, case["family"], initial="free")
    model = result.model
    assert np.isfinite(model.parameters).all() and not np.isnan(result.standard_errors()).any()
    assert model.viterbi(sequences).log_prob <= model.log_likelihood(sequences) + 1e-9
    assert result.log_likelihood >= case.get("min_log_likelihood", -np.inf)
    if "initial" in case:
        np.testing.assert_array_equal(model.transition > 0, start.transition > 0)
        np.testing.assert_array_equal(model.initial, start.initial)


@pytest.mark.parametrize("initial", ["free", "stationary"])
@pytest.mark.parametrize(
    ("family", "columns"), [("gaussian", None), ("gaussian", 3), ("poisson", 2), ("categorical", None)]
)
def test_reaches_a_maximum_at_least_as_high_as_the_truth_leads_to(family, columns, initial):
    truth, y = example(family, 3, 3000, stay=0.85, spacing=2.5, columns=columns, missing=0.05)
    if family == "categorical":
        # No probability near zero, where the gradient need not vanish.
        truth = hf.HMM(truth.transition, hf.Categorical(0.1 + 0.6 * np.eye(3, 4)), truth.initial)
        y = truth.sample(3000, rng=0).observations
    for lengths in (None, [30] * 100):
        result = hf.fit(y, 3, family, lengths=lengths, initial=initial)
        assert_is_a_maximum(result, y, lengths)
        assert result.log_likelihood >= hf.fit(y, truth, lengths=lengths, initial=initial).log_likelihood - 1e-4


def test_one_iteration_is_baum_welch():
    model, y = example("gaussian", 3, 200, stay=0.5)
    _, predicted, filtered, posterior = reference.forward_backward(model, y)
    moves = model.transition * (filtered[:-1].T @ (posterior / predicted)[1:])
    means = y @ posterior / posterior.sum(axis=0)
    result = hf.fit(y, model, max_iter=2)
    np.testing.assert_allclose(result.model.transition, moves / moves.sum(axis=1, keepdims=True))
    np.testing.assert_allclose(result.model.initial, posterior[0])
    np.testing.assert_allclose(result.model.emission.means, means)
    np.testing.assert_allclose(
        result.model.emission.variances, ((y[:, None] - means) ** 2 * posterior).sum(0) / posterior.sum(0)
    )
    assert not result.converged and "max_iter (2)" in result.reason


def test_many_sticky_states():
    truth, y = example("gaussian", 12, 20_000, stay=0.99, spacing=2)
    assert hf.fit(y, 12).log_likelihood >= hf.fit(y, truth).log_likelihood - 0.01


def test_a_state_outside_the_excerpt_is_found():
    y = np.random.default_rng(0).normal(size=400_000) + 3 * (np.arange(400_000) // 5000 % 2)
    y[3000:4000] += 9
    np.testing.assert_allclose(hf.fit(y, 3).model.emission.means, [0, 3, 9], atol=0.1)


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e9), (1e-3, -7)])
@pytest.mark.parametrize("n", [2, 3])
def test_units_do_not_matter(n, scale, shift):
    plain, moved = hf.fit(NILE, n), hf.fit(scale * NILE + shift, n)
    np.testing.assert_array_equal(moved.model.viterbi(scale * NILE + shift).states, plain.model.viterbi(NILE).states)
    assert moved.log_likelihood + len(NILE) * np.log(scale) == pytest.approx(plain.log_likelihood, abs=1e-5)
    np.testing.assert_allclose(
        moved.standard_errors()[-2 * n : -n], scale * plain.standard_errors()[-2 * n : -n], rtol=1e-2
    )
    assert (np.diff(plain.model.emission.means) > 0).all()


def test_workers_change_no_bit():
    _, y = example("gaussian", 3, 30_000, spacing=3)
    one, two = (hf.fit(y, 3, restarts=2, workers=workers).model.parameters for workers in (1, 2))
    np.testing.assert_array_equal(one, two)


def test_a_collapsed_variance_does_not_win():
    y = np.append(NILE, [1000.0] * 4)
    result = hf.fit(y, 3)
    assert result.converged and result.model.emission.variances.min() > 10
    trapped = hf.fit(y, hf.HMM(np.full((3, 3), 1 / 3), hf.Gaussian([850, 1000, 1100], [1e4, 1e-3, 1e4])))
    assert trapped.log_likelihood > result.log_likelihood and not trapped.converged and "collapsed" in trapped.reason


@pytest.mark.parametrize(
    "y", [[5.0], [0, 0, 0, 0], [1e-30, 2e-30], [np.nan, 1, np.nan], [[1, np.nan], [2, np.nan]], [0] * 50 + [1e9]]
)
@pytest.mark.parametrize("n", [1, 3])
def test_degenerate_data_gives_a_valid_model(y, n):
    for family in ("gaussian", "poisson") if np.nanmin(y) in (0, 1, 5) else ("gaussian",):
        for initial in ("free", "stationary"):
            result = hf.fit(y, n, family, initial=initial)
            assert np.isfinite([result.model.log_likelihood(y), result.bic]).all()
            assert not np.isnan(result.standard_errors()).any()


def test_a_probability_that_starts_near_zero_comes_back():
    y = PAPER.sample(2000, rng=0).observations
    stuck = hf.HMM(PAPER.transition, hf.Categorical([[0.7, 0.3, 1e-100], [0.1, 0.3, 0.6]]), [1e-100, 1])
    assert hf.fit(y, stuck).log_likelihood == pytest.approx(hf.fit(y, 2, "categorical").log_likelihood, abs=1e-4)


@pytest.mark.parametrize(
    ("fixed", "indices"),
    [
        ("transition", range(6)),
        (["means[1]", "transition[0,2]"], [1, 7]),
        ("variances", [9, 10, 11]),
        (np.arange(12) == 3, [3]),
        ([0, 6], [0, 6]),
    ],
)
def test_fixed_parameters(fixed, indices):
    start, y = example("gaussian", 3, 2000, spacing=3, stay=0.6)
    result, is_fixed = hf.fit(y, start, fixed=fixed), np.isin(np.arange(12), indices)
    np.testing.assert_array_equal(result.model.parameters == start.parameters, is_fixed)
    np.testing.assert_array_equal(result.standard_errors() == 0, is_fixed)
    assert_is_a_maximum(result, y)
    assert result.n_parameters == 14 - len(indices)


def test_a_fixed_initial_law_and_emission():
    start, y = example("categorical", 2, 500)
    model = hf.fit(y, start, fixed=["initial", "emission"]).model
    np.testing.assert_array_equal(model.initial, start.initial)
    np.testing.assert_array_equal(model.emission.probs, start.emission.probs)


@pytest.mark.parametrize(("columns", "shape"), [(None, ()), (2, (1, 2))])
def test_shared_variance(columns, shape):
    start, y = example("gaussian", 3, 2000, spacing=3, stay=0.6, columns=columns)
    for result in (hf.fit(y, 3, shared_variance=True), hf.fit(y, start, shared_variance=True)):
        assert result.model.emission.variances.shape == shape
        assert_is_a_maximum(result, y)


def test_zeros_survive_restarts():
    start, y = example("poisson", 4, 1500, "banded", spacing=3)
    np.testing.assert_array_equal(hf.fit(y, start, restarts=5).model.transition > 0, start.transition > 0)


def test_precomputed_emissions_leave_only_the_chain():
    start, y = example("precomputed", 3, 2000, spacing=3, stay=0.5)
    assert_is_a_maximum(hf.fit(y, start), y)


def test_known_states():
    truth = hf.HMM([[0.9, 0.05, 0.05], [0.1, 0.8, 0.1], [0.2, 0.1, 0.7]], hf.Gaussian([6, 0, 3], [1, 1, 1]))
    y, states = truth.sample(3000, rng=0)
    few = np.where(np.arange(3000) % 200 == 0, states, -1)
    np.testing.assert_allclose(hf.fit(y, 3, known_states=few).model.emission.means, [6, 0, 3], atol=0.15)
    supervised = hf.fit(y, 3, known_states=states)
    np.testing.assert_allclose(supervised.model.emission.means, [y[states == i].mean() for i in range(3)])
    assert supervised.log_likelihood == pytest.approx(reference.path_log_prob(supervised.model, y, states))
    np.testing.assert_allclose(
        supervised.standard_errors()[6:9], [stats.sem(y[states == i], ddof=0) for i in range(3)], rtol=1e-4
    )


def test_text_and_labels():
    codes = PAPER.sample(800, rng=0).observations
    expected = hf.fit(codes, 2, "categorical").log_likelihood
    for y, symbols in (
        ("".join(np.array([*"abc"])[codes]), "abc"),
        (np.array(["dry", "fog", "wet"])[codes], ("dry", "fog", "wet")),
    ):
        result = hf.fit(y, 2)
        assert (result.model.emission.symbols, result.log_likelihood) == (symbols, expected)
    assert hf.fit(["ab", "bba"], 1, symbols="abz").model.emission.probs.shape == (1, 3)


def test_what_the_data_cannot_identify_has_an_infinite_error():
    y = np.random.default_rng(0).normal(size=500)
    errors = hf.fit(y, hf.HMM(PAPER.transition, hf.Gaussian([0, 0], 1)), fixed="means").standard_errors()
    assert np.isinf(errors[:2]).all() and errors[4] == pytest.approx(np.mean(y**2) * np.sqrt(2 / 500), rel=1e-4)


def test_pseudo_residuals():
    model, y = example("gaussian", 3, 5000, columns=2, missing=0.1, spacing=3)
    residuals = model.pseudo_residuals(y)
    np.testing.assert_array_equal(np.isnan(residuals), np.isnan(y))
    assert stats.kstest(residuals[~np.isnan(y[:, 0]), 0], "norm").pvalue > 0.01
    np.testing.assert_allclose(hf.HMM([[1]], hf.Gaussian([1], 4)).pseudo_residuals([-99, 2, 201]), [-50, 0.5, 100])
    middle = stats.norm.ppf(stats.poisson.cdf(2, 4) + stats.poisson.pmf(3, 4) / 2)
    assert hf.HMM([[1]], hf.Poisson([4])).pseudo_residuals([3])[0] == pytest.approx(middle)
    assert np.isfinite(hf.HMM([[1]], hf.Poisson([4])).pseudo_residuals([0, 5000])).all()
    assert PAPER.pseudo_residuals([0])[0] == pytest.approx(stats.norm.ppf(0.2))
    assert hf.fit(NILE, 2).pseudo_residuals().std() == pytest.approx(1, abs=0.15)


def test_select_and_summary():
    _, y = example("gaussian", 3, 1500, spacing=3)
    table = hf.select(y, range(1, 5), family="gaussian")
    assert table.best is table.fits[3] and "best by BIC" in repr(table).splitlines()[3]
    assert table.to_frame().n_parameters.tolist() == [2, 7, 14, 23]
    assert all(name in table.best.summary() for name in ("BIC", "converged", *table.best.model.parameter_names))


def test_progress_goes_to_standard_error_only_when_asked(capsys):
    hf.fit(NILE, 2)
    assert capsys.readouterr() == ("", "")
    hf.fit(NILE, 2, progress=True)
    assert "passes" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([], 2), {}, "no observations"),
        (([np.nan] * 3, 2), {}, "no observations"),
        (([1, 2], 0), {}, "is 0, but it must be at least 1"),
        (([1, 2], 2, "cauchy"), {}, "family is 'cauchy'"),
        (([1, 2.5], 2, "poisson"), {}, "2.5 at index 1"),
        (([1, np.inf], 2), {}, "inf at index 1"),
        (([1, 1e200], 2), {}, r"1e\+200 at index 1"),
        (([0, 2.5], 2, "categorical"), {}, "symbol 2.5 at index 1"),
        (([0, np.inf], 2, "categorical"), {}, "symbol inf at index 1"),
        ((["sun", "rain"] * 9, 2), {}, "symbols="),
        (([1, 2], 2), {"fixed": "means"}, "needs a start model"),
        (([1, 2], PAPER), {"fixed": "means"}, "fixed has 'means'"),
        (([1, 2], PAPER, "poisson"), {}, "has its own"),
        (([1, 2], 2, "poisson"), {"shared_variance": True}, "shared_variance is for the families .*gaussian"),
        (([1, 2], 2), {"known_states": [0, 2]}, r"known_states\[1\] is 2"),
        (([0, 1], hf.HMM(np.eye(2), hf.Categorical(np.eye(2)), [0.5, 0.5])), {}, "impossible .* index 1"),
    ],
)
def test_mistakes(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        hf.fit(*arguments, **options)
