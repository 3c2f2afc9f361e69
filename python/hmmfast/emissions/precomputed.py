"""Log-densities that another package has computed."""

from typing import Any

import numpy as np

from hmmcore.emissions import precomputed
from hmmfast._util.arrays import Mask
from hmmfast._util.checks import Floats
from hmmfast.emissions.family import Family


class Precomputed(Family):
    """The observations are the (T, N) log-densities themselves. -inf rules a state out; a row of NaN is missing."""

    n_states = None

    def __init__(self) -> None:
        pass  # without this, Python would accept any argument, since Family defines __new__

    def _fields(self) -> dict[str, Any]:
        return {}

    def kernel(self, n_states: int) -> precomputed.Precomputed:
        return precomputed.Precomputed(n_states)

    def is_invalid(self, values: Floats) -> Mask:
        missing = np.isnan(values)
        return (values == np.inf) | (missing & ~missing.all(axis=1, keepdims=True))

    def complaint(self, value: str, place: str) -> str:
        return f"y has {value} at {place}, but a log-density must be finite or -inf (a whole row of NaN is missing)"
