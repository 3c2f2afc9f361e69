"""What a recursion asks of an emission family.

An observation that the family cannot take has density zero in every state. The call then fails as for impossible
data, and the caller looks for the cause only then.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.string cimport memcpy

from hmmcore.base.arrays cimport Series, series_of, zeros
from hmmcore.base.layout cimport BLOCK, largest, layout_of, specialise
from hmmcore.base.simd cimport LANES, LOG2_E, if_less, splat, vabs, vexp
from hmmcore.base.tables cimport on_grid


cdef struct Conversion:
    int n_steps
    const vd* source
    vd* target
    vd* log_scale


cdef inline void exponentiate(Layout layout, void* argument) noexcept nogil:
    cdef Conversion job = (<Conversion*>argument)[0]
    cdef vd* row
    cdef vd top, gap, smaller
    cdef int t, k
    for t in range(0 if layout.fixed and layout.by_lane else job.n_steps):
        job.log_scale[t] = largest(layout, job.target + t * layout.stride)
    for t in range(job.n_steps):
        row = job.target + t * layout.stride
        if layout.fixed and layout.by_lane:
            job.log_scale[t] = largest(layout, row)
        top = job.log_scale[t]
        if layout.by_lane and layout.n_states == 2:
            # The larger of the two is exp(0), unless both are impossible.
            gap = row[0] - row[1]
            smaller = vexp(-vabs(gap))
            row[0] = if_less(splat(0), gap, splat(1), smaller)
            row[1] = if_less(gap, splat(0), splat(1), smaller)
        else:
            for k in range(layout.n_vectors):
                row[k] = vexp(row[k] - top)


cdef inline void round_to_grid(Layout layout, void* argument) noexcept nogil:
    cdef Conversion job = (<Conversion*>argument)[0]
    cdef const vd* row
    cdef vd top
    cdef int t, k
    for t in range(job.n_steps):
        row = job.source + t * layout.stride
        top = on_grid(largest(layout, row) * LOG2_E)
        for k in range(layout.n_vectors):
            job.target[t * layout.stride + k] = on_grid(row[k] * LOG2_E) - top


cdef class Emission(Estimable):
    """A family implements log_density; and, if it has parameters, accumulate, slopes and those of Estimable."""

    cdef int configure(self, parameters, int n_columns, Py_ssize_t n_statistics) except -1:
        """Keep `parameters`, of shape (parameters for each state, N). Call refresh() once the family is set up."""
        self.hold(parameters, n_statistics)
        if self.n_states < 1 or n_columns < 1:
            raise ValueError("an emission needs at least one state and one column")
        self.n_columns = n_columns
        self.cost = 1 + 0.25 * n_columns
        self.clip = INFINITY
        self.padding = zeros(self.width)
        self.padding.array[self.n_states:] = -INFINITY
        return 0

    cdef void stand_for(self, Emission inner) noexcept:
        """In place of configure(), for a kernel that wraps another and shares its states, parameters and statistics."""
        self.n_states = inner.n_states
        self.width = inner.width
        self.n_earlier_states = inner.n_earlier_states
        self.n_parameters = inner.n_parameters
        self.n_statistics = inner.n_statistics
        self.parameters = inner.parameters
        self.padding = inner.padding
        self.clip = inner.clip

    cdef Buffer padded_offsets(self, offsets):
        """`padding` plus a number for each state, or plus nothing for None."""
        if offsets is None:
            return self.padding
        cdef Buffer row = zeros(self.width)
        row.array[:] = self.padding.array
        row.array[:self.n_states] = offsets
        return row

    cdef int prepare_viterbi_weights(self) except -1:
        """Called before viterbi_weights() is."""
        return 0

    cdef void log_density(self, Block block, vd* out) noexcept nogil:
        """A row for each step, with -inf in the padding. A missing observation has density one."""

    cdef void density(self, Block block, vd* out, vd* log_scale) noexcept nogil:
        """Densities divided by each step's largest, whose logarithm goes to `log_scale`."""
        cdef Conversion job = Conversion(block.n_steps, out, out, log_scale)
        self.log_density(block, out)
        specialise(exponentiate, block.layout, &job)

    cdef void viterbi_weights(self, Block block, const vd* log_density, vd* out) noexcept nogil:
        """Viterbi's scores: base-2 log-densities on the grid, plus any constant of the step that is on it too."""
        cdef Conversion job = Conversion(block.n_steps, log_density, out, NULL)
        specialise(round_to_grid, block.layout, &job)

    cdef void accumulate(self, Block block, const vd* weights, double* statistics) noexcept nogil:
        """Add the block's sufficient statistics, weighted by state, to n_statistics padded rows."""

    cdef void finish_statistics(self, double* statistics) noexcept nogil:
        """Batch EM calls it on the totals. No other caller takes a kernel that has interim statistics."""

    cdef void slopes(self, const double* observed, double* out) noexcept nogil:
        """The derivative of each state's log-density in each of its parameters, laid out as `parameters` is.

        With earlier states, each row has an entry for each history, and is for its present state's parameter. Then
        comes a row for each lag, which is for the first parameter of the state at that lag.
        """

    cdef bint is_input(self, Py_ssize_t column) noexcept nogil:
        """Whether a column of its rows is one that it conditions on, and not an observation."""
        return False

    def log_densities(self, observations):
        """(T, N), or a column for each history. The recursions never make this array; diagnostics may."""
        cdef Series series = series_of(observations, False)
        if series.n_columns != self.n_columns:
            raise ValueError(f"the observations have {series.n_columns} columns, not {self.n_columns}")
        cdef Block block
        block.layout = layout_of(count_histories(self), False)
        block.n_columns = self.n_columns
        cdef Buffer staging = zeros(BLOCK * self.n_columns)
        cdef Buffer rows = zeros(BLOCK * block.layout.stride * LANES)
        result = np.empty((series.length, block.layout.n_states))
        cdef double[:, ::1] out = result
        cdef Py_ssize_t first, t
        for first in range(0, series.length, BLOCK):
            block.n_steps = min(<Py_ssize_t>BLOCK, series.length - first)
            block.observed = series.read(first, block.n_steps, staging.data)
            self.log_density(block, <vd*>rows.data)
            for t in range(block.n_steps):
                memcpy(&out[first + t, 0], <vd*>rows.data + t * block.layout.stride, out.shape[1] * sizeof(double))
        return result
