from hmmcore.base.arrays cimport Buffer
from hmmcore.emissions.base cimport Block
from hmmcore.engine.recursion cimport Work
from hmmcore.fitting.mutable_model cimport MutableModel
from hmmcore.gaps.moving cimport MovingPatches
from hmmcore.tangent cimport Derivative, Tangent


cdef extern from *:
    const double GAIN "2.0"  # over the time: twice the efficient gain, so that the start is forgotten as 1 / time^2

cdef struct Tails:
    # How poorly the best state has explained the observations so far, in log-densities.
    double n_observed
    double best  # the highest
    double reach  # how far below that the lowest lay, fading with age
    double n_since_wild

cdef class Online(Tangent):
    cdef MutableModel model
    cdef Buffer log_slopes
    cdef Py_ssize_t n_seen
    cdef Py_ssize_t period  # steps between changes of the estimate
    cdef double* n_sequences
    cdef double[::1] repeats  # how many observations in a row have been equal, and then that observation
    cdef Tails* tails
    cdef unsigned char[::1] is_observed  # for each of the emission's columns, whether it is no input
    cdef double memory
    cdef dict variables
    cdef MovingPatches gaps  # of the chunk, if it is an autoregression's and has any

    cdef int open(self, MutableModel model, jacobian, Py_ssize_t period) except -1
    cdef Buffer variable(self, str name, Py_ssize_t n_rows, Py_ssize_t n_columns, Py_ssize_t pitch)
    cdef double[:, ::1] table(self, str name, Py_ssize_t n_rows, Py_ssize_t n_columns, Py_ssize_t pitch)
    cdef double[::1] vector(self, str name, Py_ssize_t size)
    cdef void* record(self, str name, size_t n_bytes) except NULL
    cdef Derivative carried(self, Work* work) noexcept nogil
    cdef void begin_sequence(self, Py_ssize_t time) noexcept nogil
    cdef void prepare_to_filter(self, Work* work) noexcept nogil
    cdef void learn(self, Work* work) noexcept nogil
    cdef bint is_missing(self, const double* row) noexcept nogil
    cdef bint take_observation(self, Work* work, Py_ssize_t t) noexcept nogil
    cdef void guard(self, Py_ssize_t n_steps) noexcept nogil
    cdef void count_repeats(self, Block block) noexcept nogil
    cdef void hold_scales_if_stuck(self, double[:, ::1] reference, double share) noexcept nogil
    cdef void settle(self, const double[::1] exposures) noexcept nogil
    cdef int load_state(self, observations, dict state) except -1
    cdef dict snapshot(self, filter_state)


cdef inline double fade(double visits, double gain, double memory, int n_states) noexcept nogil:
    """Forget some of a state's visits, but never so many that a stray observation could carry the state off."""
    return max((1 - gain) * visits, memory / (8 * n_states))
