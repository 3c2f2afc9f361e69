"""The best segmentation, and of equally good ones the lexicographically smallest path.

As in hmmcore.viterbi, the backtrack runs forward in time. Its vector is the state, and the steps that are left of its
stay, or UNKNOWN.
"""

from libc.math cimport INFINITY, exp, floor, log

from hmmcore.emissions.base cimport Emission
from hmmcore.engine.pieces cimport add_log
from hmmcore.engine.recursion cimport Work, in_body
from hmmcore.stays.climb cimport IN_TAIL, TO_THE_END, Choices, Climb, choices_of
from hmmcore.stays.laws cimport StayLaws
from hmmcore.stays.scores cimport Ladder, Table, censored, ladders_of, rounded_down, twice_censored


cdef enum:
    UNKNOWN = -1  # while a stay is in the tail
    CURSOR_SIZE = 8  # doubles

cdef struct Cursor:
    Py_ssize_t state, n_left
    Py_ssize_t n_beyond  # the steps of the sequence that follow the piece, if a stay to its end is still in question
    double log_prob  # which has yet to be counted


cdef class Segmentation(Climb):
    """work.own has a Cursor before the saved Choices."""

    def __init__(self, StayLaws laws, initial):
        Climb.__init__(self, laws, initial)
        self.choices_at += CURSOR_SIZE

    cdef inline Cursor* cursor_of(self, const Work* work) noexcept nogil:
        return <Cursor*>(work.own + self.choices_at - CURSOR_SIZE)

    cdef void advance(self, Emission emission, Work* work, bint gives_laws) noexcept nogil:
        cdef Py_ssize_t j
        if work.step == 0:
            self.cursor_of(work).n_beyond = 0
            for j in range(self.n_states):
                if ladders_of(work)[j].outermost > -INFINITY:
                    self.cursor_of(work).n_beyond = ladders_of(work)[j].n_outermost
        Climb.advance(self, emission, work, gives_laws)

    cdef double log_chance(self, int which, Py_ssize_t state, Py_ssize_t length) noexcept nogil:
        """As censored(), in one of the tables of logarithms."""
        cdef Table table = self.tables[state]
        table.ratio = self.laws.stays[state].log_ratio
        if which == 2 and length < table.minimum:
            return log((table.minimum - length) * table.unit + exp(self.logs[2, state, 0]))
        return censored(&table, &self.logs[which, state, 0], length)

    cdef void open_in_equilibrium(self, const Work* work, Cursor* cursor) noexcept nogil:
        """The first stay may have begun before the sequence did, so it is chosen from the ladders themselves."""
        cdef const Ladder* ladder
        cdef const Table* table
        cdef double score, best
        cdef double overall = -INFINITY
        cdef Py_ssize_t j, k, length, which
        cursor[0] = Cursor(state=0, n_left=UNKNOWN, n_beyond=cursor.n_beyond, log_prob=-INFINITY)
        for j in range(self.n_states):
            ladder = ladders_of(work) + j
            table = self.tables + j
            best = ladder.outermost + twice_censored(table, max(ladder.n_outermost, 1))
            length = ladder.n_outermost
            which = 2
            for k in reversed(range(ladder.n_live + 1)):  # the tail, and then the cells
                score = ladder.cells[k] + ladder.offset if k < ladder.n_live else ladder.tail
                score += censored(table, table.survivals, k + 1 if k < ladder.n_live else table.n_cells)
                if score > rounded_down(best):
                    best = score
                    length = k + 1 if k < ladder.n_live else table.n_cells
                    which = 1
            if rounded_down(best) + table.opening > overall:
                overall = rounded_down(best) + table.opening
                cursor.state = j
                cursor.n_left = UNKNOWN if which == 1 and length == table.n_cells else length
                cursor.log_prob = self.log_openings[j] + self.log_chance(which, j, length)

    cdef void put_second(self, Work* work, const double* vector) noexcept nogil:
        cdef Cursor* cursor = self.cursor_of(work)
        cursor.state = <Py_ssize_t>vector[0] if 0 <= vector[0] <= self.n_states else self.n_states + 1
        cursor.n_left = <Py_ssize_t>vector[1] if cursor.state < self.n_states else 0
        cursor.log_prob = 0
        if cursor.state == self.n_states and self.laws.is_stationary:
            self.open_in_equilibrium(work, cursor)

    cdef void get_second(self, const Work* work, double* vector) noexcept nogil:
        vector[0] = self.cursor_of(work).state
        vector[1] = self.cursor_of(work).n_left

    cdef bint second_passes_agree(self, const double* left, const double* right) noexcept nogil:
        return left[0] == right[0] and left[1] == right[1]

    cdef void begin_stay(self, Cursor* cursor, const double* scores, const double* lengths,
                         Py_ssize_t n_to_end) noexcept nogil:
        """After the cursor's state, or at the start of the sequence, or from a guess, which waits until one can."""
        cdef Py_ssize_t j
        cdef Py_ssize_t n = self.n_states
        cdef Py_ssize_t before = cursor.state
        cdef double score
        cdef double best = -INFINITY
        cursor.state = 0
        for j in range(n):
            score = scores[j] + (self.jumps[before, j] if before < n else self.tables[j].opening if before == n else 0)
            if score > best:
                best = score
                cursor.state = j
        j = cursor.state
        if best == -INFINITY and before > n:
            cursor.state = before
            return
        if best == -INFINITY:
            cursor.log_prob = -INFINITY
        elif before <= n:
            cursor.log_prob += self.log_jumps[before, j] if before < n else self.log_openings[j]
        cdef Py_ssize_t length = <Py_ssize_t>floor(lengths[j]) if best > -INFINITY else IN_TAIL
        cursor.n_left = n_to_end if length == TO_THE_END else UNKNOWN if length == IN_TAIL else length
        cursor.log_prob += self.log_chance(length == TO_THE_END, j,
                                           self.tables[j].n_cells if length == IN_TAIL else cursor.n_left)

    cdef void retreat(self, Work* work) noexcept nogil:
        cdef Cursor cursor = self.cursor_of(work)[0]
        cdef Choices choices = choices_of(self, work, work.step + work.block.n_steps - 1)
        cdef double* path = <double*>work.path
        cdef const double* lengths
        cdef const double* log_densities
        cdef Py_ssize_t pitch = -3 * self.n_states
        cdef Py_ssize_t n_steps = work.block.n_steps
        cdef Py_ssize_t t, end
        cdef Py_ssize_t first = 0
        cdef double total
        while first < n_steps:
            if cursor.n_left == 0:
                self.begin_stay(&cursor, choices.scores + first * pitch, choices.lengths + first * pitch,
                                cursor.n_beyond + work.step + n_steps - first)
            if cursor.state > self.n_states:
                path[first] = 0
                first += 1
                continue
            lengths = choices.lengths + cursor.state
            log_densities = choices.log_densities + cursor.state
            end = first
            if cursor.n_left == UNKNOWN:
                while end < n_steps and lengths[end * pitch] == <int>lengths[end * pitch]:
                    end += 1
                cursor.log_prob += (end - first) * self.laws.stays[cursor.state].log_ratio if end > first else 0
                cursor.n_left = self.tables[cursor.state].n_cells if end < n_steps else UNKNOWN
            if cursor.n_left != UNKNOWN:
                t = min(cursor.n_left, n_steps - end)
                cursor.n_left -= t
                end += t
            total = 0
            for t in range(first, end):
                total += log_densities[t * pitch]
                path[t] = cursor.state
            cursor.log_prob += total
            first = end
        self.cursor_of(work)[0] = cursor
        self.cursor_of(work).log_prob = 0
        if in_body(work, 0):
            add_log(&work.pieces.log_prob, cursor.log_prob)
