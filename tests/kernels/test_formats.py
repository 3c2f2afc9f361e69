"""Files and pickles that a release saved open whole, in every instruction set, and go on to give what they gave."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hmmfast as hf
from formats.write import GAPPY
from hardening.damage import LAGGED, used
from hmmfast.loading import SAVED_TYPES
from hmmfast.storage import FORMAT_VERSION, dumps

FORMATS = Path(__file__).parents[1] / "formats"
FILES = sorted(FORMATS.glob("version_*/*.saved.json"))
PICKLES = sorted(FORMATS.glob("version_*/*.saved.pickle"))


def label(file):
    return f"{file.parent.name}/{file.name}"


def keeps(new, old):
    """Whether every field that was saved is still there. A field that was empty may have been filled in."""
    if isinstance(old, dict):
        return all(name in new and keeps(new[name], value) for name, value in old.items())
    return new == old or old == []


@pytest.mark.parametrize("file", FILES, ids=label)
def test_a_file_opens_whole(file):
    again, document = json.loads(dumps(hf.load(file))), json.loads(file.read_text())
    if document["version"] == FORMAT_VERSION:
        assert again == document
    if document["version"] == 1 and "in_a_gap" in file.name:
        del document["recent"]  # a lag that is missing is no longer stored; the sequel shows that nothing is lost
    assert keeps(again, document | {"version": FORMAT_VERSION})


@pytest.mark.parametrize("file", FILES + PICKLES, ids=label)
def test_it_goes_on_as_it_did(file):
    sequel = json.loads(file.with_name(file.name.partition(".")[0] + ".sequel.json").read_text())
    y = {str: str, list: np.array, dict: pd.DataFrame}[type(sequel["y"])](sequel["y"])
    subject = hf.load(file) if file.suffix == ".json" else pickle.loads(file.read_bytes())
    results = list(zip(used(subject, y), sequel["results"], strict=True))
    if getattr(subject, "is_warming_up", False):
        del results[-1]  # the model, which is not in the file: it is a batch fit to the buffer that is
    if label(file).startswith("version_1/smoother_in_a_gap"):  # the six steps around the gap now sum over it
        laws, expected = results[0]
        np.testing.assert_allclose(laws[:6], LAGGED.smooth(GAPPY, lag=3).posterior[27:33], atol=1e-5)
        results[0] = laws[6:], expected[12:]
    for result, expected in results:
        np.testing.assert_allclose(np.ravel(result), expected, rtol=1e-7, atol=1e-9)


def test_every_class_that_can_be_saved_has_a_file():
    text = "".join(file.read_text() for file in FILES)
    assert [name for name in SAVED_TYPES if f'"type": "{name}"' not in text] == []
