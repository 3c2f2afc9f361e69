from libc.math cimport INFINITY

from hmmcore.base.arrays cimport Buffer
from hmmcore.base.layout cimport Layout, per_state
from hmmcore.base.simd cimport splat, vd, vfma, vmax
from hmmcore.base.triangles cimport triangle
from hmmcore.emissions.base cimport Block, Emission


cdef enum:
    ROWS = 4  # of W, and
    STEPS = 4  # of the block, in a tile of registers
    GAP_ROWS = 16  # whose statistics are added together

cdef struct Gaps:
    # The last pattern of missing columns, for one vector of states.
    Py_ssize_t count
    Py_ssize_t* columns
    Py_ssize_t* latest  # the same for the row in hand
    vd* root  # the inverse of the factor of P_MM
    vd* pulls
    vd* residuals  # PITCH apart
    vd constant

cdef struct Completed:
    # Rows whose gaps have been filled, for one vector of states.
    Py_ssize_t n_rows, n_states, stride
    vd* columns  # one to spare, and then the residuals
    vd values[GAP_ROWS]  # constants, or weights
    double* entries[GAP_ROWS]  # of the first state, in the block's rows

cdef class MultivariateGaussian(Emission):
    cdef Buffer offsets, precisions, by_state, by_lane
    cdef bint is_shared

    cdef const double* form(self, bint by_lane, Py_ssize_t k) noexcept nogil
    cdef vd* precision(self, Py_ssize_t k) noexcept nogil
    cdef void complete(self, Py_ssize_t k, const double* row, Py_ssize_t stride, Gaps* gaps) noexcept nogil
    cdef void draw_in(self, Layout layout, Py_ssize_t k, vd* residuals) noexcept nogil
    cdef void take_gaps(self, Block block, const vd* present, vd* rows, double* statistics) noexcept nogil
    cdef void take_completed(self, Py_ssize_t k, Completed* batch, double* statistics) noexcept nogil
    cdef void add_uncertainty(self, const Gaps* gaps, vd weight, vd* totals) noexcept nogil
    cdef double correlation(self, Py_ssize_t i, Py_ssize_t j, Py_ssize_t state) noexcept nogil


cdef inline Py_ssize_t form_size(Py_ssize_t size) noexcept nogil:
    return size + triangle(size) + 2


cdef inline void add_squares(Layout layout, const double* form, Py_ssize_t size, Py_ssize_t row, int n_rows,
                             const vd* residuals, Py_ssize_t pitch, int n_steps, vd* squares) noexcept nogil:
    cdef vd z[ROWS * STEPS]
    cdef Py_ssize_t j
    cdef int i, t, last
    for i in range(ROWS * STEPS):
        z[i] = splat(0)
    for j in range(row):
        for i in range(n_rows):
            for t in range(n_steps):
                z[i * STEPS + t] = vfma(per_state(layout, form, size + triangle(row + i) + j),
                                        residuals[j * pitch + t], z[i * STEPS + t])
    for i in range(n_rows):
        for last in range(n_rows):
            if last <= i:
                for t in range(n_steps):
                    z[i * STEPS + t] = vfma(per_state(layout, form, size + triangle(row + i) + row + last),
                                            residuals[(row + last) * pitch + t], z[i * STEPS + t])
        for t in range(n_steps):
            squares[t] = vfma(z[i * STEPS + t], z[i * STEPS + t], squares[t])


cdef inline void whiten(Layout layout, const double* form, Py_ssize_t size, const vd* residuals, Py_ssize_t pitch,
                        int n_steps, vd* squares) noexcept nogil:
    """squares[t] = |W r|^2, with r[j] = residuals[j pitch + t]."""
    cdef Py_ssize_t t
    cdef Py_ssize_t row = size % ROWS
    for t in range(n_steps):
        squares[t] = splat(0)
    if row == 1:
        add_squares(layout, form, size, 0, 1, residuals, pitch, n_steps, squares)
    elif row == 2:
        add_squares(layout, form, size, 0, 2, residuals, pitch, n_steps, squares)
    elif row == 3:
        add_squares(layout, form, size, 0, 3, residuals, pitch, n_steps, squares)
    while row < size:
        add_squares(layout, form, size, row, ROWS, residuals, pitch, n_steps, squares)
        row += ROWS


cdef inline vd log_density_at(vd constant, vd square) noexcept nogil:
    return vmax(vfma(splat(-0.5), square, constant), splat(-INFINITY))  # an infinite observation gives NaN
