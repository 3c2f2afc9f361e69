"""The first pass of the best segmentation, which runs from the last step, in leaps as hmmcore.stays.sums does.

So a cell is a stay by the step at which it ends. Of equally good ends, the lexicographically smallest path takes the
first that leads down to a lower state, or else the last. A jump down gets half a unit of the grid as a flag, so that a
stay's score tells which it is.
"""

import numpy as np

from libc.math cimport INFINITY

from hmmcore.base.layout cimport BLOCK, Layout, copy_row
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
    SHORTEST_AT_ONCE = 4  # steps
    N_ROWS = 2 * LEAP + 5 * BLOCK + 2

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
    vd* entries
    const vd* scores  # these are the block's, and go back from its first step
    vd* best_scores
    vd* lengths


cdef inline vd without_flag(vd score) noexcept nogil:
    return on_grid(score - HALF_GRID / 2)


cdef inline void consider(Best* best, vd score, vd length) noexcept nogil:
    """Stays must come from the longest to the shortest."""
    best.length = if_less(without_flag(best.score), score, length, best.length)
    best.score = vmax(score, best.score)


cdef inline Best longest_stay(bint has_outermost, vd outermost, vd tail) noexcept nogil:
    """The better of those two."""
    cdef Best best = Best(outermost, splat(TO_THE_END))
    if not has_outermost:
        return Best(tail, splat(IN_TAIL))
    consider(&best, tail, splat(IN_TAIL))
    return best


cdef inline void find_arrivals(const Ladder* ladder, const Table* table, Py_ssize_t n_steps, double* scores,
                               Py_ssize_t pitch) noexcept nogil:
    cdef const double* oldest = ladder.cells + table.n_cells - 2
    cdef double offset = ladder.offset
    cdef Py_ssize_t t
    cdef Py_ssize_t first = min(table.n_cells - 1 - ladder.n_live, n_steps)
    cdef Py_ssize_t end = min(table.n_cells - 1, n_steps)
    for t in range(n_steps if first > 0 or end < n_steps else 0):
        scores[t * pitch] = -INFINITY
    for t in range(first, end):
        scores[t * pitch] = oldest[-t] + offset


cdef inline void find_outermost(const Ladder* ladder, const Table* table, Py_ssize_t n_steps, double* scores,
                                Py_ssize_t pitch) noexcept nogil:
    cdef Py_ssize_t t
    for t in range(n_steps):
        scores[t * pitch] = ladder.outermost + censored(table, table.survivals, ladder.n_outermost + t + 1)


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


cdef inline void jump(const vd* arrivals, Py_ssize_t n_states, Py_ssize_t n_vectors, const vd* best_scores,
                      vd* entries) noexcept nogil:
    cdef Py_ssize_t j, k
    cdef vd entry
    for k in range(n_vectors):
        entry = arrivals[k] + (<const double*>best_scores)[0]
        for j in range(1, n_states):
            entry = vmax(arrivals[j * n_vectors + k] + (<const double*>best_scores)[j], entry)
        entries[k] = entry


cdef inline vd prolong(vd* tail, vd ratio, vd arriving, vd score) noexcept nogil:
    """One step of the tails. Returns a half where the stay that arrives is the best."""
    cdef vd prolonged = tail[0] + ratio
    tail[0] = vmax(arriving + score, tail[0] + (ratio + score))  # so that a step waits for just one sum
    return if_less(without_flag(prolonged), arriving, splat(0.5), splat(0))


cdef inline void take_steps(Climb climb, Py_ssize_t n_vectors, bint has_outermost, Rows rows,
                            Py_ssize_t n_steps) noexcept nogil:
    """Those of a leap, with the states in the lanes."""
    cdef const vd* young_exits = <const vd*>&climb.young_exits[0, 0]
    cdef const vd* young_arrivals = <const vd*>&climb.young_arrivals[0, 0]
    cdef const vd* of_tails = <const vd*>&climb.of_tails[0, 0]
    cdef Py_ssize_t t, k, i, at, back
    cdef vd arriving, gain, half
    cdef Best best
    for t in range(n_steps):
        for k in range(n_vectors):
            at = t * n_vectors + k
            back = k - t * n_vectors
            arriving = rows.arriving[at] + rows.gain[k]
            rows.young[at] = rows.entries[k]
            for i in range(t + 1 - climb.youngest_arrival):
                arriving = vmax(rows.young[i * n_vectors + k] + young_arrivals[(t - i) * n_vectors + k], arriving)
            half = prolong(rows.tails + k, of_tails[k], arriving, rows.scores[back])
            rows.gain[k] = gain = rows.gain[k] + rows.scores[back]
            for i in range(t + 1):
                rows.young[i * n_vectors + k] += rows.scores[back]
            best = longest_stay(has_outermost, rows.outermost[at] + gain, rows.tails[k] + of_tails[n_vectors + k])
            if climb.laws.window:
                consider(&best, rows.best_cells[at] + gain, rows.best_lengths[at])
                for i in range(t + 1 - climb.youngest_exit):
                    consider(&best, rows.young[i * n_vectors + k] + young_exits[(t - i) * n_vectors + k],
                             splat(t - i + 1))
            rows.best_scores[back] = without_flag(best.score)
            rows.lengths[back] = best.length + half
        jump(<const vd*>&climb.arrivals[0, 0], climb.n_states, n_vectors, rows.best_scores - t * n_vectors,
             rows.entries)


cdef inline void take_steps_at_once(Climb climb, Py_ssize_t n_vectors, bint has_outermost, Rows rows,
                                    Py_ssize_t n_steps) noexcept nogil:
    """The same where there is no window, and no stay of the leap reaches the tail: no step waits for a jump."""
    cdef const vd* arrivals = <const vd*>&climb.arrivals[0, 0]
    cdef Py_ssize_t n_states = climb.n_states
    cdef Py_ssize_t t, k, back
    cdef vd tail, gain, ratio, half
    cdef Best best
    for k in range(n_vectors):
        tail, gain, ratio = rows.tails[k], splat(0), vector_at(&climb.of_tails[0, 0], k * LANES)
        for t in range(n_steps):
            back = k - t * n_vectors
            half = prolong(&tail, ratio, rows.arriving[t * n_vectors + k] + gain, rows.scores[back])
            gain += rows.scores[back]
            best = longest_stay(has_outermost, rows.outermost[t * n_vectors + k] + gain, tail)
            rows.best_scores[back] = without_flag(best.score)
            rows.lengths[back] = best.length + half
        rows.tails[k], rows.gain[k], rows.young[k] = tail, gain, rows.entries[k]
    for t in range(1, n_steps):
        jump(arrivals, n_states, n_vectors, rows.best_scores - (t - 1) * n_vectors, rows.young + t * n_vectors)
    jump(arrivals, n_states, n_vectors, rows.best_scores - (n_steps - 1) * n_vectors, rows.entries)
    for k in range(n_vectors):
        gain = splat(0)
        for t in reversed(range(n_steps)):
            gain += rows.scores[k - t * n_vectors]
            rows.young[t * n_vectors + k] += gain


cdef inline void add_young_cells(Ladder* ladder, const Table* table, const double* young, Py_ssize_t pitch,
                                 Py_ssize_t n_steps, double best) noexcept nogil:
    """End one state's leap, at whose last step this was the best score."""
    cdef Py_ssize_t t
    cdef double offset = ladder.offset
    cdef double* cells = ladder.cells - 1
    for t in range(n_steps):
        cells[-t] = young[t * pitch] - offset
    ladder.cells -= n_steps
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
        self.saved_bytes = 3 * n * sizeof(double)
        self.rows_at = self.first_size()
        self.choices_at = self.rows_at + N_ROWS * laws.width

    cdef Py_ssize_t scratch_size(self, Py_ssize_t n_saved) noexcept nogil:
        return self.choices_at + 3 * self.n_states * n_saved + self.laws.width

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

    cdef Py_ssize_t take_leap(self, Work* work, Py_ssize_t n_left) noexcept nogil:
        """Over the last of so many steps of the block. Returns how many it took."""
        cdef Py_ssize_t width = self.laws.width
        cdef Py_ssize_t n_vectors = width // LANES
        cdef Py_ssize_t size = BLOCK * n_vectors
        cdef Py_ssize_t first = (n_left - 1) * n_vectors
        cdef vd* own = <vd*>(work.own + self.rows_at)
        cdef Rows rows = Rows(best_scores=own + first, lengths=own + size + first, outermost=own + 2 * size,
                              arriving=own + 3 * size, young=own + 4 * size, gain=own + 5 * size,
                              tails=own + 5 * size + n_vectors, best_cells=own + 5 * size + 2 * n_vectors,
                              best_lengths=own + 5 * size + (2 + LEAP) * n_vectors,
                              entries=<vd*>entries_of(self, work), scores=work.scores + first)
        cdef Ladder* ladders = ladders_of(work)
        cdef Py_ssize_t j, k
        cdef bint has_outermost = False
        for j in range(self.n_states):
            has_outermost |= ladders[j].outermost > -INFINITY
        cdef bint is_at_once = self.laws.window == 0 and self.youngest_arrival >= SHORTEST_AT_ONCE
        cdef Py_ssize_t n_steps = min(n_left, self.youngest_arrival if is_at_once else <Py_ssize_t>LEAP)
        for k in range(n_vectors):
            rows.gain[k] = splat(0)
        for j in range(self.n_states):
            (<double*>rows.tails)[j] = ladders[j].tail
            find_arrivals(ladders + j, self.tables + j, n_steps, <double*>rows.arriving + j, width)
            if has_outermost:
                find_outermost(ladders + j, self.tables + j, n_steps, <double*>rows.outermost + j, width)
            if self.laws.window:
                find_best_cells(ladders + j, self.tables + j, &self.exits[j, LEAP], <double*>rows.best_cells + j,
                                <double*>rows.best_lengths + j, width)

        if is_at_once and n_vectors == 1:
            take_steps_at_once(self, 1, has_outermost, rows, n_steps)
        elif is_at_once:
            take_steps_at_once(self, n_vectors, has_outermost, rows, n_steps)
        elif n_vectors == 1 and n_steps == LEAP and not has_outermost:
            take_steps(self, 1, False, rows, LEAP)
        else:
            take_steps(self, n_vectors, has_outermost, rows, n_steps)

        for j in range(self.n_states):
            ladders[j].tail = (<double*>rows.tails)[j]
            add_score(ladders + j, (<double*>rows.gain)[j], n_steps)
            add_young_cells(ladders + j, self.tables + j, <double*>rows.young + j, width, n_steps,
                            (<double*>rows.best_scores)[(1 - n_steps) * width + j])
        return n_steps

    cdef void advance(self, Emission emission, Work* work, bint gives_laws) noexcept nogil:
        cdef const vd* best_scores = <vd*>(work.own + self.rows_at)
        cdef Layout layout = work.block.layout
        cdef Choices saved
        cdef Py_ssize_t t, at
        cdef Py_ssize_t n_left = work.block.n_steps
        self.prepare_block(emission, work)
        while n_left > 0:
            n_left -= self.take_leap(work, n_left)
        for t in range(work.block.n_steps if work.saves_rows else 0):
            # Each row's padding is overwritten by the next.
            saved = choices_of(self, work, work.step + t)
            at = (work.block.n_steps - 1 - t) * layout.n_vectors
            copy_row(layout, best_scores + at, <vd*>saved.scores)
            copy_row(layout, best_scores + BLOCK * layout.n_vectors + at, <vd*>saved.lengths)
            copy_row(layout, work.log_density + at, <vd*>saved.log_densities)
