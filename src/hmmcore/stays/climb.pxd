from hmmcore.base.simd cimport vd
from hmmcore.engine.recursion cimport Work
from hmmcore.stays.scores cimport Scores


cdef enum:
    # The lengths of stays that are not in a cell.
    IN_TAIL = 0
    TO_THE_END = -1

cdef struct Choices:
    # For one step, and in each state, about the best stay that begins there.
    double* scores  # of the rest of the sequence
    double* lengths  # plus a half if a stay that is in the tail here has as many steps left as the longest cell
    double* log_densities

cdef class Climb(Scores):
    cdef const double[:, ::1] arrivals  # the jumps into each state, with their flags, as padded rows
    cdef const double[:, ::1] exits  # each state's chances, with -inf for LEAP entries on either side of the window
    cdef const double[:, ::1] young_exits, young_arrivals  # padded rows, for a stay's first LEAP steps
    cdef const double[:, ::1] of_tails  # two padded rows: the ratios, and the chances of an exit
    cdef Py_ssize_t youngest_exit, youngest_arrival  # the first such rows that are not all -inf
    cdef Py_ssize_t rows_at, choices_at  # in work.own

    cdef Py_ssize_t take_leap(self, Work* work, Py_ssize_t n_left) noexcept nogil


cdef inline Choices choices_of(Climb climb, const Work* work, Py_ssize_t step) noexcept nogil:
    """Saved at this step of the first pass. They are not padded, so that long sequences of few states stay in cache."""
    cdef double* first = work.own + climb.choices_at + 3 * climb.n_states * step
    return Choices(first, first + climb.n_states, first + 2 * climb.n_states)
