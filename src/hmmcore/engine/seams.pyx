"""Pieces of one sequence, proved to fit.

At each seam a piece's vectors are compared with those of the piece next to it, and where they differ it is run again
from the true ones. How a piece got its first vectors is therefore only a matter of speed.
"""

from libc.math cimport INFINITY
from libc.string cimport memcpy

from hmmcore.base.arrays cimport zeros
from hmmcore.base.simd cimport add_compensated, lane, splat, vd
from hmmcore.engine.pieces cimport (
    ABSENT,
    FIRST_IN,
    FIRST_OUT,
    N_SEAMS,
    SECOND_IN,
    SECOND_OUT,
    Edge,
    LogProb,
    given,
    has_second_pass,
    log_prob_of,
    new_piece,
    no_second_pass,
    value_of,
)
from hmmcore.engine.scheduler cimport add_to, run_alone


cdef class Partition:
    """Consecutive pieces that cover `whole`."""

    cdef double* seam(self, Py_ssize_t index, Seam which) noexcept nogil:
        return self.pieces[index].seams + <int>which * 2 * self.recursion.n_states

    cdef bint first_pass_fits(self, Py_ssize_t index) noexcept nogil:
        """Whether a piece began with the vector that the one before it ended with."""
        return index == 0 or self.recursion.first_passes_agree(
            self.seam(index - 1, FIRST_OUT), self.seam(index, FIRST_IN))

    cdef bint second_pass_fits(self, Py_ssize_t index) noexcept nogil:
        if index == self.count - 1 or self.whole.closing.mark == ABSENT:
            return True
        if self.kind == CONNECTED and not self.recursion.maximises:
            return True
        return self.pieces[index].closing.mark != ABSENT and self.recursion.second_passes_agree(
            self.seam(index, SECOND_IN), self.seam(index + 1, SECOND_OUT), self.seam(index, FIRST_OUT))

    cdef Py_ssize_t count_misfits(self) noexcept nogil:
        cdef Py_ssize_t index, misfits = 0
        for index in range(self.count):
            misfits += not (self.first_pass_fits(index) and self.second_pass_fits(index))
        return misfits

    cdef int run_from_truth(self, Py_ssize_t index) except -1:
        cdef Piece* piece = self.pieces + index
        cdef Buffer statistics
        if index > 0:
            piece.entry = given(self.seam(index - 1, FIRST_OUT))
        piece.burn_in, piece.log_prob = 0, log_prob_of(0)
        self.repaired[index] = True
        if self.kind != WAVES:
            return run_alone(self.recursion, piece, self.statistics if self.kind == SERIAL else NULL)
        if self.statistics == NULL:
            return self.solve(self.recursion, piece, NULL, self.workers)
        self.wave_statistics[index] = statistics = zeros(self.recursion.n_statistics)
        return self.solve(self.recursion, piece, statistics.data, self.workers)

    cdef int join(self) except -1:
        """Run every piece that has not run, or does not fit, and give `whole` the result."""
        cdef Py_ssize_t index, last = self.count - 1, size = 2 * self.recursion.n_states
        cdef Buffer statistics
        cdef int seam
        for index in range(self.count):
            if self.kind in (WAVES, SERIAL) or self.kind == SPECULATED and not self.first_pass_fits(index):
                self.run_from_truth(index)
            if value_of(self.pieces[index].log_prob) == -INFINITY:
                self.whole.log_prob.total = -INFINITY
                return 0
        for index in reversed(range(last)):
            if not self.second_pass_fits(index):
                self.pieces[index].closing, self.pieces[index].look_ahead = given(self.seam(index + 1, SECOND_OUT)), 0
                self.run_from_truth(index)

        cdef vd total = splat(0), error = splat(0)
        for index in range(self.count):
            add_compensated(&total, &error, splat(value_of(self.pieces[index].log_prob)))
        self.whole.log_prob = LogProb(lane(total, 0), lane(error, 0), 1, 0)
        if self.whole.seams != NULL:
            for seam in range(<int>N_SEAMS):
                index = 0 if seam == FIRST_IN or seam == SECOND_OUT else last
                memcpy(self.whole.seams + seam * size, self.seam(index, <Seam>seam), size * sizeof(double))
        if self.kind == WAVES and self.statistics != NULL:
            for statistics in self.wave_statistics:
                add_to(self.statistics, statistics.data, self.recursion.n_statistics)
        return 0


cdef Partition cut(Recursion recursion, Piece* whole, Py_ssize_t length, Kind kind, double* statistics, int workers):
    """Pieces of the given length, but for the last, which ends as `whole` does. If CONNECTED, it is one step."""
    cdef Partition parts = Partition.__new__(Partition)
    cdef Py_ssize_t index, covered = whole.length - (kind == CONNECTED)
    cdef Py_ssize_t count = (covered + length - 1) // length + (kind == CONNECTED)
    cdef Py_ssize_t seams = N_SEAMS * 2 * recursion.n_states
    cdef Edge closing = recursion.guessed_closing if kind != SERIAL and has_second_pass(whole) else no_second_pass()
    parts.recursion, parts.whole, parts.count, parts.kind = recursion, whole, count, kind
    parts.statistics, parts.workers = statistics, workers
    parts.wave_statistics = [None] * count if kind == WAVES else None
    parts.storage = zeros(count * (seams + <Py_ssize_t>(sizeof(Piece) // sizeof(double)) + 2))
    parts.pieces = <Piece*>(parts.storage.data + count * seams)
    parts.repaired = <char*>(parts.pieces + count)
    for index in range(count):
        parts.pieces[index] = new_piece(whole.start + min(index * length, covered), min(length, covered - index * length),
                                        whole.entry, parts.storage.data + index * seams)
        parts.pieces[index].closing = closing
    if kind == CONNECTED:
        parts.pieces[count - 1].length = 1
    parts.pieces[count - 1].closing = whole.closing
    return parts
