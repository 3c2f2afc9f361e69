"""The families that take options, at the command line."""

import numpy as np
import pytest
from cli_support import segments_of

import hmmfast as hf
from family_models import model_of

CASES = [
    ("multivariate", {"family": "multivariate_gaussian"}),
    ("tied", {"family": "gaussian_mixture", "components": 3, "covariance_type": "tied"}),
    ("gamma", {"family": "gamma"}),
    ("multinomial", {"family": "multinomial"}),
    ("autoregressive", {"family": "autoregressive", "order": 2}),
]


@pytest.mark.parametrize(("kind", "options"), CASES)
def test_each_command_matches_the_library(run, batching, kind, options):
    model_of(kind, 2, 2).save("true.json")
    assert run("sample true.json -n 300 --seed 1 -o y.npy").status == 0
    y, flags = np.load("y.npy"), " ".join(f"--{name.replace('_', '-')} {value}" for name, value in options.items())
    flags += "" if y.ndim == 1 else " -c 1 -c 2"
    assert run(f"fit y.npy -k 2 {flags} --restarts 0 -o model.json").status == 0
    model, expected = hf.load("model.json"), hf.fit(y, 2, **options, lengths=[300], restarts=0).model
    np.testing.assert_array_equal(model.parameters, expected.parameters)
    assert run("decode model.json y.npy --posteriors laws.npy").out == segments_of(model, {"0": y})
    np.testing.assert_allclose(np.load("laws.npy"), model.smooth(y).posterior, atol=1e-12)

    estimator = hf.RecursiveEstimator(2, **options)
    estimator.update(y)
    for _ in range(2):  # the second resumes, and finds nothing new
        assert run(f"learn y.npy -k 2 {flags} --checkpoint state.json -o learned.json").status == 0
        np.testing.assert_array_equal(hf.load("learned.json").parameters, estimator.model.parameters)


def test_a_long_sample_keeps_its_lags_from_part_to_part(run):
    hf.HMM([[1.0]], hf.Autoregressive([0], [1], 1)).save("walk.json")
    assert run("sample walk.json -n 1100000 --seed 0 -o y.npy").status == 0
    assert np.abs(np.diff(np.load("y.npy"))).max() < 7


def test_an_option_of_another_family_is_refused(run):
    assert "order is for the families" in run("fit y.csv -k 2 --order 2", {"y.csv": "1\n2\n5\n"}).err


def test_a_family_of_several_columns_takes_them_all(run):
    y = model_of("multivariate", 2, 2).sample(100, 0).observations
    table = "step,a,b\n" + "".join(f"{t},{a},{b}\n" for t, (a, b) in enumerate(y))
    assert run("fit y.csv -k 2 --family multivariate-gaussian --restarts 0 -o m.json", {"y.csv": table}).status == 0
    assert hf.load("m.json").columns == ("a", "b")
