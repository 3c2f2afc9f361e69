from hmmcore.engine.pieces cimport Piece
from hmmcore.engine.recursion cimport Recursion


cdef bint repays_transfer(Recursion recursion, Py_ssize_t length) noexcept nogil
cdef double transfer_cost(Recursion recursion) noexcept nogil
cdef bint connect(Recursion recursion, Piece* pieces, Py_ssize_t count, double* log_scale, int workers) except -1
cdef bint meet(Recursion recursion, Piece* whole, int workers) except -1
