"""Small hard inputs whose right values come from 60-digit arithmetic."""

import json
from pathlib import Path

import numpy as np
import pytest

import hmmfast as hf

CASES = {path.stem: json.loads(path.read_text()) for path in (Path(__file__).parents[1] / "cases").glob("*.json")}
ERRORS = {
    "impossible_sequence": (hf.ImpossibleSequenceError, "from index 4"),
    "negative_transition": (ValueError, r"transition\[0\]\[1\] is -0.1"),
    "symbol_negative": (ValueError, "symbol -1 at index 2"),
    "symbol_too_large": (ValueError, "symbol 2 at index 2, but the 2 symbols allowed"),
}


def expand(runs):
    values, repeats = zip(*runs, strict=True)
    is_small = all(isinstance(value, int) for value in values)
    return np.repeat(np.array(values, np.int8 if is_small else float), repeats)


def model_of(case):
    fields = dict(case["emission"])
    family = {"categorical": hf.Categorical, "gaussian": hf.Gaussian}[fields.pop("family")]
    return hf.HMM(case["transition"], family(**fields), case["initial"])


@pytest.mark.parametrize("name", sorted(name for name, case in CASES.items() if case["kind"] == "inference"))
def test_inference_case(name):
    case = CASES[name]
    y, expected = expand(case["observations"]), case["expect"]
    if "error" in expected:
        for call in ("filter", "smooth", "viterbi", "gradient", "tangent"):
            with pytest.raises(ERRORS[name][0], match=ERRORS[name][1]):
                getattr(model_of(case), call)(y)
        return
    model = model_of(case)
    assert model.log_likelihood(y) == pytest.approx(expected["log_likelihood"], rel=1e-13)
    best = model.viterbi(y, out=np.empty(len(y), np.int8))
    assert best.log_prob == pytest.approx(expected["viterbi_log_prob"], rel=1e-13)
    assert np.array_equal(best.states, expand(expected.get("viterbi_path", [[0, len(y)]])))
    posterior = model.smooth(y).posterior
    for t, law in expected["posterior_at"].items():
        np.testing.assert_allclose(posterior[int(t)], law, rtol=1e-11, atol=1e-300)
