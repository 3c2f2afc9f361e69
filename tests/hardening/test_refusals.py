"""A request that cannot fit is refused before anything of its size is made, and docs/limits.md says where."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from calls import GRID, LINEAR
from scipy import sparse

import hmmfast as hf
from hmmfast import continuous as ct
from hmmfast._data.symbols import MAX_SYMBOLS
from hmmfast._util import checks
from models import PAPER, example

HUGE, LONG = 2**40, np.broadcast_to(0.0, 2**40)
WIDE, Y = example("gaussian", 100, 3)
EVEN = hf.HMM(np.full((100, 100), 0.01), WIDE.emission)
MANY_SYMBOLS = [0, 1, HUGE, 0]

REQUESTS = {
    "dense states": (lambda: hf.HMM(np.broadcast_to(1e-6, (10**6, 10**6)), hf.Precomputed()), "limit is 16384"),
    "sparse states": (lambda: hf.HMM(sparse.coo_array((10**9, 10**9)), hf.Precomputed()), "limit"),
    "one long row": (lambda: hf.HMM(np.broadcast_to(0.0, (1, HUGE)), hf.Precomputed()), "over the limit"),
    "means": (lambda: hf.Gaussian(LONG, 1), "means .* over the limit"),
    "states to fit": (lambda: hf.fit(Y, HUGE), "at most 1024"),
    "states to select": (lambda: hf.select(Y, [HUGE]), "at most 1024"),
    "states to learn": (lambda: hf.RecursiveEstimator(HUGE), "at most 1024"),
    "cells": (lambda: ct.GridModel(GRID.log_transition, GRID.log_observation, (0, 1), points=HUGE), "at most 16383"),
    "tangent": (lambda: WIDE.tangent(LONG[:100_000]), "derivative .* over the limit"),
    "newton": (lambda: hf.RecursiveEstimator(WIDE, method="newton"), "at most 8,192 parameters"),
    "diagnose": (lambda: hf.diagnose(WIDE), "at most 8,192 parameters"),
    "standard errors": (lambda: hf.RecursiveEstimator(EVEN).standard_errors(), "at most 8,192 parameters"),
    "sample": (lambda: PAPER.sample(HUGE), "over the limit"),
    "continuous sample": (lambda: LINEAR["normal"].sample(HUGE), "over the limit"),
    "paths": (lambda: PAPER.sample_paths([0], HUGE), "over the limit"),
    "forecast": (lambda: hf.Filter(PAPER).forecast(HUGE), "over the limit"),
    "continuous path": (lambda: LINEAR["normal"].viterbi(LONG), "over the limit"),
    "symbol": (lambda: PAPER.viterbi(MANY_SYMBOLS), f"symbol {HUGE} at index 2"),
    "symbols to fit": (lambda: hf.fit(np.arange(2 * MAX_SYMBOLS), 2, "categorical"), "different symbols"),
    "symbol to fit from a model": (lambda: hf.fit(MANY_SYMBOLS, PAPER), f"symbol {HUGE} at index 2"),
    "symbols to learn": (lambda: hf.RecursiveEstimator(2, "categorical").update(np.arange(2 * MAX_SYMBOLS)), "limit"),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_a_huge_request_is_refused(name):
    request, message = REQUESTS[name]
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            request()
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_an_empty_alphabet_is_refused():
    with pytest.raises(ValueError, match="symbols is empty"):
        hf.RecursiveEstimator(2, symbols=[]).update([0, 1])


def test_the_manual_states_the_limits():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text(encoding="utf-8")
    for limit in MAX_SYMBOLS, *(value for name, value in vars(checks).items() if name.startswith("MAX_")):
        assert f"| {limit:,} " in page
