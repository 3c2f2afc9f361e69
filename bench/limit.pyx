# cython: language_level=3
"""The arithmetic of the filter and of Viterbi on registers alone. targets.py compiles it for the running processor."""

cdef extern from "simd.h" nogil:
    ctypedef double vd
    enum: LANES
    vd splat(double x)
    double lane(vd x, int index)
    vd sum_lanes(vd x)
    vd add_beside(vd a, vd b)
    vd vmax(vd a, vd b)
    vd vfma(vd a, vd b, vd c)

cdef enum:
    CHAINS = 12  # enough to hide the latency, and few enough for sixteen registers


cdef inline vd spun(bint maximises, long repeats, vd left, vd right) noexcept nogil:
    """Each kind of loop gets its own copy of the totals, since GCC would keep shared ones in memory."""
    cdef vd totals[CHAINS]
    cdef long _
    cdef int k
    for k in range(CHAINS):
        totals[k] = left * splat(k)
    for _ in range(repeats):
        for k in range(CHAINS):
            totals[k] = vmax(add_beside(totals[k], left), right) if maximises else vfma(totals[k], left, right)
    for k in range(1, CHAINS):
        totals[0] = totals[0] + totals[k]
    return totals[0]


def spin(bint maximises, long repeats, double a, double b):
    """The number of lane operations done, and a result that depends on all of them."""
    cdef double result
    with nogil:
        if maximises:
            result = lane(sum_lanes(spun(True, repeats, splat(a), splat(b))), 0)
        else:
            result = lane(sum_lanes(spun(False, repeats, splat(a), splat(b))), 0)
    return repeats * CHAINS * LANES * (2 if maximises else 1), result
