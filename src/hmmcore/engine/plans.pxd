from hmmcore.engine.pieces cimport Piece
from hmmcore.engine.recursion cimport Recursion


cdef enum Plan:
    BATCH  # whole, among other sequences
    WAVES  # in long runs, each of which gets a plan of its own
    OVERLAP  # in pieces that start early from a guess
    EPSILON  # the same, on a chain that has been made to forget
    MEETING  # a relay from each end to the middle, for the likelihood alone
    MATRICES  # in pieces whose seams come from the matrix that each amounts to
    RELAYS  # in pieces whose seams come from one vector carried along the sequence, and one carried back
    CHECKPOINTS  # step by step, with the first pass run again for each piece on the way back
    SERIAL  # step by step
    UNFORCED

cdef bint leaves_batch(Recursion recursion, Py_ssize_t length, Py_ssize_t total) noexcept
cdef int note(Plan plan) except -1
cdef int solve(Recursion recursion, Piece* whole, double* statistics, int workers) except -1
