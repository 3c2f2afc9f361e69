"""A model whose numbers an estimator changes in place.

The *raw* table has N columns and these rows: N of Q, the emission's parameters, and the initial law.
"""

import numpy as np

from libc.math cimport INFINITY, sqrt
from libc.string cimport memcpy

from hmmcore.base.arrays cimport zeros
from hmmcore.base.laws cimport blend_counts
from hmmcore.emissions.base cimport DESIGN, LOCATION, PROBABILITY, RATE, Span

# An event that has not been seen in n chances is given this many in n, so that it can still be recognised.
cdef double UNSEEN_COUNT = 0.1


cdef inline void renormalise(Py_ssize_t size, Py_ssize_t stride, const double* is_free, double* law) noexcept nogil:
    """Scale the free entries to fill what the others leave."""
    cdef double free = 0, room = 1
    cdef Py_ssize_t i
    for i in range(size):
        if is_free[i * stride]:
            free += law[i * stride]
        else:
            room -= law[i * stride]
    for i in range(size):
        if is_free[i * stride] and room > 0:
            law[i * stride] *= room / free


cdef inline void hold_floors(Py_ssize_t size, const double* is_free, const double* floors, double* law) noexcept nogil:
    """Normalise a law with no free entry below its floor. On the M-step's law, that is the constrained maximum."""
    cdef double above, room
    cdef bint has_sunk = True
    cdef Py_ssize_t i
    while has_sunk:
        above, room, has_sunk = 0, 1, False
        for i in range(size):
            if is_free[i] and law[i] > floors[i]:
                above += law[i]
            else:
                room -= law[i]
        for i in range(size):
            if is_free[i] and law[i] > floors[i] and room > 0:
                law[i] = max(law[i] * (room / above), floors[i])
                has_sunk |= law[i] == floors[i]


cdef class MutableModel:
    """MutableModel(emission, raw, is_free, floors), all but the first of the raw table's shape.

    The emission kernel must not be shared. A zero probability or rate is never free, and the floor of a free one
    must be positive.
    """

    def __init__(self, Emission emission not None, raw, is_free, floors):
        self.emission, self.n_states, self.width = emission, emission.n_states, emission.width
        self.n_rows = emission.n_states + emission.n_parameters + 1
        self.raw, self.is_free, self.floors, self.units, self.previous = [
            zeros(self.n_rows * self.width) for _ in range(5)]
        self.column_prior_counts = zeros(emission.n_columns * self.width)
        self.read(raw, self.raw.data)
        self.read(np.asarray(is_free, np.float64), self.is_free.data)
        self.read(floors, self.floors.data)
        cdef Py_ssize_t at
        for at in range(self.raw.size):
            if self.raw.data[at] == 0 and self.kind(at // self.width) not in (LOCATION, DESIGN):
                self.is_free.data[at] = 0
        self.chain = Chain(np.array(raw[:self.n_states]), raw[self.n_rows - 1], changes=True)
        self.adopt()

    cdef object view(self, Buffer table):
        return table.array.reshape(-1, self.width)[:, :self.n_states]

    cdef int read(self, table, double* out) except -1:
        cdef const double[:, :] values = table
        cdef Py_ssize_t row, i
        if values is None or values.shape[0] != self.n_rows or values.shape[1] != self.n_states:
            raise ValueError(f"the raw table must have shape ({self.n_rows}, {self.n_states})")
        for row in range(self.n_rows):
            for i in range(self.n_states):
                out[row * self.width + i] = values[row, i]
        return 0

    cdef object written(self, const double* table):
        result = np.empty((self.n_rows, self.n_states))
        cdef double[:, ::1] values = result
        cdef Py_ssize_t row
        for row in range(self.n_rows):
            memcpy(&values[row, 0], table + row * self.width, self.n_states * sizeof(double))
        return result

    def natural_units(self):
        """For each raw number, the inverse root of the information in one visit to its state."""
        self.measure()
        return self.written(self.units.data)

    cdef Kind kind(self, Py_ssize_t row) noexcept nogil:
        return self.emission.kind(row - self.n_states) if self.n_states <= row < self.n_rows - 1 else PROBABILITY

    cdef void adopt(self) noexcept nogil:
        """Make the chain and the emission run on `raw`."""
        memcpy(self.chain.kernel.parameters.data, self.raw.data, self.chain.kernel.parameters.size * sizeof(double))
        self.chain.kernel.refresh()
        self.chain.set_initial(self.raw.data + (self.n_rows - 1) * self.width)
        memcpy(self.emission.parameters.data, self.raw.data + self.n_states * self.width,
               self.emission.parameters.size * sizeof(double))
        self.emission.refresh()

    cdef void measure(self) noexcept nogil:
        """Set `units` for the adopted numbers."""
        cdef Py_ssize_t at, row, last = (self.n_rows - 1) * self.width
        for at in range(self.n_states * self.width):
            self.units.data[at] = sqrt(self.raw.data[at])
        for at in range(last, last + self.width):
            self.units.data[at] = sqrt(self.raw.data[at])
        self.emission.measure(self.units.data + self.n_states * self.width)
        for row in range(self.n_states, self.n_rows - 1):
            if self.kind(row) == DESIGN:
                for at in range(row * self.width, (row + 1) * self.width):
                    self.units.data[at] = INFINITY

    cdef void project(self) noexcept nogil:
        """Make `raw` a valid model after a step from `previous`: fixed numbers fixed, floors kept, laws normalised."""
        cdef double* raw = self.raw.data
        cdef const double* is_free = self.is_free.data
        cdef Py_ssize_t at, i, n = self.n_states, width = self.width, last = (self.n_rows - 1) * width
        for at in range(self.raw.size):
            # A number that has overflowed stays where it was.
            if is_free[at] and raw[at] - raw[at] == 0:
                raw[at] = max(raw[at], self.floors.data[at])
            else:
                raw[at] = self.previous.data[at]
        for i in range(n):
            renormalise(n, 1, is_free + i * width, raw + i * width)
        hold_floors(n, is_free + last, self.floors.data + last, raw + last)
        renormalise(n, 1, is_free + last, raw + last)
        cdef Span span = Span(0, 0)
        while span.end < self.emission.n_parameters:
            span = self.emission.span(span.end)
            at = (n + span.first) * width
            for i in range(n if self.emission.kind(span.first) == PROBABILITY else 0):
                renormalise(span.end - span.first, width, is_free + at + i, raw + at + i)
        self.constrain()

    cdef bint constrain(self) noexcept nogil:
        """Enforce the emission's own conditions, after a step from `previous`. Returns whether it had to."""
        cdef Py_ssize_t at = self.n_states * self.width
        return self.emission.constrain(self.raw.data + at, self.previous.data + at, self.is_free.data + at,
                                       self.floors.data + at)

    cdef void raise_counts(self, const double* exposures, bint with_initial) noexcept nogil:
        """Keep each probability and rate above a fraction of one event in its owner's exposure. Call project() next."""
        cdef Py_ssize_t row, i, at
        cdef double outcomes, exposure
        cdef bint is_emitted
        cdef Span span
        for row in range(self.n_rows - 1 + with_initial):
            if self.kind(row) == PROBABILITY or self.kind(row) == RATE:
                is_emitted = self.n_states <= row < self.n_rows - 1
                span = self.emission.span(row - self.n_states) if is_emitted else Span(0, self.n_states)
                outcomes = span.end - span.first
                for i in range(self.n_states):
                    at, exposure = row * self.width + i, exposures[owner(self, row, i)]
                    if is_emitted:
                        exposure *= self.emission.n_trials(row - self.n_states, i)
                    self.raw.data[at] = max(self.raw.data[at], UNSEEN_COUNT / max(exposure, outcomes))

    cdef void count_transitions(self, double* statistics, double* occupancy) noexcept nogil:
        """Turn the smoother's dL/dQ into expected transitions, and sum the visits to each state and the starts."""
        cdef Py_ssize_t i, n = self.n_states
        memcpy(occupancy, statistics + n * self.width, n * sizeof(double))
        occupancy[n] = 0
        for i in range(n):
            occupancy[n] += statistics[n * self.width + i]
        self.chain.kernel.count(statistics, occupancy)

    cdef void maximise(self, const double* counts, const double* prior_count, const double* shares) noexcept nogil:
        """The M-step from the adopted numbers, with a prior count for each owner. Call project() next.

        Each column of the observations has its share of that prior count, or all of it if `shares` is NULL.
        """
        cdef double* column_prior_counts = self.column_prior_counts.data
        cdef Py_ssize_t i, column, n = self.n_states, width = self.width
        cdef double* raw = self.raw.data
        cdef double* initial = raw + (self.n_rows - 1) * width
        memcpy(self.previous.data, raw, self.raw.size * sizeof(double))
        self.chain.kernel.maximise(counts, prior_count, raw)
        blend_counts(n, 1, counts + n * width, prior_count[n], initial, initial)
        for column in range(self.emission.n_columns):
            for i in range(n):
                column_prior_counts[column * width + i] = prior_count[i] * (shares[column] if shares != NULL else 1)
        self.emission.maximise(counts + (n + 1) * width, column_prior_counts, self.is_free.data + n * width,
                               raw + n * width)
