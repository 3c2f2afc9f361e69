"""Guess, verify, repair: pieces of one sequence, proved to fit.

At each seam a piece's vectors are compared with those of the piece next to it, and where they differ it is run again
from the true ones. How a piece got its first vectors is therefore only a matter of speed.
"""

from libc.math cimport INFINITY
from libc.string cimport memcpy

from hmmcore.base.arrays cimport zeros
from hmmcore.engine.pieces cimport (
    FIRST_IN,
    FIRST_OUT,
    SECOND_IN,
    SECOND_OUT,
    add_log,
    given,
    has_second_pass,
    log_prob_of,
    new_piece,
    pieces_size,
    seam_of,
    seams_size,
    value_of,
)
from hmmcore.engine.scheduler cimport run_alone


cdef class Partition:
    """Consecutive pieces that cover `whole`. The caller runs them, and then joins them.

    A subclass whose pieces have not been run yet says that none fits.
    """

    cdef int allocate(self, Recursion recursion, Piece* whole, Py_ssize_t count, Py_ssize_t n_extra) except -1:
        """Make pieces that have yet to be placed, each with `n_extra` doubles after its seams.

        All have the entry of `whole`. The last has its closing, and the others a guessed one if it has any.
        """
        cdef Py_ssize_t index
        cdef Py_ssize_t room = seams_size(recursion.n_carried) + n_extra
        self.recursion = recursion
        self.whole = whole
        self.count = count
        self.storage = zeros(count * room + pieces_size(count) + count // <Py_ssize_t>sizeof(double) + 1)
        self.pieces = <Piece*>(self.storage.data + count * room)
        self.repaired = <char*>(self.pieces + count)
        for index in range(count):
            self.pieces[index] = new_piece(whole.start, 0, whole.entry, self.storage.data + index * room)
            if has_second_pass(whole):
                self.pieces[index].closing = recursion.guessed_closing
        self.pieces[count - 1].closing = whole.closing
        return 0

    cdef void place(self, Py_ssize_t index, Py_ssize_t first, Py_ssize_t end) noexcept:
        """Give a piece the steps from `first` to end - 1, counted from the start of `whole`."""
        self.pieces[index].start = self.whole.start + first
        self.pieces[index].length = end - first

    cdef int cut(self, Recursion recursion, Piece* whole, Py_ssize_t length) except -1:
        """Make pieces of the given length, but for the last, which ends as `whole` does."""
        cdef Py_ssize_t index
        self.allocate(recursion, whole, (whole.length + length - 1) // length, 0)
        for index in range(self.count):
            self.place(index, index * length, min((index + 1) * length, whole.length))
        return 0

    cdef double* seam(self, Py_ssize_t index, Seam which) noexcept:
        return seam_of(self.pieces + index, which, self.recursion.n_carried)

    cdef void guess_entries(self, Py_ssize_t burn_in) noexcept:
        """Have every piece but the first start this many steps early, from a guess."""
        cdef Py_ssize_t index
        for index in range(1, self.count):
            self.pieces[index].entry = self.recursion.guessed_entry
            self.pieces[index].burn_in = burn_in

    cdef bint first_pass_fits(self, Py_ssize_t index) noexcept:
        """Whether a piece began with the vector that the one before it ended with."""
        if index == 0:
            return True
        return self.recursion.first_passes_agree(self.seam(index - 1, FIRST_OUT), self.seam(index, FIRST_IN))

    cdef bint second_pass_fits(self, Py_ssize_t index) noexcept:
        """Whether a piece's second pass came in with the vector that the next piece's went out with."""
        if index == self.count - 1 or not has_second_pass(self.whole):
            return True
        if not has_second_pass(self.pieces + index):
            return False
        return self.recursion.second_passes_agree(self.seam(index, SECOND_IN), self.seam(index + 1, SECOND_OUT),
                                                  self.seam(index, FIRST_OUT))

    cdef int run(self, Py_ssize_t index) except -1:
        """Run one piece, whose entry is true."""
        return run_alone(self.recursion, self.pieces + index, NULL)

    cdef Py_ssize_t count_misfits(self) noexcept:
        cdef Py_ssize_t index
        cdef Py_ssize_t misfits = 0
        for index in range(self.count):
            if not (self.first_pass_fits(index) and self.second_pass_fits(index)):
                misfits += 1
        return misfits

    cdef int repair(self, Py_ssize_t index) except -1:
        """Run a piece from the vector that the one before it ended with."""
        cdef Piece* piece = self.pieces + index
        if index > 0:
            piece.entry = given(self.seam(index - 1, FIRST_OUT))
        piece.burn_in = 0
        piece.log_prob = log_prob_of(0)
        self.repaired[index] = True
        return self.run(index)

    cdef bint join(self) except -1:
        """Repair every piece that does not fit, and give `whole` the result.

        False if the first pass finds the data impossible, and then the later pieces are left as they are.
        """
        cdef Py_ssize_t index
        cdef Py_ssize_t last = self.count - 1
        for index in range(self.count):
            if not self.first_pass_fits(index):
                self.repair(index)
            if value_of(self.pieces[index].log_prob) == -INFINITY:
                self.whole.log_prob.total = -INFINITY
                return False
        for index in reversed(range(last)):
            if not self.second_pass_fits(index):
                self.pieces[index].closing = given(self.seam(index + 1, SECOND_OUT))
                self.pieces[index].look_ahead = 0
                self.repair(index)

        self.whole.log_prob = log_prob_of(0)
        for index in range(self.count):
            add_log(&self.whole.log_prob, value_of(self.pieces[index].log_prob))
        if self.whole.seams != NULL:
            hand_up(self, 0, FIRST_IN)
            hand_up(self, last, FIRST_OUT)
            hand_up(self, last, SECOND_IN)
            hand_up(self, 0, SECOND_OUT)
        return True


cdef void hand_up(Partition partition, Py_ssize_t index, Seam which) noexcept:
    """Copy one of a piece's seams to the same seam of the whole."""
    cdef Py_ssize_t n = partition.recursion.n_carried
    memcpy(seam_of(partition.whole, which, n), partition.seam(index, which), 2 * n * sizeof(double))
