"""Published series that statsmodels ships with its tests. They are read from its files, without importing it."""

import ast
import functools
import importlib.util
from pathlib import Path

import numpy as np
import pandas as pd
import pytest


def _folder():
    if (found := importlib.util.find_spec("statsmodels")) is None:
        pytest.skip("statsmodels is not installed")
    return Path(found.origin).parent / "tsa" / "regime_switching" / "tests"


@functools.cache
def _lists():
    files = "test_markov_regression.py", "test_markov_autoregression.py"
    nodes = [node for file in files for node in ast.parse((_folder() / file).read_text(encoding="utf-8")).body]
    return {
        node.targets[0].id: node.value.elts
        for node in nodes
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.List)
    }


def series(*names):
    """A frame of "fedfunds", "ogap" and "inf"; or of "areturns", "mumpspc" or "rgnp"."""
    return pd.DataFrame(
        {
            name: [np.nan if isinstance(x, ast.Attribute) else ast.literal_eval(x) for x in _lists()[name]]
            for name in names
        }
    )


def results(name):
    return pd.read_csv(_folder() / "results" / f"{name}.csv")
