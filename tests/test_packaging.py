"""What a release and other platforms rely on."""

import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest

import hmmfast as hf
from hmmcore.base.cpu import instruction_sets


def test_the_citation_names_this_version():
    citation = (Path(__file__).parents[1] / "CITATION.cff").read_text(encoding="utf-8")
    assert re.findall(r"^version: (.*)", citation, re.MULTILINE) == [hf.info().version]


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="reads Linux's list of features")
def test_the_instruction_sets_are_those_that_linux_reports():
    features = set(Path("/proc/cpuinfo").read_text().split())
    needs = {"baseline": "", "avx2": "avx2 fma", "avx512": "avx2 fma avx512f avx512dq avx512vl avx512bw"}
    assert instruction_sets() == [name for name in needs if features.issuperset(needs[name].split())]


SMALL_STACKS = """
import threading
import numpy as np
import hmmfast as hf

threading.stack_size(128 * 1024)
for n in (2, 9, 40):
    for emission in (hf.Gaussian(np.arange(n), 1.0), hf.Poisson(3000.0 * np.arange(1, n + 1))):
        model = hf.HMM(0.9 * np.eye(n) + 0.1 / n, emission)
        y = model.sample(40_000, rng=0).observations
        np.testing.assert_array_equal(model.viterbi(y, workers=4).states, model.viterbi(y, workers=1).states)
        np.testing.assert_array_equal(model.gradient(y, workers=4), model.gradient(y, workers=1))
"""


def test_the_kernels_fit_in_the_thread_stacks_of_musl():
    finished = subprocess.run([sys.executable, "-c", SMALL_STACKS], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
