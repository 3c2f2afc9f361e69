"""A model whose numbers an estimator changes in place.

The *parameter table* has N columns, and its rows are those of the transition matrix, then the emission's parameters,
and last the initial law. Where the chain has inputs, its coefficients come after the matrix, which is then only a mean.
"""

import numpy as np

from libc.math cimport INFINITY, isfinite, sqrt

from hmmcore.base.laws cimport blend_counts, hold_floors, renormalise
from hmmcore.base.estimable cimport DESIGN, LOCATION, PROBABILITY, RATE
from hmmcore.transitions.base cimport extent_of
from hmmcore.transitions.histories cimport chain_of_histories

# An event that has not been seen in n chances is given this many in n, so that it can still be recognised.
cdef double UNSEEN_COUNT = 0.1


cdef class MutableModel:
    """MutableModel(emission, table, is_free, floors, chain=None), with three arrays of the parameter table's shape.

    The kernels must not be shared. By default the chain is a constant one. A zero probability or rate is never free,
    and the floor of a free one must be positive.
    """

    def __init__(self, Emission emission not None, table, is_free, floors, Chain chain=None):
        cdef Py_ssize_t row = 0
        cdef Py_ssize_t statistic = 0
        cdef Py_ssize_t i
        cdef Estimable kernel
        self.emission = emission
        self.n_states = emission.n_states
        self.width = emission.width
        chain = chain or Chain(np.array(table[:self.n_states]), table[len(table) - 1], changes=True)
        self.transition = chain.kernel
        self.chain = chain_of_histories(chain, emission.n_earlier_states)
        for kernel in chain.parts():
            self.parts[self.n_parts] = Part(kernel=<void*>kernel, row=row, statistic=statistic)
            self.n_parts += 1
            row += kernel.n_parameters
            statistic += kernel.n_statistics
        self.first_states_row = statistic
        self.emission_statistics_row = statistic + 1
        self.n_statistic_rows = self.emission_statistics_row + emission.n_statistics
        self.parts[self.n_parts] = Part(kernel=<void*>emission, row=row, statistic=self.emission_statistics_row)
        self.n_parts += 1
        self.opening_row = extent_of(self.transition, False).n_parameters
        self.emission_row = row
        self.initial_row = self.emission_row + emission.n_parameters
        self.n_rows = self.initial_row + 1
        self.table = self.new_table(self.n_rows)
        self.previous = self.new_table(self.n_rows)
        self.is_free = self.new_table(self.n_rows)
        self.floors = self.new_table(self.n_rows)
        self.units = self.new_table(self.n_rows)
        self.column_prior_counts = self.new_table(emission.n_columns)
        self.read(table, self.table)
        self.read(np.asarray(is_free, np.float64), self.is_free)
        self.read(floors, self.floors)
        for row in range(self.n_rows):
            if self.kind(row) not in (LOCATION, DESIGN):
                for i in range(self.n_states):
                    if self.table[row, i] == 0:
                        self.is_free[row, i] = 0
        self.adopt()

    cdef double[:, ::1] new_table(self, Py_ssize_t n_rows):
        """Padded rows of zeros."""
        return np.zeros((n_rows, self.width))

    cdef object view(self, double[:, ::1] table):
        """The same memory as an array, without its padding."""
        return np.asarray(table)[:, :self.n_states]

    cdef int read(self, table, double[:, ::1] out) except -1:
        """Copy an array of the parameter table's shape into padded rows."""
        cdef const double[:, :] values = table
        cdef Py_ssize_t row, i
        if values is None or values.shape[0] != self.n_rows or values.shape[1] != self.n_states:
            raise ValueError(f"the parameter table must have shape ({self.n_rows}, {self.n_states})")
        for row in range(self.n_rows):
            for i in range(self.n_states):
                out[row, i] = values[row, i]
        return 0

    cdef object written(self, double[:, ::1] table):
        """A copy of padded rows, as an array of the parameter table's shape."""
        result = np.empty((self.n_rows, self.n_states))
        cdef double[:, ::1] values = result
        values[:, :] = table[:, :self.n_states]
        return result

    def natural_units(self):
        """For each number of the table, the inverse root of the information in one visit to its state."""
        self.measure()
        return self.written(self.units)

    def trial_counts(self):
        """For each number of the table, `n_trials`."""
        return np.array([[self.n_trials(row, i) for i in range(self.n_states)] for row in range(self.n_rows)])

    cdef Part part_at(self, Py_ssize_t row) noexcept nogil:
        cdef int index = self.n_parts - 1
        while self.parts[index].row > row:
            index -= 1
        return self.parts[index]

    cdef Kind kind(self, Py_ssize_t row) noexcept nogil:
        cdef Part part = self.part_at(row)
        return PROBABILITY if row == self.initial_row else (<Estimable>part.kernel).kind(row - part.row)

    cdef Span span(self, Py_ssize_t row) noexcept nogil:
        """The rows of the table that go with this one, as Estimable.span has it. A law of the states stands alone."""
        if is_law_of_states(self, row):
            return Span(row, row + 1)
        cdef Part part = self.part_at(row)
        cdef Span span = (<Estimable>part.kernel).span(row - part.row)
        return Span(part.row + span.first, part.row + span.end)

    cdef double n_trials(self, Py_ssize_t row, Py_ssize_t state) noexcept nogil:
        """How many draws from a probability's law one visit to its owner holds."""
        if is_law_of_states(self, row):
            return 1
        cdef Part part = self.part_at(row)
        return (<Estimable>part.kernel).n_trials(row - part.row, state)

    cdef double link_unit(self, Py_ssize_t row, Py_ssize_t state) noexcept nogil:
        cdef Part part = self.part_at(row)
        return (<Estimable>part.kernel).link_unit(row - part.row, state)

    cdef double coupling(self, Py_ssize_t row, Py_ssize_t other, Py_ssize_t state) noexcept nogil:
        cdef Part part = self.part_at(row)
        return (<Estimable>part.kernel).coupling(row - part.row, other - part.row, state)

    cdef void adopt(self) noexcept nogil:
        """Make the chain and the emission run on `table`."""
        cdef Part part
        for part in self.parts[:self.n_parts]:
            memcpy((<Estimable>part.kernel).parameters.data, &self.table[part.row, 0],
                   (<Estimable>part.kernel).parameters.size * sizeof(double))
            (<Estimable>part.kernel).refresh()
        self.chain.set_initial(&self.table[self.initial_row, 0], self.n_states)

    cdef void measure(self) noexcept nogil:
        """Set `units` to the natural units of the adopted numbers."""
        cdef Py_ssize_t row, i
        cdef Part part
        for part in self.parts[1:self.n_parts]:
            (<Estimable>part.kernel).measure(&self.units[part.row, 0])
        for row in range(self.n_rows):
            if self.kind(row) == DESIGN:
                for i in range(self.n_states):
                    self.units[row, i] = INFINITY
            elif is_law_of_states(self, row):
                for i in range(self.n_states):
                    self.units[row, i] = sqrt(self.table[row, i])

    cdef void project(self) noexcept nogil:
        """Make `table` valid after a step from `previous`: fixed numbers fixed, floors kept, laws normalised."""
        cdef Py_ssize_t row, i
        cdef Py_ssize_t n = self.n_states
        for row in range(self.n_rows):
            for i in range(self.width):  # an M-step may have written in the padding
                # A number that has overflowed stays where it was.
                if self.is_free[row, i] and isfinite(self.table[row, i]):
                    self.table[row, i] = max(self.table[row, i], self.floors[row, i])
                else:
                    self.table[row, i] = self.previous[row, i]
        for row in range(n):
            renormalise(n, 1, &self.is_free[row, 0], &self.table[row, 0])

        cdef Span span
        row = n
        while row < self.initial_row:
            span = self.span(row)
            if self.kind(span.first) == PROBABILITY:
                for i in range(n):
                    renormalise(span.end - span.first, self.width, &self.is_free[span.first, i],
                                &self.table[span.first, i])
            row = span.end

        row = self.initial_row
        hold_floors(n, &self.is_free[row, 0], &self.floors[row, 0], &self.table[row, 0])
        renormalise(n, 1, &self.is_free[row, 0], &self.table[row, 0])
        self.constrain()

    cdef bint constrain(self) noexcept nogil:
        """Enforce each part's own conditions, after a step from `previous`. Returns whether it had to."""
        cdef Part part
        cdef bint had_to = False
        for part in self.parts[1:self.n_parts]:
            had_to |= (<Estimable>part.kernel).constrain(&self.table[part.row, 0], &self.previous[part.row, 0],
                                                         &self.is_free[part.row, 0], &self.floors[part.row, 0])
        return had_to

    cdef void raise_counts(self, const double[::1] exposures, bint with_initial) noexcept nogil:
        """Keep each probability and rate above a fraction of one event in its owner's exposure. Call project() next."""
        cdef Py_ssize_t row, i
        cdef Py_ssize_t end = self.n_rows if with_initial else self.initial_row
        cdef double outcomes, exposure
        cdef Span span
        for row in range(end):
            if self.kind(row) not in (PROBABILITY, RATE):
                continue
            span = self.span(row)
            outcomes = self.n_states if is_law_of_states(self, row) else span.end - span.first
            for i in range(self.n_states):
                exposure = exposures[owner(self, row, i)] * MutableModel.n_trials(self, row, i)
                self.table[row, i] = max(self.table[row, i], UNSEEN_COUNT / max(exposure, outcomes))

    cdef void count_transitions(self, double[:, ::1] statistics, double[::1] occupancy) noexcept nogil:
        """Turn the smoother's statistics into counts. `occupancy` gets the visits to each state, then the starts."""
        cdef Py_ssize_t i
        cdef Py_ssize_t n = self.n_states
        occupancy[n] = 0
        for i in range(n):
            occupancy[i] = statistics[self.first_states_row, i]
            occupancy[n] += occupancy[i]
        self.transition.count(&statistics[0, 0], &occupancy[0])

    cdef void maximise(self, double[:, ::1] counts, const double[::1] prior_count, const double* shares) noexcept nogil:
        """The M-step from the adopted numbers, with a prior count for each owner. Call project() next.

        Each column of the observations has its share of that prior count, or all of it if `shares` is NULL.
        """
        cdef Py_ssize_t i, column
        cdef Py_ssize_t n = self.n_states
        cdef Part part
        cdef double* initial = &self.table[self.initial_row, 0]
        copy_table(self.table, self.previous)
        for part in self.parts[:self.n_parts - 1]:
            (<Estimable>part.kernel).maximise(
                &counts[part.statistic, 0], &prior_count[n if part.row == self.opening_row else 0],
                &self.is_free[part.row, 0], &self.table[part.row, 0])
        blend_counts(n, 1, &counts[self.first_states_row, 0], prior_count[n], initial, initial)
        for column in range(self.emission.n_columns):
            for i in range(n):
                self.column_prior_counts[column, i] = prior_count[i] * (shares[column] if shares != NULL else 1)
        # An emission may have no statistics, and then there is no such row to index.
        cdef const double* statistics = &counts[0, 0] + self.emission_statistics_row * self.width
        self.emission.maximise(statistics, &self.column_prior_counts[0, 0], &self.is_free[self.emission_row, 0],
                               &self.table[self.emission_row, 0])
