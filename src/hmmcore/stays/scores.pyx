"""What the best segmentation's two recursions share: offline from the last step, and as a stream from the first.

Each is the filter of sums.pyx with maxima for sums, on Viterbi's grid, so that ties are exact. A state's *ladder* has a
cell for each length of stay. A step adds its score to the ladder's offset and not to the cells, so a minimum stay costs
nothing. The stays at the two ends of a sequence are censored, and take the survivor function for their chance.

A vector has a one; then for each state its entry, its tail, its outermost stay and that one's length, and its number of
cells; and then the cells. One that begins with 0 is for the pass's own start, and with 2 for a guess.
"""

import numpy as np

from libc.math cimport exp2, log2
from libc.string cimport memmove

from hmmcore.base.arrays cimport zeros
from hmmcore.base.layout cimport padded
from hmmcore.base.simd cimport LOG2_E, lanes_less
from hmmcore.base.tables cimport path_scores


cdef enum:
    HEAD = 5  # doubles of a vector, for each state
    LEAST_ROOM = 1024  # steps between moves of the cells

cdef double LEAST_LEVEL = -(2.0 ** 19)  # of the best score, before all are raised
cdef double WILD_SCORE = -(2.0 ** 26)


cdef void soften(vd* scores, Py_ssize_t count) noexcept nogil:
    """A wild score keeps its rank, but not a size that would wipe out the digits of all that it is added to."""
    cdef double* each = <double*>scores
    cdef Py_ssize_t k
    cdef unsigned is_wild = 0
    for k in range(count):
        is_wild |= lanes_less(scores[k], splat(WILD_SCORE)) & lanes_less(splat(-INFINITY), scores[k])
    for k in range(count * LANES if is_wild else 0):
        if -INFINITY < each[k] < WILD_SCORE:
            each[k] = WILD_SCORE * (1 + log2(each[k] / WILD_SCORE))


cdef void fold(Ladder* ladder, double score) noexcept nogil:
    """Add the offset and a score to the cells themselves."""
    cdef Py_ssize_t k
    if score == -INFINITY:
        ladder.n_live = 0
    for k in range(ladder.n_live):
        ladder.cells[k] = (ladder.cells[k] + ladder.offset) + score
    ladder.offset = 0


cdef double twice_censored(const Table* table, Py_ssize_t length) noexcept nogil:
    """For a stay that is the whole of a sequence in equilibrium."""
    if length >= table.minimum:
        return censored(table, table.remainders, length)
    return rounded(log2((table.minimum - length) * table.unit + exp2(table.remainders[0])))


cdef object scores_by_steps(logs):
    """Summed from rounded steps, so that where the law is geometric, paths tie as they do under a plain chain."""
    with np.errstate(invalid="ignore"):
        steps = np.diff(np.where(logs > -np.inf, logs, 0), prepend=0)
    is_simple = np.abs(steps) < 8
    scores = np.where(is_simple, path_scores(np.exp(steps * is_simple)), np.round(steps * LOG2_E * 2.0 ** 30) / 2 ** 30)
    return np.where(logs > -np.inf, scores.cumsum(axis=-1), -np.inf)


cdef class Scores(Passes):
    """Scores(laws, initial). work.own has each state's Ladder, the entries, and then the cells."""

    def __init__(self, StayLaws laws not None, initial):
        cdef Py_ssize_t j
        cdef Py_ssize_t n = laws.n_states
        self.laws = laws
        self.n_states = n
        chances, survivals, log_ratios = laws.log_tables()
        jumps = laws.parameters.array.reshape(-1, laws.width)[:n, :n].T
        ratios = jumps.diagonal() if laws.extra is None else np.exp(log_ratios)
        jumps = jumps * (1 - np.eye(n)) if laws.extra is None else jumps
        leaving = np.array([laws.stays[j].leaving or 1 for j in range(n)])
        units = leaving if laws.extra is None else np.ones(n)
        openings = laws.summary()[1] / units if laws.is_stationary else initial
        with np.errstate(divide="ignore"):
            remainders = survivals.copy()
            remainders[:, laws.window] -= np.log(leaving / units)
            remainders = np.logaddexp.accumulate(remainders[:, ::-1], axis=1)[:, ::-1]
            self.logs = logs = np.pad([chances, survivals, remainders], ((0, 0), (0, 0), (0, LANES)), "edge")
            self.log_jumps = np.ascontiguousarray(np.log(jumps))
            self.log_openings = np.log(openings)
        self.scores = scores_by_steps(logs)
        self.jumps = np.ascontiguousarray(path_scores(jumps))
        self.storage = zeros(n * sizeof(Table) // sizeof(double))
        self.tables = <Table*>self.storage.data
        self.cost = 10 + 0.25 * n * laws.width / LANES
        for j, ratio, opening in zip(range(n), path_scores(ratios), path_scores(openings), strict=True):
            self.tables[j] = Table(minimum=laws.stays[j].minimum, n_cells=laws.stays[j].n_cells, window=laws.window,
                                   chances=&self.scores[0, j, 0], survivals=&self.scores[1, j, 0],
                                   remainders=&self.scores[2, j, 0], ratio=ratio, slack=laws.stays[j].slack,
                                   opening=opening, unit=units[j])
            self.cost += 1 + (4 + min(laws.stays[j].mean, <double>laws.window) / LANES if laws.window else 0)

    cdef Py_ssize_t first_size(self) noexcept nogil:
        cdef Py_ssize_t j
        cdef Py_ssize_t size = self.laws.width * (sizeof(Ladder) // sizeof(double) + 1)
        for j in range(self.n_states):
            size += 2 * self.tables[j].n_cells + LEAST_ROOM + LANES
        return padded(size)

    cdef Py_ssize_t scratch_size(self, Py_ssize_t n_saved) noexcept nogil:
        return self.first_size()

    cdef void begin_ladders(self, Work* work) noexcept nogil:
        """With no stay under way."""
        cdef double* entries = entries_of(self, work)
        cdef double* memory = entries + self.laws.width
        cdef double* top
        cdef Py_ssize_t j
        for j in range(self.laws.width):
            entries[j] = -INFINITY
        for j in range(self.n_states):
            top = memory + self.tables[j].n_cells + LEAST_ROOM
            ladders_of(work)[j] = Ladder(cells=top, n_live=0, offset=0, tail=-INFINITY, outermost=-INFINITY,
                                         n_outermost=0, floor=memory, top=top)
            memory = top + self.tables[j].n_cells + LANES

    cdef void read_ladders(self, Work* work, const double* vector) noexcept nogil:
        cdef const double* cells = vector + 1 + HEAD * self.n_states
        cdef const double* head
        cdef Ladder* ladder
        cdef Py_ssize_t j
        for j in range(self.n_states):
            head = vector + 1 + HEAD * j
            ladder = ladders_of(work) + j
            entries_of(self, work)[j] = head[0]
            ladder.tail = head[1]
            ladder.outermost = head[2]
            ladder.n_outermost = <Py_ssize_t>head[3] if 0 <= head[3] < 2.0 ** 62 else 0
            ladder.n_live = <Py_ssize_t>head[4] if 0 <= head[4] < self.tables[j].n_cells else 0
            memmove(ladder.cells, cells, ladder.n_live * sizeof(double))
            cells += ladder.n_live

    cdef double best_of_all(self, const Work* work) noexcept nogil:
        """On the grid; or 0 if the data is impossible."""
        cdef const Ladder* ladder
        cdef double best = -INFINITY
        cdef Py_ssize_t j, k
        for j in range(self.n_states):
            ladder = ladders_of(work) + j
            best = max(best, entries_of(self, work)[j], ladder.tail, ladder.outermost)
            for k in range(ladder.n_live):
                best = max(best, ladder.cells[k] + ladder.offset)
        return rounded_down(best) if best > -INFINITY else 0

    cdef void get_first(self, const Work* work, double* vector) noexcept nogil:
        cdef double level = self.best_of_all(work)
        cdef double* cells = vector + 1 + HEAD * self.n_states
        cdef double* head
        cdef const Ladder* ladder
        cdef Py_ssize_t j, k
        vector[0] = 1
        for j in range(self.n_states):
            head = vector + 1 + HEAD * j
            ladder = ladders_of(work) + j
            head[0] = entries_of(self, work)[j] - level
            head[1] = ladder.tail - level
            head[2] = ladder.outermost - level
            head[3] = ladder.n_outermost if ladder.outermost > -INFINITY else 0
            head[4] = ladder.n_live
            for k in range(ladder.n_live):
                cells[k] = (ladder.cells[k] + ladder.offset) - level
            cells += ladder.n_live

    cdef bint first_passes_agree(self, const double* left, const double* right) noexcept nogil:
        cdef Py_ssize_t j, k
        cdef Py_ssize_t size = 1 + HEAD * self.n_states
        for j in range(self.n_states):
            size += <Py_ssize_t>left[HEAD * (j + 1)]
        for k in range(size):
            if left[k] != right[k]:
                return False
        return True

    cdef void prepare_block(self, Emission emission, Work* work) noexcept nogil:
        """Find its scores, make room for its cells, and keep the sums near zero, where they are exact."""
        emission.log_density(work.block, work.log_density)
        emission.viterbi_weights(work.block, work.log_density, work.scores)
        soften(work.scores, work.block.n_steps * work.block.layout.stride)
        cdef double* entries = entries_of(self, work)
        cdef double level = -INFINITY
        cdef Ladder* ladder
        cdef Py_ssize_t j
        for j in range(self.n_states):
            ladder = ladders_of(work) + j
            level = max(level, entries[j], ladder.tail, ladder.outermost)
            if ladder.cells - ladder.floor < work.block.n_steps:
                memmove(ladder.top, ladder.cells, ladder.n_live * sizeof(double))
                ladder.cells = ladder.top
        if level > LEAST_LEVEL:
            return
        level = self.best_of_all(work)
        for j in range(self.n_states if level < LEAST_LEVEL else 0):
            ladder = ladders_of(work) + j
            fold(ladder, -level)
            entries[j] -= level
            ladder.tail -= level
            ladder.outermost -= level
