"""Published and independently computed results on public data sets."""

import numpy as np
import pandas as pd
import pytest

import hmmfast as hf
import reference
import shipped_series


def test_phage_segments(phage):
    probs = [[0.27, 0.21, 0.20, 0.32], [0.25, 0.25, 0.30, 0.20]]
    model = hf.HMM([[0.999, 0.001], [0.001, 0.999]], hf.Categorical(probs, symbols="ACGT"), initial=[0.5, 0.5])
    best = model.viterbi(phage)
    assert model.log_likelihood(phage) == pytest.approx(-66696.640667, abs=1e-6)
    assert best.log_prob == pytest.approx(-66737.818431, abs=1e-6)
    assert best.segments().start.tolist() == [0, 176, 22499, 31531, 33186, 38365, 46403]


def test_stata_probabilities():
    rates = shipped_series.series("fedfunds").fedfunds
    stata = shipped_series.results("results_predict_fedfunds")
    model = hf.HMM([[0.9820939, 0.0179061], [0.0503587, 0.9496413]], hf.Gaussian([3.70877, 9.556793], 2.107562**2))
    forward = model.filter(rates)
    assert forward.log_likelihood == pytest.approx(-508.63592, abs=1e-5)
    for law, name in ((forward.predicted, "p"), (forward.filtered, "f"), (model.smooth(rates).posterior, "sm")):
        np.testing.assert_allclose(law, stata[[f"const_{name}1", f"const_{name}2"]], atol=2e-6)


@pytest.mark.parametrize(
    ("line", "log_likelihood", "gains", "losses"),
    [("05296", 1916.9635, {10, 23}, {11}), ("13330", 1719.6324, {1}, {4})],
)
def test_coriell_copy_numbers(data_folder, line, log_likelihood, gains, losses):
    clones = pd.read_csv(data_folder / "coriell.csv").dropna(subset=f"Coriell.{line}")
    model = hf.HMM(1e-6 + (1 - 3e-6) * np.eye(3), hf.Gaussian([-0.7, 0, 0.55], 0.01), initial=[0.05, 0.9, 0.05])
    chromosomes = [ratios for _, ratios in clones.groupby("Chromosome")[f"Coriell.{line}"]]
    states = model.viterbi(chromosomes).states
    assert model.log_likelihood(chromosomes) == pytest.approx(log_likelihood, abs=1e-4)
    np.testing.assert_array_equal(states, np.concatenate([reference.viterbi(model, y) for y in chromosomes]))
    # A lone outlying clone is a segment too, but not a change in copy number.
    changes = pd.crosstab(clones.Chromosome, states) > 1
    assert (set(changes.index[changes[2]]), set(changes.index[changes[0]])) == (gains, losses)
