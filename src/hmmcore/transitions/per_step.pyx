"""A matrix for each step, given by the caller and read in place."""

from libc.float cimport DBL_EPSILON
from libc.math cimport fabs
from libc.string cimport memcpy

from hmmcore.base.laws cimport drawn
from hmmcore.base.layout cimport interleave, n_pieces, padded
from hmmcore.base.simd cimport LANES, lane, lanes_less, prefetch, splat, sum_lanes, vd, vmin
from hmmcore.base.threads cimport Tasks
from hmmcore.transitions.views cimport BACKWARD, FORWARD, Direction, TransitionBlock


cdef enum:
    AHEAD = 64  # doubles to prefetch, at least, in the direction of the pass
    LINE = 8  # doubles in a cache line
    ENTRIES_A_TASK = 1 << 16

cdef double ENTRY_COST = 0.3  # nanoseconds, to check one


cdef class PerStepTransition(Transition):
    """Nothing depends on its rows of the parameter table, so its statistics and slopes stay zero."""

    cdef const double[:, :, ::1] matrices  # (T, N, N): entry t leads into step t

    cdef int check_length(self, Py_ssize_t length) except -1:
        if self.matrices.shape[0] < length:
            raise ValueError(f"transitions has {self.matrices.shape[0]} steps, not {length}")
        return 0

    cdef Transition later(self, Py_ssize_t time):
        return per_step_transition(self.matrices[max(time, 0):], self.initial)

    cdef void fill_matrix(self, const TransitionBlock* block, int t, Direction direction) noexcept nogil:
        if block.layout.by_lane:
            gather_by_lane(self, block, t, direction)
        else:
            gather_by_state(self, block, t, direction)

    cdef void fill_rows(self, const TransitionBlock* block, int t, vd sources, vd* out) noexcept nogil:
        cdef Py_ssize_t i, p
        cdef Py_ssize_t pieces = n_pieces(block.layout)
        cdef Py_ssize_t n = self.n_states
        cdef const double* row
        for p in range(pieces):
            row = matrix_at(self, block.times[p] + t) + <Py_ssize_t>lane(sources, p) * n
            for i in range(n):
                (<double*>out)[i * pieces + p] = row[i]

    cdef int draw(self, Py_ssize_t time, int state, double uniform) noexcept nogil:
        return drawn(self.n_states, 1, &self.matrices[time, state, 0], uniform)


cdef Transition per_step_transition(const double[:, :, ::1] matrices, initial):
    """From (T, N, N) matrices, which are kept. Entry t leads into step t, and is passed over at a sequence's start."""
    cdef PerStepTransition transition = PerStepTransition.__new__(PerStepTransition)
    transition.configure(initial)
    cdef Py_ssize_t n = transition.n_states
    if matrices.shape[1] != n or matrices.shape[2] != n:
        raise ValueError(f"transitions must have shape (T, {n}, {n})")
    transition.matrices = matrices
    return transition


cdef inline const double* matrix_at(PerStepTransition transition, Py_ssize_t time) noexcept nogil:
    """The matrix that leads into this time, or the nearest that there is."""
    return &transition.matrices[min(max(time, 0), transition.matrices.shape[0] - 1), 0, 0]


cdef inline void gather_by_lane(PerStepTransition transition, const TransitionBlock* block, int t,
                                Direction direction) noexcept nogil:
    cdef const double* matrices[LANES]
    cdef Py_ssize_t p, i, j
    cdef Py_ssize_t n = transition.n_states
    cdef vd* rows = block.rows
    cdef Py_ssize_t ahead = max(<Py_ssize_t>AHEAD, n * n) * (1 if direction == FORWARD else -1)
    # Whole vectors are quicker, where the next matrix is there to be read into.
    cdef Py_ssize_t count = padded(n * n) if n > 1 else 1
    for p in range(LANES):
        matrices[p] = matrix_at(transition, block.times[p] + t)
        for i in range((n * n + LINE - 1) // LINE):
            prefetch(matrices[p] + ahead + i * LINE)
        if block.times[p] + t >= transition.matrices.shape[0] - 1:
            count = n * n
    interleave(matrices, count, rows)
    if direction == BACKWARD:
        for i in range(n):
            for j in range(i):
                rows[i * n + j], rows[j * n + i] = rows[j * n + i], rows[i * n + j]


cdef inline void gather_by_state(PerStepTransition transition, const TransitionBlock* block, int t,
                                 Direction direction) noexcept nogil:
    cdef const double* matrix = matrix_at(transition, block.times[0] + t)
    cdef Py_ssize_t i, j
    cdef Py_ssize_t n = transition.n_states
    cdef Py_ssize_t n_vectors = block.layout.n_vectors
    cdef vd* rows = block.rows
    cdef double* row
    for i in range(n):
        rows[(i + 1) * n_vectors - 1] = splat(0)
        row = <double*>(rows + i * n_vectors)
        if direction == BACKWARD:
            for j in range(n):
                row[j] = matrix[j * n + i]
        else:
            memcpy(row, matrix + i * n, n * sizeof(double))


cdef inline bint are_laws(const double* rows, Py_ssize_t n_rows, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t row, j
    cdef Py_ssize_t faults = 0
    cdef const double* law
    cdef double total
    cdef vd totals
    cdef vd least = splat(0)
    for row in range(n_rows):
        law = rows + row * n
        total = 0
        if n >= LANES:
            totals = splat(0)
            for j in range(n // LANES):
                totals += (<const vd*>law)[j]
                least = vmin((<const vd*>law)[j], least)
            total = lane(sum_lanes(totals), 0)
        for j in range(n // LANES * LANES, n):
            total += law[j]
            faults |= law[j] < 0
        faults |= not fabs(total - 1) <= 2 * n * DBL_EPSILON
    return faults == 0 and lanes_less(least, splat(0)) == 0


cdef class LawChecks(Tasks):
    cdef const double[:, ::1] rows
    cdef Py_ssize_t rows_a_task
    cdef bint has_faults

    cdef void perform(self, Py_ssize_t task, int worker) noexcept nogil:
        cdef Py_ssize_t n = self.rows.shape[1]
        cdef Py_ssize_t n_rows = min(self.rows_a_task, self.rows.shape[0] - task * self.rows_a_task)
        cdef const double* first = &self.rows[task * self.rows_a_task, 0]
        cdef bint is_sound
        # A constant size lets the compiler unroll the short rows.
        if n == 2:
            is_sound = are_laws(first, n_rows, 2)
        elif n == 3:
            is_sound = are_laws(first, n_rows, 3)
        elif n == 4:
            is_sound = are_laws(first, n_rows, 4)
        else:
            is_sound = are_laws(first, n_rows, n)
        if not is_sound:
            self.has_faults = True
        self.interrupted(worker, n_rows * n * ENTRY_COST)


def are_stochastic(const double[:, ::1] rows not None, int workers):
    """Whether every row is a law, to within rounding."""
    cdef LawChecks checks = LawChecks.__new__(LawChecks)
    checks.rows = rows
    checks.rows_a_task = max(ENTRIES_A_TASK // max(rows.shape[1], 1), 1)
    checks.run((rows.shape[0] + checks.rows_a_task - 1) // checks.rows_a_task,
               rows.shape[0] * rows.shape[1] * ENTRY_COST, workers)
    return not checks.has_faults
