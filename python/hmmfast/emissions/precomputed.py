"""Log-densities that another package has computed."""

from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from hmmcore.emissions import precomputed
from hmmfast._checks import Floats
from hmmfast._parameters import Group
from hmmfast.emissions.base import Emission


class Precomputed(Emission):
    """The observations are the (T, N) log-densities themselves. -inf rules a state out; a row of NaN is missing."""

    n_states = None

    def __init__(self) -> None:
        """Without this, Python would accept any argument, since Emission defines __new__."""

    def _fields(self) -> dict[str, Any]:
        return {}

    def _kernel(self, n_states: int) -> precomputed.Precomputed:
        return precomputed.Precomputed(n_states)

    def _is_invalid(self, values: Floats) -> NDArray[np.bool_]:
        missing = np.isnan(values)
        return (values == np.inf) | (missing & ~missing.all(axis=1, keepdims=True))

    def _complaint(self, value: str, place: str) -> str:
        return f"y has {value} at {place}, but a log-density must be finite or -inf (a whole row of NaN is missing)"

    def _raw(self) -> Floats:
        return np.empty((0, 0))

    def _with_raw(self, raw: Floats) -> Self:
        return self

    def _groups(self) -> list[Group]:
        return []

    def _raw_gradient(self, statistics: Floats) -> Floats:
        return statistics

    def _sample(self, states: NDArray[np.int32], rng: "np.random.Generator") -> NoReturn:
        raise TypeError("a model with Precomputed emissions has no law of the observations to sample from")
