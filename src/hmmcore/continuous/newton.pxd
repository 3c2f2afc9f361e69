from hmmcore.continuous.costs cimport Chain, Noise
from hmmcore.continuous.paths cimport Outcome
from hmmcore.base.threads cimport Tasks


# The states just outside a stretch. The first step starts from `before` and costs chain.first.
cdef struct Surroundings:
    double before
    double after
    Noise last  # the cost of the step to `after`, flat if the path ends freely


cdef Outcome minimise(
    const Chain* chain, const Surroundings* ends, const double* y, Py_ssize_t n, double* x, Tasks tasks, int worker
) noexcept nogil
