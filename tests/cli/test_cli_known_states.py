"""--known-states, and models whose states have names."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hmmfast as hf

TRUTH = hf.HMM([[0.9, 0.1], [0.2, 0.8]], hf.Gaussian([2, 0], 1), state_names=["awake", "deep, slow"])


def nights(labels=TRUTH.state_names, share=0.3):
    y, states = TRUTH.sample(600, 0)
    stage = pd.Series(np.array(labels, object)[states]).where(np.random.default_rng(1).random(600) < share)
    return pd.DataFrame({"night": np.arange(600) // 200, "stage": stage, "y": y.round(4), "x": np.cos(np.arange(600))})


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("labels", [TRUTH.state_names, (0, 1), (7, 3)])
@pytest.mark.parametrize("flags", ["", "--on means=x -k 2"])
def test_results_match_the_library(run, batching, suffix, labels, flags):
    frame = nights(labels).infer_objects()
    frame.to_csv("y.csv", index=False)
    frame.to_parquet("y.parquet")
    keywords = {"known_states": "stage", "by": "night"}
    model = hf.fit(frame, family={"y": "gaussian"}, on={"means": ["x"]} if flags else None, **keywords).model
    data = f"y.{suffix} --by night --known-states Stage"
    assert run(f"segment {data} -c y {flags} --steps -o path.csv --posteriors laws.csv --save-model model.json")[0] == 0
    saved = hf.load("model.json")
    assert saved.state_names == model.state_names
    assert_allclose(saved.parameters, model.parameters, rtol=1e-6)
    assert list(pd.read_csv("path.csv")["state"]) == list(model.viterbi(frame, **keywords).to_frame()["state"])
    laws = model.smooth(frame, **keywords).to_frame().drop(columns="sequence")
    assert_allclose(pd.read_csv("laws.csv")[laws.columns], laws, atol=1e-6)
    run(f"decode model.json {data} --steps -o again.csv")
    assert Path("again.csv").read_text() == Path("path.csv").read_text()
    run(f"decode model.json y.{suffix} --by night -o free.parquet")
    expected = model.viterbi(frame, by="night").segments()["state"]
    assert list(map(str, pd.read_parquet("free.parquet")["state"])) == list(map(str, expected))


def test_a_tagger(run):
    text = "word,tag,line\nthe,D,1\ndog,N,1\nbarks,V,1\na,D,2\ncat,N,2\nbarks,V,2\n"
    flags = "--family categorical --known-states tag --by line --prior 0.1 --unknown missing"
    run(f"fit tagged.csv {flags} -o tagger.json", {"tagged.csv": text})
    found = run("decode tagger.json new.csv --steps", {"new.csv": "word\na\nfox\nbarks\n"})
    assert found.out == "sequence,index,state\n0,0,D\n0,1,N\n0,2,V\n"
    assert "state_names" in run("info tagger.json").out


def test_names_stay_text_and_can_be_read_back(run):
    TRUTH.with_state_names(["=1+1", "two words"]).save("model.json")
    bins = "chr1\t0\t10\t5\nchr1\t10\t20\t-3\n"
    assert run("decode model.json y.bedGraph", {"y.bedGraph": bins}).out.splitlines()[1] == "chr1,0,10,'=1+1"
    assert run("decode model.json y.bedGraph --format bed").out.splitlines()[1] == "chr1\t10\t20\ttwo_words"
    found = run("decode model.json y.csv --known-states s --steps", {"y.csv": "y,s\n-9,'=1+1\n9,1\n9,-1\n"})
    assert found.out.splitlines()[1:] == ["0,0,'=1+1", "0,1,two words", "0,2,'=1+1"]


@pytest.mark.parametrize(
    ("command", "rows", "message"),
    [
        ("decode model.json", "1,awake\n2,asleep\n", "row 3, column 's': 'asleep' is not one of the model's states"),
        ("fit", "1,\n2,\n", "--states must say how many"),
        ("fit -k 2", "1,a\n2,b\n3,c\n", "3 labels"),
    ],
)
def test_bad_labels(run, command, rows, message):
    TRUTH.save("model.json")
    found = run(f"{command} y.csv --known-states s", {"y.csv": "y,s\n" + rows})
    assert found[0] == 1 and message in found.err
