# Operations on one probability vector. Where there is a `stride`, its entries lie that many doubles apart.


cdef inline void blend_counts(Py_ssize_t size, Py_ssize_t stride, const double* counts, double prior_count,
                              const double* law, double* out) noexcept nogil:
    """The M-step, as if there had also been `prior_count` draws typical of `law`. `out` may be `law`."""
    cdef Py_ssize_t i
    cdef double total = prior_count
    for i in range(size):
        total += counts[i * stride]
    for i in range(size):
        out[i * stride] = (counts[i * stride] + prior_count * law[i * stride]) / total


cdef inline void renormalise(Py_ssize_t size, Py_ssize_t stride, const double* is_free, double* law) noexcept nogil:
    """Scale the free entries to fill what the others leave."""
    cdef double free = 0
    cdef double room = 1
    cdef Py_ssize_t i
    for i in range(size):
        if is_free[i * stride]:
            free += law[i * stride]
        else:
            room -= law[i * stride]
    for i in range(size):
        if is_free[i * stride] and room > 0:
            law[i * stride] *= room / free


cdef inline void hold_floors(Py_ssize_t size, const double* is_free, const double* floors, double* law) noexcept nogil:
    """Normalise a law with no free entry below its floor. On the M-step's law, that is the constrained maximum."""
    cdef double above, room
    cdef bint has_sunk = True
    cdef Py_ssize_t i
    while has_sunk:
        above = 0
        room = 1
        has_sunk = False
        for i in range(size):
            if is_free[i] and law[i] > floors[i]:
                above += law[i]
            else:
                room -= law[i]
        for i in range(size):
            if is_free[i] and law[i] > floors[i] and room > 0:
                law[i] = max(law[i] * (room / above), floors[i])
                has_sunk |= law[i] == floors[i]


cdef inline int drawn(Py_ssize_t size, Py_ssize_t stride, const double* law, double uniform) noexcept nogil:
    """The outcome that a uniform number picks: never one of probability zero, even if rounding leaves the sum short."""
    cdef int i
    cdef int chosen = 0
    for i in range(size):
        chosen = i if law[i * stride] > 0 and uniform >= 0 else chosen
        uniform -= law[i * stride]
    return chosen
