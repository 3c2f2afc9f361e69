"""The derivative recursion, with the parameters in the lanes.

The paper carries W = dp/dtheta, which underflows when p does. This carries D = W / p, which cannot. With
s = d log b / d theta and B[i, j] = f[i] Q[i, j] / p'[j], the law of the state now given the next:

    g = f . (D + s)        D'[j] = the sum over i of B[i, j] (D[i] + s[i] + d log Q[i, j] / d theta) - g
"""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from hmmcore.base.arrays cimport zeros
from hmmcore.base.layout cimport Layout, layout_of, padded
from hmmcore.base.simd cimport (
    LOWEST,
    add_to_lane,
    exponent_of,
    gathered,
    if_less,
    lane,
    mantissa_of,
    power_of_two,
    splat,
    vfma,
    vmax,
)
from hmmcore.base.wide cimport WideRow, flatten, plain, row_of
from hmmcore.transitions.base cimport dense_matrix, extent_of
from hmmcore.transitions.step cimport dense_operands, dense_step, tile
from hmmcore.transitions.views cimport SUM_PRODUCT, count_chunks


cdef inline vd wide_joint(WideRow filtered, int state, vd transition, vd* exponent) noexcept nogil:
    """The mantissa of f[state] times a vector of its row of Q."""
    exponent[0] = if_less(splat(0), transition, exponent_of(transition) + (<double*>filtered.exponent)[state],
                          splat(-INFINITY))
    return mantissa_of(transition) * (<double*>filtered.mantissa)[state]


cdef inline void join(int n_states, int n_vectors, WideRow filtered, bint is_wide, const vd* transition, vd* joint,
                      WideRow inverse) noexcept nogil:
    """joint[i, j] = f[i] Q[i, j] 2^e[j] and inverse[j] = (m[j], e[j]) = 1 / p'[j], so that B = joint * m."""
    cdef vd total, top, exponent, term
    cdef Py_ssize_t i, k
    for k in range(n_vectors):
        total = splat(0)
        top = splat(LOWEST)
        if is_wide:
            for i in range(n_states):
                wide_joint(filtered, i, transition[i * n_vectors + k], &exponent)
                top = vmax(exponent, top)
            inverse.exponent[k] = -top
        for i in range(n_states):
            if is_wide:
                term = wide_joint(filtered, i, transition[i * n_vectors + k], &exponent)
                term = term * power_of_two(exponent - top)
            else:
                term = transition[i * n_vectors + k] * (<double*>filtered.mantissa)[i]
            joint[i * n_vectors + k] = term
            total += term
        inverse.mantissa[k] = if_less(splat(0), total, splat(1.0) / total, splat(0))


cdef class Tangent(Filter):
    """A filter, with the states in the lanes, that can differentiate each of its steps."""

    cdef int set_jacobian(self, rows, parameters, coefficients, start) except -1:
        """Number rows[e] changes by coefficients[e] with parameters[e]; `start` is d log initial / d theta.

        The numbers are the chain's parameters and then the emission's, flattened. `rows` must rise.
        """
        if self.passes is not None and len(rows):
            raise ValueError("a chain with passes of its own has its own derivative recursion too")
        cdef const int64_t[::1] numbers = rows
        cdef const int64_t[::1] theta = parameters
        cdef const double[::1] values = coefficients
        cdef const double[:, ::1] first = start
        cdef Py_ssize_t e, row, state
        cdef Py_ssize_t n = self.emission.n_states
        self.emission_row = extent_of(self.transition, True).n_parameters
        cdef Py_ssize_t n_numbers = (self.emission_row + self.emission.n_parameters) * n
        if not numbers.shape[0] == theta.shape[0] == values.shape[0] or first.shape[0] != n:
            raise ValueError("the Jacobian's arrays do not match each other or the chain")
        self.n_terms = numbers.shape[0]
        self.n_parameters = first.shape[1]
        self.n_transition_terms = 0
        self.n_chain_terms = 0
        self.n_chunks = padded(self.n_parameters) // LANES
        self.term_storage = zeros(self.n_terms * (sizeof(Term) // sizeof(double)))
        self.terms = <Term*>self.term_storage.data
        for e in range(self.n_terms):
            if not ((numbers[e - 1] if e else 0) <= numbers[e] < n_numbers and 0 <= theta[e] < self.n_parameters):
                raise ValueError(f"entry {e} of the Jacobian is out of range or out of order")
            row = numbers[e] // n
            state = numbers[e] % n
            self.terms[e] = Term(row=row, state=state, parameter=theta[e], target=position(n, state, theta[e]),
                                 coefficient=values[e])
            self.n_transition_terms += row < extent_of(self.transition, False).n_parameters
            self.n_chain_terms += row < self.emission_row
        self.list_emitted()
        self.group_by_row()
        self.patches = getattr(self.emission, "patches", None)
        self.transition.prepare_slopes()
        if n < self.n_states:
            first = np.vstack([first, np.zeros((self.n_states - n, self.n_parameters))])
            n = self.n_states
        self.start = zeros(self.n_chunks * n * LANES)
        self.spread(&first[0, 0], <vd*>self.start.data)
        self.n_extra = ((self.n_chunks * (n + 1) + n) * LANES
                        + (n + self.emission.n_parameters + self.emission.n_earlier_states) * padded(n))
        self.effort = 1 + self.n_chunks * n * (1 + n / 8.0) / self.step_cost(False)
        return 0

    cdef int list_emitted(self) except -1:
        """A parameter of a state moves the density of each history that has it, as Emission.slopes lays them out."""
        cdef Py_ssize_t n = self.emission.n_states
        cdef Py_ssize_t n_copies = self.n_states // n
        cdef Py_ssize_t n_lags = 1 + self.emission.n_earlier_states
        cdef Py_ssize_t lag, place, copy, history
        cdef Term term
        self.emitted_storage = zeros(self.n_terms * n_lags * n_copies * (sizeof(Term) // sizeof(double)))
        self.emitted = <Term*>self.emitted_storage.data
        self.n_emitted = 0
        for term in self.terms[self.n_chain_terms:self.n_terms]:
            place = 1  # the value of the digit for this lag
            for lag in range(n_lags if term.row == self.emission_row else 1):
                for copy in range(n_copies):
                    history = (copy // place * n + term.state) * place + copy % place
                    self.emitted[self.n_emitted] = Term(
                        row=self.emission.n_parameters + lag - 1 if lag else term.row - self.emission_row,
                        state=history, parameter=term.parameter,
                        target=position(self.n_states, history, term.parameter),
                        coefficient=term.coefficient)
                    self.n_emitted += 1
                place *= n
        return 0

    cdef int group_by_row(self) except -1:
        """Where each parameter moves one row of Q, as the usual ones do, its terms can be added a chunk at a time."""
        cdef Py_ssize_t m
        cdef Py_ssize_t n = self.n_states
        cdef Py_ssize_t n_chunks = 0
        cdef Term term
        if self.transition.parameters_are_entries:
            n_chunks = count_chunks(self.terms, self.n_transition_terms)
        self.by_row = zeros(n_chunks * (n + 1) * LANES)
        self.n_row_chunks = 0
        if n_chunks == 0:
            return 0
        cdef int* rows = <int*>(self.by_row.data + n_chunks * n * LANES)
        for m in range(n_chunks * LANES):
            rows[m] = -1
        for term in self.terms[:self.n_transition_terms]:
            if rows[term.parameter] not in (-1, term.row):
                return 0
            rows[term.parameter] = term.row
            self.by_row.data[term.target] += term.coefficient
        for m in range(n_chunks * LANES):
            rows[m] = max(rows[m], 0)
        self.n_row_chunks = n_chunks
        return 0

    cdef Derivative derivative_of(self, Work* work) noexcept nogil:
        """Lay out work.extra."""
        cdef vd* log_slopes = <vd*>work.extra
        cdef vd* score = log_slopes + self.n_chunks * self.n_states
        cdef double* joint = <double*>(score + self.n_chunks + self.n_states)
        return Derivative(end_chunk=self.n_chunks, log_slopes=log_slopes, score=score, ahead=score + self.n_chunks,
                          joint=joint, emission_slopes=joint + self.n_states * padded(self.n_states))

    cdef void spread(self, const double* log_slopes, vd* chunks) noexcept nogil:
        """Copy an (N, r) array into chunks of LANES parameters."""
        cdef Py_ssize_t i, m
        cdef Py_ssize_t r = self.n_parameters
        for i in range(self.n_states):
            for m in range(self.n_chunks * LANES):
                (<double*>chunks)[position(self.n_states, i, m)] = log_slopes[i * r + m] if m < r else 0

    cdef void begin_slopes(self, Py_ssize_t time, vd* log_slopes) noexcept nogil:
        """Of the first state's law, for a sequence that begins at this time."""
        memcpy(log_slopes, <vd*>self.start.data, self.start.size * sizeof(double))
        if self.has_opening:
            self.transition.opening.add_slopes(self.transition, self.observations, time, self.terms, self.n_chain_terms,
                                               <double*>log_slopes)

    cdef void differentiate(self, Work* work, int t, const Derivative* derivative) noexcept nogil:
        """Follow step t of the block that has just been filtered, and leave its row of f in plain numbers."""
        self.emission.slopes(work.block.observed + t * work.block.n_columns, derivative.emission_slopes)
        if self.patches is not None and self.emission.clip == INFINITY:  # as in the family's statistics
            add_patch_slopes(self, work.block.observed + t * work.block.n_columns, derivative)
        if work.saved.is_wide[t]:
            follow(self, work, t, derivative, self.n_states, True)
        elif self.n_states == 2:
            follow(self, work, t, derivative, 2, False)
        elif self.n_states == 3:
            follow(self, work, t, derivative, 3, False)
        elif self.n_states == 4:
            follow(self, work, t, derivative, 4, False)
        else:
            follow(self, work, t, derivative, self.n_states, False)


cdef void add_patch_slopes(Tangent recursion, const double* row, const Derivative* derivative) noexcept nogil:
    """At an autoregression's gap step, each state's log-density depends on every number of the model."""
    cdef Py_ssize_t j, i, chunk
    cdef Py_ssize_t n = recursion.n_states
    cdef Py_ssize_t slot = recursion.patches.slot_of(row, 1)
    if slot < 0 or recursion.patches.slopes is None:
        return
    cdef Py_ssize_t initial = recursion.patches.slopes.shape[2] - n
    cdef const vd* start = <vd*>recursion.start.data
    cdef const double* slopes
    cdef Term term
    for j in range(n):
        slopes = &recursion.patches.slopes[slot, j, 0]
        for term in recursion.terms[:recursion.n_terms]:
            if term.row * n < initial:
                (<double*>derivative.log_slopes)[position(n, j, term.parameter)] += (
                    term.coefficient * slopes[term.row * n + term.state])
        for chunk in range(derivative.end_chunk):
            for i in range(n):
                derivative.log_slopes[chunk * n + j] += start[chunk * n + i] * slopes[initial + i]


cdef void centre_slopes(const Derivative* derivative, int n, const double* law) noexcept nogil:
    """Take the likeliest state's D + s off every state's, which leaves D' as it is, and put it in the score."""
    cdef Py_ssize_t i, chunk
    cdef Py_ssize_t likeliest = 0
    for i in range(n):
        if law[i] > law[likeliest]:
            likeliest = i
    for chunk in range(derivative.end_chunk):
        derivative.score[chunk] = derivative.log_slopes[chunk * n + likeliest]
        for i in range(n):
            derivative.log_slopes[chunk * n + i] -= derivative.score[chunk]


cdef inline void follow(Tangent recursion, Work* work, int t, const Derivative* derivative, int n,
                        bint is_wide) noexcept nogil:
    """One step of the formula above. A constant `n` gives a copy whose loops are unrolled."""
    cdef Layout layout = layout_of(n, False)
    cdef Py_ssize_t e, i, chunk
    cdef Py_ssize_t width = padded(n)
    cdef WideRow filtered = row_of(layout, work.saved.filtered, t)
    cdef WideRow inverse = WideRow(work.spare, work.spare + layout.stride)
    cdef double* law = <double*>filtered.mantissa
    cdef double* log_slopes = <double*>derivative.log_slopes
    cdef const double* inverses = <double*>inverse.mantissa
    cdef const Term* terms = recursion.terms
    cdef vd registers[4]
    cdef vd* ahead = &registers[0] if n <= 4 else derivative.ahead
    cdef vd* slopes
    cdef vd score, filtered_rows
    cdef Py_ssize_t n_by_row = 0 if is_wide else recursion.n_row_chunks
    cdef const vd* coefficients = <vd*>recursion.by_row.data
    cdef const int* rows = <const int*>(coefficients + n_by_row * n)
    cdef const Term* emitted = recursion.emitted
    cdef bint is_wild = lane(work.wide_log_scale[t] if is_wide else work.log_scale[t], 0) < WILD_LOG_DENSITY
    cdef const vd* transition = dense_matrix(recursion.transition, &work.transitions, t)
    join(n, layout.n_vectors, filtered, is_wide, transition, <vd*>derivative.joint, inverse)
    if is_wide:
        law = <double*>(work.spare + 2 * layout.stride)
        for i in range(layout.n_vectors):
            (<vd*>law)[i] = plain(filtered, i)

    # Whole vectors are stored, since a load of one would stall on a store to a part of it.
    for e in range(recursion.n_emitted):
        slopes = derivative.log_slopes + <size_t>emitted[e].target // LANES
        slopes[0] = add_to_lane(
            slopes[0], <size_t>emitted[e].target % LANES,
            emitted[e].coefficient * derivative.emission_slopes[emitted[e].row * width + emitted[e].state])
    if is_wild:
        centre_slopes(derivative, n, law)
    for chunk in range(derivative.end_chunk):
        slopes = derivative.log_slopes + chunk * n
        score = splat(0)
        for i in range(n):
            score = vfma(splat(law[i]), slopes[i], score)
        derivative.score[chunk] = score + derivative.score[chunk] if is_wild else score
        if n <= 4:
            tile(layout_of(n, True), SUM_PRODUCT, n, dense_operands(n, derivative.joint, width, slopes), ahead)
        else:
            dense_step(n, n, derivative.joint, width, slopes, ahead)
        if chunk < n_by_row:
            filtered_rows = gathered(law, rows + chunk * LANES)
            for i in range(n):
                slopes[i] = vfma(vfma(coefficients[chunk * n + i], filtered_rows, ahead[i]), splat(inverses[i]), -score)
        else:
            for i in range(n):
                slopes[i] = vfma(ahead[i], splat(inverses[i]), -score)
    # These terms take B / Q as f / p', because the product with a tiny Q may have been flushed.
    if is_wide:
        recursion.transition.add_slopes(&work.transitions, t, terms, recursion.n_transition_terms, filtered, inverse,
                                        log_slopes)
        flatten(layout, filtered)
    elif n_by_row == 0 and recursion.n_transition_terms > 0:
        recursion.transition.add_slopes(&work.transitions, t, terms, recursion.n_transition_terms,
                                        WideRow(filtered.mantissa, NULL), WideRow(inverse.mantissa, NULL), log_slopes)
