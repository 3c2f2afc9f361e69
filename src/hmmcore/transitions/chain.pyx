"""A Markov chain in the forms that the recursions read, each made when it is first needed."""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport frexp

from hmmcore.base.arrays cimport zeros
from hmmcore.transitions.max_plus_tables cimport tables_of
from hmmcore.transitions.packing cimport Packed, count_listed, pack
from hmmcore.transitions.sparse cimport Entries, column_of, sparse_of

from hmmcore.base.tables import logarithms, path_scores

cdef double MIXING = 2.0 ** -100


cdef tuple compressed(matrix):
    """The arrays of a SciPy matrix by rows, in order and without zeros."""
    matrix = matrix.tocsr().astype(np.float64)
    matrix.check_format()
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data


cdef inline int drawn(const double* law, int size, double uniform) noexcept nogil:
    """Never an entry that is zero, even if rounding leaves the sum short."""
    cdef int i, chosen = 0
    for i in range(size):
        chosen = i if law[i] > 0 and uniform >= 0 else chosen
        uniform -= law[i]
    return chosen


cdef class Chain:
    """Chain(transition, initial), of shapes (N, N) and (N,), whose entries the caller has checked.

    `transition` is an array, which is kept and searched for structure, or a SciPy sparse matrix. Its rows need not sum
    to one. With `changes`, it is an array that an estimator will overwrite.
    """

    def __init__(self, transition, initial, bint changes=False):
        self.set_boundaries(initial)
        cdef int n = self.n_states
        cdef double[:, ::1] values
        if np.shape(transition) != (n, n):
            raise ValueError(f"transition has shape {np.shape(transition)}, but initial has {n} states")
        if hasattr(transition, "tocsr") and n > 64:
            self.sparse = sparse_of(compressed(transition), 0, False)
        else:
            self.dense = np.ascontiguousarray(getattr(transition, "toarray", lambda: transition)(), np.float64)
            self.sparse = sparse_of(self.dense, 0, not changes)
        if changes:
            values = self.dense
            self.values = &values[0, 0]
        self.n_nonzero = self.sparse.entries.starts[n] + 2 * n * self.sparse.entries.has_background
        self.n_listed = count_listed(self.sparse)
        if self.sparse.columns is not None:
            offsets = self.sparse.columns + np.repeat(np.arange(n, 0, -1), np.diff(self.sparse.starts))
            self.is_banded = np.count_nonzero(np.bincount(offsets)) * n <= 4 * len(offsets)
        self.is_mixing = self.dense is not None and self.dense.min() > MIXING

    cdef int set_boundaries(self, initial) except -1:
        self.initial = np.ascontiguousarray(initial, dtype=np.float64)
        cdef const double[::1] law = self.initial
        cdef int i, n = law.shape[0]
        if not 0 < law.shape[0] <= 1 << 20:
            raise ValueError(f"initial has {law.shape[0]} states, but a chain takes 1 to {1 << 20}")
        self.n_states, self.law, self.packed, self.with_epsilons = n, &law[0], [None] * 4, {}
        self.boundaries = zeros(N_BOUNDARIES * 2 * n)
        self.set_initial(self.law)
        for i in range(n):
            self.boundary(UNIFORM)[i] = 1.0 / n
            self.boundary(NO_FUTURE)[i] = 1
        self.boundary(NO_PAST)[0], self.boundary(UNKNOWN_PAST)[0] = n, n + 1
        return 0

    @property
    def transition(self):
        """As an array."""
        if self.varies:
            raise ValueError("a chain that varies has no one transition matrix")
        if self.dense is None:
            self.dense = self.sparse.dense()
        return self.dense

    @staticmethod
    def varying(const double[:, :, ::1] transitions not None, initial):
        """From (T, N, N) matrices, which are kept. Entry t leads into step t, and is passed over at a start."""
        cdef Chain chain = Chain.__new__(Chain)
        chain.set_boundaries(initial)
        cdef Py_ssize_t n = chain.n_states
        if transitions.shape[1] != n or transitions.shape[2] != n:
            raise ValueError(f"transitions must have shape (T, {n}, {n})")
        chain.steps, chain.varies, chain.n_nonzero = transitions, True, n * n
        return chain

    def later(self, Py_ssize_t time):
        """The chain for observations that begin at this time."""
        return Chain.varying(self.steps[max(time, 0):], self.initial) if self.varies else self

    def walk(self, const double[::1] uniforms not None):
        """A random path, at a cost that follows the length of the rows. Not for a chain with a background."""
        if self.varies and self.steps.shape[0] < uniforms.shape[0] or not self.varies and self.sparse.entries.has_background:
            raise ValueError("the chain has too few steps, or a background")
        result = np.empty(uniforms.shape[0], np.int32)
        cdef int[::1] states = result
        cdef Entries rows
        cdef Py_ssize_t t, at
        cdef int state = 0
        if not self.varies:
            rows = self.sparse.entries
        for t in range(uniforms.shape[0]):
            if t % 4096 == 0:
                PyErr_CheckSignals()
            if t == 0 or self.varies:
                state = drawn(&self.steps[t, state, 0] if t > 0 else self.law, self.n_states, uniforms[t])
            elif rows.starts[state] < rows.starts[state + 1]:
                at = rows.starts[state]
                state = column_of(rows, state, at + drawn(rows.values + at, rows.starts[state + 1] - at, uniforms[t]))
            states[t] = state
        return result

    cdef double* boundary(self, Boundary which) noexcept nogil:
        """N values and then their N binary exponents."""
        return self.boundaries.data + <int>which * 2 * self.n_states

    cdef const Matrix* matrix(self, Direction direction, bint by_lane) except NULL:
        cdef int n = self.n_states, slot = 2 * <int>direction + by_lane
        cdef Packed packed
        if self.packed[slot] is None:
            packed = pack(self.sparse if direction == FORWARD else self.sparse.transposed(), by_lane)
            if self.values != NULL:
                packed.fill(self.values, n if direction == FORWARD else 1, 1 if direction == FORWARD else n)
            if self.packed[slot] is None:  # another thread may be running on its own by now
                self.packed[slot], self.sums[slot] = packed, <void*>packed
        packed = self.packed[slot]
        return &packed.matrix

    cdef MaxPlusTables moves(self):
        if self.varies:
            raise ValueError("a chain that varies has no one transition matrix")
        if self.best is None:
            best = tables_of(self.sparse.mapped(path_scores), self.sparse.mapped(logarithms), path_scores(self.initial),
                            logarithms(self.initial))
            if self.best is None:
                self.best = best
        return self.best

    cdef Chain with_epsilon(self, double epsilon):
        """The same chain with epsilon added to every transition."""
        cdef Chain chain = None if self.values != NULL else self.with_epsilons.get(epsilon)
        if chain is None:
            chain = Chain(self.transition + epsilon, self.initial)
            chain.has_epsilon, self.with_epsilons[epsilon] = True, chain
        return chain

    cdef void set_initial(self, const double* law) noexcept nogil:
        cdef int i, exponent
        for i in range(self.n_states):
            self.boundary(INITIAL)[i] = frexp(law[i], &exponent)
            self.boundary(INITIAL)[self.n_states + i] = exponent

    cdef void assign(self, const double* transition, Py_ssize_t pitch) noexcept nogil:
        """Change Q, but not its zeros, for the filter and the smoother. Only for a chain that `changes`."""
        cdef Py_ssize_t i, j, n = self.n_states, n_small = 0
        for i in range(n):
            for j in range(n):
                self.values[i * n + j] = transition[i * pitch + j]
                n_small += not transition[i * pitch + j] > MIXING
        self.is_mixing = n_small == 0
        for i in range(4):
            if self.sums[i] != NULL:
                (<Packed>self.sums[i]).fill(transition, pitch if i < 2 else 1, 1 if i < 2 else pitch)
