from hmmcore.base.simd cimport vd
from hmmcore.engine.recursion cimport Work
from hmmcore.tangent cimport Tangent


cdef struct LaneDerivative:
    # As a Derivative, but each vector holds one number of every piece.
    vd* log_slopes  # [state][parameter]
    vd* largest_scores  # [parameter]: in magnitude, so far
    vd* emission_slopes
    double* own_slopes  # [piece]: the same, as Emission.slopes gives them
    double* observed  # one piece's row
    vd* staged_derivatives  # [step][state][parameter]: W
    vd* staged_scores  # [step][parameter]
    double* discarded
    Py_ssize_t size  # of all these, in doubles

cdef bint may_share_lanes(Tangent recursion) noexcept
cdef LaneDerivative lane_derivative(Tangent recursion, double* room) noexcept nogil
cdef void record_by_lane(Tangent recursion, Work* work, double* derivatives, double* scores) noexcept nogil
