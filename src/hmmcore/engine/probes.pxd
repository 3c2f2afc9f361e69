from hmmcore.engine.pieces cimport Piece
from hmmcore.engine.recursion cimport Recursion


cdef Py_ssize_t measure_overlap(Recursion recursion, const Piece* whole) except -1
