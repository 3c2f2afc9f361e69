"""Files that a release saved open whole, in every instruction set, and go on to give what they gave then."""

import json
from pathlib import Path

import numpy as np
import pytest

import hmmfast as hf
from hardening.damage import used
from hmmfast.storage import FORMAT_VERSION, SAVED_TYPES, dumps

FORMATS = Path(__file__).parents[1] / "formats"
FILES = sorted(FORMATS.glob("version_*/*.saved.json"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.name}")
def test_a_saved_file_opens_and_resumes(file):
    sequel = json.loads(file.with_name(file.name.replace(".saved", ".sequel")).read_text())
    y = sequel["y"] if isinstance(sequel["y"], str) else np.array(sequel["y"])
    subject, document = hf.load(file), json.loads(file.read_text())
    if document["version"] == FORMAT_VERSION:
        assert json.loads(dumps(subject)) == document
    for result, expected in zip(used(subject, y), sequel["results"], strict=True):
        np.testing.assert_allclose(np.ravel(result), expected, rtol=1e-7, atol=1e-9)


def test_every_class_that_can_be_saved_has_a_file():
    text = "".join(file.read_text() for file in FORMATS.glob(f"version_{FORMAT_VERSION}/*.saved.json"))
    assert [name for name in SAVED_TYPES if f'"type": "{name}"' not in text] == []
