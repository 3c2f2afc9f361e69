from hmmcore.engine.recursion cimport Recursion


cdef enum:
    SHORTEST_PROBE = 8  # steps
    FEW_PROBES = 8
    MANY_PROBES = 32

# Many sequences.
cdef bint is_better_alone(Recursion recursion, Py_ssize_t length, Py_ssize_t total) noexcept nogil
cdef bint is_better_by_lane(Recursion recursion, Py_ssize_t longest, Py_ssize_t total) noexcept nogil

# Sizes.
cdef Py_ssize_t longest_wave(Recursion recursion) noexcept nogil
cdef Py_ssize_t longest_saved(Recursion recursion) noexcept nogil
cdef Py_ssize_t piece_length(Recursion recursion, Py_ssize_t total, Py_ssize_t overlap) noexcept nogil
cdef double work_by_lane(Recursion recursion, Py_ssize_t length) noexcept nogil

# Overlapping pieces.
cdef int probes_at_once(Recursion recursion) noexcept nogil
cdef int count_probes(Recursion recursion, Py_ssize_t length) noexcept nogil
cdef Py_ssize_t longest_probe(Recursion recursion, Py_ssize_t length) noexcept nogil
cdef Py_ssize_t overlap_foreseen(Recursion recursion, Py_ssize_t length, double needed) noexcept nogil
cdef Py_ssize_t length_by_state(Recursion recursion, Py_ssize_t total, Py_ssize_t overlap) noexcept nogil
cdef bint is_better_met(Recursion recursion, Py_ssize_t length, Py_ssize_t overlap) noexcept nogil
cdef Py_ssize_t generous_overlap(Py_ssize_t overlap, Py_ssize_t length) noexcept nogil
cdef Py_ssize_t next_overlap(Recursion recursion, Py_ssize_t length, Py_ssize_t overlap, double rate,
                             double previous_rate) noexcept nogil
cdef bint repays_repairs(Recursion recursion, Py_ssize_t length, double rate) noexcept nogil
cdef bint keeps_classes_apart(Recursion recursion, Py_ssize_t length) except -1
cdef bint repays_epsilon(Recursion recursion, Py_ssize_t length, bint has_classes) noexcept nogil

# Pieces whose seams are computed.
cdef double matrix_cost(Recursion recursion) noexcept nogil
cdef double relay_cost(Recursion recursion) noexcept nogil
cdef bint repays_transfer(Recursion recursion, Py_ssize_t length) noexcept nogil
cdef bint repays_meeting(Recursion recursion, Py_ssize_t length) noexcept nogil
cdef bint repays_matrices(Recursion recursion) noexcept nogil
cdef bint connects_by_lane(Recursion recursion) noexcept nogil
cdef Py_ssize_t connected_length(Recursion recursion, Py_ssize_t total) noexcept nogil
