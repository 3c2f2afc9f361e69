"""The chain of *histories*, for an emission that depends on the p states before the present one too.

A history is those p + 1 states, as the digits of a number in base N, with the present state last. It has N successors,
and the move to each has the probability of the plain chain's. That chain keeps all the parameters and statistics.
Before a sequence begins its states count as zeros, on which no density depends.

Below, `recent` is the p digits that two consecutive histories have in common.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.string cimport memset

from hmmcore.base.arrays cimport Series
from hmmcore.base.layout cimport Layout, layout_of, n_pieces, per_piece, put_piece, specialise_for
from hmmcore.base.scratch cimport Scratch, claim, release
from hmmcore.base.simd cimport LANES, LOWEST, lane, power_of_two, splat, vd, vfma, vmax, vmin
from hmmcore.base.tables cimport write_path_scores
from hmmcore.base.wide cimport WideRow, split_number
from hmmcore.transitions.base cimport Opening, Transition
from hmmcore.transitions.chain cimport chain_of
from hmmcore.transitions.products cimport LARGEST_EXPONENT
from hmmcore.transitions.views cimport (
    FORWARD,
    MAX_PLUS,
    SUM_PRODUCT,
    WIDE_SUM_PRODUCT,
    Direction,
    Matrix,
    Semiring,
    Term,
    TransitionBlock,
    count_chunks,
)


cdef enum:
    HEADER = 5  # vectors, which hold the plain chain's TransitionBlock

cdef struct Step:
    Semiring semiring
    Direction direction
    Py_ssize_t n_states, n_recent
    const double* matrix  # the plain chain's, or its scores
    Py_ssize_t pitch  # of that matrix
    WideRow values, out

cdef struct Links:
    # The N terms of one entry of a step: the first's history and entry of the matrix, and the strides to the others'.
    Py_ssize_t history, history_stride, entry, entry_stride


cdef inline vd combined(Layout layout, Semiring semiring, const Step* job, Links links, vd* exponent) noexcept nogil:
    cdef vd total = splat(-INFINITY if semiring == MAX_PLUS else 0)
    cdef vd weight, value, level
    cdef Py_ssize_t term
    if semiring == WIDE_SUM_PRODUCT:
        exponent[0] = splat(LOWEST)
        for term in range(job.n_states):
            split_number(per_piece(layout, job.matrix, links.entry + term * links.entry_stride), &weight, &level)
            level += per_piece(layout, <double*>job.values.exponent, links.history + term * links.history_stride)
            exponent[0] = vmax(level, exponent[0])
    for term in range(job.n_states):
        weight = per_piece(layout, job.matrix, links.entry + term * links.entry_stride)
        value = per_piece(layout, <double*>job.values.mantissa, links.history + term * links.history_stride)
        if semiring == WIDE_SUM_PRODUCT:
            split_number(weight, &weight, &level)
            level += per_piece(layout, <double*>job.values.exponent, links.history + term * links.history_stride)
            weight = weight * power_of_two(level - exponent[0])
        total = vmax(weight + value, total) if semiring == MAX_PLUS else vfma(weight, value, total)
    return total


cdef inline void step_in(Layout layout, Semiring semiring, const Step* job) noexcept nogil:
    cdef Py_ssize_t n = job.n_states
    cdef Py_ssize_t block, state, recent, digit, target
    cdef Links links
    cdef vd exponent
    job.out.mantissa[layout.n_vectors - 1] = splat(-INFINITY if semiring == MAX_PLUS else 0)
    if semiring == WIDE_SUM_PRODUCT:
        job.out.exponent[layout.n_vectors - 1] = splat(LOWEST)
    for block in range(job.n_recent // n):
        for state in range(n):
            recent = block * n + state
            for digit in range(n):
                if job.direction == FORWARD:
                    target = recent * n + digit
                    links = Links(recent, job.n_recent, state * job.pitch + digit, 0)
                else:
                    target = digit * job.n_recent + recent
                    links = Links(recent * n, 1, state * job.pitch, 1)
                put_piece(layout, <double*>job.out.mantissa, target, combined(layout, semiring, job, links, &exponent))
                if semiring == WIDE_SUM_PRODUCT:
                    put_piece(layout, <double*>job.out.exponent, target, exponent)


cdef inline void take_step(Layout layout, void* argument) noexcept nogil:
    cdef Step job = (<Step*>argument)[0]
    if job.semiring == SUM_PRODUCT and job.n_states == 2:
        job.n_states = 2  # a constant, for the compiler
        step_in(layout, SUM_PRODUCT, &job)
    elif job.semiring == SUM_PRODUCT:
        step_in(layout, SUM_PRODUCT, &job)
    elif job.semiring == MAX_PLUS:
        step_in(layout, MAX_PLUS, &job)
    else:
        step_in(layout, WIDE_SUM_PRODUCT, &job)


cdef inline Py_ssize_t pitch_of(Layout layout) noexcept nogil:
    """Entries from one row of a filled matrix to the next."""
    return layout.n_vectors * LANES // n_pieces(layout)


cdef inline vd product(Layout layout, WideRow left, Py_ssize_t i, WideRow right, Py_ssize_t j) noexcept nogil:
    """left[i] right[j] as a plain number. The rows' exponents may be NULL."""
    cdef vd mantissa = per_piece(layout, <double*>left.mantissa, i) * per_piece(layout, <double*>right.mantissa, j)
    if left.exponent == NULL:
        return mantissa
    cdef vd exponent = per_piece(layout, <double*>left.exponent, i) + per_piece(layout, <double*>right.exponent, j)
    return mantissa * power_of_two(vmin(exponent, splat(LARGEST_EXPONENT - 20)))


cdef void write_certainty(Layout layout, Py_ssize_t state, vd* law) noexcept nogil:
    memset(law, 0, layout.n_vectors * sizeof(vd))
    put_piece(layout, <double*>law, state, splat(1))


cdef class Histories(Transition):
    cdef Transition plain
    cdef int n_earlier
    cdef Py_ssize_t n_recent

    cdef Layout plain_layout(self, Layout layout) noexcept nogil:
        return layout_of(self.plain.n_states, layout.by_lane)

    cdef TransitionBlock* plain_block(self, const TransitionBlock* block) noexcept nogil:
        """It comes after the room for fill_matrix(), which only the tangent calls, by state."""
        return <TransitionBlock*>(block.rows + (0 if block.layout.by_lane else self.n_states * block.layout.n_vectors))

    cdef int check_length(self, Py_ssize_t length) except -1:
        return self.plain.check_length(length)

    cdef Transition later(self, Py_ssize_t time):
        cdef Transition plain = self.plain.later(time)
        return self if plain is self.plain else histories_of(plain, self.n_earlier)

    cdef double least_probability(self) except -1:
        return self.plain.least_probability()

    cdef double cost(self, Layout layout) noexcept nogil:
        return self.plain.cost(self.plain_layout(layout)) + 4.0 * self.n_states * self.plain.n_states

    cdef int prepare(self, Semiring semiring, Direction direction, bint by_lane) except -1:
        return self.plain.prepare(SUM_PRODUCT, FORWARD, by_lane)

    cdef Py_ssize_t scratch_size(self, Layout layout) noexcept nogil:
        cdef Layout own = self.plain_layout(layout)
        return ((0 if layout.by_lane else self.n_states * layout.n_vectors) + HEADER
                + max(self.plain.scratch_size(own), own.n_states * own.stride))

    cdef void view(self, const TransitionBlock* block, Semiring semiring, Direction direction,
                   Matrix* out) noexcept nogil:
        cdef TransitionBlock* own = self.plain_block(block)
        own[0] = block[0]
        own.transition = <void*>self.plain
        own.layout = self.plain_layout(block.layout)
        own.rows = <vd*>own + HEADER
        self.plain.view(own, SUM_PRODUCT, FORWARD, out)
        Transition.view(self, block, semiring, direction, out)

    cdef bint step(self, const Matrix* matrix, Semiring semiring, int t, WideRow values, WideRow out) noexcept nogil:
        cdef TransitionBlock* own = self.plain_block(matrix.block)
        cdef Step job = Step(semiring, matrix.direction, self.plain.n_states, self.n_recent, <double*>own.rows,
                             pitch_of(own.layout), values, out)
        self.plain.fill_matrix(own, t, FORWARD)
        if semiring == MAX_PLUS:
            write_path_scores(own.rows, own.layout.n_states * own.layout.n_vectors, own.rows, NULL)
        specialise_for(True, 0, take_step, matrix.layout, &job)
        return True

    cdef void fill_matrix(self, const TransitionBlock* block, int t, Direction direction) noexcept nogil:
        """Only by state, and going forward."""
        cdef Py_ssize_t history
        for history in range(self.n_states):
            self.fill_rows(block, t, splat(history), block.rows + history * block.layout.n_vectors)

    cdef void fill_rows(self, const TransitionBlock* block, int t, vd sources, vd* out) noexcept nogil:
        cdef TransitionBlock* own = self.plain_block(block)
        cdef Py_ssize_t n = self.plain.n_states
        cdef Py_ssize_t pieces = n_pieces(block.layout)
        cdef Py_ssize_t p, j, recent
        cdef double states[LANES]
        for p in range(LANES):
            states[p] = <int>lane(sources, p) % <int>n
        self.plain.fill_rows(own, t, (<vd*>states)[0], own.rows)
        memset(out, 0, block.layout.n_vectors * sizeof(vd))
        for p in range(pieces):
            recent = <int>lane(sources, p) % <int>self.n_recent
            for j in range(n):
                (<double*>out)[(recent * n + j) * pieces + p] = (<double*>own.rows)[j * pieces + p]

    cdef inline vd joint(self, Layout layout, WideRow before, Py_ssize_t recent, WideRow after,
                         Py_ssize_t state) noexcept nogil:
        """The sum of before[h] after[h'] over the moves from any h into h' = (recent, state)."""
        cdef Py_ssize_t n = self.plain.n_states
        cdef Py_ssize_t oldest
        cdef vd total = splat(0)
        for oldest in range(n):
            total += product(layout, before, oldest * self.n_recent + recent, after, recent * n + state)
        return total

    cdef void write_ratios(self, Layout layout, WideRow filtered, WideRow ratio, Py_ssize_t source,
                           vd* out) noexcept nogil:
        """d log L / d Q[source, j] at one step, for each j: what the plain chain has, if it is sure of the source."""
        cdef Py_ssize_t n = self.plain.n_states
        cdef Py_ssize_t j, block
        cdef vd total
        out[self.plain_layout(layout).n_vectors - 1] = splat(0)
        for j in range(n):
            total = splat(0)
            for block in range(self.n_recent // n):
                total += Histories.joint(self, layout, filtered, block * n + source, ratio, j)
            put_piece(layout, <double*>out, j, total)

    cdef void accumulate(self, const TransitionBlock* block, const vd* filtered, const vd* ratios,
                         double* statistics) noexcept nogil:
        cdef TransitionBlock* own = self.plain_block(block)
        cdef Scratch scratch
        cdef vd* laws = claim(&scratch, 2 * block.n_steps * own.layout.stride)
        cdef vd* own_ratios = laws + block.n_steps * own.layout.stride
        cdef Py_ssize_t source, t, at
        for source in range(self.plain.n_states):
            for t in range(block.n_steps):
                at = t * block.layout.stride
                write_certainty(own.layout, source, laws + t * own.layout.stride)
                Histories.write_ratios(self, block.layout, WideRow(<vd*>filtered + at, NULL),
                                       WideRow(<vd*>ratios + at, NULL), source, own_ratios + t * own.layout.stride)
            self.plain.accumulate(own, laws, own_ratios, statistics)
        release(&scratch)

    cdef void accumulate_wide(self, const TransitionBlock* block, int t, WideRow filtered, WideRow ratio,
                              double* statistics) noexcept nogil:
        cdef TransitionBlock* own = self.plain_block(block)
        cdef Scratch scratch
        cdef vd* law = claim(&scratch, 3 * own.layout.stride)
        cdef vd* ratios = law + own.layout.stride
        cdef vd* exponents = ratios + own.layout.stride
        cdef Py_ssize_t source
        memset(exponents, 0, own.layout.stride * sizeof(vd))
        for source in range(self.plain.n_states):
            write_certainty(own.layout, source, law)
            self.write_ratios(block.layout, filtered, ratio, source, ratios)
            self.plain.accumulate_wide(own, t, WideRow(law, exponents), WideRow(ratios, exponents), statistics)
        release(&scratch)

    cdef int finish_statistics(self, statistics) except -1:
        return self.plain.finish_statistics(statistics)

    cdef void add_slopes(self, const TransitionBlock* block, int t, const Term* terms, Py_ssize_t n_terms,
                         WideRow filtered, WideRow inverse, double* log_slopes) noexcept nogil:
        cdef TransitionBlock* own = self.plain_block(block)
        cdef Py_ssize_t n = self.plain.n_states
        cdef Py_ssize_t n_chunks = count_chunks(terms, n_terms)
        cdef Scratch scratch
        cdef vd* law = claim(&scratch, 2 * own.layout.n_vectors + n_chunks * n)
        cdef vd* ones = law + own.layout.n_vectors
        cdef vd* slopes = ones + own.layout.n_vectors  # of one row of Q
        cdef vd share
        cdef Py_ssize_t source, recent, index, j, chunk
        for j in range(own.layout.n_vectors):
            ones[j] = splat(1)
        for source in range(n):
            write_certainty(own.layout, source, law)
            memset(slopes, 0, n_chunks * n * sizeof(vd))
            self.plain.add_slopes(own, t, terms, n_terms, WideRow(law, NULL), WideRow(ones, NULL), <double*>slopes)
            for index in range(self.n_recent // n):
                recent = index * n + source
                for j in range(n):
                    share = Histories.joint(self, block.layout, filtered, recent, inverse, j)
                    for chunk in range(n_chunks):
                        (<vd*>log_slopes)[chunk * self.n_states + recent * n + j] += share * slopes[chunk * n + j]
        release(&scratch)


cdef class HistoryOpening(Opening):
    """The plain chain's opening. The first N histories are the states with nothing before them."""

    cdef Transition plain

    cdef void fill_law(self, Transition transition, Series series, Py_ssize_t time, double* out) noexcept nogil:
        memset(out, 0, transition.n_states * sizeof(double))
        self.plain.opening.fill_law(self.plain, series, time, out)

    cdef void accumulate(self, Transition transition, Series series, Py_ssize_t time, const double* posterior,
                         double* statistics) noexcept nogil:
        self.plain.opening.accumulate(self.plain, series, time, posterior, statistics)

    cdef void add_slopes(self, Transition transition, Series series, Py_ssize_t time, const Term* terms,
                         Py_ssize_t n_terms, double* log_slopes) noexcept nogil:
        cdef Py_ssize_t n = self.plain.n_states
        cdef Py_ssize_t n_chunks = count_chunks(terms, n_terms)
        cdef Scratch scratch
        cdef vd* slopes = claim(&scratch, n_chunks * n)
        cdef Py_ssize_t chunk, j
        memset(slopes, 0, n_chunks * n * sizeof(vd))
        self.plain.opening.add_slopes(self.plain, series, time, terms, n_terms, <double*>slopes)
        for chunk in range(n_chunks):
            for j in range(n):
                (<vd*>log_slopes)[chunk * transition.n_states + j] += slopes[chunk * n + j]
        release(&scratch)


cdef Histories histories_of(Transition plain, int n_earlier):
    cdef Histories histories = Histories.__new__(Histories)
    cdef HistoryOpening opening
    histories.plain = plain
    histories.n_earlier = n_earlier
    histories.n_recent = int(plain.n_states) ** int(n_earlier)
    initial = np.zeros(histories.n_recent * plain.n_states)
    initial[:plain.n_states] = plain.initial
    histories.configure(initial)
    histories.n_parameters = plain.n_parameters
    histories.n_statistics = plain.n_statistics
    histories.coefficients = plain.coefficients
    histories.n_inputs = plain.n_inputs
    plain.prepare_slopes()
    if plain.opening is not None:
        histories.opening = opening = HistoryOpening.__new__(HistoryOpening)
        opening.plain = plain
        opening.coefficients = plain.opening.coefficients
        opening.n_inputs = plain.opening.n_inputs
    return histories


cpdef Chain chain_of_histories(Chain chain, int n_earlier):
    """What the recursions run on, for an emission that depends on this many earlier states. It may be `chain`."""
    if chain is None or not 0 <= n_earlier or int(chain.n_states) ** int(n_earlier + 1) > max(chain.n_states, 1 << 16):
        raise ValueError("there must be a chain, and at most 65,536 histories")
    return chain_of(histories_of(chain.kernel, n_earlier)) if n_earlier else chain
