"""A Markov chain in the forms that the recursions read, each made when it is first needed."""

import numpy as np

from libc.math cimport INFINITY, frexp
from libc.string cimport memcpy

from hmmcore.arrays cimport zeros
from hmmcore.tables cimport path_scores, table_of
from hmmcore.transition cimport MAX_PLUS, SUM_PRODUCT, pack


cdef class Chain:
    """Chain(transition, initial), of shapes (N, N) and (N,), whose entries the caller has checked."""

    def __init__(self, transition, initial):
        self.transition = np.ascontiguousarray(transition, dtype=np.float64)
        self.initial = np.ascontiguousarray(initial, dtype=np.float64)
        cdef const double[::1] law = self.initial
        cdef int i, n = law.shape[0]
        if n == 0 or self.transition.shape != (n, n):
            raise ValueError(f"transition has shape {self.transition.shape}, but initial has {n} states")
        self.n_states, self.values = n, self.transition
        self.n_nonzero = np.count_nonzero(self.transition)
        self.packed = [None] * 6
        self.boundaries = zeros(N_BOUNDARIES * 2 * n)
        self.set_initial(&law[0])
        for i in range(n):
            self.boundary(UNIFORM)[i] = 1.0 / n
            self.boundary(NO_FUTURE)[i] = self.boundary(UNKNOWN_FUTURE)[i] = 1
        self.boundary(NO_PAST)[0], self.boundary(UNKNOWN_PAST)[0] = n, n + 1

    cdef double* boundary(self, Boundary which) noexcept nogil:
        """N values and then their N binary exponents."""
        return self.boundaries.data + <int>which * 2 * self.n_states

    cdef Packed packing(self, Direction direction, bint by_lane):
        cdef int slot = 2 * <int>direction + by_lane
        if self.packed[slot] is not None:
            return self.packed[slot]
        if direction == BEST:
            rows = np.vstack([self.transition, self.initial, np.ones(self.n_states)])
            scores = path_scores(rows)
            with np.errstate(divide="ignore"):
                logs = table_of(np.log(rows), -INFINITY)
            best = table_of(scores, -INFINITY)
            packed = pack(scores[:self.n_states].T, by_lane, MAX_PLUS)
            if self.scores is None:
                self.scores, self.logs = best, logs
        else:
            packed = pack(self.transition if direction == FORWARD else self.transition.T, by_lane, SUM_PRODUCT)
        # Another thread may have got here first, and be running on its copy.
        if self.packed[slot] is None:
            self.packed[slot] = packed
            if direction != BEST:
                self.sums[slot] = <void*>packed
        return self.packed[slot]

    cdef const Matrix* matrix(self, Direction direction, bint by_lane) except NULL:
        cdef Packed packed = self.packing(direction, by_lane)
        return &packed.matrix

    cdef void set_initial(self, const double* law) noexcept nogil:
        cdef int i, exponent
        for i in range(self.n_states):
            self.boundary(INITIAL)[i] = frexp(law[i], &exponent)
            self.boundary(INITIAL)[self.n_states + i] = exponent

    cdef void assign(self, const double* transition, Py_ssize_t pitch) noexcept nogil:
        """Change Q, but not its zeros, for the filter and the smoother. Only for an estimator's private chain."""
        cdef Py_ssize_t i, n = self.n_states
        for i in range(n):
            memcpy(<double*>&self.values[i, 0], transition + i * pitch, n * sizeof(double))
        for i in range(4):
            if self.sums[i] != NULL:
                (<Packed>self.sums[i]).fill(transition, pitch if i < 2 else 1, 1 if i < 2 else pitch, 0)
