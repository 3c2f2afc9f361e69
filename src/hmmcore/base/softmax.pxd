from hmmcore.base.arrays cimport Buffer
from hmmcore.base.estimable cimport Estimable
from hmmcore.base.layout cimport Layout
from hmmcore.base.regression cimport Regression
from hmmcore.base.simd cimport vd


cdef struct Outcomes:
    # A vector for each outcome and step: outcome j at step t is values[j pitch + t].
    vd* values
    Py_ssize_t pitch

cdef class Softmax(Estimable):
    cdef readonly Py_ssize_t n_outcomes, n_inputs, n_laws
    cdef Regression first  # of outcome 0; the others follow it
    cdef Buffer exclusions  # a padded row for each outcome: 0, or -inf for a structural zero
    cdef const Py_ssize_t[::1] references

    cdef void fill(self, Layout layout, Py_ssize_t k, int n_steps, const vd* inputs, Outcomes probabilities,
                   vd* log_totals) noexcept nogil
    cdef void add_statistics(self, Layout layout, Py_ssize_t k, int n_steps, const vd* inputs, Outcomes probabilities,
                             Outcomes counts, double* statistics) noexcept nogil
    cdef void predict(self, Layout layout, Py_ssize_t outcome, Py_ssize_t k, int n_steps, const vd* inputs,
                      vd* out) noexcept nogil
    cdef bint is_all_free(self, Py_ssize_t law, const double* is_free) noexcept nogil
