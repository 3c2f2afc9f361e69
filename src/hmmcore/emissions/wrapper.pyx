"""The base of a kernel that reads its rows in another way than some family does, but is estimated as that is."""

from hmmcore.base.estimable cimport Kind, Span
from hmmcore.base.simd cimport vd
from hmmcore.emissions.base cimport Block


cdef class Wrapper(Emission):
    def __init__(self, Emission family not None):
        self.family = family
        self.stand_for(family)

    cdef void refresh(self) noexcept nogil:
        self.family.refresh()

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

    cdef double link_unit(self, Py_ssize_t row, Py_ssize_t state) noexcept nogil:
        return self.family.link_unit(row, state)

    cdef double coupling(self, Py_ssize_t row, Py_ssize_t other, Py_ssize_t state) noexcept nogil:
        return self.family.coupling(row, other, state)

    cdef bint constrain(self, double* values, const double* previous, const double* is_free,
                        const double* floors) noexcept nogil:
        return self.family.constrain(values, previous, is_free, floors)

    cdef void maximise(self, const double* statistics, const double* prior_count, const double* is_free,
                       double* out) noexcept nogil:
        self.family.maximise(statistics, prior_count, is_free, out)
