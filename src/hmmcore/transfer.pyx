"""The true vectors at the seams of a sequence that does not forget, so that its pieces can still run side by side.

A piece acts on a vector as a matrix does. With few states, that matrix is found by sweeping each piece from every
state, in the lanes. With more, one bare sweep runs along the sequence, and another back on a second thread. A bare
sweep never normalises and leaves no trail, so little but the chain's own step stands between one step and the next.
"""

from libc.math cimport INFINITY, frexp, ldexp, log
from libc.string cimport memcpy

from hmmcore.arrays cimport Buffer, zeros
from hmmcore.layout cimport MAX_FIXED, Layout, copy_row, largest, specialise_for
from hmmcore.recursion cimport N_SEAMS, SWEEP_IN, SWEEP_OUT, TRACE_IN, Tally, Work, widen_densities
from hmmcore.rounds cimport round_of
from hmmcore.simd cimport LANES, LN2, LOWEST, add_compensated, all_less, if_equal, lane, splat, vd
from hmmcore.threads cimport Tasks
from hmmcore.transition cimport MAX_PLUS, Matrix, step, wide_step
from hmmcore.wide cimport WideRow, normalise, row_of


cdef enum:
    FEW_STATES = 4
    MANY_STATES = 512  # a mantissa could overflow within a block from 4,096
    SHORTEST = 512

# What a block may lose before its sums are no longer exact.
cdef double EXACT_EXPONENTS = 2.0 ** 50
cdef double EXACT_SCORES = 2.0 ** 22


cdef struct Steps:
    Work* work
    Matrix matrix
    int first, direction
    bint steps_before, steps_after  # whether the chain moves before the block's first observation, and after its last


cdef inline void carry(Layout layout, bint maximises, const Steps* shared) noexcept nogil:
    cdef Steps job = shared[0]
    cdef Work* work = job.work
    cdef vd registers[4][MAX_FIXED]
    cdef WideRow carried = work.sweep, moved = WideRow(work.spare, work.spare + layout.stride), density
    cdef int i, k, t = job.first, n_steps = work.block.n_steps
    cdef WideRow densities = work.wide_density
    if layout.fixed:
        carried, moved = WideRow(&registers[0][0], &registers[1][0]), WideRow(&registers[2][0], &registers[3][0])
        copy_wide(layout, work.sweep, carried)
    for i in range(n_steps + 1):
        if i == 0 and not job.steps_before or i == n_steps and not job.steps_after:
            copy_wide(layout, carried, moved)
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
    copy_row(layout, moved.mantissa, work.sweep.mantissa)
    if not maximises:
        copy_row(layout, moved.exponent, work.sweep.exponent)


cdef inline void copy_wide(Layout layout, WideRow source, WideRow target) noexcept nogil:
    copy_row(layout, source.mantissa, target.mantissa)
    copy_row(layout, source.exponent, target.exponent)


cdef inline void carry_sums(Layout layout, void* argument) noexcept nogil:
    carry(layout, False, <Steps*>argument)


cdef inline void carry_maxima(Layout layout, void* argument) noexcept nogil:
    carry(layout, True, <Steps*>argument)


cdef class Transfer(Recursion):
    """The bare form of a recursion's sweep; or, `against` it, of what its trace carries."""

    cdef Recursion served
    cdef const Matrix* matrices[2]
    cdef bint against
    cdef const double* at_rest  # an entry from which the chain does not move before the first observation
    cdef bint is_inexact

    cdef int prepare(self, bint by_lane) except -1:
        if not self.chain.varies:
            self.matrices[by_lane] = self.served.stepping(self.runs_backward, by_lane)
        return self.served.prepare(by_lane)

    cdef void sweep(self, Work* work) noexcept nogil:
        cdef Layout layout = work.block.layout
        cdef int k, n_steps = work.block.n_steps
        cdef Steps job = Steps(
            work, self.matrix_for(work, self.matrices[layout.by_lane], self.runs_backward, self.runs_backward),
            n_steps - 1 if self.runs_backward else 0, -1 if self.runs_backward else 1,
            self.against and (work.step > 0 or work.pieces.entry != self.at_rest), not self.against)
        cdef vd* levels = work.sweep.mantissa if self.maximises else work.sweep.exponent
        if self.maximises:
            self.emission.log_density(work.block, work.log_density)
            self.emission.score(work.block, work.log_density, work.wide_density.mantissa)
            specialise_for(self.chain.varies, FEW_STATES, carry_maxima, layout, &job)
        else:
            widen_densities(self.emission, work, 0)
            specialise_for(self.chain.varies, FEW_STATES, carry_sums, layout, &job)
            normalise(layout, work.sweep)
            for k in range(n_steps):
                add_compensated(work.tally, work.tally + 1, work.wide_log_scale[k])
        cdef vd top = largest(layout, levels)
        top = if_equal(top, splat(LOWEST), splat(0), top)
        if not all_less(splat(-EXACT_SCORES if self.maximises else -EXACT_EXPONENTS), top):
            self.is_inexact = True
        for k in range(layout.n_vectors):
            levels[k] -= top
        work.tally[3] += top


cdef Transfer transfer_of(Recursion served, bint against):
    cdef Transfer transfer = Transfer.__new__(Transfer)
    transfer.chain, transfer.emission, transfer.observations = served.chain, served.emission, served.observations
    transfer.n_states, transfer.guessed_entry, transfer.effort = served.n_states, served.guessed_entry, 2
    transfer.served, transfer.against, transfer.maximises = served, against, served.maximises
    transfer.runs_backward = served.runs_backward != against
    return transfer


cdef class Relays(Tasks):
    """Each task runs its own pieces in turn, with the states in the lanes."""

    cdef list transfers, buffers
    cdef void* recursions[2]
    cdef double* scratch[2]
    cdef Piece* pieces[2]
    cdef Py_ssize_t counts[2]

    cdef int add(self, Transfer transfer, Piece* pieces, Py_ssize_t count) except -1:
        cdef Work work
        cdef int task = len(self.buffers)
        transfer.prepare(False)
        cdef Buffer scratch = zeros(transfer.arrange(&work, False, 0, NULL))
        self.transfers.append(transfer)
        self.buffers.append(scratch)
        self.recursions[task], self.scratch[task] = <void*>transfer, scratch.data
        self.pieces[task], self.counts[task] = pieces, count
        return 0

    cdef void perform(self, Py_ssize_t task, int worker) noexcept nogil:
        cdef Work work
        cdef Py_ssize_t index
        (<Recursion>self.recursions[task]).arrange(&work, False, 0, self.scratch[task])
        for index in range(self.counts[task]):
            work.pieces, work.n_pieces = self.pieces[task] + index, 1
            if not self.stopped:
                (<Recursion>self.recursions[task]).run(&work, self, worker)


cdef inline double* seam_of(const Piece* piece, int which, int n_states) noexcept nogil:
    return piece.seams + which * 2 * n_states


cdef inline double level_of(bint maximises, const double* vector, int n_states, int i) noexcept nogil:
    """The score of an entry, or its binary exponent."""
    return vector[i] if maximises else vector[n_states + i] if vector[i] > 0 else -INFINITY


cdef double apply(bint maximises, int n, const Piece* rows, bint against, const double* vector,
                  double* out) noexcept nogil:
    """A vector through the matrix that N pieces hold. Returns the level that was taken off the result."""
    cdef double levels[FEW_STATES]
    cdef double top, total, highest = -INFINITY
    cdef const double* row
    cdef int i, j, exponent
    for j in range(n):
        top, total = -INFINITY, 0
        for i in range(n):
            levels[i] = (level_of(maximises, vector, n, i) + rows[j if against else i].tally.exponent + level_of(
                maximises, seam_of(rows + (j if against else i), SWEEP_OUT, n), n, i if against else j))
            top = max(top, levels[i])
        for i in range(0 if maximises else n):
            row = seam_of(rows + (j if against else i), SWEEP_OUT, n)
            if levels[i] > top - 1000:
                total += ldexp(vector[i] * row[i if against else j], <int>(levels[i] - top))
        if maximises:
            out[j] = top
        else:
            out[j] = frexp(total, &exponent)
            out[n + j] = top = top + exponent
        highest = max(highest, top)
    for j in range(n if highest > -INFINITY else 0):
        out[j if maximises else n + j] -= highest
    return highest


cdef double divide_by_sum(int n, const double* weights, double* vector) noexcept nogil:
    """Scale wide numbers so that their sum, weighted if there are weights, is one. Returns the divisor's logarithm."""
    cdef double top = -INFINITY, total = 0, level
    cdef int i
    for i in range(n):
        top = max(top, level_of(False, vector, n, i) + (level_of(False, weights, n, i) if weights else 0))
    for i in range(n if top > -INFINITY else 0):
        level = level_of(False, vector, n, i) + (level_of(False, weights, n, i) if weights else 0) - top
        total += ldexp(vector[i] * (weights[i] if weights else 1), <int>max(level, -2000.0))
    for i in range(n if top > -INFINITY else 0):
        vector[i], vector[n + i] = vector[i] / total, vector[n + i] - top
    return log(total) + top * LN2


cdef bint repays_transfer(Recursion recursion, Py_ssize_t length) noexcept nogil:
    """With more states, steps are long enough to hide their latency unless they are wide."""
    cdef int most = MAX_FIXED if recursion.chain.is_mixing else 64 if recursion.leaves_rows else MANY_STATES
    return length >= SHORTEST and recursion.n_states <= (32 if recursion.maximises else most)


cdef double transfer_cost(Recursion recursion) noexcept nogil:
    """Rough nanoseconds a step."""
    if recursion.n_states <= FEW_STATES:
        return (recursion.n_states + 1) * recursion.step_cost(True) / LANES
    return recursion.step_cost(False)


cdef bint connect(Recursion recursion, Piece* pieces, Py_ssize_t count, double* log_scale, int workers) except -1:
    """Give consecutive pieces their true entries, and closings if the last has one. False if that is not exact.

    Viterbi's closings are only likely to be true, since a tie may go either way. For the filter, `log_scale` receives
    the log-likelihood before the last piece.
    """
    cdef int state, n = recursion.n_states, size = 2 * n
    cdef bint by_matrices = n <= FEW_STATES, maximises = recursion.maximises
    cdef Py_ssize_t index, last = count - 1, n_along = last * (n if by_matrices else 1)
    cdef Py_ssize_t n_against = 0 if pieces[last].closing == NULL else 1 if by_matrices else last
    cdef Py_ssize_t n_bare = n_along + n_against, length = pieces[last].start - pieces[0].start
    cdef Buffer storage = zeros(n_bare * (N_SEAMS * size + <Py_ssize_t>(sizeof(Piece) // sizeof(double)))
                                + (FEW_STATES + 1) * size)
    cdef double* opening = storage.data + n_bare * N_SEAMS * size
    cdef double* units = opening + size
    cdef Piece* along = <Piece*>(units + FEW_STATES * size)
    cdef Piece* against = along + n_along
    cdef Piece* piece
    cdef Transfer sweep = transfer_of(recursion, False), trace = transfer_of(recursion, True)
    for state in range(n if by_matrices else 0):
        for index in range(n):
            units[state * size + index] = (0 if index == state else -INFINITY) if maximises else index == state
            units[state * size + n + index] = 0 if index == state else -INFINITY
    for index in range(n_bare):
        piece = pieces + (last - (index - n_along) if index >= n_along else index // n if by_matrices else index)
        along[index] = Piece(piece.start if index < n_along else -piece.start - piece.length, piece.length, 0, 0, NULL,
                             NULL, storage.data + index * N_SEAMS * size, Tally(0, 0, 1, 0))
        if by_matrices and index < n_along:
            along[index].entry = units + index % n * size
        else:
            along[index].entry = seam_of(along + index - 1, SWEEP_OUT, n) if index else pieces.entry

    cdef Relays relays = Relays.__new__(Relays)
    relays.transfers, relays.buffers = [], []
    if by_matrices:
        round_of(sweep, along, n_along, True, NULL).launch(length * n * sweep.step_cost(True) / LANES, workers)
    else:
        relays.add(sweep, along, n_along)
    if n_against:
        against.entry = opening
        if recursion.open_trace(pieces[last].closing, opening):
            trace.at_rest = opening
        relays.add(trace, against, n_against)
    relays.run(len(relays.buffers), 0 if by_matrices else length * sweep.step_cost(False), workers)
    if sweep.is_inexact or trace.is_inexact:
        return False

    cdef vd total = splat(0), error = splat(0)
    cdef double* entry
    for index in range(last):
        piece, entry = along + (index * n if by_matrices else index), seam_of(pieces + index + 1, SWEEP_IN, n)
        if by_matrices:
            add_compensated(&total, &error, splat(apply(maximises, n, piece, False, pieces[index].entry, entry) * LN2))
        else:
            add_compensated(&total, &error, splat(piece.tally.exponent * LN2))
            memcpy(entry, seam_of(piece, SWEEP_OUT, n), size * sizeof(double))
        add_compensated(&total, &error, splat(piece.tally.total + piece.tally.error))
        pieces[index + 1].entry = entry
    for index in range(0 if maximises else last):
        log_scale[0] = divide_by_sum(n, NULL, <double*>pieces[index + 1].entry) + lane(total + error, 0)

    cdef const double* carried = seam_of(against, SWEEP_OUT, n)
    cdef double* closing
    for index in reversed(range(last if n_against else 0)):
        if not by_matrices:
            carried = seam_of(against + last - 1 - index, SWEEP_OUT, n)
        elif index < last - 1:
            apply(maximises, n, along + (index + 1) * n, True, carried, units + index % 2 * size)
            carried = units + index % 2 * size
        pieces[index].closing = closing = seam_of(pieces + index, TRACE_IN, n)
        entry = <double*>pieces[index + 1].entry
        if maximises:
            for state in range(n):
                if carried[state] + entry[state] > carried[<int>closing[0]] + entry[<int>closing[0]]:
                    closing[0] = state
        else:
            memcpy(closing, carried, size * sizeof(double))
            divide_by_sum(n, entry, closing)
    return True
