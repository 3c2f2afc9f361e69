from libc.math cimport INFINITY, fabs

from hmmcore.base.arrays cimport Buffer
from hmmcore.base.simd cimport LANES, lane, max_lanes, splat, vd, vmax
from hmmcore.base.tables cimport on_grid
from hmmcore.emissions.base cimport Emission
from hmmcore.engine.recursion cimport Passes, Work
from hmmcore.stays.laws cimport StayLaws
from hmmcore.stays.numbers cimport first_lanes, vector_at, whole_vectors


cdef extern from *:
    const double HALF_GRID "0x1p-31"
    const double LARGEST_OFFSET "0x1p20"
    const double PRUNING_MARGIN "0x1p-6"  # for what rounding to the grid adds to a law's slack

cdef struct Table:
    # One state's stays, as Stay has them, in scores.
    Py_ssize_t minimum, n_cells, window
    const double* chances
    const double* survivals
    const double* remainders  # the sum of S from d on
    double ratio, slack
    double opening  # of a sequence's beginning in this state: by the initial law, or by its flow over `unit`
    double unit  # of the remainders: the chance of leaving if the jumps hold that, and otherwise one

cdef struct Ladder:
    # One state's stays that are under way, in the direction of the pass. Cell k has had k + 1 steps.
    double* cells  # the pointer moves down by one at each step
    Py_ssize_t n_live
    double offset  # which is to be added to every cell
    double tail  # the best of those that are longer than any cell
    double outermost  # the stay that began with the pass, and whose length is censored
    Py_ssize_t n_outermost  # its steps
    double* floor
    double* top

cdef class Scores(Passes):
    cdef StayLaws laws
    cdef Py_ssize_t n_states
    cdef Table* tables
    cdef Buffer storage
    cdef const double[:, :, ::1] scores, logs  # each of the three tables
    cdef const double[:, ::1] jumps, log_jumps  # from, to
    cdef const double[::1] log_openings

    cdef Py_ssize_t first_size(self) noexcept nogil
    cdef void begin_ladders(self, Work* work) noexcept nogil
    cdef void read_ladders(self, Work* work, const double* vector) noexcept nogil
    cdef double best_of_all(self, const Work* work) noexcept nogil
    cdef void prepare_block(self, Emission emission, Work* work) noexcept nogil

cdef void fold(Ladder* ladder, double score) noexcept nogil
cdef double twice_censored(const Table* table, Py_ssize_t length) noexcept nogil


cdef inline double rounded(double bits) noexcept nogil:
    return lane(on_grid(splat(bits)), 0)


cdef inline double rounded_down(double bits) noexcept nogil:
    """To the grid, from a multiple of half of it."""
    return rounded(bits - HALF_GRID / 2)


cdef inline double censored(const Table* table, const double* scores, Py_ssize_t length) noexcept nogil:
    """The entry of a table for a stay of this many steps, continued beyond the window; 0 short of the minimum."""
    cdef Py_ssize_t d = length - table.minimum
    if d > table.window:
        return scores[table.window] + (d - table.window) * table.ratio
    return scores[d] if d >= 0 else 0


cdef inline Ladder* ladders_of(const Work* work) noexcept nogil:
    return <Ladder*>work.own


cdef inline double* entries_of(Scores scores, const Work* work) noexcept nogil:
    """A padded row: the score of each state's next new cell."""
    return work.own + scores.laws.width * (sizeof(Ladder) // sizeof(double))


cdef inline void add_score(Ladder* ladder, double score, Py_ssize_t n_steps) noexcept nogil:
    """That of some steps, to the cells and to the outermost stay."""
    cdef double offset = ladder.offset + score
    if fabs(offset) < LARGEST_OFFSET:
        ladder.offset = offset
    else:
        fold(ladder, score)
    if ladder.outermost > -INFINITY:
        ladder.outermost += score
        ladder.n_outermost += n_steps


cdef inline double best_cell(const double* cells, const double* chances, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t index
    cdef Py_ssize_t last = whole_vectors(count)
    cdef vd top = first_lanes(count - last, vector_at(cells, last) + vector_at(chances, last), -INFINITY)
    cdef vd other = splat(-INFINITY)
    for index in range(last // LANES):
        top, other = other, vmax(vector_at(cells, index * LANES) + vector_at(chances, index * LANES), top)
    return lane(max_lanes(vmax(top, other)), 0)


cdef inline void prune_cells(Ladder* ladder, const Table* table, double best) noexcept nogil:
    """Drop the longest stays, while they can never again match the cell that has this score, less the offset."""
    cdef double least = best - table.slack - PRUNING_MARGIN
    while ladder.cells[ladder.n_live - 1] + table.chances[ladder.n_live - table.minimum] < least:
        ladder.n_live -= 1
    if ladder.tail + table.chances[table.window] < least + ladder.offset:
        ladder.tail = -INFINITY


cdef inline double outermost_exit(Ladder* ladder, const Table* table, double rival) noexcept nogil:
    """The score of that stay's ending here. It is dropped if it can never again match its best rival."""
    cdef double score = ladder.outermost + censored(table, table.survivals, ladder.n_outermost)
    if ladder.n_outermost >= table.minimum and score < rival - table.slack - PRUNING_MARGIN:
        ladder.outermost = -INFINITY
    return score
