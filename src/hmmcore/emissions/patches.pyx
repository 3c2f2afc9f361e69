"""Log-densities that the caller supplies for some rows of an autoregression: those of its gap steps.

Such a row is *marked*: it begins with NaN and then its slot in the table, so to the family itself it is missing.
"""

from libc.math cimport NAN, isnan
from libc.stdint cimport int64_t

from hmmcore.emissions.base cimport Emission
from hmmcore.base.scratch cimport Scratch, claim, release
from hmmcore.base.layout cimport n_pieces
from hmmcore.base.simd cimport LANES


cdef class Patches:
    """Patches(log_densities, weights=None, slopes=None), with a row for each slot and a column for each state.

    The family's statistics leave marked rows out, but `weights` receives their posterior. `slopes` is for
    hmmcore.tangent. Its last axis runs over Q, the family's rows of parameters, and the log of the initial law.
    """

    def __init__(self, log_densities, weights=None, slopes=None):
        self.log_densities = log_densities
        self.weights = weights
        self.slopes = slopes
        if any([table is not None and table.shape[:2] != log_densities.shape for table in (weights, slopes)]):
            raise ValueError("the weights and slopes must match the log-densities")

    cdef Py_ssize_t slot_of(self, const double* row, Py_ssize_t stride) noexcept nogil:
        """-1 if the row is not marked."""
        if isnan(row[0]) and 0 <= row[stride] < self.log_densities.shape[0]:
            return <Py_ssize_t>row[stride]
        return -1

    cdef void apply(self, Block block, vd* out) noexcept nogil:
        cdef Py_ssize_t t, piece, i, slot
        cdef Py_ssize_t pieces = n_pieces(block.layout)
        cdef Py_ssize_t n = min(<Py_ssize_t>block.layout.n_states, self.log_densities.shape[1])
        for t in range(block.n_steps):
            for piece in range(pieces):
                slot = self.slot_of(block.observed + t * block.n_columns * pieces + piece, pieces)
                if slot >= 0:
                    for i in range(n):
                        (<double*>(out + t * block.layout.stride))[i * pieces + piece] = self.log_densities[slot, i]

    cdef void record(self, Block block, const vd* weights, double* statistics) noexcept nogil:
        """A piece that is run again overwrites its weights, and a lane that only looks past its piece has none."""
        cdef Py_ssize_t t, piece, i, slot
        cdef Py_ssize_t pieces = n_pieces(block.layout)
        cdef Py_ssize_t n = min(<Py_ssize_t>block.layout.n_states, self.log_densities.shape[1])
        cdef const double* row
        cdef double total
        if self.weights is None:
            return
        for t in range(block.n_steps):
            for piece in range(pieces):
                slot = self.slot_of(block.observed + t * block.n_columns * pieces + piece, pieces)
                if slot < 0:
                    continue
                row = <const double*>(weights + t * block.layout.stride) + piece
                total = 0
                for i in range(n):
                    total += row[i * pieces]
                if total > 0:
                    for i in range(n):
                        self.weights[slot, i] = row[i * pieces]


cdef class Marking(Emission):
    """Marking(family, rows, steps): marks the rows numbered `steps` as they are read, so that none is copied whole.

    The observations are row numbers. It serves the filter, the smoother and Viterbi.
    """

    cdef Emission family
    cdef const double[:, :] rows
    cdef const int64_t[::1] steps

    def __init__(self, Emission family not None, rows, steps):
        self.family = family
        self.rows = rows
        self.steps = steps
        self.stand_for(family)
        self.n_columns = 1
        self.cost = family.cost + 0.5
        if not 2 <= rows.shape[1] == family.n_columns or (steps[1:] <= steps[:len(steps) - 1]).any():
            raise ValueError("the rows must be the family's, and the steps in order")

    cdef Py_ssize_t first_slot(self, Py_ssize_t row) noexcept nogil:
        """Of the first of the steps at or after a row."""
        cdef Py_ssize_t middle
        cdef Py_ssize_t low = 0
        cdef Py_ssize_t high = self.steps.shape[0]
        while low < high:
            middle = (low + high) // 2
            if self.steps[middle] >= row:
                high = middle
            else:
                low = middle + 1
        return low

    cdef Block staged(self, Block block, Scratch* scratch) noexcept nogil:
        """The block with rows in place of their numbers, which are consecutive in each piece and NaN in an idle one."""
        cdef Py_ssize_t piece, t, column, first, slot
        cdef Py_ssize_t pieces = n_pieces(block.layout)
        cdef Py_ssize_t n_columns = self.rows.shape[1]
        cdef Py_ssize_t pitch = n_columns * pieces
        cdef double* staging = <double*>claim(scratch, block.n_steps * pitch // LANES + 1)
        for piece in range(pieces):
            if not 0 <= block.observed[piece] <= self.rows.shape[0] - block.n_steps:
                for t in range(block.n_steps * n_columns):
                    staging[t * pieces + piece] = NAN
                continue
            first = <Py_ssize_t>block.observed[piece]
            for column in range(n_columns):
                for t in range(block.n_steps):
                    staging[t * pitch + column * pieces + piece] = self.rows[first + t, column]
            slot = self.first_slot(first)
            while slot < self.steps.shape[0] and self.steps[slot] < first + block.n_steps:
                t = self.steps[slot] - first
                staging[t * pitch + piece] = NAN
                staging[t * pitch + pieces + piece] = slot
                slot += 1
        block.observed = staging
        block.n_columns = n_columns
        return block

    cdef void log_density(self, Block block, vd* out) noexcept nogil:
        cdef Scratch scratch
        self.family.log_density(self.staged(block, &scratch), out)
        release(&scratch)

    cdef void accumulate(self, Block block, const vd* weights, double* statistics) noexcept nogil:
        cdef Scratch scratch
        self.family.accumulate(self.staged(block, &scratch), weights, statistics)
        release(&scratch)
