"""Sweeps that never normalise and leave no trail, so that little but the chain's step stands between two steps.

By state, one vector is carried. By lane, one is carried from each state, which gives the matrix that each piece
amounts to: its N rows are left after the piece's seams.
"""

from libc.math cimport INFINITY

from hmmcore.base.layout cimport Layout, largest, specialise_for
from hmmcore.base.simd cimport LANES, LOWEST, add_compensated, all_less, if_equal, lane, splat, vd
from hmmcore.base.wide cimport WideRow, normalise, row_of
from hmmcore.engine.pieces cimport STEPPED
from hmmcore.engine.recursion cimport Work, get_vector, widen_densities
from hmmcore.transitions.step cimport MAX_PLUS, MOST_ROWS, WIDE_SUM_PRODUCT, Semiring, listed_step, step, wide_step

# What a block may lose before its sums are no longer exact.
cdef double EXACT_EXPONENTS = 2.0 ** 50
cdef double EXACT_SCORES = 2.0 ** 22


cdef struct TransferBlock:
    Work* work
    Matrix matrix
    int first, direction
    bint steps_before, steps_after  # whether the chain moves before the block's first observation, and after its last


cdef inline void carry(Layout layout, bint maximises, const TransferBlock* shared) noexcept nogil:
    cdef TransferBlock job = shared[0]
    cdef Work* work = job.work
    cdef vd registers[4]
    cdef WideRow carried = work.first_vector, moved = WideRow(work.spare, work.spare + layout.stride), density
    cdef WideRow densities = work.wide_density
    cdef int i, k, t = job.first, n_steps = work.block.n_steps
    if layout.fixed:
        carried, moved = WideRow(&registers[0], &registers[1]), WideRow(&registers[2], &registers[3])
        registers[0] = registers[2] = work.first_vector.mantissa[0]
        registers[1] = registers[3] = work.first_vector.exponent[0]
    for i in range(n_steps + 1):
        if i == 0 and not job.steps_before or i == n_steps and not job.steps_after:
            for k in range(layout.n_vectors):
                moved.mantissa[k], moved.exponent[k] = carried.mantissa[k], carried.exponent[k]
        elif maximises:
            step(layout, MAX_PLUS, &job.matrix, t, carried.mantissa, moved.mantissa)
        else:
            wide_step(layout, &job.matrix, t, carried, moved)
        if i < n_steps:
            density = row_of(layout, densities, t)
            for k in range(layout.n_vectors):
                if maximises:
                    carried.mantissa[k] = moved.mantissa[k] + density.mantissa[k]
                else:
                    carried.mantissa[k] = moved.mantissa[k] * density.mantissa[k]
                    carried.exponent[k] = moved.exponent[k] + density.exponent[k]
            t += job.direction
    for k in range(layout.n_vectors):
        work.first_vector.mantissa[k], work.first_vector.exponent[k] = moved.mantissa[k], moved.exponent[k]


cdef inline void carry_sums(Layout layout, void* argument) noexcept nogil:
    if not layout.by_lane:
        carry(layout, False, <TransferBlock*>argument)


cdef inline void carry_maxima(Layout layout, void* argument) noexcept nogil:
    if not layout.by_lane:
        carry(layout, True, <TransferBlock*>argument)


cdef inline void carry_rows(Semiring semiring, int n_rows, const TransferBlock* job, WideRow rows,
                            WideRow spare) noexcept nogil:
    cdef Layout layout = job.work.block.layout
    cdef int _i, k, t = job.first
    for _i in range(job.work.block.n_steps):
        listed_step(semiring, layout.n_states, n_rows, layout.stride, job.matrix.listed,
                    row_of(layout, job.work.wide_density, t), rows, spare)
        rows, spare, t = spare, rows, t + job.direction
    for k in range(n_rows * layout.stride if job.work.block.n_steps % 2 else 0):
        spare.mantissa[k], spare.exponent[k] = rows.mantissa[k], rows.exponent[k]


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


cdef vd level_off(TransferPass bare, Layout layout, WideRow row) noexcept nogil:
    """Bring the row's largest score or exponent to zero, and return what it was."""
    if not bare.maximises:
        normalise(layout, row)
    cdef vd* levels = row.mantissa if bare.maximises else row.exponent
    cdef vd top = largest(layout, levels)
    cdef int k
    top = if_equal(top, splat(LOWEST), splat(0), top)
    if not all_less(splat(-EXACT_SCORES if bare.maximises else -EXACT_EXPONENTS), top):
        bare.is_inexact = True
    for k in range(layout.n_vectors):
        levels[k] -= top
    return top


cdef void carry_matrix(TransferPass bare, Work* work, const TransferBlock* job) noexcept nogil:
    cdef Layout layout = work.block.layout
    cdef int p, k, state, first, count, n = layout.n_states, n_parts = (n + MOST_ROWS - 1) // MOST_ROWS
    cdef vd* levels = <vd*>work.extra
    cdef WideRow rows = WideRow(levels + n, levels + n + (n + MOST_ROWS) * layout.stride), row
    cdef double* out
    for state in range(n if work.step == 0 else 0):
        row, levels[state] = row_of(layout, rows, state), splat(0)
        for k in range(n):
            row.exponent[k] = splat(0 if k == state else -INFINITY)
            row.mantissa[k] = row.exponent[k] if bare.maximises else splat(k == state)
    for k in range(n_parts):
        first, count = k * n // n_parts, (k + 1) * n // n_parts - k * n // n_parts
        if bare.maximises:
            carry_some(MAX_PLUS, count, job, row_of(layout, rows, first), row_of(layout, rows, n))
        else:
            carry_some(WIDE_SUM_PRODUCT, count, job, row_of(layout, rows, first), row_of(layout, rows, n))
    for state in range(n):
        levels[state] += level_off(bare, layout, row_of(layout, rows, state))
        for p in range(work.n_pieces):
            if work.step + work.block.n_steps == work.pieces[p].length:
                out = row_at(work.pieces + p, n, state)
                get_vector(layout, row_of(layout, rows, state), p, out)
                out[2 * n] = lane(levels[state], p)


cdef class TransferPass(Recursion):
    """The bare form of a recursion's sweep; or, `against` it, of what its trace carries."""

    cdef int prepare(self, bint by_lane) except -1:
        if not self.chain.varies:
            self.matrices[by_lane] = self.served.stepping(self.runs_backward, by_lane)
        if by_lane:
            self.n_extra = (self.n_states + 2 * (self.n_states + MOST_ROWS) * (self.n_states + 1)) * LANES
        return self.served.prepare(by_lane)

    cdef void first_pass(self, Work* work) noexcept nogil:
        cdef Layout layout = work.block.layout
        cdef int t, n_steps = work.block.n_steps
        cdef TransferBlock job = TransferBlock(
            work, self.matrix_for(work, self.matrices[layout.by_lane], self.runs_backward, self.runs_backward),
            n_steps - 1 if self.runs_backward else 0, -1 if self.runs_backward else 1,
            self.against and (work.step > 0 or work.pieces.entry.mark != STEPPED), not self.against)
        cdef vd total = work.log_prob.total, error = work.log_prob.error
        if self.maximises:
            self.emission.log_density(work.block, work.log_density)
            self.emission.viterbi_weights(work.block, work.log_density, work.wide_density.mantissa)
        else:
            widen_densities(self.emission, work, 0)
            for t in range(n_steps):
                add_compensated(&total, &error, work.wide_log_scale[t])
            work.log_prob.total, work.log_prob.error = total, error
        if layout.by_lane:
            carry_matrix(self, work, &job)
            return
        if self.maximises:
            specialise_for(self.chain.varies, 0, carry_maxima, layout, &job)
        else:
            if work.step == 0:
                normalise(layout, work.first_vector)  # a zero in an entry may have any exponent
            specialise_for(self.chain.varies, 0, carry_sums, layout, &job)
        work.log_prob.exponent += level_off(self, layout, work.first_vector)


cdef TransferPass transfer_pass_of(Recursion served, bint against):
    cdef TransferPass bare = TransferPass.__new__(TransferPass)
    bare.chain, bare.emission, bare.observations = served.chain, served.emission, served.observations
    bare.n_states, bare.guessed_entry, bare.effort = served.n_states, served.guessed_entry, 2
    bare.served, bare.against, bare.maximises = served, against, served.maximises
    bare.runs_backward = served.runs_backward != against
    return bare
