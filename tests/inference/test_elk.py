"""Four elk tracks, under the model that the R package moveHMM fits to them."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import hmmfast as hf
from own_families import ZeroInflatedGamma


@pytest.fixture(scope="module")
def elk(data_folder):
    tracks = pd.read_csv(data_folder / "elk_steps.csv")
    stored = json.loads((data_folder / "elk_mle_2state.json").read_text())
    headings, concentrations = stored["anglePar"]
    emission = hf.Independent(
        ZeroInflatedGamma(*stored["stepPar"]), hf.Distribution(stats.vonmises, kappa=concentrations, loc=headings)
    )
    return tracks, tracks.groupby("ID", sort=False).size().to_numpy(), emission, stored


def test_the_likelihood_at_the_stored_parameters(elk):
    tracks, lengths, emission, stored = elk
    intercepts, slopes = stored["beta"]
    leaving = special.expit(intercepts + np.outer(tracks.dist_water_std, slopes))[:, :, None]
    transitions = np.where(np.eye(2), 1 - leaving, leaving)
    model = hf.HMM(transitions.mean(axis=0), emission, stored["delta"], columns=["step", "angle"])
    assert -model.log_likelihood(tracks, lengths, transitions=transitions) == pytest.approx(1887.47509, abs=1e-5)


def test_a_fit_without_the_covariate_is_the_same_from_a_rough_start(elk):
    tracks, lengths, emission, _ = elk
    rough = hf.Independent(
        ZeroInflatedGamma([0.1, 1], [0.1, 1], [0.1, 0.05]), hf.Distribution(stats.vonmises, kappa=[1, 1], loc=[-3, 0])
    )
    near, far = (
        hf.fit(tracks[["step", "angle"]], hf.HMM([[0.8, 0.2], [0.2, 0.8]], start), lengths=lengths)
        for start in (emission, rough)
    )
    assert near.converged and far.converged
    assert far.log_likelihood == pytest.approx(near.log_likelihood, abs=1e-5)
    assert np.abs(far.model.gradient(tracks, lengths) * np.minimum(far.standard_errors(), 1e-6)).max() < 1e-3
