"""viterbi_forward(prefers_last=True) for one long run of symbols and a few states, at about half its cost.

There the densities are free, and the general backtrack costs more than the first pass. Here scores are whole numbers,
with the source state in the bits below the grid, so one maximum finds the best score and its last source together. A
step's back-pointers fill one word, and the backtrack is one shift a step.

Each piece starts early and looks ahead. Pieces whose scores or states differ at a seam run again with more overlap.
That cannot go through hmmcore.engine.seams, which repairs a piece from its neighbour's true vector: this kernel can
only start from a guess, and only with all its lanes.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcmp

from hmmcore.base.arrays cimport Buffer, borrow, give_back
from hmmcore.base.layout cimport (
    BLOCK,
    MAX_FIXED,
    Layout,
    copy_row,
    deinterleave,
    interleave,
    largest,
    layout_of,
    specialise,
)
from hmmcore.base.simd cimport LANES, ROUNDER, splat, vd, vfma, vmax
from hmmcore.base.tables cimport Rows, Table, table_of, take_row
from hmmcore.base.threads cimport Tasks

from hmmcore.viterbi import scores_of


cdef enum:
    FIELD = 6  # bits of a back-pointer, which is itself the shift that finds the next one
    LONGEST_PIECE = 4096
    FIRST_OVERLAP = 96

MAX_STATES = MAX_FIXED
cdef double UNITS = 2.0 ** 34  # to a bit: the grid is 16 of them
cdef double STRIPPER = 1.5 * 2.0 ** 56  # adding it drops the source
# A lower logarithm is raised to this, which keeps a block's scores exact. A path that takes one is given up.
cdef double FLOOR = -700


cdef struct SymbolPiece:
    double seams[2][MAX_FIXED]  # the scores just before it, and at its last step
    int64_t before, last  # the states at those steps
    double log_prob

cdef struct SymbolBlock:
    int count
    Rows emissions
    const double* moves  # [to, from]
    vd* scores
    vd* words  # symbols in, back-pointers out


cdef inline void score_block(Layout layout, void* argument) noexcept nogil:
    cdef SymbolBlock job = (<SymbolBlock*>argument)[0]
    cdef vd scores[MAX_FIXED]
    cdef vd following[MAX_FIXED]
    cdef vd best, stripped, word
    cdef int t, i, j
    scores[0] = splat(0)  # the compiler cannot tell that there is a state
    copy_row(layout, job.scores, scores)
    for t in range(job.count):
        take_row(layout, job.emissions, job.words[t], following)
        word = splat(ROUNDER)
        for j in range(layout.n_vectors):
            best = scores[0] + job.moves[j * layout.n_vectors]
            for i in range(1, layout.n_vectors):
                best = vmax(scores[i] + job.moves[j * layout.n_vectors + i], best)
            stripped = (best + STRIPPER) - STRIPPER
            word = vfma(best - stripped, splat(<int64_t>FIELD << FIELD * j), word)
            following[j] += stripped
        copy_row(layout, following, scores)
        job.words[t] = word
    best = largest(layout, scores)
    for j in range(layout.n_vectors):
        job.scores[j] = scores[j] - best


cdef inline Py_ssize_t next_break(Py_ssize_t time, Py_ssize_t total) noexcept nogil:
    """Where a block that begins at this time must end: the sequence's first step is a block by itself."""
    if time < 0:
        return 0
    return 1 if time == 0 else total


cdef class SymbolTasks(Tasks):
    """A task is a group of LANES pending pieces."""

    cdef const int64_t[::1] symbols
    cdef int64_t[::1] states
    cdef Py_ssize_t[::1] pending
    cdef const double[:, ::1] scores, logs  # the transposed transitions, the start, the symbols, then no symbol
    cdef Table emissions
    cdef Buffer scratch
    cdef SymbolPiece* pieces
    cdef Py_ssize_t n_pending, length, overlap
    cdef int n_states

    cdef Py_ssize_t window(self) noexcept nogil:
        return self.length + 2 * self.overlap

    cdef inline Py_ssize_t next_seam(self, Py_ssize_t step) noexcept nogil:
        """The step of the window at which the burn-in, the piece or the look-ahead ends next."""
        if step < self.overlap:
            return self.overlap
        if step < self.overlap + self.length:
            return self.overlap + self.length
        return self.window()

    cdef int reserve(self, int n_workers) except -1:
        self.scratch = borrow(n_workers * LANES * self.window())
        return 0

    cdef void perform(self, Py_ssize_t task, int worker) noexcept nogil:
        cdef Py_ssize_t p, t, stop
        cdef Py_ssize_t step = 0
        cdef Py_ssize_t total = self.symbols.shape[0]
        cdef Py_ssize_t window = self.window()
        cdef Py_ssize_t index[LANES]
        cdef Py_ssize_t origin[LANES]
        cdef int64_t closing[LANES]
        cdef double* pointers[LANES]
        cdef double staged[LANES][BLOCK]
        cdef const double* rows[LANES]
        cdef vd scores[MAX_FIXED]
        cdef vd words[BLOCK]
        cdef double* score = <double*>&scores[0]
        cdef const int64_t* symbols = &self.symbols[0]
        cdef uint64_t invalid = self.emissions.n_rows - 1
        cdef int i
        cdef int n = self.n_states
        cdef SymbolBlock job = SymbolBlock(count=0, emissions=self.emissions.rows, moves=&self.scores[0, 0],
                                           scores=&scores[0], words=&words[0])
        for p in range(LANES):
            index[p] = self.pending[min(task * LANES + p, self.n_pending - 1)]
            origin[p] = index[p] * self.length - self.overlap
            rows[p] = staged[p]
            pointers[p] = self.scratch.data + (worker * LANES + p) * window
        for i in range(n):
            scores[i] = splat(0)
        while step < window:
            stop = min(step + BLOCK, self.next_seam(step))
            for p in range(LANES):
                if origin[p] + step < total:
                    stop = min(stop, next_break(origin[p] + step, total) - origin[p])
            job.count = stop - step
            for p in range(LANES):
                t = min(max(origin[p] + step, 0), total - job.count)  # what lies beyond the ends is not used
                for i in range(job.count):
                    staged[p][i] = <int64_t>min(<uint64_t>symbols[t + i], invalid)
            interleave(rows, job.count, words)
            specialise(score_block, layout_of(n, True), &job)
            deinterleave(words, job.count, pointers, step)
            step = stop
            for p in range(LANES):
                if origin[p] + step == 1:
                    t = n + 1 + min(<uint64_t>symbols[0], invalid)
                    for i in range(n):
                        score[i * LANES + p] = self.scores[n, i] + self.scores[t, i]
                if step == self.overlap or step == window - self.overlap:
                    for i in range(n):
                        self.pieces[index[p]].seams[step > self.overlap][i] = score[i * LANES + p]
                if step == min(window, total - origin[p]):
                    closing[p] = 0
                    for i in range(n):
                        closing[p] = i if score[i * LANES + p] > score[closing[p] * LANES + p] else closing[p]
        for p in range(min(<Py_ssize_t>LANES, self.n_pending - task * LANES)):
            self.backtrack(index[p], <const uint64_t*>pointers[p] - origin[p], closing[p])
        self.interrupted(worker, 2.0 * LANES * window)

    cdef void backtrack(self, Py_ssize_t index, const uint64_t* words, int64_t state) noexcept nogil:
        cdef Py_ssize_t t
        cdef Py_ssize_t n = self.n_states
        cdef Py_ssize_t first = index * self.length
        cdef Py_ssize_t end = min(first + self.length, self.symbols.shape[0])
        cdef uint64_t shift = FIELD * state
        cdef uint64_t invalid = self.emissions.n_rows - 1
        cdef const int64_t* symbols = &self.symbols[0]
        cdef int64_t* states = &self.states[0]
        cdef const double* moves = &self.logs[0, 0]
        cdef const double* densities = &self.logs[n + 1, 0]
        cdef int64_t previous
        cdef double log_prob = 0
        for t in range(min(end + self.overlap, self.symbols.shape[0]) - 1, end - 1, -1):
            shift = words[t] >> (shift & 63)
        self.pieces[index].last = state = STATE_AT[shift & 63]
        for t in range(end - 1, max(first, 1) - 1, -1):
            shift = words[t] >> (shift & 63)
            states[t] = state
            previous = STATE_AT[shift & 63]
            log_prob += moves[state * n + previous] + densities[min(<uint64_t>symbols[t], invalid) * n + state]
            state = previous
        if first == 0:
            states[0] = state
            log_prob += self.logs[n, state] + densities[min(<uint64_t>symbols[0], invalid) * n + state]
        self.pieces[index].before = state
        self.pieces[index].log_prob = log_prob

    cdef bint fits(self, Py_ssize_t index) noexcept nogil:
        """Whether a piece agrees with the one before it."""
        cdef SymbolPiece* left = self.pieces + index - 1
        cdef SymbolPiece* right = self.pieces + index
        return left.last == right.before and memcmp(left.seams[1], right.seams[0], MAX_FIXED * sizeof(double)) == 0


cdef unsigned char[64] STATE_AT = [shift // FIELD for shift in range(64)]


def decode_symbols(log_transition, log_initial, log_table, const int64_t[::1] symbols not None, int workers,
                   int64_t[::1] states not None):
    """Fill `states`, given the (M, N) log-probabilities of the symbols, and return the path's log-probability.

    That is -inf, and the path undefined, if the data are all but impossible or the chain is slow to forget.
    """
    cdef Py_ssize_t i, j
    cdef Py_ssize_t n = len(log_initial)
    cdef Py_ssize_t total = symbols.shape[0]
    if not 0 < n <= MAX_FIXED or log_transition.shape != (n, n) or total < BLOCK or states.shape[0] != total:
        raise ValueError(f"there must be at most {MAX_STATES} states, and a state for each of {BLOCK} symbols or more")
    table = np.vstack([log_transition.T, log_initial, log_table, np.full(n, -INFINITY)], dtype=float)
    cdef double[:, ::1] logs = np.ascontiguousarray(table)
    cdef double[:, ::1] scores = np.ascontiguousarray(scores_of(np.maximum(table, FLOOR)))
    for i in range(logs.shape[0]):
        for j in range(n):
            if not logs[i, j] < 1:
                raise ValueError("these are not the logarithms of probabilities")
            logs[i, j] = logs[i, j] if logs[i, j] >= FLOOR else -INFINITY
            scores[i, j] = scores[i, j] * UNITS + (j if i < n else 0)

    cdef SymbolTasks job = SymbolTasks.__new__(SymbolTasks)
    job.symbols = symbols
    job.states = states
    job.logs = logs
    job.scores = scores
    job.n_states = n
    job.emissions = table_of(scores[n + 1:], 0)
    job.overlap = FIRST_OVERLAP
    cdef Py_ssize_t count = 2 * LANES * (1 + total // (2 * LANES * LONGEST_PIECE))
    job.length = max(total // count + 1, <Py_ssize_t>BLOCK)
    job.n_pending = count = (total + job.length - 1) // job.length
    job.pending = np.arange(count, dtype=np.intp)
    cdef double[::1] storage = np.zeros(count * sizeof(SymbolPiece) // sizeof(double))
    job.pieces = <SymbolPiece*>&storage[0]
    while job.n_pending:
        if job.overlap > FIRST_OVERLAP and max(job.n_pending, <Py_ssize_t>LANES) * job.window() > 2 * total:
            return -INFINITY
        job.run((job.n_pending + LANES - 1) // LANES, job.n_pending * job.window() * (1 + 0.04 * n * n), workers)
        give_back(job.scratch)
        job.n_pending = 0
        job.overlap = 4 * job.overlap
        for i in range(count):
            if i > 0 and not job.fits(i) or i + 1 < count and not job.fits(i + 1):
                job.pending[job.n_pending] = i
                job.n_pending += 1
    return sum([job.pieces[i].log_prob for i in range(count)])
