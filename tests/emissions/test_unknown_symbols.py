"""Symbols outside the alphabet, under unknown="missing"."""

import pickle

import numpy as np
import pandas as pd
import pytest

import hmmfast as hf

STICKY = [[0.9, 0.1], [0.2, 0.8]]
PROBS = [[0.8, 0.2], [0.3, 0.7]]
WITH_A_GAP = hf.HMM(STICKY, hf.Categorical(PROBS)).log_likelihood([0, np.nan, 1])


@pytest.mark.parametrize(
    ("symbols", "y"),
    [
        ("AB", "ANB"),
        ("AB", "AéB"),
        ("AB", [0, 7, 1]),
        (["up", "down"], ["up", "left", "down"]),
        (["up", "down"], np.array(["up", "zz", "down"])),
        (["up", "down"], pd.Series(["up", "left", "down"], dtype="category")),
        ([200, 404], np.array([200, 301, 404])),
        ([200, 404], np.array([200, 0.5, 404])),
        (None, np.array([0, 2, 1], np.uint8)),
        (None, [0, -1, 1]),
    ],
)
def test_they_are_missing(symbols, y, tmp_path):
    model = hf.HMM(STICKY, hf.Categorical(PROBS, symbols, unknown="missing"))
    model.save(tmp_path / "model.json")
    copies = (
        hf.load(tmp_path / "model.json"),
        pickle.loads(pickle.dumps(model)),
        model.with_parameters(model.parameters),
    )
    assert [own.log_likelihood(y) for own in (model, *copies)] == pytest.approx([WITH_A_GAP] * 4)
    assert hf.Filter(model).update(y).filtered == pytest.approx(model.filter(y).filtered)
    estimator = hf.RecursiveEstimator(model)
    estimator.update(y)
    assert estimator.model.emission.unknown == "missing"
    with pytest.raises(ValueError, match="has symbol"):
        hf.HMM(STICKY, hf.Categorical(PROBS, symbols)).log_likelihood(y)


def test_a_fit_passes_it_on():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"word": rng.choice(["a", "b"], 80), "code": rng.integers(0, 2, 80), "x": rng.random(80)})
    family = {"word": "categorical", "code": "categorical"}
    model = hf.fit(frame, 2, family, on={"word.probs": ["x"]}, unknown="missing", restarts=0).model
    assert model.log_likelihood(pd.DataFrame({"word": ["new"], "code": [5], "x": [0.0]})) == pytest.approx(0, abs=1e-12)
    codes = hf.fit(np.ones((9, 2), int), 1, {0: "categorical", 1: "poisson"}, unknown="missing").model
    assert codes.log_likelihood([[4, 1]]) == pytest.approx(-1)
    assert hf.fit("ACNNAC", 1, symbols="AC", unknown="missing").n_observations == 4


def test_misuse_is_named():
    with pytest.raises(ValueError, match="unknown"):
        hf.Categorical(PROBS, unknown="ignore")
    with pytest.raises(ValueError, match="unknown is for the categorical family"):
        hf.fit([0.5, 1.5], 1, unknown="missing")
    with pytest.raises(ValueError, match="start model's Categorical"):
        hf.fit([0, 1], hf.HMM(STICKY, hf.Categorical(PROBS)), unknown="missing")
    with pytest.raises(ValueError, match=r"symbol 0\.5"):
        hf.HMM(STICKY, hf.Categorical(PROBS, unknown="missing")).log_likelihood([0.5])
