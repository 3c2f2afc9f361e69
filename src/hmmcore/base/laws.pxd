# Operations on one probability vector, whose entries lie `stride` doubles apart.


cdef inline void blend_counts(Py_ssize_t size, Py_ssize_t stride, const double* counts, double prior_count,
                              const double* law, double* out) noexcept nogil:
    """The M-step, as if there had also been `prior_count` draws typical of `law`. `out` may be `law`."""
    cdef Py_ssize_t i
    cdef double total = prior_count
    for i in range(size):
        total += counts[i * stride]
    for i in range(size):
        out[i * stride] = (counts[i * stride] + prior_count * law[i * stride]) / total


cdef inline int drawn(const double* law, int size, double uniform) noexcept nogil:
    """The outcome that a uniform number picks: never one of probability zero, even if rounding leaves the sum short."""
    cdef int i, chosen = 0
    for i in range(size):
        chosen = i if law[i] > 0 and uniform >= 0 else chosen
        uniform -= law[i]
    return chosen
