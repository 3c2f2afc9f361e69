"""A damaged file is a ValueError, or loads as something that works. Nothing in a file is run."""

import json
import pickle
import subprocess
import sys

import damage
import pytest

import hmmfast as hf
from hmmfast.storage import dumps


@pytest.fixture(scope="module")
def fuzzed():
    return subprocess.run([sys.executable, damage.__file__, "11", "300"], capture_output=True, text=True, timeout=900)


def test_no_damage_crashes_the_interpreter(fuzzed):
    assert fuzzed.returncode == 0 and fuzzed.stderr.count("\n") > 2500, fuzzed.stderr[-3000:]


@pytest.mark.parametrize("name", damage.SUBJECTS)
def test_a_damaged_file_is_refused_or_works(name, fuzzed):
    faults = [line for line in fuzzed.stdout.splitlines() if line.startswith(f"{name}:")]
    assert not faults


@pytest.mark.parametrize(
    ("name", "path", "value", "message"),
    [
        ("gaussian", ["type"], None, "no model or stream"),
        ("gaussian", ["transition"], {"shape": [2**40, 2**40]}, "transition must hold real numbers"),
        ("sparse", ["transition", "starts"], [0, 2**30, 0, 0], "starts"),
        ("sparse", ["transition", "columns", 0], 2**40, "must be < 3"),
        ("sparse", ["transition", "columns", 0], 0.5, "whole numbers"),
        ("unfitted", ["settings", "start"], 2**40, "at most 1024"),
        ("unfitted", ["columns"], [2**40], r"values has shape \(10,\)"),
        ("decoder", ["state", "counters", 0], 2**40, "not consistent"),
        ("decoder", ["state", "counters", 3], 2**40, "not consistent"),
        ("bracketed tail", ["tail", "due"], 2**40, "due is 1099511627776"),
        ("bracketed tail", ["tail", "n_settled"], 2**40, "n_settled is 1099511627776"),
        ("exact tail", ["tail", "curve", 3], 0, "not those of a decoder"),
        ("filter", ["n_seen"], 2**70, "n_seen is"),
        ("smoother", ["predicted", 0, 0], 1e308, "predicted is not"),
        ("smoother", ["observations", 2, 0], float("-inf"), "-inf"),
        ("smoother with inputs", ["observations", 2, 0], float("-inf"), "-inf"),
        ("newton", ["names"], [7], "must be a string"),
        ("unfitted", ["n_missing"], [], "n_missing is empty"),
        ("unfitted", ["buffer", "values", 0], 1e308, "values up to"),
        ("unfitted", ["buffer", "starts"], [2**40], r"starts\[0\] is"),
        ("warming up", ["fitted", "visits", 0], -1, r"visits\[0\] is -1"),
        ("warming up", ["labels", 0], None, "a label must be"),
    ],
)
def test_an_absurd_declaration_is_refused(name, path, value, message, tmp_path):
    make, y = damage.SUBJECTS[name]
    subject = make()
    if hasattr(subject, "update"):
        subject.update(y[:30])
    (tmp_path / "saved.json").write_bytes(damage.changed(dumps(subject), path, value))
    with pytest.raises(ValueError, match=f"cannot load .*{message}"):
        hf.load(tmp_path / "saved.json")


def test_nothing_that_a_file_names_is_imported_or_run(tmp_path, monkeypatch):
    marker, file = tmp_path / "ran", tmp_path / "saved.json"
    (tmp_path / "planted.py").write_text(f"open({str(marker)!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)

    class Planted:
        def __reduce__(self):
            return marker.touch, ()

    header = {"format": "hmmfast", "version": 1}
    contents = [json.dumps(header | {"type": name}).encode() for name in ("planted", "planted.HMM", "ParametricHMM")]
    for content in *contents, pickle.dumps(Planted()):
        file.write_bytes(content)
        with pytest.raises(ValueError, match="cannot load"):
            hf.load(file)
    assert not marker.exists() and "planted" not in sys.modules
