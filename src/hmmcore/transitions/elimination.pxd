# Grassmann, Taksar and Heyman's elimination, on an irreducible chain's matrix whose rows lie `pitch` apart. It never
# subtracts, so each result is accurate however rare the switches are.


cdef inline double censor(double* q, Py_ssize_t pitch, Py_ssize_t last) noexcept nogil:
    """Make the states before `last` a chain of their own. Returns its outflow, and its row says where that goes."""
    cdef double* leaving = q + last * pitch
    cdef double outflow = 0
    cdef double weight
    cdef Py_ssize_t i, j
    for j in range(last):
        outflow += leaving[j]
    for j in range(last):
        leaving[j] = leaving[j] / outflow if outflow > 0 else 0
    for i in range(last):
        weight = q[i * pitch + last]
        if weight > 0:
            for j in range(last):
                q[i * pitch + j] += weight * leaving[j]
    return outflow


cdef inline void readmit(const double* q, Py_ssize_t pitch, Py_ssize_t last, double outflow,
                         double* law) noexcept nogil:
    """Extend the stationary law of the states before `last` to it. It stays normalised, so nothing can overflow."""
    cdef double inflow = 0
    cdef Py_ssize_t i
    for i in range(last):
        inflow += law[i] * q[i * pitch + last]
    law[last] = 0
    if inflow > 0:
        for i in range(last):
            law[i] *= outflow / (inflow + outflow)
        law[last] = inflow / (inflow + outflow)
