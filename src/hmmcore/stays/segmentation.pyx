"""The best segmentation, and of equally good ones the lexicographically smallest path.

As in hmmcore.viterbi, the first pass runs from the last step, and the backtrack forward in time. So a cell is a stay by
the step at which it ends. Of equally good ends, the smallest path takes the first that leads down to a lower state, or
else the last. A jump down gets half a unit of the grid as a flag, so that a stay's score tells which it is.

The backtrack's vector is the state, and the steps that are left of its stay, or IN_TAIL.
"""

import numpy as np

from libc.math cimport INFINITY, exp, log

from hmmcore.base.simd cimport LANES, first_lane, lanes_less, last_lane, splat, vd, vmax
from hmmcore.emissions.base cimport Emission
from hmmcore.engine.pieces cimport add_log
from hmmcore.engine.recursion cimport Work, in_body
from hmmcore.stays.laws cimport StayLaws
from hmmcore.stays.numbers cimport first_lanes, vector_at, whole_vectors
from hmmcore.stays.scores cimport (
    HALF_GRID,
    Ladder,
    Scores,
    Table,
    best_cell,
    censored,
    emit,
    entries_of,
    ladders_of,
    outermost_exit,
    prune_cells,
    push,
    rounded_down,
    twice_censored,
)


cdef enum:
    IN_TAIL = -1
    CURSOR_SIZE = 8  # doubles
    ALL_LANES = (1 << LANES) - 1

cdef struct Choice:
    # For one step and one state.
    double score  # of the rest of the sequence, if a stay begins here
    double log_density
    int length  # of that stay: 0 if it is in the tail, and -1 if it runs to the end of the sequence
    bint leaves_tail  # whether a stay that is in the tail here has as many steps left as the longest cell

cdef struct Cursor:
    Py_ssize_t state, n_left
    Py_ssize_t n_beyond  # the steps of the sequence that follow the piece, if a stay to its end is still in question
    double log_prob  # which has yet to be counted


cdef inline Py_ssize_t choose_cell(const double* cells, const double* chances, Py_ssize_t count,
                                   double best) noexcept nogil:
    """Of those that have the best score: the first if that has the flag, or else the last."""
    cdef Py_ssize_t index
    cdef Py_ssize_t last = whole_vectors(count)
    cdef bint leads_down = best > rounded_down(best)
    cdef unsigned equal
    index = 0 if leads_down else last
    while 0 <= index <= last:
        equal = ALL_LANES ^ lanes_less(
            first_lanes(count - index, vector_at(cells, index) + vector_at(chances, index), -INFINITY), splat(best))
        if equal:
            return min(index + (first_lane(equal) if leads_down else last_lane(equal)), count - 1)
        index += LANES if leads_down else -LANES
    return 0


cdef inline void climb(Ladder* ladder, const Table* table, bint has_window, double entry, double score,
                       Choice* choice) noexcept nogil:
    """One step of one state."""
    cdef double arrival = push(ladder, table, entry)
    cdef double prolonged = ladder.tail + table.ratio
    choice.leaves_tail = arrival > rounded_down(prolonged)
    emit(ladder, max(arrival, prolonged), score)
    cdef double best = ladder.tail + table.chances[table.window] if has_window else ladder.tail
    cdef double rival
    cdef int length = 0
    cdef const double* mature = ladder.cells + table.minimum - 1
    cdef Py_ssize_t n_mature = ladder.n_live - table.minimum + 1
    if has_window and n_mature > 0:
        rival = best_cell(mature, table.chances, n_mature)
        prune_cells(ladder, table, rival)
        if rival + ladder.offset > rounded_down(best):
            best = rival + ladder.offset
            length = table.minimum + choose_cell(mature, table.chances, ladder.n_live - table.minimum + 1, rival)
    if ladder.outermost > -INFINITY:
        rival = outermost_exit(ladder, table, best)
        if not best > rival:
            best = rival
            length = -1
    choice.score = rounded_down(best)
    choice.length = length


cdef class Segmentation(Scores):
    """After what Scores has, work.own has a Cursor, and then the saved Choices in order of time."""

    cdef const double[:, ::1] arrivals  # the jumps into each state, with their flags, as padded rows
    cdef Py_ssize_t cursor_at

    def __init__(self, StayLaws laws, initial):
        Scores.__init__(self, laws, initial)
        flagged = np.asarray(self.jumps).T + HALF_GRID * np.tri(self.n_states, k=-1).T
        self.arrivals = np.pad(np.ascontiguousarray(flagged), ((0, 0), (0, laws.width - self.n_states)),
                               constant_values=-np.inf)
        self.saved_bytes = self.n_states * sizeof(Choice)
        self.cursor_at = self.first_size()

    cdef Py_ssize_t scratch_size(self, Py_ssize_t n_saved) noexcept nogil:
        return self.cursor_at + CURSOR_SIZE + n_saved * self.saved_bytes // sizeof(double)

    cdef inline Cursor* cursor_of(self, const Work* work) noexcept nogil:
        return <Cursor*>(work.own + self.cursor_at)

    cdef inline Choice* choices_of(self, const Work* work) noexcept nogil:
        """The block's."""
        cdef Py_ssize_t slot = work.saved.length - work.step - work.block.n_steps if work.saves_rows else 0
        return <Choice*>(work.own + self.cursor_at + CURSOR_SIZE) + slot * self.n_states

    cdef void put_first(self, Work* work, const double* vector) noexcept nogil:
        cdef Py_ssize_t j
        self.begin_ladders(work)
        if vector[0] == 1:
            self.read_ladders(work, vector)
            return
        for j in range(self.n_states):
            if vector[0] == 0:
                ladders_of(work)[j].outermost = 0
            else:
                entries_of(self, work)[j] = ladders_of(work)[j].tail = 0

    cdef inline void climb_all(self, Work* work, bint has_window) noexcept nogil:
        cdef Ladder* ladders = ladders_of(work)
        cdef const Table* tables = self.tables
        cdef const vd* arrivals = <const vd*>&self.arrivals[0, 0]
        cdef double* entries = entries_of(self, work)
        cdef Choice* saved = Segmentation.choices_of(self, work)
        cdef Choice* choices
        cdef const double* scores
        cdef const double* logs
        cdef Py_ssize_t n = self.n_states
        cdef Py_ssize_t n_vectors = work.block.layout.n_vectors
        cdef Py_ssize_t t, j, k
        cdef vd best
        for t in reversed(range(work.block.n_steps)):
            choices = saved + t * n
            scores = <const double*>(work.scores + t * work.block.layout.stride)
            logs = <const double*>(work.log_density + t * work.block.layout.stride)
            for j in range(n):
                climb(ladders + j, tables + j, has_window, entries[j], scores[j], choices + j)
                choices[j].log_density = logs[j]
            for k in range(n_vectors):
                best = arrivals[k] + choices[0].score
                for j in range(1, n):
                    best = vmax(arrivals[j * n_vectors + k] + choices[j].score, best)
                (<vd*>entries)[k] = best

    cdef void advance(self, Emission emission, Work* work, bint gives_laws) noexcept nogil:
        cdef Py_ssize_t j
        emission.log_density(work.block, work.log_density)
        emission.viterbi_weights(work.block, work.log_density, work.scores)
        self.prepare_block(work)
        if work.step == 0:
            self.cursor_of(work).n_beyond = 0
            for j in range(self.n_states):
                if ladders_of(work)[j].outermost > -INFINITY:
                    self.cursor_of(work).n_beyond = ladders_of(work)[j].n_outermost
        if self.laws.window:
            Segmentation.climb_all(self, work, True)
        else:
            Segmentation.climb_all(self, work, False)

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
        cursor[0] = Cursor(state=0, n_left=IN_TAIL, n_beyond=cursor.n_beyond, log_prob=-INFINITY)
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
                cursor.n_left = IN_TAIL if which == 1 and length == table.n_cells else length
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

    cdef void begin_stay(self, Cursor* cursor, const Choice* choices, Py_ssize_t n_to_end) noexcept nogil:
        """After the cursor's state, or at the start of the sequence, or from a guess."""
        cdef Py_ssize_t j
        cdef Py_ssize_t n = self.n_states
        cdef Py_ssize_t before = cursor.state
        cdef double score
        cdef double best = -INFINITY
        cursor.state = 0
        for j in range(n):
            score = choices[j].score + (self.jumps[before, j] if before < n else self.tables[j].opening if before == n
                                        else 0)
            if score > best:
                best = score
                cursor.state = j
        j = cursor.state
        if best == -INFINITY:
            cursor.log_prob = -INFINITY
        elif before <= n:
            cursor.log_prob += self.log_jumps[before, j] if before < n else self.log_openings[j]
        cursor.n_left = n_to_end if choices[j].length < 0 else choices[j].length or IN_TAIL
        cursor.log_prob += self.log_chance(choices[j].length < 0, j,
                                           cursor.n_left if choices[j].length else self.tables[j].n_cells)

    cdef void retreat(self, Work* work) noexcept nogil:
        cdef Cursor cursor = self.cursor_of(work)[0]
        cdef const Choice* choices = Segmentation.choices_of(self, work)
        cdef double* path = <double*>work.path
        cdef Py_ssize_t t
        for t in range(work.block.n_steps):
            if cursor.n_left == 0:
                self.begin_stay(&cursor, choices, cursor.n_beyond + work.step + work.block.n_steps - t)
            if cursor.n_left < 0 and choices[cursor.state].leaves_tail:
                cursor.n_left = self.tables[cursor.state].n_cells
            if cursor.n_left < 0:
                cursor.log_prob += self.laws.stays[cursor.state].log_ratio
            else:
                cursor.n_left -= 1
            cursor.log_prob += choices[cursor.state].log_density
            path[t] = cursor.state
            choices += self.n_states
        if in_body(work, 0):
            add_log(&work.pieces.log_prob, cursor.log_prob)
        cursor.log_prob = 0
        self.cursor_of(work)[0] = cursor
