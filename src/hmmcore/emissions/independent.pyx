"""Columns that are independent given the state, each group of them with a family of its own."""

import numpy as np

from libc.string cimport memcpy

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.estimable cimport Kind, Span
from hmmcore.emissions.base cimport Block, Emission, part_of
from hmmcore.base.layout cimport n_pieces
from hmmcore.base.simd cimport vd


cdef extern from * nogil:
    void* alloca "__builtin_alloca"(size_t size)

cdef enum:
    SPARE_VECTORS = 512  # on the stack, since threads share the kernel; or one row, if that is more

cdef struct Part:
    void* family
    Py_ssize_t column, parameter, statistic  # the first of each that is its own


cdef inline Block columns_from(Block block, Py_ssize_t column) noexcept nogil:
    block.observed += column * n_pieces(block.layout)
    return block


cdef class Independent(Emission):
    """Independent(families, keeps_ties): their columns, parameters and statistics, one family after another.

    With `keeps_ties`, Viterbi's scores are summed from each family's own, at some cost.
    """

    cdef tuple families
    cdef Buffer storage
    cdef Part* parts
    cdef int n_parts
    cdef bint keeps_ties

    def __init__(self, families, bint keeps_ties):
        cdef Emission family
        cdef Part part = Part(NULL, 0, 0, 0)
        self.families = tuple(families)
        self.keeps_ties = keeps_ties
        self.n_parts = len(families)
        self.storage = zeros(self.n_parts * (sizeof(Part) // sizeof(double)))
        self.parts = <Part*>self.storage.data
        tables = []
        cost = 0
        for index, family in enumerate(self.families):
            part.family = <void*>family
            self.parts[index] = part
            part.column += family.n_columns
            part.parameter += family.n_parameters
            part.statistic += family.n_statistics
            tables.append(family.parameters.array.reshape(family.n_parameters, family.width)[:, :family.n_states])
            cost += family.cost
        self.configure(np.vstack(tables), part.column, part.statistic)
        self.cost = 1 + cost / 2

    cdef void refresh(self) noexcept nogil:
        cdef Part part
        for part in self.parts[:self.n_parts]:
            memcpy((<Emission>part.family).parameters.data, self.parameters.data + part.parameter * self.width,
                   (<Emission>part.family).parameters.size * sizeof(double))
            (<Emission>part.family).refresh()

    cdef int prepare_viterbi_weights(self) except -1:
        for family in self.families:
            (<Emission>family).prepare_viterbi_weights()
        return 0

    cdef void add_up(self, Block block, bint of_scores, vd* out) noexcept nogil:
        """Sum the families' log-densities or scores, as many steps at a time as the spare rows hold."""
        cdef Py_ssize_t t, k
        cdef Py_ssize_t stride = block.layout.stride
        cdef int index
        cdef int first = 0
        cdef int at_a_time = max(1, SPARE_VECTORS // stride)
        cdef vd* terms = <vd*>alloca((1 + of_scores) * at_a_time * stride * sizeof(vd))
        cdef vd* logs = terms + at_a_time * stride
        cdef vd* target
        cdef Block own
        cdef Part part
        while first < block.n_steps:
            for index in range(self.n_parts):
                part = self.parts[index]
                target = terms if index else out
                own = columns_from(part_of(block, first, at_a_time), part.column)
                (<Emission>part.family).log_density(own, logs if of_scores else target)
                if of_scores:
                    (<Emission>part.family).viterbi_weights(own, logs, target)
                if index > 0:
                    for t in range(own.n_steps):
                        for k in range(t * stride, t * stride + block.layout.n_vectors):
                            out[k] += terms[k]
            first += at_a_time
            out += at_a_time * stride

    cdef void log_density(self, Block block, vd* out) noexcept nogil:
        self.add_up(block, False, out)

    cdef void viterbi_weights(self, Block block, const vd* log_density, vd* out) noexcept nogil:
        if self.keeps_ties:
            self.add_up(block, True, out)
        else:
            Emission.viterbi_weights(self, block, log_density, out)

    cdef void accumulate(self, Block block, const vd* weights, double* statistics) noexcept nogil:
        cdef Part part
        for part in self.parts[:self.n_parts]:
            self.share_clip(part)
            (<Emission>part.family).accumulate(columns_from(block, part.column), weights,
                                               statistics + part.statistic * self.width)

    cdef void slopes(self, const double* observed, double* out) noexcept nogil:
        cdef Part part
        for part in self.parts[:self.n_parts]:
            self.share_clip(part)
            (<Emission>part.family).slopes(observed + part.column, out + part.parameter * self.width)

    cdef bint is_input(self, Py_ssize_t column) noexcept nogil:
        cdef int index = self.n_parts - 1
        while self.parts[index].column > column:
            index -= 1
        return (<Emission>self.parts[index].family).is_input(column - self.parts[index].column)

    cdef inline void share_clip(self, Part part) noexcept nogil:
        """An estimator sets it, on a kernel of its own."""
        if (<Emission>part.family).clip != self.clip:
            (<Emission>part.family).clip = self.clip

    cdef Part owner(self, Py_ssize_t row) noexcept nogil:
        cdef int index = self.n_parts - 1
        while self.parts[index].parameter > row:
            index -= 1
        return self.parts[index]

    cdef Kind kind(self, Py_ssize_t row) noexcept nogil:
        cdef Part part = self.owner(row)
        return (<Emission>part.family).kind(row - part.parameter)

    cdef Span span(self, Py_ssize_t row) noexcept nogil:
        cdef Part part = self.owner(row)
        cdef Span own = (<Emission>part.family).span(row - part.parameter)
        return Span(own.first + part.parameter, own.end + part.parameter)

    cdef double n_trials(self, Py_ssize_t row, Py_ssize_t state) noexcept nogil:
        cdef Part part = self.owner(row)
        return (<Emission>part.family).n_trials(row - part.parameter, state)

    cdef double link_unit(self, Py_ssize_t row, Py_ssize_t state) noexcept nogil:
        cdef Part part = self.owner(row)
        return (<Emission>part.family).link_unit(row - part.parameter, state)

    cdef double coupling(self, Py_ssize_t row, Py_ssize_t other, Py_ssize_t state) noexcept nogil:
        cdef Part part = self.owner(row)
        return (<Emission>part.family).coupling(row - part.parameter, other - part.parameter, state)

    cdef bint constrain(self, double* values, const double* previous, const double* is_free,
                        const double* floors) noexcept nogil:
        cdef bint had_to = False
        cdef Py_ssize_t at
        cdef Part part
        for part in self.parts[:self.n_parts]:
            at = part.parameter * self.width
            had_to |= (<Emission>part.family).constrain(values + at, previous + at, is_free + at, floors + at)
        return had_to

    cdef void measure(self, double* out) noexcept nogil:
        cdef Part part
        for part in self.parts[:self.n_parts]:
            (<Emission>part.family).measure(out + part.parameter * self.width)

    cdef void maximise(self, const double* statistics, const double* prior_count, const double* is_free,
                       double* out) noexcept nogil:
        cdef Py_ssize_t width = self.width
        cdef Part part
        for part in self.parts[:self.n_parts]:
            (<Emission>part.family).maximise(statistics + part.statistic * width, prior_count + part.column * width,
                                             is_free + part.parameter * width, out + part.parameter * width)
