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

cdef struct Shortlists:
    # The best sources of each target, best first: [group of targets][rank][target in the group].
    const int* sources
    const double* scores
    Py_ssize_t length  # ranks: whole stages, and one more that bounds all the rest
    const Pruning* whole  # for a target whose list runs out

ctypedef bint (*Pruner)(const Layout* layout, const Pruning* pruning, const vd* values, vd* out) noexcept nogil

cdef Buffer room_to_prune(Layout layout, bint maximises, Pruning* pruning)
cdef void set_pruning(Pruning* pruning, int n_states, bint maximises, const double* values, Py_ssize_t source_stride,
                      Py_ssize_t target_stride) noexcept nogil
cdef bint pruned_sum(const Layout* layout, const Pruning* pruning, const vd* values, vd* out) noexcept nogil
cdef bint pruned_max(const Layout* layout, const Pruning* pruning, const vd* values, vd* out) noexcept nogil

cdef tuple draw_up_shortlists(Layout layout, const double* scores, const Pruning* whole, Shortlists* shortlists)
cdef bint shortlisted_max(const Layout* layout, const Shortlists* shortlists, const vd* values, vd* out) noexcept nogil
