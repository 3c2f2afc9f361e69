"""Observations with one more column, which names the state where that is known and is NaN elsewhere."""

from libc.math cimport INFINITY

from hmmcore.base.estimable cimport Kind, Span
from hmmcore.emissions.base cimport Block, Emission
from hmmcore.base.layout cimport n_pieces
from hmmcore.base.simd cimport vd


cdef class Labelled(Emission):
    """Labelled(family): the family's own densities, with every state but a known one ruled out."""

    cdef Emission family

    def __init__(self, Emission family not None):
        self.family = family
        self.stand_for(family)
        self.n_columns = family.n_columns + 1
        self.cost = family.cost + 1

    cdef void refresh(self) noexcept nogil:
        self.family.refresh()

    cdef void log_density(self, Block block, vd* out) noexcept nogil:
        cdef Py_ssize_t t, p, i
        cdef Py_ssize_t pieces = n_pieces(block.layout)
        cdef double label
        self.family.log_density(block, out)
        for t in range(block.n_steps):
            for p in range(pieces):
                label = block.observed[(t * block.n_columns + self.n_columns - 1) * pieces + p]
                if label == label:
                    for i in range(block.layout.n_states):
                        if (i % self.n_states if self.n_earlier_states else i) != label:
                            (<double*>(out + t * block.layout.stride))[i * pieces + p] = -INFINITY

    cdef void accumulate(self, Block block, const vd* weights, double* statistics) noexcept nogil:
        self.family.accumulate(block, weights, statistics)

    cdef void slopes(self, const double* observed, double* out) noexcept nogil:
        self.family.slopes(observed, out)

    cdef Kind kind(self, Py_ssize_t row) noexcept nogil:
        return self.family.kind(row)

    cdef Span span(self, Py_ssize_t row) noexcept nogil:
        return self.family.span(row)

    cdef double n_trials(self, Py_ssize_t row, Py_ssize_t state) noexcept nogil:
        return self.family.n_trials(row, state)

    cdef void measure(self, double* out) noexcept nogil:
        self.family.measure(out)

    cdef double coupling(self, Py_ssize_t row, Py_ssize_t other, Py_ssize_t state) noexcept nogil:
        return self.family.coupling(row, other, state)

    cdef bint constrain(self, double* values, const double* previous, const double* is_free,
                        const double* floors) noexcept nogil:
        return self.family.constrain(values, previous, is_free, floors)

    cdef void maximise(self, const double* statistics, const double* prior_count, const double* is_free,
                       double* out) noexcept nogil:
        self.family.maximise(statistics, prior_count, is_free, out)
