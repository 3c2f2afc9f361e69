"""A caller's scores, read in place as the rows that the recursions expect: concatenated, with a double for each state.

The initial and final weights are added to each sequence's first and last rows as they are read. So the recursions and
their plans need know nothing of them, nor of padding or shared columns.
"""

from cpython.buffer cimport PyBUF_SIMPLE, PyBUF_STRIDED_RO, PyBuffer_Release, PyObject_GetBuffer
from cython cimport floating
from libc.math cimport INFINITY

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.layout cimport Layout, largest
from hmmcore.base.simd cimport vd
from hmmcore.base.tables cimport on_grid
from hmmcore.emissions.base cimport Block
from hmmcore.emissions.precomputed cimport Precomputed


cdef void* memory_of(array) except? NULL:
    """Of a C-ordered array, which the caller keeps alive. A memoryview would cost a tenth of a short alignment."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_SIMPLE)
    cdef void* memory = view.buf
    PyBuffer_Release(&view)
    return memory


cdef inline void copy_row(const floating* row, Py_ssize_t stride, Columns columns, double* out) noexcept nogil:
    cdef Py_ssize_t i
    if columns.indices != NULL:
        for i in range(columns.count):
            out[i] = row[columns.indices[i] * stride]
    elif stride == 1:
        for i in range(columns.count):
            out[i] = row[i]
    else:
        for i in range(columns.count):
            out[i] = row[i * stride]


cdef inline void add_row(const double* weights, Py_ssize_t count, double* row) noexcept nogil:
    cdef Py_ssize_t i
    if weights != NULL:
        for i in range(count):
            row[i] += weights[i]


cdef class Scores(Series):
    """Scores(values, offsets, takes_missing), of native, aligned floats. The caller has checked every argument.

    `values` is (T, V); or padded, (B, T, V); or a list of C-ordered (T, V) of one type. `offsets` bound the sequences
    among the concatenated steps, with None for one. If it `takes_missing`, a row of NaN reads as zeros.
    """

    def __init__(self, values, offsets, bint takes_missing):
        cdef bint is_list = type(values) is list
        PyObject_GetBuffer(values[0] if is_list else values, &self.view, PyBUF_STRIDED_RO)
        self.array = values
        self.takes_missing = takes_missing
        self.n_columns = self.n_given = self.view.shape[self.view.ndim - 1]
        self.column_stride = self.view.itemsize if is_list else self.view.strides[self.view.ndim - 1]
        self.row_stride = self.n_given * self.column_stride if is_list else self.view.strides[self.view.ndim - 2]
        self.columns = Columns(count=self.n_given, indices=NULL)
        self.contiguous = (self.view.itemsize == self.column_stride == sizeof(double)
                           and self.row_stride == self.n_given * self.column_stride)
        self.owners = [offsets]
        if offsets is None:
            self.only_bounds[1] = self.view.shape[0]
            self.only_first_row = <const char*>self.view.buf
            self.bounds = self.only_bounds
            self.first_rows = &self.only_first_row
            self.n_sequences = 1
        else:
            self.find_sequences(values, offsets)
        self.length = self.bounds[self.n_sequences]

    cdef int find_sequences(self, values, offsets) except -1:
        cdef Py_ssize_t sequence, place
        cdef Buffer first_rows = zeros(len(offsets))
        self.owners.append(first_rows)
        self.first_rows = <const char**>first_rows.data
        self.bounds = <const int64_t*>memory_of(offsets)
        self.n_sequences = len(offsets) - 1
        for sequence in range(self.n_sequences):
            if type(values) is list:
                self.first_rows[sequence] = <const char*>memory_of(values[sequence])
            else:
                place = sequence if self.view.ndim == 3 else self.bounds[sequence]
                self.first_rows[sequence] = <const char*>self.view.buf + place * self.view.strides[0]
        return 0

    def pick(self, const int32_t[::1] columns not None):
        """Read these columns, one for each state."""
        self.owners.append(columns)
        self.columns = Columns(count=columns.shape[0], indices=&columns[0])
        self.n_columns = columns.shape[0]
        self.contiguous = False

    def reverse(self):
        """Read each sequence from its last row to its first."""
        cdef Py_ssize_t sequence
        for sequence in range(self.n_sequences):
            self.first_rows[sequence] = row_at(self, sequence, max(length_of(self, sequence) - 1, 0))
        self.row_stride = -self.row_stride
        self.contiguous = False

    def add_ends(self, const double[::1] initial, const double[::1] final):
        """Add these log-weights, either of which may be None, to the first and the last row of each sequence."""
        self.owners += initial, final
        self.initial = NULL if initial is None else <double*>&initial[0]
        self.final = NULL if final is None else <double*>&final[0]

    def keep_to(self, const int32_t[::1] known_states not None):
        """Rule out the other states at each of the concatenated steps where this is not -1."""
        self.owners.append(known_states)
        self.known_states = &known_states[0]

    def share_out(self, const double[::1] shares):
        """Multiply each sequence's expected transitions by its share, or by one for None. Zero leaves it out."""
        self.owners.append(shares)
        self.shares = NULL if shares is None else <double*>&shares[0]

    cdef Py_ssize_t sequence_of(self, Py_ssize_t time) noexcept nogil:
        cdef Py_ssize_t half
        cdef Py_ssize_t first = 0
        cdef Py_ssize_t count = self.n_sequences
        while count > 1:
            half = count // 2
            first += half if self.bounds[first + half] <= time else 0
            count -= half
        return first

    cdef void copy_rows(self, Py_ssize_t sequence, Py_ssize_t step, Py_ssize_t count, Columns columns, double* out,
                        Py_ssize_t pitch) noexcept nogil:
        """Some of a sequence's scores as they were given, to rows that lie `pitch` apart."""
        cdef const char* first = row_at(self, sequence, step)
        cdef Py_ssize_t t
        if self.view.itemsize == 4:
            for t in range(count):
                copy_row(<const float*>(first + t * self.row_stride), self.column_stride // 4, columns, out + t * pitch)
        else:
            for t in range(count):
                copy_row(<const double*>(first + t * self.row_stride), self.column_stride // 8, columns,
                         out + t * pitch)

    cdef void settle_missing(self, double* row, Py_ssize_t count) noexcept nogil:
        """Turn a row that begins with NaN into zeros if it is missing, or else into +inf, which no kernel takes."""
        cdef Py_ssize_t i
        cdef bint is_missing = self.takes_missing
        for i in range(count):
            is_missing &= row[i] != row[i]
        for i in range(count):
            row[i] = 0 if is_missing else INFINITY

    cdef const double* read(self, Py_ssize_t first, int count, double* staging) noexcept nogil:
        cdef Py_ssize_t t, state
        cdef Py_ssize_t n = self.n_columns
        cdef Py_ssize_t sequence = self.sequence_of(first)
        cdef Py_ssize_t step = first - self.bounds[sequence]
        cdef bint opens = step == 0
        cdef bint closes = first + count == self.bounds[sequence + 1]
        if self.contiguous and self.takes_missing and self.known_states == NULL and not (opens or closes):
            return <const double*>row_at(self, sequence, step)
        self.copy_rows(sequence, step, count, self.columns, staging, n)
        for t in range(count):
            if staging[t * n] != staging[t * n]:
                self.settle_missing(staging + t * n, n)
            if self.known_states != NULL and self.known_states[first + t] >= 0:
                for state in range(n):
                    # Subtracting keeps a fault in the row from being hidden.
                    staging[t * n + state] -= 0 if state == self.known_states[first + t] else INFINITY
        if opens:
            add_row(self.initial, n, staging)
        if closes:
            add_row(self.final, n, staging + (count - 1) * n)
        return staging

    cdef void read_ahead(self, Py_ssize_t first, int count) noexcept nogil:
        pass


cdef class ScoresEmission(Precomputed):
    """ScoresEmission(n_states): Viterbi's scores stay natural logarithms, so whole numbers with equal sums tie."""

    cdef void viterbi_weights(self, Block block, const vd* log_density, vd* out) noexcept nogil:
        cdef Layout layout = block.layout
        cdef Py_ssize_t t, k
        cdef vd top
        for t in range(block.n_steps):
            top = on_grid(largest(layout, log_density + t * layout.stride))
            for k in range(t * layout.stride, t * layout.stride + layout.n_vectors):
                out[k] = on_grid(log_density[k]) - top
