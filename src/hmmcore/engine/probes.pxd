from hmmcore.engine.pieces cimport Piece
from hmmcore.engine.recursion cimport Recursion


cdef enum:
    SHORTEST_PROBE = 8
    MOST_IN_LANES = 64  # states of a chain that may not forget: with more, a wide trail in lanes leaves the cache

cdef Py_ssize_t longest_overlap(Recursion recursion, Py_ssize_t length) noexcept nogil
cdef Py_ssize_t measure_overlap(Recursion recursion, const Piece* whole) except -1
