from hmmcore.base.arrays cimport Buffer
from hmmcore.base.layout cimport Layout
from hmmcore.base.simd cimport vd
from hmmcore.emissions.base cimport Emission


cdef class LagRegression(Emission):
    cdef Py_ssize_t size  # D, the number of series
    cdef Py_ssize_t order  # p
    cdef Py_ssize_t n_lagged  # p D
    cdef Py_ssize_t covariance_row, design_row  # the first of each, in the parameters
    cdef bint is_shared
    cdef Buffer lag_scales  # a row for each lagged value: one over its deviation

    cdef int lay_out(self, parameters, int size, int order, int n_columns, bint is_shared) except -1
    cdef double* row(self, Py_ssize_t index) noexcept nogil
    cdef double* lag_covariance(self, Py_ssize_t i, Py_ssize_t j) noexcept nogil
    cdef double* noise_variance(self, Py_ssize_t lagged) noexcept nogil
    cdef vd weight_at(self, vd farthest) noexcept nogil
    cdef vd tame_lags(self, Layout layout, Py_ssize_t k, vd* columns) noexcept nogil
    cdef double moment(self, Py_ssize_t i, Py_ssize_t j, Py_ssize_t state) noexcept nogil
    cdef double regressor_coupling(self, Py_ssize_t i, Py_ssize_t j, Py_ssize_t state) noexcept nogil
    cdef void move_design(self, Py_ssize_t k, vd held, vd* sums, vd* out) noexcept nogil
    cdef void regress(self, Py_ssize_t k, vd held, vd moves, vd* sums, vd* least, vd* out) noexcept nogil
    cdef void pool(self, const double* counts, double* squares) noexcept nogil
