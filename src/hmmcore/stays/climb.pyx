"""The first pass of the best segmentation, which runs from the last step, in leaps as hmmcore.stays.sums does.

So a cell is a stay by the step at which it ends. Of equally good ends, the lexicographically smallest path takes the
first that leads down to a lower state, or else the last. A jump down gets half a unit of the grid as a flag, so that a
stay's score tells which it is.
"""

import numpy as np

from libc.math cimport INFINITY

from hmmcore.base.layout cimport BLOCK
from hmmcore.base.simd cimport LANES, if_less, splat, vmax
from hmmcore.base.tables cimport on_grid
from hmmcore.emissions.base cimport Emission
from hmmcore.stays.laws cimport LEAP, StayLaws
from hmmcore.stays.numbers cimport LANE_NUMBERS, vector_at
from hmmcore.stays.scores cimport (
    HALF_GRID,
    Ladder,
    Table,
    add_score,
    best_cell,
    censored,
    entries_of,
    ladders_of,
    outermost_exit,
    prune_cells,
)


cdef enum:
    N_ROWS = 5 * LEAP + 2

cdef struct Best:
    vd score
    vd length

cdef struct Rows:
    # Of a leap. The first four have a row for each step, about the stays from before it and without its own scores.
    vd* outermost
    vd* best_cells
    vd* best_lengths
    vd* arriving  # in the tail
    vd* young  # the stays that begin at each step
    vd* gain  # the sum of its scores
    vd* tails


cdef inline vd without_flag(vd score) noexcept nogil:
    return on_grid(score - HALF_GRID / 2)


cdef inline void consider(Best* best, vd score, vd length) noexcept nogil:
    """Stays must come from the longest to the shortest."""
    best.length = if_less(without_flag(best.score), score, length, best.length)
    best.score = vmax(score, best.score)


cdef inline void find_best_cells(const Ladder* ladder, const Table* table, const double* exits, double* scores,
                                 double* lengths, Py_ssize_t pitch) noexcept nogil:
    """For each step of a leap, with those in the lanes."""
    cdef Best best
    cdef vd length
    cdef Py_ssize_t part, k, t
    for part in range(LEAP // LANES):
        best = Best(splat(-INFINITY), splat(IN_TAIL))
        length = vector_at(LANE_NUMBERS, 0) + splat(ladder.n_live + 1 + part * LANES)
        for k in reversed(range(max(table.minimum - 1 - LEAP, 0), ladder.n_live)):
            consider(&best, vector_at(exits, k + 2 - table.minimum + part * LANES) + ladder.cells[k], length)
            length -= splat(1)
        best.score += splat(ladder.offset)
        for t in range(LANES):
            scores[(part * LANES + t) * pitch] = (<double*>&best.score)[t]
            lengths[(part * LANES + t) * pitch] = (<double*>&best.length)[t]


cdef inline void take_steps(Climb climb, Py_ssize_t n_vectors, bint has_window, bint has_outermost, Rows rows,
                            const vd* scores, vd* entries, vd* best_scores, vd* lengths,
                            Py_ssize_t n_steps) noexcept nogil:
    """Those of a leap, with the states in the lanes. The rows that are not the leap's own go back from these."""
    cdef const vd* arrivals = <const vd*>&climb.arrivals[0, 0]
    cdef const vd* young_exits = <const vd*>&climb.young_exits[0, 0]
    cdef const vd* young_arrivals = <const vd*>&climb.young_arrivals[0, 0]
    cdef const vd* of_tails = <const vd*>&climb.of_tails[0, 0]
    cdef Py_ssize_t t, k, i, j, at
    cdef vd arriving, prolonged, gain, tail, entry
    cdef Best best
    for t in range(n_steps):
        for k in range(n_vectors):
            at = t * n_vectors + k
            arriving = rows.arriving[at] + rows.gain[k]
            rows.young[at] = entries[k]
            for i in range(t + 1 - climb.youngest_arrival):
                arriving = vmax(rows.young[i * n_vectors + k] + young_arrivals[(t - i) * n_vectors + k], arriving)
            prolonged = rows.tails[k] + of_tails[k]
            rows.tails[k] = tail = vmax(arriving, prolonged) + scores[k]
            rows.gain[k] = gain = rows.gain[k] + scores[k]
            for i in range(t + 1):
                rows.young[i * n_vectors + k] += scores[k]
            best = Best(tail + of_tails[n_vectors + k], splat(IN_TAIL))
            if has_outermost:
                best = Best(rows.outermost[at] + gain, splat(TO_THE_END))
                consider(&best, tail + of_tails[n_vectors + k], splat(IN_TAIL))
            if has_window:
                consider(&best, rows.best_cells[at] + gain, rows.best_lengths[at])
                for i in range(t + 1 - climb.youngest_exit):
                    consider(&best, rows.young[i * n_vectors + k] + young_exits[(t - i) * n_vectors + k],
                             splat(t - i + 1))
            best_scores[k] = without_flag(best.score)
            lengths[k] = best.length + if_less(without_flag(prolonged), arriving, splat(0.5), splat(0))
        for k in range(n_vectors):
            entry = arrivals[k] + (<double*>best_scores)[0]
            for j in range(1, climb.n_states):
                entry = vmax(arrivals[j * n_vectors + k] + (<double*>best_scores)[j], entry)
            entries[k] = entry
        scores -= n_vectors
        best_scores -= n_vectors
        lengths -= n_vectors


cdef inline void add_young_cells(Ladder* ladder, const Table* table, const double* young, Py_ssize_t pitch,
                                 Py_ssize_t n_steps, double best) noexcept nogil:
    """End one state's leap, at whose last step this was the best score."""
    cdef Py_ssize_t t
    ladder.cells -= n_steps
    for t in range(n_steps):
        ladder.cells[t] = young[(n_steps - 1 - t) * pitch] - ladder.offset
    ladder.n_live = min(ladder.n_live + n_steps, table.n_cells - 1)
    if ladder.n_live >= table.minimum:
        prune_cells(ladder, table,
                    best_cell(ladder.cells + table.minimum - 1, table.chances, ladder.n_live - table.minimum + 1))
    if ladder.outermost > -INFINITY:
        outermost_exit(ladder, table, best)


cdef class Climb(Scores):
    """After what Scores has, work.own has the Rows, and then the saved Choices."""

    def __init__(self, StayLaws laws, initial):
        Scores.__init__(self, laws, initial)
        n, window = self.n_states, laws.window

        def as_rows(table):
            return np.pad(np.ascontiguousarray(table), ((0, 0), (0, laws.width - n)), constant_values=-np.inf)

        chances = np.asarray(self.scores[0])
        minimums = np.array([self.tables[j].minimum for j in range(n)])
        extras = np.arange(1, LEAP + 1)[:, None] - minimums
        self.arrivals = as_rows(np.asarray(self.jumps).T + HALF_GRID * np.tri(n, k=-1).T)
        self.exits = exits = np.pad(chances[:, :window], ((0, 0), (LEAP, LEAP + 1)), constant_values=-np.inf)
        self.young_exits = as_rows(exits[np.arange(n), LEAP + extras.clip(-1)])
        self.young_arrivals = as_rows(np.where(extras == window, 0, -np.inf))
        self.of_tails = as_rows([[self.tables[j].ratio for j in range(n)], chances[:, window]])
        self.youngest_exit = minimums.min() - 1
        self.youngest_arrival = self.youngest_exit + window
        self.saved_bytes = 3 * laws.width * sizeof(double)
        self.rows_at = self.first_size()
        self.choices_at = self.rows_at + N_ROWS * laws.width

    cdef Py_ssize_t scratch_size(self, Py_ssize_t n_saved) noexcept nogil:
        return self.choices_at + 3 * self.laws.width * max(n_saved, <Py_ssize_t>BLOCK)

    cdef Choices choices_of(self, const Work* work) noexcept nogil:
        """The block's."""
        cdef Py_ssize_t slot = work.saved.length - work.step - work.block.n_steps if work.saves_rows else 0
        cdef Py_ssize_t size = self.laws.width * max(work.saved.length, <Py_ssize_t>BLOCK)
        cdef double* first = work.own + self.choices_at + slot * self.laws.width
        return Choices(first, first + size, first + 2 * size)

    cdef void put_first(self, Work* work, const double* vector) noexcept nogil:
        cdef Py_ssize_t j
        self.begin_ladders(work)
        for j in range(self.rows_at, self.choices_at):
            work.own[j] = -INFINITY  # which the padding keeps
        if vector[0] == 1:
            self.read_ladders(work, vector)
            return
        for j in range(self.n_states):
            if vector[0] == 0:
                ladders_of(work)[j].outermost = 0
            else:
                entries_of(self, work)[j] = ladders_of(work)[j].tail = 0

    cdef void take_leap(self, Work* work, Choices choices, Py_ssize_t first, Py_ssize_t n_steps) noexcept nogil:
        """Back from this step of the block."""
        cdef Py_ssize_t width = self.laws.width
        cdef Py_ssize_t n_vectors = width // LANES
        cdef Py_ssize_t size = LEAP * n_vectors
        cdef vd* own = <vd*>(work.own + self.rows_at)
        cdef Rows rows = Rows(own, own + size, own + 2 * size, own + 3 * size, own + 4 * size, own + 5 * size,
                              own + 5 * size + n_vectors)
        cdef Ladder* ladder
        cdef const Table* table
        cdef Py_ssize_t j, t, k
        cdef bint has_outermost = False
        for k in range(n_vectors):
            rows.gain[k] = splat(0)
        for j in range(self.n_states):
            ladder = ladders_of(work) + j
            table = self.tables + j
            has_outermost |= ladder.outermost > -INFINITY
            (<double*>rows.tails)[j] = ladder.tail
            for t in range(n_steps):
                k = table.n_cells - 2 - t
                (<double*>rows.arriving)[t * width + j] = (ladder.cells[k] + ladder.offset if 0 <= k < ladder.n_live
                                                           else -INFINITY)
            if table.window:
                find_best_cells(ladder, table, &self.exits[j, LEAP], <double*>rows.best_cells + j,
                                <double*>rows.best_lengths + j, width)
        for j in range(self.n_states if has_outermost else 0):
            ladder = ladders_of(work) + j
            table = self.tables + j
            for t in range(n_steps):
                (<double*>rows.outermost)[t * width + j] = (
                    ladder.outermost + censored(table, table.survivals, ladder.n_outermost + t + 1))

        cdef const vd* scores = work.scores + first * n_vectors
        cdef vd* entries = <vd*>entries_of(self, work)
        cdef vd* best_scores = <vd*>choices.scores + first * n_vectors
        cdef vd* lengths = <vd*>choices.lengths + first * n_vectors
        if n_vectors == 1 and n_steps == LEAP and not has_outermost:
            take_steps(self, 1, self.laws.window, False, rows, scores, entries, best_scores, lengths, LEAP)
        else:
            take_steps(self, n_vectors, self.laws.window, has_outermost, rows, scores, entries, best_scores, lengths,
                       n_steps)

        for j in range(self.n_states):
            ladder = ladders_of(work) + j
            ladder.tail = (<double*>rows.tails)[j]
            add_score(ladder, (<double*>rows.gain)[j], n_steps)
            add_young_cells(ladder, self.tables + j, <double*>rows.young + j, width, n_steps,
                            choices.scores[(first + 1 - n_steps) * width + j])

    cdef void advance(self, Emission emission, Work* work, bint gives_laws) noexcept nogil:
        cdef Choices choices = self.choices_of(work)
        cdef Py_ssize_t n_left = work.block.n_steps
        self.prepare_block(emission, work, <vd*>choices.log_densities)
        while n_left > 0:
            self.take_leap(work, choices, n_left - 1, min(n_left, <Py_ssize_t>LEAP))
            n_left -= LEAP
