"""The laws of a first state that depend on its inputs."""

from libc.string cimport memcpy, memset

from hmmcore.base.arrays cimport Series
from hmmcore.base.layout cimport layout_of
from hmmcore.base.regression cimport count_rows, usable
from hmmcore.base.scratch cimport Scratch, claim, release
from hmmcore.base.simd cimport LANES, lane, splat, vd
from hmmcore.base.softmax cimport Outcomes, Softmax
from hmmcore.base.triangles cimport PITCH
from hmmcore.base.wide cimport WideRow
from hmmcore.transitions.base cimport Opening, Transition, extent_of
from hmmcore.transitions.equilibrium cimport Equilibrium, count_equilibrium_rows, find_pulls, solve_equilibrium
from hmmcore.transitions.views cimport FORWARD, SUM_PRODUCT, Matrix, Term, TransitionBlock, count_chunks


cdef void find_equilibrium(Transition transition, Series series, Py_ssize_t time, Scratch* scratch,
                           TransitionBlock* block, Equilibrium* chain) noexcept nogil:
    """Of the matrix at this time, which is left in `block`. The caller must release the scratch."""
    cdef Matrix unused
    block.layout = layout_of(transition.n_states, False)
    cdef Py_ssize_t size = count_equilibrium_rows(transition.n_states) * block.layout.n_vectors
    cdef vd* memory = claim(scratch, size + transition.scratch_size(block.layout))
    block.transition = <void*>transition
    block.series = <void*>series
    block.n_steps = 1
    block.opens = True
    block.times[0] = time
    block.rows = memory + size
    transition.view(block, SUM_PRODUCT, FORWARD, &unused)
    transition.fill_matrix(block, 0, FORWARD)
    solve_equilibrium(transition.n_states, <double*>block.rows, <double*>memory, chain)


cdef class StationaryOpening(Opening):
    """The stationary law of the matrix at the sequence's own first row. The chain must be irreducible."""

    cdef void fill_law(self, Transition transition, Series series, Py_ssize_t time, double* out) noexcept nogil:
        cdef Scratch scratch
        cdef TransitionBlock block
        cdef Equilibrium chain
        find_equilibrium(transition, series, time, &scratch, &block, &chain)
        memcpy(out, chain.law, chain.n_states * sizeof(double))
        release(&scratch)

    cdef void accumulate(self, Transition transition, Series series, Py_ssize_t time, const double* posterior,
                         double* statistics) noexcept nogil:
        """The start pulls on the matrix as one more step would, from the stationary law and with r as its ratios."""
        cdef Scratch scratch
        cdef TransitionBlock block
        cdef Equilibrium chain
        find_equilibrium(transition, series, time, &scratch, &block, &chain)
        cdef double* pulls = chain.spare + chain.width
        find_pulls(&chain, posterior, pulls)
        transition.accumulate(&block, <const vd*>chain.law, <const vd*>pulls, statistics)
        release(&scratch)

    cdef void add_slopes(self, Transition transition, Series series, Py_ssize_t time, const Term* terms,
                         Py_ssize_t n_terms, double* log_slopes) noexcept nogil:
        cdef Scratch scratch, slopes_scratch
        cdef TransitionBlock block
        cdef Equilibrium chain
        find_equilibrium(transition, series, time, &scratch, &block, &chain)
        cdef Py_ssize_t n = chain.n_states
        cdef double* weights = chain.spare + chain.width
        cdef double* pulls = weights + chain.width
        cdef Py_ssize_t chunk, i, j
        cdef Py_ssize_t n_chunks = count_chunks(terms, n_terms)
        for j in range(n):
            weights[j] = 1
            find_pulls(&chain, weights, pulls + j * chain.width)
            weights[j] = 0
        cdef vd* flows = claim(&slopes_scratch, n_chunks * n)  # law dQ, for each parameter
        memset(flows, 0, n_chunks * n * sizeof(vd))
        for j in range(n):
            weights[j] = 1
        transition.add_slopes(&block, 0, terms, n_terms, WideRow(<vd*>chain.law, NULL),
                              WideRow(<vd*>weights, NULL), <double*>flows)
        for chunk in range(n_chunks):
            for j in range(n):
                for i in range(n):
                    (<vd*>log_slopes)[chunk * n + j] += flows[chunk * n + i] * pulls[j * chain.width + i]
        release(&slopes_scratch)
        release(&scratch)


cdef struct Staged:
    # One sequence's, in every lane.
    vd* inputs
    Outcomes probabilities
    Outcomes counts


cdef class LogitOpening(Opening):
    """LogitOpening(softmax), which has one law."""

    cdef Softmax softmax

    def __init__(self, Softmax softmax not None):
        if softmax.n_laws != 1 or softmax.n_outcomes != softmax.n_states:
            raise ValueError("an opening has one law, with an outcome for each state")
        self.coefficients = self.softmax = softmax
        self.n_inputs = softmax.n_inputs

    cdef Staged stage(self, Series series, Py_ssize_t time, Scratch* scratch) noexcept nogil:
        """The caller must release the scratch."""
        cdef Py_ssize_t n = self.softmax.n_outcomes
        cdef vd* memory = claim(scratch, 2 * n + self.n_inputs * PITCH)
        cdef Staged staged = Staged(inputs=memory + 2 * n, probabilities=Outcomes(memory, 1),
                                    counts=Outcomes(memory + n, 1))
        cdef double value
        cdef Py_ssize_t j
        for j in range(self.n_inputs):
            series.read_column(series.n_columns - self.n_inputs + j, time, 1, &value, 1)
            staged.inputs[j * PITCH] = usable(splat(value))
        self.softmax.fill(layout_of(n, True), 0, 1, staged.inputs, staged.probabilities, NULL)
        return staged

    cdef void fill_law(self, Transition transition, Series series, Py_ssize_t time, double* out) noexcept nogil:
        cdef Scratch scratch
        cdef Staged staged = self.stage(series, time, &scratch)
        cdef Py_ssize_t j
        for j in range(self.softmax.n_outcomes):
            out[j] = lane(staged.probabilities.values[j], 0)
        release(&scratch)

    cdef void accumulate(self, Transition transition, Series series, Py_ssize_t time, const double* posterior,
                         double* statistics) noexcept nogil:
        cdef Scratch scratch
        cdef Staged staged = self.stage(series, time, &scratch)
        cdef Py_ssize_t n = self.softmax.n_outcomes
        cdef Py_ssize_t j
        for j in range(n):
            staged.counts.values[j] = splat(posterior[j] / LANES)
        self.softmax.add_statistics(layout_of(n, True), 0, 1, staged.inputs, staged.probabilities, staged.counts,
                                    statistics + extent_of(transition, False).n_statistics * self.softmax.width)
        release(&scratch)

    cdef void add_slopes(self, Transition transition, Series series, Py_ssize_t time, const Term* terms,
                         Py_ssize_t n_terms, double* log_slopes) noexcept nogil:
        cdef Scratch scratch
        cdef Staged staged = self.stage(series, time, &scratch)
        cdef Py_ssize_t first_row = extent_of(transition, False).n_parameters
        cdef Py_ssize_t outcome, coefficient, j
        cdef double slope
        cdef Term term
        for term in terms[:n_terms]:
            outcome = (term.row - first_row) // count_rows(self.n_inputs)
            coefficient = (term.row - first_row) % count_rows(self.n_inputs)
            if term.row < first_row or term.state > 0 or coefficient > self.n_inputs:
                continue
            slope = term.coefficient * (lane(staged.inputs[(coefficient - 1) * PITCH], 0) if coefficient else 1)
            for j in range(self.softmax.n_outcomes):
                log_slopes[term.target + j * LANES] += slope * (
                    <double>(j == outcome) - lane(staged.probabilities.values[outcome], 0))
        release(&scratch)
