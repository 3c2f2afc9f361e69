"""The plans for a sequence that does not forget: the true vectors at its seams are computed, and not guessed.

A piece acts on a vector as a matrix does. For a small or sparse chain, those matrices are found side by side and then
applied in turn. Otherwise a *relay* carries one vector along the sequence, and another goes back on a second thread.
"""

from libc.math cimport INFINITY, frexp, ldexp, log
from libc.string cimport memcpy

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.simd cimport LN2
from hmmcore.base.threads cimport Tasks
from hmmcore.engine.costs cimport connected_length, connects_by_lane, matrix_cost, relay_cost, work_by_lane
from hmmcore.engine.pieces cimport (
    FIRST_IN,
    FIRST_OUT,
    SECOND_IN,
    STEPPED,
    Edge,
    LogProb,
    add_log,
    given,
    has_second_pass,
    log_prob_of,
    new_piece,
    pieces_size,
    seam_of,
    seams_size,
    value_of,
)
from hmmcore.engine.recursion cimport Work, has_two_passes
from hmmcore.engine.scheduler cimport PieceTasks, run_alone, tasks_for
from hmmcore.engine.seams cimport Partition
from hmmcore.engine.transfer_pass cimport TransferPass, room_for, row_at, transfer_pass_of
from hmmcore.transitions.chain cimport NO_FUTURE
from hmmcore.transitions.step cimport MOST_LISTED


cdef enum:
    MOST_RELAYS = 2

# Two vectors that overlap less than this have exponents too large to be exact.
cdef double LEAST_PRECISE_LOG = -(2.0 ** 40)
cdef double NEGLIGIBLE_LEVEL = -1000  # the binary exponent of a term, relative to the largest
cdef double VANISHING_LEVEL = -2000  # at which any product of two mantissas is zero


cdef struct Relay:
    void* recursion
    double* scratch
    Piece* pieces
    Py_ssize_t count


cdef class Relays(Tasks):
    """Each task runs its own pieces in turn, with the states in the lanes."""

    cdef Relay relays[MOST_RELAYS]
    cdef int n_relays
    cdef list owners

    def __init__(self):
        self.owners = []

    cdef int add(self, TransferPass recursion, Piece* pieces, Py_ssize_t count) except -1:
        cdef Work work
        recursion.prepare(False)
        cdef Buffer scratch = zeros(recursion.arrange(&work, False, 0, NULL))
        self.owners += [recursion, scratch]
        self.relays[self.n_relays] = Relay(recursion=<void*>recursion, scratch=scratch.data, pieces=pieces, count=count)
        self.n_relays += 1
        return 0

    cdef void perform(self, Py_ssize_t task, int worker) noexcept nogil:
        cdef Relay relay = self.relays[task]
        cdef Work work
        cdef Py_ssize_t index
        (<Recursion>relay.recursion).arrange(&work, False, 0, relay.scratch)
        work.n_pieces = 1
        for index in range(relay.count):
            work.pieces = relay.pieces + index
            if not self.stopped:
                (<Recursion>relay.recursion).run(&work, self, worker)


cdef inline double level_of(bint maximises, const double* vector, int n_states, int i) noexcept nogil:
    """The score of an entry, or its binary exponent."""
    if maximises:
        return vector[i]
    return vector[n_states + i] if vector[i] > 0 else -INFINITY


cdef double apply(bint maximises, int n, const Piece* piece, bint against, const double* vector,
                  double* out) noexcept nogil:
    """A vector through a piece's matrix, or `against` it. Returns the level that was taken off the result."""
    cdef double levels[MOST_LISTED]
    cdef double factors[MOST_LISTED]
    cdef double* out_levels = out if maximises else out + n
    cdef double top, total
    cdef double highest = -INFINITY
    cdef const double* row
    cdef int i, j, column, exponent
    for j in range(n):
        top = -INFINITY
        for i in range(n):
            row = row_at(piece, n, j if against else i)
            column = i if against else j
            levels[i] = level_of(maximises, vector, n, i) + level_of(maximises, row, n, column) + row[2 * n]
            factors[i] = vector[i] * row[column]
            top = max(top, levels[i])
        if not maximises:
            total = 0
            for i in range(n):
                if levels[i] > top + NEGLIGIBLE_LEVEL:
                    total += ldexp(factors[i], <int>(levels[i] - top))
            out[j] = frexp(total, &exponent)
            top += exponent
        out_levels[j] = top
        highest = max(highest, top)
    if highest > -INFINITY:
        for j in range(n):
            out_levels[j] -= highest
    return highest


cdef inline double weighted_level(int n, const double* weights, const double* vector, int i) noexcept nogil:
    return level_of(False, vector, n, i) + (level_of(False, weights, n, i) if weights != NULL else 0)


cdef double divide_by_sum(int n, const double* weights, double* vector) noexcept nogil:
    """Scale wide numbers so that their sum, weighted if there are weights, is one. Returns the divisor's logarithm."""
    cdef double level
    cdef double top = -INFINITY
    cdef double total = 0
    cdef int i
    for i in range(n):
        top = max(top, weighted_level(n, weights, vector, i))
    if top == -INFINITY:
        return -INFINITY
    for i in range(n):
        level = max(weighted_level(n, weights, vector, i) - top, VANISHING_LEVEL)
        total += ldexp(vector[i] * (weights[i] if weights != NULL else 1), <int>level)
    for i in range(n):
        vector[i] /= total
        vector[n + i] -= top
    return log(total) + top * LN2


cdef int best_state(int n, const double* scores, const double* others) noexcept nogil:
    """The first state with the highest sum of the two scores."""
    cdef int state
    cdef int best = 0
    for state in range(n):
        if scores[state] + others[state] > scores[best] + others[best]:
            best = state
    return best


cdef class Connected(Partition):
    """Pieces that are given their true edges before they run. The last is a single step."""

    cdef bint by_matrices
    cdef Piece* along  # for the transfer pass: a twin of each piece but the last
    cdef Piece* against  # and for the one that goes back: a reversed twin of the last, then of those before it
    cdef double* spare  # two vectors
    cdef Buffer transfer_storage

    cdef bint first_pass_fits(self, Py_ssize_t index) noexcept:
        return True

    cdef bint second_pass_fits(self, Py_ssize_t index) noexcept:
        """Viterbi's closings are only likely to be true, since a tie may go either way."""
        return not self.recursion.maximises or Partition.second_pass_fits(self, index)

    cdef bint run_transfer_passes(self, int workers) except -1:
        """Fill the seams of `along` and `against`. False if they are not exact."""
        cdef Recursion recursion = self.recursion
        cdef int n = recursion.n_states
        cdef Py_ssize_t index
        cdef Py_ssize_t last = self.count - 1
        cdef Py_ssize_t n_against = 0
        if has_second_pass(self.whole):
            n_against = 1 if self.by_matrices else last  # the matrices serve both ways
        cdef Py_ssize_t n_twins = last + n_against
        cdef Py_ssize_t room = room_for(n, n if self.by_matrices else 0)
        self.transfer_storage = zeros(n_twins * room + 3 * 2 * n + pieces_size(n_twins))
        cdef double* seams = self.transfer_storage.data
        cdef double* opening = seams + n_twins * room
        self.spare = opening + 2 * n
        self.along = <Piece*>(self.spare + 2 * 2 * n)
        self.against = self.along + last

        cdef Piece* piece
        for index in range(last):
            piece = self.pieces + index
            self.along[index] = new_piece(piece.start, piece.length, self.whole.entry, seams + index * room)
            if index > 0 and not self.by_matrices:
                self.along[index].entry = given(seam_of(self.along + index - 1, FIRST_OUT, n))
        cdef Edge entry
        for index in range(n_against):
            piece = self.pieces + last - index
            if index == 0:
                entry = recursion.open_second_pass(self.whole.closing, opening)
            else:
                entry = given(seam_of(self.against + index - 1, FIRST_OUT, n))
            self.against[index] = new_piece(-piece.start - piece.length, piece.length, entry,
                                            seams + (last + index) * room)

        cdef TransferPass outward = transfer_pass_of(recursion, False)
        cdef TransferPass back = transfer_pass_of(recursion, True)
        cdef Relays relays = Relays()
        cdef Py_ssize_t length = self.whole.length - 1
        if self.by_matrices:
            tasks_for(outward, self.along, last, True, NULL).launch(length * matrix_cost(recursion), workers)
        else:
            relays.add(outward, self.along, last)
        if n_against > 0:
            relays.add(back, self.against, n_against)
        relays.run(relays.n_relays, 0 if self.by_matrices else length * relay_cost(recursion), workers)
        return not (outward.is_inexact or back.is_inexact)

    cdef double set_entries(self) noexcept:
        """Returns the log-likelihood before the last piece; or zero, for Viterbi."""
        cdef int n = self.recursion.n_states
        cdef bint maximises = self.recursion.maximises
        cdef LogProb taken_off = log_prob_of(0)
        cdef Py_ssize_t index
        cdef Piece* twin
        cdef double* entry
        cdef double level
        cdef double log_sum = 0
        for index in range(self.count - 1):
            twin = self.along + index
            entry = self.seam(index + 1, FIRST_IN)
            if self.by_matrices:
                level = apply(maximises, n, twin, False, self.pieces[index].entry.vector, entry)
            else:
                level = twin.log_prob.exponent
                memcpy(entry, seam_of(twin, FIRST_OUT, n), 2 * n * sizeof(double))
            add_log(&taken_off, level * LN2)
            add_log(&taken_off, twin.log_prob.total + twin.log_prob.error)
            self.pieces[index + 1].entry = given(entry)
        if maximises:
            return 0
        for index in range(1, self.count):
            log_sum = divide_by_sum(n, NULL, self.seam(index, FIRST_IN))
        return log_sum + (taken_off.total + taken_off.error)

    cdef bint set_closings(self) noexcept:
        """After set_entries(). False if they are not exact."""
        cdef int n = self.recursion.n_states
        cdef Py_ssize_t index
        cdef Py_ssize_t last = self.count - 1
        cdef const double* carried = seam_of(self.against, FIRST_OUT, n)
        cdef const double* entry
        cdef double* closing
        cdef double* product
        for index in reversed(range(last)):
            if not self.by_matrices:
                carried = seam_of(self.against + last - 1 - index, FIRST_OUT, n)
            elif index < last - 1:
                product = self.spare + index % 2 * 2 * n
                apply(self.recursion.maximises, n, self.along + index + 1, True, carried, product)
                carried = product
            entry = self.pieces[index + 1].entry.vector
            closing = self.seam(index, SECOND_IN)
            self.pieces[index].closing = given(closing)
            if self.recursion.maximises:
                closing[0] = best_state(n, carried, entry)
            else:
                memcpy(closing, carried, 2 * n * sizeof(double))
                # The pass back measures from its own best state, which the pass forward may have ruled out.
                if divide_by_sum(n, entry, closing) < LEAST_PRECISE_LOG:
                    return False
        return True


cdef bint solve_by_transfer(Recursion recursion, Piece* whole, bint by_matrices, double* statistics,
                            int workers) except -1:
    """By matrices, which need listed transitions, or else by relays. False if the seams would not be exact."""
    cdef Py_ssize_t length = connected_length(recursion, whole.length)
    cdef Py_ssize_t index
    cdef Py_ssize_t covered = whole.length - 1
    cdef Py_ssize_t last = (covered + length - 1) // length
    cdef Connected partition = Connected.__new__(Connected)
    partition.by_matrices = by_matrices
    partition.allocate(recursion, whole, last + 1, 0)
    for index in range(last):
        partition.place(index, index * length, min((index + 1) * length, covered))
    partition.place(last, covered, whole.length)

    if not partition.run_transfer_passes(workers):
        return False
    cdef double before_last = partition.set_entries()
    if has_second_pass(whole) and not partition.set_closings():
        return False

    cdef PieceTasks tasks
    if has_second_pass(whole) or recursion.leaves_rows and not has_two_passes(recursion):
        tasks = tasks_for(recursion, partition.pieces, partition.count, connects_by_lane(recursion), statistics)
        tasks.launch(work_by_lane(recursion, whole.length), workers)
        tasks.collect()
    else:
        run_alone(recursion, partition.pieces + last, NULL)
    if not recursion.maximises:
        for index in range(last):
            partition.pieces[index].log_prob = log_prob_of(before_last if index == 0 else 0)
    partition.join()
    return True


cdef bint solve_by_meeting(Recursion recursion, Piece* whole, int workers) except -1:
    """A sequence's log-likelihood, from a relay that starts at each end. False if that is not exact."""
    cdef int n = recursion.n_states
    cdef Py_ssize_t half = whole.length // 2
    cdef Buffer seams = zeros(2 * seams_size(n))
    cdef Edge no_future = Edge(STEPPED, recursion.chain.boundary(NO_FUTURE))
    cdef Piece early = new_piece(whole.start, half, whole.entry, seams.data)
    cdef Piece late = new_piece(-whole.start - whole.length, whole.length - half, no_future, seams.data + seams_size(n))
    cdef TransferPass outward = transfer_pass_of(recursion, False)
    cdef TransferPass back = transfer_pass_of(recursion, True)
    cdef Relays relays = Relays()
    relays.add(outward, &early, 1)
    relays.add(back, &late, 1)
    relays.run(relays.n_relays, whole.length * relay_cost(recursion), workers)
    if outward.is_inexact or back.is_inexact:
        return False
    cdef double middle = divide_by_sum(n, seam_of(&early, FIRST_OUT, n), seam_of(&late, FIRST_OUT, n))
    if middle < LEAST_PRECISE_LOG:
        return False
    whole.log_prob = log_prob_of(value_of(early.log_prob) + value_of(late.log_prob))
    whole.log_prob.error = middle
    return True
