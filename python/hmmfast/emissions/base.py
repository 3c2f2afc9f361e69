"""What a model asks of an emission family."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from hmmcore.emissions.base import Emission as Kernel
from hmmfast._checks import Floats, Integers
from hmmfast._parameters import Group
from hmmfast._sequences import as_numbers
from hmmfast.storage import Immutable

if TYPE_CHECKING:
    from hmmfast.learning.families import Family


class Emission(Immutable):
    """The law of an observation given the state. Immutable.

    A family's *raw* numbers are a (K, N) table, K for each state, in the order that its kernel holds them.
    """

    n_states: int | None
    """None if any number will do."""
    _splits_text = False
    _n_lags = 0

    def _family(self, sample: Floats) -> "Family":
        """What the estimators need to know about this family, given a sample of the data."""
        raise NotImplementedError

    def _kernel(self, n_states: int) -> Kernel:
        raise NotImplementedError

    def _encode(self, y: Any, name: str) -> NDArray[Any]:
        return as_numbers(y, name)

    def _is_invalid(self, values: Floats) -> NDArray[np.bool_]:
        """Which entries of (T, D) observations the family cannot take. Missing ones are valid."""
        raise NotImplementedError

    def _complaint(self, value: str, place: str) -> str:
        raise NotImplementedError

    def _raw(self) -> Floats:
        raise NotImplementedError

    def _with_raw(self, raw: Floats) -> Self:
        raise NotImplementedError

    def _groups(self) -> list[Group]:
        raise NotImplementedError

    def _raw_gradient(self, statistics: Floats) -> Floats:
        """d log L / d raw, from the kernel's expected sufficient statistics."""
        raise NotImplementedError

    def _moments(self) -> tuple[Floats, Floats]:
        """The mean and the variance in each state, both (N,) or (N, D)."""
        raise TypeError(f"{type(self).__name__} emissions have no law of the observations")

    def _log_tails(self, values: Floats) -> tuple[Floats, Floats]:
        """For (T, 1, D) values, the (T, N, D) log-probabilities of less and of more, each with half of equality."""
        raise TypeError(f"{type(self).__name__} emissions have no law of the observations")

    def _sample(self, states: NDArray[np.int32], rng: "np.random.Generator") -> NDArray[Any]:
        raise NotImplementedError


def slots_of(values: Floats, first_row: int = 0) -> Integers:
    """The raw slot of each entry of an (N,) or (N, K) array whose transpose starts at this row of the table."""
    return np.arange(values.size).reshape(values.shape[::-1]).T + first_row * len(values)


def ratio(numerator: Floats, denominator: Floats) -> Floats:
    """Zero where the denominator is."""
    return np.divide(numerator, denominator, out=np.zeros(numerator.shape), where=denominator > 0)
