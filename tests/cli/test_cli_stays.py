"""--min-duration and --durations."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hmmfast as hf

SWAP = [[0, 1], [1, 0]]
TRUTH = hf.HMM(SWAP, hf.Gaussian([0, 2], 1), min_duration=4, durations=hf.Poisson([9, 20]))


def written(length=900):
    y = TRUTH.sample(length, 0).observations.round(4)
    pd.DataFrame({"y": y}).to_csv("y.csv", index=False)
    return y


@pytest.mark.parametrize(
    ("flags", "request_"),
    [
        ("--min-duration 10", {"min_duration": 10}),
        ("--min-duration 5,12", {"min_duration": [5, 12]}),
        ("--durations Negative-Binomial", {"durations": "negative_binomial"}),
        ("--durations poisson --min-duration 4", {"durations": "poisson", "min_duration": 4}),
    ],
)
def test_results_match_the_library(run, batching, flags, request_):
    y = written()
    model = hf.fit(y, 2, **request_).model
    run(f"segment y.csv -k 2 {flags} --steps -o path.csv --posteriors laws.npy --save-model model.json")
    assert_allclose(hf.load("model.json").parameters, model.parameters, rtol=1e-6)
    assert_array_equal(pd.read_csv("path.csv")["state"], model.viterbi(y).states)
    assert_allclose(np.load("laws.npy"), model.smooth(y).posterior, atol=1e-6)
    run("decode model.json y.csv --steps -o again.csv")
    assert Path("again.csv").read_text() == Path("path.csv").read_text()


def test_letters(run, batching):
    truth = hf.HMM(
        SWAP, hf.Categorical([[0.4, 0.1, 0.1, 0.4], [0.1, 0.4, 0.4, 0.1]], "ACGT"), durations=TRUTH.durations
    )
    letters = "".join(truth.sample(1500, 0).observations)
    Path("dna.fa").write_text(f">one\n{letters}\n")
    run("segment dna.fa -k 2 --min-duration 8 -o path.npy --save-model model.json")
    model = hf.load("model.json")
    assert model.min_duration == 8
    assert_array_equal(np.load("path.npy"), model.viterbi(letters).states)


def test_sample_and_info(run):
    TRUTH.save("model.json")
    run("sample model.json -n 500 --seed 3 --with-states -o drawn.csv")
    assert_array_equal(pd.read_csv("drawn.csv")["state"], TRUTH.sample(500, 3).states)
    assert "min_duration: 4\ndurations: Poisson" in run("info model.json").out


def test_learn_goes_on_from_its_checkpoint(run):
    y = written(20_000)
    lines = Path("y.csv").read_text().splitlines(keepends=True)
    flags = "-k 2 --durations poisson --min-duration 4 --checkpoint run.json -o model.json"
    for count in (12_000, len(lines)):
        Path("y.csv").write_text("".join(lines[:count]))
        run(f"learn y.csv {flags}")
    estimator = hf.RecursiveEstimator(2, durations="poisson", min_duration=4)
    estimator.update(y)
    assert_allclose(hf.load("model.json").parameters, estimator.model.parameters, rtol=1e-12)
    assert "--min-duration is 5" in run(f"learn y.csv {flags} --min-duration 5").err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--min-duration 0", "not a whole number from 1"),
        ("--min-duration 2,3,4", "needs one number, or 2"),
        ("--durations gamma", "invalid choice"),
        ("--min-duration 3 --on transition=y", "cannot be combined"),
    ],
)
def test_bad_options(run, capsys, flags, message):
    with pytest.raises(SystemExit):
        run(f"fit y.csv -k 2 {flags}")
    assert message in capsys.readouterr().err
