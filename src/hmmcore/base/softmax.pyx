"""Laws on M outcomes whose probabilities depend on inputs: p[j] is proportional to exp(eta[j]).

Each outcome has a regression of its own, with the score count[j] - n p[j] and the information n p[j] (1 - p[j]). That
leaves out the information between outcomes, which would cost M times as much. The M-step makes up for it by moving
the reference outcome too, and by taking only a share of each step.
"""

import numpy as np

from libc.math cimport INFINITY

from hmmcore.base cimport regression
from hmmcore.base.arrays cimport zeros
from hmmcore.base.estimable cimport DESIGN, LOCATION, Kind, Span
from hmmcore.base.layout cimport BLOCK, layout_of, per_state
from hmmcore.base.regression cimport Pool, Tables, count_rows, count_statistics, later
from hmmcore.base.simd cimport if_less, lanes_less, splat, vexp, vlog, vmax

cdef double LEAST_LOG_ODDS = -700  # so that only a structural zero is ever zero
cdef double LONGEST_STEP = 3


cdef class Softmax(Estimable):
    """Softmax(table, is_possible, references, n_inputs). Law i has column i of the table.

    `is_possible` is (laws, M), and `references` names the outcome of each law whose coefficients are no parameters.
    """

    def __init__(self, table, is_possible, references, Py_ssize_t n_inputs):
        self.n_laws, self.n_outcomes = is_possible.shape
        self.n_inputs = n_inputs
        self.references = np.array(references, np.intp)
        if len(table) != self.n_outcomes * count_rows(n_inputs) or not len(references) == self.n_laws <= table.shape[1]:
            raise ValueError("the table does not match the laws, their outcomes and the inputs")
        if not is_possible[np.arange(self.n_laws), references].all():
            raise ValueError("each law's reference must be a possible outcome")
        self.hold(table, self.n_outcomes * count_statistics(n_inputs))
        self.first = Regression(n_inputs=n_inputs, width=self.width, row=0, statistic=0)
        self.exclusions = zeros(self.n_outcomes * self.width)
        self.exclusions.array.reshape(-1, self.width)[:, :self.n_laws] = np.where(is_possible.T, 0, -np.inf)

    cdef void predict(self, Layout layout, Py_ssize_t outcome, Py_ssize_t k, int n_steps, const vd* inputs,
                      vd* out) noexcept nogil:
        """An outcome's predictors for vector k of a row of laws, or -inf. Inputs are as regression.predict has them."""
        cdef vd exclusion = per_state(layout, self.exclusions.data + outcome * self.width, k)
        cdef int t
        if layout.by_lane:
            regression.predict(layout_of(1, True), later(self.first, outcome), self.parameters.data, k, n_steps,
                               inputs, out)
        else:
            regression.predict(layout_of(1, False), later(self.first, outcome), self.parameters.data, k, n_steps,
                               inputs, out)
        for t in range(n_steps if lanes_less(exclusion, splat(0)) else 0):
            out[t] += exclusion

    cdef void fill(self, Layout layout, Py_ssize_t k, int n_steps, const vd* inputs, Outcomes probabilities,
                   vd* log_totals) noexcept nogil:
        """The probabilities of up to BLOCK steps. Unless it is NULL, log_totals[t] gets log(sum of exp(eta))."""
        cdef vd tops[BLOCK]
        cdef vd totals[BLOCK]
        cdef vd* own
        cdef vd floor
        cdef Py_ssize_t j, t
        for t in range(n_steps):
            tops[t] = splat(-INFINITY)
            totals[t] = splat(0)
        for j in range(self.n_outcomes):
            own = probabilities.values + j * probabilities.pitch
            self.predict(layout, j, k, n_steps, inputs, own)
            for t in range(n_steps):
                tops[t] = vmax(own[t], tops[t])
        for j in range(self.n_outcomes):
            own = probabilities.values + j * probabilities.pitch
            floor = per_state(layout, self.exclusions.data + j * self.width, k) + LEAST_LOG_ODDS
            for t in range(n_steps):
                own[t] = if_less(splat(-INFINITY), floor, vexp(vmax(own[t] - tops[t], floor)), splat(0))
                totals[t] += own[t]
        if log_totals != NULL:
            for t in range(n_steps):
                log_totals[t] = tops[t] + vlog(totals[t])
        for t in range(n_steps):
            totals[t] = splat(1) / totals[t]
        for j in range(self.n_outcomes):
            own = probabilities.values + j * probabilities.pitch
            for t in range(n_steps):
                own[t] = own[t] * totals[t]

    cdef void add_statistics(self, Layout layout, Py_ssize_t k, int n_steps, const vd* inputs, Outcomes probabilities,
                             Outcomes counts, double* statistics) noexcept nogil:
        """From the expected count of each outcome at each step."""
        cdef vd visits[BLOCK]
        cdef vd scores[BLOCK]
        cdef vd information[BLOCK]
        cdef vd total = splat(0)
        cdef vd probability, expected
        cdef Py_ssize_t j, t
        for t in range(n_steps):
            visits[t] = counts.values[t]
            for j in range(1, self.n_outcomes):
                visits[t] += counts.values[j * counts.pitch + t]
            total += visits[t]
        for j in range(self.n_outcomes):
            for t in range(n_steps):
                probability = probabilities.values[j * probabilities.pitch + t]
                expected = visits[t] * probability
                scores[t] = counts.values[j * counts.pitch + t] - expected
                # Near one, the complement and the score are lost in rounding, which must not look like evidence.
                information[t] = expected * (1.0 - probability + 1e-12)
            regression.add_statistics(layout, later(self.first, j), self.parameters.data, k, n_steps, inputs, scores,
                                      information, total, statistics)

    cdef void differentiate(self, const double* statistics, double* out) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.n_outcomes):
            regression.differentiate(later(self.first, j), self.parameters.data, statistics, out)

    cdef Kind kind(self, Py_ssize_t row) noexcept nogil:
        return LOCATION if row % count_rows(self.n_inputs) <= self.n_inputs else DESIGN

    cdef Span span(self, Py_ssize_t row) noexcept nogil:
        cdef Py_ssize_t first = row - row % count_rows(self.n_inputs)
        return Span(first, first + 1 + self.n_inputs) if row <= first + self.n_inputs else Span(row, row + 1)

    cdef void measure(self, double* out) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.n_outcomes):
            regression.measure(later(self.first, j), self.parameters.data, out)

    cdef double link_unit(self, Py_ssize_t row, Py_ssize_t state) noexcept nogil:
        cdef Regression own = later(self.first, row // count_rows(self.n_inputs))
        return regression.predictor_unit(own, self.parameters.data, state)

    cdef double coupling(self, Py_ssize_t row, Py_ssize_t other, Py_ssize_t state) noexcept nogil:
        cdef Regression own = later(self.first, row // count_rows(self.n_inputs))
        return regression.coupling(own, self.parameters.data, row - own.row, other - own.row, state)

    cdef bint is_all_free(self, Py_ssize_t law, const double* is_free) noexcept nogil:
        cdef Py_ssize_t j, m
        for j in range(self.n_outcomes):
            if j != self.references[law] and self.exclusions.data[j * self.width + law] == 0:
                for m in range(1 + self.n_inputs):
                    if not is_free[(later(self.first, j).row + m) * self.width + law]:
                        return False
        return True

    cdef void maximise(self, const double* statistics, const double* prior_count, const double* is_free,
                       double* out) noexcept nogil:
        cdef Tables tables = Tables(parameters=self.parameters.data, statistics=statistics, prior_count=prior_count,
                                    prior_pitch=0, is_free=is_free, out=out)
        cdef Py_ssize_t law, j, m, at, n_possible
        cdef bint moves_reference
        cdef double share, change
        for law in range(self.n_laws):
            n_possible = 0
            for j in range(self.n_outcomes):
                n_possible += self.exclusions.data[j * self.width + law] == 0
            # Taken together the steps overshoot by up to twice. With two outcomes, one of them alone is exact.
            moves_reference = n_possible > 2 and self.is_all_free(law, is_free)
            tables.is_free = NULL if moves_reference else is_free
            for j in range(self.n_outcomes):
                share = 2.0 / 3 if n_possible > 2 else 1
                if (self.exclusions.data[j * self.width + law] < 0
                        or (j == self.references[law] and not moves_reference)):
                    share = 0
                regression.take_newton_step(
                    later(self.first, j), Pool(first_state=law, n_states=1, n_regressions=1, shares_intercept=False),
                    tables, share, LONGEST_STEP)
            for m in range(1 + self.n_inputs):
                at = (later(self.first, self.references[law]).row + m) * self.width + law
                change = out[at] - self.parameters.data[at]
                for j in range(self.n_outcomes):
                    if self.exclusions.data[j * self.width + law] == 0:
                        out[(later(self.first, j).row + m) * self.width + law] -= change
                out[at] = self.parameters.data[at]
