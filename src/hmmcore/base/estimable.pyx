"""What an estimator asks of any part of a model: its transitions, its first state's law or its emission.

A part has some rows of the parameter table, and some of the E-step's statistics. Both have a column for each state.
"""

import numpy as np

from hmmcore.base.arrays cimport zeros
from hmmcore.base.layout cimport padded
from hmmcore.base.simd cimport LANES, vd, vsqrt


cdef class Estimable:
    cdef int hold(self, parameters, Py_ssize_t n_statistics) except -1:
        """Keep `parameters`, of shape (rows, N)."""
        self.n_parameters, self.n_states = parameters.shape
        self.n_statistics = n_statistics
        self.width = padded(self.n_states)
        self.parameters = zeros(self.n_parameters * self.width)
        self.parameters.array.reshape(self.n_parameters, self.width)[:, :self.n_states] = parameters
        return 0

    cdef void refresh(self) noexcept nogil:
        """Recompute whatever is derived from `parameters`."""

    cdef Kind kind(self, Py_ssize_t row) noexcept nogil:
        """Of a row of `parameters`."""
        return LOCATION

    cdef Span span(self, Py_ssize_t row) noexcept nogil:
        """The rows that go with this one: its probability vector, or else all that `coupling` ties it to."""
        return Span(0, self.n_parameters) if self.kind(row) == PROBABILITY else Span(row, row + 1)

    cdef double n_trials(self, Py_ssize_t row, Py_ssize_t state) noexcept nogil:
        """How many draws from a probability's law one observation holds."""
        return 1

    cdef void measure(self, double* out) noexcept nogil:
        """Each parameter's natural unit: the inverse root of the information in one observation of its state."""
        cdef Py_ssize_t k
        for k in range(self.parameters.size // LANES):
            (<vd*>out)[k] = vsqrt((<vd*>self.parameters.data)[k])  # as it is for rates and probabilities

    cdef double link_unit(self, Py_ssize_t row, Py_ssize_t state) noexcept nogil:
        """For a coefficient under a log or logit link, the natural unit of its predictor; otherwise zero.

        It is large for a rare event, and far longer than any step that would be safe.
        """
        return 0

    cdef double coupling(self, Py_ssize_t row, Py_ssize_t other, Py_ssize_t state) noexcept nogil:
        """The information between two rows of one span, in natural units. It is not asked of probabilities."""
        return row == other

    cdef bint constrain(self, double* values, const double* previous, const double* is_free,
                        const double* floors) noexcept nogil:
        """Enforce what floors and sums to one do not, after a step from `previous`. Returns whether it had to.

        All four are laid out as `parameters` is.
        """
        return False

    cdef void maximise(self, const double* statistics, const double* prior_count, const double* is_free,
                       double* out) noexcept nogil:
        """The M-step, as if there had also been `prior_count` observations typical of the present parameters.

        That is a padded row of positive numbers; an emission gets one for each of its columns.
        The caller puts back the parameters that are not free, lets the rest of their span make up for that, and
        applies floors.
        """

    cdef void differentiate(self, const double* statistics, double* out) noexcept nogil:
        """d log L / d parameters, laid out as they are. `out` comes as zeros."""

    def gradient(self, statistics):
        """The same as arrays, for a part that implements `differentiate`."""
        cdef Buffer totals = zeros(self.n_statistics * self.width)
        cdef Buffer slopes = zeros(self.n_parameters * self.width)
        totals.array.reshape(self.n_statistics, self.width)[:, :self.n_states] = statistics
        self.differentiate(totals.data, slopes.data)
        return np.array(slopes.array.reshape(self.n_parameters, self.width)[:, :self.n_states])

    def rows(self):
        """For each row of the parameters: its kind, by name, and the first and the end of its span."""
        cdef Py_ssize_t row
        names = ("location", "scale", "rate", "probability", "design")
        return [(names[<int>self.kind(row)], self.span(row).first, self.span(row).end)
                for row in range(self.n_parameters)]

    def couplings(self, Py_ssize_t row, Py_ssize_t state):
        """The matrix of `coupling` over the span of a row."""
        if not (0 <= row < self.n_parameters and 0 <= state < self.n_states):
            raise IndexError(f"there is no row {row} of state {state}")
        cdef Span span = self.span(row)
        cdef Py_ssize_t i, j
        result = np.empty((span.end - span.first, span.end - span.first))
        cdef double[:, ::1] matrix = result
        for i in range(matrix.shape[0]):
            for j in range(i + 1):
                matrix[i, j] = matrix[j, i] = self.coupling(span.first + i, span.first + j, state)
        return result
