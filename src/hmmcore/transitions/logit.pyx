"""Each row of the matrix is a multinomial logit in the inputs."""

from hmmcore.base.layout cimport Layout, layout_of
from hmmcore.base.regression cimport count_rows
from hmmcore.base.simd cimport LANES
from hmmcore.base.softmax cimport Outcomes, Softmax
from hmmcore.base.triangles cimport PITCH
from hmmcore.base.wide cimport WideRow
from hmmcore.transitions.driven cimport DrivenTransition, Page, entry_at
from hmmcore.transitions.products cimport joint_share
from hmmcore.transitions.views cimport Term, TransitionBlock

cdef double ENTRY_COST = 30  # multiplies and adds of a vector, for an entry of each lane


cdef class LogitTransition(DrivenTransition):
    """LogitTransition(mean_matrix, initial, softmax). The softmax has a law for each state."""

    cdef Softmax softmax

    def __init__(self, mean_matrix, initial, Softmax softmax not None):
        if not softmax.n_laws == softmax.n_outcomes == softmax.n_states:
            raise ValueError("the softmax must have a law and an outcome for each state")
        self.softmax = softmax
        self.adopt(mean_matrix, initial, softmax, softmax.n_inputs)

    cdef double cost(self, Layout layout) noexcept nogil:
        cdef double entry = ENTRY_COST + 2 * self.n_inputs
        return self.n_states * self.n_states * (entry if layout.by_lane else 3 + entry / LANES)

    cdef void fill_page(self, const Page* page) noexcept nogil:
        cdef Py_ssize_t n = self.n_states
        cdef Py_ssize_t source
        for source in range(n):
            self.softmax.fill(layout_of(n, True), source, page.n_slots, page.inputs,
                              Outcomes(page.matrices + source * n * page.pitch, page.pitch), NULL)

    cdef void add_page(self, const Page* page, double* statistics) noexcept nogil:
        cdef Py_ssize_t n = self.n_states
        cdef Py_ssize_t entry, at, source
        for entry in range(n * n):
            for at in range(entry * page.pitch, entry * page.pitch + page.n_slots):
                page.gradients[at] = page.gradients[at] * page.matrices[at]
        for source in range(n):
            at = source * n * page.pitch
            self.softmax.add_statistics(layout_of(n, True), source, page.n_slots, page.inputs,
                                        Outcomes(page.matrices + at, page.pitch),
                                        Outcomes(page.gradients + at, page.pitch), statistics)

    cdef void add_slopes(self, const TransitionBlock* block, int t, const Term* terms, Py_ssize_t n_terms,
                         WideRow filtered, WideRow inverse, double* log_slopes) noexcept nogil:
        """d Q[i, m] / d eta[i, j] = Q[i, m] ((m == j) - Q[i, j])."""
        cdef const Page* page = self.page_at(block, t // LANES)
        cdef int n = self.n_states
        cdef int n_rows = count_rows(self.n_inputs)
        cdef double* joint = <double*>page.gradients
        cdef double* targets
        cdef double slope, probability
        cdef int i, m, outcome, coefficient
        cdef Term term
        for i in range(n):
            for m in range(n):
                joint[i * n + m] = entry_at(page, page.matrices, (i * n + m) * page.pitch, t) * joint_share(
                    filtered, inverse, i, m)
        for term in terms[:n_terms]:
            outcome = (term.row - n) // n_rows
            coefficient = term.row - n - outcome * n_rows
            if term.row < n or coefficient > self.n_inputs:
                continue
            slope = term.coefficient * (entry_at(page, page.inputs, (coefficient - 1) * PITCH, t) if coefficient else 1)
            probability = entry_at(page, page.matrices, (term.state * n + outcome) * page.pitch, t)
            targets = log_slopes + term.target - term.state * LANES
            for m in range(n):
                targets[m * LANES] += slope * joint[term.state * n + m] * (<double>(m == outcome) - probability)
