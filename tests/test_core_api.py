"""hmmcore.api, from Python and from a Cython module built outside the project."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import models
from hmmcore import api

MODEL, ROWS = models.example("precomputed", 3, 500)
INPUT = {"log_densities": ROWS, "transition": MODEL.transition, "initial": MODEL.initial}


@pytest.mark.parametrize("lengths", [None, [200, 0, 300]])
def test_results_are_those_of_the_model(lengths):
    filtered, posterior, again = np.empty((3, 500, 3))
    counts, states = np.empty((3, 3)), np.empty(500, np.int32)
    expected = pytest.approx(MODEL.log_likelihood(ROWS, lengths), rel=1e-13)
    assert api.forward(**INPUT, lengths=lengths) == expected
    assert api.forward(**INPUT, filtered=filtered, lengths=lengths) == expected
    assert api.smooth(**INPUT, posterior=posterior, counts=counts, lengths=lengths) == expected
    assert api.smooth(**INPUT, posterior=again, lengths=lengths) == expected
    best = MODEL.viterbi(ROWS, lengths)
    assert api.viterbi(**INPUT, states=states, lengths=lengths) == pytest.approx(best.log_prob, rel=1e-13)
    np.testing.assert_array_equal(states, best.states)
    np.testing.assert_allclose(filtered, MODEL.filter(ROWS, lengths).filtered)
    np.testing.assert_allclose([posterior, again], 2 * [MODEL.smooth(ROWS, lengths).posterior])
    np.testing.assert_allclose(counts.sum(axis=0), np.delete(posterior, [0, 200] if lengths else 0, axis=0).sum(axis=0))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transition": np.eye(2)}, r"transition has shape \(2, 2\), but it must be \(3, 3\)"),
        ({"transition": -np.eye(3)}, r"transition\[0, 0\] is -1"),
        ({"initial": np.array([1, 0, np.nan])}, r"initial\[2\] is nan"),
        ({"initial": None}, "initial must be an array"),
        ({"log_densities": None}, "log_densities must be an array"),
        ({"log_densities": np.where(np.eye(500, 3, -7), np.inf, ROWS)}, r"log_densities\[7, 0\] is inf"),
        ({"lengths": [499]}, "lengths sum to 499"),
        ({"lengths": [501, -1]}, r"lengths\[0\] is 501"),
        ({"lengths": [250.0, 250.0]}, "whole numbers"),
        ({"posterior": np.empty((499, 3))}, r"posterior has shape \(499, 3\)"),
        ({"posterior": None}, "posterior must be an array"),
        ({"posterior": ROWS}, "overlaps"),
        ({"counts": np.empty((3, 2))}, r"counts has shape \(3, 2\)"),
        ({"workers": -1}, "workers is -1"),
        ({"workers": None}, "workers is None.*0 for the default"),
        ({"log_densities": ROWS.astype(np.float32)}, r"log_densities holds float32.*np.float64"),
        ({"log_densities": ROWS[:, 0]}, r"log_densities has shape \(500,\)"),
        ({"log_densities": ROWS.T}, r"log_densities has shape \(3, 500\).*each of the 3 states"),
        ({"transition": MODEL.transition.tolist()}, "transition must be an array, not list"),
        ({"initial": np.array([1, 0, 0])}, "initial holds int64"),
        ({"lengths": [[1], [2, 3]]}, "lengths must be"),
        ({"posterior": np.empty((500, 3), order="F")}, "posterior is not contiguous"),
        ({"counts": np.broadcast_to(0.0, (3, 3))}, "counts is read-only"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        api.smooth(**INPUT | {"posterior": np.empty((500, 3))} | change)


def test_a_positional_argument_is_named_too():
    with pytest.raises(ValueError, match=r"states holds int64.*np.int32"):
        api.viterbi(*INPUT.values(), np.empty(500, np.int64))


def test_no_rows_and_impossible_rows():
    assert api.viterbi(**INPUT | {"log_densities": ROWS[:0]}, states=np.empty(0, np.int32)) == 0
    assert api.forward(**INPUT | {"log_densities": np.full((2, 3), -np.inf)}) == -np.inf


def test_the_manuals_cython_module_builds_and_runs(tmp_path):
    page = (Path(__file__).parents[1] / "docs" / "hmmcore.md").read_text(encoding="utf-8")
    (tmp_path / "outside.pyx").write_text(re.search(r"```cython\n(.*?)```", page, re.DOTALL)[1])
    np.savez(tmp_path / "input.npz", **INPUT)
    script = (
        "import numpy, outside; log_prob, states = outside.decode(**numpy.load('input.npz')); print(log_prob, *states)"
    )
    build = (
        "import os; os.environ['CFLAGS'] = '-O0'; from Cython.Build.Cythonize import main; main(['-i', 'outside.pyx'])"
    )
    for code in (build, script):
        finished = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
        assert finished.returncode == 0, finished.stdout + finished.stderr
    log_prob, *states = map(float, finished.stdout.split())
    assert (log_prob, states) == (MODEL.viterbi(ROWS).log_prob, MODEL.viterbi(ROWS).states.tolist())
