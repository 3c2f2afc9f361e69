import json
import os
import pickle

import numpy as np
import pytest

import hmmfast as hf
from models import FAMILIES, PAPER, example

MODELS = [example(family, 7, 1, "banded")[0] for family in FAMILIES] + [
    hf.HMM([[0.333] * 3] * 3, hf.Gaussian([[0.1, 2], [3, 4], [5, 1e-300]], 1 / 3)),
    hf.HMM(PAPER.transition, hf.Categorical(PAPER.emission.probs, "αβγ")),
    hf.HMM(PAPER.transition, hf.Categorical(PAPER.emission.probs, ["1", 1, 2.5])),
]


@pytest.mark.parametrize("model", MODELS)
def test_round_trips_are_exact(model, tmp_path):
    model.save(tmp_path / "model.json")
    for copy in (hf.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert repr(copy) == repr(model) and copy.parameter_names == model.parameter_names
        for name in ("transition", "initial", "parameters"):
            np.testing.assert_array_equal(getattr(copy, name), getattr(model, name))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 99}, "format version is 99"),
        ({"format": "other"}, "not written by hmmfast"),
        ({"type": "os.system"}, "'os.system' is not a type"),
        ({"transition": [[2, -1], [0, 1]]}, r"transition\[0\]\[1\] is -1"),
        ({"emission": 3}, "emission must be"),
        ({"type": "Filter"}, "the field 'model' is missing"),
    ],
)
def test_a_damaged_file_is_refused(change, message, tmp_path):
    path = tmp_path / "model.json"
    PAPER.save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ValueError, match=f"cannot load .*model.json: .*{message}"):
        hf.load(path)


@pytest.mark.parametrize("content", [b"", b'{"format": "hmmf', pickle.dumps(PAPER), b"[" * 100_000])
def test_a_file_that_is_not_json_is_refused(content, tmp_path):
    (tmp_path / "model.json").write_bytes(content)
    with pytest.raises(ValueError, match="cannot load"):
        hf.load(tmp_path / "model.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_again_by_an_editor(encoding, tmp_path):
    path = tmp_path / "model.json"
    PAPER.save(path)
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2, sort_keys=True), encoding, newline="\r\n")
    np.testing.assert_array_equal(hf.load(path).parameters, PAPER.parameters)


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    PAPER.save(tmp_path / "model.json")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space left"):
        MODELS[1].save(tmp_path / "model.json")
    assert os.listdir(tmp_path) == ["model.json"]
    np.testing.assert_array_equal(hf.load(tmp_path / "model.json").parameters, PAPER.parameters)
