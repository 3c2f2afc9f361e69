"""librosa's decoders give the same paths, types and errors on the backend."""

import inspect

import librosa
import numpy as np
import pytest
from accel_support import compare
from librosa import sequence

from hmmfast import accel

CAN_PRUNE = "transition_min_prob" in inspect.signature(sequence.viterbi).parameters


@pytest.fixture(autouse=True, scope="module")
def _without_numba():
    """The host's kernel as plain Python, since compiling it for each type and layout takes seconds."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sequence, "_viterbi", sequence._viterbi.py_func)
        yield


def tracking(n_bins, n_steps, dtype=float):
    """Voiced and unvoiced bins that move within a band, with mostly zero and often equal probabilities."""
    rng = np.random.default_rng(n_bins)
    transition = np.kron(sequence.transition_loop(2, 0.99), sequence.transition_local(n_bins, 5, window="triangle"))
    prob = rng.random((2 * n_bins, n_steps)) * (rng.random((2 * n_bins, n_steps)) < 0.1)
    prob[n_bins:] = 0.01
    return (prob / prob.sum(axis=0)).astype(dtype), transition.astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("decode", [sequence.viterbi, sequence.viterbi_discriminative])
@pytest.mark.parametrize(("n_bins", "n_steps"), [(5, 1), (5, 200), (40, 30)])
def test_paths_match_exactly(decode, n_bins, n_steps, dtype):
    prob, transition = tracking(n_bins, n_steps, dtype)
    p_init = np.full(2 * n_bins, 0.5 / n_bins, dtype)
    for options in ({}, {"p_init": p_init}, *[{"transition_min_prob": 0.003}] * CAN_PRUNE):
        for data in (prob, np.stack([prob, prob[::-1]])):
            _, usage = compare(lambda d=data, o=options: decode(d, transition, return_logp=True, **o), 1e-13)
            assert usage["_viterbi"] == (data.ndim - 1, 0)


def test_ties_go_the_way_of_the_host():
    flat, transition = np.full((2, 2), 0.5), np.array([[0.25, 0.75], [0.75, 0.25]])
    assert compare(lambda: sequence.viterbi(flat, transition))[0].tolist() == [1, 0]
    prob = np.random.default_rng(0).integers(5, size=(3, 300)) / 4
    assert compare(lambda: sequence.viterbi_binary(prob, transition, return_logp=True))[1]["_viterbi"] == (3, 0)


def test_odd_input_gets_the_same_answer_or_error():
    prob, transition = tracking(5, 20)
    for data in (prob[:, :0], np.where(np.arange(20) == 3, np.nan, prob), prob[:3], prob - 1, (prob > 0.1).astype(int)):
        compare(lambda data=data: sequence.viterbi(data, transition, return_logp=True))
    if CAN_PRUNE:
        error, _ = compare(lambda: sequence.viterbi(prob, transition, transition_min_prob=0.9))
        assert isinstance(error, librosa.ParameterError)


def test_an_unknown_version_is_left_alone(monkeypatch):
    monkeypatch.setattr(librosa, "__version__", "1.10.0")
    kernel = sequence._viterbi
    with pytest.warns(RuntimeWarning, match="leaves librosa 1.10.0 alone"):
        accel.install()
    status, found = accel.status(), sequence._viterbi
    accel.uninstall()
    assert found is kernel and "librosa" in status.skipped


def test_pyin_matches():
    time = np.arange(4000) / 8000
    audio = np.sin(2 * np.pi * 220 * time * (1 + 0.2 * time)) * (time < 0.3)
    options = {"sr": 8000, "fmin": 150, "fmax": 400, "frame_length": 256, "resolution": 0.5}
    (_, is_voiced, _), usage = compare(lambda: librosa.pyin(audio, **options))
    assert usage["_viterbi"] == (1, 0) and is_voiced.any() and not is_voiced.all()
