"""The true vectors at the seams of a sequence that does not forget, so that its pieces can still run side by side.

A piece acts on a vector as a matrix does. For a small or sparse chain, those matrices are found side by side and then
applied in turn. Otherwise one bare sweep runs along the sequence, and another back on a second thread.
"""

from libc.math cimport INFINITY, frexp, ldexp, log
from libc.string cimport memcpy

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.layout cimport MAX_FIXED
from hmmcore.base.simd cimport LANES, LN2, add_compensated, lane, splat, vd
from hmmcore.base.threads cimport Tasks
from hmmcore.engine.pieces cimport (
    ABSENT,
    FIRST_IN,
    FIRST_OUT,
    SECOND_IN,
    STEPPED,
    Edge,
    LogProb,
    given,
    new_piece,
    seam_of,
    value_of,
)
from hmmcore.engine.recursion cimport Work
from hmmcore.engine.scheduler cimport tasks_for
from hmmcore.engine.transfer_pass cimport TransferPass, room_for, row_at, transfer_pass_of
from hmmcore.transitions.chain cimport NO_FUTURE
from hmmcore.transitions.step cimport MOST_LISTED


cdef enum:
    MANY_STATES = 4096  # beyond which the seams would take more memory than a trail
    SHORTEST = 512

# Two vectors that overlap less than this have exponents too large to be exact.
cdef double LEAST_PRECISE_LOG = -(2.0 ** 40)


cdef class Relays(Tasks):
    """Each task runs its own pieces in turn, with the states in the lanes."""

    cdef list sweeps, buffers
    cdef void* recursions[2]
    cdef double* scratch[2]
    cdef Piece* pieces[2]
    cdef Py_ssize_t counts[2]

    def __init__(self):
        self.sweeps, self.buffers = [], []

    cdef int add(self, TransferPass bare, Piece* pieces, Py_ssize_t count) except -1:
        cdef Work work
        cdef int task = len(self.buffers)
        bare.prepare(False)
        cdef Buffer scratch = zeros(bare.arrange(&work, False, 0, NULL))
        self.sweeps.append(bare)
        self.buffers.append(scratch)
        self.recursions[task], self.scratch[task] = <void*>bare, scratch.data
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


cdef inline double level_of(bint maximises, const double* vector, int n_states, int i) noexcept nogil:
    """The score of an entry, or its binary exponent."""
    return vector[i] if maximises else vector[n_states + i] if vector[i] > 0 else -INFINITY


cdef double apply(bint maximises, int n, const Piece* piece, bint against, const double* vector,
                  double* out) noexcept nogil:
    """A vector through a piece's matrix. Returns the level that was taken off the result."""
    cdef double levels[MOST_LISTED]
    cdef double factors[MOST_LISTED]
    cdef double top, total, highest = -INFINITY
    cdef const double* row
    cdef int i, j, column, exponent
    for j in range(n):
        top, total = -INFINITY, 0
        for i in range(n):
            row, column = row_at(piece, n, j if against else i), i if against else j
            levels[i] = level_of(maximises, vector, n, i) + level_of(maximises, row, n, column) + row[2 * n]
            factors[i], top = vector[i] * row[column], max(top, levels[i])
        for i in range(0 if maximises else n):
            if levels[i] > top - 1000:
                total += ldexp(factors[i], <int>(levels[i] - top))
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


cdef double matrix_cost(Recursion recursion) noexcept nogil:
    """Rough nanoseconds a step, on one core."""
    cdef Py_ssize_t n = recursion.n_states, n_terms = recursion.transition.n_listed
    if n > MOST_LISTED or n_terms == 0:
        return INFINITY
    return (recursion.step_cost(True) / recursion.effort + (0.4 if recursion.maximises else 1.1) * n * n_terms) / LANES


cdef double relay_cost(Recursion recursion) noexcept nogil:
    cdef double cost = recursion.step_cost(False) / recursion.effort * (1 if recursion.n_states <= LANES else 2.5)
    return cost / 2 if recursion.maximises else cost


cdef double transfer_cost(Recursion recursion) noexcept nogil:
    """Rough nanoseconds a step. The matrices are counted on to have a second core."""
    return min(matrix_cost(recursion) / 2, relay_cost(recursion))


cdef bint repays_transfer(Recursion recursion, Py_ssize_t length) noexcept nogil:
    """With more states, steps are long enough to hide their latency unless they are wide."""
    if recursion.maximises or recursion.transition.is_mixing:
        return length >= SHORTEST and recursion.n_states <= (32 if recursion.maximises else MAX_FIXED)
    return length >= SHORTEST and recursion.n_states <= MANY_STATES


cdef bint connect(Recursion recursion, Piece* pieces, Py_ssize_t count, double* log_scale, int workers) except -1:
    """Give consecutive pieces their true entries, and closings if the last has one. False if that is not exact.

    Viterbi's closings are only likely to be true, since a tie may go either way. For the filter, `log_scale` receives
    the log-likelihood before the last piece.
    """
    cdef int state, n = recursion.n_states, size = 2 * n
    cdef bint by_matrices = matrix_cost(recursion) / 2 < relay_cost(recursion), maximises = recursion.maximises
    cdef Py_ssize_t index, last = count - 1
    cdef Py_ssize_t n_against = 0 if pieces[last].closing.mark == ABSENT else 1 if by_matrices else last
    cdef Py_ssize_t room = room_for(n, n if by_matrices else 0), length = pieces[last].start - pieces[0].start
    cdef Buffer storage = zeros((last + n_against) * (room + <Py_ssize_t>(sizeof(Piece) // sizeof(double))) + 3 * size)
    cdef double* opening = storage.data + (last + n_against) * room
    cdef double* spare = opening + size
    cdef Piece* along = <Piece*>(spare + 2 * size)
    cdef Piece* against = along + last
    cdef Piece* piece
    cdef TransferPass sweep = transfer_pass_of(recursion, False), trace = transfer_pass_of(recursion, True)
    for index in range(last + n_against):
        piece = pieces + (index if index < last else 2 * last - index)
        along[index] = new_piece(piece.start if index < last else -piece.start - piece.length, piece.length,
                                 pieces.entry, storage.data + index * room)
        if index > 0 and not by_matrices:
            along[index].entry = given(seam_of(along + index - 1, FIRST_OUT, n))

    cdef Relays relays = Relays()
    if by_matrices:
        tasks_for(sweep, along, last, True, NULL).launch(length * matrix_cost(recursion), workers)
    else:
        relays.add(sweep, along, last)
    if n_against:
        against.entry = recursion.open_second_pass(pieces[last].closing, opening)
        relays.add(trace, against, n_against)
    relays.run(len(relays.buffers), 0 if by_matrices else length * relay_cost(recursion), workers)
    if sweep.is_inexact or trace.is_inexact:
        return False

    cdef vd total = splat(0), error = splat(0)
    cdef double* entry
    for index in range(last):
        piece, entry = along + index, seam_of(pieces + index + 1, FIRST_IN, n)
        if by_matrices:
            add_compensated(&total, &error, splat(apply(maximises, n, piece, False, pieces[index].entry.vector, entry) * LN2))
        else:
            add_compensated(&total, &error, splat(piece.log_prob.exponent * LN2))
            memcpy(entry, seam_of(piece, FIRST_OUT, n), size * sizeof(double))
        add_compensated(&total, &error, splat(piece.log_prob.total + piece.log_prob.error))
        pieces[index + 1].entry = given(entry)
    for index in range(0 if maximises else last):
        log_scale[0] = divide_by_sum(n, NULL, <double*>pieces[index + 1].entry.vector) + lane(total + error, 0)

    cdef const double* carried = seam_of(against, FIRST_OUT, n)
    cdef double* closing
    for index in reversed(range(last if n_against else 0)):
        if not by_matrices:
            carried = seam_of(against + last - 1 - index, FIRST_OUT, n)
        elif index < last - 1:
            apply(maximises, n, along + index + 1, True, carried, spare + index % 2 * size)
            carried = spare + index % 2 * size
        closing = seam_of(pieces + index, SECOND_IN, n)
        pieces[index].closing = given(closing)
        entry = <double*>pieces[index + 1].entry.vector
        if maximises:
            closing[0] = 0
            for state in range(n):
                if carried[state] + entry[state] > carried[<int>closing[0]] + entry[<int>closing[0]]:
                    closing[0] = state
        else:
            memcpy(closing, carried, size * sizeof(double))
            # The sweep back measures from its own best state, which the sweep forward may have ruled out.
            if divide_by_sum(n, entry, closing) < LEAST_PRECISE_LOG:
                return False
    return True


cdef bint meet(Recursion recursion, Piece* whole, int workers) except -1:
    """A whole sequence's log-likelihood, from a sweep that starts at each end. False if that is slow, or not exact."""
    cdef int n = recursion.n_states
    if matrix_cost(recursion) < relay_cost(recursion):
        return False
    cdef Py_ssize_t half = whole.length // 2, room = room_for(n, 0)
    cdef Buffer storage = zeros(2 * room)
    cdef TransferPass sweep = transfer_pass_of(recursion, False), trace = transfer_pass_of(recursion, True)
    cdef Piece first = new_piece(whole.start, half, whole.entry, storage.data)
    cdef Piece second = new_piece(-whole.start - whole.length, whole.length - half,
                                  Edge(STEPPED, recursion.chain.boundary(NO_FUTURE)), storage.data + room)
    cdef Relays relays = Relays()
    relays.add(sweep, &first, 1)
    relays.add(trace, &second, 1)
    relays.run(2, whole.length * relay_cost(recursion), workers)
    if sweep.is_inexact or trace.is_inexact:
        return False
    cdef double middle = divide_by_sum(n, seam_of(&first, FIRST_OUT, n), seam_of(&second, FIRST_OUT, n))
    if middle < LEAST_PRECISE_LOG:
        return False
    whole.log_prob = LogProb(value_of(first.log_prob) + value_of(second.log_prob), middle, 1, 0)
    return True
