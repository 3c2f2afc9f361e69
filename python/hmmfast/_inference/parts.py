"""A model's numbers and kernels, and how its parameters move them."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from hmmcore.base.types import Jacobian
from hmmcore.emissions.base import Emission as Kernel
from hmmfast._data.past import has_gaps
from hmmfast._data.sequences import Sequences
from hmmfast._util.arrays import ratio
from hmmfast._util.checks import Floats, check_size
from hmmfast._util.parameters import Parameters
from hmmfast._util.table import joined
from hmmfast.emissions.densities import Densities, densities_of
from hmmfast.emissions.family import Family
from hmmfast.transitions.base import Transition
from hmmfast.transitions.stationary import stationary_sensitivity


class Expectations(NamedTuple):
    """The results of Baum-Welch's E-step."""

    log_likelihood: float
    transition_gradient: Floats
    """(N, N): d log L / dQ. Times Q, it is the expected number of each transition."""
    first_states: Floats
    """(N,): the expected number of sequences that begin in each state."""
    statistics: Floats
    """The emission kernel's expected sufficient statistics, with a column for each state."""

    def visits(self, transition: Floats) -> Floats:
        """The expected visits to each state, then the number of sequences."""
        arrivals = (self.transition_gradient * transition).sum(axis=0)
        return np.append(arrivals + self.first_states, self.first_states.sum())


class ModelParts:
    """With `is_stationary`, `initial` is the chain's stationary law, and so moves with the transitions."""

    def __init__(
        self,
        transition: Transition,
        family: Family,
        initial: Floats,
        is_stationary: bool,
        densities: Densities | None = None,
    ) -> None:
        self.transition = transition
        self.family = family
        self.initial = initial
        self.is_stationary = is_stationary
        self.n_states = transition.n_states
        self.n_lags = family.n_lags
        self.chain = transition.kernel(initial)
        self.densities = densities or densities_of(family, self.n_states)
        self.kernel = self.densities.kernel

    def new_kernel(self) -> Kernel:
        """Of the emission, for a caller that will change it. `kernel` is shared between threads."""
        return densities_of(self.family, self.n_states).kernel

    def has_gaps(self, data: Sequences) -> bool:
        """Whether some step lacks a lag, or will. Without lags, a missing value needs no special care."""
        return has_gaps(data.values, self.n_lags)

    def table(self) -> Floats:
        """A new copy of the parameter table."""
        return joined(self.transition.table(), self.family.table().reshape(-1, self.n_states), self.initial)

    @cached_property
    def parameters(self) -> Parameters:
        first_emitted = self.transition.table().size
        emitted = [group.shifted(first_emitted) for group in self.family.parameter_groups()]
        return Parameters(self.transition.parameter_groups() + emitted, self.table().ravel())

    def _stationary_sensitivity(self) -> Floats:
        return stationary_sensitivity(self.transition.table(), self.initial)

    def jacobian(self) -> Jacobian:
        """d table / d parameters as rows, columns and values; then d log initial / d parameters, (N, r)."""
        rows, columns, values = self.parameters.jacobian()
        n = self.n_states
        r = len(self.parameters.theta)
        check_size("the derivative of the filter", (n, r))
        start = np.zeros((n, r))
        if self.is_stationary:
            moves = rows < n * n
            source, target = np.divmod(rows[moves], n)
            np.add.at(start, (target, columns[moves]), self.initial[source] * values[moves])
            start = self._stationary_sensitivity().T @ start
        first_in_use = 0 if self.transition.moves_with_table else np.searchsorted(rows, n * n)
        return rows[first_in_use:], columns[first_in_use:], values[first_in_use:], start

    def table_gradient(self, expected: Expectations) -> Floats:
        """d log L / d table, by Fisher's identity."""
        transition = expected.transition_gradient
        initial = ratio(expected.first_states, self.initial)
        if self.is_stationary:
            transition = transition + np.outer(self.initial, self._stationary_sensitivity() @ expected.first_states)
            initial = np.zeros(self.n_states)
        return joined(transition, self.family.table_gradient(expected.statistics), initial)

    def gradient(self, expected: Expectations) -> Floats:
        """d log L / d parameters."""
        return self.parameters.pull_back(self.table_gradient(expected).ravel())
