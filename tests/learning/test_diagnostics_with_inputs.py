"""`diagnose` and `settling` on the models that take inputs or lags, and on the further families."""

import numpy as np
import pandas as pd
import pytest

import hmmfast as hf

STICKY = [[0.9, 0.1], [0.2, 0.8]]
X = np.random.default_rng(0).normal(size=(2000, 1))
OPENING = hf.Linear([0.3, 0], [[1], [0]])
REGRESSION = hf.Gaussian(hf.Linear([0, 3], [[1], [-1]]), [1, 2])
LAGGED = hf.Autoregressive([0, 2], [0.5, -0.3], [1, 2])
GLM = hf.Bernoulli(hf.Linear([-1, 1], [[2], [-2]]))
MODELS = [
    hf.HMM(STICKY, hf.StudentT([0, 4], [1, 1.5], [4, 6])),
    hf.HMM(STICKY, hf.Independent(hf.ZeroInflated([0.2, 0.1], hf.Gamma([1, 6], [2, 3])), hf.VonMises([3, 0], [1, 3]))),
    hf.HMM(STICKY, hf.Independent(hf.Poisson([1, 4]), LAGGED)),
    hf.HMM(STICKY, REGRESSION),
    hf.HMM(STICKY, GLM),
    hf.HMM(STICKY, hf.Categorical(hf.Linear([[2, 0, 0], [-2, 1, 0]], [[[1], [0], [0]], [[0], [-1], [0]]]))),
    hf.HMM(STICKY, REGRESSION, OPENING),
    hf.HMM(STICKY, LAGGED, OPENING),
]


def drawn(model):
    x = X if model.core.reader.inputs.keys else None
    return model.sample(len(X), 0, inputs=x).observations, x


@pytest.mark.parametrize("model", MODELS)
def test_diagnose(model):
    y, x = drawn(model)
    lengths = [50] * 40
    report, scores = hf.diagnose(model, y, lengths, inputs=x), model.tangent(y, lengths, inputs=x).scores
    np.testing.assert_allclose(report.fisher_information, scores.T @ scores / len(y), 1e-7, 1e-12)
    assert report.is_identifiable and report.has_positive_emissions
    assert report.has_inputs is (x is not None) and not report.meets_theorems
    forward = model.filter(y, inputs=x)
    rate = 0.7 * np.exp(np.log(forward.filtered[:-1].prod(axis=1) / forward.predicted[1:].prod(axis=1)).mean())
    assert hf.diagnose(model, y, inputs=x).forgetting_rate == pytest.approx(rate, rel=0.005)


@pytest.mark.parametrize("model", MODELS)
def test_settling_is_that_of_the_log_densities(model):
    y, x = drawn(model)
    inputs = x if model.core.family.inputs.keys else None
    first_law = model.filter(y, inputs=x).predicted[0]
    expected = hf.settling(hf.HMM(STICKY, hf.Precomputed(), first_law), model.emission.log_density(y, inputs))
    found = hf.settling(model, y, inputs=x)
    np.testing.assert_array_equal(found.barriers, expected.barriers)
    decoder = hf.Decoder(model)
    given = [decoder.update(y[t : t + 1], inputs=None if x is None else x[t : t + 1]) for t in range(100)]
    lags = np.repeat(np.arange(100), [*map(len, given)])
    np.testing.assert_array_equal(found.lags[: len(lags)], lags - np.arange(len(lags)))


@pytest.mark.parametrize("initial", [None, OPENING])
def test_hamiltons_model(initial):
    model = hf.HMM(STICKY, hf.Hamilton([0, 3], [0.4, -0.2], 1), initial)
    y, x = drawn(model)
    report, scores = hf.diagnose(model, y, inputs=x), model.tangent(y, inputs=x).scores
    np.testing.assert_allclose(report.fisher_information, scores.T @ scores / len(y), 1e-7, 1e-12)
    assert 0 < report.forgetting_rate < 0.7 and report.forgetting_bound == 1
    with pytest.raises(ValueError, match=r"settling needs .* Hamilton's model"):
        hf.settling(model, y, inputs=x)


def test_a_frame_and_a_simulation():
    model = hf.HMM(STICKY, hf.Gaussian(hf.Linear([0, 3], [[1], [-1]], on="x"), [1, 2]))
    y = model.sample(len(X), 0, inputs=X).observations
    frame = pd.DataFrame({"id": np.arange(len(X)) // 500, "y": y, "x": X[:, 0]})
    expected = hf.diagnose(model, y, [500] * 4, inputs=X).fisher_information
    np.testing.assert_array_equal(hf.diagnose(model, frame, by="id").fisher_information, expected)
    assert repr(hf.diagnose(model, inputs=X)) == repr(hf.diagnose(model, y, inputs=X))
    with pytest.raises(ValueError, match="depends on the input 'x'"):
        hf.diagnose(model)


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (0, 1e6), (0, 1e-6), (1e6, 1)])
def test_collinear_inputs_are_flat_and_others_are_not(shift, scale):
    x = shift + scale * np.random.default_rng(1).normal(size=(2000, 2))
    slopes = np.array([[1, 0.5], [-1, 0]]) / scale
    model = hf.HMM(STICKY, hf.Gaussian(hf.Linear([0, 3] - shift * slopes.sum(axis=1), slopes), [1, 2]))
    assert hf.diagnose(model, inputs=x).is_identifiable
    assert len(hf.diagnose(model, inputs=x[:, [0, 0]]).unidentified) == 2


@pytest.mark.parametrize(
    ("emission", "is_positive", "meets_theorems"),
    [
        (hf.Bernoulli([[0.1, 0.2, 0.3], [0.8, 0.9, 0.6]]), True, True),
        (hf.Bernoulli([0.1, 1]), False, False),
        (hf.ZeroInflated([0.1, 1], hf.Poisson([2, 3])), False, False),
        (hf.Categorical(hf.Linear([[0, -np.inf], [0, 1]], np.zeros((2, 2, 1)))), False, False),
    ],
)
def test_zeros_of_the_emission(emission, is_positive, meets_theorems):
    model = hf.HMM(STICKY, emission)
    y, x = drawn(model)
    report = hf.diagnose(model, y, inputs=x)
    assert (report.has_positive_emissions, report.meets_theorems) == (is_positive, meets_theorems)


@pytest.mark.parametrize("call", [hf.diagnose, hf.settling])
@pytest.mark.parametrize("transition", [hf.Linear(np.zeros((2, 2)), np.ones((2, 2, 1))), hf.Rates([[0, 1], [1, 0]])])
def test_the_matrix_must_be_constant(call, transition):
    message = f"{call.__name__} needs one constant transition matrix, .* a {type(transition).__name__},"
    with pytest.raises(ValueError, match=message):
        call(hf.HMM(transition, hf.Gaussian([0, 3], 1)), [0, 1], inputs=[0, 1])
