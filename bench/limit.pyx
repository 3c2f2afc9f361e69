# cython: language_level=3
"""The arithmetic of the filter and of Viterbi on registers alone. targets.py compiles it for the running processor."""

cdef extern from "simd.h" nogil:
    ctypedef double vd
    enum: LANES
    vd splat(double x)
    double lane(vd x, int index)
    vd vmax(vd a, vd b)
    vd vfma(vd a, vd b, vd c)

cdef enum:
    CHAINS = 12  # enough to hide the latency, and few enough for sixteen registers


def spin(bint maximises, long repeats, double a, double b):
    """The number of lane operations done, and a result that depends on all of them."""
    cdef vd totals[CHAINS]
    cdef vd left = splat(a), right = splat(b)
    cdef double result = 0
    cdef long _
    cdef int k
    with nogil:
        for k in range(CHAINS):
            totals[k] = splat(a * k)
        if maximises:
            for _ in range(repeats):
                for k in range(CHAINS):
                    totals[k] = vmax(totals[k] + left, right)
        else:
            for _ in range(repeats):
                for k in range(CHAINS):
                    totals[k] = vfma(totals[k], left, right)
        for k in range(CHAINS):
            totals[0] = totals[0] + totals[k]
        for k in range(LANES):
            result += lane(totals[0], k)
    return repeats * CHAINS * LANES * (2 if maximises else 1), result
