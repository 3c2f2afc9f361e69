"""First passes that never normalise and save no rows, so that little but the chain's step stands between two steps.

By state, one vector is carried. By lane, one is carried from each state, which gives the matrix that each piece
amounts to: its N rows are left after the piece's seams.
"""

from libc.math cimport INFINITY
from libc.string cimport memset

from hmmcore.base.layout cimport Layout, largest
from hmmcore.base.simd cimport LANES, LOWEST, add_compensated, all_less, if_equal, lane, splat, vd
from hmmcore.base.wide cimport WideRow, normalise, row_of
from hmmcore.engine.pieces cimport STEPPED
from hmmcore.engine.recursion cimport LaneLogProbs, Work, first_direction, get_vector, widen_densities
from hmmcore.transitions.step cimport MOST_ROWS, listed_step, specialise_steps, step, wide_step
from hmmcore.transitions.views cimport MAX_PLUS, SUM_PRODUCT, WIDE_SUM_PRODUCT, Matrix, Semiring

# What a block may lose before its sums are no longer exact.
cdef double EXACT_EXPONENTS = 2.0 ** 50
cdef double EXACT_SCORES = 2.0 ** 22


cdef struct TransferBlock:
    Work* work
    Matrix matrix
    int first  # the step of the block that the pass begins with
    int increment  # 1 or -1
    bint steps_before  # the chain moves before the block's first observation
    bint steps_after  # and after its last


cdef inline void carry(Layout layout, bint maximises, const TransferBlock* shared) noexcept nogil:
    """By state, take work.first_vector over the block: the chain's steps, with an observation between each two."""
    cdef TransferBlock job = shared[0]
    cdef Work* work = job.work
    cdef vd registers[4]
    cdef WideRow density
    cdef WideRow carried = work.first_vector
    cdef WideRow moved = WideRow(work.spare, work.spare + layout.stride)
    cdef WideRow densities = work.wide_density
    cdef int i, k
    cdef int t = job.first
    cdef int n_steps = work.block.n_steps
    # A step that follows its observation has that one's matrix, since the view ends with the block.
    cdef int behind = job.increment if job.steps_after else 0
    if layout.fixed:
        carried = WideRow(&registers[0], &registers[1])
        moved = WideRow(&registers[2], &registers[3])
        registers[0] = registers[2] = work.first_vector.mantissa[0]
        registers[1] = registers[3] = work.first_vector.exponent[0]
    for i in range(n_steps + 1):
        if i == 0 and not job.steps_before or i == n_steps and not job.steps_after:
            for k in range(layout.n_vectors):
                moved.mantissa[k] = carried.mantissa[k]
                moved.exponent[k] = carried.exponent[k]
        elif maximises:
            step(layout, MAX_PLUS, &job.matrix, t - behind, carried.mantissa, moved.mantissa)
        else:
            wide_step(layout, &job.matrix, t - behind, carried, moved)
        if i < n_steps:
            density = row_of(layout, densities, t)
            for k in range(layout.n_vectors):
                if maximises:
                    carried.mantissa[k] = moved.mantissa[k] + density.mantissa[k]
                else:
                    carried.mantissa[k] = moved.mantissa[k] * density.mantissa[k]
                    carried.exponent[k] = moved.exponent[k] + density.exponent[k]
            t += job.increment
    for k in range(layout.n_vectors):
        work.first_vector.mantissa[k] = moved.mantissa[k]
        work.first_vector.exponent[k] = moved.exponent[k]


cdef inline void carry_sums(Layout layout, void* argument) noexcept nogil:
    if not layout.by_lane:
        carry(layout, False, <TransferBlock*>argument)


cdef inline void carry_maxima(Layout layout, void* argument) noexcept nogil:
    if not layout.by_lane:
        carry(layout, True, <TransferBlock*>argument)


cdef inline void carry_rows(Semiring semiring, int n_rows, const TransferBlock* job, WideRow rows,
                            WideRow spare) noexcept nogil:
    """By lane, take a few rows of each piece's matrix over the block."""
    cdef Layout layout = job.work.block.layout
    cdef int _i, k
    cdef int t = job.first
    for _i in range(job.work.block.n_steps):
        listed_step(semiring, layout.n_states, n_rows, layout.stride, job.matrix.listed,
                    row_of(layout, job.work.wide_density, t), rows, spare)
        rows, spare = spare, rows
        t += job.increment
    if job.work.block.n_steps % 2:  # the result is in the caller's spare rows
        for k in range(n_rows * layout.stride):
            spare.mantissa[k] = rows.mantissa[k]
            spare.exponent[k] = rows.exponent[k]


cdef inline void carry_some(Semiring semiring, int n_rows, const TransferBlock* job, WideRow rows,
                            WideRow spare) noexcept nogil:
    if n_rows == MOST_ROWS:
        carry_rows(semiring, MOST_ROWS, job, rows, spare)
    elif n_rows == 3:
        carry_rows(semiring, 3, job, rows, spare)
    elif n_rows == 2:
        carry_rows(semiring, 2, job, rows, spare)
    else:
        carry_rows(semiring, 1, job, rows, spare)


cdef vd level_off(TransferPass recursion, Layout layout, WideRow row) noexcept nogil:
    """Bring the row's largest score or exponent to zero, and return what it was."""
    if not recursion.maximises:
        normalise(layout, row)
    cdef vd* levels = row.mantissa if recursion.maximises else row.exponent
    cdef vd top = largest(layout, levels)
    cdef int k
    top = if_equal(top, splat(LOWEST), splat(0), top)
    if not all_less(splat(-EXACT_SCORES if recursion.maximises else -EXACT_EXPONENTS), top):
        recursion.is_inexact = True
    for k in range(layout.n_vectors):
        levels[k] -= top
    return top


cdef void set_identity(Layout layout, bint maximises, WideRow rows) noexcept nogil:
    cdef WideRow row
    cdef int state, k
    for state in range(layout.n_states):
        row = row_of(layout, rows, state)
        for k in range(layout.n_states):
            row.exponent[k] = splat(0 if k == state else -INFINITY)
            row.mantissa[k] = row.exponent[k] if maximises else splat(k == state)


cdef void carry_matrix(TransferPass recursion, Work* work, const TransferBlock* job) noexcept nogil:
    """work.extra holds a level for each state, then the mantissas and the exponents of N rows and MOST_ROWS spare."""
    cdef Layout layout = work.block.layout
    cdef int p, part, state, first, count
    cdef int n = layout.n_states
    cdef int n_parts = (n + MOST_ROWS - 1) // MOST_ROWS
    cdef vd* levels = <vd*>work.extra
    cdef WideRow rows = WideRow(levels + n, levels + n + (n + MOST_ROWS) * layout.stride)
    cdef WideRow spare = row_of(layout, rows, n)
    cdef double* out
    if work.step == 0:
        memset(levels, 0, n * sizeof(vd))
        set_identity(layout, recursion.maximises, rows)
    for part in range(n_parts):
        first = part * n // n_parts
        count = (part + 1) * n // n_parts - first
        if recursion.maximises:
            carry_some(MAX_PLUS, count, job, row_of(layout, rows, first), spare)
        else:
            carry_some(WIDE_SUM_PRODUCT, count, job, row_of(layout, rows, first), spare)
    for state in range(n):
        levels[state] += level_off(recursion, layout, row_of(layout, rows, state))
        for p in range(work.n_pieces):
            if work.step + work.block.n_steps == work.pieces[p].length:
                out = row_at(work.pieces + p, n, state)
                get_vector(layout, row_of(layout, rows, state), p, out)
                out[2 * n] = lane(levels[state], p)


cdef inline Semiring semiring_of(Recursion recursion) noexcept nogil:
    return MAX_PLUS if recursion.maximises else SUM_PRODUCT


cdef class TransferPass(Recursion):
    """Carries the vector of another recursion's first pass; or, `against` it, that of its second."""

    cdef int prepare(self, bint by_lane) except -1:
        self.transition.prepare(semiring_of(self), first_direction(self), by_lane)
        if by_lane:
            self.n_extra = (self.n_states + 2 * (self.n_states + MOST_ROWS) * (self.n_states + 1)) * LANES
        return self.served.prepare(by_lane)

    cdef void first_pass(self, Work* work) noexcept nogil:
        cdef Layout layout = work.block.layout
        cdef int t
        cdef int n_steps = work.block.n_steps
        cdef TransferBlock job
        job.work = work
        job.first = n_steps - 1 if self.runs_backward else 0
        job.increment = -1 if self.runs_backward else 1
        job.steps_before = self.against and (work.step > 0 or work.pieces.entry.mark != STEPPED)
        job.steps_after = not self.against
        self.view_chain(work, semiring_of(self), first_direction(self), 0 if self.maximises else 1, &job.matrix)

        cdef LaneLogProbs log_prob = work.log_prob[0]
        if self.maximises:
            self.emission.log_density(work.block, work.log_density)
            self.emission.viterbi_weights(work.block, work.log_density, work.wide_density.mantissa)
        else:
            widen_densities(self.emission, work, 0)
            for t in range(n_steps):
                add_compensated(&log_prob.total, &log_prob.error, work.wide_log_scale[t])
            work.log_prob[0] = log_prob
        if layout.by_lane:
            carry_matrix(self, work, &job)
            return
        if self.maximises:
            specialise_steps(&job.matrix, 0, carry_maxima, &job)
        else:
            if work.step == 0:
                normalise(layout, work.first_vector)  # a zero in an entry may have any exponent
            specialise_steps(&job.matrix, 0, carry_sums, &job)
        work.log_prob.exponent += level_off(self, layout, work.first_vector)


cdef TransferPass transfer_pass_of(Recursion served, bint against):
    cdef TransferPass recursion = TransferPass.__new__(TransferPass)
    recursion.share_inputs(served)
    recursion.served = served
    recursion.against = against
    recursion.maximises = served.maximises
    recursion.runs_backward = served.runs_backward != against
    recursion.guessed_entry = served.guessed_entry
    recursion.effort = 2
    return recursion
