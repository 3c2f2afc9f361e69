"""The base of a family whose columns are independent, each with the same scalar law and its own parameters.

It does the columns, the missing values, both layouts and the sharing of parameters. A family describes one column in
one state, through the methods from `constants_of` to `from_estimate`; gamma.pyx is the pattern to follow. Those that
take vectors must treat each lane alike, since a lane may be a state or a piece of the data.

With P scalar parameters and D columns, the table has P D rows: each parameter for all columns in turn. The statistics
have `n_sums` rows for each column, of which the first is the weight of its observed values.
"""

import numpy as np

from libc.math cimport NAN

from hmmcore.base.arrays cimport zeros
from hmmcore.base.layout cimport Layout, deposit, layout_of, padded
from hmmcore.base.simd cimport LANES, if_equal, splat


cdef inline void spread_over_lanes(int n_steps, vd* vectors) noexcept nogil:
    """From numbers that are packed at the start of the array, a vector for each."""
    cdef int t
    for t in reversed(range(n_steps)):
        vectors[t] = splat((<double*>vectors)[t])


cdef class Elementwise(Emission):
    """A subclass's constructor takes (table, sharing), and passes them to `describe`."""

    cdef int describe(self, table, sharing, list kinds, int n_constants, int n_features, int n_sums) except -1:
        """`sharing` says, for each scalar parameter, whether the states and whether the columns share it."""
        cdef int scalar
        self.n_scalars = len(kinds)
        self.n_constants = n_constants
        self.n_features = n_features
        self.n_sums = n_sums
        if max(self.n_scalars, n_constants, n_sums) > MAX_NUMBERS or n_features > MAX_FEATURES:
            raise ValueError("the family needs more numbers than Elementwise has room for")
        if len(table) % self.n_scalars or len(sharing) != self.n_scalars:
            raise ValueError(f"the table and the sharing must be those of {self.n_scalars} parameters")
        for scalar in range(self.n_scalars):
            self.kinds[scalar] = kinds[scalar]
            self.is_shared_by_states[scalar], self.is_shared_by_columns[scalar] = sharing[scalar]
        n_columns = len(table) // self.n_scalars
        self.configure(table, n_columns, n_sums * n_columns)
        self.cost += 0.25 * n_columns
        self.constants = zeros(n_constants * n_columns * self.width)
        self.refresh()
        return 0

    # What a family gives

    cdef void constants_of(self, const double* parameters, double* constants) noexcept nogil:
        """What the vector methods need of the parameters. It is worked out once, so it may be slow."""

    cdef void find_features(self, Column* column) noexcept nogil:
        """Fill the penalties and the features from the values, which the other methods must not read."""

    cdef void log_densities_of(self, const vd* constants, const Column* column, vd* out) noexcept nogil:
        """A vector for each step. A value that is missing or impossible has zero features, and is ignored."""

    cdef void add_sums(self, const vd* constants, const Column* column, const vd* weights, vd* sums) noexcept nogil:
        """Add the weighted statistics to sums[1:], taking no value as more than `self.clip` deviations out."""

    cdef void slopes_of(self, const vd* constants, const vd* sums, vd* out) noexcept nogil:
        """From those sums, the derivative of the weighted log-densities in each parameter."""

    cdef void units_of(self, const double* parameters, double* units) noexcept nogil:
        """For each parameter, the inverse root of the information in one observation."""

    cdef Estimate estimate(self, int scalar, const double* old, const double* new, const double* sums,
                           double prior_count) noexcept nogil:
        """The M-step for one parameter, as if there had also been `prior_count` typical observations.

        The sums were taken at the `old` parameters, and `new` has the estimates of those that come before this one.
        Where it is shared, the values are averaged by their weights.
        """

    cdef double from_estimate(self, int scalar, double value) noexcept nogil:
        """The parameter, if what `estimate` gives is only a function of it."""
        return value

    # What the recursions ask

    cdef void refresh(self) noexcept nogil:
        cdef double parameters[MAX_NUMBERS]
        cdef double constants[MAX_NUMBERS]
        cdef Py_ssize_t index, state, row
        for index in range(self.n_columns):
            for state in range(self.n_states):
                self.read_scalars(self.parameters.data, index, state, parameters)
                self.constants_of(parameters, constants)
                for row in range(self.n_constants):
                    self.constants.data[(index * self.n_constants + row) * self.width + state] = constants[row]

    cdef void log_density(self, Block block, vd* out) noexcept nogil:
        cdef Column column
        cdef vd constants[MAX_NUMBERS]
        cdef vd terms[BLOCK]
        cdef vd padding, term
        cdef Py_ssize_t index, k, t
        cdef Py_ssize_t stride = block.layout.stride
        for index in range(self.n_columns):
            self.read_column(block, index, &column)
            for k in range(block.layout.n_vectors):
                self.read_constants(block.layout.by_lane, index, k, constants)
                self.log_densities_of(constants, &column, terms)
                padding = splat(0) if block.layout.by_lane else (<vd*>self.padding.data)[k]
                for t in range(block.n_steps):
                    term = if_equal(column.values[t], column.values[t], terms[t], column.penalties[t])
                    out[t * stride + k] = term + (padding if index == 0 else out[t * stride + k])

    cdef void accumulate(self, Block block, const vd* weights, double* statistics) noexcept nogil:
        cdef Column column
        cdef vd constants[MAX_NUMBERS]
        cdef vd sums[MAX_NUMBERS]
        cdef vd own_weights[BLOCK]
        cdef Py_ssize_t index, k, t, row
        for index in range(self.n_columns):
            self.read_column(block, index, &column)
            for k in range(block.layout.n_vectors):
                for row in range(self.n_sums):
                    sums[row] = splat(0)
                for t in range(block.n_steps):
                    own_weights[t] = if_equal(
                        column.values[t], column.values[t], weights[t * block.layout.stride + k], splat(0))
                    sums[0] += own_weights[t]
                self.read_constants(block.layout.by_lane, index, k, constants)
                self.add_sums(constants, &column, own_weights, sums)
                for row in range(self.n_sums):
                    deposit(block.layout, statistics + (index * self.n_sums + row) * self.width, k, sums[row])

    cdef void slopes(self, const double* observed, double* out) noexcept nogil:
        cdef Layout layout = layout_of(self.n_states, False)
        cdef Block block = Block(layout=layout, n_steps=1, n_columns=self.n_columns, observed=observed)
        cdef Column column
        cdef vd constants[MAX_NUMBERS]
        cdef vd sums[MAX_NUMBERS]
        cdef vd weight
        cdef Py_ssize_t index, k, row
        for index in range(self.n_columns):
            self.read_column(block, index, &column)
            weight = if_equal(column.values[0], column.values[0], splat(1), splat(0))
            for k in range(layout.n_vectors):
                sums[0] = weight
                for row in range(1, self.n_sums):
                    sums[row] = splat(0)
                self.read_constants(False, index, k, constants)
                self.add_sums(constants, &column, &weight, sums)
                self.write_slopes(index, k, constants, sums, out)

    cdef void differentiate(self, const double* statistics, double* out) noexcept nogil:
        cdef vd constants[MAX_NUMBERS]
        cdef vd sums[MAX_NUMBERS]
        cdef Py_ssize_t index, k, row
        for index in range(self.n_columns):
            for k in range(self.width // LANES):
                for row in range(self.n_sums):
                    sums[row] = (<vd*>(statistics + (index * self.n_sums + row) * self.width))[k]
                self.read_constants(False, index, k, constants)
                self.write_slopes(index, k, constants, sums, out)

    cdef Kind kind(self, Py_ssize_t row) noexcept nogil:
        return self.kinds[row // self.n_columns]

    cdef void measure(self, double* out) noexcept nogil:
        cdef double parameters[MAX_NUMBERS]
        cdef double units[MAX_NUMBERS]
        cdef Py_ssize_t index, state, scalar
        for index in range(self.n_columns):
            for state in range(self.n_states):
                self.read_scalars(self.parameters.data, index, state, parameters)
                self.units_of(parameters, units)
                for scalar in range(self.n_scalars):
                    out[(scalar * self.n_columns + index) * self.width + state] = units[scalar]

    cdef void maximise(self, const double* statistics, const double* prior_count, const double* is_free,
                       double* out) noexcept nogil:
        """One parameter after another, each given the estimates before it. Each such step raises the likelihood."""
        cdef Py_ssize_t at, index, state, first_index, first_state, n_indices, n_states
        cdef double total, weight, value
        cdef Estimate own
        cdef int scalar
        for at in range(self.parameters.size):
            out[at] = self.parameters.data[at]
        for scalar in range(self.n_scalars):
            n_indices = self.n_columns if self.is_shared_by_columns[scalar] else 1
            n_states = self.n_states if self.is_shared_by_states[scalar] else 1
            for first_index in range(self.n_columns // n_indices):
                for first_state in range(self.n_states // n_states):
                    total = weight = 0
                    for index in range(first_index, first_index + n_indices):
                        for state in range(first_state, first_state + n_states):
                            own = self.estimate_at(scalar, index, state, statistics, prior_count, out)
                            total += own.weight * own.value
                            weight += own.weight
                    value = self.from_estimate(scalar, total / weight)
                    for index in range(first_index, first_index + n_indices):
                        for state in range(first_state, first_state + n_states):
                            at = (scalar * self.n_columns + index) * self.width + state
                            if is_free[at]:
                                out[at] = value

    # Between the two

    cdef void read_column(self, Block block, Py_ssize_t index, Column* column) noexcept nogil:
        """Afterwards a value that is missing or outside the support is NaN, and its features are zero."""
        cdef Py_ssize_t t, feature
        cdef vd value
        if block.layout.by_lane:
            column.n_steps = block.n_steps
            for t in range(block.n_steps):
                column.values[t] = (<const vd*>block.observed)[t * block.n_columns + index]
        else:
            # All lanes would share a value, so the features are found for several steps at once.
            column.n_steps = padded(block.n_steps) // LANES
            column.values[column.n_steps - 1] = splat(0)
            for t in range(block.n_steps):
                (<double*>column.values)[t] = block.observed[t * block.n_columns + index]
        self.find_features(column)
        for t in range(column.n_steps):
            value = column.values[t]
            column.penalties[t] = if_equal(value, value, column.penalties[t], splat(0))
            column.values[t] = if_equal(column.penalties[t], splat(0), value, splat(NAN))
        for feature in range(self.n_features):
            for t in range(column.n_steps):
                value = column.values[t]
                column.features[feature][t] = if_equal(value, value, column.features[feature][t], splat(0))
        if not block.layout.by_lane:
            column.n_steps = block.n_steps
            spread_over_lanes(block.n_steps, column.values)
            spread_over_lanes(block.n_steps, column.penalties)
            for feature in range(self.n_features):
                spread_over_lanes(block.n_steps, column.features[feature])

    cdef void read_constants(self, bint by_lane, Py_ssize_t index, Py_ssize_t k, vd* out) noexcept nogil:
        """Those of column `index`, for vector k of a row of states."""
        cdef const double* row
        cdef Py_ssize_t constant
        for constant in range(self.n_constants):
            row = self.constants.data + (index * self.n_constants + constant) * self.width
            out[constant] = splat(row[k]) if by_lane else (<const vd*>row)[k]

    cdef void read_scalars(self, const double* table, Py_ssize_t index, Py_ssize_t state, double* out) noexcept nogil:
        cdef Py_ssize_t scalar
        for scalar in range(self.n_scalars):
            out[scalar] = table[(scalar * self.n_columns + index) * self.width + state]

    cdef void write_slopes(self, Py_ssize_t index, Py_ssize_t k, const vd* constants, const vd* sums,
                           double* out) noexcept nogil:
        """Into vector k of each of the column's rows in `out`, which is laid out as the table is."""
        cdef vd slopes[MAX_NUMBERS]
        cdef Py_ssize_t scalar
        self.slopes_of(constants, sums, slopes)
        for scalar in range(self.n_scalars):
            (<vd*>(out + (scalar * self.n_columns + index) * self.width))[k] = slopes[scalar]

    cdef Estimate estimate_at(self, int scalar, Py_ssize_t index, Py_ssize_t state, const double* statistics,
                              const double* prior_count, const double* new_table) noexcept nogil:
        cdef double old[MAX_NUMBERS]
        cdef double new[MAX_NUMBERS]
        cdef double sums[MAX_NUMBERS]
        cdef Py_ssize_t row
        self.read_scalars(self.parameters.data, index, state, old)
        self.read_scalars(new_table, index, state, new)
        for row in range(self.n_sums):
            sums[row] = statistics[(index * self.n_sums + row) * self.width + state]
        return self.estimate(scalar, old, new, sums, prior_count[index * self.width + state])
