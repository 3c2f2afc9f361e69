from hmmcore.base.arrays cimport Buffer
from hmmcore.base.layout cimport BLOCK
from hmmcore.base.simd cimport vd
from hmmcore.base.estimable cimport Kind
from hmmcore.emissions.base cimport Block, Emission


cdef enum:
    MAX_NUMBERS = 8  # parameters, constants or statistics, for one column in one state
    MAX_FEATURES = 3

cdef struct Column:
    # One column of a block, with a vector for each step.
    int n_steps
    vd values[BLOCK]
    vd penalties[BLOCK]  # 0, or -inf for a value outside the support
    vd features[MAX_FEATURES][BLOCK]  # what all states need of a value, such as its logarithm

cdef struct Estimate:
    double value
    double weight  # among the states and columns that share the parameter

cdef class Elementwise(Emission):
    cdef int n_scalars, n_constants, n_features, n_sums
    cdef Kind kinds[MAX_NUMBERS]
    cdef bint is_shared_by_states[MAX_NUMBERS]
    cdef bint is_shared_by_columns[MAX_NUMBERS]
    cdef Buffer constants

    cdef int describe(self, table, sharing, list kinds, int n_constants, int n_features, int n_sums) except -1

    # What a family gives.
    cdef void constants_of(self, const double* parameters, double* constants) noexcept nogil
    cdef void find_features(self, Column* column) noexcept nogil
    cdef void log_densities_of(self, const vd* constants, const Column* column, vd* out) noexcept nogil
    cdef void add_sums(self, const vd* constants, const Column* column, const vd* weights, vd* sums) noexcept nogil
    cdef void slopes_of(self, const vd* constants, const vd* sums, vd* out) noexcept nogil
    cdef void units_of(self, const double* parameters, double* units) noexcept nogil
    cdef Estimate estimate(self, int scalar, const double* old, const double* new, const double* sums,
                           double prior_count) noexcept nogil
    cdef double from_estimate(self, int scalar, double value) noexcept nogil

    cdef void read_column(self, Block block, Py_ssize_t index, Column* column) noexcept nogil
    cdef void read_constants(self, bint by_lane, Py_ssize_t index, Py_ssize_t k, vd* out) noexcept nogil
    cdef void read_scalars(self, const double* table, Py_ssize_t index, Py_ssize_t state, double* out) noexcept nogil
    cdef void write_slopes(self, Py_ssize_t index, Py_ssize_t k, const vd* constants, const vd* sums,
                           double* out) noexcept nogil
    cdef Estimate estimate_at(self, int scalar, Py_ssize_t index, Py_ssize_t state, const double* statistics,
                              const double* prior_count, const double* new_table) noexcept nogil
