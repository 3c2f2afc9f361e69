"""A chain in continuous time, which is observed at uneven times."""

import copy
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._data.inputs import Input, Key, checked_keys
from hmmfast._util.checks import Floats, Integers, frozen, real_array, require
from hmmfast._util.parameters import Group, free_entries
from hmmfast._util.table import slots_of
from hmmfast.storage import Immutable
from hmmfast.transitions.driven import DrivenTransition

if TYPE_CHECKING:
    from hmmcore.transitions import driven

MAX_STATES = 64
_ROUNDING = 0.01  # of the diagonal, in a generator that was typed to a few digits


class Rates(Immutable):
    """Transitions whose matrix into step t is `exp(generator * (time[t] - time[t - 1]))`.

    Parameters
    ----------
    generator : (N, N)
        Off the diagonal, the rate of jumps from state i to state j in one unit of time; a zero is structure. Each row
        sums to zero, unless the whole diagonal is left as zeros.
    on : name or position, optional
        The column of times, in the frame or in `inputs=`. By default it is the only column of `inputs=`.
    """

    generator: Floats
    on: Key | None
    _gaps: Floats | None = None
    """An estimator's design: the mean time in each state from one observation to the next."""

    def __init__(self, generator: ArrayLike, on: Key | None = None) -> None:
        given = real_array("generator", generator, 2)
        if given.shape != (len(given), len(given)):
            raise ValueError(f"generator has shape {given.shape}, but it must be square")
        if len(given) > MAX_STATES:
            raise ValueError(f"generator has {len(given)} states, but the limit is {MAX_STATES}")
        rates = given * (1 - np.eye(len(given)))
        require(rates >= 0, "generator", given, "a rate, which cannot be negative")
        outflows = rates.sum(axis=1)
        sums = given.sum(axis=1)
        if given.diagonal().any() and (is_wrong := np.abs(sums) > _ROUNDING * outflows).any():
            raise ValueError(
                f"generator[{is_wrong.argmax()}] sums to {sums[is_wrong][0]:.6g}, but each row must sum to 0: row i "
                "has the rates out of state i, and minus their sum on the diagonal"
            )
        keys = None if on is None else checked_keys("on", on)
        if keys is not None and len(keys) != 1:
            raise ValueError(f"on is {on!r}, but it must be one column, of times")
        self._set(generator=frozen(rates - np.diag(outflows) + 0.0), on=keys and keys[0])

    def _fields(self) -> dict[str, Any]:
        return {"generator": self.generator, "on": self.on}


class RatesTransition(DrivenTransition):
    least_coefficient = 1e-300

    def __init__(self, rates: Rates) -> None:
        self._rates = rates
        self.n_states = len(rates.generator)
        self._jumps = np.maximum(rates.generator, 0)
        self._gaps = np.zeros(self.n_states) if rates._gaps is None else rates._gaps
        self._typical_gap = 1.0
        self.mean_matrix = np.eye(self.n_states) + rates.generator / (2 * self._jumps.sum(axis=1).max() or 1)

    def _kernel(self, initial: Floats) -> "driven.DrivenTransition":
        from hmmcore.transitions import rates

        return rates.RatesTransition(self.mean_matrix, initial, rates.Generator(self.coefficients()))

    def stored(self) -> Rates:
        return self._rates

    def sources(self, is_stationary: bool) -> tuple[Input, ...]:
        on = self._rates.on
        time = Input(0 if on is None else on, "always", of_all=int(on is None), is_time=True)
        return time, time._replace(lag=1)

    def mean_stays(self) -> Floats:
        with np.errstate(divide="ignore"):
            return 1 / self._jumps.sum(axis=1)

    def parameter_groups(self) -> list[Group]:
        return [free_entries("generator", slots_of(self._jumps, self.n_states), self._jumps > 0)]

    def coefficients(self) -> Floats:
        return np.vstack([self._jumps.T, self._gaps])

    def with_coefficients(self, coefficients: Floats) -> Self:
        rates = Rates(coefficients[:-1].T, self._rates.on)
        rates._set(_gaps=coefficients[-1].copy())
        return type(self)(rates)

    def scaled_for(self, inputs: Floats) -> Self:
        gaps = inputs[:, 0] - inputs[:, 1]
        scaled = copy.copy(self)
        scaled._typical_gap = float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 1.0
        return scaled

    def coefficients_for(self, matrix: Floats) -> Floats:
        """As if there were at most one jump in a gap."""
        moves = matrix * (1 - np.eye(len(matrix)))
        leaving = moves.sum(axis=1, keepdims=True).clip(1e-12, 0.9)
        jumps = moves * (-np.log1p(-leaving) / leaving / self._typical_gap)
        return np.vstack([jumps.T, np.full(len(matrix), self._typical_gap)])

    def renumbered(self, coefficients: Floats, order: Integers) -> Floats:
        return coefficients[np.append(order, -1)][:, order]

    def steadied(self, coefficients: Floats, matrix: Floats, visits: Floats) -> Floats:
        """A jump that has not been seen gets a tenth of one."""
        least = 0.1 / (visits * coefficients[-1])
        jumps = coefficients[:-1]
        return np.vstack([np.where(jumps > 0, np.maximum(jumps, least), 0), coefficients[-1]])
