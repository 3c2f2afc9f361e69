from hmmcore.base.arrays cimport Buffer
from hmmcore.base.layout cimport Layout
from hmmcore.base.simd cimport vd


cdef struct Pruning:
    # Padded rows, with a number for each source.
    double* lows  # what it gives every target at the least, or a share of that too small to change a sum
    double* highs  # the most that it gives any target but itself
    double* diagonal
    double* rows  # one for each source, without the diagonal
    Py_ssize_t pitch
    int most_sources  # over all pieces: with more, the whole matrix is quicker

ctypedef bint (*Pruner)(const Layout* layout, const Pruning* pruning, const vd* values, vd* out) noexcept nogil

cdef Buffer room_to_prune(Layout layout, bint maximises, Pruning* pruning)
cdef void set_pruning(Pruning* pruning, int n_states, bint maximises, const double* values, Py_ssize_t source_stride,
                      Py_ssize_t target_stride) noexcept nogil
cdef bint pruned_sum(const Layout* layout, const Pruning* pruning, const vd* values, vd* out) noexcept nogil
cdef bint pruned_max(const Layout* layout, const Pruning* pruning, const vd* values, vd* out) noexcept nogil
