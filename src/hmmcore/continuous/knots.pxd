from libc.math cimport INFINITY

from hmmcore.continuous.costs cimport Chain
from hmmcore.base.threads cimport Tasks


cdef struct Knot:
    double position
    double force

cdef struct Interval:
    double low
    double high

# A knot stands at x = origin + scale position, where the derivative is (force + gain position + shift) / scale.
cdef struct Frame:
    double origin
    double scale
    double gain
    double shift
    double age  # steps since the frame was applied to the knots
    Interval ends  # the derivative at the outermost knots, free of rounding
    double outer_slope  # its slope beyond them, which only a normal prior leaves

cdef struct Curve:
    Frame frame
    Knot* first
    Knot* last
    Knot* buffer
    Py_ssize_t capacity
    double a
    double limit  # the slope of a step's cost
    double width  # half the range over which an observation's force goes from -1 to 1; infinite for normal noise


cdef double step_limit(const Chain* chain) noexcept nogil
cdef bint start_curve(Curve* curve, const Chain* chain) noexcept nogil
cdef void restart_curve(Curve* curve, double force) noexcept nogil
cdef bint advance(
    Curve* curve, const double* y, Py_ssize_t n, Interval* intervals, Tasks tasks, int worker
) noexcept nogil
cdef double next_state(const Curve* curve) noexcept nogil
cdef Py_ssize_t count_settled(double a, const Interval* intervals, Py_ssize_t n, double* state) noexcept nogil
cdef void trace_back(double a, const Interval* intervals, Py_ssize_t n, double following, double* x) noexcept nogil


cdef inline Py_ssize_t knots_visited(const Curve* curve) noexcept nogil:
    """By each step. Normal observations visit only those that they drop."""
    return curve.last - curve.first if curve.width < INFINITY else 0
