from hmmcore.base.arrays cimport Buffer
from hmmcore.base.estimable cimport Estimable
from hmmcore.base.layout cimport Layout, n_pieces, per_piece
from hmmcore.base.simd cimport LANES, if_equal, splat, vd


cdef struct Block:
    Layout layout
    int n_steps
    Py_ssize_t n_columns  # a family reads the first of them
    const double* observed  # entry (step * n_columns + column) of each piece; NaN is missing

cdef class Emission(Estimable):
    cdef readonly int n_columns
    cdef readonly int n_earlier_states  # that a density depends on; if any, a row has an entry for each history
    cdef Py_ssize_t n_interim_statistics  # the last rows, from which finish_statistics() makes the others
    cdef double cost  # of one density, relative to one exponential
    cdef double clip  # statistics and slopes treat an observation as at most this many deviations out
    cdef Buffer padding  # 0 for a state, -inf beyond the last

    cdef int configure(self, parameters, int n_columns, Py_ssize_t n_statistics) except -1
    cdef void stand_for(self, Emission inner) noexcept
    cdef Buffer padded_offsets(self, offsets)
    cdef int prepare_viterbi_weights(self) except -1
    cdef void log_density(self, Block block, vd* out) noexcept nogil
    cdef void density(self, Block block, vd* out, vd* log_scale) noexcept nogil
    cdef void viterbi_weights(self, Block block, const vd* log_density, vd* out) noexcept nogil
    cdef void accumulate(self, Block block, const vd* weights, double* statistics) noexcept nogil
    cdef void finish_statistics(self, double* statistics) noexcept nogil
    cdef void slopes(self, const double* observed, double* out) noexcept nogil
    cdef bint is_input(self, Py_ssize_t column) noexcept nogil


cdef inline int count_histories(Emission emission) noexcept nogil:
    """The entries of a row of the recursions. For most families they are just the states."""
    cdef int count = emission.n_states
    cdef int _lag
    for _lag in range(emission.n_earlier_states):
        count *= emission.n_states
    return count


cdef inline Block part_of(Block block, int first, int n_steps) noexcept nogil:
    """Up to `n_steps` steps, from step `first`."""
    block.n_steps = min(n_steps, block.n_steps - first)
    block.observed += first * block.n_columns * n_pieces(block.layout)
    return block


cdef inline bint is_complete(Block block, Py_ssize_t n_columns) noexcept nogil:
    """Whether the first `n_columns` columns are sure to have nothing missing."""
    cdef Py_ssize_t t, i
    cdef Py_ssize_t pieces = n_pieces(block.layout)
    cdef Py_ssize_t size = n_columns * pieces
    cdef Py_ssize_t n_runs = block.n_steps
    cdef const double* run
    cdef vd missing[2]
    cdef bint found = False
    if n_columns == block.n_columns:
        size = size * n_runs
        n_runs = 1
    missing[0] = missing[1] = splat(0)
    for t in range(n_runs):
        run = block.observed + t * block.n_columns * pieces
        for i in range(size // (2 * LANES)):
            missing[0] += (<const vd*>run)[2 * i]
            missing[1] += (<const vd*>run)[2 * i + 1]
        for i in range(size - size % (2 * LANES), size):
            found |= run[i] != run[i]
    for i in range(2 * LANES):
        found |= (<double*>missing)[i] != (<double*>missing)[i]
    return not found


cdef inline bint count_present(Block block, Py_ssize_t n_columns, vd* out) noexcept nogil:
    """For each step, how many of the first `n_columns` columns each piece has. Returns whether any may lack one."""
    cdef bint has_gaps = not is_complete(block, n_columns)
    cdef Py_ssize_t t, column
    cdef vd y, count
    for t in range(block.n_steps):
        count = splat(0 if has_gaps else n_columns)
        if has_gaps:
            for column in range(n_columns):
                y = per_piece(block.layout, block.observed, t * block.n_columns + column)
                count += if_equal(y, y, splat(1), splat(0))
        out[t] = count
    return has_gaps
