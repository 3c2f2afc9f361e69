"""A model's numbers and kernels, and how its parameters move them."""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from hmmcore.base.estimable import Estimable
from hmmcore.base.types import Jacobian
from hmmcore.emissions.base import Emission as Kernel
from hmmcore.transitions.chain import Chain
from hmmcore.transitions.histories import chain_of_histories
from hmmfast._data.inputs import Columns
from hmmfast._data.past import has_gaps
from hmmfast._data.reader import Reader
from hmmfast._data.sequences import Sequences
from hmmfast._util.arrays import consecutive, ratio
from hmmfast._util.checks import Floats, check_size
from hmmfast._util.parameters import Parameters
from hmmfast.emissions.densities import Densities, densities_of
from hmmfast.emissions.family import Family
from hmmfast.linear import Logits, Predictor
from hmmfast.transitions.base import Transition
from hmmfast.transitions.driven import DrivenTransition
from hmmfast.transitions.form import ChainForm, chain_of
from hmmfast.transitions.stationary import stationary_sensitivity

if TYPE_CHECKING:
    from hmmcore.stays.chain import StayChain
    from hmmcore.stays.laws import StayLaws


class Expectations(NamedTuple):
    """The results of Baum-Welch's E-step."""

    log_likelihood: float
    chain_statistics: Floats
    """For a constant matrix, (N, N): d log L / dQ. Any statistics of the chain's coefficients follow."""
    first_states: Floats
    """(N,): the expected number of sequences that begin in each state."""
    statistics: Floats
    """The emission kernel's expected sufficient statistics, with a column for each state."""


def reader_of(family: Family, n_columns: int, form: ChainForm, is_stationary: bool) -> Reader:
    """For a model of these parts. `n_columns` is what the family's kernel reads."""
    reader = family.reader(n_columns)
    if not form.has_inputs:
        return reader
    return reader._replace(inputs=Columns([*reader.sources, *form.sources(is_stationary)]))


class ModelParts:
    """With `is_stationary`, the chain begins in its stationary law, which moves with the transitions.

    Where the first state's law depends on inputs, that way or through an `opening`, `initial` is only a typical one.
    """

    known_states: NDArray[np.int32] | None = None
    """A state or -1 for each row of one call's data."""

    def __init__(
        self,
        transition: Transition,
        family: Family,
        initial: Floats,
        is_stationary: bool,
        densities: Densities | None = None,
        opening: Logits | None = None,
    ) -> None:
        self.transition = transition
        self.family = family
        self.initial = initial
        self.is_stationary = is_stationary
        self.form = ChainForm(transition if isinstance(transition, DrivenTransition) else None, opening)
        self.stays = self.form.stays
        self.n_states = transition.n_states
        self.n_lags = family.n_lags
        self.layout = self.form.layout(self.n_states)
        self.plain_chain = chain_of(transition, initial, opening, is_stationary)
        self.chain = self.running_on(self.plain_chain)
        """What the recursions take. Its states may be histories of the model's."""
        self.densities = densities or densities_of(family, self.n_states)
        self.kernel = self.densities.kernel
        self.n_ahead = int(self.form.has_inputs)
        """How many rows a stream must hold back: the step out of a row needs the inputs of the next."""
        self.row_width = self.kernel.n_columns + self.chain.n_inputs
        self.has_opening = opening is not None or (is_stationary and not self.form.is_plain)
        """Whether the kernels find each sequence's first law themselves."""

    @property
    def stay_laws(self) -> "StayLaws":
        """The kernel of a semi-Markov chain's laws."""
        return cast("StayChain", self.chain).laws

    def running_on(self, chain: Chain) -> Chain:
        """`chain` is between the model's own states."""
        return chain_of_histories(chain, self.family.n_earlier_states)

    def by_state(self, laws: Floats) -> Floats:
        """Sums, along the second axis, over the histories that end in each state."""
        if laws.shape[1] == self.n_states:
            return laws
        return laws.reshape(len(laws), laws.shape[1] // self.n_states, self.n_states, *laws.shape[2:]).sum(axis=1)

    def present_states(self, path: NDArray[np.int32]) -> NDArray[np.int32]:
        """From a path of `chain`."""
        return path % np.int32(self.n_states) if self.family.n_earlier_states else path

    def new_kernel(self) -> Kernel:
        """Of the emission, for a caller that will change it. `kernel` is shared between threads."""
        return densities_of(self.family, self.n_states).kernel

    def has_gaps(self, data: Sequences) -> bool:
        """Whether some step lacks a lag, or will. Without lags, a missing value needs no special care."""
        return has_gaps(data.values, self.n_lags)

    def table(self) -> Floats:
        """A new copy of the parameter table."""
        of_opening = [] if self.form.opening is None else [self.form.opening.table()]
        emitted = self.family.table().reshape(-1, self.n_states)
        return np.vstack([self.transition.table(), *of_opening, emitted, self.initial])

    def exposures(self, visits: Floats) -> Floats:
        """As `Layout.exposures`."""
        return self.layout.exposures(
            visits, self.layout.first_emission_row(self.n_states) + self.kernel.n_parameters + 1
        )

    def column_kernels(self) -> list[tuple[Estimable, int]]:
        """Those whose rows of the table have a column for each owner, each with the first of its rows."""
        kernels = [*self.plain_chain.parts()[1:], self.kernel]
        rows = consecutive([self.n_states, *(kernel.n_parameters for kernel in kernels)])[1:]
        return [(kernel, own.start) for kernel, own in zip(kernels, rows, strict=True)]

    def predictors(self) -> list[Predictor]:
        """In the whole table and the whole rows."""
        first_row = self.layout.first_emission_row(self.n_states)
        emitted = [predictor.shifted(first_row, 0) for predictor in self.family.predictors()]
        return self.form.predictors(self.n_states, self.kernel.n_columns) + emitted

    @cached_property
    def parameters(self) -> Parameters:
        n = self.n_states
        groups = self.transition.parameter_groups()
        if self.form.opening is not None:
            groups += [group.shifted(self.transition.table().size) for group in self.form.opening.parameter_groups()]
        groups += [group.shifted(self.layout.first_emission_row(n) * n) for group in self.family.parameter_groups()]
        return Parameters(groups, self.table().ravel())

    def _stationary_sensitivity(self) -> Floats:
        return stationary_sensitivity(self.transition.table(), self.initial)

    def jacobian(self) -> Jacobian:
        """d table / d parameters as rows, columns and values; then d log initial / d parameters, (N, r)."""
        rows, columns, values = self.parameters.jacobian()
        n = self.n_states
        r = len(self.parameters.theta)
        check_size("the derivative of the filter", (n, r))
        start = np.zeros((n, r))
        if self.is_stationary and not self.has_opening:
            moves = rows < n * n
            source, target = np.divmod(rows[moves], n)
            np.add.at(start, (target, columns[moves]), self.initial[source] * values[moves])
            start = self._stationary_sensitivity().T @ start
        first_in_use = 0 if self.transition.moves_with_table else np.searchsorted(rows, n * n)
        return rows[first_in_use:], columns[first_in_use:], values[first_in_use:], start

    def moves(self, expected: Expectations) -> Floats:
        """(N, N): the expected number of each transition."""
        return self.transition.moves(expected.chain_statistics[: self.n_states])

    def visits(self, expected: Expectations) -> Floats:
        """The expected visits to each state, then the number of sequences."""
        return np.append(self.moves(expected).sum(axis=0) + expected.first_states, expected.first_states.sum())

    def table_gradient(self, expected: Expectations) -> Floats:
        """d log L / d table, by Fisher's identity."""
        n = self.n_states
        kernels = self.plain_chain.parts()[1:]
        matrix, *others = np.split(
            expected.chain_statistics, np.cumsum([n, *(own.n_statistics for own in kernels)])[:-1]
        )
        coefficients = [kernel.gradient(statistics) for kernel, statistics in zip(kernels, others, strict=True)]
        if self.stays is not None:
            coefficients = [self.stays.coefficient_gradient(others[0])]
        initial = ratio(expected.first_states, self.initial) * (not (self.is_stationary or self.has_opening))
        if self.form.transition is not None:
            matrix = np.zeros((n, n))
        elif self.is_stationary:
            matrix = matrix + np.outer(self.initial, self._stationary_sensitivity() @ expected.first_states)
        return np.vstack([matrix, *coefficients, self.family.table_gradient(expected.statistics), initial])

    def gradient(self, expected: Expectations) -> Floats:
        """d log L / d parameters."""
        return self.parameters.pull_back(self.table_gradient(expected).ravel())
